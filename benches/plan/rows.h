#ifndef BENCHES_ROWS_H
#define BENCHES_ROWS_H

#include "instance.h"
#include "options.h"

/* What one planner did on one instance, or the worst of that over several. */
typedef struct outcome {
    double ratio; /* size over the goal, which is the capacity if given and otherwise the bound */
    double seconds, total_seconds, peak_mib;
    double missed; /* instances whose size is above the goal */
} outcome;

typedef struct tally {
    outcome tenon, peer;
    size_t count;
} tally;

void tally_add(tally *t, const bench_options *o, const char *name, outcome tenon, outcome peer);
void print_sizes(const tally *t, const char *group);
void print_missed(const tally *t, const char *group, const char *goal);
void print_row(const char *group, const char *what, double tenon, double peer, const char *unit);

/* Checks the plan that the last program wrote for `p`, takes its offsets, and returns its size. */
uint64_t check_output(instance *p);

/* Runs greedy by size and then, unless that reaches `goal`, OmniMalloc. The outcome has the smaller
 * plan, and the time of both. */
outcome measure_peer(instance *p, double goal, double time_limit, uint64_t capacity);
const char *peer_name(void);

/* The medians over seeds of `tenon plan`, which gets `capacity` unless that is 0. With `shuffle`,
 * each seed has its own order of rows. */
void measure_instance(tally *t, const bench_options *o, instance *p, double time_limit,
                      uint64_t capacity, bool shuffle);

/* What is added to a plain problem. */
typedef enum feature { PLAIN, PINS, GAPS, ALIASES, BLOCKS } feature;

/* Gives `p` the offsets of a plan from `tenon plan`, and returns its size. */
uint64_t solve_plain(instance *p);

/* The worst over seeds of `tenon plan` at its default effort. The size is over `optimum`, which
 * `p`'s offsets must reach if it gets pins, gaps or aliases. */
outcome measure_planted(const bench_options *o, const instance *p, feature added, uint64_t optimum);

/* The time limit is the peer's, for each plan. */
void measure_traces(const bench_options *o, double time_limit);

#endif
