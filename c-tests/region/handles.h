/*
 * What the tests of the system's handles share. With TENON_TEST_NO_NAMES=1, the library must be the
 * one that `make check-by-handle` builds.
 */
#ifndef TENON_TEST_HANDLES_H
#define TENON_TEST_HANDLES_H

#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "os_handles.h"
#include "shm.h"

#define FROM_HANDLE(handle, more)                                                                  \
    .os_handle = (handle), .flags = TENON_REGION_FROM_OS_HANDLE | (more)
#define READ_ONLY TENON_REGION_READ_ONLY
#define NAMELESS TENON_REGION_NAMELESS

enum { SIZE = 1000 };

/* The flags of create(), which gives a named region if they are 0. */
static uint32_t kind = NAMELESS;

static inline bool has_names(void) {
    return !getenv("TENON_TEST_NO_NAMES");
}

static inline tenon_region *create(uint64_t size) {
    return region_create(DESC(BYTES(size), .flags = kind));
}

static inline tenon_os_handle export_region(tenon_region *region, uint32_t flags) {
    tenon_os_handle handle;
    CHECK_OK(tenon_region_export(region, flags, &handle));
    return handle;
}

static inline void send_and_close(process peer, tenon_os_handle handle) {
    os_handle_send(peer, handle);
    os_handle_close(handle);
}

static inline tenon_region *open_and_close(tenon_os_handle handle, uint32_t flags) {
    tenon_region *region = region_open(DESC(FROM_HANDLE(handle, flags)));
    os_handle_close(handle);
    return region;
}

static inline tenon_seat *take_seat(tenon_region *region, uint32_t index) {
    tenon_seat *seat;
    CHECK_OK(tenon_region_take_seat(region, index, 0, &seat));
    return seat;
}

#endif
