"""Learning which of many transfers have ended. Their wait() then gives the outcome at once."""

import ctypes
from collections.abc import Iterable
from contextlib import suppress

from . import _abi
from ._id_queue import IdQueue
from ._waiting import wait_in_steps
from .transfer import Transfer


def wait_any(transfers: Iterable[Transfer], timeout: float | None = None) -> Transfer:
    """Returns one of the transfers that has succeeded or failed, or raises TimeoutError."""
    listed = list(transfers)
    handles = (ctypes.c_void_p * len(listed))(*map(_handle_of, listed))
    index = ctypes.c_size_t()
    wait_in_steps(lambda ns: _abi.tenon_transfer_wait_any(handles, len(listed), ns, index), timeout)
    return listed[index.value]


class CompletionQueue(IdQueue[Transfer]):
    """Gives back each transfer that was added to it, once that has ended or been closed.

    select() and event loops can watch it, through fileno().
    """

    def add(self, transfer: Transfer) -> None:
        self._add(_handle_of(transfer), transfer)

    def collect(self, timeout: float | None = None) -> list[Transfer]:
        """Takes up to 256 ended transfers, oldest first. The list is empty if none ends in time."""
        ended: list[Transfer] = []

        def attempt(timeout_ns: int) -> None:
            ended.extend(self._collect(timeout_ns))
            if not ended:
                raise TimeoutError

        with suppress(TimeoutError):
            wait_in_steps(attempt, timeout)
        return ended


def _handle_of(transfer: Transfer) -> int | None:
    if not isinstance(transfer, Transfer):
        raise TypeError(f"expected a Transfer, not {type(transfer).__name__}")
    return transfer._handle
