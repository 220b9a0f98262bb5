/* The stored samples of channels, latest values, blobs and greetings mean what they did. */
#include <stdio.h>

#include "check.h"
#include "shm.h"

static void receive_stored(tenon_consumer *consumer, uint64_t next[2], unsigned *deaths) {
    tenon_message message;
    tenon_status status = tenon_consumer_receive(consumer, LONG_TIMEOUT, &message);
    if (status == TENON_ERR_PEER_LOST) {
        CHECK(message.lane == 1 && next[1] == 1);
        ++*deaths;
        return;
    }
    CHECK_OK(status);
    CHECK(message.lane < 2 && message.sequence == next[message.lane]++);
    CHECK_EQ(message.size, 10 * (message.sequence + 1));
    CHECK(pattern_holds(message.data, message.size, 1 + 10 * message.lane + message.sequence));
    CHECK_OK(tenon_consumer_finish(consumer, &message));
}

static void the_first_channel_format_still_opens(void) {
    shm_name name = shm_install_sample(TENON_DATA_DIR "/formats/channel/v1.channel");
    tenon_channel *channel;
    CHECK_OK(tenon_channel_open(name.text, 0, 0, &channel));
    tenon_channel_info info = {.struct_size = sizeof info};
    CHECK_OK(tenon_channel_get_info(channel, &info));
    CHECK(info.lane_count == 2 && info.depth == 4 && info.slot_size == 100);
    CHECK_EQ(info.consumer_state, TENON_PEER_LEFT);
    tenon_lane_info lane = {.struct_size = sizeof lane};
    CHECK_OK(tenon_channel_get_lane_info(channel, 0, &lane));
    CHECK_EQ(lane.producer_state, TENON_PEER_LEFT);
    CHECK(lane.committed_count == 6 && lane.finished_count == 3);

    tenon_consumer *consumer;
    CHECK_OK(tenon_consumer_create(channel, 0, 0, &consumer));
    uint64_t next[2] = {3, 0};
    unsigned deaths = 0;
    for (int i = 0; i < 5; i++)
        receive_stored(consumer, next, &deaths);
    CHECK(next[0] == 6 && next[1] == 1 && deaths == 1);

    tenon_producer *producer;
    tenon_message slot;
    CHECK_OK(tenon_producer_create(channel, 0, 0, 0, &producer));
    CHECK_OK(tenon_producer_acquire(producer, 0, &slot));
    pattern_fill(slot.data, 70, 7);
    CHECK_OK(tenon_producer_commit(producer, 70));
    receive_stored(consumer, next, &deaths);
    CHECK_EQ(next[0], 7);

    CHECK_OK(tenon_producer_release(producer));
    CHECK_OK(tenon_consumer_release(consumer));
    CHECK_OK(tenon_channel_release(channel));
    shm_remove_sample(&name);
}

static void the_second_channel_format_still_opens(void) {
    shm_name name = shm_install_sample(TENON_DATA_DIR "/formats/channel/v2.channel");
    tenon_channel *channel;
    CHECK_OK(tenon_channel_open(name.text, 0, 0, &channel));
    tenon_channel_info info = {.struct_size = sizeof info};
    CHECK_OK(tenon_channel_get_info(channel, &info));
    CHECK(info.depth == 4 && info.slot_size == 100 && info.max_message_size == 5000);

    // A new message must not land on a stored one.
    tenon_producer *producer;
    tenon_message message;
    CHECK_OK(tenon_producer_create(channel, 0, 0, 0, &producer));
    CHECK_OK(tenon_producer_acquire_size(producer, 4999, 0, &message));
    pattern_fill(message.data, 4999, 4);
    CHECK_OK(tenon_producer_commit(producer, 4999));
    tenon_consumer *consumer;
    CHECK_OK(tenon_consumer_create(channel, 0, 0, &consumer));
    const uint64_t sizes[] = {5000, 100, 101, 4999};
    for (uint64_t sequence = 1; sequence <= 4; sequence++) {
        CHECK_OK(tenon_consumer_receive(consumer, 0, &message));
        CHECK(message.sequence == sequence && message.size == sizes[sequence - 1]);
        CHECK(pattern_holds(message.data, message.size, sequence));
        CHECK_OK(tenon_consumer_finish(consumer, &message));
    }
    CHECK_OK(tenon_producer_release(producer));
    CHECK_OK(tenon_consumer_release(consumer));
    CHECK_OK(tenon_channel_release(channel));
    shm_remove_sample(&name);
}

