"""Today's library and tool open the weight caches, traces and plans that release 1.0 writes."""

import csv
import json
import random
import shutil
from collections.abc import Callable
from pathlib import Path

import pytest
from commands import CC, run
from release import OLD, TODAY, Release

MISSING, VALID, NEWER_VERSION = 0, 1, 5
REQUIRE_VALID, VERIFY = 1, 4
Weights = Callable[..., int]


@pytest.fixture(scope="module")
def weights(tmp_path_factory: pytest.TempPathFactory) -> Weights:
    """Runs weights.c on a release's library, and gives the state in which it found the cache."""
    program = tmp_path_factory.mktemp("weights") / "weights"
    source = [Path(__file__).with_name("weights.c"), "-I", OLD.source / "include"]
    run(CC, *source, "-L", OLD.libraries, "-ltenon", "-o", program)

    def start(release: Release, *arguments: object) -> int:
        version, _, state = run(program, *arguments, LD_LIBRARY_PATH=str(release.libraries)).split()
        assert version == release.version
        return int(state)

    return start


@pytest.mark.parametrize(("seed", "chunks"), list(enumerate([1, 2, 30, 100, 300, 2000, 0])))
def test_weight_cache(weights: Weights, seed: int, chunks: int) -> None:
    assert weights(OLD, "cache", seed, chunks, 0) == MISSING
    shutil.copytree("cache", "copy")
    # The first open may record that it has checked the data, so the second takes another path.
    for flags in 0, REQUIRE_VALID, REQUIRE_VALID | VERIFY:
        assert weights(TODAY, "cache", seed, chunks, flags) == VALID
    assert weights(TODAY, "copy", seed, chunks, REQUIRE_VALID) == VALID
    assert weights(OLD, "cache", seed, chunks, REQUIRE_VALID | VERIFY) == VALID


def test_a_build_leaves_old_caches_in_its_directory_whole(weights: Weights) -> None:
    weights(OLD, "cache", 1, 20, 0)
    assert weights(TODAY, "cache", 7, 20, 0) == MISSING
    assert weights(TODAY, "cache", 1, 20, REQUIRE_VALID | VERIFY) == VALID


def test_1_0_refuses_todays_cache_or_builds_its_own(weights: Weights) -> None:
    weights(TODAY, "cache", 1, 20, 0)
    with pytest.raises(AssertionError, match="version 2"):
        weights(OLD, "cache", 1, 20, REQUIRE_VALID)
    assert weights(OLD, "cache", 1, 20, 0) == NEWER_VERSION
    assert weights(TODAY, "cache", 1, 20, REQUIRE_VALID | VERIFY) == VALID


@pytest.fixture(scope="module")
def recorder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The inference example, which passes a model's calls on to a pool and to a planner."""
    program, examples = tmp_path_factory.mktemp("recorder") / "inference", OLD.source / "examples"
    sources = [*examples.glob("inference/*.c"), *examples.glob("support/*.c")]
    flags = ["-D_GNU_SOURCE", '-DTENON_DATA_DIR=""', "-I", examples / "support"]
    library = ["-I", OLD.source / "include", "-L", OLD.libraries, "-ltenon"]
    run(CC, *flags, *sources, *library, "-o", program)
    return program


@pytest.mark.parametrize(
    "model", ["mobilenetv2-eager-t4-resize", "squeezenet11-defer-t4-resize", "minilm-defer-t4"]
)
@pytest.mark.parametrize("writer", [OLD, TODAY], ids=["old", "today"])
def test_trace(recorder: Path, writer: Release, model: str) -> None:
    calls = OLD.source / f"data/traces/{model}.trace"
    run(recorder, calls, LD_LIBRARY_PATH=str(writer.libraries), TENON_TRACE="traces")
    traces = sorted(Path("traces").iterdir())
    assert {trace.name.split("-")[0] for trace in traces} == {"pool", "planner"}
    for trace in traces:
        options = ["--allocator", trace.name.split("-")[0], "--json"]
        old, new = (json.loads(run(each.tool, "replay", trace, *options)) for each in (OLD, TODAY))
        assert new["allocations"] == trace.read_text().count("\nalloc ") > 0
        for key in "operations", "allocations", "lower_bound", "lower_bound_deferred":
            assert new[key] == old[key], key


def write_problem(seed: int) -> None:
    """Writes problem.csv, with every column and with ids that need care."""
    choose = random.Random(seed)
    ids = ["007", "a,b", 'say "x"', "größe", "-5", "#1", "'quoted", "4,096", *map(str, range(40))]
    with open("problem.csv", "w", newline="") as file:
        file.write("id,lower,upper,size,alignment,hint,gaps,alias,alias_offset,offset\r\n")
        table = csv.writer(file)
        table.writerow(["base", -50, 50, 1 << 33, "", "", "", "", "", 4096])
        table.writerow(["view", -10, 10, 64, "", "", "", "base", 128, ""])
        for name in ids:
            lower, size = choose.randrange(-40, 40), choose.choice([0, 1, 1000, 4096, 10**7])
            gaps = [f"{lower + 1}-{lower + 2}", f"{lower + 1}-{lower + 2}@0:{size // 2}"]
            gap = choose.choice(["", "", *gaps]) if size > 1 else ""
            upper = lower + choose.randrange(3, 20)
            alignment, hint = choose.choice(["", 8, 64, 4096]), choose.choice(["", 3])
            table.writerow([name, lower, upper, size, alignment, hint, gap, "", "", ""])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("writer", "reader"), [(OLD, TODAY), (TODAY, OLD)], ids=["old", "today"])
def test_plan(writer: Release, reader: Release, seed: int) -> None:
    """A solution pins every buffer, so a tool that reads it whole writes it back unchanged."""
    write_problem(seed)
    run(writer.tool, "plan", "problem.csv", "--effort", "1000", "-o", "solution.csv")
    report = json.loads(run(reader.tool, "plan", "solution.csv", "-o", "again.csv", "--json"))
    assert report["buffers"] == 50
    assert Path("again.csv").read_bytes() == Path("solution.csv").read_bytes()


def test_a_plan_with_a_row_of_one_step_and_ids_like_formulas() -> None:
    """CHANGELOG.md lists both changes. Only that row moves, and the ids stay distinct."""
    Path("problem.csv").write_text("id,lower,upper,size\n=A1,0,4,4096\n'=A1,2,2,1024\n")
    run(OLD.tool, "plan", "problem.csv", "-o", "solution.csv")
    rows = run(TODAY.tool, "plan", "solution.csv", "-o", "-").splitlines()
    assert rows[1:] == ["'=A1,0,4,4096,0", "''=A1,2,2,1024,4096"]
