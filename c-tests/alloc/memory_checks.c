/* Memory checks with no checker: guards and poison. tests/checkers.py covers ASan and Valgrind. */
#include <pthread.h>
#include <stdio.h>

#include "pools.h"

#define CHECKED ((tenon_pool_desc){.flags = TENON_POOL_CHECK_MEMORY, .label = "checked"})

static char logged[512];
static _Alignas(4096) unsigned char memory[1 << 16];

static void note(void *data, tenon_log_level level, const char *message) {
    (void)data;
    if (level == TENON_LOG_ERROR || strstr(message, "no memory checks"))
        snprintf(logged, sizeof logged, "%s", message);
}

/* The log has had a message that contains `part`, since the last such check. */
#define CHECK_LOGGED(part) (CHECK(strstr(logged, (part))), logged[0] = 0)
#define CHECK_FAULT(call, part)                                                                    \
    (CHECK_STATUS(call, TENON_ERR_CORRUPT), CHECK_MESSAGE(part), CHECK_LOGGED(part))

static tenon_source *range_of(tenon_base_kind kind, uint64_t base, uint64_t size) {
    tenon_range_source_desc desc = {
        .struct_size = sizeof desc, .base_kind = kind, .base = base, .size = size};
    tenon_source *source;
    CHECK_OK(tenon_source_create_range(&desc, &source));
    return source;
}

/* Checked chunks lie on the heap for the first kind, and in the source for the second. */
static tenon_source *source_of_kind(int kind) {
    return kind ? range_of(TENON_BASE_HOST, (uintptr_t)memory, sizeof memory) : host_source();
}

static tenon_arena *checked_arena(tenon_source *source) {
    tenon_arena_desc desc = {.struct_size = sizeof desc, .flags = TENON_ARENA_CHECK_MEMORY};
    tenon_arena *arena;
    CHECK_OK(tenon_arena_create(source, &desc, &arena));
    CHECK_OK(tenon_source_release(source));
    return arena;
}

static void a_free_names_the_chunk_and_its_first_bad_byte(void) {
    for (int kind = 0; kind < 2; kind++) {
        tenon_pool *pool = pool_owning(source_of_kind(kind), CHECKED);
        for (int size = 1; size < 200; size += 9) {
            for (int offset = -1; offset <= size; offset += size + 1) {
                char text[128];
                tenon_chunk chunk = take(pool, size);
                bytes_of(chunk)[offset] = bytes_of(chunk)[size + 5] = 0;
                snprintf(text, sizeof text,
                         "\"checked\": %sflow: byte %d of the chunk of %d bytes at 0x%llx",
                         offset < 0 ? "under" : "over", offset, size,
                         (unsigned long long)(chunk.base + chunk.offset));
                CHECK_FAULT(tenon_pool_free(pool, chunk.base, chunk.offset), text);
                CHECK_STATUS(tenon_pool_free(pool, chunk.base, chunk.offset),
                             TENON_ERR_INVALID_ARGUMENT);
            }
        }
        CHECK_EQ(stats_of(pool).live_count, 0);
        CHECK_OK(tenon_pool_trim(pool));
        CHECK_OK(tenon_pool_release(pool));
    }
}

static unsigned char *freed_chunk(tenon_pool *pool, uint64_t size) {
    tenon_chunk chunk = take(pool, size);
    give(pool, chunk);
    CHECK_EQ(bytes_of(chunk)[size - 1], 0xfd);
    return bytes_of(chunk);
}

static void a_write_after_free_is_found_at_reuse_trim_and_release(void) {
    for (int kind = 0; kind < 2; kind++) {
        tenon_pool *pool = pool_owning(source_of_kind(kind), CHECKED);
        freed_chunk(pool, 5000)[4321] = 0;
        CHECK_FAULT(tenon_pool_trim(pool), "use after free: byte 4321 of the chunk of 5000 bytes");
        freed_chunk(pool, 100)[7] = 0;
        tenon_chunk next = take(pool, 100);
        CHECK_FAULT(tenon_pool_free(pool, next.base, next.offset), "use after free: byte 7 ");

        freed_chunk(pool, 40000)[8] = 0;
        for (int i = 0; i < 2000 && !logged[0]; i++) {
            next = take(pool, 40000);
            tenon_pool_free(pool, next.base, next.offset);
        }
        CHECK_LOGGED("use after free: byte 8 ");
        bytes_of(take(pool, 10))[10] = 0;
        CHECK_FAULT(tenon_pool_free_all(pool), "overflow: byte 10 ");
        freed_chunk(pool, 100)[9] = 0;
        CHECK_FAULT(tenon_pool_release(pool), "use after free: byte 9 ");
    }
}

