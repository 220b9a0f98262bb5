/* The benchmarks of memory that processes share. */
#include <stdlib.h>

#include "options.h"
#include "rows.h"

static const struct {
    const char *name;
    void (*run)(void);
} GROUPS[] = {
    {"create", bench_create},
    {"open", bench_open},
    {"open_crowded", bench_open_crowded},
    {"round_trip", bench_round_trip},
    {"wake", bench_wake},
    {"channel", bench_channel},
    {"channel_memory", bench_channel_memory},
    {"poll", bench_poll},
    {"latency", bench_latency},
    {"stream", bench_stream},
    {"idle_lanes", bench_idle_lanes},
};

enum { GROUP_COUNT = sizeof GROUPS / sizeof *GROUPS };

int main(int argc, char **argv) {
    const char *names[GROUP_COUNT];
    for (size_t g = 0; g < GROUP_COUNT; g++) {
        names[g] = GROUPS[g].name;
    }
    bench_options options = bench_parse(argc, argv, names, GROUP_COUNT);
    for (size_t g = 0; g < GROUP_COUNT; g++) {
        if (options.groups >> g & 1) {
            GROUPS[g].run();
        }
    }
    return EXIT_SUCCESS;
}
