/*
 * Copies between any two of local host, local device, fabric host and fabric device memory.
 *
 * The addresses give the direction. One inside the fabric's reservation must lie in a slice of
 * this rank or in an imported one, and a range may run on through adjacent slices. Any other
 * address is local: host memory, or memory of the fabric's own device.
 *
 * Every copy ends by its deadline, and once it has ended local memory is never touched again. A
 * failed copy may have moved any part of its bytes. TENON_ERR_OUTCOME_UNKNOWN means that more may
 * yet land in the remote destination; after any other status no write is still on its way.
 *
 * A copy over the network that reconnects repeats its unconfirmed parts, so leave both ranges
 * alone until it has ended. After an unknown outcome, a new copy from this rank lands after the
 * old one. A copy on a mapped slice checks its deadline and its slices at least every 256 MiB of
 * host memory. A copy of device memory can overrun its deadline by the time that its GPU takes for
 * 4 MiB, or for 128 MiB within one host, and by 250 ms more.
 *
 * Local pointers must be valid, as for memcpy(). Between host memory and a remote host slice, a
 * bad one in an item of more than 128 bytes is reported, except that with "tcp" a read of more
 * than 16 KiB may crash. A fabric with no CUDA device takes every local address for host memory.
 *
 * Small copies to a rank never wait behind large ones, and a stalled rank delays no copy between
 * others. With "verbs", a stopped owner still serves host copies of more than 16 KiB on open
 * connections. Whatever else needs that owner waits.
 */

/* Generated from src/capi/fabric/fabric_copy.rs by `make headers`. Do not edit. */

#ifndef TENON_FABRIC_COPY_H
#define TENON_FABRIC_COPY_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/fabric.h>
#include <tenon/queue.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The timeout of a copy that states none: 30 s. */
static const uint64_t TENON_COPY_DEFAULT_TIMEOUT_NS = 30000000000;
#define TENON_COPY_DEFAULT_TIMEOUT_NS TENON_LITERAL(30000000000ull)

/** The most items in one batch. */
static const size_t TENON_COPY_MAX_ITEMS = 1048576;
#define TENON_COPY_MAX_ITEMS TENON_LITERAL(1048576)

/** The signal adds `signal_value` to its word, wrapping around, instead of setting the word to it. */
static const uint32_t TENON_COPY_SIGNAL_ADD = 1;
#define TENON_COPY_SIGNAL_ADD (TENON_LITERAL(1u) << 0)

/** A copy or a batch that runs while its caller goes on. */
typedef struct tenon_transfer tenon_transfer;

/** Options of a copy or a batch. */
typedef struct tenon_copy_desc {
    /** sizeof(tenon_copy_desc) */
    uint32_t struct_size;
    /** 0 or TENON_COPY_SIGNAL_ADD. */
    uint32_t flags;
    /**
     * Counted from the call, so it includes any wait for `after` or for a thread. 0 selects
     * TENON_COPY_DEFAULT_TIMEOUT_NS. TENON_WAIT_FOREVER is refused.
     */
    uint64_t timeout_ns;
    /** No byte is read or written before this event, of any device, has completed. May be NULL. */
    tenon_event *after;
    /**
     * A word of any rank, as in tenon/fabric_signal.h, that changes once all the data has landed. It does
     * not change if any item fails. May be NULL.
     */
    uint64_t *signal;
    /** What the signal's word is set to, or what is added to it. */
    uint64_t signal_value;
    /**
     * Unless it is 0, each other rank whose memory the call names must have this incarnation, or
     * this rank if there is no other. If not, the call gives TENON_ERR_PEER_LOST and moves nothing.
     * A rank that tenon_fabric_admit() took in after a restart refuses 0 in the same way.
     */
    uint64_t incarnation;
} tenon_copy_desc;

