/* Latest values: publishing, reading and waiting, and writers that come and go. */
#include <pthread.h>

#include "latests.h"

static void readers_get_the_newest_value_and_its_size(void) {
    tenon_latest *latest = create_latest(10);
    tenon_latest_info info = info_of(latest);
    CHECK(info.capacity == 10 && info.version == 0 && info.writer_state == TENON_PEER_AWAITED);
    tenon_latest *reader = open_latest(info.name, TENON_REGION_READ_ONLY);
    char text[12] = "untouched";
    tenon_latest_value value;
    CHECK_STATUS(tenon_latest_read(reader, 0, MILLISECOND, text, 12, &value), TENON_ERR_TIMEOUT);

    tenon_latest_writer *writer = create_writer(latest);
    CHECK_OK(tenon_latest_release(latest));
    uint64_t capacity = 0;
    CHECK_OK(tenon_latest_writer_get_capacity(writer, &capacity));
    CHECK_EQ(capacity, 10);
    CHECK_OK(tenon_latest_writer_publish(writer, "old", 3, NULL));
    CHECK_OK(tenon_latest_writer_publish(writer, "0123456789", 10, NULL));
    CHECK_STATUS(tenon_latest_read(reader, 0, 0, text, 9, &value), TENON_ERR_BUFFER_TOO_SMALL);
    CHECK(value.version == 2 && value.size == 10);
    CHECK_STATUS(tenon_latest_read(reader, 2, 0, text, 12, &value), TENON_ERR_TIMEOUT);
    CHECK(strcmp(text, "untouched") == 0);
    CHECK_OK(tenon_latest_read(reader, 0, 0, text, 10, &value));
    CHECK(strcmp(text, "0123456789") == 0);

    CHECK_OK(tenon_latest_writer_publish(writer, NULL, 0, NULL));
    CHECK_OK(tenon_latest_read(reader, 2, 0, NULL, 0, &value));
    CHECK(value.version == 3 && value.size == 0);
    CHECK_OK(tenon_latest_writer_release(writer));
    CHECK_OK(tenon_latest_release(reader));
    check_gone(info.name);
}

static void a_write_in_place_is_unseen_until_committed(void) {
    tenon_latest *latest = create_latest(CAPACITY);
    tenon_latest_writer *writer = create_writer(latest);
    for (uint64_t version = 1; version < 8; version++) {
        publish_version(writer, version);
        CHECK_STATUS(tenon_latest_writer_commit(writer, 1, NULL), TENON_ERR_INVALID_STATE);
        CHECK_STATUS(tenon_latest_writer_cancel(writer), TENON_ERR_INVALID_STATE);
        void *data;
        CHECK_OK(tenon_latest_writer_acquire(writer, &data));
        CHECK_EQ((uintptr_t)data % 4096, 0);
        memset(data, 0, CAPACITY);
        CHECK_STATUS(tenon_latest_writer_acquire(writer, &data), TENON_ERR_INVALID_STATE);
        CHECK_STATUS(tenon_latest_writer_publish(writer, "", 1, NULL), TENON_ERR_INVALID_STATE);
        CHECK_STATUS(tenon_latest_writer_commit(writer, CAPACITY + 1, NULL),
                     TENON_ERR_INVALID_ARGUMENT);
        check_newest(latest, version);
        CHECK_OK(tenon_latest_writer_cancel(writer));
    }
    CHECK_OK(tenon_latest_writer_release(writer));
    CHECK_OK(tenon_latest_release(latest));
}

