"""Compiles a user's `@cuda.jit` function for ordinary array arguments."""

import contextlib
import inspect
import traceback
from dataclasses import dataclass
from typing import Any

from rawkern._backends.binary import Binary, CompileError, Output
from rawkern._backends.fingerprint import Fingerprint
from rawkern._core.kernel import Source


@dataclass(frozen=True)
class NumbaSource(Source):
    compiler = "user_numba"
    function: Any
    types: tuple[Any, ...]  # Numba's, for the arguments
    digest: str  # of its fingerprint, so that one loaded with other globals is not taken for it


def source_text(source: NumbaSource, backend: str) -> str:
    return inspect.getsource(source.function.py_func)


def cache_key(source: NumbaSource, backend: str) -> str:
    return repr((Fingerprint(source.function).digest, source.types))


def compile_kernel(source: NumbaSource, backend: str, arch: int, output: Output) -> Binary:
    from unittest import mock  # it brings asyncio along, which would slow every start

    import rawkern.numba_src  # noqa: F401  (patches NumPy for Numba)

    # isort: split
    from numba.cuda import types
    from numba.cuda.core.compiler_lock import global_compiler_lock

    from rawkern._backends.numba_jit import compile_jit

    with global_compiler_lock, contextlib.ExitStack() as stack:
        # A device function that Numba compiled earlier holds its globals as they were then.
        for function in Fingerprint(source.function).functions[1:]:
            if function._can_compile:
                stack.enter_context(mock.patch.object(function, "overloads", {}))
        try:
            return compile_jit(source.function, types.void(*source.types), arch, output)
        except Exception as error:  # Numba's errors have no common base
            message = f"{source.function.__name__} did not compile: {error}"
            raise CompileError(message if 'File "' in message else message + _place(error)) from None


def _place(error: Exception) -> str:
    """Find the user's line in a compile error, which some of Numba's messages leave out."""
    frames = traceback.walk_tb(error.__traceback__)
    places: list[Any] = [getattr(frame.f_locals.get("self"), "loc", None) for frame, _ in frames]
    return next((place.strformat() for place in reversed(places) if hasattr(place, "strformat")), "")
