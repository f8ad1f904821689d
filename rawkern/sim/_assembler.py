"""Turning parsed PTX into the tables that the interpreter runs.

Every operand becomes a register number, constants included, and every call is inlined.
"""

import ctypes
import math
import re
from collections import ChainMap
from collections.abc import Callable, Hashable
from typing import Any

from rawkern.sim import _machine
from rawkern.sim._errors import SimulationError
from rawkern.sim._ptx import Label, Scope, Statement, Variable, literal_bits, parse, split_operands
from rawkern.sim._spellings import spelling

# What a name stands for: a "register", "special" register, "label", "shared" address or "constant".
Operand = tuple[str, Hashable]
Names = ChainMap[str, Operand]

_SINK: Operand = ("register", "sink")
_ALWAYS: Operand = ("constant", 1)


class _Space:
    """Hands out addresses in one address space."""

    def __init__(self, start: int) -> None:
        self.start, self.used = start, 0

    def place(self, variable: Variable) -> int:
        offset = -(-self.used // variable.align) * variable.align
        self.used = offset + variable.nbytes
        return self.start + offset


class Program:
    """A kernel that is ready to launch. `place_global` stores a table, and returns its address."""

    def __init__(self, ptx: str, entry: str, place_global: Callable[[bytes], int]) -> None:
        self._module = parse(ptx)
        self._place_global = place_global
        self._local, self._shared = _Space(_machine.LOCAL_START), _Space(_machine.SHARED_START)
        self._code: list[tuple[int, int, Operand, bool, int, list[Operand]]] = []
        self._labels: dict[Hashable, int] = {}
        self._dynamic_align = 16
        self.lines: list[str] = []

        function, parameters = self._module.functions[entry], _Space(_machine.PARAMETER_START)
        self._globals: dict[str, Operand] = {it.name: self._declare(it) for it in self._module.variables}
        addresses = {it.name: parameters.place(it) for it in function.parameters}
        self.parameters = [(addresses[it.name] - parameters.start, it.nbytes) for it in function.parameters]
        self.parameter_bytes = parameters.used
        self._inline(entry, {name: ("constant", address) for name, address in addresses.items()}, ())
        self._emit("exit", [], "exit")

        cluster = re.search(r"\.reqnctapercluster\s+(\d+)([\d, ]*)", function.directives)
        if cluster and set(cluster[2].replace(",", " ").split()) - {"1"}:
            raise SimulationError("the simulator lacks clusters that extend along y or z")
        bound = re.search(r"\.maxntid\s+([\d, ]+)", function.directives)
        self.max_threads = math.prod(map(int, bound[1].split(","))) if bound else 1024
        self.static_shared_bytes = (
            self._shared.place(Variable("", "shared", 0, self._dynamic_align)) - self._shared.start
        )
        self.kernel = self._encode(int(cluster[1]) if cluster else 1)

    def _declare(self, variable: Variable) -> Operand:
        if variable.space in ("global", "const"):
            return "constant", variable._replace(initial=tuple(variable.initial))
        if variable.space != "shared":
            return "constant", self._local.place(variable)
        if variable.nbytes:
            return "shared", self._shared.place(variable)
        self._dynamic_align = max(self._dynamic_align, variable.align)
        return "shared", "dynamic"

    def _inline(self, name: str, arguments: dict[str, Operand], callers: tuple[str, ...]) -> None:
        if name in callers or name not in self._module.functions:
            raise SimulationError(f"the simulator cannot call {name}, which is recursive or external")
        frame = object()
        names = ChainMap({**arguments, "return": ("label", frame)}, self._globals)
        self._scope(self._module.functions[name].scope, names, (*callers, name))
        self._labels[frame] = len(self._code)

    def _scope(self, scope: Scope, outer: Names, callers: tuple[str, ...]) -> None:
        own: dict[str, Operand] = {name: ("register", (id(scope), name)) for name in scope.registers}
        own |= {variable.name: self._declare(variable) for variable in scope.variables}
        own |= {item.name: ("label", object()) for item in scope.body if isinstance(item, Label)}
        names = outer.new_child(own)
        for item in scope.body:
            if isinstance(item, Scope):
                self._scope(item, names, callers)
            elif isinstance(item, Label):
                self._labels[own[item.name][1]] = len(self._code)
            else:
                self._statement(item, names, callers)

    def _statement(self, statement: Statement, names: Names, callers: tuple[str, ...]) -> None:
        def resolve(text: str) -> Operand:
            text = text.strip()
            if text[0] in "-0123456789":
                return "constant", literal_bits(text, opcode.rpartition(".")[2])
            if text[0] == "!":
                self._emit("not.pred", [("register", "negated"), resolve(text[1:])], statement.text)
                return "register", "negated"
            if text in ("_", "WARP_SZ"):
                return _SINK if text == "_" else ("constant", 32)
            if text[0] == "%" and text not in names and not re.fullmatch(r"%[A-Za-z]{1,3}\d+|%SPL?", text):
                return "special", text[1:].replace(".", "_")
            return names.get(text) or ("register", (callers[-1], text))

        opcode, texts = statement.opcode, statement.operands
        guard = (resolve(statement.guard) if statement.guard else _ALWAYS, statement.negated)
        operation = opcode.partition(".")[0]
        if operation == "call":
            self._call(statement, guard, names, callers)
            return
        if operation in ("setp", "shfl", "elect"):
            texts = [*f"{texts[0]}|_".split("|")[:2], *texts[1:]]
        operands: list[Operand] = []
        lists: list[int] = []
        for text in texts:
            if text[0] == "[":
                address, *more = split_operands(text[1:-1])
                base, _, offset = address.partition("+")
                operands += [resolve(base), resolve(offset or "0")]
                text = more[0] if more else ""
            if text.startswith("{"):
                lists.append(text.count(",") + 1)
                operands += map(resolve, text[1:-1].split(","))
            elif text:
                operands.append(resolve(text))

        combine = re.search(r"\.(and|or|xor)\b", opcode) if operation == "setp" else None
        if combine:
            plain: list[Operand] = [("register", "holds"), ("register", "fails")]
            self._emit(opcode.replace(combine[0], ""), [*plain, *operands[2:4]], statement.text)
            for target, source in zip(operands[1::-1], plain[::-1], strict=True):
                self._emit(f"{combine[1]}.pred", [target, source, operands[4]], statement.text, guard)
            return
        if operation == "ret":
            opcode, operands = "bra", [names["return"]]
        elif operation == "red":
            opcode, operands = "atom" + opcode[3:], [_SINK, *operands]
        elif operation == "mov" and lists:
            part = int(opcode.rpartition(".")[2][1:]) // lists[0]
            opcode = f"{'unpack' if texts[0][0] == '{' else 'pack'}.u{part}"
        elif opcode.startswith("wgmma.mma_async"):
            opcode = (
                f"wgmma.{'registers' if len(lists) > 1 else 'descriptor'}.{'.'.join(opcode.split('.')[-3:])}"
            )
        self._emit(opcode, operands, statement.text, guard, lists[0] if lists else 1)

    def _call(
        self, statement: Statement, guard: tuple[Operand, bool], names: Names, callers: tuple[str, ...]
    ) -> None:
        name = next(text for text in statement.operands if text[0] != "(")
        given = [
            names[slot]
            for text in statement.operands
            if text[0] == "("
            for slot in split_operands(text[1:-1])
        ]
        callee = self._module.functions.get(name)
        slots = [variable.name for variable in callee.results + callee.parameters] if callee else []
        after = object()
        self._emit("bra", [("label", after)], statement.text, (guard[0], not guard[1]))
        self._inline(name, dict(zip(slots, given, strict=False)), callers)
        self._labels[after] = len(self._code)

    def _emit(
        self,
        opcode: str,
        operands: list[Operand],
        text: str,
        guard: tuple[Operand, bool] = (_ALWAYS, False),
        listed: int = 1,
    ) -> None:
        handler, flags = spelling(opcode)
        if handler is None:
            raise SimulationError(f"the simulator lacks the instruction {text.split(';')[0].strip()!r}")
        self._code.append((handler, flags, *guard, listed, operands))
        self.lines.append(text)

    def _value(self, constant: Any, known: dict[Any, int]) -> int:
        """The value of a constant operand.

        A table in global memory gets its address only here, as most that a module declares go unused.
        """
        if isinstance(constant, Variable) and constant not in known:
            size = int(constant.kind[1:]) // 8
            words = [
                self._value(self._globals[text][1], known)
                if text in self._globals
                else literal_bits(text, constant.kind)
                for text in constant.initial
            ]
            data = b"".join((word % 256**size).to_bytes(size, "little") for word in words)
            known[constant] = self._place_global(data.ljust(constant.nbytes, b"\0"))
        return constant if isinstance(constant, int) else known[constant]

    def _encode(self, cluster_size: int) -> _machine.Kernel:
        """Encode the instructions for the interpreter.

        Registers are numbered in this order: special ones, shared addresses, other constants, the rest.
        """
        specials = _machine.machine().special_register_names().decode().split()
        numbers: dict[Operand, int] = {("special", name): number for number, name in enumerate(specials)}
        used = dict.fromkeys(
            operand for *_, guard, _, _, operands in self._code for operand in (guard, *operands)
        )
        for kind, name in used:
            if kind == "special" and name not in specials:
                raise SimulationError(f"the simulator lacks the special register %{name}")
        shared = [operand for operand in used if operand[0] == "shared"]
        constants = [*shared, *(operand for operand in used if operand[0] in ("constant", "label"))]
        for operand in (*constants, *used):
            numbers.setdefault(operand, len(numbers))
        known: dict[Any, int] = {**self._labels, "dynamic": self._shared.start + self.static_shared_bytes}
        values = [self._value(value, known) for _, value in constants]

        flat = [numbers[operand] for *_, operands in self._code for operand in operands]
        self._operands = (ctypes.c_int32 * len(flat))(*flat)
        code, at = (_machine.Instruction * len(self._code))(), ctypes.addressof(self._operands)
        for index, (handler, flags, guard, negated, listed, operands) in enumerate(self._code):
            code[index] = _machine.Instruction(
                handler, at, len(operands), listed, numbers[guard], not negated, flags
            )
            at += 4 * len(operands)
        local_bytes = -(-self._local.used // 16) * 16
        table = (ctypes.c_uint64 * len(values))(*values)
        return _machine.Kernel(code, table, len(values), len(shared), len(numbers), local_bytes, cluster_size)
