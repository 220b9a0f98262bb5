/* How the cost of adding a chunk to a weight cache grows with the number of chunks. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"
#include "require.h"
#include "rows.h"

enum { ALIGNMENT = 256, LARGEST = 4352, ROUNDS = 5 };

typedef struct build {
    size_t count;
    bool is_named;
} build;

static void remove_cache(const char *directory) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "%s/*", directory);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++) {
            unlink(found.gl_pathv[i]);
        }
        globfree(&found);
    }
    rmdir(directory);
}

/* Each unnamed chunk is allocated beside a temporary, which leaves a hole for later allocations to
 * search. */
static double build_and_seal(void *context) {
    const build *b = context;
    char directory[] = "/dev/shm/tenon-bench-XXXXXX";
    if (!mkdtemp(directory)) {
        perror(directory);
        exit(2);
    }
    tenon_file_source_desc desc = {.struct_size = sizeof desc,
                                   .directory = directory,
                                   .manifest = "manifest",
                                   .key = "key",
                                   .key_size = 3};
    static unsigned char bytes[LARGEST];
    uint64_t seed = 1;
    tenon_source *source;
    tenon_pool *pool;
    double start = bench_now();
    REQUIRE(tenon_source_create_file(&desc, &source));
    REQUIRE(tenon_pool_create(source, NULL, &pool));
    for (size_t i = 0; i < b->count; i++) {
        size_t size = ALIGNMENT + bench_random(&seed) % (LARGEST - ALIGNMENT);
        memcpy(bytes, &i, sizeof i);
        if (b->is_named) {
            tenon_chunk chunk;
            REQUIRE(tenon_source_store(source, &i, sizeof i, bytes, size, ALIGNMENT, &chunk));
        } else {
            void *temporary, *weights;
            REQUIRE(tenon_pool_alloc_pointer(pool, LARGEST - size, 0, 0, &temporary));
            REQUIRE(tenon_pool_alloc_pointer(pool, size, ALIGNMENT, 0, &weights));
            memcpy(weights, bytes, size);
            REQUIRE(tenon_pool_free_pointer(pool, temporary));
        }
    }
    REQUIRE(tenon_source_seal(source));
    double elapsed = bench_now() - start;
    REQUIRE(tenon_pool_release(pool));
    REQUIRE(tenon_source_release(source));
    remove_cache(directory);
    return elapsed / (double)b->count;
}

void time_cache_builds(const suite *s) {
    (void)s;
    for (int is_named = 0; is_named < 2; is_named++) {
        build builds[] = {{30000, is_named}, {3000, is_named}};
        bench_case cases[] = {{build_and_seal, &builds[0]}, {build_and_seal, &builds[1]}};
        double costs[2];
        bench_medians(cases, 2, ROUNDS, costs);
        bench_row(is_named ? "alloc.cache_named" : "alloc.cache_unnamed", costs[0], costs[1],
                  BENCH_SCALING "3000 chunks", "ns/chunk");
    }
}
