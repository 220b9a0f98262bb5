/* Registering memory checks that memory alone, on kernels with and without PROCMAP_QUERY. */
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "fabrics.h"

#define PROCMAP_QUERY_CODE 0xC0686611u

static bool hides_query;
static unsigned answered_queries;

#ifdef __GLIBC__
typedef unsigned long request_code;
#else
typedef int request_code;
#endif

__attribute__((visibility("default"))) int ioctl(int file, request_code code, ...) {
    va_list rest;
    va_start(rest, code);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    bool is_query = (uint32_t)code == PROCMAP_QUERY_CODE;
    if (is_query && hides_query) {
        errno = ENOTTY;
        return -1;
    }
    int result = (int)syscall(SYS_ioctl, file, code, argument);
    answered_queries += is_query && result == 0;
    return result;
}

static tenon_fabric *open_fabric(void) {
    ranks_need_network();
    return rank_open(&(rank){.count = 1, .mode = RANKS_NETWORK}, NULL);
}

static tenon_status try_register(tenon_fabric *fabric, void *memory, size_t size) {
    tenon_slice *slice;
    tenon_status status = tenon_slice_register(fabric, memory, size, NULL, &slice);
    if (status == TENON_OK)
        CHECK_OK(tenon_slice_release(slice));
    return status;
}

/* The memory lies far below other mappings, or musl's heap would grow into its holes. */
static char *map(size_t size) {
    void *low = (void *)((uintptr_t)1 << 33);
    char *memory = mmap(low, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* Random units of memory lose an access, or become a writable mapping of their own. */
static void compare_with_a_model(tenon_fabric *fabric, size_t unit, uint64_t seed) {
    enum { UNITS = 24 };
    char *memory = map(UNITS * unit), address[32];
    bool is_bad[UNITS] = {false};
    for (size_t i = 0; i < UNITS; i++) {
        static const int accesses[] = {PROT_NONE, PROT_READ, PROT_WRITE};
        uint64_t kind = check_random(&seed) % 16;
        is_bad[i] = kind < 4;
        if (kind < 3)
            CHECK(mprotect(memory + i * unit, unit, accesses[kind]) == 0);
        else if (kind == 3)
            CHECK(munmap(memory + i * unit, unit) == 0);
        else if (kind < 9)
            CHECK(madvise(memory + i * unit, unit, MADV_DONTDUMP) == 0);
    }
    for (int round = 0; round < 40; round++) {
        size_t start = check_random(&seed) % ((UNITS - 6) * unit), bad = start;
        size_t end = start + 1 + check_random(&seed) % (6 * unit);
        while (bad < end && !is_bad[bad / unit])
            bad += unit - bad % unit;
        CHECK_STATUS(try_register(fabric, memory + start, end - start),
                     bad < end ? TENON_ERR_INVALID_ARGUMENT : TENON_OK);
        snprintf(address, sizeof address, "writable at %p", (void *)(memory + bad));
        if (bad < end)
            CHECK_MESSAGE(address);
    }
    CHECK(munmap(memory, UNITS * unit) == 0);
}

static void the_first_bad_address_is_named(void) {
    tenon_fabric *fabric = open_fabric();
    for (uint64_t seed = 1; seed <= 8; seed++) {
        hides_query = seed % 2;
        compare_with_a_model(fabric, (size_t)sysconf(_SC_PAGESIZE) << (seed > 4 ? 8 : 0), seed);
    }
    hides_query = false;
    CHECK_OK(tenon_fabric_release(fabric));
}

static unsigned long long bytes_read(void) {
    unsigned long long count = 0;
    FILE *file = fopen("/proc/thread-self/io", "r");
    if (!file)
        check_skip("this kernel does not count reads");
    CHECK(fscanf(file, "rchar: %llu", &count) == 1 && fclose(file) == 0);
    return count;
}

/* The line of each mapping has more than 30 bytes. */
static void other_mappings_are_not_read(void) {
    enum { MAPPINGS = 2000, MADVISE_POPULATE_WRITE = 23 };
    tenon_fabric *fabric = open_fabric();
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *others = map(MAPPINGS * page), *memory = map(8 * GRANULE);
    for (size_t i = 0; i < MAPPINGS; i += 2)
        CHECK(mprotect(others + i * page, page, PROT_READ) == 0);
    CHECK_OK(try_register(fabric, memory, page));

    unsigned long long before = bytes_read();
    if (check_only_if(answered_queries > 0, "it needs Linux 6.11"))
        CHECK_OK(try_register(fabric, memory, 8 * GRANULE));
    hides_query = true;
    if (check_only_if(!madvise(memory, page, MADVISE_POPULATE_WRITE), "it needs Linux 5.14"))
        CHECK_OK(try_register(fabric, memory, GRANULE));
    CHECK(bytes_read() - before < MAPPINGS);
    CHECK_OK(try_register(fabric, memory, 8 * GRANULE));
    CHECK(bytes_read() - before > 30 * MAPPINGS);
    hides_query = false;
    CHECK(munmap(others, MAPPINGS * page) == 0 && munmap(memory, 8 * GRANULE) == 0);
    CHECK_OK(tenon_fabric_release(fabric));
}

int main(void) {
    RUN_NATIVE(the_first_bad_address_is_named);
    RUN_NATIVE(other_mappings_are_not_read);
    return check_finish();
}
