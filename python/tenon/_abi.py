"""The C ABI, under its C names. A function that returns a status raises instead."""

# Generated from include/tenon by `make headers`. Do not edit.
# fmt: off

import ctypes as c

from ._library import Sized, checked, unchecked

# tenon/base.h

TENON_OK = 0
TENON_ERR_INVALID_ARGUMENT = 1
TENON_ERR_INVALID_HANDLE = 2
TENON_ERR_INVALID_STATE = 3
TENON_ERR_OUT_OF_HOST_MEMORY = 4
TENON_ERR_OUT_OF_DEVICE_MEMORY = 5
TENON_ERR_OUT_OF_SPACE = 6
TENON_ERR_LIMIT_EXCEEDED = 7
TENON_ERR_BUFFER_TOO_SMALL = 8
TENON_ERR_NOT_FOUND = 9
TENON_ERR_ALREADY_EXISTS = 10
TENON_ERR_PERMISSION_DENIED = 11
TENON_ERR_MISMATCH = 12
TENON_ERR_CORRUPT = 13
TENON_ERR_UNSUPPORTED = 14
TENON_ERR_SYSTEM = 15
TENON_ERR_INTERNAL = 16
TENON_ERR_DOES_NOT_FIT = 17
TENON_ERR_BUDGET_EXHAUSTED = 18
TENON_ERR_TIMEOUT = 19
TENON_ERR_PEER_LOST = 20
TENON_ERR_BUSY = 21
TENON_ERR_DEVICE = 22
TENON_ERR_DEVICE_LOST = 23
TENON_ERR_OUTCOME_UNKNOWN = 24
TENON_WAIT_FOREVER = 18446744073709551615
TENON_MAX_LABEL_LENGTH = 127
tenon_destroy_fn = c.CFUNCTYPE(None, c.c_void_p)
TENON_LOG_ERROR = 1
TENON_LOG_WARNING = 2
tenon_log_fn = c.CFUNCTYPE(None, c.c_void_p, c.c_uint32, c.c_char_p)

class tenon_handle_info(c.Structure):
    _fields_ = (
        ("handle", c.c_void_p),
        ("kind", c.c_char * 24),
        ("label", c.c_char * 128),
    )

tenon_version_string = unchecked("tenon_version_string", c.c_char_p)
tenon_status_name = unchecked("tenon_status_name", c.c_char_p, c.c_int32)
tenon_last_error_message = unchecked("tenon_last_error_message", c.c_char_p)
tenon_last_error_native = unchecked("tenon_last_error_native", c.c_int32)

class tenon_error_info(c.Structure):
    _fields_ = (
        ("native", c.c_int32),
        ("message", c.c_char * 1024),
    )

tenon_call = checked(
    "tenon_call",
    c.c_void_p,
    c.POINTER(c.c_uint64),
    c.c_size_t,
    c.POINTER(tenon_error_info),
)
tenon_set_log_callback = checked(
    "tenon_set_log_callback",
    tenon_log_fn,
    c.c_void_p,
    tenon_destroy_fn,
)
tenon_list_handles = checked(
    "tenon_list_handles",
    c.POINTER(tenon_handle_info),
    c.c_size_t,
    c.POINTER(c.c_size_t),
)

# tenon/dtype.h

class tenon_dtype(c.Structure):
    _fields_ = (
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
    )

TENON_DTYPE_INT = 0
TENON_DTYPE_UINT = 1
TENON_DTYPE_FLOAT = 2
TENON_DTYPE_BFLOAT = 4
TENON_DTYPE_COMPLEX = 5
TENON_DTYPE_BOOL = 6

# tenon/guid.h

class tenon_guid(c.Structure):
    _fields_ = (
        ("words", c.c_uint32 * 4),
    )

TENON_GUID_BRACED = 0
TENON_GUID_SHORT = 1
TENON_GUID_UUID = 2
TENON_GUID_DIGITS = 3
TENON_GUID_TEXT_SIZE = 39
tenon_guid_generate = checked("tenon_guid_generate", c.POINTER(tenon_guid))
tenon_guid_parse = checked("tenon_guid_parse", c.c_char_p, c.POINTER(tenon_guid))
tenon_guid_format = checked(
    "tenon_guid_format",
    c.POINTER(tenon_guid),
    c.c_uint32,
    c.c_char_p,
    c.c_size_t,
)

# tenon/region.h

TENON_REGION_MAX_RANK = 8
TENON_REGION_MAX_NAME_LENGTH = 247
TENON_REGION_PERSISTENT = 1 << 0
TENON_REGION_UNLINK_ON_CLOSE = 1 << 1
TENON_REGION_SPARSE = 1 << 2
TENON_REGION_PREFAULT = 1 << 3
TENON_REGION_UNPUBLISHED = 1 << 4
TENON_REGION_CREATE_OR_OPEN = 1 << 5
TENON_REGION_READ_ONLY = 1 << 6
TENON_REGION_RELAXED = 1 << 7
TENON_REGION_ANY_OWNER = 1 << 8
TENON_REGION_NAMELESS = 1 << 9
TENON_REGION_FROM_OS_HANDLE = 1 << 10
TENON_REGION_BUNDLE = 1 << 11

class tenon_region_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("name", c.c_char_p),
        ("guid", tenon_guid),
        ("dtype", tenon_dtype),
        ("rank", c.c_uint32),
        ("shape", c.POINTER(c.c_uint64)),
        ("record_size", c.c_uint64),
        ("timeout_ns", c.c_uint64),
        ("mode", c.c_uint32),
        ("reserved", c.c_uint32),
        ("os_handle", c.c_int64),
    )

tenon_region_create = checked(
    "tenon_region_create",
    c.POINTER(tenon_region_desc),
    c.POINTER(c.c_void_p),
)
tenon_region_open = checked(
    "tenon_region_open",
    c.POINTER(tenon_region_desc),
    c.POINTER(c.c_void_p),
)
tenon_region_export = checked("tenon_region_export", c.c_void_p, c.c_uint32, c.POINTER(c.c_int64))
tenon_region_publish = checked("tenon_region_publish", c.c_void_p)
tenon_region_release = checked("tenon_region_release", c.c_void_p)

