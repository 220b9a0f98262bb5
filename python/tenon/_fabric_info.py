"""What a fabric reports about itself and about the other ranks."""

import ctypes
import enum
from dataclasses import dataclass

from . import _abi


class Role(enum.IntEnum):
    """Senders skip other senders, and receivers other receivers."""

    PEER = _abi.TENON_FABRIC_ROLE_PEER
    SENDER = _abi.TENON_FABRIC_ROLE_SENDER
    RECEIVER = _abi.TENON_FABRIC_ROLE_RECEIVER


class Reach(enum.IntFlag):
    """The transports that reach a rank, and whether it is believed to be alive."""

    DIRECT = _abi.TENON_REACH_DIRECT
    NETWORK = _abi.TENON_REACH_NETWORK
    ALIVE = _abi.TENON_REACH_ALIVE


@dataclass(frozen=True)
class FabricInfo:
    """A fabric at one instant. The fields are those of tenon_fabric_info."""

    host_base: int | None
    host_stride: int
    device_base: int | None
    device_stride: int
    record_address: int
    extra_context_size: int
    listen_port: int
    slice_count: int
    imported_rank_count: int
    imported_slice_count: int
    mapped_slice_count: int
    direct_connection_count: int
    network_connection_count: int


def read_info(fabric: int | None) -> FabricInfo:
    info = _abi.tenon_fabric_info()
    _abi.tenon_fabric_get_info(fabric, info)
    fields = {name: getattr(info, name) for name in FabricInfo.__annotations__}
    fields["record_address"] = ctypes.cast(info.record_address, ctypes.c_void_p).value
    return FabricInfo(**fields)
