/* Acquire, release, migrate and mark written, on every back end. */
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "devices.h"
#include "stand_in.h"

enum { SIZE = 4096 };

static const tenon_command_desc BLOCK = {sizeof BLOCK, TENON_COMMAND_BLOCKING, NULL, 0};

static tenon_buffer *make(tenon_context *context, uint64_t size, uint32_t flags, void *host) {
    tenon_buffer_desc desc = {
        .struct_size = sizeof desc, .flags = flags, .size = size, .host_pointer = host};
    tenon_buffer *buffer;
    CHECK_OK(tenon_buffer_create(context, &desc, &buffer));
    return buffer;
}

static uint64_t moved(tenon_buffer *buffer) {
    tenon_buffer_info info = {.struct_size = sizeof info};
    CHECK_OK(tenon_buffer_get_info(buffer, &info));
    return info.moved_bytes;
}

static tenon_use range(tenon_buffer *buffer, uint64_t offset, uint64_t size, tenon_access access) {
    return (tenon_use){.buffer = buffer, .offset = offset, .size = size, .access = access};
}

static CUstream stream_of(tenon_queue *queue) {
    tenon_queue_info info = {.struct_size = sizeof info};
    CHECK_OK(tenon_queue_get_info(queue, &info));
    return (CUstream)(uintptr_t)info.cuda_stream;
}

/* Sets bytes without calling Tenon, as an engine's kernel would. */
static void kernel(tenon_queue *queue, uint64_t address, uint8_t value, uint64_t size) {
    CUstream stream = stream_of(queue);
    if (!stream) {
        memset((void *)(uintptr_t)address, value, size);
        return;
    }
    CUcontext context;
    CHECK_CU(cu.StreamGetCtx(stream, &context));
    CHECK_CU(cu.CtxPushCurrent(context));
    CHECK_CU(cu.MemsetD8Async(address, value, size, stream));
    CHECK_CU(cu.CtxPopCurrent(&context));
}

static tenon_acquisition *acquire(tenon_queue *queue, tenon_use use, uint64_t *address) {
    tenon_acquisition *held;
    CHECK_OK(tenon_queue_acquire(queue, &use, 1, NULL, address, &held, NULL));
    return held;
}

static void release(tenon_queue *queue, tenon_acquisition *held) {
    CHECK_OK(tenon_queue_release_acquisition(queue, held, NULL, NULL));
}

static void touch(tenon_queue *queue, tenon_use use) {
    uint64_t address;
    release(queue, acquire(queue, use, &address));
}

static void set(tenon_queue *queue, tenon_buffer *buffer, uint64_t at, uint64_t size, uint8_t to) {
    uint64_t address;
    tenon_use use = range(buffer, at, size, TENON_ACCESS_OVERWRITE);
    tenon_acquisition *held = acquire(queue, use, &address);
    kernel(queue, address, to, size);
    release(queue, held);
}

static void expect(tenon_queue *queue, tenon_buffer *buffer, uint64_t at, uint64_t size, int is) {
    uint8_t bytes[SIZE];
    CHECK_OK(tenon_queue_read_buffer(queue, buffer, at, size, bytes, &BLOCK, NULL));
    for (uint64_t i = 0; i < size; i++) {
        CHECK_EQ(bytes[i], is);
    }
}

static void only_stale_bytes_move(rig *r) {
    tenon_buffer *buffer = make(r->context, SIZE, 0, NULL);
    tenon_use all = range(buffer, 0, SIZE, TENON_ACCESS_READ);
    touch(r->queues[2], all);
    set(r->queues[0], buffer, 0, SIZE, 1);
    CHECK_EQ(moved(buffer), 0);
    touch(r->queues[1], all);
    touch(r->queues[1], all);
    CHECK_EQ(moved(buffer), SIZE);
    set(r->queues[0], buffer, 100, 16, 2);
    touch(r->queues[1], all);
    CHECK_EQ(moved(buffer), SIZE + 16);
    expect(r->queues[1], buffer, 0, 100, 1);
    expect(r->queues[1], buffer, 100, 16, 2);
    set(r->queues[2], buffer, 0, SIZE, 3);
    CHECK_EQ(moved(buffer), SIZE + 16);
    expect(r->queues[0], buffer, 0, SIZE, 3);
    CHECK_OK(tenon_buffer_release(buffer));
}

