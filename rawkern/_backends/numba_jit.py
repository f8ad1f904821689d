"""Compiles the Numba twins. Numba is imported only when the disk cache misses, as that takes seconds."""

import collections
import functools
import importlib
import importlib.metadata
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda.bindings import nvjitlink, nvvm

from rawkern._backends.binary import Binary, CompileError, Output, target_name
from rawkern._backends.printers import is_series, print_python
from rawkern._core.dtypes import DType
from rawkern._core.kernel import Field, KernelSpec, Param
from rawkern._scalar.graph import Graph

SOURCES = Path(__file__).parents[1] / "numba_src"


def version() -> str:
    packages = [f"{name} {importlib.metadata.version(name)}" for name in ("numba", "numba-cuda")]
    tools = ["NVVM {}.{}".format(*nvvm.version()), "nvJitLink {}.{}".format(*nvjitlink.version())]
    return ", ".join(packages + tools)


def kernel_file(name: str) -> Path:
    """Find a kernel's file, which has its name and lies in its family's folder."""
    return next(SOURCES.glob(f"*/{name}.py"))


def imports(text: str) -> list[Path]:
    modules = re.findall(r"^from rawkern\.numba_src\.([\w.]+) import", text, re.MULTILINE)
    return [SOURCES / (module.replace(".", "/") + ".py") for module in modules]


def prelude(spec: KernelSpec) -> str:
    """The constants that a kernel is built with, as text."""
    return "\n".join(_text(name, value) for name, value in spec.constants)


def _text(name: str, value: Hashable) -> str:
    if is_series(value):
        return "\n".join(_text(f"{name}_{at}", item) for at, item in enumerate(value))
    return print_python(name, value) if isinstance(value, Graph) else f"{name} = {value!r}"


@functools.lru_cache(maxsize=256)
def _device_function(graph: Graph) -> Any:
    from numba.cuda import libdevice, types

    from rawkern.numba_src.lib import base

    namespace = {**vars(types), **vars(base), "libdevice": libdevice}
    exec(print_python("function", graph), namespace)
    return namespace["function"]


def _constant(value: Hashable) -> Any:
    from rawkern.numba_src.lib.llvm.elements import element_type

    if isinstance(value, Graph):
        return _device_function(value)
    if isinstance(value, tuple):
        return tuple(map(_constant, value))
    return element_type(value) if isinstance(value, np.dtype) else value


@functools.cache  # one class, so that kernels share the device functions that take it
def _named_tuple(name: str, fields: tuple[str, ...]) -> type:
    return collections.namedtuple(name, fields)


@functools.lru_cache(maxsize=16)  # so that another output or architecture reuses the device functions
def build_kernel(spec: KernelSpec) -> tuple[Any, Any]:
    """The `@cuda.jit` kernel, and its signature."""
    module = importlib.import_module(f"rawkern.numba_src.{kernel_file(spec.name).parent.name}.{spec.name}")
    from numba.cuda import types

    from rawkern.numba_src.lib.llvm.ptx import tensor_map

    def field_type(field: Field) -> Any:
        if field.kind == "tensor_map":
            return tensor_map
        return _constant(field.dtype) if field.kind == "scalar" else types.CPointer(_constant(field.dtype))

    def param_type(param: Param) -> Any:
        kinds = [field_type(field) for field in param.fields]
        if param.names:
            return types.BaseTuple.from_types(kinds, _named_tuple(param.type_name, param.names))
        return types.Tuple(kinds) if param.is_group else kinds[0]

    params = map(param_type, spec.params)
    return module.build(**{name: _constant(value) for name, value in spec.constants}), types.void(*params)


def compile_kernel(spec: KernelSpec, arch: int, output: Output) -> Binary:
    return compile_jit(*build_kernel(spec), arch, output)


def compile_text(
    text: str,
    name: str,
    arrays: Sequence[DType],
    word_count: int,
    launch_bounds: Any,
    arch: int,
    output: Output,
    map_count: int = 0,
) -> Binary:
    """Compile a generated kernel, which takes a pointer for each array, any tensor maps, and its words."""
    from rawkern.numba_src.lib.llvm.elements import element_type
    from rawkern.numba_src.lib.llvm.ptx import tensor_map

    # isort: split
    from numba import cuda
    from numba.cuda import types

    names: dict[str, Any] = {}
    exec(text, names)
    pointers = [types.CPointer(element_type(dtype)) for dtype in arrays]
    signature = types.void(*pointers, *[tensor_map] * map_count, types.Tuple([types.int64] * word_count))
    return compile_jit(cuda.jit(launch_bounds=launch_bounds)(names[name]), signature, arch, output)


def compile_jit(kernel: Any, signature: Any, arch: int, output: Output) -> Binary:
    registers = kernel.targetoptions.get("max_registers")
    limit = [f"-maxrregcount={registers}"] if registers else []
    return _link(_lowered(kernel, signature, arch), arch, output, kernel.__name__, limit)


@functools.lru_cache(maxsize=16)  # Numba's own work is most of a compile, and serves either output
def _lowered(kernel: Any, signature: Any, arch: int) -> list[bytes]:
    """The kernel as LTO-IR, and whatever C++ Numba's own half types call into."""
    from unittest import mock

    from numba import cuda
    from numba.cuda.core.compiler_lock import global_compiler_lock

    capability = divmod(arch, 10)
    # Device functions ask the driver for the architecture, and there may be no driver.
    posing = mock.patch(
        "numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=capability)
    )
    options = kernel.targetoptions
    settings = {
        "device": False,
        "abi": "numba",
        "launch_bounds": options["launch_bounds"],
        "fastmath": options["fastmath"],
        "cc": (*capability, "a") if target_name(arch).endswith("a") else capability,
    }
    with global_compiler_lock, posing:
        pieces, _ = cuda.compile_all(kernel.py_func, signature, output="ltoir", **settings)
    return [bytes(getattr(it, "code", it)) for it in pieces]


def _link(pieces: list[bytes], arch: int, output: Output, name: str, options: list[str]) -> Binary:
    """Link and assemble the pieces by link-time optimization. Linking PTX would drop setmaxnreg."""
    flags = [f"-arch=sm_{target_name(arch)}", "-lto", "-Xptxas=-v", "-verbose", "-no-cache", *options]
    flags += ["-ptx"] * (output == "ptx")
    linker = nvjitlink.create(len(flags), flags)
    try:
        for code in pieces:
            nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, code, len(code), name)
        nvjitlink.complete(linker)
        if output == "ptx":
            ptx = _fetch(linker, "linked_ptx").rstrip(b"\0")
            return Binary(ptx, re.findall(r"\.entry\s+([\w$]+)", ptx.decode())[0])
        log = _fetch(linker, "info_log").decode(errors="replace")
        return Binary(_fetch(linker, "linked_cubin"), re.findall(r"entry function '(.+?)'", log)[0], log)
    except nvjitlink.nvJitLinkError:
        raise CompileError(f"{name} did not link:\n{_fetch(linker, 'error_log').decode()}") from None
    finally:
        nvjitlink.destroy(linker)


def _fetch(linker: int, what: str) -> bytes:
    buffer = bytearray(getattr(nvjitlink, f"get_{what}_size")(linker))
    getattr(nvjitlink, f"get_{what}")(linker, buffer)
    return bytes(buffer)
