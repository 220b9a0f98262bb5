/* The peak bytes held from the host source, divided by the lower bound. Every line of each trace is
 * replayed. */
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"
#include "require.h"
#include "rows.h"

static uint32_t flags_of(const trace_tensor *tensor) {
    return tensor->separate ? TENON_ALLOC_SEPARATE : 0;
}

static uint64_t pool_peak(const trace *t) {
    tenon_pool *pool = host_pool(t->alignment, t->min_block);
    tenon_chunk *chunks = require_array(t->tensor_count, sizeof *chunks);
    for (const trace_op *op = t->ops; op < t->ops + t->op_count; op++) {
        const trace_tensor *x = &t->tensors[op->tensor];
        tenon_chunk *chunk = &chunks[op->tensor];
        if (op->verb == TRACE_ALLOC) {
            REQUIRE(tenon_pool_alloc(pool, x->size, x->alignment, flags_of(x), chunk));
        } else if (op->verb == TRACE_FREE) {
            REQUIRE(tenon_pool_free(pool, chunk->base, chunk->offset));
        } else if (op->verb == TRACE_RELEASE_UNUSED) {
            REQUIRE(tenon_pool_trim(pool));
        } else if (op->verb == TRACE_RELEASE_ALL) {
            REQUIRE(tenon_pool_free_all(pool));
        } else {
            REQUIRE(pool_barrier_or_group(pool, op->verb));
        }
    }
    tenon_pool_stats stats = {.struct_size = sizeof stats};
    REQUIRE(tenon_pool_get_stats(pool, &stats));
    REQUIRE(tenon_pool_release(pool));
    free(chunks);
    return stats.peak_held_bytes;
}

static tenon_status compute_and_apply(tenon_planner *planner) {
    tenon_status status = tenon_planner_compute(planner);
    return status == TENON_OK ? tenon_planner_apply(planner) : status;
}

/* A plan is computed at its end, whether or not the trace says so. */
static tenon_status record(tenon_planner *planner, const trace_tensor *x, trace_verb verb,
                           tenon_slot *slot) {
    switch (verb) {
    case TRACE_ALLOC:
        return tenon_planner_alloc(planner, x->size, x->alignment, flags_of(x), slot);
    case TRACE_FREE:
        return tenon_planner_free(planner, slot);
    case TRACE_BARRIER_BEGIN:
        return tenon_planner_begin_barrier(planner);
    case TRACE_BARRIER_END:
        return tenon_planner_end_barrier(planner);
    case TRACE_GROUP_BEGIN:
        return tenon_planner_begin_group(planner);
    case TRACE_GROUP_END:
        return tenon_planner_end_group(planner);
    case TRACE_RELEASE_ALL:
        REQUIRE(compute_and_apply(planner));
        return tenon_planner_reset(planner);
    default:
        return TENON_OK;
    }
}

static uint64_t planner_peak(const trace *t) {
    tenon_planner_desc desc = {.struct_size = sizeof desc, .alignment = t->alignment};
    tenon_source *host;
    tenon_arena *arena;
    tenon_planner *planner;
    REQUIRE(tenon_source_create_host(NULL, &host));
    REQUIRE(tenon_arena_create(host, NULL, &arena));
    REQUIRE(tenon_planner_create(arena, &desc, &planner));
    tenon_slot *slots = require_array(t->tensor_count, sizeof *slots);
    for (const trace_op *op = t->ops; op < t->ops + t->op_count; op++) {
        REQUIRE(record(planner, &t->tensors[op->tensor], op->verb, &slots[op->tensor]));
    }
    REQUIRE(compute_and_apply(planner));
    tenon_arena_stats stats = {.struct_size = sizeof stats};
    REQUIRE(tenon_arena_get_stats(arena, &stats));
    REQUIRE(tenon_planner_release(planner));
    REQUIRE(tenon_arena_release(arena));
    REQUIRE(tenon_source_release(host));
    free(slots);
    return stats.peak_held_bytes;
}

static void print_held(const suite *s, const char *name, trace_list traces,
                       uint64_t (*peak_of)(const trace *t)) {
    double *ratios = require_array(traces.count, sizeof *ratios);
    for (size_t i = 0; i < traces.count; i++) {
        const trace *t = &traces.items[i];
        double peak = (double)peak_of(t), bound = (double)trace_lower_bound(t);
        ratios[i] = peak / bound;
        if (s->verbose) {
            fprintf(stderr, "%s %-28s %10.0f / %10.0f = %.3f\n", name, t->name, peak, bound,
                    ratios[i]);
        }
    }
    if (traces.count > 0) {
        bench_row(name, bench_geometric_mean(ratios, traces.count), 1,
                  BENCH_BOUND "the most in use", "held/bound");
    }
    free(ratios);
}

void measure_held(const suite *s) {
    print_held(s, "alloc.held.pool", s->activations, pool_peak);
    print_held(s, "alloc.held.pool_ort", s->ort, pool_peak);
    print_held(s, "alloc.held.planner", s->activations, planner_peak);
}