static void kernels_match_a_flat_array(rig *r) {
    static const uint32_t modes[] = {0, TENON_BUFFER_PINNED};
    for (uint64_t seed = 0; seed < 4; seed++) {
        uint8_t model[SIZE], seen[SIZE];
        uint64_t state = seed;
        memset(model, 7, SIZE);
        uint32_t flags = modes[seed % 2] | TENON_BUFFER_COPY_HOST_POINTER;
        tenon_buffer *buffer = make(r->context, SIZE, flags, model);
        for (int step = 1; step <= 400; step++) {
            tenon_queue *queue = r->queues[check_random(&state) % RIG_DEVICES];
            uint64_t at = check_random(&state) % (SIZE - 200), address;
            uint64_t size = 1 + check_random(&state) % 200;
            tenon_access access = (tenon_access)(1 + check_random(&state) % 3);
            tenon_acquisition *held = acquire(queue, range(buffer, at, size, access), &address);
            if (access != TENON_ACCESS_READ) {
                size = access == TENON_ACCESS_OVERWRITE ? size : (size + 1) / 2;
                kernel(queue, address, (uint8_t)step, size);
                memset(model + at, step, size);
            }
            release(queue, held);
            if (step % 100 == 0) {
                CHECK_OK(tenon_queue_read_buffer(queue, buffer, 0, SIZE, seen, &BLOCK, NULL));
                CHECK(memcmp(seen, model, SIZE) == 0);
            }
        }
        CHECK_OK(tenon_buffer_release(buffer));
    }
}

static void writes_count_at_the_release(rig *r) {
    tenon_buffer *buffer = make(r->context, SIZE, 0, NULL);
    uint64_t address;
    tenon_use use = range(buffer, 64, 64, TENON_ACCESS_OVERWRITE);
    tenon_acquisition *held = acquire(r->queues[0], use, &address);
    set(r->queues[1], buffer, 0, SIZE, 1);
    kernel(r->queues[0], address, 2, 64);
    release(r->queues[0], held);
    expect(r->queues[2], buffer, 0, 64, 1);
    expect(r->queues[2], buffer, 64, 64, 2);
    expect(r->queues[2], buffer, 128, SIZE - 128, 1);
    CHECK_OK(tenon_buffer_release(buffer));
}

static void a_rect_spares_an_acquisition_between_its_rows(rig *r) {
    enum { ROWS = 2048 }; /* too many to be tracked one by one */
    tenon_buffer *buffer = make(r->context, ROWS * 64, 0, NULL);
    set(r->queues[1], buffer, 0, SIZE, 1);
    uint64_t address;
    tenon_use gap = range(buffer, 16, 16, TENON_ACCESS_OVERWRITE);
    tenon_acquisition *held = acquire(r->queues[0], gap, &address);
    kernel(r->queues[0], address, 2, 16);
    gap.offset = 32;
    tenon_acquisition *abandoned = acquire(r->queues[0], gap, &address);
    uint8_t rows[ROWS * 8] = {0};
    tenon_rect_desc rect = {.struct_size = sizeof rect, .extent = {8, ROWS, 1}, .to.row_pitch = 64};
    CHECK_OK(tenon_queue_write_buffer_rect(r->queues[0], buffer, &rect, rows, &BLOCK, NULL));
    release(r->queues[0], held);
    CHECK_OK(tenon_acquisition_abandon(abandoned));
    expect(r->queues[2], buffer, 8, 8, 1);
    expect(r->queues[2], buffer, 16, 16, 2);
    expect(r->queues[2], buffer, 32, 32, 1);
    expect(r->queues[2], buffer, 64, 8, 0);
    CHECK_OK(tenon_buffer_release(buffer));
}

