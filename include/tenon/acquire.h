/*
 * Calls to make before and after an engine's own kernels, so that buffers and images stay
 * coherent.
 *
 * Acquire what a kernel uses, launch it on the queue's stream, and release the acquisition. On a
 * host device, do the work between the two calls. An engine that launches with exported pointers
 * calls tenon_queue_migrate() before and tenon_queue_mark_written() after.
 *
 * With one device and TENON_CONTEXT_WAIT_LISTS_ONLY, acquire and release make no driver call once
 * the object has its memory and first content, unless there is a wait list or an event. During a
 * capture, initial data is uploaded outside the graph while the call waits. In such a context, and
 * after a migrate or an abandoned acquisition, an object's last release waits for everything on
 * the queues that used it, or for the whole device if one of them is being captured.
 */

/* Generated from src/capi/device/acquire.rs by `make headers`. Do not edit. */

#ifndef TENON_ACQUIRE_H
#define TENON_ACQUIRE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/buffer.h>
#include <tenon/image.h>
#include <tenon/image_commands.h>
#include <tenon/queue.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Ranges and images that an engine is working on. */
typedef struct tenon_acquisition tenon_acquisition;

/** What a kernel does with a range. */
typedef uint32_t tenon_access;

/** It only reads. */
static const tenon_access TENON_ACCESS_READ = 1;
#define TENON_ACCESS_READ TENON_LITERAL(1)

/** It writes every byte and reads none of the old content, which is therefore not moved. */
static const tenon_access TENON_ACCESS_OVERWRITE = 2;
#define TENON_ACCESS_OVERWRITE TENON_LITERAL(2)

/** It reads and writes, or writes only some of the bytes. */
static const tenon_access TENON_ACCESS_READ_WRITE = 3;
#define TENON_ACCESS_READ_WRITE TENON_LITERAL(3)

/** The most uses in one call. */
static const size_t TENON_COMMAND_MAX_USES = 65536;
#define TENON_COMMAND_MAX_USES TENON_LITERAL(65536)

/** A range of a buffer, or an image, and what is done with it. */
typedef struct tenon_use {
    /** Exactly one of this and `image` is set. */
    tenon_buffer *buffer;
    /** With `offset` and `size` 0, it is used whole. tenon_image_use_box() gives a part. */
    tenon_image *image;
    /** Where the range starts in the buffer. */
    uint64_t offset;
    /** Its size in bytes, greater than 0. */
    uint64_t size;
    /** A TENON_ACCESS_* value that the object's flags allow. */
    tenon_access access;
    /** 0, unless tenon_image_use_box() has set it. */
    uint32_t reserved;
} tenon_use;

/**
 * Fills in a use of one box of an image, so that only its pixels move or count as written. A `box`
 * of NULL means the whole image. A kernel still gets the whole image's surface or address, and
 * must stay inside the box. The use may be copied and reused, and its `access` changed.
 *
 * Ownership: the use borrows `image`.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT for an extent of 0, or a box past the image's edge;
 * TENON_ERR_PERMISSION_DENIED for an access that the image's flags forbid.
 */
TENON_API
tenon_status tenon_image_use_box(tenon_image *image,
                                 const tenon_image_box *box,
                                 tenon_access access,
                                 tenon_use *out_use);

/**
 * Readies `uses` for the work that the queue is given next: moves their stale bytes to its device,
 * and orders it after earlier commands that conflict. They may overlap, and `count` may be 0.
 * `out_addresses` receives `count` values: for a range, the address of its first byte on the
 * device; for an image, its CUsurfObject, or on a host device the address of its packed pixels.
 *
 * Writes count as enqueued at the release. Until then a conflicting command neither waits nor
 * fails, and only the bytes that both use are unspecified.
 *
 * Ownership: end `*out_acquisition` with tenon_queue_release_acquisition(). It keeps the objects
 * alive.
 * Threads: any.
 * Errors: TENON_ERR_PERMISSION_DENIED for an access that an object's flags forbid;
 * TENON_ERR_OUT_OF_DEVICE_MEMORY; TENON_ERR_INVALID_STATE while the stream is being captured,
 * unless the context has one device and orders commands by wait lists alone.
 */
TENON_API
tenon_status tenon_queue_acquire(tenon_queue *queue,
                                 const tenon_use *uses,
                                 size_t count,
                                 const tenon_command_desc *command,
                                 uint64_t *out_addresses,
                                 tenon_acquisition **out_acquisition,
                                 tenon_event **out_event);

/**
 * Ends an acquisition: its reads and writes count as enqueued here, after the work that `queue`
 * has been given so far. `queue` is on the device that it was made for. If the kernels ran on
 * another stream, put an event of theirs in the wait list.
 *
 * Ownership: success releases the handle. After a failure, try again or call
 * tenon_acquisition_abandon().
 * Threads: any.
 * Errors: those of any call on a device, which `device.h` lists.
 */
TENON_API
tenon_status tenon_queue_release_acquisition(tenon_queue *queue,
                                             tenon_acquisition *acquisition,
                                             const tenon_command_desc *command,
                                             tenon_event **out_event);

/**
 * As tenon_queue_release_acquisition(), for a caller that may no longer have a queue, such as a
 * destructor. It waits for the work of the queue that acquired, even if that has been released.
 *
 * Ownership: as for tenon_queue_release_acquisition().
 * Threads: any.
 * Errors: those of any call on a device, which `device.h` lists.
 */
TENON_API
tenon_status tenon_acquisition_finish(tenon_acquisition *acquisition);

/**
 * Abandons an acquisition, as after a launch that failed. Bytes that no kernel touched keep their
 * content, and the others are unspecified. Later commands do not wait for its kernels. Abandoning
 * NULL succeeds. The normal end is tenon_queue_release_acquisition().
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_acquisition_abandon(tenon_acquisition *acquisition);

/**
 * Prepares for kernels that use exported pointers, as an acquire would: moves the stale bytes of
 * `uses` to the queue's device, and orders its later work after earlier commands that conflict.
 *
 * Ownership: release `*out_event` with tenon_event_release().
 * Threads: any.
 * Errors: as for tenon_queue_acquire().
 */
TENON_API
tenon_status tenon_queue_migrate(tenon_queue *queue,
                                 const tenon_use *uses,
                                 size_t count,
                                 const tenon_command_desc *command,
                                 tenon_event **out_event);

/**
 * Follows such kernels. Says that the work on the queue so far has written `uses`, so that other
 * devices' copies are stale. An entry with TENON_ACCESS_READ changes no content, and makes later
 * writes wait for that work, so the list that was migrated can be passed again.
 *
 * Ownership: release `*out_event` with tenon_event_release().
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE for an object that has no memory on the queue's device.
 */
TENON_API
tenon_status tenon_queue_mark_written(tenon_queue *queue,
                                      const tenon_use *uses,
                                      size_t count,
                                      const tenon_command_desc *command,
                                      tenon_event **out_event);

#ifdef __cplusplus
}
#endif

#endif /* TENON_ACQUIRE_H */