static void bad_arguments_and_a_lost_name_are_refused(void) {
    tenon_latest *latest, *other;
    tenon_latest_desc desc = {.struct_size = sizeof desc};
    CHECK_STATUS(tenon_latest_create(&desc, &latest), TENON_ERR_INVALID_ARGUMENT);
    desc.capacity = UINT64_MAX;
    CHECK_STATUS(tenon_latest_create(&desc, &latest), TENON_ERR_LIMIT_EXCEEDED);
    desc.capacity = 8;
    desc.flags = TENON_REGION_READ_ONLY;
    CHECK_STATUS(tenon_latest_create(&desc, &latest), TENON_ERR_INVALID_ARGUMENT);
    desc.flags = 0;
    CHECK_OK(tenon_latest_create(&desc, &latest));
    tenon_latest_info info = info_of(latest);
    desc.name = info.name;
    CHECK_STATUS(tenon_latest_create(&desc, &other), TENON_ERR_ALREADY_EXISTS);
    CHECK_STATUS(tenon_latest_open(NULL, 0, 0, &other), TENON_ERR_INVALID_ARGUMENT);
    CHECK_STATUS(tenon_latest_open("a/b", 0, 0, &other), TENON_ERR_INVALID_ARGUMENT);
    CHECK_STATUS(tenon_latest_open(info.name, 1u << 31, 0, &other), TENON_ERR_INVALID_ARGUMENT);
    tenon_channel *channel;
    CHECK_STATUS(tenon_channel_open(info.name, 0, 0, &channel), TENON_ERR_MISMATCH);

    tenon_latest_writer *writer;
    other = open_latest(info.name, TENON_REGION_READ_ONLY);
    CHECK_STATUS(tenon_latest_writer_create(other, 0, 0, &writer), TENON_ERR_PERMISSION_DENIED);
    CHECK_STATUS(tenon_latest_writer_create(latest, 1, 0, &writer), TENON_ERR_INVALID_ARGUMENT);
    writer = create_writer(latest);
    CHECK_STATUS(tenon_latest_writer_publish(writer, NULL, 1, NULL), TENON_ERR_INVALID_ARGUMENT);
    CHECK_STATUS(tenon_latest_writer_publish(writer, "too long!", 9, NULL),
                 TENON_ERR_INVALID_ARGUMENT);
    CHECK_MESSAGE("size 9 exceeds the capacity, 8");
    tenon_latest_value value;
    CHECK_STATUS(tenon_latest_read(other, 0, 0, NULL, 1, &value), TENON_ERR_INVALID_ARGUMENT);
    CHECK_EQ(info_of(other).version, 0);
    CHECK_OK(tenon_latest_writer_release(writer));
    if (ON_WINDOWS) {
        check_leave_out(NO_REMOVAL);
    } else {
        CHECK_OK(tenon_region_remove(info.name));
        CHECK_STATUS(tenon_latest_writer_create(latest, 0, 0, &writer), TENON_ERR_NOT_FOUND);
    }
    CHECK_OK(tenon_latest_release(other));
    CHECK_OK(tenon_latest_release(latest));
}

/* Publishes the version that it is sent, then stops in mid-write. */
static void publish_one_and_stall(process parent, void *name) {
    tenon_latest_writer *writer = create_writer(open_latest(name, 0));
    process_send(parent, 0);
    publish_version(writer, process_receive(parent));
    void *data;
    CHECK_OK(tenon_latest_writer_acquire(writer, &data));
    memset(data, 0, CAPACITY);
    process_send(parent, 0);
    process_idle();
}

static void each_lost_writer_is_reported_once_and_versions_go_on(void) {
    tenon_latest *latest = create_latest(CAPACITY);
    tenon_latest_info info = info_of(latest);
    tenon_latest *reader = open_latest(info.name, TENON_REGION_READ_ONLY);
    tenon_latest_writer *writer;
    uint64_t version = 0;
    for (uint64_t next = 1; next <= 4; next++) {
        process child = process_spawn_with(publish_one_and_stall, info.name, sizeof info.name);
        process_receive(child);
        CHECK_STATUS(tenon_latest_writer_create(latest, 0, MILLISECOND, &writer), TENON_ERR_BUSY);
        CHECK_EQ(info_of(reader).writer_state, TENON_PEER_PRESENT);
        process_send(child, next);
        process_receive(child);
        process_kill(child);
        CHECK_OK(read_version(reader, &version, 0));
        CHECK_EQ(version, next);
        CHECK_STATUS(read_version(reader, &version, LONG_TIMEOUT), TENON_ERR_PEER_LOST);
        CHECK_MESSAGE("died");
        CHECK_STATUS(read_version(reader, &version, MILLISECOND), TENON_ERR_TIMEOUT);
        CHECK_EQ(info_of(reader).writer_state, TENON_PEER_DIED);
    }
    writer = create_writer(latest);
    publish_version(writer, 5);
    CHECK_OK(tenon_latest_writer_release(writer));
    CHECK_OK(read_version(reader, &version, 0));
    CHECK_STATUS(read_version(reader, &version, 0), TENON_ERR_PEER_LOST);
    CHECK_MESSAGE("closed after version 5");
    CHECK_EQ(info_of(reader).writer_state, TENON_PEER_LEFT);
    CHECK_OK(tenon_latest_release(reader));
    CHECK_OK(tenon_latest_release(latest));
}

static void a_writer_that_is_replaced_at_once_is_reported(void) {
    tenon_latest *latest = create_latest(CAPACITY);
    tenon_latest_info info = info_of(latest);
    process child = process_spawn_with(publish_one_and_stall, info.name, sizeof info.name);
    process_receive(child);
    process_kill(child);
    tenon_latest_writer *writer = create_writer(latest);
    tenon_latest *newcomer = open_latest(info.name, 0);
    uint64_t version = 0;
    CHECK_STATUS(read_version(latest, &version, 0), TENON_ERR_PEER_LOST);
    CHECK_MESSAGE("replaced");
    CHECK_STATUS(read_version(latest, &version, 0), TENON_ERR_TIMEOUT);
    CHECK_STATUS(read_version(newcomer, &version, 0), TENON_ERR_TIMEOUT);
    CHECK_OK(tenon_latest_writer_release(writer));
    CHECK_STATUS(read_version(latest, &version, 0), TENON_ERR_PEER_LOST);
    CHECK_OK(tenon_latest_release(newcomer));
    CHECK_OK(tenon_latest_release(latest));
}

