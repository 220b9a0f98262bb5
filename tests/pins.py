"""The interface matches its version's record in compat/, and keeps all of each earlier one.

A record has these files:
- symbols.txt lists every export with its version, and is compared with the library.
- layout.c asserts every constant, size, offset, type and signature, and must still compile.
- cpp.txt lists the public C++ declarations, with their defaults and the order of their fields.
- python.txt lists the package's public names, signatures, defaults and protocols.
- tool.txt lists the tool's commands, flags and JSON keys.
- client.c and client.cpp, which `make pin` does not write, are built with today's headers and run.
  `make check-promises` also builds them with their own release's headers.
"""

import csv
import json
import re
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from commands import BUILD, CC, CXX, LIBRARIES, SOURCE, defined_symbols, run
from skips import run_unittests

sys.path.insert(0, str(SOURCE / "tools"))
import pin  # noqa: E402

TOOL = BUILD / "bin/tenon"
FORMATS = SOURCE / "data/formats"
PINS = sorted(SOURCE.glob("compat/*.*"), key=lambda folder: [*map(int, folder.name.split("."))])
LEAST_SIZE = r"^LEAST_SIZE\((\w+), (\d+)\)"
KEYWORDS = ", *, "
ADVICE = "the interface differs from this version's pin: see docs/compatibility.md"


def extends(old, new):
    """Whether `new` is `old`, or `old` with optional parameters appended.

    Python's keyword-only parameters have no position, so others may be appended ahead of them.
    """
    if KEYWORDS in old and KEYWORDS in new:
        (old_start, old_keywords), (start, keywords) = old.split(KEYWORDS), new.split(KEYWORDS)
        return extends(f"{old_start})", f"{start})") and extends(f"({old_keywords}", f"({keywords}")
    if old == new or ")" not in old or ")" not in new:
        return old == new
    (start, _, old_end), (whole, _, new_end) = old.rpartition(")"), new.rpartition(")")
    if old_end != new_end or not whole.startswith(start if start.endswith("(") else f"{start}, "):
        return False
    added = re.sub(r"<[^<>]*>|\([^()]*\)", "", whole[len(start) :]).removeprefix(", ")
    return all("=" in parameter or parameter == "*" for parameter in added.split(", "))


def lost(old, new):
    return [fact for fact in old if not any(extends(fact, candidate) for candidate in new)]


def lines_of(listing):
    return listing.read_text().splitlines()[1:]


def c_facts_of(folder):
    assertions = (folder / "layout.c").read_text().removeprefix(pin.C_PREAMBLE)
    return [pin.one_line(fact) for fact in assertions.split(";")[:-1]]


def facts_of(folder):
    interfaces = {
        "C": [fact for fact in c_facts_of(folder) if not fact.startswith("LEAST_SIZE")],
        "C++": lines_of(folder / "cpp.txt"),
        "Python": lines_of(folder / "python.txt"),
        "tool": lines_of(folder / "tool.txt"),
    }
    for name, facts in interfaces.items():
        assert facts, f"{folder} records nothing of the {name} interface"
    return [fact for facts in interfaces.values() for fact in facts]


