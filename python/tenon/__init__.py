"""Tenon: one memory layer for C and C++ engines, as Python sees it.

The package loads the library from its own folder, or else the file that TENON_LIBRARY names.

Timeouts are in seconds, and None waits for ever. Waits release the GIL, and check for Ctrl-C or a
`close()` every 50 ms. Copies of 256 KiB or more release it too.
"""

from . import _abi, plan
from ._dlpack import as_dlpack
from ._names import parse_guid
from ._native import Draft, Message
from ._os_handles import close_os_handle
from .channel import Channel, Consumer, LaneInfo, Producer
from .completion import CompletionQueue, wait_any
from .errors import (
    BudgetExhaustedError,
    BusyError,
    CorruptError,
    DoesNotFitError,
    MismatchError,
    OutcomeUnknownError,
    PeerLostError,
    ProducerClosedError,
)
from .fabric import Fabric, FabricInfo, Location, Reach, Role
from .latest import Latest, LatestWriter, Value
from .pool import Pool, PoolStats, TagStats
from .region import PeerState, Region, Seat, SweepReport, remove, sweep
from .signals import Signal
from .slice import Segment, Slice
from .transfer import Transfer

__version__: str = _abi.tenon_version_string().decode()

__all__ = [
    "BudgetExhaustedError",
    "BusyError",
    "Channel",
    "CompletionQueue",
    "Consumer",
    "CorruptError",
    "DoesNotFitError",
    "Draft",
    "Fabric",
    "FabricInfo",
    "LaneInfo",
    "Latest",
    "LatestWriter",
    "Location",
    "Message",
    "MismatchError",
    "OutcomeUnknownError",
    "PeerLostError",
    "PeerState",
    "Pool",
    "PoolStats",
    "Producer",
    "ProducerClosedError",
    "Reach",
    "Region",
    "Role",
    "Seat",
    "Segment",
    "Signal",
    "Slice",
    "SweepReport",
    "TagStats",
    "Transfer",
    "Value",
    "as_dlpack",
    "close_os_handle",
    "parse_guid",
    "plan",
    "remove",
    "sweep",
    "wait_any",
]
