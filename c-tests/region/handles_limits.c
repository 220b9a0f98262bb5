/* What a system's handle keeps and forbids, and the handles and options that are refused. */
#include "handles.h"

static void nobody_can_shrink_a_nameless_region(void) {
    tenon_region *region = create(10 * system_page_size());
    tenon_os_handle handle = export_region(region, 0);
    CHECK(!os_handle_shrink(handle));
    pattern_fill(region_bytes(region), 10 * system_page_size(), 1);
    os_handle_close(handle);
    CHECK_OK(tenon_region_release(region));
}

static void a_handle_holds_its_name_until_the_last_release(void) {
    shm_name name = shm_fresh_name();
    tenon_region *region = region_create(DESC(.name = name.text, BYTES(SIZE)));
    tenon_os_handle handle = export_region(region, 0);
    CHECK_OK(tenon_region_release(region));
    region_sweep();
    CHECK_OK(region_try_open(DESC(.name = name.text)));
    CHECK_OK(tenon_region_release(open_and_close(handle, 0)));
    CHECK(shm_is_gone(&name));
}

static void foreign_memory_opens_as_bytes_or_as_stated(void) {
    uint64_t size = 2 * system_page_size();
    void *bytes = malloc(size);
    pattern_fill(bytes, size, 4);
    tenon_os_handle handle = os_handle_of_memory(bytes, size);
    free(bytes);

    tenon_region *region = region_open(DESC(FROM_HANDLE(handle, 0)));
    tenon_region_info info = region_info(region);
    CHECK(info.is_foreign && info.size == size && info.file_size == size && info.dtype.bits == 8);
    CHECK(pattern_holds(info.data, size, 4));

    tenon_region *words = region_open(DESC(FROM_HANDLE(handle, 0), .dtype = INT32, SHAPE(2, 2)));
    uint32_t found;
    CHECK_OK(tenon_region_store(words, 12, 77));
    CHECK_OK(tenon_region_wait(region, 12, 0, 0, NULL, &found));
    CHECK_EQ(found, 77);

    tenon_seat *seat;
    tenon_channel *channel;
    CHECK_STATUS(tenon_region_take_seat(region, 0, 0, &seat), TENON_ERR_UNSUPPORTED);
    CHECK_STATUS(tenon_channel_import(handle, 0, &channel), TENON_ERR_MISMATCH);
    CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(handle, 0), BYTES(size + 1))),
                 TENON_ERR_MISMATCH);
    CHECK_MESSAGE("needs");
    os_handle_close(handle);
    CHECK_OK(tenon_region_release(words));
    CHECK_OK(tenon_region_release(region));
}

static void bad_handles_are_refused(void) {
    tenon_channel *channel;
    tenon_latest *latest;
    tenon_os_handle pipe = os_handle_of_pipe();
    CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(pipe, 0))), TENON_ERR_MISMATCH);
    CHECK_STATUS(tenon_latest_import(pipe, 0, &latest), TENON_ERR_MISMATCH);
    os_handle_close(pipe);

    const tenon_os_handle closed[] = {pipe, -1, -2, 1 << 30, INT64_MAX, INT64_MIN};
    for (size_t i = 0; i < sizeof closed / sizeof *closed; i++) {
        CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(closed[i], 0))), TENON_ERR_INVALID_ARGUMENT);
        CHECK_MESSAGE("not an open handle");
        CHECK_STATUS(tenon_channel_import(closed[i], 0, &channel), TENON_ERR_INVALID_ARGUMENT);
    }

    tenon_region *region = create(SIZE);
    tenon_os_handle handle = export_region(region, 0);
    CHECK_STATUS(tenon_channel_import(handle, 0, &channel), TENON_ERR_MISMATCH);
    CHECK_MESSAGE("its role is array");
    CHECK_STATUS(tenon_latest_import(handle, 0, &latest), TENON_ERR_MISMATCH);
    CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(handle + (INT64_C(1) << 32), 0))),
                 TENON_ERR_INVALID_ARGUMENT);
    CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(handle, 0), .name = "x")),
                 TENON_ERR_INVALID_ARGUMENT);
    CHECK_STATUS(region_try_open(DESC(.os_handle = handle)), TENON_ERR_INVALID_ARGUMENT);
    CHECK_MESSAGE("TENON_REGION_FROM_OS_HANDLE");
    CHECK_STATUS(region_try_create(DESC(FROM_HANDLE(handle, 0), BYTES(1))),
                 TENON_ERR_INVALID_ARGUMENT);

    /* This byte is in the shape, which the trailer's checksum covers. */
    region_bytes(region)[region_info(region).file_size - TRAILER_SIZE + 40]++;
    CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(handle, 0))), TENON_ERR_CORRUPT);
    CHECK_OK(region_try_open(DESC(FROM_HANDLE(handle, TENON_REGION_RELAXED), BYTES(SIZE))));
    os_handle_close(handle);
    CHECK_OK(tenon_region_release(region));
}

