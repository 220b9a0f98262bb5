/* What the channel's benchmarks share: one description of the work for Tenon and for iceoryx2. */
#ifndef BENCHES_CONTENDER_H
#define BENCHES_CONTENDER_H

#include <stdbool.h>
#include <tenon.h>

#include "bench.h"

typedef struct workload {
    uint64_t id; /* keeps apart the peer's names in runs that overlap */
    uint64_t warm_up, timed;
    uint32_t depth;
    bool prepares; /* whether a round trip takes its reply's slot beforehand */
    /* Both contenders write and read a large message with the same machine code. */
    void (*fill)(void *message, uint64_t index);
    void (*check)(const void *message, uint64_t index);
} workload;

/* The peer reads only `work`. */
typedef struct job {
    workload work;
    uint64_t slot_size;
    uint32_t lane_count;
    tenon_channel *questions, *answers;
} job;

/* A measurement in one process, or in two if it has a partner. */
typedef struct contender {
    bench_fn timed;
    void (*partner)(void *);
    job job;
} contender;

/* A row's figure is the nanoseconds of one step, over `divisor`. */
typedef struct unit {
    const char *name;
    double divisor;
} unit;

job make_job(uint64_t slot_size, uint64_t timed, uint32_t depth);
tenon_producer *make_producer(tenon_channel *channel, uint32_t lane);
tenon_consumer *make_consumer(tenon_channel *channel);

/* The peer's functions of those names. They are NULL if `make bench` could not build it. */
contender iceoryx2(const char *timed, const char *partner, job j);

/* Measures both, and prints the row. */
void compare(const char *row, contender tenon, contender peer, const char *peer_name, unit in);

static inline uint64_t total(const job *j) {
    return j->work.warm_up + j->work.timed;
}

/* Called before each step, to start the clock at the first one that is timed. */
static inline void mark(const job *j, uint64_t step, double *start) {
    if (step == j->work.warm_up) {
        *start = bench_now();
    }
}

static inline double nanoseconds_each(const job *j, double start) {
    return (bench_now() - start) / (double)j->work.timed;
}

#endif
