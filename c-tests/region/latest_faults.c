/* Latest values under overtaking writers, damage and random kills. */
#ifdef _WIN32
#include <windows.h>
#else
#include <signal.h>
#endif

#include "latests.h"

/* Indexes of the header's 64-bit words, from data/formats/latest/README.md. */
enum { CURRENT = 8, RECORDS = 16, RECORD_WORDS = 8, HEADER_WORDS = 40 };

/* Two pages of the reader's buffer fault alternately, and the handler publishes, so every copy is
 * overtaken. */
static struct {
    tenon_latest_writer *writer;
    uint8_t *pages[2];
    uint64_t version, faults_left;
} overtaker;

static void overtake(uintptr_t address) {
    uint64_t page = system_page_size();
    int hit = address - (uintptr_t)overtaker.pages[1] < page;
    for (int i = 0; i < 3; i++)
        publish_version(overtaker.writer, ++overtaker.version);
    system_protect(overtaker.pages[hit], page, SYSTEM_READ_WRITE);
    if (--overtaker.faults_left)
        system_protect(overtaker.pages[!hit], page, SYSTEM_NO_ACCESS);
}

#ifdef _WIN32
static LONG WINAPI on_fault(EXCEPTION_POINTERS *fault) {
    CHECK_EQ(fault->ExceptionRecord->ExceptionCode, (DWORD)EXCEPTION_ACCESS_VIOLATION);
    overtake(fault->ExceptionRecord->ExceptionInformation[1]);
    return EXCEPTION_CONTINUE_EXECUTION;
}

static void handle_faults(bool begins) {
    static void *handler;
    if (begins)
        CHECK(handler = AddVectoredExceptionHandler(1, on_fault));
    else
        CHECK(RemoveVectoredExceptionHandler(handler));
}
#else
static void on_fault(int signal, siginfo_t *fault, void *context) {
    (void)signal, (void)context;
    overtake((uintptr_t)fault->si_addr);
}

static void handle_faults(bool begins) {
    static struct sigaction usual;
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    CHECK_EQ(begins ? sigaction(SIGSEGV, &action, &usual) : sigaction(SIGSEGV, &usual, NULL), 0);
}
#endif

static uint8_t *start_overtaker(tenon_latest *latest) {
    uint8_t *bytes = system_map(CAPACITY, SYSTEM_READ_WRITE);
    CHECK(bytes);
    overtaker.writer = create_writer(latest);
    overtaker.pages[0] = bytes;
    overtaker.pages[1] = bytes + CAPACITY / 4;
    publish_version(overtaker.writer, overtaker.version = 1);
    handle_faults(true);
    return bytes;
}

static void overtake_copies(uint64_t count) {
    overtaker.faults_left = count;
    system_protect(overtaker.pages[1], system_page_size(), SYSTEM_NO_ACCESS);
}

static void stop_overtaker(void) {
    handle_faults(false);
    CHECK_OK(tenon_latest_writer_release(overtaker.writer));
}

