/* Asserts every constant, type, size, offset and signature. */

/* Written by `make pin`. Never edit it: see docs/compatibility.md. */

#include <tenon.h>

#define HOLDS(claim) _Static_assert(claim, #claim)
#define IS(thing, ...) __builtin_types_compatible_p(__typeof__(thing), __typeof__(__VA_ARGS__))

#define CONSTANT(name, value) HOLDS(name == value && IS(name, value))
#define TYPE(name, ...) HOLDS(IS(name, __VA_ARGS__))
#define FUNCTION(name, ...) HOLDS(IS(name, __VA_ARGS__))
#define FIELD(owner, name, offset, ...) \
    HOLDS(offsetof(owner, name) == offset && IS(((owner *)0)->name, __VA_ARGS__))
#define SIZE(name, size) HOLDS(sizeof(name) == size)
#define LEAST_SIZE(name, size) HOLDS(sizeof(name) >= size)

TYPE(tenon_status, int32_t);
CONSTANT(TENON_OK, 0);
CONSTANT(TENON_ERR_INVALID_ARGUMENT, 1);
CONSTANT(TENON_ERR_INVALID_HANDLE, 2);
CONSTANT(TENON_ERR_INVALID_STATE, 3);
CONSTANT(TENON_ERR_OUT_OF_HOST_MEMORY, 4);
CONSTANT(TENON_ERR_OUT_OF_DEVICE_MEMORY, 5);
CONSTANT(TENON_ERR_OUT_OF_SPACE, 6);
CONSTANT(TENON_ERR_LIMIT_EXCEEDED, 7);
CONSTANT(TENON_ERR_BUFFER_TOO_SMALL, 8);
CONSTANT(TENON_ERR_NOT_FOUND, 9);
CONSTANT(TENON_ERR_ALREADY_EXISTS, 10);
CONSTANT(TENON_ERR_PERMISSION_DENIED, 11);
CONSTANT(TENON_ERR_MISMATCH, 12);
CONSTANT(TENON_ERR_CORRUPT, 13);
CONSTANT(TENON_ERR_UNSUPPORTED, 14);
CONSTANT(TENON_ERR_SYSTEM, 15);
CONSTANT(TENON_ERR_INTERNAL, 16);
CONSTANT(TENON_ERR_DOES_NOT_FIT, 17);
CONSTANT(TENON_ERR_BUDGET_EXHAUSTED, 18);
CONSTANT(TENON_ERR_TIMEOUT, 19);
CONSTANT(TENON_ERR_PEER_LOST, 20);
CONSTANT(TENON_ERR_BUSY, 21);
CONSTANT(TENON_ERR_DEVICE, 22);
CONSTANT(TENON_ERR_DEVICE_LOST, 23);
CONSTANT(TENON_ERR_OUTCOME_UNKNOWN, 24);
TYPE(tenon_os_handle, int64_t);
CONSTANT(TENON_WAIT_FOREVER, 18446744073709551615ull);
CONSTANT(TENON_MAX_LABEL_LENGTH, 127);
TYPE(tenon_destroy_fn, void (*)(void *user_data));
TYPE(tenon_log_level, uint32_t);
CONSTANT(TENON_LOG_ERROR, 1);
CONSTANT(TENON_LOG_WARNING, 2);
TYPE(tenon_log_fn, void (*)(void *user_data, tenon_log_level level, const char *message));
FIELD(tenon_handle_info, handle, 0, void *);
FIELD(tenon_handle_info, kind, 8, char[24]);
FIELD(tenon_handle_info, label, 32, char[128]);
SIZE(tenon_handle_info, 160);
FUNCTION(tenon_version_string, const char *(void));
FUNCTION(tenon_status_name, const char *(tenon_status status));
FUNCTION(tenon_last_error_message, const char *(void));
FUNCTION(tenon_last_error_native, int32_t (void));
FIELD(tenon_error_info, native, 0, int32_t);
FIELD(tenon_error_info, message, 4, char[1024]);
SIZE(tenon_error_info, 1028);
FUNCTION(tenon_call, tenon_status (const void *function, const uint64_t *arguments, size_t count,
    tenon_error_info *out_error));
FUNCTION(tenon_set_log_callback, tenon_status (tenon_log_fn callback, void *user_data,
    tenon_destroy_fn destroy));
FUNCTION(tenon_list_handles, tenon_status (tenon_handle_info *out_handles, size_t capacity, size_t
    *out_count));
TYPE(tenon_device, struct tenon_device);
TYPE(tenon_context, struct tenon_context);
FIELD(tenon_host_device_desc, struct_size, 0, uint32_t);
FIELD(tenon_host_device_desc, flags, 4, uint32_t);
FIELD(tenon_host_device_desc, limit, 8, uint64_t);
FIELD(tenon_host_device_desc, label, 16, const char *);
LEAST_SIZE(tenon_host_device_desc, 24);
FUNCTION(tenon_device_create_host, tenon_status (const tenon_host_device_desc *desc, tenon_device
    **out_device));
FUNCTION(tenon_device_count_cuda, tenon_status (uint32_t *out_count));
FUNCTION(tenon_device_open_cuda, tenon_status (uint32_t ordinal, tenon_device **out_device));
FUNCTION(tenon_device_open_cuda_by_uuid, tenon_status (const uint8_t *uuid, tenon_device
    **out_device));
FUNCTION(tenon_device_wrap_cuda, tenon_status (uint64_t cuda_context, void *user_data,
    tenon_destroy_fn destroy, tenon_device **out_device));
FUNCTION(tenon_device_release, tenon_status (tenon_device *device));
TYPE(tenon_device_kind, uint32_t);
CONSTANT(TENON_DEVICE_KIND_HOST, 0);
CONSTANT(TENON_DEVICE_KIND_CUDA, 1);
FIELD(tenon_device_info, struct_size, 0, uint32_t);
FIELD(tenon_device_info, kind, 4, tenon_device_kind);
FIELD(tenon_device_info, device_id, 8, uint64_t);
FIELD(tenon_device_info, total_bytes, 16, uint64_t);
FIELD(tenon_device_info, free_bytes, 24, uint64_t);
FIELD(tenon_device_info, cuda_context, 32, uint64_t);
FIELD(tenon_device_info, ordinal, 40, uint32_t);
FIELD(tenon_device_info, reserved, 44, uint32_t);
FIELD(tenon_device_info, uuid, 48, uint8_t[16]);
FIELD(tenon_device_info, name, 64, char[256]);
FIELD(tenon_device_info, eviction_count, 320, uint64_t);
FIELD(tenon_device_info, evicted_bytes, 328, uint64_t);
FIELD(tenon_device_info, saved_bytes, 336, uint64_t);
LEAST_SIZE(tenon_device_info, 344);
FUNCTION(tenon_device_get_info, tenon_status (tenon_device *device, tenon_device_info *out_info));
CONSTANT(TENON_CONTEXT_MAX_DEVICES, 64);
CONSTANT(TENON_CONTEXT_WAIT_LISTS_ONLY, (1u << 0));
CONSTANT(TENON_CONTEXT_NO_EVICTION, (1u << 1));
CONSTANT(TENON_CONTEXT_NO_CAPTURE, (1u << 2));
FIELD(tenon_context_desc, struct_size, 0, uint32_t);
FIELD(tenon_context_desc, flags, 4, uint32_t);
FIELD(tenon_context_desc, label, 8, const char *);
LEAST_SIZE(tenon_context_desc, 16);
FUNCTION(tenon_context_create, tenon_status (tenon_device *const *devices, size_t device_count,
    const tenon_context_desc *desc, tenon_context **out_context));
FUNCTION(tenon_context_get_device, tenon_status (tenon_context *context, uint32_t index,
    tenon_device **out_device));
FUNCTION(tenon_context_release, tenon_status (tenon_context *context));
TYPE(tenon_source, struct tenon_source);
CONSTANT(TENON_MAX_SIZE, (1ull << 56));
CONSTANT(TENON_MAX_ALIGNMENT, (1ull << 32));
FIELD(tenon_chunk, base, 0, uint64_t);
FIELD(tenon_chunk, offset, 8, uint64_t);
FIELD(tenon_chunk, size, 16, uint64_t);
SIZE(tenon_chunk, 24);
TYPE(tenon_base_kind, uint32_t);
CONSTANT(TENON_BASE_HOST, 0);
CONSTANT(TENON_BASE_DEVICE, 1);
CONSTANT(TENON_BASE_OPAQUE, 2);
CONSTANT(TENON_ALLOC_SEPARATE, (1u << 0));
CONSTANT(TENON_ALLOC_RESERVE, (1u << 1));
CONSTANT(TENON_HOST_SOURCE_HUGE_PAGES, (1u << 0));
CONSTANT(TENON_HOST_SOURCE_PLAIN_PAGES, (1u << 1));
FIELD(tenon_host_source_desc, struct_size, 0, uint32_t);
FIELD(tenon_host_source_desc, flags, 4, uint32_t);
FIELD(tenon_host_source_desc, label, 8, const char *);
LEAST_SIZE(tenon_host_source_desc, 16);
FUNCTION(tenon_source_create_host, tenon_status (const tenon_host_source_desc *desc, tenon_source
    **out_source));
FIELD(tenon_range_source_desc, struct_size, 0, uint32_t);
FIELD(tenon_range_source_desc, base_kind, 4, tenon_base_kind);
FIELD(tenon_range_source_desc, base, 8, uint64_t);
FIELD(tenon_range_source_desc, offset, 16, uint64_t);
FIELD(tenon_range_source_desc, size, 24, uint64_t);
FIELD(tenon_range_source_desc, device_id, 32, uint64_t);
FIELD(tenon_range_source_desc, user_data, 40, void *);
FIELD(tenon_range_source_desc, destroy, 48, tenon_destroy_fn);
FIELD(tenon_range_source_desc, label, 56, const char *);
LEAST_SIZE(tenon_range_source_desc, 64);
FUNCTION(tenon_source_create_range, tenon_status (const tenon_range_source_desc *desc, tenon_source
    **out_source));
TYPE(tenon_source_alloc_fn, tenon_status (*)(void *user_data, uint64_t size, uint64_t alignment,
    uint32_t flags, tenon_chunk *out_block));
TYPE(tenon_source_block_fn, tenon_status (*)(void *user_data, const tenon_chunk *block));
TYPE(tenon_source_sync_fn, tenon_status (*)(void *user_data));
FIELD(tenon_callback_source_desc, struct_size, 0, uint32_t);
FIELD(tenon_callback_source_desc, base_kind, 4, tenon_base_kind);
FIELD(tenon_callback_source_desc, device_id, 8, uint64_t);
FIELD(tenon_callback_source_desc, granule, 16, uint64_t);
FIELD(tenon_callback_source_desc, alloc, 24, tenon_source_alloc_fn);
FIELD(tenon_callback_source_desc, release, 32, tenon_source_block_fn);
FIELD(tenon_callback_source_desc, sync, 40, tenon_source_sync_fn);
FIELD(tenon_callback_source_desc, commit, 48, tenon_source_block_fn);
FIELD(tenon_callback_source_desc, decommit, 56, tenon_source_block_fn);
FIELD(tenon_callback_source_desc, user_data, 64, void *);
FIELD(tenon_callback_source_desc, destroy, 72, tenon_destroy_fn);
FIELD(tenon_callback_source_desc, label, 80, const char *);
LEAST_SIZE(tenon_callback_source_desc, 88);
FUNCTION(tenon_source_create_callback, tenon_status (const tenon_callback_source_desc *desc,
    tenon_source **out_source));
FUNCTION(tenon_source_release, tenon_status (tenon_source *source));
FIELD(tenon_source_info, struct_size, 0, uint32_t);
FIELD(tenon_source_info, base_kind, 4, tenon_base_kind);
FIELD(tenon_source_info, device_id, 8, uint64_t);
FIELD(tenon_source_info, granule, 16, uint64_t);
LEAST_SIZE(tenon_source_info, 24);
FUNCTION(tenon_source_get_info, tenon_status (tenon_source *source, tenon_source_info *out_info));
FUNCTION(tenon_source_alloc, tenon_status (tenon_source *source, uint64_t size, uint64_t alignment,
    uint32_t flags, tenon_chunk *out_block));