class tenon_region_info(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("data", c.c_void_p),
        ("size", c.c_uint64),
        ("file_size", c.c_uint64),
        ("element_size", c.c_uint64),
        ("dtype", tenon_dtype),
        ("rank", c.c_uint32),
        ("shape", c.c_uint64 * 8),
        ("strides", c.c_uint64 * 8),
        ("guid", tenon_guid),
        ("is_creator", c.c_uint32),
        ("is_foreign", c.c_uint32),
        ("name", c.c_char * 256),
    )

tenon_region_get_info = checked("tenon_region_get_info", c.c_void_p, c.POINTER(tenon_region_info))

class tenon_sweep_report(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("removed_count", c.c_uint64),
        ("removed_bytes", c.c_uint64),
        ("held_count", c.c_uint64),
        ("persistent_count", c.c_uint64),
        ("skipped_count", c.c_uint64),
    )

tenon_region_sweep = checked("tenon_region_sweep", c.POINTER(tenon_sweep_report))
tenon_region_remove = checked("tenon_region_remove", c.c_char_p)

class tenon_region_source_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("offset", c.c_uint64),
        ("size", c.c_uint64),
        ("label", c.c_char_p),
    )

tenon_source_create_region = checked(
    "tenon_source_create_region",
    c.c_void_p,
    c.POINTER(tenon_region_source_desc),
    c.POINTER(c.c_void_p),
)

# tenon/wait.h

TENON_REGION_MAX_SEATS = 256
TENON_WAIT_POLL = 1 << 0
TENON_WAIT_WATCH = 1 << 1
TENON_WAIT_UNTIL_EQUAL = 1 << 2

class tenon_wait_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("seat", c.c_uint32),
    )

tenon_region_wait = checked(
    "tenon_region_wait",
    c.c_void_p,
    c.c_uint64,
    c.c_uint32,
    c.c_uint64,
    c.POINTER(tenon_wait_desc),
    c.POINTER(c.c_uint32),
)
tenon_region_notify = checked("tenon_region_notify", c.c_void_p, c.c_uint64)
tenon_region_store = checked("tenon_region_store", c.c_void_p, c.c_uint64, c.c_uint32)
tenon_region_add = checked(
    "tenon_region_add",
    c.c_void_p,
    c.c_uint64,
    c.c_uint32,
    c.POINTER(c.c_uint32),
)
tenon_region_load = checked("tenon_region_load", c.c_void_p, c.c_uint64, c.POINTER(c.c_uint32))
tenon_region_take_seat = checked(
    "tenon_region_take_seat",
    c.c_void_p,
    c.c_uint32,
    c.c_uint64,
    c.POINTER(c.c_void_p),
)
tenon_seat_release = checked("tenon_seat_release", c.c_void_p)
TENON_PEER_AWAITED = 0
TENON_PEER_PRESENT = 1
TENON_PEER_LEFT = 2
TENON_PEER_DIED = 3
TENON_PEER_UNKNOWN = 4
tenon_region_get_seat_state = checked(
    "tenon_region_get_seat_state",
    c.c_void_p,
    c.c_uint32,
    c.POINTER(c.c_uint32),
)
tenon_region_reset_seat = checked("tenon_region_reset_seat", c.c_void_p, c.c_uint32)

# tenon/layout.h

TENON_LAYOUT_NO_SHAPE = 1 << 0
TENON_LAYOUT_BUNDLE = 1 << 1
TENON_ANY_EXTENT = 18446744073709551615

class tenon_layout(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("dtype", tenon_dtype),
        ("rank", c.c_uint32),
        ("record_size", c.c_uint64),
        ("record_id", c.c_uint64),
        ("shape", c.c_uint64 * 8),
    )

# tenon/channel.h

TENON_CHANNEL_MAX_LANES = 1024
TENON_CHANNEL_MAX_DEPTH = 1 << 20
TENON_CHANNEL_MAX_SLOT_SIZE = 1 << 40

class tenon_channel_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("name", c.c_char_p),
        ("slot_size", c.c_uint64),
        ("lane_count", c.c_uint32),
        ("depth", c.c_uint32),
        ("mode", c.c_uint32),
        ("reserved", c.c_uint32),
        ("max_message_size", c.c_uint64),
    )

tenon_channel_create = checked(
    "tenon_channel_create",
    c.POINTER(tenon_channel_desc),
    c.POINTER(c.c_void_p),
)
tenon_channel_open = checked(
    "tenon_channel_open",
    c.c_char_p,
    c.c_uint32,
    c.c_uint64,
    c.POINTER(c.c_void_p),
)
tenon_channel_export = checked("tenon_channel_export", c.c_void_p, c.c_uint32, c.POINTER(c.c_int64))
tenon_channel_import = checked("tenon_channel_import", c.c_int64, c.c_uint32, c.POINTER(c.c_void_p))

class tenon_channel_info(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("consumer_state", c.c_uint32),
        ("slot_size", c.c_uint64),
        ("lane_count", c.c_uint32),
        ("depth", c.c_uint32),
        ("name", c.c_char * 256),
        ("max_message_size", c.c_uint64),
    )

tenon_channel_get_info = checked(
    "tenon_channel_get_info",
    c.c_void_p,
    c.POINTER(tenon_channel_info),
)

class tenon_lane_info(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("producer_state", c.c_uint32),
        ("committed_count", c.c_uint64),
        ("finished_count", c.c_uint64),
        ("died_count", c.c_uint64),
    )

tenon_channel_get_lane_info = checked(
    "tenon_channel_get_lane_info",
    c.c_void_p,
    c.c_uint32,
    c.POINTER(tenon_lane_info),
)
tenon_channel_release = checked("tenon_channel_release", c.c_void_p)
TENON_ANY_LANE = 4294967295
tenon_producer_create = checked(
    "tenon_producer_create",
    c.c_void_p,
    c.c_uint32,
    c.c_uint32,
    c.c_uint64,
    c.POINTER(c.c_void_p),
)
TENON_CONSUMER_REPORT_CLOSES = 1 << 0
tenon_consumer_create = checked(
    "tenon_consumer_create",
    c.c_void_p,
    c.c_uint32,
    c.c_uint64,
    c.POINTER(c.c_void_p),
)