static int32_t keep_chunk(void *out, const tenon_live_chunk *live) {
    *(tenon_chunk *)out = live->chunk;
    return 0;
}

static void look_ups_and_resizes_see_the_callers_chunks(void) {
    for (int kind = 0; kind < 2; kind++) {
        tenon_pool *pool = pool_owning(source_of_kind(kind), CHECKED);
        tenon_chunk freed = take(pool, 100), chunk = take(pool, 100), found;
        size_t count;
        give(pool, freed);
        CHECK_OK(tenon_pool_list_chunks(pool, &found, 1, &count));
        CHECK(count == 1 && chunks_equal(found, chunk) && chunk.size == 100);
        found = freed;
        CHECK_OK(tenon_pool_walk(pool, keep_chunk, &found));
        CHECK(chunks_equal(found, chunk));
        CHECK_OK(tenon_pool_find_chunk(pool, chunk.base, chunk.offset + 99, &found));
        CHECK(chunks_equal(found, chunk));
        CHECK_STATUS(tenon_pool_find_chunk(pool, chunk.base, chunk.offset + 100, &found),
                     TENON_ERR_NOT_FOUND);
        CHECK_STATUS(tenon_pool_find_chunk(pool, freed.base, freed.offset, &found),
                     TENON_ERR_NOT_FOUND);

        CHECK_OK(tenon_pool_resize(pool, chunk.base, chunk.offset, 10, 0, &found));
        CHECK_EQ(found.size, 10);
        CHECK_OK(tenon_pool_resize(pool, chunk.base, chunk.offset, 100, 0, &found));
        take(pool, 1000);
        CHECK_STATUS(tenon_pool_resize(pool, chunk.base, chunk.offset, 1000, 0, &found),
                     TENON_ERR_DOES_NOT_FIT);
        /* A fault in the old chunk must not cost the caller the new one. */
        void *pointer = memset(bytes_of(chunk), 7, 101);
        CHECK_OK(tenon_pool_realloc_pointer(pool, pointer, 1000, 0, 0, &pointer));
        CHECK_EQ(((unsigned char *)pointer)[99], 7);
        CHECK_FAULT(tenon_pool_free_pointer(pool, pointer), "overflow: byte 100 ");
        CHECK_OK(tenon_pool_release(pool));
    }
}

static void checks_take_nothing_from_a_host_pools_limit(void) {
    tenon_pool_desc desc = CHECKED;
    desc.limit = 4 * MIB;
    tenon_pool *pool = pool_owning(host_source(), desc);
    for (int pass = 0; pass < 2; pass++) {
        tenon_chunk halves[2] = {take(pool, 2 * MIB), take(pool, 2 * MIB)}, more;
        CHECK_EQ(stats_of(pool).live_bytes, 4 * MIB);
        CHECK_STATUS(tenon_pool_alloc(pool, 1, 0, 0, &more), TENON_ERR_LIMIT_EXCEEDED);
        give(pool, halves[0]);
        give(pool, halves[1]);
    }
    CHECK_OK(tenon_pool_release(pool));
}

static void a_full_source_serves_a_chunk_or_a_buffer_without_guards(void) {
    tenon_pool *pool = pool_owning(source_of_kind(1), CHECKED);
    give(pool, take(pool, 100));
    CHECK_EQ(bytes_of(take(pool, sizeof memory)), memory);
    CHECK_OK(tenon_pool_release(pool));
    tenon_arena *arena = checked_arena(source_of_kind(1));
    CHECK_OK(tenon_arena_reserve(arena, sizeof memory, 0));
    CHECK_OK(tenon_arena_release(arena));
}

