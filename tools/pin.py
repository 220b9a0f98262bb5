"""Records this version's interface in compat/MAJOR.MINOR. `make pin` runs it.

Usage: pin.py TOOL [--replace], where TOOL is the built `tenon` command. tests/pins.py compares the
record with today's interface, and docs/compatibility.md has the rules.
"""

import enum
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from python_abi import DECLARATION, read_header

import tenon
from tenon._handle import Handle

ROOT = Path(__file__).resolve().parents[1]
PIN = ROOT / "compat" / tenon.__version__.rpartition(".")[0]
NOTICE = "Written by `make pin`. Never edit it: see docs/compatibility.md."

CPP_SCOPE = re.compile(r"\b(class|struct|namespace) (\[\[\w+\]\] )?(\w+)( final|<.*>)?( :.*)?$")
PYTHON_ATTRIBUTE = r"self\.([a-z]\w*)(?::[^=\n]+)? = "
PYTHON_PROTOCOL = r"__(?!init__|repr__|str__|annotate)\w+__"
# These structs have no struct_size, but can grow because they are passed with a stride.
STRIDED = {"tenon_plan_buffer", "tenon_plan_pin", "tenon_plan_gap", "tenon_plan_alias"}
C_PREAMBLE = f"""/* Asserts every constant, type, size, offset and signature. */

/* {NOTICE} */

#include <tenon.h>

#define HOLDS(claim) _Static_assert(claim, #claim)
#define IS(thing, ...) __builtin_types_compatible_p(__typeof__(thing), __typeof__(__VA_ARGS__))

#define CONSTANT(name, value) HOLDS(name == value && IS(name, value))
#define TYPE(name, ...) HOLDS(IS(name, __VA_ARGS__))
#define FUNCTION(name, ...) HOLDS(IS(name, __VA_ARGS__))
#define FIELD(owner, name, offset, ...) \\
    HOLDS(offsetof(owner, name) == offset && IS(((owner *)0)->name, __VA_ARGS__))
#define SIZE(name, size) HOLDS(sizeof(name) == size)
#define LEAST_SIZE(name, size) HOLDS(sizeof(name) >= size)

"""


def one_line(text: str) -> str:
    return " ".join(text.split())


def c_struct(name: str, text: str, sizes: dict[str, int]) -> Iterator[str]:
    """No struct has padding, so each offset is a sum, which the compiler then confirms."""
    offset = 0
    for field in text.split(";")[:-1]:
        match = re.fullmatch(r"(.*?) ?(\w+)(?:\[(\d+)\])?", one_line(field))
        assert match, f"cannot read the field {field!r} of {name}"
        element, member, length = match.groups()
        yield f"FIELD({name}, {member}, {offset}, {element}{f'[{length}]' if length else ''})"
        offset += (8 if "*" in element else sizes[element]) * int(length or 1)
    sizes[name] = offset
    grows = "struct_size" in text or name in STRIDED
    yield f"{'LEAST_SIZE' if grows else 'SIZE'}({name}, {offset})"


def c_interface(include: Path) -> list[str]:
    sizes = {"char": 1, "size_t": 8}
    sizes |= {f"{kind}{8 * size}_t": size for kind in ("int", "uint") for size in (1, 2, 4, 8)}
    facts: list[str] = []
    seen: set[str] = set()

    def read(header: str) -> None:
        seen.add(header)
        text = re.sub(r"/\*.*?\*/", "", read_header(include / header), flags=re.DOTALL)
        for needed in re.findall(r"#include <(tenon/.*)>", text):
            if needed not in seen:
                read(needed)
        for found in DECLARATION.finditer(text):
            if name := found["constant"]:
                if re.match("TENON_(?!VERSION_|API)", name):
                    facts.append(f"CONSTANT({name}, {found['value']})")
            elif name := found["struct"]:
                facts.extend(c_struct(name, found["fields"], sizes))
            elif name := found["callback"]:
                sizes[name] = 8
                facts.append(f"TYPE({name}, {found['returns']} (*)({one_line(found['takes'])}))")
            elif name := found["alias"]:
                sizes[name] = sizes.get(found["base"], 0)
                facts.append(f"TYPE({name}, {found['base']})")
            else:
                signature = one_line(f"{found['result']}({found['parameters']})")
                facts.append(f"FUNCTION({found['function']}, {signature})")

    read("tenon.h")
    return facts


def c_file(facts: list[str]) -> str:
    lines = (textwrap.fill(f"{fact};", 100, subsequent_indent="    ") for fact in facts)
    return C_PREAMBLE + "\n".join(lines) + "\n"


def is_cpp_variable(decl: str) -> bool:
    is_other = re.match(r"(using|template|friend|class|struct|(inline )?namespace)\b", decl)
    return not is_other and ")" not in re.sub(r"<.*>", "", decl)