# tenon/message.h

TENON_MESSAGE_CLOSED = 1 << 0

class tenon_message(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("size", c.c_uint64),
        ("sequence", c.c_uint64),
        ("lane", c.c_uint32),
        ("flags", c.c_uint32),
    )

# tenon/producer.h

tenon_producer_get_lane = checked("tenon_producer_get_lane", c.c_void_p, c.POINTER(c.c_uint32))
tenon_producer_acquire = checked(
    "tenon_producer_acquire",
    c.c_void_p,
    c.c_uint64,
    c.POINTER(tenon_message),
)
tenon_producer_acquire_size = checked(
    "tenon_producer_acquire_size",
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.POINTER(tenon_message),
)
tenon_producer_commit = checked("tenon_producer_commit", c.c_void_p, c.c_uint64)
tenon_producer_commit_as = checked(
    "tenon_producer_commit_as",
    c.c_void_p,
    c.c_uint64,
    c.POINTER(tenon_layout),
)
tenon_producer_flush = checked("tenon_producer_flush", c.c_void_p, c.c_uint64)
tenon_producer_cancel = checked("tenon_producer_cancel", c.c_void_p)
tenon_producer_release = checked("tenon_producer_release", c.c_void_p)

# tenon/consumer.h

tenon_consumer_receive = checked(
    "tenon_consumer_receive",
    c.c_void_p,
    c.c_uint64,
    c.POINTER(tenon_message),
)
tenon_consumer_get_layout = checked(
    "tenon_consumer_get_layout",
    c.c_void_p,
    c.POINTER(tenon_message),
    c.POINTER(tenon_layout),
    c.POINTER(tenon_layout),
)
tenon_consumer_put_back = checked("tenon_consumer_put_back", c.c_void_p, c.POINTER(tenon_message))
tenon_consumer_finish = checked("tenon_consumer_finish", c.c_void_p, c.POINTER(tenon_message))
tenon_consumer_release = checked("tenon_consumer_release", c.c_void_p)

# tenon/latest.h

TENON_LATEST_MAX_CAPACITY = 1 << 40

class tenon_latest_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("name", c.c_char_p),
        ("capacity", c.c_uint64),
        ("mode", c.c_uint32),
        ("reserved", c.c_uint32),
    )

tenon_latest_create = checked(
    "tenon_latest_create",
    c.POINTER(tenon_latest_desc),
    c.POINTER(c.c_void_p),
)
tenon_latest_open = checked(
    "tenon_latest_open",
    c.c_char_p,
    c.c_uint32,
    c.c_uint64,
    c.POINTER(c.c_void_p),
)
tenon_latest_export = checked("tenon_latest_export", c.c_void_p, c.c_uint32, c.POINTER(c.c_int64))
tenon_latest_import = checked("tenon_latest_import", c.c_int64, c.c_uint32, c.POINTER(c.c_void_p))

class tenon_latest_info(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("writer_state", c.c_uint32),
        ("capacity", c.c_uint64),
        ("version", c.c_uint64),
        ("name", c.c_char * 256),
    )

tenon_latest_get_info = checked("tenon_latest_get_info", c.c_void_p, c.POINTER(tenon_latest_info))

class tenon_latest_value(c.Structure):
    _fields_ = (
        ("version", c.c_uint64),
        ("size", c.c_uint64),
    )

tenon_latest_read = checked(
    "tenon_latest_read",
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.c_void_p,
    c.c_size_t,
    c.POINTER(tenon_latest_value),
)
tenon_latest_read_as = checked(
    "tenon_latest_read_as",
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.POINTER(tenon_layout),
    c.c_void_p,
    c.c_size_t,
    c.POINTER(tenon_latest_value),
    c.POINTER(tenon_layout),
)
tenon_latest_wait = checked(
    "tenon_latest_wait",
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.POINTER(c.c_uint64),
)
tenon_latest_release = checked("tenon_latest_release", c.c_void_p)
tenon_latest_writer_create = checked(
    "tenon_latest_writer_create",
    c.c_void_p,
    c.c_uint32,
    c.c_uint64,
    c.POINTER(c.c_void_p),
)
tenon_latest_writer_publish = checked(
    "tenon_latest_writer_publish",
    c.c_void_p,
    c.c_void_p,
    c.c_size_t,
    c.POINTER(c.c_uint64),
)
tenon_latest_writer_publish_as = checked(
    "tenon_latest_writer_publish_as",
    c.c_void_p,
    c.c_void_p,
    c.c_size_t,
    c.POINTER(tenon_layout),
    c.POINTER(c.c_uint64),
)
tenon_latest_writer_get_capacity = checked(
    "tenon_latest_writer_get_capacity",
    c.c_void_p,
    c.POINTER(c.c_uint64),
)
tenon_latest_writer_acquire = checked(
    "tenon_latest_writer_acquire",
    c.c_void_p,
    c.POINTER(c.c_void_p),
)
tenon_latest_writer_commit = checked(
    "tenon_latest_writer_commit",
    c.c_void_p,
    c.c_uint64,
    c.POINTER(c.c_uint64),
)
tenon_latest_writer_commit_as = checked(
    "tenon_latest_writer_commit_as",
    c.c_void_p,
    c.c_uint64,
    c.POINTER(tenon_layout),
    c.POINTER(c.c_uint64),
)
tenon_latest_writer_cancel = checked("tenon_latest_writer_cancel", c.c_void_p)
tenon_latest_writer_release = checked("tenon_latest_writer_release", c.c_void_p)

# tenon/event_loop.h

TENON_OS_HANDLE_SOCKET = 1 << 0
tenon_consumer_get_os_handle = checked(
    "tenon_consumer_get_os_handle",
    c.c_void_p,
    c.c_uint32,
    c.POINTER(c.c_int64),
)
tenon_latest_get_os_handle = checked(
    "tenon_latest_get_os_handle",
    c.c_void_p,
    c.c_uint32,
    c.POINTER(c.c_int64),
)

# tenon/plan.h

TENON_PLAN_MAX_BUFFERS = 16000000
TENON_PLAN_DEFAULT_EFFORT = 4000
TENON_PLAN_RESULT_OPTIMAL = 1 << 0

