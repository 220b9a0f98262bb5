/*
 * Sources of device memory and pinned memory, and pools that allocate and free in stream order.
 *
 * A chunk that is freed on a stream can be allocated on that stream again at once, unless it is
 * host memory, which the host may fill as soon as it is allocated. Any other caller's work runs only
 * after the work before the free has finished. If it was allocated or marked as used on other
 * streams, every reuse also waits for their work before the free. tenon_pool_free() of such a
 * chunk counts as a free on the stream that allocated it.
 *
 * During a graph capture that has used it, a pool of device memory neither queries nor waits. A
 * pool of host memory still does, for work outside the capture. What is allocated, freed or marked
 * as used on the capturing stream stays reserved until tenon_pool_drop_capture().
 *
 * An allocation tries, in order: its own stream's frees, memory that any stream may use, frees
 * that up to four other streams have finished with, and new memory. For 16,384 allocations after
 * its source has refused, a pool of device memory with at most 4,096 free ranges takes the best
 * fit among all streams' frees. An alignment above the pool's searches all of the stream's frees,
 * and is slower. A queue and the stream that it wraps count as two streams.
 *
 * A capture reuses only device memory that it both allocated and freed on one stream, unless it is
 * in a group. Host memory is never reused in a capture. During a capture that has used a pool,
 * tenon_pool_trim() and tenon_pool_free_all() are refused. Otherwise a trim waits for the streams.
 *
 * On plain blocks, set the pool's `min_block_size`, or each new chunk is a block. When a request
 * outgrows a free pinned block, the next block is a power of two, so rising sizes pin less than
 * four times what is live or pending. Growable memory suits GPUDirect RDMA wherever the GPU does.
 */

/* Generated from src/capi/device/device_pool.rs by `make headers`. Do not edit. */

#ifndef TENON_DEVICE_POOL_H
#define TENON_DEVICE_POOL_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/device.h>
#include <tenon/pool.h>
#include <tenon/queue.h>
#include <tenon/source.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Take plain allocations from the driver, even where the source could be growable. */
static const uint32_t TENON_DEVICE_SOURCE_PLAIN_BLOCKS = 1;
#define TENON_DEVICE_SOURCE_PLAIN_BLOCKS (TENON_LITERAL(1u) << 0)

