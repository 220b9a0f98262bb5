"""Sends and receives 64 bytes in one process, which shows what the calls themselves cost."""

import ctypes
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from peers import open_iceoryx2
from rows import Case, medians, print_against_best

import tenon

SIZE = 64
MESSAGES = [bytes([number % 256]) * SIZE for number in range(2000)]
ROUNDS = 21


def timed(exchange: Callable[..., int], *ends: Any) -> Case:
    """`exchange` passes every message, and gives the sum of the first bytes that it received."""
    expected = sum(message[0] for message in MESSAGES)

    def microseconds_each() -> float:
        start = time.perf_counter()
        total = exchange(*ends)
        elapsed = time.perf_counter() - start
        if total != expected:
            raise SystemExit(f"A message came wrong in {exchange.__name__}.")
        return elapsed * 1e6 / len(MESSAGES)

    return microseconds_each


def tenon_copied(producer: tenon.Producer, consumer: tenon.Consumer) -> int:
    total = 0
    for message in MESSAGES:
        producer.send(message)
        total += consumer.receive().item(0)
    return total


def tenon_in_place(producer: tenon.Producer, consumer: tenon.Consumer) -> int:
    total = 0
    for message in MESSAGES:
        with producer.acquire(np.uint8, SIZE) as draft:
            draft.array[0] = message[0]
        with consumer.borrow() as received:
            total += received.array.item(0)
    return total


def pipe_copied(reader: Any, writer: Any) -> int:
    total = 0
    for message in MESSAGES:
        writer.send_bytes(message)
        total += reader.recv_bytes()[0]
    return total


class Payload(ctypes.Structure):
    _fields_ = (("data", ctypes.c_uint8 * SIZE),)


def iceoryx2_typed(publisher: Any, subscriber: Any) -> int:
    """The calls that iceoryx2 has for typed payloads."""
    total, payload = 0, Payload()
    for message in MESSAGES:
        payload.data[0] = message[0]
        publisher.send_copy(payload)
        total += subscriber.receive().payload().contents.data[0]
    return total


# These two reach a sample by its address, which is iceoryx2's fastest way.


def iceoryx2_copied(publisher: Any, subscriber: Any) -> int:
    total, payload_at = 0, (ctypes.c_char * SIZE).from_address
    for message in MESSAGES:
        draft = publisher.loan_uninit()
        payload_at(draft.payload_ptr).raw = message
        draft.assume_init().send()
        received = subscriber.receive()
        total += payload_at(received.payload_ptr).raw[0]
        del received
    return total


def iceoryx2_in_place(publisher: Any, subscriber: Any) -> int:
    total, payload_at = 0, (ctypes.c_uint8 * SIZE).from_address
    for message in MESSAGES:
        draft = publisher.loan_uninit()
        payload_at(draft.payload_ptr)[0] = message[0]
        draft.assume_init().send()
        received = subscriber.receive()
        total += payload_at(received.payload_ptr)[0]
        del received
    return total


def small_messages() -> None:
    """Each row's peer is the faster of iceoryx2 and a Pipe, which can only copy."""
    service = open_iceoryx2(f"{os.getpid()}/small", Payload, depth=2)
    iceoryx2 = service and (
        service.publisher_builder().create(),
        service.subscriber_builder().create(),
    )
    pipe = timed(pipe_copied, *multiprocessing.Pipe(duplex=False))
    with (
        tenon.Channel.create(SIZE) as channel,
        channel.consumer() as consumer,
        channel.producer() as producer,
    ):
        for name, ours, theirs in (
            ("small_copy", tenon_copied, iceoryx2_copied),
            ("small_in_place", tenon_in_place, iceoryx2_in_place),
            ("small_copy.typed", tenon_copied, iceoryx2_typed),
        ):
            cases = {"Tenon": timed(ours, producer, consumer), "multiprocessing.Pipe": pipe}
            if iceoryx2:
                cases["iceoryx2"] = timed(theirs, *iceoryx2)
            costs = medians(cases, ROUNDS)
            print_against_best(name, costs.pop("Tenon"), costs, "us/message")