FUNCTION(tenon_source_free, tenon_status (tenon_source *source, uint64_t base, uint64_t offset));
FUNCTION(tenon_source_commit, tenon_status (tenon_source *source, uint64_t base, uint64_t offset,
    uint64_t size));
FUNCTION(tenon_source_decommit, tenon_status (tenon_source *source, uint64_t base, uint64_t offset,
    uint64_t size));
FUNCTION(tenon_source_sync, tenon_status (tenon_source *source));
TYPE(tenon_pool, struct tenon_pool);
CONSTANT(TENON_POOL_TRIM_AND_RETRY, (1u << 0));
CONSTANT(TENON_POOL_CHECK_MEMORY, (1u << 1));
CONSTANT(TENON_POOL_RUN_LATER, (1u << 2));
FIELD(tenon_pool_desc, struct_size, 0, uint32_t);
FIELD(tenon_pool_desc, flags, 4, uint32_t);
FIELD(tenon_pool_desc, alignment, 8, uint64_t);
FIELD(tenon_pool_desc, min_block_size, 16, uint64_t);
FIELD(tenon_pool_desc, max_block_size, 24, uint64_t);
FIELD(tenon_pool_desc, reservation_size, 32, uint64_t);
FIELD(tenon_pool_desc, limit, 40, uint64_t);
FIELD(tenon_pool_desc, label, 48, const char *);
LEAST_SIZE(tenon_pool_desc, 56);
FUNCTION(tenon_pool_create, tenon_status (tenon_source *source, const tenon_pool_desc *desc,
    tenon_pool **out_pool));
FUNCTION(tenon_pool_release, tenon_status (tenon_pool *pool));
FIELD(tenon_pool_source_desc, struct_size, 0, uint32_t);
FIELD(tenon_pool_source_desc, flags, 4, uint32_t);
FIELD(tenon_pool_source_desc, label, 8, const char *);
LEAST_SIZE(tenon_pool_source_desc, 16);
FUNCTION(tenon_source_create_pool, tenon_status (tenon_pool *pool, const tenon_pool_source_desc
    *desc, tenon_source **out_source));
FUNCTION(tenon_pool_alloc, tenon_status (tenon_pool *pool, uint64_t size, uint64_t alignment,
    uint32_t flags, tenon_chunk *out_chunk));
FUNCTION(tenon_pool_alloc_pointer, tenon_status (tenon_pool *pool, uint64_t size, uint64_t
    alignment, uint32_t flags, void **out_pointer));
FUNCTION(tenon_pool_free, tenon_status (tenon_pool *pool, uint64_t base, uint64_t offset));
FUNCTION(tenon_pool_free_pointer, tenon_status (tenon_pool *pool, void *pointer));
FUNCTION(tenon_pool_resize, tenon_status (tenon_pool *pool, uint64_t base, uint64_t offset, uint64_t
    size, uint32_t flags, tenon_chunk *out_chunk));
FUNCTION(tenon_pool_realloc_pointer, tenon_status (tenon_pool *pool, void *pointer, uint64_t size,
    uint64_t alignment, uint32_t flags, void **out_pointer));
FUNCTION(tenon_pool_begin_barrier, tenon_status (tenon_pool *pool));
FUNCTION(tenon_pool_end_barrier, tenon_status (tenon_pool *pool));
FUNCTION(tenon_pool_begin_group, tenon_status (tenon_pool *pool));
FUNCTION(tenon_pool_end_group, tenon_status (tenon_pool *pool));
FUNCTION(tenon_pool_trim, tenon_status (tenon_pool *pool));
FUNCTION(tenon_pool_free_all, tenon_status (tenon_pool *pool));
FUNCTION(tenon_pool_sync, tenon_status (tenon_pool *pool));
FIELD(tenon_pool_stats, struct_size, 0, uint32_t);
FIELD(tenon_pool_stats, reserved, 4, uint32_t);
FIELD(tenon_pool_stats, live_bytes, 8, uint64_t);
FIELD(tenon_pool_stats, peak_live_bytes, 16, uint64_t);
FIELD(tenon_pool_stats, held_bytes, 24, uint64_t);
FIELD(tenon_pool_stats, peak_held_bytes, 32, uint64_t);
FIELD(tenon_pool_stats, reserved_bytes, 40, uint64_t);
FIELD(tenon_pool_stats, largest_free_bytes, 48, uint64_t);
FIELD(tenon_pool_stats, live_count, 56, uint64_t);
FIELD(tenon_pool_stats, block_count, 64, uint64_t);
FIELD(tenon_pool_stats, alloc_count, 72, uint64_t);
LEAST_SIZE(tenon_pool_stats, 80);
FUNCTION(tenon_pool_get_stats, tenon_status (tenon_pool *pool, tenon_pool_stats *out_stats));
FUNCTION(tenon_pool_reset_peaks, tenon_status (tenon_pool *pool));
FUNCTION(tenon_pool_list_chunks, tenon_status (tenon_pool *pool, tenon_chunk *out_chunks, size_t
    capacity, size_t *out_count));
FUNCTION(tenon_pool_find_chunk, tenon_status (tenon_pool *pool, uint64_t base, uint64_t offset,
    tenon_chunk *out_chunk));
TYPE(tenon_buffer, struct tenon_buffer);
CONSTANT(TENON_BUFFER_READ_WRITE, (1u << 0));
CONSTANT(TENON_BUFFER_WRITE_ONLY, (1u << 1));
CONSTANT(TENON_BUFFER_READ_ONLY, (1u << 2));
CONSTANT(TENON_BUFFER_USE_HOST_POINTER, (1u << 3));
CONSTANT(TENON_BUFFER_PINNED, (1u << 4));
CONSTANT(TENON_BUFFER_COPY_HOST_POINTER, (1u << 5));
CONSTANT(TENON_BUFFER_OWNED, (1u << 6));
FIELD(tenon_buffer_desc, struct_size, 0, uint32_t);
FIELD(tenon_buffer_desc, flags, 4, uint32_t);
FIELD(tenon_buffer_desc, size, 8, uint64_t);
FIELD(tenon_buffer_desc, host_pointer, 16, void *);
FIELD(tenon_buffer_desc, pools, 24, tenon_pool *const *);
FIELD(tenon_buffer_desc, pool_count, 32, size_t);
FIELD(tenon_buffer_desc, user_data, 40, void *);
FIELD(tenon_buffer_desc, destroy, 48, tenon_destroy_fn);
FIELD(tenon_buffer_desc, label, 56, const char *);
LEAST_SIZE(tenon_buffer_desc, 64);
FUNCTION(tenon_buffer_create, tenon_status (tenon_context *context, const tenon_buffer_desc *desc,
    tenon_buffer **out_buffer));
FUNCTION(tenon_buffer_import, tenon_status (tenon_context *context, tenon_device *device, uint64_t
    address, const tenon_buffer_desc *desc, tenon_buffer **out_buffer));
FIELD(tenon_sub_buffer_desc, struct_size, 0, uint32_t);
FIELD(tenon_sub_buffer_desc, flags, 4, uint32_t);
FIELD(tenon_sub_buffer_desc, offset, 8, uint64_t);
FIELD(tenon_sub_buffer_desc, size, 16, uint64_t);
FIELD(tenon_sub_buffer_desc, label, 24, const char *);
LEAST_SIZE(tenon_sub_buffer_desc, 32);
FUNCTION(tenon_buffer_create_sub, tenon_status (tenon_buffer *parent, const tenon_sub_buffer_desc
    *desc, tenon_buffer **out_buffer));
FUNCTION(tenon_buffer_retain, tenon_status (tenon_buffer *buffer, tenon_buffer **out_buffer));
FUNCTION(tenon_buffer_release, tenon_status (tenon_buffer *buffer));
TYPE(tenon_buffer_mode, uint32_t);
CONSTANT(TENON_BUFFER_MODE_DEVICE, 0);
CONSTANT(TENON_BUFFER_MODE_HOST_POINTER, 1);
CONSTANT(TENON_BUFFER_MODE_PINNED, 2);
CONSTANT(TENON_BUFFER_MODE_COPIED, 3);
CONSTANT(TENON_BUFFER_MODE_IMPORTED, 4);
FIELD(tenon_buffer_info, struct_size, 0, uint32_t);
FIELD(tenon_buffer_info, flags, 4, uint32_t);
FIELD(tenon_buffer_info, size, 8, uint64_t);
FIELD(tenon_buffer_info, offset, 16, uint64_t);
FIELD(tenon_buffer_info, host_pointer, 24, void *);
FIELD(tenon_buffer_info, map_count, 32, uint64_t);
FIELD(tenon_buffer_info, handle_count, 40, uint64_t);
FIELD(tenon_buffer_info, allocated_bytes, 48, uint64_t);
FIELD(tenon_buffer_info, moved_bytes, 56, uint64_t);
FIELD(tenon_buffer_info, mode, 64, tenon_buffer_mode);
FIELD(tenon_buffer_info, is_sub_buffer, 68, uint32_t);
LEAST_SIZE(tenon_buffer_info, 72);
FUNCTION(tenon_buffer_get_info, tenon_status (tenon_buffer *buffer, tenon_buffer_info *out_info));
FUNCTION(tenon_buffer_get_context, tenon_status (tenon_buffer *buffer, tenon_context
    **out_context));
FUNCTION(tenon_buffer_export, tenon_status (tenon_buffer *buffer, tenon_device *device, uint64_t
    *out_address));
TYPE(tenon_image, struct tenon_image);
TYPE(tenon_image_type, uint32_t);
CONSTANT(TENON_IMAGE_TYPE_1D, 1);
CONSTANT(TENON_IMAGE_TYPE_2D, 2);
CONSTANT(TENON_IMAGE_TYPE_3D, 3);
CONSTANT(TENON_IMAGE_TYPE_1D_LAYERED, 4);
CONSTANT(TENON_IMAGE_TYPE_2D_LAYERED, 5);
TYPE(tenon_image_channel_type, uint32_t);
CONSTANT(TENON_IMAGE_CHANNEL_UNORM8, 1);
CONSTANT(TENON_IMAGE_CHANNEL_SNORM8, 2);
CONSTANT(TENON_IMAGE_CHANNEL_UINT8, 3);
CONSTANT(TENON_IMAGE_CHANNEL_SINT8, 4);
CONSTANT(TENON_IMAGE_CHANNEL_UNORM16, 5);
CONSTANT(TENON_IMAGE_CHANNEL_SNORM16, 6);
CONSTANT(TENON_IMAGE_CHANNEL_UINT16, 7);
CONSTANT(TENON_IMAGE_CHANNEL_SINT16, 8);
CONSTANT(TENON_IMAGE_CHANNEL_FLOAT16, 9);
CONSTANT(TENON_IMAGE_CHANNEL_UINT32, 10);
CONSTANT(TENON_IMAGE_CHANNEL_SINT32, 11);
CONSTANT(TENON_IMAGE_CHANNEL_FLOAT32, 12);
CONSTANT(TENON_IMAGE_READ_WRITE, (1u << 0));
CONSTANT(TENON_IMAGE_WRITE_ONLY, (1u << 1));
CONSTANT(TENON_IMAGE_READ_ONLY, (1u << 2));
CONSTANT(TENON_IMAGE_COPY_HOST_POINTER, (1u << 5));
CONSTANT(TENON_IMAGE_OWNED, (1u << 6));
FIELD(tenon_image_desc, struct_size, 0, uint32_t);
FIELD(tenon_image_desc, flags, 4, uint32_t);
FIELD(tenon_image_desc, type, 8, tenon_image_type);
FIELD(tenon_image_desc, channel_type, 12, tenon_image_channel_type);
FIELD(tenon_image_desc, channels, 16, uint32_t);
FIELD(tenon_image_desc, reserved, 20, uint32_t);
FIELD(tenon_image_desc, width, 24, uint64_t);
FIELD(tenon_image_desc, height, 32, uint64_t);
FIELD(tenon_image_desc, depth, 40, uint64_t);
FIELD(tenon_image_desc, layers, 48, uint64_t);
FIELD(tenon_image_desc, host_pointer, 56, const void *);
FIELD(tenon_image_desc, row_pitch, 64, uint64_t);
FIELD(tenon_image_desc, slice_pitch, 72, uint64_t);
FIELD(tenon_image_desc, user_data, 80, void *);
FIELD(tenon_image_desc, destroy, 88, tenon_destroy_fn);
FIELD(tenon_image_desc, label, 96, const char *);
LEAST_SIZE(tenon_image_desc, 104);
FUNCTION(tenon_image_create, tenon_status (tenon_context *context, const tenon_image_desc *desc,
    tenon_image **out_image));