static void options_that_need_a_name_are_refused(void) {
    const uint32_t flags[] = {TENON_REGION_PERSISTENT, TENON_REGION_UNLINK_ON_CLOSE,
                              TENON_REGION_UNPUBLISHED, TENON_REGION_CREATE_OR_OPEN};
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++)
        CHECK_STATUS(region_try_create(DESC(BYTES(1), .flags = NAMELESS | flags[i])),
                     TENON_ERR_INVALID_ARGUMENT);
    CHECK_STATUS(region_try_create(DESC(BYTES(1), .flags = NAMELESS, .name = "x")),
                 TENON_ERR_INVALID_ARGUMENT);

    tenon_os_handle handle;
    tenon_region *empty = create(0);
    CHECK_STATUS(tenon_region_export(empty, 0, &handle), TENON_ERR_NOT_FOUND);
    CHECK_OK(tenon_region_release(empty));
}

static void a_size_beyond_all_memory_is_an_error(void) {
    CHECK_STATUS(region_try_create(DESC(BYTES(UINT64_C(1) << 50), .flags = NAMELESS)),
                 ON_WINDOWS ? TENON_ERR_OUT_OF_SPACE : TENON_ERR_OUT_OF_HOST_MEMORY);
}

static void without_names_every_region_is_nameless(void) {
    tenon_region *region = region_create(DESC(BYTES(SIZE)));
    CHECK_EQ(region_info(region).name[0], 0);
    CHECK_OK(tenon_region_release(open_and_close(export_region(region, 0), 0)));
    CHECK_OK(tenon_region_release(region));

    tenon_channel *channel;
    CHECK_STATUS(region_try_create(DESC(BYTES(1), .name = "x")), TENON_ERR_UNSUPPORTED);
    CHECK_MESSAGE("no names");
    CHECK_STATUS(region_try_create(DESC(BYTES(1), .flags = TENON_REGION_PERSISTENT)),
                 TENON_ERR_UNSUPPORTED);
    CHECK_STATUS(
        region_try_create(DESC(BYTES(1), .name = "x", .flags = TENON_REGION_CREATE_OR_OPEN)),
        TENON_ERR_UNSUPPORTED);
    CHECK_STATUS(region_try_open(DESC(.name = "x")), TENON_ERR_UNSUPPORTED);
    CHECK_STATUS(tenon_channel_open("x", 0, 0, &channel), TENON_ERR_UNSUPPORTED);
    CHECK_STATUS(tenon_region_remove("x"), TENON_ERR_UNSUPPORTED);
    CHECK_EQ(region_sweep().removed_count, 0);
}

#ifndef _WIN32
#include <fcntl.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void descriptors_of_no_memory_are_refused(void) {
    const tenon_os_handle handles[] = {os_handle_of_memory("", 0), open("/dev/zero", O_RDWR),
                                       open(check_temp_dir(), O_RDONLY)};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) {
        CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(handles[i], READ_ONLY))), TENON_ERR_MISMATCH);
        os_handle_close(handles[i]);
    }
}

static void read_sample(const char *path, void *bytes, size_t size) {
    FILE *file = fopen(path, "rb");
    CHECK(file && fread(bytes, size, 1, file) == 1 && fclose(file) == 0);
}

