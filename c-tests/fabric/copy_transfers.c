/* Transfers: polled, waited on, queued, cancelled, and outliving what made them. */
#include <dirent.h>
#include <pthread.h>

#include "copies.h"

static int thread_count(void) {
    DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(tasks));)
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static void start_many_transfers(rank *me) {
    enum { COUNT = 200, SIZE = 10000 };
    member m = member_join(me, GRANULE);
    uint8_t *sent = scrambled(COUNT * SIZE, me->index), *theirs = slice_of(m, rank_next(me));
    int threads = thread_count();
    tenon_transfer *transfers[COUNT];
    for (int i = 0; i < COUNT; i++)
        CHECK_OK(tenon_fabric_copy(m.fabric, theirs + i * SIZE, sent + i * SIZE, SIZE, NULL,
                                   &transfers[i]));
    for (uint32_t done = 0; !done; process_sleep_ns(100 * MICROSECOND))
        CHECK_OK(tenon_transfer_query(transfers[COUNT - 1], &done));
    for (int i = 0; i < COUNT; i++) {
        CHECK_OK(tenon_transfer_wait(transfers[i], TENON_WAIT_FOREVER));
        CHECK_OK(tenon_transfer_wait(transfers[i], 0));
        CHECK_OK(tenon_transfer_release(transfers[i]));
    }
    CHECK(thread_count() - threads <= (me->mode == RANKS_NETWORK));
    rank_barrier(me);
    scramble(sent, COUNT * SIZE, rank_next(me));
    CHECK(memcmp(m.mine, sent, COUNT * SIZE) == 0);
    free(sent);
    member_leave(me, m);
}

static void small_transfers_take_no_thread_each(void) {
    ranks_run_each_mode(2, start_many_transfers, NULL);
}

static void *wait_until_released(void *transfer) {
    CHECK_STATUS(tenon_transfer_wait(transfer, TENON_WAIT_FOREVER), TENON_ERR_INVALID_HANDLE);
    return NULL;
}

static void released_early(rank *me) {
    const uint64_t size = 4 * GRANULE;
    member m = member_join(me, size);
    memset(m.mine, 1, size);
    rank_barrier(me);
    if (me->index == 0) {
        uint8_t *local = filled(size, 0);
        tenon_transfer *transfer =
            endless_copy(m.fabric, local, slice_of(m, 1), size, LONG_TIMEOUT);
        pthread_t waiter;
        CHECK(pthread_create(&waiter, NULL, wait_until_released, transfer) == 0);
        await_byte(local, 1);
        uint32_t done = 1;
        CHECK_STATUS(tenon_transfer_wait(transfer, MILLISECOND), TENON_ERR_TIMEOUT);
        CHECK_OK(tenon_transfer_query(transfer, &done));
        CHECK_EQ(done, 0);

        uint64_t start = process_now_ns();
        CHECK_OK(tenon_transfer_release(transfer));
        CHECK(process_now_ns() - start < LATENESS);
        check_left_alone(local, size);
        CHECK(pthread_join(waiter, NULL) == 0);
        check_round_trip(m.fabric, slice_of(m, 1));
        free(local);
    }
    member_leave(me, m);
}

static void a_release_cancels_and_leaves_local_memory_alone(void) {
    ranks_run_each_mode(2, released_early, NULL);
}

static void count_lost_transfers(void *count, tenon_log_level level, const char *message) {
    (void)level;
    *(int *)count += strstr(message, "a transfer was") != NULL;
}

