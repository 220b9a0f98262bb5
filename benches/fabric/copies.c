/* Copies between two processes. Each side checks Tenon's bytes before a row is timed. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "check.h"
#include "pair.h"
#include "require.h"
#include "rows.h"
#include "ucx_peer.h"

enum { WORD = 8, BULK = 64 * MIB, MANY = 256, MAX_PEERS = 2 };
enum { SMALL_ROUNDS = 101, BULK_ROUNDS = 41 };

typedef struct job {
    const workload *workload;
    pair pair;
    tenon_copy_item *items;
    process ucx;
    bool has_ucx;
} job;

static double copy_blocking(void *context) {
    const job *j = context;
    double start = bench_now();
    for (size_t repeat = 0; repeat < j->workload->repeats; repeat++) {
        for (const tenon_copy_item *it = j->items; it < j->items + j->workload->pieces; it++) {
            REQUIRE(tenon_fabric_copy(j->pair.self.fabric, it->to, it->from, it->size, NULL, NULL));
        }
    }
    return bench_now() - start;
}

static double copy_batch(void *context) {
    const job *j = context;
    const workload *w = j->workload;
    double start = bench_now();
    for (size_t repeat = 0; repeat < w->repeats; repeat++) {
        REQUIRE(tenon_fabric_copy_batch(j->pair.self.fabric, j->items, w->pieces, NULL, NULL));
    }
    return bench_now() - start;
}

static double copy_in_flight(void *context) {
    const job *j = context;
    tenon_fabric *fabric = j->pair.self.fabric;
    tenon_transfer *transfers[MANY];
    double start = bench_now();
    for (size_t repeat = 0; repeat < j->workload->repeats; repeat++) {
        for (size_t i = 0; i < MANY; i++) {
            const tenon_copy_item *it = &j->items[i];
            REQUIRE(tenon_fabric_copy(fabric, it->to, it->from, it->size, NULL, &transfers[i]));
        }
        for (size_t i = 0; i < MANY; i++) {
            REQUIRE(tenon_transfer_wait(transfers[i], LONG_TIMEOUT));
            REQUIRE(tenon_transfer_release(transfers[i]));
        }
    }
    return bench_now() - start;
}

static double copy_signalled(void *context) {
    const job *j = context;
    const tenon_copy_item *it = j->items;
    tenon_fabric *fabric = j->pair.self.fabric;
    tenon_copy_desc desc = {.struct_size = sizeof desc,
                            .flags = TENON_COPY_SIGNAL_ADD,
                            .signal = j->pair.signal,
                            .signal_value = 1};
    double start = bench_now();
    for (size_t repeat = 0; repeat < j->workload->repeats; repeat++) {
        REQUIRE(tenon_fabric_copy(fabric, it->to, it->from, it->size, &desc, NULL));
    }
    double elapsed_ns = bench_now() - start;
    uint64_t signals;
    REQUIRE(tenon_fabric_swap(fabric, j->pair.signal, 0, NULL, &signals));
    CHECK_EQ(signals, j->workload->repeats);
    return elapsed_ns;
}

static const bench_fn TENON[] = {
    [BLOCKING] = copy_blocking,
    [BATCH] = copy_batch,
    [IN_FLIGHT] = copy_in_flight,
    [SIGNALLED] = copy_signalled,
};

static double run_ucx(void *context) {
    const job *j = context;
    return j->has_ucx ? ucx_peer_time_round(j->ucx) : NAN;
}

static double run_memcpy(void *context) {
    const job *j = context;
    /* Otherwise the compiler may see that only one of the copies is needed. */
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    double start = bench_now();
    for (size_t repeat = 0; repeat < j->workload->repeats; repeat++) {
        copy(j->items->to, j->items->from, j->items->size);
    }
    return bench_now() - start;
}

static double run_socket(void *context) {
    const job *j = context;
    const workload *w = j->workload;
    size_t size = w->size * w->pieces;
    return pair_time_socket(&j->pair, w->is_read ? WORD : size, w->is_read ? size : WORD,
                            w->repeats);
}

/* The suffix ends the row's name where this is not its first peer. */
typedef struct peer {
    const char *name, *suffix;
    bench_fn run;
} peer;

static const peer UCX = {"UCX", ".ucx", run_ucx};
static const peer MEMCPY = {BENCH_BOUND "memcpy", ".memcpy", run_memcpy};
static const peer SOCKET = {"a socket", ".socket", run_socket};
static const peer OWN_BLOCKING = {BENCH_SCALING "a blocking copy", ".blocking", copy_blocking};

typedef struct row {
    const char *name;
    paths paths;
    workload workload;
    const peer *peers[MAX_PEERS];
} row;

