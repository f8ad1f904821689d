"""Options, set for the process or scoped to a thread or task."""

import contextlib
import functools
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Never

_CHOICES: dict[str, tuple[Any, ...]] = {
    "backend": ("cuda", "numba"),
    "precision": ("ieee", "tf32", "tf32x3"),
    "reduced_precision_reduction": (False, True),
}


@dataclass(frozen=True, eq=False)
class Options:
    """One object for each combination of values, so that it hashes fast."""

    backend: str
    precision: str
    reduced_precision_reduction: bool


_options = functools.cache(Options)


def _check(changes: dict[str, Any], source: str = "") -> dict[str, Any]:
    for name, value in changes.items():
        if name not in _CHOICES:
            raise TypeError(f"unknown option {name!r}: the options are {', '.join(_CHOICES)}")
        choices = _CHOICES[name]
        if not isinstance(value, type(choices[0])) or value not in choices:
            raise ValueError(
                f"{source or name} must be one of {', '.join(map(repr, choices))}, not {value!r}"
            )
    return changes


def _given(*values: Any) -> dict[str, Any]:
    return {name: value for name, value in zip(_CHOICES, values, strict=True) if value is not None}


_process = {name: choices[0] for name, choices in _CHOICES.items()}
_process |= _check({"backend": os.environ.get("RAWKERN_BACKEND") or "cuda"}, "RAWKERN_BACKEND")


class _Scope:
    """Overrides of the process's options, with the outcome kept ready for the fast path."""

    def __init__(self, overrides: dict[str, Any]) -> None:
        self.overrides = overrides
        self.refresh()

    def refresh(self) -> None:
        self.options: Options = _options(**(_process | self.overrides))


_scopes = {frozenset[Any](): _Scope({})}
current_scope = ContextVar("rawkern_options", default=_scopes[frozenset()])


def current_options() -> Options:
    return current_scope.get().options


@contextlib.contextmanager
def options(
    *,
    backend: str | None = None,
    precision: str | None = None,
    reduced_precision_reduction: bool | None = None,
    **unknown: Never,
) -> Iterator[None]:
    """Set options inside a `with` block, for the current thread or task. None leaves one as it is.

    Args:
        backend: "cuda" or "numba", the language of the kernels that run.
        precision: "ieee", "tf32" or "tf32x3", how matrix products and convolutions multiply float32.
        reduced_precision_reduction: let a split product of half types keep its partial sums in that type.
        unknown: any other name raises a TypeError that lists these.

    Example:
        >>> with rk.options(precision="tf32"):
        ...     rk.get_options()["precision"]
        'tf32'
    """
    changes = _given(backend, precision, reduced_precision_reduction)
    overrides = current_scope.get().overrides | _check(changes | unknown)
    with in_scope(_scopes.setdefault(frozenset(overrides.items()), _Scope(overrides))):
        yield


@contextlib.contextmanager
def in_scope(scope: _Scope) -> Iterator[None]:
    """Go back, for a while, to the options of a value of `current_scope`."""
    token = current_scope.set(scope)
    try:
        yield
    finally:
        current_scope.reset(token)


def set_options(
    *,
    backend: str | None = None,
    precision: str | None = None,
    reduced_precision_reduction: bool | None = None,
    **unknown: Never,
) -> None:
    """Set options for the whole process. See `rk.options`, which still wins inside its block."""
    _process.update(_check(_given(backend, precision, reduced_precision_reduction) | unknown))
    for scope in list(_scopes.values()):
        scope.refresh()


def get_options() -> dict[str, Any]:
    """Return the options in force here, by name."""
    return dict(vars(current_options()))
