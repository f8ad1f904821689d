"""The table of scalar primitives: all that a back end must know how to spell."""

from typing import Literal, NamedTuple


class Primitive(NamedTuple):
    """A scalar operation, as each language spells it.

    In a spelling, {0}, {1} and {2} are the operands, and {f} is libm's suffix for float32.
    """

    result: Literal["same", "bool"]  # "same" is the type of the last operand
    c: str
    python: str


def _operator(symbol: str, result: Literal["same", "bool"] = "same") -> Primitive:
    return Primitive(result, f"{{0}} {symbol} {{1}}", f"{{0}} {symbol} {{1}}")


def _helper(name: str, arity: int = 1, package: str = "", namespace: str = "") -> Primitive:
    call = f"{name}({', '.join(f'{{{index}}}' for index in range(arity))})"
    return Primitive("same", namespace + call, package + call)


LIBM_UNARY = (
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("floor", "ceil", "trunc", "rint", "fabs"),
)
LIBM_BINARY = ("atan2", "hypot", "pow", "fmod", "copysign", "nextafter")
# `sinpi` and `cospi` are of π times the operand. Unlike `sin` and `cos`, they need no local memory.
LIBM_SPECIAL = (
    *("erfcx", "erfinv", "erfcinv", "normcdfinv", "tgamma", "lgamma", "sinpi", "cospi"),
    *("j0", "j1", "y0", "y1"),
)
# The float64 functions of `lib/special`, with their numbers of operands.
ITERATIONS = {"log_beta": 2, "choose": 2, "log_incomplete_beta": 5, "student_quantile": 2}
ITERATIONS |= {"bessel_i0": 1, "bessel_i1": 1}  # which branch, and so work out one approximation of two

# Integer arithmetic is unsigned and at least 32 bits wide, where both languages wrap around alike.
PRIMITIVES: dict[str, Primitive] = {
    "add": _operator("+"),
    "subtract": _operator("-"),
    "multiply": _operator("*"),
    "divide": _operator("/"),
    "quotient": Primitive("same", "{0} / {1}", "{0} // {1}"),
    "modulo": _operator("%"),
    "negate": Primitive("same", "-{0}", "-{0}"),
    "and": _operator("&"),
    "or": _operator("|"),
    "xor": _operator("^"),
    "shift_left": _operator("<<"),
    "shift_right": _operator(">>"),
    "less": _operator("<", "bool"),
    "less_equal": _operator("<=", "bool"),
    "equal": _operator("==", "bool"),
    "not_equal": _operator("!=", "bool"),
    "select": Primitive("same", "{0} ? {1} : {2}", "select({0}, {1}, {2})"),
    "convert": Primitive("same", "{0}", "{0}"),  # the printers cast every result to its node's type
    "round_to_float16": _helper("round_to_float16"),
    "round_to_bfloat16": _helper("round_to_bfloat16"),
    "nearest_tf32": Primitive(  # of a float32 that does not overflow; ties go away from zero
        "same",
        "__int_as_float((__float_as_uint({0}) + 4096) & ~8191u)",
        "libdevice.int_as_float(int32((libdevice.float_as_int({0}) + 4096) & -8192))",
    ),
    # Between a float32 and the uint32 of its bits. Their nodes name the result's type, as for "convert".
    "float32_of_bits": Primitive("same", "__uint_as_float({0})", "libdevice.int_as_float(int32({0}))"),
    "bits_of_float32": Primitive("same", "__float_as_uint({0})", "libdevice.float_as_int({0})"),
    "fast_logistic": _helper("fast_logistic"),
    "unsigned_power": _helper("unsigned_power", 2),
    "unsigned_gcd": _helper("unsigned_gcd", 2),
    "popcount": Primitive("same", "__popcll({0})", "libdevice.popcll(int64({0}))"),
    "logb": _helper("logb{f}", 1, "libdevice."),
    "scale": Primitive("same", "ldexp{f}({1}, {0})", "libdevice.ldexp{f}({1}, {0})"),  # {1} times 2 ** {0}
    # Products that never fuse with an add.
    "float32_product": Primitive("same", "__fmul_rn({0}, {1})", "libdevice.fmul_rn({0}, {1})"),
    "float64_product": Primitive("same", "__dmul_rn({0}, {1})", "libdevice.dmul_rn({0}, {1})"),
    "fma": _helper("fma{f}", 3, "libdevice."),
    "rsqrt": _helper("rsqrt{f}", 1, "libdevice."),
    # The hardware's float32 approximations: off by 2**-21 near 1, and between -pi and pi.
    "fast_log": Primitive("same", "__logf({0})", "libdevice.fast_logf({0})"),
    "fast_exp": Primitive("same", "__expf({0})", "libdevice.fast_expf({0})"),
    "fast_sin": Primitive("same", "__sinf({0})", "libdevice.fast_sinf({0})"),
    "fast_cos": Primitive("same", "__cosf({0})", "libdevice.fast_cosf({0})"),
    **{name: _helper(name + "{f}", 1, "libdevice.") for name in LIBM_UNARY},
    **{name: _helper(name + "{f}", 2, "libdevice.") for name in LIBM_BINARY},
    **{name: _helper(name + "{f}", 1, "libdevice.") for name in LIBM_SPECIAL},
    **{name: _helper(name, arity, "special.", "special::") for name, arity in ITERATIONS.items()},
}