static void a_release_returns_the_fault_of_a_live_chunk(void) {
    for (int kind = 0; kind < 2; kind++) {
        tenon_pool *pool = pool_owning(source_of_kind(kind), CHECKED);
        bytes_of(take(pool, 100))[100] = 0;
        CHECK_FAULT(tenon_pool_release(pool), "overflow: byte 100 ");
        CHECK_STATUS(tenon_pool_release(pool), TENON_ERR_INVALID_HANDLE);
    }
}

static void the_quarantine_gives_way_to_borrowers_barriers_and_resizes(void) {
    const uint64_t most = sizeof memory - 4096;
    tenon_pool *pool = pool_owning(source_of_kind(1), CHECKED);
    tenon_source *borrower;
    tenon_chunk chunk;
    give(pool, take(pool, most));
    CHECK_OK(tenon_source_create_pool(pool, NULL, &borrower));
    CHECK_OK(tenon_source_alloc(borrower, most, 0, 0, &chunk));
    CHECK_OK(tenon_source_release(borrower));

    give(pool, take(pool, most));
    CHECK_OK(tenon_pool_begin_barrier(pool));
    chunk = take(pool, most);
    CHECK_OK(tenon_pool_end_barrier(pool));

    CHECK_OK(tenon_pool_resize(pool, chunk.base, chunk.offset, 100, 0, &chunk));
    give(pool, take(pool, most));
    CHECK_OK(tenon_pool_resize(pool, chunk.base, chunk.offset, most, 0, &chunk));
    memset(bytes_of(chunk), 1, most + 1);
    CHECK_FAULT(tenon_pool_release(pool), "overflow: byte 61440 ");
}

static void the_rest_of_a_shrunk_chunk_lasts_until_its_barrier_ends(void) {
    for (int kind = 0; kind < 2; kind++) {
        tenon_pool *pool = pool_owning(source_of_kind(kind), CHECKED);
        tenon_chunk chunk = take(pool, 1000);
        memset(bytes_of(chunk), 1, 1000);
        CHECK_OK(tenon_pool_begin_barrier(pool));
        CHECK_OK(tenon_pool_resize(pool, chunk.base, chunk.offset, 100, 0, &chunk));
        CHECK_EQ(bytes_of(chunk)[500]++, 1);
        CHECK_OK(tenon_pool_end_barrier(pool));
        CHECK_OK(tenon_pool_trim(pool));
        bytes_of(chunk)[500] = 1;
        CHECK_FAULT(tenon_pool_release(pool), "overflow: byte 500 of the chunk of 100 bytes");
    }
}

static void closing_a_large_chunk_or_buffer_touches_only_its_ends(void) {
    /* Each end may take a whole huge page, which has 32 MiB where pages have 16 KiB. */
    const uint64_t size = 512 * MIB;
    unsigned char *pages = system_map(size, SYSTEM_READ_WRITE);
    tenon_pool *pool = pool_owning(range_of(TENON_BASE_HOST, (uintptr_t)pages, size), CHECKED);
    freed_chunk(pool, size - 4096)[size - 4097] = 0;
    CHECK_FAULT(tenon_pool_release(pool), "use after free");
    tenon_arena *arena = checked_arena(range_of(TENON_BASE_HOST, (uintptr_t)pages, size));
    CHECK_OK(tenon_arena_reserve(arena, size - 4096, 0));
    CHECK_OK(tenon_arena_trim(arena, 100));
    CHECK_OK(tenon_arena_release(arena));
    CHECK(system_resident_in(pages, size) < size / 4);
    system_unmap(pages, size);
}

static void an_engine_that_runs_later_keeps_its_bytes_and_does_not_grow(void) {
    tenon_pool_desc desc = {.flags = TENON_POOL_CHECK_MEMORY | TENON_POOL_RUN_LATER};
    tenon_pool *pool = pool_owning(host_source(), desc);
    tenon_chunk first = take(pool, 100);
    memset(bytes_of(first), 1, 100);
    give(pool, first);
    CHECK_EQ(bytes_of(first)[99], 1);
    CHECK(chunks_equal(take(pool, 100), first));
    give(pool, first);
    memset(bytes_of(first), 2, 101);
    CHECK_FAULT(tenon_pool_trim(pool), "overflow: byte 100 ");
    CHECK_OK(tenon_pool_release(pool));
}

