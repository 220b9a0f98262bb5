/* When a system limit is what failed, the message names it and its value. A limit that belongs to
 * the whole machine is made up: its file is replaced, and a filter fails the call. */
#include <inttypes.h>
#include <sys/resource.h>

#include "../alloc/pools.h"
#include "ranks.h"
#include "sandbox.h"

static void set_limit(int resource, uint64_t value) {
    CHECK(setrlimit(resource, &(struct rlimit){value, value}) == 0);
}

static tenon_source *file_source(void) {
    tenon_source *source;
    tenon_file_source_desc desc = {.struct_size = sizeof desc, .directory = "/dev/shm"};
    CHECK_OK(tenon_source_create_file(&desc, &source));
    return source;
}

static tenon_status try_take(tenon_pool *pool, uint64_t size) {
    return tenon_pool_alloc(pool, size, 0, 0, &(tenon_chunk){0});
}

static const tenon_fabric_desc ALONE = {
    .struct_size = sizeof ALONE, .rank_count = 1, .host_window_size = RANK_WINDOW};

/* Starting a fabric takes addresses, descriptors and a thread. */
static tenon_status try_start_fabric(void) {
    tenon_fabric *fabric;
    tenon_status status = tenon_fabric_create(&ALONE, &fabric);
    return status == TENON_OK ? tenon_fabric_reserve(fabric, NULL) : status;
}

static void use_up_mappings(void) {
    // Neighbours whose access differs are not merged.
    for (int i = 0; mmap(NULL, 1, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
                         0) != MAP_FAILED;)
        i++;
}

static uint64_t most_mappings(void) {
    uint64_t most;
    FILE *setting = fopen("/proc/sys/vm/max_map_count", "r");
    CHECK(setting && fscanf(setting, "%" SCNu64, &most) == 1 && fclose(setting) == 0);
    return most;
}

static bool heap_works_without_mappings(void) {
    return check_only_if(system_can_measure_heap(),
                         "musl's heap needs new mappings even for an error's message");
}

