/* The time for a digest, against the fastest way to read the same bytes, and against libxxhash. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "require.h"
#include "rows.h"

enum { SIZE = 72 * MB, ROUNDS = 31 };

/* Written with vectors, so that the peer does not depend on the optimiser's choices. */
typedef uint64_t lanes __attribute__((vector_size(32)));

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static uint64_t sum(const char *bytes) {
    lanes even = {0}, odd = {0}, next;
    _Static_assert(SIZE % (2 * sizeof next) == 0, "no bytes are left over");
    for (size_t at = 0; at < SIZE; at += 2 * sizeof next) {
        memcpy(&next, bytes + at, sizeof next);
        even += next;
        memcpy(&next, bytes + at + sizeof next, sizeof next);
        odd += next;
    }
    even += odd;
    return even[0] + even[1] + even[2] + even[3];
}

static double run_sum(void *bytes) {
    double start = bench_now();
    volatile uint64_t kept = sum(bytes);
    (void)kept;
    return bench_now() - start;
}

static double run_digest(void *bytes) {
    tenon_digest digest;
    double start = bench_now();
    REQUIRE(tenon_digest_compute(bytes, SIZE, &digest));
    return bench_now() - start;
}

void time_digest(void) {
    void *bytes = random_bytes(SIZE, 1);
    bench_case cases[] = {{run_digest, bytes}, {run_sum, bytes}};
    double ns[2];
    bench_medians(cases, 2, ROUNDS, ns);
    bench_row("table.digest", ns[0] / 1e6, ns[1] / 1e6, BENCH_BOUND "a vectorised sum", "ms");
    free(bytes);
}

enum { CACHED_SIZE = 8 << 20, CACHED_ROUNDS = 101 };

/* libxxhash's result has the layout of a tenon_digest. */
typedef tenon_digest (*xxh3_fn)(const void *, size_t);

typedef struct cached_job {
    void *bytes;
    xxh3_fn peer;
    tenon_digest digest;
} cached_job;

/* Returns NULL, and says why, if there is none. Only on x86 does it dispatch, and only in some
 * builds, such as Debian's libxxhash0. */
static xxh3_fn load_libxxhash(void) {
#ifdef __x86_64__
    const char *name = "XXH3_128bits_dispatch";
#else
    const char *name = "XXH3_128bits";
#endif
    void *library = dlopen("libxxhash.so.0", RTLD_NOW);
    void *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol) {
        fprintf(stderr, "skipped: the peer libxxhash (%s)\n", dlerror());
    }
    xxh3_fn function;
    memcpy(&function, &symbol, sizeof symbol);
    return function;
}

static double run_cached(void *context) {
    cached_job *c = context;
    double start = bench_now();
    REQUIRE(tenon_digest_compute(c->bytes, CACHED_SIZE, &c->digest));
    return (bench_now() - start) / 1e3;
}

static double run_libxxhash(void *context) {
    cached_job *c = context;
    double start = bench_now();
    tenon_digest digest = c->peer(c->bytes, CACHED_SIZE);
    double cost = (bench_now() - start) / 1e3;
    if (digest.low != c->digest.low || digest.high != c->digest.high) {
        fprintf(stderr, "libxxhash gives another digest\n");
        exit(EXIT_FAILURE);
    }
    return cost;
}

void time_digest_cached(void) {
    cached_job job = {.bytes = random_bytes(CACHED_SIZE, 1), .peer = load_libxxhash()};
    bench_case cases[] = {{run_cached, &job}, {run_libxxhash, &job}};
    double us[2] = {NAN, NAN};
    bench_medians(cases, job.peer ? 2 : 1, CACHED_ROUNDS, us);
    bench_row("table.digest_cached", us[0], us[1], "libxxhash with dispatch", "us");
    free(job.bytes);
}
