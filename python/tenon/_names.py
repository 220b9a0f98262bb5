"""Naming, creating and finding shared memory: regions, channels and latest values."""

import ctypes
import errno
import os
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from . import _abi
from ._convert import text
from ._handle import Handle
from ._os_handles import close_os_handle
from ._waiting import wait_in_steps
from .errors import MismatchError

Name = str | uuid.UUID
T = TypeVar("T", bound=Handle)

_CREATION_SECONDS = 5
"""How long `exist_ok` waits for another process to finish creating or removing the name."""

# The library spells a GUID in short on macOS, whose names have no room for the other forms.
_GUID_FORM = _abi.TENON_GUID_SHORT if sys.platform == "darwin" else _abi.TENON_GUID_BRACED
_LONGEST_NAME = 30 if sys.platform == "darwin" else 247


def parse_guid(spelling: str) -> uuid.UUID:
    """Reads a GUID in any of Unreal's or Python's spellings, the short form included."""
    guid = _abi.tenon_guid()
    _abi.tenon_guid_parse(text(spelling, "the GUID"), guid)
    return to_uuid(guid)


def to_uuid(guid: _abi.tenon_guid) -> uuid.UUID:
    return uuid.UUID("".join(f"{word:08x}" for word in guid.words))


def exact(name: Name | None) -> bytes | None:
    if not isinstance(name, uuid.UUID):
        return text(name, "the name")
    guid, spelling = _abi.tenon_guid(), ctypes.create_string_buffer(_abi.TENON_GUID_TEXT_SIZE)
    _abi.tenon_guid_parse(name.hex.encode(), guid)
    _abi.tenon_guid_format(guid, _GUID_FORM, spelling, len(spelling))
    return spelling.value


def find(name: Name, timeout: float | None, open_: Callable[[bytes | None, int], None]) -> None:
    """Opens the exact name, or failing that the GUID that it spells."""
    literal = of_guid = exact(name)
    if isinstance(name, str):
        with suppress(ValueError):
            of_guid = exact(parse_guid(name))
        if len(name) > _LONGEST_NAME:
            literal = of_guid

    def attempt(timeout_ns: int) -> None:
        if of_guid != literal:
            for candidate in literal, of_guid:
                with suppress(FileNotFoundError):
                    return open_(candidate, 0)
        open_(literal, timeout_ns)

    wait_in_steps(attempt, timeout, (FileNotFoundError, TimeoutError))


def create_or_open(
    create: Callable[[], T],
    open_: Callable[..., T],
    mode: int,
    any_owner: bool,
    stated: dict[str, int],
) -> T:
    """Creates a channel or a latest value, or opens one whose attributes are as `stated`."""
    deadline = time.monotonic() + _CREATION_SECONDS
    while True:
        try:
            return create()
        except FileExistsError:
            if time.monotonic() > deadline:
                raise
        with suppress(FileNotFoundError, TimeoutError):
            found = open_(timeout=0.01, any_owner=any_owner)
            with ExitStack() as on_failure:
                on_failure.enter_context(found)
                _require_as_stated(found, 0o666 if any_owner else mode, stated)
                on_failure.pop_all()
            return found


def _require_as_stated(found: Any, mode: int, stated: dict[str, int]) -> None:
    for key, wanted in stated.items():
        actual = getattr(found, key)
        if actual != wanted:
            raise MismatchError(f"{found.name!r} exists with {key} {actual}, not {wanted}")
    if sys.platform == "linux":
        handle = found.export_os_handle()
        try:
            actual = os.fstat(handle).st_mode & 0o666
        finally:
            close_os_handle(handle)
        if actual & ~mode:
            cause = f"{found.name!r} exists with the mode {actual:#o}, which exceeds {mode:#o}"
            raise PermissionError(errno.EACCES, cause)


def for_pickle(name: str, owner: object) -> str:
    if not name:
        kind = type(owner).__name__
        raise TypeError(f"this {kind} has no name to be pickled by: send its export_os_handle()")
    return name


def creation_flags(
    nameless: bool, persistent: bool, unlink_on_close: bool, sparse: bool, prefault: bool
) -> int:
    return (
        (_abi.TENON_REGION_NAMELESS if nameless else 0)
        | (_abi.TENON_REGION_PERSISTENT if persistent else 0)
        | (_abi.TENON_REGION_UNLINK_ON_CLOSE if unlink_on_close else 0)
        | (_abi.TENON_REGION_SPARSE if sparse else 0)
        | (_abi.TENON_REGION_PREFAULT if prefault else 0)
    )


def opening_flags(
    any_owner: bool, readonly: bool = False, relaxed: bool = False, prefault: bool = False
) -> int:
    return (
        (_abi.TENON_REGION_ANY_OWNER if any_owner else 0)
        | (_abi.TENON_REGION_READ_ONLY if readonly else 0)
        | (_abi.TENON_REGION_RELAXED if relaxed else 0)
        | (_abi.TENON_REGION_PREFAULT if prefault else 0)
    )
