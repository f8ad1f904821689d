"""Loads and stores as wide as a kernel asks for, and arrays that live in registers."""

import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)
from numba.cuda.typing.templates import AttributeTemplate

from rawkern.numba_src.lib.llvm.builtin import (
    I8,
    I32,
    Code,
    Definition,
    Type,
    Value,
    builtin,
    literal,
    named_type,
)
from rawkern.numba_src.lib.llvm.elements import Half, compute_type, narrow, narrow_pair, size_of, widen


class Pack(types.Type):
    """`width` neighbouring elements, still as the words that memory held. `pack[i]` widens one."""

    def __init__(self, element: Type, width: int) -> None:
        self.element, self.width, self.bits = element, width, 8 * size_of(element)
        self.word = ir.IntType(max(self.bits, min(self.bits * width, 32)))
        self.per_word = self.word.width // self.bits
        self.vector = ir.VectorType(self.word, width // self.per_word)
        self.align = min(self.bits * width // 8, 16)
        super().__init__(f"Pack({element}, {width})")

    def of_words(self, code: Code, words: Sequence[Value]) -> Value:
        vector = ir.Constant(self.vector, ir.Undefined)
        for index, word in enumerate(words):
            vector = code.builder.insert_element(vector, word, I32(index))
        return vector

    def of_bits(self, code: Code, elements: Sequence[Value]) -> Value:
        words = [self.word(0)] * self.vector.count
        for index, bits in enumerate(elements):
            at, place = divmod(index, self.per_word)
            placed = code.builder.shl(code.builder.zext(bits, self.word), self.word(place * self.bits))
            words[at] = code.builder.or_(words[at], placed)
        return self.of_words(code, words)

    def of_values(self, code: Code, values: Sequence[Value]) -> Value:
        if isinstance(self.element, Half) and self.width > 1:
            pairs = zip(values[::2], values[1::2], strict=True)
            return self.of_words(code, [narrow_pair(code, self.element, *pair) for pair in pairs])
        return self.of_bits(code, [narrow(code, self.element, value) for value in values])

    def bits_at(self, code: Code, vector: Value, index: Value) -> Value:
        builder = code.builder
        word = builder.extract_element(vector, builder.udiv(index, I32(self.per_word)))
        if self.per_word == 1:
            return word
        shift = builder.mul(builder.urem(index, I32(self.per_word)), I32(self.bits))
        return builder.trunc(builder.lshr(word, builder.trunc(shift, self.word)), ir.IntType(self.bits))

    def value_at(self, code: Code, vector: Value, index: Value) -> Value:
        return widen(code, self.element, self.bits_at(code, vector, index))

    def load(self, code: Code, address: Value) -> Value:
        return code.builder.load(code.builder.bitcast(address, self.vector.as_pointer()), align=self.align)

    def store(self, code: Code, address: Value, vector: Value) -> None:
        code.builder.store(vector, code.builder.bitcast(address, self.vector.as_pointer()), align=self.align)


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Pack) -> None:
        super().__init__(manager, kind, kind.vector)


@type_callable(operator.getitem)
def _type_element(context: Any) -> Any:
    return lambda pack, index: compute_type(pack.element) if isinstance(pack, Pack) else None


@lower_builtin(operator.getitem, Pack, types.Integer)
def _lower_element(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Value]) -> Value:
    code, (pack, index) = Code(context, builder), signature.args
    return pack.value_at(code, values[0], code.cast(values[1], index, types.int32))


def element_address(code: Code, pointer: Value, offset: Value, kind: Type) -> Value:
    return code.builder.gep(pointer, [code.cast(offset, kind, types.int64)], inbounds=True)


def as_bits(code: Code, address: Value, element: Type) -> Value:
    return code.builder.bitcast(address, ir.IntType(8 * size_of(element)).as_pointer())


def register_values(code: Code, registers: Value, kind: Type, count: int) -> list[Value]:
    slots = [code.builder.gep(registers, [I32(index)]) for index in range(count)]
    return [code.context.unpack_value(code.builder, kind.dtype, slot) for slot in slots]


class Slots(types.CPointer):
    """A pointer to values of any type. Numba's own cannot index booleans, alone or in a tuple."""


@register_model(Slots)
class _SlotsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: types.CPointer) -> None:
        super().__init__(manager, kind, manager.lookup(kind.dtype).get_data_type().as_pointer())


@lower_builtin(operator.getitem, Slots, types.Integer)
def _lower_get(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Value]) -> Value:
    return context.unpack_value(builder, signature.args[0].dtype, builder.gep(values[0], [values[1]]))


@lower_builtin(operator.setitem, Slots, types.Integer, types.Any)
def _lower_set(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Value]) -> None:
    context.pack_value(builder, signature.args[0].dtype, values[2], builder.gep(values[0], [values[1]]))


def _pointer_to(item: Type) -> Type:
    fields = item if isinstance(item, types.BaseTuple) else [item]
    return Slots(item) if types.boolean in list(fields) else types.CPointer(item)


