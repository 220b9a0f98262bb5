"""Static planning: gives buffers whose lifetimes are known their offsets in one small arena."""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _abi
from ._convert import unsigned
from ._interruptible import InterruptibleCall
from ._waiting import nanoseconds
from .errors import BudgetExhaustedError, DoesNotFitError

__all__ = ["UNLIMITED_EFFORT", "Plan", "solve"]

UNLIMITED_EFFORT = 2**64 - 1
_NO_PLAN_YET = 2**64 - 1

_c_library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
# As a progress callback, strlen() stops the search once its text is not empty. Unlike a Python
# callback, it does not queue for the GIL every millisecond.
_stop_when_flagged = ctypes.cast(_c_library.strlen, _abi.tenon_plan_progress_fn)


@dataclass(frozen=True, eq=False)
class Plan:
    """Where each buffer lies, in an arena of `size` bytes. No plan is below `lower_bound`.

    Each offset counts from the start of the buffer's block, and `size` is the sum of the blocks.
    Without `max_block`, the arena is block 0.
    """

    offsets: NDArray[np.uint64]
    size: int
    lower_bound: int
    optimal: bool
    blocks: NDArray[np.uint32] = field(default_factory=lambda: np.zeros(0, np.uint32))
    block_sizes: tuple[int, ...] = ()


def solve(
    lower: ArrayLike,
    upper: ArrayLike,
    size: ArrayLike,
    alignment: ArrayLike = 1,
    *,
    pins: ArrayLike = (),
    gaps: ArrayLike = (),
    aliases: ArrayLike = (),
    capacity: int | None = None,
    effort: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
    max_block: int | None = None,
    pin_blocks: ArrayLike = 0,
) -> Plan:
    """Chooses offsets such that buffers that are live together share no byte.

    Buffer i is live from `lower[i]` up to, but not at, `upper[i]`, or at that time alone if the
    two are equal. A single number in place of one of the four columns stands for every buffer.
    The other arrays have rows of:

        pins     buffer, offset
        gaps     buffer, lower, upper, held_offset, held_size
        aliases  buffer, parent, offset

    With `max_block`, the plan has several blocks of at most that many bytes, and `pin_blocks`
    gives the block of each pin, or of all.

    The search ends at the first plan within `capacity`, after `effort` (about a microsecond
    each), after `time_limit` seconds, or when `progress(size, lower_bound)` returns a true value.
    If `capacity` is not met, DoesNotFitError or BudgetExhaustedError has the best plan as `plan`.
    """
    buffers = _buffers(lower=lower, upper=upper, size=size, alignment=alignment)
    tables = {
        "buffers": ("buffer", buffers),
        "pins": ("pin", _rows(pins, "pins", "buffer, offset")),
        "gaps": ("gap", _rows(gaps, "gaps", "buffer, lower, upper, held_offset, held_size")),
        "aliases": ("alias", _rows(aliases, "aliases", "buffer, parent, offset")),
    }
    desc = _abi.tenon_plan_desc(
        capacity=_limit(capacity, "capacity"),
        effort=_limit(effort, "effort"),
        time_limit_ns=0 if time_limit is None else max(nanoseconds(time_limit), 1),
        seed=unsigned(seed, "seed"),
        max_block=_limit(max_block, "max_block"),
    )
    pinned_in = _pin_blocks(pin_blocks, len(tables["pins"][1]), max_block)
    desc.pin_blocks = pinned_in.ctypes.data_as(ctypes.POINTER(ctypes.c_uint32))
    for name, (noun, rows) in tables.items():
        setattr(desc, name, rows.ctypes.data_as(type(getattr(desc, name))))
        setattr(desc, f"{noun}_count", len(rows))
        setattr(desc, f"{noun}_stride", rows.shape[1] * rows.itemsize)

    interruptible = InterruptibleCall()
    flag = ctypes.create_string_buffer(2)
    if progress is None:
        desc.progress, desc.user_data = _stop_when_flagged, ctypes.cast(flag, ctypes.c_void_p)
    else:
        desc.progress = _abi.tenon_plan_progress_fn(
            lambda _, best, bound: (
                not interruptible.run_in_caller(
                    lambda: best == _NO_PLAN_YET or not progress(best, bound)
                )
            )
        )
    try:
        return interruptible.run(lambda: _search(desc, (tables, pinned_in, flag)))
    finally:
        flag.value = b"!"


