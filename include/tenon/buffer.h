/*
 * Buffers: linear memory with one content, whichever of a context's devices uses it.
 *
 * A buffer takes memory on a device at its first use there, and a full device evicts others to
 * make room. New content is unspecified unless it comes from the caller. Commands on buffers are
 * in `buffer_commands.h`, and kernels reach them through `acquire.h`.
 *
 * Commands on two buffers of one context over the same host or imported memory are ordered as if
 * those were one buffer. An import of an exported pointer is ordered against the exporter's later
 * commands on that device, but the exporter's other devices see its writes only after
 * tenon_queue_mark_written().
 *
 * On CUDA, the caller's host memory is registered at its first use, unless the caller has pinned
 * it. A range stays registered, and must stay allocated, until every buffer that overlaps it has
 * been released. Transfers work without a registration, but acquire and export give the driver's
 * error. Read-only mappings suit only kernels that read, and a writable, shared mapping of a file
 * on disk needs TENON_BUFFER_READ_ONLY. Where registered memory has other addresses on the device,
 * acquiring or exporting a range that spans several registrations gives TENON_ERR_UNSUPPORTED.
 *
 * A pool of another device's memory is refused. The callbacks of a pool's source may use any
 * buffer, except that using the one being allocated, on that device, gives
 * TENON_ERR_INVALID_STATE. A second thread that needs the same storage waits up to 1 s and then
 * asks the pool itself. If the pool refuses, it waits up to 10 s more for the first. Any further
 * thread waits up to 10 s, and then gets TENON_ERR_INVALID_STATE.
 */

/* Generated from src/capi/device/buffer.rs by `make headers`. Do not edit. */

#ifndef TENON_BUFFER_H
#define TENON_BUFFER_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/device.h>
#include <tenon/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A buffer, or a view of part of one. */
typedef struct tenon_buffer tenon_buffer;

/**
 * Kernels may read and write it, which is the default. Reads, writes, copies, fills and maps
 * ignore this flag and the next two, of which at most one may be set.
 */
static const uint32_t TENON_BUFFER_READ_WRITE = 1;
#define TENON_BUFFER_READ_WRITE (TENON_LITERAL(1u) << 0)

/** Kernels may not acquire it with TENON_ACCESS_READ. */
static const uint32_t TENON_BUFFER_WRITE_ONLY = 2;
#define TENON_BUFFER_WRITE_ONLY (TENON_LITERAL(1u) << 1)

/** Kernels may acquire it only with TENON_ACCESS_READ. */
static const uint32_t TENON_BUFFER_READ_ONLY = 4;
#define TENON_BUFFER_READ_ONLY (TENON_LITERAL(1u) << 2)

/** The memory at `host_pointer` is the storage, which all devices share. It excludes the next two. */
static const uint32_t TENON_BUFFER_USE_HOST_POINTER = 8;
#define TENON_BUFFER_USE_HOST_POINTER (TENON_LITERAL(1u) << 3)

/** The storage is pinned host memory, allocated at once, which all devices share. */
static const uint32_t TENON_BUFFER_PINNED = 16;
#define TENON_BUFFER_PINNED (TENON_LITERAL(1u) << 4)

/** The first content is copied from `host_pointer`, which is not used after the call. */
static const uint32_t TENON_BUFFER_COPY_HOST_POINTER = 32;
#define TENON_BUFFER_COPY_HOST_POINTER (TENON_LITERAL(1u) << 5)

/**
 * For tenon_buffer_import(): the buffer frees the memory when it is destroyed, with cuMemFree()
 * or, on a host device, free(). On Windows, where each C runtime has its own heap, a host device
 * gives TENON_ERR_UNSUPPORTED: borrow the memory, and free it in `destroy`.
 */
static const uint32_t TENON_BUFFER_OWNED = 64;
#define TENON_BUFFER_OWNED (TENON_LITERAL(1u) << 6)

