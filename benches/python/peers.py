"""Two fast ways to stream arrays without Tenon.

Both ends know each array's name, type and shape beforehand, so no message describes itself. Each
makes its views of a slot only once.
"""

import ctypes
import itertools
import os
import sys
import time
from collections.abc import Callable, Mapping
from multiprocessing.context import SpawnContext
from multiprocessing.shared_memory import SharedMemory
from multiprocessing.synchronize import Semaphore
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]
Reader = Callable[[Arrays], Any]
TIMEOUT_SECONDS = 60
CACHE_LINE = 64
SPINS = 1000


def open_iceoryx2(name: str, payload: type, depth: int) -> Any:
    """Gives a service that loses no message, or None if iceoryx2 is not installed."""
    if folder := os.environ.get("TENON_BENCH_ICEORYX2_WHEEL"):
        sys.path.append(folder)
    try:
        import iceoryx2
    except ImportError:
        print("skipped: the peer iceoryx2 for Python", file=sys.stderr)
        return None
    iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
    node = (
        iceoryx2.NodeBuilder.new()
        .signal_handling_mode(iceoryx2.SignalHandlingMode.Disabled)
        .create(iceoryx2.ServiceType.Ipc)
    )
    return (
        node.service_builder(iceoryx2.ServiceName.new(f"tenon-bench/{name}"))
        .publish_subscribe(payload)
        .payload_alignment(iceoryx2.Alignment.new(CACHE_LINE))
        .max_publishers(1)
        .max_subscribers(1)
        .history_size(0)
        .subscriber_max_buffer_size(depth)
        .enable_safe_overflow(False)
        .open_or_create()
    )


class Slots(dict[int, Arrays]):
    """The arrays of the slot at each address."""

    def __init__(self, example: Arrays) -> None:
        fields = [(name, array.dtype, array.shape) for name, array in example.items()]
        self.record = np.dtype(fields, align=True)
        self.size = -(-self.record.itemsize // CACHE_LINE) * CACHE_LINE
        self.payload = ctypes.c_uint8 * self.size

    def __missing__(self, address: int) -> Arrays:
        record = np.frombuffer(memoryview(self.payload.from_address(address)), self.record, 1)
        self[address] = {name: record[name][0] for name in self.record.names or ()}
        return self[address]


def take(semaphore: Semaphore) -> None:
    """Spins and then sleeps, as Tenon's waits do."""
    for _ in range(SPINS):
        if semaphore.acquire(False):
            return
    if not semaphore.acquire(timeout=TIMEOUT_SECONDS):
        raise TimeoutError("The other end of the ring has stopped.")


class Ring:
    """Slots in `multiprocessing.shared_memory`. Each of two processes opens it, to use one end."""

    def __init__(self, processes: SpawnContext, example: Arrays, depth: int) -> None:
        self.example, self.depth = example, depth
        self.memory = SharedMemory(create=True, size=Slots(example).size * depth)
        self.free, self.full = processes.Semaphore(depth), processes.Semaphore(0)

    def open(self) -> None:
        slots = Slots(self.example)
        assert self.memory.buf is not None
        base = np.frombuffer(self.memory.buf, np.uint8).ctypes.data
        self.turns = itertools.cycle([slots[base + n * slots.size] for n in range(self.depth)])

    def send(self, message: Arrays) -> None:
        if not self.free.acquire(False):
            take(self.free)
        for name, array in next(self.turns).items():
            array[...] = message[name]
        self.full.release()

    def receive(self, read: Reader) -> Any:
        if not self.full.acquire(False):
            take(self.full)
        result = read(next(self.turns))
        self.free.release()
        return result


class Iceoryx2:
    """One end of a service. It reaches a sample by its address, which is iceoryx2's fastest way."""

    def __init__(self, name: str, example: Arrays, depth: int, sends: bool) -> None:
        self.slots = Slots(example)

        class Payload(ctypes.Structure):
            _fields_ = (("data", self.slots.payload),)

        self.port: Any = None
        if service := open_iceoryx2(name, Payload, depth):
            builder = service.publisher_builder() if sends else service.subscriber_builder()
            self.port = builder.create()

    def send(self, message: Arrays) -> None:
        draft = self.port.loan_uninit()
        for name, array in self.slots[draft.payload_ptr].items():
            array[...] = message[name]
        draft.assume_init().send()

    def receive(self, read: Reader) -> Any:
        if (sample := self.port.receive()) is None:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while (sample := self.port.receive()) is None:
                if time.monotonic() > deadline:
                    raise TimeoutError("iceoryx2's publisher has stopped.")
        return read(self.slots[sample.payload_ptr])
