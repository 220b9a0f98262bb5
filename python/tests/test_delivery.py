"""A message is finished, or is delivered again, or its producer is told that it may be lost."""

import ctypes
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenon
from processes import KILLED, LONG_TIMEOUT, child, die, needs_fork, run
from tenon import Channel


@pytest.fixture
def channel() -> Iterator[Channel]:
    with Channel.create(8, depth=2) as made:
        yield made


def fail_with(_array: object, failure: type[BaseException] = RuntimeError) -> None:
    raise failure


def test_a_message_that_is_put_back_comes_again(channel: Channel) -> None:
    with channel.consumer() as consumer, channel.producer() as producer:
        producer.send(b"first")
        producer.send(b"second")
        with consumer.borrow() as message:
            assert message.array.tobytes() == b"first"
            message.put_back()
        message.close()
        with pytest.raises(ValueError, match="closed"):
            message.put_back()
        assert [consumer.receive(timeout=0).tobytes() for _ in range(2)] == [b"first", b"second"]


def fail_while_reading(channel: Channel, failure: type[BaseException]) -> None:
    with channel.consumer() as consumer, consumer.borrow() as message:
        fail_with(message.array, failure)


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_replacement_gets_a_message_whose_block_failed(
    channel: Channel, failure: type[BaseException]
) -> None:
    with channel.producer() as producer:
        producer.send(b"again")
        run(fail_while_reading, channel, failure, status=1)
        assert channel.consumer().receive(timeout=0).tobytes() == b"again"


def test_a_failed_blocks_message_comes_next_though_the_traceback_has_a_view(
    channel: Channel,
) -> None:
    with channel.producer() as producer, channel.consumer() as consumer:
        producer.send(b"a")
        producer.send(b"b")
        try:
            with consumer.borrow() as first, consumer.borrow():
                fail_with(first.array)
        except RuntimeError:
            assert [consumer.receive(timeout=0).tobytes() for _ in range(2)] == [b"a", b"b"]
            with pytest.raises(TimeoutError):
                producer.flush(0)
        producer.flush(0)


def test_a_close_inside_the_block_finishes_whatever_follows(channel: Channel) -> None:
    with channel.producer() as producer, channel.consumer() as consumer:
        producer.send(b"poison")
        with pytest.raises(RuntimeError), consumer.borrow() as message:
            message.close()
            fail_with(None)
        producer.flush(0)


def test_a_close_after_a_failed_block_discards_unless_it_has_come_again(channel: Channel) -> None:
    with channel.producer() as producer, channel.consumer() as consumer:
        producer.send(b"poison")
        with pytest.raises(RuntimeError), consumer.borrow() as first:
            fail_with(None)
        with pytest.raises(RuntimeError), consumer.borrow() as second:
            fail_with(None)
        first.close()
        with pytest.raises(TimeoutError):
            producer.flush(0)
        second.close()
        producer.flush(0)


def test_discarding_one_failed_message_keeps_the_others(channel: Channel) -> None:
    with channel.producer() as producer, channel.consumer() as consumer:
        producer.send(b"kept")
        producer.send(b"poison")
        with pytest.raises(RuntimeError), consumer.borrow(), consumer.borrow() as poison:
            fail_with(None)
        poison.close()
        assert consumer.receive(timeout=0).tobytes() == b"kept"
        producer.flush(0)


def test_a_thread_that_waits_gets_a_message_whose_block_failed(channel: Channel) -> None:
    with (
        channel.producer() as producer,
        channel.consumer() as consumer,
        ThreadPoolExecutor() as pool,
    ):
        producer.send(b"a")
        with pytest.raises(RuntimeError), consumer.borrow():
            received = pool.submit(consumer.receive, timeout=LONG_TIMEOUT)
            time.sleep(0.1)
            fail_with(None)
        assert received.result().tobytes() == b"a"


def test_characters_are_plain_bytes(channel: Channel) -> None:
    with channel.producer() as producer, channel.consumer() as consumer:
        producer.send(ctypes.create_string_buffer(b"\1\0\0\0", 4))
        assert consumer.receive("<i4").tolist() == [1]


