"""The gradients of elementwise functions. At ties and kinks they are PyTorch's."""

import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rawkern._api.gradients.rules import (
    RESULT,
    Step,
    apply,
    conj,
    expansion,
    no_gradient,
    rule,
    spec_of,
    wide,
)
from rawkern._api.numpy import special
from rawkern._api.numpy.elementwise import erfc
from rawkern._array import Array
from rawkern._core.dtypes import HALVES
from rawkern._core.spec import array_spec
from rawkern._ops import elementwise as ops
from rawkern._ops.elementwise import FILL, SPECIAL, UFUNCS
from rawkern._ops.op import Op
from rawkern._scalar import functions

where: Any = np.where
_NAMES = {"a": 0, "b": 1, "c": 2, "y": RESULT}
_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)

# A product in which 0 beats NaN and infinity. It stops a branch that was not taken from spoiling a gradient.
_GATED = Op("gated", formula=lambda g, p: functions.where((g == 0) | (p == 0), 0, g * p))
_FAST_SIGMOID = Op("sigmoid", formula=functions.fast_sigmoid)


def _sigmoid(x: Any) -> Any:
    return apply(ops.SIGMOID, (x,))


def _density(x: Any) -> Any:
    return np.exp(x * x * -0.5) / _ROOT_TAU


def _share(is_beaten: Any, a: Any, b: Any) -> Any:
    return where(a == b, 0.5, ~is_beaten)


def _power_by_base(a: Any, b: Any) -> Any:
    if isinstance(b, Array):
        return b * a ** where((b == 0) & ~np.isfinite(1 / a), 1, b - 1)
    return b * a ** (b - 1) if b != 0 else 0


def _power_by_exponent(a: Any, b: Any, y: Any) -> Any:
    return where((a == 0) & (b.real >= 0), 0, y * np.log(a))


def _gelu_tanh(a: Any) -> Any:
    """In the working precision, as a half type would round the constants."""
    sigmoid, a, linear = _FAST_SIGMOID if a.dtype in HALVES else ops.SIGMOID, wide(a), math.sqrt(8 / math.pi)
    square, cubic = a * a, 0.044715 * linear
    gate = apply(sigmoid, (a * (square * cubic + linear),))
    return gate + apply(_GATED, (gate - gate * gate, a * (square * (3 * cubic) + linear)))


