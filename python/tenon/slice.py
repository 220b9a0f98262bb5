"""Slices: the parts of a rank's own windows that have memory behind them."""

import ctypes
import enum
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi
from ._convert import text, unsigned
from ._handle import Handle, OwnedHandle, view
from ._local import borrow, decref, decref_on_destroy, incref
from ._streams import wait_for_streams
from ._waiting import wait_in_steps
from .errors import BusyError


class Segment(enum.IntEnum):
    """One of the two parts of a fabric's addresses."""

    HOST = _abi.TENON_SEGMENT_HOST
    DEVICE = _abi.TENON_SEGMENT_DEVICE


class Slice(Handle):
    """Memory of this rank that others can reach, from Fabric.alloc() or Fabric.register().

    It is freed once it is closed, or collected, and no array views it.

    A GPU slice has `__cuda_array_interface__` in place of `array`. Once that has been read, the
    memory lasts until this object is collected.
    """

    def __init__(self, owned: OwnedHandle) -> None:
        super().__init__(owned)
        info = _abi.tenon_slice_info()
        _abi.tenon_slice_get_info(owned, info)
        self.address: int = info.address
        """Where it is in the fabric, which is the same for every rank."""
        self.size: int = info.size
        self.offset: int = info.offset
        """Its distance in bytes from the start of the window."""
        self.segment = Segment(info.segment)
        self.registered = bool(info.flags & _abi.TENON_SLICE_REGISTERED)
        self.cuda = bool(info.flags & _abi.TENON_SLICE_CUDA)
        self._memory: int = info.memory

    @property
    def array(self) -> NDArray[np.uint8]:
        """Its bytes, without a copy. Give them a type with `.view(dtype)`."""
        if self.cuda:
            raise TypeError("a CUDA slice has no NumPy array: use __cuda_array_interface__")
        return view(self._memory, self.size, self._require_open())

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self.cuda:
            raise AttributeError("only a CUDA slice has __cuda_array_interface__")
        # Importers refer to this object and not to its handle, so close() must not free the memory.
        self._kept_for_importers = self._require_open()
        data = (self._memory, False)
        return {"version": 3, "typestr": "|u1", "shape": (self.size,), "data": data}

    def export(self) -> bytes:
        """The blob that lets other ranks reach this slice and its rank. It is a secret."""
        blob = ctypes.create_string_buffer(_abi.TENON_SLICE_BLOB_SIZE)
        _abi.tenon_slice_export(self._handle, blob, len(blob))
        return blob.raw

    def __repr__(self) -> str:
        return f"<tenon.Slice of {self.size} bytes at {self.address:#x}>"


def alloc_slice(
    fabric: int | None, size: int, segment: Segment, label: str | None, timeout: float | None
) -> Slice:
    desc = _abi.tenon_slice_desc(label=text(label, "label"))
    where = Segment(segment), unsigned(size, "size")
    return _add_slice(_abi.tenon_slice_alloc, fabric, where, desc, timeout)


def register_slice(
    fabric: int | None, device: OwnedHandle, memory: Any, label: str | None, timeout: float | None
) -> Slice:
    address, size, owner, stream = borrow(memory, "memory", True, bool(device))
    if stream is not None:
        wait_for_streams(device, [stream], None)
    desc = _abi.tenon_slice_desc(
        label=text(label, "label"), user_data=id(owner), destroy=decref_on_destroy
    )

    def register(*arguments: Any) -> None:
        incref(id(owner))
        try:
            _abi.tenon_slice_register(*arguments)
        finally:
            if not arguments[-1].value:
                decref(id(owner))

    return _add_slice(register, fabric, (address, size), desc, timeout)


def _add_slice(
    add: Callable[..., None],
    fabric: int | None,
    where: tuple[int, int],
    desc: _abi.tenon_slice_desc,
    timeout: float | None,
) -> Slice:
    owned = OwnedHandle(_abi.tenon_slice_release)

    def attempt(timeout_ns: int) -> None:
        desc.timeout_ns = max(timeout_ns, 1)
        add(fabric, *where, desc, owned)

    wait_in_steps(attempt, timeout, BusyError)
    return Slice(owned)
