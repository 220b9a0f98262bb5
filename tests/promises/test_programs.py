"""The programs in 1.0's manual and examples run on today's library.

Each is tried as a binary that was built with 1.0, and as source that is built with today's headers
and imports today's package. None is excused. One that has to change would be left out here, with
the line of CHANGELOG.md that gives its upgrade step.
"""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from commands import BUILD, CC, CXX, SOURCE, run
from release import OLD, TODAY, Release

EXAMPLES, C_TESTS = OLD.source / "examples", OLD.source / "c-tests"
ONNXRUNTIME = SOURCE / "build/tools/onnxruntime-1.24.2"
FLAGS = [
    "-D_GNU_SOURCE",
    f'-DTENON_DATA_DIR="{OLD.source}/data"',
    f'-DREADER="{EXAMPLES}/together/read_plan.py"',
    *(
        f"-I{folder}"
        for folder in (EXAMPLES / "support", EXAMPLES / "migrate", C_TESTS / "support")
    ),
]
PLAIN_EXAMPLES = ["devices", "experience", "inference", "linked_list", "tables", "together"]
OTHER_EXAMPLES = ["cartpole", "migrate", "mpi_kv_cache", "onnxruntime", "pytorch", "support"]


@dataclass(frozen=True)
class Checkout:
    """A copy of 1.0 that is built with one release's headers, and runs on today's library."""

    root: Path
    built_with: Release

    @property
    def libraries(self) -> Path:
        return self.root / "build/lib"

    def compile(self, compiler: str | Path, *arguments: str | Path) -> Path:
        link = ["-L", self.libraries, f"-Wl,-rpath,{self.libraries}", "-ltenon", "-pthread", "-lm"]
        run(compiler, *FLAGS, "-I", self.root / "include", "-o", "program", *arguments, *link)
        return Path("program").resolve()

    def build_example(self, name: str, compiler: str = CC) -> Path:
        return self.compile(compiler, *(EXAMPLES / name).glob("*.c"), self.root / "examples.a")

    def run(self, *command: str | Path) -> str:
        # Today's package comes first in the path, and NumPy and pytest follow it.
        packages = os.environ["PYTHONPATH"].split(os.pathsep)[1:]
        return run(
            *command,
            PYTHONPATH=os.pathsep.join([str(self.built_with.source / "python"), *packages]),
            LD_LIBRARY_PATH=str(BUILD / "stand-in"),
            TENON_LIBRARY=str(self.libraries / "libtenon.so.1"),
            TENON_BUILD_DIR=str(self.root / "build"),
            TENON_LIBRARY_DIR=str(self.libraries),
        )


