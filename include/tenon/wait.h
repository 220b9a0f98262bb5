/*
 * Waiting for another process, on a word of a region, and noticing when that process dies.
 *
 * A word is a uint32_t in the region's data, at an offset in bytes that is a multiple of 4. Any
 * other offset gives TENON_ERR_INVALID_ARGUMENT. What a thread wrote before it stored a value is
 * visible to a thread that has waited for or loaded that value.
 *
 * A seat is a numbered lock in a region. A process takes one so that others can tell whether it is
 * alive, has released the seat or has died. iOS has no such locks, so no seat can be taken there.
 *
 * A wait spins for up to 50 microseconds, and then sleeps. It checks its word and its seat every
 * 10 ms even if nobody notifies, or every millisecond before macOS 14.4. A signal does not end it,
 * but releasing its region does.
 *
 * On Linux, a notify makes no system call while nobody sleeps. It always makes one if the region
 * is foreign or nameless, if its mode lets someone read who cannot write, or if Tenon's records
 * after the data have a page to themselves, as when the data is a whole number of pages.
 */

/* Generated from src/capi/region/wait.rs by `make headers`. Do not edit. */

#ifndef TENON_WAIT_H
#define TENON_WAIT_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/region.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A seat that this process holds. */
typedef struct tenon_seat tenon_seat;

/** Every region that Tenon created has this many seats, numbered from 0. */
static const uint32_t TENON_REGION_MAX_SEATS = 256;
#define TENON_REGION_MAX_SEATS TENON_LITERAL(256)

/** Read the word every millisecond, for a peer that stores without notifying. */
static const uint32_t TENON_WAIT_POLL = 1;
#define TENON_WAIT_POLL (TENON_LITERAL(1u) << 0)

/** Fail once the holder of `seat` has died or left. If nobody has taken the seat yet, keep waiting. */
static const uint32_t TENON_WAIT_WATCH = 2;
#define TENON_WAIT_WATCH (TENON_LITERAL(1u) << 1)

/** Wait until the word equals the value, instead of while it does. */
static const uint32_t TENON_WAIT_UNTIL_EQUAL = 4;
#define TENON_WAIT_UNTIL_EQUAL (TENON_LITERAL(1u) << 2)

/** Options for tenon_region_wait(). */
typedef struct tenon_wait_desc {
    /** sizeof(tenon_wait_desc) */
    uint32_t struct_size;
    /** TENON_WAIT_POLL, TENON_WAIT_WATCH and TENON_WAIT_UNTIL_EQUAL bits. */
    uint32_t flags;
    /** With TENON_WAIT_WATCH, the peer's seat in the same region. Otherwise 0. */
    uint32_t seat;
} tenon_wait_desc;

/**
 * Waits while a word equals `value`, then gives what it holds. A value that is replaced before
 * the waiter reads it is missed. The region may be read-only. `desc` and `out_value` may be NULL.
 *
 * Ownership: nothing changes hands.
 * Threads: any. Any number of threads and processes may wait on one word.
 * Errors: TENON_ERR_TIMEOUT. When watching: TENON_ERR_PEER_LOST, unless the peer stored a value
 * that ends the wait before it died or left; TENON_ERR_UNSUPPORTED if the region has no seats.
 */
TENON_API
tenon_status tenon_region_wait(tenon_region *region,
                               uint64_t offset,
                               uint32_t value,
                               uint64_t timeout_ns,
                               const tenon_wait_desc *desc,
                               uint32_t *out_value);

/**
 * Wakes everyone who waits on a word that the caller has changed with an atomic operation of its
 * own. It never blocks, whatever has become of the waiters.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_PERMISSION_DENIED if the region is read-only.
 */
TENON_API
tenon_status tenon_region_notify(tenon_region *region, uint64_t offset);

/**
 * Sets a word atomically, and notifies.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_PERMISSION_DENIED if the region is read-only.
 */
TENON_API
tenon_status tenon_region_store(tenon_region *region, uint64_t offset, uint32_t value);

/**
 * Adds to a word atomically, wrapping around, and notifies. `out_before`, which may be NULL, gets
 * what the word held.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_PERMISSION_DENIED if the region is read-only.
 */
TENON_API
tenon_status tenon_region_add(tenon_region *region,
                              uint64_t offset,
                              uint32_t amount,
                              uint32_t *out_before);

/**
 * Reads a word atomically.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_region_load(tenon_region *region, uint64_t offset, uint32_t *out_value);

/**
 * Takes a seat, waiting up to `timeout_ns` for its holder to die or leave. It is held until its
 * release or the end of the process, and forked children do not inherit it. The handle may be
 * read-only, but the region's mode must let this user write.
 *
 * Ownership: release `*out_seat` with tenon_seat_release(). It holds the region meanwhile.
 * Threads: any. The seat outlives the thread.
 * Errors: TENON_ERR_BUSY if it is still held; TENON_ERR_UNSUPPORTED if the region has no seats,
 * and on iOS; TENON_ERR_NOT_FOUND if the region has been removed; TENON_ERR_PERMISSION_DENIED,
 * also if the region was opened from a read-only tenon_os_handle.
 */
TENON_API
tenon_status tenon_region_take_seat(tenon_region *region,
                                    uint32_t seat,
                                    uint64_t timeout_ns,
                                    tenon_seat **out_seat);

/**
 * Leaves the seat. In a forked child it releases only the handle.
 *
 * Ownership: the handle ends here.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_seat_release(tenon_seat *seat);

/**
 * What has become of a seat's holder, a channel's producer or consumer, or a latest value's
 * writer.
 */
typedef uint32_t tenon_peer_state;

/** Nobody has taken the seat since the region was created or the seat was reset. */
static const tenon_peer_state TENON_PEER_AWAITED = 0;
#define TENON_PEER_AWAITED TENON_LITERAL(0)

/** A live process holds it, though that process may be stopped or stuck. */
static const tenon_peer_state TENON_PEER_PRESENT = 1;
#define TENON_PEER_PRESENT TENON_LITERAL(1)

/** Its last holder released it. */
static const tenon_peer_state TENON_PEER_LEFT = 2;
#define TENON_PEER_LEFT TENON_LITERAL(2)

/** Its last holder was killed, exited or called exec without releasing it. */
static const tenon_peer_state TENON_PEER_DIED = 3;
#define TENON_PEER_DIED TENON_LITERAL(3)

/** The seat cannot be checked, because the region has been removed or no descriptor is free. */
static const tenon_peer_state TENON_PEER_UNKNOWN = 4;
#define TENON_PEER_UNKNOWN TENON_LITERAL(4)

/**
 * Tells what has become of a seat's holder.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_UNSUPPORTED if the region has no seats.
 */
TENON_API
tenon_status tenon_region_get_seat_state(tenon_region *region,
                                         uint32_t seat,
                                         tenon_peer_state *out_state);

/**
 * Forgets a seat's last holder, so that watchers wait for the next one. The call holds the seat
 * for a moment, so make it before starting the replacement.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: those of tenon_region_take_seat().
 */
TENON_API
tenon_status tenon_region_reset_seat(tenon_region *region, uint32_t seat);

#ifdef __cplusplus
}
#endif

#endif /* TENON_WAIT_H */
