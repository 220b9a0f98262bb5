"""Fabrics: one address space over many processes and hosts. See docs/python-fabric.md."""

import ctypes
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _abi, _exchange, _native
from ._array_batch import Addresses, ArrayBatch, Numbers, is_table, packed_desc
from ._collective import Allgather, Meeting, run_collective
from ._convert import path_text, text, unsigned
from ._fabric_info import FabricInfo, Reach, Role, read_info
from ._handle import Handle, OwnedHandle
from ._interruptible import InterruptibleCall
from ._locations import Location, locate, map_view
from ._pending_transfers import PendingTransfers
from ._waiting import nanoseconds
from .signals import Comparison, Signal, apply_atomic, copy_desc, wait_for_word
from .slice import Segment, Slice, alloc_slice, register_slice
from .transfer import Batch, Copy, Operand, Transfer

__all__ = ["Allgather", "Fabric", "FabricInfo", "Location", "Meeting", "Reach", "Role"]

_DEFAULT_TIMEOUT = _abi.TENON_COPY_DEFAULT_TIMEOUT_NS // 10**9


class Fabric(Handle):
    """One rank's view of a fabric. Addresses are ints, and mean the same bytes on every rank.

    All ranks give the same `rank_count`, window sizes and `name`. Without a `listen_address` only
    ranks on this host are reached. `cuda_device` is the ordinal of the GPU behind this rank's
    device window. The other options are those of tenon_fabric_desc.

    Every call releases the GIL, and Ctrl-C ends any wait. It cancels a blocking copy, and in
    close() the unfinished transfers. An interrupted map(), ping(), admit() or atomic operation goes
    on in the background until its timeout or close().
    """

    def __init__(
        self,
        rank: int,
        rank_count: int,
        host_window_size: int = 0,
        *,
        device_window_size: int = 0,
        cuda_device: int | None = None,
        name: str | None = None,
        role: Role = Role.PEER,
        listen_address: str | None = None,
        provider: str | None = None,
        socket_directory: str | os.PathLike[str] | None = None,
        network_only: bool = False,
        other_users: bool = False,
        label: str | None = None,
        reserve: bool = True,
    ) -> None:
        self.rank = unsigned(rank, "rank", 32)
        self.rank_count = unsigned(rank_count, "rank_count", 32)
        self.role = Role(role)
        self._transfers = PendingTransfers()
        device = self._device = OwnedHandle(_abi.tenon_device_release)
        if cuda_device is not None:
            _abi.tenon_device_open_cuda(unsigned(cuda_device, "cuda_device", 32), device)
        desc = _abi.tenon_fabric_desc(
            flags=(_abi.TENON_FABRIC_NETWORK_ONLY if network_only else 0)
            | (_abi.TENON_FABRIC_OTHER_USERS if other_users else 0),
            rank=self.rank,
            rank_count=self.rank_count,
            role=self.role,
            device=device.value,
            host_window_size=unsigned(host_window_size, "host_window_size"),
            device_window_size=unsigned(device_window_size, "device_window_size"),
            name=text(name, "name"),
            listen_address=text(listen_address, "listen_address"),
            provider=text(provider, "provider"),
            socket_directory=path_text(socket_directory, "socket_directory"),
            label=text(label, "label"),
        )
        owned = OwnedHandle(_abi.tenon_fabric_release)
        _abi.tenon_fabric_create(desc, owned)
        super().__init__(owned)
        if reserve:
            self.reserve()

    def close(self) -> None:
        """Waits for the transfers, closes the fabric, and raises their first unreported failure.

        Other ranks can still reach this rank's slices until those are freed.
        """
        self._close(raises=True)

    def __exit__(self, *_exception: object) -> None:
        if _exception and isinstance(_exception[1], KeyboardInterrupt):
            self._transfers.cancel()
        self._close(raises=not any(_exception[:1]))

    def _close(self, raises: bool) -> None:
        try:
            self._transfers.close(raises)
        finally:
            super().close()
            self._device = OwnedHandle(_abi.tenon_device_release)

    def reserve(self, base: int | None = None) -> None:
        """Reserves the addresses, after `reserve=False` or unreserve(), and starts to listen."""
        _abi.tenon_fabric_reserve(self._handle, unsigned(base or 0, "base"))

    def unreserve(self) -> None:
        """Forgets every import and frees the addresses. No slice or transfer may still exist."""
        self._transfers.drop_ended()
        _abi.tenon_fabric_unreserve(self._handle)

    def info(self) -> FabricInfo:
        return read_info(self._handle)

    def set_extra_context(self, data: Any) -> None:
        """Stores up to 64 KiB after this rank's record, for its kernels."""
        context = memoryview(data).tobytes()
        _abi.tenon_fabric_set_extra_context(self._handle, context, len(context))

    # Addresses

    def window(self, rank: int, segment: Segment = Segment.HOST) -> int:
        """The start of a rank's window, where its first allocated slice lies."""
        address = ctypes.c_void_p()
        number = unsigned(rank, "rank", 32)
        _abi.tenon_fabric_get_window(self._handle, Segment(segment), number, address)
        return address.value or 0

    def locate(self, address: SupportsIndex) -> Location:
        return locate(self._handle, address)

    def contains(self, address: SupportsIndex, size: int = 0) -> bool:
        """Whether the range lies in one segment. It need not lie in a slice."""
        inside = ctypes.c_uint32()
        start, length = unsigned(address, "address"), unsigned(size, "size")
        _abi.tenon_fabric_contains(self._handle, start, length, inside)
        return bool(inside.value)

    def view(
        self,
        address: SupportsIndex,
        shape: int | Sequence[int] | None = None,
        dtype: DTypeLike = np.uint8,
        *,
        incarnation: int | None = None,
    ) -> NDArray[Any]:
        """An array over part of a mapped slice of any rank; by default, up to the slice's end.

        It has a mapping of its own, so it keeps the slice's memory for as long as it lasts. A freed
        slice and a restarted rank are refused, as in copy().
        """
        return map_view(self._handle, address, shape, dtype, incarnation)

    # Slices

    def alloc(
        self,
        size: int,
        segment: Segment = Segment.HOST,
        *,
        label: str | None = None,
        timeout: float | None = 5,
    ) -> Slice:
        """Backs `size` bytes of this rank's window, rounded up to 2 MiB, with zeroed memory.

        `timeout` limits the wait for ranks that still map a freed slice at the same addresses.
        """
        self._transfers.drop_ended()  # A transfer holds its slices until it is seen to have ended.
        return alloc_slice(self._handle, size, segment, label, timeout)

    def register(
        self, memory: Any, *, label: str | None = None, timeout: float | None = 5
    ) -> Slice:
        """Lets copies reach an array, which is kept alive for as long as any rank can touch it."""
        self._transfers.drop_ended()
        return register_slice(self._handle, self._device, memory, label, timeout)

    # Other ranks

    def connect(
        self, meeting: Meeting, timeout: float | None = 120, *, replace: bool = False
    ) -> None:
        """Exchanges, imports and maps every slice. All ranks call it, and again for new slices.

        Only with `replace` may a new process take the place of a rank that may still run.
        """
        self._run_collective(_abi.tenon_fabric_connect, meeting, timeout, replace)

    def barrier(
        self, meeting: Meeting, timeout: float | None = 120, *, replace: bool = False
    ) -> None:
        """Returns once every rank has called it. Earlier stores and copies are then visible.

        It first waits for this rank's transfers, each of which has a timeout of its own. Their
        first unreported failure is raised here, before this rank joins the others.
        """
        self._transfers.wait()
        self._transfers.raise_unreported()
        self._run_collective(_abi.tenon_fabric_barrier, meeting, timeout, replace)

    def cancel_collective(self) -> None:
        """Makes the connect() or barrier() that another thread waits in raise TimeoutError."""
        _abi.tenon_fabric_cancel_collective(self._handle)

    def _run_collective(
        self, call: Callable[..., None], meeting: Meeting, timeout: float | None, replace: bool
    ) -> None:
        self._transfers.drop_ended()
        run_collective(call, self._handle, self.rank_count, meeting, timeout, replace)

    def export(self) -> bytes:
        """This rank's blob, which is a secret. Each slice's blob includes it."""
        blob = ctypes.create_string_buffer(_abi.TENON_FABRIC_BLOB_SIZE)
        _abi.tenon_fabric_export(self._handle, blob, len(blob))
        return blob.raw

    def import_blobs(self, blobs: Iterable[bytes]) -> list[int | None]:
        """Imports all the blobs or none. Gives each slice's address, and None for a rank's blob.

        A blob from a new incarnation of a rank replaces that rank, even if it still runs.
        """
        return _exchange.import_blobs(self._handle, blobs)

    def map(self, timeout: float | None = 30) -> None:
        """Maps the imported slices of ranks on this host, and unmaps those that were freed."""
        handle, timeout_ns = self._handle, nanoseconds(timeout)
        InterruptibleCall().run(lambda: _abi.tenon_fabric_map(handle, timeout_ns))

    def unmap(self) -> None:
        """Unmaps the slices of other ranks, and keeps the imports. Views stay valid."""
        _abi.tenon_fabric_unmap(self._handle)

    def drop_slice(self, address: SupportsIndex) -> None:
        """Forgets the imported slice that holds `address`. Views stay valid."""
        _abi.tenon_fabric_drop_slice(self._handle, unsigned(address, "address"))

    def remove_ranks(self, ranks: Iterable[int]) -> None:
        """Forgets these ranks and their slices, until a later import."""
        packed = _exchange.pack_ranks(ranks)
        _abi.tenon_fabric_remove_ranks(self._handle, packed, len(packed))

    def reach(self, rank: int) -> Reach:
        """Which transports are known to reach a rank. It sends nothing."""
        bits = ctypes.c_uint32()
        _abi.tenon_fabric_get_reach(self._handle, unsigned(rank, "rank", 32), bits)
        return Reach(bits.value)

    def ping(self, rank: int, timeout: float | None = 30) -> None:
        """Waits for a rank to answer, or raises PeerLostError or TimeoutError."""
        arguments = self._handle, unsigned(rank, "rank", 32), nanoseconds(timeout)
        InterruptibleCall().run(lambda: _abi.tenon_fabric_ping(*arguments))

    # Rolling restarts

    def incarnation(self, rank: int) -> int:
        """The number of this rank's present start, or of the imported start of another rank."""
        number = ctypes.c_uint64()
        _abi.tenon_fabric_get_incarnation(self._handle, unsigned(rank, "rank", 32), number)
        return number.value

    def announce(self, directory: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Lets others admit this rank and its slices. Call it again when the slices change."""
        flags = _abi.TENON_REJOIN_REPLACE if replace else 0
        _abi.tenon_fabric_announce(self._handle, path_text(directory, "directory"), flags)

    def export_announcement(self) -> bytes:
        """The same announcement, for you to carry to other ranks' admit(). It is a secret."""
        return _exchange.export_announcement(self._handle)

    def admit(
        self,
        source: str | os.PathLike[str] | bytes | bytearray | memoryview,
        ranks: Iterable[int] | None = None,
        *,
        timeout: float | None = 120,
        replace: bool = False,
        keep_addresses: bool = False,
    ) -> None:
        """Imports and maps running ranks, from a directory or from one rank's announcement.

        In a directory it waits for `ranks`, by default all. No other rank need make a call.

        Copies to and from a restarted rank must then name its incarnation, unless `keep_addresses`.
        """
        self._transfers.drop_ended()
        flags = _abi.TENON_REJOIN_REPLACE if replace else 0
        flags |= _abi.TENON_REJOIN_KEEP_ADDRESSES if keep_addresses else 0
        _exchange.admit(self._handle, source, ranks, timeout, flags)

    # Copies

    def copy(
        self,
        to: Operand,
        source: Operand,
        size: int | None = None,
        *,
        timeout: float = 30,
        signal: Signal | None = None,
        incarnation: int | None = None,
    ) -> None:
        """Copies `size` bytes. The default is the size of `source`, or of `to` if it has none.

        With an `incarnation`, it raises PeerLostError and moves nothing if the rank has another.

        `to` must be writable and contiguous, and a `source` with gaps is packed in C order. A bad
        size, address or overlap raises ValueError before any byte moves, and an address in no slice
        raises FileNotFoundError. For GPU memory it first waits for the stream that
        `__cuda_array_interface__` names. Before version 3, that is PyTorch's current stream for a
        tensor, and otherwise the default stream.
        """
        self.copy_batch(
            [(to, source, size)], timeout=timeout, signal=signal, incarnation=incarnation
        )

    def copy_batch(
        self,
        copies: Iterable[Copy] | Addresses,
        sources: Addresses | None = None,
        sizes: Numbers | None = None,
        *,
        timeout: float = 30,
        signal: Signal | None = None,
        incarnation: int | None = None,
    ) -> None:
        """Makes copies in no particular order. All are checked before any byte moves.

        It takes the arguments of copy() as tuples, or as the rows of an integer array. With
        `sources` and `sizes`, `copies` holds the destinations: each side is then an array of fabric
        addresses, or a pair of local memory and an array of byte offsets.

        Arrays are fastest with 64-bit integers, mapped host slices, NumPy arrays as the local
        memory, and no live view(). Do not change them during the call.
        """
        if type(copies) is not list:
            handle, desc = self._require_open().value, None
            if timeout != _DEFAULT_TIMEOUT or signal is not None or incarnation is not None:
                desc = packed_desc(handle, timeout, signal, incarnation)
            if _native.try_copy_batch(handle, desc, copies, sources, sizes):
                return
        batch = self._batch(copies, sources, sizes, timeout, signal, incarnation)
        if batch.waits_for_peers:
            with batch.start() as transfer:
                transfer.wait()
        else:
            batch.run(None)

    def start_copy(
        self,
        to: Operand,
        source: Operand,
        size: int | None = None,
        *,
        timeout: float = 30,
        signal: Signal | None = None,
        incarnation: int | None = None,
    ) -> Transfer:
        """As copy(), without waiting. It runs to its end even if the result is dropped."""
        return self.start_copy_batch(
            [(to, source, size)], timeout=timeout, signal=signal, incarnation=incarnation
        )

    def start_copy_batch(
        self,
        copies: Iterable[Copy] | Addresses,
        sources: Addresses | None = None,
        sizes: Numbers | None = None,
        *,
        timeout: float = 30,
        signal: Signal | None = None,
        incarnation: int | None = None,
    ) -> Transfer:
        """As copy_batch(), without waiting."""
        transfer = self._batch(copies, sources, sizes, timeout, signal, incarnation).start()
        self._transfers.add(transfer, self)
        return transfer

    def _batch(self, copies: Any, sources: Any, sizes: Any, *options: Any) -> Batch:
        if sources is None and sizes is None and not is_table(copies):
            return Batch(self._handle, self._device, copies, *options)
        columns = copies, sources, sizes
        return ArrayBatch(self._handle, self._device, self.rank_count, columns, *options)

    # Words

    def fetch_add(
        self,
        word: SupportsIndex,
        value: int,
        *,
        timeout: float = 30,
        incarnation: int | None = None,
    ) -> int:
        """Adds to the 64-bit word at a fabric address, wrapping around, and gives what it held."""
        operands, desc = [unsigned(value, "value")], copy_desc(timeout, incarnation)
        return apply_atomic(_abi.tenon_fabric_fetch_add, self._handle, word, operands, desc)

    def swap(
        self,
        word: SupportsIndex,
        value: int,
        *,
        timeout: float = 30,
        incarnation: int | None = None,
    ) -> int:
        """Sets a word, and gives what it held."""
        operands, desc = [unsigned(value, "value")], copy_desc(timeout, incarnation)
        return apply_atomic(_abi.tenon_fabric_swap, self._handle, word, operands, desc)

    def compare_swap(
        self,
        word: SupportsIndex,
        expected: int,
        value: int,
        *,
        timeout: float = 30,
        incarnation: int | None = None,
    ) -> int:
        """Sets a word if it holds `expected`, and either way gives what it held."""
        operands = [unsigned(expected, "expected"), unsigned(value, "value")]
        desc = copy_desc(timeout, incarnation)
        return apply_atomic(_abi.tenon_fabric_compare_swap, self._handle, word, operands, desc)

    def wait(
        self,
        word: SupportsIndex,
        comparison: Comparison,
        value: int,
        timeout: float | None = None,
        *,
        watch: int | None = None,
        incarnation: int | None = None,
    ) -> int:
        """Sleeps until a word of this rank compares with `value` as stated, and gives the word.

        It raises PeerLostError once the rank `watch` has died, or is not of that `incarnation`.
        """
        watched = None
        if watch is not None:
            watched = watch, self.incarnation(watch) if incarnation is None else incarnation
        elif incarnation is not None:
            raise ValueError("an incarnation needs a rank to watch")
        return wait_for_word(
            self._handle, word, comparison, unsigned(value, "value"), timeout, watched
        )
