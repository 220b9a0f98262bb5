"""For each function, arguments with which it succeeds.

Most follow from a parameter's type and name. A new function needs an entry only if they do not.
"""

import ctypes as c
from collections.abc import Callable
from typing import Any

from .calls import Room, library
from .declarations import FUNCTIONS, STRUCTS, Variable, ctype
from .world import DATA, GRANULE, IMAGE, RANK, SHAPE, SIZE, World, destroy

Arguments = dict[str, Any]
PIXELS = [4, 4, 4]
GUID = {"words": [1, 2, 3, 4]}


def succeed(*_: Any) -> int:
    return 0


def allgather(_: int, mine: int, everyone: int, size: int) -> int:
    c.memmove(everyone, mine, size)
    return 0


def usual(w: World, it: Variable) -> Any:
    if it.is_output:
        return Room()
    if it.is_handle:
        return getattr(w, it.base.removeprefix("tenon_"))
    if it.base in BY_TYPE:
        return BY_TYPE[it.base](w)
    if it.base in STRUCTS:
        return {}
    if it.name in ("data", "from", "to", "buffer", "memory"):
        return DATA
    return SIZE if it.name == "size" else unset(it)


def unset(it: Variable) -> Any:
    if it.length:
        return [0] * it.length
    if it.is_pointer:
        return {"label": b"label", "destroy": destroy}.get(it.name)
    return {} if it.base in STRUCTS else 0


def complete(it: Variable, value: Any) -> Any:
    """Spells out every field of every struct, so that each can be changed."""
    if isinstance(value, list):
        return [complete(it.element, item) for item in value]
    if not isinstance(value, dict):
        return value
    members = STRUCTS[it.base]
    assert value.keys() <= members.keys(), f"{it.base} lacks one of {list(value)}"
    names = [name for name in members if name != "struct_size"]
    return {name: complete(members[name], value.get(name, unset(members[name]))) for name in names}


def baseline(w: World, name: str) -> Arguments:
    parameters = FUNCTIONS[name].parameters
    special = SPECIAL.get(name.removeprefix("tenon_"), lambda _: {})(w)
    assert special.keys() <= parameters.keys(), f"{name} lacks one of {list(special)}"
    return {
        key: complete(it, special[key] if key in special else usual(w, it))
        for key, it in parameters.items()
    }


def listed(plural: str, singular: str, items: list[Arguments]) -> Arguments:
    stride = c.sizeof(ctype(Variable("", f"tenon_plan_{singular}")))
    return {plural: items, f"{singular}_count": len(items), f"{singular}_stride": stride}


def problem(_: World) -> Arguments:
    return (
        listed("buffers", "buffer", [{"lower": 1, "upper": 4, "size": size} for size in (8, 4, 4)])
        | listed("pins", "pin", [{"buffer": 0}])
        | listed("gaps", "gap", [{"buffer": 0, "lower": 2, "upper": 3, "held_size": 1}])
        | listed("aliases", "alias", [{"buffer": 1, "parent": 0}])
        | {"progress": succeed, "effort": 10}
        | {"max_block": 8, "pin_blocks": [1], "out_blocks": Room(3), "out_block_sizes": Room(3)}
    )


def uses(w: World) -> list[Arguments]:
    access = {"access": w.constant("ACCESS_READ_WRITE")}
    return [access | {"buffer": w.buffer, "size": SIZE}, access | {"image": w.image}]


