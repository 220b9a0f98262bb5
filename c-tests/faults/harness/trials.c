#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "faults.h"
#include "shm.h"
#include "stand_in.h"

enum { ATTEMPTS = 3 };

/* How many calls to each function fail in a quick run. Trials with ranks take far longer. */
enum { SAMPLE_OF_LARGE_ALLOCATIONS = 32, SAMPLE_OF_CALLS = 8, SAMPLE_WITH_RANKS = 3 };

typedef struct resources {
    uint64_t handles, descriptors, threads, files, names;
} resources;

typedef struct trial {
    fault *fault;
    void (*scenario)(void);
    void (*rank_scenario)(rank *me);
    ranks_mode mode;
    void *fabric_base;
    char directory[PATH_MAX], region_name[64];
    uint64_t files_kept;
    bool has_repeated, failed_before_step, may_leave_names, is_partial_step;
    resources before_step;
} trial;

static trial now;
static int64_t failed_trials;
static bool uses_stand_in;

const char *faults_directory(void) {
    return now.directory;
}

const char *faults_region_name(void) {
    return now.region_name;
}

void *faults_fabric_base(void) {
    return now.fabric_base;
}

void faults_keep_files(uint64_t count) {
    now.files_kept = count;
}

static uint64_t count_names(const char *directory, const char *part) {
    uint64_t count = 0;
    DIR *listing = opendir(directory);
    CHECK(listing);
    for (struct dirent *entry; (entry = readdir(listing));)
        count += strstr(entry->d_name, part) && strcmp(entry->d_name, ".") != 0 &&
                 strcmp(entry->d_name, "..") != 0;
    closedir(listing);
    return count;
}

/* Leaves out the two files that the stand-in opens on first use, and keeps. */
static uint64_t count_descriptors(void) {
    uint64_t count = 0;
    DIR *listing = opendir("/proc/self/fd");
    CHECK(listing);
    for (struct dirent *entry; (entry = readdir(listing));) {
        char target[64] = "";
        count += readlinkat(dirfd(listing), entry->d_name, target, sizeof target - 1) > 0 &&
                 !strstr(target, "memfd:stand-in (") && !strstr(target, "memfd:stand-in poison");
    }
    closedir(listing);
    return count;
}

static resources count_resources(void) {
    size_t handles;
    CHECK_OK(tenon_list_handles(NULL, 0, &handles));
    return (resources){handles, count_descriptors(), count_names("/proc/self/task", ""),
                       count_names(now.directory, ""), count_names("/dev/shm", now.region_name)};
}

// The kernel lists a thread for a moment after it has been joined, and a server's thread may close
// a connection after the call that made it has returned. So this waits for both to reach `settled`.
static resources count_resources_at(const resources *settled) {
    uint64_t start = process_now_ns();
    resources it = count_resources();
    while (settled && (it.threads > settled->threads || it.descriptors > settled->descriptors) &&
           process_now_ns() - start < LONG_TIMEOUT) {
        process_sleep_ns(100 * MICROSECOND);
        it = count_resources();
    }
    return it;
}

// Counting calls Tenon too, and those calls must not be made to fail.
static resources count_resources_unarmed(const resources *settled) {
    fault *armed = atomic_exchange(&armed_fault, NULL);
    resources it = count_resources_at(settled);
    armed_fault = armed;
    return it;
}

// Steps are not checked for leaks between ranks, whose connections open and close at any time, nor
// in the scenarios of large allocations, which have too many steps.
static bool checks_each_step_for_leaks(void) {
    return now.scenario && now.fault->kind != FAULT_LARGE_ALLOCATIONS;
}

void step_begin(void) {
    now.failed_before_step = now.fault->failed_function != NULL;
    if (checks_each_step_for_leaks() && (!now.failed_before_step || now.fault->is_heap_short))
        now.before_step = count_resources_unarmed(NULL);
    now.is_partial_step = false;
    is_in_step = true;
    if (armed_fault)
        armed_fault->is_step_running = true;
}

