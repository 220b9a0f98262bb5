"""Ctrl-C at any instant of a busy loop reaches the caller, and leaves both ends usable."""

import _thread
import asyncio
import ctypes
import random
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pytest

import tenon
from processes import LONG_TIMEOUT

if sys.platform == "win32":
    ALARM = signal.SIGINT

    class Alarm:
        """Raises the signal on a thread of the system's, which needs no GIL, as Ctrl-C does."""

        def __init__(self) -> None:
            self.timer = ctypes.c_void_p()

        def start(self, delay: float) -> None:
            milliseconds = 1 + int(delay * 1e4)  # Windows has no finer timer of this kind.
            raise_signal = ctypes.cdll.ucrtbase["raise"]
            assert ctypes.windll.kernel32.CreateTimerQueueTimer(
                ctypes.byref(self.timer), None, raise_signal, ALARM, milliseconds, 0, 0
            )

        def is_pending(self) -> bool:
            return False

        def stop(self) -> None:
            wait_for_callback = ctypes.c_void_p(-1)
            ctypes.windll.kernel32.DeleteTimerQueueTimer(None, self.timer, wait_for_callback)

else:
    ALARM = signal.SIGALRM

    class Alarm:
        def start(self, delay: float) -> None:
            signal.setitimer(signal.ITIMER_REAL, delay)

        def is_pending(self) -> bool:
            return signal.getitimer(signal.ITIMER_REAL)[0] > 0

        def stop(self) -> None:
            signal.setitimer(signal.ITIMER_REAL, 0)


@pytest.fixture(autouse=True)
def alarm_is_ctrl_c() -> Iterator[None]:
    before = signal.signal(ALARM, signal.default_int_handler)
    yield
    signal.signal(ALARM, before)


def interrupt(step: Callable[[], object], seed: int) -> None:
    alarm, delay = Alarm(), random.Random(seed).uniform(1e-5, 3e-4)
    deadline = time.monotonic() + 5

    def repeat() -> None:
        # Python 3.13.0 lets an interrupt at a loop's jump escape a `try` in the same function.
        while time.monotonic() < deadline or alarm.is_pending():
            step()

    try:
        alarm.start(delay)
        repeat()
        pytest.fail("the interrupt was lost")
    except KeyboardInterrupt:
        pass
    finally:
        alarm.stop()


def test_a_channel_survives_interrupts() -> None:
    channel = tenon.Channel.create(8, depth=1)
    with channel, channel.producer() as producer, channel.consumer() as consumer:

        def round_trip() -> None:
            producer.send(b"x", timeout=0)
            assert consumer.receive(timeout=0).tobytes() == b"x"

        for seed in range(500):
            interrupt(round_trip, seed)
            with suppress(TimeoutError):
                consumer.receive(timeout=0)
            round_trip()


@pytest.mark.parametrize("call", ["receive", "receive_bundle", "borrow"])
def test_an_interrupt_loses_no_message(call: str) -> None:
    channel = tenon.Channel.create(512, depth=64)
    with channel, channel.producer() as producer, channel.consumer() as consumer:
        seen: dict[int, object] = {}

        def take() -> None:
            # Python runs signal handlers at calls, so the results are kept without one.
            if call == "borrow":
                with consumer.borrow(timeout=0) as message:
                    seen[message.array[0]] = None
            elif call == "receive_bundle":
                seen[consumer.receive_bundle(timeout=0)["number"][0]] = None
            else:
                seen[consumer.receive(timeout=0)[0]] = None

        def drain() -> None:
            with suppress(TimeoutError):
                while True:
                    take()

        for seed in range(200):
            seen.clear()
            for number in range(64):
                data = bytes([number])
                producer.send({"number": data} if call == "receive_bundle" else data, timeout=0)
            interrupt(drain, seed)
            drain()
            assert sorted(seen) == list(range(64))


