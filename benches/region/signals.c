/* One process signals another. Each row's peers wait as Tenon does there: by spinning while answers
 * come at once, by yielding or sleeping on one core, and by sleeping when they do not come. */
#include <linux/futex.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pair.h"
#include "require.h"
#include "rows.h"

enum { WARM_UP = 1000, TRIPS = 4000, WAKES = 101, ROUNDS = 9, CACHE_LINE = 64, WAYS = 4 };

/* This is several times as long as Tenon's wait spins. */
enum { FALLING_ASLEEP_NS = 300000 };

/* In memory that both processes share. Each side signals through its own cache line. */
typedef struct shared {
    struct {
        _Alignas(CACHE_LINE) _Atomic uint32_t word;
        sem_t semaphore;
    } sides[2];
    _Alignas(CACHE_LINE) _Atomic double signalled_at; /* 0 once the waiter has read it */
} shared;

typedef struct job job;

/* A word holds the number of signals so far, so signal `count` is awaited while it holds `count`.
 */
typedef struct way {
    const char *name;
    void (*signal)(const job *j, int side, uint32_t count);
    void (*await)(const job *j, int side, uint32_t count);
} way;

typedef struct exchange {
    pair_cores cores;
    bench_fn timed;
    void (*partner)(void *);
} exchange;

struct job {
    exchange exchange;
    way way;
    shared *shared;
    tenon_region *region;
};

static void store_in_region(const job *j, int side, uint32_t count) {
    REQUIRE(tenon_region_store(j->region, (uint64_t)side * CACHE_LINE, count + 1));
}

static void wait_in_region(const job *j, int side, uint32_t count) {
    REQUIRE(tenon_region_wait(j->region, (uint64_t)side * CACHE_LINE, count, TENON_WAIT_FOREVER,
                              NULL, NULL));
}

static void store(const job *j, int side, uint32_t count) {
    atomic_store_explicit(&j->shared->sides[side].word, count + 1, memory_order_release);
}

static bool is_pending(const job *j, int side, uint32_t count) {
    return atomic_load_explicit(&j->shared->sides[side].word, memory_order_acquire) == count;
}

static void spin(const job *j, int side, uint32_t count) {
    while (is_pending(j, side, count)) {
    }
}

static void spin_with_pause(const job *j, int side, uint32_t count) {
    while (is_pending(j, side, count)) {
#if defined __x86_64__
        __builtin_ia32_pause();
#elif defined __aarch64__
        __asm__ volatile("isb");
#endif
    }
}

static void yield(const job *j, int side, uint32_t count) {
    while (is_pending(j, side, count)) {
        sched_yield();
    }
}

static void wake_futex(const job *j, int side, uint32_t count) {
    store(j, side, count);
    syscall(SYS_futex, &j->shared->sides[side].word, FUTEX_WAKE, 1, NULL, NULL, 0);
}

static void sleep_on_futex(const job *j, int side, uint32_t count) {
    while (is_pending(j, side, count)) {
        syscall(SYS_futex, &j->shared->sides[side].word, FUTEX_WAIT, count, NULL, NULL, 0);
    }
}

static void post_semaphore(const job *j, int side, uint32_t count) {
    (void)count;
    REQUIRE_SYSTEM(sem_post(&j->shared->sides[side].semaphore) == 0);
}

static void sleep_on_semaphore(const job *j, int side, uint32_t count) {
    (void)count;
    REQUIRE_SYSTEM(sem_wait(&j->shared->sides[side].semaphore) == 0);
}

static const way TENON = {"Tenon", store_in_region, wait_in_region};
static const way SPIN = {"spinning on an atomic", store, spin};
static const way PAUSE = {"spinning on an atomic", store, spin_with_pause};
static const way YIELD = {"yielding on an atomic", store, yield};
static const way FUTEX = {"a futex", wake_futex, sleep_on_futex};
static const way SEMAPHORE = {"a POSIX semaphore", post_semaphore, sleep_on_semaphore};

static double ask(void *context) {
    const job *j = context;
    double start = 0;
    for (uint32_t trip = 0; trip < WARM_UP + TRIPS; trip++) {
        if (trip == WARM_UP) {
            start = bench_now();
        }
        j->way.signal(j, 0, trip);
        j->way.await(j, 1, trip);
    }
    return (bench_now() - start) / TRIPS;
}

static void answer(void *context) {
    const job *j = context;
    for (uint32_t trip = 0; trip < WARM_UP + TRIPS; trip++) {
        j->way.await(j, 0, trip);
        j->way.signal(j, 1, trip);
    }
}

/* The median time from the start of a signal until its sleeper runs. */
static double sleep_until_woken(void *context) {
    const job *j = context;
    double delays[WAKES];
    for (uint32_t count = 0; count < WAKES; count++) {
        j->way.await(j, 0, count);
        double woken_at = bench_now();
        delays[count] = woken_at - atomic_exchange(&j->shared->signalled_at, 0);
    }
    return bench_median(delays, WAKES);
}

static void wake_when_asleep(void *context) {
    const job *j = context;
    for (uint32_t count = 0; count < WAKES; count++) {
        for (double due = bench_now() + FALLING_ASLEEP_NS; bench_now() < due;) {
        }
        j->shared->signalled_at = bench_now();
        j->way.signal(j, 0, count);
        while (j->shared->signalled_at != 0) {
        }
    }
}

static double run(void *context) {
    job *j = context;
    tenon_region_desc desc = {.struct_size = sizeof desc, .record_size = 2 * CACHE_LINE};
    REQUIRE(tenon_region_create(&desc, &j->region));
    j->shared =
        mmap(NULL, sizeof(shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE_SYSTEM(j->shared != MAP_FAILED);
    for (int side = 0; side < 2; side++) {
        REQUIRE_SYSTEM(sem_init(&j->shared->sides[side].semaphore, true, 0) == 0);
    }
    double cost = pair_run(j->exchange.cores, j->exchange.timed, j->exchange.partner, j);
    munmap(j->shared, sizeof(shared));
    REQUIRE(tenon_region_release(j->region));
    return cost;
}

/* Prints the first way against the fastest of the others. */
static void row(const char *name, exchange e, const way *const ways[WAYS]) {
    if (!pair_can_run(e.cores, name)) {
        return;
    }
    job jobs[WAYS];
    bench_case cases[WAYS];
    size_t count = 0, best = 1;
    for (; count < WAYS && ways[count]; count++) {
        jobs[count] = (job){.exchange = e, .way = *ways[count]};
        cases[count] = (bench_case){run, &jobs[count]};
    }
    double ns[WAYS];
    bench_medians(cases, count, ROUNDS, ns);
    for (size_t i = 2; i < count; i++) {
        best = ns[i] < ns[best] ? i : best;
    }
    bench_row(name, ns[0], ns[best], ways[best]->name, "ns");
}

void bench_round_trip(void) {
    row("region.round_trip", (exchange){PAIR_TWO_CORES, ask, answer},
        (const way *[WAYS]){&TENON, &SPIN, &PAUSE});
    row("region.round_trip_one_core", (exchange){PAIR_ONE_CORE, ask, answer},
        (const way *[WAYS]){&TENON, &YIELD, &FUTEX, &SEMAPHORE});
}

void bench_wake(void) {
    row("region.wake", (exchange){PAIR_TWO_CORES, sleep_until_woken, wake_when_asleep},
        (const way *[WAYS]){&TENON, &FUTEX, &SEMAPHORE});
}