def cpp_declarations(text: str) -> Iterator[tuple[str, str]]:
    """Gives each public declaration and its scope, with initialisers but no function's body."""
    text = re.sub(r'"(?:\\.|[^"\\\n])*"|//.*|^#.*', "", text, flags=re.MULTILINE)
    scopes: list[tuple[str, bool]] = []
    head, parentheses, braces = "", 0, 0
    for token in re.split(r"([(){};]|\b(?:public|protected|private):)", text):
        if braces:
            braces += (token == "{") - (token == "}")
            # Inside braces, `head` is empty except in a variable's initialiser, which is kept.
            head += token if head else ""
        elif parentheses or not re.fullmatch(r"[{};]|\w+:", token):
            parentheses += (token == "(") - (token == ")")
            head += token
        elif token == "}":
            scopes.pop()
        elif token.endswith(":"):
            scopes[-1] = scopes[-1][0], token == "public:"
        elif token == "{" and is_cpp_variable(one_line(head)):
            head, braces = head + token, 1
        else:
            decl, head = re.sub(r"(\)( noexcept)?) : .*", r"\1", one_line(head)), ""
            scope = CPP_SCOPE.search(decl)
            if decl and "static_assert" not in decl and all(public for _, public in scopes):
                yield "::".join(name for name, _ in scopes), decl
            if token == "{" and scope:
                scopes.append((scope[3], scope[1] != "class"))
            elif token == "{":
                braces = 1


def cpp_interface(include: Path) -> list[str]:
    text = "".join(header.read_text() for header in sorted(include.glob("tenon/cpp/*.hpp")))
    # These parentheses only keep a macro of the same name from expanding.
    text = text.replace("(check)(", " check(")
    text = re.sub(r"\(([\w:]+::max)\)\(", r"\1(", text)
    members: dict[str, list[str]] = {}
    for scope, decl in cpp_declarations(text):
        members.setdefault(scope, []).append(decl)
    public = {scope: decls for scope, decls in members.items() if "::detail" not in scope}

    facts = {f"macro {name}" for name in re.findall(r"(?:defined\(|#ifdef )(TENON_\w+)", text)}
    for scope, decls in public.items():
        facts |= {f"{scope}: {decl}" for decl in decls}
        # Callers initialise a struct by position.
        fields = [decl for decl in decls if is_cpp_variable(decl) and "constexpr" not in decl]
        facts |= {f"{scope}: field {index} is {decl}" for index, decl in enumerate(fields)}
        # What a class inherits is public, even from `detail`.
        for derived, base in re.findall(r"(\w+) : public (detail::\w+)", "\n".join(decls)):
            facts |= {f"{scope}::{derived}: {decl}" for decl in members[f"{scope}::{base}"]}
    return sorted(facts)


def python_call(path: str, function: Any) -> str:
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    if bare and bare[0].name == "self":  # A compiled method's is positional only.
        bare[0] = bare[0].replace(kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return path + str(inspect.Signature(bare))


def is_protocol(name: str, member: Any) -> bool:
    """Whether it is a special method or property that the package wrote for callers to use."""
    # Handle's __reduce__ only refuses, so a class that has it does not pickle.
    if not re.fullmatch(PYTHON_PROTOCOL, name) or member is Handle.__reduce__:
        return False
    if inspect.ismethoddescriptor(member):  # It is compiled.
        return getattr(member, "__objclass__", object).__module__ == "tenon"
    code = getattr(getattr(member, "fget", member), "__code__", None)
    return code is not None and Path(code.co_filename).is_relative_to(Path(tenon.__file__).parent)


def python_names(path: str, thing: Any) -> Iterator[str]:
    if inspect.ismodule(thing):
        for name in thing.__all__:
            yield from python_names(f"{path}.{name}", getattr(thing, name))
    elif inspect.isclass(thing):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("tenon")]
        yield f"class {path}"
        if issubclass(thing, Exception):
            yield f"{path} is a {thing.__base__.__name__}"  # type: ignore[union-attr]
        if issubclass(thing, enum.Enum):
            yield from (f"{path}.{member.name} = {member.value}" for member in thing)
            return
        if issubclass(thing, tuple):  # Callers unpack it, so it cannot grow.
            yield f"{path} unpacks as {', '.join(thing._fields)}"  # type: ignore[attr-defined]
        yield from (f"{path}.{name}" for name in inspect.get_annotations(thing) if name[0] != "_")
        if thing is tenon.Fabric:  # Every other handle comes from a method.
            yield python_call(path, thing)
        for base in ours:
            for name in vars(base):
                if not name.startswith("_") or is_protocol(name, getattr(thing, name, None)):
                    yield from python_names(f"{path}.{name}", getattr(thing, name))
            start = vars(base).get("__init__")
            if inspect.isfunction(start) and start.__code__.co_filename.endswith(".py"):
                attributes = re.findall(PYTHON_ATTRIBUTE, inspect.getsource(start))
                yield from (f"{path}.{name}" for name in attributes)
    elif inspect.isroutine(thing):
        yield python_call(path, thing)
    else:
        yield path