/** Options for tenon_buffer_create() and tenon_buffer_import(). */
typedef struct tenon_buffer_desc {
    /** sizeof(tenon_buffer_desc) */
    uint32_t struct_size;
    /** TENON_BUFFER_* bits. */
    uint32_t flags;
    /** Its size in bytes, greater than 0. */
    uint64_t size;
    /** Set if and only if TENON_BUFFER_USE_HOST_POINTER or TENON_BUFFER_COPY_HOST_POINTER is. */
    void *host_pointer;
    /**
     * NULL, or where its storage comes from: a pool for each device, in the context's order. A
     * device with a NULL entry allocates from its driver. The buffer keeps the pools alive.
     */
    tenon_pool *const *pools;
    /** 0, or the number of the context's devices. */
    size_t pool_count;
    /** Passed to `destroy`. */
    void *user_data;
    /**
     * Runs after the last use of borrowed memory. If nothing is borrowed, that is before the
     * call returns.
     */
    tenon_destroy_fn destroy;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_buffer_desc;

/**
 * Creates a buffer. With no storage flag it lives on the devices that use it.
 *
 * Ownership: release `*out_buffer` with tenon_buffer_release(). It keeps the context alive. With
 * TENON_BUFFER_USE_HOST_POINTER, the memory is borrowed until `destroy` runs.
 * Threads: any.
 * Errors: TENON_ERR_LIMIT_EXCEEDED for a size that no machine has. Device memory runs out at a
 * use on a device, not here.
 */
TENON_API
tenon_status tenon_buffer_create(tenon_context *context,
                                 const tenon_buffer_desc *desc,
                                 tenon_buffer **out_buffer);

/**
 * Makes a buffer of the engine's own memory on `device`, with its present content, which no work
 * may still be changing. `desc` may be NULL. It takes an access flag and TENON_BUFFER_OWNED, and
 * no host pointer or pools. On CUDA, a size of 0 means the rest of the allocation.
 *
 * `device` may be NULL, for the context's only device or the CUDA device that holds `address`.
 *
 * Ownership: as for tenon_buffer_create(). Unless it is owned, the memory is borrowed until
 * `destroy` runs, and then holds the latest content, whichever device wrote it.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT for memory of another device, or to own CUDA memory from
 * anywhere but its allocation's start, or that was mapped with cuMemMap().
 * TENON_ERR_INVALID_STATE if another import of these bytes has been used on a second device. While
 * two imports share bytes, such a use gives that error too.
 */
TENON_API
tenon_status tenon_buffer_import(tenon_context *context,
                                 tenon_device *device,
                                 uint64_t address,
                                 const tenon_buffer_desc *desc,
                                 tenon_buffer **out_buffer);

/** Options for tenon_buffer_create_sub(). */
typedef struct tenon_sub_buffer_desc {
    /** sizeof(tenon_sub_buffer_desc) */
    uint32_t struct_size;
    /** An access flag that the parent allows. 0 means TENON_BUFFER_READ_WRITE. */
    uint32_t flags;
    /** Where it starts in the parent, with any alignment. */
    uint64_t offset;
    /** Its size in bytes, greater than 0. */
    uint64_t size;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_sub_buffer_desc;

/**
 * Creates a view of part of a buffer, which must not be a view itself. It allocates nothing.
 * Views may overlap, and a write through any is seen through all.
 *
 * Ownership: release `*out_buffer` with tenon_buffer_release(). It keeps the storage alive.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_buffer_create_sub(tenon_buffer *parent,
                                     const tenon_sub_buffer_desc *desc,
                                     tenon_buffer **out_buffer);

/**
 * Gives another handle to the same buffer, for another owner.
 *
 * Ownership: release `*out_buffer` with tenon_buffer_release().
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_buffer_retain(tenon_buffer *buffer, tenon_buffer **out_buffer);

/**
 * Releases the handle. The last one ends the buffer's live maps as tenon_buffer_unmap() does, and
 * keeps their writes. Once no view or acquisition is left either, it waits for the buffer's
 * commands and frees the storage.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_buffer_release(tenon_buffer *buffer);

/** Where a buffer's content lives. */
typedef uint32_t tenon_buffer_mode;

/** On the devices that use it. */
static const tenon_buffer_mode TENON_BUFFER_MODE_DEVICE = 0;
#define TENON_BUFFER_MODE_DEVICE TENON_LITERAL(0)

/** In the caller's host memory. */
static const tenon_buffer_mode TENON_BUFFER_MODE_HOST_POINTER = 1;
#define TENON_BUFFER_MODE_HOST_POINTER TENON_LITERAL(1)

/** In pinned host memory. */
static const tenon_buffer_mode TENON_BUFFER_MODE_PINNED = 2;
#define TENON_BUFFER_MODE_PINNED TENON_LITERAL(2)

/** On the devices that use it, starting as a copy of the caller's data. */
static const tenon_buffer_mode TENON_BUFFER_MODE_COPIED = 3;
#define TENON_BUFFER_MODE_COPIED TENON_LITERAL(3)

/** In imported memory, and on the other devices that use it. */
static const tenon_buffer_mode TENON_BUFFER_MODE_IMPORTED = 4;
#define TENON_BUFFER_MODE_IMPORTED TENON_LITERAL(4)

/** Describes a buffer at the time of the call. */
typedef struct tenon_buffer_info {
    /** sizeof(tenon_buffer_info) */
    uint32_t struct_size;
    /** Its access flag. */
    uint32_t flags;
    /** Its own size in bytes, not its parent's. */
    uint64_t size;
    /** Where it starts in its parent, or 0. */
    uint64_t offset;
    /** Its first byte if it lives in the caller's or in pinned host memory, or else NULL. */
    void *host_pointer;
    /** The number of its live maps. */
    uint64_t map_count;
    /** The number of its live handles. Those of its views do not count. */
    uint64_t handle_count;
    /**
     * The device and pinned memory that it, or its parent, has now. Staging and bytes that
     * eviction has saved do not count.
     */
    uint64_t allocated_bytes;
    /** The bytes that were copied to bring devices up to date, for all views of its storage. */
    uint64_t moved_bytes;
    /** Its mode, or its parent's. */
    tenon_buffer_mode mode;
    /** 1 for a view of another buffer, or else 0. */
    uint32_t is_sub_buffer;
} tenon_buffer_info;

/**
 * Describes a buffer. It allocates nothing.
 *
 * Ownership: `host_pointer` stays with its owner.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_buffer_get_info(tenon_buffer *buffer, tenon_buffer_info *out_info);

/**
 * Gives a new handle to the buffer's context.
 *
 * Ownership: release `*out_context` with tenon_context_release().
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_buffer_get_context(tenon_buffer *buffer, tenon_context **out_context);

/**
 * Gives the address of the buffer's first byte on `device`, allocating there if need be. It moves
 * no data, unless the buffer was evicted from there. Bytes that were never written count from now
 * on as written on that device, and the buffer is never evicted from it.
 *
 * Ownership: the address stays the buffer's, and never changes.
 * Threads: any.
 * Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY.
 */
TENON_API
tenon_status tenon_buffer_export(tenon_buffer *buffer,
                                 tenon_device *device,
                                 uint64_t *out_address);

#ifdef __cplusplus
}
#endif

#endif /* TENON_BUFFER_H */