static bool gives_memory_back(const char *call) {
    static const char *const verbs[] = {"_release(", "_free(", "_free_all(", "_trim("};
    // These are commands, which need the heap for a long list of events or uses.
    if (strstr(call, "_unmap_buffer(") || strstr(call, "_release_acquisition("))
        return now.fault->kind == FAULT_ALLOCATIONS;
    for (size_t i = 0; i < sizeof verbs / sizeof *verbs; i++)
        if (strstr(call, verbs[i]))
            return true;
    return false;
}

/* Ends the shortage, and gives whether there was one. Either rank may, because a rank that is short
   of heap fails the other's copies too. */
static bool end_shortage(void) {
    return atomic_exchange(&now.fault->is_heap_short, false);
}

void step_may_leave_files(void) {
    now.is_partial_step = true;
}

bool step_must_repeat(const char *file, int line, const char *text, tenon_status status) {
    is_in_step = false;
    if (armed_fault) {
        armed_fault->lasting_error = 0;
        armed_fault->is_step_running = false;
    }
    bool is_of_heap = now.fault->kind != FAULT_SYSTEM_CALLS;
    const char *failed_function = now.fault->failed_function;
    bool failed_in_step = failed_function && !now.failed_before_step;
    // A call that fails to remove a region's name leaves it for the next sweep.
    if (failed_in_step && !is_of_heap &&
        (now.fault->lasts || strstr(text, "_release(") || !strcmp(failed_function, "unlink")))
        now.may_leave_names = true;
    if (status == TENON_OK)
        return false;
    bool may_fail = now.scenario ? failed_in_step : failed_function && !now.has_repeated;
    bool was_short = end_shortage();
    may_fail = (may_fail || was_short) && !(is_of_heap && gives_memory_back(text));
    if (!may_fail || status == TENON_ERR_INTERNAL || status == TENON_ERR_INVALID_ARGUMENT ||
        status == TENON_ERR_CORRUPT || status == TENON_ERR_MISMATCH)
        check_status(file ? file : "scenario", line, text, status, TENON_OK);
    CHECK(*tenon_last_error_message());
    // pthread_create() does not say which resource it lacked.
    if (is_of_heap && now.scenario && !strstr(tenon_last_error_message(), "start the thread"))
        check_status(file ? file : "scenario", line, text, status, TENON_ERR_OUT_OF_HOST_MEMORY);
    if (!file)
        return false;
    if (checks_each_step_for_leaks()) {
        resources before = now.before_step, after = count_resources_unarmed(&before);
        if (after.handles != before.handles || after.descriptors != before.descriptors ||
            after.threads > before.threads ||
            (!now.may_leave_names && !now.is_partial_step &&
             (after.files != before.files || after.names != before.names)))
            check_fail(file, line, "%s left something behind: %s", text,
                       tenon_last_error_message());
    }
    return now.has_repeated = true;
}

static void run_scenario(rank *me) {
    // The driver is loaded only now, since it cannot be used after a fork.
    if (uses_stand_in)
        CHECK(cuda_load() && stand_in);
    resources before = count_resources();
    int64_t mapped_before = mapped_bytes;
    armed_fault = me && me->index > 0 ? NULL : now.fault;
    me ? now.rank_scenario(me) : now.scenario();
    armed_fault = NULL;
    if (me)
        rank_barrier(me);
    if (now.may_leave_names)
        CHECK_OK(tenon_region_sweep(NULL));
    resources after = count_resources_at(&before);
    CHECK_EQ(after.handles, before.handles);
    CHECK_EQ(after.descriptors, before.descriptors);
    CHECK(after.threads <= before.threads);
    CHECK_EQ(after.names, 0);
    CHECK_EQ(mapped_bytes, mapped_before);
    if (uses_stand_in)
        CHECK_EQ(stand_in->counts().live, 0);
    if (!now.may_leave_names)
        CHECK_EQ(after.files, now.files_kept);
}