static void the_first_table_of_locks_still_names_the_seats(void) {
    static unsigned char bytes[2][4096];
    read_sample(TENON_DATA_DIR "/formats/region/v1.region", bytes[0], sizeof bytes[0]);
    read_sample(TENON_DATA_DIR "/formats/region/android-v1.locks", bytes[1], 32);
    tenon_region *region = open_and_close(os_handle_of_memory(bytes, sizeof bytes), 0);
    tenon_region_info info = region_info(region);
    CHECK(!info.is_foreign && info.size == 420 && pattern_holds(info.data, 420, 1));

    static const char NAME[] = "\0tenon.0123456789abcdeffedcba9876543210.seat.3";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, NAME, sizeof NAME);
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + sizeof NAME - 1;
    int lock = socket(AF_UNIX, SOCK_DGRAM, 0);
    CHECK(bind(lock, (struct sockaddr *)&address, length) == 0);
    tenon_seat *seat;
    CHECK_STATUS(tenon_region_take_seat(region, 3, 0, &seat), TENON_ERR_BUSY);
    CHECK(close(lock) == 0);
    CHECK_OK(tenon_seat_release(take_seat(region, 3)));
    CHECK_OK(tenon_region_release(region));
}

enum { ANOTHER_USER = 12345 };

static bool can_become_another_user(void) {
    tenon_os_handle file = os_handle_of_memory("", 0);
    bool can = fchown((int)file, ANOTHER_USER, ANOTHER_USER) == 0;
    os_handle_close(file);
    return can;
}

static void send_as_another_user(process parent, void *unused) {
    (void)unused;
    CHECK_EQ(setuid(ANOTHER_USER), 0);
    send_and_close(parent, export_region(create(SIZE), 0));
    send_and_close(parent, os_handle_of_memory("data", 4));

    /* The owner's mode keeps this user from turning a read-only handle into a writable one. */
    tenon_os_handle handle = os_handle_receive(parent);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", (int)handle);
    int reopened = open(path, O_RDWR);
    CHECK(reopened < 0 || !os_handle_maps_writable(reopened));
    CHECK_OK(region_try_open(DESC(FROM_HANDLE(handle, READ_ONLY))));
}

static void another_users_memory_must_be_unable_to_shrink(void) {
    if (!can_become_another_user())
        check_skip("only root can act as another user");
    process child = process_spawn(send_as_another_user, NULL);
    CHECK_OK(tenon_region_release(open_and_close(os_handle_receive(child), 0)));
    tenon_os_handle unsealed = os_handle_receive(child);
    CHECK_STATUS(region_try_open(DESC(FROM_HANDLE(unsealed, 0))), TENON_ERR_PERMISSION_DENIED);
    CHECK_MESSAGE("shrinking");
    CHECK_OK(region_try_open(DESC(FROM_HANDLE(unsealed, TENON_REGION_ANY_OWNER))));
    CHECK_EQ(fcntl((int)unsealed, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    CHECK_OK(tenon_region_release(open_and_close(unsealed, 0)));

    tenon_region *region = create(SIZE);
    send_and_close(child, export_region(region, READ_ONLY));
    process_join(child);
    CHECK_OK(tenon_region_release(region));
}
#endif

int main(void) {
    RUN(nobody_can_shrink_a_nameless_region);
    RUN(foreign_memory_opens_as_bytes_or_as_stated);
    RUN(bad_handles_are_refused);
    RUN(options_that_need_a_name_are_refused);
    RUN(a_size_beyond_all_memory_is_an_error);
    if (has_names())
        RUN(a_handle_holds_its_name_until_the_last_release);
    else
        RUN(without_names_every_region_is_nameless);
    if (!has_names())
        RUN_ON_LINUX("a lock is no socket", the_first_table_of_locks_still_names_the_seats);
    RUN_ON_LINUX("a handle is no descriptor", descriptors_of_no_memory_are_refused);
    RUN_ON_LINUX("no section can shrink", another_users_memory_must_be_unable_to_shrink);
    return check_finish();
}
