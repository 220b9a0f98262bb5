"""Each generator, with its default options, gives every constant its type and its value in C.

`make check-bindings` runs it.
"""

import json
import os
import re
import tempfile
import unittest
from functools import cache
from pathlib import Path

import cffi
from commands import CC, SOURCE, run

INCLUDE = SOURCE / "include"
LIBRARY = Path(os.environ["TENON_LIBRARY_DIR"]) / "libtenon.so"
RUST_CONSTANT = re.compile(r"pub const (TENON_(?!VERSION_)\w+) ?: (\w+) = ([^;]+);")


@cache
def intended_types() -> dict[str, str]:
    code = "".join(module.read_text() for module in (SOURCE / "src/capi").rglob("*.rs"))
    return {name: kind for name, kind, _ in RUST_CONSTANT.findall(code)}


def printed_values(output: str) -> dict[str, int]:
    return dict(zip(intended_types(), map(int, output.split()), strict=True))


@cache
def values_in_c() -> dict[str, int]:
    prints = "".join(f'printf("%ju ", (uintmax_t){name});' for name in intended_types())
    program = f"#include <stdio.h>\n#include <tenon.h>\nint main(void) {{ {prints} }}"
    with tempfile.TemporaryDirectory() as folder:
        run(CC, "-xc", "-I", INCLUDE, "-", "-o", f"{folder}/values", input=program)
        return printed_values(run(f"{folder}/values"))


class Constants(unittest.TestCase):
    def test_the_expectations_cover_the_headers(self) -> None:
        text = "".join(header.read_text() for header in INCLUDE.glob("tenon/*.h"))
        macros = re.findall(r"^#define (?!TENON_API)(\w+) .", text, re.MULTILINE)
        self.assertCountEqual(intended_types(), macros)
        self.assertEqual(intended_types()["TENON_OK"], "tenon_status")
        self.assertEqual(values_in_c()["TENON_WAIT_FOREVER"], 2**64 - 1)

    def test_bindgen(self) -> None:
        manifest = SOURCE / "examples/bindings/rust/Cargo.toml"
        log = run("cargo", "build", "-q", "--manifest-path", manifest, "--message-format=json")
        events = map(json.loads, log.splitlines())
        (folder,) = (it["out_dir"] for it in events if it.get("linked_libs") == ["tenon"])
        found = RUST_CONSTANT.findall(Path(folder, "tenon.rs").read_text())
        self.assertEqual({name: kind for name, kind, _ in found}, intended_types())
        self.assertEqual({name: int(value) for name, _, value in found}, values_in_c())

    def test_cffi(self) -> None:
        code = run(CC, "-E", "-P", "-DTENON_STATIC", "-I", INCLUDE, INCLUDE / "tenon.h")
        ffi = cffi.FFI()
        ffi.cdef(code[code.index("typedef int32_t tenon_status;") :])
        library = ffi.dlopen(str(LIBRARY))
        self.assertEqual({name: getattr(library, name) for name in intended_types()}, values_in_c())
        status = library.tenon_consumer_receive(
            ffi.NULL, library.TENON_WAIT_FOREVER, ffi.new("tenon_message *")
        )
        self.assertEqual(status, library.TENON_ERR_INVALID_HANDLE)

    def test_cgo(self) -> None:
        """Go's constants have no type, and compile only where their values fit."""
        integers = {"usize": "size_t"} | {f"u{bits}": f"uint{bits}_t" for bits in (8, 16, 32, 64)}
        program = f'package main\n// #cgo CFLAGS: -I{INCLUDE}\n// #include <tenon.h>\nimport "C"\n'
        program += 'import "fmt"\nfunc main() {\n'
        for name, kind in intended_types().items():
            program += f"fmt.Println(C.{integers.get(kind, kind)}(C.{name}))\n"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "main.go").write_text(program + "}\n")
            output = run(SOURCE / "tools/run", "go", "run", f"{folder}/main.go")
        self.assertEqual(printed_values(output), values_in_c())


if __name__ == "__main__":
    unittest.main()
