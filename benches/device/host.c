/* What coherence costs, on two host devices. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "check.h"
#include "pocl.h"
#include "require.h"
#include "rows.h"

typedef struct pair {
    tenon_device *devices[2];
    tenon_context *context;
    tenon_queue *queues[2];
} pair;

static pair open_pair(void) {
    /* With a limit, a device's free bytes depend on nothing else in the machine. */
    tenon_host_device_desc desc = {.struct_size = sizeof desc, .limit = 1024 * MIB};
    pair p;
    for (int i = 0; i < 2; i++) {
        REQUIRE(tenon_device_create_host(&desc, &p.devices[i]));
    }
    REQUIRE(tenon_context_create(p.devices, 2, NULL, &p.context));
    for (int i = 0; i < 2; i++) {
        REQUIRE(tenon_queue_create(p.context, p.devices[i], NULL, &p.queues[i]));
    }
    return p;
}

static void close_pair(const pair *p) {
    REQUIRE(tenon_context_release(p->context));
    for (int i = 0; i < 2; i++) {
        REQUIRE(tenon_queue_release(p->queues[i]));
        REQUIRE(tenon_device_release(p->devices[i]));
    }
}

static uint64_t free_bytes(const pair *p) {
    uint64_t total = 0;
    for (int i = 0; i < 2; i++) {
        tenon_device_info info = {.struct_size = sizeof info};
        REQUIRE(tenon_device_get_info(p->devices[i], &info));
        total += info.free_bytes;
    }
    return total;
}

static void fill(tenon_queue *queue, tenon_buffer *buffer, uint64_t offset, uint64_t size,
                 uint8_t value) {
    REQUIRE(tenon_queue_fill_buffer(queue, buffer, offset, size, &value, 1, &BLOCKING, NULL));
}

/* Returns the address, which does not change while the buffer exists. */
static uint8_t *acquire_and_release(tenon_queue *queue, tenon_use use) {
    uint64_t address;
    tenon_acquisition *held;
    REQUIRE(tenon_queue_acquire(queue, &use, 1, NULL, &address, &held, NULL));
    REQUIRE(tenon_queue_release_acquisition(queue, held, NULL, NULL));
    return (uint8_t *)address;
}

/* Counts the moved bytes without trusting Tenon's counter. It fills the reader's copy with a
 * marker, through a raw pointer, and then counts the bytes where the marker was overwritten. */
void count_bytes_moved(bool verbose) {
    (void)verbose;
    enum { SIZE = 256 * MIB, OFFSET = 100 * MIB + 3, WRITTEN = 16, OLD = 1, NEW = 2, MARKER = 3 };
    pair p = open_pair();
    uint64_t free_at_first = free_bytes(&p);
    tenon_buffer *buffer = new_buffer(p.context, SIZE), *view;
    tenon_sub_buffer_desc part = {.struct_size = sizeof part, .offset = OFFSET, .size = WRITTEN};
    REQUIRE(tenon_buffer_create_sub(buffer, &part, &view));
    CHECK_EQ(free_bytes(&p), free_at_first);

    tenon_use all = {.buffer = buffer, .size = SIZE, .access = TENON_ACCESS_READ};
    fill(p.queues[0], buffer, 0, SIZE, OLD);
    uint8_t *copy = acquire_and_release(p.queues[1], all);
    CHECK(copy[0] == OLD && copy[SIZE - 1] == OLD);
    CHECK_EQ(free_bytes(&p), free_at_first - 2 * SIZE);

    memset(copy, MARKER, SIZE);
    fill(p.queues[0], buffer, OFFSET, WRITTEN, NEW);
    CHECK_EQ(acquire_and_release(p.queues[1], all), copy);
    uint64_t moved = 0;
    for (size_t i = 0; i < SIZE; i++) {
        moved += copy[i] != MARKER;
    }
    CHECK(copy[OFFSET] == NEW && copy[OFFSET + WRITTEN - 1] == NEW);
    bench_row("device.moved_bytes", (double)moved, WRITTEN, BENCH_BOUND "the bytes written",
              "bytes");
    REQUIRE(tenon_buffer_release(view));
    REQUIRE(tenon_buffer_release(buffer));
    close_pair(&p);
}

enum { COPY_ROUNDS = 41 };

typedef struct copy_job {
    tenon_queue *queue;
    tenon_buffer *buffer;
    size_t size, repeats;
    void *from, *to;
} copy_job;

static double write_with_tenon(void *context) {
    copy_job *c = context;
    double start = bench_now();
    for (size_t i = 0; i < c->repeats; i++) {
        REQUIRE(
            tenon_queue_write_buffer(c->queue, c->buffer, 0, c->size, c->from, &BLOCKING, NULL));
    }
    return (bench_now() - start) / (double)c->repeats;
}

