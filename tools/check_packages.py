"""Checks what `make package` wrote for one C library: `check_packages.py DIST glibc|musl`.

It reads which libraries and symbol versions each file needs, and then runs each on that library.
"""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
TOOLS = CHECKOUT / "build/tools"
CONSUMER = CHECKOUT / "tests/consumer"
PROCESSOR = platform.machine()
CONDA = TOOLS / "glibc-2.28"
SYSROOT = CONDA / f"{PROCESSOR}-conda-linux-gnu/sysroot/lib64"


@dataclass(frozen=True)
class Libc:
    archive: str
    compiler: Path
    loader: Path
    folders: list[Path]
    libraries: str
    """A pattern for the libraries that a file may need."""
    newest: dict[str, tuple[int, ...]]
    """The latest symbol version that a file may need, for each family of them."""

    def run(self, *command: object, folder: Path | None = None, input: str | None = None) -> str:
        path = os.pathsep.join(map(str, [*self.folders, *filter(None, [folder])]))
        return run(self.loader, "--library-path", path, *command, input=input)


LIBCS = {
    "glibc": Libc(
        archive=f"tenon-*-linux-{PROCESSOR}.tar.gz",
        compiler=CONDA / f"bin/{PROCESSOR}-conda-linux-gnu-gcc",
        loader=SYSROOT / "ld-2.28.so",
        folders=[SYSROOT, CONDA / "lib"],
        libraries=r"(libc|libm|libdl|libpthread|librt|libutil|libgcc_s|ld-linux.*)\.so\.\d",
        # These are manylinux_2_28's.
        newest={"GLIBC": (2, 28), "GCC": (7, 0, 0)},
    ),
    "musl": Libc(
        archive=f"tenon-*-linux-{PROCESSOR}-musl.tar.gz",
        compiler=CHECKOUT / "tools/musl-cc",
        loader=TOOLS / f"musl/usr/lib/{PROCESSOR}-linux-musl/libc.so",
        folders=[],
        libraries=r"libc\.so",
        newest={},
    ),
}


def run(*command: object, input: str | None = None) -> str:
    words = [str(word) for word in command]
    environment = {name: value for name, value in os.environ.items() if name != "TENON_LIBRARY"}
    environment["LC_ALL"] = "C"
    result = subprocess.run(words, input=input, env=environment, capture_output=True, text=True)
    require(result.returncode == 0, f"{words} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def require(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(failure)


def only(folder: Path, pattern: str) -> Path:
    found = list(folder.glob(pattern))
    require(len(found) == 1, f"{folder} has {len(found)} files like {pattern}, not one.")
    return found[0]


def check_needs(binary: Path, libc: Libc) -> None:
    text = run("readelf", "--program-headers", "--dynamic", "--version-info", "--wide", binary)
    libraries = re.findall(r"Shared library: \[(.*)\]", text)
    require(libraries, f"{binary.name} needs no library, not even the C library.")
    for name in libraries:
        require(re.fullmatch(libc.libraries, name), f"{binary.name} needs {name}.")
    require(not re.search(r"\((RPATH|RUNPATH)\)", text), f"{binary.name} has a search path.")
    for loader in re.findall(r"interpreter: (.*)\]", text):
        require(re.match("/lib(64)?/ld-", loader), f"{binary.name} starts through {loader}.")

    newest: dict[str, tuple[int, ...]] = {}
    for version in re.findall(r"Name: (\S+) +Flags:", text):
        family, _, number = version.partition("_")
        is_known = family in libc.newest and re.fullmatch(r"[\d.]+", number)
        parts = tuple(map(int, number.split("."))) if is_known else ()
        require(is_known and parts <= libc.newest[family], f"{binary.name} needs {version}.")
        newest[family] = max(parts, newest.get(family, ()))
    # Every file on glibc needs some version of it, but not every file needs libgcc.
    require("GLIBC" in newest or not libc.newest, f"{binary.name} lacks symbol versions.")
    versions = [f"{family}_{'.'.join(map(str, parts))}" for family, parts in newest.items()]
    print(f"{binary.name} needs {', '.join(libraries + versions)}")


def check_archive(archive: Path, libc: Libc, scratch: Path) -> None:
    run("tar", "-xf", archive, "-C", scratch, "--strip-components=1")
    version = archive.name.split("-")[1]
    library, tool = only(scratch, "lib*/libtenon.so"), scratch / "bin/tenon"
    check_needs(library, libc)
    check_needs(tool, libc)

    # The static library's symbols have no versions until it is linked.
    for name, linked in [("shared", library), ("static", library.with_suffix(".a"))]:
        program = scratch / name
        options = ["-I", scratch / "include", "-lpthread", "-ldl", "-lm", "-o", program]
        run(libc.compiler, CONSUMER / "main.c", linked, *options)
        printed = libc.run(program, folder=library.parent)
        require(printed == f"{version}\n", f"The {name} program printed {printed!r}.")

    problem = "id,lower,upper,size\na,0,2,4096\nb,1,3,1024\nc,2,4,4096\n"
    plan = json.loads(libc.run(tool, "plan", "-", "--json", input=problem))
    require(plan["size"] == 5120, f"The tool planned {plan}.")
    print(f"Both libraries and the tool of {archive.name} run on {libc.loader.name}.")


def check_wheel(wheel: Path, libc: Libc, scratch: Path) -> None:
    # A copy of Python that starts on the old glibc, so that pip and child processes see that one.
    run(CONDA / "bin/python", "-m", "venv", "--copies", scratch)
    python = scratch / "bin/python"
    path = os.pathsep.join(map(str, libc.folders))
    changes = ["--set-interpreter", libc.loader, "--force-rpath", "--set-rpath", path]
    run(CHECKOUT / "tools/run", "patchelf", *changes, python)
    found = run(python, "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))").strip()
    require(found == "glibc 2.28", f"Python runs on {found}.")

    run(python, "-I", "-m", "pip", "install", "--no-compile", "--only-binary", ":all:", wheel)
    library = only(scratch, "lib/python3.10/site-packages/tenon/libtenon.so")
    check_needs(library, libc)
    check_needs(library.with_name("_native.abi3.so"), libc)
    printed = run(python, "-I", CONSUMER / "main.py").splitlines()
    require(printed == [wheel.name.split("-")[1], str(library)], f"Python printed {printed}.")
    print(f"{wheel.name} installs and runs on {found}.")


def main(dist: str, name: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        check_archive(only(Path(dist), LIBCS[name].archive), LIBCS[name], Path(scratch))
    if name == "glibc":
        with tempfile.TemporaryDirectory() as scratch:
            wheel = only(Path(dist), f"tenon-*-manylinux_2_28_{PROCESSOR}.whl")
            check_wheel(wheel, LIBCS[name], Path(scratch).resolve())


if __name__ == "__main__":
    main(*sys.argv[1:])