/** One copy of a batch. */
typedef struct tenon_copy_item {
    /** The destination. */
    void *to;
    /** The source, which must not overlap the destination. */
    const void *from;
    /** In bytes. If it is 0, the addresses are ignored. */
    uint64_t size;
} tenon_copy_item;

/**
 * Copies `size` bytes between ranges that do not overlap. `desc` may be NULL.
 *
 * With a NULL `out_transfer` the call blocks, and success means that the bytes are in the
 * destination. Otherwise it never waits for another rank, and the transfer reports the outcome. Up
 * to 64 KiB of mapped host memory is usually copied in the call. Transfers run in no particular
 * order.
 *
 * Ownership: release `*out_transfer` with tenon_transfer_release(). Local memory is borrowed
 * until the copy has ended. A transfer that outlasts the call keeps its fabric alive. Until a
 * query or a wait has reported its end, it also keeps its event and this rank's slices that it uses.
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND if part of a range is in no slice, or in a freed one;
 * TENON_ERR_INVALID_STATE before tenon_fabric_reserve(), or if a slice must be mapped first;
 * TENON_ERR_TIMEOUT; TENON_ERR_PEER_LOST; TENON_ERR_OUTCOME_UNKNOWN.
 */
TENON_API
tenon_status tenon_fabric_copy(tenon_fabric *fabric,
                               void *to,
                               const void *from,
                               uint64_t size,
                               const tenon_copy_desc *desc,
                               tenon_transfer **out_transfer);

/**
 * Makes `count` copies, in any directions and to any ranks, in no particular order. The rest is
 * as for tenon_fabric_copy().
 *
 * All items are checked before any byte moves. If a rank then fails, the items of the other ranks
 * still complete, and the status is that of the first failure, or TENON_ERR_OUTCOME_UNKNOWN if
 * the outcome of any write is unknown.
 *
 * Ownership: `items` is not used after the call returns.
 * Threads: any.
 * Errors: also TENON_ERR_LIMIT_EXCEEDED beyond TENON_COPY_MAX_ITEMS.
 */
TENON_API
tenon_status tenon_fabric_copy_batch(tenon_fabric *fabric,
                                     const tenon_copy_item *items,
                                     size_t count,
                                     const tenon_copy_desc *desc,
                                     tenon_transfer **out_transfer);

/**
 * Sets `*out_done` to 1 if the transfer has ended, or else 0. If it has ended in failure, every
 * query sets 1 and gives that failure.
 *
 * Ownership: local memory is no longer borrowed once the transfer has ended.
 * Threads: any.
 * Errors: those of tenon_fabric_copy().
 */
TENON_API
tenon_status tenon_transfer_query(tenon_transfer *transfer, uint32_t *out_done);

/**
 * Waits for at most `timeout_ns` until the transfer has ended, and gives its outcome.
 * TENON_WAIT_FOREVER is safe, since the transfer has a deadline of its own.
 *
 * Ownership: local memory is no longer borrowed once the transfer has ended.
 * Threads: any.
 * Errors: those of tenon_fabric_copy(). TENON_ERR_TIMEOUT also comes when `timeout_ns` passes
 * first, and the transfer then goes on: tenon_transfer_query() tells the two apart.
 */
TENON_API
tenon_status tenon_transfer_wait(tenon_transfer *transfer, uint64_t timeout_ns);

/**
 * Releases the handle. A transfer that has not ended is cancelled, and the call returns once local
 * memory is no longer touched. Any part of a cancelled write may have landed, or may yet land.
 *
 * The log gets a warning for a cancellation, and an error for a failure that no query or wait has
 * given.
 *
 * Ownership: the handle ends here, even after an error.
 * Threads: any, even while other calls use the handle.
 * Errors: those of tenon_fabric_copy(), if the transfer had failed and no query or wait has said
 * so. A cancellation is no error.
 */
TENON_API
tenon_status tenon_transfer_release(tenon_transfer *transfer);

#ifdef __cplusplus
}
#endif

#endif /* TENON_FABRIC_COPY_H */
