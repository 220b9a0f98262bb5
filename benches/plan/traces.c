/* `tenon replay --allocator planner` on the traces of activations. */
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "require.h"
#include "rows.h"
#include "tool.h"
#include "trace.h"

/* Times are indexes of operations. Groups are numbered from 1. */
typedef struct lifetime {
    int64_t plan_start, allocated, reusable; /* `reusable` is after any enclosing barrier */
    int64_t freed;
    size_t allocated_in_group, freed_in_group;
    uint64_t size, offset;
} lifetime;

static lifetime *lifetimes_of(const trace *t) {
    lifetime *lifetimes = require_array(t->tensor_count, sizeof *lifetimes);
    size_t group = 0, groups = 0, first = 0, count = 0;
    int64_t plan_start = 0;
    bool in_barrier = false;
    for (int64_t now = 0; now <= (int64_t)t->op_count; now++) {
        trace_op op = now < (int64_t)t->op_count ? t->ops[now] : (trace_op){TRACE_RELEASE_ALL, 0};
        const trace_tensor *x = &t->tensors[op.tensor];
        if (op.verb == TRACE_ALLOC) {
            uint64_t size = (x->size + x->alignment - 1) / x->alignment * x->alignment;
            lifetimes[count++] =
                (lifetime){plan_start, now, INT64_MAX, INT64_MAX, group, 0, size, 0};
        } else if (op.verb == TRACE_FREE) {
            lifetimes[op.tensor].freed = now;
            lifetimes[op.tensor].freed_in_group = group;
            lifetimes[op.tensor].reusable = in_barrier ? INT64_MAX : now;
        } else if (op.verb == TRACE_BARRIER_BEGIN) {
            in_barrier = true;
        } else if (op.verb == TRACE_GROUP_BEGIN || op.verb == TRACE_GROUP_END) {
            group = op.verb == TRACE_GROUP_BEGIN ? ++groups : 0;
        } else if (op.verb == TRACE_BARRIER_END || op.verb == TRACE_RELEASE_ALL) {
            bool all = op.verb == TRACE_RELEASE_ALL;
            for (lifetime *l = lifetimes + first; l < lifetimes + count; l++) {
                l->reusable = l->reusable > now && (all || l->freed < now) ? now : l->reusable;
            }
            first = all ? count : first;
            plan_start = all ? now : plan_start;
            in_barrier = false;
            group = 0;
        }
    }
    return lifetimes;
}

/* Returns the largest plan's size, or exits if a placement breaks the trace's rules. */
static uint64_t check_placements(const trace *t, lifetime *lifetimes) {
    FILE *file = fopen(tool_paths()->output, "r");
    char header[64];
    if (!file || !fgets(header, sizeof header, file)) {
        fail("%s: no placements", t->name);
    }
    uint64_t size = 0;
    for (size_t i = 0; i < t->tensor_count; i++) {
        const trace_tensor *x = &t->tensors[i];
        lifetime *b = &lifetimes[i];
        uint64_t id;
        if (fscanf(file, "%" SCNu64 ",%*u,%" SCNu64, &id, &b->offset) != 2 || id != x->id ||
            b->offset % x->alignment != 0) {
            fail("%s: the placement of %" PRIu64 " is missing or misaligned", t->name, x->id);
        }
        for (size_t j = i; j-- > 0 && lifetimes[j].plan_start == b->plan_start;) {
            const lifetime *a = &lifetimes[j];
            bool own = a->freed < b->allocated && a->freed_in_group &&
                       a->freed_in_group == b->allocated_in_group;
            bool may_share = !x->separate && (a->reusable < b->allocated || own);
            if (!may_share && a->offset < b->offset + x->size &&
                b->offset < a->offset + t->tensors[j].size) {
                fail("%s: %" PRIu64 " and %" PRIu64 " share bytes", t->name, t->tensors[j].id, id);
            }
        }
        size = b->offset + b->size > size ? b->offset + b->size : size;
    }
    fclose(file);
    return size;
}

