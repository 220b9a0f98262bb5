/* Connect and barrier when a caller, a callback or one rank is at fault. */
#include <pthread.h>

#include "collectives.h"

static tenon_fabric *unreserved(const rank *me) {
    tenon_fabric_desc desc = rank_desc(me, NULL);
    tenon_fabric *fabric;
    CHECK_OK(tenon_fabric_create(&desc, &fabric));
    return fabric;
}

static void bad_options_are_refused(void) {
    rank me = {.count = 1};
    tenon_fabric *fabric = unreserved(&me);
    tenon_collective_desc desc = {.struct_size = sizeof desc};
    CHECK_STATUS(tenon_fabric_connect(fabric, NULL), TENON_ERR_INVALID_ARGUMENT);
    CHECK_STATUS(tenon_fabric_connect(fabric, &desc), TENON_ERR_INVALID_ARGUMENT);
    CHECK_MESSAGE("exactly one");
    desc.directory = "";
    CHECK_STATUS(tenon_fabric_barrier(fabric, &desc), TENON_ERR_INVALID_ARGUMENT);
    desc.directory = "/dev/null/meeting";
    CHECK_STATUS(tenon_fabric_barrier(fabric, &desc), TENON_ERR_SYSTEM);
    CHECK_MESSAGE("/dev/null/meeting");
    desc.directory = check_temp_dir();
    desc.allgather = rank_allgather_callback;
    CHECK_STATUS(tenon_fabric_barrier(fabric, &desc), TENON_ERR_INVALID_ARGUMENT);
    desc.allgather = NULL;
    desc.flags = 2;
    CHECK_STATUS(tenon_fabric_barrier(fabric, &desc), TENON_ERR_INVALID_ARGUMENT);
    desc.flags = 0;
    CHECK_OK(tenon_fabric_barrier(fabric, &desc));
    CHECK_OK(tenon_fabric_release(fabric));
    CHECK_STATUS(tenon_fabric_barrier(fabric, &desc), TENON_ERR_INVALID_HANDLE);
}

static void last_rank_forgets_to_reserve(rank *me) {
    tenon_fabric *fabric = unreserved(me);
    if (me->index != 2)
        CHECK_OK(tenon_fabric_reserve(fabric, NULL));
    CHECK_STATUS(CONNECT(me, fabric), TENON_ERR_INVALID_STATE);
    CHECK_MESSAGE("rank 2");
    CHECK_MESSAGE("reserve");
    if (me->index == 2)
        CHECK_OK(tenon_fabric_reserve(fabric, NULL));
    check_connects(me, fabric);
    CHECK_OK(tenon_fabric_release(fabric));
}

static void one_failure_reaches_every_rank(void) {
    run_both_ways(3, RANKS_SAME_HOST, last_rank_forgets_to_reserve);
}

static void last_rank_has_wider_windows(rank *me) {
    tenon_fabric_desc desc = rank_desc(me, NULL);
    desc.host_window_size *= me->index == 2 ? 2 : 1;
    tenon_fabric *fabric = rank_open_with(&desc);
    CHECK_STATUS(CONNECT(me, fabric), TENON_ERR_MISMATCH);
    CHECK_MESSAGE("rank 2");
    CHECK_EQ(rank_fabric_info(fabric).imported_rank_count, 0);
    CHECK_OK(tenon_fabric_release(fabric));
}

static void last_rank_counts_more(rank *me) {
    tenon_fabric_desc desc = rank_desc(me, NULL);
    desc.rank_count += me->index == 2;
    tenon_fabric *fabric = rank_open_with(&desc);
    CHECK_STATUS(CONNECT(me, fabric), TENON_ERR_MISMATCH);
    CHECK_MESSAGE(me->index == 2 ? "counts 3 ranks" : "rank 2: it counts 4 ranks");
    CHECK_OK(tenon_fabric_release(fabric));
}

