"""Streams of arrays between two processes, through a channel and through peers of its depth."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from peers import TIMEOUT_SECONDS, Arrays, Iceoryx2, Ring
from rows import medians, print_against_best

import tenon

Peer = Ring | Iceoryx2
ROUNDS = 9
TENON, RING, ICEORYX2 = "Tenon", "a shared_memory ring", "iceoryx2"


@dataclass
class Work:
    """Message number N holds N, modulo the number of distinct messages."""

    name: str
    messages: Sequence[Arrays]
    slot_size: int
    depth: int
    count: int


def produce(control: Connection, work: Work, channel: tenon.Channel, ring: Ring) -> None:
    ring.open()
    iceoryx2 = Iceoryx2(work.name, work.messages[0], work.depth, sends=True)
    # Tenon sends a lone array as it is, and several as a bundle.
    for_tenon = [message.get("only", message) for message in work.messages]
    with channel.producer() as producer:
        ways: dict[str, tuple[Callable[[Any], object], Sequence[Any]]] = {
            TENON: (producer.send, for_tenon),
            RING: (ring.send, work.messages),
            ICEORYX2: (iceoryx2.send, work.messages),
        }
        control.send("ready")
        while way := control.recv():
            send, messages = ways[way]
            for number in range(work.count):
                send(messages[number % len(messages)])


@dataclass
class Stream:
    """The receiving side."""

    work: Work
    control: Connection
    consumer: tenon.Consumer
    peers: dict[str, Peer]

    def microseconds_each(self, way: str, receive: Callable[[], Any]) -> float:
        count, distinct = self.work.count, len(self.work.messages)
        start = time.perf_counter()
        self.control.send(way)
        for number in range(count):
            if receive() != number % distinct:
                raise SystemExit(f"Message {number} came wrong through {way}.")
        return (time.perf_counter() - start) * 1e6 / count

    def compare(
        self, row: str, unit: str, ours: Callable[[], Any], theirs: Callable[[Peer], Any]
    ) -> None:
        """Both functions receive one message, and give the number that it holds."""
        ways = {TENON: ours} | {name: partial(theirs, peer) for name, peer in self.peers.items()}
        cases = {way: partial(self.microseconds_each, way, each) for way, each in ways.items()}
        costs = medians(cases, ROUNDS)
        print_against_best(row, costs.pop(TENON), costs, unit)


@contextmanager
def stream_of(work: Work) -> Iterator[Stream]:
    processes = multiprocessing.get_context("spawn")
    control, far_end = processes.Pipe()
    ring = Ring(processes, work.messages[0], work.depth)
    iceoryx2 = Iceoryx2(work.name, work.messages[0], work.depth, sends=False)
    with (
        tenon.Channel.create(work.slot_size, depth=work.depth) as channel,
        channel.consumer() as consumer,
    ):
        arguments = far_end, work, channel, ring
        producer = processes.Process(target=produce, args=arguments, daemon=True)
        producer.start()
        far_end.close()
        control.recv()
        ring.open()
        ring.memory.unlink()
        peers: dict[str, Peer] = {RING: ring}
        if iceoryx2.port:
            # This connects the subscriber. Until then, its publisher drops what does not fit.
            iceoryx2.port.receive()
            peers[ICEORYX2] = iceoryx2
        yield Stream(work, control, consumer, peers)
        control.send(None)
        producer.join()


def copied(slot: Arrays) -> Arrays:
    return {name: array.copy() for name, array in slot.items()}


def large_arrays() -> None:
    """Arrays of 1 MiB, of which the receiver reads every byte, in place or in a copy."""
    words, depth = (1 << 20) // 8, 4
    messages = [{"only": np.full(words, value, np.uint64)} for value in range(depth)]
    with stream_of(Work(f"{os.getpid()}/large", messages, words * 8, depth, 200)) as stream:
        consumer, wait = stream.consumer, TIMEOUT_SECONDS
        stream.compare(
            "channel",
            "us/array",
            lambda: consumer.borrow(np.uint64, timeout=wait).array.sum() / words,
            lambda peer: peer.receive(lambda slot: slot["only"].sum()) / words,
        )
        stream.compare(
            "channel_copy",
            "us/array",
            lambda: consumer.receive(np.uint64, timeout=wait).sum() / words,
            lambda peer: peer.receive(copied)["only"].sum() / words,
        )


def observation(number: int) -> Arrays:
    return {
        "position": np.full(3, number, np.float32),
        "joints": np.full((7, 2), number, np.float32),
        "lidar": np.full(32, number, np.float64),
        "contacts": np.ones(4, np.bool_),
        "step": np.full(1, number, np.int64),
    }


def bundles() -> None:
    """Dicts of five small arrays, of which the receiver gets a copy."""
    messages = [observation(number) for number in range(16)]
    with stream_of(Work(f"{os.getpid()}/bundle", messages, 4096, 64, 3000)) as stream:
        stream.compare(
            "bundle",
            "us/dict",
            lambda: stream.consumer.receive_bundle(timeout=TIMEOUT_SECONDS)["step"].item(),
            lambda peer: peer.receive(copied)["step"].item(),
        )
