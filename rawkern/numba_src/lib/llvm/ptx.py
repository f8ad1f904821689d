"""Single PTX instructions as functions, and the kernel attributes that Numba has no word for."""

from collections.abc import Sequence
from string import Template
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types

from rawkern.numba_src.lib.llvm.builtin import I32, I64, Code, Definition, Type, Value, builtin, literal
from rawkern.numba_src.lib.llvm.elements import architecture
from rawkern.numba_src.lib.llvm.memory import register_values

_OPERAND_TYPES = {
    **{"h": types.int16, "r": types.int32, "l": types.int64, "n": types.int32},
    **{"f": types.float32, "d": types.float64},
}


def _parse(constraint: str) -> tuple[str, int, bool]:
    """The letter of a constraint such as "+f*8", its count (0 for one value), and whether it is updated."""
    letter, _, count = constraint.lstrip("+").partition("*")
    return letter, int(count or 0), constraint.startswith("+")


def ptx(text: str, *, returns: str = "", pure: bool = False, **operands: str) -> Any:
    """An instruction as a function of `operands`, in their order here.

    Each operand has an `asm` constraint letter, and is `$name` in the text; the result is `$result`.
    With a count, as in "r*4", an operand is that many `registers`, a result is a tuple, and either
    prints as a list in braces. "+f*8" updates its registers in place. A pointer fits "l". A `pure`
    instruction touches no memory and no other thread.
    """

    def instruction(*kinds: Type) -> Definition:
        letter, count, _ = _parse(returns)
        single = _OPERAND_TYPES.get(letter, types.void)
        result = types.UniTuple(single, count) if count else single

        def emit(code: Code, *values: Value) -> Value:
            given = dict(zip(operands, zip(kinds, values, strict=True), strict=True))
            outputs = _emit(code, text, {"result": returns, **operands} if returns else operands, given, pure)
            return code.group(result, outputs) if count else next(iter(outputs), None)

        return result, emit

    return builtin(instruction, list(operands))


def _emit(
    code: Code, text: str, operands: dict[str, str], given: dict[str, tuple[Type, Value]], pure: bool
) -> Sequence[Value]:
    """LLVM numbers the outputs first, then the inputs; an updated register is one of each, tied."""
    parsed = {name: _parse(constraint) for name, constraint in operands.items()}
    written = [name for name, (_, _, updated) in parsed.items() if updated or name == "result"]
    numbers, used = {}, 0
    for name in (*written, *(name for name in parsed if name not in written)):
        numbers[name] = range(used, used := used + max(parsed[name][1], 1))
    constraints = [f"={parsed[name][0]}" for name in written for _ in numbers[name]]
    fields = [code.context.get_value_type(_OPERAND_TYPES[constraint[1]]) for constraint in constraints]
    inputs: list[Value] = []
    for name in sorted(given, key=lambda name: name in written):
        (letter, count, updated), (kind, value) = parsed[name], given[name]
        constraints += map(str, numbers[name]) if updated else [letter] * len(numbers[name])
        if count:
            inputs += register_values(code, value, kind, count)
        elif isinstance(kind, types.CPointer):
            inputs.append(code.builder.ptrtoint(value, I64))
        else:
            inputs.append(code.cast(value, kind, _OPERAND_TYPES[letter]))
    listed = {name: ", ".join(f"${number}" for number in numbers[name]) for name in parsed}
    line = Template(text).substitute(
        {name: f"{{{it}}}" if parsed[name][1] else it for name, it in listed.items()}
    )
    returned = ir.LiteralStructType(fields) if len(fields) > 1 else next(iter(fields), ir.VoidType())
    outcome = code.asm(line, ",".join(constraints), returned, inputs, pure)
    outputs = code.items(outcome) if len(fields) > 1 else [outcome] * len(fields)
    for name in set(written) - {"result"}:
        for index, number in enumerate(numbers[name]):
            code.builder.store(outputs[number], code.builder.gep(given[name][1], [I32(index)]))
    return [outputs[number] for number in numbers.get("result", ())]


@builtin
def shared_address(pointer: Type) -> Definition:
    """The 32-bit address that PTX's shared-memory instructions take."""

    def emit(code: Code, generic: Value) -> Value:
        shared = code.builder.addrspacecast(generic, generic.type.pointee.as_pointer(3))
        return code.builder.trunc(code.builder.ptrtoint(shared, I64), I32)

    return types.int32, emit


@builtin
def cuda_arch() -> Definition:
    """The twin of `__CUDA_ARCH__`. A branch on it is dropped before its instructions are assembled."""
    return types.int32, architecture


def _annotate(code: Code, name: str, value: Value) -> None:
    module = code.builder.module
    entry = module.add_metadata([code.builder.function, ir.MetaDataString(module, name), value])
    cgutils.get_or_insert_named_metadata(module, "nvvm.annotations").add(entry)


@builtin
def cluster_dims(blocks: Type) -> Definition:
    """The twin of `__cluster_dims__(blocks)`, called in the kernel's own body. One block is no cluster."""
    count = literal(blocks)

    def emit(code: Code, _: Value) -> None:
        for axis, extent in zip("xyz", (count, 1, 1), strict=True):
            if count > 1:
                _annotate(code, f"cluster_dim_{axis}", I32(extent))

    return types.void, emit


tensor_map = types.CPointer(types.UniTuple(types.int64, 16))


class _ByValue(ir.values.ArgumentAttributes):
    def _to_list(self, kind: ir.Type) -> list[str]:
        return ["byval", "align 64"]  # NVVM's spelling, older than llvmlite's


@builtin
def grid_constant_tensor_maps() -> Definition:
    """The twin of `const __grid_constant__ TensorMap`, called once in the kernel's own body.

    Every tensor map among the kernel's parameters is then passed as its 128 bytes, by value.
    """

    def emit(code: Code) -> None:
        # NVVM counts parameters from 1, and Numba later drops its own first one.
        arguments = dict(enumerate(code.builder.function.args))
        maps = [at for at, it in arguments.items() if it.type == code.context.get_value_type(tensor_map)]
        for position in maps:
            arguments[position].attributes = _ByValue()
        _annotate(code, "grid_constant", code.builder.module.add_metadata([I32(at) for at in maps]))

    return types.void, emit