static void an_abandoned_acquisition_keeps_the_content(rig *r) {
    tenon_buffer *buffer = make(r->context, SIZE, 0, NULL);
    set(r->queues[1], buffer, 0, SIZE, 1);
    uint64_t address;
    tenon_use all = range(buffer, 0, SIZE, TENON_ACCESS_OVERWRITE);
    CHECK_OK(tenon_acquisition_abandon(acquire(r->queues[0], all, &address)));
    expect(r->queues[0], buffer, 0, SIZE, 1);

    tenon_acquisition *held = acquire(r->queues[0], all, &address);
    CHECK_OK(tenon_buffer_release(buffer));
    kernel(r->queues[0], address, 2, SIZE);
    CHECK_OK(tenon_acquisition_abandon(held));
}

static void bare_pointers_stay_coherent(rig *r) {
    tenon_buffer *buffer = make(r->context, SIZE, 0, NULL);
    tenon_use use = range(buffer, 0, 32, TENON_ACCESS_READ_WRITE);
    CHECK_STATUS(tenon_queue_mark_written(r->queues[0], &use, 1, NULL, NULL),
                 TENON_ERR_INVALID_STATE);
    uint64_t first, second, acquired;
    CHECK_OK(tenon_buffer_export(buffer, r->devices[0], &first));
    kernel(r->queues[0], first, 1, SIZE);
    CHECK_OK(tenon_queue_finish(r->queues[0]));
    CHECK_OK(tenon_buffer_export(buffer, r->devices[1], &second));
    CHECK_EQ(moved(buffer), 0);

    CHECK_OK(tenon_queue_migrate(r->queues[1], &use, 1, NULL, NULL));
    CHECK_EQ(moved(buffer), 32);
    kernel(r->queues[1], second, 2, 16);
    CHECK_OK(tenon_queue_mark_written(r->queues[1], &use, 1, NULL, NULL));
    expect(r->queues[2], buffer, 0, 16, 2);
    expect(r->queues[2], buffer, 16, SIZE - 16, 1);
    release(r->queues[0], acquire(r->queues[0], range(buffer, 5, 1, TENON_ACCESS_READ), &acquired));
    CHECK_EQ(acquired, first + 5);
    CHECK_OK(tenon_buffer_release(buffer));
}

static void paint(void *surface) {
    memset(stand_in->pixels(*(CUsurfObject *)surface), 9, 8);
}

static void images_and_buffers_go_together(rig *r) {
    uint8_t pixels[16];
    memset(pixels, 4, sizeof pixels);
    tenon_image_desc desc = {.struct_size = sizeof desc,
                             .flags = TENON_IMAGE_COPY_HOST_POINTER,
                             .type = TENON_IMAGE_TYPE_2D,
                             .channel_type = TENON_IMAGE_CHANNEL_UINT8,
                             .channels = 1,
                             .width = 8,
                             .height = 2,
                             .host_pointer = pixels};
    tenon_image *image;
    CHECK_OK(tenon_image_create(r->context, &desc, &image));
    tenon_buffer *buffer = make(r->context, SIZE, 0, NULL);
    tenon_use uses[] = {range(buffer, 0, 64, TENON_ACCESS_READ),
                        {.image = image, .access = TENON_ACCESS_READ_WRITE},
                        range(buffer, 32, 64, TENON_ACCESS_OVERWRITE)};
    uint64_t got[3];
    tenon_acquisition *held;
    CHECK_OK(tenon_queue_acquire(r->queues[0], uses, 3, NULL, got, &held, NULL));
    CHECK_EQ(got[2], got[0] + 32);
    if (!r->cuda) {
        kernel(r->queues[0], got[1], 9, 8);
    } else if (have_stand_in()) {
        CHECK_CU(stand_in->launch(stream_of(r->queues[0]), paint, &got[1], sizeof got[1]));
    }
    release(r->queues[0], held);
    memset(pixels, 0, sizeof pixels);
    CHECK_OK(tenon_queue_read_image(r->queues[1], image, NULL, pixels, 0, 0, &BLOCK, NULL));
    CHECK_EQ(pixels[7], r->cuda && !stand_in ? 4 : 9);
    CHECK_EQ(pixels[8], 4);

    uses[1].size = 16;
    CHECK_STATUS(tenon_queue_migrate(r->queues[0], uses, 3, NULL, NULL),
                 TENON_ERR_INVALID_ARGUMENT);
    CHECK_MESSAGE("uses[1]");
    uses[0].image = image;
    CHECK_STATUS(tenon_queue_migrate(r->queues[0], uses, 1, NULL, NULL),
                 TENON_ERR_INVALID_ARGUMENT);
    CHECK_MESSAGE("both");
    CHECK_OK(tenon_image_release(image));
    CHECK_OK(tenon_buffer_release(buffer));
}

