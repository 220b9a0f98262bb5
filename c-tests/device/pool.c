/* Device sources and pools on every back end. */
#include "device_pools.h"

static void write_and_read_back(rig *r, int place, uint64_t address, uint64_t size) {
    tenon_buffer_desc desc = {.struct_size = sizeof desc, .size = size};
    tenon_command_desc blocking = {.struct_size = sizeof blocking, .flags = TENON_COMMAND_BLOCKING};
    tenon_buffer *buffer;
    uint64_t written = address, read = 0;
    CHECK_OK(tenon_buffer_import(r->context, r->devices[place], address, &desc, &buffer));
    CHECK_OK(tenon_queue_write_buffer(r->queues[place], buffer, size - 8, 8, &written, NULL, NULL));
    CHECK_OK(
        tenon_queue_read_buffer(r->queues[place], buffer, size - 8, 8, &read, &blocking, NULL));
    CHECK_EQ(read, written);
    CHECK_OK(tenon_buffer_release(buffer));
}

static tenon_buffer *import_arena(rig *r, tenon_arena *arena, uint64_t size) {
    tenon_buffer_desc desc = {.struct_size = sizeof desc, .size = size};
    tenon_chunk chunk;
    tenon_buffer *buffer;
    CHECK_OK(tenon_arena_get_chunk(arena, &chunk));
    CHECK_OK(
        tenon_buffer_import(r->context, r->devices[0], chunk.base + chunk.offset, &desc, &buffer));
    return buffer;
}

static void an_arena_that_moves_keeps_its_reserved_bytes(rig *r) {
    tenon_command_desc blocking = {.struct_size = sizeof blocking, .flags = TENON_COMMAND_BLOCKING};
    tenon_source *source = source_of(r->devices[0], TENON_DEVICE_SOURCE_PLAIN_BLOCKS);
    tenon_arena *arena;
    uint64_t written = 0x0123456789abcdef, read = 0;
    CHECK_OK(tenon_arena_create(source, NULL, &arena));
    CHECK_OK(tenon_arena_reserve(arena, 4096, 0));
    tenon_buffer *buffer = import_arena(r, arena, 4096);
    CHECK_OK(tenon_queue_write_buffer(r->queues[0], buffer, 4088, 8, &written, NULL, NULL));
    CHECK_OK(tenon_buffer_release(buffer));
    CHECK_OK(tenon_arena_reserve(arena, MEBIBYTE, 0));
    buffer = import_arena(r, arena, 4096);
    CHECK_OK(tenon_queue_read_buffer(r->queues[0], buffer, 4088, 8, &read, &blocking, NULL));
    CHECK_EQ(read, written);
    CHECK_OK(tenon_buffer_release(buffer));
    CHECK_OK(tenon_arena_release(arena));
    CHECK_OK(tenon_source_release(source));
}

static void a_queue_reuses_its_frees(rig *r) {
    for (uint32_t flags = 0; flags <= TENON_DEVICE_SOURCE_PLAIN_BLOCKS; flags++) {
        tenon_pool *pool = pool_of(r->devices[0], flags, 0);
        tenon_queue *queue = r->queues[0];
        uint64_t whole, low, high, again;
        CHECK_OK(tenon_pool_alloc_on_queue(pool, queue, SLAB, 0, 0, &whole));
        write_and_read_back(r, 0, whole, SLAB);
        CHECK_OK(tenon_pool_free_on_queue(pool, queue, whole));
        CHECK_OK(tenon_pool_alloc_on_queue(pool, queue, SLAB / 4, 0, 0, &low));
        CHECK_OK(tenon_pool_alloc_on_queue(pool, queue, SLAB / 2, 0, 0, &high));
        CHECK_EQ(low, whole);
        CHECK_EQ(high, whole + SLAB / 4);
        CHECK_OK(tenon_pool_free_on_queue(pool, queue, low));
        CHECK_OK(tenon_pool_free_pointer(pool, (void *)(uintptr_t)high));
        CHECK_OK(tenon_pool_alloc_on_queue(pool, queue, SLAB, 0, 0, &again));
        CHECK_EQ(again, whole);
        CHECK_EQ(stats_of(pool).held_bytes, SLAB);
        CHECK_OK(tenon_pool_mark_used_on_queue(pool, r->queues[1], again));
        CHECK_OK(tenon_pool_free_on_queue(pool, queue, again));
        CHECK_OK(tenon_pool_trim(pool));
        CHECK_EQ(stats_of(pool).held_bytes, 0);
        CHECK_OK(tenon_pool_release(pool));
    }
}

