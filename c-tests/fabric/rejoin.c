/* Ranks that join, and come back after a restart, with no call that all must make. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

#include "collectives.h"

#define ADMIT(fabric, ...)                                                                         \
    tenon_fabric_admit((fabric),                                                                   \
                       &(tenon_admit_desc){.struct_size = sizeof(tenon_admit_desc), __VA_ARGS__})

enum { RESTARTED, ADMITTED, STEP_1, STEP_2, STEP_3, STEP_4 };

typedef struct message {
    size_t size;
    uint8_t bytes[2048];
} message;

typedef struct member {
    tenon_fabric *fabric;
    tenon_slice *slice;
} member;

static uint64_t stamp_of(uint32_t index, uint32_t restarts) {
    return 100 * (restarts + 1) + index;
}

static member start(rank *me) {
    tenon_fabric *fabric = rank_open(me, NULL);
    return (member){fabric, stamped_slice(fabric, stamp_of(me->index, me->restarts))};
}

static member join(rank *me) {
    member self = start(me);
    CHECK_OK(tenon_fabric_announce(self.fabric, me->argument, 0));
    CHECK_OK(ADMIT(self.fabric, .directory = me->argument, .timeout_ns = LONG_TIMEOUT));
    return self;
}

static void leave(rank *me, member self) {
    rank_barrier(me);
    CHECK_OK(tenon_slice_release(self.slice));
    CHECK_OK(tenon_fabric_release(self.fabric));
}

static tenon_status admit_rank(rank *me, member self, uint32_t other, uint32_t flags,
                               uint64_t timeout_ns) {
    return ADMIT(self.fabric, .flags = flags | TENON_REJOIN_KEEP_ADDRESSES,
                 .directory = me->argument, .ranks = &other, .rank_count = 1,
                 .timeout_ns = timeout_ns);
}

static message export_message(member self) {
    message it = {0};
    CHECK_OK(tenon_fabric_export_announcement(self.fabric, it.bytes, sizeof it.bytes, &it.size));
    return it;
}

static tenon_status admit_message(member self, const message *it, uint32_t flags) {
    return ADMIT(self.fabric, .flags = flags | TENON_REJOIN_KEEP_ADDRESSES,
                 .announcement = it->bytes, .announcement_size = it->size,
                 .timeout_ns = LONG_TIMEOUT);
}

static message broadcast_message(rank *me, member self, uint32_t root) {
    message mine = export_message(self), all[4];
    rank_allgather(me, &mine, all, sizeof mine);
    return all[root];
}

static uint64_t incarnation(member self, uint32_t of) {
    uint64_t number;
    CHECK_OK(tenon_fabric_get_incarnation(self.fabric, of, &number));
    CHECK(number != 0);
    return number;
}

/* Reads the other rank's stamp, by a load too where that works, and writes beside it. */
static void check_reaches(rank *me, member self, uint32_t other, uint32_t restarts) {
    uint64_t *words = (uint64_t *)rank_window(self.fabric, TENON_SEGMENT_HOST, other);
    uint64_t sent = process_now_ns(), back = 0, *mine = words + 1 + me->index;
    CHECK_EQ(stamp_at(self.fabric, other, 0), stamp_of(other, restarts));
    CHECK_OK(tenon_fabric_copy(self.fabric, mine, &sent, sizeof sent, NULL, NULL));
    CHECK_OK(tenon_fabric_copy(self.fabric, &back, mine, sizeof back, NULL, NULL));
    CHECK_EQ(back, sent);
    if (me->mode != RANKS_NETWORK)
        CHECK_EQ(words[0], stamp_of(other, restarts));
}

static void in_each_mode(uint32_t count, void (*body)(rank *me)) {
    run_in_directory(count, RANKS_SAME_HOST, body);
    run_in_directory(count, RANKS_NETWORK, body);
    run_in_directory(count, RANKS_BOTH, body);
}

