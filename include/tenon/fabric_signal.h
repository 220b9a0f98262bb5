/*
 * Atomic operations on a word of any rank, and waiting for a word of this one.
 *
 * A word is a uint64_t in a host slice, given by its address in the fabric, which is a multiple of
 * 8. Every call refuses any other word before it sends anything: with TENON_ERR_INVALID_ARGUMENT
 * if it is misaligned, TENON_ERR_NOT_FOUND if it is in no slice, and TENON_ERR_UNSUPPORTED if it
 * is in device memory. Registered memory has words only if its own pointer is a multiple of 8.
 *
 * These operations, and the signals of tenon_copy_desc, are atomic with each other whichever ranks
 * make them, and with the processor's own atomic operations on the word. Each takes effect at most
 * once. After TENON_ERR_OUTCOME_UNKNOWN it may have, or may yet.
 *
 * A signal costs a round trip of its own, unless it follows at most about 20 KiB that are written
 * to the host memory of the rank that has the word. Nothing orders the signals of two transfers. A
 * watched rank on another host is pinged five times a second, and one that is only stopped or cut
 * off does not end the wait.
 */

/* Generated from src/capi/fabric/fabric_signal.rs by `make headers`. Do not edit. */

#ifndef TENON_FABRIC_SIGNAL_H
#define TENON_FABRIC_SIGNAL_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/fabric.h>
#include <tenon/fabric_copy.h>

#ifdef __cplusplus
extern "C" {
#endif

/** How tenon_fabric_wait() compares the word, on the left, with a value. Both are unsigned. */
typedef uint32_t tenon_comparison;

/** word == value */
static const tenon_comparison TENON_COMPARE_EQUAL = 0;
#define TENON_COMPARE_EQUAL TENON_LITERAL(0)

/** word != value */
static const tenon_comparison TENON_COMPARE_NOT_EQUAL = 1;
#define TENON_COMPARE_NOT_EQUAL TENON_LITERAL(1)

/** word > value */
static const tenon_comparison TENON_COMPARE_GREATER = 2;
#define TENON_COMPARE_GREATER TENON_LITERAL(2)

/** word >= value */
static const tenon_comparison TENON_COMPARE_AT_LEAST = 3;
#define TENON_COMPARE_AT_LEAST TENON_LITERAL(3)

/** word < value */
static const tenon_comparison TENON_COMPARE_LESS = 4;
#define TENON_COMPARE_LESS TENON_LITERAL(4)

/** word <= value */
static const tenon_comparison TENON_COMPARE_AT_MOST = 5;
#define TENON_COMPARE_AT_MOST TENON_LITERAL(5)

/** Fail once `rank` has died, left the fabric, or been removed or replaced. */
static const uint32_t TENON_FABRIC_WAIT_WATCH = 1;
#define TENON_FABRIC_WAIT_WATCH (TENON_LITERAL(1u) << 0)

/** Options for tenon_fabric_wait(). */
typedef struct tenon_fabric_wait_desc {
    /** sizeof(tenon_fabric_wait_desc) */
    uint32_t struct_size;
    /** 0 or TENON_FABRIC_WAIT_WATCH. */
    uint32_t flags;
    /** With TENON_FABRIC_WAIT_WATCH, another rank that has been imported. Otherwise 0. */
    uint32_t rank;
    /** Must be 0. */
    uint32_t reserved;
    /** The incarnation of `rank` to watch. 0 selects the one that is imported when the wait begins. */
    uint64_t incarnation;
} tenon_fabric_wait_desc;

/**
 * Adds `value` to a word, wrapping around. `out_before` gets what the word held. `desc` and
 * `out_before` may be NULL, and `desc->signal` must be.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: those of tenon_fabric_copy().
 */
TENON_API
tenon_status tenon_fabric_fetch_add(tenon_fabric *fabric,
                                    uint64_t *word,
                                    uint64_t value,
                                    const tenon_copy_desc *desc,
                                    uint64_t *out_before);

/**
 * Sets a word to `value`. The rest is as for tenon_fabric_fetch_add().
 * `desc` and `out_before` may be NULL.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: those of tenon_fabric_copy().
 */
TENON_API
tenon_status tenon_fabric_swap(tenon_fabric *fabric,
                               uint64_t *word,
                               uint64_t value,
                               const tenon_copy_desc *desc,
                               uint64_t *out_before);

/**
 * Sets a word to `value` if it holds `expected`. The call succeeds either way, and the word was
 * set if `*out_before` equals `expected`. The rest is as for tenon_fabric_fetch_add().
 * `desc` and `out_before` may be NULL.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: those of tenon_fabric_copy().
 */
TENON_API
tenon_status tenon_fabric_compare_swap(tenon_fabric *fabric,
                                       uint64_t *word,
                                       uint64_t expected,
                                       uint64_t value,
                                       const tenon_copy_desc *desc,
                                       uint64_t *out_before);

/**
 * Waits until a word of this rank's compares with `value` as stated, and gives what it then holds.
 * The data of a signal that it has seen is visible to the caller. A value that is replaced before
 * the waiter reads it is missed. `desc` and `out_value` may be NULL.
 *
 * The thread sleeps, and signals and the operations above wake it. It sees any other change of the
 * word within 50 ms.
 *
 * Ownership: nothing changes hands.
 * Threads: any. Any number may wait on one word.
 * Errors: TENON_ERR_TIMEOUT; TENON_ERR_NOT_FOUND if the word's slice is freed meanwhile. When
 * watching: TENON_ERR_PEER_LOST, unless the word already ends the wait; TENON_ERR_NOT_FOUND if the
 * rank has not been imported.
 */
TENON_API
tenon_status tenon_fabric_wait(tenon_fabric *fabric,
                               const uint64_t *word,
                               tenon_comparison comparison,
                               uint64_t value,
                               uint64_t timeout_ns,
                               const tenon_fabric_wait_desc *desc,
                               uint64_t *out_value);

#ifdef __cplusplus
}
#endif

#endif /* TENON_FABRIC_SIGNAL_H */
