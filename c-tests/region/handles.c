/* Regions, channels and latest values that are passed as the system's handles. */
#include "handles.h"

/* The child starts before the region exists, so that only the handle can lead it there. */
static tenon_region *share(process_body *body, uint64_t size, uint32_t flags, process *out_child) {
    *out_child = process_spawn(body, NULL);
    tenon_region *region = create(size);
    send_and_close(*out_child, export_region(region, flags));
    return region;
}

static tenon_peer_state seat_state(tenon_region *region, uint32_t index) {
    tenon_peer_state state;
    CHECK_OK(tenon_region_get_seat_state(region, index, &state));
    return state;
}

static void check_matrix(process parent, void *unused) {
    (void)unused;
    tenon_os_handle handle = os_handle_receive(parent);
    CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(handle, 0), .dtype = FLOAT32, SHAPE(5, 3))),
                 TENON_ERR_MISMATCH);
    CHECK_OK(region_try_open(DESC(FROM_HANDLE(handle, 0), .dtype = FLOAT32, SHAPE(3, 5))));
    CHECK_OK(region_try_open(DESC(FROM_HANDLE(handle, TENON_REGION_RELAXED), BYTES(60))));
    CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(handle, TENON_REGION_RELAXED), BYTES(61))),
                 TENON_ERR_MISMATCH);

    tenon_region_info info = region_info(open_and_close(handle, TENON_REGION_PREFAULT));
    CHECK(info.dtype.code == TENON_DTYPE_FLOAT && info.dtype.bits == 32);
    CHECK(info.rank == 2 && info.shape[0] == 3 && info.shape[1] == 5 && info.size == 60);
    CHECK(!info.is_creator && !info.is_foreign && !info.flags && !info.name[0]);
    CHECK(pattern_holds(info.data, 60, 1));
    pattern_fill(info.data, 60, 2);
}

static void a_peer_finds_the_type_shape_and_data(void) {
    process child = process_spawn(check_matrix, NULL);
    tenon_region *region = region_create(DESC(.dtype = FLOAT32, SHAPE(3, 5), .flags = kind));
    tenon_region_info info = region_info(region);
    CHECK(info.is_creator);
    CHECK_EQ(info.name[0] == 0, kind == NAMELESS);
    pattern_fill(info.data, 60, 1);

    tenon_os_handle handle = export_region(region, 0);
    CHECK(!os_handle_is_inherited(handle));
    send_and_close(child, handle);
    process_join(child);
    CHECK(pattern_holds(info.data, 60, 2));
    CHECK_OK(tenon_region_release(region));
}

static void create_and_send(process parent, void *flags) {
    kind = *(uint32_t *)flags;
    tenon_region *region = create(SIZE);
    pattern_fill(region_bytes(region), SIZE, 3);
    send_and_close(parent, export_region(region, 0));
    process_idle();
}

static void a_handle_alone_keeps_the_memory_and_can_be_passed_on(void) {
    process child = process_spawn_with(create_and_send, &kind, sizeof kind);
    tenon_os_handle handle = os_handle_receive(child);
    process_kill(child);
    region_sweep();

    tenon_region *region = open_and_close(handle, 0);
    handle = export_region(region, 0);
    CHECK_OK(tenon_region_release(region));
    region = open_and_close(handle, 0);
    CHECK(pattern_holds(region_bytes(region), SIZE, 3));
    CHECK_OK(tenon_region_release(region));
}

static void answer(process parent, void *unused) {
    (void)unused;
    tenon_region *region = open_and_close(os_handle_receive(parent), 0);
    for (uint32_t round = 0; round < 100; round++) {
        CHECK_OK(tenon_region_wait(region, 0, round, LONG_TIMEOUT, NULL, NULL));
        CHECK_OK(tenon_region_store(region, 4, round + 1));
    }
}

static void waits_meet_in_both_directions(void) {
    /* The trailer shares the last page of the first size's data, and not of the second's. */
    const uint64_t sizes[] = {SIZE, system_page_size()};
    for (size_t i = 0; i < 2; i++) {
        process child;
        tenon_region *region = share(answer, sizes[i], 0, &child);
        int prompt_answers = 0;
        for (uint32_t round = 0; round < 100; round++) {
            process_await_sleep(child);
            uint64_t start = process_now_ns();
            CHECK_OK(tenon_region_store(region, 0, round + 1));
            CHECK_OK(tenon_region_wait(region, 4, round, LONG_TIMEOUT, NULL, NULL));
            prompt_answers += process_now_ns() - start < TENON_TEST_SLOWDOWN * 2 * MILLISECOND;
        }
        /* A sleeper that nobody wakes still reads its word, but only after 10 ms. */
        CHECK(prompt_answers >= 20 || !check_may_measure());
        process_join(child);
        CHECK_OK(tenon_region_release(region));
    }
}

