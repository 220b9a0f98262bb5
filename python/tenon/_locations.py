"""Finds what lies at an address of a fabric, and makes arrays over it."""

import ctypes
import errno
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _abi
from ._arrays import shareable
from ._convert import unsigned
from ._second_mapping import map_again
from .errors import PeerLostError
from .signals import incarnation_number
from .slice import Segment


@dataclass(frozen=True)
class Location:
    """The rank and slice that an address belongs to. `slice_address` is None if no slice has it."""

    rank: int
    segment: Segment
    offset: int
    slice_address: int | None
    slice_size: int
    mapped: bool
    cuda: bool
    registered: bool
    freed: bool
    restarted: bool = False


def locate(fabric: int | None, address: SupportsIndex) -> Location:
    found = _abi.tenon_fabric_location()
    _abi.tenon_fabric_locate(fabric, unsigned(address, "address"), found)
    return Location(
        found.rank,
        Segment(found.segment),
        found.offset,
        found.slice_address,
        found.slice_size,
        mapped=bool(found.flags & _abi.TENON_LOCATION_MAPPED),
        cuda=bool(found.flags & _abi.TENON_LOCATION_CUDA),
        registered=bool(found.flags & _abi.TENON_LOCATION_REGISTERED),
        freed=bool(found.flags & _abi.TENON_LOCATION_FREED),
        restarted=bool(found.flags & _abi.TENON_LOCATION_RESTARTED),
    )


def map_view(
    fabric: int | None,
    address: SupportsIndex,
    shape: int | Sequence[int] | None,
    dtype: DTypeLike,
    incarnation: int | None,
) -> NDArray[Any]:
    start, kind = unsigned(address, "address"), shareable(dtype)
    location = locate(fabric, start)
    if location.freed:
        raise FileNotFoundError(errno.ENOENT, f"rank {location.rank} has freed the slice there")
    if location.slice_address is None or not location.mapped or location.cuda:
        raise ValueError(f"{start:#x} is in no mapped slice of host memory: {location}")
    room = location.slice_address + location.slice_size - start
    lengths = np.atleast_1d(room // kind.itemsize if shape is None else shape).tolist()
    size = kind.itemsize * math.prod(unsigned(length, "a length") for length in lengths)
    if size > room:
        raise ValueError(f"the view needs {size} bytes, but the slice has {room} from there")
    _check_incarnation(fabric, location, incarnation)
    array = np.ndarray(lengths, kind, map_again(start, size))
    # Another thread may have admitted a successor meanwhile.
    _check_incarnation(fabric, locate(fabric, start), incarnation)
    return array


def _check_incarnation(fabric: int | None, location: Location, required: int | None) -> None:
    """Applies a copy's rule, but to a dead rank too, whose memory may still be viewed."""
    if required is None:
        if location.restarted:
            raise PeerLostError(
                f"rank {location.rank} has restarted, and this address may be from before; name its"
                " incarnation, or admit it with keep_addresses"
            )
        return
    known = ctypes.c_uint64()
    _abi.tenon_fabric_get_incarnation(fabric, location.rank, known)
    if known.value != incarnation_number(required):
        raise PeerLostError(
            f"rank {location.rank} has restarted: this rank knows its incarnation"
            f" {known.value:#x}, and {required:#x} is required"
        )
