"""The C++ headers wrap every C function, and each compiles alone under strict warnings."""

import os
import re
import unittest
from concurrent.futures import ThreadPoolExecutor

from commands import CXX, SOURCE, declared_functions, run
from skips import run_unittests

INCLUDE = SOURCE / "include"
PARTS = sorted((INCLUDE / "tenon/cpp").glob("*.hpp"))
STRICT = ["-Werror", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion"]


def compile_alone(header: str, *flags: str) -> None:
    program = f"#include <{header}>\n" * 2
    run(CXX, "-xc++", "-fsyntax-only", *STRICT, *flags, "-I", INCLUDE, "-", input=program)


class Wrappers(unittest.TestCase):
    def test_every_exported_function_has_one(self) -> None:
        code = re.sub(r"//.*", "", "".join(part.read_text() for part in PARTS))
        declared = declared_functions()
        self.assertIn("tenon_pool_alloc", declared)
        # That one is for other languages: an exception already carries its own message.
        self.assertEqual(declared - set(re.findall(r"\w+", code)), {"tenon_call"})

    def test_the_umbrella_includes_every_part(self) -> None:
        included = re.findall(r"#include <(.*)>", (INCLUDE / "tenon.hpp").read_text())
        self.assertEqual(included, [str(part.relative_to(INCLUDE)) for part in PARTS])


class Headers(unittest.TestCase):
    def test_each_compiles_alone(self) -> None:
        jobs = [[str(part.relative_to(INCLUDE)), "-std=c++17"] for part in PARTS]
        jobs.append(["tenon.hpp", "-std=c++20", "-Wold-style-cast", "-Wsign-conversion"])
        jobs.append(["tenon.hpp", "-std=c++17", "-DTENON_NO_EXCEPTIONS"])
        with ThreadPoolExecutor(os.cpu_count()) as workers:
            list(workers.map(lambda job: compile_alone(*job), jobs))


if __name__ == "__main__":
    run_unittests()