static void report_two_waits(process parent, void *name) {
    tenon_latest *latest = open_latest(name, TENON_REGION_READ_ONLY);
    uint64_t version = 0;
    for (int wait = 0; wait < 2; wait++) {
        process_send(parent, version);
        process_send(parent, (uint64_t)read_version(latest, &version, TENON_WAIT_FOREVER));
    }
}

static void sleeping_readers_wake_for_a_value_and_for_a_death(void) {
    tenon_latest *latest = create_latest(CAPACITY);
    tenon_latest_info info = info_of(latest);
    process writer = process_spawn_with(publish_one_and_stall, info.name, sizeof info.name),
            readers[3];
    process_receive(writer);
    for (int i = 0; i < 3; i++) {
        readers[i] = process_spawn_with(report_two_waits, info.name, sizeof info.name);
        process_receive(readers[i]);
        process_await_sleep(readers[i]);
    }
    process_kill(readers[2]);
    process_send(writer, 1);
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(process_receive(readers[i]), TENON_OK);
        CHECK_EQ(process_receive(readers[i]), 1);
        process_await_sleep(readers[i]);
    }
    process_kill(writer);
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(process_receive(readers[i]), TENON_ERR_PEER_LOST);
        process_join(readers[i]);
    }
    CHECK_OK(tenon_latest_release(latest));
}

static tenon_latest *inherited;
static tenon_latest_writer *inherited_writer;

static void use_inherited_handles(void) {
    void *data;
    tenon_latest_writer *writer = inherited_writer, *second;
    CHECK_STATUS(tenon_latest_writer_publish(writer, "", 1, NULL), TENON_ERR_INVALID_STATE);
    CHECK_MESSAGE("forked");
    CHECK_STATUS(tenon_latest_writer_acquire(writer, &data), TENON_ERR_INVALID_STATE);
    CHECK_OK(tenon_latest_writer_release(writer));
    CHECK_STATUS(tenon_latest_writer_create(inherited, 0, 0, &second), TENON_ERR_BUSY);
    check_newest(inherited, 1);
    CHECK_OK(tenon_latest_release(inherited));
}

static void a_forked_child_reads_but_does_not_write(void) {
    inherited = create_latest(CAPACITY);
    inherited_writer = create_writer(inherited);
    publish_version(inherited_writer, 1);
    check_in_child(use_inherited_handles);
    CHECK_EQ(info_of(inherited).writer_state, TENON_PEER_PRESENT);
    publish_version(inherited_writer, 2);
    CHECK_OK(tenon_latest_writer_release(inherited_writer));
    CHECK_OK(tenon_latest_release(inherited));
}

static void *wait_for_a_value(void *latest) {
    uint64_t version;
    CHECK_STATUS(tenon_latest_wait(latest, 0, LONG_TIMEOUT, &version), TENON_ERR_INVALID_HANDLE);
    return NULL;
}

static void *wait_to_write(void *latest) {
    tenon_latest_writer *writer;
    CHECK_STATUS(tenon_latest_writer_create(latest, 0, LONG_TIMEOUT, &writer),
                 TENON_ERR_INVALID_HANDLE);
    return NULL;
}

static void release_ends_blocked_calls(void) {
    tenon_latest *latest = create_latest(1);
    tenon_latest_writer *writer = create_writer(latest);
    pthread_t threads[2];
    CHECK_EQ(pthread_create(&threads[0], NULL, wait_for_a_value, latest), 0);
    CHECK_EQ(pthread_create(&threads[1], NULL, wait_to_write, latest), 0);
    process_sleep_ns(20 * MILLISECOND);
    CHECK_OK(tenon_latest_release(latest));
    for (int i = 0; i < 2; i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    CHECK_OK(tenon_latest_writer_release(writer));
}

int main(void) {
    RUN(readers_get_the_newest_value_and_its_size);
    RUN(a_write_in_place_is_unseen_until_committed);
    RUN(bad_arguments_and_a_lost_name_are_refused);
    RUN(each_lost_writer_is_reported_once_and_versions_go_on);
    RUN(a_writer_that_is_replaced_at_once_is_reported);
    RUN(sleeping_readers_wake_for_a_value_and_for_a_death);
    RUN_WITH_FORK(a_forked_child_reads_but_does_not_write);
    RUN(release_ends_blocked_calls);
    return check_finish();
}
