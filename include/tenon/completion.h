/*
 * Learning which of many transfers have ended, in a thread that waits or in an event loop.
 *
 * These calls say only that a transfer has ended. A query, a wait or its release then gives its
 * outcome at once.
 */

/* Generated from src/capi/fabric/completion.rs by `make headers`. Do not edit. */

#ifndef TENON_COMPLETION_H
#define TENON_COMPLETION_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/fabric_copy.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Collects an id for each transfer that was added to it, as those transfers end. */
typedef struct tenon_completion_queue tenon_completion_queue;

/**
 * Waits for at most `timeout_ns` until one of `count` transfers has ended, and gives its index.
 * NULL entries are skipped, so clear each entry that you have dealt with. At least one must not be
 * NULL. A call takes time in proportion to `count`; a completion queue's calls do not.
 *
 * With one transfer and a timeout of 0, it says whether a release would cancel that transfer.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_TIMEOUT if none has ended.
 */
TENON_API
tenon_status tenon_transfer_wait_any(tenon_transfer *const *transfers,
                                     size_t count,
                                     uint64_t timeout_ns,
                                     size_t *out_index);

/**
 * Creates an empty queue, which takes the transfers of any fabric.
 *
 * Ownership: release `*out_queue` with tenon_completion_queue_release().
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_completion_queue_create(tenon_completion_queue **out_queue);

/**
 * Queues `id`, which is a number of your choice, when the transfer ends, or now if it has ended. A
 * release that cancels the transfer ends it too.
 *
 * Ownership: the caller still releases the transfer.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE in a forked child.
 */
TENON_API
tenon_status tenon_completion_queue_add(tenon_completion_queue *queue,
                                        tenon_transfer *transfer,
                                        uint64_t id);

/**
 * Waits for at most `timeout_ns` until the queue has an id, and takes up to `capacity` of them,
 * oldest first. If none comes in time, the call succeeds and `*out_count` is 0.
 *
 * Ownership: nothing changes hands.
 * Threads: any. Each id goes to one caller.
 * Errors: TENON_ERR_INVALID_STATE in a forked child.
 */
TENON_API
tenon_status tenon_completion_queue_collect(tenon_completion_queue *queue,
                                            uint64_t timeout_ns,
                                            uint64_t *out_ids,
                                            size_t capacity,
                                            size_t *out_count);

/**
 * Gives a descriptor for poll(), epoll or an event loop, which is readable while the queue has
 * ids. Do not read it: tenon_completion_queue_collect() does. Until this is called, the queue has
 * no descriptor and makes no system call for one. `flags` must be 0.
 *
 * Ownership: it stays the queue's, whose release closes it. Do not close it.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE in a forked child.
 */
TENON_API
tenon_status tenon_completion_queue_get_os_handle(tenon_completion_queue *queue,
                                                  uint32_t flags,
                                                  tenon_os_handle *out_os_handle);

/**
 * Releases the queue. The transfers that were added to it go on.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_completion_queue_release(tenon_completion_queue *queue);

#ifdef __cplusplus
}
#endif

#endif /* TENON_COMPLETION_H */