static void too_many_mappings(void) {
    if (!heap_works_without_mappings())
        return;
    if (most_mappings() > 2 * MIB) {
        check_leave_out("vm.max_map_count is too high to reach");
        return;
    }
    char text[96];
    snprintf(text, sizeof text, " %" PRIu64 " mappings that `vm.max_map_count`", most_mappings());
    shm_name name = shm_fresh_name();
    tenon_region *region = region_create(DESC(.name = name.text, BYTES(1)));
    tenon_pool *host = pool_on(host_source(), DEFAULTS), *files = pool_on(file_source(), DEFAULTS);
    tenon_source *source = host_source();
    tenon_chunk reserved;
    CHECK_OK(tenon_source_alloc(source, 16 * MIB, 0, TENON_ALLOC_RESERVE, &reserved));
    tenon_fabric *fabric = rank_open_with(&ALONE), *second;
    CHECK_OK(tenon_fabric_create(&ALONE, &second));
    // These are freed afterwards, because listing a directory may need the heap to grow.
    void *spare[8];
    for (int i = 0; i < 8; i++)
        spare[i] = mmap(NULL, 1, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    use_up_mappings();

#define CHECK_NAMED(call) (CHECK_STATUS(call, TENON_ERR_OUT_OF_HOST_MEMORY), CHECK_MESSAGE(text))
    CHECK_NAMED(region_try_create(DESC(BYTES(1))));
    CHECK_NAMED(region_try_open(DESC(.name = name.text)));
    CHECK_NAMED(tenon_region_take_seat(region, 0, 0, &(tenon_seat *){0}));
    CHECK_NAMED(try_take(host, MIB));
    CHECK_NAMED(try_take(files, MIB));
    CHECK_NAMED(tenon_source_commit(source, reserved.base, 4 * MIB, 4 * MIB));
    CHECK_NAMED(tenon_slice_alloc(fabric, TENON_SEGMENT_HOST, 1, NULL, &(tenon_slice *){0}));
    CHECK_NAMED(tenon_fabric_reserve(second, NULL));
    CHECK(try_start_fabric() != TENON_OK);
    CHECK_MESSAGE(text);
    for (int i = 0; i < 8; i++)
        CHECK_EQ(munmap(spare[i], 1), 0);
    CHECK_EQ(count_entries("/dev/shm"), 2);
}

static void no_limit_is_blamed_for_an_absurd_size(void) {
    CHECK_STATUS(try_take(pool_on(host_source(), DEFAULTS), UINT64_C(1) << 55),
                 TENON_ERR_OUT_OF_HOST_MEMORY);
    CHECK(!strstr(tenon_last_error_message(), "max_map_count"));
}

static void too_few_addresses(void) {
    set_limit(RLIMIT_AS, GIB);
    CHECK_STATUS(try_take(pool_on(host_source(), DEFAULTS), GIB), TENON_ERR_OUT_OF_HOST_MEMORY);
    CHECK_MESSAGE("`ulimit -v` is 1073741824 bytes, of which ");
    CHECK_STATUS(region_try_create(DESC(.flags = TENON_REGION_SPARSE, BYTES(GIB))),
                 TENON_ERR_OUT_OF_HOST_MEMORY);
    CHECK_MESSAGE("`ulimit -v` is 1073741824 bytes");
}

static void too_little_data(void) {
    set_limit(RLIMIT_DATA, 64 * MIB);
    CHECK_STATUS(try_take(pool_on(host_source(), DEFAULTS), 64 * MIB),
                 TENON_ERR_OUT_OF_HOST_MEMORY);
    CHECK_MESSAGE("`ulimit -d` is 67108864 bytes, of which ");
}

static void too_large_a_file(void) {
    tenon_pool *files = pool_on(file_source(), DEFAULTS);
    set_limit(RLIMIT_FSIZE, 16 * MIB);
    CHECK_STATUS(region_try_create(DESC(BYTES(16 * MIB))), TENON_ERR_OUT_OF_SPACE);
    CHECK_MESSAGE("`ulimit -f` is 16777216 bytes");
    CHECK_STATUS(try_take(files, 32 * MIB), TENON_ERR_OUT_OF_SPACE);
    CHECK_MESSAGE("`ulimit -f` is 16777216 bytes");
}

static void too_many_descriptors(void) {
    tenon_pool *files = pool_on(file_source(), DEFAULTS);
    set_limit(RLIMIT_NOFILE, 40);
    while (dup(STDERR_FILENO) >= 0) {
    }
    CHECK_STATUS(region_try_create(DESC(BYTES(1))), TENON_ERR_SYSTEM);
    CHECK_MESSAGE("`ulimit -n` is 40");
    CHECK(try_take(files, 1) != TENON_OK);
    CHECK_MESSAGE("`ulimit -n` is 40");
    CHECK(try_start_fabric() != TENON_OK);
    CHECK_MESSAGE("`ulimit -n` is 40");
}

/* Root is free of some limits, and root of a user namespace may be unable to stop being it. */
static bool leave_root(void) {
    if (geteuid() != 0 || setuid(NOBODY - 2) == 0)
        return true;
    check_skip_part("it needs to become another user");
    return false;
}

static void too_much_locked(void) {
    set_limit(RLIMIT_MEMLOCK, 64 * KIB);
    if (!heap_works_without_mappings() || !leave_root())
        return;
    CHECK(mlockall(MCL_FUTURE) == 0);
    CHECK_STATUS(region_try_create(DESC(BYTES(MIB))), TENON_ERR_SYSTEM);
    CHECK_MESSAGE("`ulimit -l` is 65536 bytes");
    CHECK(try_take(pool_on(host_source(), DEFAULTS), MIB) != TENON_OK);
    CHECK_MESSAGE("`ulimit -l` is 65536 bytes");
}

static void too_many_threads_of_the_user(void) {
    if (!leave_root())
        return;
    set_limit(RLIMIT_NPROC, 1);
    CHECK_STATUS(try_start_fabric(), TENON_ERR_SYSTEM);
    CHECK_MESSAGE(" 1 threads that `ulimit -u` allows");
}

static void deny_threads(void) {
    deny_call(SYS_clone, EAGAIN);
#ifdef SYS_clone3
    deny_call(SYS_clone3, EAGAIN);
#endif
}

static void too_many_threads_in_the_system_or_the_group(void) {
    deny_threads();
    fake_file("/proc/sys/kernel/threads-max", "1\n");
    CHECK_STATUS(try_start_fabric(), TENON_ERR_SYSTEM);
    CHECK_MESSAGE(" 1 threads that `kernel.threads-max` allows");
    fake_file("/proc/self/cgroup", "0::/\n");
    CHECK(mount("none", "/sys/fs/cgroup", "tmpfs", 0, NULL) == 0);
    write_text("/sys/fs/cgroup/cgroup.procs", "");
    write_text("/sys/fs/cgroup/pids.max", "12\n");
    write_text("/sys/fs/cgroup/pids.current", "12\n");
    CHECK_STATUS(try_start_fabric(), TENON_ERR_SYSTEM);
    CHECK_MESSAGE(" 12 threads that cgroup pids.max allows");
}

static void too_many_files_in_the_system(void) {
    fake_file("/proc/sys/fs/file-max", "5000\n");
    deny_open(O_RDWR, ENFILE);
    CHECK_STATUS(region_try_create(DESC(BYTES(1))), TENON_ERR_SYSTEM);
    CHECK_MESSAGE("`fs.file-max` is 5000");
    deny_open(O_CLOEXEC, ENFILE);
    CHECK_STATUS(region_try_create(DESC(BYTES(1))), TENON_ERR_SYSTEM);
    CHECK_MESSAGE("`fs.file-max`");
}

static void too_much_committed(void) {
    fake_file("/proc/sys/vm/overcommit_memory", "2\n");
    fake_file("/proc/meminfo", "CommitLimit:     2048 kB\nCommitted_AS:    1024 kB\n");
    deny_call(SYS_mprotect, ENOMEM);
    CHECK_STATUS(try_take(pool_on(host_source(), DEFAULTS), 2 * MIB), TENON_ERR_OUT_OF_HOST_MEMORY);
    CHECK_MESSAGE("`vm.overcommit_memory=2` enforces is 2097152 bytes, of which 1048576 are");
}

static void too_few_inodes(void) {
    // Each limit runs out at another step of a create, with and without O_TMPFILE.
    for (int inodes = 8; inodes < 16; inodes++) {
        char text[64];
        snprintf(text, sizeof text, "nr_inodes=%d", inodes);
        CHECK(mount("none", "/dev/shm", "tmpfs", 0, text) == 0);
        enter_sandbox(inodes == 12 ? NO_TMPFILE : 0);
        tenon_status status;
        uint64_t count = 0;
        while ((status = tenon_region_create(DESC(BYTES(1)), &(tenon_region *){0})) == TENON_OK)
            count++;
        CHECK_STATUS(status, TENON_ERR_OUT_OF_SPACE);
        snprintf(text, sizeof text, " %d inodes (`nr_inodes`)", inodes);
        CHECK_MESSAGE(text);
        CHECK_EQ(count_entries("/dev/shm"), 2 * count);
    }
}

int main(void) {
    if (!shm_isolate(""))
        check_skip(NO_OWN_SHM);
    RUN_IN_CHILD(too_many_mappings);
    RUN_IN_CHILD(no_limit_is_blamed_for_an_absurd_size);
    RUN_IN_CHILD(too_few_addresses);
    RUN_IN_CHILD(too_little_data);
    RUN_IN_CHILD(too_large_a_file);
    RUN_IN_CHILD(too_many_descriptors);
    RUN_IN_CHILD(too_much_locked);
    RUN_IN_CHILD(too_many_threads_of_the_user);
    RUN_IN_CHILD(too_many_threads_in_the_system_or_the_group);
    RUN_IN_CHILD(too_many_files_in_the_system);
    RUN_IN_CHILD(too_much_committed);
    RUN_IN_CHILD(too_few_inodes);
    return check_finish();
}