def python_interface() -> list[str]:
    return sorted(set(python_names("tenon", tenon)))


def tool_interface(tool: Path, *words: str) -> list[str]:
    """Gives each command, argument, flag and named value that the tool's help lists."""
    command = " ".join(["tenon", *words])
    text = subprocess.check_output([tool, *words, "-h"], text=True)
    facts = [command]
    sections = dict(re.findall(r"^(\w+):\n((?: .*\n)+)", text, re.MULTILINE))
    entries = sections.get("Arguments", "") + sections.get("Options", "")
    for entry in re.split(r"^ +(?=-|<|\[[A-Z])", entries, flags=re.MULTILINE)[1:]:
        spelling = re.split(r"  |\n", entry)[0]
        facts.append(f"{command} {spelling}")
        for values in re.findall(r"\[possible values: (.*?)\]", one_line(entry)):
            facts += [f"{command} {spelling}: {value}" for value in values.split(", ")]
    for name in re.findall(r"^  (?!help)(\w+)", sections.get("Commands", ""), re.MULTILINE):
        facts += tool_interface(tool, *words, name)
    return facts


def json_keys(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from json_keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, member in value.items():
            inner = f"{path}.{key}".removeprefix(".")
            yield from (inner, *json_keys(member, inner))


def json_report(tool: Path, *words: str | Path, **environment: str) -> Any:
    return json.loads(
        subprocess.check_output([tool, *words, "--json"], env=os.environ | environment)
    )


def doctor_keys(tool: Path) -> set[str]:
    """Runs `doctor` on the stand-in driver, working and then failing, so that every key appears."""
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-D_GNU_SOURCE", "-Isupport"]
    sources = [
        file
        for file in ROOT.glob("c-tests/stand-in/driver/**/*.c")
        if file.parent.name != "windows"
    ]
    with tempfile.TemporaryDirectory() as folder:
        compiler, driver = os.environ.get("CC", "cc"), f"{folder}/libcuda.so.1"
        subprocess.check_call([compiler, *flags, *sources, "-o", driver], cwd=ROOT / "c-tests")
        reports = [
            json_report(tool, "doctor", LD_LIBRARY_PATH=folder, STAND_IN_INIT_ERROR=error)
            for error in ("0", "100")
        ]
    # Which sections have findings depends on the machine.
    keys = (key for report in reports for key in json_keys(report))
    return {re.sub(r"^\w+(?=\.findings\[)", "*", key) for key in keys}


def report_keys(tool: Path) -> Iterator[str]:
    """Gives the keys of every JSON report."""
    trace, problem = ROOT / "data/formats/trace/v1.trace", ROOT / "data/formats/plan/v1.csv"
    keys = {
        words: set(json_keys(json_report(tool, *words.split(), sample)))
        for words, sample in [
            ("plan", problem),
            ("plan --capacity 1MiB", problem),
            ("pool", ROOT / "data/formats/pool-dump/v1.json"),
            ("replay --allocator pool", trace),
            ("replay --allocator planner", trace),
        ]
    }
    keys["doctor"] = doctor_keys(tool)
    with tenon.Region.create(1, "u1"):
        keys["regions list"] = set(json_keys(json_report(tool, "regions", "list")))
    for words, found in keys.items():
        yield from (f"tenon {words} --json: {key}" for key in sorted(found))


def symbols() -> list[str]:
    """Gives each export as `nm` shows it. tests/abi.py checks the library against the same map."""
    nodes = re.findall(r"(TENON_[\d.]+) \{(.*?)\}", (ROOT / "cmake/tenon.map").read_text(), re.S)
    return sorted(f"{name}@@{at}" for at, body in nodes for name in re.findall(r"tenon_\w+", body))


def listing(facts: list[str]) -> str:
    return "\n".join([f"# {NOTICE}", *facts]) + "\n"


def records(tool: Path) -> dict[str, str]:
    """Gives today's content for each file of a pin."""
    return {
        "cpp.txt": listing(cpp_interface(ROOT / "include")),
        "layout.c": c_file(c_interface(ROOT / "include")),
        "python.txt": listing(python_interface()),
        "symbols.txt": listing(symbols()),
        "tool.txt": listing([*tool_interface(tool), *report_keys(tool)]),
    }


if __name__ == "__main__":
    if (PIN / "layout.c").exists() and "--replace" not in sys.argv:
        sys.exit(
            f"Version {PIN.name} is pinned already. Raise the minor version in Cargo.toml, or pass "
            "REPLACE=1 if this one has never been released."
        )
    contents = records(Path(sys.argv[1]))
    PIN.mkdir(exist_ok=True)
    for file, content in contents.items():
        (PIN / file).write_text(content)