FUNCTION(tenon_image_import, tenon_status (tenon_context *context, tenon_device *device, uint64_t
    array, const tenon_image_desc *desc, tenon_image **out_image));
FUNCTION(tenon_image_retain, tenon_status (tenon_image *image, tenon_image **out_image));
FUNCTION(tenon_image_release, tenon_status (tenon_image *image));
FIELD(tenon_image_info, struct_size, 0, uint32_t);
FIELD(tenon_image_info, flags, 4, uint32_t);
FIELD(tenon_image_info, type, 8, tenon_image_type);
FIELD(tenon_image_info, channel_type, 12, tenon_image_channel_type);
FIELD(tenon_image_info, channels, 16, uint32_t);
FIELD(tenon_image_info, pixel_size, 20, uint32_t);
FIELD(tenon_image_info, width, 24, uint64_t);
FIELD(tenon_image_info, height, 32, uint64_t);
FIELD(tenon_image_info, depth, 40, uint64_t);
FIELD(tenon_image_info, layers, 48, uint64_t);
FIELD(tenon_image_info, row_pitch, 56, uint64_t);
FIELD(tenon_image_info, slice_pitch, 64, uint64_t);
FIELD(tenon_image_info, size, 72, uint64_t);
FIELD(tenon_image_info, handle_count, 80, uint64_t);
LEAST_SIZE(tenon_image_info, 88);
FUNCTION(tenon_image_get_info, tenon_status (tenon_image *image, tenon_image_info *out_info));
FUNCTION(tenon_image_get_context, tenon_status (tenon_image *image, tenon_context **out_context));
FUNCTION(tenon_image_export, tenon_status (tenon_image *image, tenon_device *device, uint64_t
    *out_array, uint64_t *out_surface));
TYPE(tenon_queue, struct tenon_queue);
TYPE(tenon_event, struct tenon_event);
CONSTANT(TENON_COMMAND_BLOCKING, (1u << 0));
CONSTANT(TENON_COMMAND_MAX_WAITS, 65536);
FIELD(tenon_command_desc, struct_size, 0, uint32_t);
FIELD(tenon_command_desc, flags, 4, uint32_t);
FIELD(tenon_command_desc, wait_list, 8, tenon_event *const *);
FIELD(tenon_command_desc, wait_count, 16, size_t);
LEAST_SIZE(tenon_command_desc, 24);
FIELD(tenon_queue_desc, struct_size, 0, uint32_t);
FIELD(tenon_queue_desc, flags, 4, uint32_t);
FIELD(tenon_queue_desc, user_data, 8, void *);
FIELD(tenon_queue_desc, destroy, 16, tenon_destroy_fn);
FIELD(tenon_queue_desc, label, 24, const char *);
LEAST_SIZE(tenon_queue_desc, 32);
FUNCTION(tenon_queue_create, tenon_status (tenon_context *context, tenon_device *device, const
    tenon_queue_desc *desc, tenon_queue **out_queue));
FUNCTION(tenon_queue_wrap_cuda, tenon_status (tenon_context *context, tenon_device *device, uint64_t
    cuda_stream, const tenon_queue_desc *desc, tenon_queue **out_queue));
FUNCTION(tenon_queue_release, tenon_status (tenon_queue *queue));
FIELD(tenon_queue_info, struct_size, 0, uint32_t);
FIELD(tenon_queue_info, device_index, 4, uint32_t);
FIELD(tenon_queue_info, device_id, 8, uint64_t);
FIELD(tenon_queue_info, cuda_stream, 16, uint64_t);
LEAST_SIZE(tenon_queue_info, 24);
FUNCTION(tenon_queue_get_info, tenon_status (tenon_queue *queue, tenon_queue_info *out_info));
FUNCTION(tenon_queue_finish, tenon_status (tenon_queue *queue));
FUNCTION(tenon_queue_mark, tenon_status (tenon_queue *queue, const tenon_command_desc *command,
    tenon_event **out_event));
FUNCTION(tenon_event_wrap_cuda, tenon_status (tenon_device *device, uint64_t cuda_event, void
    *user_data, tenon_destroy_fn destroy, tenon_event **out_event));
FUNCTION(tenon_event_release, tenon_status (tenon_event *event));
FUNCTION(tenon_event_query, tenon_status (tenon_event *event, uint32_t *out_done));
FUNCTION(tenon_event_wait, tenon_status (tenon_event *event, uint64_t timeout_ns));
FIELD(tenon_event_info, struct_size, 0, uint32_t);
FIELD(tenon_event_info, reserved, 4, uint32_t);
FIELD(tenon_event_info, device_id, 8, uint64_t);
FIELD(tenon_event_info, cuda_event, 16, uint64_t);
LEAST_SIZE(tenon_event_info, 24);
FUNCTION(tenon_event_get_info, tenon_status (tenon_event *event, tenon_event_info *out_info));
FIELD(tenon_image_box, origin, 0, uint64_t[3]);
FIELD(tenon_image_box, extent, 24, uint64_t[3]);
SIZE(tenon_image_box, 48);
FUNCTION(tenon_queue_read_image, tenon_status (tenon_queue *queue, tenon_image *image, const
    tenon_image_box *box, void *to, uint64_t row_pitch, uint64_t slice_pitch, const
    tenon_command_desc *command, tenon_event **out_event));
FUNCTION(tenon_queue_write_image, tenon_status (tenon_queue *queue, tenon_image *image, const
    tenon_image_box *box, const void *from, uint64_t row_pitch, uint64_t slice_pitch, const
    tenon_command_desc *command, tenon_event **out_event));
FUNCTION(tenon_queue_copy_image, tenon_status (tenon_queue *queue, tenon_image *to, const uint64_t
    *to_origin, tenon_image *from, const uint64_t *from_origin, const uint64_t *extent, const
    tenon_command_desc *command, tenon_event **out_event));
FUNCTION(tenon_queue_fill_image, tenon_status (tenon_queue *queue, tenon_image *image, const
    tenon_image_box *box, const void *pixel, size_t pixel_size, const tenon_command_desc *command,
    tenon_event **out_event));
TYPE(tenon_acquisition, struct tenon_acquisition);
TYPE(tenon_access, uint32_t);
CONSTANT(TENON_ACCESS_READ, 1);
CONSTANT(TENON_ACCESS_OVERWRITE, 2);
CONSTANT(TENON_ACCESS_READ_WRITE, 3);
CONSTANT(TENON_COMMAND_MAX_USES, 65536);
FIELD(tenon_use, buffer, 0, tenon_buffer *);
FIELD(tenon_use, image, 8, tenon_image *);
FIELD(tenon_use, offset, 16, uint64_t);
FIELD(tenon_use, size, 24, uint64_t);
FIELD(tenon_use, access, 32, tenon_access);
FIELD(tenon_use, reserved, 36, uint32_t);
SIZE(tenon_use, 40);
FUNCTION(tenon_image_use_box, tenon_status (tenon_image *image, const tenon_image_box *box,
    tenon_access access, tenon_use *out_use));
FUNCTION(tenon_queue_acquire, tenon_status (tenon_queue *queue, const tenon_use *uses, size_t count,
    const tenon_command_desc *command, uint64_t *out_addresses, tenon_acquisition **out_acquisition,
    tenon_event **out_event));
FUNCTION(tenon_queue_release_acquisition, tenon_status (tenon_queue *queue, tenon_acquisition
    *acquisition, const tenon_command_desc *command, tenon_event **out_event));
FUNCTION(tenon_acquisition_finish, tenon_status (tenon_acquisition *acquisition));
FUNCTION(tenon_acquisition_abandon, tenon_status (tenon_acquisition *acquisition));
FUNCTION(tenon_queue_migrate, tenon_status (tenon_queue *queue, const tenon_use *uses, size_t count,
    const tenon_command_desc *command, tenon_event **out_event));
FUNCTION(tenon_queue_mark_written, tenon_status (tenon_queue *queue, const tenon_use *uses, size_t
    count, const tenon_command_desc *command, tenon_event **out_event));
TYPE(tenon_arena, struct tenon_arena);
CONSTANT(TENON_ARENA_FREE_FIRST, (1u << 0));
CONSTANT(TENON_ARENA_SHRINK, (1u << 1));
CONSTANT(TENON_ARENA_CHECK_MEMORY, (1u << 2));
CONSTANT(TENON_ARENA_SHRINK_DELAY, 16);
FIELD(tenon_arena_desc, struct_size, 0, uint32_t);
FIELD(tenon_arena_desc, flags, 4, uint32_t);
FIELD(tenon_arena_desc, label, 8, const char *);
FIELD(tenon_arena_desc, max_block, 16, uint64_t);
LEAST_SIZE(tenon_arena_desc, 24);
FUNCTION(tenon_arena_create, tenon_status (tenon_source *source, const tenon_arena_desc *desc,
    tenon_arena **out_arena));
FUNCTION(tenon_arena_release, tenon_status (tenon_arena *arena));
FUNCTION(tenon_arena_reserve, tenon_status (tenon_arena *arena, uint64_t size, uint64_t alignment));
FUNCTION(tenon_arena_trim, tenon_status (tenon_arena *arena, uint64_t size));
FUNCTION(tenon_arena_get_chunk, tenon_status (tenon_arena *arena, tenon_chunk *out_chunk));
FUNCTION(tenon_arena_free_all, tenon_status (tenon_arena *arena));
FIELD(tenon_arena_stats, struct_size, 0, uint32_t);
FIELD(tenon_arena_stats, reserved, 4, uint32_t);
FIELD(tenon_arena_stats, held_bytes, 8, uint64_t);
FIELD(tenon_arena_stats, peak_held_bytes, 16, uint64_t);
FIELD(tenon_arena_stats, blocks_taken, 24, uint64_t);
FIELD(tenon_arena_stats, block_count, 32, uint64_t);
LEAST_SIZE(tenon_arena_stats, 40);
FUNCTION(tenon_arena_get_stats, tenon_status (tenon_arena *arena, tenon_arena_stats *out_stats));
FUNCTION(tenon_arena_reset_peaks, tenon_status (tenon_arena *arena));
FUNCTION(tenon_queue_read_buffer, tenon_status (tenon_queue *queue, tenon_buffer *buffer, uint64_t
    offset, uint64_t size, void *to, const tenon_command_desc *command, tenon_event **out_event));
FUNCTION(tenon_queue_write_buffer, tenon_status (tenon_queue *queue, tenon_buffer *buffer, uint64_t
    offset, uint64_t size, const void *from, const tenon_command_desc *command, tenon_event
    **out_event));
FUNCTION(tenon_queue_copy_buffer, tenon_status (tenon_queue *queue, tenon_buffer *to, uint64_t
    to_offset, tenon_buffer *from, uint64_t from_offset, uint64_t size, const tenon_command_desc
    *command, tenon_event **out_event));
FIELD(tenon_rect_side, origin, 0, uint64_t[3]);
FIELD(tenon_rect_side, row_pitch, 24, uint64_t);
FIELD(tenon_rect_side, slice_pitch, 32, uint64_t);
SIZE(tenon_rect_side, 40);
FIELD(tenon_rect_desc, struct_size, 0, uint32_t);
FIELD(tenon_rect_desc, flags, 4, uint32_t);
FIELD(tenon_rect_desc, extent, 8, uint64_t[3]);
FIELD(tenon_rect_desc, to, 32, tenon_rect_side);
FIELD(tenon_rect_desc, from, 72, tenon_rect_side);
LEAST_SIZE(tenon_rect_desc, 112);
FUNCTION(tenon_queue_read_buffer_rect, tenon_status (tenon_queue *queue, tenon_buffer *buffer, const
    tenon_rect_desc *rect, void *to, const tenon_command_desc *command, tenon_event **out_event));
FUNCTION(tenon_queue_write_buffer_rect, tenon_status (tenon_queue *queue, tenon_buffer *buffer,
    const tenon_rect_desc *rect, const void *from, const tenon_command_desc *command, tenon_event
    **out_event));
