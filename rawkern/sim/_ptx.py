"""Reading PTX text into functions, declarations and statements."""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_NOISE = re.compile(r"//.*|/\*[\s\S]*?\*/|^\s*\.(?:version|target|address_size|file|loc)\b.*", re.MULTILINE)
_FUNCTION = re.compile(
    r"\s*(?:\.\w+\s+)*?\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)([{;])"
)
_PIECE = re.compile(r"\s*(?:([{}])|([\w$]+):(?!:)|([^;]+);)")
_VARIABLE = re.compile(r"([\w$%]+)\s*((?:\[\d*\])*)\s*(?:=\s*([\s\S]*))?$")
_STATEMENT = re.compile(r"(?:@(!?)([\w$%]+)\s+)?([\w.:]+)\s*([\s\S]*)")
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")


class Variable(NamedTuple):
    name: str
    space: str  # "param", "local", "shared", "global" or "const"
    nbytes: int  # 0 for dynamic shared memory
    align: int
    kind: str = "b8"
    initial: Sequence[str] = ()  # numbers, and the names of other variables


class Statement(NamedTuple):
    text: str
    guard: str
    negated: bool
    opcode: str
    operands: list[str]


class Label(NamedTuple):
    name: str


@dataclass
class Scope:
    """A block in braces. It lists the registers that it declares one by one; `%r<9>` needs no listing."""

    registers: list[str] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    body: list["Statement | Label | Scope"] = field(default_factory=list)


class Function(NamedTuple):
    results: list[Variable]
    parameters: list[Variable]
    directives: str
    scope: Scope


class Module(NamedTuple):
    variables: list[Variable]
    functions: dict[str, Function]


def literal_bits(text: str, kind: str) -> int:
    """The bits of a number, for an instruction or a variable of type `kind`."""
    if text[:2] in ("0f", "0F", "0d", "0D"):
        return int(text[2:], 16)
    if "." in text:
        return int.from_bytes(struct.pack("<d" if kind == "f64" else "<f", float(text)), "little")
    return int(text.rstrip("Uu"), 0) % 2**64


def split_operands(text: str) -> list[str]:
    return [operand.strip() for operand in _OPERAND.findall(text)]


def _variable(text: str) -> Variable:
    words = re.findall(r"\.(\w+)", text.partition("=")[0])
    space = next(word for word in words if word in ("param", "local", "shared", "global", "const"))
    kind = next(word for word in words if re.fullmatch(r"[bsuf]\d+", word))
    itemsize = int(kind[1:]) // 8
    align = re.search(r"\.align (\d+)", text.partition(".ptr")[0])
    name, extents, initial = re.findall(_VARIABLE, re.sub(r"^(?:\s*\.\w+(?:\s+\d+\b)?)+\s*", "", text))[0]
    values = re.findall(r"[^\s,{}()]+", initial.replace("generic(", ""))
    count = math.prod(int(extent or len(values)) for extent in re.findall(r"\[(\d*)\]", extents))
    return Variable(name, space, count * itemsize, int(align[1]) if align else itemsize, kind, values)


def _scope(pieces: Iterator[re.Match[str]]) -> tuple[Scope, int]:
    """Parse up to the closing brace, and return the scope and the position after it."""
    scope = Scope()
    for piece in pieces:
        brace, label, text = piece.groups()
        if brace == "}":
            return scope, piece.end()
        if brace:
            scope.body.append(_scope(pieces)[0])
        elif label:
            scope.body.append(Label(label))
        elif text.startswith(".reg"):
            scope.registers += re.findall(r"(?<![.\w<])[%\w$]+(?![\w<])", text)
        elif text.startswith("."):
            if not text.startswith(".pragma"):
                scope.variables.append(_variable(text))
        else:
            negated, guard, opcode, operands = re.findall(_STATEMENT, text)[0]
            scope.body.append(Statement(text, guard, bool(negated), opcode, split_operands(operands)))
    raise ValueError("the PTX ends inside a function")


def parse(ptx: str) -> Module:
    text, position = _NOISE.sub("", ptx).rstrip(), 0
    module = Module([], {})
    while position < len(text):
        header = _FUNCTION.match(text, position)
        if header is None:
            end = text.index(";", position)
            module.variables.append(_variable(text[position:end].strip()))
            position = end + 1
            continue
        _, results, name, parameters, directives, opener = header.groups()
        position = header.end()
        if opener == "{":
            scope, position = _scope(_PIECE.finditer(text, position))
            lists = [
                [_variable(it.strip()) for it in (each or "").split(",") if it.strip()]
                for each in (results, parameters)
            ]
            module.functions[name] = Function(lists[0], lists[1], directives, scope)
    return module
