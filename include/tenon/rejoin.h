/*
 * Lets one rank join a fabric, or come back after a restart, while the others keep working.
 *
 * A rank announces itself and its slices, in a directory or in a message that you carry. Each rank
 * that wants to reach it admits the announcement, whenever it likes. No call here is collective.
 *
 * An announcement is a secret, as a blob is (exchange.h).
 *
 * Only a directory in which the first process has announced itself guards against a second process
 * with the same rank number. Otherwise a rank that has admitted neither takes the later one for a
 * restart, and refuses the earlier one. A rank always serves the process that it admitted last, so
 * admitting in both directions prevents this, and also mends it. While an admission replaces a
 * rank's mappings, loads and stores there fault, and a copy with that rank may fail.
 */

/* Generated from src/capi/fabric/rejoin.rs by `make headers`. Do not edit. */

#ifndef TENON_REJOIN_H
#define TENON_REJOIN_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/collective.h>
#include <tenon/fabric.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Lets a new incarnation of a rank replace one that may still run: a process that hangs, or one
 * whose host does not answer.
 */
static const uint32_t TENON_REJOIN_REPLACE = 1;
#define TENON_REJOIN_REPLACE (TENON_LITERAL(1u) << 0)

/**
 * Lets copies that name no incarnation reach a restarted rank. It suits a program whose addresses
 * mean the same after a restart, such as those of fixed mailboxes.
 */
static const uint32_t TENON_REJOIN_KEEP_ADDRESSES = 2;
#define TENON_REJOIN_KEEP_ADDRESSES (TENON_LITERAL(1u) << 1)

/**
 * Gives the number of a rank's incarnation: this rank's own, or that of the one that it has
 * imported, even if that has died. Each tenon_fabric_reserve() draws a new random number, which is
 * never 0. Keep it with an address, and require it in a copy (fabric_copy.h).
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND if the rank has not been imported, or has been removed.
 */
TENON_API
tenon_status tenon_fabric_get_incarnation(tenon_fabric *fabric,
                                          uint32_t rank,
                                          uint64_t *out_incarnation);

/**
 * Writes this rank's announcement to a file in `directory`, which is made if it is missing. Call
 * it again after allocating or releasing slices. `flags` is TENON_REJOIN_REPLACE or 0.
 *
 * If another process wrote the existing file, it waits up to 1 s for that one to answer.
 *
 * Ownership: the file stays after the fabric has ended, and then admits nothing.
 * Threads: any.
 * Errors: TENON_ERR_MISMATCH if a process that still answers has announced itself as this rank,
 * and TENON_REJOIN_REPLACE is not set.
 */
TENON_API
tenon_status tenon_fabric_announce(tenon_fabric *fabric, const char *directory, uint32_t flags);

/**
 * Writes this rank's announcement, for a program that carries it in its own messages, and sets
 * `*out_count` to its bytes. NULL with a capacity of 0 asks for that size alone, which grows by
 * TENON_SLICE_BLOB_SIZE with each slice.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_BUFFER_TOO_SMALL, with `*out_count` set.
 */
TENON_API
tenon_status tenon_fabric_export_announcement(tenon_fabric *fabric,
                                              void *out_bytes,
                                              size_t capacity,
                                              size_t *out_count);

/** What tenon_fabric_admit() admits. Set exactly one of `directory` and `announcement`. */
typedef struct tenon_admit_desc {
    /** sizeof(tenon_admit_desc) */
    uint32_t struct_size;
    /** TENON_REJOIN_REPLACE and TENON_REJOIN_KEEP_ADDRESSES. */
    uint32_t flags;
    /**
     * The directory that the ranks pass to tenon_fabric_announce(). It may hold anything from
     * earlier runs. The ranks run as one user, and ignore other users' files.
     */
    const char *directory;
    /** The ranks to wait for in `directory`, or NULL for all of them. This rank is passed over. */
    const uint32_t *ranks;
    /** The number of entries in `ranks`. */
    size_t rank_count;
    /** What one rank's tenon_fabric_export_announcement() wrote. */
    const void *announcement;
    /** Its exact size. */
    size_t announcement_size;
    /** For the whole call. 0 means 120 s, and TENON_WAIT_FOREVER is allowed. */
    uint64_t timeout_ns;
} tenon_admit_desc;

/**
 * Imports and maps announced ranks and their slices, and drops the slices that they have freed. A
 * new incarnation replaces the earlier one, as in tenon_fabric_import(). Copies with the other
 * ranks go on throughout. A rank that is skipped for its role is not imported.
 *
 * If this rank ever knew another incarnation of an admitted rank, its copies and atomics with that
 * rank give TENON_ERR_PEER_LOST unless they name the new one. TENON_REJOIN_KEEP_ADDRESSES lifts
 * that rule, and so does a connect, or a tenon_fabric_import() that brought in the new one first.
 *
 * Nothing of a rank is imported until the announced process has answered, which its fabric's
 * threads do by themselves. In a directory, the call waits while a rank's file is missing, damaged
 * or that of a dead process. The ranks that it has admitted stay admitted if it fails.
 *
 * Ownership: nothing in `desc` is used after the call.
 * Threads: any, and several at once. Releasing the fabric ends the wait.
 * Errors: TENON_ERR_TIMEOUT names the ranks that did not come; TENON_ERR_MISMATCH if a rank
 * describes another fabric or has been replaced. Without TENON_REJOIN_REPLACE, also if a rank's
 * imported incarnation still answers, or if another process that answers has announced itself as
 * this rank in `directory`. For `announcement`, also TENON_ERR_CORRUPT, and TENON_ERR_PEER_LOST if
 * its process has ended, is out of reach or refuses this rank. In a directory the call waits then.
 */
TENON_API
tenon_status tenon_fabric_admit(tenon_fabric *fabric, const tenon_admit_desc *desc);

#ifdef __cplusplus
}
#endif

#endif /* TENON_REJOIN_H */