static void only_read(process parent, void *unused) {
    (void)unused;
    tenon_os_handle handle = os_handle_receive(parent), another = -1;
    CHECK(!os_handle_maps_writable(handle));
    CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(handle, 0))), TENON_ERR_PERMISSION_DENIED);
    CHECK_MESSAGE("TENON_REGION_READ_ONLY");

    tenon_region *region = open_and_close(handle, READ_ONLY);
    tenon_seat *seat;
    CHECK_EQ(region_info(region).flags, READ_ONLY);
    CHECK_STATUS(tenon_region_store(region, 0, 1), TENON_ERR_PERMISSION_DENIED);
    CHECK_STATUS(tenon_region_take_seat(region, 1, 0, &seat), TENON_ERR_PERMISSION_DENIED);
    CHECK_STATUS(tenon_region_export(region, 0, &another), TENON_ERR_PERMISSION_DENIED);
    CHECK_EQ(another, -1);
    CHECK(!os_handle_maps_writable(export_region(region, READ_ONLY)));

    process_send(parent, 0);
    CHECK_OK(tenon_region_wait(region, 0, 0, LONG_TIMEOUT, NULL, NULL));
    CHECK_EQ(seat_state(region, 0), TENON_PEER_PRESENT);
}

static void a_read_only_handle_reads_and_waits_but_cannot_write(void) {
    process child;
    tenon_region *region = share(only_read, system_page_size(), READ_ONLY, &child);
    tenon_seat *seat = take_seat(region, 0);
    process_receive(child);
    process_await_sleep(child);
    CHECK_OK(tenon_region_store(region, 0, 1));
    process_join(child);
    CHECK_OK(tenon_seat_release(seat));
    CHECK_EQ(seat_state(region, 0), TENON_PEER_LEFT);
    CHECK_OK(tenon_region_release(region));
}

static void a_receiver_can_pass_on_less_access(void) {
    tenon_region *region = create(SIZE);
    tenon_region *receiver = open_and_close(export_region(region, 0), READ_ONLY);
    tenon_seat *seat = take_seat(receiver, 0);
    tenon_os_handle handle = export_region(receiver, READ_ONLY);
    CHECK(!os_handle_maps_writable(handle));
    os_handle_close(handle);
    CHECK_OK(tenon_seat_release(seat));
    CHECK_EQ(seat_state(region, 0), TENON_PEER_LEFT);

    /* Android can only make all the handles read-only at once. */
    CHECK_STATUS(tenon_region_export(region, 0, &handle),
                 has_names() ? TENON_OK : TENON_ERR_PERMISSION_DENIED);
    if (has_names()) {
        CHECK(os_handle_maps_writable(handle));
        os_handle_close(handle);
    }
    CHECK_OK(tenon_region_release(receiver));
    CHECK_OK(tenon_region_release(region));
}

static void sit(process parent, void *unused) {
    (void)unused;
    tenon_region *region = open_and_close(os_handle_receive(parent), 0);
    take_seat(region, 7);
    CHECK_OK(tenon_seat_release(take_seat(region, 8)));
    process_send(parent, 0);
    process_idle();
}

static void seats_show_a_peer_come_leave_and_die(void) {
    process child;
    tenon_region *region = share(sit, SIZE, 0, &child), *other = create(SIZE);
    process_receive(child);
    tenon_seat *seat;
    CHECK_EQ(seat_state(region, 6), TENON_PEER_AWAITED);
    CHECK_EQ(seat_state(region, 7), TENON_PEER_PRESENT);
    CHECK_EQ(seat_state(region, 8), TENON_PEER_LEFT);
    CHECK_STATUS(tenon_region_take_seat(region, 7, 0, &seat), TENON_ERR_BUSY);
    CHECK_OK(tenon_seat_release(take_seat(other, 7)));

    process_kill(child);
    tenon_wait_desc watch = {.struct_size = sizeof watch, .flags = TENON_WAIT_WATCH, .seat = 7};
    CHECK_STATUS(tenon_region_wait(region, 0, 0, LONG_TIMEOUT, &watch, NULL), TENON_ERR_PEER_LOST);
    CHECK_EQ(seat_state(region, 7), TENON_PEER_DIED);

    tenon_seat *again;
    seat = take_seat(region, 7);
    CHECK_EQ(seat_state(region, 7), TENON_PEER_PRESENT);
    CHECK_STATUS(tenon_region_take_seat(region, 7, 0, &again), TENON_ERR_BUSY);
    CHECK_OK(tenon_seat_release(seat));
    CHECK_OK(tenon_region_release(other));
    CHECK_OK(tenon_region_release(region));
}

