/*
 * The steps that connect ranks, for a program that carries the blobs between them itself.
 * tenon_fabric_connect() does all of it in one call.
 *
 * A blob is versioned, checksummed and of a fixed size. It is also a secret: whoever has it can
 * read and write the memory that it describes, and on the same host all of that rank's slices.
 *
 * A rank that was removed or has died is replaced by any incarnation that has not been seen
 * before, since hosts' clocks may differ. If that blob was in fact an old one, remove the rank and
 * import the live one again. A new incarnation looks older than the one that it replaces if it
 * reserved first, as a warm spare does, or if its clock is behind. An owner then refuses its
 * copies until it has imported or admitted it.
 *
 * A replaced process keeps its mappings, so its plain stores and kernels land until it ends. A
 * copy that it had begun there stops within 256 MiB, or at its end for CUDA memory. If either rank
 * runs release 1.0, or the process had no descriptor free when it connected, its other copies
 * there stop only when its fabric's thread next runs. An owner that runs release 1.0 refuses
 * nothing on the network.
 */

/* Generated from src/capi/fabric/exchange.rs by `make headers`. Do not edit. */

#ifndef TENON_EXCHANGE_H
#define TENON_EXCHANGE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/fabric.h>
#include <tenon/slice.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The bytes in a rank's blob. */
static const size_t TENON_FABRIC_BLOB_SIZE = 256;
#define TENON_FABRIC_BLOB_SIZE TENON_LITERAL(256)

/** The bytes in a slice's blob. It includes everything that is in its rank's blob. */
static const size_t TENON_SLICE_BLOB_SIZE = 320;
#define TENON_SLICE_BLOB_SIZE TENON_LITERAL(320)

/**
 * Writes the TENON_FABRIC_BLOB_SIZE bytes that let other ranks reach this one. They stay the same
 * until tenon_fabric_unreserve().
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_BUFFER_TOO_SMALL.
 */
TENON_API
tenon_status tenon_fabric_export(tenon_fabric *fabric, void *out_blob, size_t capacity);

/**
 * Writes the TENON_SLICE_BLOB_SIZE bytes that let other ranks reach a slice. They never change.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_BUFFER_TOO_SMALL.
 */
TENON_API
tenon_status tenon_slice_export(tenon_slice *slice, void *out_blob, size_t capacity);

/**
 * Imports `count` blobs that lie `blob_size` bytes apart: all of them, or on failure none. Ranks'
 * and slices' blobs may be mixed, with any padding after each. Any order works, and so do repeats
 * and this rank's own blobs. It waits for no other rank.
 *
 * A blob from a later incarnation of a rank replaces the earlier one, even if that still runs, and
 * drops its slices. The earlier incarnation's copies to and from this rank then give
 * TENON_ERR_PEER_LOST. A slice also replaces a freed one at the same addresses. `out_addresses`
 * may be NULL; it gets `count` entries: each slice's address, and NULL for a rank's blob.
 *
 * Ownership: the blobs are not used after the call.
 * Threads: any.
 * Errors: TENON_ERR_CORRUPT if a blob is truncated or altered; TENON_ERR_UNSUPPORTED if it is of a
 * later format; TENON_ERR_MISMATCH if it is stale, or has another name, base, stride or rank
 * count.
 */
TENON_API
tenon_status tenon_fabric_import(tenon_fabric *fabric,
                                 const void *blobs,
                                 size_t blob_size,
                                 size_t count,
                                 void **out_addresses);

/**
 * Maps every imported slice of a rank on this host at its address. A slice that cannot be mapped
 * here, such as that of a GPU without peer access, is left to the network, with a warning in the
 * log. A slice that its owner has freed is unmapped, which gives its memory back.
 *
 * A failure leaves the other slices mapped, and a later call tries the rest again.
 *
 * Ownership: each mapping lasts until it is unmapped or dropped, or its rank is removed.
 * Threads: any.
 * Errors: TENON_ERR_TIMEOUT or TENON_ERR_PEER_LOST, naming the rank; TENON_ERR_UNSUPPORTED if a
 * slice can be neither mapped nor reached through the network.
 */
TENON_API
tenon_status tenon_fabric_map(tenon_fabric *fabric, uint64_t timeout_ns);

/**
 * Unmaps the slices of all other ranks, after which loads and stores there fault. The imports
 * stay, so the network still reaches them and tenon_fabric_map() works again. A copy that is under
 * way keeps its slices mapped until it ends.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE in a forked child, or before tenon_fabric_reserve().
 */
TENON_API
tenon_status tenon_fabric_unmap(tenon_fabric *fabric);

/**
 * Unmaps and forgets the imported slice that holds `address`, so that its owner can use the
 * addresses again.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND if no imported slice holds it.
 */
TENON_API
tenon_status tenon_fabric_drop_slice(tenon_fabric *fabric, const void *address);

/**
 * Unmaps and forgets these ranks' slices, closes the connections with them, and stops waiting for
 * them to drop this rank's freed slices. Their windows stay reserved, and a later import brings a
 * rank back. A rank need not have been imported.
 *
 * A removed rank that still runs can still reach the slices whose blobs it has. Releasing a slice
 * ends that access.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT, with nothing removed, if one is this rank or out of range.
 */
TENON_API
tenon_status tenon_fabric_remove_ranks(tenon_fabric *fabric, const uint32_t *ranks, size_t count);

#ifdef __cplusplus
}
#endif

#endif /* TENON_EXCHANGE_H */
