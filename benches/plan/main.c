/* The planner's benchmarks, which README.md in this folder describes. */
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "rows.h"

/* Kinds of instance. An OPEN one has a capacity, but is not expected to reach its bound. A SAMPLE
 * is one of the TIGHT ones that also get pins, gaps and aliases. */
enum { TIGHT = 1, OPEN = 2, GRAPH = 4, HUGE_GRAPH = 8, TILING = 16, SAMPLE = 32 };

typedef enum group {
    FIT,
    MIRRORED,
    BOUND,
    HARD,
    GRAPHS,
    TILINGS,
    TRACES,
    MILLION,
    SHAPED_GRAPHS,
    SHAPED_TIGHT,
    IN_BLOCKS,
    TILINGS_300,
    TILINGS_1000
} group;

static const struct {
    const char *name;
    unsigned kinds;
    double time_limit;
    feature first, last; /* from SHAPED_GRAPHS on: each of these is added in turn */
} GROUPS[] = {
    [FIT] = {"fit", TIGHT | OPEN, 3, PLAIN, PLAIN},
    [MIRRORED] = {"mirrored", TIGHT | OPEN, 3, PLAIN, PLAIN},
    [BOUND] = {"bound", TIGHT, 3, PLAIN, PLAIN},
    [HARD] = {"hard", OPEN, 10, PLAIN, PLAIN},
    [GRAPHS] = {"graphs", GRAPH, 3, PLAIN, PLAIN},
    [TILINGS] = {"tilings", TILING, 3, PLAIN, PLAIN},
    [TRACES] = {"traces", 0, 1, PLAIN, PLAIN},
    [MILLION] = {"million", HUGE_GRAPH, 5, PLAIN, PLAIN},
    [SHAPED_GRAPHS] = {"shaped_graphs", GRAPH, 0, PINS, ALIASES},
    [SHAPED_TIGHT] = {"shaped_tight", SAMPLE, 0, PINS, ALIASES},
    [IN_BLOCKS] = {"blocks", GRAPH, 0, BLOCKS, BLOCKS},
    [TILINGS_300] = {"tilings_300", 0, 0, PLAIN, PLAIN},
    [TILINGS_1000] = {"tilings_1000", 0, 0, PLAIN, PLAIN},
};

enum { GROUP_COUNT = sizeof GROUPS / sizeof *GROUPS, THINNED_TILINGS = 10 };

static const struct {
    unsigned kind;
    size_t buffers;
} GENERATED[] = {
    {TIGHT, 50},   {TIGHT, 60},   {TIGHT | SAMPLE, 70}, {TIGHT | SAMPLE, 80}, {OPEN, 200},
    {OPEN, 300},   {GRAPH, 1000}, {GRAPH, 10000},       {GRAPH, 60000},       {TILING, 100},
    {TILING, 100}, {TILING, 100}, {TILING, 100},        {TILING, 100},        {HUGE_GRAPH, 1000000},
};

/* Returns the capacity in a name such as A.1048576.csv, or 0 if it has none. */
static uint64_t capacity_in(const char *name) {
    uint64_t capacity;
    int end = 0;
    return sscanf(name, "%*[^.].%" SCNu64 ".csv%n", &capacity, &end) == 1 && end ? capacity : 0;
}

static unsigned kind_of(const char *name) {
    const char *dot = strrchr(name, '.');
    if (!dot || strcmp(dot, ".csv") != 0 || strcmp(name, "baseline.csv") == 0) {
        return 0;
    }
    if (strncmp(name, "tiling", 6) == 0) {
        return TILING;
    }
    if (strncmp(name, "million", 7) == 0) {
        return HUGE_GRAPH;
    }
    if (!capacity_in(name)) {
        return GRAPH;
    }
    if (strncmp(name, "C.", 2) == 0 || strncmp(name, "G.", 2) == 0) {
        return TIGHT | SAMPLE;
    }
    return strncmp(name, "D.", 2) == 0 || strncmp(name, "J.", 2) == 0 ? OPEN : TIGHT;
}