FUNCTION(tenon_queue_copy_buffer_rect, tenon_status (tenon_queue *queue, tenon_buffer *to,
    tenon_buffer *from, const tenon_rect_desc *rect, const tenon_command_desc *command, tenon_event
    **out_event));
CONSTANT(TENON_FILL_MAX_PATTERN_SIZE, 65536);
FUNCTION(tenon_queue_fill_buffer, tenon_status (tenon_queue *queue, tenon_buffer *buffer, uint64_t
    offset, uint64_t size, const void *pattern, size_t pattern_size, const tenon_command_desc
    *command, tenon_event **out_event));
FUNCTION(tenon_queue_prefetch_buffer, tenon_status (tenon_queue *queue, tenon_buffer *buffer,
    uint64_t offset, uint64_t size, const tenon_command_desc *command, tenon_event **out_event));
CONSTANT(TENON_MAP_READ, (1u << 0));
CONSTANT(TENON_MAP_WRITE, (1u << 1));
CONSTANT(TENON_MAP_WRITE_INVALIDATE, (1u << 2));
FUNCTION(tenon_queue_map_buffer, tenon_status (tenon_queue *queue, tenon_buffer *buffer, uint64_t
    offset, uint64_t size, uint32_t flags, const tenon_command_desc *command, void **out_pointer,
    tenon_event **out_event));
FUNCTION(tenon_queue_unmap_buffer, tenon_status (tenon_queue *queue, tenon_buffer *buffer, void
    *pointer, const tenon_command_desc *command, tenon_event **out_event));
FUNCTION(tenon_buffer_unmap, tenon_status (tenon_buffer *buffer, void *pointer));
FIELD(tenon_dtype, code, 0, uint8_t);
FIELD(tenon_dtype, bits, 1, uint8_t);
FIELD(tenon_dtype, lanes, 2, uint16_t);
SIZE(tenon_dtype, 4);
CONSTANT(TENON_DTYPE_INT, 0);
CONSTANT(TENON_DTYPE_UINT, 1);
CONSTANT(TENON_DTYPE_FLOAT, 2);
CONSTANT(TENON_DTYPE_BFLOAT, 4);
CONSTANT(TENON_DTYPE_COMPLEX, 5);
CONSTANT(TENON_DTYPE_BOOL, 6);
CONSTANT(TENON_LAYOUT_NO_SHAPE, (1u << 0));
CONSTANT(TENON_LAYOUT_BUNDLE, (1u << 1));
CONSTANT(TENON_ANY_EXTENT, 18446744073709551615ull);
FIELD(tenon_layout, struct_size, 0, uint32_t);
FIELD(tenon_layout, flags, 4, uint32_t);
FIELD(tenon_layout, dtype, 8, tenon_dtype);
FIELD(tenon_layout, rank, 12, uint32_t);
FIELD(tenon_layout, record_size, 16, uint64_t);
FIELD(tenon_layout, record_id, 24, uint64_t);
FIELD(tenon_layout, shape, 32, uint64_t[8]);
LEAST_SIZE(tenon_layout, 96);
CONSTANT(TENON_BUNDLE_ALIGNMENT, 64);
CONSTANT(TENON_BUNDLE_MAX_NAME_LENGTH, 255);
CONSTANT(TENON_BUNDLE_MAX_TENSORS, 1048576);
FIELD(tenon_tensor_desc, name, 0, const char *);
FIELD(tenon_tensor_desc, data, 8, const void *);
FIELD(tenon_tensor_desc, strides, 16, const int64_t *);
FIELD(tenon_tensor_desc, dtype, 24, tenon_dtype);
FIELD(tenon_tensor_desc, rank, 28, uint32_t);
FIELD(tenon_tensor_desc, record_size, 32, uint64_t);
FIELD(tenon_tensor_desc, record_id, 40, uint64_t);
FIELD(tenon_tensor_desc, shape, 48, uint64_t[8]);
SIZE(tenon_tensor_desc, 112);
FIELD(tenon_tensor, data, 0, void *);
FIELD(tenon_tensor, size, 8, uint64_t);
FIELD(tenon_tensor, dtype, 16, tenon_dtype);
FIELD(tenon_tensor, rank, 20, uint32_t);
FIELD(tenon_tensor, record_size, 24, uint64_t);
FIELD(tenon_tensor, record_id, 32, uint64_t);
FIELD(tenon_tensor, shape, 40, uint64_t[8]);
FIELD(tenon_tensor, name, 104, char[256]);
SIZE(tenon_tensor, 360);
FUNCTION(tenon_bundle_measure, tenon_status (const tenon_tensor_desc *tensors, size_t count,
    uint64_t *out_size));
FUNCTION(tenon_bundle_write, tenon_status (const tenon_tensor_desc *tensors, size_t count, void
    *out_bundle, size_t capacity, void **out_pointers, uint64_t *out_size));
FUNCTION(tenon_bundle_list, tenon_status (const void *bundle, size_t size, tenon_tensor
    *out_tensors, size_t capacity, size_t *out_count));
FUNCTION(tenon_bundle_find, tenon_status (const void *bundle, size_t size, const char *name, const
    tenon_layout *wanted, tenon_tensor *out_tensor));
CONSTANT(TENON_MESSAGE_CLOSED, (1u << 0));
FIELD(tenon_message, data, 0, void *);
FIELD(tenon_message, size, 8, uint64_t);
FIELD(tenon_message, sequence, 16, uint64_t);
FIELD(tenon_message, lane, 24, uint32_t);
FIELD(tenon_message, flags, 28, uint32_t);
SIZE(tenon_message, 32);
TYPE(tenon_consumer, struct tenon_consumer);
FUNCTION(tenon_consumer_receive, tenon_status (tenon_consumer *consumer, uint64_t timeout_ns,
    tenon_message *out_message));
FUNCTION(tenon_consumer_get_layout, tenon_status (tenon_consumer *consumer, const tenon_message
    *message, const tenon_layout *wanted, tenon_layout *out_layout));
FUNCTION(tenon_consumer_put_back, tenon_status (tenon_consumer *consumer, const tenon_message
    *message));
FUNCTION(tenon_consumer_finish, tenon_status (tenon_consumer *consumer, const tenon_message
    *message));
FUNCTION(tenon_consumer_release, tenon_status (tenon_consumer *consumer));
TYPE(tenon_producer, struct tenon_producer);
FUNCTION(tenon_producer_get_lane, tenon_status (tenon_producer *producer, uint32_t *out_lane));
FUNCTION(tenon_producer_acquire, tenon_status (tenon_producer *producer, uint64_t timeout_ns,
    tenon_message *out_message));
FUNCTION(tenon_producer_acquire_size, tenon_status (tenon_producer *producer, uint64_t size,
    uint64_t timeout_ns, tenon_message *out_message));
FUNCTION(tenon_producer_commit, tenon_status (tenon_producer *producer, uint64_t size));
FUNCTION(tenon_producer_commit_as, tenon_status (tenon_producer *producer, uint64_t size, const
    tenon_layout *layout));
FUNCTION(tenon_producer_flush, tenon_status (tenon_producer *producer, uint64_t timeout_ns));
FUNCTION(tenon_producer_cancel, tenon_status (tenon_producer *producer));
FUNCTION(tenon_producer_release, tenon_status (tenon_producer *producer));
FIELD(tenon_guid, words, 0, uint32_t[4]);
SIZE(tenon_guid, 16);
TYPE(tenon_guid_form, uint32_t);
CONSTANT(TENON_GUID_BRACED, 0);
CONSTANT(TENON_GUID_SHORT, 1);
CONSTANT(TENON_GUID_UUID, 2);
CONSTANT(TENON_GUID_DIGITS, 3);
CONSTANT(TENON_GUID_TEXT_SIZE, 39);
FUNCTION(tenon_guid_generate, tenon_status (tenon_guid *out_guid));
FUNCTION(tenon_guid_parse, tenon_status (const char *text, tenon_guid *out_guid));
FUNCTION(tenon_guid_format, tenon_status (const tenon_guid *guid, tenon_guid_form form, char
    *out_text, size_t capacity));
TYPE(tenon_region, struct tenon_region);
CONSTANT(TENON_REGION_MAX_RANK, 8);
CONSTANT(TENON_REGION_MAX_NAME_LENGTH, 247);
CONSTANT(TENON_REGION_PERSISTENT, (1u << 0));
CONSTANT(TENON_REGION_UNLINK_ON_CLOSE, (1u << 1));
CONSTANT(TENON_REGION_SPARSE, (1u << 2));
CONSTANT(TENON_REGION_PREFAULT, (1u << 3));
CONSTANT(TENON_REGION_UNPUBLISHED, (1u << 4));
CONSTANT(TENON_REGION_CREATE_OR_OPEN, (1u << 5));
CONSTANT(TENON_REGION_READ_ONLY, (1u << 6));
CONSTANT(TENON_REGION_RELAXED, (1u << 7));
CONSTANT(TENON_REGION_ANY_OWNER, (1u << 8));
CONSTANT(TENON_REGION_NAMELESS, (1u << 9));
CONSTANT(TENON_REGION_FROM_OS_HANDLE, (1u << 10));
CONSTANT(TENON_REGION_BUNDLE, (1u << 11));
FIELD(tenon_region_desc, struct_size, 0, uint32_t);
FIELD(tenon_region_desc, flags, 4, uint32_t);
FIELD(tenon_region_desc, name, 8, const char *);
FIELD(tenon_region_desc, guid, 16, tenon_guid);
FIELD(tenon_region_desc, dtype, 32, tenon_dtype);
FIELD(tenon_region_desc, rank, 36, uint32_t);
FIELD(tenon_region_desc, shape, 40, const uint64_t *);
FIELD(tenon_region_desc, record_size, 48, uint64_t);
FIELD(tenon_region_desc, timeout_ns, 56, uint64_t);
FIELD(tenon_region_desc, mode, 64, uint32_t);
FIELD(tenon_region_desc, reserved, 68, uint32_t);
FIELD(tenon_region_desc, os_handle, 72, tenon_os_handle);
LEAST_SIZE(tenon_region_desc, 80);
FUNCTION(tenon_region_create, tenon_status (const tenon_region_desc *desc, tenon_region
    **out_region));
FUNCTION(tenon_region_open, tenon_status (const tenon_region_desc *desc, tenon_region
    **out_region));
FUNCTION(tenon_region_export, tenon_status (tenon_region *region, uint32_t flags, tenon_os_handle
    *out_os_handle));
FUNCTION(tenon_region_publish, tenon_status (tenon_region *region));
FUNCTION(tenon_region_release, tenon_status (tenon_region *region));
FIELD(tenon_region_info, struct_size, 0, uint32_t);
FIELD(tenon_region_info, flags, 4, uint32_t);
FIELD(tenon_region_info, data, 8, void *);
FIELD(tenon_region_info, size, 16, uint64_t);
FIELD(tenon_region_info, file_size, 24, uint64_t);
FIELD(tenon_region_info, element_size, 32, uint64_t);
FIELD(tenon_region_info, dtype, 40, tenon_dtype);
FIELD(tenon_region_info, rank, 44, uint32_t);
FIELD(tenon_region_info, shape, 48, uint64_t[8]);
FIELD(tenon_region_info, strides, 112, uint64_t[8]);
FIELD(tenon_region_info, guid, 176, tenon_guid);
FIELD(tenon_region_info, is_creator, 192, uint32_t);
FIELD(tenon_region_info, is_foreign, 196, uint32_t);
FIELD(tenon_region_info, name, 200, char[256]);
LEAST_SIZE(tenon_region_info, 456);
FUNCTION(tenon_region_get_info, tenon_status (tenon_region *region, tenon_region_info *out_info));
FIELD(tenon_sweep_report, struct_size, 0, uint32_t);
FIELD(tenon_sweep_report, reserved, 4, uint32_t);
FIELD(tenon_sweep_report, removed_count, 8, uint64_t);
FIELD(tenon_sweep_report, removed_bytes, 16, uint64_t);
FIELD(tenon_sweep_report, held_count, 24, uint64_t);
FIELD(tenon_sweep_report, persistent_count, 32, uint64_t);
FIELD(tenon_sweep_report, skipped_count, 40, uint64_t);
LEAST_SIZE(tenon_sweep_report, 48);
FUNCTION(tenon_region_sweep, tenon_status (tenon_sweep_report *out_report));
FUNCTION(tenon_region_remove, tenon_status (const char *name));
FIELD(tenon_region_source_desc, struct_size, 0, uint32_t);
FIELD(tenon_region_source_desc, flags, 4, uint32_t);
FIELD(tenon_region_source_desc, offset, 8, uint64_t);
FIELD(tenon_region_source_desc, size, 16, uint64_t);
FIELD(tenon_region_source_desc, label, 24, const char *);
LEAST_SIZE(tenon_region_source_desc, 32);
FUNCTION(tenon_source_create_region, tenon_status (tenon_region *region, const
    tenon_region_source_desc *desc, tenon_source **out_source));