static tenon_status try_divide(tenon_region *region, uint64_t offset, tenon_source **out_source) {
    tenon_region_source_desc desc = {.struct_size = sizeof desc, .offset = offset, .size = 256};
    return tenon_source_create_region(region, &desc, out_source);
}

static void divide(process parent, void *unused) {
    (void)unused;
    tenon_source *source;
    CHECK_OK(try_divide(open_and_close(os_handle_receive(parent), 0), 256, &source));
    process_send(parent, 0);
    process_idle();
}

static void sources_never_share_bytes(void) {
    process child;
    tenon_region *region = share(divide, SIZE, 0, &child);
    process_receive(child);
    tenon_source *before, *after, *middle;
    CHECK_STATUS(try_divide(region, 1, &middle), TENON_ERR_INVALID_STATE);
    CHECK_STATUS(try_divide(region, 511, &middle), TENON_ERR_INVALID_STATE);
    CHECK_OK(try_divide(region, 0, &before));
    CHECK_OK(try_divide(region, 512, &after));
    process_kill(child);
    CHECK_STATUS(try_divide(region, 257, &middle), TENON_ERR_INVALID_STATE);
    CHECK_OK(tenon_source_release(after));
    CHECK_OK(try_divide(region, 257, &middle));
    CHECK_OK(tenon_source_release(middle));
    CHECK_OK(tenon_source_release(before));
    CHECK_OK(tenon_region_release(region));
}

static void produce(process parent, void *unused) {
    (void)unused;
    tenon_channel *channel;
    tenon_producer *producer;
    CHECK_OK(tenon_channel_import(os_handle_receive(parent), 0, &channel));
    CHECK_OK(tenon_producer_create(channel, 0, 0, 0, &producer));
    for (uint64_t i = 0; i < 20; i++) {
        tenon_message message;
        CHECK_OK(tenon_producer_acquire(producer, LONG_TIMEOUT, &message));
        pattern_fill(message.data, SIZE, message.sequence);
        CHECK_OK(tenon_producer_commit(producer, SIZE));
    }
    process_idle();
}

static void a_channel_outlives_its_producers(void) {
    process children[] = {process_spawn(produce, NULL), process_spawn(produce, NULL)};
    tenon_channel_desc desc = {.struct_size = sizeof desc, .flags = kind, .slot_size = SIZE};
    tenon_channel *channel;
    tenon_consumer *consumer;
    CHECK_OK(tenon_channel_create(&desc, &channel));
    CHECK_OK(tenon_consumer_create(channel, 0, 0, &consumer));
    for (uint64_t sequence = 0; sequence < 40;) {
        process child = children[sequence / 20];
        tenon_os_handle handle;
        CHECK_OK(tenon_channel_export(channel, 0, &handle));
        send_and_close(child, handle);
        tenon_message message;
        do {
            CHECK_OK(tenon_consumer_receive(consumer, LONG_TIMEOUT, &message));
            CHECK(message.size == SIZE && pattern_holds(message.data, SIZE, sequence));
            CHECK_OK(tenon_consumer_finish(consumer, &message));
        } while (++sequence % 20);
        CHECK_STATUS(tenon_consumer_receive(consumer, 50 * MILLISECOND, &message),
                     TENON_ERR_TIMEOUT);
        process_kill(child);
        CHECK_STATUS(tenon_consumer_receive(consumer, LONG_TIMEOUT, &message), TENON_ERR_PEER_LOST);
    }
    CHECK_OK(tenon_consumer_release(consumer));
    CHECK_OK(tenon_channel_release(channel));
}

static void publish(process parent, void *flags) {
    tenon_latest_desc desc = {.struct_size = sizeof desc, .capacity = 8};
    desc.flags = *(uint32_t *)flags;
    tenon_latest *latest;
    tenon_latest_writer *writer;
    tenon_os_handle handle;
    CHECK_OK(tenon_latest_create(&desc, &latest));
    CHECK_OK(tenon_latest_export(latest, READ_ONLY, &handle));
    CHECK_OK(tenon_latest_writer_create(latest, 0, 0, &writer));
    send_and_close(parent, handle);
    process_receive(parent);
    CHECK_OK(tenon_latest_writer_publish(writer, "weights", 8, NULL));
    process_idle();
}

