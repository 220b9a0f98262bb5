"""Pools: NumPy arrays that reuse each other's memory, and figures on who holds it."""

import ctypes
import math
import os
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _abi, _arrays
from ._arrays import ShapeLike
from ._convert import text, unsigned
from ._handle import Finalizer, Handle, OwnedHandle, view
from ._library import ignoring_status
from .region import Region
from .slice import Slice

_free = ignoring_status(_abi.tenon_pool_free_pointer)


@dataclass(frozen=True)
class PoolStats:
    """A pool at one instant. The fields are those of tenon_pool_stats."""

    live_bytes: int
    peak_live_bytes: int
    held_bytes: int
    peak_held_bytes: int
    reserved_bytes: int
    largest_free_bytes: int
    live_count: int
    block_count: int
    alloc_count: int


@dataclass(frozen=True)
class TagStats:
    """What the arrays with one tag hold in a pool."""

    live_bytes: int
    peak_live_bytes: int
    live_count: int


class _Chunk(Finalizer):
    """An array's memory. The cleanup is ready before the allocation, so Ctrl-C leaks nothing."""

    def __init__(self, pool: OwnedHandle) -> None:
        self.pool, self.pointer = pool, ctypes.c_void_p()
        self.cleanup = partial(_free, pool.value, self.pointer)


@lru_cache(maxsize=1024)
def _tag_flags(tag: str) -> int:
    flags = ctypes.c_uint32()
    _abi.tenon_tag_get(text(tag, "tag"), flags)
    return flags.value


class Pool(Handle):
    """Makes arrays, each of which is freed when its last view is dropped.

    It divides the process's own memory, or else `size` bytes of a region or a slice, from `offset`
    on. `limit` is the most bytes to hold. Its arrays stay valid after `close()`.

    Any thread may use it. A second pool on the same shared bytes raises RuntimeError. In a slice,
    an array's fabric address is `slice.address` plus its offset.
    """

    def __init__(
        self,
        memory: Region | Slice | None = None,
        *,
        offset: int = 0,
        size: int | None = None,
        limit: int | None = None,
        alignment: int = 64,
        label: str | None = None,
    ) -> None:
        if size == 0 or limit == 0:  # C would take that for no bound.
            raise ValueError(f"size is {size} and limit is {limit}, but neither may be 0")
        source, self._start = _source(
            memory, unsigned(offset, "offset"), unsigned(size or 0, "size")
        )
        # No array can see freed bytes, so the pool may give them back whenever it runs short.
        desc = _abi.tenon_pool_desc(
            flags=_abi.TENON_POOL_TRIM_AND_RETRY,
            alignment=unsigned(alignment, "alignment"),
            limit=unsigned(limit or 0, "limit"),
            label=text(label, "label"),
        )
        owned = OwnedHandle(_abi.tenon_pool_release)
        _abi.tenon_pool_create(source, desc, ctypes.byref(owned))
        super().__init__(owned)

    def empty(
        self, shape: ShapeLike, dtype: DTypeLike = np.float64, *, tag: str | None = None
    ) -> NDArray[Any]:
        """As `numpy.empty`. It raises MemoryError at the limit, or if the memory is used up."""
        extents, element = _arrays.extents(shape), _arrays.shareable(dtype)
        size = element.itemsize * math.prod(unsigned(extent, "an extent") for extent in extents)
        size = unsigned(size, "the array's size")
        flags, owned = 0 if tag is None else _tag_flags(tag), self._require_open()
        chunk = _Chunk(owned)
        out = ctypes.byref(chunk.pointer)
        try:
            _abi.tenon_pool_alloc_pointer(owned, size, 0, flags, out)
        except (ValueError, OSError) as refusal:  # The arguments are sound, so room is lacking.
            raise MemoryError(getattr(refusal, "strerror", None) or str(refusal)) from None
        return np.ndarray(extents, element, view(chunk.pointer.value or 0, size, chunk))

    def zeros(
        self, shape: ShapeLike, dtype: DTypeLike = np.float64, *, tag: str | None = None
    ) -> NDArray[Any]:
        """As `empty`, with every byte cleared."""
        array = self.empty(shape, dtype, tag=tag)
        ctypes.memset(array.ctypes.data, 0, array.nbytes)
        return array

    def offset_of(self, array: NDArray[Any]) -> int:
        """The bytes from the start of the region or slice to one of this pool's arrays or views."""
        if self._start is None:
            raise ValueError("the Pool is not on a region or a slice, so it has no offsets")
        address: int = array.ctypes.data
        try:
            _abi.tenon_pool_find_chunk(self._handle, address, 0, _abi.tenon_chunk())
        except FileNotFoundError:
            raise ValueError("the array is not one of this pool's") from None
        return address - self._start

    def stats(self) -> PoolStats:
        found = _abi.tenon_pool_stats()
        _abi.tenon_pool_get_stats(self._handle, found)
        return PoolStats(*(getattr(found, field.name) for field in fields(PoolStats)))

    def tags(self) -> dict[str, TagStats]:
        """Each tag that has had an array since `reset_peaks()`. "" stands for no tag."""
        count = ctypes.c_size_t(16)
        while True:
            found = (_abi.tenon_tag_stats * count.value)()
            try:
                _abi.tenon_pool_list_tags(self._handle, found, len(found), count)
                break
            except ValueError:
                if count.value <= len(found):
                    raise
        return {
            tag.name.decode(): TagStats(tag.live_bytes, tag.peak_live_bytes, tag.live_count)
            for tag in found[: count.value]
        }

    def reset_peaks(self) -> None:
        """Lowers the peaks to the present values."""
        _abi.tenon_pool_reset_peaks(self._handle)

    def trim(self) -> None:
        """Gives back the memory that no array uses."""
        _abi.tenon_pool_trim(self._handle)

    def dump(self, path: str | os.PathLike[str]) -> None:
        """Writes every chunk and hole to a JSON file, which the command `tenon pool` reads."""
        _abi.tenon_pool_dump(self._handle, text(os.fspath(path), "path"))


def _source(
    memory: Region | Slice | None, offset: int, size: int
) -> tuple[OwnedHandle, int | None]:
    """Gives a source, and the address from which its offsets count."""
    source = OwnedHandle(_abi.tenon_source_release)
    out = ctypes.byref(source)
    if isinstance(memory, Region):
        in_region = _abi.tenon_region_source_desc(offset=offset, size=size)
        _abi.tenon_source_create_region(memory._handle, in_region, out)
        return source, memory._info.data
    if isinstance(memory, Slice):
        if memory.cuda:
            raise TypeError("a CUDA slice cannot hold NumPy arrays")
        in_slice = _abi.tenon_slice_source_desc(offset=offset, size=size)
        _abi.tenon_source_create_slice(memory._handle, in_slice, out)
        return source, memory._memory
    if memory is not None:
        raise TypeError(f"memory must be a Region, a Slice or None, not {type(memory).__name__}")
    if offset or size:
        raise ValueError("offset and size need a region or a slice: bound other pools with limit")
    _abi.tenon_source_create_host(None, out)
    return source, None
