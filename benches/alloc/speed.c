/* Time per call on a warm allocator, against the best peer. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "bench.h"
#include "require.h"
#include "rows.h"

enum { ROUNDS = 31, LINES_PER_RUN = 20000, THREADED_ROUNDS = 7, THREADED_LINES_PER_RUN = 200000 };
enum { MAX_THREADS = 8 };

typedef struct sharing {
    size_t threads;
    size_t pools;
} sharing;

static const sharing ONE_THREAD = {1, 1};

typedef struct team team;

typedef struct worker {
    team *team;
    pthread_t thread;
    player player;
    double start, end;
} worker;

/* The first worker is the main thread. The others last through all the rounds, because a malloc
 * drops a thread's caches when the thread ends. */
struct team {
    worker workers[MAX_THREADS];
    size_t count, passes;
    pthread_barrier_t all;
    bool is_finished;
};

/* Returns false, having done nothing, once the team is finished. */
static bool run_round(worker *w) {
    team *t = w->team;
    pthread_barrier_wait(&t->all);
    if (t->is_finished) {
        return false;
    }
    play(&w->player); /* refill the caches after the other allocators' turns */
    pthread_barrier_wait(&t->all);
    w->start = bench_now();
    for (size_t pass = 0; pass < t->passes; pass++) {
        play(&w->player);
    }
    w->end = bench_now();
    pthread_barrier_wait(&t->all);
    return true;
}

static void *run_rounds(void *context) {
    while (run_round(context)) {
    }
    return NULL;
}

static void start_team(team *t, const script *work, allocator which, sharing mode,
                       tenon_pool *const *pools) {
    size_t lines = mode.threads > 1 ? THREADED_LINES_PER_RUN : LINES_PER_RUN;
    *t = (team){.count = mode.threads, .passes = 1 + lines / work->line_count};
    pthread_barrier_init(&t->all, NULL, (unsigned)t->count);
    for (size_t i = 0; i < t->count; i++) {
        worker *w = &t->workers[i];
        *w = (worker){.team = t, .player = player_create(work, which, pools[i % mode.pools])};
        REQUIRE_SYSTEM(i == 0 || pthread_create(&w->thread, NULL, run_rounds, w) == 0);
    }
}

static void finish_team(team *t) {
    t->is_finished = true;
    pthread_barrier_wait(&t->all);
    for (size_t i = 0; i < t->count; i++) {
        REQUIRE_SYSTEM(i == 0 || pthread_join(t->workers[i].thread, NULL) == 0);
        player_release(&t->workers[i].player);
    }
    pthread_barrier_destroy(&t->all);
}

/* Nanoseconds from the first thread's start to the last one's end, per line of one thread. */
static double run_team(void *context) {
    team *t = context;
    worker *first = &t->workers[0];
    run_round(first);
    double start = first->start, end = first->end;
    for (size_t i = 1; i < t->count; i++) {
        start = fmin(start, t->workers[i].start);
        end = fmax(end, t->workers[i].end);
    }
    return (end - start) / (double)(t->passes * first->player.script->line_count);
}

static void time_script(const suite *s, const script *work, sharing mode, double *out_costs) {
    tenon_pool *pools[MAX_THREADS];
    for (size_t i = 0; i < mode.pools; i++) {
        pools[i] = host_pool(work->alignment, 0);
    }
    team teams[ALLOCATOR_COUNT];
    bench_case cases[ALLOCATOR_COUNT];
    for (size_t a = 0; a < s->allocator_count; a++) {
        start_team(&teams[a], work, s->allocators[a], mode, pools);
        cases[a] = (bench_case){run_team, &teams[a]};
    }
    bench_medians(cases, s->allocator_count, mode.threads > 1 ? THREADED_ROUNDS : ROUNDS,
                  out_costs);
    for (size_t a = 0; a < s->allocator_count; a++) {
        finish_team(&teams[a]);
    }
    for (size_t i = 0; i < mode.pools; i++) {
        REQUIRE(tenon_pool_release(pools[i]));
    }
}

static void time_traces(const suite *s, const char *name, trace_list traces, sharing mode,
                        bool keep_barriers) {
    double *costs = require_array(ALLOCATOR_COUNT * traces.count, sizeof *costs);
    for (size_t i = 0; i < traces.count; i++) {
        script work = script_from_trace(&traces.items[i], keep_barriers);
        double medians[ALLOCATOR_COUNT];
        time_script(s, &work, mode, medians);
        for (size_t a = 0; a < s->allocator_count; a++) {
            costs[a * traces.count + i] = medians[a];
        }
        free(work.steps);
    }
    print_against_best_peer(s, name, costs, traces.count, keep_barriers ? "ns/line" : "ns/call");
    free(costs);
}

void time_activations(const suite *s) {
    time_traces(s, "alloc.activations", s->activations, ONE_THREAD, true);
    time_traces(s, "alloc.activations.no_barriers", s->activations, ONE_THREAD, false);
    if (s->ort.count > 0) {
        time_traces(s, "alloc.activations.ort", s->ort, ONE_THREAD, false);
    }
}

/* A barrier belongs to the whole pool, so several threads cannot each replay their own. */
void time_two_threads(const suite *s) {
    time_traces(s, "alloc.two_threads.pool_each", s->activations, (sharing){2, 2}, false);
    time_traces(s, "alloc.two_threads.shared_pool", s->activations, (sharing){2, 1}, false);
}

void time_eight_threads(const suite *s) {
    time_traces(s, "alloc.eight_threads.shared_pool", s->activations, (sharing){8, 1}, false);
}

void time_small_objects(const suite *s) {
    script work = script_of_small_objects();
    double costs[ALLOCATOR_COUNT];
    time_script(s, &work, ONE_THREAD, costs);
    print_against_best_peer(s, "alloc.small_objects", costs, 1, "ns/call");
    free(work.steps);
}
