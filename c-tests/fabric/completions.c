/* Waiting for any of many transfers, completion queues, and ranks that stall some of them. */
#include <poll.h>
#include <pthread.h>

#include "copies.h"

static bool is_readable(tenon_os_handle handle, int timeout_ms) {
    return poll(&(struct pollfd){.fd = (int)handle, .events = POLLIN}, 1, timeout_ms) == 1;
}

enum { COUNT = 1000, SMALL = 8, LARGE = 100000 };

/* Every twentieth is too large to end in its call. */
static tenon_transfer *start(member m, const uint8_t *bytes, size_t index) {
    tenon_transfer *transfer;
    uint64_t size = index % 20 ? SMALL : LARGE;
    uint8_t *to = slice_of(m, 1) + (index % 20 ? index * SMALL : (1 + index / 20) * LARGE);
    CHECK_OK(tenon_fabric_copy(m.fabric, to, bytes, size, NULL, &transfer));
    return transfer;
}

/* Reads 16 GiB, which outlasts what the tests do meanwhile. */
static tenon_transfer *start_long(member m, uint8_t *to) {
    return repeat_copy(m.fabric, (tenon_copy_item){to, slice_of(m, 1), GRANULE}, 8192,
                       LONG_TIMEOUT);
}

static void check_ended_and_release(tenon_transfer **transfer) {
    CHECK(*transfer);
    CHECK_OK(tenon_transfer_wait(*transfer, 0));
    CHECK_OK(tenon_transfer_release(*transfer));
    CHECK_STATUS(tenon_transfer_wait(*transfer, 0), TENON_ERR_INVALID_HANDLE);
    CHECK_STATUS(tenon_transfer_release(*transfer), TENON_ERR_INVALID_HANDLE);
    *transfer = NULL;
}

static void collect_in_three_ways(rank *me) {
    member m = member_join(me, 4 * GRANULE);
    if (me->index == 0) {
        uint8_t *bytes = scrambled(LARGE, 1);
        tenon_transfer *transfers[COUNT];
        size_t index, count;
        for (size_t i = 0; i < COUNT; i++)
            transfers[i] = start(m, bytes, i);
        for (size_t i = 0; i < COUNT; i++) {
            CHECK_OK(tenon_transfer_wait_any(transfers, COUNT, LONG_TIMEOUT, &index));
            check_ended_and_release(&transfers[index]);
        }
        CHECK_STATUS(tenon_transfer_wait_any(transfers, COUNT, 0, &index),
                     TENON_ERR_INVALID_ARGUMENT);

        tenon_completion_queue *queue;
        CHECK_OK(tenon_completion_queue_create(&queue));
        tenon_os_handle handle = -1;
        for (int is_loop = 0; is_loop < 2; is_loop++) {
            for (size_t i = 0; i < COUNT; i++)
                CHECK_OK(tenon_completion_queue_add(queue, transfers[i] = start(m, bytes, i), i));
            if (is_loop)
                CHECK_OK(tenon_completion_queue_get_os_handle(queue, 0, &handle));
            for (size_t left = COUNT; left > 0; left -= count) {
                uint64_t ids[7];
                CHECK(!is_loop || is_readable(handle, LONG_TIMEOUT / MILLISECOND));
                CHECK_OK(tenon_completion_queue_collect(queue, is_loop ? 0 : LONG_TIMEOUT, ids, 7,
                                                        &count));
                CHECK(count > 0);
                for (size_t i = 0; i < count; i++)
                    check_ended_and_release(&transfers[ids[i]]);
            }
        }
        CHECK(!is_readable(handle, 0));
        CHECK_OK(tenon_completion_queue_release(queue));
        CHECK(holds(m.fabric, slice_of(m, 1) + LARGE, bytes, LARGE));
        free(bytes);
    }
    member_leave(me, m);
}

static void each_transfer_is_reported_once(void) {
    ranks_run_each_mode(2, collect_in_three_ways, NULL);
}

static void *collect_until_released(void *queue) {
    CHECK_STATUS(
        tenon_completion_queue_collect(queue, TENON_WAIT_FOREVER, &(uint64_t){0}, 1, &(size_t){0}),
        TENON_ERR_INVALID_HANDLE);
    return NULL;
}

static void release_early(rank *me) {
    member m = member_join(me, GRANULE);
    if (me->index == 0) {
        uint8_t *local = filled(GRANULE, 0);
        tenon_completion_queue *queue;
        uint64_t id = 0;
        size_t count = 1;
        tenon_transfer *transfer = start_long(m, local);
        CHECK_OK(tenon_completion_queue_create(&queue));
        CHECK_OK(tenon_completion_queue_add(queue, transfer, 7));
        CHECK_STATUS(tenon_transfer_wait_any(&transfer, 1, MILLISECOND, &count), TENON_ERR_TIMEOUT);
        CHECK_OK(tenon_completion_queue_collect(queue, MILLISECOND, &id, 1, &count));
        CHECK_EQ(count, 0);
        CHECK_OK(tenon_transfer_release(transfer));
        CHECK_OK(tenon_completion_queue_collect(queue, LONG_TIMEOUT, &id, 1, &count));
        CHECK(count == 1 && id == 7);

        transfer = start_long(m, local);
        CHECK_OK(tenon_completion_queue_add(queue, transfer, 8));
        pthread_t waiter;
        CHECK(pthread_create(&waiter, NULL, collect_until_released, queue) == 0);
        process_sleep_ns(10 * MILLISECOND);
        CHECK_OK(tenon_completion_queue_release(queue));
        CHECK(pthread_join(waiter, NULL) == 0);
        CHECK_OK(tenon_transfer_release(transfer));
        free(local);
    }
    member_leave(me, m);
}

