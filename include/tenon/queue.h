/*
 * Queues, which run commands in order on one device, and events, which mark a command's end.
 *
 * Every command takes a `command` of options and an `out_event`, and either may be NULL. The
 * event is the caller's to release. `device.h` lists the errors that any command can give.
 *
 * Host memory that a command reads or writes must stay valid until it completes. A command may
 * complete before its call returns, as it always does on a host device, and never needs a later
 * call to Tenon in order to complete.
 *
 * On CUDA, host memory that is not pinned passes through 4 MiB of pinned staging for each stream.
 * So do a buffer's initial and evicted bytes. The call waits for the stream if it stages more than
 * 64 MiB, or once 32 parts of 2 MiB are queued. During a graph capture such memory goes straight
 * to the driver, and image fills, and copies and fills within host memory, give
 * TENON_ERR_UNSUPPORTED. The per-thread stream cannot be a queue. From CUDA 12.5, a green
 * context's stream counts as one of its primary context.
 */

/* Generated from src/capi/device/queue.rs by `make headers`. Do not edit. */

#ifndef TENON_QUEUE_H
#define TENON_QUEUE_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/device.h>

#ifdef __cplusplus
extern "C" {
#endif

/** An ordered stream of commands. */
typedef struct tenon_queue tenon_queue;

/** The end of a command. */
typedef struct tenon_event tenon_event;

/**
 * Return only once the command has completed. A stream that is being captured refuses this, with
 * TENON_ERR_INVALID_STATE.
 */
static const uint32_t TENON_COMMAND_BLOCKING = 1;
#define TENON_COMMAND_BLOCKING (TENON_LITERAL(1u) << 0)

/** The most events in a wait list. */
static const size_t TENON_COMMAND_MAX_WAITS = 65536;
#define TENON_COMMAND_MAX_WAITS TENON_LITERAL(65536)

/** Options for any command. */
typedef struct tenon_command_desc {
    /** sizeof(tenon_command_desc) */
    uint32_t struct_size;
    /** TENON_COMMAND_BLOCKING, or 0. */
    uint32_t flags;
    /** Events of any device that must complete first. NULL if and only if `wait_count` is 0. */
    tenon_event *const *wait_list;
    /** The number of events in `wait_list`. */
    size_t wait_count;
} tenon_command_desc;

/** Options for tenon_queue_create() and tenon_queue_wrap_cuda(). */
typedef struct tenon_queue_desc {
    /** sizeof(tenon_queue_desc) */
    uint32_t struct_size;
    /** None is defined yet. */
    uint32_t flags;
    /** Passed to `destroy`. */
    void *user_data;
    /** Runs after Tenon's last use of the stream. */
    tenon_destroy_fn destroy;
    /** A name for messages, or NULL. */
    const char *label;
} tenon_queue_desc;

/**
 * Creates a queue on one of a context's devices. On CUDA it is a non-blocking stream. `desc` may
 * be NULL.
 *
 * Ownership: release `*out_queue` with tenon_queue_release(). It keeps the context alive.
 * Threads: any.
 * Errors: those of any call on a device, which `device.h` lists.
 */
TENON_API
tenon_status tenon_queue_create(tenon_context *context,
                                tenon_device *device,
                                const tenon_queue_desc *desc,
                                tenon_queue **out_queue);

/**
 * Makes a queue of the engine's own CUstream, where 0 is the legacy stream. Synchronising that
 * stream completes the queue's commands. `desc` may be NULL.
 *
 * Ownership: as for tenon_queue_create(). The stream is borrowed until the queue's release.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT for a stream of another device; TENON_ERR_UNSUPPORTED on a
 * host device.
 */
TENON_API
tenon_status tenon_queue_wrap_cuda(tenon_context *context,
                                   tenon_device *device,
                                   uint64_t cuda_stream,
                                   const tenon_queue_desc *desc,
                                   tenon_queue **out_queue);

/**
 * Releases the handle, without waiting. The queue's commands still complete.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle. Those may use the stream until they return.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_queue_release(tenon_queue *queue);

/** Describes a queue. These values never change. */
typedef struct tenon_queue_info {
    /** sizeof(tenon_queue_info) */
    uint32_t struct_size;
    /** Its device's index in the context. */
    uint32_t device_index;
    /** Its device. */
    uint64_t device_id;
    /** Its CUstream, on which the engine may launch kernels, or 0 on a host device. */
    uint64_t cuda_stream;
} tenon_queue_info;

/**
 * Describes a queue.
 *
 * Ownership: `cuda_stream` is valid until the handle's release, and is not the caller's to
 * destroy.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_queue_get_info(tenon_queue *queue, tenon_queue_info *out_info);

/**
 * Waits for every command whose call has returned.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: those of any call on a device, which `device.h` lists.
 */
TENON_API
tenon_status tenon_queue_finish(tenon_queue *queue);

/**
 * Enqueues a command that does nothing. Later commands run after its wait list, and its event
 * completes after all earlier work on the queue's stream.
 *
 * Ownership: release `*out_event` with tenon_event_release().
 * Threads: any.
 * Errors: those of any call on a device, which `device.h` lists.
 */
TENON_API
tenon_status tenon_queue_mark(tenon_queue *queue,
                              const tenon_command_desc *command,
                              tenon_event **out_event);

/**
 * Makes an event of the engine's own CUevent, which has been recorded on `device`.
 *
 * Ownership: release `*out_event` with tenon_event_release(). The CUevent is borrowed, and must
 * not be recorded again, until `destroy` runs.
 * Threads: any.
 * Errors: TENON_ERR_UNSUPPORTED on a host device.
 */
TENON_API
tenon_status tenon_event_wrap_cuda(tenon_device *device,
                                   uint64_t cuda_event,
                                   void *user_data,
                                   tenon_destroy_fn destroy,
                                   tenon_event **out_event);

/**
 * Releases the handle. The command still completes.
 *
 * Ownership: the handle ends here.
 * Threads: any, even while other calls use the handle.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_event_release(tenon_event *event);

/**
 * Sets `*out_done` to 1 if the event has completed, or else 0.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: those of any call on a device, which `device.h` lists.
 */
TENON_API
tenon_status tenon_event_query(tenon_event *event, uint32_t *out_done);

/**
 * Waits for an event, for at most `timeout_ns`, which may be TENON_WAIT_FOREVER.
 *
 * Ownership: nothing changes hands.
 * Threads: any.
 * Errors: TENON_ERR_TIMEOUT.
 */
TENON_API
tenon_status tenon_event_wait(tenon_event *event, uint64_t timeout_ns);

/** Describes an event. These values never change. */
typedef struct tenon_event_info {
    /** sizeof(tenon_event_info) */
    uint32_t struct_size;
    /** Always 0. */
    uint32_t reserved;
    /** Its device. */
    uint64_t device_id;
    /** Its CUevent, to wait on or query while the handle is valid. 0 on a host device. */
    uint64_t cuda_event;
} tenon_event_info;

/**
 * Describes an event, and exports its CUevent.
 *
 * Ownership: `cuda_event` stays the event's.
 * Threads: any.
 * Errors: only the common ones.
 */
TENON_API
tenon_status tenon_event_get_info(tenon_event *event, tenon_event_info *out_info);

#ifdef __cplusplus
}
#endif

#endif /* TENON_QUEUE_H */
