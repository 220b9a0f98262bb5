/* An arena on its own. */
#include "planners.h"

static void grow_and_release(tenon_source *source, const char *name) {
    (void)name;
    tenon_base_kind kind = info_of(source).base_kind;
    tenon_arena *arena = arena_on(source, 0);
    for (int run = 0; run < 2; run++) {
        tenon_chunk buffer;
        CHECK_STATUS(tenon_arena_get_chunk(arena, &buffer), TENON_ERR_INVALID_STATE);
        for (uint64_t size = 100, alignment = 1; size < 8 * MIB; size *= 5, alignment *= 8) {
            CHECK_OK(tenon_arena_reserve(arena, size, alignment));
            buffer = buffer_of(arena);
            CHECK(buffer.size >= size && position_of(kind, buffer) % alignment == 0);
            CHECK_EQ(arena_stats(arena).held_bytes, buffer.size);
            if (kind == TENON_BASE_HOST) {
                /* The last reserve's bytes are kept, whether or not the buffer has moved. */
                CHECK(size == 100 ||
                      (*bytes_of(buffer) == 1 && bytes_of(buffer)[size / 5 - 1] == 1));
                memset(bytes_of(buffer), 1, buffer.size);
            }
            CHECK_OK(tenon_arena_reserve(arena, size / 2, 1));
            CHECK(chunks_equal(buffer_of(arena), buffer));
        }
        CHECK_OK(tenon_arena_free_all(arena));
        CHECK_OK(tenon_arena_free_all(arena));
        CHECK_EQ(arena_stats(arena).held_bytes, 0);
        CHECK(arena_stats(arena).peak_held_bytes >= buffer.size);
        CHECK_OK(tenon_arena_reset_peaks(arena));
        CHECK_EQ(arena_stats(arena).peak_held_bytes, 0);
    }
    CHECK_OK(tenon_arena_release(arena));
}

static void never_shrinks_by_default_on_any_source(void) {
    for_each_source(grow_and_release);
}

static void grows_in_place_on_host_memory(void) {
    tenon_arena *arena = arena_owning(host_source());
    CHECK_OK(tenon_arena_reserve(arena, MIB, 0));
    *bytes_of(buffer_of(arena)) = 42;
    for (uint64_t size = 2; size <= 100; size++) {
        CHECK_OK(tenon_arena_reserve(arena, size * MIB, 0));
    }
    CHECK_EQ(*bytes_of(buffer_of(arena)), 42);
    CHECK_EQ(arena_stats(arena).blocks_taken, 1);
    CHECK_EQ(arena_stats(arena).peak_held_bytes, 100 * MIB);
    CHECK_OK(tenon_arena_release(arena));
}

static void moves_when_it_outgrows_its_reservation(void) {
    mock m;
    tenon_arena *arena = arena_owning(mock_source(&m, MOCK_GROWABLE));
    CHECK_OK(tenon_arena_reserve(arena, 1, 0));
    CHECK_EQ(m.held, MOCK_GRANULE);
    *bytes_of(buffer_of(arena)) = 42;
    CHECK_OK(tenon_arena_reserve(arena, GIB + 1, 0));
    CHECK_EQ(*bytes_of(buffer_of(arena)), 42);
    CHECK(m.allocs == 2 && m.blocks == 1 && m.held == GIB + MOCK_GRANULE);
    bytes_of(buffer_of(arena))[GIB] = 1;
    CHECK_OK(tenon_arena_release(arena));
}

static void can_grow_to_fill_a_range(void) {
    tenon_range_source_desc desc = {
        .struct_size = sizeof desc, .base_kind = TENON_BASE_DEVICE, .base = GIB, .size = MIB};
    tenon_source *range;
    CHECK_OK(tenon_source_create_range(&desc, &range));
    tenon_arena *arena = arena_owning(range);
    CHECK_OK(tenon_arena_reserve(arena, MIB - 1, 0));
    CHECK_OK(tenon_arena_reserve(arena, MIB, 0));
    CHECK_STATUS(tenon_arena_reserve(arena, MIB + 1, 0), TENON_ERR_OUT_OF_DEVICE_MEMORY);
    CHECK(chunks_equal(buffer_of(arena), (tenon_chunk){GIB, 0, MIB}));
    CHECK_OK(tenon_arena_release(arena));
}