@pytest.fixture(scope="module", params=[OLD, TODAY], ids=["binary", "source"])
def checkout(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Checkout:
    made = Checkout(tmp_path_factory.mktemp("checkout"), request.param)
    root, headers = made.root, made.built_with.source / "include"
    unused = shutil.ignore_patterns("build", "include", "python", "src")
    shutil.copytree(OLD.source, root, ignore=unused, dirs_exist_ok=True)
    (root / "include").symlink_to(headers)
    made.libraries.mkdir(parents=True)
    # The linker reads the first of these, and the loader the second.
    (made.libraries / "libtenon.so").symlink_to(made.built_with.libraries / "libtenon.so")
    (made.libraries / "libtenon.so.1").symlink_to(TODAY.libraries / "libtenon.so")
    for part in "bin", "stand-in", "cmake_install.cmake":
        (root / "build" / part).symlink_to(BUILD / part)

    for programs in EXAMPLES, C_TESTS:
        sources = sorted(programs.glob("support/*.c"))
        run(CC, *FLAGS, "-I", headers, "-c", *sources, cwd=root)
        run("ar", "rc", f"{programs.name}.a", *(f"{file.stem}.o" for file in sources), cwd=root)
    adapter = ["-o", made.libraries / "libtenon_pytorch.so", EXAMPLES / "pytorch/allocator.cpp"]
    made.compile(CXX, "-std=c++17", "-shared", "-fPIC", *adapter)
    return made


def test_each_way_has_its_own_headers_and_todays_library(checkout: Checkout) -> None:
    Path("versions.c").write_text(
        "#include <stdio.h>\n#include <tenon.h>\n"
        'int main(void) { printf("%d %s", TENON_VERSION_MINOR, tenon_version_string()); }'
    )
    minor = checkout.built_with.version.split(".")[1]
    assert checkout.run(checkout.compile(CC, "versions.c")) == f"{minor} {TODAY.version}"
    package = checkout.run(sys.executable, "-B", "-c", "import tenon; print(tenon.__file__)")
    assert package == f"{checkout.built_with.source}/python/tenon/__init__.py\n"


def test_no_example_is_left_out() -> None:
    assert {path.name for path in EXAMPLES.iterdir()} == {*PLAIN_EXAMPLES, *OTHER_EXAMPLES}


def test_the_manual(checkout: Checkout) -> None:
    """Release 1.0's own test runs every block of its manual."""
    # That test compares this picture with the tool's, and a later tool may draw differently.
    trace = OLD.source / "data/traces/resnet50-defer-t4.trace"
    drawing = ["--allocator", "planner", "--svg", checkout.root / "docs/plan.svg"]
    run(TODAY.tool, "replay", trace, *drawing)
    # The other blocks use an installed Tenon, and so are the same in both ways.
    chosen = ["-k", "programs or fragments or python"] if checkout.built_with is OLD else []
    tests = [checkout.root / "tests/manual/test_snippets.py", "--basetemp=manual", *chosen]
    pytest_options = ["-q", "--tb=short", "-o", "pythonpath=tests"]
    print(checkout.run(sys.executable, "-B", "-m", "pytest", *pytest_options, *tests))


@pytest.mark.parametrize("example", PLAIN_EXAMPLES)
def test_example(checkout: Checkout, example: str) -> None:
    checkout.run(checkout.build_example(example))


def test_cartpole(checkout: Checkout) -> None:
    (checkout.root / "build/examples").mkdir()
    shutil.move(checkout.build_example("cartpole"), checkout.root / "build/examples/cartpole")
    test = shutil.copytree(OLD.source / "python/tests", checkout.root / "python/tests")
    checkout.run(sys.executable, "-B", "-m", "pytest", "-q", test / "test_cartpole.py")


@pytest.mark.parametrize(
    "test",
    [
        "migrate/mnn.cpp",
        "migrate/devices.cpp",
        "migrate/processes.cpp",
        "device/pytorch.c",
        "device/pytorch_errors.cpp",
    ],
)
def test_example_that_a_test_drives(checkout: Checkout, test: str) -> None:
    compiler = CC if test.endswith(".c") else CXX
    checkout.run(checkout.compile(compiler, C_TESTS / test, checkout.root / "c-tests.a", "-ldl"))


def test_pytorch_from_python(checkout: Checkout) -> None:
    checkout.run(sys.executable, "-B", checkout.root / "tests/pytorch.py")


def test_mpi(checkout: Checkout) -> None:
    if not shutil.which("mpicc"):
        pytest.skip("it needs openmpi-bin and libopenmpi-dev")
    program = checkout.build_example("mpi_kv_cache", "mpicc")
    for address in [], ["127.0.0.1"]:
        checkout.run(*shlex.split(os.environ["MPIRUN"]), program, *address)


def test_onnxruntime(checkout: Checkout) -> None:
    (header,) = ONNXRUNTIME.glob("include/**/onnxruntime_cxx_api.h")
    library = [ONNXRUNTIME / "lib/libonnxruntime.so", f"-Wl,-rpath,{ONNXRUNTIME}/lib"]
    sources = [EXAMPLES / "onnxruntime/main.cpp", checkout.root / "examples.a"]
    options = ["-isystem", header.parent, "-Wl,--allow-shlib-undefined"]
    program = checkout.compile(CXX, *options, *sources, *library)
    model = SOURCE / "build/tools/all-MiniLM-L6-v2.onnx"
    report = checkout.run(program, model, "--limit", "256", "--outputs", ".")
    assert "pool chunks left by the session: 0" in report
    # The manual says that this limit refuses three of the 60 requests.
    assert len(list(Path().glob("[0-9]*"))) == 57


@pytest.mark.parametrize(("client", "compiler"), [("client.c", CC), ("client.cpp", CXX)])
def test_pinned_client(checkout: Checkout, client: str, compiler: str) -> None:
    checkout.run(checkout.compile(compiler, SOURCE / "compat/1.0" / client))


def test_the_pin_describes_the_release() -> None:
    """A change to the parser of C++ must not leave 1.0's listing behind."""
    sys.path.append(str(SOURCE / "tools"))
    import pin

    pinned = SOURCE / "compat/1.0"
    listing = pin.listing(pin.cpp_interface(OLD.source / "include"))
    assert (pinned / "cpp.txt").read_text() == listing
    for file in "layout.c", "python.txt", "symbols.txt", "tool.txt", "client.c", "client.cpp":
        assert (pinned / file).read_text() == (OLD.source / "compat/1.0" / file).read_text()