static void measure_features(tally *t, const bench_options *o, group g, instance *p) {
    static const char *const NAMES[] = {"", " pins", " gaps", " aliases", " blocks"};
    uint64_t optimum = GROUPS[g].first == PINS ? solve_plain(p) : instance_bound(p);
    for (feature added = GROUPS[g].first; added <= GROUPS[g].last; added++) {
        char name[sizeof p->name + 16];
        snprintf(name, sizeof name, "%s%s", p->name, NAMES[added]);
        tally_add(t, o, name, measure_planted(o, p, added, optimum),
                  (outcome){.ratio = NAN, .seconds = NAN});
    }
    /* The peers know none of the features, so the known optimum takes their place. */
    t->peer.ratio = t->peer.seconds = t->peer.missed = NAN;
}

static void measure(tally *t, const bench_options *o, group g, instance p) {
    if (g == MIRRORED) {
        instance_mirror(&p);
    }
    if (g >= SHAPED_GRAPHS) {
        measure_features(t, o, g, &p);
    } else {
        uint64_t capacity = g == FIT || g == MIRRORED ? p.capacity : 0;
        measure_instance(t, o, &p, GROUPS[g].time_limit, capacity, g == MIRRORED);
    }
    free(p.buffers);
}

static void measure_folder(tally *t, const bench_options *o, group g) {
    struct dirent **entries;
    int count = scandir(o->instances, &entries, NULL, alphasort);
    if (count < 0) {
        fail("%s: %s", o->instances, strerror(errno));
    }
    unsigned kinds = 0;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        kinds |= kind_of(name);
        if (kind_of(name) & GROUPS[g].kinds) {
            char path[4400];
            snprintf(path, sizeof path, "%s/%s", o->instances, name);
            instance p = instance_read(path);
            p.capacity = capacity_in(name);
            measure(t, o, g, p);
        }
        free(entries[i]);
    }
    free(entries);
    if (!kinds) {
        fail("%s: no .csv file of buffers", o->instances);
    }
}

static void measure_generated(tally *t, const bench_options *o, group g) {
    for (size_t i = 0; g >= TILINGS_300 && i < THINNED_TILINGS; i++) {
        instance p = generate_tiling(g == TILINGS_300 ? 315 : 1050, i);
        thin_tiling(&p, i);
        measure(t, o, g, p);
    }
    for (size_t i = 0; i < sizeof GENERATED / sizeof *GENERATED; i++) {
        unsigned kind = GENERATED[i].kind;
        if (kind & GROUPS[g].kinds) {
            bool graph = kind & (GRAPH | HUGE_GRAPH);
            instance p = (graph ? generate_training : generate_tiling)(GENERATED[i].buffers, i);
            if (kind == OPEN) { /* about the slack of the public instances D and J */
                p.capacity += p.capacity / 16;
            }
            measure(t, o, g, p);
        }
    }
}

static void run_group(const bench_options *o, group g) {
    tally t = {0};
    if (o->instances && GROUPS[g].kinds) {
        measure_folder(&t, o, g);
    }
    /* Figures from generated instances must not be mistaken for those from the public ones. */
    char name[64];
    snprintf(name, sizeof name, "%s%s", GROUPS[g].name, t.count ? "" : "_generated");
    if (t.count == 0) {
        measure_generated(&t, o, g);
    }
    if (g == FIT || g == MIRRORED) {
        print_missed(&t, name, "capacity");
        print_row(name, "cpu", t.tenon.total_seconds, t.peer.total_seconds, "s (total)");
        return;
    }
    print_sizes(&t, name);
    print_missed(&t, name, g >= SHAPED_GRAPHS ? "optimum" : "bound");
    print_row(name, "cpu", t.tenon.seconds, t.peer.seconds, "s (slowest)");
    if (g == MILLION) {
        print_row(name, "memory", t.tenon.peak_mib, NAN, "MiB");
    }
}

int main(int argc, char **argv) {
    const char *names[GROUP_COUNT];
    for (size_t g = 0; g < GROUP_COUNT; g++) {
        names[g] = GROUPS[g].name;
    }
    bench_options o = bench_parse(argc, argv, names, GROUP_COUNT);
    for (size_t g = 0; g < GROUP_COUNT; g++) {
        if (!(o.groups >> g & 1)) {
            continue;
        }
        if (o.verbose) {
            fprintf(stderr, "plan.%s\n", names[g]);
        }
        if (g == TRACES) {
            measure_traces(&o, GROUPS[g].time_limit);
        } else {
            run_group(&o, (group)g);
        }
    }
    return EXIT_SUCCESS;
}