static void a_queue_obeys_alignment_and_the_separate_flag(rig *r) {
    for (uint32_t flags = 0; flags <= TENON_DEVICE_SOURCE_PLAIN_BLOCKS; flags++) {
        tenon_pool *pool = pool_of(r->devices[0], flags, 0);
        tenon_queue *queue = r->queues[0];
        uint64_t whole, small, aligned, apart;
        CHECK_OK(tenon_pool_alloc_on_queue(pool, queue, SLAB, MEBIBYTE, 0, &whole));
        CHECK_EQ(whole % MEBIBYTE, 0);
        CHECK_OK(tenon_pool_free_on_queue(pool, queue, whole));
        CHECK_OK(tenon_pool_alloc_on_queue(pool, queue, 1, 0, 0, &small));
        CHECK_OK(tenon_pool_alloc_on_queue(pool, queue, 1, MEBIBYTE, 0, &aligned));
        CHECK_EQ(aligned, whole + MEBIBYTE);
        CHECK_OK(tenon_pool_alloc_on_queue(pool, queue, 1, 0, TENON_ALLOC_SEPARATE, &apart));
        CHECK(apart < whole || apart >= whole + SLAB);
        CHECK_OK(tenon_pool_release(pool));
    }
}

static void sources_name_their_device_and_align(rig *r) {
    tenon_source *sources[3] = {source_of(r->devices[0], 0),
                                source_of(r->devices[0], TENON_DEVICE_SOURCE_PLAIN_BLOCKS)};
    CHECK_OK(tenon_source_create_pinned(r->devices[0], NULL, &sources[2]));
    for (int i = 0; i < 3; i++) {
        tenon_source_info info = {.struct_size = sizeof info};
        CHECK_OK(tenon_source_get_info(sources[i], &info));
        CHECK_EQ(info.device_id, facts_of(r->devices[0]).device_id);
        CHECK_EQ(info.base_kind, r->cuda && i < 2 ? TENON_BASE_DEVICE : TENON_BASE_HOST);
        CHECK_EQ(info.granule != 0, i == 0);
        tenon_chunk block;
        CHECK_OK(tenon_source_alloc(sources[i], 1000, SLAB, 0, &block));
        CHECK_EQ((block.base + block.offset) % SLAB, 0);
        if (info.base_kind == TENON_BASE_HOST) {
            memset((void *)(uintptr_t)(block.base + block.offset), 1, 1000);
        }
        CHECK_OK(tenon_source_release(sources[i]));
    }
}

static void bad_input_is_refused(rig *r) {
    tenon_pool *pool = pool_of(r->devices[0], 0, 0);
    tenon_queue *queue = r->queues[0];
    uint64_t address, other;
    CHECK_OK(tenon_pool_alloc_on_queue(pool, queue, 1024, 0, 0, &address));
    const tenon_status bad = TENON_ERR_INVALID_ARGUMENT;
    CHECK_HARMLESS(pool, tenon_pool_alloc_on_queue(pool, queue, UINT64_MAX, 0, 0, &other), bad);
    CHECK_HARMLESS(pool, tenon_pool_alloc_on_queue(pool, queue, 8, 0, 0, NULL), bad);
    CHECK_HARMLESS(pool, tenon_pool_alloc_on_queue(pool, queue, 8, 3, 0, &other), bad);
    CHECK_HARMLESS(pool, tenon_pool_alloc_on_queue(pool, queue, 8, 0, TENON_ALLOC_RESERVE, &other),
                   bad);
    CHECK_MESSAGE("flags");
    CHECK_HARMLESS(pool, tenon_pool_alloc_on_queue(pool, NULL, 8, 0, 0, &other),
                   TENON_ERR_INVALID_HANDLE);
    CHECK_HARMLESS(pool, tenon_pool_free_on_queue(pool, queue, address + 256), bad);
    CHECK_HARMLESS(pool, tenon_pool_mark_used_on_queue(pool, queue, address + 256), bad);
    CHECK_HARMLESS(pool, tenon_pool_alloc_on_stream(pool, 2, 8, 0, 0, &other),
                   TENON_ERR_UNSUPPORTED);
    CHECK_HARMLESS(pool, tenon_pool_alloc_on_queue(pool, r->queues[1], 8, 0, 0, &other), bad);
    CHECK_HARMLESS(pool, tenon_pool_free_on_queue(pool, r->queues[2], address), bad);
    CHECK_OK(tenon_pool_free_on_queue(pool, queue, 0));
    CHECK_OK(tenon_pool_free_on_queue(pool, queue, address));
    CHECK_HARMLESS(pool, tenon_pool_free_on_queue(pool, queue, address), bad);
    CHECK_MESSAGE("already free");
    CHECK_OK(tenon_pool_release(pool));

    tenon_source *source;
    tenon_device_source_desc desc = {.struct_size = sizeof desc, .granule = 3};
    CHECK_STATUS(tenon_source_create_device(r->devices[0], &desc, &source), bad);
    CHECK_OK(tenon_source_create_device(r->devices[0], NULL, &source));
    CHECK_OK(tenon_source_grant_access(source, r->devices[0]));
    CHECK_OK(tenon_source_release(source));
    CHECK_OK(tenon_source_create_host(NULL, &source));
    CHECK_STATUS(tenon_source_grant_access(source, r->devices[0]), TENON_ERR_UNSUPPORTED);
    CHECK_OK(tenon_source_release(source));
}

