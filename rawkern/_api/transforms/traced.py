"""Gives the arrays inside a fused function the methods of an Array."""

from rawkern._api.numpy.methods import METHODS, REDUCTIONS
from rawkern._scalar.tracer import Tracer

_METHODS = (
    "__getitem__", "__matmul__", "__rmatmul__", "real", "imag", "conj", "conjugate", "diagonal", "trace",
    "T", "mT", "dot", "flatten", "ravel", "reshape", "squeeze", "swapaxes", "transpose",
    "cumsum", "cumprod", "argsort", "take", "repeat", "searchsorted", *REDUCTIONS,
)  # fmt: skip

for _name in _METHODS:
    setattr(Tracer, _name, METHODS[_name])
Tracer.__imatmul__ = lambda self, other: self.updated(self @ other)  # type: ignore[attr-defined]
