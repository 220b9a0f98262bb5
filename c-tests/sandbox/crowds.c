/* Other regions, and other handles to the same one, do not slow a call. Nothing here reads a
 * clock: sleeps are forbidden, and system calls and locks are counted. */
#include <inttypes.h>
#include <pthread.h>
#include <sys/sysmacros.h>

#include "sandbox.h"

enum { FOREIGN = 300, MANY = 5000, HANDLES = 1000 };

static shm_name name;
static int lacks;

static void forbid_sleep(void) {
    filter_call(SYS_nanosleep, 0, BPF_JGE, 0, SECCOMP_RET_KILL_PROCESS);
    filter_call(SYS_clock_nanosleep, 0, BPF_JGE, 0, SECCOMP_RET_KILL_PROCESS);
}

static shm_name numbered(int number) {
    char text[32];
    snprintf(text, sizeof text, "region-%d", number);
    return shm_named(text);
}

static void create_numbered(process parent, void *count) {
    for (int i = 0; i < *(int *)count; i++)
        region_create(DESC(.name = numbered(i).text, BYTES(1)));
    process_send(parent, 0);
    process_idle();
}

static process spawn_holder_of(int count) {
    process holder = process_spawn(create_numbered, &count);
    process_receive(holder);
    return holder;
}

static void make_every_call_without_sleeping(void) {
    enter_sandbox(lacks);
    forbid_sleep();
    CHECK_STATUS(region_try_open(DESC(.name = "missing")), TENON_ERR_NOT_FOUND);
    CHECK(shm_is_gone(&name));
    region_create(DESC(BYTES(1)));
    region_open(DESC(.name = "region-0"));
    region_create(DESC(.name = "region-1", .flags = TENON_REGION_CREATE_OR_OPEN, BYTES(1)));
    CHECK_STATUS(region_try_create(DESC(.name = "region-2", BYTES(1))), TENON_ERR_ALREADY_EXISTS);
    CHECK_STATUS(region_try_open(DESC(.name = "region-3", BYTES(2))), TENON_ERR_MISMATCH);
    region_open(DESC(.name = "region-4"));
}

static void no_call_sleeps_for_regions_that_other_programs_hold(void) {
    CHECK(shm_isolate(""));
    process creator = spawn_holder_of(FOREIGN);
    int descriptor = open("/dev/shm/region-4", O_RDONLY);
    for (int i = 0; i < FOREIGN; i++) {
        shm_name held = numbered(i);
        CHECK(i == 4 ? descriptor >= 0 : map_plainly(&held) != NULL);
    }
    process_kill(creator);
    for (lacks = 0; lacks <= LIKE_GVISOR; lacks++) {
        process_kill(shm_spawn_creator(&name, 1, 0));
        check_in_child(make_every_call_without_sleeping);
    }
    CHECK_EQ(region_sweep().held_count, FOREIGN);
}

static void open_missing(void) {
    CHECK_STATUS(region_try_open(DESC(.name = "missing")), TENON_ERR_NOT_FOUND);
}

static void open_missing_traced(process parent, void *unused) {
    (void)parent, (void)unused;
    await_tracer();
    open_missing();
}

static void an_automatic_sweep_examines_only_some_of_many_regions(void) {
    process holder = spawn_holder_of(MANY), doomed = shm_spawn_creator(&name, 1, 0);
    // To examine them all would take at least three calls each.
    CHECK(step_child(process_spawn(open_missing_traced, NULL), 2 * MANY) >= 0);
    process_kill(doomed);
    for (int processes = 0; !shm_is_gone(&name); processes++) {
        CHECK(processes < 200);
        check_in_child(open_missing);
    }
    CHECK_EQ(region_sweep().held_count, MANY);
    // The dead ones do not count towards that limit.
    process_kill(holder);
    check_in_child(open_missing);
    CHECK_EQ(count_entries("/dev/shm"), 0);
}

static uint64_t count_locks(void) {
    struct stat status = path_status(name.anchor);
    char line[256], file[64];
    snprintf(file, sizeof file, " %02x:%02x:%" PRIu64 " ", major(status.st_dev),
             minor(status.st_dev), (uint64_t)status.st_ino);
    FILE *locks = fopen("/proc/locks", "r");
    CHECK(locks);
    uint64_t count = 0;
    while (fgets(line, sizeof line, locks))
        count += strstr(line, file) != NULL;
    fclose(locks);
    return count;
}

static tenon_region *handles[HANDLES];