/* Rank 0 is restarted. Rank 1 admits it, and rank 2 makes no call until the barrier. */
static void restart_through_the_directory(rank *me) {
    member self = join(me);
    if (me->restarts) {
        check_reaches(me, self, 1, 0);
        check_reaches(me, self, 2, 0);
        rank_signal(me, RESTARTED);
    } else {
        check_reaches(me, self, rank_next(me), 0);
        rank_barrier(me);
    }
    if (me->index == 0 && !me->restarts)
        process_idle();
    if (me->index == 1) {
        uint64_t first = incarnation(self, 0);
        rank_kill(me, 0);
        CHECK_STATUS(admit_rank(me, self, 0, 0, BRIEFLY), TENON_ERR_TIMEOUT);
        CHECK_MESSAGE("rank 0 did not come");
        CHECK_EQ(incarnation(self, 0), first);
        check_reaches(me, self, 2, 0);
        rank_restart(me, 0);
        rank_await(me, RESTARTED);
        // Copies that name no incarnation work again after the connect below.
        CHECK_OK(ADMIT(self.fabric, .directory = me->argument, .timeout_ns = LONG_TIMEOUT));
        CHECK(incarnation(self, 0) != first);
        rank_signal(me, ADMITTED);
    }
    rank_await(me, ADMITTED);
    CHECK_OK(BARRIER(me, self.fabric));
    CHECK_OK(CONNECT(me, self.fabric));
    check_reaches(me, self, rank_next(me), rank_next(me) == 0);
    CHECK_EQ(incarnation(self, 0), rank_broadcast(me, 0, incarnation(self, me->index)));
    leave(me, self);
}

static void a_rank_rejoins_through_the_directory(void) {
    in_each_mode(3, restart_through_the_directory);
}

static void restart_through_messages(rank *me) {
    member self = start(me);
    message first = {0};
    if (!me->restarts) {
        CHECK_OK(CONNECT(me, self.fabric));
        first = broadcast_message(me, self, 1);
        if (me->index == 1)
            process_idle();
        rank_kill(me, 1);
        CHECK_STATUS(admit_message(self, &first, 0), TENON_ERR_PEER_LOST);
        rank_restart(me, 1);
    }
    for (uint32_t root = 0; root < 2; root++) {
        message it = broadcast_message(me, self, root);
        CHECK_OK(admit_message(self, &it, 0));
    }
    if (me->index == 0)
        CHECK_STATUS(admit_message(self, &first, TENON_REJOIN_REPLACE), TENON_ERR_PEER_LOST);
    check_reaches(me, self, rank_next(me), rank_next(me) == 1);
    CHECK_OK(BARRIER(me, self.fabric));
    leave(me, self);
}

static void a_rank_rejoins_through_messages(void) {
    in_each_mode(2, restart_through_messages);
}

static tenon_status read_from(member self, uint32_t owner, uint64_t required, uint64_t *out_stamp) {
    tenon_copy_desc desc = {.struct_size = sizeof desc, .incarnation = required};
    const uint8_t *from = rank_window(self.fabric, TENON_SEGMENT_HOST, owner);
    return tenon_fabric_copy(self.fabric, out_stamp, from, sizeof *out_stamp, &desc, NULL);
}

typedef struct reader {
    member self;
    uint64_t required, stamp;
    atomic_uint rounds;
    atomic_bool must_stop;
} reader;

/* Rank 2 must always answer, and rank 1 must never give another incarnation's bytes. */
static void *keep_reading(void *argument) {
    reader *it = argument;
    for (uint64_t stamp; !it->must_stop; it->rounds++) {
        CHECK_EQ(stamp_at(it->self.fabric, 2, 0), stamp_of(2, 0));
        tenon_status status = read_from(it->self, 1, it->required, &stamp);
        CHECK(status == TENON_OK ? stamp == it->stamp : status == TENON_ERR_PEER_LOST);
    }
    return NULL;
}

static void await_a_whole_round(reader *it) {
    for (unsigned start = it->rounds; it->rounds < start + 2;)
        process_sleep_ns(MILLISECOND);
}

