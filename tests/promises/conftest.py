"""A process of each release, and names in shared memory that do not outlast a test."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path

import pytest
from release import OLD, TODAY

import tenon


@pytest.fixture(autouse=True)
def workplace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def old() -> Iterator[Executor]:
    with OLD.process() as process:
        yield process


@pytest.fixture(scope="module")
def today() -> Iterator[Executor]:
    with TODAY.process() as process:
        yield process


@pytest.fixture
def name() -> Iterator[str]:
    text = f"promises-{os.getpid()}"
    yield text
    with contextlib.suppress(FileNotFoundError):
        tenon.remove(text)
