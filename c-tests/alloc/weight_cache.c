/* Building, sealing and serving a weight cache, and refusing one that is not right. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "cache.h"
#include "check.h"
#include "process.h"
#include "sources.h"

INHERITED static tenon_file_source_desc desc;
static tenon_source *source;

static void use_new_directory(void) {
    desc = cache_desc(check_temp_dir(), "model-1", 0);
}

static tenon_pool *pool_on(tenon_source *parent, uint64_t min_block_size) {
    tenon_pool_desc options = {.struct_size = sizeof options, .min_block_size = min_block_size};
    tenon_pool *pool;
    CHECK_OK(tenon_pool_create(parent, &options, &pool));
    return pool;
}

static void check_refused(tenon_file_source_desc open, tenon_cache_state state,
                          tenon_status status) {
    CHECK_EQ(probe_state(open), state);
    open.flags |= TENON_FILE_SOURCE_REQUIRE_VALID;
    tenon_source *refused;
    CHECK_STATUS(tenon_source_create_file(&open, &refused), status);
    CHECK_MESSAGE(open.manifest);
}

static void build_seed_1(void) {
    build_cache(desc, 1);
}

static void another_process_gets_the_same_bytes(void) {
    use_new_directory();
    check_in_child(build_seed_1);
    CHECK_EQ(count_files(desc.directory, "*"), 2);
    CHECK_EQ(probe_state(desc), TENON_CACHE_VALID);
    size_t descriptors = system_descriptor_count();
    source = open_files(desc);
    CHECK_EQ(cache_info(source).chunk_count, WEIGHT_COUNT);
    CHECK_EQ(cache_info(source).served_count, 0);
    CHECK(serves_weights(source, 1));
    CHECK_EQ(cache_info(source).served_count, WEIGHT_COUNT);
    CHECK_OK(tenon_source_release(source));
    desc.flags = TENON_FILE_SOURCE_REBUILD;
    build_cache(desc, 2);
    CHECK(cache_holds(desc, 2));
    CHECK_EQ(system_descriptor_count(), descriptors);
}

static void looking_for_a_missing_cache_writes_nothing(void) {
    const char *parent = check_temp_dir();
    const char *directory = path_in(parent, "absent");
    check_refused(cache_desc(directory, "k", 0), TENON_CACHE_MISSING, TENON_ERR_NOT_FOUND);
    CHECK_EQ(count_files(parent, "*"), 0);
}

static void a_build_that_is_only_synced_is_never_served_and_is_removed(void) {
    use_new_directory();
    source = start_cache(desc, 1);
    CHECK_OK(tenon_source_sync(source));
    check_refused(desc, TENON_CACHE_UNFINISHED, TENON_ERR_NOT_FOUND);
    CHECK_OK(tenon_source_release(source));
    CHECK_EQ(count_files(desc.directory, "*"), 0);
}

static void another_key_is_reported_and_replaces_the_cache_when_sealed(void) {
    use_new_directory();
    build_cache(desc, 1);
    tenon_file_source_desc other = cache_desc(desc.directory, "model-", 0);
    other.prefix = "other_";
    check_refused(other, TENON_CACHE_OTHER_KEY, TENON_ERR_MISMATCH);
    source = start_cache(other, 2);
    CHECK_EQ(cache_info(source).state, TENON_CACHE_OTHER_KEY);
    CHECK(cache_holds(desc, 1));
    CHECK_OK(tenon_source_seal(source));
    CHECK_OK(tenon_source_release(source));
    CHECK(cache_holds(other, 2));
    CHECK_EQ(count_files(desc.directory, "*"), 2);
}

static void a_warm_source_refuses_a_chunk_that_was_not_sealed_and_serves_the_rest(void) {
    use_new_directory();
    build_cache(desc, 1);
    source = open_files(desc);
    tenon_chunk chunk;
    CHECK_STATUS(tenon_source_alloc(source, 999, 0, 0, &chunk), TENON_ERR_MISMATCH);
    CHECK_MESSAGE("has 1000 bytes, but 999");
    CHECK_STATUS(tenon_source_alloc(source, 1001, 0, 0, &chunk), TENON_ERR_MISMATCH);
    CHECK_STATUS(tenon_source_alloc(source, 1000, 4096, 0, &chunk), TENON_ERR_MISMATCH);
    CHECK_STATUS(tenon_source_seal(source), TENON_ERR_MISMATCH);
    CHECK(serves_weights(source, 1));
    CHECK_STATUS(tenon_source_alloc(source, 1, 0, 0, &chunk), TENON_ERR_MISMATCH);
    CHECK_OK(tenon_source_release(source));
}

static void flip_bit(const char *path, uint64_t bit) {
    disk_flip(path, bit / 8, 1u << bit % 8, DISK_WRITE);
}

static void every_flip_and_every_length_of_the_manifest_is_damage(void) {
    use_new_directory();
    build_cache(desc, 1);
    const char *path = find_file(desc.directory, "*.manifest");
    int64_t size = disk_examine(path).size;
    for (int64_t bit = 0; bit < size * 8; bit++) {
        flip_bit(path, bit);
        check_refused(desc, TENON_CACHE_DAMAGED, TENON_ERR_CORRUPT);
        flip_bit(path, bit);
    }
    CHECK(cache_holds(desc, 1));
    disk_resize(path, GIB);
    check_refused(desc, TENON_CACHE_DAMAGED, TENON_ERR_CORRUPT);
    for (int64_t length = size + 16; length >= 0; length--) {
        disk_resize(path, length);
        CHECK_EQ(probe_state(desc), length == size ? TENON_CACHE_VALID : TENON_CACHE_DAMAGED);
    }
    build_cache(desc, 2);
    CHECK(cache_holds(desc, 2));
    CHECK_EQ(count_files(desc.directory, "*"), 2);
}

static void changed_resized_or_missing_data_is_damage(void) {
    use_new_directory();
    build_cache(desc, 1);
    const char *path = find_file(desc.directory, "w_*.bin");
    int64_t size = disk_examine(path).size;
    flip_bit(path, 8 * 600);
    check_refused(desc, TENON_CACHE_DAMAGED, TENON_ERR_CORRUPT);
    int64_t lengths[] = {size + 1, size - 1, 0};
    for (int i = 0; i < 3; i++) {
        disk_resize(path, lengths[i]);
        check_refused(desc, TENON_CACHE_DAMAGED, TENON_ERR_CORRUPT);
    }
    disk_remove(path);
    check_refused(desc, TENON_CACHE_DAMAGED, TENON_ERR_CORRUPT);
    CHECK_MESSAGE("is missing");
    disk_make_special(path);
    check_refused(desc, TENON_CACHE_DAMAGED, TENON_ERR_CORRUPT);
}

static void nothing_done_to_sealed_chunks_reaches_the_file(void) {
    use_new_directory();
    // The first round builds, the second is warm, and the third sees what the second did.
    for (int round = 0; round < 3; round++) {
        desc.flags = round ? TENON_FILE_SOURCE_REQUIRE_VALID | TENON_FILE_SOURCE_VERIFY : 0;
        source = open_files(desc);
        tenon_pool *pool = pool_on(source, 0);
        tenon_chunk chunk, extra;
        CHECK_OK(tenon_pool_alloc(pool, 100000, 0, 0, &chunk));
        if (round == 0)
            fill_chunk(chunk, 1);
        CHECK_OK(tenon_source_seal(source));
        CHECK_EQ(cache_info(source).stage,
                 round ? TENON_CACHE_STAGE_WARM : TENON_CACHE_STAGE_SEALED);
        CHECK_OK(tenon_pool_free(pool, chunk.base, chunk.offset));
        CHECK_STATUS(tenon_pool_alloc(pool, 100000, 0, 0, &extra),
                     round ? TENON_ERR_MISMATCH : TENON_ERR_INVALID_STATE);
        CHECK(chunk_holds(chunk, 1));
        fill_chunk(chunk, 2);
        CHECK_OK(tenon_pool_trim(pool));
        CHECK_OK(tenon_pool_sync(pool));
        CHECK_OK(tenon_source_seal(source));
        CHECK_OK(tenon_pool_release(pool));
        CHECK_OK(tenon_source_release(source));
    }
}

/* Large chunks are marked only at their ends, to keep the test quick. */
static void mark(tenon_chunk chunk, uint64_t seed, bool check) {
    uint64_t size = chunk.size < 8192 ? chunk.size : 4096;
    for (int end = 0; end < 2; end++) {
        tenon_chunk part = {chunk.base, chunk.offset + end * (chunk.size - size), size};
        check ? CHECK(chunk_holds(part, seed)) : fill_chunk(part, seed);
    }
}

