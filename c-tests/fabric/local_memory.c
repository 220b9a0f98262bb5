/* Slices on one host are plain memory, whatever becomes of their owners and holders. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>

#include "local.h"

/* glibc has this only from 2.29. */
#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10
#endif

enum { DONE };

static tenon_status try_alloc(member *self, uint64_t timeout_ns) {
    tenon_slice_desc desc = {.struct_size = sizeof desc, .timeout_ns = timeout_ns};
    return tenon_slice_alloc(self->fabric, TENON_SEGMENT_HOST, GRANULE, &desc, &self->slice);
}

static void load_store_and_count(rank *me) {
    enum { ROUNDS = 20000, COUNTER = 1, LAST = GRANULE / 8 - 1 };
    member self = member_join(me);
    for (uint32_t other = 0; other < me->count; other++) {
        CHECK_EQ(*words_of(self, other), mark_of(other));
        CHECK(rank_reach(self.fabric, other) & TENON_REACH_DIRECT);
        words_of(self, other)[LAST - me->index] = mark_of(me->index);
    }
    uint64_t *counter = words_of(self, 0) + COUNTER;
    for (int round = 0; round < ROUNDS; round++)
        __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
    rank_barrier(me);
    CHECK_EQ(*counter, ROUNDS * me->count);
    for (uint32_t other = 0; other < me->count; other++)
        CHECK_EQ(words_of(self, me->index)[LAST - other], mark_of(other));
    member_leave(me, self);
}

static void loads_stores_and_atomics_reach_every_rank(void) {
    ranks_run(4, RANKS_SAME_HOST, load_store_and_count, NULL);
}

static uint64_t faults_so_far(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return (uint64_t)usage.ru_minflt;
}

static void store_into_every_page(rank *me) {
    member self = member_join(me);
    volatile uint64_t *theirs = words_of(self, rank_next(me));
    uint64_t before = faults_so_far();
    for (uint64_t word = 1; word < GRANULE / 8; word += 512)
        theirs[word] = word;
    CHECK(faults_so_far() - before < 8);
    member_leave(me, self);
}

static void a_mapped_slice_takes_no_page_faults(void) {
    ranks_run(2, RANKS_SAME_HOST, store_into_every_page, NULL);
}

static void try_to_resize(rank *me) {
    member self = member_join(me);
    // An importer closes the descriptor once it has mapped it.
    CHECK_EQ(count_descriptors(SLICE_FILE), 1);
    int file = 0;
    while (!descriptor_is(file, SLICE_FILE))
        file++;
    CHECK(ftruncate(file, 0) == -1 && errno == EPERM);
    CHECK(ftruncate(file, 2 * GRANULE) == -1 && errno == EPERM);
    CHECK(fcntl(file, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) == -1 && errno == EPERM);
    CHECK(fcntl(file, F_GETFD) & FD_CLOEXEC);
    rank_barrier(me);
    CHECK_EQ(words_of(self, rank_next(me))[GRANULE / 8 - 1], 0);
    member_leave(me, self);
}

static void a_slices_file_is_sealed_against_resizing(void) {
    ranks_run(2, RANKS_SAME_HOST, try_to_resize, NULL);
}

static void outlive_an_owner(rank *me) {
    member self = member_join(me);
    if (me->index == 2)
        rank_kill(me, 2);
    AWAIT(!is_alive(self, 2));
    CHECK_EQ(*words_of(self, 2), mark_of(2));
    CHECK_STATUS(copy_word(self, 2), TENON_ERR_PEER_LOST);
    CHECK_STATUS(tenon_fabric_ping(self.fabric, 2, LONG_TIMEOUT), TENON_ERR_PEER_LOST);
    CHECK_MESSAGE("rank 2");
    CHECK_OK(tenon_fabric_ping(self.fabric, 1 - me->index, LONG_TIMEOUT));
    CHECK_OK(copy_word(self, 1 - me->index));
    member_leave(me, self);
}

static void a_killed_owner_is_noticed_and_its_memory_stays_readable(void) {
    ranks_run(3, RANKS_SAME_HOST, outlive_an_owner, NULL);
}

