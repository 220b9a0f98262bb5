/* Either side of a copy is killed or stopped. Rank 0 copies to or from rank 1. Rank 2 is well. */
#include "copies.h"

#define SIZE (8 * GRANULE)

enum { DONE, MOVING /* and the flags after it, one for each rank */ };
enum { READ, WRITE };

static bool is_write(const rank *me) {
    return *(int *)me->argument == WRITE;
}

static void run_both_ways(ranks_mode mode, void (*body)(rank *me)) {
    ranks_run(3, mode, body, &(int){READ});
    ranks_run(3, mode, body, &(int){WRITE});
}

/* Rank 0 starts a long copy and returns its transfer. Every rank returns once bytes arrive. */
static tenon_transfer *begin(rank *me, member m, uint64_t timeout) {
    tenon_transfer *transfer = NULL;
    if (me->index == 0)
        check_round_trip(m.fabric, slice_of(m, 1) + SIZE / 2);
    rank_barrier(me);
    memset(m.mine, me->index + 1, SIZE);
    rank_barrier(me);
    uint32_t to = is_write(me) ? 1 : 0, from = 1 - to;
    // On a loaded machine a short deadline may pass before the first byte.
    for (;; timeout *= 2) {
        if (me->index == 0)
            transfer = endless_copy(m.fabric, slice_of(m, to), slice_of(m, from), SIZE, timeout);
        if (rank_broadcast(me, to, me->index == to && byte_comes(m.mine, from + 1, timeout / 2)))
            break;
        CHECK(timeout < LATENESS / 2);
        CHECK(me->index != 0 || finish(transfer) != TENON_OK);
    }
    // No rank may be stopped or killed while it is still in the broadcast.
    rank_signal(me, MOVING + me->index);
    for (uint32_t other = 0; other < me->count; other++)
        rank_await(me, MOVING + other);
    return transfer;
}