static void live_chunks_are_served_again_whatever_the_temporaries_and_the_pool(void) {
    enum { STEPS = 300 };
    for (uint64_t seed = 0; seed < 4; seed++) {
        use_new_directory();
        source = open_files(desc);
        tenon_pool *pool = pool_on(source, 4096);
        tenon_chunk chunks[STEPS];
        uint64_t alignments[STEPS], state = seed;
        for (int i = 0; i < STEPS; i++) {
            // A few large chunks make the file need several mappings.
            uint64_t most = check_random(&state) % 50 ? 20000 : 40 * MIB;
            uint64_t size = 1 + check_random(&state) % most;
            alignments[i] = UINT64_C(1) << check_random(&state) % (i % 50 ? 13 : 25);
            uint32_t flags = check_random(&state) % 8 ? 0 : TENON_ALLOC_SEPARATE;
            CHECK_OK(tenon_pool_alloc(pool, size, alignments[i], flags, &chunks[i]));
            CHECK_EQ(chunks[i].size, size);
            CHECK_EQ((uintptr_t)bytes_of(chunks[i]) % alignments[i], 0);
            mark(chunks[i], i, false);
            tenon_chunk *victim = &chunks[check_random(&state) % (i + 1)];
            if (victim->size > 0)
                CHECK_OK(tenon_pool_free(pool, victim->base, victim->offset));
            victim->size = 0;
        }
        CHECK_OK(tenon_source_seal(source));
        for (int i = 0; i < STEPS; i++) {
            mark(chunks[i], i, true);
            mark(chunks[i], i + 1, false);
        }
        CHECK_OK(tenon_pool_release(pool));
        CHECK_OK(tenon_source_release(source));

        desc.flags = TENON_FILE_SOURCE_REQUIRE_VALID;
        source = open_files(desc);
        pool = pool_on(source, MIB);
        for (int i = 0; i < STEPS; i++) {
            if (chunks[i].size == 0)
                continue;
            CHECK_OK(tenon_pool_alloc(pool, chunks[i].size, alignments[i], 0, &chunks[i]));
            CHECK_EQ((uintptr_t)bytes_of(chunks[i]) % alignments[i], 0);
            mark(chunks[i], i, true);
        }
        CHECK_OK(tenon_source_seal(source));
        CHECK_OK(tenon_pool_release(pool));
        CHECK_OK(tenon_source_release(source));
        disk_remove(find_file(desc.directory, "w_*.bin"));
    }
}