def test_a_message_that_was_dropped_unused_comes_again(channel: Channel) -> None:
    with channel.producer() as producer, channel.consumer() as consumer:
        producer.send(b"a")
        consumer.borrow()
        assert consumer.borrow(timeout=0).array.tobytes() == b"a"
        producer.flush(0)


def test_a_kept_mismatch_holds_no_slot(channel: Channel) -> None:
    with channel.producer() as producer, channel.consumer() as consumer:
        producer.send(np.ones(1))
        with pytest.raises(tenon.MismatchError) as kept:
            consumer.borrow("i8")
        assert consumer.receive("f8").tolist() == [1]
        producer.flush(0)
        assert "float64[1], not int64" in str(kept.value)


def die_as_consumer(channel: Channel) -> None:
    with channel.consumer():
        die()


def leave_as_consumer(channel: Channel) -> None:
    channel.consumer().close()


def kill_a_consumer(channel: Channel) -> None:
    run(die_as_consumer, channel, status=KILLED)


def test_a_send_reports_a_consumer_that_has_gone(channel: Channel) -> None:
    with channel.producer() as producer:
        run(leave_as_consumer, channel)
        with pytest.raises(tenon.PeerLostError, match="closed"):
            producer.send(b"refused")
        producer.send(b"kept")
        kill_a_consumer(channel)
        with pytest.raises(tenon.PeerLostError, match="died"):
            producer.flush(LONG_TIMEOUT)
        assert channel.consumer().receive().tobytes() == b"kept"


def test_every_way_to_end_a_producer_reports_its_unfinished_messages(channel: Channel) -> None:
    def abandoned() -> tenon.Producer:
        with channel.consumer():
            producer = channel.producer()
            if not channel.lane_info(0).committed_count:
                producer.send(b"unread")
        kill_a_consumer(channel)
        return producer

    with pytest.raises(tenon.PeerLostError), abandoned() as producer:
        pass
    assert producer.closed
    with pytest.warns(RuntimeWarning, match="died"), pytest.raises(KeyError), abandoned():
        raise KeyError
    with pytest.warns(RuntimeWarning, match="died"):
        abandoned()
    assert channel.consumer().receive().tobytes() == b"unread"


@needs_fork
def test_a_forked_child_cannot_use_a_message_or_a_draft(channel: Channel) -> None:
    with channel.producer() as producer, channel.consumer() as consumer:
        producer.send(np.ones(1))
        with pytest.raises(tenon.MismatchError):
            consumer.receive("i8")

        def take() -> None:
            with pytest.raises(RuntimeError, match="forked"):
                consumer.receive()

        run(take, method="fork")
        with consumer.borrow() as message, producer.acquire() as draft:

            def look() -> None:
                for inherited in message, draft:
                    with pytest.raises(RuntimeError, match="forked"):
                        _ = inherited.array

            run(look, method="fork")


@needs_fork
@pytest.mark.parametrize("nameless", [False, True])
@pytest.mark.parametrize("size", [8, 100_000])
def test_a_forked_child_keeps_the_bytes_of_a_view(size: int, nameless: bool) -> None:
    channel = Channel.create(size, lane_count=2, depth=1, nameless=nameless)
    producer, consumer = channel.producer(0), channel.consumer()
    reused = tenon.Region.create(1, np.uint32)
    producer.send(np.full(size, 1, np.uint8))
    with consumer.borrow() as message:
        views = [message.array[1:]]

    def look_and_answer() -> None:
        reused.wait(0, 0, timeout=LONG_TIMEOUT)
        assert (views[0] == 1).all()
        with channel.producer(1) as own:
            own.send(np.full(size, 3, np.uint8))
        assert (views[0] == 1).all()

    with child(look_and_answer, method="fork"):
        views.clear()
        producer.send(np.full(size, 2, np.uint8), timeout=0)
        reused.store(0, 1)
    assert sorted(consumer.receive(timeout=0).sum() for _ in range(2)) == [2 * size, 3 * size]


@needs_fork
def test_a_view_leaves_a_forked_childs_other_channels_alone(channel: Channel) -> None:
    other = Channel.create(8)
    with channel.producer() as producer, channel.consumer() as consumer, other.consumer():
        producer.send(b"viewed")
        owned = other._owned

        def look() -> None:
            assert other._owned is owned

        with consumer.borrow():
            run(look, method="fork")
