"""All that differs between a block program in CUDA C and in Python.

Each entry has a template for either language. A line that starts with "@" goes ahead of the
kernel, and `{new}` is a fresh name. Any other helper has one name in both twins' `lib`.
"""

SPELLINGS: dict[str, tuple[str, str]] = {
    # The kernel.
    "head": (
        '#include "lib/block.cuh"',
        "from numba import cuda\nfrom numba.cuda import libdevice\n"
        "from numba.cuda.types import int8, int16, uint16\n"
        "from rawkern.numba_src.lib.base import *\nfrom rawkern.numba_src.lib.block import *",
    ),
    "kernel": (
        'extern "C" __global__ void __launch_bounds__({0}) block_program({1}{2} scalars)',
        "def block_program({1}scalars)",
    ),
    "pointer_parameter": ("{0}* {1}, ", "{1}, "),
    "map_parameter": ("const __grid_constant__ TensorMap {0}, ", "{0}, "),
    "map": ("&{0}", "{0}"),
    "maps_by_value": ("", "grid_constant_tensor_maps()"),
    "shared": (
        "extern __shared__ __align__(1024) uint8 memory[]",
        "memory = carve(cuda.shared.array(0, uint8, alignment=1024), 0, uint8)",
    ),
    "builtin": ("int32({0})", "int32(cuda.{0})"),
    "barrier": ("__syncthreads()", "cuda.syncthreads()"),
    "sync_warp": ("__syncwarp()", "cuda.syncwarp(0xFFFFFFFF)"),
    # Statements, and what goes around the inner ones.
    "statement": ("{0};", "{0}"),
    "open": ("{0} {{", "{0}:"),
    "close": ("}}", ""),
    "nothing": ("", "pass"),
    "let": ("const auto {0} = {1}", "{0} = {1}"),
    "registers": ("{1} {0}[{2}]", "{0} = registers({1}, {2})"),
    "each": ("#pragma unroll\nfor (int {0} = 0; {0} < {1}; {0}++)", "for {0} in unrolled({1})"),
    "each_rolled": ("#pragma unroll 1\nfor (int {0} = 0; {0} < {1}; {0}++)", "for {0} in strided(0, {1}, 1)"),
    "while": ("while ({0})", "while {0}"),
    "if": ("if ({0})", "if {0}"),
    "else": ("else", "else"),
    # Values and memory.
    "select": ("({0} ? {1} : {2})", "select({0}, {1}, {2})"),
    "advance": ("({0} + {1})", "advance({0}, {1})"),
    "carve": ("carve<{0}>(memory, {1})", "carve(memory, {1}, {0})"),
    "pack_type": ("Pack<{0}, {1}>", "@{new} = Pack({0}, {1})\n{new}"),
    "load": ("load<{2}>({0}, {1})", "load({0}, {1}, {2})"),
    "store": ("store_whole({0}, {1}, {2})", "store({0}, {1}, {2})"),
    "make_pack": ("make_pack<{0}, {2}>({1})", "make_pack({0}, {1}, {2})"),
    "pack_halves": ("pack_halves<{0}>({1}, {2})", "uint32(pack_halves({0}, {1}, {2}))"),
    "to_bits": ("narrow<{0}>({1})", "to_bits({1})"),
    "from_bits": ("from_bits<{0}>({1})", "from_bits({0}, {1})"),
    "philox_word": ("philox_word<{2}>({0}, {1})", "philox({0}, 0, {1}, 10)[{2}]"),
    # Asynchronous copies and tensor cores.
    "pipeline": ("Pipeline{{uint32({0}), {1}, 1}}", "Pipeline(int32({0}), {1}, 1)"),
    "copy_async": ("copy_async<{0}>({1}, {2}, {3})", "@{new} = make_copy_async({0})\n{new}({1}, {2}, {3})"),
    "copy_wait": ("copy_wait<{0}>()", "copy_wait({0})"),
    "load_matrices": ("load_matrices<{2}>({0}, {1})", "load_matrices({0}, {1}, {2})"),
    "mma": ("mma<{0}>((sum_type<{0}>*){1}, {2}, {3})", "@{new} = make_mma({0})\n{new}({1}, {2}, {3})"),
    "wgmma": (
        "wgmma<{0}, {1}, {2}, {3}>((sum_type<{0}>*){4}, {5}, {6}, {7})",
        "@{new} = make_wgmma({0}, {1}, {2}, {3})\n{new}({4}, {5}, {6}, {7})",
    ),
    "wgmma_rs": (
        "wgmma_rs<{0}, {1}, {3}>({4}, {5}, {6}, {7})",
        "@{new} = make_wgmma_rs({0}, {1}, {3})\n{new}({4}, {5}, {6}, {7})",
    ),
    "wgmma_wait": ("wgmma_wait<{0}>()", "wgmma_wait({0})"),
    "fence_floats": ("fence_operands<{1}>({0})", "fence_operands({0}, {1})"),
    "fence_words": ("fence_operands<{1}>((uint32*){0})", "fence_operand_words({0}, {1})"),
    # An atomic's opcode, its operands' type and letter, its address and its value. A swap has two values.
    "atomic": (
        '@DEVICE {1} {new}(void* at, {1} value) {{ asm volatile("{0} %0, [%1], %0;" : "+{2}"(value) : "l"(at)'
        ' : "memory"); return value; }}\n{new}({3}, {4})',
        '@{new} = ptx("{0} $result, [$at], $value;", returns="{2}", at="l", value="{2}")\n{new}({3}, {4})',
    ),
    "compare_and_swap": (
        '@DEVICE {1} {new}(void* at, {1} old, {1} value) {{ asm volatile("{0} %0, [%1], %0, %2;"'
        ' : "+{2}"(old) : "l"(at), "{2}"(value) : "memory"); return old; }}\n{new}({3}, {4}, {5})',
        '@{new} = ptx("{0} $result, [$at], $old, $value;", returns="{2}", at="l", old="{2}", value="{2}")\n'
        "{new}({3}, {4}, {5})",
    ),
}