static double write_with_pocl(void *context) {
    copy_job *c = context;
    double start = bench_now();
    for (size_t i = 0; i < c->repeats; i++) {
        pocl_write(c->from);
    }
    return (bench_now() - start) / (double)c->repeats;
}

static double plain_memcpy(void *context) {
    copy_job *c = context;
    /* Otherwise the compiler may see that only one of the copies is needed. */
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    double start = bench_now();
    for (size_t i = 0; i < c->repeats; i++) {
        copy(c->to, c->from, c->size);
    }
    return (bench_now() - start) / (double)c->repeats;
}

/* All three copy between the same addresses, so that page size and alignment favour none. */
static void time_write(const char *row, size_t size, size_t repeats, const char *unit,
                       double ns_per_unit) {
    pair p = open_pair();
    copy_job c = {p.queues[0], new_buffer(p.context, size), size, repeats, NULL, NULL};
    c.from = memset(require_array(size, 1), 7, size);
    write_with_tenon(&c);
    tenon_use all = {.buffer = c.buffer, .size = size, .access = TENON_ACCESS_READ_WRITE};
    c.to = acquire_and_release(c.queue, all);
    CHECK(memcmp(c.to, c.from, size) == 0);
    bool has_pocl = pocl_open(size, c.to);
    if (has_pocl) {
        memset(c.to, 0, size);
        pocl_write(c.from);
        CHECK(memcmp(c.to, c.from, size) == 0);
    }

    double ns[] = {NAN, NAN, NAN};
    bench_case cases[] = {{write_with_tenon, &c}, {plain_memcpy, &c}, {write_with_pocl, &c}};
    bench_medians(cases, has_pocl ? 3 : 2, COPY_ROUNDS, ns);
    char bound_row[64];
    snprintf(bound_row, sizeof bound_row, "%s.memcpy", row);
    bench_row(row, ns[0] / ns_per_unit, ns[2] / ns_per_unit, "PoCL", unit);
    bench_row(bound_row, ns[0] / ns_per_unit, ns[1] / ns_per_unit, BENCH_BOUND "memcpy", unit);
    pocl_close();
    free(c.from);
    REQUIRE(tenon_buffer_release(c.buffer));
    close_pair(&p);
}

void time_copy(bool verbose) {
    (void)verbose;
    time_write("device.copy", 64 * MIB, 1, "ms", 1e6);
    time_write("device.copy.64k", 64 << 10, 200, "ns", 1);
    time_write("device.copy.64", 64, 1000, "ns", 1);
}

enum { RANGES = 100000, RANGE_SIZE = 64, ACQUIRES = 10000, ACQUIRE_ROUNDS = 21 };

typedef struct acquire_job {
    tenon_queue *queue;
    tenon_use use;
    uint64_t seed;
} acquire_job;

/* Acquires a new range each time, from the half that is valid on the queue's device. */
static double acquire_at_random(void *context) {
    acquire_job *a = context;
    double start = bench_now();
    for (int i = 0; i < ACQUIRES; i++) {
        a->use.offset = bench_random(&a->seed) % (RANGES / 2) * 2 * RANGE_SIZE;
        acquire_and_release(a->queue, a->use);
    }
    return (bench_now() - start) / ACQUIRES;
}

/* The row is whichever of reading and writing has the worse ratio. */
void time_acquire(bool verbose) {
    pair p = open_pair();
    tenon_buffer *split = new_buffer(p.context, RANGES * RANGE_SIZE);
    tenon_buffer *unsplit = new_buffer(p.context, RANGES * RANGE_SIZE);
    fill(p.queues[0], unsplit, 0, RANGES * RANGE_SIZE, 0);
    for (uint64_t i = 0; i < RANGES; i++) {
        fill(p.queues[i % 2], split, i * RANGE_SIZE, RANGE_SIZE, 0);
    }
    acquire_job jobs[4];
    bench_case cases[4];
    for (int i = 0; i < 4; i++) {
        tenon_use use = {.buffer = i % 2 ? unsplit : split,
                         .size = RANGE_SIZE,
                         .access = i < 2 ? TENON_ACCESS_READ : TENON_ACCESS_READ_WRITE};
        jobs[i] = (acquire_job){.queue = p.queues[0], .use = use, .seed = (uint64_t)i / 2};
        cases[i] = (bench_case){acquire_at_random, &jobs[i]};
    }
    double costs[4];
    bench_medians(cases, 4, ACQUIRE_ROUNDS, costs);
    const double *reading = costs, *writing = costs + 2;
    if (verbose) {
        fprintf(stderr, "device.acquire reading %.0f against %.0f, writing %.0f against %.0f\n",
                reading[0], reading[1], writing[0], writing[1]);
    }
    const double *worse = reading[0] / reading[1] > writing[0] / writing[1] ? reading : writing;
    bench_row("device.acquire", worse[0], worse[1], BENCH_SCALING "an unsplit buffer", "ns/pair");
    REQUIRE(tenon_buffer_release(split));
    REQUIRE(tenon_buffer_release(unsplit));
    close_pair(&p);
}

