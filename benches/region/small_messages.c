/* What a channel costs when a message is one word. iceoryx2/peer.rs does the same work with
 * iceoryx2, whose receiver always polls. */
#include <stdio.h>
#include <stdlib.h>

#include "contender.h"
#include "require.h"
#include "rows.h"

enum { WORD = sizeof(uint64_t), MANY_LANES = 1000 };

static const unit NS = {"ns", 1};

/* A pair's consumer may close first, and a producer's release then reports that. */
static void release_both(tenon_producer *producer, tenon_consumer *consumer) {
    tenon_status status = tenon_producer_release(producer);
    REQUIRE(status == TENON_ERR_PEER_LOST ? TENON_OK : status);
    REQUIRE(tenon_consumer_release(consumer));
}

static inline uint64_t *acquire(tenon_producer *producer) {
    tenon_message slot;
    REQUIRE(tenon_producer_acquire(producer, TENON_WAIT_FOREVER, &slot));
    return slot.data;
}

static inline void receive(tenon_consumer *consumer, uint64_t expected, tenon_message *message) {
    REQUIRE(tenon_consumer_receive(consumer, TENON_WAIT_FOREVER, message));
    if (*(const uint64_t *)message->data != expected) {
        fputs("a message arrived damaged or out of order\n", stderr);
        exit(EXIT_FAILURE);
    }
}

static inline void send_word(tenon_producer *producer, uint64_t value) {
    *acquire(producer) = value;
    REQUIRE(tenon_producer_commit(producer, sizeof value));
}

static inline void expect(tenon_consumer *consumer, uint64_t value) {
    tenon_message message;
    receive(consumer, value, &message);
    REQUIRE(tenon_consumer_finish(consumer, &message));
}

/* Takes the reply's slot before the message comes, and finishes the message after the reply. */
static inline void reply(tenon_consumer *consumer, uint64_t expected, tenon_producer *producer,
                         uint64_t value) {
    uint64_t *slot = acquire(producer);
    tenon_message message;
    receive(consumer, expected, &message);
    *slot = value;
    REQUIRE(tenon_producer_commit(producer, sizeof value));
    REQUIRE(tenon_consumer_finish(consumer, &message));
}

static double poll_in_vain(void *context) {
    const job *j = context;
    tenon_consumer *consumer = make_consumer(j->questions);
    tenon_producer *producer = make_producer(j->questions, 0);
    send_word(producer, 0);
    expect(consumer, 0);
    double start = 0;
    for (uint64_t poll = 0; poll < total(j); poll++) {
        mark(j, poll, &start);
        tenon_message message;
        if (tenon_consumer_receive(consumer, 0, &message) != TENON_ERR_TIMEOUT) {
            fputs("a poll of an empty channel did not time out\n", stderr);
            exit(EXIT_FAILURE);
        }
    }
    double cost = nanoseconds_each(j, start);
    release_both(producer, consumer);
    return cost;
}

static double ask(void *context) {
    const job *j = context;
    tenon_consumer *consumer = make_consumer(j->answers);
    tenon_producer *producer = make_producer(j->questions, 0);
    if (j->work.prepares) {
        send_word(producer, 0);
    }
    double start = 0;
    for (uint64_t trip = 0; trip < total(j); trip++) {
        mark(j, trip, &start);
        if (j->work.prepares) {
            reply(consumer, trip, producer, trip + 1);
        } else {
            send_word(producer, trip);
            expect(consumer, trip);
        }
    }
    double cost = nanoseconds_each(j, start);
    release_both(producer, consumer);
    return cost;
}

static void answer(void *context) {
    const job *j = context;
    tenon_consumer *consumer = make_consumer(j->questions);
    tenon_producer *producer = make_producer(j->answers, 0);
    for (uint64_t trip = 0; trip < total(j); trip++) {
        if (j->work.prepares) {
            reply(consumer, trip, producer, trip);
        } else {
            expect(consumer, trip);
            send_word(producer, trip);
        }
    }
    release_both(producer, consumer);
}

static double consume(void *context) {
    const job *j = context;
    tenon_consumer *consumer = make_consumer(j->questions);
    double start = 0;
    for (uint64_t index = 0; index < total(j); index++) {
        mark(j, index, &start);
        expect(consumer, index);
    }
    double cost = nanoseconds_each(j, start);
    REQUIRE(tenon_consumer_release(consumer));
    return cost;
}

static void produce(void *context) {
    const job *j = context;
    tenon_producer *producer = make_producer(j->questions, 0);
    for (uint64_t index = 0; index < total(j); index++) {
        send_word(producer, index);
    }
    REQUIRE(tenon_producer_release(producer));
}

/* Every lane has a producer that has sent once. Then only the first sends. */
static double use_first_lane(void *context) {
    const job *j = context;
    tenon_consumer *consumer = make_consumer(j->questions);
    tenon_producer *producers[MANY_LANES] = {0};
    for (uint32_t lane = 0; lane < j->lane_count; lane++) {
        producers[lane] = make_producer(j->questions, lane);
        send_word(producers[lane], lane);
        expect(consumer, lane);
    }
    double start = 0;
    for (uint64_t index = 0; index < total(j); index++) {
        mark(j, index, &start);
        send_word(producers[0], index);
        expect(consumer, index);
    }
    double cost = nanoseconds_each(j, start);
    for (uint32_t lane = 0; lane < j->lane_count; lane++) {
        REQUIRE(tenon_producer_release(producers[lane]));
    }
    REQUIRE(tenon_consumer_release(consumer));
    return cost;
}

void bench_poll(void) {
    job j = make_job(WORD, 100000, 4);
    contender tenon = {poll_in_vain, NULL, j};
    compare("region.poll", tenon, iceoryx2("iceoryx2_poll", NULL, j), "iceoryx2 receive", NS);
    compare("region.poll.has_samples", tenon, iceoryx2("iceoryx2_peek", NULL, j),
            "iceoryx2 has_samples", NS);
}

/* Half of a round trip. */
void bench_latency(void) {
    job j = make_job(WORD, 20000, 4);
    for (int prepares = 0; prepares < 2; prepares++) {
        j.work.prepares = prepares;
        compare(prepares ? "region.latency_prepared" : "region.latency",
                (contender){ask, answer, j}, iceoryx2("iceoryx2_ask", "iceoryx2_answer", j),
                "iceoryx2", (unit){"ns", 2});
    }
}

void bench_stream(void) {
    job j = make_job(WORD, 100000, 256);
    compare("region.stream", (contender){consume, produce, j},
            iceoryx2("iceoryx2_consume", "iceoryx2_produce", j), "iceoryx2", NS);
}

void bench_idle_lanes(void) {
    contender one = {use_first_lane, NULL, make_job(WORD, 200000, 4)}, many = one;
    many.job.lane_count = MANY_LANES;
    compare("region.idle_lanes", many, one, BENCH_SCALING "one lane", NS);
}
