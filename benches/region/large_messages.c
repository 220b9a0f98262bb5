/* A stream of large messages between two processes. Tenon and iceoryx2 each fill a message in
 * place, and read all of it in place. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "contender.h"
#include "require.h"
#include "rows.h"

/* The size is also `Large` in iceoryx2/peer.rs. */
enum { MESSAGE_SIZE = 64 << 10, MESSAGES = 4000, DEPTH = 16 };

static void fill(void *message, uint64_t index) {
    memset(message, (uint8_t)index, MESSAGE_SIZE);
}

static void check(const void *message, uint64_t index) {
    const uint64_t *words = message;
    uint64_t expected = (uint8_t)index * 0x0101010101010101u, difference = 0;
    for (size_t i = 0; i < MESSAGE_SIZE / sizeof *words; i++) {
        difference |= words[i] ^ expected;
    }
    if (difference) {
        fputs("a message arrived damaged or out of order\n", stderr);
        exit(EXIT_FAILURE);
    }
}

static void produce(void *context) {
    const job *j = context;
    tenon_producer *producer = make_producer(j->questions, 0);
    for (uint64_t index = 0; index < total(j); index++) {
        tenon_message message;
        REQUIRE(tenon_producer_acquire(producer, TENON_WAIT_FOREVER, &message));
        j->work.fill(message.data, index);
        REQUIRE(tenon_producer_commit(producer, MESSAGE_SIZE));
    }
    REQUIRE(tenon_producer_release(producer));
}

static double consume(void *context) {
    const job *j = context;
    tenon_consumer *consumer = make_consumer(j->questions);
    double start = 0;
    for (uint64_t index = 0; index < total(j); index++) {
        mark(j, index, &start);
        tenon_message message;
        REQUIRE(tenon_consumer_receive(consumer, TENON_WAIT_FOREVER, &message));
        j->work.check(message.data, index);
        REQUIRE(tenon_consumer_finish(consumer, &message));
    }
    double cost = nanoseconds_each(j, start);
    REQUIRE(tenon_consumer_release(consumer));
    return cost;
}

void bench_channel(void) {
    job j = make_job(MESSAGE_SIZE, MESSAGES, DEPTH);
    j.work.fill = fill;
    j.work.check = check;
    compare("region.channel", (contender){consume, produce, j},
            iceoryx2("iceoryx2_consume_large", "iceoryx2_produce_large", j), "iceoryx2",
            (unit){"us/message", 1e3});
}