static void freed_space_is_reused_but_not_by_a_separate_chunk(void) {
    use_new_directory();
    source = open_files(desc);
    tenon_chunk chunk, separate;
    for (uint64_t size = 10 * MIB; size <= 100 * MIB; size += 10 * MIB) {
        chunk = take_chunk(source, size);
        CHECK_OK(tenon_source_free(source, chunk.base, chunk.offset));
    }
    CHECK_EQ(cache_info(source).data_size, 100 * MIB);
    mark(chunk, 1, false);
    CHECK_OK(tenon_source_alloc(source, MIB, 0, TENON_ALLOC_SEPARATE, &separate));
    fill_chunk(separate, 2);
    mark(chunk, 1, true);
    CHECK_EQ(cache_info(source).data_size, 101 * MIB);
    CHECK_OK(tenon_source_release(source));
}

static void an_empty_cache_is_valid(void) {
    use_new_directory();
    for (int round = 0; round < 2; round++) {
        source = open_files(desc);
        CHECK_EQ(cache_info(source).state, round ? TENON_CACHE_VALID : TENON_CACHE_MISSING);
        CHECK_OK(tenon_source_seal(source));
        CHECK_OK(tenon_source_release(source));
    }
}

/* Gives a pool that lies `depth` pools above the cache, and keeps those alive. */
static tenon_pool *nested_pool(int depth) {
    tenon_pool *pool = pool_on(source, MIB);
    for (int i = 0; i < depth; i++) {
        tenon_source *lender;
        CHECK_OK(tenon_source_create_pool(pool, NULL, &lender));
        CHECK_OK(tenon_pool_release(pool));
        pool = pool_on(lender, MIB);
        CHECK_OK(tenon_source_release(lender));
    }
    return pool;
}