def _allocate(code: Code, item: Type, count: int) -> Value:
    with code.builder.goto_entry_block():
        array = code.builder.alloca(ir.ArrayType(code.context.get_data_type(item), count))
    return code.builder.gep(array, [I32(0), I32(0)])


@builtin
def registers(item: Type, count: Type) -> Definition:
    """An array of any type that stays in registers, as long as unrolling makes every index a constant."""
    kind, length = named_type(item), literal(count)
    return _pointer_to(kind), lambda code, *_: _allocate(code, kind, length)


class _Named(types.CPointer):
    """A pointer to a few values, which can be read by name as well as by index."""

    def __init__(self, item: Type, fields: tuple[str, ...]) -> None:
        super().__init__(item)
        self.fields, self.name = fields, f"named({item}, {', '.join(fields)})"

    @property
    def key(self) -> Any:
        return self.dtype, self.fields


register_model(_Named)(_SlotsModel)


@infer_getattr
class _NamedFields(AttributeTemplate):
    key = _Named

    def generic_resolve(self, kind: _Named, name: str) -> Type:
        return kind.dtype if name in kind.fields else None


@lower_getattr_generic(_Named)
def _lower_field(context: Any, builder: ir.IRBuilder, kind: _Named, pointer: Value, name: str) -> Value:
    return builder.load(builder.gep(pointer, [I32(kind.fields.index(name))]))


@builtin
def named_registers(item: Type, struct: Type) -> Definition:
    """`registers` with one value for each field of the NamedTuple `struct`, read as in `start.k`."""
    kind = _Named(named_type(item), struct.instance_class._fields)
    return kind, lambda code, *_: _allocate(code, kind.dtype, len(kind.fields))


@builtin
def advance(pointer: Type, offset: Type) -> Definition:
    """C's `pointer + offset`. It works on `registers` too."""
    return pointer, lambda code, base, at: element_address(code, base, at, offset)


@builtin
def carve(memory: Type, byte_offset: Type, element: Type) -> Definition:
    """A typed pointer into a `cuda.shared.array`, or past another pointer."""
    result = _pointer_to(named_type(element))

    def emit(code: Code, array: Value, at: Value, _: Value) -> Value:
        is_pointer = isinstance(memory, types.CPointer)
        data = (
            array
            if is_pointer
            else cgutils.create_struct_proxy(memory)(code.context, code.builder, array).data
        )
        start = element_address(code, code.builder.bitcast(data, I8.as_pointer()), at, byte_offset)
        return code.builder.bitcast(start, code.context.get_value_type(result))

    return result, emit


@builtin
def load(pointer: Type, offset: Type, width: Type) -> Definition:
    """Load `width` elements in one access, which must be aligned to its size."""
    pack = Pack(pointer.dtype, literal(width))
    return pack, lambda code, base, at, _: pack.load(code, element_address(code, base, at, offset))


@builtin
def store(pointer: Type, offset: Type, pack: Type) -> Definition:
    """Store a Pack in one access, which must be aligned to its size."""
    return types.void, lambda code, base, at, vector: pack.store(
        code, element_address(code, base, at, offset), vector
    )


@builtin
def make_pack(element: Type, values: Type, width: Type) -> Definition:
    """The first `width` of some `registers`, rounded to `element`."""
    pack = Pack(named_type(element), literal(width))

    def emit(code: Code, _: Value, source: Value, __: Value) -> Value:
        held = register_values(code, source, values, pack.width)
        return pack.of_values(
            code, [code.cast(one, values.dtype, compute_type(pack.element)) for one in held]
        )

    return pack, emit


@builtin
def read(pointer: Type, offset: Type) -> Definition:
    """Load one element, widened to its type in registers."""

    def emit(code: Code, base: Value, at: Value) -> Value:
        address = as_bits(code, element_address(code, base, at, offset), pointer.dtype)
        return widen(code, pointer.dtype, code.builder.load(address))

    return compute_type(pointer.dtype), emit


@builtin
def write(pointer: Type, offset: Type, value: Type) -> Definition:
    """Round one value to the pointer's type, and store it."""

    def emit(code: Code, base: Value, at: Value, held: Value) -> None:
        bits = narrow(code, pointer.dtype, code.cast(held, value, compute_type(pointer.dtype)))
        code.builder.store(bits, as_bits(code, element_address(code, base, at, offset), pointer.dtype))

    return types.void, emit


@builtin
def scale_words(packs: Type, factor: Type) -> Definition:
    """A Pack or a tuple of them, with each word that holds several elements multiplied by an integer."""

    def scaled(code: Code, pack: Pack, vector: Value, by: Value) -> Value:
        if pack.per_word == 1:
            return vector
        builder = code.builder
        by = builder.trunc(code.cast(by, factor, types.int32), pack.word)
        words = (builder.extract_element(vector, I32(index)) for index in range(pack.vector.count))
        return pack.of_words(code, [builder.mul(word, by) for word in words])

    def emit(code: Code, vectors: Value, by: Value) -> Value:
        if isinstance(packs, Pack):
            return scaled(code, packs, vectors, by)
        return code.group(
            packs, [scaled(code, *it, by) for it in zip(packs, code.items(vectors), strict=True)]
        )

    return packs, emit
