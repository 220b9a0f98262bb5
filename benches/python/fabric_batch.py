"""Writes scattered words to a second rank on this host, in batches, from Python and from C."""

import ctypes
import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
from rows import Case, medians, print_row

import tenon
from tenon import _abi

WORD, WINDOW = 8, 8 << 20
ITEMS_A_ROUND = 1 << 17
ROUNDS = 41


def own(control: Connection, base: int) -> None:
    with tenon.Fabric(1, 2, WINDOW, reserve=False) as fabric:
        fabric.reserve(base)
        with fabric.alloc(WINDOW // 2) as memory:
            control.send(memory.export())
            control.recv()


def timed(copy: Callable[[], object], calls: int) -> Case:
    def nanoseconds_a_call() -> float:
        start = time.perf_counter_ns()
        for _ in range(calls):
            copy()
        return (time.perf_counter_ns() - start) / calls

    return nanoseconds_a_call


def measure(fabric: tenon.Fabric, local: tenon.Slice, remote: int, count: int) -> None:
    # As in benches/fabric, the words are shuffled and none touches another.
    random = np.random.default_rng(count)
    there, here = (2 * random.permutation(count) for _ in range(2))
    to, source = remote + there * WORD, local.address + here * WORD
    table = np.column_stack([to, source, np.full(count, WORD)])
    items = table.ctypes.data_as(ctypes.POINTER(_abi.tenon_copy_item))
    handle, copy_in_c = fabric._handle, _abi.tenon_fabric_copy_batch
    copies: dict[str, Callable[[], object]] = {
        "table": lambda: fabric.copy_batch(table),
        "columns": lambda: fabric.copy_batch(to, source, WORD),
        "C": lambda: copy_in_c(handle, items, count, None, None),
    }
    ours, theirs = local.array.view(np.uint64), fabric.view(remote, 2 * count, np.uint64)
    for name, copy in copies.items():
        ours[: 2 * count] = random.integers(1 << 63, size=2 * count)
        copy()
        if (theirs[there] != ours[here]).any():
            raise SystemExit(f"The batch '{name}' copied the wrong words.")

    # C's cost is that of the call less an empty one, which takes out all that ctypes adds.
    copies["empty"] = lambda: copy_in_c(handle, items, 0, None, None)
    calls = ITEMS_A_ROUND // count
    costs = medians({name: timed(copy, calls) for name, copy in copies.items()}, ROUNDS)
    in_c = (costs["C"] - costs["empty"]) / count
    for name in "table", "columns":
        print_row(
            f"copy_batch.{name}_{count}",
            costs[name] / count,
            in_c,
            "scaling: the same call from C",
            "ns/item",
        )


def batches() -> None:
    processes = multiprocessing.get_context("spawn")
    control, far_end = processes.Pipe()
    with tenon.Fabric(0, 2, WINDOW) as fabric, fabric.alloc(WINDOW // 2) as local:
        owner = processes.Process(target=own, args=(far_end, fabric.window(0)), daemon=True)
        owner.start()
        far_end.close()
        [remote] = fabric.import_blobs([control.recv()])
        assert remote is not None
        fabric.map()
        for count in 256, 4096, 65536:
            measure(fabric, local, remote, count)
        control.send(None)
        owner.join()
