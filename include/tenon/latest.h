/*
 * Latest values: one writer publishes versions of a value, such as a network's weights, and any
 * number of readers copy the newest whole one.
 *
 * Versions count from 1, and continue from one writer to the next. Readers may miss versions, and
 * never block the writer. Any process may be killed at any moment: only an uncommitted write is
 * lost, and another process can take the writer's place.
 *
 * In a forked child a latest value still works. An inherited writer gives TENON_ERR_INVALID_STATE
 * there, and releasing it does not affect the parent's.
 *
 * On iOS, creating a writer gives TENON_ERR_UNSUPPORTED.
 */

/* Generated from src/capi/region/latest.rs by `make headers`. Do not edit. */

#ifndef TENON_LATEST_H
#define TENON_LATEST_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/layout.h>
#include <tenon/region.h>
#include <tenon/wait.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A latest value's shared memory, through which it is read. */
typedef struct tenon_latest tenon_latest;

/** The one writer of a latest value. */
typedef struct tenon_latest_writer tenon_latest_writer;

/** The most bytes in a value. */
static const uint64_t TENON_LATEST_MAX_CAPACITY = 1099511627776;
#define TENON_LATEST_MAX_CAPACITY (TENON_LITERAL(1ull) << 40)

/** Options for tenon_latest_create(). */
typedef struct tenon_latest_desc {
    /** sizeof(tenon_latest_desc) */
    uint32_t struct_size;
    /** Any of TENON_REGION_NAMELESS, _PERSISTENT, _UNLINK_ON_CLOSE, _SPARSE and _PREFAULT. */
    uint32_t flags;
    /** A region's name, or NULL for a new GUID or a nameless region. */
    const char *name;
    /** The most bytes in a value, greater than 0. The region takes three times as many. */
    uint64_t capacity;
    /** Permission bits, as for a region; 0 means 0600. */
    uint32_t mode;
    /** Must be 0. */
    uint32_t reserved;
} tenon_latest_desc;

/**
 * Creates a latest value, with no version and no writer. It is a region, and is named, found and
 * reclaimed like any other.
 *
 * Ownership: release `*out_latest` with tenon_latest_release().
 * Threads: any.
 * Errors: TENON_ERR_ALREADY_EXISTS if the name is taken; TENON_ERR_OUT_OF_SPACE.
 */
TENON_API
tenon_status tenon_latest_create(const tenon_latest_desc *desc,
                                 tenon_latest **out_latest);

/**
 * Opens a latest value, waiting up to `timeout_ns` for it to be created. `flags` may have
 * TENON_REGION_ANY_OWNER and TENON_REGION_READ_ONLY, which allows everything but making a writer.
 *
 * Ownership: release `*out_latest` with tenon_latest_release().
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND; TENON_ERR_PERMISSION_DENIED, as for tenon_region_open();
 * TENON_ERR_MISMATCH if the name is not a latest value's;
 * TENON_ERR_CORRUPT if its header is damaged; TENON_ERR_UNSUPPORTED if its format is newer.
 */
TENON_API
tenon_status tenon_latest_open(const char *name,
                               uint32_t flags,
                               uint64_t timeout_ns,
                               tenon_latest **out_latest);

/**
 * Makes a handle for another process to pass to tenon_latest_import(). `flags` is 0 or
 * TENON_REGION_READ_ONLY, as for tenon_region_export().
 *
 * Ownership: close `*out_os_handle`. It and its copies keep the memory alive.
 * Threads: any.
 * Errors: those of tenon_region_export().
 */
TENON_API
tenon_status tenon_latest_export(tenon_latest *latest,
                                 uint32_t flags,
                                 tenon_os_handle *out_os_handle);