enum { OPEN = 10000, TURNS = 2000 };

typedef struct crowd_job {
    pair *devices;
    tenon_buffer *buffer;
    uint64_t seed;
} crowd_job;

/* The devices take turns to write a range, so each acquire fetches it. */
static double acquire_in_turns(void *context) {
    crowd_job *c = context;
    tenon_use use = {.buffer = c->buffer, .size = RANGE_SIZE, .access = TENON_ACCESS_READ_WRITE};
    double start = bench_now();
    for (int i = 0; i < TURNS; i++) {
        use.offset = bench_random(&c->seed) % OPEN * 2 * RANGE_SIZE;
        acquire_and_release(c->devices->queues[1], use);
        acquire_and_release(c->devices->queues[0], use);
    }
    return (bench_now() - start) / (2 * TURNS);
}

/* The ranges that are held open for writing lie between those that are timed. */
void time_acquire_among_open(bool verbose) {
    (void)verbose;
    pair p = open_pair();
    crowd_job crowded = {.devices = &p, .buffer = new_buffer(p.context, 2 * OPEN * RANGE_SIZE)};
    crowd_job alone = {.devices = &p, .buffer = new_buffer(p.context, 2 * OPEN * RANGE_SIZE)};
    fill(p.queues[0], crowded.buffer, 0, 2 * OPEN * RANGE_SIZE, 0);
    fill(p.queues[0], alone.buffer, 0, 2 * OPEN * RANGE_SIZE, 0);
    tenon_acquisition **held = require_array(OPEN, sizeof *held);
    for (uint64_t address, i = 0; i < OPEN; i++) {
        tenon_use use = {.buffer = crowded.buffer,
                         .offset = (2 * i + 1) * RANGE_SIZE,
                         .size = RANGE_SIZE,
                         .access = TENON_ACCESS_READ_WRITE};
        REQUIRE(tenon_queue_acquire(p.queues[0], &use, 1, NULL, &address, &held[i], NULL));
    }
    double costs[2];
    bench_case cases[] = {{acquire_in_turns, &crowded}, {acquire_in_turns, &alone}};
    bench_medians(cases, 2, ACQUIRE_ROUNDS, costs);
    bench_row("device.acquire_among_open", costs[0], costs[1], BENCH_SCALING "none open",
              "ns/pair");
    for (int i = 0; i < OPEN; i++) {
        REQUIRE(tenon_queue_release_acquisition(p.queues[0], held[i], NULL, NULL));
    }
    free(held);
    REQUIRE(tenon_buffer_release(crowded.buffer));
    REQUIRE(tenon_buffer_release(alone.buffer));
    close_pair(&p);
}

enum { MAP_SIZE = MIB, MAPS = 200, MAP_ROUNDS = 31 };

/* Each map must hold what the last one wrote. */
static void count_in(uint32_t *mapped, uint32_t count) {
    CHECK(count == 0 || mapped[0] == count - 1);
    mapped[0] = count;
}

static double map_with_tenon(void *context) {
    copy_job *c = context;
    double start = bench_now();
    for (uint32_t i = 0; i < MAPS; i++) {
        void *mapped;
        REQUIRE(tenon_queue_map_buffer(c->queue, c->buffer, 0, MAP_SIZE,
                                       TENON_MAP_READ | TENON_MAP_WRITE, &BLOCKING, &mapped, NULL));
        count_in(mapped, i);
        REQUIRE(tenon_queue_unmap_buffer(c->queue, c->buffer, mapped, NULL, NULL));
    }
    REQUIRE(tenon_queue_finish(c->queue));
    return (bench_now() - start) / MAPS;
}

static double map_with_pocl(void *unused) {
    (void)unused;
    double start = bench_now();
    for (uint32_t i = 0; i < MAPS; i++) {
        void *mapped = pocl_map();
        count_in(mapped, i);
        pocl_unmap(mapped);
    }
    pocl_finish();
    return (bench_now() - start) / MAPS;
}

void time_map(bool verbose) {
    (void)verbose;
    pair p = open_pair();
    copy_job c = {.queue = p.queues[0], .buffer = new_buffer(p.context, MAP_SIZE)};
    double costs[2] = {NAN, NAN};
    bench_case cases[] = {{map_with_tenon, &c}, {map_with_pocl, NULL}};
    bench_medians(cases, pocl_open(MAP_SIZE, NULL) ? 2 : 1, MAP_ROUNDS, costs);
    bench_row("device.map", costs[0], costs[1], "PoCL", "ns/pair");
    pocl_close();
    REQUIRE(tenon_buffer_release(c.buffer));
    close_pair(&p);
}