/** Options for tenon_source_create_device() and tenon_source_create_pinned(). */
typedef struct tenon_device_source_desc {
    /** sizeof(tenon_device_source_desc) */
    uint32_t struct_size;
    /** TENON_DEVICE_SOURCE_* bits. */
    uint32_t flags;
    /**
     * The least that a growable source commits at a time: a power of two, which is raised to the
     * device's minimum. 0 means that minimum, and lets a pool of 256 MiB or more on CUDA join granules
     * into mappings of up to 32 MiB, which a trim gives back only whole.
     */
    uint64_t granule;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_device_source_desc;

/**
 * Creates a source of a device's memory, growable unless the device lacks virtual memory. It waits
 * for all work on the device, and on peers with access, before it unmaps or frees anything. `desc`
 * may be NULL.
 *
 * Ownership: release `*out_source` with tenon_source_release(). It keeps the device alive.
 * Threads: any.
 * Errors: those of any call on a device, which `device.h` lists.
 */
TENON_API
tenon_status tenon_source_create_device(tenon_device *device,
                                        const tenon_device_source_desc *desc,
                                        tenon_source **out_source);

/**
 * As tenon_source_create_device(), for plain blocks of host memory. A CUDA device pins them for
 * all CUDA devices; grant access to the others that use them, so that they are waited for.
 *
 * Ownership: release `*out_source` with tenon_source_release(). It keeps the device alive.
 * Threads: any.
 * Errors: those of any call on a device, which `device.h` lists.
 */
TENON_API
tenon_status tenon_source_create_pinned(tenon_device *device,
                                        const tenon_device_source_desc *desc,
                                        tenon_source **out_source);

/**
 * Lets work on `peer` read and write all that a device source or a pinned source has given, and
 * will give. For plain blocks this enables peer access between the two contexts, permanently.
 *
 * Ownership: the source keeps the peer alive.
 * Threads: any.
 * Errors: TENON_ERR_UNSUPPORTED for another kind of source, or a peer that cannot reach the
 * memory.
 */
TENON_API
tenon_status tenon_source_grant_access(tenon_source *source, tenon_device *peer);

/**
 * Allocates at least `size` bytes for work that is enqueued on `queue` from now on. Earlier work
 * there may still be using them, unless they are host memory. It waits only if the source or the
 * limit refuses more memory, and then for all of the pool's streams, this one included. For a while
 * after that, it may make `queue` wait for the other streams' earlier work. The larger
 * of `alignment` and the pool's own applies. `flags` is 0 or TENON_ALLOC_SEPARATE, whose chunk no
 * earlier work uses.
 *
 * Ownership: the chunk is the caller's until it is freed. The pool does not keep the queue alive.
 * Threads: any.
 * Errors: those of tenon_pool_alloc_pointer(); TENON_ERR_INVALID_ARGUMENT if the memory is another
 * device's, and not pinned memory; TENON_ERR_INVALID_STATE on a CUDA queue inside a barrier.
 */
TENON_API
tenon_status tenon_pool_alloc_on_queue(tenon_pool *pool,
                                       tenon_queue *queue,
                                       uint64_t size,
                                       uint64_t alignment,
                                       uint32_t flags,
                                       uint64_t *out_address);

/**
 * Frees a chunk after the work so far on `queue`, without waiting. Freeing 0 succeeds.
 *
 * Ownership: the chunk is the pool's again.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT if no live chunk starts there, or for another device's queue.
 */
TENON_API
tenon_status tenon_pool_free_on_queue(tenon_pool *pool, tenon_queue *queue, uint64_t address);

/**
 * Says that work on `queue`, of any device, uses a live chunk. Once the chunk is freed, nobody
 * gets its bytes until the work that was enqueued there before the free has finished.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT if no live chunk starts there.
 */
TENON_API
tenon_status tenon_pool_mark_used_on_queue(tenon_pool *pool, tenon_queue *queue, uint64_t address);

/**
 * As tenon_pool_alloc_on_queue(), on a CUstream of the source's device. 0 is the legacy stream.
 *
 * Ownership: any call to the pool but its release may touch the stream, until
 * tenon_pool_detach_stream(). Do not destroy it before.
 * Threads: any.
 * Errors: also TENON_ERR_UNSUPPORTED if the source is not a CUDA device's, and for the per-thread
 * stream.
 */
TENON_API
tenon_status tenon_pool_alloc_on_stream(tenon_pool *pool,
                                        uint64_t cuda_stream,
                                        uint64_t size,
                                        uint64_t alignment,
                                        uint32_t flags,
                                        uint64_t *out_address);

/**
 * As tenon_pool_free_on_queue(), on a stream as tenon_pool_alloc_on_stream() takes it.
 *
 * Ownership: the chunk is the pool's again. The stream is borrowed until
 * tenon_pool_detach_stream().
 * Threads: any.
 * Errors: those of tenon_pool_free_on_queue(); TENON_ERR_UNSUPPORTED as for
 * tenon_pool_alloc_on_stream().
 */
TENON_API
tenon_status tenon_pool_free_on_stream(tenon_pool *pool, uint64_t cuda_stream, uint64_t address);

/**
 * As tenon_pool_mark_used_on_queue(), on a stream as tenon_pool_alloc_on_stream() takes it.
 *
 * Ownership: the stream is borrowed until tenon_pool_detach_stream().
 * Threads: any.
 * Errors: those of tenon_pool_mark_used_on_queue(); TENON_ERR_UNSUPPORTED as for
 * tenon_pool_alloc_on_stream().
 */
TENON_API
tenon_status tenon_pool_mark_used_on_stream(tenon_pool *pool,
                                            uint64_t cuda_stream,
                                            uint64_t address);

/**
 * Ends the pool's use of a stream, without waiting, so that the stream can be destroyed. Its
 * chunks stay valid and its frees still take effect. A stream that the pool never saw is ignored.
 *
 * Ownership: the stream is no longer borrowed.
 * Threads: any, but not while another call names the stream.
 * Errors: those of any call on a device, which `device.h` lists.
 */
TENON_API
tenon_status tenon_pool_detach_stream(tenon_pool *pool, uint64_t cuda_stream);

/**
 * Lets graphs that never run at the same time share their temporary memory. It adds the graph that
 * `cuda_stream` is capturing to `group`, a number of your choice, and gives the capture's id.
 *
 * From now on, the capture reuses the device memory that earlier members have allocated and freed.
 * So a launch may overwrite any chunk that another member allocated, even a live one. If such
 * chunks were freed outside a capture, this call waits for the work before those frees.
 *
 * Ownership: the group's memory stays reserved until tenon_pool_drop_capture() has had all its
 * members. The stream is borrowed until tenon_pool_detach_stream().
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE if the stream is not capturing, or its capture is in another
 * group; TENON_ERR_UNSUPPORTED as for tenon_pool_alloc_on_stream().
 */
TENON_API
tenon_status tenon_pool_group_capture(tenon_pool *pool,
                                      uint64_t cuda_stream,
                                      uint64_t group,
                                      uint64_t *out_capture_id);

/** For tenon_pool_drop_capture(): every capture so far. */
static const uint64_t TENON_POOL_ALL_CAPTURES = 18446744073709551615u;
#define TENON_POOL_ALL_CAPTURES TENON_LITERAL(18446744073709551615ull)

/**
 * Releases the bytes reserved for a graph. Call it once its last launch has finished.
 * `capture_id` is what
 * cuStreamGetCaptureInfo() gave during its capture, or TENON_POOL_ALL_CAPTURES. Live chunks stay
 * live. A capture that the pool never saw is ignored.
 *
 * Ownership: live chunks stay the caller's.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE inside a barrier.
 */
TENON_API
tenon_status tenon_pool_drop_capture(tenon_pool *pool, uint64_t capture_id);

/** Bytes of a pool that have been freed, but that not every caller can reuse yet. */
typedef struct tenon_pool_stream_stats {
    /** sizeof(tenon_pool_stream_stats) */
    uint32_t struct_size;
    /** Always 0. */
    uint32_t reserved;
    /** Waiting for work that the pool has not seen finish. */
    uint64_t pending_bytes;
    /** Reserved for captured graphs. */
    uint64_t captured_bytes;
    /** The number of queues and streams that the pool tracks. */
    uint64_t stream_count;
} tenon_pool_stream_stats;

/**
 * Reports the bytes that stream order keeps from reuse. It makes no driver call.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_pool_get_stream_stats(tenon_pool *pool,
                                         tenon_pool_stream_stats *out_stats);

#ifdef __cplusplus
}
#endif

#endif /* TENON_DEVICE_POOL_H */
