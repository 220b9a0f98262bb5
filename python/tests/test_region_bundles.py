"""Named tensors in a region."""

import pickle
import uuid
from typing import Any

import ml_dtypes
import numpy as np
import pytest

import tenon
from processes import exists, needs_removal, run
from tenon import Region
from tensors import Tensor

STATE: dict[str, Any] = {
    "layer.weight": np.arange(12, dtype="f4").reshape(3, 4).T,
    "重み": np.array([1.5, -2], ml_dtypes.bfloat16),
    "steps": np.array(7),
    "mask": np.array([True, False]),
    "none": np.empty((0, 3), "i2"),
}


def check(found: dict[str, Any]) -> None:
    assert list(found) == list(STATE)
    for name, array in found.items():
        assert (array.dtype, array.shape) == (STATE[name].dtype, STATE[name].shape)
        assert (array == STATE[name]).all()


def check_and_count(region: Region) -> None:
    check(region.bundle)
    region.bundle["steps"] += 1


def test_another_process_reads_and_writes_the_tensors_in_place() -> None:
    with Region.from_bundle({name: Tensor(array) for name, array in STATE.items()}) as region:
        kept, name = region.bundle, region.name
        run(check_and_count, region, method="spawn")
    assert kept["steps"] == 8 and exists(name)
    del kept
    assert not exists(name)


def test_a_reader_may_be_read_only_or_come_by_a_handle() -> None:
    with Region.from_bundle(STATE, uuid.uuid4()) as region:
        found = pickle.loads(pickle.dumps(Region.open(region.name, readonly=True))).bundle
        check(found)
        assert not found["mask"].flags.writeable
    handle = Region.from_bundle(STATE, nameless=True).export_os_handle()
    check(Region.from_os_handle(handle).bundle)
    tenon.close_os_handle(handle)
    assert Region.from_bundle({}).bundle == {}


def test_plain_bytes_are_no_bundle_even_if_they_look_like_one() -> None:
    with Region.from_bundle(STATE) as true, Region.create(true.nbytes, np.uint8) as plain:
        plain.array[:] = true.array
        with pytest.raises(tenon.MismatchError, match="not a bundle"):
            plain.bundle  # noqa: B018


@needs_removal
def test_a_bad_mapping_leaves_no_region() -> None:
    name = uuid.uuid4()
    for bad in np.array([None]), np.zeros((1,) * 9):
        with pytest.raises((TypeError, ValueError), match="Python objects|dimensions") as kept:
            Region.from_bundle({"bad": bad}, name, persistent=True)
        with pytest.raises(FileNotFoundError):
            tenon.remove(name)
        assert kept.traceback