static const row ROWS[] = {
    {"local_copy", SAME_HOST, {BLOCKING, false, BULK, 1, 1}, {&UCX, &MEMCPY}},
    {"local_copy.64k", SAME_HOST, {BLOCKING, false, 64 * KIB, 1, 500}, {&UCX, &MEMCPY}},
    {"local_copy.4k", SAME_HOST, {BLOCKING, false, 4 * KIB, 1, 5000}, {&UCX, &MEMCPY}},
    {"local_latency", SAME_HOST, {BLOCKING, false, WORD, 1, 10000}, {&UCX}},
    {"local_item", SAME_HOST, {BATCH, false, WORD, MANY, 40}, {&UCX}},
    {"local_in_flight", SAME_HOST, {IN_FLIGHT, false, WORD, MANY, 8}, {&UCX, &OWN_BLOCKING}},
    {"net_copy", NETWORK, {BLOCKING, false, BULK, 1, 1}, {&UCX, &SOCKET}},
    {"net_copy.read", NETWORK, {BLOCKING, true, BULK, 1, 1}, {&UCX, &SOCKET}},
    {"net_latency", NETWORK, {BLOCKING, false, WORD, 1, 50}, {&UCX, &SOCKET}},
    {"net_latency.read", NETWORK, {BLOCKING, true, WORD, 1, 50}, {&UCX, &SOCKET}},
    {"net_signal", NETWORK, {SIGNALLED, false, WORD, 1, 50}, {&OWN_BLOCKING}},
    {"net_item", NETWORK, {BATCH, false, WORD, MANY, 2}, {&UCX}},
    {"net_in_flight", NETWORK, {IN_FLIGHT, false, WORD, MANY, 2}, {&UCX}},
    {"net_batch", NETWORK, {BATCH, false, 72 * KIB, 976, 1}, {&UCX, &SOCKET}},
};

static tenon_copy_item *list_items(const pair *p, const workload *w) {
    tenon_copy_item *items = require_array(w->pieces, sizeof *items);
    size_t *here = workload_offsets(w, INITIATOR), *there = workload_offsets(w, OWNER);
    for (size_t i = 0; i < w->pieces; i++) {
        uint8_t *local = p->local + here[i], *remote = p->remote + there[i];
        items[i] = w->is_read ? (tenon_copy_item){local, remote, w->size}
                              : (tenon_copy_item){remote, local, w->size};
    }
    free(here);
    free(there);
    return items;
}

static bool is_small(const workload *w) {
    return w->repeats > 1;
}

/* Small copies are reported by the piece, and large ones by the round. */
static void print_row(const row *r, size_t peer_index, double tenon_ns, double peer_ns) {
    const workload *w = &r->workload;
    const peer *p = r->peers[peer_index];
    const char *unit = "ms";
    double divisor = 1e6;
    if (is_small(w)) {
        unit = r->paths == NETWORK ? "us" : "ns";
        divisor = (double)(w->pieces * w->repeats) * (r->paths == NETWORK ? 1e3 : 1);
    }
    char name[64];
    snprintf(name, sizeof name, "fabric.%s%s", r->name, peer_index ? p->suffix : "");
    bench_row(name, tenon_ns / divisor, peer_ns / divisor, p->name, unit);
}

static void time_row(process parent, void *argument) {
    (void)parent;
    const row *r = argument;
    const workload *w = &r->workload;
    job j = {.workload = w};
    bench_case cases[1 + MAX_PEERS] = {{TENON[w->style], &j}};
    size_t peer_count = 0;
    for (; peer_count < MAX_PEERS && r->peers[peer_count]; peer_count++) {
        cases[1 + peer_count] = (bench_case){r->peers[peer_count]->run, &j};
        j.has_ucx |= r->peers[peer_count] == &UCX && ucx_peer_start(r->paths, w, &j.ucx);
    }
    j.pair = pair_open(r->paths, w);
    j.items = list_items(&j.pair, w);
    TENON[w->style](&j);
    pair_check(&j.pair, w);

    double costs[1 + MAX_PEERS];
    bench_medians(cases, 1 + peer_count, is_small(w) ? SMALL_ROUNDS : BULK_ROUNDS, costs);
    if (j.has_ucx) {
        ucx_peer_finish(j.ucx);
    }
    for (size_t i = 0; i < peer_count; i++) {
        print_row(r, i, costs[0], costs[1 + i]);
    }
    free(j.items);
    pair_close(&j.pair);
}

size_t copy_row_count(void) {
    return sizeof ROWS / sizeof *ROWS;
}

const char *copy_row_name(size_t index) {
    return ROWS[index].name;
}

void time_copy_row(size_t index) {
    const row *r = &ROWS[index];
    if (r->paths == SAME_HOST || has_network(r->name)) {
        process_join(process_spawn(time_row, (void *)r));
    }
}
