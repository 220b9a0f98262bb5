"""Every function, struct and constant of the headers, with its comment."""

import ctypes as c
import re
import sys
from dataclasses import dataclass
from functools import cache

from commands import SOURCE

sys.path.append(str(SOURCE / "tools"))
from python_abi import DECLARATION, VARIABLE, read_header  # noqa: E402

COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


@dataclass(frozen=True)
class Variable:
    """A parameter, a field, or an element of either."""

    name: str
    base: str
    depth: int = 0
    length: int = 0
    is_const: bool = False
    comment: str = ""

    @property
    def is_handle(self) -> bool:
        return self.base in HANDLES and self.depth == 1

    @property
    def is_pointer(self) -> bool:
        return self.depth > 0 or self.base in CALLBACKS

    @property
    def is_output(self) -> bool:
        return self.name.startswith("out_")

    @property
    def element(self) -> "Variable":
        return Variable(self.name, self.base, self.depth - (not self.length), comment=self.comment)


@dataclass(frozen=True)
class Function:
    name: str
    result: Variable
    parameters: dict[str, Variable]
    flag_bits: int
    """The bits of every flag that its header defines or mentions."""


INTEGERS: dict[str, type] = {"char": c.c_uint8, "size_t": c.c_size_t}
INTEGERS |= {f"{u}int{n}_t": getattr(c, f"c_{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)}
HANDLES: set[str] = set()
CONSTANTS: dict[str, int] = {}
STRUCTS: dict[str, dict[str, Variable]] = {}
CALLBACKS: dict[str, tuple[Variable, list[Variable]]] = {}
FUNCTIONS: dict[str, Function] = {}


def variable(text: str, comment: str = "") -> Variable:
    match = VARIABLE.fullmatch(text.replace("*const ", "*"))
    assert match, f"cannot read the declaration {text!r}"
    base, stars, name, length = match.groups()
    return Variable(name, base, len(stars), int(length or 0), "const " in text, comment)


def parameters(text: str, comment: str) -> list[Variable]:
    """Gives each the sentences of `comment` that name it."""
    sentences = re.split(r"(?<=\.)\s", comment)
    parts = [] if text == "void" else text.split(",")
    names = [f"`{variable(part).name}`" for part in parts]
    return [
        variable(part, " ".join(sentence for sentence in sentences if name in sentence))
        for part, name in zip(parts, names, strict=True)
    ]


def fields(text: str) -> dict[str, Variable]:
    found = re.findall(r"(/\*.*?\*/)\s*([^;]*);", text, re.DOTALL)
    return {variable(code).name: variable(code, comment) for comment, code in found}


def read_headers() -> None:
    texts = [read_header(path) for path in sorted((SOURCE / "include/tenon").glob("*.h"))]
    shifts = re.findall(r"^#define (\w+) \(1u << (\d+)\)", "".join(texts), re.MULTILINE)
    flags = {name: 1 << int(shift) for name, shift in shifts}
    aliases = {}
    for text in texts:
        # Blanked rather than cut, so that positions hold in both.
        code = COMMENT.sub(lambda found: " " * len(found[0]), text)
        HANDLES.update(re.findall(r"^typedef struct \w+ (\w+);", code, re.MULTILINE))
        words = tuple(re.findall(r"\b(?:TENON)?_[A-Z_]+[A-Z]\b", text))
        words += ("_COMMAND_BLOCKING",) * ("tenon_command_desc" in text)
        flag_bits = sum({bit for name, bit in flags.items() if name.endswith(words)})
        for found in DECLARATION.finditer(code):
            if name := found["constant"]:
                value, _, shift = re.sub(r"[()ul]", "", found["value"]).partition("<<")
                if re.fullmatch(r"\d+ ?", value):
                    CONSTANTS[name] = int(value) << int(shift or 0)
            elif name := found["struct"]:
                STRUCTS[name] = fields(text[found.start("fields") : found.end("fields")])
            elif name := found["callback"]:
                CALLBACKS[name] = (Variable("", found["returns"]), parameters(found["takes"], ""))
            elif name := found["function"]:
                comment = text[text.rindex("/**", 0, found.end()) : found.end()]
                takes = {it.name: it for it in parameters(found["parameters"], comment)}
                FUNCTIONS[name] = Function(name, variable(found["result"] + name), takes, flag_bits)
            elif not found["base"].startswith("struct "):
                aliases[found["alias"]] = found["base"]
    INTEGERS.update({alias: INTEGERS[integer] for alias, integer in aliases.items()})


@cache
def struct_type(name: str) -> type:
    members = [(field.name, ctype(field)) for field in STRUCTS[name].values()]
    return type(name, (c.Structure,), {"_fields_": members})


def ctype(it: Variable) -> type | None:
    if it.length:
        return ctype(it.element) * it.length
    if it.is_pointer:
        return c.c_void_p
    if it.base == "void":
        return None
    return struct_type(it.base) if it.base in STRUCTS else INTEGERS[it.base]


def ending(kind: str) -> str:
    """The function that takes a handle of this type alone, and ends it."""
    return f"{kind}_abandon" if kind == "tenon_acquisition" else f"{kind}_release"


def is_extensible(it: Variable) -> bool:
    return "struct_size" in STRUCTS.get(it.base, ())


read_headers()
