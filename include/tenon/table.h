/*
 * Read-only tables, uploaded once to each device however many engines ask.
 *
 * A table is known across the whole process by its device, its length and the digest of its
 * content, or a key of the caller's. Devices over one CUDA context share their tables, and a reset
 * of that context ends the sharing. A tenon_context is not involved. A table lasts until its last
 * handle is released.
 *
 * With TENON_TABLE_ACROSS_PROCESSES, one user's processes share a table too.
 *
 * Where a table is acquired or found, a NULL `device` means the calling thread's current CUDA
 * context, or CUDA device 0 if it has none. A current context that is not a primary one is
 * borrowed, and must outlive the tables in it.
 *
 * Processes share a table only within one network namespace, where `ss -xlp` lists each as
 * tenon-table. If an uploader dies, a waiter takes over. Each holder spends two descriptors on it,
 * and on a GPU it takes whole granules that only that GPU may read. Threads of one process ask in
 * turn, and each one's timeout starts with its turn. A caller whose id is its user namespace's id
 * for unmapped users is treated as if another user had taken the name. Calls without the flag
 * share such a table once their process holds it, but one uploaded without the flag stays private.
 *
 * A forked child can use the host tables that it inherits, but does not hand them on, and can only
 * release CUDA tables. If the wait of a last release fails, the memory stays allocated and the log
 * is told.
 */

/* Generated from src/capi/table/table.rs by `make headers`. Do not edit. */

#ifndef TENON_TABLE_H
#define TENON_TABLE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/device.h>
#include <tenon/digest.h>
#include <tenon/queue.h>