class tenon_plan_buffer(c.Structure):
    _fields_ = (
        ("lower", c.c_uint64),
        ("upper", c.c_uint64),
        ("size", c.c_uint64),
        ("alignment", c.c_uint64),
    )

class tenon_plan_pin(c.Structure):
    _fields_ = (
        ("buffer", c.c_uint64),
        ("offset", c.c_uint64),
    )

class tenon_plan_gap(c.Structure):
    _fields_ = (
        ("buffer", c.c_uint64),
        ("lower", c.c_uint64),
        ("upper", c.c_uint64),
        ("held_offset", c.c_uint64),
        ("held_size", c.c_uint64),
    )

class tenon_plan_alias(c.Structure):
    _fields_ = (
        ("buffer", c.c_uint64),
        ("parent", c.c_uint64),
        ("offset", c.c_uint64),
    )

tenon_plan_progress_fn = c.CFUNCTYPE(c.c_int32, c.c_void_p, c.c_uint64, c.c_uint64)

class tenon_plan_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("buffers", c.POINTER(tenon_plan_buffer)),
        ("buffer_count", c.c_size_t),
        ("buffer_stride", c.c_size_t),
        ("effort", c.c_uint64),
        ("seed", c.c_uint64),
        ("capacity", c.c_uint64),
        ("time_limit_ns", c.c_uint64),
        ("pins", c.POINTER(tenon_plan_pin)),
        ("pin_count", c.c_size_t),
        ("pin_stride", c.c_size_t),
        ("gaps", c.POINTER(tenon_plan_gap)),
        ("gap_count", c.c_size_t),
        ("gap_stride", c.c_size_t),
        ("aliases", c.POINTER(tenon_plan_alias)),
        ("alias_count", c.c_size_t),
        ("alias_stride", c.c_size_t),
        ("progress", tenon_plan_progress_fn),
        ("user_data", c.c_void_p),
        ("max_block", c.c_uint64),
        ("pin_blocks", c.POINTER(c.c_uint32)),
        ("out_blocks", c.POINTER(c.c_uint32)),
        ("out_block_sizes", c.POINTER(c.c_uint64)),
    )

class tenon_plan_result(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("size", c.c_uint64),
        ("lower_bound", c.c_uint64),
        ("block_count", c.c_uint64),
    )

tenon_plan_solve = checked(
    "tenon_plan_solve",
    c.POINTER(tenon_plan_desc),
    c.POINTER(c.c_uint64),
    c.POINTER(tenon_plan_result),
)

# tenon/device.h

class tenon_host_device_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("limit", c.c_uint64),
        ("label", c.c_char_p),
    )

tenon_device_create_host = checked(
    "tenon_device_create_host",
    c.POINTER(tenon_host_device_desc),
    c.POINTER(c.c_void_p),
)
tenon_device_count_cuda = checked("tenon_device_count_cuda", c.POINTER(c.c_uint32))
tenon_device_open_cuda = checked("tenon_device_open_cuda", c.c_uint32, c.POINTER(c.c_void_p))
tenon_device_open_cuda_by_uuid = checked(
    "tenon_device_open_cuda_by_uuid",
    c.POINTER(c.c_uint8),
    c.POINTER(c.c_void_p),
)
tenon_device_wrap_cuda = checked(
    "tenon_device_wrap_cuda",
    c.c_uint64,
    c.c_void_p,
    tenon_destroy_fn,
    c.POINTER(c.c_void_p),
)
tenon_device_release = checked("tenon_device_release", c.c_void_p)
TENON_DEVICE_KIND_HOST = 0
TENON_DEVICE_KIND_CUDA = 1

class tenon_device_info(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("kind", c.c_uint32),
        ("device_id", c.c_uint64),
        ("total_bytes", c.c_uint64),
        ("free_bytes", c.c_uint64),
        ("cuda_context", c.c_uint64),
        ("ordinal", c.c_uint32),
        ("reserved", c.c_uint32),
        ("uuid", c.c_uint8 * 16),
        ("name", c.c_char * 256),
        ("eviction_count", c.c_uint64),
        ("evicted_bytes", c.c_uint64),
        ("saved_bytes", c.c_uint64),
    )

tenon_device_get_info = checked("tenon_device_get_info", c.c_void_p, c.POINTER(tenon_device_info))
TENON_CONTEXT_MAX_DEVICES = 64
TENON_CONTEXT_WAIT_LISTS_ONLY = 1 << 0
TENON_CONTEXT_NO_EVICTION = 1 << 1
TENON_CONTEXT_NO_CAPTURE = 1 << 2

class tenon_context_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("label", c.c_char_p),
    )

tenon_context_create = checked(
    "tenon_context_create",
    c.POINTER(c.c_void_p),
    c.c_size_t,
    c.POINTER(tenon_context_desc),
    c.POINTER(c.c_void_p),
)
tenon_context_get_device = checked(
    "tenon_context_get_device",
    c.c_void_p,
    c.c_uint32,
    c.POINTER(c.c_void_p),
)
tenon_context_release = checked("tenon_context_release", c.c_void_p)

# tenon/queue.h

TENON_COMMAND_BLOCKING = 1 << 0
TENON_COMMAND_MAX_WAITS = 65536

class tenon_command_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("wait_list", c.POINTER(c.c_void_p)),
        ("wait_count", c.c_size_t),
    )

class tenon_queue_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("user_data", c.c_void_p),
        ("destroy", tenon_destroy_fn),
        ("label", c.c_char_p),
    )

tenon_queue_create = checked(
    "tenon_queue_create",
    c.c_void_p,
    c.c_void_p,
    c.POINTER(tenon_queue_desc),
    c.POINTER(c.c_void_p),
)
tenon_queue_wrap_cuda = checked(
    "tenon_queue_wrap_cuda",
    c.c_void_p,
    c.c_void_p,
    c.c_uint64,
    c.POINTER(tenon_queue_desc),
    c.POINTER(c.c_void_p),
)
tenon_queue_release = checked("tenon_queue_release", c.c_void_p)

class tenon_queue_info(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("device_index", c.c_uint32),
        ("device_id", c.c_uint64),
        ("cuda_stream", c.c_uint64),
    )