static void device_and_opaque_memory_is_never_touched(void) {
    tenon_base_kind kinds[] = {TENON_BASE_DEVICE, TENON_BASE_OPAQUE};
    for (int i = 0; i < 2; i++) {
        tenon_pool *pool = pool_owning(range_of(kinds[i], 4096, 4096), CHECKED);
        CHECK_LOGGED("no memory checks");
        tenon_chunk chunk = take(pool, 100);
        CHECK(chunk.offset == 0 && chunk.size == 128);
        give(pool, chunk);
        CHECK_OK(tenon_pool_release(pool));
    }
}

/* A chunk has exactly its size only if it is checked. */
static bool is_checked(tenon_source *source) {
    tenon_pool *pool = pool_owning(source, DEFAULTS);
    bool is_exact = take(pool, 100).size == 100;
    CHECK_OK(tenon_pool_release(pool));
    return is_exact;
}

static void the_variable_checks_private_memory_and_leaves_files_alone(void) {
    tenon_file_source_desc files = {.struct_size = sizeof files, .directory = check_temp_dir()};
    tenon_source *source;
    system_set_variable("TENON_CHECK_MEMORY", "1");
    CHECK(is_checked(source_of_kind(0)) && is_checked(source_of_kind(1)));
    CHECK_OK(tenon_source_create_file(&files, &source));
    CHECK(!is_checked(source));
    system_set_variable("TENON_CHECK_MEMORY", "0");
    CHECK(!is_checked(host_source()));
}

static void the_variable_takes_no_room_in_a_range_and_spares_protected_pages(void) {
    system_access accesses[] = {SYSTEM_NO_ACCESS, SYSTEM_READ, SYSTEM_READ_WRITE};
    system_set_variable("TENON_CHECK_MEMORY", "1");
    for (int i = 0; i < 3; i++) {
        void *pages = system_map(MIB, accesses[i]);
        tenon_source *source = range_of(TENON_BASE_HOST, (uintptr_t)pages, MIB);
        tenon_arena *arenas[4];
        for (int j = 0; j < 4; j++) {
            CHECK_OK(tenon_arena_create(source, NULL, &arenas[j]));
            CHECK_OK(tenon_arena_reserve(arenas[j], MIB / 4, 0));
            CHECK_OK(tenon_arena_trim(arenas[j], 100));
        }
        for (int j = 0; j < 4; j++)
            CHECK_OK(tenon_arena_release(arenas[j]));

        tenon_pool *pool = pool_owning(source, DEFAULTS);
        give(pool, take(pool, MIB / 3));
        for (int j = 0; j < 4; j++)
            take(pool, MIB / 4 - 1);
        /* The caller may also protect its pages while Tenon has them. */
        system_protect(pages, MIB, SYSTEM_NO_ACCESS);
        CHECK_OK(tenon_pool_release(pool));
        system_unmap(pages, MIB);
    }
    system_set_variable("TENON_CHECK_MEMORY", "0");
}

static void the_variable_finds_writes_to_the_unused_bytes_of_a_range(void) {
    system_set_variable("TENON_CHECK_MEMORY", "1");
    tenon_pool *pool = pool_owning(source_of_kind(1), DEFAULTS);
    system_set_variable("TENON_CHECK_MEMORY", "0");
    freed_chunk(pool, 128)[7] = 0;
    CHECK_FAULT(tenon_pool_trim(pool), "use after free: byte 7 ");
    bytes_of(take(pool, 100))[100] = 0;
    CHECK_FAULT(tenon_pool_release(pool), "overflow: byte 100 ");
}