static void restart_under_traffic(rank *me) {
    enum { RESTARTS = 3 };
    member self = join(me);
    if (!me->restarts)
        rank_barrier(me);
    if (me->index == 1 && me->restarts < RESTARTS)
        process_idle();
    for (uint32_t restarts = 0; me->index == 0 && restarts < RESTARTS; restarts++) {
        uint64_t former = incarnation(self, 1);
        // Until the first restart, a copy need not name an incarnation.
        reader it = {self, restarts ? former : 0, stamp_of(1, restarts), 0, false};
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, keep_reading, &it) == 0);
        await_a_whole_round(&it);
        rank_kill(me, 1);
        rank_restart(me, 1);
        CHECK_OK(ADMIT(self.fabric, .directory = me->argument, .timeout_ns = LONG_TIMEOUT));
        await_a_whole_round(&it);
        it.must_stop = true;
        CHECK(pthread_join(thread, NULL) == 0);

        uint64_t stamp;
        CHECK_STATUS(read_from(self, 1, former, &stamp), TENON_ERR_PEER_LOST);
        CHECK_MESSAGE("rank 1 has restarted");
        if (restarts == 1) {
            CHECK_OK(tenon_fabric_remove_ranks(self.fabric, &(uint32_t){1}, 1));
            CHECK_OK(ADMIT(self.fabric, .directory = me->argument, .timeout_ns = LONG_TIMEOUT));
        }
        uint64_t *word = (uint64_t *)rank_window(self.fabric, TENON_SEGMENT_HOST, 1);
        CHECK_STATUS(tenon_fabric_swap(self.fabric, word, 0, NULL, NULL), TENON_ERR_PEER_LOST);
        CHECK_STATUS(read_from(self, 1, 0, &stamp), TENON_ERR_PEER_LOST);
        CHECK_MESSAGE("name its incarnation");
        tenon_fabric_location where = {.struct_size = sizeof where};
        CHECK_OK(tenon_fabric_locate(self.fabric, word, &where));
        CHECK(where.flags & TENON_LOCATION_RESTARTED);
        CHECK_OK(read_from(self, 1, incarnation(self, 1), &stamp));
        CHECK_EQ(stamp, stamp_of(1, restarts + 1));
    }
    if (me->index == 0) {
        CHECK_OK(admit_rank(me, self, 1, TENON_REJOIN_KEEP_ADDRESSES, LONG_TIMEOUT));
        check_reaches(me, self, 1, RESTARTS);
        rank_signal(me, ADMITTED);
    }
    rank_await(me, ADMITTED);
    leave(me, self);
}

static void an_address_from_before_a_restart_gives_an_error(void) {
    in_each_mode(3, restart_under_traffic);
}

static message read_file(const char *path) {
    message it;
    int file = open(path, O_RDONLY);
    ssize_t size = read(file, it.bytes, sizeof it.bytes);
    CHECK(size > 0 && close(file) == 0);
    it.size = (size_t)size;
    return it;
}

static void write_file(const char *path, const message *it) {
    int file = open(path, O_WRONLY | O_TRUNC);
    CHECK_EQ(write(file, it->bytes, it->size), it->size);
    close(file);
}

/* Rank 0 has never imported the first incarnation of rank 1, so no history can refuse its file. */
static void put_bad_files_in_place(rank *me) {
    member self = start(me);
    CHECK_OK(tenon_fabric_announce(self.fabric, me->argument, 0));
    if (me->index == 1) {
        rank_signal(me, me->restarts ? RESTARTED : STEP_1);
        rank_await(me, STEP_2);
        CHECK_OK(tenon_fabric_announce(self.fabric, me->argument, 0));
        leave(me, self);
        return;
    }
    char path[PATH_MAX];
    await_file(me->argument, ".0.announcement", path);
    message own = read_file(path);
    rank_await(me, STEP_1);
    await_file(me->argument, ".1.announcement", path);
    message stale = read_file(path);
    rank_kill(me, 1);
    rank_restart(me, 1);
    rank_await(me, RESTARTED);
    CHECK_OK(admit_rank(me, self, 1, 0, LONG_TIMEOUT));
    uint64_t live = incarnation(self, 1);

    message half = read_file(path), altered = half, empty = {0};
    half.size /= 2;
    altered.bytes[altered.size / 2] ^= 1;
    const message *files[] = {&stale, &own, &half, &altered, &empty};
    const char *causes[] = {"does not answer", "rank 0's", "damaged", "damaged", "damaged"};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        write_file(path, files[i]);
        CHECK_STATUS(admit_rank(me, self, 1, TENON_REJOIN_REPLACE, 20 * MILLISECOND),
                     TENON_ERR_TIMEOUT);
        CHECK_MESSAGE(causes[i]);
        CHECK_EQ(incarnation(self, 1), live);
        check_reaches(me, self, 1, 1);
    }
    rank_signal(me, STEP_2);
    CHECK_OK(admit_rank(me, self, 1, 0, LONG_TIMEOUT));
    leave(me, self);
}