static void stricter_alignment_never_shrinks_the_buffer(void) {
    mock m;
    tenon_arena *arena = arena_owning(mock_source(&m, MOCK_OPAQUE));
    CHECK_OK(tenon_arena_reserve(arena, MIB, 0));
    CHECK_OK(tenon_arena_reserve(arena, 1, 4096));
    CHECK(buffer_of(arena).size == MIB && buffer_of(arena).offset % 4096 == 0);
    CHECK_OK(tenon_arena_reserve(arena, 2 * MIB, 0));
    CHECK_EQ(buffer_of(arena).offset % 4096, 0);
    CHECK_OK(tenon_arena_release(arena));
}

static void failed_growth_keeps_the_old_buffer(void) {
    for (mock_kind kind = MOCK_OPAQUE; kind <= MOCK_ON_POOL; kind++) {
        mock m;
        tenon_arena *arena = arena_owning(mock_source(&m, kind));
        tenon_status full =
            kind == MOCK_OPAQUE ? TENON_ERR_OUT_OF_DEVICE_MEMORY : TENON_ERR_OUT_OF_HOST_MEMORY;
        m.capacity = 4 * MIB;
        CHECK_STATUS(tenon_arena_reserve(arena, 5 * MIB, 0), full);
        CHECK_EQ(m.blocks, 0);
        CHECK_OK(tenon_arena_reserve(arena, MIB, 0));
        tenon_chunk before = buffer_of(arena);
        CHECK_STATUS(tenon_arena_reserve(arena, 5 * MIB, 0), full);
        CHECK(chunks_equal(buffer_of(arena), before));
        CHECK_EQ(arena_stats(arena).peak_held_bytes, MIB);
        CHECK_OK(tenon_arena_reserve(arena, 2 * MIB, 0));
        CHECK_EQ(m.held, 2 * MIB);
        CHECK_EQ(arena_stats(arena).peak_held_bytes, (kind == MOCK_GROWABLE ? 2 : 3) * MIB);
        CHECK_OK(tenon_arena_release(arena));
    }
}

static void releasing_first_never_holds_two_blocks(void) {
    mock m;
    tenon_source *source = mock_source(&m, MOCK_OPAQUE);
    tenon_arena *arena = arena_on(source, TENON_ARENA_FREE_FIRST);
    m.capacity = 4 * MIB;
    CHECK_OK(tenon_arena_reserve(arena, 3 * MIB, 0));
    CHECK_OK(tenon_arena_reserve(arena, 4 * MIB, 0));
    CHECK_EQ(arena_stats(arena).peak_held_bytes, 4 * MIB);
    CHECK_STATUS(tenon_arena_reserve(arena, 5 * MIB, 0), TENON_ERR_OUT_OF_DEVICE_MEMORY);
    CHECK_EQ(arena_stats(arena).held_bytes, 0);
    CHECK_OK(tenon_arena_release(arena));
    CHECK_OK(tenon_source_release(source));
}

static void failed_release_is_reported_and_still_empties_it(void) {
    mock m;
    tenon_arena *arena = arena_owning(mock_source(&m, MOCK_OPAQUE));
    CHECK_OK(tenon_arena_reserve(arena, MIB, 0));
    m.release_status = TENON_ERR_SYSTEM;
    CHECK_STATUS(tenon_arena_free_all(arena), TENON_ERR_SYSTEM);
    CHECK_EQ(arena_stats(arena).held_bytes, 0);
    CHECK_OK(tenon_arena_release(arena));
}

