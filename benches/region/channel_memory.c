/* The memory of a sparse channel that carries 1 KiB messages and a rare 4 MiB one, against the most
 * bytes that were ever in flight. Both are sampled after every commit. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "require.h"
#include "rows.h"

enum { SMALL = 1 << 10, LARGE = 4 << 20, ONE_LARGE_IN = 199, DEPTH = 64, MOST_LANES = 8 };
enum { MESSAGES = 30000, BACKLOG = 16 };

static double allocated_bytes(const tenon_channel_info *info) {
    char path[sizeof info->name + 16];
    snprintf(path, sizeof path, "/dev/shm/%s", info->name);
    struct stat status;
    if (stat(path, &status) != 0) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    return (double)status.st_blocks * 512;
}

static void send_one(tenon_producer *producer, uint64_t size, bool asks_for_size) {
    tenon_message slot;
    if (asks_for_size) {
        REQUIRE(tenon_producer_acquire_size(producer, size, 0, &slot));
    } else {
        REQUIRE(tenon_producer_acquire(producer, 0, &slot));
    }
    memset(slot.data, 1, size);
    REQUIRE(tenon_producer_commit(producer, size));
}

static uint64_t receive_one(tenon_consumer *consumer) {
    tenon_message message;
    REQUIRE(tenon_consumer_receive(consumer, 0, &message));
    REQUIRE(tenon_consumer_finish(consumer, &message));
    return message.size;
}

/* The large messages come at a prime interval, so that they visit every lane and slot, and only one
 * is ever in flight. */
static void measure(const char *row, uint32_t lanes, bool asks_for_size) {
    tenon_channel_desc desc = {.struct_size = sizeof desc,
                               .flags = TENON_REGION_SPARSE,
                               .slot_size = LARGE,
                               .lane_count = lanes,
                               .depth = DEPTH};
    tenon_channel_info info = {.struct_size = sizeof info};
    tenon_channel *channel;
    tenon_consumer *consumer;
    tenon_producer *producers[MOST_LANES];
    REQUIRE(tenon_channel_create(&desc, &channel));
    REQUIRE(tenon_channel_get_info(channel, &info));
    REQUIRE(tenon_consumer_create(channel, 0, 0, &consumer));
    for (uint32_t lane = 0; lane < lanes; lane++) {
        REQUIRE(tenon_producer_create(channel, lane, 0, 0, &producers[lane]));
    }
    uint64_t in_flight = 0, most_in_flight = 0;
    double most_memory = 0;
    for (uint32_t i = 1; i <= MESSAGES; i++) {
        const uint64_t size = i % ONE_LARGE_IN == 0 ? LARGE : SMALL;
        send_one(producers[i % lanes], size, asks_for_size);
        in_flight += size;
        most_in_flight = in_flight > most_in_flight ? in_flight : most_in_flight;
        const double memory = allocated_bytes(&info);
        most_memory = memory > most_memory ? memory : most_memory;
        in_flight -= i > BACKLOG ? receive_one(consumer) : 0;
    }
    for (uint32_t lane = 0; lane < lanes; lane++) {
        REQUIRE(tenon_producer_release(producers[lane]));
    }
    REQUIRE(tenon_consumer_release(consumer));
    REQUIRE(tenon_channel_release(channel));
    bench_row(row, most_memory / (1 << 20), (double)most_in_flight / (1 << 20),
              BENCH_BOUND "the most in flight", "MiB");
}

void bench_channel_memory(void) {
    measure("region.channel_memory", 1, true);
    measure("region.channel_memory_8_lanes", MOST_LANES, true);
    measure("region.channel_memory_whole_slots", MOST_LANES, false);
}