static void map_from_a_stopped_owner(rank *me) {
    tenon_fabric_desc desc = member_desc(me);
    member self = member_open(&desc);
    CHECK_OK(member_import(me, self));
    if (me->index == 0) {
        rank_stop(me, 1);
        CHECK_STATUS(tenon_fabric_map(self.fabric, 50 * MILLISECOND), TENON_ERR_TIMEOUT);
        CHECK_MESSAGE("rank 1");
        CHECK_STATUS(tenon_fabric_ping(self.fabric, 1, 20 * MILLISECOND), TENON_ERR_TIMEOUT);
        CHECK_OK(tenon_fabric_ping(self.fabric, 2, LONG_TIMEOUT));
        rank_resume(me, 1);
        CHECK_OK(tenon_fabric_map(self.fabric, LONG_TIMEOUT));
        CHECK_EQ(*words_of(self, 1), mark_of(1));
        CHECK_OK(tenon_fabric_unmap(self.fabric));
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    // The map that timed out must not count as holding the slice, or this alloc would wait.
    CHECK_OK(tenon_slice_release(self.slice));
    CHECK_OK(try_alloc(&self, LONG_TIMEOUT));
    member_leave(me, self);
}

static void a_stopped_owner_times_out_and_later_answers(void) {
    ranks_run(3, RANKS_SAME_HOST, map_from_a_stopped_owner, NULL);
}

/* Ranks 1 to 4 stop using rank 0's freed slice one by one, each in another way. */
static void let_go_in_turn(rank *me) {
    static const char *const holders[] = {"1, 2, 3, 4", "2, 3, 4", "3, 4", "4"};
    member self = member_join(me);
    if (me->index == 0)
        CHECK_OK(tenon_slice_release(self.slice));
    rank_barrier(me);
    if (me->index != 0) {
        CHECK_OK(tenon_fabric_ping(self.fabric, 0, LONG_TIMEOUT));
        CHECK_STATUS(copy_word(self, 0), TENON_ERR_NOT_FOUND);
        CHECK_EQ(*words_of(self, 0), mark_of(0));
    }
    for (uint32_t turn = 1; turn <= 4; turn++) {
        if (me->index == 0) {
            CHECK_STATUS(try_alloc(&self, 10 * MILLISECOND), TENON_ERR_BUSY);
            CHECK_MESSAGE(holders[turn - 1]);
        }
        rank_barrier(me);
        if (me->index == turn) {
            if (turn == 1)
                CHECK_OK(tenon_fabric_drop_slice(self.fabric, words_of(self, 0)));
            else if (turn == 2)
                CHECK_OK(tenon_fabric_unmap(self.fabric));
            else if (turn == 3)
                CHECK_OK(tenon_fabric_remove_ranks(self.fabric, &(uint32_t){0}, 1));
            else
                rank_kill(me, turn);
            CHECK(is_only_reserved(words_of(self, 0)));
        }
        rank_barrier(me);
    }
    if (me->index == 0) {
        CHECK_OK(try_alloc(&self, LONG_TIMEOUT));
        CHECK_EQ(*words_of(self, 0), 0);
    }
    member_leave(me, self);
}

static void addresses_are_reused_only_after_every_live_importer_has_let_go(void) {
    ranks_run(5, RANKS_SAME_HOST, let_go_in_turn, NULL);
}

/* Rank 1 is stopped during the free, so its copy starts before its fabric's thread hears of it. */
static void copy_just_after_the_free(rank *me) {
    member self = member_join(me);
    uint64_t *theirs = words_of(self, 0), *mine = words_of(self, 1);
    if (me->index == 0) {
        rank_stop(me, 1);
        CHECK_OK(tenon_slice_release(self.slice));
        __atomic_store_n(mine, 0, __ATOMIC_RELEASE);
        rank_resume(me, 1);
        CHECK_OK(try_alloc(&self, LONG_TIMEOUT));
    } else {
        while (__atomic_load_n(mine, __ATOMIC_ACQUIRE))
            sched_yield();
        CHECK_STATUS(tenon_fabric_copy(self.fabric, theirs, mine, 8, NULL, NULL),
                     TENON_ERR_NOT_FOUND);
        CHECK_STATUS(tenon_fabric_swap(self.fabric, theirs, 0, NULL, NULL), TENON_ERR_NOT_FOUND);
        CHECK_EQ(*theirs, mark_of(0));
        // A map gives the memory back, and lets the owner use the addresses again.
        CHECK_OK(tenon_fabric_map(self.fabric, LONG_TIMEOUT));
        CHECK(is_only_reserved(theirs));
        CHECK_STATUS(copy_word(self, 0), TENON_ERR_NOT_FOUND);
        CHECK_OK(tenon_fabric_drop_slice(self.fabric, theirs));
    }
    member_leave(me, self);
}

static void a_freed_slice_takes_no_copy_and_a_map_lets_go_of_it(void) {
    for (int round = 0; round < 10; round++)
        ranks_run(2, RANKS_SAME_HOST, copy_just_after_the_free, NULL);
}

static void give_up_on_stopped_holders(rank *me) {
    member self = member_join(me);
    if (me->index == 0) {
        rank_stop(me, 1);
        rank_stop(me, 2);
        CHECK_OK(tenon_slice_release(self.slice));
        CHECK_STATUS(try_alloc(&self, 20 * MILLISECOND), TENON_ERR_BUSY);
        rank_kill(me, 2);
        CHECK_STATUS(try_alloc(&self, 20 * MILLISECOND), TENON_ERR_BUSY);
        CHECK_OK(tenon_fabric_remove_ranks(self.fabric, &(uint32_t){1}, 1));
        CHECK_OK(try_alloc(&self, LONG_TIMEOUT));
        rank_resume(me, 1);
        rank_signal(me, DONE);
    }
    rank_await(me, DONE);
    if (me->index == 1) {
        CHECK_EQ(*words_of(self, 0), mark_of(0));
        *words_of(self, 0) = mark_of(1);
        AWAIT(copy_word(self, 0) != TENON_OK);
    }
    rank_barrier(me);
    if (me->index == 0)
        CHECK_EQ(*words_of(self, 0), 0);
    member_leave(me, self);
}

static void a_stopped_holder_counts_until_it_is_removed_and_never_sees_the_new_slice(void) {
    ranks_run(3, RANKS_SAME_HOST, give_up_on_stopped_holders, NULL);
}

/* Process 2 restarts rank 1 while process 1, the former rank 1, still holds rank 0's slice. Rank 0
 * imports the successor, after removing the rank if the argument is set. */
static void replace_a_live_holder(rank *me) {
    member self = {0};
    uint8_t mine[TENON_SLICE_BLOB_SIZE], blobs[3][TENON_SLICE_BLOB_SIZE];
    tenon_fabric_desc desc = member_desc(me);
    desc.rank = me->index > 0;
    for (uint32_t turn = 0; turn < 3; turn++) {
        if (me->index == turn)
            self = member_open(&desc);
        rank_barrier(me);
    }
    CHECK_OK(tenon_slice_export(self.slice, mine, sizeof mine));
    rank_allgather(me, mine, blobs, sizeof mine);
    CHECK_OK(tenon_fabric_import(self.fabric, blobs[!desc.rank], sizeof mine, 1, NULL));
    CHECK_OK(tenon_fabric_ping(self.fabric, !desc.rank, LONG_TIMEOUT));
    if (me->index == 1)
        CHECK_OK(tenon_fabric_map(self.fabric, LONG_TIMEOUT));
    rank_barrier(me);
    if (me->index == 0) {
        CHECK_OK(tenon_slice_release(self.slice));
        CHECK_STATUS(try_alloc(&self, MILLISECOND), TENON_ERR_BUSY);
        if (me->argument)
            CHECK_OK(tenon_fabric_remove_ranks(self.fabric, &(uint32_t){1}, 1));
        CHECK_OK(tenon_fabric_import(self.fabric, blobs[2], sizeof mine, 1, NULL));
        CHECK_OK(try_alloc(&self, LONG_TIMEOUT));
    }
    rank_barrier(me);
    if (me->index > 0)
        CHECK_STATUS(tenon_fabric_ping(self.fabric, 0, LONG_TIMEOUT),
                     me->index == 1 ? TENON_ERR_PEER_LOST : TENON_OK);
    member_leave(me, self);
}

static void a_replaced_rank_holds_nothing_and_its_successor_stays_connected(void) {
    ranks_run(3, RANKS_SAME_HOST, replace_a_live_holder, NULL);
    ranks_run(3, RANKS_SAME_HOST, replace_a_live_holder, &(int){0});
}

static void ask_for_terabytes(rank *me) {
    tenon_fabric_desc desc = member_desc(me);
    desc.host_window_size = UINT64_C(8) << 40;
    tenon_fabric *fabric = rank_open_with(&desc);
    tenon_slice *slice;
    CHECK_STATUS(tenon_slice_alloc(fabric, TENON_SEGMENT_HOST, desc.host_window_size, NULL, &slice),
                 TENON_ERR_OUT_OF_HOST_MEMORY);
    slice = rank_alloc(fabric, TENON_SEGMENT_HOST, GRANULE);
    CHECK_EQ(rank_slice_address(slice), rank_window(fabric, TENON_SEGMENT_HOST, 0));
    member_close((member){fabric, slice});
}

static void a_slice_beyond_the_machines_memory_is_refused(void) {
    ranks_run(1, RANKS_SAME_HOST, ask_for_terabytes, NULL);
}

int main(void) {
    RUN(loads_stores_and_atomics_reach_every_rank);
    RUN_NATIVE(a_mapped_slice_takes_no_page_faults);
    RUN(a_slices_file_is_sealed_against_resizing);
    RUN(a_killed_owner_is_noticed_and_its_memory_stays_readable);
    RUN(a_stopped_owner_times_out_and_later_answers);
    RUN(addresses_are_reused_only_after_every_live_importer_has_let_go);
    RUN(a_freed_slice_takes_no_copy_and_a_map_lets_go_of_it);
    RUN(a_stopped_holder_counts_until_it_is_removed_and_never_sees_the_new_slice);
    RUN(a_replaced_rank_holds_nothing_and_its_successor_stays_connected);
    RUN_NATIVE(a_slice_beyond_the_machines_memory_is_refused);
    return check_finish();
}
