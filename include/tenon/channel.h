/*
 * Channels: messages from many producers to one consumer, written and read in shared memory.
 *
 * Each producer has a lane of `depth` slots. It acquires a slot, fills it and commits it. The
 * consumer receives the message, reads it and finishes it, which frees the slot. Messages keep
 * their order within a lane, and lanes are read in rotation. Any process may be killed at any
 * moment: only an uncommitted write is lost, and another process can take its place. The
 * endpoints' calls are in producer.h and consumer.h, which this header includes.
 *
 * In a forked child a channel still works, and makes new endpoints. An inherited producer or
 * consumer gives TENON_ERR_INVALID_STATE there, and releasing it does not affect the parent's.
 *
 * On iOS, creating a producer or a consumer gives TENON_ERR_UNSUPPORTED.
 *
 * A message above `slot_size` lies in its lane's overflow area. A lane keeps the pages that it
 * needs steadily. Those that stay unused for a second or two go back at its next acquire, and all
 * free pages go back when its producer closes or is replaced. With TENON_REGION_PREFAULT the areas
 * are taken whole, and kept. Windows and macOS cannot give pages back, and Windows counts each
 * whole area against its commit limit.
 *
 * With TENON_REGION_SPARSE, every message above 1 KiB lies in the overflow area if `slot_size`
 * exceeds 4 KiB or `max_message_size` is set. After a plain tenon_producer_acquire(), pages are
 * taken when they are touched, so a full /dev/shm is a SIGBUS. That holds for every write to a
 * sparse channel that release 1.0 created.
 *
 * Release 1.0 cannot open a channel that has overflow areas. In any other, it reads and writes
 * plain bytes.
 *
 * Calls check for dead peers every 10 ms, even after the channel's removal, and the consumer
 * checks 50 lanes each time. For this, a channel keeps one descriptor open once it has made an
 * endpoint.
 */

/* Generated from src/capi/region/channel.rs by `make headers`. Do not edit. */

#ifndef TENON_CHANNEL_H
#define TENON_CHANNEL_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/consumer.h>
#include <tenon/producer.h>
#include <tenon/region.h>
#include <tenon/wait.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A channel's shared memory, from which its endpoints are made: producers and a consumer. */
typedef struct tenon_channel tenon_channel;

/** The most lanes in a channel. */
static const uint32_t TENON_CHANNEL_MAX_LANES = 1024;
#define TENON_CHANNEL_MAX_LANES TENON_LITERAL(1024)

/** The most slots in a lane. */
static const uint32_t TENON_CHANNEL_MAX_DEPTH = 1048576;
#define TENON_CHANNEL_MAX_DEPTH (TENON_LITERAL(1u) << 20)

/** The most bytes in a slot, and in a message. */
static const uint64_t TENON_CHANNEL_MAX_SLOT_SIZE = 1099511627776;
#define TENON_CHANNEL_MAX_SLOT_SIZE (TENON_LITERAL(1ull) << 40)

/** Options for tenon_channel_create(). */
typedef struct tenon_channel_desc {
    /** sizeof(tenon_channel_desc) */
    uint32_t struct_size;
    /** Any of TENON_REGION_NAMELESS, _PERSISTENT, _UNLINK_ON_CLOSE, _SPARSE and _PREFAULT. */
    uint32_t flags;
    /** A region's name, or NULL for a new GUID or a nameless region. */
    const char *name;
    /** The bytes that tenon_producer_acquire() gives, greater than 0. */
    uint64_t slot_size;
    /** The most producers at a time; 0 means 1. */
    uint32_t lane_count;
    /** Slots in each lane; 0 means 4. */
    uint32_t depth;
    /** Permission bits, as for a region; 0 means 0600. */
    uint32_t mode;
    /** Must be 0. */
    uint32_t reserved;
    /**
     * The most bytes that tenon_producer_acquire_size() gives; 0 means `slot_size`. Messages above
     * `slot_size` take memory as they need it, and a lane has room for four of the largest.
     */
    uint64_t max_message_size;
} tenon_channel_desc;

/**
 * Creates a channel. It is a region, and is named, found and reclaimed like any other.
 *
 * Ownership: release `*out_channel` with tenon_channel_release().
 * Threads: any.
 * Errors: TENON_ERR_ALREADY_EXISTS if the name is taken; TENON_ERR_OUT_OF_SPACE.
 */
TENON_API
tenon_status tenon_channel_create(const tenon_channel_desc *desc,
                                  tenon_channel **out_channel);

/**
 * Opens a channel, waiting up to `timeout_ns` for it to be created. `flags` is 0 or
 * TENON_REGION_ANY_OWNER.
 *
 * Ownership: release `*out_channel` with tenon_channel_release().
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND; TENON_ERR_PERMISSION_DENIED, as for tenon_region_open();
 * TENON_ERR_MISMATCH if the name is not a channel's;
 * TENON_ERR_CORRUPT if its header is damaged; TENON_ERR_UNSUPPORTED if its format is newer.
 */
