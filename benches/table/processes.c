/* Tables across processes: the memory that workers hold, and what a restarted one waits for. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "process.h"
#include "require.h"
#include "rows.h"
#include "stand_in.h"

enum { WORKERS = 8, ROUNDS = 7, PAGE = 4096 };

/* Only children open a device, since a driver does not survive a fork. */
typedef struct worker {
    bool on_gpu, is_shared, touches_pages;
    const void *data;
    size_t size;
    tenon_digest digest;
} worker;

static tenon_device *open_device(const worker *w) {
    tenon_device *device;
    REQUIRE(w->on_gpu ? tenon_device_open_cuda(0, &device)
                      : tenon_device_create_host(NULL, &device));
    return device;
}

static void get_table(const worker *w, tenon_device *device) {
    tenon_table_desc desc = {.struct_size = sizeof desc, .digest = &w->digest};
    desc.flags = w->is_shared ? TENON_TABLE_ACROSS_PROCESSES : 0;
    tenon_table *table;
    tenon_table_info info = {.struct_size = sizeof info};
    REQUIRE(tenon_table_acquire(device, w->data, w->size, &desc, &table));
    REQUIRE(tenon_table_get_info(table, &info));
    for (size_t at = 0; w->touches_pages && at < w->size; at += PAGE) {
        (void)((const volatile char *)info.pointer)[at];
    }
}

/* This process's share of the memory that it maps, with its page tables, by the kernel's count. */
static uint64_t host_bytes(void) {
    static const char *const FIELDS[][2] = {{"/proc/self/smaps_rollup", "Pss: %lu"},
                                            {"/proc/self/status", "VmPTE: %lu"}};
    uint64_t total = 0;
    for (size_t i = 0; i < 2; i++) {
        FILE *file = fopen(FIELDS[i][0], "r");
        REQUIRE_SYSTEM(file);
        unsigned long kib = 0;
        for (char line[256];
             fgets(line, sizeof line, file) && sscanf(line, FIELDS[i][1], &kib) < 1;)
            ;
        fclose(file);
        total += kib * 1024;
    }
    return total;
}

static uint64_t used_bytes(const worker *w, tenon_device *device) {
    tenon_device_info info = {.struct_size = sizeof info};
    REQUIRE(tenon_device_get_info(device, &info));
    return w->on_gpu ? info.total_bytes - info.free_bytes : host_bytes();
}

enum { PAUSE, MEASURE, GET };

static void obey(process parent, void *argument) {
    tenon_device *device = open_device(argument);
    used_bytes(argument, device);
    for (uint64_t order; process_try_receive(parent, &order);) {
        if (order == GET) {
            get_table(argument, device);
        }
        process_send(parent, order == MEASURE ? used_bytes(argument, device) : 0);
    }
}

/* Gives the sum of the answers. */
static double order_all(const process *workers, size_t count, uint64_t order) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        process_send(workers[i], order);
    }
    for (size_t i = 0; i < count; i++) {
        sum += (double)process_receive(workers[i]);
    }
    return sum;
}

static double megabytes_held(worker w, size_t count) {
    process workers[WORKERS];
    w.touches_pages = !w.on_gpu;
    for (size_t i = 0; i < count; i++) {
        workers[i] = process_spawn(obey, &w);
    }
    // A GPU reports all processes' memory to each of them.
    size_t measured = w.on_gpu ? 1 : count;
    order_all(workers, count, PAUSE);
    double before = order_all(workers, measured, MEASURE);
    order_all(workers, count, GET);
    double after = order_all(workers, measured, MEASURE);
    for (size_t i = 0; i < count; i++) {
        process_kill(workers[i]);
    }
    return (after - before) / MB;
}

static void time_one_get(process parent, void *argument) {
    tenon_device *device = open_device(argument);
    double start = bench_now();
    get_table(argument, device);
    process_send(parent, (uint64_t)(bench_now() - start));
    process_idle();
}

static double milliseconds_in_new_process(void *w) {
    process child = process_spawn(time_one_get, w);
    double nanoseconds = (double)process_receive(child);
    process_kill(child);
    return nanoseconds / 1e6;
}

static void time_restart(worker own, double out_costs[2]) {
    worker shared = own;
    shared.is_shared = true;
    process holder = process_spawn(obey, &shared);
    order_all(&holder, 1, GET);
    shared.data = NULL;
    bench_case cases[] = {{milliseconds_in_new_process, &shared},
                          {milliseconds_in_new_process, &own}};
    bench_medians(cases, 2, ROUNDS, out_costs);
    process_kill(holder);
}

static void measure(bool on_gpu, bool prints) {
    size_t size = prints ? 220 * MB : MB;
    void *data = random_bytes(size, (uint64_t)process_id());
    worker own = {.on_gpu = on_gpu, .data = data, .size = size};
    REQUIRE(tenon_digest_compute(data, size, &own.digest));
    worker shared = own;
    shared.is_shared = true;
    double held = megabytes_held(shared, WORKERS), one_copy = megabytes_held(own, 1), costs[2];
    time_restart(own, costs);
    if (prints) {
        bench_row(on_gpu ? "table.gpu_processes" : "table.processes", held, one_copy,
                  BENCH_BOUND "one copy", "MB");
        bench_row(on_gpu ? "table.gpu_restart" : "table.restart", costs[0], costs[1],
                  BENCH_SCALING "uploading it", "ms");
    }
    if (!on_gpu) {
        own.touches_pages = true;
        time_restart(own, costs);
        bench_row("table.restart.touched", costs[0], costs[1], BENCH_SCALING "uploading it", "ms");
    }
    free(data);
}

void measure_processes(void) {
    measure(false, true);
}

enum { NO_GPU, STAND_IN, REAL_GPU };

static void report_driver(process parent, void *unused) {
    (void)unused;
    process_send(parent, !cuda_load() ? NO_GPU : stand_in ? STAND_IN : REAL_GPU);
}

void measure_gpu_processes(void) {
    process child = process_spawn(report_driver, NULL);
    uint64_t driver = process_receive(child);
    process_join(child);
    // The stand-in's figures say nothing about a GPU, so there the code only runs.
    if (driver != NO_GPU) {
        measure(true, driver == REAL_GPU);
    }
}