static void avoids_bytes_that_a_parent_pool_has_freed(void) {
    tenon_source *host = host_source(), *child;
    tenon_pool *parent;
    CHECK_OK(tenon_pool_create(host, NULL, &parent));
    CHECK_OK(tenon_source_create_pool(parent, NULL, &child));
    tenon_arena *arena = arena_owning(child);
    tenon_chunk freed[2];
    for (int step = 0; step < 2; step++) {
        CHECK_OK(tenon_pool_alloc(parent, MIB, 0, TENON_ALLOC_SEPARATE, &freed[step]));
        CHECK_OK(tenon_pool_free(parent, freed[step].base, freed[step].offset));
        CHECK_OK(tenon_arena_reserve(arena, 4 * KIB << step, 0));
        for (int i = 0; i <= step; i++) {
            CHECK(!chunks_overlap(TENON_BASE_HOST, buffer_of(arena), freed[i]));
        }
    }
    CHECK_OK(tenon_arena_release(arena));
    CHECK_OK(tenon_pool_release(parent));
    CHECK_OK(tenon_source_release(host));
}

static tenon_arena *reentered;
static uint64_t inner_size;

static void reenter_once(void *hook_data) {
    ((mock *)hook_data)->hook = NULL;
    CHECK_OK(inner_size ? tenon_arena_reserve(reentered, inner_size, 0)
                        : tenon_arena_free_all(reentered));
}

static void its_source_may_call_back_into_it(void) {
    for (mock_kind kind = MOCK_OPAQUE; kind <= MOCK_ON_POOL; kind++) {
        for (inner_size = 0; inner_size <= 4 * MIB; inner_size += 2 * MIB) {
            mock m;
            reentered = arena_owning(mock_source(&m, kind));
            CHECK_OK(tenon_arena_reserve(reentered, MIB, 0));
            m.hook = reenter_once;
            m.hook_data = &m;
            CHECK_OK(tenon_arena_reserve(reentered, 3 * MIB, 0));
            CHECK(!m.hook && m.blocks == 1 && m.held == buffer_of(reentered).size);
            CHECK_EQ(m.held, inner_size > 3 * MIB ? inner_size : 3 * MIB);
            CHECK_OK(tenon_arena_release(reentered));
        }
    }
}

static void bad_arguments_are_refused(void) {
    tenon_source *host = host_source();
    tenon_arena_desc desc = {.struct_size = sizeof desc, .flags = 1u << 31, .label = "maps"};
    tenon_arena *arena = (tenon_arena *)host;
    CHECK_STATUS(tenon_arena_create(host, &desc, &arena), TENON_ERR_INVALID_ARGUMENT);
    CHECK(arena == NULL);
    CHECK_STATUS(tenon_arena_create(host, &(tenon_arena_desc){0}, &arena),
                 TENON_ERR_INVALID_ARGUMENT);
    CHECK_STATUS(tenon_arena_create(host, NULL, NULL), TENON_ERR_INVALID_ARGUMENT);
    CHECK_STATUS(tenon_arena_create(NULL, NULL, &arena), TENON_ERR_INVALID_HANDLE);
    desc.flags = 0;
    CHECK_OK(tenon_arena_create(host, &desc, &arena));

    const uint64_t bad[][2] = {
        {0, 0}, {TENON_MAX_SIZE + 1, 0}, {UINT64_MAX, 0}, {64, 48}, {64, 2 * TENON_MAX_ALIGNMENT}};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        CHECK_STATUS(tenon_arena_reserve(arena, bad[i][0], bad[i][1]), TENON_ERR_INVALID_ARGUMENT);
        CHECK_MESSAGE("arena \"maps\"");
    }
    CHECK_STATUS(tenon_arena_reserve(arena, TENON_MAX_SIZE, 0), TENON_ERR_OUT_OF_HOST_MEMORY);
    CHECK_STATUS(tenon_arena_get_chunk(arena, NULL), TENON_ERR_INVALID_ARGUMENT);
    CHECK_STATUS(tenon_arena_get_stats(arena, NULL), TENON_ERR_INVALID_ARGUMENT);
    CHECK_EQ(arena_stats(arena).blocks_taken, 0);
    CHECK_OK(tenon_arena_release(arena));

    tenon_arena *invalid[] = {NULL, arena, (tenon_arena *)host};
    for (int i = 0; i < 3; i++) {
        tenon_chunk chunk;
        tenon_arena_stats stats = {.struct_size = sizeof stats};
        CHECK_STATUS(tenon_arena_reserve(invalid[i], 64, 0), TENON_ERR_INVALID_HANDLE);
        CHECK_STATUS(tenon_arena_get_chunk(invalid[i], &chunk), TENON_ERR_INVALID_HANDLE);
        CHECK_STATUS(tenon_arena_get_stats(invalid[i], &stats), TENON_ERR_INVALID_HANDLE);
        CHECK_STATUS(tenon_arena_trim(invalid[i], 0), TENON_ERR_INVALID_HANDLE);
        CHECK_STATUS(tenon_arena_reset_peaks(invalid[i]), TENON_ERR_INVALID_HANDLE);
        CHECK_STATUS(tenon_arena_free_all(invalid[i]), TENON_ERR_INVALID_HANDLE);
        CHECK_STATUS(tenon_arena_release(invalid[i]), i ? TENON_ERR_INVALID_HANDLE : TENON_OK);
    }
    CHECK_OK(tenon_source_release(host));
}

