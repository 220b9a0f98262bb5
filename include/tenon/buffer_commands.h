/*
 * Commands on buffers: read, write, copy, fill, map and prefetch.
 *
 * Each sees every write that was enqueued before it, on any queue and through any view. Offsets
 * count from the start of the buffer or view that is passed, whose context must be the queue's. A
 * read, write, copy or prefetch of 0 bytes only waits. `queue.h` describes `command` and
 * `out_event`. Any thread may call these, and any can give TENON_ERR_OUT_OF_DEVICE_MEMORY if
 * eviction cannot make room for its buffers.
 *
 * A copy's sides must not share a byte even through two views, or two buffers over the same
 * memory. A rect with gaps is refused if its host memory overlaps its bytes in the buffer, unless
 * they are exactly the same bytes. A rect of more than 256 rows also waits for earlier commands on
 * the bytes between its rows. If a rect's rows end up on other devices than those bytes, each row
 * takes a record of up to about 100 bytes, which every command on the span walks until one
 * overwrites it whole. An image's box that is narrower than the image costs the same.
 */

/* Generated from src/capi/device/buffer_commands.rs by `make headers`. Do not edit. */

#ifndef TENON_BUFFER_COMMANDS_H
#define TENON_BUFFER_COMMANDS_H

#include <stddef.h>
#include <stdint.h>

#include <tenon/base.h>
#include <tenon/buffer.h>
#include <tenon/queue.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Copies `size` bytes of a buffer to host memory.
 *
 * Ownership: `to` is borrowed until the command completes.
 * Threads: any.
 * Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
 */
TENON_API
tenon_status tenon_queue_read_buffer(tenon_queue *queue,
                                     tenon_buffer *buffer,
                                     uint64_t offset,
                                     uint64_t size,
                                     void *to,
                                     const tenon_command_desc *command,
                                     tenon_event **out_event);

/**
 * Copies `size` bytes of host memory into a buffer.
 *
 * Ownership: `from` is borrowed until the command completes.
 * Threads: any.
 * Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
 */
TENON_API
tenon_status tenon_queue_write_buffer(tenon_queue *queue,
                                      tenon_buffer *buffer,
                                      uint64_t offset,
                                      uint64_t size,
                                      const void *from,
                                      const tenon_command_desc *command,
                                      tenon_event **out_event);

/**
 * Copies `size` bytes between buffers, or within one. The two sides must not share a byte.
 *
 * Ownership: release `*out_event` with tenon_event_release().
 * Threads: any.
 * Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
 */
TENON_API
tenon_status tenon_queue_copy_buffer(tenon_queue *queue,
                                     tenon_buffer *to,
                                     uint64_t to_offset,
                                     tenon_buffer *from,
                                     uint64_t from_offset,
                                     uint64_t size,
                                     const tenon_command_desc *command,
                                     tenon_event **out_event);

/** One side of a rect. Its first byte is at z * slice_pitch + y * row_pitch + x. */
typedef struct tenon_rect_side {
    /** x in bytes, y in rows and z in slices. */
    uint64_t origin[3];
    /** Bytes from row to row: at least the width, which is what 0 means. */
    uint64_t row_pitch;
    /**
     * Bytes from slice to slice: a multiple of the row pitch, and at least the rect's rows, which
     * is what 0 means.
     */
    uint64_t slice_pitch;
} tenon_rect_side;

/** A box of bytes to copy. */
typedef struct tenon_rect_desc {
    /** sizeof(tenon_rect_desc) */
    uint32_t struct_size;
    /** None is defined yet. */
    uint32_t flags;
    /** The width in bytes, the rows and the slices, each greater than 0. */
    uint64_t extent[3];
    /** Where it is in the destination. */
    tenon_rect_side to;
    /** Where it is in the source. */
    tenon_rect_side from;
} tenon_rect_desc;

/**
 * Copies a rect of a buffer to host memory.
 *
 * Ownership: `to` is borrowed until the command completes.
 * Threads: any.
 * Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
 */
TENON_API
tenon_status tenon_queue_read_buffer_rect(tenon_queue *queue,
                                          tenon_buffer *buffer,
                                          const tenon_rect_desc *rect,
                                          void *to,
                                          const tenon_command_desc *command,
                                          tenon_event **out_event);

/**
 * Copies a rect of host memory into a buffer. The bytes between its rows keep their content.
 *
 * Ownership: `from` is borrowed until the command completes.
 * Threads: any.
 * Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
 */
TENON_API
tenon_status tenon_queue_write_buffer_rect(tenon_queue *queue,
                                           tenon_buffer *buffer,
                                           const tenon_rect_desc *rect,
                                           const void *from,
                                           const tenon_command_desc *command,
                                           tenon_event **out_event);

