"""The bad values to try for each argument or field of a call, and the status that each needs."""

import ctypes as c
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .calls import UNWRITTEN, Resized
from .declarations import CONSTANTS, STRUCTS, Function, Variable, ctype, ending, is_extensible
from .world import World

Path = tuple[str | int, ...]

# A change that may be refused or not. The rules on crashes, outputs and messages hold anyway.
ANY = "any"
REFUSED = "refused"

# Sizes that no machine has: near the maximum, around the sign bit, and where a product wraps.
IMPOSSIBLE = {64: [2**64 - 1, 2**64 - 2**21, 2**63, 2**63 - 1, 2**60], 32: [2**32 - 1, 2**31]}
IMPOSSIBLE |= {16: [2**16 - 1], 8: [2**8 - 1]}

# Each pattern is matched against "function path", such as "tenon_pool_create desc.limit".
# Numbers for which every value is valid.
UNBOUNDED = re.compile(
    r"(timeout_ns|time_limit_ns|seed|effort|limit|capture_id|device_id)$"
    r"|guid_format guid|desc\.guid|region_(wait|store) value|region_add amount"
    r"|plan_solve desc\.(capacity|buffers\.\d\.upper)|(fabric_contains|arena_trim) size"
    r"|fabric_(fetch_add|swap|compare_swap|wait) (value|expected)|completion_queue_add id"
    r"|producer_create lane|desc\.dtype\.lanes|\.record_id$|wanted\.shape\.0"
    r"|tensors\.0\.dtype\.lanes|group_capture group|(arena_create|plan_solve) desc\.max_block"
)
# Addresses, and sizes in a plan, are never touched. They are wrong only where a sum overflows.
ABSTRACT = re.compile(
    r"buffer_import address|create_range desc\.(base|offset)"
    r"|plan_solve desc\.(buffers\.\d\.(size|alignment)|pins\.\d\.offset)"
)
# Fields of a shared struct that this call has no use for.
IGNORED = re.compile(
    r"consumer_(finish|put_back|get_layout) message\.(size|flags)|(layout|wanted)\.shape\.[1-7]"
    r"|tensors\.0\.shape\.[1-7]"
    r"|create_pinned desc\.granule|region_open desc\.mode"
    r"|(cache_probe|cache_remove|pool_share) desc\.label"
)
# These would let Tenon free memory that the sweep has only lent.
GIVES_AWAY = {
    "tenon_buffer_import desc.flags": CONSTANTS["TENON_BUFFER_OWNED"],
    "tenon_image_import desc.flags": CONSTANTS["TENON_IMAGE_OWNED"],
}
# Capacities of outputs. A huge one is harmless, since only the bytes needed are written.
ROOM = re.compile(r"(format|export|list_\w+|latest_read(_as)?) capacity")
# Numbers that Tenon can only take on trust: the driver's handles, and the caller's addresses.
TRUSTED = re.compile(r" (cuda_\w+|array|arguments\.0|tensors\.0\.strides\.0)$")
# Numbers that say how much of the caller's memory to touch, and so cannot be merely large.
EXTENT = re.compile(
    r"(count|stride|(key|name|blob)_size|pitch)$|rect\.(from|to)\.origin"
    r"|(digest_compute|hasher_update|table_acquire|slice_register|source_store) size"
    r"|bundle_write tensors\.0\.shape\.0"
)
# Pointers that may be NULL, though the comment beside them does not say so.
NULLABLE = re.compile(
    r"[ .](command|out_event|destroy|box)$|desc\.pools\.\d|set_log_callback callback"
    r"|create_pinned desc$|copy_batch (desc|out_transfer)$|image_export out_|planner_create arena"
    r"|(free|realloc)_pointer pointer|fabric_contains address|table_(acquire|find\w*) device"
)


@dataclass(frozen=True)
class Change:
    path: Path
    title: str
    outcome: str
    """ANY, REFUSED, or the name of the one status that is right."""
    make: Callable[[World, Any], Any]

    def apply(self, world: World, value: Any, path: Path) -> Any:
        if not path:
            return self.make(world, value)
        copy = value.copy()
        copy[path[0]] = self.apply(world, value[path[0]], path[1:])
        return copy


def to(value: Any) -> Callable[[World, Any], Any]:
    return lambda *_: value


