/* Pools and planners in a slice. */
#include "fabrics.h"
#include "stand_in.h"

#define PART(...)                                                                                  \
    (&(tenon_slice_source_desc){.struct_size = sizeof(tenon_slice_source_desc), __VA_ARGS__})

enum { CHUNKS = 8 };

static void fill_and_read_the_next(rank *me) {
    static uint8_t memory[2 * GRANULE];
    tenon_fabric *fabric = rank_open(me, NULL);
    tenon_slice *slice;
    if (me->mode == RANKS_NETWORK)
        CHECK_OK(tenon_slice_register(fabric, memory, sizeof memory, NULL, &slice));
    else
        slice = rank_alloc(fabric, HOST, sizeof memory);
    tenon_slice_info info = slice_info(slice);
    rank_exchange(me, fabric, &slice, 1);

    tenon_source *source;
    tenon_pool *pool;
    tenon_arena *arena;
    tenon_planner *planner;
    CHECK_OK(tenon_source_create_slice(slice, PART(.offset = 1000), &source));
    CHECK_OK(tenon_pool_create(source, NULL, &pool));
    CHECK_OK(tenon_arena_create(source, NULL, &arena));
    CHECK_OK(tenon_planner_create(arena, NULL, &planner));
    // The pool and the arena keep the slice alive after these releases.
    CHECK_OK(tenon_source_release(source));
    CHECK_OK(tenon_slice_release(slice));

    tenon_slot slots[CHUNKS / 2];
    tenon_chunk mine[CHUNKS], all[2][CHUNKS];
    for (size_t i = 0; i < CHUNKS / 2; i++)
        CHECK_OK(tenon_planner_alloc(planner, 3000 * (i + 1), 0, 0, &slots[i]));
    CHECK_OK(tenon_planner_compute(planner));
    CHECK_OK(tenon_planner_apply(planner));
    for (size_t i = 0; i < CHUNKS; i++) {
        CHECK_OK(i % 2 ? tenon_planner_resolve(planner, &slots[i / 2], &mine[i])
                       : tenon_pool_alloc(pool, 777 * (i + 1 + me->index), 0, 0, &mine[i]));
        CHECK(mine[i].base == (uintptr_t)info.memory && mine[i].offset >= 1000);
        memset((uint8_t *)info.memory + mine[i].offset, (int)(16 * me->index + i), mine[i].size);
    }
    rank_allgather(me, mine, all, sizeof mine);
    uint32_t next = rank_next(me);
    for (size_t i = 0; i < CHUNKS; i++) {
        uint8_t *chunk = rank_window(fabric, HOST, next) + info.offset + all[next][i].offset;
        CHECK_EQ(byte_at(fabric, chunk), 16 * next + i);
        CHECK_EQ(byte_at(fabric, chunk + all[next][i].size - 1), 16 * next + i);
    }
    rank_barrier(me);
    CHECK_OK(tenon_planner_release(planner));
    CHECK_OK(tenon_arena_release(arena));
    CHECK_EQ(rank_fabric_info(fabric).slice_count, 1);
    CHECK_OK(tenon_pool_release(pool));
    CHECK_EQ(rank_fabric_info(fabric).slice_count, 0);
    CHECK_OK(tenon_fabric_release(fabric));
}

static void other_ranks_find_chunks_at_their_offsets(void) {
    ranks_run_each_mode(2, fill_and_read_the_next, NULL);
}

static void allocate_from_inherited(process parent, void *source) {
    (void)parent;
    tenon_chunk chunk;
    CHECK_STATUS(tenon_source_alloc(source, 1, 0, 0, &chunk), TENON_ERR_INVALID_STATE);
    CHECK_OK(tenon_source_release(source));
}