/**
 * Copies a rect between buffers, or within one. The two sides may interleave, but must not share
 * a byte.
 *
 * Ownership: release `*out_event` with tenon_event_release().
 * Threads: any.
 * Errors: TENON_ERR_LIMIT_EXCEEDED for interleaved sides of more than 2^24 rows.
 */
TENON_API
tenon_status tenon_queue_copy_buffer_rect(tenon_queue *queue,
                                          tenon_buffer *to,
                                          tenon_buffer *from,
                                          const tenon_rect_desc *rect,
                                          const tenon_command_desc *command,
                                          tenon_event **out_event);

/** The most bytes in a fill's pattern. */
static const size_t TENON_FILL_MAX_PATTERN_SIZE = 65536;
#define TENON_FILL_MAX_PATTERN_SIZE TENON_LITERAL(65536)

/**
 * Repeats a pattern over `size` bytes, greater than 0. `pattern_size` is a power of two that
 * divides `offset` and `size`.
 *
 * Ownership: the pattern is not used after the call returns.
 * Threads: any.
 * Errors: TENON_ERR_LIMIT_EXCEEDED past TENON_FILL_MAX_PATTERN_SIZE.
 */
TENON_API
tenon_status tenon_queue_fill_buffer(tenon_queue *queue,
                                     tenon_buffer *buffer,
                                     uint64_t offset,
                                     uint64_t size,
                                     const void *pattern,
                                     size_t pattern_size,
                                     const tenon_command_desc *command,
                                     tenon_event **out_event);

/**
 * Brings the stale bytes of a range to the queue's device, ahead of their use there.
 *
 * Ownership: release `*out_event` with tenon_event_release().
 * Threads: any.
 * Errors: TENON_ERR_OUT_OF_DEVICE_MEMORY if eviction cannot make room.
 */
TENON_API
tenon_status tenon_queue_prefetch_buffer(tenon_queue *queue,
                                         tenon_buffer *buffer,
                                         uint64_t offset,
                                         uint64_t size,
                                         const tenon_command_desc *command,
                                         tenon_event **out_event);

/** The map holds the range's content. */
static const uint32_t TENON_MAP_READ = 1;
#define TENON_MAP_READ (TENON_LITERAL(1u) << 0)

/** The map holds the range's content, and is written back when it is unmapped. */
static const uint32_t TENON_MAP_WRITE = 2;
#define TENON_MAP_WRITE (TENON_LITERAL(1u) << 1)

/** The map starts unspecified, and all of it is written back. It excludes the other two. */
static const uint32_t TENON_MAP_WRITE_INVALIDATE = 4;
#define TENON_MAP_WRITE_INVALIDATE (TENON_LITERAL(1u) << 2)

/**
 * Gives host memory that stands for `size` bytes, greater than 0. It may be used once the command
 * has completed. Any number of maps may be live, overlapping too. A buffer in host memory is
 * mapped in place, and a host device's queue maps that device's copy. Other maps go through pinned
 * staging, which is reused. Do not write through a map that only reads.
 *
 * Ownership: `*out_pointer` is valid until it is unmapped or the buffer's last handle is released.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_STATE while the queue's stream is being captured.
 */
TENON_API
tenon_status tenon_queue_map_buffer(tenon_queue *queue,
                                    tenon_buffer *buffer,
                                    uint64_t offset,
                                    uint64_t size,
                                    uint32_t flags,
                                    const tenon_command_desc *command,
                                    void **out_pointer,
                                    tenon_event **out_event);

/**
 * Ends a map of this buffer, on any queue of its context. What was written through it counts as
 * enqueued now. If the call fails, the map is still live unless the device failed a blocking wait.
 *
 * Ownership: `pointer` is no longer valid.
 * Threads: any.
 * Errors: TENON_ERR_INVALID_ARGUMENT if `pointer` is not a live map of this buffer or view.
 */
TENON_API
tenon_status tenon_queue_unmap_buffer(tenon_queue *queue,
                                      tenon_buffer *buffer,
                                      void *pointer,
                                      const tenon_command_desc *command,
                                      tenon_event **out_event);

/**
 * As tenon_queue_unmap_buffer(), for a caller that may no longer have a queue, such as a
 * destructor. It waits for the work of the queue that made the map, and for the write-back.
 *
 * Ownership: `pointer` is no longer valid.
 * Threads: any.
 * Errors: as for tenon_queue_unmap_buffer().
 */
TENON_API
tenon_status tenon_buffer_unmap(tenon_buffer *buffer, void *pointer);

#ifdef __cplusplus
}
#endif

#endif /* TENON_BUFFER_COMMANDS_H */
