"""The elementwise operators. An activation that rawkern lacks is a fused function."""

import functools

from onnx.helper import tensor_dtype_to_np_dtype

import rawkern as rk


def _same(names):
    """Those that rawkern has under the same name in lower case."""
    return {name: getattr(rk, name.lower()) for name in names.split()}


def _folded(function):
    return lambda *operands: functools.reduce(function, operands)


@rk.fuse
def divide(a, b):
    """ONNX rounds a quotient of integers towards zero."""
    return (a - rk.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def is_inf(x, *, detect_negative=1, detect_positive=1):
    return rk.isinf(x) & rk.where(rk.signbit(x), bool(detect_negative), bool(detect_positive))


def _elu(x, alpha=1.0):
    return rk.where(x > 0, x, alpha * rk.expm1(x))


def _hard_sigmoid(x, alpha=0.2, beta=0.5):
    return rk.clip(alpha * x + beta, 0, 1)


def _swish(x, alpha=1.0):
    return rk.nn.silu(x) if alpha == 1 else x * rk.nn.sigmoid(alpha * x)


_ACTIVATIONS = {
    "Celu": lambda x, alpha=1.0: alpha * _elu(x / alpha),
    "Elu": _elu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "LeakyRelu": lambda x, alpha=0.01: rk.where(x < 0, alpha * x, x),
    "Mish": lambda x: x * rk.tanh(rk.logaddexp(x, 0)),
    "PRelu": lambda x, slope: rk.where(x < 0, slope * x, x),
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: gamma * _elu(x, alpha),
    "Shrink": lambda x, bias=0.0, lambd=0.5: rk.where(abs(x) > lambd, x - rk.sign(x) * bias, 0),
    "Softplus": lambda x: rk.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "SwiGLU": lambda a, b, alpha=1.0: _swish(a, alpha) * b,
    "Swish": _swish,
    "ThresholdedRelu": lambda x, alpha=1.0: rk.where(x > alpha, x, 0),
}

FAMILIES = {
    "arithmetic": {
        **_same("Abs Add Reciprocal Sign"),
        **{"Sub": rk.subtract, "Mul": rk.multiply, "Div": divide, "Neg": rk.negative},
        "Mod": lambda a, b, fmod=0: rk.fmod(a, b) if fmod else a % b,
        "Pow": lambda a, b: rk.power(a, b).astype(a.dtype, copy=False),
        "Sum": _folded(rk.add),
        "Mean": lambda *operands: _folded(rk.add)(*operands) / len(operands),
    },
    "comparing": {
        **_same("Clip Equal Greater Less Where"),
        **{"GreaterOrEqual": rk.greater_equal, "LessOrEqual": rk.less_equal},
        **{"Max": _folded(rk.maximum), "Min": _folded(rk.minimum)},
    },
    "logic and bits": {
        **{"And": rk.logical_and, "Or": rk.logical_or, "Xor": rk.logical_xor, "Not": rk.logical_not},
        **{"BitwiseAnd": rk.bitwise_and, "BitwiseOr": rk.bitwise_or, "BitwiseXor": rk.bitwise_xor},
        "BitwiseNot": rk.invert,
        "BitShift": lambda x, count, direction: x << count if direction == "LEFT" else x >> count,
    },
    "powers and angles": _same(
        "Sqrt Exp Log Erf Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh Acosh Atanh"
    ),
    "rounding and testing": {**_same("Ceil Floor Round IsNaN"), "IsInf": is_inf},
    "activations": {
        **{"Relu": rk.nn.relu, "Sigmoid": rk.nn.sigmoid},
        "Gelu": lambda x, approximate="none": rk.nn.gelu(x, approximate == "tanh"),
        **{name: rk.fuse(function) for name, function in _ACTIVATIONS.items()},
    },
    "casts": {
        "Cast": lambda x, to, saturate=1: x.astype(tensor_dtype_to_np_dtype(to)),
        "CastLike": lambda x, like, saturate=1: x.astype(like.dtype),
        "BitCast": lambda x, to: x.view(tensor_dtype_to_np_dtype(to)),
    },
}
