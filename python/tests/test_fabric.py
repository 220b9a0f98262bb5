"""Slices, views and the ways in which ranks connect."""

import multiprocessing
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import pytest

import tenon
from processes import interrupted
from ranks import (
    LONG_TIMEOUT,
    MIB,
    NETWORK,
    WINDOW,
    Pair,
    Rank,
    pair,
    read,
    require_libfabric,
)
from tenon import Reach


def meet(rank: Rank, meeting: Path | tenon.fabric.Allgather) -> None:
    rank.fabric.connect(meeting)
    rank.fabric.copy(rank.fabric.window(1 - rank.fabric.rank), b"from %d" % rank.fabric.rank)
    rank.fabric.barrier(meeting)
    assert read(rank, 6) == b"from %d" % (1 - rank.fabric.rank)


def through_pipe(pipe: Connection, rank: int, mine: bytes) -> list[bytes]:
    assert threading.current_thread() is threading.main_thread()
    pipe.send_bytes(mine)
    return [pipe.recv_bytes(), mine] if rank else [mine, pipe.recv_bytes()]


def free_slice(rank: Rank) -> None:
    rank.slice.close()


def test_a_slice_is_an_array_at_its_address_and_lasts_as_long() -> None:
    with tenon.Fabric(1, 3, WINDOW) as fabric:
        with fabric.alloc(1) as piece:
            assert (piece.address, piece.size, piece.offset) == (fabric.window(1), 2 * MIB, 0)
            assert piece.array.ctypes.data == piece.address
            tail = piece.array.view(np.float32)[-4:]
        with pytest.raises(ValueError, match="closed"):
            _ = piece.array
        tail[:] = 1.5
        assert fabric.info().slice_count == 1
        with pytest.raises(RuntimeError):
            fabric.unreserve()
        del tail
        assert fabric.info().slice_count == 0
        fabric.unreserve()
        assert fabric.info().host_base is None
        fabric.reserve()
        last = fabric.alloc(1).array
    last[:] = 3
    assert last.sum() == 3 * 2 * MIB


def test_addresses_are_described() -> None:
    with tenon.Fabric(1, 3, WINDOW) as fabric, fabric.alloc(1) as piece:
        place = fabric.locate(piece.address + 5)
        assert (place.rank, place.offset, place.slice_address) == (1, 5, piece.address)
        assert place.mapped and not (place.cuda or place.registered or place.freed)
        assert fabric.locate(fabric.window(2)).slice_address is None
        assert fabric.contains(fabric.window(0), 3 * WINDOW)
        assert not fabric.contains(fabric.window(0), 3 * WINDOW + 1)
        fabric.set_extra_context(np.arange(3, dtype=np.int32))
        assert fabric.info().extra_context_size == 12


@pytest.mark.parametrize("network", [False, True])
def test_ranks_connect_in_a_directory(tmp_path: Path, network: bool) -> None:
    with pair(exchange=False, **(NETWORK if network else {})) as ranks:
        assert not ranks.fabric.reach(1)
        ranks.tell(meet, tmp_path)
        meet(ranks, tmp_path)
        ranks.answer()
        assert ranks.fabric.reach(1) == Reach.ALIVE | (Reach.NETWORK if network else Reach.DIRECT)
        ranks.fabric.ping(1)
        ranks.kill()
        with pytest.raises(tenon.PeerLostError):
            ranks.fabric.ping(1)
        assert Reach.ALIVE not in ranks.fabric.reach(1)


def test_ranks_connect_through_an_allgather_on_the_callers_thread() -> None:
    near, far = multiprocessing.Pipe()
    with pair(exchange=False) as ranks:
        ranks.tell(meet, partial(through_pipe, far, 1))
        meet(ranks, partial(through_pipe, near, 0))
        ranks.answer()


@pytest.mark.parametrize("fault", [LookupError, KeyboardInterrupt])
def test_an_allgathers_faults_reach_the_caller_and_allow_a_retry(fault: type[Exception]) -> None:
    def broken(_mine: bytes) -> list[bytes]:
        raise fault("no group")

    with tenon.Fabric(0, 1, WINDOW) as fabric:
        for _ in range(20):
            with pytest.raises(fault, match="no group"):
                fabric.connect(broken)
        with pytest.raises(ValueError, match="must give 1 parts"):
            fabric.barrier(lambda mine: [mine + b"!"])
        with pytest.raises(tenon.CorruptError):
            fabric.barrier(lambda mine: [bytes(len(mine))])
        fabric.connect(lambda mine: [mine])