/**
 * Opens a latest value from a handle. `flags` is as for tenon_latest_open().
 *
 * Ownership: release `*out_latest` with tenon_latest_release(). `os_handle` stays the caller's,
 * who may close it at once.
 * Threads: any.
 * Errors: those of tenon_region_open() from a handle; TENON_ERR_MISMATCH if the memory is not a
 * latest value's; TENON_ERR_CORRUPT; TENON_ERR_UNSUPPORTED if its format is newer.
 */
TENON_API
tenon_status tenon_latest_import(tenon_os_handle os_handle,
                                 uint32_t flags,
                                 tenon_latest **out_latest);

/** What tenon_latest_get_info() gives. */
typedef struct tenon_latest_info {
    /** sizeof(tenon_latest_info) */
    uint32_t struct_size;
    /** Whether there is a writer. */
    tenon_peer_state writer_state;
    /** The most bytes in a value. */
    uint64_t capacity;
    /** The newest version, or 0 if there is none yet. */
    uint64_t version;
    /** What other processes pass to tenon_latest_open(). Empty if it is nameless or was imported. */
    char name[256];
} tenon_latest_info;

/**
 * Describes a latest value as it is now.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_CORRUPT if it is damaged.
 */
TENON_API
tenon_status tenon_latest_get_info(tenon_latest *latest, tenon_latest_info *out_info);

/** Which value a reader found. */
typedef struct tenon_latest_value {
    /** Its version, from 1. */
    uint64_t version;
    /** Its size in bytes. */
    uint64_t size;
} tenon_latest_value;

/**
 * Waits up to `timeout_ns` for a version above `newer_than`, then copies the newest to
 * `out_data`. Pass 0 for any version, or the last one read for the next.
 *
 * A copy starts again if the writer meanwhile publishes two versions and begins a third. A read
 * makes at least three attempts whatever its timeout. If the writer has lately been that fast, it
 * copies through temporary memory. Once it has changed the buffer, it goes on for up to a second
 * beyond its timeout.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: those of tenon_latest_wait(); TENON_ERR_BUFFER_TOO_SMALL, with `*out_value` set;
 * TENON_ERR_BUSY if the writer overtook every copy until the time ran out. A read that fails leaves
 * the buffer as it was, unless it had begun to fill it and no whole version could follow. It then
 * zeroes what it wrote.
 */
TENON_API
tenon_status tenon_latest_read(tenon_latest *latest,
                               uint64_t newer_than,
                               uint64_t timeout_ns,
                               void *out_data,
                               size_t capacity,
                               tenon_latest_value *out_value);

/**
 * As tenon_latest_read(), and gives the value's type and shape. It copies only a value that
 * matches `wanted`. Either `wanted` or `out_layout` may be NULL.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: those of tenon_latest_read(); TENON_ERR_MISMATCH, with `*out_value` and `*out_layout`
 * set; TENON_ERR_UNSUPPORTED if a later release wrote a layout that this one cannot read.
 */
TENON_API
tenon_status tenon_latest_read_as(tenon_latest *latest,
                                  uint64_t newer_than,
                                  uint64_t timeout_ns,
                                  const tenon_layout *wanted,
                                  void *out_data,
                                  size_t capacity,
                                  tenon_latest_value *out_value,
                                  tenon_layout *out_layout);

/**
 * Waits up to `timeout_ns` for a version above `newer_than`, and gives the newest without copying.
 *
 * It checks for a lost writer every 10 ms. After tenon_region_remove(), an earlier death counts as
 * a close, and a later one shows only as a timeout.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_TIMEOUT; TENON_ERR_CORRUPT if it is damaged; TENON_ERR_PEER_LOST if there is no
 * such version and a writer has died or closed since this handle last said so, even if it has been
 * replaced. The next call waits again.
 */
TENON_API
tenon_status tenon_latest_wait(tenon_latest *latest,
                               uint64_t newer_than,
                               uint64_t timeout_ns,
                               uint64_t *out_version);