static bool is_all(const uint8_t *bytes, uint64_t size, uint8_t byte) {
    return bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static void a_read_that_has_changed_the_buffer_outlasts_its_timeout(void) {
    tenon_latest *latest = create_latest(CAPACITY);
    uint8_t *bytes = start_overtaker(latest);
    tenon_latest_value value;
    /* These outlast a read's three attempts, but not the three more that it makes however late. */
    overtake_copies(7);
    CHECK_OK(tenon_latest_read(latest, 0, 0, bytes, CAPACITY, &value));
    CHECK(value.version == 22 && value.size == size_of_version(22));
    CHECK(is_all(bytes, value.size, byte_of_version(22)));
    stop_overtaker();
    system_unmap(bytes, CAPACITY);
    CHECK_OK(tenon_latest_release(latest));
}

static void a_read_that_can_never_finish_leaves_no_mixture(void) {
    tenon_latest *latest = create_latest(CAPACITY);
    uint8_t *bytes = start_overtaker(latest);
    tenon_latest_value value;
    overtake_copies(UINT64_MAX);
    CHECK_STATUS(tenon_latest_read(latest, 0, 0, bytes, CAPACITY, &value), TENON_ERR_BUSY);
    CHECK(is_all(bytes, CAPACITY, 0));
    stop_overtaker();
    system_unmap(bytes, CAPACITY);
    CHECK_OK(tenon_latest_release(latest));
}

enum { LARGE = 32 << 20 };

/* It fills nothing, so it is far faster than any copy. */
static void commit_until_killed(process parent, void *name) {
    tenon_latest_writer *writer = create_writer(open_latest(name, 0));
    for (uint64_t version = 1;; version++) {
        void *data;
        CHECK_OK(tenon_latest_writer_acquire(writer, &data));
        memcpy(data, &version, sizeof version);
        memcpy((char *)data + LARGE - sizeof version, &version, sizeof version);
        CHECK_OK(tenon_latest_writer_commit(writer, LARGE, NULL));
        if (version == 10000)
            process_send(parent, 0);
    }
}

static void a_writer_that_is_too_fast_leaves_the_buffer_as_it_was(void) {
    tenon_latest *latest = create_latest(LARGE);
    tenon_latest_info info = info_of(latest);
    uint64_t *words = system_map(LARGE, SYSTEM_READ_WRITE), last = LARGE / sizeof *words - 1;
    CHECK(words);
    process writer = process_spawn_with(commit_until_killed, info.name, sizeof info.name);
    process_receive(writer);
    for (int round = 0; round < 4; round++) {
        if (round == 3)
            process_kill(writer);
        tenon_latest *reader = open_latest(info.name, TENON_REGION_READ_ONLY);
        tenon_latest_value value;
        words[0] = words[last] = 1;
        tenon_status status = tenon_latest_read(reader, 0, 0, words, LARGE, &value);
        CHECK(status == TENON_OK || (status == TENON_ERR_BUSY && round < 3));
        CHECK_EQ(words[0], status == TENON_OK ? value.version : 1);
        CHECK_EQ(words[last], words[0]);
        CHECK_OK(tenon_latest_release(reader));
    }
    system_unmap(words, LARGE);
    CHECK_OK(tenon_latest_release(latest));
}

static void the_header_is_fixed_and_checked_on_open(void) {
    static const uint64_t first_format[] = {0x54414c4e4f4e4554, 1, 100, 0xc406a1c8515ea5ad};
    static const uint64_t later_format[] = {0x54414c4e4f4e4554, 2, 100, 0xdb94a368a98fa86b};
    static const uint64_t too_large[] = {0x54414c4e4f4e4554, 1, 4097, 0x3ea878f64558ae1b};
    tenon_latest *latest = create_latest(100), *other;
    tenon_latest_info info = info_of(latest);
    uint64_t *header = shm_map(info.name, 4096);
    CHECK(memcmp(header, first_format, sizeof first_format) == 0);
    for (int bit = 0; bit < 256; bit++) {
        header[bit / 64] ^= UINT64_C(1) << bit % 64;
        CHECK_STATUS(tenon_latest_open(info.name, 0, 0, &other), TENON_ERR_CORRUPT);
        header[bit / 64] ^= UINT64_C(1) << bit % 64;
    }
    memcpy(header, later_format, sizeof later_format);
    CHECK_STATUS(tenon_latest_open(info.name, 0, 0, &other), TENON_ERR_UNSUPPORTED);
    memcpy(header, too_large, sizeof too_large);
    CHECK_STATUS(tenon_latest_open(info.name, 0, 0, &other), TENON_ERR_CORRUPT);
    CHECK_MESSAGE("4097");
    shm_unmap(header, 4096);
    CHECK_OK(tenon_latest_release(latest));
}

static void damage_is_an_error_and_publishing_repairs_it(void) {
    tenon_latest *latest = create_latest(CAPACITY);
    tenon_latest_writer *writer = create_writer(latest);
    uint64_t *header = shm_map(info_of(latest).name, 4096);
    for (uint64_t version = 1; version <= 8; version++) {
        publish_version(writer, version);
        check_newest(latest, version);
        uint64_t *record = header + RECORDS + version % 3 * RECORD_WORDS, none = 0;
        if (version % 4 == 0)
            header[CURRENT] = UINT64_MAX;
        if (version % 4 == 1)
            header[CURRENT] += 3;
        if (version % 4 == 2)
            record[0]--;
        if (version % 4 == 3)
            record[1] = CAPACITY + 1;
        CHECK_STATUS(read_version(latest, &none, TENON_WAIT_FOREVER), TENON_ERR_CORRUPT);
    }
    shm_unmap(header, 4096);
    CHECK_OK(tenon_latest_writer_release(writer));
    CHECK_OK(tenon_latest_release(latest));
}

static void no_scribble_crashes_a_call(void) {
    tenon_latest *latest = create_latest(100);
    uint64_t *header = shm_map(info_of(latest).name, 4096), seed = 4, published = 0;
    for (int round = 0; round < 3000; round++) {
        for (int i = 0; i < HEADER_WORDS; i++) {
            uint64_t any = check_random(&seed), few = check_random(&seed) % 4;
            uint64_t words[] = {header[i], header[i], few, ~few, (UINT64_C(1) << 62) - few, any};
            header[i] = words[check_random(&seed) % 6];
        }
        uint8_t bytes[100] = {0};
        tenon_latest_value value;
        tenon_status status = tenon_latest_read(latest, 0, 0, bytes, sizeof bytes, &value);
        CHECK(status == TENON_OK ? value.size <= sizeof bytes : status != TENON_ERR_INTERNAL);
        tenon_latest_info info = {.struct_size = sizeof info};
        CHECK(tenon_latest_get_info(latest, &info) != TENON_ERR_INTERNAL);
        tenon_latest_writer *writer;
        status = tenon_latest_writer_create(latest, 0, 0, &writer);
        if (status == TENON_ERR_CORRUPT)
            continue;
        CHECK_OK(status);
        status = tenon_latest_writer_publish(writer, "whole", 6, NULL);
        if (status != TENON_ERR_LIMIT_EXCEEDED) {
            CHECK_OK(tenon_latest_read(latest, 0, 0, bytes, sizeof bytes, &value));
            CHECK(value.size == 6 && memcmp(bytes, "whole", 6) == 0);
            published++;
        }
        CHECK_OK(tenon_latest_writer_release(writer));
    }
    CHECK(published > 500);
    shm_unmap(header, 4096);
    CHECK_OK(tenon_latest_release(latest));
}

/* The last version whose publication returned, in memory that outlives the writer. */
INHERITED static volatile uint64_t *acknowledged;

static void write_until_killed(process parent, void *name) {
    tenon_latest *latest = open_latest(name, 0);
    process_send(parent, 0);
    tenon_latest_writer *writer = create_writer(latest);
    for (uint64_t version = info_of(latest).version + 1;; version++) {
        publish_version(writer, version);
        *acknowledged = version;
    }
}

static void read_until_killed(process parent, void *name) {
    tenon_latest *latest = open_latest(name, TENON_REGION_READ_ONLY);
    process_send(parent, 0);
    for (uint64_t version = 0;;) {
        tenon_status status = read_version(latest, &version, LONG_TIMEOUT);
        if (status != TENON_ERR_PEER_LOST)
            CHECK_OK(status);
    }
}

static process start(int index, char *name) {
    process child = process_spawn_with(index == 0 ? write_until_killed : read_until_killed, name,
                                       strlen(name) + 1);
    process_receive(child);
    return child;
}

static void random_kills_tear_and_lose_nothing(void) {
    acknowledged = process_shared_memory(sizeof *acknowledged);
    tenon_latest *latest = create_latest(CAPACITY);
    tenon_latest_info info = info_of(latest);
    uint64_t *header = shm_map(info.name, 4096), seed = 1, version = 0, mid_write = 0;
    process children[3];
    for (int i = 0; i < 3; i++)
        children[i] = start(i, info.name);
    CHECK_OK(read_version(latest, &version, LONG_TIMEOUT));

    uint64_t kills = process_kill_count(60);
    for (uint64_t kill = 0; kill < kills; kill++) {
        process_sleep_ns(check_random(&seed) % (3 * MILLISECOND));
        int victim = check_random(&seed) % 2 ? 0 : 1 + (int)(check_random(&seed) % 2);
        process_kill(children[victim]);
        if (victim == 0) {
            uint64_t newest = info_of(latest).version;
            CHECK(newest >= version && newest >= *acknowledged);
            check_newest(latest, version = newest);
            CHECK_EQ(info_of(latest).writer_state, TENON_PEER_DIED);
            mid_write += header[RECORDS + (newest + 1) % 3 * RECORD_WORDS] > 2 * newest;
        } else {
            /* The writer goes on, whatever the reader was doing. */
            uint64_t newest = info_of(latest).version;
            tenon_status status = tenon_latest_wait(latest, newest, LONG_TIMEOUT, &version);
            if (status == TENON_ERR_PEER_LOST)
                status = tenon_latest_wait(latest, newest, LONG_TIMEOUT, &version);
            CHECK_OK(status);
        }
        children[victim] = start(victim, info.name);
    }
    printf("%llu kills, %llu of them in mid-write, over %llu versions\n", (unsigned long long)kills,
           (unsigned long long)mid_write, (unsigned long long)version);
    for (int i = 0; i < 3; i++)
        process_kill(children[i]);
    shm_unmap(header, 4096);
    CHECK_OK(tenon_latest_release(latest));
    check_gone(info.name);
}

int main(void) {
    RUN_WITHOUT_VALGRIND(a_read_that_has_changed_the_buffer_outlasts_its_timeout);
    RUN_WITHOUT_VALGRIND(a_read_that_can_never_finish_leaves_no_mixture);
    RUN_NATIVE(a_writer_that_is_too_fast_leaves_the_buffer_as_it_was);
    RUN(the_header_is_fixed_and_checked_on_open);
    RUN(damage_is_an_error_and_publishing_repairs_it);
    RUN(no_scribble_crashes_a_call);
    RUN(random_kills_tear_and_lose_nothing);
    return check_finish();
}