#ifdef __cplusplus
extern "C" {
#endif

/** One reference to a table. */
typedef struct tenon_table tenon_table;

/** Read the data even on a hit, and check it against the digest or the key. */
static const uint32_t TENON_TABLE_VERIFY = 1;
#define TENON_TABLE_VERIFY (TENON_LITERAL(1u) << 0)

/** Name the table by `key`. Such tables are never shared with those named by a digest. */
static const uint32_t TENON_TABLE_BY_KEY = 2;
#define TENON_TABLE_BY_KEY (TENON_LITERAL(1u) << 1)

/**
 * Share one read-only copy on each GPU, or on the host, with this user's other processes that set
 * this flag. It lasts until its last holder releases it or ends. While a process holds such
 * tables, a thread of Tenon's, which blocks all signals, gives them to newcomers. Linux only.
 */
static const uint32_t TENON_TABLE_ACROSS_PROCESSES = 4;
#define TENON_TABLE_ACROSS_PROCESSES (TENON_LITERAL(1u) << 2)

/** Options for tenon_table_acquire(). */
typedef struct tenon_table_desc {
    /** sizeof(tenon_table_desc) */
    uint32_t struct_size;
    /** TENON_TABLE_* bits. */
    uint32_t flags;
    /** The data's digest, so that a hit reads no data, or NULL. An upload always checks it. */
    const tenon_digest *digest;
    /**
     * With TENON_TABLE_BY_KEY, the caller's own checksum of the data, so that a hit reads none.
     * Otherwise 0.
     */
    uint64_t key;
    /**
     * The queue to upload on, after its earlier work, or NULL for a stream of Tenon's own. If
     * `device` is NULL, the queue's is used. A hit does not use the queue.
     */
    tenon_queue *queue;
    /** A name for messages, or NULL. A table keeps the label of its first call in the process. */
    const char *label;
    /**
     * With TENON_TABLE_ACROSS_PROCESSES, the longest wait for another process to finish its upload
     * or to answer. After it the call uploads a copy of its own, and logs a warning. 0 means 10 s,
     * and 1 s more for each 100 MB.
     */
    uint64_t timeout_ns;
} tenon_table_desc;

/**
 * Gives the device's table of these bytes, uploading them if it has none. The table is complete
 * when the call returns, and any stream may read it. `desc` may be NULL.
 *
 * With TENON_TABLE_ACROSS_PROCESSES and a digest or a key, `data` may be NULL. The call then gives
 * only a table that some process holds or is uploading.
 *
 * Ownership: release `*out_table` with tenon_table_release(). It keeps the device alive. `data`
 * is host memory, which is not used after the call returns.
 * Threads: any. Concurrent calls for one table make one upload, and no other table waits for it.
 * If that upload fails, each waiter tries for itself.
 * Errors: TENON_ERR_MISMATCH if the data does not have the digest, or the key names other bytes;
 * TENON_ERR_OUT_OF_DEVICE_MEMORY; TENON_ERR_NOT_FOUND if `device` is NULL and there is no CUDA
 * device; TENON_ERR_INVALID_STATE for an upload on a queue that is being captured;
 * TENON_ERR_UNSUPPORTED if the system or the GPU cannot share between processes. If `data` is
 * NULL: TENON_ERR_NOT_FOUND; TENON_ERR_TIMEOUT; TENON_ERR_PERMISSION_DENIED if another user has
 * taken the table's name.
 */
TENON_API
tenon_status tenon_table_acquire(tenon_device *device,
                                 const void *data,
                                 size_t size,
                                 const tenon_table_desc *desc,
                                 tenon_table **out_table);

/**
 * Gives the device's table with this digest and size if it is there, so that its bytes need not be
 * built. It never waits: a table that is still being uploaded is not there yet. It looks only in this
 * process: see tenon_table_acquire() for the others.
 *
 * Ownership: release `*out_table` with tenon_table_release().
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND.
 */
TENON_API
tenon_status tenon_table_find(tenon_device *device,
                              const tenon_digest *digest,
                              size_t size,
                              tenon_table **out_table);

/**
 * As tenon_table_find(), for a table that was acquired with TENON_TABLE_BY_KEY.
 *
 * Ownership: release `*out_table` with tenon_table_release().
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND.
 */
TENON_API
tenon_status tenon_table_find_by_key(tenon_device *device,
                                     uint64_t key,
                                     size_t size,
                                     tenon_table **out_table);

/** Describes a table. These values never change. */
typedef struct tenon_table_info {
    /** sizeof(tenon_table_info) */
    uint32_t struct_size;
    /** Always 0. */
    uint32_t reserved;
    /**
     * Its bytes in the device's memory, aligned to 256 and valid while the handle is. Others share
     * them, so never write there.
     */
    const void *pointer;
    /** Its length in bytes. */
    uint64_t size;
    /** The digest of its bytes, even if a key names it. */
    tenon_digest digest;
} tenon_table_info;

/**
 * Describes a table.
 *
 * Ownership: `pointer` is valid until the handle's release.
 * Threads: any.
 * Errors: TENON_ERR_DEVICE_LOST once the device has been reset. Acquire the table again.
 */
TENON_API
tenon_status tenon_table_get_info(tenon_table *table, tenon_table_info *out_info);

/**
 * Releases the handle. The last release of a table waits for all work in its CUDA context, since
 * any kernel may be reading it, and then frees it. That wait leaves graph captures intact.
 *
 * Ownership: the handle ends here, and with it the use of the table's pointer.
 * Threads: any, whatever its current device, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_table_release(tenon_table *table);

/** What tables have cost and saved. It is exact when no other thread is acquiring or releasing. */
typedef struct tenon_table_stats {
    /** sizeof(tenon_table_stats) */
    uint32_t struct_size;
    /** Always 0. */
    uint32_t reserved;
    /** Acquires and finds so far that gave a table without uploading it. */
    uint64_t hit_count;
    /** Uploads completed so far. */
    uint64_t upload_count;
    /** Their bytes. */
    uint64_t uploaded_bytes;
    /** Tables that exist now. */
    uint64_t table_count;
    /** Their bytes. */
    uint64_t resident_bytes;
    /** What a private copy for each live handle would take on top of `resident_bytes`. */
    uint64_t saved_bytes;
} tenon_table_stats;

/**
 * Gives the statistics of one device, or of the whole process if `device` is NULL. A device's
 * counters return to zero once it has no handle left and nothing uses it. The time taken grows
 * with the number of tables.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_table_get_stats(tenon_device *device, tenon_table_stats *out_stats);

#ifdef __cplusplus
}
#endif

#endif /* TENON_TABLE_H */
