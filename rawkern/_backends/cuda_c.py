"""Compiles the CUDA C twins with NVRTC.

CuPy's own compile step is not used: it flushes subnormals to zero, ignores our headers in its
cache key, and needs a driver.
"""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import nvrtc

from rawkern._backends.binary import Binary, CompileError, Output, target_name
from rawkern._backends.printers import is_series, print_c, type_name
from rawkern._core.kernel import Field, KernelSpec, Param
from rawkern._scalar.graph import Graph

SOURCES = Path(__file__).parents[1] / "cuda_src"
# A hit in NVRTC's own cache would come without the assembler's report.
_FLAGS = ("--no-cache", "--std=c++17", "--device-as-default-execution-space", "--ptxas-options=-v")


def version() -> str:
    return "NVRTC {}.{}".format(*nvrtc.nvrtcVersion()[1:])


def known_archs() -> list[int]:
    return list(_checked(nvrtc.nvrtcGetSupportedArchs()))


def kernel_file(name: str) -> Path:
    """Find a kernel's file, which has its name and lies in its family's folder."""
    return next(SOURCES.glob(f"*/{name}.cu"))


def imports(text: str) -> list[Path]:
    return [SOURCES / name for name in re.findall(r'^#include "(.+)"', text, re.MULTILINE)]


def _constant(name: str, value: Hashable) -> str:
    if isinstance(value, Graph):
        return print_c(name, value)
    if isinstance(value, np.dtype):
        return f"using {name} = {type_name(value)};"
    if is_series(value):
        names = [f"{name}_{at}" for at in range(len(value))]
        if isinstance(value[0], Graph):
            whole = f"using {name.title()} = Tuple<{', '.join(f'decltype({it})' for it in names)}>;"
        else:
            whole = f"using {name} = Tuple<{', '.join(names)}>;"
        return "\n".join([*map(_constant, names, value), whole])
    if isinstance(value, tuple):
        return f"using {name} = Tuple<{', '.join(map(type_name, value))}>;"
    if isinstance(value, str):
        return f'constexpr const char* {name} = "{value}";'
    return f"constexpr {type(value).__name__} {name} = {str(value).lower()};"


def _field_type(field: Field) -> str:
    return {"scalar": "{}", "read": "const {}*", "write": "{}*"}[field.kind].format(type_name(field.dtype))


def _group_type(param: Param) -> str:
    """Define a group's type: a struct if its fields have names, and otherwise an array."""
    if param.names:
        members = zip(map(_field_type, param.fields), param.names, strict=True)
        return f"struct {param.type_name} {{ {' '.join(f'{kind} {name};' for kind, name in members)} }};"
    kind = f"Array<{_field_type(param.fields[0])}, {len(param.fields)}>" if param.fields else "Tuple<>"
    return f"using {param.type_name} = {kind};"


def prelude(spec: KernelSpec) -> str:
    """The definitions that come before a kernel's file."""
    constants = dict(spec.constants)
    groups = [
        param
        for param in spec.params
        if param.names or (param.is_group and all(field.kind == "scalar" for field in param.fields))
        if param.type_name not in constants
    ]
    return "\n".join([*(_constant(*constant) for constant in spec.constants), *map(_group_type, groups)])


def compile_kernel(spec: KernelSpec, arch: int, output: Output) -> Binary:
    file = kernel_file(spec.name).relative_to(SOURCES)
    source = f'#include "lib/base.cuh"\n{prelude(spec)}\n#include "{file}"\n'
    return compile_source(source, spec.name, arch, output)


def compile_source(
    source: str,
    entry: str,
    arch: int,
    output: Output,
    options: Sequence[str] = (f"--include-path={SOURCES}",),
    expressions: Sequence[str] = (),
) -> Binary:
    """Compile CUDA C by NVRTC. `expressions` name kernels in C++, and the result has their symbols."""
    target = f"{'sm' if output == 'cubin' else 'compute'}_{target_name(arch)}"
    flags = [f"--gpu-architecture={target}", *options, *_FLAGS]
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        names = [expression.encode() for expression in expressions]
        for name in names:
            _checked(nvrtc.nvrtcAddNameExpression(program, name))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise CompileError(f"{entry} did not compile for {target}:\n{log}")
        image = _fetch(program, "CUBIN") if output == "cubin" else _fetch(program, "PTX").rstrip(b"\0")
        lowered = tuple(_checked(nvrtc.nvrtcGetLoweredName(program, name)).decode() for name in names)
        return Binary(image, entry, log, lowered)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, what: str) -> bytes:
    buffer = bytearray(_checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
    _checked(getattr(nvrtc, f"nvrtcGet{what}")(program, buffer))
    return bytes(buffer)


def _checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise CompileError(f"NVRTC failed with {returned[0].name}")
    return returned[-1]
