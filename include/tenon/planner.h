/*
 * Planners record a pool's calls and then lay all the chunks out at once, which needs less memory.
 *
 * Allocate and free in the order that the operations will run, compute the plan, and apply it to
 * the arena before each run. A planner hands out slots, which resolve to chunks once the plan is
 * applied. A freed slot resolves too: a free only says that later allocations may share its bytes.
 *
 * A slot from before a reset or from another planner, or one whose offset is beyond its
 * allocation's end, gives TENON_ERR_INVALID_ARGUMENT.
 */

/* Generated from src/capi/alloc/planner.rs by `make headers`. Do not edit. */

#ifndef TENON_PLANNER_H
#define TENON_PLANNER_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/arena.h>
#include <tenon/base.h>
#include <tenon/source.h>

#ifdef __cplusplus
extern "C" {
#endif

/** An allocator that places its chunks only when it has seen them all. */
typedef struct tenon_planner tenon_planner;

/** The most allocations in one plan. */
static const uint64_t TENON_PLANNER_MAX_SLOTS = 16000000;
#define TENON_PLANNER_MAX_SLOTS TENON_LITERAL(16000000ull)

/** A byte within a planned allocation. It is a plain value, valid until the planner is reset. */
typedef struct tenon_slot {
    /** Names the allocation and its plan. Never 0. */
    uint64_t id;
    /** Bytes from the allocation's start. Add to it, even before compute, to make a view. */
    uint64_t offset;
} tenon_slot;

/**
 * Makes tenon_planner_compute() pack the plan in at most two orders, and search no further. It
 * suits an engine that plans again for each input. `effort` and `seed` then have no effect.
 */
static const uint32_t TENON_PLANNER_QUICK = 1;
#define TENON_PLANNER_QUICK (TENON_LITERAL(1u) << 0)

/** Options for tenon_planner_create(). */
typedef struct tenon_planner_desc {
    /** sizeof(tenon_planner_desc) */
    uint32_t struct_size;
    /** TENON_PLANNER_* bits. */
    uint32_t flags;
    /** The least alignment of every chunk, to which sizes are rounded up. 0 means 64. */
    uint64_t alignment;
    /**
     * The work that compute may spend on a smaller plan, as for tenon_plan_solve(): units of about
     * a microsecond, where 0 means a few milliseconds.
     */
    uint64_t effort;
    /** Seeds the solver's random choices. */
    uint64_t seed;
    /** A name for messages and traces, or NULL. */
    const char *label;
} tenon_planner_desc;

/**
 * Creates a planner. `desc` may be NULL. So may `arena`, for a planner that gives only offsets.
 *
 * Ownership: release `*out_planner` with tenon_planner_release(). It keeps the arena alive.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_planner_create(tenon_arena *arena,
                                  const tenon_planner_desc *desc,
                                  tenon_planner **out_planner);

/**
 * Releases the handle, which ends the plan and its attachments.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: TENON_ERR_CORRUPT if memory checks find a fault. The handle has still ended.
 */
TENON_API
tenon_status tenon_planner_release(tenon_planner *planner);

/**
 * Records an allocation, touching no memory. The larger of `alignment` and the planner's applies.
 * With TENON_ALLOC_SEPARATE in `flags`, it overlaps no earlier allocation of the plan.
 *
 * Ownership: the slot needs no release. If it is never freed, it lasts to the plan's end.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE once the plan is computed; TENON_ERR_LIMIT_EXCEEDED past
 * TENON_PLANNER_MAX_SLOTS allocations, TENON_MAX_SIZE bytes in use at once, or 2^63 bytes in all;
 * TENON_ERR_INVALID_ARGUMENT if its size, rounded up to the planner's alignment, is larger than
 * the arena's `max_block`.
 */
TENON_API
tenon_status tenon_planner_alloc(tenon_planner *planner,
                                 uint64_t size,
                                 uint64_t alignment,
                                 uint32_t flags,
                                 tenon_slot *out_slot);

/**
 * Records that later allocations may share a slot's bytes. Once the plan is computed, a free
 * changes no offset.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT if the slot was already freed, or its offset is not 0.
 */
TENON_API
tenon_status tenon_planner_free(tenon_planner *planner, const tenon_slot *slot);

/**
 * Begins operations that will run in parallel. What is freed from now on, outside a group, is not
 * reused until the barrier ends.
 *
 * Ownership: nothing changes hands.
 * Threads: any. A barrier belongs to the planner, not to the calling thread.
 * Errors: TENON_ERR_INVALID_STATE inside a barrier, or once the plan is computed.
 */
TENON_API
tenon_status tenon_planner_begin_barrier(tenon_planner *planner);

/**
 * Ends the barrier. All that was freed inside it can be reused.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE outside a barrier, or inside a group.
 */
TENON_API
tenon_status tenon_planner_end_barrier(tenon_planner *planner);

/**
 * Begins one thread's share of a barrier. Until the barrier ends, only this group can reuse what
 * it frees.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE outside a barrier, or inside a group.
 */
TENON_API
tenon_status tenon_planner_begin_group(tenon_planner *planner);

/**
 * Ends the group.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE outside a group.
 */
TENON_API
tenon_status tenon_planner_end_group(tenon_planner *planner);

/**
 * Gives every slot its offset, touching no memory. The same calls always give the same offsets.
 * Later calls do nothing until a reset.
 *
 * Ownership: nothing changes hands.
 * Threads: any. Other calls on the planner wait for it.
 * Errors: TENON_ERR_INVALID_STATE inside a barrier; TENON_ERR_LIMIT_EXCEEDED if the plan needs
 * more than TENON_MAX_SIZE bytes.
 */
TENON_API
tenon_status tenon_planner_compute(tenon_planner *planner);

/**
 * Lays the plan over the start of the arena, growing that if it is too small, and tells each
 * attachment that is new or has moved where it is. Call it before every run: when nothing has
 * changed it takes constant time.
 *
 * If the source is out of memory for the plan, and the arena has no `max_block`, the plan is laid
 * out again in ever smaller blocks before the call fails. That is not tried on a host source or a
 * weight cache, or after tenon_planner_get_offset().
 *
 * The blocks are halved each time, down to the largest slot or about a thousandth of the plan, and
 * later plans start from the size that worked.
 *
 * Ownership: if the arena moves, its old buffer is no longer valid.
 * Threads: any, but it may move the arena, so no plan on that may be running. If calls overlap
 * on one planner, only one of them tells each attachment.
 * Errors: TENON_ERR_INVALID_STATE before compute or without an arena; those of
 * tenon_arena_reserve().
 */
TENON_API
tenon_status tenon_planner_apply(tenon_planner *planner);

/**
 * Gives a slot's distance in bytes from the start of the plan. From then on the plan stays in one
 * block, so that the offset stays true.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE before compute, or if the plan lies in several blocks.
 */
TENON_API
tenon_status tenon_planner_get_offset(tenon_planner *planner,
                                      const tenon_slot *slot,
                                      uint64_t *out_offset);

/**
 * Gives the memory from a slot to the end of its allocation.
 *
 * Ownership: the memory is valid until the arena moves or gives its buffer back.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE before apply, or if the arena has moved or been emptied since.
 */
TENON_API
tenon_status tenon_planner_resolve(tenon_planner *planner,
                                   const tenon_slot *slot,
                                   tenon_chunk *out_chunk);

/** Names one attached pointer or callback. Never 0. */
typedef uint64_t tenon_attachment;

/**
 * Makes the next tenon_planner_apply(), and each one after the arena has moved, store the slot's
 * address in `*pointer`. `out_attachment` may be NULL.
 *
 * Ownership: `pointer` is borrowed until it is detached, or the planner is reset or released.
 * Threads: any.
 * Errors: TENON_ERR_UNSUPPORTED if the arena's base is opaque; TENON_ERR_INVALID_STATE without an
 * arena.
 */
TENON_API
tenon_status tenon_planner_attach_pointer(tenon_planner *planner,
                                          const tenon_slot *slot,
                                          void **pointer,
                                          tenon_attachment *out_attachment);

/** Receives the chunk that a slot now resolves to. `chunk` is valid until the callback returns. */
typedef void (*tenon_planner_bind_fn)(void *user_data, const tenon_chunk *chunk);

/**
 * Makes the next tenon_planner_apply(), and each one after the arena has moved, call `callback`.
 * Attachments are told in the order that they were made. `out_attachment` may be NULL.
 *
 * Ownership: `user_data` is borrowed until `destroy` runs, after a detach, a reset or the
 * planner's release.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE without an arena.
 */
TENON_API
tenon_status tenon_planner_attach_callback(tenon_planner *planner,
                                           const tenon_slot *slot,
                                           tenon_planner_bind_fn callback,
                                           void *user_data,
                                           tenon_destroy_fn destroy,
                                           tenon_attachment *out_attachment);

/**
 * Ends an attachment. A pointer keeps its value and is never written again.
 *
 * Ownership: the attachment's pointer or `user_data` is no longer borrowed.
 * Threads: any. A callback that another thread's apply has already picked may still run, before
 * its `destroy`.
 * Errors: TENON_ERR_INVALID_ARGUMENT if it has already ended.
 */
TENON_API
tenon_status tenon_planner_detach(tenon_planner *planner, tenon_attachment attachment);

/**
 * Starts a new plan, ending every slot, attachment and open barrier. The arena keeps its buffer.
 *
 * Ownership: no attachment's pointer or `user_data` is borrowed any more.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_planner_reset(tenon_planner *planner);

/** How far a plan has come. */
typedef uint32_t tenon_planner_stage;

/** It accepts allocations. */
static const tenon_planner_stage TENON_PLANNER_STAGE_RECORDING = 0;
#define TENON_PLANNER_STAGE_RECORDING TENON_LITERAL(0)

/** Its slots have offsets, but no memory. A plan with no slots stays at this stage. */
static const tenon_planner_stage TENON_PLANNER_STAGE_COMPUTED = 1;
#define TENON_PLANNER_STAGE_COMPUTED TENON_LITERAL(1)

/** Its slots resolve. */
static const tenon_planner_stage TENON_PLANNER_STAGE_APPLIED = 2;
#define TENON_PLANNER_STAGE_APPLIED TENON_LITERAL(2)

/** The current plan. Sizes are rounded up to the planner's alignment. */
typedef struct tenon_planner_stats {
    /** sizeof(tenon_planner_stats) */
    uint32_t struct_size;
    /** A TENON_PLANNER_STAGE_* value. */
    tenon_planner_stage stage;
    /** The bytes that it spans, in all its blocks. 0 before compute. */
    uint64_t size;
    /** The alignment that its start needs. 0 before compute. */
    uint64_t alignment;
    /** The most bytes in use at once, which no layout can beat. */
    uint64_t lower_bound;
    /** The bytes of slots that have not been freed. */
    uint64_t live_bytes;
    /** The slots that have not been freed. */
    uint64_t live_count;
    /** All the plan's slots, freed or not. */
    uint64_t slot_count;
    /** Attached pointers and callbacks. */
    uint64_t attachment_count;
    /** The blocks that it lies in. 0 before compute. */
    uint64_t block_count;
} tenon_planner_stats;

/**
 * Describes the current plan.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_planner_get_stats(tenon_planner *planner,
                                     tenon_planner_stats *out_stats);

#ifdef __cplusplus
}
#endif

#endif /* TENON_PLANNER_H */