BY_TYPE: dict[str, Callable[[World], Any]] = {
    "tenon_admit_desc": lambda w: {"directory": w.directory, "ranks": [0], "rank_count": 1},
    "tenon_buffer_desc": lambda w: {"size": SIZE},
    "tenon_callback_source_desc": lambda w: {"alloc": succeed, "release": succeed},
    "tenon_channel_desc": lambda w: {"name": w.name, "slot_size": SIZE},
    "tenon_collective_desc": lambda w: {"allgather": allgather},
    "tenon_command_desc": lambda w: {"wait_list": [w.event], "wait_count": 1},
    "tenon_copy_desc": lambda w: {"after": w.event},
    "tenon_copy_item": lambda w: [{"to": w.slice_address, "from": DATA, "size": SIZE}],
    "tenon_digest": lambda w: w.do("digest_compute", DATA, SIZE),
    "tenon_fabric_desc": lambda w: RANK | {"device": w.device, "device_window_size": GRANULE},
    "tenon_file_source_desc": lambda w: w.cache_desc,
    "tenon_guid": lambda w: GUID,
    "tenon_image_box": lambda w: {"extent": PIXELS},
    "tenon_image_desc": lambda w: IMAGE,
    "tenon_latest_desc": lambda w: {"name": w.name, "capacity": SIZE},
    "tenon_layout": lambda w: {"record_size": SIZE // 2, "rank": 1, "shape": [2] + [0] * 7},
    "tenon_message": lambda w: w.do("consumer_receive", w.consumer),
    "tenon_plan_desc": problem,
    "tenon_range_source_desc": lambda w: {"base": w.memory.place(DATA), "size": SIZE},
    "tenon_rect_desc": lambda w: {"extent": [16, 4, 4]},
    "tenon_region_desc": lambda w: SHAPE | {"name": w.name},
    "tenon_slot": lambda w: w.slot,
    "tenon_sub_buffer_desc": lambda w: {"size": SIZE},
    "tenon_table_desc": lambda w: {"digest": BY_TYPE["tenon_digest"](w), "queue": w.queue},
    "tenon_use": uses,
}

SPECIAL: dict[str, Callable[[World], Arguments]] = {}


def given(*names: str) -> Callable[[Callable[[World], Arguments]], None]:
    """Gives these functions the arguments that the decorated one returns."""

    def add(make: Callable[[World], Arguments]) -> None:
        assert all(f"tenon_{name}" in FUNCTIONS for name in names), f"{names} are not all declared"
        SPECIAL.update(dict.fromkeys(names, make))

    return add


def fixed(name: str, **arguments: Any) -> None:
    given(name)(lambda _: arguments)


def following(name: str, kind: str, *steps: str, needs: str = "", **arguments: Any) -> None:
    """For a function that works only once `needs` exists and `steps` were done to its handle."""

    @given(name)
    def _(w: World) -> Arguments:
        getattr(w, needs or kind)
        w.after(getattr(w, kind), *steps)
        return arguments


def place(chunk: Arguments) -> Arguments:
    return {"base": chunk["base"], "offset": chunk["offset"]}


def stream(w: World) -> Arguments:
    return {"cuda_stream": w.do("queue_get_info", w.queue)["cuda_stream"]}


def reserved(w: World) -> Arguments:
    size = w.do("source_get_info", w.source)["granule"]
    block = w.do("source_alloc", w.source, size, flags=w.constant("ALLOC_RESERVE"))
    return place(block) | {"size": size}


# Those that need a CUDA device, for which the stand-in driver is loaded.
CUDA_ONLY = ("_on_stream", "_detach_stream", "_group_capture", "_wrap_cuda", "_uuid")

fixed("set_log_callback", callback=succeed)
fixed("list_handles", out_handles=Room(4), capacity=4)
fixed("guid_parse", text=b"00112233-4455-6677-8899-aabbccddeeff")
fixed("guid_format", out_text=Room(39), capacity=39)
fixed("plan_solve", out_offsets=Room(3))

given("source_commit")(reserved)
given("source_free")(lambda w: place(w.do("source_alloc", w.source, SIZE)))
given("source_seal", "source_get_cache_info")(lambda w: {"source": w.cache})
given("source_find", "source_store")(lambda w: {"source": w.cache, "name": DATA, "name_size": 8})


@given("cache_remove")
def _(w: World) -> Arguments:
    w.do("source_seal", w.cache)
    return {}


@given("source_decommit")
def _(w: World) -> Arguments:
    granule = reserved(w)
    w.do("source_commit", w.source, **granule)
    return granule


given("pool_free", "pool_find_chunk", "pool_resize")(
    lambda w: place(w.do("pool_alloc", w.pool, SIZE))
)
given("pool_free_pointer", "pool_realloc_pointer")(
    lambda w: {"pointer": w.do("pool_alloc_pointer", w.pool, SIZE)}
)
following("pool_list_chunks", "pool", out_chunks=Room(4), capacity=4)
following("pool_list_tags", "pool", needs="chunk", out_tags=Room(4), capacity=4)
following("pool_walk", "pool", needs="chunk", callback=succeed)
fixed("pool_dump", path=b"dump.json")
given("tag_get")(lambda _: {"name": b"weights"})
for kind in "pool", "planner":
    following(f"{kind}_end_barrier", kind, f"{kind}_begin_barrier")
    following(f"{kind}_begin_group", kind, f"{kind}_begin_barrier")
    following(f"{kind}_end_group", kind, f"{kind}_begin_barrier", f"{kind}_begin_group")

following("planner_compute", "planner", needs="slot")
following("planner_apply", "planner", "planner_compute", needs="slot")
following("planner_get_offset", "planner", "planner_compute", needs="slot")
following("planner_resolve", "planner", "planner_compute", "planner_apply", needs="slot")
fixed("planner_attach_pointer", pointer=Room())
fixed("planner_attach_callback", callback=succeed)
given("planner_detach")(
    lambda w: {"attachment": w.do("planner_attach_pointer", w.planner, w.slot, Room())}
)

TENSORS = [{"name": b"t", "data": DATA, "strides": [1]} | SHAPE | {"shape": [SIZE] + [0] * 7}]
TENSOR_LAYOUT = SHAPE | {"shape": TENSORS[0]["shape"]}
WRITE_BUNDLE = {"tensors": TENSORS, "count": 1, "out_bundle": Room(2 * SIZE), "capacity": 2 * SIZE}


def bundle(w: World) -> Arguments:
    return {"bundle": w.do("bundle_write", **WRITE_BUNDLE), "size": 2 * SIZE}


fixed("bundle_measure", tensors=TENSORS, count=1)
fixed("bundle_write", **WRITE_BUNDLE)
given("bundle_list")(lambda w: bundle(w) | {"capacity": 1})
given("bundle_find")(lambda w: bundle(w) | {"name": b"t", "wanted": TENSOR_LAYOUT})

following("region_open", "region")
fixed("region_wait", value=1)
given("region_remove")(lambda w: w.region and {"name": w.name})
given("channel_open")(lambda w: w.channel and {"name": w.name})
given("latest_open")(lambda w: w.latest and {"name": w.name})
given("channel_import")(lambda w: {"os_handle": w.do("channel_export", w.channel)})
given("latest_import")(lambda w: {"os_handle": w.do("latest_export", w.latest)})
following("producer_commit", "producer", "producer_acquire")
following("producer_commit_as", "producer", "producer_acquire")
following("producer_cancel", "producer", "producer_acquire")
following("latest_read", "latest_writer", out_data=Room(SIZE), capacity=SIZE)
following("latest_read_as", "latest_writer", out_data=Room(SIZE), capacity=SIZE)
following("latest_wait", "latest_writer")
following("latest_writer_commit", "latest_writer", "latest_writer_acquire")
following("latest_writer_commit_as", "latest_writer", "latest_writer_acquire")
following("latest_writer_cancel", "latest_writer", "latest_writer_acquire")

given("device_open_cuda_by_uuid")(
    lambda w: {"uuid": bytes(w.do("device_get_info", w.device)["uuid"])}
)
given("device_wrap_cuda")(
    lambda w: {"cuda_context": w.do("device_get_info", w.device)["cuda_context"]}
)
given("context_create")(lambda w: {"devices": [w.device], "device_count": 1})
given("queue_wrap_cuda")(stream)
given("event_wrap_cuda")(lambda w: {"cuda_event": w.do("event_get_info", w.event)["cuda_event"]})
given("buffer_create")(
    lambda w: {"desc": {"size": SIZE, "pools": [w.device_pool], "pool_count": 1}}
)
given("buffer_import")(lambda w: {"address": w.do("buffer_export", w.buffer, w.device)})
given("image_import")(lambda w: {"array": w.do("image_export", w.image, w.device)})
given("image_create")(
    lambda w: {
        "desc": IMAGE | {"flags": w.constant("IMAGE_COPY_HOST_POINTER"), "host_pointer": DATA}
    }
)
given("queue_copy_buffer", "queue_copy_buffer_rect")(lambda w: {"to": w.new_buffer()})
given("queue_copy_image")(
    lambda w: {"to": w.new_image(), "from_origin": [0] * 3, "to_origin": [0] * 3, "extent": PIXELS}
)
fixed("queue_fill_buffer", pattern=b"four", pattern_size=4)
given("image_use_box")(lambda w: {"access": w.constant("ACCESS_READ")})
fixed("queue_fill_image", pixel=b"rgba", pixel_size=4)
given("queue_map_buffer")(lambda w: {"flags": w.constant("MAP_READ")})
given("queue_unmap_buffer", "buffer_unmap")(
    lambda w: {
        "pointer": w.do("queue_map_buffer", w.queue, w.buffer, 0, SIZE, w.constant("MAP_READ"))
    }
)
fixed("queue_acquire", count=2, out_addresses=Room(2))
fixed("queue_migrate", count=2)
fixed("queue_mark_written", count=2)

given("source_grant_access")(lambda w: {"source": w.do("source_create_device", w.device)})
given("pool_alloc_on_queue", "pool_sleep", "pool_wake")(lambda w: {"pool": w.device_pool})
given("pool_alloc_on_stream", "pool_detach_stream")(lambda w: {"pool": w.device_pool} | stream(w))


@given("pool_free_on_queue", "pool_mark_used_on_queue")
def on_queue(w: World) -> Arguments:
    address = w.do("pool_alloc_on_queue", w.device_pool, w.queue, SIZE)
    return {"pool": w.device_pool, "address": address}


@given("pool_free_on_stream", "pool_mark_used_on_stream")
def _(w: World) -> Arguments:
    address = w.do("pool_alloc_on_stream", w.device_pool, size=SIZE, **stream(w))
    return {"pool": w.device_pool, "address": address} | stream(w)


@given("pool_group_capture")
def _(w: World) -> Arguments:
    driver, arguments = c.CDLL("libcuda.so.1"), {"pool": w.device_pool} | stream(w)
    native, graph, relaxed = c.c_void_p(arguments["cuda_stream"]), c.c_void_p(), 2
    assert (
        driver.cuCtxPushCurrent_v2(c.c_void_p(w.do("device_get_info", w.device)["cuda_context"]))
        == 0
    )
    assert driver.cuStreamBeginCapture_v2(native, relaxed) == 0
    w.cleanups.callback(driver.cuCtxPopCurrent_v2, c.byref(c.c_void_p()))
    w.cleanups.callback(driver.cuGraphDestroy, graph)
    w.cleanups.callback(driver.cuStreamEndCapture, native, c.byref(graph))
    return arguments


following("table_find", "table")


@given("table_find_by_key")
def _(w: World) -> Arguments:
    w.do("table_acquire", w.device, DATA, SIZE, {"flags": w.constant("TABLE_BY_KEY"), "key": 7})
    return {"key": 7}


given("fabric_reserve")(lambda w: {"fabric": w.do("fabric_create", RANK)})
given("fabric_connect", "fabric_barrier")(lambda w: {"fabric": w.new_fabric(rank_count=1)})
given("fabric_locate", "fabric_contains")(lambda w: {"address": w.slice_address})
given("fabric_copy")(lambda w: {"to": w.slice_address})
given("slice_register")(lambda w: {"fabric": w.new_fabric(listen_address=b"127.0.0.1")})
fixed("fabric_copy_batch", count=1)
given("fabric_fetch_add", "fabric_swap", "fabric_compare_swap", "fabric_wait")(
    lambda w: {"word": w.slice_address}
)
given("transfer_wait_any")(lambda w: {"transfers": [w.transfer], "count": 1})
fixed("completion_queue_add", id=7)
fixed("call", function=c.cast(library.tenon_pool_release, c.c_void_p).value, arguments=[0], count=1)


@given("completion_queue_collect")
def _(w: World) -> Arguments:
    w.do("completion_queue_add", w.completion_queue, w.transfer, 7)
    return {"out_ids": Room(4), "capacity": 4}


fixed("fabric_export", out_blob=Room(512), capacity=512)
fixed("slice_export", out_blob=Room(512), capacity=512)
fixed("fabric_export_announcement", out_bytes=Room(4096), capacity=4096)
given("fabric_announce")(lambda w: {"directory": w.directory})
given("fabric_admit")(lambda w: {"fabric": w.new_fabric(rank_count=1)})
fixed("fabric_remove_ranks", ranks=[1], count=1)


def blobs(w: World) -> Arguments:
    return {"blobs": w.peer_blob, "blob_size": len(w.peer_blob), "count": 1}


given("fabric_import")(blobs)


@given("fabric_drop_slice")
def _(w: World) -> Arguments:
    arguments = blobs(w)
    return {"address": w.do("fabric_import", w.fabric, **arguments)}
