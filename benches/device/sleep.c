/* A pool's sleep and wake, against copying its bytes to the host and back. The copies use memory
 * that is already mapped and touched. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "check.h"
#include "require.h"
#include "rows.h"
#include "stand_in.h"

enum { POOL_SIZE = 256 * MIB, STAND_IN_POOL_SIZE = 8 * MIB, ROUNDS = 9 };

typedef struct sleeper {
    tenon_pool *pool;
    tenon_pool_sleep_desc desc;
    uint64_t address, size;
    void *host;
} sleeper;

static tenon_pool *pool_owning(tenon_source *source) {
    tenon_pool *pool;
    REQUIRE(tenon_pool_create(source, NULL, &pool));
    REQUIRE(tenon_source_release(source));
    return pool;
}

static double sleep_and_wake(void *context) {
    const sleeper *s = context;
    double start = bench_now();
    REQUIRE(tenon_pool_sleep(s->pool, &s->desc));
    REQUIRE(tenon_pool_wake(s->pool));
    return (bench_now() - start) / 1e6;
}

static double copy_on_host(void *context) {
    const sleeper *s = context;
    // Otherwise the compiler may see that the second copy changes nothing.
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    double start = bench_now();
    copy(s->host, (void *)(uintptr_t)s->address, s->size);
    copy((void *)(uintptr_t)s->address, s->host, s->size);
    return (bench_now() - start) / 1e6;
}

static double copy_with_driver(void *context) {
    const sleeper *s = context;
    double start = bench_now();
    CHECK_CU(cu.MemcpyDtoHAsync(s->host, s->address, s->size, NULL));
    CHECK_CU(cu.MemcpyHtoDAsync(s->address, s->host, s->size, NULL));
    CHECK_CU(cu.StreamSynchronize(NULL));
    return (bench_now() - start) / 1e6;
}

/* Gives a row for the default way to save, and one for a pool of pinned memory that is kept. */
static void compare(tenon_device *device, uint64_t size, bench_fn copies,
                    const char *const rows[2]) {
    tenon_source *source;
    tenon_chunk chunk, copy;
    REQUIRE(tenon_source_create_pinned(device, NULL, &source));
    tenon_pool *pinned = pool_owning(source);
    REQUIRE(tenon_source_create_device(device, NULL, &source));
    sleeper by_default = {
        pool_owning(source), {.struct_size = sizeof by_default.desc}, 0, size, NULL};
    REQUIRE(tenon_pool_alloc(by_default.pool, size, 0, 0, &chunk));
    REQUIRE(tenon_pool_alloc(pinned, size, 0, 0, &copy));
    by_default.address = chunk.base + chunk.offset;
    by_default.host = (void *)(uintptr_t)(copy.base + copy.offset);
    sleeper to_pool = by_default;
    to_pool.desc.save_to = pinned;

    double costs[3];
    bench_case cases[] = {
        {copies, &by_default}, {sleep_and_wake, &by_default}, {sleep_and_wake, &to_pool}};
    bench_medians(cases, 3, rows ? ROUNDS : 1, costs);
    for (int i = 0; rows && i < 2; i++)
        bench_row(rows[i], costs[1 + i], costs[0], "two plain copies", "ms");
    REQUIRE(tenon_pool_free_all(by_default.pool));
    REQUIRE(tenon_pool_free_all(pinned));
    REQUIRE(tenon_pool_release(by_default.pool));
    REQUIRE(tenon_pool_release(pinned));
}

void time_sleep(bool verbose) {
    (void)verbose;
    tenon_device *device;
    REQUIRE(tenon_device_create_host(NULL, &device));
    compare(device, POOL_SIZE, copy_on_host,
            (const char *[]){"device.sleep", "device.sleep_to_pool"});
    REQUIRE(tenon_device_release(device));
}

void time_gpu_sleep(tenon_device *gpu) {
    const char *rows[] = {"device.gpu_sleep", "device.gpu_sleep_to_pool"};
    compare(gpu, stand_in ? STAND_IN_POOL_SIZE : POOL_SIZE, copy_with_driver,
            stand_in ? NULL : rows);
}
