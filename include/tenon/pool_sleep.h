/*
 * A device pool can sleep: it gives its physical memory back, and keeps its addresses and chunks.
 *
 * While it sleeps, nothing may touch its memory, or that of allocators on it. Allocating or
 * resizing in it gives TENON_ERR_INVALID_STATE, as does a command that needs a buffer's storage
 * there. All other calls work, and what is freed meanwhile is not brought back. Its statistics
 * still count the memory as held. tenon_pool_free_all() leaves it empty and awake.
 *
 * A wake brings new physical memory, which must be registered with a network card again. When a
 * host device's pool is saved to another pool, its old pages stay resident until the system needs
 * them, except on Windows.
 */

/* Generated from src/capi/device/pool_sleep.rs by `make headers`. Do not edit. */

#ifndef TENON_POOL_SLEEP_H
#define TENON_POOL_SLEEP_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Save nothing. After the wake, the bytes of all chunks and buffers in the pool are unspecified. */
static const uint32_t TENON_POOL_SLEEP_DISCARD = 1;
#define TENON_POOL_SLEEP_DISCARD (TENON_LITERAL(1u) << 0)

/** Options for tenon_pool_sleep(). */
typedef struct tenon_pool_sleep_desc {
    /** sizeof(tenon_pool_sleep_desc) */
    uint32_t struct_size;
    /** TENON_POOL_SLEEP_* bits. */
    uint32_t flags;
    /**
     * A pool of pinned or other host memory, which lends the room for the contents until the wake.
     * With NULL, a CUDA device pins new memory each time, or takes pageable memory if it cannot,
     * and a host device leaves the contents in place and stops counting them against its limit.
     */
    tenon_pool *save_to;
} tenon_pool_sleep_desc;

/**
 * Trims the pool, waits for all work on its device, on peers with access and on the other devices
 * of its buffers' contexts, saves what it still holds to the host, and gives that memory back.
 * `desc` may be NULL. If the pool is asleep already, its contents stay as the first call left
 * them.
 *
 * If saving fails, the pool stays awake and intact. If the driver fails later, the pool is asleep
 * with its contents saved, and a second call gives back the rest of the memory.
 *
 * Ownership: the pool keeps `desc->save_to` alive until it wakes.
 * Threads: any, but no thread may start to use the pool's memory or its buffers during the call.
 * Errors: TENON_ERR_UNSUPPORTED unless the pool is directly on a growable device source;
 * TENON_ERR_OUT_OF_HOST_MEMORY, or the errors of `save_to`, without room for the contents;
 * TENON_ERR_INVALID_STATE while one of its streams captures a graph, or another thread is in this
 * call or in tenon_pool_wake().
 */
TENON_API
tenon_status tenon_pool_sleep(tenon_pool *pool, const tenon_pool_sleep_desc *desc);

/**
 * Puts memory behind a sleeping pool's addresses again, and returns once the saved contents are in
 * it. Peers keep their access. A pool that is awake stays as it is. After a failure the pool is
 * still asleep, with its contents, and the call can be made again.
 *
 * Ownership: the host memory that held the contents is given back.
 * Threads: any.
 * Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if not all of it fits, and then none is taken;
 * TENON_ERR_INVALID_STATE as for tenon_pool_sleep().
 */
TENON_API
tenon_status tenon_pool_wake(tenon_pool *pool);

/** Whether a pool sleeps, and what that costs the host. */
typedef struct tenon_pool_sleep_info {
    /** sizeof(tenon_pool_sleep_info) */
    uint32_t struct_size;
    /** 1 from the start of a sleep to the end of a wake, and otherwise 0. */
    uint32_t is_asleep;
    /** The contents that were saved to the host. It is 0 during either call. */
    uint64_t saved_bytes;
} tenon_pool_sleep_info;

/**
 * Reports on any pool. A wake needs at most the `held_bytes` of tenon_pool_get_stats().
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_pool_get_sleep_info(tenon_pool *pool, tenon_pool_sleep_info *out_info);

#ifdef __cplusplus
}
#endif

#endif /* TENON_POOL_SLEEP_H */
