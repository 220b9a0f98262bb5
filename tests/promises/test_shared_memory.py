"""Today's library opens what 1.0 left in shared memory, and processes of both work together.

The functions that are not tests run in a process of one release, so they use only 1.0's calls.
"""

import os
import signal
from concurrent.futures import Executor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import numpy as np
import pytest
from release import OLD

import tenon

PATIENCE = 60
Pair = tuple[Executor, Executor]


@pytest.fixture(params=["old first", "today first"])
def pair(request: pytest.FixtureRequest, old: Executor, today: Executor) -> Pair:
    return (old, today) if request.param == "old first" else (today, old)


def pattern(size: int, seed: int = 0) -> bytes:
    return np.random.default_rng(seed).bytes(size)


def store_region(name: str, shape: tuple[int, ...], dtype: Any, sparse: bool) -> None:
    with tenon.Region.create(shape, dtype, name, persistent=True, sparse=sparse) as region:
        region.buf[:] = pattern(region.nbytes)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1,), "u1"),
        ((3840,), "i1"),  # The trailer just fits in the same page.
        ((3841,), "?"),
        ((3, 5, 7), "f2"),
        ((2,) * 8, "c16"),
        ((1024, 1025), "f4"),
        ((9, 2), "i8"),
        ((5,), "V13"),
    ],
)
def test_region(old: Executor, name: str, shape: tuple[int, ...], dtype: str, sparse: bool) -> None:
    old.submit(store_region, name, shape, dtype, sparse).result()
    tenon.sweep()
    for readonly in True, False:
        with tenon.Region.open(name, readonly=readonly) as region:
            assert (region.shape, region.dtype) == (shape, np.dtype(dtype))
            assert bytes(region.buf) == pattern(region.nbytes)