def test_a_missing_rank_ends_in_a_timeout_or_ctrl_c(tmp_path: Path) -> None:
    with tenon.Fabric(0, 2, WINDOW) as fabric:
        with pytest.raises(TimeoutError, match="rank 1"):
            fabric.connect(tmp_path, timeout=0.05)
        with interrupted():
            fabric.barrier(tmp_path, timeout=None)
        # The interrupted call has ended, so it cannot later count as this rank's arrival.
        assert not list(tmp_path.glob("*.challenge"))
        threading.Timer(0.2, fabric.cancel_collective).start()
        with pytest.raises(TimeoutError, match="cancelled"):
            fabric.barrier(tmp_path, timeout=LONG_TIMEOUT, replace=True)


def test_views_share_a_peers_memory_within_its_slice() -> None:
    with pair() as ranks:
        grid = ranks.fabric.view(ranks.theirs + 4, (2, 2), np.uint16)
        grid[1] = 0x0707
        assert ranks.ask(read, 13) == bytes([2] * 8 + [7] * 4 + [2])
        assert ranks.fabric.view(ranks.theirs + 8, dtype=np.float64).shape == (MIB // 4 - 1,)
        assert ranks.fabric.view(ranks.theirs, 0).size == 0
        assert ranks.fabric.view(ranks.theirs, ()) == 2
        with pytest.raises(ValueError, match="needs 2097152 bytes, but the slice has 2097151"):
            ranks.fabric.view(ranks.theirs + 1, 2 * MIB)
        with pytest.raises(ValueError, match="no mapped slice"):
            ranks.fabric.view(ranks.theirs + 2 * MIB)
        with pytest.raises(ValueError, match="-1"):
            ranks.fabric.view(ranks.theirs, -1)
        with pytest.raises(TypeError):
            ranks.fabric.view(ranks.theirs, 1, object)


def test_a_freed_slice_gives_no_new_view() -> None:
    with pair() as ranks:
        ranks.ask(free_slice)
        with pytest.raises(FileNotFoundError, match="rank 1 has freed"):
            ranks.fabric.view(ranks.theirs)


def have_the_owner_free_it(ranks: Pair) -> None:
    ranks.ask(free_slice)
    ranks.fabric.map()


def close_everything(ranks: Pair) -> None:
    ranks.slice.close()
    ranks.fabric.close()


ENDINGS: dict[str, Callable[[Pair], object]] = {
    "unmap": lambda ranks: ranks.fabric.unmap(),
    "drop": lambda ranks: ranks.fabric.drop_slice(ranks.theirs),
    "remove": lambda ranks: ranks.fabric.remove_ranks([1]),
    "free": have_the_owner_free_it,
    "close": close_everything,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_view_outlives_the_fabrics_mapping(ending: str) -> None:
    with pair() as ranks:
        theirs = ranks.fabric.view(ranks.theirs)[::4096]
        ENDINGS[ending](ranks)
        ranks.kill()
        theirs += 1
        assert (theirs == 3).all()
    start = f"\n{theirs.ctypes.data:x}-"
    assert start in Path("/proc/self/maps").read_text()
    del theirs
    assert start not in Path("/proc/self/maps").read_text()


def test_addresses_that_a_peer_still_maps_are_busy() -> None:
    with pair() as ranks, ranks.fabric.alloc(WINDOW - 2 * MIB):
        ranks.slice.close()
        with pytest.raises(tenon.BusyError):
            ranks.fabric.alloc(1, timeout=0.1)
        with interrupted():
            ranks.fabric.alloc(1, timeout=None)
        ranks.fabric.remove_ranks([1])
        assert ranks.fabric.alloc(1).offset == 0


def test_blobs_are_checked() -> None:
    with tenon.Fabric(0, 2, WINDOW) as fabric, fabric.alloc(1) as piece:
        assert fabric.import_blobs([fabric.export(), piece.export()]) == [None, piece.address]
        with pytest.raises(tenon.CorruptError):
            fabric.import_blobs([piece.export()[:-9]])
        with pytest.raises(TypeError, match="list of blobs"):
            fabric.import_blobs(piece.export())  # type: ignore[arg-type]


def write(rank: Rank, blob: bytes, data: bytes) -> None:
    rank.fabric.copy(rank.fabric.import_blobs([blob])[0], data)


def test_registered_memory_is_reached_and_kept_alive() -> None:
    with pair(**NETWORK) as ranks:
        array = np.zeros(5, np.uint8)
        alive = weakref.ref(array)
        with pytest.raises(ValueError, match="127"):
            ranks.fabric.register(array, label="x" * 200)
        with ranks.fabric.register(array) as piece:
            del array
            ranks.ask(write, piece.export(), b"hello")
            assert piece.registered and piece.array.tobytes() == b"hello"
            assert alive() is not None
        assert alive() is None
        with pytest.raises(ValueError, match="read-only"):
            ranks.fabric.register(b"constant")


def test_a_forked_child_keeps_no_slice_and_leaves_the_parent_alone() -> None:
    def child(ranks: Pair) -> None:
        maps = Path("/proc/self/maps").read_text()
        assert "memfd:tenon" not in maps
        with pytest.raises(RuntimeError):
            ranks.fabric.reach(1)
        ranks.fabric.close()

    with pair() as ranks:
        ranks.fabric.start_copy(ranks.theirs, b"x")
        theirs = ranks.fabric.view(ranks.theirs)
        process = multiprocessing.get_context("fork").Process(target=child, args=(ranks,))
        process.start()
        process.join(LONG_TIMEOUT)
        assert process.exitcode == 0 and ranks.slice.array[0] == 1 and theirs[1] == 2
        ranks.fabric.ping(1)


def test_a_program_may_exit_with_everything_open() -> None:
    require_libfabric()
    program = """if True:
        import tenon
        fabric = tenon.Fabric(0, 1, 8 << 20, listen_address="127.0.0.1")
        own, lent = fabric.alloc(1), fabric.register(bytearray(1 << 20))
        view = fabric.view(own.address)
        fabric.start_copy(own.address, lent.address, lent.size)
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_cuda_slices_on_the_stand_in_driver() -> None:
    program = """if True:
        import ctypes, types, pytest, tenon
        fabric = tenon.Fabric(0, 1, device_window_size=8 << 20, cuda_device=0)
        first, second = (fabric.alloc(1, tenon.Segment.DEVICE) for _ in range(2))
        tensor = types.SimpleNamespace(__cuda_array_interface__=second.__cuda_array_interface__)
        fabric.copy(first, b"hello")
        fabric.copy(tensor, first.address)
        back = bytearray(5)
        fabric.copy(back, second.address)
        assert first.cuda and back == b"hello"
        pytest.raises(TypeError, lambda: first.array)
        pytest.raises(ValueError, fabric.view, first.address)
        # The stand-in runs a stream's work only when something waits for it.
        cuda, word = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64
        context, own = word(), word()
        assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        assert not cuda.cuCtxPushCurrent_v2(context)
        assert not cuda.cuStreamCreate(ctypes.byref(own), 1)
        for value, stream in enumerate([own.value, 1, 2]):
            assert not cuda.cuMemsetD8Async(word(second.address), value, word(5), word(stream))
            tensor.__cuda_array_interface__.update(stream=stream)
            fabric.copy(back, tensor, 5)
            assert back == bytes([value] * 5)
        assert not cuda.cuStreamDestroy_v2(own) and not cuda.cuCtxPopCurrent_v2(None)
        assert not cuda.cuDevicePrimaryCtxRelease_v2(0)
        with pytest.raises(ValueError, match="no cuda_device"):
            tenon.Fabric(0, 1, 8 << 20).copy(back, tensor, 5)
        tensor.__cuda_array_interface__.update(shape=(8,), strides=(2,))
        pytest.raises(ValueError, fabric.copy, tensor, first.address)
    """
    build = os.environ.get("TENON_BUILD_DIR", Path(__file__).parents[2] / "build")
    environment = os.environ | {"LD_LIBRARY_PATH": f"{build}/stand-in"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
