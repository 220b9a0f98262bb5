/* How the cost of a free grows with the number of live chunks. */
#include <stdlib.h>

#include "bench.h"
#include "require.h"
#include "rows.h"

enum { BATCH = 100, BATCHES_PER_RUN = 200, ROUNDS = 15 };

typedef struct live_set {
    tenon_pool *pool;
    tenon_chunk *chunks;
    size_t count;
    uint64_t seed;
} live_set;

static void allocate_first(live_set *c, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint64_t size = 64 * (1 + bench_random(&c->seed) % 16);
        REQUIRE(tenon_pool_alloc(c->pool, size, 0, 0, &c->chunks[i]));
    }
}

static double free_at_random(void *context) {
    live_set *c = context;
    double elapsed = 0;
    for (size_t batch = 0; batch < BATCHES_PER_RUN; batch++) {
        /* Choose the chunks to free first, so that only the pool's own cache misses are timed. */
        for (size_t i = 0; i < BATCH; i++) {
            size_t pick = i + bench_random(&c->seed) % (c->count - i);
            tenon_chunk chosen = c->chunks[pick];
            c->chunks[pick] = c->chunks[i];
            c->chunks[i] = chosen;
        }
        double start = bench_now();
        for (size_t i = 0; i < BATCH; i++) {
            REQUIRE(tenon_pool_free(c->pool, c->chunks[i].base, c->chunks[i].offset));
        }
        elapsed += bench_now() - start;
        allocate_first(c, BATCH);
    }
    return elapsed / (BATCH * BATCHES_PER_RUN);
}

void time_random_frees(const suite *s) {
    (void)s;
    live_set sets[] = {{.count = 1000000}, {.count = 1000}};
    bench_case cases[2];
    for (size_t i = 0; i < 2; i++) {
        sets[i].pool = host_pool(0, 0);
        sets[i].chunks = require_array(sets[i].count, sizeof(tenon_chunk));
        allocate_first(&sets[i], sets[i].count);
        cases[i] = (bench_case){free_at_random, &sets[i]};
    }
    double costs[2];
    bench_medians(cases, 2, ROUNDS, costs);
    bench_row("alloc.million_live", costs[0], costs[1], BENCH_SCALING "1000 live", "ns/free");
    for (size_t i = 0; i < 2; i++) {
        REQUIRE(tenon_pool_release(sets[i].pool));
        free(sets[i].chunks);
    }
}
