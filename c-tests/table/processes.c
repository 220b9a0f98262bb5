/* Tables across processes: who uploads, and what outlives whom. */
#include "workers.h"

enum { WORKERS = 8 };

static void racing_processes_make_one_upload(void) {
    process workers[WORKERS];
    uint64_t uploads = 0;
    for (int i = 0; i < WORKERS; i++)
        workers[i] = start(WITH_DATA);
    for (int i = 0; i < WORKERS; i++) {
        uint64_t outcome = process_receive(workers[i]);
        CHECK(outcome == UPLOADED || outcome == ATTACHED);
        uploads += outcome == UPLOADED;
    }
    CHECK_EQ(uploads, 1);
    for (int i = 0; i < WORKERS; i++)
        dismiss(workers[i]);
    CHECK_EQ(visit(WITHOUT_DATA), TENON_ERR_NOT_FOUND);
}

static void table_passes_from_holder_to_holder_and_ends_with_the_last(void) {
    process last = holder(WITH_DATA, UPLOADED);
    for (int i = 0; i < 4; i++) {
        process next = holder(WITHOUT_DATA, ATTACHED);
        (i % 2 ? dismiss : process_kill)(last);
        last = next;
    }
    process_kill(last);
    CHECK_EQ(visit(WITHOUT_DATA), TENON_ERR_NOT_FOUND);
}

static void report_and_hang(void) {
    process_send(boss, 0);
    process_idle();
}

/* The worker first reads the data once it has been elected to upload. */
static void hang_in_the_upload(void) {
    content = system_map(SIZE, SYSTEM_NO_ACCESS);
    system_on_next_fault(report_and_hang);
}

static void announce(void) {
    process_send(boss, 0);
}

static void waiter_takes_over_from_a_dead_uploader(void) {
    process uploader = holder((order){.prepare = hang_in_the_upload}, 0), waiters[2];
    CHECK_EQ(visit((order){.lacks_data = true, .timeout_ns = MILLISECOND}), TENON_ERR_TIMEOUT);
    for (int i = 0; i < 2; i++) {
        waiters[i] = holder((order){.prepare = announce}, 0);
        process_await_sleep(waiters[i]);
    }
    process_kill(uploader);
    CHECK_EQ(process_receive(waiters[0]) + process_receive(waiters[1]), UPLOADED + ATTACHED);
    dismiss(waiters[0]);
    dismiss(waiters[1]);
}

static void any_holder_that_runs_answers(void) {
    process first = holder(WITH_DATA, UPLOADED), second = holder(WITH_DATA, ATTACHED);
    process_stop(first);
    CHECK_EQ(visit(WITHOUT_DATA), ATTACHED);
    process_stop(second);
    CHECK_EQ(visit((order){.lacks_data = true, .timeout_ns = MILLISECOND}), TENON_ERR_TIMEOUT);
    CHECK_EQ(visit((order){.timeout_ns = MILLISECOND}), UPLOADED);
    process waiter = holder((order){.lacks_data = true, .prepare = announce}, 0);
    process_await_sleep(waiter);
    process_resume(first);
    CHECK_EQ(process_receive(waiter), ATTACHED);
    process_kill(second);
    dismiss(first);
    dismiss(waiter);
}

static void another_length_or_place_is_another_table(void) {
    process first = holder((order){.by_key = true}, UPLOADED);
    CHECK_EQ(visit((order){.by_key = true, .lacks_data = true}), ATTACHED);
    CHECK_EQ(visit((order){.by_key = true, .lacks_data = true, .size = SIZE - 1}),
             TENON_ERR_NOT_FOUND);
    CHECK_EQ(visit((order){.by_key = true, .size = SIZE - 1}), UPLOADED);
    CHECK_EQ(visit(WITHOUT_DATA), TENON_ERR_NOT_FOUND);
    if (place != HOST) {
        place = HOST;
        CHECK_EQ(visit((order){.by_key = true, .lacks_data = true}), TENON_ERR_NOT_FOUND);
        place = 0;
    }
    dismiss(first);
}

