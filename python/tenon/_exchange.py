"""Carries blobs, announcements and lists of ranks between Python and a fabric."""

import ctypes
import os
from collections.abc import Iterable

from . import _abi
from ._convert import path_text, unsigned
from ._interruptible import InterruptibleCall
from ._waiting import nanoseconds


def import_blobs(fabric: int | None, blobs: Iterable[bytes]) -> list[int | None]:
    if isinstance(blobs, bytes | bytearray | memoryview):
        raise TypeError("import_blobs() takes a list of blobs, not one blob")
    parts = [memoryview(blob).tobytes() for blob in blobs]
    if not parts:
        return []
    size = max(map(len, parts))
    addresses = (ctypes.c_void_p * len(parts))()
    packed = b"".join(part.ljust(size, b"\0") for part in parts)
    _abi.tenon_fabric_import(fabric, packed, size, len(parts), addresses)
    return list(addresses)


def export_announcement(fabric: int | None) -> bytes:
    size = ctypes.c_size_t()
    _abi.tenon_fabric_export_announcement(fabric, None, 0, size)
    while True:
        buffer = ctypes.create_string_buffer(size.value)
        try:
            _abi.tenon_fabric_export_announcement(fabric, buffer, len(buffer), size)
            return buffer.raw[: size.value]
        except ValueError:
            if size.value <= len(buffer):  # Otherwise another thread has added a slice.
                raise


def admit(
    fabric: int | None,
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    ranks: Iterable[int] | None,
    timeout: float | None,
    flags: int,
) -> None:
    desc = _abi.tenon_admit_desc(flags=flags, timeout_ns=max(nanoseconds(timeout), 1))
    if isinstance(source, str | os.PathLike):
        desc.directory = path_text(source, "directory")
    else:
        message = memoryview(source).tobytes()
        # The result of cast() keeps the bytes alive, and `desc` keeps that result.
        desc.announcement = ctypes.cast(ctypes.c_char_p(message), ctypes.c_void_p)
        desc.announcement_size = len(message)
    if ranks is not None:
        desc.ranks = packed = pack_ranks(ranks)
        desc.rank_count = len(packed)
    InterruptibleCall().run(lambda: _abi.tenon_fabric_admit(fabric, desc))


def pack_ranks(ranks: Iterable[int]) -> "ctypes.Array[ctypes.c_uint32]":
    numbers = [unsigned(rank, "a rank", 32) for rank in ranks]
    return (ctypes.c_uint32 * len(numbers))(*numbers)
