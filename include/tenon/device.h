/*
 * Devices, and contexts: the sets of devices across which memory objects stay coherent.
 *
 * A host device needs no GPU: it has its own memory and runs commands on the calling thread. CUDA
 * devices come from a driver that is loaded on first use; without one there are none.
 *
 * Any call on a CUDA device can also give TENON_ERR_DEVICE or TENON_ERR_DEVICE_LOST, with the
 * driver's code in tenon_last_error_native(), and gives TENON_ERR_INVALID_STATE in a forked child.
 * No call changes the calling thread's current CUDA context.
 *
 * A full device evicts the buffers and images of any context: first copies that are stale or also
 * current elsewhere, and then sole copies, which move to pageable host memory. Within each group
 * the least recently used goes first. Other threads' allocations on the device wait meanwhile. A
 * new table evicts too, but a command on another device that wraps the same GPU does not.
 *
 * Acquired and mapped memory stays until its release or unmap, and exported, migrated and imported
 * memory for the object's life. A buffer from a pool stays until another buffer needs room in that
 * pool. Sole copies always stay in a context of 64 devices, and on a host device as large as the
 * machine.
 */

/* Generated from src/capi/device/device.rs by `make headers`. Do not edit. */

#ifndef TENON_DEVICE_H
#define TENON_DEVICE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A GPU or a host device: it has memory, and runs commands. */
typedef struct tenon_device tenon_device;

/** A set of devices. */
typedef struct tenon_context tenon_context;

/** Options for tenon_device_create_host(). */
typedef struct tenon_host_device_desc {
    /** sizeof(tenon_host_device_desc) */
    uint32_t struct_size;
    /** None is defined yet. */
    uint32_t flags;
    /** The size of the device's memory, in bytes. 0 means the size of the machine's. */
    uint64_t limit;
    /** The device's name, or NULL. */
    const char *label;
} tenon_host_device_desc;

/**
 * Creates a host device, distinct from every other. `desc` may be NULL.
 *
 * Ownership: release `*out_device` with tenon_device_release().
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_device_create_host(const tenon_host_device_desc *desc,
                                      tenon_device **out_device);

/**
 * Counts the CUDA devices, whose ordinals start at 0. Without a working driver the count is 0,
 * and `tenon doctor` says why.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_device_count_cuda(uint32_t *out_count);

/**
 * Opens a CUDA device, on its primary context. Handles from one ordinal name the same device.
 *
 * Ownership: release `*out_device` with tenon_device_release().
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND.
 */
TENON_API
tenon_status tenon_device_open_cuda(uint32_t ordinal, tenon_device **out_device);

/**
 * As tenon_device_open_cuda(), by the 16 bytes of the device's UUID.
 *
 * Ownership: release `*out_device` with tenon_device_release().
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND.
 */
TENON_API
tenon_status tenon_device_open_cuda_by_uuid(const uint8_t *uuid, tenon_device **out_device);

/**
 * Makes a device of the engine's own CUcontext. It is distinct from every other device.
 *
 * Ownership: release `*out_device` with tenon_device_release(). The CUcontext is borrowed until
 * `destroy` runs.
 * Threads: any.
 * Errors: those of any call on a device, which `device.h` lists.
 */
TENON_API
tenon_status tenon_device_wrap_cuda(uint64_t cuda_context,
                                    void *user_data,
                                    tenon_destroy_fn destroy,
                                    tenon_device **out_device);

/**
 * Releases the handle. Objects that use the device keep working.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_device_release(tenon_device *device);

/** Which back end drives a device. */
typedef uint32_t tenon_device_kind;

/** Host memory and the calling thread. */
static const tenon_device_kind TENON_DEVICE_KIND_HOST = 0;
#define TENON_DEVICE_KIND_HOST TENON_LITERAL(0)

/** The CUDA driver. */
static const tenon_device_kind TENON_DEVICE_KIND_CUDA = 1;
#define TENON_DEVICE_KIND_CUDA TENON_LITERAL(1)

