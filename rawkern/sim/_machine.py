"""The C++ interpreter in `machine/`: built once with the system's compiler, and cached."""

import ctypes
import functools
import os
import platform
import shlex
import subprocess
import tempfile
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int32, c_uint32, c_uint64, c_void_p
from pathlib import Path

from rawkern._backends import cache
from rawkern._backends.binary import Binary, CompileError

_SOURCES = Path(__file__).parent / "machine"
# The compiler must neither fuse a multiply with an add nor assume round-to-nearest.
_FLAGS = (
    "-std=c++17",
    "-O2",
    "-ftree-vectorize",
    "-ffp-contract=off",
    "-frounding-math",
    "-fno-strict-aliasing",
)

# The addresses that memory.h gives to the first byte of each space.
SHARED_START = 1024
LOCAL_START, PARAMETER_START = (region << 36 | 1 << 35 for region in (2, 3))


# These three mirror the structures in state.h and machine.cpp.
class Instruction(ctypes.Structure):
    _fields_ = (
        ("run", c_void_p),
        ("operands", c_void_p),
        ("count", c_int32),
        ("list", c_int32),
        ("guard", c_int32),
        ("guard_value", c_uint32),
        ("flags", c_uint32),
    )


class Kernel(ctypes.Structure):
    _fields_ = (
        ("code", POINTER(Instruction)),
        ("constants", POINTER(c_uint64)),
        ("constant_count", c_uint32),
        ("shared_constant_count", c_uint32),
        ("register_count", c_uint32),
        ("local_bytes", c_uint32),
        ("cluster_size", c_uint32),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        ("parameters", c_char_p),
        ("parameter_bytes", c_uint64),
        ("seed", c_uint64),
        ("patience", c_uint64),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", c_uint32),
        ("dynamic_shared_bytes", c_uint32),
        ("resident_blocks", c_uint32),
        ("failed_at", c_int32),
        ("message", c_char * 2048),
    )


def _build(compiler: list[str]) -> Binary:
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "machine.so")
        command = [
            *compiler,
            *_FLAGS,
            "-shared",
            "-fPIC",
            "-fvisibility=hidden",
            str(_SOURCES / "machine.cpp"),
        ]
        try:
            built = subprocess.run([*command, "-o", str(target)], capture_output=True, text=True)
        except FileNotFoundError:
            raise CompileError(
                f"the simulator needs a C++ compiler, and {compiler[0]} was not found: install g++ or set CXX"
            ) from None
        if built.returncode:
            raise CompileError(f"{compiler[0]} could not build the simulator:\n{built.stderr[-2000:]}")
        return Binary(target.read_bytes(), "machine")


@functools.cache
def machine() -> ctypes.CDLL:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    sources = [file.read_text("utf-8") for file in sorted(_SOURCES.iterdir())]
    key = repr((sources, compiler, _FLAGS, platform.machine(), platform.libc_ver()))
    library = ctypes.CDLL(str(cache.fetch("simulator", key, lambda: _build(compiler))[1]))
    signatures = {
        "flag_names": (c_char_p,),
        "special_register_names": (c_char_p,),
        "find_handler": (c_void_p, c_char_p),
        "allocate": (c_uint64, c_uint64, c_uint32),
        "release": (None, c_uint64),
        "host_pointer": (c_void_p, c_uint64, c_uint64, c_uint32),
        "launch_kernel": (c_bool, POINTER(Kernel), POINTER(Launch), c_uint32),
    }
    for name, (result, *parameters) in signatures.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library