TENON_API
tenon_status tenon_channel_open(const char *name,
                                uint32_t flags,
                                uint64_t timeout_ns,
                                tenon_channel **out_channel);

/**
 * Makes a handle for another process to pass to tenon_channel_import(). `flags` must be 0.
 *
 * Ownership: close `*out_os_handle`. It and its copies keep the memory alive.
 * Threads: any.
 * Errors: those of tenon_region_export().
 */
TENON_API
tenon_status tenon_channel_export(tenon_channel *channel,
                                  uint32_t flags,
                                  tenon_os_handle *out_os_handle);

/**
 * Opens a channel from a handle. `flags` is as for tenon_channel_open().
 *
 * Ownership: release `*out_channel` with tenon_channel_release(). `os_handle` stays the caller's,
 * who may close it at once.
 * Threads: any.
 * Errors: those of tenon_region_open() from a handle; TENON_ERR_MISMATCH if the memory is not a
 * channel's; TENON_ERR_CORRUPT; TENON_ERR_UNSUPPORTED if its format is newer.
 */
TENON_API
tenon_status tenon_channel_import(tenon_os_handle os_handle,
                                  uint32_t flags,
                                  tenon_channel **out_channel);

/** What tenon_channel_get_info() gives. */
typedef struct tenon_channel_info {
    /** sizeof(tenon_channel_info) */
    uint32_t struct_size;
    /** Whether there is a consumer. */
    tenon_peer_state consumer_state;
    /** The bytes that tenon_producer_acquire() gives. */
    uint64_t slot_size;
    /** The most producers at a time. */
    uint32_t lane_count;
    /** Slots in each lane. */
    uint32_t depth;
    /** What other processes pass to tenon_channel_open(). Empty if it is nameless or was imported. */
    char name[256];
    /** The most bytes in a message, which is at least `slot_size`. */
    uint64_t max_message_size;
} tenon_channel_info;

/**
 * Describes a channel.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_channel_get_info(tenon_channel *channel,
                                    tenon_channel_info *out_info);

/** What tenon_channel_get_lane_info() gives. The counts run from the channel's creation. */
typedef struct tenon_lane_info {
    /** sizeof(tenon_lane_info) */
    uint32_t struct_size;
    /** Whether there is a producer. */
    tenon_peer_state producer_state;
    /** Messages committed, which is also the next one's sequence number. */
    uint64_t committed_count;
    /** Messages whose slots are free again. */
    uint64_t finished_count;
    /** Producers that died. */
    uint64_t died_count;
} tenon_lane_info;

/**
 * Describes a lane as it is now.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_channel_get_lane_info(tenon_channel *channel,
                                         uint32_t lane,
                                         tenon_lane_info *out_info);

/**
 * Releases a channel's handle. Its producers and consumer keep working.
 *
 * Ownership: the handle ends here, even after an error.
 * Threads: any.
 * Errors: TENON_ERR_PEER_LOST if this removes the channel, and so discards unfinished messages.
 * That is no error if the last consumer was made from this handle and has been released.
 */
TENON_API
tenon_status tenon_channel_release(tenon_channel *channel);

/** Lets tenon_producer_create() choose the lane. */
static const uint32_t TENON_ANY_LANE = 4294967295;
#define TENON_ANY_LANE TENON_LITERAL(4294967295u)

/**
 * Takes a lane that no live producer has, waiting up to `timeout_ns` for one to die or close, and
 * continues after the lane's last committed message. `flags` must be 0.
 *
 * Ownership: release `*out_producer` with tenon_producer_release().
 * Threads: any.
 * Errors: TENON_ERR_BUSY if the lane is still taken, or with TENON_ANY_LANE if all are;
 * TENON_ERR_NOT_FOUND if the channel has been removed.
 */
TENON_API
tenon_status tenon_producer_create(tenon_channel *channel,
                                   uint32_t lane,
                                   uint32_t flags,
                                   uint64_t timeout_ns,
                                   tenon_producer **out_producer);

/**
 * After the last message of a producer that closed, tenon_consumer_receive() succeeds once with
 * TENON_MESSAGE_CLOSED, the lane and no data. That notice needs no tenon_consumer_finish().
 */
static const uint32_t TENON_CONSUMER_REPORT_CLOSES = 1;
#define TENON_CONSUMER_REPORT_CLOSES (TENON_LITERAL(1u) << 0)

/**
 * Becomes the channel's consumer, starting with the messages that no earlier one finished. It
 * waits up to `timeout_ns` for another to die or close. `flags` holds TENON_CONSUMER_* bits.
 *
 * Ownership: release `*out_consumer` with tenon_consumer_release().
 * Threads: any.
 * Errors: TENON_ERR_BUSY if there is still a live consumer; TENON_ERR_NOT_FOUND if the channel has
 * been removed.
 */
TENON_API
tenon_status tenon_consumer_create(tenon_channel *channel,
                                   uint32_t flags,
                                   uint64_t timeout_ns,
                                   tenon_consumer **out_consumer);

#ifdef __cplusplus
}
#endif

#endif /* TENON_CHANNEL_H */
