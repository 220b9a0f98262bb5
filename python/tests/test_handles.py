"""Regions, channels and latest values that pass between processes as the system's handles."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytest

import tenon
from processes import KILLED, LONG_TIMEOUT, live_handles
from tenon import Channel, Latest, Region


@contextmanager
def closing(handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        tenon.close_os_handle(handle)


def start(script: str, *handles: int) -> "subprocess.Popen[bytes]":
    """Starts a script that inherits the handles, and closes this process's own."""
    command = [sys.executable, "-c", script, *map(str, handles)]
    if sys.platform == "win32":
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
        process = subprocess.Popen(command, startupinfo=inherited)
    else:
        process = subprocess.Popen(command, pass_fds=handles)
    for handle in handles:
        tenon.close_os_handle(handle)
    return process


PEER = """
import os, sys, tenon
kinds, handles = (tenon.Region, tenon.Channel, tenon.Latest), map(int, sys.argv[1:])
region, channel, latest = (kind.from_os_handle(handle) for kind, handle in zip(kinds, handles))
producer = channel.producer()
region.array[1] = latest.read("f4", 3, timeout=60).array
producer.send(region.array)
os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("nameless", [True, False])
def test_a_peer_shares_all_three_and_its_death_is_noticed(nameless: bool) -> None:
    with (
        Region.create((2, 3), "f4", nameless=nameless) as region,
        Channel.create(24, nameless=nameless) as channel,
        Latest.create(12, nameless=nameless) as latest,
        channel.consumer() as consumer,
        latest.writer() as writer,
    ):
        assert {region.name == "", channel.name == "", latest.name == ""} == {nameless}
        with start(
            PEER, region.export_os_handle(), channel.export_os_handle(), latest.export_os_handle()
        ) as peer:
            writer.publish(np.array([1, 2, 3], "f4"))
            sent = consumer.receive("f4", (2, 3), LONG_TIMEOUT)
            assert sent.tolist() == region.array.tolist() == [[0, 0, 0], [1, 2, 3]]
            with pytest.raises(tenon.PeerLostError):
                consumer.receive(timeout=LONG_TIMEOUT)
        assert peer.returncode == KILLED


def test_a_handle_keeps_the_memory_and_an_opener_does_not_need_it() -> None:
    before = live_handles()
    with Region.create(4, "i2", nameless=True) as made:
        made.array[:] = 5
        handle = made.export_os_handle()
    with closing(handle):
        found = Region.from_os_handle(handle)
    with found:
        assert (found.array.tolist(), found.dtype, found.guid) == ([5] * 4, np.dtype("i2"), None)
    assert live_handles() == before
    with pytest.raises(OSError):
        tenon.close_os_handle(handle)


def test_a_stated_layout_must_match_unless_relaxed() -> None:
    with Region.create((2, 4), "f4", nameless=True) as made, closing(made.export_os_handle()) as it:
        for shape, dtype in ((8,), "f4"), (8, None), (None, "f8"):
            with pytest.raises(tenon.MismatchError):
                Region.from_os_handle(it, shape, dtype)
        assert Region.from_os_handle(it, (2, 4)).dtype == np.float32
        assert Region.from_os_handle(it, dtype="u2", relaxed=True).shape == (16,)


@pytest.mark.parametrize("made", [lambda: Region.create(1, "u4"), lambda: Latest.create(8)])
def test_a_read_only_handle_opens_only_for_reading(made: Any) -> None:
    with made() as owner, closing(owner.export_os_handle(readonly=True)) as handle:
        with pytest.raises(PermissionError):
            type(owner).from_os_handle(handle)
        with type(owner).from_os_handle(handle, readonly=True) as reader:
            assert reader.readonly
            with pytest.raises(PermissionError):
                reader.export_os_handle()


def test_what_has_no_name_cannot_be_pickled() -> None:
    nameless = [kind.create(8, nameless=True) for kind in (Channel, Latest)]
    for each in *nameless, Region.create(1, "u1", nameless=True):
        with pytest.raises(TypeError, match="export_os_handle"):
            pickle.dumps(each)


def test_bad_handles_are_refused() -> None:
    with (
        Region.create(1, "u1", nameless=True) as region,
        closing(region.export_os_handle()) as handle,
    ):
        for kind in Channel, Latest:
            with pytest.raises(tenon.MismatchError):
                kind.from_os_handle(handle)
        for bad in -1, handle + 2**32, handle + 2**64:
            with pytest.raises(ValueError, match="handle"):
                Region.from_os_handle(bad)
    with pytest.raises(ValueError, match="handle"):
        Region.from_os_handle(handle)
    with pytest.raises(ValueError):
        Region.create(1, "u1", "named", nameless=True)