tenon_queue_get_info = checked("tenon_queue_get_info", c.c_void_p, c.POINTER(tenon_queue_info))
tenon_queue_finish = checked("tenon_queue_finish", c.c_void_p)
tenon_queue_mark = checked(
    "tenon_queue_mark",
    c.c_void_p,
    c.POINTER(tenon_command_desc),
    c.POINTER(c.c_void_p),
)
tenon_event_wrap_cuda = checked(
    "tenon_event_wrap_cuda",
    c.c_void_p,
    c.c_uint64,
    c.c_void_p,
    tenon_destroy_fn,
    c.POINTER(c.c_void_p),
)
tenon_event_release = checked("tenon_event_release", c.c_void_p)
tenon_event_query = checked("tenon_event_query", c.c_void_p, c.POINTER(c.c_uint32))
tenon_event_wait = checked("tenon_event_wait", c.c_void_p, c.c_uint64)

class tenon_event_info(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("device_id", c.c_uint64),
        ("cuda_event", c.c_uint64),
    )

tenon_event_get_info = checked("tenon_event_get_info", c.c_void_p, c.POINTER(tenon_event_info))

# tenon/fabric.h

TENON_FABRIC_MAX_RANKS = 65536
TENON_FABRIC_GRANULE = 1 << 21
TENON_FABRIC_MAX_EXTRA_CONTEXT = 65536
TENON_SEGMENT_HOST = 0
TENON_SEGMENT_DEVICE = 1
TENON_FABRIC_ROLE_PEER = 0
TENON_FABRIC_ROLE_SENDER = 1
TENON_FABRIC_ROLE_RECEIVER = 2
TENON_FABRIC_NETWORK_ONLY = 1 << 0
TENON_FABRIC_OTHER_USERS = 1 << 1

class tenon_fabric_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("rank", c.c_uint32),
        ("rank_count", c.c_uint32),
        ("role", c.c_uint32),
        ("reserved", c.c_uint32),
        ("device", c.c_void_p),
        ("host_window_size", c.c_uint64),
        ("device_window_size", c.c_uint64),
        ("name", c.c_char_p),
        ("listen_address", c.c_char_p),
        ("provider", c.c_char_p),
        ("socket_directory", c.c_char_p),
        ("label", c.c_char_p),
    )

tenon_fabric_create = checked(
    "tenon_fabric_create",
    c.POINTER(tenon_fabric_desc),
    c.POINTER(c.c_void_p),
)
tenon_fabric_release = checked("tenon_fabric_release", c.c_void_p)
tenon_fabric_reserve = checked("tenon_fabric_reserve", c.c_void_p, c.c_void_p)
tenon_fabric_unreserve = checked("tenon_fabric_unreserve", c.c_void_p)

class tenon_fabric_record(c.Structure):
    _fields_ = (
        ("rank", c.c_uint32),
        ("rank_count", c.c_uint32),
        ("role", c.c_uint32),
        ("extra_context_size", c.c_uint32),
        ("host_base", c.c_uint64),
        ("host_stride", c.c_uint64),
        ("device_base", c.c_uint64),
        ("device_stride", c.c_uint64),
        ("reserved", c.c_uint64 * 2),
    )

class tenon_fabric_info(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("rank", c.c_uint32),
        ("rank_count", c.c_uint32),
        ("role", c.c_uint32),
        ("host_base", c.c_void_p),
        ("host_stride", c.c_uint64),
        ("device_base", c.c_void_p),
        ("device_stride", c.c_uint64),
        ("record_address", c.POINTER(tenon_fabric_record)),
        ("extra_context_size", c.c_uint32),
        ("listen_port", c.c_uint32),
        ("slice_count", c.c_uint32),
        ("imported_rank_count", c.c_uint32),
        ("imported_slice_count", c.c_uint32),
        ("mapped_slice_count", c.c_uint32),
        ("direct_connection_count", c.c_uint32),
        ("network_connection_count", c.c_uint32),
    )

tenon_fabric_get_info = checked("tenon_fabric_get_info", c.c_void_p, c.POINTER(tenon_fabric_info))
tenon_fabric_get_window = checked(
    "tenon_fabric_get_window",
    c.c_void_p,
    c.c_uint32,
    c.c_uint32,
    c.POINTER(c.c_void_p),
)
TENON_LOCATION_MAPPED = 1 << 0
TENON_LOCATION_CUDA = 1 << 1
TENON_LOCATION_REGISTERED = 1 << 2
TENON_LOCATION_FREED = 1 << 3
TENON_LOCATION_RESTARTED = 1 << 4

class tenon_fabric_location(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("rank", c.c_uint32),
        ("segment", c.c_uint32),
        ("offset", c.c_uint64),
        ("slice_address", c.c_void_p),
        ("slice_size", c.c_uint64),
    )

tenon_fabric_locate = checked(
    "tenon_fabric_locate",
    c.c_void_p,
    c.c_void_p,
    c.POINTER(tenon_fabric_location),
)
tenon_fabric_contains = checked(
    "tenon_fabric_contains",
    c.c_void_p,
    c.c_void_p,
    c.c_uint64,
    c.POINTER(c.c_uint32),
)
TENON_REACH_DIRECT = 1 << 0
TENON_REACH_NETWORK = 1 << 1
TENON_REACH_ALIVE = 1 << 2
tenon_fabric_get_reach = checked(
    "tenon_fabric_get_reach",
    c.c_void_p,
    c.c_uint32,
    c.POINTER(c.c_uint32),
)
tenon_fabric_ping = checked("tenon_fabric_ping", c.c_void_p, c.c_uint32, c.c_uint64)
tenon_fabric_set_extra_context = checked(
    "tenon_fabric_set_extra_context",
    c.c_void_p,
    c.c_void_p,
    c.c_size_t,
)

# tenon/slice.h

class tenon_slice_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("timeout_ns", c.c_uint64),
        ("user_data", c.c_void_p),
        ("destroy", tenon_destroy_fn),
        ("label", c.c_char_p),
    )

