#include "rows.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "require.h"
#include "tool.h"

static void keep_worst(outcome *worst, outcome next) {
    worst->ratio = fmax(worst->ratio, next.ratio);
    worst->seconds = fmax(worst->seconds, next.seconds);
    worst->peak_mib = fmax(worst->peak_mib, next.peak_mib);
    worst->total_seconds += next.seconds;
    worst->missed += next.ratio > 1;
}

void tally_add(tally *t, const bench_options *o, const char *name, outcome tenon, outcome peer) {
    keep_worst(&t->tenon, tenon);
    keep_worst(&t->peer, peer);
    t->count++;
    if (o->verbose) {
        fprintf(stderr, "%-30s tenon %.9f in %8.4f s   peer %.6f in %8.4f s\n", name, tenon.ratio,
                tenon.seconds, peer.ratio, peer.seconds);
    }
}

void print_row(const char *group, const char *what, double tenon, double peer, const char *unit) {
    char name[256];
    snprintf(name, sizeof name, "plan.%s.%s", group, what);
    bench_row(name, tenon, peer, isnan(peer) ? "" : peer_name(), unit);
}

/* bench_row() has too few digits for sizes that differ in the fifth. */
void print_sizes(const tally *t, const char *group) {
    char peer[32] = "";
    if (!isnan(t->peer.ratio)) {
        snprintf(peer, sizeof peer, "%.6f", t->peer.ratio);
    }
    printf("plan.%s.size,%.6f,%s,%s,size/bound (worst of %zu)\n", group, t->tenon.ratio, peer,
           *peer ? peer_name() : "", t->count);
}

void print_missed(const tally *t, const char *group, const char *goal) {
    char unit[64];
    snprintf(unit, sizeof unit, "above the %s (of %zu)", goal, t->count);
    print_row(group, "missed", t->tenon.missed, t->peer.missed, unit);
}

uint64_t check_output(instance *p) {
    instance plan = instance_read(tool_paths()->output);
    if (plan.count != p->count) {
        fail("%s: the plan has %zu of %zu buffers", p->name, plan.count, p->count);
    }
    for (size_t i = 0; i < p->count; i++) {
        buffer *asked = &p->buffers[i], got = plan.buffers[i];
        if (got.lower != asked->lower || got.upper != asked->upper || got.size != asked->size) {
            fail("%s: the plan changed buffer %zu", p->name, i);
        }
        asked->offset = got.offset;
    }
    free(plan.buffers);
    return instance_check(p);
}

static tool_cost run_plan(size_t seed, double time_limit, uint64_t capacity) {
    char options[3][48];
    snprintf(options[0], sizeof *options, "--seed=%zu", seed);
    snprintf(options[1], sizeof *options, "--time-limit=%g", time_limit);
    snprintf(options[2], sizeof *options, "--capacity=%" PRIu64, capacity);
    const tool_files *files = tool_paths();
    const char *arguments[] = {"tenon",      "plan",     "--input",
                               files->input, "--output", files->output,
                               options[0],   options[1], capacity ? options[2] : NULL,
                               NULL};
    return tool_run(arguments, capacity ? 1 : 0);
}

uint64_t solve_plain(instance *p) {
    instance_write(p, tool_paths()->input);
    run_plan(0, 10, 0);
    return check_output(p);
}

void measure_instance(tally *t, const bench_options *o, instance *p, double time_limit,
                      uint64_t capacity, bool shuffle) {
    double goal = (double)(capacity ? capacity : instance_bound(p));
    double *ratios = require_array(3 * o->seeds, sizeof *ratios);
    double *seconds = ratios + o->seeds, *peaks = seconds + o->seeds;
    for (size_t seed = 0; seed < o->seeds; seed++) {
        if (shuffle) {
            instance_shuffle(p, seed);
        }
        if (shuffle || seed == 0) {
            instance_write(p, tool_paths()->input);
        }
        tool_cost cost = run_plan(seed, fmin(time_limit, o->time_limit), capacity);
        if (cost.status != 0) {
            const char *printed = tool_printed(), *cause = strstr(printed, "tenon: ");
            fprintf(stderr, "%s, seed %zu: %s", p->name, seed, cause ? cause : printed);
        }
        ratios[seed] = cost.status == 0 ? (double)check_output(p) / goal : INFINITY;
        seconds[seed] = cost.cpu_seconds;
        peaks[seed] = cost.peak_mib;
        if (capacity && cost.status == 0 && ratios[seed] > 1) {
            fail("%s: the tool reported success with a plan above the capacity", p->name);
        }
    }
    outcome tenon = {.ratio = bench_median(ratios, o->seeds),
                     .seconds = bench_median(seconds, o->seeds),
                     .peak_mib = bench_median(peaks, o->seeds)};
    free(ratios);

    tally_add(t, o, p->name, tenon,
              measure_peer(p, goal, fmin(time_limit, o->time_limit), capacity));
}