/* An engine that wants no copy must not pay for one, in time or in resident pages. */
static void a_move_copies_only_reserved_bytes_and_none_if_it_frees_first(void) {
    for (uint32_t flags = 0; flags <= TENON_ARENA_FREE_FIRST; flags++) {
        static uint8_t memory[16384];
        memset(memory, 0, sizeof memory);
        tenon_range_source_desc range = {
            .struct_size = sizeof range, .base = (uintptr_t)memory, .size = sizeof memory};
        tenon_arena_desc desc = {.struct_size = sizeof desc, .flags = flags};
        tenon_source *source;
        tenon_arena *arena;
        tenon_chunk obstacle;
        CHECK_OK(tenon_source_create_range(&range, &source));
        CHECK_OK(tenon_arena_create(source, &desc, &arena));
        CHECK_OK(tenon_arena_reserve(arena, 1024, 0));
        CHECK_OK(tenon_source_alloc(source, 1024, 0, 0, &obstacle));
        uint8_t *old = bytes_of(buffer_of(arena));
        memset(old, 1, 1024);
        CHECK_OK(tenon_arena_trim(arena, 256));
        CHECK_OK(tenon_arena_reserve(arena, 4096, 0));
        uint8_t *moved = bytes_of(buffer_of(arena));
        CHECK(moved != old);
        for (size_t i = 0; i < 4096; i++)
            CHECK_EQ(moved[i], flags == 0 && i < 256);
        CHECK_OK(tenon_source_free(source, obstacle.base, obstacle.offset));
        CHECK_OK(tenon_arena_release(arena));
        CHECK_OK(tenon_source_release(source));
    }
}

int main(void) {
    RUN(never_shrinks_by_default_on_any_source);
    RUN(grows_in_place_on_host_memory);
    RUN(moves_when_it_outgrows_its_reservation);
    RUN(a_move_copies_only_reserved_bytes_and_none_if_it_frees_first);
    RUN(can_grow_to_fill_a_range);
    RUN(stricter_alignment_never_shrinks_the_buffer);
    RUN(failed_growth_keeps_the_old_buffer);
    RUN(releasing_first_never_holds_two_blocks);
    RUN(failed_release_is_reported_and_still_empties_it);
    RUN(avoids_bytes_that_a_parent_pool_has_freed);
    RUN(its_source_may_call_back_into_it);
    RUN(bad_arguments_are_refused);
    return check_finish();
}
