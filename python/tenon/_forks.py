"""Gives a forked child its own copy of each message that an array views.

The parent finishes such a message when it likes, and the producer then overwrites it. So its pages
are copied before the fork, and the child maps the copies in their place. That spoils the child's
mapping of the channel, which it therefore opens again.
"""

import ctypes
import mmap
import os
import sys
import threading
import weakref
from typing import NamedTuple, Protocol, cast

from . import _abi, _native
from ._handle import OwnedHandle
from ._second_mapping import MAP_FAILED

_MAP_FIXED = 0x10


class Reopenable(Protocol):
    def _reopen(self) -> None: ...


class OwnedConsumer(OwnedHandle):
    """A consumer's handle, which knows whose mapping its messages are in."""

    def __init__(self, channel: Reopenable) -> None:
        super().__init__(_abi.tenon_consumer_release)
        self.channel = weakref.ref(channel)


class _Pages(NamedTuple):
    slot: object
    """It keeps the message unfinished, and the channel mapped."""
    channel: Reopenable | None
    start: int
    content: bytes


_forking = threading.local()


def _copy_messages() -> None:
    _forking.copies = copies = list[_Pages]()
    for slot, consumer, address, size in _native.live_slots():
        if size:
            start = address - address % mmap.PAGESIZE
            length = -((start - address - size) // mmap.PAGESIZE) * mmap.PAGESIZE
            content = bytes((ctypes.c_char * length).from_address(start))
            copies.append(_Pages(slot, cast(OwnedConsumer, consumer).channel(), start, content))


def _take_copies() -> list[_Pages]:
    copies: list[_Pages] = vars(_forking).pop("copies", [])
    return copies


if sys.platform != "win32":

    def _map_copies() -> None:
        if not (copies := _take_copies()):
            return
        for channel in filter(None, {pages.channel for pages in copies}):
            channel._reopen()
        call = ctypes.CDLL(None, use_errno=True).mmap
        call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
        call.restype = ctypes.c_void_p
        access = mmap.PROT_READ | mmap.PROT_WRITE
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        for _slot, _channel, start, content in copies:
            if call(start, len(content), access, flags, -1, 0) == MAP_FAILED:
                raise OSError(ctypes.get_errno(), "cannot copy a message for the forked child")
            ctypes.memmove(start, content, len(content))

    os.register_at_fork(
        before=_copy_messages, after_in_parent=_take_copies, after_in_child=_map_copies
    )
