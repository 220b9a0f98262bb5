"""The system's own references to shared memory: file descriptors, or HANDLEs on Windows.

Send a descriptor with `socket.send_fds`, or with the `pass_fds` of `subprocess`. On Windows, call
`os.set_handle_inheritable` and put the handle in the `handle_list` of a `subprocess.STARTUPINFO`.
"""

import ctypes
import os
import sys
from collections.abc import Callable

from . import _abi
from ._convert import unsigned


def export(function: Callable[..., None], owner: int | None, readonly: bool = False) -> int:
    handle = ctypes.c_int64()
    function(owner, _abi.TENON_REGION_READ_ONLY if readonly else 0, handle)
    return handle.value


def checked(handle: int) -> int:
    return unsigned(handle, "the handle", 63)


def close_os_handle(os_handle: int) -> None:
    """Closes what an `export_os_handle` gave, or a copy that another process sent."""
    if sys.platform == "win32":
        import _winapi

        _winapi.CloseHandle(checked(os_handle))
    else:
        os.close(checked(os_handle))
