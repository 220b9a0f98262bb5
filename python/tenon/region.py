"""Regions: arrays that processes share, and waiting on their words."""

from __future__ import annotations

import ctypes
import enum
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _abi, _arrays, _dlpack, _dtypes, _names, _native, _os_handles
from ._arrays import Data, ShapeLike
from ._convert import unsigned
from ._handle import Handle, OwnedHandle, view
from ._names import Name
from ._private_mapping import map_privately, prefault
from ._waiting import wait_in_steps
from .errors import BusyError, MismatchError

_Layout = tuple[tuple[int, ...], np.dtype[Any]]


class PeerState(enum.Enum):
    """The state of a seat's holder, a producer, a consumer or a writer."""

    AWAITED = _abi.TENON_PEER_AWAITED
    PRESENT = _abi.TENON_PEER_PRESENT
    LEFT = _abi.TENON_PEER_LEFT
    DIED = _abi.TENON_PEER_DIED
    UNKNOWN = _abi.TENON_PEER_UNKNOWN


class Seat(Handle):
    """A seat, held until it is closed or collected. A forked child does not hold it."""


def _layout(shape: ShapeLike, dtype: DTypeLike) -> _Layout:
    element = _arrays.shareable(dtype)
    return _arrays.extents(shape) + element.shape, element.base


def _describe(layout: _Layout | None, flags: int) -> _abi.tenon_region_desc:
    desc = _abi.tenon_region_desc(flags=flags)
    if layout is not None:
        shape, dtype = layout
        desc.rank = len(shape)
        desc.shape = (ctypes.c_uint64 * len(shape))(*(unsigned(n, "an extent") for n in shape))
        if number := _arrays.to_tenon(dtype):
            desc.dtype = number
        else:
            desc.record_size = dtype.itemsize
    return desc


def _open(desc: _abi.tenon_region_desc, layout: _Layout | None, owned: OwnedHandle) -> None:
    """As any other type that NumPy lacks, a narrow float can be stated for opaque records."""
    try:
        _abi.tenon_region_open(desc, ctypes.byref(owned))
    except MismatchError as mismatch:
        if layout is None or not _dtypes.narrow_code(layout[1]):
            raise
        as_records = _abi.tenon_region_desc.from_buffer_copy(desc)
        as_records.dtype, as_records.record_size = _abi.tenon_dtype(), layout[1].itemsize
        try:
            _abi.tenon_region_open(as_records, ctypes.byref(owned))
        except MismatchError:
            raise mismatch from None


