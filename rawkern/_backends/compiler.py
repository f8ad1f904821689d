"""Compiling a KernelSpec on either back end, through the disk cache."""

import functools
import hashlib
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rawkern._backends import cache
from rawkern._backends.binary import Binary, Output
from rawkern._core.kernel import KernelSpec

_MODULES = {"cuda": "cuda_c", "numba": "numba_jit"}
_ALWAYS_KNOWN = 90  # to every toolkit that rawkern installs
# Numba makes a kernel parameter of each item in a tuple, where C has one struct.
FLATTENS_GROUPS = {"cuda": False, "numba": True}


def backend_module(backend: str) -> Any:
    return importlib.import_module(f"rawkern._backends.{_MODULES[backend]}")


def source_files(backend: str, name: str) -> list[Path]:
    """A kernel's file by its name, or a library's by its path, and all that it includes or imports."""
    module = backend_module(backend)
    files = [module.SOURCES / name if "." in name else module.kernel_file(name)]
    for file in files:
        files += [found for found in module.imports(file.read_text("utf-8")) if found not in files]
    return files


@functools.cache
def _digest(module: Any) -> str:
    return hashlib.sha256(Path(module.__file__).read_bytes()).hexdigest()


@functools.cache
def _toolchain(backend: str) -> str:
    """The compiler's version, and the code that holds its flags."""
    module = backend_module(backend)
    return module.version() + _digest(module)


@functools.cache
def sources_digest(backend: str, name: str) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in source_files(backend, name))).hexdigest()


def source_text(spec: KernelSpec, backend: str) -> str:
    """A kernel's own file, or what stands in for one."""
    if spec.source is None:
        return source_files(backend, spec.name)[0].read_text("utf-8")
    module = importlib.import_module(f"rawkern._backends.{spec.source.compiler}")
    return module.source_text(spec.source, backend)


def compile_kernel(spec: KernelSpec, backend: str, arch: int, output: Output) -> tuple[Binary, Path]:
    """The compiled kernel, and the cache file that holds it."""
    return cache.fetch(*_entry(spec, backend, arch, output))


def is_cached(spec: KernelSpec, backend: str, arch: int, output: Output) -> bool:
    return cache.path_of(*_entry(spec, backend, arch, output)[:2]).exists()


def _target(arch: int, output: Output) -> tuple[int, Output]:
    """A card that the compilers do not know gets PTX for the newest before it, which its driver assembles."""
    if arch <= _ALWAYS_KNOWN:
        return arch, output
    newest = max(it for it in backend_module("cuda").known_archs() if it <= arch)
    return newest, output if newest == arch else "ptx"


def _entry(
    spec: KernelSpec, backend: str, arch: int, output: Output
) -> tuple[str, str, Callable[[], Binary]]:
    """A kernel's name and key in the cache, and what builds it."""
    arch, output = _target(arch, output)
    if spec.source is None:
        module = backend_module(backend)
        name, parts = spec.name, (sources_digest(backend, spec.name), module.prelude(spec), spec.params)
        build = functools.partial(module.compile_kernel, spec, arch, output)
    else:  # a user's name need not be fit for a file's
        module = importlib.import_module(f"rawkern._backends.{spec.source.compiler}")
        name, parts = spec.source.compiler, (_digest(module), module.cache_key(spec.source, backend), ())
        build = functools.partial(module.compile_kernel, spec.source, backend, arch, output)
    return f"{name}.{backend}", repr((_toolchain(backend), *parts, arch, output)), build