class Changes:
    def __init__(self, function: Function, stale: dict[str, int]) -> None:
        self.function = function
        self.stale = stale

    def of_call(self, arguments: dict[str, Any]) -> Iterator[Change]:
        for name, it in self.function.parameters.items():
            yield from self.of((name,), it, arguments[name])

    def of(self, path: Path, it: Variable, value: Any) -> Iterator[Change]:
        where = f"{self.function.name} {'.'.join(map(str, path))}"
        if it.is_handle:
            found = self.of_handle(where, it, value)
        elif it.is_pointer:
            found = self.of_pointer(where, it, value)
        else:
            found = self.of_number(where, it, value) if isinstance(value, int) else iter(())
        for title, outcome, make in found:
            yield Change(path, title, ANY if IGNORED.search(where) else outcome, make)
        if isinstance(value, dict):
            for name, member in value.items():
                yield from self.of((*path, name), STRUCTS[it.base][name], member)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from self.of((*path, index), it.element, item)

    def of_handle(self, where: str, it: Variable, value: int | None) -> Iterator[tuple]:
        if self.function.name == ending(it.base):
            yield "NULL", "OK", to(None)
        elif value is not None:
            is_field = "." in where
            outcome = REFUSED if is_field else "INVALID_HANDLE"
            yield "NULL", ANY if may_be_null(where, it) else outcome, to(None)
        outcome = REFUSED if value is None else "INVALID_HANDLE"
        other = "source" if it.base == "tenon_hasher" else "hasher"
        yield "released", outcome, to(self.stale[it.base])
        yield f"a {other}", outcome, lambda world, _: getattr(world, other)
        yield "plain memory", outcome, lambda world, _: world.memory.place(bytes(64))
        yield "all ones", outcome, to(2**64 - 1)

    def of_pointer(self, where: str, it: Variable, value: Any) -> Iterator[tuple]:
        if value is not None:
            yield "NULL", ANY if may_be_null(where, it) else REFUSED, to(None)
        if it.base == "char" and not it.is_output:
            yield "empty", ANY, to(b"")
            yield "not UTF-8", REFUSED if it.name == "label" else ANY, to(b"\xff\xfe")
            yield "very long", REFUSED if it.name == "label" else ANY, to("é".encode() * 20_000)
        if is_extensible(it):
            size = c.sizeof(ctype(it.element))
            for stated in 0, 4, size - 1, 2**16, 2**32 - 1:
                yield f"of {stated} bytes", "INVALID_ARGUMENT", resize(stated)
            yield "longer, with zeros", "OK", resize(size + 64)
            outcome = "OK" if it.is_output else "UNSUPPORTED"
            yield "longer, with more", outcome, resize(size + 8, UNWRITTEN)

    def of_number(self, where: str, it: Variable, value: int) -> Iterator[tuple]:
        bits = 8 * c.sizeof(ctype(it))
        if TRUSTED.search(where):
            outcomes = {}
        elif it.name == "reserved":
            outcomes = {1: "INVALID_ARGUMENT"}
        elif it.name == "flags":
            known = self.function.flag_bits
            flags = [1 << bit for bit in (*range(known.bit_length() + 1), 31)]
            flags = [flag for flag in flags if flag != GIVES_AWAY.get(where)]
            outcomes = {value | flag: ANY if flag & known else REFUSED for flag in flags}
        else:
            outcomes = {0: ANY} if "origin" in where and EXTENT.search(where) else {0: ANY, 1: ANY}
            if not EXTENT.search(where):
                outcomes[2 ** (bits * 3 // 4 - 2)] = ANY
            is_unbounded = UNBOUNDED.search(where) or ROOM.search(where)
            outcomes |= dict.fromkeys(IMPOSSIBLE[bits], ANY if is_unbounded else REFUSED)
            if ABSTRACT.search(where):
                outcomes |= dict.fromkeys(IMPOSSIBLE[bits][1:], ANY)
        for number, outcome in outcomes.items():
            if number != value:
                yield f"{number:#x}", outcome, to(number)


def resize(size: int, tail: bytes = b"\0") -> Callable[[World, Any], Any]:
    return lambda _, value: Resized(value, size, tail)


def may_be_null(where: str, it: Variable) -> bool:
    return "NULL" in it.comment or NULLABLE.search(where) is not None
