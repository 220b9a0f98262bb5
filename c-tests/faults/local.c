/* Each system call and each allocation fails in turn, under allocators, files, regions and devices.
 */
#include <stdlib.h>
#include <string.h>

#include "cache.h"
#include "harness/faults.h"
#include "shm.h"
#include "sources.h"

#define SCENARIO(name)                                                                             \
    static void name##_scenario(void);                                                             \
    static void name(void) {                                                                       \
        faults_try_each(FAULT_SYSTEM_CALLS, name##_scenario);                                      \
        if (check_may_measure())                                                                   \
            faults_try_each(FAULT_ALLOCATIONS, name##_scenario);                                   \
    }                                                                                              \
    static void name##_scenario(void)

/* Grows, trims and releases a pool and an arena. The first chunk keeps its bytes throughout. */
static void use_a_pool_and_an_arena(tenon_source *source) {
    tenon_pool *pool;
    tenon_arena *arena;
    tenon_chunk kept, large, buffer;
    STEP(tenon_pool_create(source, SIZED(tenon_pool_desc, .reservation_size = MIB), &pool));
    STEP(tenon_pool_alloc(pool, 1000, 0, 0, &kept));
    fill_chunk(kept, 1);
    for (uint64_t size = 256 * KIB; size <= 4 * MIB; size *= 16) {
        STEP(tenon_pool_alloc(pool, size, 128 * KIB, 0, &large));
        bytes_of(large)[0] = bytes_of(large)[size - 1] = 1;
        STEP(tenon_pool_free(pool, large.base, large.offset));
        FINAL_STEP(tenon_pool_trim(pool));
    }
    STEP(tenon_pool_alloc(pool, 256 * KIB, 0, 0, &large));
    fill_chunk(large, 2);
    STEP(tenon_pool_sync(pool));
    tenon_pool_stats stats = {.struct_size = sizeof stats};
    STEP(tenon_pool_get_stats(pool, &stats));
    CHECK_EQ(stats.live_count, 2);
    CHECK_EQ(stats.live_bytes, kept.size + large.size);

    STEP(tenon_arena_create(source, NULL, &arena));
    STEP(tenon_arena_reserve(arena, 4 * KIB, 0));
    STEP(tenon_arena_reserve(arena, 3 * MIB, 0));
    STEP(tenon_arena_get_chunk(arena, &buffer));
    bytes_of(buffer)[0] = bytes_of(buffer)[3 * MIB - 1] = 1;
    CHECK(chunk_holds(kept, 1) && chunk_holds(large, 2));
    STEP(tenon_arena_release(arena));
    STEP(tenon_pool_release(pool));
    STEP(tenon_source_release(source));
}

SCENARIO(host_memory) {
    tenon_source *source;
    STEP(tenon_source_create_host(NULL, &source));
    use_a_pool_and_an_arena(source);
    uint32_t huge = TENON_HOST_SOURCE_HUGE_PAGES;
    STEP(tenon_source_create_host(SIZED(tenon_host_source_desc, .flags = huge), &source));
    use_a_pool_and_an_arena(source);
}

SCENARIO(temporary_files) {
    tenon_source *source;
    const char *directory = faults_directory();
    STEP(tenon_source_create_file(SIZED(tenon_file_source_desc, .directory = directory), &source));
    use_a_pool_and_an_arena(source);
}

/* A trace is only for diagnosis, so no call may fail because the trace cannot be written. */
SCENARIO(traces) {
    CHECK_EQ(setenv("TENON_TRACE", faults_directory(), 1), 0);
    tenon_source *source;
    STEP(tenon_source_create_host(NULL, &source));
    use_a_pool_and_an_arena(source);
    uint64_t files = count_files(faults_directory(), "*.*trace*");
    CHECK(files == 1 || (files == 0 && faults_have_injected()));
    faults_keep_files(files);
}

static int32_t count_chunk(void *count, const tenon_live_chunk *live) {
    *(size_t *)count += live->tag != 0;
    return 0;
}

SCENARIO(tags_and_dumps) {
    tenon_source *source;
    tenon_pool *pool;
    uint32_t tag;
    void *first, *second;
    STEP(tenon_source_create_host(NULL, &source));
    STEP(tenon_pool_create(source, NULL, &pool));
    STEP(tenon_tag_get("weights", &tag));
    STEP(tenon_pool_realloc_pointer(pool, NULL, 64, 0, tag, &first));
    STEP(tenon_pool_alloc_pointer(pool, 64, 0, tag, &second));
    *(char *)first = 7;
    STEP(tenon_pool_realloc_pointer(pool, first, MIB, 0, 0, &first));
    STEP(tenon_pool_realloc_pointer(pool, first, 2 * MIB, 0, 0, &first));
    STEP(tenon_pool_realloc_pointer(pool, first, 64, 0, 0, &first));
    tenon_tag_stats tags[1];
    size_t count, walked = 0;
    STEP(tenon_pool_list_tags(pool, tags, 1, &count));
    STEP(tenon_pool_walk(pool, count_chunk, &walked));
    CHECK(*(char *)first == 7 && tags[0].live_bytes == 128 && walked == 2);
    STEP(tenon_pool_dump(pool, path_in(faults_directory(), "dump.json")));
    faults_keep_files(1);
    STEP(tenon_pool_release(pool));
    STEP(tenon_source_release(source));
}

SCENARIO(planners) {
    tenon_source *source;
    tenon_arena *arena;
    tenon_planner *planner;
    tenon_slot slots[3];
    void *pointers[3];
    STEP(tenon_source_create_host(NULL, &source));
    STEP(tenon_arena_create(source, NULL, &arena));
    STEP(tenon_planner_create(arena, SIZED(tenon_planner_desc, .effort = 1), &planner));
    for (int i = 0; i < 3; i++) {
        STEP(tenon_planner_alloc(planner, 64, 0, 0, &slots[i]));
        STEP(tenon_planner_attach_pointer(planner, &slots[i], &pointers[i], NULL));
    }
    STEP(tenon_planner_free(planner, &slots[1]));
    STEP(tenon_planner_compute(planner));
    STEP(tenon_planner_apply(planner));
    CHECK(pointers[0] && pointers[2] && pointers[0] != pointers[2]);
    STEP(tenon_planner_release(planner));
    STEP(tenon_arena_release(arena));
    STEP(tenon_source_release(source));
}

SCENARIO(plans_in_several_blocks) {
    tenon_source *source;
    tenon_arena *arena;
    tenon_planner *planner;
    tenon_slot slots[3];
    tenon_chunk chunks[3];
    STEP(tenon_source_create_host(NULL, &source));
    STEP(tenon_arena_create(source, SIZED(tenon_arena_desc, .max_block = 128 * KIB), &arena));
    STEP(tenon_planner_create(arena, SIZED(tenon_planner_desc, .effort = 1), &planner));
    for (int i = 0; i < 3; i++)
        STEP(tenon_planner_alloc(planner, 100 * KIB, 0, 0, &slots[i]));
    STEP(tenon_planner_compute(planner));
    STEP(tenon_planner_apply(planner));
    for (int i = 0; i < 3; i++) {
        STEP(tenon_planner_resolve(planner, &slots[i], &chunks[i]));
        fill_chunk(chunks[i], i + 1);
    }
    CHECK(chunk_holds(chunks[0], 1) && chunk_holds(chunks[1], 2));
    STEP(tenon_planner_release(planner));
    STEP(tenon_arena_release(arena));
    STEP(tenon_source_release(source));
}

/* After a failed flush the data may be lost, so the build must stay unsealed. */
static tenon_status seal_unless_lost(tenon_source *source, bool *is_lost) {
    tenon_status status = tenon_source_sync(source);
    if (status == TENON_OK)
        status = tenon_source_seal(source);
    const char *message = tenon_last_error_message();
    *is_lost = status != TENON_OK && strstr(message, "cannot flush") && strstr(message, ".bin\":");
    // It must also stay unsealed if a lasting failure kept the seal from being undone.
    if (status != TENON_OK && strstr(message, "cannot map"))
        *is_lost = tenon_source_sync(source) != TENON_OK;
    if (*is_lost)
        CHECK_STATUS(tenon_source_seal(source), status);
    return *is_lost ? TENON_OK : status;
}

/* A step may leave the cache's empty lock file, which only its next holder can safely remove. */
static void load_weights(const char *key, uint32_t flags, uint64_t seed, bool is_building) {
    tenon_file_source_desc desc = cache_desc(faults_directory(), key, flags);
    tenon_source *source;
    tenon_chunk chunks[2];
    PARTIAL_STEP(tenon_source_create_file(&desc, &source));
    CHECK_EQ(cache_info(source).stage,
             is_building ? TENON_CACHE_STAGE_BUILDING : TENON_CACHE_STAGE_WARM);
    for (int i = 0; i < 2; i++) {
        STEP(tenon_source_alloc(source, 5000 + 100 * KIB * i, 0, 0, &chunks[i]));
        if (is_building)
            fill_chunk(chunks[i], seed);
    }
    bool is_lost;
    PARTIAL_STEP(seal_unless_lost(source, &is_lost));
    CHECK(chunk_holds(chunks[0], seed) && chunk_holds(chunks[1], seed));
    STEP(tenon_source_release(source));
    if (is_lost)
        load_weights(key, flags, seed, true);
}

/* A valid cache that cannot be read must never be mistaken for one that needs building. */
SCENARIO(weight_cache) {
    load_weights("old", 0, 1, true);
    load_weights("new", 0, 2, true);
    load_weights("new", TENON_FILE_SOURCE_VERIFY, 2, false);
    // The next build removes data that this one could not.
    uint64_t files = count_files(faults_directory(), "w_*.bin");
    CHECK(files <= 2);
    faults_keep_files(1 + files + count_files(faults_directory(), ".*lock"));
}

static void add_names(const char *model, uint64_t seed) {
    static unsigned char bytes[2][5000];
    tenon_file_source_desc desc = cache_desc(faults_directory(), "key", 0);
    desc.model = model;
    tenon_source *source;
    tenon_chunk chunks[2];
    PARTIAL_STEP(tenon_source_create_file(&desc, &source));
    for (int i = 0; i < 2; i++) {
        fill_chunk((tenon_chunk){(uintptr_t)bytes[i], 0, sizeof bytes[i]}, seed + i);
        uint64_t name = seed + i;
        PARTIAL_STEP(
            tenon_source_store(source, &name, 8, bytes[i], sizeof bytes[i], 0, &chunks[i]));
    }
    bool is_lost;
    PARTIAL_STEP(seal_unless_lost(source, &is_lost));
    CHECK(chunk_holds(chunks[0], seed) && chunk_holds(chunks[1], seed + 1));
    STEP(tenon_source_release(source));
}

SCENARIO(named_weights) {
    add_names("first", 1);
    add_names("first", 2);
    add_names("second", 3);
    faults_keep_files(count_files(faults_directory(), "*") +
                      count_files(faults_directory(), ".*lock"));
}

SCENARIO(regions) {
    const char *name = faults_region_name();
    tenon_region *created, *opened;
    tenon_seat *seat;
    uint32_t flags = TENON_REGION_UNPUBLISHED | TENON_REGION_PREFAULT, word;
    STEP(tenon_region_create(DESC(.name = name, .flags = flags, BYTES(9000)), &created));
    pattern_fill(region_bytes(created), 9000, 1);
    PARTIAL_STEP(tenon_region_publish(created));
    STEP(tenon_region_open(DESC(.name = name), &opened));
    STEP(tenon_region_take_seat(opened, 3, 0, &seat));
    tenon_peer_state state;
    STEP(tenon_region_get_seat_state(created, 3, &state));
    CHECK(state == TENON_PEER_PRESENT || state == TENON_PEER_UNKNOWN);
    STEP(tenon_seat_release(seat));
    STEP(tenon_region_reset_seat(created, 3));
    STEP(tenon_region_release(created));
    STEP(tenon_region_sweep(NULL));

    // `opened` still holds the region, so neither the release nor the sweep may have removed its
    // name.
    flags = TENON_REGION_CREATE_OR_OPEN;
    STEP(tenon_region_create(DESC(.name = name, .flags = flags, BYTES(9000)), &created));
    CHECK(pattern_holds(region_bytes(created), 9000, 1));
    STEP(tenon_region_store(created, 0, 5));
    STEP(tenon_region_wait(opened, 0, 0, 0, NULL, &word));
    CHECK_EQ(word, 5);
    STEP(tenon_region_release(opened));
    STEP(tenon_region_release(created));
}

SCENARIO(persistent_regions) {
    const char *name = faults_region_name();
    tenon_region *region;
    uint32_t flags = TENON_REGION_PERSISTENT;
    STEP(tenon_region_create(DESC(.name = name, .flags = flags, BYTES(100)), &region));
    pattern_fill(region_bytes(region), 100, 1);
    STEP(tenon_region_release(region));
    STEP(tenon_region_sweep(NULL));
    STEP(tenon_region_open(DESC(.name = name, .flags = TENON_REGION_READ_ONLY), &region));
    CHECK(pattern_holds(region_bytes(region), 100, 1));
    STEP(tenon_region_remove(name));
    STEP(tenon_region_release(region));
}

SCENARIO(channels) {
    const char *name = faults_region_name();
    tenon_channel *created, *opened;
    tenon_producer *producer;
    tenon_consumer *consumer;
    tenon_message message;
    STEP(tenon_channel_create(SIZED(tenon_channel_desc, .name = name, .slot_size = 64), &created));
    STEP(tenon_channel_open(name, 0, 0, &opened));
    STEP(tenon_producer_create(opened, TENON_ANY_LANE, 0, 0, &producer));
    STEP(tenon_producer_acquire(producer, 0, &message));
    memcpy(message.data, "kept", 4);
    STEP(tenon_producer_commit(producer, 4));
    STEP(tenon_consumer_create(created, 0, 0, &consumer));
    STEP(tenon_consumer_receive(consumer, 0, &message));
    CHECK(message.size == 4 && !memcmp(message.data, "kept", 4));
    STEP(tenon_consumer_finish(consumer, &message));
    // If the check of the producer's liveness fails, the producer must not be reported dead.
    CHECK_STATUS(tenon_consumer_receive(consumer, 0, &message), TENON_ERR_TIMEOUT);
    STEP(tenon_producer_release(producer));
    STEP(tenon_consumer_release(consumer));
    STEP(tenon_channel_release(opened));
    STEP(tenon_channel_release(created));
}

SCENARIO(large_messages) {
    enum { SIZE = 20000 };
    tenon_channel *channel;
    tenon_producer *producer;
    tenon_consumer *consumer;
    tenon_message message;
    STEP(tenon_channel_create(SIZED(tenon_channel_desc, .name = faults_region_name(),
                                    .slot_size = 64, .max_message_size = SIZE),
                              &channel));
    STEP(tenon_consumer_create(channel, 0, 0, &consumer));
    STEP(tenon_producer_create(channel, 0, 0, 0, &producer));
    STEP(tenon_producer_acquire_size(producer, SIZE, 0, &message));
    pattern_fill(message.data, SIZE, 1);
    STEP(tenon_producer_commit(producer, SIZE));
    STEP(tenon_producer_release(producer));
    STEP(tenon_producer_create(channel, 0, 0, 0, &producer));
    STEP(tenon_consumer_receive(consumer, 0, &message));
    CHECK(message.size == SIZE && pattern_holds(message.data, SIZE, 1));
    STEP(tenon_consumer_finish(consumer, &message));
    STEP(tenon_producer_release(producer));
    STEP(tenon_consumer_release(consumer));
    STEP(tenon_channel_release(channel));
}

SCENARIO(event_loops) {
    tenon_latest *latest;
    tenon_os_handle handle;
    STEP(tenon_latest_create(SIZED(tenon_latest_desc, .capacity = 8), &latest));
    STEP(tenon_latest_get_os_handle(latest, 0, &handle));
    STEP(tenon_latest_release(latest));
}

SCENARIO(latest_values) {
    const char *name = faults_region_name();
    tenon_latest *created, *opened;
    tenon_latest_writer *writer;
    tenon_latest_value value;
    char bytes[8];
    STEP(tenon_latest_create(SIZED(tenon_latest_desc, .name = name, .capacity = 8), &created));
    STEP(tenon_latest_open(name, TENON_REGION_READ_ONLY, 0, &opened));
    STEP(tenon_latest_writer_create(created, 0, 0, &writer));
    STEP(tenon_latest_writer_publish(writer, "kept", 4, NULL));
    STEP(tenon_latest_read(opened, 0, 0, bytes, sizeof bytes, &value));
    CHECK(value.version == 1 && !memcmp(bytes, "kept", 4));
    CHECK_STATUS(tenon_latest_wait(opened, 1, 0, &value.version), TENON_ERR_TIMEOUT);
    STEP(tenon_latest_writer_release(writer));
    STEP(tenon_latest_release(opened));
    STEP(tenon_latest_release(created));
}

SCENARIO(devices_and_tables) {
    enum { SIZE = 3 << 20 };
    static unsigned char bytes[SIZE];
    tenon_device *devices[2];
    tenon_queue *queues[2];
    tenon_context *context;
    tenon_buffer *buffer;
    tenon_table *table;
    tenon_source *source;
    void *mapped;
    for (int i = 0; i < 2; i++)
        STEP(tenon_device_create_host(NULL, &devices[i]));
    STEP(tenon_context_create(devices, 2, NULL, &context));
    for (int i = 0; i < 2; i++)
        STEP(tenon_queue_create(context, devices[i], NULL, &queues[i]));
    STEP(tenon_buffer_create(context, SIZED(tenon_buffer_desc, .size = SIZE), &buffer));
    STEP(tenon_queue_fill_buffer(queues[0], buffer, 0, SIZE, "k", 1, NULL, NULL));
    STEP(tenon_queue_map_buffer(queues[1], buffer, 0, SIZE, TENON_MAP_WRITE, NULL, &mapped, NULL));
    *(char *)mapped = 'm';
    STEP(tenon_queue_unmap_buffer(queues[1], buffer, mapped, NULL, NULL));
    STEP(tenon_queue_read_buffer(queues[0], buffer, 0, SIZE, bytes, NULL, NULL));
    CHECK(bytes[0] == 'm' && bytes[SIZE - 1] == 'k');
    STEP(tenon_table_acquire(devices[0], bytes, SIZE, NULL, &table));
    STEP(tenon_source_create_device(devices[1], NULL, &source));
    use_a_pool_and_an_arena(source);
    STEP(tenon_table_release(table));
    STEP(tenon_buffer_release(buffer));
    STEP(tenon_context_release(context));
    for (int i = 0; i < 2; i++) {
        STEP(tenon_queue_release(queues[i]));
        STEP(tenon_device_release(devices[i]));
    }
}

/* The second device gets the table from the first, as another process would. */
SCENARIO(tables_across_processes) {
    static const char bytes[] = "a table";
    tenon_device *devices[2];
    tenon_table *tables[2];
    tenon_table_desc *desc =
        SIZED(tenon_table_desc, .flags = TENON_TABLE_ACROSS_PROCESSES | TENON_TABLE_BY_KEY,
              .key = (uint64_t)process_id());
    tenon_table_info info = {.struct_size = sizeof info};
    for (int i = 0; i < 2; i++) {
        STEP(tenon_device_create_host(NULL, &devices[i]));
        STEP(tenon_table_acquire(devices[i], i ? NULL : bytes, sizeof bytes, desc, &tables[i]));
    }
    for (int i = 0; i < 2; i++) {
        STEP(tenon_table_get_info(tables[i], &info));
        CHECK(!strcmp(info.pointer, bytes));
        STEP(tenon_table_release(tables[i]));
        STEP(tenon_device_release(devices[i]));
    }
}

int main(void) {
    // In a shared /dev/shm, a sweep's calls would depend on other programs' regions.
    shm_isolate("size=64m");
    RUN(host_memory);
    RUN(temporary_files);
    RUN(traces);
    RUN(tags_and_dumps);
    RUN(planners);
    RUN(plans_in_several_blocks);
    RUN(weight_cache);
    RUN(named_weights);
    RUN(regions);
    RUN(persistent_regions);
    RUN(channels);
    RUN(large_messages);
    RUN(latest_values);
    RUN(event_loops);
    RUN(devices_and_tables);
    RUN(tables_across_processes);
    return faults_finish();
}