class Region(Handle):
    """An array in shared memory, which is removed once no process holds it.

    A region pickles by name, so keep it open until the receiver has unpickled it.

    Structs, strings, dates and the other byte order are stored as opaque records, so `open` needs
    their `dtype`. Without the package ml_dtypes, bfloat16 and 8-bit floats are records with one
    field, which has the type's name. `memoryview(region)` needs Python 3.12, but `buf` does not.
    """

    def __init__(
        self,
        owned: OwnedHandle,
        stated: _Layout | None,
        relaxed: bool = False,
        any_owner: bool = False,
        prefaulted: bool = False,
    ) -> None:
        """Use `create` or `open`."""
        super().__init__(owned)
        self._stated, self._relaxed, self._any_owner = stated, relaxed, any_owner
        self._info = info = _abi.tenon_region_info()
        _abi.tenon_region_get_info(owned.value, info)
        shape, dtype = stated or _layout(
            info.shape[: info.rank], _arrays.to_numpy(info.dtype, info.element_size)
        )
        self._shape, self._dtype = shape, dtype
        # This is made now, since a region that has been removed cannot be mapped again.
        self._private_bytes = self._map_privately(readonly=True)
        if prefaulted and self._private_bytes is not None:
            prefault(self._private_bytes)

    def _map_privately(self, readonly: bool) -> NDArray[np.uint8] | None:
        if not (self.readonly and self.nbytes):
            return None
        return map_privately(self._require_open(), self.nbytes, readonly)

    def close(self) -> None:
        """Closes the region, if it is open. Arrays that view its memory stay valid."""
        self._private_bytes = None
        super().close()

    @classmethod
    def create(
        cls,
        shape: ShapeLike,
        dtype: DTypeLike,
        name: Name | None = None,
        *,
        exist_ok: bool = False,
        published: bool = True,
        persistent: bool = False,
        unlink_on_close: bool = False,
        sparse: bool = False,
        prefault: bool = False,
        mode: int = 0o600,
        any_owner: bool = False,
        nameless: bool = False,
    ) -> Region:
        """Creates a zero-filled array, under a new GUID if it has no name and is not `nameless`.

        A name in use raises FileExistsError, or is opened if `exist_ok`. Unless `published`, nobody
        can open the region until `publish()`. The rest are the options of tenon/region.h.
        """
        flags = _names.creation_flags(nameless, persistent, unlink_on_close, sparse, prefault)
        flags |= _abi.TENON_REGION_CREATE_OR_OPEN if exist_ok else 0
        flags |= 0 if published else _abi.TENON_REGION_UNPUBLISHED
        flags |= _abi.TENON_REGION_ANY_OWNER if any_owner else 0
        return cls._create(_layout(shape, dtype), flags, name, mode)

    @classmethod
    def from_bundle(
        cls,
        mapping: Mapping[str, Data],
        name: Name | None = None,
        *,
        persistent: bool = False,
        unlink_on_close: bool = False,
        mode: int = 0o600,
        nameless: bool = False,
    ) -> Region:
        """Creates a region with a copy of the named tensors. Nobody can open it half written."""
        flags = _names.creation_flags(nameless, persistent, unlink_on_close, False, False)
        flags |= _abi.TENON_REGION_BUNDLE | (0 if nameless else _abi.TENON_REGION_UNPUBLISHED)
        layout = _layout(_native.bundle_size(mapping), np.uint8)
        with ExitStack() as on_failure:
            region = on_failure.enter_context(cls._create(layout, flags, name, mode))
            _native.write_bundle(mapping, region._bytes())
            region.publish()
            on_failure.pop_all()
        return region

    @classmethod
    def _create(cls, layout: _Layout, flags: int, name: Name | None, mode: int) -> Region:
        desc = _describe(layout, flags)
        desc.name, desc.mode = _names.exact(name), unsigned(mode, "mode", 32)
        owned = OwnedHandle(_abi.tenon_region_release)
        _abi.tenon_region_create(desc, ctypes.byref(owned))
        return cls(owned, layout, any_owner=bool(flags & _abi.TENON_REGION_ANY_OWNER))

    @classmethod
    def open(
        cls,
        name: Name,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        timeout: float | None = 0,
        readonly: bool = False,
        relaxed: bool = False,
        prefault: bool = False,
        any_owner: bool = False,
    ) -> Region:
        """Opens an array by its name or GUID, or raises FileNotFoundError after `timeout` seconds.

        A shape or a type must equal the stored one, or with `relaxed` only fit in the bytes. An
        object that Tenon did not create stores neither, so it gets the stated ones, or else opens
        as bytes. Another user's region raises PermissionError unless `any_owner`.

        If no region has the exact name, it is also tried as a GUID in any spelling.

        `readonly` maps the region copy-on-write, because PyTorch ignores that flag. The views of
        one Region share their private pages, and `from_dlpack(region)` gets pages of its own. On
        Windows each such mapping counts in full against the commit limit. Where the system gives
        none, `from_dlpack(region)` copies, or with `copy=False` raises BufferError.
        """
        if shape is not None and dtype is not None:
            layout = _layout(shape, dtype)
        elif shape is None and dtype is None:
            layout = None
        else:
            with cls.open(name, timeout=timeout, readonly=True, any_owner=any_owner) as stored:
                shape, dtype = stored._complete(shape, dtype, relaxed)
                return cls.open(
                    stored.name,
                    shape,
                    dtype,
                    readonly=readonly,
                    relaxed=relaxed,
                    prefault=prefault,
                    any_owner=any_owner,
                )

        desc = _describe(layout, _names.opening_flags(any_owner, readonly, relaxed, prefault))
        owned = OwnedHandle(_abi.tenon_region_release)

        def attempt(exact: bytes | None, timeout_ns: int) -> None:
            desc.name, desc.timeout_ns = exact or None, timeout_ns
            _open(desc, layout, owned)

        _names.find(name, timeout, attempt)
        return cls(owned, layout, relaxed, any_owner, prefault)

    @classmethod
    def from_os_handle(
        cls,
        os_handle: int,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        readonly: bool = False,
        relaxed: bool = False,
        prefault: bool = False,
        any_owner: bool = False,
    ) -> Region:
        """As `open`, from a file descriptor or a Windows HANDLE, which stays the caller's."""
        if (shape is None) != (dtype is None):
            with cls.from_os_handle(os_handle, readonly=True, any_owner=any_owner) as stored:
                shape, dtype = stored._complete(shape, dtype, relaxed)
        layout = None if shape is None or dtype is None else _layout(shape, dtype)
        flags = _names.opening_flags(any_owner, readonly, relaxed, prefault)
        desc = _describe(layout, flags | _abi.TENON_REGION_FROM_OS_HANDLE)
        desc.os_handle = _os_handles.checked(os_handle)
        owned = OwnedHandle(_abi.tenon_region_release)
        _open(desc, layout, owned)
        return cls(owned, layout, relaxed, any_owner, prefault)

    def export_os_handle(self, *, readonly: bool = False) -> int:
        """For `from_os_handle` in a peer. It keeps the memory until `tenon.close_os_handle`."""
        return _os_handles.export(_abi.tenon_region_export, self._handle, readonly)

    def _complete(self, shape: ShapeLike | None, dtype: DTypeLike | None, relaxed: bool) -> _Layout:
        """Fills in the shape or the type, whichever the caller left out."""
        element = self._dtype if dtype is None else _arrays.shareable(dtype)
        if shape is not None:
            return _layout(shape, element)
        if relaxed or self.is_foreign:
            return _layout(self.nbytes // element.itemsize, element)
        return self._shape, element

    @property
    def name(self) -> str:
        """What others open. Empty if it is nameless, came from a handle or has no elements."""
        return bytes(self._info.name).decode()

    @property
    def guid(self) -> uuid.UUID | None:
        """The GUID that has exactly this name, or None for any other name."""
        return _names.to_uuid(self._info.guid) if any(self._info.guid.words) else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def nbytes(self) -> int:
        return int(self._info.size)

    @property
    def readonly(self) -> bool:
        return bool(self._info.flags & _abi.TENON_REGION_READ_ONLY)

    @property
    def is_creator(self) -> bool:
        return bool(self._info.is_creator)

    @property
    def is_foreign(self) -> bool:
        """Whether something other than Tenon created it."""
        return bool(self._info.is_foreign)

    def _bytes(self) -> NDArray[np.uint8]:
        self._require_open()
        private = self._private_bytes
        if private is not None:
            return private
        if self._info.data:
            return view(self._info.data, self.nbytes, self._require_open(), self.readonly)
        return np.empty(0, np.uint8)

    @property
    def array(self) -> NDArray[Any]:
        """The shared memory itself. It and its views hold the region, even after `close()`."""
        return np.ndarray(self._shape, self._dtype, self._bytes())

    @property
    def buf(self) -> memoryview:
        """The array's bytes, which hold the region as the array does."""
        return self._bytes().data

    @property
    def bundle(self) -> dict[str, NDArray[Any]]:
        """The named tensors, in place. They hold the region, as `array` does.

        A region that was not created as a bundle raises MismatchError.

        Each use checks the bundle again, so keep the dict.
        """
        memory = self._bytes()
        if not self._info.flags & _abi.TENON_REGION_BUNDLE:
            raise MismatchError(f"the region holds {self._dtype} {self._shape}, not a bundle")
        return _native.view_bundle(memory)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is None:
            return np.asarray(self.array, dtype)
        return np.array(self.array, dtype, copy=copy)

    def __buffer__(self, flags: int) -> memoryview:
        return self.array.data

    def __dlpack__(self, **options: Any) -> Any:
        """An importer may write to a read-only region's tensor, so each gets its own pages."""
        array = self.array
        if self.readonly and self.nbytes and not options.get("copy"):
            # Before version 1, DLPack cannot say that a tensor is read-only.
            is_flagged = (options.get("max_version") or (0,))[0] >= 1
            pages = self._map_privately(readonly=is_flagged)
            if pages is not None:
                array = np.ndarray(self._shape, self._dtype, pages)
            elif options.get("copy") is None:
                array = array.copy()
            else:
                raise BufferError("this read-only region can be exported only as a copy")
        return _dlpack.to_capsule(array, self._info.dtype, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        self._require_open()
        name = _names.for_pickle(self.name, self) if self.nbytes else self.name
        return _reopen, (name, self._stated, self.readonly, self._relaxed, self._any_owner)

    def __repr__(self) -> str:
        return f"<Region {self.name!r} {self._dtype} {self._shape}{' closed' * self.closed}>"

    def publish(self) -> None:
        """Lets others open a region that was created with `published=False`."""
        _abi.tenon_region_publish(self._handle)

    def load(self, offset: int) -> int:
        """Atomically reads the word, a uint32, that is `offset` bytes into the array."""
        value = ctypes.c_uint32()
        _abi.tenon_region_load(self._handle, unsigned(offset, "offset"), value)
        return value.value

    def store(self, offset: int, value: int) -> None:
        """Atomically sets a word, and wakes its waiters."""
        word = unsigned(value, "value", 32)
        _abi.tenon_region_store(self._handle, unsigned(offset, "offset"), word)

    def add(self, offset: int, amount: int = 1) -> int:
        """Atomically adds to a word, modulo 2**32, wakes its waiters, and gives its old value."""
        before = ctypes.c_uint32()
        magnitude = unsigned(abs(amount), "the size of amount", 32)
        step = -magnitude % 2**32 if amount < 0 else magnitude
        _abi.tenon_region_add(self._handle, unsigned(offset, "offset"), step, before)
        return before.value

    def notify(self, offset: int) -> None:
        """Wakes the waiters of a word that was changed in some other way."""
        _abi.tenon_region_notify(self._handle, unsigned(offset, "offset"))

    def wait(
        self,
        offset: int,
        value: int,
        timeout: float | None = None,
        *,
        until_equal: bool = False,
        poll: bool = False,
        watch: int | None = None,
    ) -> int:
        """Waits while a word equals `value`, or until it does, and gives what it then holds.

        Set `poll` for a peer that stores without notifying. Raises TimeoutError, or PeerLostError
        once the holder of the seat `watch` has died or left.
        """
        desc = _abi.tenon_wait_desc()
        desc.flags |= _abi.TENON_WAIT_UNTIL_EQUAL if until_equal else 0
        desc.flags |= _abi.TENON_WAIT_POLL if poll else 0
        if watch is not None:
            desc.flags |= _abi.TENON_WAIT_WATCH
            desc.seat = unsigned(watch, "watch", 32)
        offset, value = unsigned(offset, "offset"), unsigned(value, "value", 32)
        found = ctypes.c_uint32()
        wait_in_steps(
            lambda ns: _abi.tenon_region_wait(self._handle, offset, value, ns, desc, found), timeout
        )
        return found.value

    def take_seat(self, seat: int, *, timeout: float | None = 0) -> Seat:
        """Takes a seat, so that others can watch this process.

        Raises BusyError if it is still held after `timeout`.
        """
        number, owned = unsigned(seat, "seat", 32), OwnedHandle(_abi.tenon_seat_release)
        out = ctypes.byref(owned)
        wait_in_steps(
            lambda ns: _abi.tenon_region_take_seat(self._handle, number, ns, out),
            timeout,
            BusyError,
        )
        return Seat(owned)

    def seat_state(self, seat: int) -> PeerState:
        state = ctypes.c_uint32()
        _abi.tenon_region_get_seat_state(self._handle, unsigned(seat, "seat", 32), state)
        return PeerState(state.value)

    def reset_seat(self, seat: int) -> None:
        """Forgets a seat's last holder, so that watching waits for the next."""
        _abi.tenon_region_reset_seat(self._handle, unsigned(seat, "seat", 32))


def _reopen(
    name: str, stated: _Layout | None, readonly: bool, relaxed: bool, any_owner: bool
) -> Region:
    shape, dtype = stated or (None, None)
    return Region.open(name, shape, dtype, readonly=readonly, relaxed=relaxed, any_owner=any_owner)


@dataclass(frozen=True)
class SweepReport:
    """What a sweep removed, and what it left because it is held, persistent or out of reach."""

    removed_count: int
    removed_bytes: int
    held_count: int
    persistent_count: int
    skipped_count: int


def sweep() -> SweepReport:
    """Removes every region, channel and latest value that Tenon created and nobody holds."""
    found = _abi.tenon_sweep_report()
    _abi.tenon_region_sweep(found)
    return SweepReport(
        found.removed_count,
        found.removed_bytes,
        found.held_count,
        found.persistent_count,
        found.skipped_count,
    )


def remove(name: Name) -> None:
    """Removes the name of a region, channel or latest value. Its holders keep the memory."""
    _abi.tenon_region_remove(_names.exact(name))