class Pins(unittest.TestCase):
    maxDiff = None

    def test_this_version_is_pinned_as_it_is(self):
        self.assertEqual(PINS[-1], pin.PIN, "this version has no pin: run `make pin`")
        for name, content in pin.records(TOOL).items():
            with self.subTest(name):
                pinned = (pin.PIN / name).read_text()
                self.assertEqual(set(pinned.splitlines()), set(content.splitlines()), ADVICE)
                self.assertTrue(pinned == content, ADVICE)

    def test_nothing_of_an_earlier_version_is_lost(self):
        earlier, newest = PINS[:-1], facts_of(PINS[-1])
        self.assertIn(SOURCE / "compat/1.0", earlier)
        for folder in earlier:
            self.assertEqual(lost(facts_of(folder), newest), [], folder.name)

    def test_only_optional_parameters_may_be_added(self):
        self.assertEqual(lost(["f(a)", "g()"], ["f(a, b=1, *, c=2)", "g(ref<x, y> z = {})"]), [])
        for changed in "f(a, b)", "f(ab=1)", "f(b=1, a)", "f()", "f(a) const", "g(a)":
            self.assertEqual(lost(["f(a)"], [changed]), ["f(a)"])
        keyed = "f(a, *, k=1)"
        self.assertEqual(lost([keyed], ["f(a, b=1, *, k=1)"]), [])
        self.assertEqual(lost([keyed], ["f(a, b=1, *, k=1, m=2)"]), [])
        for changed in "a, b, *, k=1", "b=1, a, *, k=1", "a, *, k=2", "a, *, m=1", "a, *, k=1, m":
            self.assertEqual(lost([keyed], [f"f({changed})"]), [keyed])

    def test_a_break_in_the_cpp_headers_is_a_loss(self):
        row, slice = "std::uint64_t row = 0;", "std::uint64_t slice = 0;"
        today = pin.cpp_interface(SOURCE / "include")
        for name, old, new in [
            ("channel", "sequence()", "number()"),
            ("queue", f"{row}\n    {slice}", f"{slice}\n    {row}"),
            ("arguments", "(std::chrono::nanoseconds::max)()", "std::chrono::seconds(1)"),
            ("error", "TENON_NO_EXCEPTIONS", "TENON_NO_THROW"),
        ]:
            with self.subTest(old), tempfile.TemporaryDirectory() as folder:
                include = shutil.copytree(SOURCE / "include", Path(folder) / "include")
                header = include / f"tenon/cpp/{name}.hpp"
                header.write_text(header.read_text().replace(old, new))
                self.assertNotEqual(lost(today, pin.cpp_interface(include)), [])

    def test_the_layout_file_asserts_every_name_in_the_headers(self):
        self.assertEqual(c_facts_of(pin.PIN), pin.c_interface(SOURCE / "include"), ADVICE)
        # This does not rely on the parser, which could pass over a new kind of declaration.
        text = "".join(header.read_text() for header in SOURCE.glob("include/tenon/*.h"))
        code = re.sub(r"/\*.*?\*/|#include.*?\n", "", text, flags=re.DOTALL)
        names = set(re.findall(r"\b(?:tenon|TENON)_\w+\b(?<!_H)", code))
        names -= {"TENON_API", "TENON_LITERAL", "TENON_STATIC"}
        self.assertEqual(names - {re.split("[(,]", fact)[1] for fact in c_facts_of(pin.PIN)}, set())

    def test_each_symbol_has_the_version_that_first_declared_it(self):
        expected = {}
        for folder in PINS:
            for name in re.findall(r"^FUNCTION\((\w+)", (folder / "layout.c").read_text(), re.M):
                expected.setdefault(name, f"{name}@@TENON_{folder.name}")
            self.assertEqual(lines_of(folder / "symbols.txt"), sorted(expected.values()))
        exported = defined_symbols(LIBRARIES / "libtenon.so", "--dynamic")
        self.assertEqual(exported, set(expected.values()))

    def test_a_struct_that_has_grown_still_accepts_its_first_size(self):
        code = "".join(module.read_text() for module in (SOURCE / "src/capi").rglob("*.rs"))
        stated = re.findall(r" for (\w+) \{\s*const FIRST_SIZE: usize = (\d+);", code)
        first, grown = {}, {}
        for folder in PINS:
            for name, size in re.findall(LEAST_SIZE, (folder / "layout.c").read_text(), re.M):
                if first.setdefault(name, size) != size:
                    grown[name] = first[name]
        self.assertIn("tenon_pool_desc", first)
        self.assertEqual(dict(stated), grown, "set FIRST_SIZE in src/capi")

    def test_every_layout_holds_in_todays_headers(self):
        for folder in PINS:
            run(CC, "-std=c11", "-fsyntax-only", "-I", SOURCE / "include", folder / "layout.c")


class Clients(unittest.TestCase):
    def test_each_runs_with_todays_headers(self):
        # Compiling is not enough: an optional hook that was renamed is just never called.
        compilers = {".c": (CC, "-std=c11"), ".cpp": (CXX, "-std=c++17")}
        flags = ["-Werror", "-I", SOURCE / "include"]
        library = ["-L", LIBRARIES, "-ltenon", f"-Wl,-rpath,{LIBRARIES}"]
        clients = sorted(SOURCE.glob("compat/*/client.*"))
        self.assertIn(SOURCE / "compat/1.0/client.cpp", clients)
        for client in clients:
            with self.subTest(str(client)), tempfile.TemporaryDirectory() as folder:
                program = Path(folder) / "client"
                run(*compilers[client.suffix], *flags, client, *library, "-o", program)
                run(program)


class TextSamples(unittest.TestCase):
    def output_rows(self, *arguments):
        with tempfile.TemporaryDirectory() as folder:
            table = Path(folder) / "out.csv"
            report = json.loads(run(TOOL, *arguments, table, "--json"))
            return report, list(csv.DictReader(table.read_text().splitlines()))

    def test_the_first_trace_format_still_replays(self):
        for allocator in "pool", "planner":
            trace = FORMATS / "trace/v1.trace"
            report, rows = self.output_rows(
                "replay", trace, "--allocator", allocator, "--placements"
            )
            counts = [report[key] for key in ("operations", "allocations", "lower_bound")]
            self.assertEqual(counts, [16, 5, 12288])
            self.assertEqual(sorted(row["id"] for row in rows), list("12345"))
            self.assertIn("peak_bytes", report)

    def test_the_first_plan_format_still_solves(self):
        report, rows = self.output_rows("plan", FORMATS / "plan/v1.csv", "--output")
        self.assertEqual([report[key] for key in ("buffers", "size", "optimal")], [4, 5120, True])
        offsets = {row["id"]: int(row["offset"]) for row in rows}
        self.assertEqual(offsets, {"pinned": 0, "gapped": 1024, "guest": 1024, "view": 1088})

    def test_the_plan_format_with_blocks_still_solves(self):
        sample = FORMATS / "plan/v2.csv"
        report, rows = self.output_rows("plan", sample, "--max-block", "4096", "--output")
        self.assertEqual([report[key] for key in ("block_sizes", "optimal")], [[4096, 1024], True])
        places = [(int(row["block"]), int(row["offset"])) for row in rows]
        self.assertEqual(places, [(1, 0), (0, 0), (0, 0), (0, 64)])


if __name__ == "__main__":
    run_unittests()
