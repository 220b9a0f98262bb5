"""Maps a read-only region copy-on-write, for the libraries that write to whatever they are given.

PyTorch has no read-only tensors, and ignores that flag of NumPy's and of DLPack's. In such a
mapping its write changes a private copy of one page, where it would otherwise end the process. The
other pages go on showing what the region's writers store.
"""

import ctypes
import mmap
import sys
from functools import partial

import numpy as np
from numpy.typing import NDArray

from . import _abi, _os_handles
from ._handle import Finalizer, OwnedHandle, view


class _PrivateMapping(Finalizer):
    region: OwnedHandle


def map_privately(region: OwnedHandle, size: int, readonly: bool) -> NDArray[np.uint8] | None:
    """Gives the region's first `size` bytes, which hold it, or None if the system refuses.

    `readonly` only sets NumPy's flag.
    """
    try:
        handle = _os_handles.export(_abi.tenon_region_export, region.value, True)
    except (OSError, ValueError, NotImplementedError):  # It may have been removed by now.
        return None
    try:
        mapping = _PrivateMapping()
        mapping.region = region
        address = _map(handle, size, mapping)
    finally:
        _os_handles.close_os_handle(handle)
    return None if address is None else view(address, size, mapping, readonly)


if sys.platform == "win32":
    _FILE_MAP_COPY = 1
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.MapViewOfFile.argtypes = [ctypes.c_void_p, *[ctypes.c_uint32] * 3, ctypes.c_size_t]
    _kernel.MapViewOfFile.restype = ctypes.c_void_p
    _kernel.UnmapViewOfFile.argtypes = [ctypes.c_void_p]

    def _map(handle: int, size: int, mapping: Finalizer) -> int | None:
        address: int | None = _kernel.MapViewOfFile(handle, _FILE_MAP_COPY, 0, 0, size)
        if address is not None:
            mapping.cleanup = partial(_kernel.UnmapViewOfFile, address)
        return address

elif sys.platform == "linux":
    from ._second_mapping import MAP_FAILED, libc

    _MAP_NORESERVE = 0x4000

    def _map(handle: int, size: int, mapping: Finalizer) -> int | None:
        # Python's own mmap would keep a descriptor open for as long as the mapping lasts.
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_NORESERVE
        address: int = libc.mmap(None, size, access, flags, handle, 0)
        if address == MAP_FAILED:
            return None
        mapping.cleanup = partial(libc.munmap, address, size)
        return address

else:

    def _map(handle: int, size: int, mapping: Finalizer) -> int | None:
        """macOS maps shared memory only as shared."""
        return None


def prefault(memory: NDArray[np.uint8]) -> None:
    """Reads each page. The system's own way to fill a private mapping would copy them all."""
    memory[:: mmap.PAGESIZE].max()
