"""A rank rejoins by itself, and addresses from before its restart are refused."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tenon
from processes import interrupted
from ranks import LONG_TIMEOUT, NETWORK, Pair, Rank, pair, read


def announce(rank: Rank, directory: Path, replace: bool = False) -> int:
    rank.fabric.announce(directory, replace=replace)
    return rank.fabric.incarnation(1)


def export_announcement(rank: Rank) -> tuple[bytes, int]:
    return rank.fabric.export_announcement(), rank.fabric.incarnation(1)


def admit_from_directory(ranks: Pair, directory: Path) -> Any:
    incarnation = ranks.ask(announce, directory)
    ranks.fabric.admit(directory, [1], timeout=LONG_TIMEOUT)
    return incarnation


def admit_from_message(ranks: Pair, _directory: Path) -> Any:
    message, incarnation = ranks.ask(export_announcement)
    ranks.fabric.admit(bytearray(message))
    return incarnation


@pytest.mark.parametrize("options", [{}, NETWORK], ids=["mapped", "network"])
@pytest.mark.parametrize("admit", [admit_from_directory, admit_from_message])
def test_a_restarted_rank_refuses_its_old_incarnation(
    options: dict[str, Any], admit: Callable[[Pair, Path], int], tmp_path: Path
) -> None:
    with pair(exchange=False, **options) as ranks:
        fabric = ranks.fabric
        with pytest.raises(FileNotFoundError):
            fabric.incarnation(1)
        old = admit(ranks, tmp_path)
        fabric.copy(ranks.theirs, b"old", incarnation=old)
        ranks.kill()
        ranks.start()
        new = admit(ranks, tmp_path)
        assert old != new == fabric.incarnation(1)
        stale: list[Callable[[], object]] = [
            lambda: fabric.copy(ranks.theirs, b"stale", incarnation=old),
            lambda: fabric.start_copy(ranks.theirs, b"stale", incarnation=old).wait(),
            lambda: fabric.copy(ranks.theirs, b"stale"),
            lambda: fabric.copy_batch(np.array([[ranks.theirs, ranks.slice.address, 5]])),
            lambda: fabric.swap(ranks.theirs, 0, incarnation=old),
            lambda: fabric.wait(
                ranks.slice.address, "==", 0, LONG_TIMEOUT, watch=1, incarnation=old
            ),
        ]
        if not options:
            stale.append(lambda: fabric.view(ranks.theirs))
            stale.append(lambda: fabric.view(ranks.theirs, incarnation=old))
            assert fabric.view(ranks.theirs, incarnation=new)[0] == 2
        for call in stale:
            with pytest.raises(tenon.PeerLostError):
                call()
        fabric.copy(ranks.theirs, b"new", incarnation=new)
        assert ranks.ask(read, 5) == b"new\2\2"
        fabric.admit(ranks.ask(export_announcement)[0], keep_addresses=True)
        fabric.copy(ranks.theirs, b"any")
        assert ranks.ask(read, 3) == b"any"


def test_a_view_tells_incarnations_apart_after_both_have_died(tmp_path: Path) -> None:
    with pair() as ranks:
        fabric, old = ranks.fabric, ranks.fabric.incarnation(1)
        ranks.kill()
        ranks.start()
        new = admit_from_directory(ranks, tmp_path)
        ranks.kill()
        with pytest.raises(tenon.PeerLostError):
            fabric.ping(1)
        assert fabric.locate(ranks.theirs).restarted
        for incarnation in None, old:
            with pytest.raises(tenon.PeerLostError, match="rank 1 has restarted"):
                fabric.view(ranks.theirs, incarnation=incarnation)
        assert fabric.view(ranks.theirs, incarnation=new)[0] == 2


def test_a_rank_that_hangs_is_replaced_only_on_request(tmp_path: Path) -> None:
    with pair() as ranks:
        old = ranks.process
        try:
            ranks.kept = ranks._orders  # The old process ends when this is closed.
            ranks.start()
            incarnation = ranks.ask(announce, tmp_path)
            with pytest.raises(tenon.MismatchError):
                ranks.fabric.admit(tmp_path)
            ranks.fabric.admit(tmp_path, replace=True)
            assert ranks.fabric.incarnation(1) == incarnation
        finally:
            old.kill()
            old.join()


def test_an_admission_that_cannot_succeed_says_why(tmp_path: Path) -> None:
    with pair(exchange=False) as ranks:
        fabric = ranks.fabric
        with pytest.raises(TimeoutError, match="rank 1"):
            fabric.admit(tmp_path, timeout=0.01)
        fabric.admit(tmp_path, [], timeout=0.01)
        with interrupted():
            fabric.admit(tmp_path)
        message, _ = ranks.ask(export_announcement)
        with pytest.raises(tenon.CorruptError):
            fabric.admit(message[:-1])
        with pytest.raises(ValueError):
            fabric.admit(message, [1])
        ranks.kill()
        with pytest.raises(tenon.PeerLostError):
            fabric.admit(message)
