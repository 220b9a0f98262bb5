"""C's completion queue, which gives back a number for each transfer that has ended."""

import ctypes
import itertools
from collections import deque
from typing import Generic, TypeVar

from . import _abi
from ._handle import Handle, OwnedHandle

T = TypeVar("T")

_CAPACITY = 256


class IdQueue(Handle, Generic[T]):
    """Keeps an object for each transfer, and gives it back once the transfer has ended."""

    def __init__(self) -> None:
        owned = OwnedHandle(_abi.tenon_completion_queue_release)
        _abi.tenon_completion_queue_create(owned)
        super().__init__(owned)
        self._ids = itertools.count()
        self._objects: dict[int, T] = {}
        self._collected: deque[int] = deque()

    def fileno(self) -> int:
        """A descriptor that is readable while there is something to collect. Do not close it."""
        descriptor = ctypes.c_int64()
        _abi.tenon_completion_queue_get_os_handle(self._handle, 0, descriptor)
        return descriptor.value

    def close(self) -> None:
        """Closes the queue and its descriptor. The transfers go on."""
        super().close()
        self._objects.clear()

    def _add(self, transfer: int | None, kept: T) -> None:
        number = next(self._ids)
        self._objects[number] = kept
        try:
            _abi.tenon_completion_queue_add(self._handle, transfer, number)
        except Exception:
            del self._objects[number]
            raise

    def _collect(self, timeout_ns: int) -> list[T]:
        ids, count = (ctypes.c_uint64 * _CAPACITY)(), ctypes.c_size_t()
        wait_ns = 0 if self._collected else timeout_ns
        try:
            _abi.tenon_completion_queue_collect(self._handle, wait_ns, ids, _CAPACITY, count)
        finally:  # If Ctrl-C came during the wait, the next call gives these.
            self._collected.extend(ids[: count.value])
        ended: list[T] = []
        try:
            while True:
                ended.append(self._objects.pop(self._collected.popleft()))
        except IndexError:
            return ended
