"""Defining a function that kernels can call, by the LLVM code that it emits."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba.cuda import types
from numba.cuda.core.errors import RequireLiteralValue
from numba.cuda.extending import _intrinsic

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

Type: TypeAlias = Any  # a Numba type
Value: TypeAlias = Any  # an LLVM value
# A result type, and `emit(code, *values)` to compute it.
Definition: TypeAlias = tuple[Type, Callable[..., Value]]


class Code:
    """Where code is being emitted."""

    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self.context, self.builder = context, builder

    def cast(self, value: Value, source: Type, target: Type) -> Value:
        return self.context.cast(self.builder, value, source, target)

    def items(self, group: Value) -> list[Value]:
        return [self.builder.extract_value(group, index) for index in range(len(group.type))]

    def group(self, kind: Type, items: Sequence[Value]) -> Value:
        return self.context.make_tuple(self.builder, kind, items)

    def asm(self, text: str, constraints: str, result: ir.Type, values: Sequence[Value], pure: bool) -> Value:
        signature = ir.FunctionType(result, [value.type for value in values])
        if pure:
            return self.builder.call(ir.InlineAsm(signature, text, constraints), values, attrs=("readnone",))
        clobbering = ",".join(filter(None, [constraints, "~{memory}"]))
        instruction = ir.InlineAsm(signature, text, clobbering, side_effect=True)
        return self.builder.call(instruction, values, attrs=("convergent",))


def builtin(define: Callable[..., Definition], names: Sequence[str] | None = None) -> Any:
    """Make a kernel-callable function of `define`, which gets the types of its arguments."""

    def typer(typing_context: Any, *kinds: Type) -> Any:
        result, emit = define(*kinds)

        def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Value]) -> Value:
            value = emit(Code(context, builder), *values)
            return context.get_dummy_value() if result is types.void else value

        return result(*kinds), lower

    listed = ["typing_context", *(inspect.signature(define).parameters if names is None else names)]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in listed]
    vars(typer)["__signature__"] = inspect.Signature(parameters)
    typer.__name__, typer.__doc__ = define.__name__, define.__doc__
    return _intrinsic(prefer_literal=True, target="cuda")(typer)


def literal(kind: Type) -> Any:
    """The value of an argument that must be known at compile time."""
    if not isinstance(kind, types.Literal):
        raise RequireLiteralValue(f"a compile-time constant is needed here, not {kind}")
    return kind.literal_value


def named_type(kind: Type) -> Type:
    """The type that an argument such as `float32` names."""
    return kind.instance_type
