/* Each system call and each allocation fails in turn, under the CUDA paths. */
#include "../fabric/cuda_ranks.h"
#include "harness/faults.h"

enum { MANY = 400, MANY_QUEUES = 70 };

typedef struct gpu {
    tenon_device *device;
    tenon_context *context;
    tenon_queue *queues[MANY_QUEUES];
    int queue_count;
} gpu;

static gpu open_gpu(int queue_count) {
    gpu it = {.queue_count = queue_count};
    STEP(tenon_device_open_cuda(0, &it.device));
    STEP(tenon_context_create(&it.device, 1, NULL, &it.context));
    for (int i = 0; i < queue_count; i++)
        STEP(tenon_queue_create(it.context, it.device, NULL, &it.queues[i]));
    return it;
}

static void close_gpu(const gpu *it) {
    for (int i = 0; i < it->queue_count; i++)
        STEP(tenon_queue_release(it->queues[i]));
    STEP(tenon_context_release(it->context));
    STEP(tenon_device_release(it->device));
}

static uint64_t hold(tenon_queue *queue) {
    tenon_queue_info info = {.struct_size = sizeof info};
    CHECK_OK(tenon_queue_get_info(queue, &info));
    return stand_in->hold((CUstream)(uintptr_t)info.cuda_stream);
}

/* Each queue has a chunk of its own, and all use one more. */
static void use_a_pool_on_many_queues(void) {
    gpu g = open_gpu(MANY_QUEUES);
    tenon_source *source;
    tenon_pool *pool;
    uint64_t shared, own[MANY_QUEUES];
    STEP(tenon_source_create_device(g.device, NULL, &source));
    STEP(tenon_pool_create(source, NULL, &pool));
    STEP(tenon_pool_alloc_on_queue(pool, g.queues[0], 256, 0, 0, &shared));
    for (int i = 0; i < MANY_QUEUES; i++) {
        STEP(tenon_pool_alloc_on_queue(pool, g.queues[i], 256, 0, 0, &own[i]));
        STEP(tenon_pool_mark_used_on_queue(pool, g.queues[i], shared));
    }
    STEP(tenon_pool_sleep(pool, NULL));
    STEP(tenon_pool_wake(pool));
    STEP(tenon_pool_free_on_queue(pool, g.queues[1], shared));
    for (int i = 0; i < MANY_QUEUES; i++)
        STEP(tenon_pool_free_on_queue(pool, g.queues[i], own[i]));
    STEP(tenon_pool_trim(pool));
    tenon_pool_stream_stats stats = {.struct_size = sizeof stats};
    STEP(tenon_pool_get_stream_stats(pool, &stats));
    CHECK_EQ(stats.pending_bytes, 0);
    STEP(tenon_pool_release(pool));
    STEP(tenon_source_release(source));
    close_gpu(&g);
}

/* Two graphs share their scratch, and then the streams of a full pool take each other's frees. */
static void share_and_join(void) {
    enum { PART = 1 << 20 };
    gpu g = open_gpu(2);
    tenon_source *source;
    tenon_pool *pool;
    uint64_t streams[2], ids[2], chunks[2], whole;
    STEP(tenon_source_create_device(g.device, NULL, &source));
    STEP(tenon_pool_create(source, SIZED(tenon_pool_desc, .limit = 2 * PART), &pool));
    for (int i = 0; i < 2; i++) {
        tenon_queue_info info = {.struct_size = sizeof info};
        CUgraph graph;
        CHECK_OK(tenon_queue_get_info(g.queues[i], &info));
        streams[i] = info.cuda_stream;
        CHECK_CU(cu.StreamBeginCapture((CUstream)streams[i], CU_STREAM_CAPTURE_MODE_RELAXED));
        STEP(tenon_pool_group_capture(pool, streams[i], 1, &ids[i]));
        STEP(tenon_pool_alloc_on_stream(pool, streams[i], (i + 1) * PART, 0, 0, &chunks[i]));
        STEP(tenon_pool_free_on_stream(pool, streams[i], chunks[i]));
        CHECK_CU(cu.StreamEndCapture((CUstream)streams[i], &graph));
        CHECK_CU(cu.GraphDestroy(graph));
    }
    for (int i = 0; i < 2; i++)
        STEP(tenon_pool_drop_capture(pool, ids[i]));
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 2; i++)
            STEP(tenon_pool_alloc_on_stream(pool, streams[i], PART, 0, 0, &chunks[i]));
        for (int i = 0; i < 2; i++)
            STEP(tenon_pool_free_on_stream(pool, streams[1], chunks[i]));
        STEP(tenon_pool_alloc_on_stream(pool, streams[0], 2 * PART, 0, 0, &whole));
        STEP(tenon_pool_free_on_stream(pool, streams[0], whole));
    }
    STEP(tenon_pool_release(pool));
    STEP(tenon_source_release(source));
    close_gpu(&g);
}

