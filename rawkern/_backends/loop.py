"""Compiles the kernel of a rolled loop, which `_loops` has printed in the back end's language."""

from dataclasses import dataclass
from typing import ClassVar

from rawkern._backends.binary import Binary, Output
from rawkern._backends.compiler import backend_module, sources_digest
from rawkern._core.dtypes import INT64, UINT8, DType
from rawkern._core.kernel import Source


@dataclass(frozen=True)
class LoopKernel(Source):
    compiler: ClassVar[str] = "loop"
    text: str
    arrays: tuple[DType, ...]
    word_count: int
    launch_bounds: tuple[int, int]


def source_text(kernel: LoopKernel, backend: str) -> str:
    return kernel.text


def cache_key(kernel: LoopKernel, backend: str) -> str:
    return repr((sources_digest(backend, "lib/loop.cuh" if backend == "cuda" else "lib/loop.py"), kernel))


def compile_kernel(kernel: LoopKernel, backend: str, arch: int, output: Output) -> Binary:
    module = backend_module(backend)
    if backend == "cuda":
        return module.compile_source(kernel.text, "loop_program", arch, output)
    return module.compile_text(
        kernel.text,
        "loop_program",
        (*kernel.arrays, INT64, UINT8),
        kernel.word_count,
        kernel.launch_bounds,
        arch,
        output,
    )