TYPE(tenon_seat, struct tenon_seat);
CONSTANT(TENON_REGION_MAX_SEATS, 256);
CONSTANT(TENON_WAIT_POLL, (1u << 0));
CONSTANT(TENON_WAIT_WATCH, (1u << 1));
CONSTANT(TENON_WAIT_UNTIL_EQUAL, (1u << 2));
FIELD(tenon_wait_desc, struct_size, 0, uint32_t);
FIELD(tenon_wait_desc, flags, 4, uint32_t);
FIELD(tenon_wait_desc, seat, 8, uint32_t);
LEAST_SIZE(tenon_wait_desc, 12);
FUNCTION(tenon_region_wait, tenon_status (tenon_region *region, uint64_t offset, uint32_t value,
    uint64_t timeout_ns, const tenon_wait_desc *desc, uint32_t *out_value));
FUNCTION(tenon_region_notify, tenon_status (tenon_region *region, uint64_t offset));
FUNCTION(tenon_region_store, tenon_status (tenon_region *region, uint64_t offset, uint32_t value));
FUNCTION(tenon_region_add, tenon_status (tenon_region *region, uint64_t offset, uint32_t amount,
    uint32_t *out_before));
FUNCTION(tenon_region_load, tenon_status (tenon_region *region, uint64_t offset, uint32_t
    *out_value));
FUNCTION(tenon_region_take_seat, tenon_status (tenon_region *region, uint32_t seat, uint64_t
    timeout_ns, tenon_seat **out_seat));
FUNCTION(tenon_seat_release, tenon_status (tenon_seat *seat));
TYPE(tenon_peer_state, uint32_t);
CONSTANT(TENON_PEER_AWAITED, 0);
CONSTANT(TENON_PEER_PRESENT, 1);
CONSTANT(TENON_PEER_LEFT, 2);
CONSTANT(TENON_PEER_DIED, 3);
CONSTANT(TENON_PEER_UNKNOWN, 4);
FUNCTION(tenon_region_get_seat_state, tenon_status (tenon_region *region, uint32_t seat,
    tenon_peer_state *out_state));
FUNCTION(tenon_region_reset_seat, tenon_status (tenon_region *region, uint32_t seat));
TYPE(tenon_channel, struct tenon_channel);
CONSTANT(TENON_CHANNEL_MAX_LANES, 1024);
CONSTANT(TENON_CHANNEL_MAX_DEPTH, (1u << 20));
CONSTANT(TENON_CHANNEL_MAX_SLOT_SIZE, (1ull << 40));
FIELD(tenon_channel_desc, struct_size, 0, uint32_t);
FIELD(tenon_channel_desc, flags, 4, uint32_t);
FIELD(tenon_channel_desc, name, 8, const char *);
FIELD(tenon_channel_desc, slot_size, 16, uint64_t);
FIELD(tenon_channel_desc, lane_count, 24, uint32_t);
FIELD(tenon_channel_desc, depth, 28, uint32_t);
FIELD(tenon_channel_desc, mode, 32, uint32_t);
FIELD(tenon_channel_desc, reserved, 36, uint32_t);
FIELD(tenon_channel_desc, max_message_size, 40, uint64_t);
LEAST_SIZE(tenon_channel_desc, 48);
FUNCTION(tenon_channel_create, tenon_status (const tenon_channel_desc *desc, tenon_channel
    **out_channel));
FUNCTION(tenon_channel_open, tenon_status (const char *name, uint32_t flags, uint64_t timeout_ns,
    tenon_channel **out_channel));
FUNCTION(tenon_channel_export, tenon_status (tenon_channel *channel, uint32_t flags, tenon_os_handle
    *out_os_handle));
FUNCTION(tenon_channel_import, tenon_status (tenon_os_handle os_handle, uint32_t flags,
    tenon_channel **out_channel));
FIELD(tenon_channel_info, struct_size, 0, uint32_t);
FIELD(tenon_channel_info, consumer_state, 4, tenon_peer_state);
FIELD(tenon_channel_info, slot_size, 8, uint64_t);
FIELD(tenon_channel_info, lane_count, 16, uint32_t);
FIELD(tenon_channel_info, depth, 20, uint32_t);
FIELD(tenon_channel_info, name, 24, char[256]);
FIELD(tenon_channel_info, max_message_size, 280, uint64_t);
LEAST_SIZE(tenon_channel_info, 288);
FUNCTION(tenon_channel_get_info, tenon_status (tenon_channel *channel, tenon_channel_info
    *out_info));
FIELD(tenon_lane_info, struct_size, 0, uint32_t);
FIELD(tenon_lane_info, producer_state, 4, tenon_peer_state);
FIELD(tenon_lane_info, committed_count, 8, uint64_t);
FIELD(tenon_lane_info, finished_count, 16, uint64_t);
FIELD(tenon_lane_info, died_count, 24, uint64_t);
LEAST_SIZE(tenon_lane_info, 32);
FUNCTION(tenon_channel_get_lane_info, tenon_status (tenon_channel *channel, uint32_t lane,
    tenon_lane_info *out_info));
FUNCTION(tenon_channel_release, tenon_status (tenon_channel *channel));
CONSTANT(TENON_ANY_LANE, 4294967295u);
FUNCTION(tenon_producer_create, tenon_status (tenon_channel *channel, uint32_t lane, uint32_t flags,
    uint64_t timeout_ns, tenon_producer **out_producer));
CONSTANT(TENON_CONSUMER_REPORT_CLOSES, (1u << 0));
FUNCTION(tenon_consumer_create, tenon_status (tenon_channel *channel, uint32_t flags, uint64_t
    timeout_ns, tenon_consumer **out_consumer));
TYPE(tenon_fabric, struct tenon_fabric);
CONSTANT(TENON_FABRIC_MAX_RANKS, 65536);
CONSTANT(TENON_FABRIC_GRANULE, (1ull << 21));
CONSTANT(TENON_FABRIC_MAX_EXTRA_CONTEXT, 65536);
TYPE(tenon_segment, uint32_t);
CONSTANT(TENON_SEGMENT_HOST, 0);
CONSTANT(TENON_SEGMENT_DEVICE, 1);
TYPE(tenon_fabric_role, uint32_t);
CONSTANT(TENON_FABRIC_ROLE_PEER, 0);
CONSTANT(TENON_FABRIC_ROLE_SENDER, 1);
CONSTANT(TENON_FABRIC_ROLE_RECEIVER, 2);
CONSTANT(TENON_FABRIC_NETWORK_ONLY, (1u << 0));
CONSTANT(TENON_FABRIC_OTHER_USERS, (1u << 1));
FIELD(tenon_fabric_desc, struct_size, 0, uint32_t);
FIELD(tenon_fabric_desc, flags, 4, uint32_t);
FIELD(tenon_fabric_desc, rank, 8, uint32_t);
FIELD(tenon_fabric_desc, rank_count, 12, uint32_t);
FIELD(tenon_fabric_desc, role, 16, tenon_fabric_role);
FIELD(tenon_fabric_desc, reserved, 20, uint32_t);
FIELD(tenon_fabric_desc, device, 24, tenon_device *);
FIELD(tenon_fabric_desc, host_window_size, 32, uint64_t);
FIELD(tenon_fabric_desc, device_window_size, 40, uint64_t);
FIELD(tenon_fabric_desc, name, 48, const char *);
FIELD(tenon_fabric_desc, listen_address, 56, const char *);
FIELD(tenon_fabric_desc, provider, 64, const char *);
FIELD(tenon_fabric_desc, socket_directory, 72, const char *);
FIELD(tenon_fabric_desc, label, 80, const char *);
LEAST_SIZE(tenon_fabric_desc, 88);
FUNCTION(tenon_fabric_create, tenon_status (const tenon_fabric_desc *desc, tenon_fabric
    **out_fabric));
FUNCTION(tenon_fabric_release, tenon_status (tenon_fabric *fabric));
FUNCTION(tenon_fabric_reserve, tenon_status (tenon_fabric *fabric, void *base));
FUNCTION(tenon_fabric_unreserve, tenon_status (tenon_fabric *fabric));
FIELD(tenon_fabric_record, rank, 0, uint32_t);
FIELD(tenon_fabric_record, rank_count, 4, uint32_t);
FIELD(tenon_fabric_record, role, 8, tenon_fabric_role);
FIELD(tenon_fabric_record, extra_context_size, 12, uint32_t);
FIELD(tenon_fabric_record, host_base, 16, uint64_t);
FIELD(tenon_fabric_record, host_stride, 24, uint64_t);
FIELD(tenon_fabric_record, device_base, 32, uint64_t);
FIELD(tenon_fabric_record, device_stride, 40, uint64_t);
FIELD(tenon_fabric_record, reserved, 48, uint64_t[2]);
SIZE(tenon_fabric_record, 64);
FIELD(tenon_fabric_info, struct_size, 0, uint32_t);
FIELD(tenon_fabric_info, rank, 4, uint32_t);
FIELD(tenon_fabric_info, rank_count, 8, uint32_t);
FIELD(tenon_fabric_info, role, 12, tenon_fabric_role);
FIELD(tenon_fabric_info, host_base, 16, void *);
FIELD(tenon_fabric_info, host_stride, 24, uint64_t);
FIELD(tenon_fabric_info, device_base, 32, void *);
FIELD(tenon_fabric_info, device_stride, 40, uint64_t);
FIELD(tenon_fabric_info, record_address, 48, const tenon_fabric_record *);
FIELD(tenon_fabric_info, extra_context_size, 56, uint32_t);
FIELD(tenon_fabric_info, listen_port, 60, uint32_t);
FIELD(tenon_fabric_info, slice_count, 64, uint32_t);
FIELD(tenon_fabric_info, imported_rank_count, 68, uint32_t);
FIELD(tenon_fabric_info, imported_slice_count, 72, uint32_t);
FIELD(tenon_fabric_info, mapped_slice_count, 76, uint32_t);
FIELD(tenon_fabric_info, direct_connection_count, 80, uint32_t);
FIELD(tenon_fabric_info, network_connection_count, 84, uint32_t);
LEAST_SIZE(tenon_fabric_info, 88);
FUNCTION(tenon_fabric_get_info, tenon_status (tenon_fabric *fabric, tenon_fabric_info *out_info));
FUNCTION(tenon_fabric_get_window, tenon_status (tenon_fabric *fabric, tenon_segment segment,
    uint32_t rank, void **out_address));
CONSTANT(TENON_LOCATION_MAPPED, (1u << 0));
CONSTANT(TENON_LOCATION_CUDA, (1u << 1));
CONSTANT(TENON_LOCATION_REGISTERED, (1u << 2));
CONSTANT(TENON_LOCATION_FREED, (1u << 3));
CONSTANT(TENON_LOCATION_RESTARTED, (1u << 4));
FIELD(tenon_fabric_location, struct_size, 0, uint32_t);
FIELD(tenon_fabric_location, flags, 4, uint32_t);
FIELD(tenon_fabric_location, rank, 8, uint32_t);
FIELD(tenon_fabric_location, segment, 12, tenon_segment);
FIELD(tenon_fabric_location, offset, 16, uint64_t);
FIELD(tenon_fabric_location, slice_address, 24, void *);
FIELD(tenon_fabric_location, slice_size, 32, uint64_t);
LEAST_SIZE(tenon_fabric_location, 40);
FUNCTION(tenon_fabric_locate, tenon_status (tenon_fabric *fabric, const void *address,
    tenon_fabric_location *out_location));
FUNCTION(tenon_fabric_contains, tenon_status (tenon_fabric *fabric, const void *address, uint64_t
    size, uint32_t *out_contains));
