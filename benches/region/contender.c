#include "contender.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pair.h"
#include "require.h"

enum { ROUNDS = 15 };

job make_job(uint64_t slot_size, uint64_t timed, uint32_t depth) {
    workload work = {
        .id = (uint64_t)getpid(), .warm_up = timed / 10, .timed = timed, .depth = depth};
    return (job){.work = work, .slot_size = slot_size, .lane_count = 1};
}

static tenon_channel *make_channel(const job *j) {
    tenon_channel_desc desc = {.struct_size = sizeof desc,
                               .slot_size = j->slot_size,
                               .lane_count = j->lane_count,
                               .depth = j->work.depth};
    tenon_channel *channel;
    REQUIRE(tenon_channel_create(&desc, &channel));
    return channel;
}

tenon_producer *make_producer(tenon_channel *channel, uint32_t lane) {
    tenon_producer *producer;
    REQUIRE(tenon_producer_create(channel, lane, 0, 0, &producer));
    return producer;
}

tenon_consumer *make_consumer(tenon_channel *channel) {
    tenon_consumer *consumer;
    REQUIRE(tenon_consumer_create(channel, 0, 0, &consumer));
    return consumer;
}

static double run(void *context) {
    contender *c = context;
    if (!c->timed) {
        return NAN;
    }
    job *j = &c->job;
    j->questions = make_channel(j);
    j->answers = make_channel(j);
    double cost = c->partner ? pair_run(PAIR_TWO_CORES, c->timed, c->partner, j) : c->timed(j);
    /* An exchange that prepares its replies ends with a question that nobody reads. */
    tenon_status status = tenon_channel_release(j->questions);
    REQUIRE(j->work.prepares && status == TENON_ERR_PEER_LOST ? TENON_OK : status);
    REQUIRE(tenon_channel_release(j->answers));
    return cost;
}

contender iceoryx2(const char *timed, const char *partner, job j) {
    contender c = {.job = j};
    const char *path = getenv("TENON_BENCH_ICEORYX2");
    if (!path || !*path) {
        fputs("skipped: the peer iceoryx2\n", stderr);
        return c;
    }
    void *library = dlopen(path, RTLD_NOW);
    void *first = library ? dlsym(library, timed) : NULL;
    void *second = first && partner ? dlsym(library, partner) : NULL;
    if (!first || (partner && !second)) {
        fprintf(stderr, "cannot load iceoryx2: %s\n", dlerror());
        exit(EXIT_FAILURE);
    }
    memcpy(&c.timed, &first, sizeof first);
    memcpy(&c.partner, &second, sizeof second);
    return c;
}

void compare(const char *row, contender tenon, contender peer, const char *peer_name, unit in) {
    if (tenon.partner && !pair_can_run(PAIR_TWO_CORES, row)) {
        return;
    }
    double ns[2];
    bench_medians((bench_case[]){{run, &tenon}, {run, &peer}}, 2, ROUNDS, ns);
    bench_row(row, ns[0] / in.divisor, ns[1] / in.divisor, peer_name, in.name);
}