static void last_rank_has_another_name(rank *me) {
    tenon_fabric_desc desc = rank_desc(me, NULL);
    desc.name = me->index == 2 ? "theirs" : "ours";
    tenon_fabric *fabric = rank_open_with(&desc);
    CHECK_STATUS(BARRIER(me, fabric), TENON_ERR_MISMATCH);
    CHECK_MESSAGE("another name");
    CHECK_OK(tenon_fabric_release(fabric));
}

static void numbered_unlike_the_allgather(rank *me) {
    tenon_fabric_desc desc = rank_desc(me, NULL);
    desc.rank = rank_next(me);
    tenon_fabric *fabric = rank_open_with(&desc);
    CHECK_STATUS(CONNECT(me, fabric), TENON_ERR_MISMATCH);
    CHECK_MESSAGE("put rank 1 in its place");
    CHECK_OK(tenon_fabric_release(fabric));
}

static void different_fabrics_do_not_connect(void) {
    run_both_ways(3, RANKS_SAME_HOST, last_rank_has_wider_windows);
    run_in_directory(3, RANKS_SAME_HOST, last_rank_counts_more);
    ranks_run(3, RANKS_SAME_HOST, last_rank_has_another_name, NULL);
    ranks_run(3, RANKS_SAME_HOST, numbered_unlike_the_allgather, NULL);
}

static void each_in_turn_makes_the_other_call(rank *me) {
    tenon_fabric *fabric = rank_open(me, NULL);
    for (uint32_t odd_one = 0; odd_one < me->count; odd_one++) {
        bool is_odd = me->index == odd_one;
        CHECK_STATUS(is_odd ? BARRIER(me, fabric) : CONNECT(me, fabric), TENON_ERR_MISMATCH);
        char expected[48];
        snprintf(expected, sizeof expected, "rank %u: it is in a barrier", odd_one);
        CHECK_MESSAGE(is_odd ? "this rank is in a barrier" : expected);
    }
    check_connects(me, fabric);
    CHECK_OK(tenon_fabric_release(fabric));
}

static void a_barrier_and_a_connect_do_not_match(void) {
    run_both_ways(3, RANKS_SAME_HOST, each_in_turn_makes_the_other_call);
}

typedef struct faulty {
    rank *me;
    int calls, bad_call;
    tenon_status status; /* of the bad call */
    bool flips;          /* whether the bad call alters the last byte that it delivers */
} faulty;

static tenon_status faulty_allgather(void *user_data, const void *mine, void *all, size_t size) {
    faulty *fault = user_data;
    rank_allgather(fault->me, mine, all, size);
    if (++fault->calls != fault->bad_call)
        return TENON_OK;
    ((uint8_t *)all)[fault->me->count * size - 1] ^= fault->flips;
    return fault->status;
}

static tenon_status connect_with(tenon_fabric *fabric, faulty *fault) {
    tenon_collective_desc desc = {
        .struct_size = sizeof desc, .allgather = faulty_allgather, .user_data = fault};
    return tenon_fabric_connect(fabric, &desc);
}

static void callback_fails_at_each_step(rank *me) {
    tenon_fabric *fabric = rank_open(me, NULL);
    for (int step = 1; step <= 3; step++) {
        faulty fault = {.me = me, .bad_call = step, .status = TENON_ERR_PEER_LOST};
        CHECK_STATUS(connect_with(fabric, &fault), TENON_ERR_PEER_LOST);
        CHECK_MESSAGE("allgather callback");
        CHECK_EQ(fault.calls, step);
    }
    CHECK_STATUS(connect_with(fabric, &(faulty){.me = me, .bad_call = 1, .status = 12345}),
                 TENON_ERR_SYSTEM);
    CHECK_MESSAGE("12345");
    CHECK_STATUS(connect_with(fabric, &(faulty){.me = me, .bad_call = 1, .flips = true}),
                 TENON_ERR_CORRUPT);

    // Blobs that reach one rank damaged fail the others too.
    faulty fault = {.me = me, .bad_call = 2, .flips = me->index == 1};
    CHECK_STATUS(connect_with(fabric, &fault), TENON_ERR_CORRUPT);
    CHECK_MESSAGE("rank 1");
    check_connects(me, fabric);
    CHECK_OK(tenon_fabric_release(fabric));
}