CONSTANT(TENON_REACH_DIRECT, (1u << 0));
CONSTANT(TENON_REACH_NETWORK, (1u << 1));
CONSTANT(TENON_REACH_ALIVE, (1u << 2));
FUNCTION(tenon_fabric_get_reach, tenon_status (tenon_fabric *fabric, uint32_t rank, uint32_t
    *out_reach));
FUNCTION(tenon_fabric_ping, tenon_status (tenon_fabric *fabric, uint32_t rank, uint64_t
    timeout_ns));
FUNCTION(tenon_fabric_set_extra_context, tenon_status (tenon_fabric *fabric, const void *data,
    size_t size));
CONSTANT(TENON_COLLECTIVE_MAX_SIZE, (1ull << 30));
CONSTANT(TENON_COLLECTIVE_REPLACE, (1u << 0));
TYPE(tenon_allgather_fn, tenon_status (*)(void *user_data, const void *mine, void *all, size_t
    size_each));
FIELD(tenon_collective_desc, struct_size, 0, uint32_t);
FIELD(tenon_collective_desc, flags, 4, uint32_t);
FIELD(tenon_collective_desc, allgather, 8, tenon_allgather_fn);
FIELD(tenon_collective_desc, user_data, 16, void *);
FIELD(tenon_collective_desc, directory, 24, const char *);
FIELD(tenon_collective_desc, timeout_ns, 32, uint64_t);
LEAST_SIZE(tenon_collective_desc, 40);
FUNCTION(tenon_fabric_connect, tenon_status (tenon_fabric *fabric, const tenon_collective_desc
    *desc));
FUNCTION(tenon_fabric_barrier, tenon_status (tenon_fabric *fabric, const tenon_collective_desc
    *desc));
FUNCTION(tenon_fabric_cancel_collective, tenon_status (tenon_fabric *fabric));
CONSTANT(TENON_COPY_DEFAULT_TIMEOUT_NS, 30000000000ull);
CONSTANT(TENON_COPY_MAX_ITEMS, 1048576);
CONSTANT(TENON_COPY_SIGNAL_ADD, (1u << 0));
TYPE(tenon_transfer, struct tenon_transfer);
FIELD(tenon_copy_desc, struct_size, 0, uint32_t);
FIELD(tenon_copy_desc, flags, 4, uint32_t);
FIELD(tenon_copy_desc, timeout_ns, 8, uint64_t);
FIELD(tenon_copy_desc, after, 16, tenon_event *);
FIELD(tenon_copy_desc, signal, 24, uint64_t *);
FIELD(tenon_copy_desc, signal_value, 32, uint64_t);
FIELD(tenon_copy_desc, incarnation, 40, uint64_t);
LEAST_SIZE(tenon_copy_desc, 48);
FIELD(tenon_copy_item, to, 0, void *);
FIELD(tenon_copy_item, from, 8, const void *);
FIELD(tenon_copy_item, size, 16, uint64_t);
SIZE(tenon_copy_item, 24);
FUNCTION(tenon_fabric_copy, tenon_status (tenon_fabric *fabric, void *to, const void *from, uint64_t
    size, const tenon_copy_desc *desc, tenon_transfer **out_transfer));
FUNCTION(tenon_fabric_copy_batch, tenon_status (tenon_fabric *fabric, const tenon_copy_item *items,
    size_t count, const tenon_copy_desc *desc, tenon_transfer **out_transfer));
FUNCTION(tenon_transfer_query, tenon_status (tenon_transfer *transfer, uint32_t *out_done));
FUNCTION(tenon_transfer_wait, tenon_status (tenon_transfer *transfer, uint64_t timeout_ns));
FUNCTION(tenon_transfer_release, tenon_status (tenon_transfer *transfer));
TYPE(tenon_completion_queue, struct tenon_completion_queue);
FUNCTION(tenon_transfer_wait_any, tenon_status (tenon_transfer *const *transfers, size_t count,
    uint64_t timeout_ns, size_t *out_index));
FUNCTION(tenon_completion_queue_create, tenon_status (tenon_completion_queue **out_queue));
FUNCTION(tenon_completion_queue_add, tenon_status (tenon_completion_queue *queue, tenon_transfer
    *transfer, uint64_t id));
FUNCTION(tenon_completion_queue_collect, tenon_status (tenon_completion_queue *queue, uint64_t
    timeout_ns, uint64_t *out_ids, size_t capacity, size_t *out_count));
FUNCTION(tenon_completion_queue_get_os_handle, tenon_status (tenon_completion_queue *queue, uint32_t
    flags, tenon_os_handle *out_os_handle));
FUNCTION(tenon_completion_queue_release, tenon_status (tenon_completion_queue *queue));
CONSTANT(TENON_DEVICE_SOURCE_PLAIN_BLOCKS, (1u << 0));
FIELD(tenon_device_source_desc, struct_size, 0, uint32_t);
FIELD(tenon_device_source_desc, flags, 4, uint32_t);
FIELD(tenon_device_source_desc, granule, 8, uint64_t);
FIELD(tenon_device_source_desc, label, 16, const char *);
LEAST_SIZE(tenon_device_source_desc, 24);
FUNCTION(tenon_source_create_device, tenon_status (tenon_device *device, const
    tenon_device_source_desc *desc, tenon_source **out_source));
FUNCTION(tenon_source_create_pinned, tenon_status (tenon_device *device, const
    tenon_device_source_desc *desc, tenon_source **out_source));
FUNCTION(tenon_source_grant_access, tenon_status (tenon_source *source, tenon_device *peer));
FUNCTION(tenon_pool_alloc_on_queue, tenon_status (tenon_pool *pool, tenon_queue *queue, uint64_t
    size, uint64_t alignment, uint32_t flags, uint64_t *out_address));
FUNCTION(tenon_pool_free_on_queue, tenon_status (tenon_pool *pool, tenon_queue *queue, uint64_t
    address));
FUNCTION(tenon_pool_mark_used_on_queue, tenon_status (tenon_pool *pool, tenon_queue *queue, uint64_t
    address));
FUNCTION(tenon_pool_alloc_on_stream, tenon_status (tenon_pool *pool, uint64_t cuda_stream, uint64_t
    size, uint64_t alignment, uint32_t flags, uint64_t *out_address));
FUNCTION(tenon_pool_free_on_stream, tenon_status (tenon_pool *pool, uint64_t cuda_stream, uint64_t
    address));
FUNCTION(tenon_pool_mark_used_on_stream, tenon_status (tenon_pool *pool, uint64_t cuda_stream,
    uint64_t address));
FUNCTION(tenon_pool_detach_stream, tenon_status (tenon_pool *pool, uint64_t cuda_stream));
FUNCTION(tenon_pool_group_capture, tenon_status (tenon_pool *pool, uint64_t cuda_stream, uint64_t
    group, uint64_t *out_capture_id));
CONSTANT(TENON_POOL_ALL_CAPTURES, 18446744073709551615ull);
FUNCTION(tenon_pool_drop_capture, tenon_status (tenon_pool *pool, uint64_t capture_id));
FIELD(tenon_pool_stream_stats, struct_size, 0, uint32_t);
FIELD(tenon_pool_stream_stats, reserved, 4, uint32_t);
FIELD(tenon_pool_stream_stats, pending_bytes, 8, uint64_t);
FIELD(tenon_pool_stream_stats, captured_bytes, 16, uint64_t);
FIELD(tenon_pool_stream_stats, stream_count, 24, uint64_t);
LEAST_SIZE(tenon_pool_stream_stats, 32);
FUNCTION(tenon_pool_get_stream_stats, tenon_status (tenon_pool *pool, tenon_pool_stream_stats
    *out_stats));
FIELD(tenon_digest, low, 0, uint64_t);
FIELD(tenon_digest, high, 8, uint64_t);
SIZE(tenon_digest, 16);
TYPE(tenon_hasher, struct tenon_hasher);
FUNCTION(tenon_digest_compute, tenon_status (const void *data, size_t size, tenon_digest
    *out_digest));
FUNCTION(tenon_hasher_create, tenon_status (tenon_hasher **out_hasher));
FUNCTION(tenon_hasher_update, tenon_status (tenon_hasher *hasher, const void *data, size_t size));
FUNCTION(tenon_hasher_get_digest, tenon_status (tenon_hasher *hasher, tenon_digest *out_digest));
FUNCTION(tenon_hasher_release, tenon_status (tenon_hasher *hasher));
TYPE(tenon_latest, struct tenon_latest);
TYPE(tenon_latest_writer, struct tenon_latest_writer);
CONSTANT(TENON_LATEST_MAX_CAPACITY, (1ull << 40));
FIELD(tenon_latest_desc, struct_size, 0, uint32_t);
FIELD(tenon_latest_desc, flags, 4, uint32_t);
FIELD(tenon_latest_desc, name, 8, const char *);
FIELD(tenon_latest_desc, capacity, 16, uint64_t);
FIELD(tenon_latest_desc, mode, 24, uint32_t);
FIELD(tenon_latest_desc, reserved, 28, uint32_t);
LEAST_SIZE(tenon_latest_desc, 32);
FUNCTION(tenon_latest_create, tenon_status (const tenon_latest_desc *desc, tenon_latest
    **out_latest));
FUNCTION(tenon_latest_open, tenon_status (const char *name, uint32_t flags, uint64_t timeout_ns,
    tenon_latest **out_latest));
FUNCTION(tenon_latest_export, tenon_status (tenon_latest *latest, uint32_t flags, tenon_os_handle
    *out_os_handle));
FUNCTION(tenon_latest_import, tenon_status (tenon_os_handle os_handle, uint32_t flags, tenon_latest
    **out_latest));
FIELD(tenon_latest_info, struct_size, 0, uint32_t);
FIELD(tenon_latest_info, writer_state, 4, tenon_peer_state);
FIELD(tenon_latest_info, capacity, 8, uint64_t);
FIELD(tenon_latest_info, version, 16, uint64_t);
FIELD(tenon_latest_info, name, 24, char[256]);
LEAST_SIZE(tenon_latest_info, 280);
FUNCTION(tenon_latest_get_info, tenon_status (tenon_latest *latest, tenon_latest_info *out_info));
FIELD(tenon_latest_value, version, 0, uint64_t);
FIELD(tenon_latest_value, size, 8, uint64_t);
SIZE(tenon_latest_value, 16);
FUNCTION(tenon_latest_read, tenon_status (tenon_latest *latest, uint64_t newer_than, uint64_t
    timeout_ns, void *out_data, size_t capacity, tenon_latest_value *out_value));
FUNCTION(tenon_latest_read_as, tenon_status (tenon_latest *latest, uint64_t newer_than, uint64_t
    timeout_ns, const tenon_layout *wanted, void *out_data, size_t capacity, tenon_latest_value
    *out_value, tenon_layout *out_layout));
FUNCTION(tenon_latest_wait, tenon_status (tenon_latest *latest, uint64_t newer_than, uint64_t
    timeout_ns, uint64_t *out_version));
FUNCTION(tenon_latest_release, tenon_status (tenon_latest *latest));
FUNCTION(tenon_latest_writer_create, tenon_status (tenon_latest *latest, uint32_t flags, uint64_t
    timeout_ns, tenon_latest_writer **out_writer));
FUNCTION(tenon_latest_writer_publish, tenon_status (tenon_latest_writer *writer, const void *data,
    size_t size, uint64_t *out_version));
FUNCTION(tenon_latest_writer_publish_as, tenon_status (tenon_latest_writer *writer, const void
    *data, size_t size, const tenon_layout *layout, uint64_t *out_version));
FUNCTION(tenon_latest_writer_get_capacity, tenon_status (tenon_latest_writer *writer, uint64_t
    *out_capacity));
FUNCTION(tenon_latest_writer_acquire, tenon_status (tenon_latest_writer *writer, void **out_data));
FUNCTION(tenon_latest_writer_commit, tenon_status (tenon_latest_writer *writer, uint64_t size,
    uint64_t *out_version));
FUNCTION(tenon_latest_writer_commit_as, tenon_status (tenon_latest_writer *writer, uint64_t size,
    const tenon_layout *layout, uint64_t *out_version));
