/* Who holds the memory: tags, the walk, the dump, and the messages that name them. */
#include <stdio.h>
#include <stdlib.h>

#include "cache.h"
#include "usage.h"

static char logged[4096];
static int log_count;

static void on_log(void *unused, tenon_log_level level, const char *message) {
    (void)unused;
    CHECK_EQ(level, TENON_LOG_WARNING);
    snprintf(logged, sizeof logged, "%s", message);
    log_count++;
}

/* Releases the pool, and gives what that logged. */
static const char *log_at_release(tenon_pool *pool) {
    logged[0] = '\0';
    log_count = 0;
    CHECK_OK(tenon_set_log_callback(on_log, NULL, NULL));
    CHECK_OK(tenon_pool_release(pool));
    CHECK_OK(tenon_set_log_callback(NULL, NULL, NULL));
    CHECK(log_count <= 1);
    return logged;
}

static void check_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        check_fail(__FILE__, __LINE__, "%s\nis not in\n%s", part, text);
}

/* The text lasts until the next call. */
static const char *text_of(const char *path) {
    static char text[1 << 16];
    FILE *file = system_open(path, "r");
    CHECK(file != NULL);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

static const char *dump_of(tenon_pool *pool) {
    const char *path = path_in(check_temp_dir(), "dump.json");
    CHECK_OK(tenon_pool_dump(pool, path));
    return text_of(path);
}

static void a_name_always_gives_the_same_tag(void) {
    char name[TENON_MAX_TAG_LENGTH + 2] = "weights";
    uint32_t tag = tag_named(name), unchanged = 7;
    CHECK(tag != 0 && !(tag & (TENON_ALLOC_SEPARATE | TENON_ALLOC_RESERVE)));
    name[0] = 'W';
    CHECK(tag_named(name) != tag && tag_named("weight") != tag && tag_named("weights") == tag);

    memset(name, 'x', TENON_MAX_TAG_LENGTH);
    tag_named(name);
    name[TENON_MAX_TAG_LENGTH] = 'x';
    const char *const bad[] = {NULL, "", "\xff", name};
    for (int i = 0; i < 4; i++)
        CHECK_STATUS(tenon_tag_get(bad[i], &unchanged), TENON_ERR_INVALID_ARGUMENT);
    CHECK_MESSAGE("128 bytes; the most is 127");
    CHECK_EQ(unchanged, 7);
}

static void a_tag_that_was_never_made_is_refused(void) {
    tenon_pool *pool = pool_owning(host_source(), DEFAULTS);
    give(pool, take_tagged(pool, 64, "weights"));
    tenon_chunk chunk;
    CHECK_HARMLESS(pool, tenon_pool_alloc(pool, 64, 0, 1u << 31, &chunk),
                   TENON_ERR_INVALID_ARGUMENT);
    CHECK_MESSAGE("never been made");
    CHECK_OK(tenon_pool_release(pool));
}

static void use_every_tag(void) {
    tenon_pool *pool = pool_owning(host_source(), DEFAULTS);
    tenon_chunk chunk;
    char name[16];
    uint32_t tag, made = 0, weights = tag_named("weights");
    tenon_status status;
    do {
        snprintf(name, sizeof name, "~%05u", made);
        status = tenon_tag_get(name, &tag);
        if (!status)
            CHECK_OK(tenon_pool_alloc(pool, 64, 0, tag, &chunk));
    } while (!status && ++made <= TENON_MAX_TAGS);
    CHECK_STATUS(status, TENON_ERR_LIMIT_EXCEEDED);
    CHECK(made > TENON_MAX_TAGS - 10 && tag_named("weights") == weights);
    size_t count;
    CHECK_OK(tenon_pool_list_tags(pool, NULL, 0, &count));
    CHECK_EQ(count, made);
    CHECK(strlen(log_at_release(pool)) < 500 && strstr(logged, "with other tags"));
}

static void tags_run_out_and_the_old_ones_still_work(void) {
    check_in_child(use_every_tag);
}

static void count_by_tag(tenon_source *source, const char *name) {
    (void)name;
    tenon_pool *pool = pool_on(source, DEFAULTS), *other = pool_on(source, DEFAULTS);
    tenon_chunk plain = take(pool, 4096);
    tenon_chunk first = take_tagged(pool, 8192, "weights");
    tenon_chunk second = take_tagged(pool, 4096, "weights");
    uint64_t both = first.size + second.size;
    give(pool, first);
    tenon_chunk scratch = take_tagged(pool, 8192, "scratch");
    CHECK_TOTALS(pool, "", plain.size, plain.size, 1);
    CHECK_TOTALS(pool, "weights", second.size, both, 1);
    CHECK_TOTALS(other, "weights", 0, 0, 0);
    CHECK_EQ(totals_of(pool, "weights").tag, tag_named("weights"));

    give(pool, scratch);
    CHECK_TOTALS(pool, "scratch", 0, scratch.size, 0);
    CHECK_OK(tenon_pool_reset_peaks(pool));
    CHECK(totals_of(pool, "scratch").name == NULL);
    CHECK_TOTALS(pool, "weights", second.size, second.size, 1);

    CHECK_OK(tenon_pool_free_all(pool));
    CHECK_TOTALS(pool, "weights", 0, second.size, 0);
    CHECK_TOTALS(pool, "", 0, plain.size, 0);
    CHECK_OK(tenon_pool_release(pool));
    CHECK_OK(tenon_pool_release(other));
}

static void each_tag_has_its_own_live_bytes_and_peak(void) {
    for_each_source(count_by_tag);
}

static void a_refused_allocation_counts_for_no_tag(void) {
    tenon_pool *pool = pool_owning(host_source(), (tenon_pool_desc){.limit = MIB});
    tenon_chunk chunk;
    size_t count;
    CHECK_STATUS(tenon_pool_alloc(pool, 2 * MIB, 0, tag_named("weights"), &chunk),
                 TENON_ERR_LIMIT_EXCEEDED);
    CHECK_OK(tenon_pool_list_tags(pool, NULL, 0, &count));
    CHECK_EQ(count, 0);
    CHECK_OK(tenon_pool_release(pool));
}

typedef struct walk {
    tenon_pool *pool;
    size_t count, stop_at;
    tenon_live_chunk seen[8];
} walk;

static int32_t remember(void *data, const tenon_live_chunk *live) {
    walk *w = data;
    CHECK(w->count < 8);
    w->seen[w->count++] = *live;
    return w->count == w->stop_at ? -5 : 0;
}

static void a_child_has_the_tags_and_its_parent_lends_the_blocks(void) {
    tenon_pool *parent = pool_owning(host_source(), DEFAULTS);
    tenon_pool *child = child_of(parent, (tenon_pool_desc){.min_block_size = MIB});
    take_tagged(child, 4096, "weights");
    CHECK_TOTALS(child, "weights", 4096, 4096, 1);
    CHECK_TOTALS(parent, "weights", 0, 0, 0);
    CHECK_TOTALS(parent, "", MIB, MIB, 1);
    walk w = {0};
    CHECK_OK(tenon_pool_walk(parent, remember, &w));
    CHECK(w.count == 1 && w.seen[0].flags == TENON_LIVE_CHUNK_LENT && w.seen[0].tag == 0);
    check_contains(dump_of(parent), "\"size\": 1048576, \"state\": \"lent\", \"tag\": 0}");
    CHECK_EQ(*log_at_release(parent), '\0'); /* The child still needs it, so nothing leaked. */
    check_contains(log_at_release(child), "1 live chunk of 4096 bytes: 1 of 4096 bytes with \"wei");
}

static void a_walk_goes_in_address_order_and_can_stop(void) {
    tenon_pool *pool = pool_owning(host_source(), DEFAULTS);
    walk w = {0};
    CHECK_OK(tenon_pool_walk(pool, remember, &w));
    CHECK_EQ(w.count, 0);
    take_tagged(pool, 64, "weights");
    tenon_chunk freed = take(pool, 128), listed[3];
    take(pool, 192);
    take_tagged(pool, 256, "scratch");
    give(pool, freed);
    size_t count;
    CHECK_OK(tenon_pool_list_chunks(pool, listed, 3, &count));
    CHECK_OK(tenon_pool_walk(pool, remember, &w));
    CHECK_EQ(w.count, 3);
    for (size_t i = 0; i < 3; i++) {
        const char *name = listed[i].size == 64    ? "weights"
                           : listed[i].size == 256 ? "scratch"
                                                   : "";
        CHECK(chunks_equal(w.seen[i].chunk, listed[i]) && w.seen[i].flags == 0);
        CHECK(strcmp(w.seen[i].tag_name, name) == 0);
        CHECK_EQ(w.seen[i].tag, *name ? tag_named(name) : 0);
    }
    w = (walk){.stop_at = 2};
    CHECK_OK(tenon_pool_walk(pool, remember, &w));
    CHECK_EQ(w.count, 2);
    CHECK_OK(tenon_pool_release(pool));
}

static int32_t replace_then_release(void *data, const tenon_live_chunk *live) {
    walk *w = data;
    if (++w->count < w->stop_at) {
        give(w->pool, live->chunk);
        take_tagged(w->pool, 4096, "made during a walk");
    } else if (w->count == w->stop_at) {
        CHECK_TOTALS(w->pool, "made during a walk", 3 * 4096, 3 * 4096, 3);
        CHECK_OK(tenon_pool_release(w->pool));
    }
    CHECK(strcmp(live->tag_name, "weights") == 0);
    return 0;
}

static void a_walks_callback_may_change_and_release_the_pool(void) {
    walk w = {.pool = pool_owning(host_source(), DEFAULTS), .stop_at = 4};
    for (int i = 0; i < 6; i++)
        take_tagged(w.pool, 64, "weights");
    CHECK_OK(tenon_pool_walk(w.pool, replace_then_release, &w));
    CHECK_EQ(w.count, 6);
}

static void a_release_logs_what_is_live_from_the_largest_tag_down(void) {
    tenon_pool *pool = pool_owning(host_source(), (tenon_pool_desc){.label = "model"});
    take(pool, 64);
    take_tagged(pool, 128, "two\nlines");
    take_tagged(pool, 1024, "weights");
    take_tagged(pool, 1024, "weights");
    give(pool, take_tagged(pool, 4096, "scratch"));
    const char *expected = "pool \"model\" was released with 4 live chunks of 2240 bytes: "
                           "2 of 2048 bytes with \"weights\", 1 of 128 bytes with \"two\\nlines\", "
                           "1 of 64 bytes with no tag";
    check_contains(log_at_release(pool), expected);
    CHECK_EQ(strlen(logged), strlen(expected));

    pool = pool_owning(host_source(), DEFAULTS);
    take_tagged(pool, 64, "weights");
    CHECK_OK(tenon_pool_free_all(pool));
    CHECK_EQ(*log_at_release(pool), '\0');
}

/* Four chunks fill the limit, and two that do not touch are freed. */
static void refuse_among_holes(tenon_source *source, const char *name) {
    (void)name;
    tenon_pool *pool = pool_on(source, (tenon_pool_desc){.limit = 16 * MIB, .label = "model"});
    tenon_chunk whole = take(pool, 16 * MIB), chunk, parts[4];
    give(pool, whole);
    for (int i = 0; i < 4; i++)
        take(pool, 4 * MIB);
    size_t count;
    CHECK_OK(tenon_pool_list_chunks(pool, parts, 4, &count));
    give(pool, parts[0]);
    give(pool, parts[2]);
    CHECK_STATUS(tenon_pool_alloc(pool, 8 * MIB + 1, 0, 0, &chunk), TENON_ERR_LIMIT_EXCEEDED);
    CHECK_MESSAGE("pool \"model\": cannot allocate 8388609 bytes (live: 8388608 in 2 chunks; "
                  "held: 16777216; limit: 16777216; largest hole: 4194304)");
    CHECK_OK(tenon_pool_release(pool));
}

static void a_refusal_gives_the_request_live_held_limit_and_largest_hole(void) {
    for_each_source(refuse_among_holes);

    mock m;
    tenon_pool *pool = pool_owning(mock_source(&m, MOCK_OPAQUE), DEFAULTS);
    tenon_chunk chunk = take(pool, 4096);
    m.alloc_status = TENON_ERR_OUT_OF_DEVICE_MEMORY;
    CHECK_STATUS(tenon_pool_alloc(pool, 100, 0, 0, &chunk), TENON_ERR_OUT_OF_DEVICE_MEMORY);
    CHECK_MESSAGE("100 bytes (live: 4096 in 1 chunk; held: 4096; limit: none; largest hole: 0)");
    CHECK_OK(tenon_pool_release(pool));
}

/* The holes that a trim emptied are larger than the one that still has memory. */
static void the_largest_hole_is_memory_that_the_pool_holds(void) {
    mock m;
    tenon_pool *pool = pool_owning(mock_source(&m, MOCK_GROWABLE), DEFAULTS);
    tenon_chunk chunks[21], chunk;
    for (int i = 0; i < 21; i++)
        chunks[i] = take(pool, (i % 2 && i < 19 ? 4 : 2) * MOCK_GRANULE);
    for (int i = 1; i < 19; i += 2)
        give(pool, chunks[i]);
    CHECK_OK(tenon_pool_trim(pool));
    give(pool, chunks[19]);
    m.commit_status = TENON_ERR_OUT_OF_HOST_MEMORY;
    CHECK_STATUS(tenon_pool_alloc(pool, MIB, 0, 0, &chunk), TENON_ERR_OUT_OF_HOST_MEMORY);
    CHECK_MESSAGE("largest hole: 131072)");
    CHECK_OK(tenon_pool_release(pool));
}

static void a_dump_has_the_stored_format(void) {
    tenon_range_source_desc range = {.struct_size = sizeof range,
                                     .base_kind = TENON_BASE_OPAQUE,
                                     .base = UINT64_MAX - 1,
                                     .offset = 4096,
                                     .size = 1024};
    tenon_source *source;
    CHECK_OK(tenon_source_create_range(&range, &source));
    tenon_pool *pool =
        pool_owning(source, (tenon_pool_desc){.label = "a \"b\" \\ \n\x7f é", .limit = 2048});
    give(pool, take(pool, 1024));
    take_tagged(pool, 1024, "</\t>");
    const char *expected =
        "{\n"
        "  \"format\": \"tenon pool dump\",\n"
        "  \"version\": 1,\n"
        "  \"label\": \"a \\\"b\\\" \\\\ \\u000a\\u007f é\",\n"
        "  \"base_kind\": \"opaque\",\n"
        "  \"limit\": 2048,\n"
        "  \"live_bytes\": 1024,\n"
        "  \"peak_live_bytes\": 1024,\n"
        "  \"held_bytes\": 1024,\n"
        "  \"peak_held_bytes\": 1024,\n"
        "  \"alloc_count\": 2,\n"
        "  \"tags\": [\n"
        "    {\"name\": \"\", \"live_bytes\": 0, \"peak_live_bytes\": 1024, \"live_count\": 0},\n"
        "    {\"name\": \"</\\u0009>\", \"live_bytes\": 1024, \"peak_live_bytes\": 1024, "
        "\"live_count\": 1}\n"
        "  ],\n"
        "  \"blocks\": [\n"
        "    {\"base\": \"0xfffffffffffffffe\", \"ranges\": [\n"
        "      {\"offset\": 4096, \"size\": 1024, \"state\": \"live\", \"tag\": 1}\n"
        "    ]}\n"
        "  ]\n"
        "}\n";
    CHECK(strcmp(dump_of(pool), expected) == 0);
    CHECK_OK(tenon_pool_release(pool));
}

static uint64_t bytes_in_state(const char *dump, const char *state) {
    uint64_t sum = 0;
    for (const char *at = dump; (at = strstr(at, "\"size\": ")); at++) {
        char *end;
        uint64_t size = strtoull(at + strlen("\"size\": "), &end, 10);
        sum += strncmp(end + strlen(", \"state\": \""), state, strlen(state)) ? 0 : size;
    }
    return sum;
}

static void dump_every_state(tenon_source *source, const char *name) {
    (void)name;
    tenon_pool *pool = pool_on(source, DEFAULTS);
    tenon_chunk chunks[6];
    for (int i = 0; i < 6; i++)
        chunks[i] = take_tagged(pool, 5 * MIB, "weights");
    give(pool, chunks[1]);
    CHECK_OK(tenon_pool_trim(pool));
    give(pool, chunks[3]);
    CHECK_OK(tenon_pool_begin_barrier(pool));
    give(pool, chunks[5]);
    const char *dump = dump_of(pool);
    tenon_pool_stats stats = stats_of(pool);
    uint64_t unused = stats.held_bytes - stats.live_bytes;
    CHECK_EQ(bytes_in_state(dump, "live"), stats.live_bytes);
    CHECK_EQ(bytes_in_state(dump, "pending"), chunks[5].size);
    CHECK_EQ(bytes_in_state(dump, "free"), unused - chunks[5].size);
    CHECK_EQ(bytes_in_state(dump, "reserved"), stats.reserved_bytes - stats.held_bytes);
    CHECK_OK(tenon_pool_release(pool));
}

static void a_dumps_ranges_add_up_to_the_statistics(void) {
    for_each_source(dump_every_state);
}

static tenon_pool *pool_with_a_long_dump(void) {
    tenon_pool *pool = pool_owning(host_source(), DEFAULTS);
    for (int i = 0; i < 500; i++)
        take(pool, 64);
    return pool;
}

static void a_dump_replaces_its_file_whole(void) {
    const char *directory = check_temp_dir();
    tenon_pool *pool = pool_with_a_long_dump();
    for (int round = 0; round < 2; round++) {
        CHECK_OK(tenon_pool_dump(pool, path_in(directory, "größe.json")));
        const char *text = text_of(path_in(directory, "größe.json"));
        CHECK((strstr(text, "\"state\": \"live\"") != NULL) == (round == 0));
        CHECK(strcmp(text + strlen(text) - 2, "}\n") == 0);
        CHECK_OK(tenon_pool_free_all(pool));
    }
    CHECK_STATUS(tenon_pool_dump(pool, path_in(directory, "absent/dump.json")),
                 TENON_ERR_NOT_FOUND);
    CHECK_MESSAGE("dump.json");
    const char *const bad[] = {NULL, "", directory, path_in(directory, "new/")};
    for (int i = 0; i < 4; i++)
        CHECK_STATUS(tenon_pool_dump(pool, bad[i]), TENON_ERR_INVALID_ARGUMENT);
    CHECK_EQ(count_files(directory, "*"), 1);
    CHECK_OK(tenon_pool_release(pool));
}

static void dump_past_the_file_size_limit(void) {
    const char *directory = check_temp_dir(), *path = path_in(directory, "dump.json");
    tenon_pool *empty = pool_owning(host_source(), DEFAULTS), *full = pool_with_a_long_dump();
    CHECK_OK(tenon_pool_dump(empty, path));
    uint64_t limit = system_set_limit(SYSTEM_FILE_SIZE, 10000);
    tenon_status status = tenon_pool_dump(full, path);
    system_set_limit(SYSTEM_FILE_SIZE, limit);
    CHECK_STATUS(status, TENON_ERR_OUT_OF_SPACE);
    check_contains(text_of(path), "\"live_bytes\": 0,");
    CHECK(strstr(text_of(path), "]\n}\n") != NULL);
    CHECK_EQ(count_files(directory, ".tenon-*"), 0);
    CHECK_OK(tenon_pool_release(empty));
    CHECK_OK(tenon_pool_release(full));
}

static void a_dump_that_fails_keeps_the_earlier_file(void) {
    check_in_child(dump_past_the_file_size_limit);
}

int main(void) {
    RUN(a_name_always_gives_the_same_tag);
    RUN(a_tag_that_was_never_made_is_refused);
    RUN(tags_run_out_and_the_old_ones_still_work);
    RUN(each_tag_has_its_own_live_bytes_and_peak);
    RUN(a_refused_allocation_counts_for_no_tag);
    RUN(a_child_has_the_tags_and_its_parent_lends_the_blocks);
    RUN(a_walk_goes_in_address_order_and_can_stop);
    RUN(a_walks_callback_may_change_and_release_the_pool);
    RUN(a_release_logs_what_is_live_from_the_largest_tag_down);
    RUN(a_refusal_gives_the_request_live_held_limit_and_largest_hole);
    RUN(the_largest_hole_is_memory_that_the_pool_holds);
    RUN(a_dump_has_the_stored_format);
    RUN(a_dumps_ranges_add_up_to_the_statistics);
    RUN(a_dump_replaces_its_file_whole);
    RUN_WITH_LIMITS(a_dump_that_fails_keeps_the_earlier_file);
    return check_finish();
}
