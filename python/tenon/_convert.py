"""Checks arguments for C, because ctypes would silently wrap integers and cut strings short."""

import operator
import os
from typing import SupportsIndex


def unsigned(value: SupportsIndex, what: str, bits: int = 64) -> int:
    number = operator.index(value)
    if number < 0 or number >> bits:
        raise ValueError(f"{what} is {number}, but must be from 0 to {(1 << bits) - 1}")
    return number


def text(value: str | None, what: str) -> bytes | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise ValueError(f"{what} {value!r} holds a null character")
    return value.encode()


def path_text(path: str | os.PathLike[str] | None, what: str) -> bytes | None:
    return None if path is None else text(os.fspath(path), what)