tenon_slice_alloc = checked(
    "tenon_slice_alloc",
    c.c_void_p,
    c.c_uint32,
    c.c_uint64,
    c.POINTER(tenon_slice_desc),
    c.POINTER(c.c_void_p),
)
tenon_slice_register = checked(
    "tenon_slice_register",
    c.c_void_p,
    c.c_void_p,
    c.c_uint64,
    c.POINTER(tenon_slice_desc),
    c.POINTER(c.c_void_p),
)
tenon_slice_release = checked("tenon_slice_release", c.c_void_p)
TENON_SLICE_REGISTERED = 1 << 0
TENON_SLICE_CUDA = 1 << 1

class tenon_slice_info(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("address", c.c_void_p),
        ("size", c.c_uint64),
        ("offset", c.c_uint64),
        ("memory", c.c_void_p),
        ("segment", c.c_uint32),
        ("rank", c.c_uint32),
    )

tenon_slice_get_info = checked("tenon_slice_get_info", c.c_void_p, c.POINTER(tenon_slice_info))

class tenon_slice_source_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("offset", c.c_uint64),
        ("size", c.c_uint64),
        ("label", c.c_char_p),
    )

tenon_source_create_slice = checked(
    "tenon_source_create_slice",
    c.c_void_p,
    c.POINTER(tenon_slice_source_desc),
    c.POINTER(c.c_void_p),
)

# tenon/exchange.h

TENON_FABRIC_BLOB_SIZE = 256
TENON_SLICE_BLOB_SIZE = 320
tenon_fabric_export = checked("tenon_fabric_export", c.c_void_p, c.c_void_p, c.c_size_t)
tenon_slice_export = checked("tenon_slice_export", c.c_void_p, c.c_void_p, c.c_size_t)
tenon_fabric_import = checked(
    "tenon_fabric_import",
    c.c_void_p,
    c.c_void_p,
    c.c_size_t,
    c.c_size_t,
    c.POINTER(c.c_void_p),
)
tenon_fabric_map = checked("tenon_fabric_map", c.c_void_p, c.c_uint64)
tenon_fabric_unmap = checked("tenon_fabric_unmap", c.c_void_p)
tenon_fabric_drop_slice = checked("tenon_fabric_drop_slice", c.c_void_p, c.c_void_p)
tenon_fabric_remove_ranks = checked(
    "tenon_fabric_remove_ranks",
    c.c_void_p,
    c.POINTER(c.c_uint32),
    c.c_size_t,
)

# tenon/collective.h

TENON_COLLECTIVE_MAX_SIZE = 1 << 30
TENON_COLLECTIVE_REPLACE = 1 << 0
tenon_allgather_fn = c.CFUNCTYPE(c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p, c.c_size_t)

class tenon_collective_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("allgather", tenon_allgather_fn),
        ("user_data", c.c_void_p),
        ("directory", c.c_char_p),
        ("timeout_ns", c.c_uint64),
    )

tenon_fabric_connect = checked("tenon_fabric_connect", c.c_void_p, c.POINTER(tenon_collective_desc))
tenon_fabric_barrier = checked("tenon_fabric_barrier", c.c_void_p, c.POINTER(tenon_collective_desc))
tenon_fabric_cancel_collective = checked("tenon_fabric_cancel_collective", c.c_void_p)

# tenon/rejoin.h

TENON_REJOIN_REPLACE = 1 << 0
TENON_REJOIN_KEEP_ADDRESSES = 1 << 1
tenon_fabric_get_incarnation = checked(
    "tenon_fabric_get_incarnation",
    c.c_void_p,
    c.c_uint32,
    c.POINTER(c.c_uint64),
)
tenon_fabric_announce = checked("tenon_fabric_announce", c.c_void_p, c.c_char_p, c.c_uint32)
tenon_fabric_export_announcement = checked(
    "tenon_fabric_export_announcement",
    c.c_void_p,
    c.c_void_p,
    c.c_size_t,
    c.POINTER(c.c_size_t),
)

class tenon_admit_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("directory", c.c_char_p),
        ("ranks", c.POINTER(c.c_uint32)),
        ("rank_count", c.c_size_t),
        ("announcement", c.c_void_p),
        ("announcement_size", c.c_size_t),
        ("timeout_ns", c.c_uint64),
    )

tenon_fabric_admit = checked("tenon_fabric_admit", c.c_void_p, c.POINTER(tenon_admit_desc))

# tenon/fabric_copy.h

TENON_COPY_DEFAULT_TIMEOUT_NS = 30000000000
TENON_COPY_MAX_ITEMS = 1048576
TENON_COPY_SIGNAL_ADD = 1 << 0

class tenon_copy_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("timeout_ns", c.c_uint64),
        ("after", c.c_void_p),
        ("signal", c.POINTER(c.c_uint64)),
        ("signal_value", c.c_uint64),
        ("incarnation", c.c_uint64),
    )

class tenon_copy_item(c.Structure):
    _fields_ = (
        ("to", c.c_void_p),
        ("from_", c.c_void_p),
        ("size", c.c_uint64),
    )

tenon_fabric_copy = checked(
    "tenon_fabric_copy",
    c.c_void_p,
    c.c_void_p,
    c.c_void_p,
    c.c_uint64,
    c.POINTER(tenon_copy_desc),
    c.POINTER(c.c_void_p),
)
tenon_fabric_copy_batch = checked(
    "tenon_fabric_copy_batch",
    c.c_void_p,
    c.POINTER(tenon_copy_item),
    c.c_size_t,
    c.POINTER(tenon_copy_desc),
    c.POINTER(c.c_void_p),
)
tenon_transfer_query = checked("tenon_transfer_query", c.c_void_p, c.POINTER(c.c_uint32))
tenon_transfer_wait = checked("tenon_transfer_wait", c.c_void_p, c.c_uint64)
tenon_transfer_release = checked("tenon_transfer_release", c.c_void_p)

# tenon/fabric_signal.h

TENON_COMPARE_EQUAL = 0
TENON_COMPARE_NOT_EQUAL = 1
TENON_COMPARE_GREATER = 2
TENON_COMPARE_AT_LEAST = 3
TENON_COMPARE_LESS = 4
TENON_COMPARE_AT_MOST = 5
TENON_FABRIC_WAIT_WATCH = 1 << 0

class tenon_fabric_wait_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("rank", c.c_uint32),
        ("reserved", c.c_uint32),
        ("incarnation", c.c_uint64),
    )

