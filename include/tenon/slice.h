/*
 * Slices: the parts of a rank's own windows that have memory behind them.
 *
 * Where a slice lies depends only on the rank's earlier allocations, registrations and releases,
 * so ranks that make the same calls get the same offsets. Allocated slices fill a window from the
 * bottom, and use freed addresses again, lowest first, only when no fresh ones are left. A
 * registered slice takes the highest free addresses.
 *
 * A rank may have 65,536 slices, and each allocated one holds a file descriptor. If an allocation
 * fails, later slices get the addresses that they would have had without it. Registering checks
 * that the memory is readable and writable, which before Linux 6.11 may read the list of all the
 * process's mappings.
 *
 * A CUDA segment needs virtual memory, and an allocated CUDA slice needs a GPU that exports
 * descriptors, and an address and size that are multiples of its granularity. Otherwise the call
 * gives TENON_ERR_UNSUPPORTED. Freeing or unmapping one first waits for all work in its context.
 */

/* Generated from src/capi/fabric/slice.rs by `make headers`. Do not edit. */

#ifndef TENON_SLICE_H
#define TENON_SLICE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/fabric.h>
#include <tenon/source.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Memory of this rank that other ranks can reach. */
typedef struct tenon_slice tenon_slice;

/** Options for tenon_slice_alloc() and tenon_slice_register(). */
typedef struct tenon_slice_desc {
    /** sizeof(tenon_slice_desc) */
    uint32_t struct_size;
    /** Must be 0. */
    uint32_t flags;
    /** How long to wait for ranks that still map a freed slice at the same addresses. 0 means 5 s. */
    uint64_t timeout_ns;
    /** Passed to `destroy`. */
    void *user_data;
    /** NULL, or a function to run once the slice is freed and no rank can touch its memory. */
    tenon_destroy_fn destroy;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_slice_desc;

/**
 * Backs `size` bytes of this rank's window, rounded up to TENON_FABRIC_GRANULE, with zeroed
 * memory. `desc` may be NULL.
 *
 * Ownership: release `*out_slice` with tenon_slice_release(). It holds the fabric's addresses.
 * Threads: any.
 * Errors: TENON_ERR_LIMIT_EXCEEDED if the window has no room; TENON_ERR_BUSY, naming the ranks, if
 * they still map a freed slice at its addresses; TENON_ERR_NOT_FOUND if the fabric has no such
 * segment; TENON_ERR_UNSUPPORTED for the device segment of a rank with no device;
 * TENON_ERR_OUT_OF_HOST_MEMORY; TENON_ERR_OUT_OF_DEVICE_MEMORY.
 */
TENON_API
tenon_status tenon_slice_alloc(tenon_fabric *fabric,
                               tenon_segment segment,
                               uint64_t size,
                               const tenon_slice_desc *desc,
                               tenon_slice **out_slice);

/**
 * Makes a slice of `size` bytes of the caller's own memory. It gets addresses in this rank's
 * window, but nothing is mapped there: only copies reach the memory, and those of other ranks go
 * through the network. Memory of the fabric's GPU goes into the device segment, and host memory
 * into the host segment. If the fabric has only one segment, both go there. `desc` may be NULL.
 *
 * Ownership: release `*out_slice` with tenon_slice_release(). The memory must stay readable and
 * writable until `desc->destroy` runs.
 * Threads: any.
 * Errors: TENON_ERR_UNSUPPORTED if the fabric has no listen address; TENON_ERR_LIMIT_EXCEEDED and
 * TENON_ERR_BUSY as for tenon_slice_alloc().
 */
TENON_API
tenon_status tenon_slice_register(tenon_fabric *fabric,
                                  void *memory,
                                  uint64_t size,
                                  const tenon_slice_desc *desc,
                                  tenon_slice **out_slice);

/**
 * Frees the slice, once no source holds it and no copy of this rank uses it. After that no other
 * rank's copy lands in it, and one that starts later gives TENON_ERR_NOT_FOUND. If either rank runs
 * release 1.0, a mapped slice refuses copies only once the owner's message has come. Another rank's
 * mapping stays valid until that rank next connects, maps, admits the owner or drops the slice.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_slice_release(tenon_slice *slice);

/** It is the caller's own memory, and nothing is mapped at its address. */
static const uint32_t TENON_SLICE_REGISTERED = 1;
#define TENON_SLICE_REGISTERED (TENON_LITERAL(1u) << 0)

/** It is a CUDA device's memory. */
static const uint32_t TENON_SLICE_CUDA = 2;
#define TENON_SLICE_CUDA (TENON_LITERAL(1u) << 1)

/** What tenon_slice_get_info() reports. */
typedef struct tenon_slice_info {
    /** sizeof(tenon_slice_info) */
    uint32_t struct_size;
    /** TENON_SLICE_REGISTERED and TENON_SLICE_CUDA. */
    uint32_t flags;
    /** Its address in the fabric, which is the same for every rank. */
    void *address;
    /** Its size in bytes. */
    uint64_t size;
    /** Its offset in the window. */
    uint64_t offset;
    /** Where this process loads and stores it: `address`, or the memory that was registered. */
    void *memory;
    /** The window's segment. */
    tenon_segment segment;
    /** This rank. */
    uint32_t rank;
} tenon_slice_info;

/**
 * Describes a slice.
 *
 * Ownership: the addresses in it are valid while the slice is.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE in a forked child.
 */
TENON_API
tenon_status tenon_slice_get_info(tenon_slice *slice, tenon_slice_info *out_info);

/** Options for tenon_source_create_slice(). */
typedef struct tenon_slice_source_desc {
    /** sizeof(tenon_slice_source_desc) */
    uint32_t struct_size;
    /** Must be 0. */
    uint32_t flags;
    /** Where the part to divide starts, in bytes from the start of the slice. */
    uint64_t offset;
    /** The part's size, or 0 for all the rest. */
    uint64_t size;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_slice_source_desc;

/**
 * Creates a source that divides a slice, or part of one. Every chunk's base is the slice's
 * `memory`, so other ranks find a chunk at the slice's `address` plus the chunk's offset. `desc`
 * may be NULL.
 *
 * Ownership: release `*out_source` with tenon_source_release(). It holds the slice. A forked child
 * can only release it.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE if another source has any of those bytes.
 */
TENON_API
tenon_status tenon_source_create_slice(tenon_slice *slice,
                                       const tenon_slice_source_desc *desc,
                                       tenon_source **out_source);

#ifdef __cplusplus
}
#endif

#endif /* TENON_SLICE_H */
