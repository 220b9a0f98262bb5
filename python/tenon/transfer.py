"""Fabric copies: their arguments, and the transfers that run while their caller goes on."""

import ctypes
import warnings
import weakref
from collections.abc import Generator, Iterable
from contextlib import suppress
from copy import copy as duplicate
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi
from ._convert import unsigned
from ._handle import Finalizer, Handle, OwnedHandle
from ._local import borrow
from ._second_mapping import has_second_mappings, original_address
from ._streams import wait_for_streams
from ._waiting import STEP_NS, wait_in_steps
from .signals import Signal, copy_desc, is_mapped
from .slice import Slice

Operand = Any
"""A source or destination: a fabric address, a Slice, an array, a buffer or a tensor."""

Copy = tuple[Operand, Operand] | tuple[Operand, Operand, int | None]
"""The destination, the source and, optionally, the size in bytes."""

_ItemPointer = ctypes.POINTER(_abi.tenon_copy_item)


class OwnedTransfer(OwnedHandle):
    """A transfer's handle, which keeps its arrays alive until the release has stopped the copy."""

    def __init__(self, borrowed: list[object]) -> None:
        super().__init__(_abi.tenon_transfer_release)
        self.borrowed = borrowed


class TransferFailure:
    """A copy's failure, which can outlast its transfer. `error` is None once it is reported."""

    def __init__(self, error: Exception, transfer: "Transfer") -> None:
        self.error: Exception | None = duplicate(error)  # Its traceback would keep the transfer.
        self.transfer = weakref.ref(transfer)

    def take(self) -> Exception | None:
        """Gives the error to a caller who will raise it."""
        error, transfer = self.error, self.transfer()
        if transfer is not None:
            transfer._cancel_warning()
        return error


class Transfer(Handle):
    """A copy under way. It keeps its arrays alive, and close() cancels it if it has not ended.

    A failure that wait() never raises becomes a RuntimeWarning when this is closed or collected.

    A `with` block waits for it, unless the block raised or has called wait(). The program's exit
    waits too. `await` is wait(), and cancelling the task leaves the transfer running.
    """

    def __init__(self, owned: OwnedTransfer) -> None:
        super().__init__(owned)
        self._borrowed = owned.borrowed
        self._is_awaited = False
        self._is_outcome_known = False
        self._warning: Finalizer | None = None
        self._failure: TransferFailure | None = None

    def done(self) -> bool:
        """Whether the copy has succeeded or failed. wait() then gives the outcome at once."""
        ended = ctypes.c_uint32()
        try:
            _abi.tenon_transfer_query(self._handle, ended)
        except Exception as error:
            if not ended.value:
                raise
            if not self._is_outcome_known:
                self._failure = TransferFailure(error, self)
                self._warn_when_dropped(str(error))
        if ended.value:
            self._is_outcome_known = True
            self._borrowed.clear()
        return bool(ended.value)

    def wait(self, timeout: float | None = None) -> None:
        """Returns once the bytes are in the destination, or raises the copy's failure.

        After a TimeoutError, done() is true if the copy has ended, and false if only this wait has.
        """
        self._is_awaited = True
        wait_in_steps(self._attempt, timeout)
        self._borrowed.clear()
        try:
            _abi.tenon_transfer_wait(self._handle, 0)
        except Exception:  # Until the failure is on its way, Ctrl-C must leave its warning.
            self._cancel_warning()
            raise

    def __await__(self) -> Generator[Any, None, None]:
        """As wait(), for asyncio. If the task is cancelled, the transfer goes on."""
        from ._event_loop import until_ended  # Only programs that use asyncio pay to import it.

        self._is_awaited = True
        if not self.done():
            yield from until_ended(self._handle).__await__()
        self.wait()

    def close(self) -> None:
        """Cancels the copy, and returns once it no longer touches local memory."""
        self._has_ended()
        super().close()
        self._borrowed = []
        self._forget_failure()

    def __exit__(self, *_exception: object) -> None:
        """Waits, unless the block raised or has called wait() itself. Then it closes."""
        try:
            if not (any(_exception[:1]) or self._is_awaited or self.closed):
                self.wait()
        finally:
            self.close()

    def _attempt(self, timeout_ns: int) -> None:
        try:
            _abi.tenon_transfer_wait(self._handle, timeout_ns)
        except Exception:
            if not self.done():
                raise
        else:
            self._is_outcome_known = True

    def _has_ended(self) -> bool:
        try:
            return self._is_outcome_known or self.done()
        except (ValueError, RuntimeError):  # It is closed, or this is a forked child.
            return True

    def _wait_until_ended(self) -> None:
        while not self._has_ended():
            with suppress(TimeoutError, ValueError):  # Another thread may close it.
                self._attempt(STEP_NS)
        self._borrowed.clear()

    def _cancel_warning(self) -> None:
        warning = self._warning
        if warning is not None:
            warning.cleanup = Finalizer.NOTHING
        self._forget_failure()

    def _forget_failure(self) -> None:
        if self._failure is not None:
            self._failure.error = None
        self._warning = None

    def _warn_when_dropped(self, cause: str) -> None:
        warning = Finalizer()
        message = f"a fabric copy failed, and nothing waited for it: {cause}"
        warning.cleanup = partial(warnings.warn, message, RuntimeWarning)
        self._warning = warning