static void bad_uses_are_refused(rig *r) {
    tenon_context *other;
    CHECK_OK(tenon_context_create(r->devices, 1, NULL, &other));
    tenon_buffer *foreign = make(other, SIZE, 0, NULL);
    tenon_buffer *buffer = make(r->context, SIZE, TENON_BUFFER_READ_ONLY, NULL);
    const tenon_status invalid = TENON_ERR_INVALID_ARGUMENT;
    const struct {
        tenon_use use;
        tenon_status status;
        const char *message;
    } cases[] = {
        {range(NULL, 0, 1, TENON_ACCESS_READ), TENON_ERR_INVALID_HANDLE, "NULL"},
        {range(buffer, 0, 1, 0), invalid, "access 0"},
        {range(buffer, 0, 0, TENON_ACCESS_READ), invalid, "size"},
        {range(buffer, 1, SIZE, TENON_ACCESS_READ), invalid, "4096"},
        {range(buffer, UINT64_MAX, 2, TENON_ACCESS_READ), invalid, "4096"},
        {{buffer, NULL, 0, 1, TENON_ACCESS_READ, 1}, invalid, "reserved"},
        {range(buffer, 0, 1, TENON_ACCESS_OVERWRITE), TENON_ERR_PERMISSION_DENIED, "only read"},
        {range(foreign, 0, 1, TENON_ACCESS_READ), invalid, "contexts"},
    };
    tenon_queue *queue = r->queues[0];
    uint64_t address;
    tenon_acquisition *held;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const tenon_use *use = &cases[i].use;
        CHECK_STATUS(tenon_queue_acquire(queue, use, 1, NULL, &address, &held, NULL),
                     cases[i].status);
        CHECK_MESSAGE(cases[i].message);
        CHECK(held == NULL);
        CHECK_STATUS(tenon_queue_migrate(queue, use, 1, NULL, NULL), cases[i].status);
        CHECK_STATUS(tenon_queue_mark_written(queue, use, 1, NULL, NULL), cases[i].status);
    }
    tenon_use good = range(buffer, 0, 1, TENON_ACCESS_READ);
    CHECK_STATUS(tenon_queue_acquire(queue, &good, 1, NULL, NULL, &held, NULL), invalid);
    CHECK_STATUS(tenon_queue_acquire(queue, &good, 1, NULL, &address, NULL, NULL), invalid);
    CHECK_STATUS(tenon_queue_migrate(queue, NULL, 1, NULL, NULL), invalid);
    CHECK_STATUS(tenon_queue_migrate(queue, &good, TENON_COMMAND_MAX_USES + 1, NULL, NULL),
                 TENON_ERR_LIMIT_EXCEEDED);
    CHECK_OK(tenon_queue_acquire(queue, NULL, 0, NULL, NULL, &held, NULL));
    release(queue, held);

    held = acquire(queue, good, &address);
    CHECK_STATUS(tenon_queue_release_acquisition(r->queues[1], held, NULL, NULL), invalid);
    release(queue, held);
    CHECK_STATUS(tenon_queue_release_acquisition(queue, held, NULL, NULL),
                 TENON_ERR_INVALID_HANDLE);
    CHECK_OK(tenon_buffer_release(buffer));
    CHECK_OK(tenon_buffer_release(foreign));
    CHECK_OK(tenon_context_release(other));
}

static tenon_context *with_wait_lists_only(rig *r, size_t devices) {
    tenon_context_desc desc = {sizeof desc, TENON_CONTEXT_WAIT_LISTS_ONLY, NULL};
    tenon_context *context;
    CHECK_OK(tenon_context_create(r->devices, devices, &desc, &context));
    return context;
}

