"""Writes python/tenon/_abi.py from the headers. `make headers` runs it."""

import keyword
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OUTPUT = ROOT / "python/tenon/_abi.py"
HEADERS = [
    *("base", "dtype", "guid", "region", "wait", "layout", "channel", "message", "producer"),
    *("consumer", "latest", "event_loop", "plan"),
    *("device", "queue", "fabric", "slice", "exchange", "collective", "rejoin", "fabric_copy"),
    *("fabric_signal", "completion", "bundle", "source", "pool", "pool_usage"),
]
PREAMBLE = '''"""The C ABI, under its C names. A function that returns a status raises instead."""

# Generated from include/tenon by `make headers`. Do not edit.
# fmt: off

import ctypes as c

from ._library import Sized, checked, unchecked
'''
DECLARATION = re.compile(
    r"^#define (?P<constant>\w+) (?P<value>[^\n]+)"
    r"|^typedef struct (?P<struct>\w+) \{(?P<fields>.*?)\}"
    r"|^typedef (?P<returns>\w+) \(\*(?P<callback>\w+)\)\((?P<takes>.*?)\);"
    r"|^typedef (?P<base>[\w ]+) (?P<alias>\w+);"
    r"|^(?P<result>[\w ]+[ *])(?P<function>tenon_\w+)\((?P<parameters>.*?)\);",
    re.MULTILINE | re.DOTALL,
)
VARIABLE = re.compile(r"\s*(?:const )?(\w+) (\**)(\w+)(?:\[(\d+)\])?\s*")


def read_header(path: Path) -> str:
    """Gives its text, with the constants' macros as they expand."""
    return re.sub(r"(?<=[ (])TENON_LITERAL\((\d\w*)\)", r"\1", path.read_text())


def call(start: str, arguments: list[str]) -> str:
    line = f"{start}({', '.join(arguments)})"
    if len(line) <= 100:
        return line
    return "\n".join([f"{start}(", *(f"    {argument}," for argument in arguments), ")"])


class Translator:
    def __init__(self) -> None:
        self.types = {"char": "c.c_char", "size_t": "c.c_size_t", "void": "None"}
        for bits in 8, 16, 32, 64:
            self.types |= {f"{kind}{bits}_t": f"c.c_{kind}{bits}" for kind in ("int", "uint")}

    def variable(self, text: str) -> tuple[str, str]:
        """Gives the name and the ctypes type of a field or a parameter."""
        text = text.replace("*const ", "*")
        match = VARIABLE.fullmatch(text)
        if match is None:
            raise ValueError(f"cannot translate the declaration {text!r}")
        base, stars, name, length = match.groups()
        depth = len(stars)
        if depth and base == "char":
            ctype, depth = "c.c_char_p", depth - 1
        elif depth and (base == "void" or base not in self.types):
            ctype, depth = "c.c_void_p", depth - 1
        else:
            ctype = self.types[base]
        ctype = "c.POINTER(" * depth + ctype + ")" * depth
        return name + "_" * keyword.iskeyword(name), f"{ctype} * {length}" if length else ctype

    def parameters(self, text: str) -> list[str]:
        return [] if text == "void" else [self.variable(part)[1] for part in text.split(",")]

    def struct(self, name: str, text: str) -> str:
        fields = dict(self.variable(field) for field in text.split(";")[:-1])
        base = "Sized" if "struct_size" in fields else "c.Structure"
        rows = "".join(f'        ("{field}", {ctype}),\n' for field, ctype in fields.items())
        return f"\nclass {name}({base}):\n    _fields_ = (\n{rows}    )\n"

    def function(self, name: str, result: str, text: str) -> str:
        if result == "tenon_status ":
            return call(f"{name} = checked", [f'"{name}"', *self.parameters(text)])
        returns = self.variable(result + name)[1]
        return call(f"{name} = unchecked", [f'"{name}"', returns, *self.parameters(text)])

    def header(self, text: str) -> Iterator[str]:
        for found in DECLARATION.finditer(re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)):
            if name := found["constant"]:
                yield f"{name} = " + re.sub(r"(?<=\d)u(ll)?", "", found["value"]).strip("()")
            elif name := found["function"]:
                yield self.function(name, found["result"], found["parameters"])
            elif name := found["struct"]:
                self.types[name] = name
                yield self.struct(name, found["fields"])
            elif name := found["callback"]:
                self.types[name] = name
                types = [self.types[found["returns"]], *self.parameters(found["takes"])]
                yield call(f"{name} = c.CFUNCTYPE", types)
            elif not found["base"].startswith("struct "):
                self.types[found["alias"]] = self.types[found["base"]]


def translate() -> str:
    translator = Translator()
    lines = [PREAMBLE]
    for name in HEADERS:
        lines += ["", f"# tenon/{name}.h", ""]
        lines += translator.header(read_header(ROOT / f"include/tenon/{name}.h"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).rstrip() + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(translate())