def message(slot_size: int, lane: int, sequence: int) -> bytes:
    return pattern([slot_size, 1, slot_size // 2, 0][sequence % 4], 1000 * lane + sequence)


def store_channel(name: str, slot_size: int, options: dict[str, Any], dies: bool) -> None:
    """Takes every lane round its ring more than once, and leaves it full."""
    channel = tenon.Channel.create(slot_size, name, persistent=True, **options)
    producers = [channel.producer(lane) for lane in range(channel.lane_count)]
    consumer = channel.consumer()
    for sequence in range(2 * channel.depth + 1):
        for producer in producers:
            producer.send(message(slot_size, producer.lane, sequence), 0)
            if sequence <= channel.depth:
                consumer.receive(timeout=0)
    if dies:
        os.kill(os.getpid(), signal.SIGKILL)
    for handle in *producers, consumer, channel:
        handle.close()


@pytest.mark.parametrize("dies", [False, True])
@pytest.mark.parametrize(
    ("slot_size", "options"),
    [
        (1, {"depth": 1}),
        (100, {"depth": 3, "lane_count": 5}),
        (4097, {"depth": 16, "lane_count": 2, "sparse": True}),
        (64, {"depth": 2, "lane_count": 130}),
        (1 << 20, {"sparse": True}),
    ],
)
def test_channel(name: str, slot_size: int, options: dict[str, Any], dies: bool) -> None:
    with OLD.process() as old:
        failure = old.submit(store_channel, name, slot_size, options, dies).exception()
    assert isinstance(failure, BrokenProcessPool) if dies else failure is None
    with tenon.Channel.open(name) as channel, channel.consumer() as consumer:
        lanes, depth = options.get("lane_count", 1), options.get("depth", 4)
        assert (channel.slot_size, channel.lane_count, channel.depth) == (slot_size, lanes, depth)
        sequences, deaths = [depth + 1] * lanes, 0
        for _ in range(lanes * (depth + dies)):
            try:
                with consumer.borrow(timeout=PATIENCE) as received:
                    lane = received.lane
                    assert received.sequence == sequences[lane]
                    assert received.array.tobytes() == message(slot_size, lane, sequences[lane])
                    sequences[lane] += 1
            except tenon.PeerLostError:
                deaths += 1
        assert (sequences, deaths) == ([2 * depth + 1] * lanes, lanes * dies)
        with channel.producer(0) as producer:
            producer.send(pattern(slot_size), 0)
            assert consumer.receive(timeout=0).tobytes() == pattern(slot_size)


def store_latest(name: str, capacity: int, versions: int, sparse: bool) -> None:
    latest = tenon.Latest.create(capacity, name, persistent=True, sparse=sparse)
    with latest, latest.writer() as writer:
        for version in range(1, versions + 1):
            writer.publish(pattern(capacity + 1 - version, version))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("capacity", "versions"), [(1, 1), (100, 2), (4097, 3), (3 << 20, 7)])
def test_latest(old: Executor, name: str, capacity: int, versions: int, sparse: bool) -> None:
    old.submit(store_latest, name, capacity, versions, sparse).result()
    with tenon.Latest.open(name) as latest, latest.writer() as writer:
        version, value = latest.read(timeout=0)
        assert (latest.capacity, version) == (capacity, versions)
        assert value.tobytes() == pattern(capacity + 1 - versions, versions)
        writer.publish(pattern(capacity))
        assert latest.read(newer_than=versions, timeout=0)[1].tobytes() == pattern(capacity)


ROUNDS = 300


def produce(name: str) -> None:
    with tenon.Channel.create(8192, name, depth=2) as channel, channel.producer() as producer:
        for step in range(ROUNDS):
            producer.send(np.full((step + 1, 2), step, np.float32), PATIENCE)


def consume(name: str) -> None:
    channel = tenon.Channel.open(name, timeout=PATIENCE)
    with channel, channel.consumer(report_closes=True) as consumer:
        for step in range(ROUNDS):
            batch = consumer.receive(np.float32, (-1, 2), PATIENCE)
            assert batch.shape == (step + 1, 2) and (batch == step).all()
        with pytest.raises(tenon.ProducerClosedError):
            consumer.receive(timeout=PATIENCE)


def publish(name: str) -> None:
    latest = tenon.Latest.create(1 << 16, name)
    turn = tenon.Region.open(f"{name}-turn", timeout=PATIENCE)
    with latest, latest.writer() as writer, turn, turn.take_seat(0):
        for step in range(1, ROUNDS + 1):
            writer.publish(np.full(8192, step, np.int64))
            turn.wait(0, step, PATIENCE, until_equal=True)


def follow(name: str) -> None:
    with tenon.Region.create(1, np.uint32, f"{name}-turn") as turn:
        with tenon.Latest.open(name, timeout=PATIENCE) as latest:
            for step in range(1, ROUNDS + 1):
                version, value = latest.read(np.int64, newer_than=step - 1, timeout=PATIENCE)
                assert version == step and value.size == 8192 and (value == step).all()
                turn.store(0, step)
        with pytest.raises(tenon.PeerLostError):
            turn.wait(0, ROUNDS, PATIENCE, watch=0)


@pytest.mark.parametrize(
    "roles", [(produce, consume), (publish, follow)], ids=["channel", "latest"]
)
def test_running_processes(pair: Pair, name: str, roles: Any) -> None:
    for outcome in [process.submit(role, name) for process, role in zip(pair, roles, strict=True)]:
        outcome.result()
    assert not os.path.exists(f"/dev/shm/{name}")


def sweep_and_find(name: str) -> int:
    tenon.sweep()
    with tenon.Region.open(name) as region:
        return int(region.array[0])


def test_1_0_does_not_reclaim_a_region_that_today_holds(old: Executor, name: str) -> None:
    with tenon.Region.create(1, np.uint8, name) as region:
        region.array[0] = 7
        assert [old.submit(sweep_and_find, name).result() for _ in range(2)] == [7, 7]


def open_channel(name: str) -> None:
    tenon.Channel.open(name).close()


@pytest.mark.parametrize("options", [{"sparse": True}, {"max_message_size": 1 << 20}])
def test_1_0_refuses_the_second_channel_format(old: Executor, name: str, options: Any) -> None:
    with tenon.Channel.create(8192, name, **options):
        refusal = old.submit(open_channel, name).exception()
    assert isinstance(refusal, NotImplementedError) and "version 2" in str(refusal)


def bytes_of_region(name: str) -> bytes:
    with tenon.Region.open(name) as region:
        return bytes(region.buf)


def test_1_0_refuses_a_region_that_holds_a_bundle(old: Executor, name: str) -> None:
    with tenon.Region.from_bundle({"steps": np.arange(3)}, name):
        refusal = old.submit(bytes_of_region, name).exception()
    assert isinstance(refusal, NotImplementedError) and "role" in str(refusal)
