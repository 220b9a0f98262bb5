"""Latest values: one writer publishes versions, and any number of readers copy the newest."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _abi, _arrays, _names, _native, _os_handles
from ._arrays import Data, ShapeLike
from ._awaiting import AwaitableLatest
from ._compiled import CompiledHandle
from ._convert import unsigned
from ._handle import OwnedHandle
from ._layouts import Bundle, BundleLayout
from ._names import Name
from ._native import Draft
from ._waiting import wait_in_steps
from .errors import BusyError
from .region import PeerState


class Value(NamedTuple):
    """A reader's own copy of one version."""

    version: int
    array: NDArray[Any]


class Latest(CompiledHandle, AwaitableLatest):
    """A latest value, with the type and shape that its writer gave it. It pickles by name.

    A wait raises TimeoutError, or PeerLostError once for each writer that has died or closed.
    """

    def __init__(self, owned: OwnedHandle, readonly: bool = False, any_owner: bool = False) -> None:
        """Use `create` or `open`."""
        self._calls: _native.Reader = _native.Reader("Latest")
        super().__init__(owned)
        self._any_owner = any_owner
        info = self._info()
        self.name: str = info.name.decode()
        self.capacity: int = info.capacity
        self.readonly = readonly

    @classmethod
    def create(
        cls,
        capacity: int,
        name: Name | None = None,
        *,
        persistent: bool = False,
        unlink_on_close: bool = False,
        sparse: bool = False,
        prefault: bool = False,
        mode: int = 0o600,
        nameless: bool = False,
        exist_ok: bool = False,
        any_owner: bool = False,
    ) -> Latest:
        """Creates a value of up to `capacity` bytes, with no version and no writer.

        A name in use raises FileExistsError, or with `exist_ok` is opened if it has this capacity.
        Another user's, or one that is more open than `mode`, also needs `any_owner`.
        """
        desc = _abi.tenon_latest_desc(
            flags=_names.creation_flags(nameless, persistent, unlink_on_close, sparse, prefault),
            name=_names.exact(name),
            capacity=unsigned(capacity, "capacity"),
            mode=unsigned(mode, "mode", 32),
        )

        def create() -> Latest:
            owned = OwnedHandle(_abi.tenon_latest_release)
            _abi.tenon_latest_create(desc, ctypes.byref(owned))
            return cls(owned)

        if not exist_ok or name is None:
            return create()
        return _names.create_or_open(
            create, partial(cls.open, name), mode, any_owner, {"capacity": capacity}
        )

    @classmethod
    def open(
        cls,
        name: Name,
        *,
        timeout: float | None = 0,
        readonly: bool = False,
        any_owner: bool = False,
    ) -> Latest:
        """Opens a latest value, or raises FileNotFoundError after `timeout` seconds.

        Another user's value raises PermissionError unless `any_owner`.
        """
        flags = _names.opening_flags(any_owner, readonly)
        owned = OwnedHandle(_abi.tenon_latest_release)
        out = ctypes.byref(owned)
        _names.find(name, timeout, lambda exact, ns: _abi.tenon_latest_open(exact, flags, ns, out))
        return cls(owned, readonly, any_owner)

    @classmethod
    def from_os_handle(
        cls, os_handle: int, *, readonly: bool = False, any_owner: bool = False
    ) -> Latest:
        """As `open`, from a file descriptor or a Windows HANDLE, which stays the caller's."""
        flags = _names.opening_flags(any_owner, readonly)
        owned = OwnedHandle(_abi.tenon_latest_release)
        _abi.tenon_latest_import(_os_handles.checked(os_handle), flags, ctypes.byref(owned))
        return cls(owned, readonly, any_owner)

    def export_os_handle(self, *, readonly: bool = False) -> int:
        """For `from_os_handle` in a peer. It keeps the memory until `tenon.close_os_handle`."""
        return _os_handles.export(_abi.tenon_latest_export, self._handle, readonly)

    def _info(self) -> _abi.tenon_latest_info:
        info = _abi.tenon_latest_info()
        _abi.tenon_latest_get_info(self._handle, info)
        return info

    @property
    def version(self) -> int:
        """The newest version, or 0 if there is none yet."""
        return int(self._info().version)

    @property
    def writer_state(self) -> PeerState:
        return PeerState(self._info().writer_state)

    def wait(self, newer_than: int = 0, timeout: float | None = None) -> int:
        """Waits for a version above `newer_than`, and gives the newest."""
        return self._calls.wait(newer_than, timeout)

    def read(
        self,
        dtype: DTypeLike | None = np.uint8,
        shape: ShapeLike | None = -1,
        newer_than: int = 0,
        *,
        timeout: float | None = None,
    ) -> Value:
        """Waits for a version above `newer_than`, and gives a copy of the newest.

        A value of another type or shape raises MismatchError. A `dtype` or `shape` of None takes
        the one that was published. The defaults take any value's bytes.
        """
        return Value(*self._calls.read(dtype, shape, newer_than, timeout))

    def read_bundle(
        self, newer_than: int = 0, *, timeout: float | None = None
    ) -> tuple[int, Bundle]:
        """As `read`, for a bundle: gives the version, and a dict of the reader's own arrays."""
        return self._calls.read_bundle(newer_than, timeout)

    def read_into(self, out: Any, newer_than: int = 0, *, timeout: float | None = None) -> int:
        """Waits for a version above `newer_than`, copies the newest, and gives its number.

        `out` is an array, a writable buffer or a tensor in host memory.
        The value must have the type and shape of `out`, or its size if either is plain bytes.
        A failure leaves `out` as it was, unless the writer changes its pace, or the value's type or
        size, during this call. What had been written is then zeroed.
        """
        return self._calls.read_into(_arrays.writable(out, "out"), newer_than, timeout)

    def writer(self, *, timeout: float | None = 0) -> LatestWriter:
        """Becomes the writer. Raises BusyError if there is still another after `timeout`."""
        owned = OwnedHandle(_abi.tenon_latest_writer_release)
        out = ctypes.byref(owned)
        wait_in_steps(
            lambda ns: _abi.tenon_latest_writer_create(self._handle, 0, ns, out), timeout, BusyError
        )
        return LatestWriter(owned, self.capacity)

    def __reduce__(self) -> tuple[Any, ...]:
        self._require_open()
        return _reopen, (_names.for_pickle(self.name, self), self.readonly, self._any_owner)

    def __repr__(self) -> str:
        return f"<Latest {self.name!r} {self.capacity} bytes{' closed' * self.closed}>"


def _reopen(name: str, readonly: bool, any_owner: bool) -> Latest:
    return Latest.open(name, readonly=readonly, any_owner=any_owner)


class LatestWriter(CompiledHandle):
    """The one writer of a latest value. Readers never make it wait."""

    def __init__(self, owned: OwnedHandle, capacity: int) -> None:
        """Use `Latest.writer`."""
        self._calls: _native.Writer = _native.Writer("LatestWriter", False, capacity, capacity)
        super().__init__(owned)
        self.capacity = capacity

    def publish(self, data: Data | Mapping[str, Data]) -> int:
        """Publishes a copy of an array, with its type and shape, and gives the version.

        A mapping of names to arrays goes as a bundle, which only one thread at a time may publish.
        """
        return self._calls.write(data, None)

    def acquire(self, dtype: DTypeLike = np.uint8, shape: ShapeLike = -1) -> Draft:
        """Gives the next version to fill in place. Until the commit, readers get the last one."""
        return self._calls.acquire(dtype, shape, None)

    def acquire_bundle(self, layout: BundleLayout) -> Draft:
        """As `acquire`, for a bundle. `layout` maps each name to a type and a shape."""
        return self._calls.acquire_bundle(layout, None)