tenon_fabric_fetch_add = checked(
    "tenon_fabric_fetch_add",
    c.c_void_p,
    c.POINTER(c.c_uint64),
    c.c_uint64,
    c.POINTER(tenon_copy_desc),
    c.POINTER(c.c_uint64),
)
tenon_fabric_swap = checked(
    "tenon_fabric_swap",
    c.c_void_p,
    c.POINTER(c.c_uint64),
    c.c_uint64,
    c.POINTER(tenon_copy_desc),
    c.POINTER(c.c_uint64),
)
tenon_fabric_compare_swap = checked(
    "tenon_fabric_compare_swap",
    c.c_void_p,
    c.POINTER(c.c_uint64),
    c.c_uint64,
    c.c_uint64,
    c.POINTER(tenon_copy_desc),
    c.POINTER(c.c_uint64),
)
tenon_fabric_wait = checked(
    "tenon_fabric_wait",
    c.c_void_p,
    c.POINTER(c.c_uint64),
    c.c_uint32,
    c.c_uint64,
    c.c_uint64,
    c.POINTER(tenon_fabric_wait_desc),
    c.POINTER(c.c_uint64),
)

# tenon/completion.h

tenon_transfer_wait_any = checked(
    "tenon_transfer_wait_any",
    c.POINTER(c.c_void_p),
    c.c_size_t,
    c.c_uint64,
    c.POINTER(c.c_size_t),
)
tenon_completion_queue_create = checked("tenon_completion_queue_create", c.POINTER(c.c_void_p))
tenon_completion_queue_add = checked(
    "tenon_completion_queue_add",
    c.c_void_p,
    c.c_void_p,
    c.c_uint64,
)
tenon_completion_queue_collect = checked(
    "tenon_completion_queue_collect",
    c.c_void_p,
    c.c_uint64,
    c.POINTER(c.c_uint64),
    c.c_size_t,
    c.POINTER(c.c_size_t),
)
tenon_completion_queue_get_os_handle = checked(
    "tenon_completion_queue_get_os_handle",
    c.c_void_p,
    c.c_uint32,
    c.POINTER(c.c_int64),
)
tenon_completion_queue_release = checked("tenon_completion_queue_release", c.c_void_p)

# tenon/bundle.h

TENON_BUNDLE_ALIGNMENT = 64
TENON_BUNDLE_MAX_NAME_LENGTH = 255
TENON_BUNDLE_MAX_TENSORS = 1048576

class tenon_tensor_desc(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("data", c.c_void_p),
        ("strides", c.POINTER(c.c_int64)),
        ("dtype", tenon_dtype),
        ("rank", c.c_uint32),
        ("record_size", c.c_uint64),
        ("record_id", c.c_uint64),
        ("shape", c.c_uint64 * 8),
    )

class tenon_tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("size", c.c_uint64),
        ("dtype", tenon_dtype),
        ("rank", c.c_uint32),
        ("record_size", c.c_uint64),
        ("record_id", c.c_uint64),
        ("shape", c.c_uint64 * 8),
        ("name", c.c_char * 256),
    )

tenon_bundle_measure = checked(
    "tenon_bundle_measure",
    c.POINTER(tenon_tensor_desc),
    c.c_size_t,
    c.POINTER(c.c_uint64),
)
tenon_bundle_write = checked(
    "tenon_bundle_write",
    c.POINTER(tenon_tensor_desc),
    c.c_size_t,
    c.c_void_p,
    c.c_size_t,
    c.POINTER(c.c_void_p),
    c.POINTER(c.c_uint64),
)
tenon_bundle_list = checked(
    "tenon_bundle_list",
    c.c_void_p,
    c.c_size_t,
    c.POINTER(tenon_tensor),
    c.c_size_t,
    c.POINTER(c.c_size_t),
)
tenon_bundle_find = checked(
    "tenon_bundle_find",
    c.c_void_p,
    c.c_size_t,
    c.c_char_p,
    c.POINTER(tenon_layout),
    c.POINTER(tenon_tensor),
)

# tenon/source.h

TENON_MAX_SIZE = 1 << 56
TENON_MAX_ALIGNMENT = 1 << 32

class tenon_chunk(c.Structure):
    _fields_ = (
        ("base", c.c_uint64),
        ("offset", c.c_uint64),
        ("size", c.c_uint64),
    )

TENON_BASE_HOST = 0
TENON_BASE_DEVICE = 1
TENON_BASE_OPAQUE = 2
TENON_ALLOC_SEPARATE = 1 << 0
TENON_ALLOC_RESERVE = 1 << 1
TENON_HOST_SOURCE_HUGE_PAGES = 1 << 0
TENON_HOST_SOURCE_PLAIN_PAGES = 1 << 1

class tenon_host_source_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("label", c.c_char_p),
    )

tenon_source_create_host = checked(
    "tenon_source_create_host",
    c.POINTER(tenon_host_source_desc),
    c.POINTER(c.c_void_p),
)

class tenon_range_source_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("base_kind", c.c_uint32),
        ("base", c.c_uint64),
        ("offset", c.c_uint64),
        ("size", c.c_uint64),
        ("device_id", c.c_uint64),
        ("user_data", c.c_void_p),
        ("destroy", tenon_destroy_fn),
        ("label", c.c_char_p),
    )

tenon_source_create_range = checked(
    "tenon_source_create_range",
    c.POINTER(tenon_range_source_desc),
    c.POINTER(c.c_void_p),
)
tenon_source_alloc_fn = c.CFUNCTYPE(
    c.c_int32,
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.c_uint32,
    c.POINTER(tenon_chunk),
)
tenon_source_block_fn = c.CFUNCTYPE(c.c_int32, c.c_void_p, c.POINTER(tenon_chunk))
tenon_source_sync_fn = c.CFUNCTYPE(c.c_int32, c.c_void_p)

class tenon_callback_source_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("base_kind", c.c_uint32),
        ("device_id", c.c_uint64),
        ("granule", c.c_uint64),
        ("alloc", tenon_source_alloc_fn),
        ("release", tenon_source_block_fn),
        ("sync", tenon_source_sync_fn),
        ("commit", tenon_source_block_fn),
        ("decommit", tenon_source_block_fn),
        ("user_data", c.c_void_p),
        ("destroy", tenon_destroy_fn),
        ("label", c.c_char_p),
    )