static void shared_and_joined_pools(void) {
    faults_try_each(FAULT_ALLOCATIONS, share_and_join);
}

/* Stream-ordered pools make no system call, so only their allocations are made to fail. */
static void stream_ordered_pools(void) {
    faults_try_each(FAULT_LARGE_ALLOCATIONS, use_a_pool_on_many_queues);
    faults_try_each(FAULT_ALLOCATIONS, use_a_pool_on_many_queues);
}

/* Copies of pageable memory go through staging buffers, and each map takes a block of its own. */
static void stage(int queue_count, int map_count) {
    enum { PART = 4096 };
    static uint8_t sent[MANY_QUEUES * PART], received[MANY_QUEUES * PART];
    static void *maps[MANY];
    size_t size = (size_t)queue_count * PART;
    gpu g = open_gpu(queue_count);
    tenon_queue *queue = g.queues[0];
    tenon_buffer *buffer;
    memset(sent, 'k', size);
    STEP(tenon_buffer_create(g.context, SIZED(tenon_buffer_desc, .size = size), &buffer));
    for (int i = 0; i < queue_count; i++) {
        tenon_event *event;
        STEP(tenon_queue_write_buffer(g.queues[i], buffer, i * PART, PART, sent, NULL, &event));
        STEP(tenon_event_release(event));
    }
    for (int i = 0; i < map_count; i++)
        STEP(tenon_queue_map_buffer(queue, buffer, i, 1, TENON_MAP_READ, NULL, &maps[i], NULL));
    for (int i = 0; i < map_count; i++)
        STEP(tenon_queue_unmap_buffer(queue, buffer, maps[i], NULL, NULL));
    STEP(tenon_queue_read_buffer(queue, buffer, 0, size, received, NULL, NULL));
    STEP(tenon_queue_finish(queue));
    CHECK(!memcmp(received, sent, size));
    STEP(tenon_buffer_release(buffer));
    close_gpu(&g);
}

static void stage_on_a_few_queues(void) {
    stage(6, 6);
}

static void stage_on_many_queues(void) {
    stage(MANY_QUEUES, MANY);
}

static void staged_buffer_copies(void) {
    faults_try_each(FAULT_LARGE_ALLOCATIONS, stage_on_many_queues);
    if (faults_are_thorough())
        faults_try_each(FAULT_ALLOCATIONS, stage_on_a_few_queues);
}

static void copy_after_an_event(int count) {
    static tenon_transfer *transfers[MANY];
    gpu g = open_gpu(1);
    tenon_fabric_desc desc = rank_desc(&(rank){.count = 1}, NULL);
    tenon_fabric *fabric;
    tenon_slice *slice;
    tenon_event *event;
    STEP(tenon_fabric_create(&desc, &fabric));
    STEP(tenon_fabric_reserve(fabric, NULL));
    STEP(tenon_slice_alloc(fabric, TENON_SEGMENT_HOST, GRANULE, NULL, &slice));
    uint8_t *bytes = rank_slice_address(slice);
    uint64_t held = hold(g.queues[0]);
    STEP(tenon_queue_mark(g.queues[0], NULL, &event));
    tenon_copy_desc *later = SIZED(tenon_copy_desc, .after = event);
    for (int i = 0; i < count; i++)
        STEP(tenon_fabric_copy(fabric, bytes + i, "k", 1, later, &transfers[i]));
    stand_in->resume(held);
    for (int i = 0; i < count; i++) {
        // A worker thread whose allocation fails tries again, so every transfer succeeds.
        CHECK_OK(tenon_transfer_wait(transfers[i], TENON_WAIT_FOREVER));
        CHECK_EQ(bytes[i], 'k');
        STEP(tenon_transfer_release(transfers[i]));
    }
    STEP(tenon_slice_release(slice));
    STEP(tenon_fabric_release(fabric));
    STEP(tenon_event_release(event));
    close_gpu(&g);
}

