"""Channels: messages from many producers to one consumer.

An array's type and shape travel with it, and a receive checks them. Either side may be C.

`bytes`, a flat array of uint8 and what C sends with no type are plain bytes, which can be read as
any type and shape of their size. Structs, strings and dates arrive as opaque records unless the
receiver states their type. A list of mixed types, or an array with masked elements, raises
TypeError.

While a view of a message or a draft exists, its closed endpoint is not released, so no replacement
can take over. If messages may be lost when a producer or a channel is collected, or is closed by
another exception, that gives a RuntimeWarning in place of PeerLostError.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _abi, _names, _native, _os_handles
from ._arrays import Data, ShapeLike
from ._awaiting import AwaitableConsumer
from ._compiled import CompiledHandle
from ._convert import unsigned
from ._forks import OwnedConsumer
from ._handle import LossReportingHandle, OwnedHandle, OwnedHandleWithStatus
from ._layouts import Bundle, BundleLayout
from ._names import Name
from ._native import Draft, Message
from ._waiting import wait_in_steps
from .errors import BusyError
from .region import PeerState


@dataclass(frozen=True)
class LaneInfo:
    """A lane's messages and dead producers, counted from the channel's creation."""

    producer_state: PeerState
    committed_count: int
    finished_count: int
    died_count: int


class Channel(LossReportingHandle):
    """A channel's shared memory. It pickles by name; each process makes its own endpoints."""

    def __init__(self, owned: OwnedHandle, any_owner: bool = False) -> None:
        """Use `create` or `open`."""
        super().__init__(owned)
        self._any_owner = any_owner
        info = self._info()
        self.name: str = info.name.decode()
        self.slot_size: int = info.slot_size
        self.max_message_size: int = info.max_message_size
        self.lane_count: int = info.lane_count
        self.depth: int = info.depth

    @classmethod
    def create(
        cls,
        slot_size: int,
        name: Name | None = None,
        *,
        lane_count: int = 1,
        depth: int = 4,
        persistent: bool = False,
        unlink_on_close: bool = False,
        sparse: bool = False,
        prefault: bool = False,
        mode: int = 0o600,
        nameless: bool = False,
        max_message_size: int | None = None,
        exist_ok: bool = False,
        any_owner: bool = False,
    ) -> Channel:
        """Creates a channel with a lane for each producer: `depth` slots of `slot_size` bytes.

        A larger message, of up to `max_message_size` bytes, takes memory only while in flight.
        A name in use raises FileExistsError, or with `exist_ok` is opened if it has these sizes.
        Another user's, or one that is more open than `mode`, also needs `any_owner`.
        """
        if not lane_count or not depth:
            raise ValueError(
                f"lane_count is {lane_count} and depth is {depth}, but neither may be 0"
            )
        desc = _abi.tenon_channel_desc(
            flags=_names.creation_flags(nameless, persistent, unlink_on_close, sparse, prefault),
            name=_names.exact(name),
            slot_size=unsigned(slot_size, "slot_size"),
            max_message_size=unsigned(max_message_size or 0, "max_message_size"),
            lane_count=unsigned(lane_count, "lane_count", 32),
            depth=unsigned(depth, "depth", 32),
            mode=unsigned(mode, "mode", 32),
        )

        def create() -> Channel:
            owned = OwnedHandleWithStatus(_abi.tenon_channel_release)
            _abi.tenon_channel_create(desc, ctypes.byref(owned))
            return cls(owned)

        if not exist_ok or name is None:
            return create()
        sizes = {"slot_size": slot_size, "lane_count": lane_count, "depth": depth}
        sizes["max_message_size"] = max_message_size or slot_size
        return _names.create_or_open(create, partial(cls.open, name), mode, any_owner, sizes)

    @classmethod
    def open(cls, name: Name, *, timeout: float | None = 0, any_owner: bool = False) -> Channel:
        """Opens a channel, or raises FileNotFoundError after `timeout` seconds.

        Another user's channel raises PermissionError unless `any_owner`.
        """
        flags = _names.opening_flags(any_owner)
        owned = OwnedHandleWithStatus(_abi.tenon_channel_release)
        out = ctypes.byref(owned)
        _names.find(name, timeout, lambda exact, ns: _abi.tenon_channel_open(exact, flags, ns, out))
        return cls(owned, any_owner)

    @classmethod
    def from_os_handle(cls, os_handle: int, *, any_owner: bool = False) -> Channel:
        """As `open`, from a file descriptor or a Windows HANDLE, which stays the caller's."""
        flags = _names.opening_flags(any_owner)
        owned = OwnedHandleWithStatus(_abi.tenon_channel_release)
        _abi.tenon_channel_import(_os_handles.checked(os_handle), flags, ctypes.byref(owned))
        return cls(owned, any_owner)

    def export_os_handle(self) -> int:
        """For `from_os_handle` in a peer. It keeps the memory until `tenon.close_os_handle`."""
        return _os_handles.export(_abi.tenon_channel_export, self._handle)

    def _info(self) -> _abi.tenon_channel_info:
        info = _abi.tenon_channel_info()
        _abi.tenon_channel_get_info(self._handle, info)
        return info

    @property
    def consumer_state(self) -> PeerState:
        return PeerState(self._info().consumer_state)

    def lane_info(self, lane: int) -> LaneInfo:
        info = _abi.tenon_lane_info()
        _abi.tenon_channel_get_lane_info(self._handle, unsigned(lane, "lane", 32), info)
        state = PeerState(info.producer_state)
        return LaneInfo(state, info.committed_count, info.finished_count, info.died_count)

    def producer(self, lane: int | None = None, *, timeout: float | None = 0) -> Producer:
        """Takes a lane, by default any free one, or raises BusyError after `timeout` seconds."""
        wanted = _abi.TENON_ANY_LANE if lane is None else unsigned(lane, "lane", 31)
        owned = OwnedHandleWithStatus(_abi.tenon_producer_release)
        create = partial(_abi.tenon_producer_create, self._handle, wanted, 0)
        wait_in_steps(lambda ns: create(ns, ctypes.byref(owned)), timeout, BusyError)
        return Producer(owned, self.slot_size, self.max_message_size)

    def consumer(self, *, report_closes: bool = False, timeout: float | None = 0) -> Consumer:
        """Becomes the consumer, or raises BusyError if there is still another after `timeout`.

        With `report_closes`, a receive raises ProducerClosedError for each producer that closes.
        """
        flags = _abi.TENON_CONSUMER_REPORT_CLOSES if report_closes else 0
        owned = OwnedConsumer(self)
        create = partial(_abi.tenon_consumer_create, self._handle, flags)
        wait_in_steps(lambda ns: create(ns, ctypes.byref(owned)), timeout, BusyError)
        return Consumer(owned)

    def _reopen(self) -> None:
        """Takes a new mapping, or else closes, as it must if the channel has been removed."""
        try:
            # The export fails if the name is now another channel's.
            handle = self.export_os_handle()
            try:
                if self.name:
                    again = Channel.open(self.name, any_owner=self._any_owner)
                else:
                    again = Channel.from_os_handle(handle, any_owner=self._any_owner)
            finally:
                _os_handles.close_os_handle(handle)
            self._owned, again._owned = again._owned, None
        except (OSError, ValueError):
            self._owned = None

    def __reduce__(self) -> tuple[Any, ...]:
        self._require_open()
        return partial(Channel.open, any_owner=self._any_owner), (
            _names.for_pickle(self.name, self),
        )

    def __repr__(self) -> str:
        size = f"{self.lane_count} x {self.depth} x {self.slot_size} bytes"
        return f"<Channel {self.name!r} {size}{' closed' * self.closed}>"