static void released_unseen(rank *me) {
    member m = member_join(me, GRANULE);
    if (me->index == 0) {
        uint8_t *local = filled(GRANULE, 0), *theirs = slice_of(m, 1);
        int count = 0;
        CHECK_OK(tenon_set_log_callback(count_lost_transfers, &count, NULL));
        CHECK_STATUS(finish(endless_copy(m.fabric, local, theirs, GRANULE, 1)), TENON_ERR_TIMEOUT);
        CHECK_EQ(count, 0);
        tenon_transfer *failed = endless_copy(m.fabric, local, theirs, GRANULE, 1);
        size_t index;
        CHECK_OK(tenon_transfer_wait_any(&failed, 1, LONG_TIMEOUT, &index));
        CHECK_STATUS(tenon_transfer_release(failed), TENON_ERR_TIMEOUT);
        CHECK_MESSAGE("failure unseen");
        CHECK_STATUS(tenon_transfer_release(failed), TENON_ERR_INVALID_HANDLE);
        CHECK_EQ(count, 1);
        CHECK_OK(
            tenon_transfer_release(endless_copy(m.fabric, local, theirs, GRANULE, LONG_TIMEOUT)));
        CHECK_EQ(count, 2);
        CHECK_OK(tenon_set_log_callback(NULL, NULL, NULL));
        free(local);
    }
    member_leave(me, m);
}

static void a_release_gives_a_failure_that_nobody_has_seen(void) {
    ranks_run(2, RANKS_SAME_HOST, released_unseen, NULL);
}

static void beside_a_cancelled_one(rank *me) {
    const uint64_t size = 4 * GRANULE;
    member m = member_join(me, 2 * size);
    if (me->index == 0) {
        uint8_t *theirs = slice_of(m, 1), *local = filled(size, 1);
        for (uint64_t round = 0; round < 5; round++) {
            uint8_t *sent = scrambled(size, round);
            tenon_transfer *cancelled = endless_copy(m.fabric, local, theirs, size, LONG_TIMEOUT);
            tenon_transfer *other = repeat_copy(
                m.fabric, (tenon_copy_item){theirs + size, sent, size}, 4, LONG_TIMEOUT);
            process_sleep_ns(round * MILLISECOND);
            CHECK_OK(tenon_transfer_release(cancelled));
            CHECK_OK(finish(other));
            CHECK(holds(m.fabric, theirs + size, sent, size));
            free(sent);
        }
        free(local);
    }
    member_leave(me, m);
}

static void cancelling_one_transfer_spares_the_others(void) {
    ranks_run_each_mode(2, beside_a_cancelled_one, NULL);
}

static void too_long(rank *me) {
    member m = member_join(me, 4 * GRANULE);
    if (me->index == 0) {
        uint8_t *local = filled(4 * GRANULE, 1);
        uint64_t start = process_now_ns();
        CHECK_STATUS(finish(endless_copy(m.fabric, local, slice_of(m, 1), 4 * GRANULE, SHORT)),
                     TENON_ERR_TIMEOUT);
        CHECK(process_now_ns() - start >= SHORT && process_now_ns() - start < SHORT + LATENESS);
        check_left_alone(local, 4 * GRANULE);
        check_round_trip(m.fabric, slice_of(m, 1));
        free(local);
    }
    member_leave(me, m);
}

static void the_deadline_ends_a_copy_that_is_moving(void) {
    ranks_run_each_mode(2, too_long, NULL);
}

