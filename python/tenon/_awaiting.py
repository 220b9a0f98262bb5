"""What lets a consumer and a latest value's reader join an event loop.

A coroutine sleeps on a descriptor, which takes nothing, and then makes the ordinary call with no
timeout. It is never suspended while it has a message, so cancelling it loses none.

Several tasks may wait on one object. Each message goes to one of them, and each version to all. If
something is already there, the coroutine returns without yielding, and any copy is made on the
loop's thread. On Windows, each waiting task uses a worker of the loop's default executor.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _abi
from ._arrays import ShapeLike
from ._handle import Handle
from ._layouts import Bundle
from ._native import Message

if TYPE_CHECKING:
    from .latest import Value

T = TypeVar("T")


def _descriptor(get: Callable[..., None], handle: int | None) -> int:
    found = ctypes.c_int64()
    get(handle, _abi.TENON_OS_HANDLE_SOCKET, found)
    return found.value


async def _retry(source: Any, attempt: Callable[[], T], timeout: float | None) -> T:
    from ._readiness import retry  # Only programs that use asyncio pay to import it.

    return await retry(source, attempt, timeout)


class AwaitableConsumer(Handle):
    _calls: Any
    borrow: Callable[..., Message]
    borrow_bundle: Callable[..., Message]

    def fileno(self) -> int:
        """A descriptor that is readable while a receive has something to give or to raise.

        On Windows it is a socket. Do not read or close it. The first call starts a thread.
        """
        return _descriptor(_abi.tenon_consumer_get_os_handle, self._handle)

    async def receive_async(
        self,
        dtype: DTypeLike | None = np.uint8,
        shape: ShapeLike | None = -1,
        timeout: float | None = None,
    ) -> NDArray[Any]:
        """As `receive`, for asyncio. Cancelling it loses no message."""
        # The message is finished last, so Ctrl-C on the way here has it delivered again.
        take: Callable[[], Message] = partial(self._calls.take, dtype, shape, 0, True)
        return (await _retry(self, take, timeout))._finished_array

    async def borrow_async(
        self,
        dtype: DTypeLike | None = np.uint8,
        shape: ShapeLike | None = -1,
        timeout: float | None = None,
    ) -> Message:
        """As `borrow`, for asyncio."""
        return await _retry(self, partial(self.borrow, dtype, shape, 0), timeout)

    async def receive_bundle_async(self, timeout: float | None = None) -> Bundle:
        """As `receive_bundle`, for asyncio."""
        take: Callable[[], Message] = partial(self._calls.take_bundle, 0, True)
        return (await _retry(self, take, timeout))._finished_bundle

    async def borrow_bundle_async(self, timeout: float | None = None) -> Message:
        """As `borrow_bundle`, for asyncio."""
        return await _retry(self, partial(self.borrow_bundle, 0), timeout)


class AwaitableLatest(Handle):
    wait: Callable[..., int]
    read: Callable[..., Value]
    read_into: Callable[..., int]
    read_bundle: Callable[..., tuple[int, Bundle]]
    _polled_version = 0

    def fileno(self) -> int:
        """A descriptor that is readable while there is news that this object has not yet given.

        That is a newer version, or a lost writer. On Windows it is a socket. Do not read or close
        it. The first call starts a thread.
        """
        return _descriptor(_abi.tenon_latest_get_os_handle, self._handle)

    async def wait_async(self, newer_than: int = 0, timeout: float | None = None) -> int:
        """As `wait`, for asyncio."""
        return await _retry(self, lambda: _poll(self, newer_than, self.wait), timeout)

    async def read_async(
        self,
        dtype: DTypeLike | None = np.uint8,
        shape: ShapeLike | None = -1,
        newer_than: int = 0,
        *,
        timeout: float | None = None,
    ) -> Value:
        """As `read`, for asyncio."""
        read = partial(self.read, dtype, shape)
        return await _retry(self, lambda: _poll(self, newer_than, read), timeout)

    async def read_into_async(
        self, out: Any, newer_than: int = 0, *, timeout: float | None = None
    ) -> int:
        """As `read_into`, for asyncio."""
        read = partial(self.read_into, out)
        return await _retry(self, lambda: _poll(self, newer_than, read), timeout)

    async def read_bundle_async(
        self, newer_than: int = 0, *, timeout: float | None = None
    ) -> tuple[int, Bundle]:
        """As `read_bundle`, for asyncio."""
        return await _retry(self, lambda: _poll(self, newer_than, self.read_bundle), timeout)


def _poll(latest: Any, newer_than: int, read: Callable[..., T]) -> T:
    """Any read makes the descriptor unreadable, so it also wakes the other tasks that wait."""
    from ._readiness import wake_all

    try:
        return read(newer_than, timeout=0)
    finally:
        if not latest.closed and (version := latest.version) != latest._polled_version:
            latest._polled_version = version
            wake_all(latest)