static void the_first_latest_format_still_opens(void) {
    shm_name name = shm_install_sample(TENON_DATA_DIR "/formats/latest/v1.latest");
    tenon_latest *latest;
    CHECK_OK(tenon_latest_open(name.text, 0, 0, &latest));
    tenon_latest_info info = {.struct_size = sizeof info};
    CHECK_OK(tenon_latest_get_info(latest, &info));
    CHECK(info.capacity == 1000 && info.version == 5 && info.writer_state == TENON_PEER_LEFT);
    unsigned char bytes[1000];
    tenon_latest_value value;
    CHECK_OK(tenon_latest_read(latest, 0, 0, bytes, sizeof bytes, &value));
    CHECK(value.version == 5 && value.size == 500 && pattern_holds(bytes, 500, 5));

    tenon_latest_writer *writer;
    CHECK_OK(tenon_latest_writer_create(latest, 0, 0, &writer));
    CHECK_OK(tenon_latest_writer_publish(writer, "new", 3, NULL));
    CHECK_OK(tenon_latest_read(latest, 5, 0, bytes, sizeof bytes, &value));
    CHECK(value.version == 6 && value.size == 3 && bytes[0] == 'n');

    CHECK_OK(tenon_latest_writer_release(writer));
    CHECK_OK(tenon_latest_release(latest));
    shm_remove_sample(&name);
}

static void check_stored_layout(const tenon_layout *layout) {
    CHECK(layout->dtype.code == TENON_DTYPE_FLOAT && layout->dtype.bits == 32);
    CHECK(layout->rank == 2 && layout->shape[0] == 2 && layout->shape[1] == 3);
}

static void the_first_labels_are_still_read(void) {
    shm_name name = shm_install_sample(TENON_DATA_DIR "/formats/channel/v1-labels.channel");
    tenon_channel *channel;
    tenon_consumer *consumer;
    tenon_message message;
    tenon_layout layout = {.struct_size = sizeof layout};
    CHECK_OK(tenon_channel_open(name.text, 0, 0, &channel));
    CHECK_OK(tenon_consumer_create(channel, 0, 0, &consumer));
    CHECK_OK(tenon_consumer_receive(consumer, 0, &message));
    CHECK_OK(tenon_consumer_get_layout(consumer, &message, NULL, &layout));
    check_stored_layout(&layout);
    CHECK(pattern_holds(message.data, 24, 1));
    CHECK_OK(tenon_consumer_release(consumer));
    CHECK_OK(tenon_channel_release(channel));
    shm_remove_sample(&name);

    name = shm_install_sample(TENON_DATA_DIR "/formats/latest/v1-labels.latest");
    tenon_latest *latest;
    tenon_latest_value value;
    unsigned char bytes[24];
    CHECK_OK(tenon_latest_open(name.text, 0, 0, &latest));
    CHECK_OK(tenon_latest_read_as(latest, 0, 0, NULL, bytes, sizeof bytes, &value, &layout));
    check_stored_layout(&layout);
    CHECK(pattern_holds(bytes, 24, 1));
    CHECK_OK(tenon_latest_release(latest));
    shm_remove_sample(&name);
}

static void read_sample(const char *path, void *bytes, size_t size) {
    FILE *file = fopen(path, "rb");
    CHECK(file && fread(bytes, size, 1, file) == 1 && fclose(file) == 0);
}