class Producer(CompiledHandle, LossReportingHandle):
    """Writes to one lane. It has one write at a time, so give each thread its own producer.

    A write raises TimeoutError if the lane stays full. A write, `flush` or `close` raises
    PeerLostError once for each consumer that dies or closes. Later messages go to its replacement.
    """

    def __init__(self, owned: OwnedHandle, slot_size: int, max_message_size: int) -> None:
        """Use `Channel.producer`."""
        self._calls: _native.Writer = _native.Writer("Producer", True, slot_size, max_message_size)
        super().__init__(owned)
        lane = ctypes.c_uint32()
        _abi.tenon_producer_get_lane(owned.value, lane)
        self.lane = lane.value
        self.slot_size = slot_size
        self.max_message_size = max_message_size

    def send(self, data: Data | Mapping[str, Data], timeout: float | None = None) -> int:
        """Sends a copy of an array, with its type and shape, and gives its sequence number.

        A mapping of names to arrays goes as a bundle.
        """
        return self._calls.write(data, timeout)

    def acquire(
        self, dtype: DTypeLike = np.uint8, shape: ShapeLike = -1, timeout: float | None = None
    ) -> Draft:
        """Gives an array to fill in place. An extent of -1 is the largest that fits `slot_size`."""
        return self._calls.acquire(dtype, shape, timeout)

    def acquire_bundle(self, layout: BundleLayout, timeout: float | None = None) -> Draft:
        """Gives a bundle to fill in place. `layout` maps each name to a type and a shape."""
        return self._calls.acquire_bundle(layout, timeout)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until a consumer has finished every message of this lane."""
        self._calls.flush(timeout)


class Consumer(CompiledHandle, AwaitableConsumer):
    """Reads from all lanes. It stays usable after any exception, and no exception loses a message.

    A receive raises PeerLostError once for each producer that died, after its last message. It
    raises MismatchError for a message that is not of the stated type and shape, which stays next.
    A `dtype` or `shape` of None takes the one that was sent. The defaults take any message's bytes.
    """

    def __init__(self, owned: OwnedHandle) -> None:
        """Use `Channel.consumer`."""
        self._calls: _native.Receiver = _native.Receiver("Consumer")
        super().__init__(owned)

    def close(self) -> None:
        """Closes the consumer. The next consumer receives the messages that it has not finished."""
        self._owned = None

    def receive(
        self,
        dtype: DTypeLike | None = np.uint8,
        shape: ShapeLike | None = -1,
        timeout: float | None = None,
    ) -> NDArray[Any]:
        """Gives a copy of the next message, and frees its slot."""
        # Python runs no signal handler between reading such an attribute and the caller.
        return self._calls.take(dtype, shape, timeout, True)._finished_array

    def receive_bundle(self, timeout: float | None = None) -> Bundle:
        """Gives a copy of the next message, which must be a bundle, and frees its slot."""
        return self._calls.take_bundle(timeout, True)._finished_bundle

    def borrow(
        self,
        dtype: DTypeLike | None = np.uint8,
        shape: ShapeLike | None = -1,
        timeout: float | None = None,
    ) -> Message:
        """Gives the next message without a copy. Use it in a `with` block."""
        return self._calls.take(dtype, shape, timeout, False)

    def borrow_bundle(self, timeout: float | None = None) -> Message:
        """As `borrow`, for a bundle. Its arrays are in the message's `bundle`."""
        return self._calls.take_bundle(timeout, False)