/**
 * Releases a latest value's handle. A writer that was made from it keeps working.
 *
 * Ownership: the handle ends here.
 * Threads: any. A call that is blocked on it ends with TENON_ERR_INVALID_HANDLE.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_latest_release(tenon_latest *latest);

/**
 * Becomes the writer, waiting up to `timeout_ns` for another to die or close. `flags` must be 0.
 *
 * Ownership: release `*out_writer` with tenon_latest_writer_release().
 * Threads: any.
 * Errors: TENON_ERR_BUSY if there is still a live writer; TENON_ERR_PERMISSION_DENIED if `latest`
 * is read-only; TENON_ERR_NOT_FOUND if it has been removed; TENON_ERR_CORRUPT if it is damaged.
 */
TENON_API
tenon_status tenon_latest_writer_create(tenon_latest *latest,
                                        uint32_t flags,
                                        uint64_t timeout_ns,
                                        tenon_latest_writer **out_writer);

/**
 * Publishes a copy of `size` bytes, which may be none, as the next version. `out_version` may be
 * NULL.
 *
 * Ownership: `data` is not used after the call.
 * Threads: any. Calls on one writer run one at a time.
 * Errors: TENON_ERR_INVALID_STATE during a write in place.
 */
TENON_API
tenon_status tenon_latest_writer_publish(tenon_latest_writer *writer,
                                         const void *data,
                                         size_t size,
                                         uint64_t *out_version);

/**
 * As tenon_latest_writer_publish(), and states the value's type and shape, which must suit `size`.
 * `layout` may be NULL, for plain bytes, and so may `out_version`.
 *
 * Ownership: `data` is not used after the call.
 * Threads: any. Calls on one writer run one at a time.
 * Errors: TENON_ERR_INVALID_STATE during a write in place.
 */
TENON_API
tenon_status tenon_latest_writer_publish_as(tenon_latest_writer *writer,
                                            const void *data,
                                            size_t size,
                                            const tenon_layout *layout,
                                            uint64_t *out_version);

/**
 * Gives the most bytes that a version can have.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_latest_writer_get_capacity(tenon_latest_writer *writer,
                                              uint64_t *out_capacity);

/**
 * Begins a write in place. `*out_data` has room for the capacity, is aligned to 4096, and holds
 * old bytes that are not the newest version's. Readers keep getting that version meanwhile.
 *
 * Ownership: the buffer is the caller's until it commits, cancels or releases the writer.
 * Threads: any. A writer has one write at a time.
 * Errors: TENON_ERR_INVALID_STATE during another write.
 */
TENON_API
tenon_status tenon_latest_writer_acquire(tenon_latest_writer *writer, void **out_data);

/**
 * Publishes the first `size` bytes of the acquired buffer, which may be none, as the next version.
 * `out_version` may be NULL.
 *
 * Ownership: the buffer is no longer the caller's.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE if no write is in progress.
 */
TENON_API
tenon_status tenon_latest_writer_commit(tenon_latest_writer *writer,
                                        uint64_t size,
                                        uint64_t *out_version);

/**
 * As tenon_latest_writer_commit(), and states the value's type and shape, which must suit `size`.
 * `layout` may be NULL, for plain bytes, and so may `out_version`.
 *
 * Ownership: the buffer is no longer the caller's, unless the call fails.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE if no write is in progress.
 */
TENON_API
tenon_status tenon_latest_writer_commit_as(tenon_latest_writer *writer,
                                           uint64_t size,
                                           const tenon_layout *layout,
                                           uint64_t *out_version);

/**
 * Ends a write without publishing anything.
 *
 * Ownership: the buffer is no longer the caller's.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE if no write is in progress.
 */
TENON_API
tenon_status tenon_latest_writer_cancel(tenon_latest_writer *writer);

/**
 * Closes a writer. The newest version stays; a write in progress is cancelled.
 *
 * Ownership: the handle ends here, and with it the use of an acquired buffer.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_latest_writer_release(tenon_latest_writer *writer);

#ifdef __cplusplus
}
#endif

#endif /* TENON_LATEST_H */