static void owner_killed(rank *me) {
    member m = member_join(me, SIZE);
    tenon_transfer *transfer = begin(me, m, LONG_TIMEOUT);
    if (me->index == 0) {
        uint64_t start = process_now_ns();
        rank_kill(me, 1);
        CHECK_STATUS(finish(transfer), TENON_ERR_PEER_LOST);
        CHECK_MESSAGE("rank 1");
        if (is_write(me))
            CHECK_MESSAGE("not confirmed");
        CHECK(process_now_ns() - start < LATENESS);
        check_left_alone(m.mine, SIZE);
        CHECK_EQ(rank_reach(m.fabric, 1) & TENON_REACH_ALIVE, 0);
        CHECK_STATUS(copy(m.fabric, slice_of(m, 1), "x", 1), TENON_ERR_PEER_LOST);
        check_round_trip(m.fabric, slice_of(m, 2));
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    member_leave(me, m);
}

static void killing_the_owner_ends_the_transfer_early(void) {
    run_both_ways(RANKS_NETWORK, owner_killed);
}

static void owner_stopped(rank *me) {
    member m = member_join(me, SIZE);
    tenon_transfer *transfer = begin(me, m, TENON_TEST_SLOWDOWN * 2 * SHORT);
    if (me->index == 0) {
        uint64_t start = process_now_ns();
        rank_stop(me, 1);
        check_round_trip(m.fabric, slice_of(m, 2));
        tenon_status status = finish(transfer);
        // A stopped rank's adapter goes on confirming writes, so none need be left in doubt.
        bool is_in_doubt = is_write(me) && !(ranks_use_rdma() && status == TENON_ERR_TIMEOUT);
        CHECK_STATUS(status, is_in_doubt ? TENON_ERR_OUTCOME_UNKNOWN : TENON_ERR_TIMEOUT);
        CHECK_MESSAGE("rank 1");
        CHECK(process_now_ns() - start < 2 * SHORT + LATENESS);
        CHECK_EQ(rank_reach(m.fabric, 1) & TENON_REACH_ALIVE, 0);

        // Bytes of the failed transfer must not land later, in local memory or on top of a newer
        // write.
        rank_resume(me, 1);
        memset(m.mine, 0x77, SIZE);
        CHECK_OK(copy(m.fabric, slice_of(m, 1), m.mine, SIZE));
        CHECK(rank_reach(m.fabric, 1) & TENON_REACH_ALIVE);
        process_sleep_ns(100 * MILLISECOND);
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    CHECK(me->index == 2 || is_all(m.mine, SIZE, 0x77));
    member_leave(me, m);
}

static void stopping_the_owner_fails_the_transfer_at_its_deadline(void) {
    run_both_ways(RANKS_NETWORK, owner_stopped);
}

static void initiator_killed(rank *me) {
    member m = member_join(me, SIZE);
    begin(me, m, LONG_TIMEOUT);
    if (me->index == 2) {
        rank_kill(me, 0);
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    CHECK(me->index != 0);
    if (me->index == 1) {
        check_round_trip(m.fabric, slice_of(m, 2));
        CHECK_OK(tenon_slice_release(m.slice));
        m.slice = rank_alloc(m.fabric, TENON_SEGMENT_HOST, SIZE);
    }
    rank_exchange(me, m.fabric, &m.slice, 1);
    if (me->index == 2)
        check_round_trip(m.fabric, slice_of(m, 1) + SIZE);
    member_leave(me, m);
}

static void killing_the_initiator_leaves_the_owner_working(void) {
    run_both_ways(RANKS_SAME_HOST, initiator_killed);
    run_both_ways(RANKS_NETWORK, initiator_killed);
}

static void initiator_stopped(rank *me) {
    member m = member_join(me, SIZE + GRANULE);
    tenon_transfer *transfer = begin(me, m, SHORT);
    if (me->index == 2) {
        rank_stop(me, 0);
        check_round_trip(m.fabric, slice_of(m, 1) + SIZE);
        process_sleep_ns(SHORT);
        rank_resume(me, 0);
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    if (me->index == 0) {
        tenon_status status = finish(transfer);
        bool may_be_unknown = is_write(me) && me->mode == RANKS_NETWORK;
        CHECK(status == TENON_ERR_TIMEOUT ||
              (may_be_unknown && status == TENON_ERR_OUTCOME_UNKNOWN));
        check_round_trip(m.fabric, slice_of(m, 1));
    }
    member_leave(me, m);
}

static void a_stopped_initiator_holds_up_no_other(void) {
    ranks_run(3, RANKS_SAME_HOST, initiator_stopped, &(int){WRITE});
    run_both_ways(RANKS_NETWORK, initiator_stopped);
}

static void never_connected(rank *me) {
    member m = member_join(me, GRANULE);
    if (me->index == 0) {
        rank_stop(me, 1);
        CHECK_STATUS(tenon_fabric_copy(m.fabric, slice_of(m, 1), "x", 1, WITHIN(SHORT), NULL),
                     TENON_ERR_TIMEOUT);
        rank_resume(me, 1);
        CHECK(holds(m.fabric, slice_of(m, 1), "", 1));
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    member_leave(me, m);
}

static void a_write_that_was_never_sent_has_a_known_outcome(void) {
    ranks_run(2, RANKS_NETWORK, never_connected, NULL);
}

static void stale_after_a_timeout(rank *me) {
    tenon_fabric *fabric = rank_open(me, NULL);
    uint64_t stale[TENON_FABRIC_BLOB_SIZE / 8];
    CHECK_OK(tenon_fabric_export(fabric, stale, sizeof stale));
    for (size_t i = 0; i < sizeof stale / 8; i++)
        stale[i] = rank_broadcast(me, 1, stale[i]);
    CHECK_OK(tenon_fabric_release(fabric));
    member m = member_join(me, GRANULE);
    rank_signal(me, MOVING + me->index);
    if (me->index == 0) {
        rank_await(me, MOVING + 1);
        rank_stop(me, 1);
        CHECK_STATUS(tenon_fabric_ping(m.fabric, 1, SHORT), TENON_ERR_TIMEOUT);
        rank_resume(me, 1);
        CHECK_STATUS(tenon_fabric_import(m.fabric, stale, sizeof stale, 1, NULL),
                     TENON_ERR_MISMATCH);
        CHECK_MESSAGE("stale");
        check_round_trip(m.fabric, slice_of(m, 1));
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    member_leave(me, m);
}

static void a_timeout_lets_no_stale_blob_replace_a_rank(void) {
    ranks_run(2, RANKS_NETWORK, stale_after_a_timeout, NULL);
}

static void await_death(tenon_fabric *fabric, uint32_t victim) {
    for (uint64_t start = process_now_ns(); rank_reach(fabric, victim) & TENON_REACH_ALIVE;) {
        tenon_fabric_ping(fabric, victim, LONG_TIMEOUT);
        CHECK(process_now_ns() - start < LONG_TIMEOUT);
    }
}

static void mixed_batch(rank *me) {
    member m = member_join(me, GRANULE);
    if (me->index == 0) {
        uint8_t *faulty = slice_of(m, 1), *healthy = slice_of(m, 2);
        memcpy(m.mine, "relayed", 8);
        CHECK_OK(copy(m.fabric, healthy + 64, m.mine, 8));
        check_round_trip(m.fabric, faulty);
        for (int killed = 0; killed < 2; killed++) {
            uint8_t *there = healthy + 16 * killed, *here = m.mine + 16 + 16 * killed;
            tenon_copy_item items[] = {{faulty, "lost", 5},
                                       {faulty + 8, healthy + 64, 8},
                                       {there, "written", 8},
                                       {there + 8, healthy + 64, 8},
                                       {here, "local", 6}};
            tenon_status expected = TENON_ERR_PEER_LOST;
            if (killed) {
                rank_kill(me, 1);
                await_death(m.fabric, 1);
            } else {
                rank_stop(me, 1);
                // A copy to mapped memory works even while its owner is stopped.
                expected = me->mode == RANKS_NETWORK ? TENON_ERR_OUTCOME_UNKNOWN : TENON_OK;
            }
            CHECK_STATUS(tenon_fabric_copy_batch(m.fabric, items, 5, WITHIN(3 * SHORT), NULL),
                         expected);
            CHECK(holds(m.fabric, there, "written\0relayed", 16));
            CHECK(memcmp(here, "local", 6) == 0);
        }
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    member_leave(me, m);
}

static void a_batch_completes_for_the_healthy_ranks(void) {
    ranks_run_each_mode(3, mixed_batch, NULL);
}

static void mapped_owner_killed(rank *me) {
    member m = member_join(me, SIZE);
    tenon_transfer *transfer = begin(me, m, LONG_TIMEOUT);
    if (me->index == 0) {
        uint64_t start = process_now_ns();
        rank_kill(me, 1);
        CHECK_STATUS(finish(transfer), TENON_ERR_PEER_LOST);
        CHECK_MESSAGE("rank 1");
        CHECK(process_now_ns() - start < LATENESS);
        check_round_trip(m.fabric, slice_of(m, 2));
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    member_leave(me, m);
}

static void a_long_direct_copy_notices_its_owners_death(void) {
    run_both_ways(RANKS_SAME_HOST, mapped_owner_killed);
}

int main(void) {
    RUN(killing_the_owner_ends_the_transfer_early);
    RUN(a_long_direct_copy_notices_its_owners_death);
    RUN(stopping_the_owner_fails_the_transfer_at_its_deadline);
    RUN(killing_the_initiator_leaves_the_owner_working);
    RUN(a_stopped_initiator_holds_up_no_other);
    RUN(a_write_that_was_never_sent_has_a_known_outcome);
    RUN(a_batch_completes_for_the_healthy_ranks);
    RUN(a_timeout_lets_no_stale_blob_replace_a_rank);
    return check_finish();
}