static void a_latest_value_reaches_a_read_only_reader(void) {
    process child = process_spawn_with(publish, &kind, sizeof kind);
    tenon_os_handle handle = os_handle_receive(child);
    tenon_latest *latest;
    tenon_latest_writer *writer;
    CHECK_STATUS(tenon_latest_import(handle, 0, &latest), TENON_ERR_PERMISSION_DENIED);
    CHECK_OK(tenon_latest_import(handle, READ_ONLY, &latest));
    os_handle_close(handle);
    CHECK_STATUS(tenon_latest_writer_create(latest, 0, 0, &writer), TENON_ERR_PERMISSION_DENIED);

    char text[8];
    tenon_latest_value value;
    process_send(child, 0);
    CHECK_OK(tenon_latest_read(latest, 0, LONG_TIMEOUT, text, sizeof text, &value));
    CHECK(value.version == 1 && strcmp(text, "weights") == 0);
    CHECK_STATUS(tenon_latest_wait(latest, 1, 50 * MILLISECOND, &value.version), TENON_ERR_TIMEOUT);
    process_kill(child);
    CHECK_STATUS(tenon_latest_wait(latest, 1, LONG_TIMEOUT, &value.version), TENON_ERR_PEER_LOST);
    CHECK_OK(tenon_latest_release(latest));
}

static void use_everything_once(void) {
    tenon_region *region = create(SIZE), *receiver = open_and_close(export_region(region, 0), 0);
    tenon_os_handle pipe = os_handle_of_pipe();
    CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(pipe, 0))), TENON_ERR_MISMATCH);
    os_handle_close(pipe);
    CHECK_OK(tenon_seat_release(take_seat(receiver, 0)));
    CHECK_EQ(seat_state(receiver, 0), TENON_PEER_LEFT);
    CHECK_OK(tenon_region_release(region));
    CHECK_OK(tenon_region_release(receiver));
}

static void releases_leave_no_handle_or_mapping(void) {
    use_everything_once();
    uint64_t handles = system_descriptor_count(), mappings = system_mapping_count();
    for (int i = 0; i < 50; i++)
        use_everything_once();
    CHECK_EQ(system_descriptor_count(), handles);
    CHECK(system_mapping_count() < mappings + 50);
}

/* Runs a test on a nameless region, and then on a named one. */
static void run_on_both_kinds(const char *name, void (*test)(void)) {
    for (int is_named = 0; is_named <= has_names(); is_named++) {
        char title[128];
        snprintf(title, sizeof title, "%s, %s", name, is_named ? "named" : "nameless");
        kind = is_named ? 0 : NAMELESS;
        check_run(title, test);
    }
    kind = NAMELESS;
}

#define RUN_ON_BOTH_KINDS(test) run_on_both_kinds(#test, (test))

static void idle(process parent, void *unused) {
    (void)unused;
    process_send(parent, 0);
    process_idle();
}

static void a_forked_child_does_not_keep_its_parents_seat(void) {
    tenon_region *region = create(SIZE);
    tenon_seat *seat = take_seat(region, 0);
    process child = process_spawn(idle, NULL);
    process_receive(child);
    CHECK_EQ(seat_state(region, 0), TENON_PEER_PRESENT);
    CHECK_OK(tenon_seat_release(seat));
    CHECK_OK(tenon_seat_release(take_seat(region, 0)));
    process_kill(child);
    CHECK_OK(tenon_region_release(region));
}

int main(void) {
    RUN_ON_BOTH_KINDS(a_peer_finds_the_type_shape_and_data);
    RUN_ON_BOTH_KINDS(a_handle_alone_keeps_the_memory_and_can_be_passed_on);
    RUN_ON_BOTH_KINDS(waits_meet_in_both_directions);
    RUN_ON_BOTH_KINDS(a_read_only_handle_reads_and_waits_but_cannot_write);
    RUN_ON_BOTH_KINDS(a_receiver_can_pass_on_less_access);
    RUN_ON_BOTH_KINDS(seats_show_a_peer_come_leave_and_die);
    RUN_ON_BOTH_KINDS(sources_never_share_bytes);
    RUN_ON_BOTH_KINDS(a_channel_outlives_its_producers);
    RUN_ON_BOTH_KINDS(a_latest_value_reaches_a_read_only_reader);
    RUN_ON_BOTH_KINDS(releases_leave_no_handle_or_mapping);
    RUN_WITH_FORK(a_forked_child_does_not_keep_its_parents_seat);
    return check_finish();
}
