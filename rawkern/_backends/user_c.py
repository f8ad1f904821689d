"""Compiles a user's CUDA C, and has the compiler itself describe the kernel's parameters."""

import contextlib
import dataclasses
import re
from dataclasses import dataclass
from typing import NamedTuple

from rawkern._backends.binary import Binary, CompileError, Output
from rawkern._core import dtypes
from rawkern._core.dtypes import DType
from rawkern._core.kernel import Source

# Follows the user's source. The symbol of `signature<...>` spells out one number for each parameter.
_DESCRIBE = """
#line 1 "rk.kernel"
struct __half;
struct __nv_bfloat16;
namespace rawkern_ {
template <class T> constexpr int integer(int first) { return first + (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4); }
template <class T> constexpr int element = __is_enum(T) ? integer<T>(2) : 0;
template <> constexpr int element<bool> = 1;
#define RAWKERN_(T) \\
    template <> constexpr int element<signed T> = integer<T>(2); \\
    template <> constexpr int element<unsigned T> = integer<T>(6);
RAWKERN_(char) RAWKERN_(short) RAWKERN_(int) RAWKERN_(long) RAWKERN_(long long)
template <> constexpr int element<__half> = 10;
template <> constexpr int element<__nv_bfloat16> = 11;
template <> constexpr int element<float> = 12;
template <> constexpr int element<double> = 13;
template <class T> constexpr int pointee = 100 * alignof(T) + element<T>;
template <> constexpr int pointee<void> = 100;
template <class T> constexpr int code = 10 * element<T>;
template <> constexpr int code<char> = 10 * element<signed char>;
template <class T> constexpr int code<T*> = 10 * pointee<T> + 1;
template <class T> constexpr int code<volatile T*> = code<T*>;
template <class T> constexpr int code<const T*> = code<T*> + 1;
template <class T> constexpr int code<const volatile T*> = code<T*> + 1;
template <int...> struct Codes {};
template <class... T> Codes<code<T>...> describe(void (*)(T...));
template <class> __global__ void signature() {}
}
"""  # noqa: E501
_ELEMENTS = (None, dtypes.BOOL, *dtypes.INTEGERS, *dtypes.FLOATS)


@dataclass(frozen=True)
class CSource(Source):
    compiler = "user_c"
    text: str
    name: str  # a C++ expression, such as "ns::scale<float>"


class Parameter(NamedTuple):
    dtype: DType | None  # of the number or of what is pointed to; None for void, char*, and any struct
    is_pointer: bool
    is_const: bool
    align: int


def parameters(binary: Binary) -> list[Parameter]:
    codes = map(int, re.findall(r"Li(\d+)E", binary.lowered[1]))
    return [Parameter(_ELEMENTS[it // 10 % 100], it % 10 > 0, it % 10 > 1, it // 1000) for it in codes]


def source_text(source: CSource, backend: str) -> str:
    return source.text


def cache_key(source: CSource, backend: str) -> str:
    return repr(source)


def compile_kernel(source: CSource, backend: str, arch: int, output: Output) -> Binary:
    from cuda.pathfinder import find_nvidia_header_directory

    from rawkern._backends.cuda_c import compile_source

    # The toolkit's headers and no others, as the cache would not see another change.
    folders = filter(None, map(find_nvidia_header_directory, ("cudart", "cccl")))
    options = ["--no-source-include", *(f"--include-path={folder}" for folder in folders)]
    expressions = [source.name, f"rawkern_::signature<decltype(rawkern_::describe({source.name}))>"]
    with contextlib.suppress(CompileError):
        binary = compile_source(source.text + _DESCRIBE, source.name, arch, output, options, expressions)
        return dataclasses.replace(binary, entry=binary.lowered[0])
    compile_source(source.text, source.name, arch, output, options)  # for the user's own errors alone
    raise CompileError(
        f"{source.name} does not name one __global__ function of the source: "
        "it must not be overloaded, and a template needs its arguments"
    )
