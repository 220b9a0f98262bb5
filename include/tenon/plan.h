/*
 * Static planning: gives buffers whose lifetimes are known their offsets in one small arena.
 *
 * It is a pure function, which touches none of the memory that it plans. A planner object does
 * the same from recorded alloc and free calls.
 */

/* Generated from src/capi/alloc/plan.rs by `make headers`. Do not edit. */

#ifndef TENON_PLAN_H
#define TENON_PLAN_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The most buffers in one problem, and the most pins, gaps and aliases. */
static const size_t TENON_PLAN_MAX_BUFFERS = 16000000;
#define TENON_PLAN_MAX_BUFFERS TENON_LITERAL(16000000)

/** The effort that 0 selects: a few milliseconds. */
static const uint64_t TENON_PLAN_DEFAULT_EFFORT = 4000;
#define TENON_PLAN_DEFAULT_EFFORT TENON_LITERAL(4000)

/** It is proven that no plan is smaller. */
static const uint32_t TENON_PLAN_RESULT_OPTIMAL = 1;
#define TENON_PLAN_RESULT_OPTIMAL (TENON_LITERAL(1u) << 0)

/**
 * A buffer that is live from `lower` up to, but not at, `upper`. Only the order of times matters.
 * If the two are equal, it is live at that time alone. One with no bytes gets offset 0, unless a
 * pin or an alias moves it. Later releases may append fields here and to pins, gaps and aliases,
 * so zero each before filling it.
 */
typedef struct tenon_plan_buffer {
    /** The first time at which it is live. */
    uint64_t lower;
    /** The first time at which its bytes are free again. At least `lower`. */
    uint64_t upper;
    /** Its size in bytes. */
    uint64_t size;
    /** Its offset is a multiple of this, which need not be a power of two. 0 means 1. */
    uint64_t alignment;
} tenon_plan_buffer;

/** Fixes a buffer's offset, and with it those of its alias family. */
typedef struct tenon_plan_pin {
    /** The buffer's index. */
    uint64_t buffer;
    /** Its offset in the arena, or in its block. */
    uint64_t offset;
} tenon_plan_pin;

/**
 * A part of a buffer's lifetime in which others may use its bytes, or some of them. It keeps its
 * offset. One buffer's gaps must not overlap.
 */
typedef struct tenon_plan_gap {
    /** The buffer's index. */
    uint64_t buffer;
    /** The first time in the gap. */
    uint64_t lower;
    /** The first time after the gap. */
    uint64_t upper;
    /** Where the bytes that it still holds begin, counted from the buffer's start. */
    uint64_t held_offset;
    /** How many bytes it still holds. May be 0. */
    uint64_t held_size;
} tenon_plan_gap;

/**
 * Puts a buffer inside another, as a view or the output of an in-place operation. The parent may
 * be an alias too. Buffers so linked are a family, whose members may share bytes. Each keeps its
 * own lifetime, gaps and alignment, so a child may outlive its parent.
 */
typedef struct tenon_plan_alias {
    /** The buffer's index. */
    uint64_t buffer;
    /** The index of the buffer that it lies wholly inside. */
    uint64_t parent;
    /** Counted from the parent's start. */
    uint64_t offset;
} tenon_plan_alias;

/**
 * Is given the best plan's size and the lower bound, about once for each millisecond of work after
 * the first plan. If that plan takes more than about 0.1 s, the calls start then, with a size of
 * UINT64_MAX. Return 0 to go on, or anything else to stop with the best plan so far. A first plan
 * that is stopped, by this or by the time limit, is completed in haste and may be much larger.
 */
typedef int32_t (*tenon_plan_progress_fn)(void *user_data, uint64_t size, uint64_t lower_bound);