static void queued(rank *me) {
    enum { STUCK = 100, DONE = 0 };
    member m = member_join(me, GRANULE);
    if (me->index == 0) {
        rank_stop(me, 1);
        static uint8_t found[STUCK];
        tenon_transfer *stuck[STUCK], *late, *cancelled, *healthy;
        for (int i = 0; i < STUCK; i++)
            CHECK_OK(tenon_fabric_copy(m.fabric, found + i, slice_of(m, 1) + 8, 1,
                                       WITHIN(LONG_TIMEOUT), &stuck[i]));
        CHECK_OK(tenon_fabric_copy(m.fabric, slice_of(m, 1), "x", 1, NULL, &cancelled));
        CHECK_OK(tenon_fabric_copy(m.fabric, slice_of(m, 1), "x", 1, WITHIN(SHORT / 5), &late));
        CHECK_OK(tenon_fabric_copy(m.fabric, slice_of(m, 2), "x", 1, NULL, &healthy));
        CHECK_OK(finish(healthy));
        CHECK_OK(tenon_transfer_release(cancelled));
        CHECK_STATUS(finish(late), TENON_ERR_TIMEOUT);
        rank_resume(me, 1);
        for (int i = 0; i < STUCK; i++)
            CHECK_OK(finish(stuck[i]));
        CHECK(holds(m.fabric, slice_of(m, 1), "", 1));
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    member_leave(me, m);
}

static void transfers_queued_for_a_stopped_rank_hold_up_no_other(void) {
    ranks_run(3, RANKS_NETWORK, queued, NULL);
}

static void outliving(rank *me) {
    int threads = thread_count();
    tenon_fabric *fabric = rank_open(me, NULL);
    tenon_slice *slice = me->index == 1 ? rank_alloc(fabric, TENON_SEGMENT_HOST, GRANULE) : NULL;
    rank_exchange(me, fabric, &slice, slice ? 1 : 0);
    uint8_t *sent = scrambled(GRANULE, 1), *there = rank_window(fabric, TENON_SEGMENT_HOST, 1);
    if (me->index == 0) {
        tenon_transfer *transfer =
            repeat_copy(fabric, (tenon_copy_item){there, sent, GRANULE}, 20, LONG_TIMEOUT);
        CHECK_STATUS(tenon_fabric_unreserve(fabric), TENON_ERR_INVALID_STATE);
        CHECK_OK(tenon_fabric_release(fabric));
        CHECK_OK(finish(transfer));
    }
    rank_barrier(me);
    if (me->index == 1) {
        CHECK(memcmp(there, sent, GRANULE) == 0);
        CHECK_OK(tenon_slice_release(slice));
        CHECK_OK(tenon_fabric_release(fabric));
    }
    free(sent);
    // A joined thread stays listed for a moment. A sanitizer may have added one of its own.
    for (uint64_t start = process_now_ns(); thread_count() > threads + check_is_instrumented();)
        CHECK(process_now_ns() - start < LATENESS);
}

static void a_transfer_outlives_its_fabric(void) {
    ranks_run_each_mode(2, outliving, NULL);
}

static void release_transfer(void *transfer) {
    CHECK_OK(tenon_transfer_release(*(tenon_transfer **)transfer));
    *(tenon_transfer **)transfer = NULL;
}

static void source_released(rank *me) {
    member m = member_join(me, GRANULE);
    uint8_t *sent = scrambled(GRANULE, 1);
    if (me->index == 0) {
        tenon_transfer *transfer;
        tenon_slice *source;
        tenon_slice_desc desc = {sizeof desc, .user_data = &transfer, .destroy = release_transfer};
        CHECK_OK(tenon_slice_alloc(m.fabric, TENON_SEGMENT_HOST, GRANULE, &desc, &source));
        uint8_t *from = memcpy(rank_slice_address(source), sent, GRANULE);
        tenon_copy_item item = {slice_of(m, 1), from, GRANULE};
        transfer = repeat_copy(m.fabric, item, me->mode == RANKS_NETWORK ? 20 : 140, LONG_TIMEOUT);
        CHECK_OK(tenon_slice_release(source));
        CHECK_OK(tenon_fabric_unmap(m.fabric));
        CHECK(transfer != NULL);
        CHECK_OK(tenon_transfer_wait(transfer, LONG_TIMEOUT));
        CHECK(transfer == NULL);
    }
    rank_barrier(me);
    CHECK(me->index == 0 || memcmp(m.mine, sent, GRANULE) == 0);
    free(sent);
    member_leave(me, m);
}

static void a_transfer_keeps_the_slices_that_it_uses(void) {
    ranks_run_each_mode(2, source_released, NULL);
}

typedef struct caller {
    pthread_t thread;
    tenon_fabric *fabric;
    uint8_t *target;
} caller;

static void *copy_often(void *argument) {
    caller *c = argument;
    for (int i = 0; i < 50; i++)
        check_round_trip(c->fabric, c->target);
    return NULL;
}

static void copy_on_many_threads(rank *me) {
    member m = member_join(me, GRANULE);
    caller callers[6];
    for (uint32_t i = 0; i < 6; i++) {
        callers[i].fabric = m.fabric;
        callers[i].target = slice_of(m, i % 3) + (me->index * 6 + i) * 1000;
        CHECK(pthread_create(&callers[i].thread, NULL, copy_often, &callers[i]) == 0);
    }
    for (int i = 0; i < 6; i++)
        CHECK(pthread_join(callers[i].thread, NULL) == 0);
    member_leave(me, m);
}

static void blocking_copies_run_on_many_threads(void) {
    ranks_run_each_mode(3, copy_on_many_threads, NULL);
}

static void *copy_until_released(void *argument) {
    caller *c = argument;
    CHECK_STATUS(tenon_fabric_copy(c->fabric, &(char){0}, c->target, 1, WITHIN(LONG_TIMEOUT), NULL),
                 TENON_ERR_INVALID_HANDLE);
    return NULL;
}

static void fabric_released(rank *me) {
    enum { DONE };
    member m = member_join(me, GRANULE);
    if (me->index == 0) {
        rank_stop(me, 1);
        caller c = {.fabric = m.fabric, .target = slice_of(m, 1)};
        CHECK(pthread_create(&c.thread, NULL, copy_until_released, &c) == 0);
        process_sleep_ns(50 * MILLISECOND);
        CHECK_OK(tenon_fabric_release(m.fabric));
        m.fabric = NULL;
        CHECK(pthread_join(c.thread, NULL) == 0);
        rank_resume(me, 1);
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    member_leave(me, m);
}

static void releasing_the_fabric_ends_a_blocking_copy(void) {
    ranks_run(2, RANKS_NETWORK, fabric_released, NULL);
}

static member inherited;
static tenon_transfer *inherited_transfer;

static void use_what_was_inherited(void) {
    uint32_t done;
    CHECK_STATUS(copy(inherited.fabric, inherited.mine, "x", 1), TENON_ERR_INVALID_STATE);
    CHECK_STATUS(tenon_transfer_query(inherited_transfer, &done), TENON_ERR_INVALID_STATE);
    CHECK_STATUS(tenon_transfer_wait(inherited_transfer, LONG_TIMEOUT), TENON_ERR_INVALID_STATE);
    CHECK_OK(tenon_transfer_release(inherited_transfer));
    CHECK_OK(tenon_slice_release(inherited.slice));
    CHECK_OK(tenon_fabric_release(inherited.fabric));
}

static void forking(rank *me) {
    member m = inherited = member_join(me, GRANULE);
    if (me->index == 0) {
        tenon_copy_item item = {slice_of(m, 1), m.mine, GRANULE};
        inherited_transfer = repeat_copy(m.fabric, item, 50, LONG_TIMEOUT);
        check_in_child(use_what_was_inherited);
        CHECK_OK(finish(inherited_transfer));
    }
    rank_barrier(me);
    check_round_trip(m.fabric, slice_of(m, rank_next(me)));
    member_leave(me, m);
}

static void a_forked_child_can_only_release_a_transfer(void) {
    ranks_run_each_mode(2, forking, NULL);
}

int main(void) {
    RUN(small_transfers_take_no_thread_each);
    RUN(a_release_cancels_and_leaves_local_memory_alone);
    RUN(a_release_gives_a_failure_that_nobody_has_seen);
    RUN(cancelling_one_transfer_spares_the_others);
    RUN(the_deadline_ends_a_copy_that_is_moving);
    RUN(transfers_queued_for_a_stopped_rank_hold_up_no_other);
    RUN(a_transfer_outlives_its_fabric);
    RUN(a_transfer_keeps_the_slices_that_it_uses);
    RUN(blocking_copies_run_on_many_threads);
    RUN(releasing_the_fabric_ends_a_blocking_copy);
    RUN(a_forked_child_can_only_release_a_transfer);
    return check_finish();
}