static void blobs_and_announcements_are_still_read(void) {
    unsigned char blobs[2][320];
    read_sample(TENON_DATA_DIR "/formats/fabric/v1.blobs", blobs, sizeof blobs);

    const uint64_t window = 4 * TENON_FABRIC_GRANULE;
    char *base = (char *)(uintptr_t)(24ull << 40);
    tenon_fabric_desc desc = {
        .struct_size = sizeof desc, .rank_count = 2, .host_window_size = window, .name = "sample"};
    tenon_fabric *fabric;
    CHECK_OK(tenon_fabric_create(&desc, &fabric));
    if (tenon_fabric_reserve(fabric, base) != TENON_OK) {
        CHECK_OK(tenon_fabric_release(fabric));
        check_skip("the sample's addresses cannot be had here");
    }
    void *addresses[2];
    CHECK_OK(tenon_fabric_import(fabric, blobs, sizeof *blobs, 2, addresses));
    CHECK(addresses[0] == NULL && addresses[1] == base + window);
    tenon_fabric_location place = {.struct_size = sizeof place};
    CHECK_OK(tenon_fabric_locate(fabric, addresses[1], &place));
    CHECK(place.rank == 1 && place.segment == TENON_SEGMENT_HOST);
    CHECK_EQ(place.slice_size, 2 * TENON_FABRIC_GRANULE);

    CHECK_OK(tenon_fabric_remove_ranks(fabric, &place.rank, 1));
    read_sample(TENON_DATA_DIR "/formats/fabric/v2.blob", blobs, sizeof *blobs);
    CHECK_OK(tenon_fabric_import(fabric, blobs, sizeof *blobs, 1, addresses));
    CHECK(addresses[0] == base + 2 * window - 4096);

    // It is read in full and found to be of this fabric before its process is looked for.
    unsigned char message[672];
    read_sample(TENON_DATA_DIR "/formats/fabric/v1.announcement", message, sizeof message);
    tenon_admit_desc from = {
        .struct_size = sizeof from, .announcement = message, .announcement_size = sizeof message};
    CHECK_STATUS(tenon_fabric_admit(fabric, &from), TENON_ERR_PEER_LOST);
    CHECK_MESSAGE("rank 1");
    CHECK_OK(tenon_fabric_release(fabric));
}

#ifndef _WIN32
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void a_tables_holder_sends_the_stored_greeting(void) {
    static unsigned char content[300000];
    pattern_fill(content, sizeof content, 1);
    tenon_table_desc desc = {.struct_size = sizeof desc,
                             .flags = TENON_TABLE_ACROSS_PROCESSES | TENON_TABLE_BY_KEY,
                             .key = (uint64_t)getpid()};
    tenon_device *device;
    tenon_table *table;
    CHECK_OK(tenon_device_create_host(NULL, &device));
    CHECK_OK(tenon_table_acquire(device, content, sizeof content, &desc, &table));

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
                          "tenon-table1-%u-host-key%x-493e0", geteuid(), (unsigned)desc.key);
    length += (int)offsetof(struct sockaddr_un, sun_path) + 1;
    int connection = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    CHECK(connect(connection, (struct sockaddr *)&address, (socklen_t)length) == 0);
    unsigned char stored[24], received[sizeof stored + 1];
    read_sample(TENON_DATA_DIR "/formats/table/v1.greeting", stored, sizeof stored);
    for (int packet = 0; packet < 2; packet++) {
        CHECK_EQ(recv(connection, received, sizeof received, 0), sizeof stored);
        CHECK(memcmp(received, stored, sizeof stored) == 0);
    }
    CHECK(close(connection) == 0);
    CHECK_OK(tenon_table_release(table));
    CHECK_OK(tenon_device_release(device));
}
#endif

int main(void) {
    shm_isolate("");
    RUN(the_first_channel_format_still_opens);
    RUN(the_second_channel_format_still_opens);
    RUN(the_first_latest_format_still_opens);
    RUN(the_first_labels_are_still_read);
    RUN_UNLESS(ON_WINDOWS, "Windows has no fabric", blobs_and_announcements_are_still_read);
    RUN_ON_LINUX("processes share no tables", a_tables_holder_sends_the_stored_greeting);
    return check_finish();
}
