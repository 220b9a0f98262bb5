/* What graphs, streams and rising sizes cost a pool. These rows are counts, not times, so the
 * stand-in driver gives them too. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"
#include "check.h"
#include "require.h"
#include "rows.h"
#include "stand_in.h"

static tenon_pool *pool_on(tenon_source *source, uint64_t limit) {
    tenon_pool_desc desc = {.struct_size = sizeof desc, .alignment = 256, .limit = limit};
    tenon_pool *pool;
    REQUIRE(tenon_pool_create(source, &desc, &pool));
    return pool;
}

static tenon_pool_stats release_with_stats(tenon_pool *pool) {
    tenon_pool_stats stats = {.struct_size = sizeof stats};
    REQUIRE(tenon_pool_get_stats(pool, &stats));
    REQUIRE(tenon_pool_free_all(pool));
    REQUIRE(tenon_pool_release(pool));
    return stats;
}

static uint64_t take(tenon_pool *pool, CUstream stream, uint64_t size) {
    uint64_t address;
    REQUIRE(tenon_pool_alloc_on_stream(pool, (uintptr_t)stream, size, 0, 0, &address));
    return address;
}

static void give(tenon_pool *pool, CUstream stream, uint64_t address) {
    REQUIRE(tenon_pool_free_on_stream(pool, (uintptr_t)stream, address));
}

enum { SHAPES = 11, LAYERS = 4, STREAMS = 16 };

/* The activations of a small transformer, each `unit` bytes or a multiple. */
static void run_model(tenon_pool *pool, CUstream stream, uint64_t unit) {
    uint64_t hidden = take(pool, stream, unit);
    for (int step = 0; step < 2 * LAYERS; step++) {
        uint64_t normed = take(pool, stream, unit);
        uint64_t wide = take(pool, stream, (step % 2 ? 4 : 3) * unit);
        give(pool, stream, normed);
        uint64_t next = take(pool, stream, unit);
        give(pool, stream, wide);
        give(pool, stream, hidden);
        hidden = next;
    }
    give(pool, stream, hidden);
}

