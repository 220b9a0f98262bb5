/* Two processes that talk to each other, each pinned to a core. */
#ifndef BENCHES_PAIR_H
#define BENCHES_PAIR_H

#include <stdbool.h>

#include "bench.h"

typedef enum pair_cores { PAIR_ONE_CORE = 1, PAIR_TWO_CORES = 2 } pair_cores;

/* Whether this process may use that many cores. If not, says that `row` is skipped. */
bool pair_can_run(pair_cores cores, const char *row);

/* Runs `timed` and `partner` in a forked child each, and returns the cost that `timed` returns.
 * If either fails, this ends the other and exits. */
double pair_run(pair_cores cores, bench_fn timed, void (*partner)(void *), void *context);

#endif