static void run_trial(process parent, void *unused) {
    (void)parent, (void)unused;
    snprintf(now.region_name, sizeof now.region_name, "tenon-faults-%d-", (int)getpid());
    if (now.scenario)
        run_scenario(NULL);
    else
        ranks_run(2, now.mode, run_scenario, NULL);
}

static void run_with(const char *root, fault plan) {
    static int64_t serial;
    *now.fault = plan;
    snprintf(now.directory, sizeof now.directory, "%s/%" PRId64, root, serial++);
    CHECK_EQ(mkdir(now.directory, 0700), 0);
    if (process_wait(process_spawn(run_trial, NULL)) == 0)
        return;
    failed_trials++;
    fprintf(stderr, "  That was with call %" PRId64 " to %s failing%s.\n", plan.call,
            now.fault->failed_function ? now.fault->failed_function : "nothing",
            plan.lasts ? " for a while" : "");
}

/* Gives false if the call never came: how often threads make some calls varies from run to run. */
static bool run_until_injected(const char *root, fault plan) {
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        run_with(root, plan);
        if (now.fault->failed_function)
            return true;
    }
    return false;
}

static void try_each(fault_kind kind) {
    const char *root = check_temp_dir();
    bool is_thorough = faults_are_thorough();
    now.fault =
        mmap(NULL, sizeof *now.fault, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(now.fault != MAP_FAILED);
    uint64_t start = process_now_ns();
    run_with(root, (fault){.kind = kind});
    fault counted = *now.fault;
    int64_t sample = !now.scenario                     ? SAMPLE_WITH_RANKS
                     : kind != FAULT_LARGE_ALLOCATIONS ? SAMPLE_OF_CALLS
                                                       : SAMPLE_OF_LARGE_ALLOCATIONS;
    int64_t trials = 0, missed = 0;
    for (call_count *it = counted.call_counts; it < counted.call_counts + MAX_FUNCTIONS; it++) {
        fault plan = {.kind = kind, .function = it->function};
        // The stand-in and libfabric need the C library's allocations.
        plan.includes_libc = now.scenario && !uses_stand_in;
        int64_t stride = is_thorough ? 1 : (it->calls + sample - 1) / sample;
        for (; plan.call < it->calls; plan.call += stride) {
            for (int lasts = 0; lasts <= is_thorough; lasts++, trials++) {
                plan.lasts = is_thorough ? lasts : kind != FAULT_SYSTEM_CALLS && trials % 2 == 0;
                missed += !run_until_injected(root, plan);
            }
        }
    }
    printf("  %" PRId64 " trials, of which %" PRId64 " never reached their call, in %.1f s\n",
           trials, missed, (double)(process_now_ns() - start) / 1e9);
    fflush(stdout);
    CHECK(missed < trials);
    munmap(now.fault, sizeof *now.fault);
}

bool faults_are_thorough(void) {
    return getenv("TENON_TEST_EVERY_CALL");
}

bool faults_have_injected(void) {
    return now.fault->failed_function != NULL;
}

void faults_use_stand_in(void) {
    uses_stand_in = true;
}

int faults_finish(void) {
    CHECK_EQ(failed_trials, 0);
    return check_finish();
}

void faults_try_each(fault_kind kind, void (*scenario)(void)) {
    now = (trial){.scenario = scenario};
    try_each(kind);
}

static void *find_fabric_base(void) {
    tenon_fabric *fabric = rank_open(&(rank){.count = 2}, NULL);
    void *base = rank_window(fabric, TENON_SEGMENT_HOST, 0);
    CHECK_OK(tenon_fabric_release(fabric));
    return base;
}

void faults_try_each_on_ranks(fault_kind kind, ranks_mode mode, void (*scenario)(rank *me)) {
    if (mode != RANKS_SAME_HOST)
        ranks_need_network();
    now = (trial){.rank_scenario = scenario, .mode = mode, .fabric_base = find_fabric_base()};
    try_each(kind);
}