tenon_source_create_callback = checked(
    "tenon_source_create_callback",
    c.POINTER(tenon_callback_source_desc),
    c.POINTER(c.c_void_p),
)
tenon_source_release = checked("tenon_source_release", c.c_void_p)

class tenon_source_info(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("base_kind", c.c_uint32),
        ("device_id", c.c_uint64),
        ("granule", c.c_uint64),
    )

tenon_source_get_info = checked("tenon_source_get_info", c.c_void_p, c.POINTER(tenon_source_info))
tenon_source_alloc = checked(
    "tenon_source_alloc",
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.c_uint32,
    c.POINTER(tenon_chunk),
)
tenon_source_free = checked("tenon_source_free", c.c_void_p, c.c_uint64, c.c_uint64)
tenon_source_commit = checked("tenon_source_commit", c.c_void_p, c.c_uint64, c.c_uint64, c.c_uint64)
tenon_source_decommit = checked(
    "tenon_source_decommit",
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.c_uint64,
)
tenon_source_sync = checked("tenon_source_sync", c.c_void_p)

# tenon/pool.h

TENON_POOL_TRIM_AND_RETRY = 1 << 0
TENON_POOL_CHECK_MEMORY = 1 << 1
TENON_POOL_RUN_LATER = 1 << 2

class tenon_pool_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("alignment", c.c_uint64),
        ("min_block_size", c.c_uint64),
        ("max_block_size", c.c_uint64),
        ("reservation_size", c.c_uint64),
        ("limit", c.c_uint64),
        ("label", c.c_char_p),
    )

tenon_pool_create = checked(
    "tenon_pool_create",
    c.c_void_p,
    c.POINTER(tenon_pool_desc),
    c.POINTER(c.c_void_p),
)
tenon_pool_release = checked("tenon_pool_release", c.c_void_p)

class tenon_pool_source_desc(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("label", c.c_char_p),
    )

tenon_source_create_pool = checked(
    "tenon_source_create_pool",
    c.c_void_p,
    c.POINTER(tenon_pool_source_desc),
    c.POINTER(c.c_void_p),
)
tenon_pool_alloc = checked(
    "tenon_pool_alloc",
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.c_uint32,
    c.POINTER(tenon_chunk),
)
tenon_pool_alloc_pointer = checked(
    "tenon_pool_alloc_pointer",
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.c_uint32,
    c.POINTER(c.c_void_p),
)
tenon_pool_free = checked("tenon_pool_free", c.c_void_p, c.c_uint64, c.c_uint64)
tenon_pool_free_pointer = checked("tenon_pool_free_pointer", c.c_void_p, c.c_void_p)
tenon_pool_resize = checked(
    "tenon_pool_resize",
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.c_uint64,
    c.c_uint32,
    c.POINTER(tenon_chunk),
)
tenon_pool_realloc_pointer = checked(
    "tenon_pool_realloc_pointer",
    c.c_void_p,
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.c_uint32,
    c.POINTER(c.c_void_p),
)
tenon_pool_begin_barrier = checked("tenon_pool_begin_barrier", c.c_void_p)
tenon_pool_end_barrier = checked("tenon_pool_end_barrier", c.c_void_p)
tenon_pool_begin_group = checked("tenon_pool_begin_group", c.c_void_p)
tenon_pool_end_group = checked("tenon_pool_end_group", c.c_void_p)
tenon_pool_trim = checked("tenon_pool_trim", c.c_void_p)
tenon_pool_free_all = checked("tenon_pool_free_all", c.c_void_p)
tenon_pool_sync = checked("tenon_pool_sync", c.c_void_p)

class tenon_pool_stats(Sized):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("live_bytes", c.c_uint64),
        ("peak_live_bytes", c.c_uint64),
        ("held_bytes", c.c_uint64),
        ("peak_held_bytes", c.c_uint64),
        ("reserved_bytes", c.c_uint64),
        ("largest_free_bytes", c.c_uint64),
        ("live_count", c.c_uint64),
        ("block_count", c.c_uint64),
        ("alloc_count", c.c_uint64),
    )

tenon_pool_get_stats = checked("tenon_pool_get_stats", c.c_void_p, c.POINTER(tenon_pool_stats))
tenon_pool_reset_peaks = checked("tenon_pool_reset_peaks", c.c_void_p)
tenon_pool_list_chunks = checked(
    "tenon_pool_list_chunks",
    c.c_void_p,
    c.POINTER(tenon_chunk),
    c.c_size_t,
    c.POINTER(c.c_size_t),
)
tenon_pool_find_chunk = checked(
    "tenon_pool_find_chunk",
    c.c_void_p,
    c.c_uint64,
    c.c_uint64,
    c.POINTER(tenon_chunk),
)

# tenon/pool_usage.h

TENON_MAX_TAGS = 65535
TENON_MAX_TAG_LENGTH = 127
tenon_tag_get = checked("tenon_tag_get", c.c_char_p, c.POINTER(c.c_uint32))

class tenon_tag_stats(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("tag", c.c_uint32),
        ("reserved", c.c_uint32),
        ("live_bytes", c.c_uint64),
        ("peak_live_bytes", c.c_uint64),
        ("live_count", c.c_uint64),
    )

tenon_pool_list_tags = checked(
    "tenon_pool_list_tags",
    c.c_void_p,
    c.POINTER(tenon_tag_stats),
    c.c_size_t,
    c.POINTER(c.c_size_t),
)
TENON_LIVE_CHUNK_LENT = 1 << 0

class tenon_live_chunk(c.Structure):
    _fields_ = (
        ("chunk", tenon_chunk),
        ("tag_name", c.c_char_p),
        ("tag", c.c_uint32),
        ("flags", c.c_uint32),
    )

tenon_pool_walk_fn = c.CFUNCTYPE(c.c_int32, c.c_void_p, c.POINTER(tenon_live_chunk))
tenon_pool_walk = checked("tenon_pool_walk", c.c_void_p, tenon_pool_walk_fn, c.c_void_p)
tenon_pool_dump = checked("tenon_pool_dump", c.c_void_p, c.c_char_p)
