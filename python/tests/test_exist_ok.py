"""Channels and latest values that whichever process comes first creates."""

import multiprocessing
import sys
import uuid
from contextlib import ExitStack
from typing import Any

import pytest

import tenon
from processes import LONG_TIMEOUT, child, exists
from tenon import Channel, Latest, Region

RACERS, ROUNDS = 3, 10


def race(names: list[uuid.UUID], barrier: Any) -> None:
    for name in names:
        barrier.wait(LONG_TIMEOUT)
        with Channel.create(8, name, lane_count=RACERS, exist_ok=True) as channel:
            producer = channel.producer()
            barrier.wait(LONG_TIMEOUT)
            states = {channel.lane_info(lane).producer_state for lane in range(RACERS)}
            assert states == {tenon.PeerState.PRESENT}
            barrier.wait(LONG_TIMEOUT)
            producer.close()


def test_racing_creators_share_one_channel() -> None:
    names, barrier = [uuid.uuid4() for _ in range(ROUNDS)], multiprocessing.Barrier(RACERS)
    with ExitStack() as children:
        for _ in range(RACERS - 1):
            children.enter_context(child(race, names, barrier))
        race(names, barrier)


def test_an_existing_value_is_opened_as_it_is() -> None:
    name = uuid.uuid4()
    with Latest.create(8, name, exist_ok=True) as first, first.writer() as writer:
        writer.publish(b"kept")
        assert Latest.create(8, name, exist_ok=True).read().array.tobytes() == b"kept"
        with pytest.raises(FileExistsError):
            Latest.create(8, name)


def test_another_size_or_kind_is_a_mismatch_and_is_not_held() -> None:
    with (
        Channel.create(100) as channel,
        Latest.create(100) as latest,
        Region.create(1, "u1") as raw,
    ):
        assert Channel.create(100, channel.name, exist_ok=True).name == channel.name
        with pytest.raises(tenon.MismatchError, match="depth 4, not 8") as kept:
            Channel.create(100, channel.name, depth=8, exist_ok=True)
        with pytest.raises(tenon.MismatchError, match="capacity 100, not 101"):
            Latest.create(101, latest.name, exist_ok=True)
        for other in latest, raw:
            with pytest.raises(tenon.MismatchError):
                Channel.create(100, other.name, exist_ok=True)
    assert kept.traceback and not exists(channel.name)


@pytest.mark.left_out_if(sys.platform != "linux", "only Linux reports the mode")
def test_a_wider_mode_is_refused() -> None:
    with Latest.create(8, mode=0o644) as latest:
        with pytest.raises(PermissionError, match="0o644"):
            Latest.create(8, latest.name, exist_ok=True)
        Latest.create(8, latest.name, exist_ok=True, mode=0o664).close()
        Latest.create(8, latest.name, exist_ok=True, any_owner=True).close()
    with Channel.create(8, mode=0o644) as channel:
        Channel.create(8, channel.name, exist_ok=True, any_owner=True).close()
