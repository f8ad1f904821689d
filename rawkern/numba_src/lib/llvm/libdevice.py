"""The functions of NVIDIA's libdevice that Numba does not declare."""

from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types

from rawkern.numba_src.lib.llvm.builtin import F64, Code, Definition, Type, Value, builtin


def of_float64(name: str) -> Any:
    """libdevice's function of one float64 that has this name in CUDA C."""

    def emit(code: Code, x: Value) -> Value:
        function = cgutils.get_or_insert_function(
            code.builder.module, ir.FunctionType(F64, [F64]), f"__nv_{name}"
        )
        return code.builder.call(function, [x])

    def define(x: Type) -> Definition:
        return types.float64, emit

    return builtin(define)