/** A problem, and the limits on the search. */
typedef struct tenon_plan_desc {
    /** sizeof(tenon_plan_desc) */
    uint32_t struct_size;
    /** Must be 0. */
    uint32_t flags;
    /** May be NULL if there are none. */
    const tenon_plan_buffer *buffers;
    /** At most TENON_PLAN_MAX_BUFFERS. */
    size_t buffer_count;
    /** sizeof(tenon_plan_buffer) */
    size_t buffer_stride;
    /**
     * The most work to do, in units of roughly a microsecond, or UINT64_MAX for no limit. It is
     * counted, not timed. 0 selects the default, or no limit if there is a time limit. The first
     * plan is completed however low the effort is.
     */
    uint64_t effort;
    /** Seeds the random choices. */
    uint64_t seed;
    /** Stops at the first plan of at most this many bytes. 0 asks for the smallest plan. */
    uint64_t capacity;
    /** Stops with the best plan so far after this many nanoseconds. 0 means no limit. */
    uint64_t time_limit_ns;
    /** May be NULL if there are none. */
    const tenon_plan_pin *pins;
    /** At most TENON_PLAN_MAX_BUFFERS. */
    size_t pin_count;
    /** sizeof(tenon_plan_pin), if there are any. */
    size_t pin_stride;
    /** May be NULL if there are none. */
    const tenon_plan_gap *gaps;
    /** At most TENON_PLAN_MAX_BUFFERS. */
    size_t gap_count;
    /** sizeof(tenon_plan_gap), if there are any. */
    size_t gap_stride;
    /** May be NULL if there are none. */
    const tenon_plan_alias *aliases;
    /** At most TENON_PLAN_MAX_BUFFERS. */
    size_t alias_count;
    /** sizeof(tenon_plan_alias), if there are any. */
    size_t alias_stride;
    /** May be NULL. */
    tenon_plan_progress_fn progress;
    /** Passed to `progress`. */
    void *user_data;
    /**
     * Plans several blocks of at most this many bytes each, in place of one arena. Offsets then
     * count from a block's start, an alias lies in its parent's block, and `capacity` and the
     * result's sizes are for the sum of the blocks. With 0, the fields below are not used.
     */
    uint64_t max_block;
    /** The block of each pin, from 0 and below `buffer_count`. NULL puts every pin in block 0. */
    const uint32_t *pin_blocks;
    /** Receives each buffer's block. May be NULL if there are no buffers. */
    uint32_t *out_blocks;
    /**
     * Receives each block's size. It has room for one for each buffer, or is NULL. A block that
     * the pins' numbers skip may have size 0.
     */
    uint64_t *out_block_sizes;
} tenon_plan_desc;

/** A plan's size, and how close it is to the smallest possible. */
typedef struct tenon_plan_result {
    /** sizeof(tenon_plan_result) */
    uint32_t struct_size;
    /** TENON_PLAN_RESULT_* bits. */
    uint32_t flags;
    /** The arena's bytes: the largest offset plus size. With `max_block`, the sum of the blocks. */
    uint64_t size;
    /** No plan is smaller than this. It is at least the peak of live bytes. */
    uint64_t lower_bound;
    /** The number of blocks, or 0 without `max_block`. */
    uint64_t block_count;
} tenon_plan_result;

/**
 * Chooses offsets such that buffers that are live together share no byte. `out_offsets` has room
 * for one for each buffer, and may be NULL if there are none. Within one release of Tenon, an
 * equal `desc` gives equal offsets on every machine, unless the time limit or `progress` stops it.
 *
 * With pins, gaps or aliases, the default effort grows to 9,000, or 1.5 for each buffer, while the
 * plan is over 0.5% above the bound. With `max_block` the search never raises the bound, so a plan
 * that stays above it uses all of its effort. Aliases that cut each other into more than a million
 * pieces, plus 16 for each alias, are refused.
 *
 * Ownership: nothing is kept.
 * Threads: any.
 * Errors: TENON_ERR_DOES_NOT_FIT if it is proven that no plan fits the capacity, and
 * TENON_ERR_BUDGET_EXHAUSTED if the search stopped with neither such a plan nor a proof. Both
 * still fill the outputs, with the best plan found. TENON_ERR_INVALID_ARGUMENT, with the buffer's
 * index and the cause in the message, if a lifetime is reversed, a gap or an alias is out of
 * bounds, aliases form a cycle, pins or alignments conflict, a buffer or a pin exceeds `max_block`,
 * a family is pinned in two blocks, or the sizes, the alignments and each block's highest pin add
 * up to more than INT64_MAX. TENON_ERR_LIMIT_EXCEEDED if the problem is too large.
 * TENON_ERR_OUT_OF_HOST_MEMORY.
 */
TENON_API
tenon_status tenon_plan_solve(const tenon_plan_desc *desc,
                              uint64_t *out_offsets,
                              tenon_plan_result *out_result);

#ifdef __cplusplus
}
#endif

#endif /* TENON_PLAN_H */