static void buffers_draw_on_pools(rig *r) {
    tenon_pool *pools[RIG_DEVICES];
    for (int i = 0; i < RIG_DEVICES; i++) {
        pools[i] = pool_of(r->devices[i], 0, 0);
    }
    tenon_buffer_desc desc = {
        .struct_size = sizeof desc, .size = 4096, .pools = pools, .pool_count = RIG_DEVICES};
    tenon_command_desc blocking = {.struct_size = sizeof blocking, .flags = TENON_COMMAND_BLOCKING};
    tenon_buffer *buffer;
    uint64_t written = 77, read = 0;
    CHECK_OK(tenon_buffer_create(r->context, &desc, &buffer));
    CHECK_EQ(stats_of(pools[0]).live_bytes, 0);
    CHECK_OK(tenon_queue_write_buffer(r->queues[0], buffer, 8, 8, &written, NULL, NULL));
    CHECK_OK(tenon_queue_read_buffer(r->queues[2], buffer, 8, 8, &read, &blocking, NULL));
    CHECK_EQ(read, 77);
    CHECK_EQ(stats_of(pools[0]).live_bytes, 4096);
    CHECK_EQ(stats_of(pools[1]).live_bytes, 0);
    CHECK_OK(tenon_buffer_release(buffer));
    for (int i = 0; i < RIG_DEVICES; i++) {
        CHECK_EQ(stats_of(pools[i]).live_bytes, 0);
        CHECK_OK(tenon_pool_release(pools[i]));
    }
}

static void a_host_device_keeps_its_limit(void) {
    tenon_host_device_desc desc = {.struct_size = sizeof desc, .limit = SLAB};
    tenon_device *device;
    CHECK_OK(tenon_device_create_host(&desc, &device));
    for (uint32_t round = 0; round < 4; round++) {
        tenon_pool *pool = pool_of(device, round % 2, 0);
        tenon_chunk all = take(pool, SLAB), more;
        CHECK_STATUS(tenon_pool_alloc(pool, 1, 0, 0, &more), TENON_ERR_OUT_OF_DEVICE_MEMORY);
        give(pool, all);
        CHECK_OK(tenon_pool_trim(pool));
        take(pool, SLAB);
        CHECK_OK(tenon_pool_release(pool));
    }
    CHECK_OK(tenon_device_release(device));
}

int main(void) {
    RUN_ON_BACKENDS(a_queue_reuses_its_frees);
    RUN_ON_BACKENDS(a_queue_obeys_alignment_and_the_separate_flag);
    RUN_ON_BACKENDS(sources_name_their_device_and_align);
    RUN_ON_BACKENDS(an_arena_that_moves_keeps_its_reserved_bytes);
    RUN_ON_BACKENDS(bad_input_is_refused);
    RUN_ON_BACKENDS(buffers_draw_on_pools);
    RUN(a_host_device_keeps_its_limit);
    return check_finish();
}
