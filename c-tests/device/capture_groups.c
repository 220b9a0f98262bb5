/* Graphs that never run together, and so share their scratch. */
#include "device_pools.h"

static engine e;
#define A (e.streams[0])
#define B (e.streams[1])
#define C (e.streams[2])

static uint64_t begin_in(tenon_pool *pool, CUstream stream, uint64_t group) {
    uint64_t id;
    CHECK_CU(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_OK(tenon_pool_group_capture(pool, RAW(stream), group, &id));
    return id;
}

static void end_and_launch(CUstream stream) {
    CUgraph graph;
    CUgraphExec runnable;
    CHECK_CU(cu.StreamEndCapture(stream, &graph));
    CHECK_CU(cu.GraphInstantiateWithFlags(&runnable, graph, 0));
    CHECK_CU(cu.GraphLaunch(runnable, stream));
    CHECK_CU(cu.StreamSynchronize(stream));
    CHECK_CU(cu.GraphExecDestroy(runnable));
    CHECK_CU(cu.GraphDestroy(graph));
}

static uint64_t use_scratch(tenon_pool *pool, CUstream stream, uint64_t size, unsigned char value) {
    uint64_t scratch = take_on(pool, stream, size);
    CHECK_CU(cu.MemsetD8Async(scratch, value, size, stream));
    give_on(pool, stream, scratch);
    return scratch;
}

static void shapes_in_any_order_on_any_stream_hold_the_largest(void) {
    for (int way = 0; way < 8; way++) {
        tenon_pool *pool = pool_of(e.device, 0, 0);
        if (way & 4) {
            give(pool, take(pool, 2 * SLAB));
        }
        for (int i = 0; i < 11; i++) {
            CUstream stream = e.streams[way & 1 ? i % 3 : 0];
            uint64_t size = (uint64_t)(way & 2 ? 11 - i : i + 1) * MEBIBYTE / 2;
            begin_in(pool, stream, 7);
            uint64_t scratch = use_scratch(pool, stream, size, (unsigned char)i);
            end_and_launch(stream);
            CHECK_EQ(byte_at(scratch + size - 1), i);
        }
        CHECK_EQ(held_back(pool).captured_bytes, 11 * MEBIBYTE / 2);
        CHECK_EQ(stats_of(pool).alloc_count, way & 4 ? 12 : 11);
        CHECK_OK(tenon_pool_release(pool));
    }
}

static void memory_returns_with_the_last_member(void) {
    tenon_pool *pool = pool_of(e.device, 0, 0);
    uint64_t ids[3], scratch[3];
    for (int i = 0; i < 3; i++) {
        ids[i] = begin_in(pool, A, i / 2);
        scratch[i] = use_scratch(pool, A, SLAB, 1);
        end_and_launch(A);
    }
    CHECK(scratch[1] == scratch[0] && scratch[2] != scratch[0]);
    for (int twice = 0; twice < 2; twice++) {
        CHECK_OK(tenon_pool_drop_capture(pool, ids[1]));
    }
    CHECK_OK(tenon_pool_trim(pool));
    CHECK_EQ(stats_of(pool).held_bytes, 2 * SLAB);
    CHECK_OK(tenon_pool_drop_capture(pool, ids[0]));
    CHECK_EQ(held_back(pool).captured_bytes, SLAB);
    CHECK_EQ(take_on(pool, B, SLAB), scratch[0]);
    CHECK_OK(tenon_pool_release(pool));
}

static void a_freed_output_is_reused_but_an_input_is_not(void) {
    tenon_pool *pool = pool_of(e.device, 0, 0);
    begin_in(pool, A, 1);
    use_scratch(pool, A, SLAB, 1);
    end_and_launch(A);
    CHECK_OK(tenon_pool_drop_capture(pool, TENON_POOL_ALL_CAPTURES));
    tenon_chunk plain = take(pool, SLAB);
    uint64_t input = take_on(pool, A, SLAB);
    begin_in(pool, A, 1);
    give_on(pool, A, plain.base + plain.offset);
    give_on(pool, A, input);
    uint64_t output = take_on(pool, A, SLAB);
    end_and_launch(A);
    CHECK_CU(cu.MemsetD8Async(output, 3, 64, A));
    give_on(pool, A, output);

    begin_in(pool, B, 1);
    CHECK_EQ(use_scratch(pool, B, SLAB, 4), output);
    end_and_launch(B);
    give_on(pool, A, take_on(pool, A, 256));
    begin_in(pool, A, 1);
    uint64_t kept = take_on(pool, A, SLAB);
    CHECK_EQ(kept, output);
    CHECK(take_on(pool, A, SLAB) > output);
    end_and_launch(A);
    give_on(pool, A, kept);
    begin_in(pool, A, 1);
    CHECK_EQ(take_on(pool, A, SLAB), output);
    end_and_launch(A);
    CHECK_EQ(byte_at(output), 4);
    CHECK_OK(tenon_pool_release(pool));
}

static void parallel_branches_share_nothing_and_do_not_grow(void) {
    tenon_pool *pool = pool_of(e.device, 0, 0);
    CUevent event;
    CHECK_CU(cu.EventCreate(&event, 0));
    for (int i = 0; i < 4; i++) {
        CUstream origin = i % 2 ? A : C;
        begin_in(pool, origin, 1);
        CHECK_CU(cu.EventRecord(event, origin));
        CHECK_CU(cu.StreamWaitEvent(B, event, 0));
        uint64_t first = use_scratch(pool, origin, SLAB, 1);
        CHECK(use_scratch(pool, B, SLAB, 2) != first);
        CHECK_CU(cu.EventRecord(event, B));
        CHECK_CU(cu.StreamWaitEvent(origin, event, 0));
        end_and_launch(origin);
    }
    CHECK_EQ(held_back(pool).captured_bytes, 2 * SLAB);
    CHECK_CU(cu.EventDestroy(event));
    CHECK_OK(tenon_pool_release(pool));
}

static void pinned_chunks_are_never_shared(void) {
    tenon_source *source;
    CHECK_OK(tenon_source_create_pinned(e.device, NULL, &source));
    tenon_pool *pool = pool_owning(source, DEFAULTS);
    for (uint64_t i = 1; i <= 2; i++) {
        begin_in(pool, A, 1);
        give_on(pool, A, take_on(pool, A, 256));
        end_and_launch(A);
        CHECK_EQ(held_back(pool).captured_bytes, i * 256);
    }
    CHECK_OK(tenon_pool_release(pool));
}

static void refusals_lose_nothing(void) {
    tenon_pool *pool = pool_of(e.device, 0, SLAB);
    uint64_t id, again;
    CHECK_STATUS(tenon_pool_group_capture(pool, RAW(A), 1, &id), TENON_ERR_INVALID_STATE);
    CHECK_MESSAGE("not capturing");
    id = begin_in(pool, A, 1);
    CHECK_OK(tenon_pool_group_capture(pool, RAW(A), 1, &again));
    CHECK_EQ(again, id);
    CHECK_STATUS(tenon_pool_group_capture(pool, RAW(A), 2, &id), TENON_ERR_INVALID_STATE);
    CHECK_MESSAGE("already in group 1");
    uint64_t scratch = use_scratch(pool, A, SLAB / 2, 1);
    CHECK_STATUS(tenon_pool_alloc_on_stream(pool, RAW(A), 2 * SLAB, 0, 0, &again),
                 TENON_ERR_LIMIT_EXCEEDED);
    CHECK_EQ(stats_of(pool).live_bytes, 0);
    CHECK_EQ(use_scratch(pool, A, SLAB, 1), scratch);
    end_and_launch(A);
    CHECK_OK(tenon_pool_release(pool));
}

int main(void) {
    require_driver();
    e = start_engine(0);
    RUN(shapes_in_any_order_on_any_stream_hold_the_largest);
    RUN(memory_returns_with_the_last_member);
    RUN(a_freed_output_is_reused_but_an_input_is_not);
    RUN(parallel_branches_share_nothing_and_do_not_grow);
    RUN(pinned_chunks_are_never_shared);
    RUN(refusals_lose_nothing);
    stop_engine(e);
    return check_finish();
}
