"""Release 1.0, which is taken from the repository's history and built once."""

import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from commands import BUILD, CMAKE, LIBRARIES, SOURCE, run

COMMIT = "470c9bff44e4dfbf03bde2dc785df7bd38bd96a9"


@dataclass(frozen=True)
class Release:
    version: str
    source: Path
    libraries: Path
    tool: Path

    def process(self) -> ProcessPoolExecutor:
        """Starts a process that calls functions with this release's package and library."""
        spawn = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, spawn, initializer=self.load)

    def load(self) -> None:
        sys.path.insert(0, str(self.source / "python"))
        os.environ["TENON_LIBRARY"] = str(self.libraries / "libtenon.so")
        import tenon

        assert tenon.__version__ == self.version
        assert Path(tenon.__file__).is_relative_to(self.source / "python")


HOME = SOURCE / "build/release-1.0"
OLD = Release("1.0.0", HOME, HOME / "build/lib", HOME / "build/bin/tenon")
TODAY = Release(os.environ["TENON_VERSION"], SOURCE, LIBRARIES, BUILD / "bin/tenon")


def build() -> None:
    stamp = HOME / f"built-{COMMIT}"
    if stamp.exists():
        return
    try:
        run("git", "cat-file", "-e", COMMIT, cwd=SOURCE)
    except (AssertionError, FileNotFoundError):
        sys.exit(f"This check needs git, and a clone whose history has the commit {COMMIT}.")
    print(f"Building release 1.0 in {HOME}", flush=True)
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir(parents=True)
    archive = HOME / "source.tar"
    run("git", "archive", "--output", archive, COMMIT, cwd=SOURCE)
    run("tar", "-xf", archive, "-C", HOME)
    archive.unlink()
    options = ["-DTENON_CARGO_PROFILE=dev", "-DTENON_BUILD_PROGRAMS=OFF"]
    run(CMAKE, "-S", HOME, "-B", HOME / "build", *options)
    run(CMAKE, "--build", HOME / "build", CARGO_INCREMENTAL="0", CARGO_PROFILE_DEV_DEBUG="0")
    shutil.rmtree(HOME / "build/cargo")
    stamp.touch()
