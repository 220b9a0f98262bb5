"""The compiled module, whose sources are in python/native."""

from collections.abc import Mapping
from typing import Any, final

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import Self

from ._arrays import Data, ShapeLike
from ._handle import OwnedHandle
from ._layouts import Bundle, BundleLayout

@final
class Draft:
    @property
    def array(self) -> NDArray[Any]: ...
    @property
    def bundle(self) -> Mapping[str, NDArray[Any]]: ...
    def commit(self, size: int | None = None) -> int: ...
    def cancel(self) -> None: ...
    def __enter__(self) -> Draft: ...
    def __exit__(self, exception: type[BaseException] | None, *_details: object) -> None: ...

@final
class Message:
    @property
    def array(self) -> NDArray[Any]: ...
    @property
    def bundle(self) -> Bundle: ...
    @property
    def lane(self) -> int: ...
    @property
    def sequence(self) -> int: ...
    @property
    def _finished_array(self) -> NDArray[Any]: ...
    @property
    def _finished_bundle(self) -> Bundle: ...
    def close(self) -> None: ...
    def put_back(self) -> None: ...
    def __enter__(self) -> Message: ...
    def __exit__(self, *_exception: object) -> None: ...

class Endpoint:
    owned: OwnedHandle | None
    """None closes it."""
    def __new__(cls, name: str, /) -> Self:
        """`name` is what errors call it."""

@final
class Writer(Endpoint):
    def __new__(cls, name: str, is_producer: bool, usual_size: int, max_size: int, /) -> Self: ...
    def write(self, data: Data | Mapping[str, Data], timeout: float | None, /) -> int: ...
    def acquire(self, dtype: DTypeLike, shape: ShapeLike, timeout: float | None, /) -> Draft: ...
    def acquire_bundle(self, layout: BundleLayout, timeout: float | None, /) -> Draft: ...

@final
class Receiver(Endpoint):
    def take(
        self,
        dtype: DTypeLike | None,
        shape: ShapeLike | None,
        timeout: float | None,
        is_copy: bool,
        /,
    ) -> Message: ...
    def take_bundle(self, timeout: float | None, is_copy: bool, /) -> Message: ...

@final
class Reader(Endpoint):
    def read(
        self,
        dtype: DTypeLike | None,
        shape: ShapeLike | None,
        newer_than: int,
        timeout: float | None,
        /,
    ) -> tuple[int, NDArray[Any]]: ...
    def read_bundle(self, newer_than: int, timeout: float | None, /) -> tuple[int, Bundle]: ...
    def read_into(self, out: NDArray[Any], newer_than: int, timeout: float | None, /) -> int: ...

def live_slots() -> list[tuple[object, int, int]]:
    """Gives the owner, address and size of each message that this process has not let go of."""

def bundle_size(mapping: Mapping[str, Data], /) -> int: ...
def write_bundle(mapping: Mapping[str, Data], out: NDArray[np.uint8], /) -> None: ...
def view_bundle(memory: NDArray[np.uint8], /) -> Bundle:
    """Gives views, which keep `memory` alive and are writable if it is."""

def try_copy_batch(
    fabric: int | None, desc: bytes | None, to: object, sources: object, sizes: object, /
) -> bool:
    """Makes a usual batch from arrays, or else moves nothing. `desc` is a tenon_copy_desc."""