static void no_byte_is_handed_out_twice(void) {
    tenon_fabric *fabric = rank_open(&(rank){.count = 1}, NULL);
    tenon_slice *slice;
    tenon_source *first, *second;
    CHECK_OK(tenon_slice_alloc(fabric, HOST, 1, SLICE(.label = "keys"), &slice));
    const tenon_slice_source_desc *parts[] = {PART(.offset = GRANULE), PART(.size = GRANULE + 1),
                                              PART(.offset = UINT64_MAX, .size = 2),
                                              PART(.flags = 1)};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        CHECK_STATUS(tenon_source_create_slice(slice, parts[i], &first),
                     TENON_ERR_INVALID_ARGUMENT);
    CHECK_OK(tenon_source_create_slice(slice, PART(.size = 4096), &first));
    CHECK_STATUS(tenon_source_create_slice(slice, PART(.offset = 4095), &second),
                 TENON_ERR_INVALID_STATE);
    CHECK_MESSAGE("slice \"keys\": another source");
    CHECK_OK(tenon_source_create_slice(slice, PART(.offset = 4096), &second));
    process_join(process_spawn(allocate_from_inherited, first));
    CHECK_OK(tenon_source_release(first));
    CHECK_OK(tenon_source_release(second));
    CHECK_OK(tenon_source_create_slice(slice, NULL, &first));
    CHECK_OK(tenon_source_release(first));
    CHECK_OK(tenon_slice_release(slice));
    CHECK_OK(tenon_fabric_release(fabric));
}

/* The second arena lies after the first, which must therefore move to grow. */
static void move_an_arena(tenon_fabric *fabric, tenon_source *source) {
    tenon_arena *arenas[2];
    tenon_chunk before, after;
    uint8_t byte = 42;
    for (int i = 0; i < 2; i++) {
        CHECK_OK(tenon_arena_create(source, NULL, &arenas[i]));
        CHECK_OK(tenon_arena_reserve(arenas[i], 256, 0));
    }
    CHECK_OK(tenon_arena_get_chunk(arenas[0], &before));
    CHECK_OK(
        tenon_fabric_copy(fabric, (void *)(before.base + before.offset), &byte, 1, NULL, NULL));
    CHECK_OK(tenon_arena_reserve(arenas[0], 512, 0));
    CHECK_OK(tenon_arena_get_chunk(arenas[0], &after));
    CHECK(after.offset != before.offset);
    CHECK_EQ(byte_at(fabric, (void *)(after.base + after.offset)), byte);
    for (int i = 0; i < 2; i++)
        CHECK_OK(tenon_arena_release(arenas[i]));
}

static void a_device_slice_serves_a_pool_in_stream_order(void) {
    require_driver();
    tenon_device *device;
    CHECK_OK(tenon_device_open_cuda(0, &device));
    tenon_device_info device_info = {.struct_size = sizeof device_info};
    CHECK_OK(tenon_device_get_info(device, &device_info));
    tenon_fabric *fabric = rank_open(&(rank){.count = 1}, device);
    tenon_slice *slice = rank_alloc(fabric, DEVICE, 1);
    CHECK_EQ(slice_info(slice).flags, TENON_SLICE_CUDA);

    tenon_source *source;
    tenon_source_info info = {.struct_size = sizeof info};
    CHECK_OK(tenon_source_create_slice(slice, NULL, &source));
    CHECK_OK(tenon_source_get_info(source, &info));
    CHECK(info.base_kind == TENON_BASE_DEVICE && info.device_id == device_info.device_id);
    tenon_pool *pool;
    uint64_t address;
    CHECK_OK(tenon_pool_create(source, NULL, &pool));
    CHECK_OK(tenon_pool_alloc_on_stream(pool, 0, 1000, 0, 0, &address));
    CHECK_EQ(locate(fabric, (void *)address).slice_address, rank_slice_address(slice));
    CHECK_OK(tenon_pool_free_on_stream(pool, 0, address));
    move_an_arena(fabric, source);
    CHECK_OK(tenon_pool_release(pool));
    CHECK_OK(tenon_source_release(source));
    CHECK_OK(tenon_slice_release(slice));
    CHECK_OK(tenon_fabric_release(fabric));
    CHECK_OK(tenon_device_release(device));
}

int main(void) {
    RUN(no_byte_is_handed_out_twice);
    RUN(other_ranks_find_chunks_at_their_offsets);
    RUN(a_device_slice_serves_a_pool_in_stream_order);
    return check_finish();
}
