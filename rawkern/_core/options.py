"""Options, set for the process or scoped to a thread or task."""

import contextlib
import functools
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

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
def options(**changes: Any) -> Iterator[None]:
    """Set `backend`, `precision` or `reduced_precision_reduction` for the current thread or task."""
    overrides = current_scope.get().overrides | _check(changes)
    token = current_scope.set(_scopes.setdefault(frozenset(overrides.items()), _Scope(overrides)))
    try:
        yield
    finally:
        current_scope.reset(token)


def set_options(**changes: Any) -> None:
    """Set options for the whole process. A surrounding `with rk.options(...)` still wins."""
    _process.update(_check(changes))
    for scope in list(_scopes.values()):
        scope.refresh()


def get_options() -> dict[str, Any]:
    """The options in force here."""
    return dict(vars(current_options()))