static void a_stale_or_damaged_file_takes_no_live_ranks_place(void) {
    in_each_mode(2, put_bad_files_in_place);
}

/* The third process is a second rank 1. */
static void claim_the_number_of_a_live_rank(rank *me) {
    rank as = *me;
    as.count = 2;
    if (me->index == 2) {
        rank_await(me, STEP_1);
        as.index = as.restarts = 1;
    }
    member self = me->index == 2 ? start(&as) : join(&as);
    if (me->index == 0) {
        uint64_t first = incarnation(self, 1);
        rank_signal(me, STEP_1);
        rank_await(me, STEP_2);
        CHECK_STATUS(admit_rank(me, self, 1, 0, LONG_TIMEOUT), TENON_ERR_MISMATCH);
        CHECK_MESSAGE("still runs");
        check_reaches(me, self, 1, 0);
        rank_await(me, ADMITTED);
        rank_stop(me, 1);
        CHECK_STATUS(admit_rank(me, self, 1, 0, BRIEFLY), TENON_ERR_TIMEOUT);
        CHECK_EQ(incarnation(self, 1), first);
        CHECK_OK(admit_rank(me, self, 1, TENON_REJOIN_REPLACE, LONG_TIMEOUT));
        rank_resume(me, 1);
        rank_signal(me, STEP_3);
        rank_await(me, STEP_4);
        CHECK_STATUS(admit_rank(me, self, 1, TENON_REJOIN_REPLACE, LONG_TIMEOUT),
                     TENON_ERR_MISMATCH);
        CHECK_MESSAGE("stale");
        check_reaches(me, self, 1, 1);
    } else {
        if (me->index == 1) {
            rank_signal(me, ADMITTED);
            rank_await(me, STEP_3);
        }
        CHECK_STATUS(tenon_fabric_announce(self.fabric, me->argument, 0), TENON_ERR_MISMATCH);
        CHECK_OK(tenon_fabric_announce(self.fabric, me->argument, TENON_REJOIN_REPLACE));
        rank_signal(me, me->index == 1 ? STEP_4 : STEP_2);
    }
    leave(me, self);
}

static void a_rank_that_may_still_run_is_replaced_only_on_request(void) {
    in_each_mode(3, claim_the_number_of_a_live_rank);
}

/* Rank 1 admits rank 0, which admits nobody. The third process is a second, later rank 1. */
static member start_beside_a_duplicate(rank *me) {
    rank as = *me;
    as.count = 2;
    if (me->index == 2) {
        rank_await(me, STEP_1);
        as.index = as.restarts = 1;
        return start(&as);
    }
    member self = me->index == 1 ? join(&as) : start(&as);
    if (me->index == 0) {
        CHECK_OK(tenon_fabric_announce(self.fabric, me->argument, 0));
    } else {
        check_reaches(me, self, 0, 0);
        rank_signal(me, STEP_1);
    }
    return self;
}