/** Describes a device at the time of the call. */
typedef struct tenon_device_info {
    /** sizeof(tenon_device_info) */
    uint32_t struct_size;
    /** Its back end. */
    tenon_device_kind kind;
    /** Equal for two handles if and only if they name one device. Never 0. */
    uint64_t device_id;
    /** The size of its memory. */
    uint64_t total_bytes;
    /** The bytes that are free now. */
    uint64_t free_bytes;
    /** Its CUcontext, valid while the handle is, or 0. */
    uint64_t cuda_context;
    /** Its CUDA ordinal, or 0. */
    uint32_t ordinal;
    /** Always 0. */
    uint32_t reserved;
    /** Its UUID, which is random for a host device. */
    uint8_t uuid[16];
    /** The model, or a host device's label. */
    char name[256];
    /** The copies of buffers and images that it has evicted to make room, for all contexts. */
    uint64_t eviction_count;
    /** The memory that those evictions freed. */
    uint64_t evicted_bytes;
    /** The bytes that they copied to the host, because no other device held them. */
    uint64_t saved_bytes;
} tenon_device_info;

/**
 * Describes a device.
 *
 * Ownership: `cuda_context` stays the device's.
 * Threads: any.
 * Errors: those of any call on a device, which `device.h` lists.
 */
TENON_API
tenon_status tenon_device_get_info(tenon_device *device, tenon_device_info *out_info);

/** The most devices in a context. */
static const size_t TENON_CONTEXT_MAX_DEVICES = 64;
#define TENON_CONTEXT_MAX_DEVICES TENON_LITERAL(64)

/**
 * Order commands on different queues by their wait lists alone, not by the bytes that they touch.
 * Data still moves to where it is needed.
 */
static const uint32_t TENON_CONTEXT_WAIT_LISTS_ONLY = 1;
#define TENON_CONTEXT_WAIT_LISTS_ONLY (TENON_LITERAL(1u) << 0)

/** A full device never evicts the context's buffers and images. */
static const uint32_t TENON_CONTEXT_NO_EVICTION = 2;
#define TENON_CONTEXT_NO_EVICTION (TENON_LITERAL(1u) << 1)

/**
 * Promises that no graph captures a use of the context's buffers and images. A context of one CUDA
 * device with TENON_CONTEXT_WAIT_LISTS_ONLY needs it for them to be evicted, since a graph would
 * keep their old addresses. Other contexts ignore it.
 */
static const uint32_t TENON_CONTEXT_NO_CAPTURE = 4;
#define TENON_CONTEXT_NO_CAPTURE (TENON_LITERAL(1u) << 2)

/** Options for tenon_context_create(). */
typedef struct tenon_context_desc {
    /** sizeof(tenon_context_desc) */
    uint32_t struct_size;
    /** TENON_CONTEXT_* bits. */
    uint32_t flags;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_context_desc;

/**
 * Creates a context of distinct devices, of any kinds. `desc` may be NULL.
 *
 * Ownership: release `*out_context` with tenon_context_release(). It keeps the devices alive.
 * Threads: any.
 * Errors: TENON_ERR_LIMIT_EXCEEDED past TENON_CONTEXT_MAX_DEVICES.
 */
TENON_API
tenon_status tenon_context_create(tenon_device *const *devices,
                                  size_t device_count,
                                  const tenon_context_desc *desc,
                                  tenon_context **out_context);

/**
 * Gives a new handle to the device at `index`, in the order of the context's creation.
 *
 * Ownership: release `*out_device` with tenon_device_release().
 * Threads: any.
 * Errors: TENON_ERR_NOT_FOUND past the last device.
 */
TENON_API
tenon_status tenon_context_get_device(tenon_context *context,
                                      uint32_t index,
                                      tenon_device **out_device);

/**
 * Releases the handle. Queues and memory objects in the context keep working.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_context_release(tenon_context *context);

#ifdef __cplusplus
}
#endif

#endif /* TENON_DEVICE_H */