static void nested_pools_and_open_barriers_seal_only_the_live_chunks(void) {
    for (int variant = 0; variant < 6; variant++) {
        use_new_directory();
        for (int is_warm = 0; is_warm < 2; is_warm++) {
            source = open_files(desc);
            tenon_pool *pool = nested_pool(variant / 2);
            tenon_chunk temporary, weight;
            if (variant % 2)
                CHECK_OK(tenon_pool_begin_barrier(pool));
            if (!is_warm) {
                CHECK_OK(tenon_pool_alloc(pool, 1000, 0, 0, &temporary));
                fill_chunk(temporary, 1);
            }
            CHECK_OK(tenon_pool_alloc(pool, 1000, 0, 0, &weight));
            if (!is_warm) {
                fill_chunk(weight, 2);
                CHECK_OK(tenon_pool_free(pool, temporary.base, temporary.offset));
            }
            CHECK_EQ(cache_info(source).chunk_count, 1);
            CHECK_OK(tenon_source_seal(source));
            CHECK(chunk_holds(weight, 2));
            CHECK(is_warm || !chunk_holds(temporary, 1));
            CHECK_OK(tenon_pool_free_all(pool));
            CHECK_OK(tenon_pool_release(pool));
            CHECK_OK(tenon_source_release(source));
        }
    }
}

static void *take_64_bytes(void *status) {
    tenon_chunk chunk;
    *(tenon_status *)status = tenon_source_alloc(source, 64, 0, 0, &chunk);
    return NULL;
}

