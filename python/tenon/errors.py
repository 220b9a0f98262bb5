"""The exceptions. A status becomes a built-in one wherever Python has one that fits."""

import errno
import sys
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .plan import Plan


class PeerLostError(ConnectionError):
    """The process on the other side has died or left."""

    lane: int | None = None
    """For a channel's consumer, the lane whose producer died."""


class ProducerClosedError(EOFError):
    """A channel's producer has closed, and its last message has been received."""

    def __init__(self, lane: int) -> None:
        super().__init__(lane)
        self.lane = lane

    def __str__(self) -> str:
        return f"the producer of lane {self.lane} has closed"


class BusyError(BlockingIOError):
    """Another process or thread is using the resource, such as a seat. It may be free later."""


class CorruptError(OSError):
    """Stored or shared data is damaged."""


class MismatchError(ValueError):
    """Stored or shared data is undamaged, but is not what the caller described."""


class DoesNotFitError(ValueError):
    """It is proven that no plan fits the capacity."""

    plan: "Plan"
    """The best that was found."""


class BudgetExhaustedError(RuntimeError):
    """No plan that fits the capacity was found within the budget. One may still exist."""

    plan: "Plan"
    """The best that was found."""


class OutcomeUnknownError(ConnectionError):
    """A write was sent and never confirmed. Any part of it may have landed, or may yet land."""


_PLAIN: dict[str, type[Exception]] = {
    "INVALID_ARGUMENT": ValueError,
    "INVALID_HANDLE": ValueError,
    "LIMIT_EXCEEDED": ValueError,
    "BUFFER_TOO_SMALL": ValueError,
    "MISMATCH": MismatchError,
    "OUT_OF_HOST_MEMORY": MemoryError,
    "OUT_OF_DEVICE_MEMORY": MemoryError,
    "UNSUPPORTED": NotImplementedError,
    "DOES_NOT_FIT": DoesNotFitError,
    "BUDGET_EXHAUSTED": BudgetExhaustedError,
}
_WITH_ERRNO: dict[str, tuple[type[OSError], int]] = {
    "OUT_OF_SPACE": (OSError, errno.ENOSPC),
    "NOT_FOUND": (FileNotFoundError, errno.ENOENT),
    "ALREADY_EXISTS": (FileExistsError, errno.EEXIST),
    "PERMISSION_DENIED": (PermissionError, errno.EACCES),
    "CORRUPT": (CorruptError, errno.EBADMSG),
    "TIMEOUT": (TimeoutError, errno.ETIMEDOUT),
    "PEER_LOST": (PeerLostError, errno.ECONNRESET),
    "BUSY": (BusyError, errno.EBUSY),
    "OUTCOME_UNKNOWN": (OutcomeUnknownError, errno.EIO),
}

peer_lost = partial(PeerLostError, errno.ECONNRESET)
"""Makes the exception with no Python code, in which Ctrl-C would drop a report that comes once."""


def exception_for(status_name: str, message: str, native: int) -> Exception:
    """Makes the exception for a status, given by the name of its constant."""
    name = status_name.removeprefix("TENON_ERR_")
    if name == "SYSTEM":
        if sys.platform == "win32":  # Python finds the errno for a code of Windows.
            return OSError(None, message, None, native)
        return OSError(native, message)
    if name in _WITH_ERRNO:
        kind, number = _WITH_ERRNO[name]
        return kind(number, message)
    return _PLAIN.get(name, RuntimeError)(message)