class Batch:
    """Copies whose sizes are checked against their arrays, in the form that C takes."""

    def __init__(
        self,
        fabric: int | None,
        device: OwnedHandle,
        copies: Any,
        timeout: float,
        signal: Signal | None,
        incarnation: int | None,
    ) -> None:
        self.fabric = fabric
        self.has_gpu = bool(device)
        self.may_have_views = has_second_mappings()
        self.streams: set[int] = set()
        self.desc = copy_desc(timeout, incarnation, signal)
        self.borrowed: list[object] = []
        self.waits_for_peers = signal is not None and not is_mapped(fabric, signal.word, "the word")
        self.items = self._pack(copies)
        if self.streams:
            wait_for_streams(device, self.streams, timeout)

    def run(self, transfer: OwnedTransfer | None) -> None:
        first = ctypes.cast(self.items.ctypes.data, _ItemPointer)
        _abi.tenon_fabric_copy_batch(self.fabric, first, len(self.items), self.desc, transfer)

    def start(self) -> Transfer:
        owned = OwnedTransfer(self.borrowed)
        self.run(owned)
        return Transfer(owned)

    def _pack(self, copies: Iterable[Copy]) -> NDArray[np.uint64]:
        """Gives rows that are laid out as tenon_copy_item."""
        return np.array([self._item(*copy) for copy in copies], np.uint64)

    def _item(self, to: Operand, source: Operand, size: int | None = None) -> tuple[int, int, int]:
        to_address, to_size = self._resolve(to, "the destination", written=True)
        source_address, source_size = self._resolve(source, "the source", written=False)
        if size is None:
            size = to_size if source_size is None else source_size
            if size is None:
                raise TypeError("a copy between two addresses needs a size")
        size = unsigned(size, "size")
        for what, room in ("destination", to_size), ("source", source_size):
            if room is not None and size > room:
                raise ValueError(f"the copy is of {size} bytes, but the {what} has {room}")
        # C refuses ranges that overlap, but a view shows a slice's pages at other addresses.
        if self.may_have_views:
            distance = original_address(to, to_address) - original_address(source, source_address)
            if 0 < abs(distance) < size:
                raise ValueError(f"the {size} bytes of the source and the destination overlap")
        return to_address, source_address, size

    def _resolve(self, operand: Operand, what: str, written: bool) -> tuple[int, int | None]:
        if isinstance(operand, Slice):
            self.borrowed.append(operand._require_open())
            return operand._memory, operand.size
        if isinstance(operand, int | np.integer):
            self.waits_for_peers |= not is_mapped(self.fabric, operand, what)
            return int(operand), None
        address, size, owner, stream = borrow(operand, what, written, self.has_gpu)
        if stream is not None:
            self.streams.add(stream)
        self.borrowed.append(owner)
        return address, size
