"""The types in rawkern's signatures, for annotating your own functions."""

from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, Literal, Protocol, SupportsIndex, TypeAlias

import numpy as np


class DeviceArray(Protocol):
    """An array in GPU memory: an `rk.Array`, or one of CuPy, Numba or PyTorch. A NumPy array is not one."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...


class StreamLike(Protocol):
    """An `rk.Stream`, or a stream of CuPy's."""

    def wait_event(self, event: Any, /) -> None: ...


Real: TypeAlias = int | float | np.integer | np.floating
Scalar: TypeAlias = int | float | complex | np.generic
Operand: TypeAlias = DeviceArray | Scalar | Sequence[Any]
"""What an elementwise function takes."""
ArrayLike: TypeAlias = Operand | np.ndarray
"""An operand, or a NumPy array that gets uploaded."""
DeviceInteger: TypeAlias = DeviceArray | int | np.integer
Mask: TypeAlias = DeviceArray | bool | np.bool_
DTypeLike: TypeAlias = np.dtype | type | str

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
"""One integer or several, such as a shape."""
Axes: TypeAlias = Integers | None
IndexEntry: TypeAlias = SupportsIndex | slice | EllipsisType | DeviceArray | np.ndarray | Sequence[Any] | None
Index: TypeAlias = IndexEntry | tuple[IndexEntry, ...]

Order: TypeAlias = Literal["C", "F"]
OrderOrKeep: TypeAlias = Literal["C", "F", "A", "K"]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
IndexMode: TypeAlias = Literal["raise", "clip", "wrap"]
PadMode: TypeAlias = Literal[
    "constant", "edge", "reflect", "symmetric", "wrap", "linear_ramp", "maximum", "minimum", "mean", "median",
    "empty",
]  # fmt: skip
QuantileMethod: TypeAlias = Literal[
    "linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf", "averaged_inverted_cdf",
    "closest_observation", "interpolated_inverted_cdf", "hazen", "weibull", "median_unbiased",
    "normal_unbiased",
]  # fmt: skip
Side: TypeAlias = Literal["left", "right"]
Combination: TypeAlias = Literal["sum", "prod", "min", "max", "mean"]
Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu"] | Callable[[Any], Any]
# Quoted, as naming `np.random` imports it.
Seed: TypeAlias = "int | np.integer | Sequence[int] | np.random.SeedSequence | None"