static tenon_status take_64_bytes_on_another_thread(void) {
    pthread_t thread;
    tenon_status status;
    CHECK_EQ(pthread_create(&thread, NULL, take_64_bytes, &status), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    return status;
}

static void check_seal_fails_and_suggests_names(tenon_status status) {
    for (int attempt = 0; attempt < 2; attempt++) {
        CHECK_STATUS(tenon_source_seal(source), status);
        CHECK_MESSAGE("tenon_source_store");
    }
}

static void equal_sizes_built_by_several_threads_are_not_sealed(void) {
    use_new_directory();
    source = open_files(desc);
    tenon_chunk chunk = take_chunk(source, 64);
    fill_chunk(chunk, 1);
    CHECK_OK(take_64_bytes_on_another_thread());
    check_seal_fails_and_suggests_names(TENON_ERR_INVALID_STATE);
    CHECK(chunk_holds(chunk, 1));
    CHECK_EQ(probe_state(desc), TENON_CACHE_UNFINISHED);

    // Temporaries do not count, and chunks of different sizes can be told apart.
    CHECK_OK(tenon_source_free(source, chunk.base, chunk.offset));
    take_chunk(source, 65);
    CHECK_OK(tenon_source_seal(source));
    CHECK_OK(tenon_source_release(source));
    source = open_files(desc);
    CHECK_OK(take_64_bytes_on_another_thread());
    take_chunk(source, 65);
    CHECK_OK(tenon_source_seal(source));
    CHECK_OK(tenon_source_release(source));
}

/* Builds a new cache with these sizes, the last of which is 0, and reopens it as `source`. */
static void open_warm_with(const uint64_t *sizes) {
    use_new_directory();
    source = open_files(desc);
    while (*sizes)
        take_chunk(source, *sizes++);
    CHECK_OK(tenon_source_seal(source));
    CHECK_OK(tenon_source_release(source));
    source = open_files(desc);
}

static void equal_sizes_asked_for_by_several_threads_are_refused(void) {
    open_warm_with((uint64_t[]){64, 64, 0});
    take_chunk(source, 64);
    CHECK_EQ(take_64_bytes_on_another_thread(), TENON_ERR_MISMATCH);
    tenon_chunk chunk;
    CHECK_STATUS(tenon_source_alloc(source, 64, 0, 0, &chunk), TENON_ERR_MISMATCH);
    check_seal_fails_and_suggests_names(TENON_ERR_MISMATCH);
    CHECK_OK(tenon_source_release(source));
}

static void a_warm_chunk_that_served_as_a_temporary_fails_the_run(void) {
    open_warm_with((uint64_t[]){864, 864, 0});
    tenon_pool *pool = pool_on(source, 0);
    tenon_chunk temporary, chunk;
    CHECK_OK(tenon_pool_alloc(pool, 864, 0, 0, &temporary));
    CHECK_OK(tenon_pool_free(pool, temporary.base, temporary.offset));
    CHECK_STATUS(tenon_pool_alloc(pool, 864, 0, 0, &chunk), TENON_ERR_MISMATCH);
    CHECK_MESSAGE("a temporary took it");
    check_seal_fails_and_suggests_names(TENON_ERR_MISMATCH);
    CHECK_OK(tenon_pool_release(pool));
    CHECK_OK(tenon_source_release(source));

    // Here the temporary is still live at the seal, and the engine ignores the failures that it
    // causes.
    open_warm_with((uint64_t[]){864, 864, 100, 0});
    take_chunk(source, 864), take_chunk(source, 864);
    CHECK_STATUS(tenon_source_alloc(source, 864, 0, 0, &chunk), TENON_ERR_MISMATCH);
    CHECK_STATUS(tenon_source_alloc(source, 100, 0, 0, &chunk), TENON_ERR_MISMATCH);
    check_seal_fails_and_suggests_names(TENON_ERR_MISMATCH);
    CHECK_OK(tenon_source_release(source));
}

static void build_and_change_directory(void) {
    system_change_directory(desc.directory);
    source = start_cache(cache_desc(".", "model-1", 0), 1);
    system_change_directory(check_temp_dir());
    CHECK_OK(tenon_source_seal(source));
}

static void a_relative_directory_is_fixed_at_the_open(void) {
    use_new_directory();
    check_in_child(build_and_change_directory);
    CHECK(cache_holds(desc, 1));
}

static void stored_samples_open(void) {
    desc = cache_desc(TENON_DATA_DIR "/formats/weight-cache", "model-1", 0);
    desc.manifest = "v1.manifest";
    CHECK(cache_holds(desc, 1));
    desc.manifest = "future.manifest";
    check_refused(desc, TENON_CACHE_NEWER_VERSION, TENON_ERR_UNSUPPORTED);
    desc.manifest = "v2.manifest";
    CHECK(cache_holds(desc, 1) && model_holds(desc, "bias", 100, 7));
    desc.model = "tuned";
    CHECK(model_holds(desc, "bias", 100, 7) && model_holds(desc, "head", 300, 8));
    CHECK(model_holds(desc, "tied head", 300, 8));
}

int main(void) {
    RUN(another_process_gets_the_same_bytes);
    RUN(looking_for_a_missing_cache_writes_nothing);
    RUN(a_build_that_is_only_synced_is_never_served_and_is_removed);
    RUN(another_key_is_reported_and_replaces_the_cache_when_sealed);
    RUN(a_warm_source_refuses_a_chunk_that_was_not_sealed_and_serves_the_rest);
    RUN(every_flip_and_every_length_of_the_manifest_is_damage);
    RUN(changed_resized_or_missing_data_is_damage);
    RUN(nothing_done_to_sealed_chunks_reaches_the_file);
    RUN(live_chunks_are_served_again_whatever_the_temporaries_and_the_pool);
    RUN(freed_space_is_reused_but_not_by_a_separate_chunk);
    RUN(nested_pools_and_open_barriers_seal_only_the_live_chunks);
    RUN(an_empty_cache_is_valid);
    RUN(equal_sizes_built_by_several_threads_are_not_sealed);
    RUN(equal_sizes_asked_for_by_several_threads_are_refused);
    RUN(a_warm_chunk_that_served_as_a_temporary_fails_the_run);
    RUN(a_relative_directory_is_fixed_at_the_open);
    RUN(stored_samples_open);
    return check_finish();
}