static double reported(const char *quoted_key) {
    const char *found = strstr(tool_printed(), quoted_key);
    double value;
    if (!found || sscanf(found + strlen(quoted_key), " : %lf", &value) != 1) {
        fail("tenon replay did not report %s", quoted_key);
    }
    return value;
}

static outcome plan_with_peer(const trace *t, const lifetime *lifetimes, double bound,
                              double time_limit) {
    outcome worst = {0};
    for (size_t first = 0, i = 0; first < t->tensor_count; first = i) {
        instance p = {.name = "a plan of a trace"};
        for (; i < t->tensor_count && lifetimes[i].plan_start == lifetimes[first].plan_start; i++) {
            const lifetime *l = &lifetimes[i];
            instance_add(&p, t->tensors[i].separate ? l->plan_start : l->allocated, l->reusable,
                         l->size);
        }
        outcome peer = measure_peer(&p, bound, time_limit, 0);
        worst.seconds = fmax(worst.seconds, peer.seconds);
        worst.ratio = fmax(worst.ratio, peer.ratio);
        free(p.buffers);
    }
    return worst;
}

static void measure_trace(tally *sum, const bench_options *o, const char *path, double time_limit) {
    trace t = trace_read(path);
    lifetime *lifetimes = lifetimes_of(&t);
    instance whole = {0};
    for (const lifetime *l = lifetimes; l < lifetimes + t.tensor_count; l++) {
        instance_add(&whole, l->allocated, l->reusable, l->size);
    }
    double bound = (double)instance_bound(&whole);
    free(whole.buffers);

    /* The replay has no seed, so its runs differ only in time. */
    const char *arguments[] = {"tenon",
                               "replay",
                               path,
                               "--allocator=planner",
                               "--json",
                               "--placements",
                               tool_paths()->output,
                               NULL};
    double *seconds = require_array(o->seeds, sizeof *seconds);
    outcome tenon = {0};
    for (size_t run = 0; run < o->seeds; run++) {
        tool_run(arguments, 0);
        seconds[run] = reported("\"slowest_plan_seconds\"");
        tenon.ratio = fmax(tenon.ratio, (double)check_placements(&t, lifetimes) / bound);
    }
    if (reported("\"lower_bound_deferred\"") != bound) {
        fail("%s: the tool's lower_bound_deferred is not %.0f", t.name, bound);
    }
    tenon.seconds = bench_median(seconds, o->seeds);
    tally_add(sum, o, t.name, tenon, plan_with_peer(&t, lifetimes, bound, time_limit));
    free(seconds);
    free(lifetimes);
    trace_release(&t);
}

/* The other kinds hold weights, and suit pools only. */
static int is_activations(const struct dirent *entry) {
    const char *name = entry->d_name, *dot = strrchr(name, '.');
    return dot && strcmp(dot, ".trace") == 0 && !strstr(name, "-static") &&
           !strstr(name, "-mmap") && !strstr(name, "-ort");
}

void measure_traces(const bench_options *o, double time_limit) {
    struct dirent **entries;
    int count = scandir(o->traces, &entries, is_activations, alphasort);
    if (count <= 0) {
        fail("%s: %s", o->traces, count ? strerror(errno) : "no .trace file of activations");
    }
    tally t = {0};
    for (int i = 0; i < count; i++) {
        char path[4400];
        snprintf(path, sizeof path, "%s/%s", o->traces, entries[i]->d_name);
        measure_trace(&t, o, path, fmin(time_limit, o->time_limit));
        free(entries[i]);
    }
    free(entries);
    print_sizes(&t, "traces");
    print_missed(&t, "traces", "deferred bound");
    print_row("traces", "time", t.tenon.seconds * 1e3, t.peer.seconds * 1e3, "ms (slowest plan)");
}