static void copy_a_few_after_an_event(void) {
    copy_after_an_event(2);
}

static void copy_many_after_an_event(void) {
    copy_after_an_event(MANY);
}

static void transfers_that_wait_for_an_event(void) {
    faults_try_each(FAULT_SYSTEM_CALLS, copy_a_few_after_an_event);
    if (check_may_measure()) {
        faults_try_each(FAULT_ALLOCATIONS, copy_a_few_after_an_event);
        faults_try_each(FAULT_LARGE_ALLOCATIONS, copy_many_after_an_event);
    }
}

/* Each rank fills the other's device slice, one byte for each item, and reads it back. */
static void copy_both_ways(rank *me, int count) {
    static tenon_copy_item items[MANY];
    static uint8_t sent[MANY], received[MANY];
    tenon_device *device;
    tenon_fabric *fabric;
    tenon_slice *slice;
    STEP(tenon_device_open_cuda(2 * me->index, &device));
    tenon_fabric_desc desc = rank_desc(me, device);
    STEP(tenon_fabric_create(&desc, &fabric));
    STEP(tenon_fabric_reserve(fabric, faults_fabric_base()));
    STEP(tenon_slice_alloc(fabric, TENON_SEGMENT_DEVICE, GRANULE, NULL, &slice));
    rank_barrier(me);
    STEP(tenon_fabric_connect(fabric, SIZED(tenon_collective_desc, .user_data = me,
                                            .allgather = rank_allgather_callback)));

    // Items in pageable memory would each take one of the stand-in's threads.
    uint8_t *mine = rank_slice_address(slice);
    uint8_t *theirs = rank_window(fabric, TENON_SEGMENT_DEVICE, rank_next(me)) + 2 * MANY;
    for (int i = 0; i < count; i++) {
        sent[i] = (uint8_t)(i | 1);
        items[i] = (tenon_copy_item){theirs + 2 * i, mine + i, 1};
    }
    STEP(tenon_fabric_copy(fabric, mine, sent, count, NULL, NULL));
    STEP(tenon_fabric_copy_batch(fabric, items, count, NULL, NULL));
    for (int i = 0; i < count; i++)
        items[i] = (tenon_copy_item){mine + MANY + i, theirs + 2 * i, 1};
    STEP(tenon_fabric_copy_batch(fabric, items, count, NULL, NULL));
    STEP(tenon_fabric_copy(fabric, received, mine + MANY, count, NULL, NULL));
    CHECK(!memcmp(received, sent, count));
    rank_barrier(me);

    STEP(tenon_slice_release(slice));
    STEP(tenon_fabric_release(fabric));
    STEP(tenon_device_release(device));
}

static void copy_a_few_items(rank *me) {
    copy_both_ways(me, 2);
}

static void copy_many_items(rank *me) {
    copy_both_ways(me, MANY);
}

static void copy_device_slices(ranks_mode mode) {
    faults_try_each_on_ranks(FAULT_SYSTEM_CALLS, mode, copy_a_few_items);
    if (check_may_measure() && faults_are_thorough())
        faults_try_each_on_ranks(FAULT_ALLOCATIONS, mode, copy_a_few_items);
    if (check_may_measure())
        faults_try_each_on_ranks(FAULT_LARGE_ALLOCATIONS, mode, copy_many_items);
}

static void device_slices_on_one_host(void) {
    copy_device_slices(RANKS_SAME_HOST);
}

static void device_slices_over_the_network(void) {
    copy_device_slices(RANKS_NETWORK);
}

int main(void) {
    require_stand_in_for_children();
    faults_use_stand_in();
    RUN_NATIVE(stream_ordered_pools);
    RUN_NATIVE(shared_and_joined_pools);
    RUN_NATIVE(staged_buffer_copies);
    RUN(transfers_that_wait_for_an_event);
    RUN(device_slices_on_one_host);
    RUN_SLOW(device_slices_over_the_network);
    return faults_finish();
}