/* Kills land before, during and after uploads and handovers, and some leave no holder. */
static void random_kills_leave_one_copy_and_then_none(void) {
    enum { COUNT = 3 };
    uint64_t seed = 19;
    process workers[COUNT];
    for (int i = 0; i < COUNT; i++)
        workers[i] = start(WITH_DATA);
    for (uint64_t kills = process_kill_count(60); kills > 0; kills--) {
        process_sleep_ns(check_random(&seed) % (2 * MILLISECOND));
        uint64_t victims = 1 + check_random(&seed) % ((1 << COUNT) - 1), outcome, uploads = 0;
        for (int i = 0; i < COUNT; i++) {
            if (victims >> i & 1) {
                process_kill(workers[i]);
                workers[i] = start(WITH_DATA);
            }
        }
        if (kills % 10 != 1)
            continue;
        for (int i = 0; i < COUNT; i++) {
            outcome = process_receive(workers[i]);
            CHECK(outcome == UPLOADED || outcome == ATTACHED);
            uploads += outcome == UPLOADED;
        }
        CHECK(uploads <= 1);
        CHECK_EQ(visit(WITHOUT_DATA), ATTACHED);
        for (int i = 0; i < COUNT; i++)
            process_kill(workers[i]);
        CHECK_EQ(visit(WITHOUT_DATA), TENON_ERR_NOT_FOUND);
        for (int i = 0; i < COUNT && kills > 1; i++)
            workers[i] = start(WITH_DATA);
    }
}

static void share_only_when_asked(void) {
    tenon_device *device = open_place();
    tenon_table *found, *own = acquire(device, content, SIZE, NULL);
    tenon_table_desc *across = DESC(.flags = ACROSS, .digest = &digest);
    CHECK_STATUS(tenon_table_acquire(device, NULL, SIZE, across, &found), TENON_ERR_NOT_FOUND);
    CHECK_OK(tenon_table_release(own));
    uint64_t threads = system_thread_count();
    tenon_table *shared = acquire(device, content, SIZE, DESC(.flags = ACROSS));
    tenon_table *second = acquire(device, content, SIZE - 1, DESC(.flags = ACROSS));
    CHECK(place != HOST || check_is_instrumented() || system_thread_count() == threads + 1);
    own = acquire(device, content, SIZE, NULL);
    CHECK_OK(tenon_table_find(device, &digest, SIZE, &found));
    CHECK(pointer_of(own) == pointer_of(shared) && pointer_of(found) == pointer_of(shared));
    release_all((tenon_table *[]){own, found, shared, second}, 4);
    AWAIT(place != HOST || check_is_instrumented() || system_thread_count() == threads);
    CHECK_STATUS(tenon_table_acquire(device, NULL, SIZE, across, &found), TENON_ERR_NOT_FOUND);
    CHECK_OK(tenon_device_release(device));
}

static void shared_table_serves_the_whole_process_and_a_private_one_no_other(void) {
    check_in_child(share_only_when_asked);
}

static void read_the_inherited_table(process parent, void *table) {
    process_send(parent, 0);
    process_receive(parent);
    CHECK(memcmp(pointer_of(table), content, SIZE) == 0);
    CHECK_OK(tenon_table_release(table));
}

static void forked_child_reads_a_host_table_but_keeps_no_name(void) {
    place = HOST;
    choose_content();
    tenon_device *device = open_place();
    tenon_table *table = acquire(device, content, SIZE, DESC(.flags = ACROSS));
    process child = process_spawn(read_the_inherited_table, table);
    process_receive(child);
    CHECK_OK(tenon_table_release(table));
    tenon_table_desc *across = DESC(.flags = ACROSS, .digest = &digest);
    CHECK_STATUS(tenon_table_acquire(device, NULL, SIZE, across, &table), TENON_ERR_NOT_FOUND);
    dismiss(child);
    CHECK_OK(tenon_device_release(device));
}

int main(void) {
    RUN_IN_EACH_PLACE(racing_processes_make_one_upload);
    RUN_IN_EACH_PLACE(table_passes_from_holder_to_holder_and_ends_with_the_last);
    if (check_only_if(!check_is_under_valgrind(), "valgrind reports the uploader's planned fault"))
        RUN_IN_EACH_PLACE(waiter_takes_over_from_a_dead_uploader);
    RUN_IN_EACH_PLACE(any_holder_that_runs_answers);
    RUN_IN_EACH_PLACE(another_length_or_place_is_another_table);
    RUN_IN_EACH_PLACE(random_kills_leave_one_copy_and_then_none);
    RUN_IN_EACH_PLACE(shared_table_serves_the_whole_process_and_a_private_one_no_other);
    RUN(forked_child_reads_a_host_table_but_keeps_no_name);
    return check_finish();
}
