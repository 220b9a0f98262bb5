/*
 * An arena is one buffer, taken from a source. Several planners can share one arena, so that
 * models which never run at once need only the largest of their plans. It also works without a
 * planner.
 *
 * The buffer is one block, unless a plan is larger than `max_block` or than the source will give
 * at once. The plan is then laid over several blocks, and each slot lies within one of them.
 *
 * A forked child has its own copy of an arena on private memory, if no other thread was in a call
 * on it or its planners. On other sources the child can only release the handles.
 */

/* Generated from src/capi/alloc/arena.rs by `make headers`. Do not edit. */

#ifndef TENON_ARENA_H
#define TENON_ARENA_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/source.h>

#ifdef __cplusplus
extern "C" {
#endif

/** One buffer, which grows on demand and shrinks only if it is told to. */
typedef struct tenon_arena tenon_arena;

/**
 * When the buffer must move, give the old block back before taking the new one. The two are then
 * never held together, but a failure leaves the arena without either.
 */
static const uint32_t TENON_ARENA_FREE_FIRST = 1;
#define TENON_ARENA_FREE_FIRST (TENON_LITERAL(1u) << 0)

/**
 * Let tenon_planner_apply() give back bytes that no plan or reserve has needed for the last
 * TENON_ARENA_SHRINK_DELAY applies of one planner. A plan needs its bytes from its first apply
 * until its reset. A growable source takes them back in place. On another, the buffer is exchanged
 * when a new plan is alone on the arena and needs at most half of it.
 */
static const uint32_t TENON_ARENA_SHRINK = 2;
#define TENON_ARENA_SHRINK (TENON_LITERAL(1u) << 1)

/**
 * Check the arena and its planners for overflows and uses after free, as
 * TENON_CHECK_MEMORY=1 in the environment does for every arena of private host memory. ASan and
 * Valgrind then report those. Without them tenon_planner_reset(), tenon_arena_trim(),
 * tenon_arena_free_all() or a release gives TENON_ERR_CORRUPT, after doing its work. See
 * docs/debugging.md.
 */
static const uint32_t TENON_ARENA_CHECK_MEMORY = 4;
#define TENON_ARENA_CHECK_MEMORY (TENON_LITERAL(1u) << 2)

/** How many applies TENON_ARENA_SHRINK waits, so that alternating sizes cost no page faults. */
static const uint32_t TENON_ARENA_SHRINK_DELAY = 16;
#define TENON_ARENA_SHRINK_DELAY TENON_LITERAL(16)

/** Options for tenon_arena_create(). */
typedef struct tenon_arena_desc {
    /** sizeof(tenon_arena_desc) */
    uint32_t struct_size;
    /** TENON_ARENA_* bits. */
    uint32_t flags;
    /** A name for messages, or NULL. */
    const char *label;
    /**
     * The most bytes to ask the source for in one block, rounded down to a growable source's
     * granule. With 0, smaller blocks are tried only once the source has refused a plan. A value
     * above TENON_MAX_SIZE, as a driver with no cap may report, counts as that size.
     */
    uint64_t max_block;
} tenon_arena_desc;

/**
 * Creates an empty arena. `desc` may be NULL.
 *
 * Ownership: release `*out_arena` with tenon_arena_release(). It keeps the source alive.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT if `max_block` is less than the source's granule.
 */
TENON_API
tenon_status tenon_arena_create(tenon_source *source,
                                const tenon_arena_desc *desc,
                                tenon_arena **out_arena);

/**
 * Releases the handle. The buffer goes back to the source once no planner uses the arena.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: TENON_ERR_CORRUPT if memory checks find a fault. The handle has still ended.
 */
TENON_API
tenon_status tenon_arena_release(tenon_arena *arena);

/**
 * Makes the buffer at least `size` bytes long, at `alignment`, where 0 means 64. It grows in place
 * where the source allows. Otherwise it moves, and each planner on it must be applied again.
 *
 * Any move copies the bytes that have been reserved, if they are host memory or come from a device
 * source or a slice, and the arena lacks TENON_ARENA_FREE_FIRST. Tenon cannot reach others.
 *
 * On a growable source the buffer reserves 1 GiB of addresses, or twice its size if that is more,
 * and moves only when it outgrows them. Blocks are requested with TENON_ALLOC_SEPARATE.
 *
 * Ownership: if the buffer moves, the old one is no longer valid.
 * Threads: any. Nothing may be using the buffer if it could move.
 * Errors: those of tenon_source_alloc(); TENON_ERR_INVALID_ARGUMENT beyond `max_block`, since the
 * bytes lie in one block.
 */
TENON_API
tenon_status tenon_arena_reserve(tenon_arena *arena, uint64_t size, uint64_t alignment);

/**
 * Gives back the bytes beyond both `size` and the largest plan that has been applied and not
 * reset. `size` takes the place of every earlier tenon_arena_reserve(). The remaining bytes keep
 * their address and contents, so a source that is not growable gets its block back only if none
 * remain.
 *
 * Ownership: the bytes given back are no longer valid.
 * Threads: any, even while a plan runs. A call that grows the buffer at that moment waits for it,
 * and gives TENON_ERR_BUSY after ten seconds.
 * Errors: whatever the source reports.
 */
TENON_API
tenon_status tenon_arena_trim(tenon_arena *arena, uint64_t size);

/**
 * Gives the whole buffer as a chunk.
 *
 * Ownership: its memory is valid until the buffer moves or is given back.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE if the arena is empty, or while a plan uses several blocks.
 */
TENON_API
tenon_status tenon_arena_get_chunk(tenon_arena *arena, tenon_chunk *out_chunk);

/**
 * Gives the buffer back to the source, for example between runs. It is gone even if the source
 * reports a failure. Planners keep their plans, and the next tenon_planner_apply() takes a new
 * buffer.
 *
 * Ownership: the buffer's memory is no longer valid.
 * Threads: any. Nothing may be using the buffer.
 * Errors: whatever the source reports.
 */
TENON_API
tenon_status tenon_arena_free_all(tenon_arena *arena);

/** What an arena holds. */
typedef struct tenon_arena_stats {
    /** sizeof(tenon_arena_stats) */
    uint32_t struct_size;
    /** Always 0. */
    uint32_t reserved;
    /** The sum of its blocks. On a growable source, the bytes committed. */
    uint64_t held_bytes;
    /** The most held at once, counting both blocks of a move. */
    uint64_t peak_held_bytes;
    /** How many blocks have served as the buffer. Growth in place adds none. */
    uint64_t blocks_taken;
    /** How many blocks it holds now. */
    uint64_t block_count;
} tenon_arena_stats;

/**
 * Reports what an arena holds.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_arena_get_stats(tenon_arena *arena, tenon_arena_stats *out_stats);

/**
 * Lowers the peak to what is held now.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_arena_reset_peaks(tenon_arena *arena);

#ifdef __cplusplus
}
#endif

#endif /* TENON_ARENA_H */