static void wait_lists_alone_make_no_driver_call(rig *r) {
    if (!r->cuda || !have_stand_in()) {
        return;
    }
    for (int queue_first = 0; queue_first < 2; queue_first++) {
        tenon_context *context = with_wait_lists_only(r, 1);
        tenon_queue *queues[2];
        CHECK_OK(tenon_queue_create(context, r->devices[0], NULL, &queues[0]));
        CHECK_OK(tenon_queue_create(context, r->devices[0], NULL, &queues[1]));
        tenon_buffer *buffer = make(context, SIZE, 0, NULL);
        set(queues[0], buffer, 0, SIZE, 1);
        uint64_t calls = stand_in->counts().calls;
        for (uint32_t i = 0; i < 300; i++) {
            touch(queues[i % 2], range(buffer, i, 100, 1 + i % 3));
        }
        CHECK_EQ(stand_in->counts().calls, calls);

        /* No event covers the kernel, yet the memory must outlive it. */
        CHECK(stand_in->counts().pending > 0);
        CHECK_OK(tenon_queue_release(queue_first ? queues[0] : NULL));
        CHECK_OK(tenon_buffer_release(buffer));
        CHECK_OK(tenon_queue_release(queue_first ? NULL : queues[0]));
        CHECK_OK(tenon_queue_release(queues[1]));
        CHECK_OK(tenon_context_release(context));
    }
}

static void wait_lists_alone_still_wait_for_moves(rig *r) {
    tenon_context *context = with_wait_lists_only(r, RIG_DEVICES);
    tenon_queue *queues[3];
    for (int i = 0; i < 3; i++) {
        CHECK_OK(tenon_queue_create(context, r->devices[i ? 2 : 0], NULL, &queues[i]));
    }
    tenon_buffer *buffer = make(context, SIZE, 0, NULL);
    set(queues[0], buffer, 0, SIZE, 5);
    CHECK_OK(tenon_queue_finish(queues[0]));
    touch(queues[1], range(buffer, 0, SIZE, TENON_ACCESS_READ));
    expect(queues[2], buffer, 0, SIZE, 5);
    CHECK_EQ(moved(buffer), SIZE);
    CHECK_OK(tenon_buffer_release(buffer));
    for (int i = 0; i < 3; i++) {
        CHECK_OK(tenon_queue_release(queues[i]));
    }
    CHECK_OK(tenon_context_release(context));
}

static void a_failed_acquire_loses_nothing(rig *r) {
    bool failed = r->cuda && have_stand_in();
    for (uint64_t nth = 1; failed; nth++) {
        tenon_buffer *buffer = make(r->context, SIZE, 0, NULL);
        set(r->queues[0], buffer, 0, SIZE, 1);
        set(r->queues[2], buffer, 100, 100, 2);
        tenon_use all = range(buffer, 0, SIZE, TENON_ACCESS_READ_WRITE);
        uint64_t address;
        tenon_acquisition *held;
        stand_in->fail_call(NULL, nth, 1);
        tenon_status status =
            tenon_queue_acquire(r->queues[1], &all, 1, &BLOCK, &address, &held, NULL);
        if (status == TENON_OK) {
            status = tenon_queue_release_acquisition(r->queues[1], held, &BLOCK, NULL);
        }
        failed = stand_in->failed_call() != NULL;
        stand_in->fail_call(NULL, 0, 0);
        CHECK(failed || (status == TENON_OK && nth > 1));
        if (held && status != TENON_OK) {
            release(r->queues[1], held);
        }
        for (int i = 0; i < RIG_DEVICES; i++) {
            expect(r->queues[i], buffer, 0, 100, 1);
            expect(r->queues[i], buffer, 100, 100, 2);
        }
        CHECK_OK(tenon_buffer_release(buffer));
    }
}

static void finished_events_do_not_pile_up(rig *r) {
    if (!r->cuda || !have_stand_in()) {
        return;
    }
    tenon_buffer *buffer = make(r->context, SIZE, 0, NULL);
    uint64_t before = stand_in->counts().live;
    for (uint64_t at = 0; at < 1000; at++) {
        set(r->queues[0], buffer, at, 1, 1);
        CHECK_OK(tenon_queue_finish(r->queues[0]));
    }
    CHECK(stand_in->counts().live < before + 100);
    CHECK_OK(tenon_buffer_release(buffer));
}

typedef struct reader {
    tenon_queue *queue;
    tenon_buffer *buffer;
} reader;