static void a_failing_callback_ends_the_call(void) {
    ranks_run(3, RANKS_SAME_HOST, callback_fails_at_each_step, NULL);
}

static tenon_status idle_allgather(void *user_data, const void *mine, void *all, size_t size) {
    (void)mine, (void)all, (void)size;
    tenon_collective_desc desc = {.struct_size = sizeof desc, .allgather = idle_allgather};
    CHECK_STATUS(tenon_fabric_barrier(user_data, &desc), TENON_ERR_BUSY);
    return TENON_OK;
}

static void a_callback_that_gathers_nothing_or_reenters_is_caught(void) {
    tenon_fabric *fabric = unreserved(&(rank){.count = 2});
    tenon_collective_desc desc = {
        .struct_size = sizeof desc, .allgather = idle_allgather, .user_data = fabric};
    CHECK_STATUS(tenon_fabric_barrier(fabric, &desc), TENON_ERR_CORRUPT);
    CHECK_OK(tenon_fabric_release(fabric));
}

static rank only_rank = {.count = 2};
static tenon_fabric *only_fabric;

static void *wait_for_ever(void *unused) {
    CHECK_STATUS(barrier_within(&only_rank, only_fabric, TENON_WAIT_FOREVER),
                 TENON_ERR_INVALID_HANDLE);
    return unused;
}

static void release_ends_a_wait(void) {
    only_rank.argument = (void *)(uintptr_t)check_temp_dir();
    only_fabric = unreserved(&only_rank);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, wait_for_ever, NULL) == 0);
    char path[PATH_MAX];
    await_file(only_rank.argument, ".challenge", path);
    CHECK_STATUS(BARRIER(&only_rank, only_fabric), TENON_ERR_BUSY);
    CHECK_OK(tenon_fabric_release(only_fabric));
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK_EQ(find_files(only_rank.argument, "", path), 0);
}

static void *wait_until_cancelled(void *unused) {
    CHECK_STATUS(barrier_within(&only_rank, only_fabric, TENON_WAIT_FOREVER), TENON_ERR_TIMEOUT);
    return unused;
}

static void a_cancel_ends_only_the_wait_in_progress(void) {
    only_rank.argument = (void *)(uintptr_t)check_temp_dir();
    only_fabric = unreserved(&only_rank);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, wait_until_cancelled, NULL) == 0);
    char path[PATH_MAX];
    await_file(only_rank.argument, ".challenge", path);
    CHECK_OK(tenon_fabric_cancel_collective(only_fabric));
    CHECK(pthread_join(thread, NULL) == 0);

    CHECK_OK(tenon_fabric_cancel_collective(only_fabric));
    uint64_t start = process_now_ns();
    CHECK_STATUS(barrier_within(&only_rank, only_fabric, BRIEFLY), TENON_ERR_TIMEOUT);
    CHECK(process_now_ns() - start >= BRIEFLY);
    CHECK_OK(tenon_fabric_release(only_fabric));
}

static void use_the_parents_fabric(void) {
    CHECK_STATUS(BARRIER(&only_rank, only_fabric), TENON_ERR_INVALID_STATE);
    CHECK_STATUS(CONNECT(&only_rank, only_fabric), TENON_ERR_INVALID_STATE);
}

static void a_forked_child_takes_no_part(void) {
    only_rank.argument = (void *)(uintptr_t)check_temp_dir();
    only_fabric = unreserved(&only_rank);
    check_in_child(use_the_parents_fabric);
    CHECK_OK(tenon_fabric_release(only_fabric));
}

int main(void) {
    RUN(bad_options_are_refused);
    RUN(one_failure_reaches_every_rank);
    RUN(different_fabrics_do_not_connect);
    RUN(a_barrier_and_a_connect_do_not_match);
    RUN(a_failing_callback_ends_the_call);
    RUN(a_callback_that_gathers_nothing_or_reenters_is_caught);
    RUN(release_ends_a_wait);
    RUN(a_cancel_ends_only_the_wait_in_progress);
    RUN(a_forked_child_takes_no_part);
    return check_finish();
}