def _search(desc: _abi.tenon_plan_desc, _borrowed: object) -> Plan:
    offsets = np.zeros(desc.buffer_count, np.uint64)
    blocks = np.zeros(desc.buffer_count, np.uint32)
    block_sizes = np.zeros(desc.buffer_count if desc.max_block else 0, np.uint64)
    desc.out_blocks = blocks.ctypes.data_as(ctypes.POINTER(ctypes.c_uint32))
    desc.out_block_sizes = block_sizes.ctypes.data_as(ctypes.POINTER(ctypes.c_uint64))
    result = _abi.tenon_plan_result()

    def found() -> Plan:
        optimal = bool(result.flags & _abi.TENON_PLAN_RESULT_OPTIMAL)
        sizes = block_sizes[: result.block_count].tolist() if desc.max_block else [result.size]
        return Plan(offsets, result.size, result.lower_bound, optimal, blocks, tuple(sizes))

    try:
        _abi.tenon_plan_solve(desc, offsets.ctypes.data_as(ctypes.POINTER(ctypes.c_uint64)), result)
    except (DoesNotFitError, BudgetExhaustedError) as error:
        error.plan = found()
        raise
    return found()


def _limit(value: int | None, what: str) -> int:
    if value == 0:  # The library would read 0 as "not set".
        raise ValueError(f"{what} is 0, but must be None or at least 1")
    return 0 if value is None else unsigned(value, what)


def _whole_numbers(values: ArrayLike, what: str) -> NDArray[np.uint64]:
    array: NDArray[Any] = np.asarray(values)
    if array.dtype.kind in "iu" and array.min(initial=0) >= 0:
        return array.astype(np.uint64, copy=False)
    # NumPy makes floats of a list that holds numbers on both sides of 2**63.
    exact = np.asarray(values, dtype=object)
    try:
        numbers = [unsigned(value, f"a value of {what}") for value in exact.flat]
    except TypeError as error:
        raise TypeError(f"{what} must hold whole numbers: {error}") from None
    return np.array(numbers, np.uint64).reshape(exact.shape)


def _pin_blocks(values: ArrayLike, count: int, max_block: int | None) -> NDArray[np.uint32]:
    array = _whole_numbers(values, "pin_blocks")
    if array.shape not in ((), (count,)):
        raise ValueError(f"pin_blocks has the shape {array.shape}, but there are {count} pins")
    if array.any() and max_block is None:
        raise ValueError("pin_blocks needs max_block")
    unsigned(int(array.max(initial=0)), "a value of pin_blocks", 32)
    return np.broadcast_to(array, count).astype(np.uint32, order="C")


def _buffers(**columns: ArrayLike) -> NDArray[np.uint64]:
    arrays = {name: _whole_numbers(values, name) for name, values in columns.items()}
    shapes = {array.shape for array in arrays.values()} - {()}
    if len(shapes) != 1 or len(min(shapes)) != 1:
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"the columns must be flat and of one length, but have the shapes {found}")
    return np.stack(np.broadcast_arrays(*arrays.values()), axis=1)


def _rows(values: ArrayLike, what: str, fields: str) -> NDArray[np.uint64]:
    array = _whole_numbers(values, what)
    width = fields.count(",") + 1
    if array.shape != (0,) and array.shape[1:] != (width,):
        raise ValueError(f"{what} must be rows of ({fields}), but has the shape {array.shape}")
    return np.require(array.reshape(-1, width), requirements=["C", "ALIGNED"])
