"""Signals and atomics: changing a 64-bit word of any rank, and waiting for one of this rank."""

import ctypes
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, SupportsIndex

from . import _abi
from ._convert import unsigned
from ._interruptible import InterruptibleCall
from ._waiting import nanoseconds, wait_in_steps

Comparison = Literal["==", "!=", ">", ">=", "<", "<="]

_COMPARISONS = {
    "==": _abi.TENON_COMPARE_EQUAL,
    "!=": _abi.TENON_COMPARE_NOT_EQUAL,
    ">": _abi.TENON_COMPARE_GREATER,
    ">=": _abi.TENON_COMPARE_AT_LEAST,
    "<": _abi.TENON_COMPARE_LESS,
    "<=": _abi.TENON_COMPARE_AT_MOST,
}


class Signal(NamedTuple):
    """Sets the word at a fabric address to `value`, or adds that, once a copy's data has landed."""

    word: SupportsIndex
    value: SupportsIndex
    add: bool = False


def copy_desc(
    timeout: float, incarnation: int | None, signal: Signal | None = None
) -> _abi.tenon_copy_desc:
    desc = _abi.tenon_copy_desc(timeout_ns=max(nanoseconds(timeout), 1))
    if incarnation is not None:
        desc.incarnation = incarnation_number(incarnation)
    if signal is not None:
        if not isinstance(signal, Signal):
            raise TypeError(f"signal must be a tenon.Signal, not {type(signal).__name__}")
        desc.flags = _abi.TENON_COPY_SIGNAL_ADD if signal.add else 0
        desc.signal = _word_pointer(signal.word)
        desc.signal_value = unsigned(signal.value, "the signal's value")
    return desc


def is_mapped(fabric: int | None, address: SupportsIndex, what: str) -> bool:
    """Whether a fabric address can be reached without waiting for its owner."""
    found, number = _abi.tenon_fabric_location(), unsigned(address, what)
    try:  # The library would treat a number outside the fabric as a local pointer.
        _abi.tenon_fabric_locate(fabric, number, found)
    except FileNotFoundError:
        raise ValueError(f"{what}, {number:#x}, is not an address in the fabric") from None
    return bool(found.flags & _abi.TENON_LOCATION_MAPPED)


def apply_atomic(
    function: Callable[..., None],
    fabric: int | None,
    word: SupportsIndex,
    operands: list[int],
    desc: _abi.tenon_copy_desc,
) -> int:
    """Calls one of C's atomic operations, and gives what the word held before."""
    before = ctypes.c_uint64()
    arguments = fabric, _word_pointer(word), *operands, desc, before
    if is_mapped(fabric, word, "the word"):
        function(*arguments)
    else:
        InterruptibleCall().run(lambda: function(*arguments))
    return before.value


def wait_for_word(
    fabric: int | None,
    word: SupportsIndex,
    comparison: Comparison,
    value: int,
    timeout: float | None,
    watched: tuple[int, int] | None,
) -> int:
    """`watched` is a rank and its incarnation. Without the latter, a step could miss a restart."""
    if comparison not in _COMPARISONS:
        raise ValueError(f"comparison is {comparison!r}, but must be one of {list(_COMPARISONS)}")
    desc, found = _abi.tenon_fabric_wait_desc(), ctypes.c_uint64()
    if watched is not None:
        desc.flags = _abi.TENON_FABRIC_WAIT_WATCH
        desc.rank, desc.incarnation = (
            unsigned(watched[0], "watch", 32),
            incarnation_number(watched[1]),
        )
    condition = _word_pointer(word), _COMPARISONS[comparison], value
    wait_in_steps(lambda ns: _abi.tenon_fabric_wait(fabric, *condition, ns, desc, found), timeout)
    return found.value


def _word_pointer(word: SupportsIndex) -> Any:
    address = unsigned(word, "the word")
    if address == 0:  # In a copy, C would take that for no signal.
        raise ValueError("the word, 0x0, is not an address in the fabric")
    return ctypes.cast(address, ctypes.POINTER(ctypes.c_uint64))


def incarnation_number(number: int) -> int:
    if number == 0:  # C would take that for any incarnation.
        raise ValueError("incarnation is 0, which no rank has; None means any")
    return unsigned(number, "incarnation")