@pytest.mark.left_out_if(sys.version_info < (3, 11), "it runs handlers inside an await")
def test_an_interrupt_loses_no_awaited_message() -> None:
    channel = tenon.Channel.create(8, depth=64)
    with channel, channel.producer() as producer, channel.consumer() as consumer:
        seen: dict[int, object] = {}

        async def drain() -> None:
            with suppress(TimeoutError):
                while True:
                    seen[(await consumer.receive_async(timeout=0))[0]] = None

        def drain_without_the_loop() -> None:
            """An interrupt can break the loop's own code."""
            with suppress(StopIteration):
                drain().send(None)

        async def repeat() -> None:
            for seed in range(200):
                seen.clear()
                for number in range(64):
                    producer.send(bytes([number]), timeout=0)
                interrupt(drain_without_the_loop, seed)
                await drain()
                assert sorted(seen) == list(range(64))

        loop = asyncio.new_event_loop()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "coroutine .* was never awaited")
            loop.run_until_complete(repeat())
        loop.close()


def interrupt_as_peer_ends(wait: Callable[[], object], end: Callable[[], object]) -> object:
    """Gives the exception that `wait` had already raised when the interrupt arrived, if any."""

    def interrupt_and_end() -> None:
        time.sleep(0.02)
        _thread.interrupt_main(ALARM)
        end()

    thread = threading.Thread(target=interrupt_and_end)
    with pytest.raises(KeyboardInterrupt) as caught:
        try:
            thread.start()
            wait()
        finally:
            (lambda: None)()  # Python runs handlers as a function starts.
    thread.join()
    return caught.value.__context__


def test_an_interrupt_puts_off_the_notice_of_a_producers_end() -> None:
    channel = tenon.Channel.create(8, lane_count=2)
    with channel, channel.consumer(report_closes=True) as consumer:
        receive = partial(consumer.receive, timeout=LONG_TIMEOUT)
        assert interrupt_as_peer_ends(receive, channel.producer(1).close) is None
        with pytest.raises(tenon.ProducerClosedError, match="lane 1") as closed:
            receive()
        assert closed.value.args == (1,)
        with pytest.raises(TimeoutError):
            consumer.receive(timeout=0)


@pytest.mark.parametrize("call", ["send", "flush", "wait", "read"])
def test_an_interrupt_drops_no_report_of_a_lost_peer(call: str) -> None:
    channel, latest = tenon.Channel.create(8, depth=1), tenon.Latest.create(8)
    producer, consumer, writer = channel.producer(), channel.consumer(), latest.writer()
    producer.send(b"x")
    calls: dict[str, tuple[Callable[..., object], Callable[[], None]]] = {
        "send": (partial(producer.send, b"y"), consumer.close),
        "flush": (producer.flush, consumer.close),
        "wait": (latest.wait, writer.close),
        "read": (latest.read, writer.close),
    }
    wait, end = partial(calls[call][0], timeout=LONG_TIMEOUT), calls[call][1]
    if not isinstance(interrupt_as_peer_ends(wait, end), tenon.PeerLostError):
        with pytest.raises(tenon.PeerLostError):
            wait()
    consumer.close()
    with channel.consumer() as replacement:
        replacement.receive(timeout=0)


def test_a_copy_that_is_dropped_with_no_interrupt_is_not_delivered_again() -> None:
    channel = tenon.Channel.create(8, depth=4)
    with channel, channel.producer() as producer, channel.consumer() as consumer:
        receive = partial(consumer.receive, "u1", -1)
        drains: list[Callable[[], object]] = [
            lambda: [receive(0) is None for _ in range(4)],
            lambda: sum(map(len, map(receive, [0] * 4))),
            lambda: [size for size in map(len, map(receive, [0] * 4))],
        ]
        for drain in drains:
            for _ in range(4):
                producer.send(b"x", timeout=0)
            drain()
            producer.flush(timeout=0)


@pytest.mark.parametrize("data", [np.float32(1), {"reward": np.float32(1)}])
def test_a_send_swallows_no_interrupt(data: Any) -> None:
    with tenon.Latest.create(512) as latest, latest.writer() as writer:
        for seed in range(200):
            interrupt(lambda: writer.publish(data), seed)


def test_a_latest_writer_survives_interrupts() -> None:
    with tenon.Latest.create(8) as latest, latest.writer() as writer:
        for seed in range(500):
            interrupt(lambda: writer.acquire().commit(), seed)
            assert writer.publish(b"x") == latest.version


def test_an_interrupt_leaks_no_handle() -> None:
    with tenon.Region.create(1, "u4") as region:
        for seed in range(500):
            interrupt(lambda: region.take_seat(0).close(), seed)
            assert region.seat_state(0) != tenon.PeerState.PRESENT