static void go_on_after_a_refusal(rank *me) {
    member self = start_beside_a_duplicate(me);
    if (me->index == 2) {
        CHECK_STATUS(tenon_fabric_announce(self.fabric, me->argument, 0), TENON_ERR_MISMATCH);
        CHECK_STATUS(admit_rank(me, self, 0, 0, LONG_TIMEOUT), TENON_ERR_MISMATCH);
        CHECK_MESSAGE("as rank 1, and still runs");
        // A timeout too short to hear the live rank must not let the duplicate in.
        rank_stop(me, 1);
        CHECK_STATUS(admit_rank(me, self, 0, 0, BRIEFLY), TENON_ERR_TIMEOUT);
        CHECK_MESSAGE("as rank 1, and may still run");
        rank_resume(me, 1);
        CHECK_EQ(rank_fabric_info(self.fabric).imported_rank_count, 0);
        rank_signal(me, STEP_2);
    }
    rank_await(me, STEP_2);
    if (me->index == 1) {
        check_reaches(me, self, 0, 0);
        CHECK_OK(admit_rank(me, self, 0, 0, LONG_TIMEOUT));
    }
    rank_barrier(me);
    if (me->index == 2) {
        CHECK_OK(admit_rank(me, self, 0, TENON_REJOIN_REPLACE, LONG_TIMEOUT));
        check_reaches(me, self, 0, 0);
    }
    leave(me, self);
}

static void a_refused_duplicate_leaves_the_live_rank_unharmed(void) {
    in_each_mode(3, go_on_after_a_refusal);
}

static void displace_through_a_message(rank *me) {
    member self = start_beside_a_duplicate(me);
    message owner = broadcast_message(me, self, 0), live = broadcast_message(me, self, 1);
    if (me->index == 2)
        CHECK_OK(admit_message(self, &owner, 0));
    rank_barrier(me);
    if (me->index == 1) {
        uint64_t stamp;
        CHECK_STATUS(read_from(self, 0, 0, &stamp), TENON_ERR_PEER_LOST);
        CHECK_STATUS(admit_message(self, &owner, 0), TENON_ERR_PEER_LOST);
        CHECK_STATUS(admit_rank(me, self, 0, 0, BRIEFLY), TENON_ERR_TIMEOUT);
    }
    rank_barrier(me);
    if (me->index == 0)
        CHECK_OK(admit_message(self, &live, 0));
    rank_barrier(me);
    if (me->index == 1) {
        CHECK_OK(admit_message(self, &owner, 0));
        check_reaches(me, self, 0, 0);
    }
    leave(me, self);
}

static void a_displaced_rank_admits_nothing_until_it_is_admitted(void) {
    in_each_mode(3, displace_through_a_message);
}

static void change_slices(rank *me) {
    member self = join(me);
    tenon_slice *extra = me->index == 1 ? stamped_slice(self.fabric, 7) : NULL;
    message with_second = broadcast_message(me, self, 1);
    CHECK_OK(admit_message(self, &with_second, 0));
    if (me->index == 0) {
        CHECK_EQ(stamp_at(self.fabric, 1, 1), 7);
        // The file is older than the slice, and must not drop it.
        CHECK_OK(admit_rank(me, self, 1, 0, LONG_TIMEOUT));
        CHECK_EQ(stamp_at(self.fabric, 1, 1), 7);
    }
    rank_barrier(me);
    CHECK_OK(tenon_slice_release(extra));
    CHECK_OK(tenon_fabric_announce(self.fabric, me->argument, 0));
    rank_barrier(me);
    CHECK_OK(admit_rank(me, self, rank_next(me), 0, LONG_TIMEOUT));
    CHECK_EQ(rank_fabric_info(self.fabric).imported_slice_count, 1);
    rank_barrier(me);

    if (me->index == 0)
        CHECK_OK(tenon_fabric_remove_ranks(self.fabric, &(uint32_t){1}, 1));
    rank_barrier(me);
    CHECK_OK(admit_rank(me, self, rank_next(me), 0, LONG_TIMEOUT));
    check_reaches(me, self, rank_next(me), 0);
    leave(me, self);
}

static void admitting_again_follows_slices_and_undoes_a_removal(void) {
    in_each_mode(2, change_slices);
}