FUNCTION(tenon_latest_writer_cancel, tenon_status (tenon_latest_writer *writer));
FUNCTION(tenon_latest_writer_release, tenon_status (tenon_latest_writer *writer));
CONSTANT(TENON_OS_HANDLE_SOCKET, (1u << 0));
FUNCTION(tenon_consumer_get_os_handle, tenon_status (tenon_consumer *consumer, uint32_t flags,
    tenon_os_handle *out_os_handle));
FUNCTION(tenon_latest_get_os_handle, tenon_status (tenon_latest *latest, uint32_t flags,
    tenon_os_handle *out_os_handle));
TYPE(tenon_slice, struct tenon_slice);
FIELD(tenon_slice_desc, struct_size, 0, uint32_t);
FIELD(tenon_slice_desc, flags, 4, uint32_t);
FIELD(tenon_slice_desc, timeout_ns, 8, uint64_t);
FIELD(tenon_slice_desc, user_data, 16, void *);
FIELD(tenon_slice_desc, destroy, 24, tenon_destroy_fn);
FIELD(tenon_slice_desc, label, 32, const char *);
LEAST_SIZE(tenon_slice_desc, 40);
FUNCTION(tenon_slice_alloc, tenon_status (tenon_fabric *fabric, tenon_segment segment, uint64_t
    size, const tenon_slice_desc *desc, tenon_slice **out_slice));
FUNCTION(tenon_slice_register, tenon_status (tenon_fabric *fabric, void *memory, uint64_t size,
    const tenon_slice_desc *desc, tenon_slice **out_slice));
FUNCTION(tenon_slice_release, tenon_status (tenon_slice *slice));
CONSTANT(TENON_SLICE_REGISTERED, (1u << 0));
CONSTANT(TENON_SLICE_CUDA, (1u << 1));
FIELD(tenon_slice_info, struct_size, 0, uint32_t);
FIELD(tenon_slice_info, flags, 4, uint32_t);
FIELD(tenon_slice_info, address, 8, void *);
FIELD(tenon_slice_info, size, 16, uint64_t);
FIELD(tenon_slice_info, offset, 24, uint64_t);
FIELD(tenon_slice_info, memory, 32, void *);
FIELD(tenon_slice_info, segment, 40, tenon_segment);
FIELD(tenon_slice_info, rank, 44, uint32_t);
LEAST_SIZE(tenon_slice_info, 48);
FUNCTION(tenon_slice_get_info, tenon_status (tenon_slice *slice, tenon_slice_info *out_info));
FIELD(tenon_slice_source_desc, struct_size, 0, uint32_t);
FIELD(tenon_slice_source_desc, flags, 4, uint32_t);
FIELD(tenon_slice_source_desc, offset, 8, uint64_t);
FIELD(tenon_slice_source_desc, size, 16, uint64_t);
FIELD(tenon_slice_source_desc, label, 24, const char *);
LEAST_SIZE(tenon_slice_source_desc, 32);
FUNCTION(tenon_source_create_slice, tenon_status (tenon_slice *slice, const tenon_slice_source_desc
    *desc, tenon_source **out_source));
CONSTANT(TENON_FABRIC_BLOB_SIZE, 256);
CONSTANT(TENON_SLICE_BLOB_SIZE, 320);
FUNCTION(tenon_fabric_export, tenon_status (tenon_fabric *fabric, void *out_blob, size_t capacity));
FUNCTION(tenon_slice_export, tenon_status (tenon_slice *slice, void *out_blob, size_t capacity));
FUNCTION(tenon_fabric_import, tenon_status (tenon_fabric *fabric, const void *blobs, size_t
    blob_size, size_t count, void **out_addresses));
FUNCTION(tenon_fabric_map, tenon_status (tenon_fabric *fabric, uint64_t timeout_ns));
FUNCTION(tenon_fabric_unmap, tenon_status (tenon_fabric *fabric));
FUNCTION(tenon_fabric_drop_slice, tenon_status (tenon_fabric *fabric, const void *address));
FUNCTION(tenon_fabric_remove_ranks, tenon_status (tenon_fabric *fabric, const uint32_t *ranks,
    size_t count));
TYPE(tenon_comparison, uint32_t);
CONSTANT(TENON_COMPARE_EQUAL, 0);
CONSTANT(TENON_COMPARE_NOT_EQUAL, 1);
CONSTANT(TENON_COMPARE_GREATER, 2);
CONSTANT(TENON_COMPARE_AT_LEAST, 3);
CONSTANT(TENON_COMPARE_LESS, 4);
CONSTANT(TENON_COMPARE_AT_MOST, 5);
CONSTANT(TENON_FABRIC_WAIT_WATCH, (1u << 0));
FIELD(tenon_fabric_wait_desc, struct_size, 0, uint32_t);
FIELD(tenon_fabric_wait_desc, flags, 4, uint32_t);
FIELD(tenon_fabric_wait_desc, rank, 8, uint32_t);
FIELD(tenon_fabric_wait_desc, reserved, 12, uint32_t);
FIELD(tenon_fabric_wait_desc, incarnation, 16, uint64_t);
LEAST_SIZE(tenon_fabric_wait_desc, 24);
FUNCTION(tenon_fabric_fetch_add, tenon_status (tenon_fabric *fabric, uint64_t *word, uint64_t value,
    const tenon_copy_desc *desc, uint64_t *out_before));
FUNCTION(tenon_fabric_swap, tenon_status (tenon_fabric *fabric, uint64_t *word, uint64_t value,
    const tenon_copy_desc *desc, uint64_t *out_before));
FUNCTION(tenon_fabric_compare_swap, tenon_status (tenon_fabric *fabric, uint64_t *word, uint64_t
    expected, uint64_t value, const tenon_copy_desc *desc, uint64_t *out_before));
FUNCTION(tenon_fabric_wait, tenon_status (tenon_fabric *fabric, const uint64_t *word,
    tenon_comparison comparison, uint64_t value, uint64_t timeout_ns, const tenon_fabric_wait_desc
    *desc, uint64_t *out_value));
CONSTANT(TENON_CACHE_MAX_KEY_SIZE, 4096);
CONSTANT(TENON_CACHE_MAX_CHUNKS, (1u << 22));
CONSTANT(TENON_FILE_SOURCE_REQUIRE_VALID, (1u << 0));
CONSTANT(TENON_FILE_SOURCE_REBUILD, (1u << 1));
CONSTANT(TENON_FILE_SOURCE_VERIFY, (1u << 2));
CONSTANT(TENON_FILE_SOURCE_PUBLIC, (1u << 3));
FIELD(tenon_file_source_desc, struct_size, 0, uint32_t);
FIELD(tenon_file_source_desc, flags, 4, uint32_t);
FIELD(tenon_file_source_desc, directory, 8, const char *);
FIELD(tenon_file_source_desc, prefix, 16, const char *);
FIELD(tenon_file_source_desc, suffix, 24, const char *);
FIELD(tenon_file_source_desc, manifest, 32, const char *);
FIELD(tenon_file_source_desc, key, 40, const void *);
FIELD(tenon_file_source_desc, key_size, 48, size_t);
FIELD(tenon_file_source_desc, label, 56, const char *);
FIELD(tenon_file_source_desc, model, 64, const char *);
LEAST_SIZE(tenon_file_source_desc, 72);
FUNCTION(tenon_source_create_file, tenon_status (const tenon_file_source_desc *desc, tenon_source
    **out_source));
TYPE(tenon_cache_state, uint32_t);
CONSTANT(TENON_CACHE_MISSING, 0);
CONSTANT(TENON_CACHE_VALID, 1);
CONSTANT(TENON_CACHE_UNFINISHED, 2);
CONSTANT(TENON_CACHE_OTHER_KEY, 3);
CONSTANT(TENON_CACHE_DAMAGED, 4);
CONSTANT(TENON_CACHE_NEWER_VERSION, 5);
CONSTANT(TENON_CACHE_NAME_TAKEN, 6);
TYPE(tenon_cache_stage, uint32_t);
CONSTANT(TENON_CACHE_STAGE_NONE, 0);
CONSTANT(TENON_CACHE_STAGE_BUILDING, 1);
CONSTANT(TENON_CACHE_STAGE_SEALED, 2);
CONSTANT(TENON_CACHE_STAGE_WARM, 3);
FIELD(tenon_cache_info, struct_size, 0, uint32_t);
FIELD(tenon_cache_info, state, 4, tenon_cache_state);
FIELD(tenon_cache_info, stage, 8, tenon_cache_stage);
FIELD(tenon_cache_info, reserved, 12, uint32_t);
FIELD(tenon_cache_info, chunk_count, 16, uint64_t);
FIELD(tenon_cache_info, served_count, 24, uint64_t);
FIELD(tenon_cache_info, data_size, 32, uint64_t);
FIELD(tenon_cache_info, reason, 40, char[512]);
FIELD(tenon_cache_info, named_count, 552, uint64_t);
LEAST_SIZE(tenon_cache_info, 560);
FUNCTION(tenon_cache_probe, tenon_status (const tenon_file_source_desc *desc, tenon_cache_info
    *out_info));
FUNCTION(tenon_cache_remove, tenon_status (const tenon_file_source_desc *desc));
FUNCTION(tenon_source_get_cache_info, tenon_status (tenon_source *source, tenon_cache_info
    *out_info));
FUNCTION(tenon_source_find, tenon_status (tenon_source *source, const void *name, size_t name_size,
    tenon_chunk *out_chunk));
FUNCTION(tenon_source_store, tenon_status (tenon_source *source, const void *name, size_t name_size,
    const void *data, size_t size, uint64_t alignment, tenon_chunk *out_chunk));
FUNCTION(tenon_source_seal, tenon_status (tenon_source *source));
FUNCTION(tenon_pool_share, tenon_status (tenon_pool *pool, const tenon_file_source_desc *desc,
    uint64_t *out_shared_size));
CONSTANT(TENON_PLAN_MAX_BUFFERS, 16000000);
CONSTANT(TENON_PLAN_DEFAULT_EFFORT, 4000);
CONSTANT(TENON_PLAN_RESULT_OPTIMAL, (1u << 0));
FIELD(tenon_plan_buffer, lower, 0, uint64_t);
FIELD(tenon_plan_buffer, upper, 8, uint64_t);
FIELD(tenon_plan_buffer, size, 16, uint64_t);
FIELD(tenon_plan_buffer, alignment, 24, uint64_t);
LEAST_SIZE(tenon_plan_buffer, 32);
FIELD(tenon_plan_pin, buffer, 0, uint64_t);
FIELD(tenon_plan_pin, offset, 8, uint64_t);
LEAST_SIZE(tenon_plan_pin, 16);
FIELD(tenon_plan_gap, buffer, 0, uint64_t);
FIELD(tenon_plan_gap, lower, 8, uint64_t);
FIELD(tenon_plan_gap, upper, 16, uint64_t);
FIELD(tenon_plan_gap, held_offset, 24, uint64_t);
FIELD(tenon_plan_gap, held_size, 32, uint64_t);
LEAST_SIZE(tenon_plan_gap, 40);
FIELD(tenon_plan_alias, buffer, 0, uint64_t);
FIELD(tenon_plan_alias, parent, 8, uint64_t);
FIELD(tenon_plan_alias, offset, 16, uint64_t);
LEAST_SIZE(tenon_plan_alias, 24);
TYPE(tenon_plan_progress_fn, int32_t (*)(void *user_data, uint64_t size, uint64_t lower_bound));
FIELD(tenon_plan_desc, struct_size, 0, uint32_t);
FIELD(tenon_plan_desc, flags, 4, uint32_t);
FIELD(tenon_plan_desc, buffers, 8, const tenon_plan_buffer *);
FIELD(tenon_plan_desc, buffer_count, 16, size_t);
FIELD(tenon_plan_desc, buffer_stride, 24, size_t);
FIELD(tenon_plan_desc, effort, 32, uint64_t);
FIELD(tenon_plan_desc, seed, 40, uint64_t);
FIELD(tenon_plan_desc, capacity, 48, uint64_t);
FIELD(tenon_plan_desc, time_limit_ns, 56, uint64_t);
FIELD(tenon_plan_desc, pins, 64, const tenon_plan_pin *);
FIELD(tenon_plan_desc, pin_count, 72, size_t);
FIELD(tenon_plan_desc, pin_stride, 80, size_t);
FIELD(tenon_plan_desc, gaps, 88, const tenon_plan_gap *);
FIELD(tenon_plan_desc, gap_count, 96, size_t);
FIELD(tenon_plan_desc, gap_stride, 104, size_t);
FIELD(tenon_plan_desc, aliases, 112, const tenon_plan_alias *);
FIELD(tenon_plan_desc, alias_count, 120, size_t);
FIELD(tenon_plan_desc, alias_stride, 128, size_t);
FIELD(tenon_plan_desc, progress, 136, tenon_plan_progress_fn);
FIELD(tenon_plan_desc, user_data, 144, void *);
FIELD(tenon_plan_desc, max_block, 152, uint64_t);
FIELD(tenon_plan_desc, pin_blocks, 160, const uint32_t *);
FIELD(tenon_plan_desc, out_blocks, 168, uint32_t *);
FIELD(tenon_plan_desc, out_block_sizes, 176, uint64_t *);
LEAST_SIZE(tenon_plan_desc, 184);
FIELD(tenon_plan_result, struct_size, 0, uint32_t);
FIELD(tenon_plan_result, flags, 4, uint32_t);
FIELD(tenon_plan_result, size, 8, uint64_t);
FIELD(tenon_plan_result, lower_bound, 16, uint64_t);
FIELD(tenon_plan_result, block_count, 24, uint64_t);
LEAST_SIZE(tenon_plan_result, 32);
FUNCTION(tenon_plan_solve, tenon_status (const tenon_plan_desc *desc, uint64_t *out_offsets,
    tenon_plan_result *out_result));
