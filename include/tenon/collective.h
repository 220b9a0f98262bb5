/*
 * Calls that all ranks of a fabric make together: connect, and a barrier.
 *
 * The ranks meet through an allgather of the caller's, such as MPI's, or through a directory that
 * they share. Every rank makes the same calls in the same order, and in the same way.
 *
 * A timeout or a failed `allgather` can fail one rank alone. After any failure the call can be
 * made again. Before a new incarnation of a rank is taken in, each rank that knew the earlier one
 * waits for it to end, for up to 5 s or half the time that is left. In a directory, a rank may
 * restart in the middle of a connect, and the others start over within the same call. A directory
 * that several hosts share needs an atomic rename. One small file with no secret stays behind
 * there, and blobs stay only if a rank is killed during a call, until the next call.
 *
 * In a connect each rank sends 376 bytes, and 320 more for each slice of the rank with the most.
 * So TENON_COLLECTIVE_MAX_SIZE allows each of 1,024 ranks 3,275 slices.
 */

/* Generated from src/capi/fabric/collective.rs by `make headers`. Do not edit. */

#ifndef TENON_COLLECTIVE_H
#define TENON_COLLECTIVE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/fabric.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The most bytes that one allgather may collect from all ranks together. */
static const uint64_t TENON_COLLECTIVE_MAX_SIZE = 1073741824;
#define TENON_COLLECTIVE_MAX_SIZE (TENON_LITERAL(1ull) << 30)

/**
 * Lets a new incarnation of a rank replace one that may still run: a process that hangs, or one
 * whose host does not answer. Every rank that knew the earlier incarnation must pass it.
 */
static const uint32_t TENON_COLLECTIVE_REPLACE = 1;
#define TENON_COLLECTIVE_REPLACE (TENON_LITERAL(1u) << 0)

/**
 * Sends the `size_each` bytes at `mine` to every rank, and stores those of rank r at
 * `all + r * size_each`, this rank's too. Its group must have exactly the fabric's ranks. Both
 * buffers are host memory, and may hold secrets. It runs on the calling thread with no lock held.
 * Any status but TENON_OK ends the call, and reaches its caller.
 */
typedef tenon_status (*tenon_allgather_fn)(void *user_data,
                                           const void *mine,
                                           void *all,
                                           size_t size_each);

/**
 * How the ranks meet. Set exactly one of `allgather` and `directory`. Nothing in it is used after
 * the call has returned.
 */
typedef struct tenon_collective_desc {
    /** sizeof(tenon_collective_desc) */
    uint32_t struct_size;
    /** TENON_COLLECTIVE_REPLACE, or 0. */
    uint32_t flags;
    /** The caller's own allgather. */
    tenon_allgather_fn allgather;
    /** Passed to `allgather`. */
    void *user_data;
    /**
     * A directory that every rank sees. It is made if it is missing, and may hold anything from
     * earlier runs. The ranks run as one user, and ignore other users' files. Fabrics that use it
     * at the same time must have different names.
     */
    const char *directory;
    /**
     * For the whole call. 0 means 120 s, and TENON_WAIT_FOREVER is allowed. It cannot interrupt
     * `allgather`, which needs a timeout of its own.
     */
    uint64_t timeout_ns;
} tenon_collective_desc;

/**
 * Exports, exchanges, imports and maps every rank and its slices. Once it succeeds on any rank,
 * every rank has mapped what it can. Ranks may have different numbers of slices.
 *
 * Call it again, on all ranks, to bring in new slices, drop freed ones or admit a restarted rank.
 * Slices that have not changed stay usable throughout, and also if the call fails.
 *
 * Ownership: nothing in `desc` is used after the call.
 * Threads: any, but one collective call on a fabric at a time. Releasing the fabric ends a wait on
 * a directory, and so does tenon_fabric_cancel_collective().
 * Errors: a rank that cannot export, import or map fails the call on all ranks, with its status,
 * its number and its message. TENON_ERR_TIMEOUT names the ranks that did not come;
 * TENON_ERR_MISMATCH if ranks make different calls or describe different fabrics, or if a new
 * process claims the number of a rank that may still run and TENON_COLLECTIVE_REPLACE is not set;
 * TENON_ERR_CORRUPT if `allgather` delivers other bytes than were sent; TENON_ERR_LIMIT_EXCEEDED
 * past TENON_COLLECTIVE_MAX_SIZE; TENON_ERR_BUSY during another collective call.
 */
TENON_API
tenon_status tenon_fabric_connect(tenon_fabric *fabric, const tenon_collective_desc *desc);

/**
 * Returns once every rank has called it. What a rank stored, or finished copying, before its call
 * is visible to all ranks after theirs. It does not wait for transfers or device queues, and needs
 * no reservation.
 *
 * Ownership: nothing in `desc` is used after the call.
 * Threads: as for tenon_fabric_connect().
 * Errors: TENON_ERR_TIMEOUT, TENON_ERR_MISMATCH, TENON_ERR_CORRUPT and TENON_ERR_BUSY, as for
 * tenon_fabric_connect().
 */
TENON_API
tenon_status tenon_fabric_barrier(tenon_fabric *fabric, const tenon_collective_desc *desc);

/**
 * Ends the wait of the connect or barrier that another thread is in, as if its timeout had passed:
 * that call gives TENON_ERR_TIMEOUT. It cannot interrupt `allgather`, and does nothing to a call
 * that begins later.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE in a forked child.
 */
TENON_API
tenon_status tenon_fabric_cancel_collective(tenon_fabric *fabric);

#ifdef __cplusplus
}
#endif

#endif /* TENON_COLLECTIVE_H */