static void open_handles(int count) {
    handles[0] = region_create(DESC(.name = name.text, BYTES(1)));
    for (int i = 1; i < count; i++)
        handles[i] =
            region_open(DESC(.name = name.text, .flags = i % 2 ? 0 : TENON_REGION_READ_ONLY));
}

/* A lease would keep any mapped region, so this checks the lock itself. */
static void check_locked(void) {
    struct flock lock = {.l_type = F_WRLCK, .l_len = 1};
    int file = open(name.anchor, O_RDONLY);
    CHECK(fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_RDLCK && close(file) == 0);
}

static void a_process_has_few_locks_however_many_handles(void) {
    uint64_t mappings = system_mapping_count();
    open_handles(HANDLES);
    CHECK(count_locks() >= 1 && count_locks() <= 3);
    region_bytes(handles[0])[0] = 7;
    for (int i = 0; i < HANDLES; i++) {
        check_locked();
        CHECK_EQ(region_bytes(handles[i])[0], 7);
        CHECK_OK(tenon_region_release(handles[i]));
    }
    CHECK(shm_is_gone(&name));
    if (check_may_measure() && check_only_if(system_can_measure_heap(), "musl's heap is mappings"))
        CHECK_EQ(system_mapping_count(), mappings);
}

static void any_handle_can_be_the_last(void) {
    for (int count = 1; count <= 6; count++) {
        for (int last = 0; last < count; last++) {
            open_handles(count);
            for (int i = 0; i < count; i++)
                CHECK_OK(tenon_region_release(i == last ? NULL : handles[i]));
            check_locked();
            CHECK_OK(tenon_region_release(handles[last]));
            CHECK(shm_is_gone(&name));
        }
    }
}

static void release_handles(int count) {
    for (int i = 0; i < count; i++)
        CHECK_OK(tenon_region_release(handles[i]));
}

static void swap_inherited_for_own(process parent, void *unused) {
    (void)unused;
    tenon_region *own = region_open(DESC(.name = name.text));
    release_handles(5);
    process_send(parent, 0);
    process_receive(parent);
    CHECK_OK(tenon_region_release(own));
}

static void a_forked_child_shares_the_lock_and_outlasts_its_parent(void) {
    open_handles(5);
    process first = process_spawn(swap_inherited_for_own, NULL);
    process_receive(first);
    process_send(first, 0);
    process_join(first);
    check_locked();
    process last = process_spawn(swap_inherited_for_own, NULL);
    process_receive(last);
    release_handles(5);
    check_locked();
    process_send(last, 0);
    process_join(last);
    CHECK(shm_is_gone(&name));
}

static void the_names_next_region_gets_a_lock_of_its_own(void) {
    open_handles(5);
    CHECK_OK(tenon_region_remove(name.text));
    process creator = shm_spawn_creator(&name, 1, 0);
    tenon_region *next = region_open(DESC(.name = name.text));
    process_kill(creator);
    check_locked();
    CHECK_OK(tenon_region_release(next));
    CHECK(shm_is_gone(&name));
    release_handles(5);
}

static void *open_and_release(void *unused) {
    for (int round = 0; round < 300; round++) {
        tenon_region *held[3];
        for (int i = 0; i < 3; i++)
            held[i] = region_create(
                DESC(.name = name.text, .flags = TENON_REGION_CREATE_OR_OPEN, BYTES(1)));
        for (int i = 0; i < 3; i++) {
            CHECK(path_exists(name.anchor));
            CHECK_OK(tenon_region_release(held[i]));
        }
    }
    return unused;
}

static void threads_that_race_never_lose_the_name(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        CHECK(pthread_create(&threads[i], NULL, open_and_release, NULL) == 0);
    for (int i = 0; i < 4; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    region_sweep();
    CHECK(shm_is_gone(&name));
}

int main(void) {
    if (!shm_isolate(""))
        check_skip(NO_OWN_SHM);
    name = shm_fresh_name();
    RUN_IN_CONTAINER(no_call_sleeps_for_regions_that_other_programs_hold);
    RUN_NATIVE(an_automatic_sweep_examines_only_some_of_many_regions);
    RUN(a_process_has_few_locks_however_many_handles);
    RUN(any_handle_can_be_the_last);
    RUN(a_forked_child_shares_the_lock_and_outlasts_its_parent);
    RUN(the_names_next_region_gets_a_lock_of_its_own);
    RUN(threads_that_race_never_lose_the_name);
    return check_finish();
}
