"""Prints a lowered `rk.jit` program in either language, and compiles it. No text of the user's gets in."""

from rawkern._backends.binary import Binary, Output
from rawkern._backends.block.printer import print_program
from rawkern._backends.compiler import backend_module, sources_digest
from rawkern._jit.program import BlockProgram

source_text = print_program


def cache_key(program: BlockProgram, backend: str) -> str:
    library = sources_digest(backend, "lib/block.cuh" if backend == "cuda" else "lib/block.py")
    parameters = program.arrays, len(program.maps), len(program.words)
    return repr((library, *parameters, program.threads, source_text(program, backend)))


def compile_kernel(program: BlockProgram, backend: str, arch: int, output: Output) -> Binary:
    module, text = backend_module(backend), source_text(program, backend)
    if backend == "cuda":
        return module.compile_source(text, "block_program", arch, output)
    return module.compile_text(
        text,
        "block_program",
        program.arrays,
        len(program.words),
        program.threads,
        arch,
        output,
        len(program.maps),
    )