def _trigamma(a: Any) -> Any:
    """Ten steps of its recurrence, and then its asymptotic series. Reflection gives it below one half."""
    x = where(a < 0.5, 1 - a, a)
    r = 1 / (x + 10)
    series: Any = 0
    for bernoulli in (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = (series + bernoulli) * r * r
    total = sum((1 / (x + k) ** 2 for k in range(10)), r * (1 + r / 2 + series))
    return where(
        a < 0.5, (math.pi / np.sin(math.pi * where(a < 0.5, a - np.rint(a), 0.5))) ** 2 - total, total
    )


def _gamma_density(a: Any, b: Any) -> Any:
    return np.exp(special.xlogy(a - 1, b) - b - special.gammaln(a))


def _beta_density(a: Any, b: Any, c: Any) -> Any:
    return np.exp(special.xlogy(a - 1, c) + special.xlog1py(b - 1, -c) - special.betaln(a, b))


def _f_density(a: Any, b: Any, c: Any) -> Any:
    return _beta_density(a / 2, b / 2, a * c / (a * c + b)) * a * b / (a * c + b) ** 2


def _t_density(a: Any, b: Any) -> Any:
    return np.exp(-(a + 1) / 2 * np.log1p(b * b / a) - special.betaln(a / 2, 0.5)) / np.sqrt(a)


def _over(a: Any, limit: float, numerator: Any) -> Any:
    """`numerator / a`, which has this limit where `a` is 0."""
    return where(a == 0, limit, numerator / where(a == 0, 1, a))


# For each operand, the result's derivative by it: a number, None where there is no formula, or a function.
# That names what it reads: the operands are a, b and c, and the result is y.
_DERIVATIVES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "round", "gammasgn"), (0,)),
    **dict.fromkeys(("positive", "astype", "copy", "element", "fill"), (1,)),
    **dict.fromkeys(("power", "float_power"), (_power_by_base, _power_by_exponent)),
    "add": (1, 1),
    "subtract": (1, -1),
    "negative": (-1,),
    "multiply": (lambda b: b, lambda a: a),
    "gated": (lambda b: b, lambda a: a),
    "divide": (lambda b: 1 / b, lambda b, y: -y / b),
    "reciprocal": (lambda y: -y * y,),
    "square": (lambda a: 2 * a,),
    "sqrt": (lambda y: 0.5 / y,),
    "cbrt": (lambda y: 1 / (3 * y * y),),
    "exp": (lambda y: y,),
    "exp2": (lambda y: y * math.log(2),),
    "expm1": (lambda a: np.exp(a),),
    "log": (lambda a: 1 / a,),
    "log2": (lambda a: math.log2(math.e) / a,),
    "log10": (lambda a: math.log10(math.e) / a,),
    "log1p": (lambda a: 1 / (1 + a),),
    "logaddexp": (lambda a, b: _sigmoid(a - b), lambda a, b: _sigmoid(b - a)),
    "logaddexp2": (lambda a, b: 1 / (1 + np.exp2(b - a)), lambda a, b: 1 / (1 + np.exp2(a - b))),
    "sin": (lambda a: np.cos(a),),
    "cos": (lambda a: -np.sin(a),),
    "tan": (lambda y: 1 + y * y,),
    "arcsin": (lambda a: 1 / np.sqrt((1 - a) * (1 + a)),),
    "arccos": (lambda a: -1 / np.sqrt((1 - a) * (1 + a)),),
    "arctan": (lambda a: 1 / (1 + a * a),),
    "sinh": (lambda a: np.cosh(a),),
    "cosh": (lambda a: np.sinh(a),),
    "tanh": (lambda y: 1 - y * y,),
    "arcsinh": (lambda y: 1 / np.cosh(y),),
    "arccosh": (lambda a: 1 / (np.sqrt(a - 1) * np.sqrt(a + 1)),),
    "arctanh": (lambda a: 1 / ((1 - a) * (1 + a)),),
    "arctan2": (
        lambda a, b: _over(np.hypot(a, b), 0, _over(np.hypot(a, b), 0, b)),
        lambda a, b: _over(np.hypot(a, b), 0, _over(np.hypot(a, b), 0, -a)),
    ),
    "hypot": (lambda a, y: _over(y, 0, a), lambda b, y: _over(y, 0, b)),
    "deg2rad": (math.pi / 180,),
    "rad2deg": (180 / math.pi,),
    "fabs": (lambda a: np.sign(a),),
    "copysign": (lambda a, y: np.sign(a) * np.sign(y), 0),
    "nextafter": (1, 0),
    "heaviside": (0, lambda a: a == 0),
    "floor_divide": (0, 0),
    "fmod": (1, lambda a, b, y: np.rint((y - a) / b)),
    "remainder": (1, lambda a, b: -(a // b)),
    "maximum": (lambda a, b: _share(a < b, a, b), lambda a, b: _share(b < a, a, b)),
    "minimum": (lambda a, b: _share(a > b, a, b), lambda a, b: _share(b > a, a, b)),
    "fmax": (lambda a, b: (a >= b) | (b != b), lambda a, b: ~((a >= b) | (b != b))),
    "fmin": (lambda a, b: (a <= b) | (b != b), lambda a, b: ~((a <= b) | (b != b))),
    "nan_where_nan": (0, lambda a: a == a),
    "relu": (lambda y: y > 0,),
    "sigmoid": (lambda y: y * (1 - y),),
    "silu": (lambda a: _sigmoid(a) * (1 + a * _sigmoid(-a)),),
    "gelu": (lambda a: 0.5 * erfc(a * -math.sqrt(0.5)) + a * _density(a),),
    "gelu_tanh": (_gelu_tanh,),
    "erf": (lambda a: np.exp(-a * a) * (2 / _ROOT_PI),),
    "erfc": (lambda a: np.exp(-a * a) * (-2 / _ROOT_PI),),
    "erfcx": (lambda a, y: 2 * a * y - 2 / _ROOT_PI,),
    "erfinv": (lambda y: np.exp(y * y) * (_ROOT_PI / 2),),
    "erfcinv": (lambda y: np.exp(y * y) * (-_ROOT_PI / 2),),
    "ndtr": (lambda a: _density(a),),
    "log_ndtr": (lambda a: (2 / _ROOT_TAU) / special.erfcx(a * -math.sqrt(0.5)),),
    "ndtri": (lambda y: 1 / _density(y),),
    "logit": (lambda a: 1 / (a * (1 - a)),),
    "log_expit": (lambda a: _sigmoid(-a),),
    "entr": (lambda a: -1 - np.log(a),),
    "xlogy": (lambda a, b: where((a == 0) & (b <= 0), 0, np.log(b)), lambda a, b: a / b),
    "xlog1py": (lambda a, b: where((a == 0) & (b <= -1), 0, np.log1p(b)), lambda a, b: a / (1 + b)),
    "rel_entr": (lambda a, b: np.log(a / b) + 1, lambda a, b: -a / b),
    "kl_div": (lambda a, b: np.log(a / b), lambda a, b: 1 - a / b),
    "gamma": (lambda a, y: y * special.psi(a),),
    "gammaln": (lambda a: special.psi(a),),
    "rgamma": (lambda a, y: -y * special.psi(a),),
    "psi": (_trigamma,),
    "betaln": (
        lambda a, b: special.psi(a) - special.psi(a + b),
        lambda a, b: special.psi(b) - special.psi(a + b),
    ),
    "beta": (
        lambda a, b, y: y * (special.psi(a) - special.psi(a + b)),
        lambda a, b, y: y * (special.psi(b) - special.psi(a + b)),
    ),
    "binom": (
        lambda a, b, y: y * (special.psi(a + 1) - special.psi(a - b + 1)),
        lambda a, b, y: y * (special.psi(a - b + 1) - special.psi(b + 1)),
    ),
    "gammainc": (None, _gamma_density),
    "gammaincc": (None, lambda a, b: -_gamma_density(a, b)),
    "chdtr": (None, lambda a, b: _gamma_density(a / 2, b / 2) / 2),
    "chdtrc": (None, lambda a, b: _gamma_density(a / 2, b / 2) / -2),
    "betainc": (None, None, _beta_density),
    "betaincc": (None, None, lambda a, b, c: -_beta_density(a, b, c)),
    "fdtr": (None, None, _f_density),
    "fdtrc": (None, None, lambda a, b, c: -_f_density(a, b, c)),
    "stdtr": (None, _t_density),
    "stdtrit": (None, lambda a, y: 1 / _t_density(a, y)),
    "j0": (lambda a: -special.j1(a),),
    "y0": (lambda a: -special.y1(a),),
    "j1": (lambda a, y: special.j0(a) - _over(a, 0.5, y),),
    "y1": (lambda a, y: special.y0(a) - y / a,),
    "i0": (lambda a: special.i1(a),),
    "k0": (lambda a: -special.k1(a),),
    "i1": (lambda a, y: apply(SPECIAL["i0"], (a,)) - _over(a, 0.5, y),),
    "k1": (lambda a, y: -special.k0(a) - y / a,),
    "i0e": (lambda a, y: special.i1e(a) - np.sign(a) * y,),
    "k0e": (lambda a, y: y - special.k1e(a),),
    "i1e": (lambda a, y: special.i0e(a) - _over(a, 0.5, y) - np.sign(a) * y,),
    "k1e": (lambda a, y: y - special.k0e(a) - y / a,),
}
# Their derivative is 0 for an operand that was not chosen, whatever the gradient of the result is.
_CHOOSING = ("maximum", "minimum", "fmax", "fmin", "relu", "heaviside", "nan_where_nan", "gated")


def _as_result(x: Any, y: Any) -> Any:
    """An operand as an array, in the precision that the op computed in."""
    if not isinstance(x, Array):
        return apply(FILL, (x,), array_spec((), y.dtype, device=spec_of(y).device))
    return x.astype(y.dtype, copy=False)


def _add_rule(op: Op, derivatives: Sequence[Any]) -> None:
    reads = [
        [_NAMES[name] for name in inspect.signature(it).parameters] if callable(it) else []
        for it in derivatives
    ]

    def needed(wanted: Sequence[bool]) -> Iterator[int]:
        for at in (at for at, is_wanted in enumerate(wanted) if is_wanted):
            if derivatives[at] is None:
                raise no_gradient(f"argument {at + 1} of {op.name}")
            yield from reads[at]

    def by_operand(step: Step, g: Any, at: int) -> Any:
        slope = derivatives[at]
        if not callable(slope):
            return g if slope == 1 else g * slope if slope else None
        values = [(*step.operands, step.result)[it] for it in reads[at]]
        keeps_number = slope is _power_by_base and not isinstance(values[1], Array)  # so that it needs no pow
        given = [it if keeps_number and it is values[1] else _as_result(it, step.result) for it in values]
        factor = slope(*given)
        factor = conj(_as_result(factor, step.result))
        return apply(_GATED, (g, factor)) if step.settings[-1] or op.name in _CHOOSING else g * factor

    @rule(op, reads=needed)
    def backward(step: Step, g: Any) -> list[Any]:
        return [by_operand(step, g, at) if it else None for at, it in enumerate(step.wanted)]


for _op in (
    *UFUNCS.values(),
    *SPECIAL.values(),
    _GATED,
    _FAST_SIGMOID,
    *(it for it in vars(ops).values() if type(it) is Op),
):
    if _op.name in _DERIVATIVES:
        _add_rule(_op, _DERIVATIVES[_op.name])


@rule(UFUNCS["conjugate"])
def _conjugate(step: Step, g: Any) -> list[Any]:
    return [conj(g)]


@rule(UFUNCS["absolute"], reads=[0])
def _absolute(step: Step, g: Any) -> list[Any]:
    return [g * np.sign(step.operands[0])]


@rule(UFUNCS["sign"], reads=[0, RESULT])
def _sign(step: Step, g: Any) -> list[Any]:
    z, y = step.operands[0], step.result
    return [_over(2 * abs(z), 0, g - conj(g) * y * y) if z.dtype.kind == "c" else None]


@rule(UFUNCS["ldexp"], reads=[1])
def _ldexp(step: Step, g: Any) -> list[Any]:
    return [np.ldexp(g, step.operands[1])]


@rule(UFUNCS["frexp"], reads=[RESULT])
def _frexp(step: Step, gs: Any) -> list[Any]:
    return [np.ldexp(gs[0], -step.result[1])]


@rule(UFUNCS["modf"])
def _modf(step: Step, gs: Any) -> list[Any]:
    return [gs[0]]


@expansion(UFUNCS["divmod"])
def _divmod(a: Any, b: Any, dtype: Any) -> tuple[Any, ...]:
    return tuple(apply(UFUNCS[name], (a, b), dtype) for name in ("floor_divide", "remainder"))


@rule(ops.COMPLEX)
def _complex(step: Step, g: Any) -> list[Any]:
    return [g.real, g.imag]


@rule(ops.WHERE, reads=[0])
def _where(step: Step, g: Any) -> list[Any]:
    condition = step.operands[0]
    return [None, where(condition, g, 0), where(condition, 0, g)]


@rule(ops.CLIP, reads=range(3))
def _clip(step: Step, g: Any) -> list[Any]:
    given = zip((*step.operands, None, None), (None, -math.inf, math.inf), strict=False)
    x, low, high = (_as_result(default if it is None else it, step.result) for it, default in given)
    chosen = (x >= low) & (x <= high), (x < low) & (low <= high), (x > high) | (high < low)
    return [where(it, g, 0) for it in chosen]