TYPE(tenon_planner, struct tenon_planner);
CONSTANT(TENON_PLANNER_MAX_SLOTS, 16000000ull);
FIELD(tenon_slot, id, 0, uint64_t);
FIELD(tenon_slot, offset, 8, uint64_t);
SIZE(tenon_slot, 16);
CONSTANT(TENON_PLANNER_QUICK, (1u << 0));
FIELD(tenon_planner_desc, struct_size, 0, uint32_t);
FIELD(tenon_planner_desc, flags, 4, uint32_t);
FIELD(tenon_planner_desc, alignment, 8, uint64_t);
FIELD(tenon_planner_desc, effort, 16, uint64_t);
FIELD(tenon_planner_desc, seed, 24, uint64_t);
FIELD(tenon_planner_desc, label, 32, const char *);
LEAST_SIZE(tenon_planner_desc, 40);
FUNCTION(tenon_planner_create, tenon_status (tenon_arena *arena, const tenon_planner_desc *desc,
    tenon_planner **out_planner));
FUNCTION(tenon_planner_release, tenon_status (tenon_planner *planner));
FUNCTION(tenon_planner_alloc, tenon_status (tenon_planner *planner, uint64_t size, uint64_t
    alignment, uint32_t flags, tenon_slot *out_slot));
FUNCTION(tenon_planner_free, tenon_status (tenon_planner *planner, const tenon_slot *slot));
FUNCTION(tenon_planner_begin_barrier, tenon_status (tenon_planner *planner));
FUNCTION(tenon_planner_end_barrier, tenon_status (tenon_planner *planner));
FUNCTION(tenon_planner_begin_group, tenon_status (tenon_planner *planner));
FUNCTION(tenon_planner_end_group, tenon_status (tenon_planner *planner));
FUNCTION(tenon_planner_compute, tenon_status (tenon_planner *planner));
FUNCTION(tenon_planner_apply, tenon_status (tenon_planner *planner));
FUNCTION(tenon_planner_get_offset, tenon_status (tenon_planner *planner, const tenon_slot *slot,
    uint64_t *out_offset));
FUNCTION(tenon_planner_resolve, tenon_status (tenon_planner *planner, const tenon_slot *slot,
    tenon_chunk *out_chunk));
TYPE(tenon_attachment, uint64_t);
FUNCTION(tenon_planner_attach_pointer, tenon_status (tenon_planner *planner, const tenon_slot *slot,
    void **pointer, tenon_attachment *out_attachment));
TYPE(tenon_planner_bind_fn, void (*)(void *user_data, const tenon_chunk *chunk));
FUNCTION(tenon_planner_attach_callback, tenon_status (tenon_planner *planner, const tenon_slot
    *slot, tenon_planner_bind_fn callback, void *user_data, tenon_destroy_fn destroy,
    tenon_attachment *out_attachment));
FUNCTION(tenon_planner_detach, tenon_status (tenon_planner *planner, tenon_attachment attachment));
FUNCTION(tenon_planner_reset, tenon_status (tenon_planner *planner));
TYPE(tenon_planner_stage, uint32_t);
CONSTANT(TENON_PLANNER_STAGE_RECORDING, 0);
CONSTANT(TENON_PLANNER_STAGE_COMPUTED, 1);
CONSTANT(TENON_PLANNER_STAGE_APPLIED, 2);
FIELD(tenon_planner_stats, struct_size, 0, uint32_t);
FIELD(tenon_planner_stats, stage, 4, tenon_planner_stage);
FIELD(tenon_planner_stats, size, 8, uint64_t);
FIELD(tenon_planner_stats, alignment, 16, uint64_t);
FIELD(tenon_planner_stats, lower_bound, 24, uint64_t);
FIELD(tenon_planner_stats, live_bytes, 32, uint64_t);
FIELD(tenon_planner_stats, live_count, 40, uint64_t);
FIELD(tenon_planner_stats, slot_count, 48, uint64_t);
FIELD(tenon_planner_stats, attachment_count, 56, uint64_t);
FIELD(tenon_planner_stats, block_count, 64, uint64_t);
LEAST_SIZE(tenon_planner_stats, 72);
FUNCTION(tenon_planner_get_stats, tenon_status (tenon_planner *planner, tenon_planner_stats
    *out_stats));
CONSTANT(TENON_POOL_SLEEP_DISCARD, (1u << 0));
FIELD(tenon_pool_sleep_desc, struct_size, 0, uint32_t);
FIELD(tenon_pool_sleep_desc, flags, 4, uint32_t);
FIELD(tenon_pool_sleep_desc, save_to, 8, tenon_pool *);
LEAST_SIZE(tenon_pool_sleep_desc, 16);
FUNCTION(tenon_pool_sleep, tenon_status (tenon_pool *pool, const tenon_pool_sleep_desc *desc));
FUNCTION(tenon_pool_wake, tenon_status (tenon_pool *pool));
FIELD(tenon_pool_sleep_info, struct_size, 0, uint32_t);
FIELD(tenon_pool_sleep_info, is_asleep, 4, uint32_t);
FIELD(tenon_pool_sleep_info, saved_bytes, 8, uint64_t);
LEAST_SIZE(tenon_pool_sleep_info, 16);
FUNCTION(tenon_pool_get_sleep_info, tenon_status (tenon_pool *pool, tenon_pool_sleep_info
    *out_info));
CONSTANT(TENON_MAX_TAGS, 65535);
CONSTANT(TENON_MAX_TAG_LENGTH, 127);
FUNCTION(tenon_tag_get, tenon_status (const char *name, uint32_t *out_tag));
FIELD(tenon_tag_stats, name, 0, const char *);
FIELD(tenon_tag_stats, tag, 8, uint32_t);
FIELD(tenon_tag_stats, reserved, 12, uint32_t);
FIELD(tenon_tag_stats, live_bytes, 16, uint64_t);
FIELD(tenon_tag_stats, peak_live_bytes, 24, uint64_t);
FIELD(tenon_tag_stats, live_count, 32, uint64_t);
SIZE(tenon_tag_stats, 40);
FUNCTION(tenon_pool_list_tags, tenon_status (tenon_pool *pool, tenon_tag_stats *out_tags, size_t
    capacity, size_t *out_count));
CONSTANT(TENON_LIVE_CHUNK_LENT, (1u << 0));
FIELD(tenon_live_chunk, chunk, 0, tenon_chunk);
FIELD(tenon_live_chunk, tag_name, 24, const char *);
FIELD(tenon_live_chunk, tag, 32, uint32_t);
FIELD(tenon_live_chunk, flags, 36, uint32_t);
SIZE(tenon_live_chunk, 40);
TYPE(tenon_pool_walk_fn, int32_t (*)(void *user_data, const tenon_live_chunk *live));
FUNCTION(tenon_pool_walk, tenon_status (tenon_pool *pool, tenon_pool_walk_fn callback, void
    *user_data));
FUNCTION(tenon_pool_dump, tenon_status (tenon_pool *pool, const char *path));
CONSTANT(TENON_REJOIN_REPLACE, (1u << 0));
CONSTANT(TENON_REJOIN_KEEP_ADDRESSES, (1u << 1));
FUNCTION(tenon_fabric_get_incarnation, tenon_status (tenon_fabric *fabric, uint32_t rank, uint64_t
    *out_incarnation));
FUNCTION(tenon_fabric_announce, tenon_status (tenon_fabric *fabric, const char *directory, uint32_t
    flags));
FUNCTION(tenon_fabric_export_announcement, tenon_status (tenon_fabric *fabric, void *out_bytes,
    size_t capacity, size_t *out_count));
FIELD(tenon_admit_desc, struct_size, 0, uint32_t);
FIELD(tenon_admit_desc, flags, 4, uint32_t);
FIELD(tenon_admit_desc, directory, 8, const char *);
FIELD(tenon_admit_desc, ranks, 16, const uint32_t *);
FIELD(tenon_admit_desc, rank_count, 24, size_t);
FIELD(tenon_admit_desc, announcement, 32, const void *);
FIELD(tenon_admit_desc, announcement_size, 40, size_t);
FIELD(tenon_admit_desc, timeout_ns, 48, uint64_t);
LEAST_SIZE(tenon_admit_desc, 56);
FUNCTION(tenon_fabric_admit, tenon_status (tenon_fabric *fabric, const tenon_admit_desc *desc));
TYPE(tenon_table, struct tenon_table);
CONSTANT(TENON_TABLE_VERIFY, (1u << 0));
CONSTANT(TENON_TABLE_BY_KEY, (1u << 1));
CONSTANT(TENON_TABLE_ACROSS_PROCESSES, (1u << 2));
FIELD(tenon_table_desc, struct_size, 0, uint32_t);
FIELD(tenon_table_desc, flags, 4, uint32_t);
FIELD(tenon_table_desc, digest, 8, const tenon_digest *);
FIELD(tenon_table_desc, key, 16, uint64_t);
FIELD(tenon_table_desc, queue, 24, tenon_queue *);
FIELD(tenon_table_desc, label, 32, const char *);
FIELD(tenon_table_desc, timeout_ns, 40, uint64_t);
LEAST_SIZE(tenon_table_desc, 48);
FUNCTION(tenon_table_acquire, tenon_status (tenon_device *device, const void *data, size_t size,
    const tenon_table_desc *desc, tenon_table **out_table));
FUNCTION(tenon_table_find, tenon_status (tenon_device *device, const tenon_digest *digest, size_t
    size, tenon_table **out_table));
FUNCTION(tenon_table_find_by_key, tenon_status (tenon_device *device, uint64_t key, size_t size,
    tenon_table **out_table));
FIELD(tenon_table_info, struct_size, 0, uint32_t);
FIELD(tenon_table_info, reserved, 4, uint32_t);
FIELD(tenon_table_info, pointer, 8, const void *);
FIELD(tenon_table_info, size, 16, uint64_t);
FIELD(tenon_table_info, digest, 24, tenon_digest);
LEAST_SIZE(tenon_table_info, 40);
FUNCTION(tenon_table_get_info, tenon_status (tenon_table *table, tenon_table_info *out_info));
FUNCTION(tenon_table_release, tenon_status (tenon_table *table));
FIELD(tenon_table_stats, struct_size, 0, uint32_t);
FIELD(tenon_table_stats, reserved, 4, uint32_t);
FIELD(tenon_table_stats, hit_count, 8, uint64_t);
FIELD(tenon_table_stats, upload_count, 16, uint64_t);
FIELD(tenon_table_stats, uploaded_bytes, 24, uint64_t);
FIELD(tenon_table_stats, table_count, 32, uint64_t);
FIELD(tenon_table_stats, resident_bytes, 40, uint64_t);
FIELD(tenon_table_stats, saved_bytes, 48, uint64_t);
LEAST_SIZE(tenon_table_stats, 56);
FUNCTION(tenon_table_get_stats, tenon_status (tenon_device *device, tenon_table_stats *out_stats));
