"""Moving values of any type between threads, and the little that kernels need to know of addresses."""

from llvmlite import ir
from numba.cuda import types

from rawkern.numba_src.lib.llvm.builtin import I32, I64, Code, Definition, Type, Value, builtin
from rawkern.numba_src.lib.llvm.elements import narrow, size_of, widen


def _shuffle(code: Code, kind: Type, value: Value, distance: Value) -> Value:
    builder = code.builder
    if isinstance(kind, types.BaseTuple):
        fields = zip(kind, code.items(value), strict=True)
        return code.group(kind, [_shuffle(code, *field, distance) for field in fields])
    if isinstance(kind, types.Complex):
        for at, part in enumerate(code.items(value)):
            value = builder.insert_value(value, _shuffle(code, kind.underlying_float, part, distance), at)
        return value
    bits = narrow(code, kind, value)
    words = ir.VectorType(I32, max(size_of(kind) // 4, 1))
    padded = ir.IntType(32 * words.count)
    vector = builder.bitcast(builder.zext(bits, padded), words)
    for index in map(I32, range(words.count)):
        operands = [builder.extract_element(vector, index), distance]
        word = code.asm("shfl.sync.bfly.b32 $0, $1, $2, 31, -1;", "=r,r,r", I32, operands, pure=False)
        vector = builder.insert_element(vector, word, index)
    return widen(code, kind, builder.trunc(builder.bitcast(vector, padded), bits.type))


@builtin
def shuffle_xor(value: Type, distance: Type) -> Definition:
    """The number or tuple of the thread whose index differs from this one's by the bit `distance`."""
    return value, lambda code, own, bit: _shuffle(code, value, own, code.cast(bit, distance, types.int32))


@builtin
def in_block(pointer: Type, rank: Type) -> Definition:
    """The same place in the shared memory of another block of the cluster."""

    def emit(code: Code, own: Value, block: Value) -> Value:
        operands = [code.builder.ptrtoint(own, I64), code.cast(block, rank, types.int32)]
        mapped = code.asm("mapa.u64 $0, $1, $2;", "=l,l,r", I64, operands, pure=True)
        return code.builder.inttoptr(mapped, own.type)

    return pointer, emit


@builtin
def element_number(pointer: Type) -> Definition:
    """A pointer's address, counted in elements."""
    size = I64(size_of(pointer.dtype))
    return types.int64, lambda code, address: code.builder.udiv(code.builder.ptrtoint(address, I64), size)
