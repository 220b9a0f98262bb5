/*
 * A pool divides a source's memory as calls come, by best fit with full coalescing.
 *
 * Freed bytes stay mapped and untouched until tenon_pool_trim(),
 * tenon_pool_free_all() or the pool's end. An engine may therefore allocate and free while it
 * walks its graph, keep the addresses, and run afterwards.
 *
 * Barriers and groups describe operations that will later run in parallel. They belong to the
 * pool, not to the calling thread, and do not nest.
 */

/* Generated from src/capi/alloc/pool.rs by `make headers`. Do not edit. */

#ifndef TENON_POOL_H
#define TENON_POOL_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/source.h>

#ifdef __cplusplus
extern "C" {
#endif

/** An allocator that serves each request at once. */
typedef struct tenon_pool tenon_pool;

/**
 * When the source or the limit refuses, trim the pool and try once more. Any alloc may then
 * discard freed bytes, so leave this off if they are used after their free.
 */
static const uint32_t TENON_POOL_TRIM_AND_RETRY = 1;
#define TENON_POOL_TRIM_AND_RETRY (TENON_LITERAL(1u) << 0)

/**
 * Check the pool for overflows, uses after free and leaks, as TENON_CHECK_MEMORY=1 in the
 * environment does for every pool of private host memory. ASan and Valgrind then report those, and
 * without them a free or a trim gives TENON_ERR_CORRUPT. Each chunk has exactly the size asked
 * for. Device memory, opaque memory and weight caches are never checked. See docs/debugging.md.
 */
static const uint32_t TENON_POOL_CHECK_MEMORY = 2;
#define TENON_POOL_CHECK_MEMORY (TENON_LITERAL(1u) << 1)

/**
 * The caller uses chunks after it has freed them, until the next trim, so memory checks must not
 * report that. Without checks this changes nothing.
 */
static const uint32_t TENON_POOL_RUN_LATER = 4;
#define TENON_POOL_RUN_LATER (TENON_LITERAL(1u) << 2)

/** Options for tenon_pool_create(). */
typedef struct tenon_pool_desc {
    /** sizeof(tenon_pool_desc) */
    uint32_t struct_size;
    /** TENON_POOL_* bits. */
    uint32_t flags;
    /** The least alignment of every chunk, to which sizes are rounded up. 0 means 64. */
    uint64_t alignment;
    /**
     * The least to ask of the source at a time, as far as the limit allows. On a growable source
     * this sizes reservations, not commits.
     */
    uint64_t min_block_size;
    /**
     * The most to ask of the source at a time, and so the largest chunk. 0 means no maximum. On a
     * growable source it is a multiple of the granule.
     */
    uint64_t max_block_size;
    /**
     * Addresses to reserve from a growable source at first use. Each further range is twice as
     * large, and all are smaller when addresses run short. 0 means 1 GiB.
     */
    uint64_t reservation_size;
    /** The most bytes to hold. 0 means no limit. */
    uint64_t limit;
    /** A name for messages and traces, or NULL. */
    const char *label;
} tenon_pool_desc;

/**
 * Creates a pool, which takes nothing from its source until first use. `desc` may be NULL.
 *
 * Ownership: release `*out_pool` with tenon_pool_release(). The pool keeps the source alive.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_pool_create(tenon_source *source,
                               const tenon_pool_desc *desc,
                               tenon_pool **out_pool);

/**
 * Releases the handle. The pool's memory, live chunks included, goes back to its source once no
 * source made from the pool needs it. If chunks are live, a warning in the log gives their number,
 * bytes and tags.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: TENON_ERR_CORRUPT if memory checks find a fault. The handle has still ended.
 */
TENON_API
tenon_status tenon_pool_release(tenon_pool *pool);

/** Options for tenon_source_create_pool(). */
typedef struct tenon_pool_source_desc {
    /** sizeof(tenon_pool_source_desc) */
    uint32_t struct_size;
    /** Must be 0. */
    uint32_t flags;
    /** A name for messages, or NULL for the pool's. */
    const char *label;
} tenon_pool_source_desc;

/**
 * Creates a source whose blocks are chunks of a pool. Only the allocator that took a block can
 * free it. `desc` may be NULL.
 *
 * Ownership: release `*out_source` with tenon_source_release(). It keeps the pool alive.
 * Threads: any.
 * Errors: TENON_ERR_LIMIT_EXCEEDED if pools would nest more than 16 deep.
 */
TENON_API
tenon_status tenon_source_create_pool(tenon_pool *pool,
                                      const tenon_pool_source_desc *desc,
                                      tenon_source **out_source);

/**
 * Allocates at least `size` bytes, which are not cleared. The larger of `alignment` and the
 * pool's own applies. `flags` may hold TENON_ALLOC_SEPARATE, and a tag from tenon_tag_get(). A
 * size of 0 gets the smallest chunk, which is freed like any other.
 *
 * If the source refuses while another thread is growing or trimming the pool, the call waits up to
 * a second for that thread and tries again.
 *
 * Ownership: the chunk is the caller's until it is freed, or tenon_pool_free_all().
 * Threads: any.
 * Errors: TENON_ERR_LIMIT_EXCEEDED for the pool's limit or largest block; those of
 * tenon_source_alloc().
 */
TENON_API
tenon_status tenon_pool_alloc(tenon_pool *pool,
                              uint64_t size,
                              uint64_t alignment,
                              uint32_t flags,
                              tenon_chunk *out_chunk);

/**
 * As tenon_pool_alloc(), giving the chunk's host or device address.
 *
 * Ownership: the chunk is the caller's until it is freed.
 * Threads: any.
 * Errors: also TENON_ERR_UNSUPPORTED if the source's bases are opaque.
 */
TENON_API
tenon_status tenon_pool_alloc_pointer(tenon_pool *pool,
                                      uint64_t size,
                                      uint64_t alignment,
                                      uint32_t flags,
                                      void **out_pointer);

/**
 * Frees the chunk with this base and offset.
 *
 * Ownership: the chunk is the pool's again.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT if no live chunk starts there. TENON_ERR_CORRUPT if memory
 * checks have found a fault, after which the chunk is still freed.
 */
TENON_API
tenon_status tenon_pool_free(tenon_pool *pool, uint64_t base, uint64_t offset);

/**
 * As tenon_pool_free(), by the chunk's address. Freeing NULL succeeds.
 *
 * Ownership: the chunk is the pool's again.
 * Threads: any.
 * Errors: also TENON_ERR_UNSUPPORTED if the source's bases are opaque.
 */
TENON_API
tenon_status tenon_pool_free_pointer(tenon_pool *pool, void *pointer);

/**
 * Gives a live chunk a new size without moving it. A smaller size always succeeds, and frees the
 * rest; only a chunk that a stream has used, or one of a weight cache, keeps its size. A larger
 * size needs free bytes after the chunk. `flags` is 0, or TENON_ALLOC_SEPARATE for the added bytes.
 *
 * Ownership: the chunk stays the caller's, and keeps its tag. A failure leaves it unchanged.
 * Threads: any.
 * Errors: TENON_ERR_DOES_NOT_FIT if the bytes after the chunk are not free; those of
 * tenon_pool_alloc() and tenon_pool_free().
 */
TENON_API
tenon_status tenon_pool_resize(tenon_pool *pool,
                               uint64_t base,
                               uint64_t offset,
                               uint64_t size,
                               uint32_t flags,
                               tenon_chunk *out_chunk);

/**
 * As C's realloc(), for a pool of host memory. It resizes the chunk in place if it can and the
 * chunk has that alignment. Otherwise it copies the bytes to a new chunk, and frees the old one.
 * A NULL `pointer` only allocates. A size of 0 keeps the smallest chunk, so the result is never
 * NULL. `flags` is as for tenon_pool_alloc(), but a chunk that exists keeps its tag.
 *
 * Ownership: on success `*out_pointer` replaces `pointer`. A failure changes neither the chunk nor
 * `*out_pointer`.
 * Threads: any.
 * Errors: TENON_ERR_UNSUPPORTED unless the source has host addresses; those of tenon_pool_alloc()
 * and tenon_pool_free().
 */
TENON_API
tenon_status tenon_pool_realloc_pointer(tenon_pool *pool,
                                        void *pointer,
                                        uint64_t size,
                                        uint64_t alignment,
                                        uint32_t flags,
                                        void **out_pointer);

/**
 * Begins a barrier. What is freed inside it, outside any group, is not reused before its end.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE if a barrier is open.
 */
TENON_API
tenon_status tenon_pool_begin_barrier(tenon_pool *pool);

/**
 * Ends the barrier, and makes all that was freed inside it reusable.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE if no barrier is open, or a group still is.
 */
TENON_API
tenon_status tenon_pool_end_barrier(tenon_pool *pool);

/**
 * Begins one thread's share of a barrier. Until the barrier ends, only this group can reuse what
 * it frees. If an earlier group of the barrier allocated the chunk, not even this group can.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE outside a barrier or inside a group.
 */
TENON_API
tenon_status tenon_pool_begin_group(tenon_pool *pool);

/**
 * Ends the group.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE if no group is open.
 */
TENON_API
tenon_status tenon_pool_end_group(tenon_pool *pool);

/**
 * Gives the source its wholly free blocks and, if it is growable, the granules inside every free
 * range. The contents of freed chunks are lost, except those that an open barrier holds back.
 * It first waits for the work before each stream-ordered free. Its time depends on what has been
 * freed since the last trim, not on all that the pool holds.
 *
 * Ownership: live chunks stay the caller's.
 * Threads: any.
 * Errors: the source's first failure. The rest still goes back. TENON_ERR_INVALID_STATE
 * while one of the pool's streams is capturing a graph.
 */
TENON_API
tenon_status tenon_pool_trim(tenon_pool *pool);

/**
 * Gives everything back, live chunks included, and ends any open barrier. The pool stays usable.
 *
 * Ownership: every chunk ends, and must not be freed again.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE while another allocator has blocks from this pool, or one of
 * its streams is capturing a graph; the source's first failure, after which the pool is still
 * emptied.
 */
TENON_API
tenon_status tenon_pool_free_all(tenon_pool *pool);

/**
 * Does tenon_source_sync() on the pool's source.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: those of tenon_source_sync().
 */
TENON_API
tenon_status tenon_pool_sync(tenon_pool *pool);

/** A pool's statistics, all from one instant. */
typedef struct tenon_pool_stats {
    /** sizeof(tenon_pool_stats) */
    uint32_t struct_size;
    /** Always 0. */
    uint32_t reserved;
    /** Bytes in live chunks. */
    uint64_t live_bytes;
    /** The most that `live_bytes` has been since the peaks were reset. */
    uint64_t peak_live_bytes;
    /** Bytes held from the source. On a growable source, those committed. */
    uint64_t held_bytes;
    /** The most that `held_bytes` has been since the peaks were reset. */
    uint64_t peak_held_bytes;
    /** Bytes in the pool's blocks, committed or not. */
    uint64_t reserved_bytes;
    /** The largest free range in those blocks, committed or not. */
    uint64_t largest_free_bytes;
    /** Live chunks. */
    uint64_t live_count;
    /** Blocks or reservations held from the source. */
    uint64_t block_count;
    /** Chunks ever allocated. */
    uint64_t alloc_count;
} tenon_pool_stats;

/**
 * Reads a pool's statistics.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_pool_get_stats(tenon_pool *pool, tenon_pool_stats *out_stats);

/**
 * Lowers both peaks to the present values.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_pool_reset_peaks(tenon_pool *pool);

/**
 * Lists the live chunks as they were at one instant, in address order.
 *
 * Ownership: the chunks stay with whoever allocated them.
 * Threads: any.
 * Errors: TENON_ERR_BUFFER_TOO_SMALL.
 */
TENON_API
tenon_status tenon_pool_list_chunks(tenon_pool *pool,
                                    tenon_chunk *out_chunks,
                                    size_t capacity,
                                    size_t *out_count);

/**
 * Finds the live chunk that holds a byte. Where the source has addresses, any base and offset
 * with the right sum will do, such as a pointer and 0.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND.
 */
TENON_API
tenon_status tenon_pool_find_chunk(tenon_pool *pool,
                                   uint64_t base,
                                   uint64_t offset,
                                   tenon_chunk *out_chunk);

#ifdef __cplusplus
}
#endif

#endif /* TENON_POOL_H */
