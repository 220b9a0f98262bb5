"""Runs the calls that all ranks of a fabric make together."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import partial

from . import _abi
from ._convert import path_text
from ._interruptible import InterruptibleCall
from ._library import ignoring_status
from ._waiting import nanoseconds

Allgather = Callable[[bytes], Sequence[bytes]]
"""Sends this rank's bytes to every rank, and returns those of all ranks in their order."""

Meeting = str | os.PathLike[str] | Allgather
"""How the ranks meet: in a directory that they share, or through an allgather."""


def run_collective(
    call: Callable[..., None],
    fabric: int | None,
    count: int,
    meeting: Meeting,
    timeout: float | None,
    replace: bool,
) -> None:
    """`call` is C's connect or barrier, and `count` the number of ranks."""
    interruptible = InterruptibleCall()
    desc = _abi.tenon_collective_desc(timeout_ns=max(nanoseconds(timeout), 1))
    desc.flags = _abi.TENON_COLLECTIVE_REPLACE if replace else 0
    if callable(meeting):

        def allgather(_user_data: None, mine: int, everyone: int, size: int) -> int:
            done = interruptible.run_in_caller(
                lambda: _allgather(meeting, count, mine, everyone, size)
            )
            return _abi.TENON_OK if done else _abi.TENON_ERR_PEER_LOST

        desc.allgather = _abi.tenon_allgather_fn(allgather)
    else:
        desc.directory = path_text(meeting, "directory")
    cancel = partial(ignoring_status(_abi.tenon_fabric_cancel_collective), fabric)
    interruptible.run(lambda: call(fabric, desc), cancel)


def _allgather(gather: Allgather, count: int, mine: int, everyone: int, size: int) -> bool:
    parts = [memoryview(part).tobytes() for part in gather(ctypes.string_at(mine, size))]
    if len(parts) != count or any(len(part) != size for part in parts):
        raise ValueError(
            f"the allgather must give {count} parts of {size} bytes, but gave {len(parts)},"
            f" of {sorted({len(part) for part in parts})} bytes"
        )
    ctypes.memmove(everyone, b"".join(parts), count * size)
    return True
