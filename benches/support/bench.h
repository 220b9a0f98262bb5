/* What every benchmark shares: a clock, interleaved medians and the rows of build/bench.csv. */
#ifndef BENCHES_BENCH_H
#define BENCHES_BENCH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Does the work once and returns its cost. It reads the clock itself, to leave set-up out. */
typedef double (*bench_fn)(void *context);

typedef struct bench_case {
    bench_fn run;
    void *context;
} bench_case;

/* Nanoseconds on the monotonic clock. */
double bench_now(void);

/* Sorts `values`. */
double bench_median(double *values, size_t count);

/* Runs each case once to warm it, then `rounds` times in turn, so that a busy machine slows all
 * alike. Writes each case's median cost. */
void bench_medians(const bench_case *cases, size_t count, size_t rounds, double *out_medians);

double bench_geometric_mean(const double *values, size_t count);

/* A seeded generator. `*state` may start at any value. */
uint64_t bench_random(uint64_t *state);

/* These begin the name of a peer that is no rival: Tenon itself on an easier case, or the least
 * that the work could cost. tools/bench.py shows such rows apart. */
#define BENCH_SCALING "scaling: "
#define BENCH_BOUND "bound: "

/* Prints one CSV row to standard output. Both figures are costs. The text holds no comma or quote.
 * A `peer` of NAN, for a row with no peer or one whose peer is not installed, leaves its field
 * empty. Say what is missing on standard error, in a line that starts with "skipped: ". */
void bench_row(const char *name, double tenon, double peer, const char *peer_name,
               const char *unit);

#ifdef __cplusplus
}
#endif

#endif
