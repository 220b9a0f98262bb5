"""A rank of release 1.0 and one of today's work together on a host, or say why they cannot."""

from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

import tenon

WINDOW, SLICE = 64 << 20, 2 << 20
PATIENCE = 60
LOOPBACK = {"listen_address": "127.0.0.1"}
# What a release's process keeps from one call to the next.
held: list[Any] = []


class Export(NamedTuple):
    blob: bytes
    address: int
    size: int


def exchange(rank: int, name: str, directory: Path, options: dict[str, Any]) -> None:
    """Writes to the other rank's slice, and reads it back."""
    with tenon.Fabric(rank, 2, WINDOW, name=name, **options) as fabric, fabric.alloc(SLICE) as mine:
        fabric.connect(directory, PATIENCE)
        theirs, back = fabric.window(1 - rank), np.zeros(SLICE, np.uint8)
        fabric.copy(theirs, np.full(SLICE, 1 + rank, np.uint8))
        fabric.copy(back, theirs)
        fabric.barrier(directory, PATIENCE)
        assert (back == 1 + rank).all() and (mine.array == 2 - rank).all()


def meet(ranks: list[Executor], name: str, **options: Any) -> list[BaseException | None]:
    arguments = name, Path.cwd(), options
    started = [process.submit(exchange, rank, *arguments) for rank, process in enumerate(ranks)]
    return [outcome.exception() for outcome in started]


@pytest.mark.parametrize("options", [{}, LOOPBACK], ids=["", "listening"])
def test_ranks_on_one_host(old: Executor, today: Executor, name: str, options: Any) -> None:
    assert meet([old, today], name, **options) == [None, None]
    assert meet([today, old], name, **options) == [None, None]


def test_ranks_refuse_each_other_on_the_network(old: Executor, today: Executor, name: str) -> None:
    earlier, later = meet([old, today], name, network_only=True, **LOOPBACK)
    assert "provider" in str(earlier)
    assert "Tenon 1.0" in str(later)


def export(name: str, skipped: int) -> list[Export]:
    """Makes rank 1, with two slices and then some registered memory."""
    fabric = tenon.Fabric(1, 2, WINDOW, name=name, **LOOPBACK)
    slices = [fabric.alloc(SLICE), fabric.alloc(3 * SLICE)]
    slices.append(fabric.register(np.zeros(5000, np.uint8)[skipped:]))
    held.extend([fabric, *slices])
    for each in slices:
        fabric.copy(each.address + each.size - 8, np.full(1, each.size, np.int64))
    return [Export(each.export(), each.address, each.size) for each in slices]


def release() -> None:
    while held:
        held.pop().close()


def import_and_read(name: str, exports: list[Export]) -> None:
    with tenon.Fabric(0, 2, WINDOW, name=name, **LOOPBACK) as fabric:
        addresses = fabric.import_blobs([each.blob for each in exports])
        assert addresses == [each.address for each in exports]
        assert [fabric.locate(at).slice_size for at in addresses] == [e.size for e in exports]
        fabric.map()
        for each in exports:
            last = np.zeros(1, np.int64)
            fabric.copy(last, each.address + each.size - 8)
            assert last[0] == each.size


@pytest.mark.parametrize(
    ("writer", "reader", "skipped", "refusal"),
    [
        ("old", "today", 0, "Tenon 1.0"),
        ("old", "today", 3, "Tenon 1.0"),
        ("today", "old", 0, "provider"),
        ("today", "old", 3, "version 2"),
    ],
)
def test_blobs(
    request: pytest.FixtureRequest, name: str, writer: str, reader: str, skipped: int, refusal: str
) -> None:
    owner, importer = request.getfixturevalue(writer), request.getfixturevalue(reader)
    try:
        exports = owner.submit(export, name, skipped).result()
        importer.submit(import_and_read, name, exports[:-1]).result()
        # Only the network reaches registered memory.
        assert refusal in str(importer.submit(import_and_read, name, exports).exception())
    finally:
        owner.submit(release).result()