static void *read_ones(void *argument) {
    reader *job = argument;
    expect(job->queue, job->buffer, 0, 64, 1);
    return NULL;
}

static void a_waiting_host_queue_holds_no_lock(rig *r) {
    if (strcmp(r->name, "mixed") != 0 || !have_stand_in()) {
        return;
    }
    reader job = {r->queues[1], make(r->context, SIZE, 0, NULL)};
    set(r->queues[2], job.buffer, 64, 64, 2);
    uint64_t hold = stand_in->hold(stream_of(r->queues[0]));
    set(r->queues[0], job.buffer, 0, 64, 1);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, read_ones, &job), 0);
    while (moved(job.buffer) == 0) {
        sched_yield();
    }
    expect(r->queues[1], job.buffer, 64, 64, 2);
    stand_in->resume(hold);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_OK(tenon_buffer_release(job.buffer));
}

static void an_acquisition_can_finish_after_its_queue(rig *r) {
    tenon_buffer *buffer = make(r->context, SIZE, 0, NULL);
    for (int i = 0; i < RIG_DEVICES; i++) {
        tenon_use use = range(buffer, 0, SIZE, TENON_ACCESS_OVERWRITE);
        tenon_queue *queue, *other = r->queues[(i + 1) % RIG_DEVICES];
        tenon_acquisition *held;
        uint64_t address;
        uint8_t last = 0;
        CHECK_OK(tenon_queue_create(r->context, r->devices[i], NULL, &queue));
        CHECK_OK(tenon_queue_acquire(queue, &use, 1, NULL, &address, &held, NULL));
        kernel(queue, address, (uint8_t)(i + 1), SIZE);
        CHECK_OK(tenon_queue_release(queue));
        CHECK_OK(tenon_acquisition_finish(held));
        CHECK_STATUS(tenon_acquisition_finish(held), TENON_ERR_INVALID_HANDLE);
        CHECK_OK(tenon_queue_read_buffer(other, buffer, SIZE - 1, 1, &last, &BLOCK, NULL));
        CHECK_EQ(last, i + 1);
    }
    CHECK_OK(tenon_buffer_release(buffer));
}

static void finishing_an_empty_acquisition_still_waits_for_its_queue(rig *r) {
    CUstream stream = stream_of(r->queues[0]);
    if (!stream) {
        return;
    }
    enum { LARGE = 16 << 20 };
    tenon_buffer *buffer = make(r->context, LARGE, 0, NULL);
    tenon_acquisition *held;
    uint64_t address;
    CHECK_OK(tenon_buffer_export(buffer, r->devices[0], &address));
    CHECK_OK(tenon_queue_acquire(r->queues[0], NULL, 0, NULL, NULL, &held, NULL));
    kernel(r->queues[0], address, 1, LARGE);
    CHECK_OK(tenon_acquisition_finish(held));
    CHECK_CU(cu.StreamQuery(stream));
    CHECK_OK(tenon_buffer_release(buffer));
}

int main(void) {
    cuda_load();
    RUN_ON_BACKENDS(only_stale_bytes_move);
    RUN_ON_BACKENDS(kernels_match_a_flat_array);
    RUN_ON_BACKENDS(writes_count_at_the_release);
    RUN_ON_BACKENDS(a_rect_spares_an_acquisition_between_its_rows);
    RUN_ON_BACKENDS(an_abandoned_acquisition_keeps_the_content);
    RUN_ON_BACKENDS(bare_pointers_stay_coherent);
    RUN_ON_BACKENDS(images_and_buffers_go_together);
    RUN_ON_BACKENDS(an_acquisition_can_finish_after_its_queue);
    RUN_ON_BACKENDS(finishing_an_empty_acquisition_still_waits_for_its_queue);
    RUN_ON_BACKENDS(bad_uses_are_refused);
    RUN_ON_BACKENDS(wait_lists_alone_make_no_driver_call);
    RUN_ON_BACKENDS(wait_lists_alone_still_wait_for_moves);
    RUN_ON_BACKENDS(a_failed_acquire_loses_nothing);
    RUN_ON_BACKENDS(finished_events_do_not_pile_up);
    RUN_ON_BACKENDS(a_waiting_host_queue_holds_no_lock);
    return check_finish();
}