static void an_arena_finds_writes_outside_its_slots(void) {
    for (int kind = 0; kind < 2; kind++) {
        tenon_arena *arena = checked_arena(source_of_kind(kind));
        tenon_planner *planner;
        tenon_slot slot;
        tenon_chunk chunk;
        CHECK_OK(tenon_planner_create(arena, NULL, &planner));
        for (int i = 0; i < 3; i++)
            CHECK_OK(tenon_planner_alloc(planner, 100, 0, 0, &slot));
        CHECK_OK(tenon_planner_compute(planner));
        CHECK_OK(tenon_planner_apply(planner));
        CHECK_OK(tenon_planner_resolve(planner, &slot, &chunk));
        memset(bytes_of(chunk), 0, 101);
        CHECK_FAULT(tenon_planner_reset(planner), "it is byte 100 of the chunk of 100 bytes");
        bytes_of(chunk)[0] = 0;
        CHECK_FAULT(tenon_arena_free_all(arena), "no chunk holds it");

        CHECK_OK(tenon_arena_reserve(arena, 4096, 0));
        CHECK_OK(tenon_arena_get_chunk(arena, &chunk));
        memset(bytes_of(chunk), 0, 4097);
        CHECK_FAULT(tenon_arena_trim(arena, 4096), "byte 4096 of the buffer");
        bytes_of(chunk)[-1] = 0;
        CHECK_FAULT(tenon_planner_release(planner), "byte -1 of the buffer");
        bytes_of(chunk)[-2] = 0;
        CHECK_FAULT(tenon_arena_release(arena), "byte -2 of the buffer");
        CHECK_STATUS(tenon_arena_release(arena), TENON_ERR_INVALID_HANDLE);
    }
}

static void *churn(void *pool) {
    tenon_chunk chunks[4] = {0};
    uint64_t seed = (uintptr_t)chunks % 4099;
    for (int step = 0; step < 1000; step++) {
        tenon_chunk *chunk = &chunks[check_random(&seed) % 4];
        if (chunk->size) {
            CHECK_EQ(bytes_of(*chunk)[chunk->size - 1], chunk->size % 199);
            give(pool, *chunk);
        }
        *chunk = take(pool, 1 + check_random(&seed) % 500);
        memset(bytes_of(*chunk), (int)(chunk->size % 199), chunk->size);
        if (step % 100 == 0)
            CHECK_OK(tenon_pool_trim(pool));
    }
    return NULL;
}

static void threads_get_no_report_on_any_source(tenon_source *source, const char *name) {
    (void)name;
    tenon_pool *pool = pool_on(source, CHECKED);
    pthread_t threads[3];
    /* A pool that cannot be checked has said so. */
    int count = logged[0] ? 0 : 3;
    logged[0] = 0;
    for (int i = 0; i < count; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, churn, pool), 0);
    for (int i = 0; i < count; i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    CHECK_OK(tenon_pool_free_all(pool));
    CHECK_OK(tenon_pool_release(pool));
    CHECK(!logged[0]);
}

static void correct_threads_get_no_report(void) {
    for_each_source(threads_get_no_report_on_any_source);
}

int main(void) {
    CHECK_OK(tenon_set_log_callback(note, NULL, NULL));
    RUN_NATIVE(a_free_names_the_chunk_and_its_first_bad_byte);
    RUN_NATIVE(a_write_after_free_is_found_at_reuse_trim_and_release);
    RUN_NATIVE(look_ups_and_resizes_see_the_callers_chunks);
    RUN(checks_take_nothing_from_a_host_pools_limit);
    RUN(a_full_source_serves_a_chunk_or_a_buffer_without_guards);
    RUN_NATIVE(a_release_returns_the_fault_of_a_live_chunk);
    RUN_NATIVE(the_quarantine_gives_way_to_borrowers_barriers_and_resizes);
    RUN_NATIVE(the_rest_of_a_shrunk_chunk_lasts_until_its_barrier_ends);
    RUN_NATIVE(closing_a_large_chunk_or_buffer_touches_only_its_ends);
    RUN_NATIVE(an_engine_that_runs_later_keeps_its_bytes_and_does_not_grow);
    RUN(device_and_opaque_memory_is_never_touched);
    RUN(the_variable_checks_private_memory_and_leaves_files_alone);
    RUN(the_variable_takes_no_room_in_a_range_and_spares_protected_pages);
    RUN_NATIVE(the_variable_finds_writes_to_the_unused_bytes_of_a_range);
    RUN_NATIVE(an_arena_finds_writes_outside_its_slots);
    RUN(correct_threads_get_no_report);
    return check_finish();
}
