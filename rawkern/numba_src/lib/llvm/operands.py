"""Working on every operand of an elementwise function at once, whatever their number and types.

An access string has a letter for each operand, which says how its `width` elements lie:
"v" as one aligned vector, "g" `steps[k]` apart, "b" all at one address, "i" nowhere, as each
element's value is its own offset. "-" skips the operand.
"""

from collections.abc import Iterator, Sequence

from llvmlite import ir
from numba.cuda import cgutils, types

from rawkern.numba_src.lib.llvm.builtin import I8, I32, I64, Code, Definition, Type, Value, builtin, literal
from rawkern.numba_src.lib.llvm.elements import compute_type, size_of
from rawkern.numba_src.lib.llvm.memory import Pack, as_bits, element_address, register_values


def packs_of(elements: Sequence[Type], width: int) -> Type:
    """The type of what `load_each` returns."""
    return types.Tuple([Pack(element, width) for element in elements])


def values_of(elements: Sequence[Type]) -> Type:
    """The type of a tuple with one value for each operand."""
    return types.Tuple([compute_type(element) for element in elements])


class _Operands:
    """The addresses of each operand's elements."""

    def __init__(self, code: Code, pointers: Value, offsets: Value, steps: Value, index: Type) -> None:
        self.code, self.pointers = code, code.items(pointers)
        self.offsets, self.steps = (
            register_values(code, at, index, len(self.pointers)) for at in (offsets, steps)
        )

    def positions(self, k: int, count: int) -> Iterator[Value]:
        builder, offset, step = self.code.builder, self.offsets[k], self.steps[k]
        for i in range(count):
            yield builder.sext(builder.add(offset, builder.mul(step, step.type(i))), I64)

    def addresses(self, k: int, count: int, element: Type) -> list[Value]:
        places = (
            self.code.builder.gep(self.pointers[k], [at], inbounds=True) for at in self.positions(k, count)
        )
        return [as_bits(self.code, place, element) for place in places]

    def load(self, k: int, pack: Pack, access: str) -> Value:
        code = self.code
        if access == "-":
            return ir.Constant(pack.vector, ir.Undefined)
        if access == "i":
            return pack.of_bits(code, list(self.positions(k, pack.width)))
        addresses = self.addresses(k, pack.width if access == "g" else 1, pack.element)
        if access == "v":
            return pack.load(code, addresses[0])
        loaded = [code.builder.load(address) for address in addresses]
        return pack.of_bits(code, loaded * (pack.width // len(loaded)))

    def store(self, k: int, pack: Pack, access: str, vector: Value) -> None:
        if access == "v":
            pack.store(self.code, self.addresses(k, 1, pack.element)[0], vector)
        elif access == "g":
            for i, address in enumerate(self.addresses(k, pack.width, pack.element)):
                self.code.builder.store(pack.bits_at(self.code, vector, I32(i)), address)


@builtin
def load_each(pointers: Type, offsets: Type, steps: Type, width: Type, access: Type) -> Definition:
    """Load a Pack from each pointer. `offsets` and `steps` are `registers`."""
    packs, letters = packs_of([pointer.dtype for pointer in pointers], literal(width)), literal(access)

    def emit(code: Code, bases: Value, at: Value, apart: Value, *_: Value) -> Value:
        operands = _Operands(code, bases, at, apart, offsets)
        return code.group(packs, [operands.load(k, pack, letters[k]) for k, pack in enumerate(packs)])

    return packs, emit


@builtin
def store_each(pointers: Type, offsets: Type, steps: Type, packs: Type, access: Type) -> Definition:
    letters = literal(access)

    def emit(code: Code, bases: Value, at: Value, apart: Value, vectors: Value, _: Value) -> None:
        operands = _Operands(code, bases, at, apart, offsets)
        for k, (pack, vector) in enumerate(zip(packs, code.items(vectors), strict=True)):
            operands.store(k, pack, letters[k], vector)

    return types.void, emit


@builtin
def store_all(pointers: Type, offset: Type, packs: Type) -> Definition:
    """Store each Pack as one vector, at the same offset from its own pointer."""

    def emit(code: Code, bases: Value, at: Value, vectors: Value) -> None:
        for pack, base, vector in zip(packs, code.items(bases), code.items(vectors), strict=True):
            pack.store(code, element_address(code, base, at, offset), vector)

    return types.void, emit


@builtin
def advance_each(pointers: Type, offset: Type) -> Definition:
    """Each pointer, `offset` elements further on."""

    def emit(code: Code, bases: Value, at: Value) -> Value:
        return code.group(pointers, [element_address(code, base, at, offset) for base in code.items(bases)])

    return pointers, emit


@builtin
def element_each(packs: Type, index: Type) -> Definition:
    """`pack[index]` of each Pack."""
    result = values_of([pack.element for pack in packs])

    def emit(code: Code, vectors: Value, at: Value) -> Value:
        lane = code.cast(at, index, types.int32)
        pairs = zip(packs, code.items(vectors), strict=True)
        return code.group(result, [pack.value_at(code, vector, lane) for pack, vector in pairs])

    return result, emit


@builtin
def either_each(packs: Type, others: Type, access: Type) -> Definition:
    """`packs`, with each one that `access` skips taken from `others`."""
    letters = literal(access)

    def emit(code: Code, first: Value, second: Value, _: Value) -> Value:
        choices = zip(letters, code.items(first), code.items(second), strict=True)
        return code.group(packs, [other if letter == "-" else own for letter, own, other in choices])

    return packs, emit


@builtin
def pack_each(pointers: Type, results: Type, width: Type) -> Definition:
    """`width` tuples of results in `registers`, as a Pack for each pointer."""
    packs = packs_of([pointer.dtype for pointer in pointers], literal(width))

    def emit(code: Code, _: Value, source: Value, __: Value) -> Value:
        rows = [code.items(row) for row in register_values(code, source, results, literal(width))]
        return code.group(
            packs, [pack.of_values(code, [row[k] for row in rows]) for k, pack in enumerate(packs)]
        )

    return packs, emit


@builtin
def stage_each(pointers: Type, memory: Type, count: Type, access: Type) -> Definition:
    """`pointers`, with each one that `access` does not skip replaced by `count` elements of `memory`."""
    letters, elements = literal(access), literal(count)

    def emit(code: Code, bases: Value, array: Value, *_: Value) -> Value:
        data = cgutils.create_struct_proxy(memory)(code.context, code.builder, array).data
        staged, used = code.items(bases), 0
        for k, pointer in enumerate(pointers):
            if letters[k] != "-":
                start = code.builder.gep(code.builder.bitcast(data, I8.as_pointer()), [I32(used)])
                staged[k] = code.builder.bitcast(start, staged[k].type)
                used += elements * size_of(pointer.dtype)
        return code.group(pointers, staged)

    return pointers, emit