static void a_queue_and_its_transfers_are_released_in_any_order(void) {
    ranks_run_each_mode(2, release_early, NULL);
}

static void release_the_fabric_first(rank *me) {
    member m = member_join(me, GRANULE);
    tenon_transfer *transfer;
    uint8_t *theirs = slice_of(m, 1 - me->index);
    CHECK_OK(tenon_fabric_copy(m.fabric, theirs, "x", 1, NULL, &transfer));
    member_leave(me, m);
    CHECK_EQ(theirs[0], 'x');
    check_ended_and_release(&transfer);
}

static void a_transfer_that_ends_in_its_call_keeps_the_fabric_alive(void) {
    ranks_run(2, RANKS_SAME_HOST, release_the_fabric_first, NULL);
}

static void pass_large_transfers(rank *me) {
    enum { BUSY = 5 };
    member m = member_join(me, 2 * GRANULE);
    if (me->index == 0) {
        tenon_transfer *large[BUSY];
        uint8_t *local = filled((BUSY + 1) * GRANULE, 0);
        for (int i = 0; i < BUSY; i++)
            large[i] = start_long(m, local + (i + 1) * GRANULE);
        CHECK_OK(finish(start(m, local, 500)));
        CHECK_STATUS(tenon_transfer_wait_any(large, BUSY, 0, &(size_t){0}), TENON_ERR_TIMEOUT);
        for (int i = 0; i < BUSY; i++)
            CHECK_OK(tenon_transfer_release(large[i]));
        free(local);
    }
    member_leave(me, m);
}

static void a_small_transfer_does_not_wait_for_large_ones(void) {
    ranks_run_each_mode(2, pass_large_transfers, NULL);
}

/* A relay occupies a thread, and these are more than the workers' usual number. */
static void relay_past_stalled_ranks(rank *me) {
    enum { DONE, FIRST_STALLED = 2, STALLED = 5, EACH = 5, STUCK = STALLED * STALLED * EACH };
    member m = member_join(me, GRANULE);
    if (me->index == 0) {
        tenon_transfer *stuck[STUCK], *late, *healthy;
        for (uint32_t i = 0; i < STALLED; i++)
            rank_stop(me, FIRST_STALLED + i);
        for (uint32_t i = 0; i < STUCK; i++)
            CHECK_OK(tenon_fabric_copy(m.fabric, slice_of(m, FIRST_STALLED + i % STALLED),
                                       slice_of(m, FIRST_STALLED + i / STALLED % STALLED) + 8, 8,
                                       WITHIN(2 * LONG_TIMEOUT), &stuck[i]));
        CHECK_OK(
            tenon_fabric_copy(m.fabric, slice_of(m, 1), slice_of(m, 1) + 8, 8, NULL, &healthy));
        CHECK_OK(finish(healthy));

        // It expires behind the others of its ranks, while nobody calls Tenon.
        uint8_t *stalled = slice_of(m, FIRST_STALLED);
        tenon_completion_queue *queue;
        tenon_os_handle handle;
        CHECK_OK(tenon_completion_queue_create(&queue));
        CHECK_OK(tenon_completion_queue_get_os_handle(queue, 0, &handle));
        CHECK_OK(tenon_fabric_copy(m.fabric, stalled, stalled + 8, 8, WITHIN(SHORT / 10), &late));
        CHECK_OK(tenon_completion_queue_add(queue, late, 0));
        CHECK(is_readable(handle, LATENESS / MILLISECOND));
        CHECK_STATUS(finish(late), TENON_ERR_TIMEOUT);
        CHECK_OK(tenon_completion_queue_release(queue));

        for (uint32_t i = 0; i < STALLED; i++)
            rank_resume(me, FIRST_STALLED + i);
        for (uint32_t i = 0; i < STUCK; i++)
            CHECK_OK(finish(stuck[i]));
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    member_leave(me, m);
}

static void stalled_ranks_hold_up_no_relay_between_others(void) {
    ranks_run(7, RANKS_NETWORK, relay_past_stalled_ranks, NULL);
}

int main(void) {
    RUN(each_transfer_is_reported_once);
    RUN(a_queue_and_its_transfers_are_released_in_any_order);
    RUN(a_transfer_that_ends_in_its_call_keeps_the_fabric_alive);
    RUN(a_small_transfer_does_not_wait_for_large_ones);
    RUN(stalled_ranks_hold_up_no_relay_between_others);
    return check_finish();
}