/* Captures `count` shapes, from `first` in steps of `step`, and gives the MiB that they hold. */
static double held_by_graphs(tenon_source *source, CUstream stream, int first, int step, int count,
                             bool shares) {
    tenon_pool *pool = pool_on(source, 0);
    for (int i = 0; i < count; i++) {
        CUgraph graph;
        uint64_t id;
        CHECK_CU(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        if (shares) {
            REQUIRE(tenon_pool_group_capture(pool, (uintptr_t)stream, 1, &id));
        }
        run_model(pool, stream, (uint64_t)(9 + first + i * step) * MIB / 4);
        CHECK_CU(cu.StreamEndCapture(stream, &graph));
        CHECK_CU(cu.GraphDestroy(graph));
    }
    return (double)release_with_stats(pool).held_bytes / MIB;
}

static void count_graphs(tenon_source *source, CUstream stream, bool verbose) {
    const char *peer = BENCH_BOUND "the largest graph alone";
    double largest = held_by_graphs(source, stream, SHAPES, 0, 1, false);
    bench_row("device.graphs", held_by_graphs(source, stream, SHAPES, -1, SHAPES, true), largest,
              peer, "MiB");
    bench_row("device.graphs_rising", held_by_graphs(source, stream, 1, 1, SHAPES, true), largest,
              peer, "MiB");
    if (verbose) {
        fprintf(stderr, "Graphs that do not share hold %.0f MiB.\n",
                held_by_graphs(source, stream, SHAPES, -1, SHAPES, false));
    }
}

/* Replaces random chunks, of which nine in ten are small. On average they fill 62% of the limit. */
static double refusals(tenon_source *source, const CUstream *streams, uint64_t stream_count) {
    enum { SLOTS = 128, SMALL = MIB / 8, LARGE = 2 * MIB, REQUESTS = 40000 };
    const double mean_size = 0.9 * SMALL / 2 + 0.1 * LARGE * 1.5;
    struct {
        uint64_t address;
        CUstream stream;
    } live[SLOTS] = {{0}};
    tenon_pool *pool = pool_on(source, (uint64_t)(SLOTS * mean_size / 0.62));
    uint64_t seed = 0, refused = 0;
    for (int request = 0; request < REQUESTS; request++) {
        uint64_t slot = bench_random(&seed) % SLOTS, draw = bench_random(&seed), address;
        uint64_t size = bench_random(&seed) % 10 ? 1 + draw % SMALL : LARGE + draw % LARGE;
        CUstream stream = streams[bench_random(&seed) % stream_count];
        give(pool, live[slot].stream, live[slot].address);
        tenon_status status =
            tenon_pool_alloc_on_stream(pool, (uintptr_t)stream, size, 0, 0, &address);
        if (status == TENON_ERR_LIMIT_EXCEEDED) {
            refused++, address = 0;
        } else {
            REQUIRE(status);
        }
        live[slot].address = address, live[slot].stream = stream;
    }
    release_with_stats(pool);
    return (double)refused;
}

/* A stream's last free still counts as in use, until the pool sees that its work is done. */
static void count_pinned(const char *name, tenon_device *device, CUstream stream) {
    tenon_source *source;
    REQUIRE(tenon_source_create_pinned(device, NULL, &source));
    tenon_pool *pool = pool_on(source, 0);
    for (uint64_t size = 40960; size <= 200 * 40960; size += 40960) {
        if (stream) {
            give(pool, stream, take(pool, stream, size));
            CHECK_CU(cu.StreamSynchronize(stream));
        } else {
            void *batch;
            REQUIRE(tenon_pool_alloc_pointer(pool, size, 0, 0, &batch));
            REQUIRE(tenon_pool_free_pointer(pool, batch));
        }
    }
    tenon_pool_stats stats = release_with_stats(pool);
    bench_row(name, (double)stats.peak_held_bytes / MIB, (double)stats.peak_live_bytes / MIB,
              BENCH_BOUND "the most in use", "MiB");
    REQUIRE(tenon_source_release(source));
}

/* Once the stand-in is loaded by its path, it also answers to the driver's name. */
static void load_stand_in_if_no_driver(void) {
    const char *path = getenv("TENON_BENCH_STAND_IN");
    if (path && !dlopen("libcuda.so.1", RTLD_NOW) && dlopen(path, RTLD_NOW)) {
        fputs("There is no CUDA driver, so streams and graphs run on the stand-in.\n", stderr);
    }
}

void count_stream_costs(bool verbose) {
    load_stand_in_if_no_driver();
    uint32_t count;
    REQUIRE(tenon_device_count_cuda(&count));
    if (count == 0 || !cuda_load()) {
        fputs("skipped: the rows of streams and graphs, which need a CUDA driver\n", stderr);
        return;
    }
    tenon_device *device;
    tenon_source *source;
    tenon_device_info info = {.struct_size = sizeof info};
    CUstream streams[STREAMS];
    REQUIRE(tenon_device_open_cuda(0, &device));
    REQUIRE(tenon_device_get_info(device, &info));
    REQUIRE(tenon_source_create_device(device, NULL, &source));
    CHECK_CU(cu.CtxPushCurrent((CUcontext)info.cuda_context));
    for (int i = 0; i < STREAMS; i++) {
        CHECK_CU(cu.StreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
    }

    count_graphs(source, streams[0], verbose);
    bench_row("device.stream_refusals", refusals(source, streams, STREAMS),
              refusals(source, streams, 1), BENCH_SCALING "one stream", "refusals");
    count_pinned("device.pinned_rising", device, NULL);
    count_pinned("device.pinned_rising_on_stream", device, streams[0]);

    for (int i = 0; i < STREAMS; i++) {
        CHECK_CU(cu.StreamDestroy(streams[i]));
    }
    CHECK_CU(cu.CtxPopCurrent(&(CUcontext){0}));
    REQUIRE(tenon_source_release(source));
    REQUIRE(tenon_device_release(device));
}