/* Rank 1 is stopped, rank 2 has rank 0's role, and rank 4 never announces itself. */
static void admit_past_absent_ranks(rank *me) {
    tenon_fabric_desc desc = rank_desc(me, NULL);
    desc.role = me->index % 2 ? TENON_FABRIC_ROLE_PEER : TENON_FABRIC_ROLE_SENDER;
    member self = {rank_open_with(&desc), NULL};
    self.slice = stamped_slice(self.fabric, stamp_of(me->index, 0));
    if (me->index < 4)
        CHECK_OK(tenon_fabric_announce(self.fabric, me->argument, 0));
    rank_barrier(me);
    if (me->index == 1)
        rank_signal(me, STEP_1);
    if (me->index == 0) {
        rank_await(me, STEP_1);
        rank_stop(me, 1);
        uint64_t timeout_ns = BRIEFLY;
        do {
            CHECK((timeout_ns *= 4) < LONG_TIMEOUT);
            CHECK_STATUS(ADMIT(self.fabric, .directory = me->argument, .timeout_ns = timeout_ns),
                         TENON_ERR_TIMEOUT);
        } while (!strstr(tenon_last_error_message(), "ranks 1, 4 did not come"));
        CHECK_EQ(rank_fabric_info(self.fabric).imported_rank_count, 1);
        check_reaches(me, self, 3, 0);
        rank_resume(me, 1);
        rank_signal(me, STEP_2);
    }
    rank_await(me, STEP_2);
    leave(me, self);
}

static void absent_ranks_are_named_and_keep_no_other_out(void) {
    run_in_directory(5, RANKS_SAME_HOST, admit_past_absent_ranks);
    run_in_directory(5, RANKS_NETWORK, admit_past_absent_ranks);
}

static void make_bad_calls(rank *me) {
    member self = start(me);
    message good = broadcast_message(me, self, 1);
    if (me->index == 0) {
        for (size_t at = 0; at < good.size; at++) {
            message cut = good, altered = good;
            cut.size = at;
            altered.bytes[at] ^= 0x10;
            CHECK_STATUS(admit_message(self, &cut, 0), TENON_ERR_CORRUPT);
            CHECK_STATUS(admit_message(self, &altered, 0), TENON_ERR_CORRUPT);
        }
        uint64_t number;
        size_t size;
        CHECK_STATUS(tenon_fabric_get_incarnation(self.fabric, 1, &number), TENON_ERR_NOT_FOUND);
        CHECK_STATUS(tenon_fabric_get_incarnation(self.fabric, 2, &number),
                     TENON_ERR_INVALID_ARGUMENT);
        CHECK_STATUS(admit_rank(me, self, 2, 0, 0), TENON_ERR_INVALID_ARGUMENT);
        CHECK_STATUS(admit_rank(me, self, 1, 4, 0), TENON_ERR_INVALID_ARGUMENT);
        CHECK_STATUS(ADMIT(self.fabric, .flags = 0), TENON_ERR_INVALID_ARGUMENT);
        CHECK_STATUS(ADMIT(self.fabric, .directory = me->argument, .announcement = good.bytes),
                     TENON_ERR_INVALID_ARGUMENT);
        CHECK_STATUS(tenon_fabric_announce(self.fabric, "", 0), TENON_ERR_INVALID_ARGUMENT);
        CHECK_STATUS(tenon_fabric_export_announcement(self.fabric, &number, sizeof number, &size),
                     TENON_ERR_BUFFER_TOO_SMALL);
        CHECK_EQ(size, good.size);
        CHECK_OK(admit_message(self, &good, 0));
    }
    leave(me, self);
}

static void bad_input_admits_nothing(void) {
    run_in_directory(2, RANKS_SAME_HOST, make_bad_calls);
}

int main(void) {
    RUN(a_rank_rejoins_through_the_directory);
    RUN(a_rank_rejoins_through_messages);
    RUN(an_address_from_before_a_restart_gives_an_error);
    RUN(a_stale_or_damaged_file_takes_no_live_ranks_place);
    RUN(a_rank_that_may_still_run_is_replaced_only_on_request);
    RUN(a_refused_duplicate_leaves_the_live_rank_unharmed);
    RUN(a_displaced_rank_admits_nothing_until_it_is_admitted);
    RUN(admitting_again_follows_slices_and_undoes_a_removal);
    RUN(absent_ranks_are_named_and_keep_no_other_out);
    RUN(bad_input_admits_nothing);
    return check_finish();
}
