"""Text that changes whenever the code that Numba would make of a function may."""

import enum
import hashlib
import sys
import uuid
from types import CodeType, ModuleType
from typing import Any

import numpy as np

# What these hold changes only with their versions.
_LIBRARIES = {"numba", "numpy", "ml_dtypes", *sys.stdlib_module_names}


def _is_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that some code looks up."""
    inner = (name for it in code.co_consts if isinstance(it, CodeType) for name in names_in(it))
    return tuple(dict.fromkeys((*code.co_names, *inner)))


class Fingerprint:
    """A digest of a `@cuda.jit` function and the globals, closures and device functions that it reaches.

    Anything that it cannot see into, such as an intrinsic, makes it unique, so that no cache entry matches.
    """

    def __init__(self, kernel: Any) -> None:
        self.functions: list[Any] = []  # the kernel, then its device functions
        text = repr((sys.version, np.__version__, self._of(kernel, ())))
        self.digest = hashlib.sha256(text.encode()).hexdigest()

    def _of(self, value: Any, names: tuple[str, ...], within: tuple[ModuleType, ...] = ()) -> Any:
        """Reduce a value to plain data for the digest.

        `names` are those that code may look up in a module.
        """
        kind = type(value)
        if isinstance(value, np.ndarray | np.generic):
            layout = (value.dtype, value.shape, value.strides)
            return kind, layout, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, enum.Enum):
            return kind, value.name, self._of(value.value, names)
        if isinstance(value, enum.EnumType):
            return self._of([*dict[str, Any](value.__members__).items()], names)
        if (
            isinstance(value, int | float | complex | str | bytes | slice | np.dtype)
            or value is None
            or value is ...
        ):
            return kind, value
        if isinstance(value, tuple | list | frozenset):
            items = sorted(value, key=repr) if isinstance(value, frozenset) else value
            return kind, getattr(value, "_fields", ()), [self._of(item, names, within) for item in items]
        if isinstance(value, CodeType):
            counts = (value.co_argcount, value.co_kwonlyargcount, value.co_flags)
            used = (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars)
            return value.co_code, counts, used, self._of(value.co_consts, names)
        if isinstance(value, ModuleType):
            if _is_library(value.__name__) or value in within:
                return value.__name__
            found = [name for name in names if hasattr(value, name)]
            return [(name, self._of(getattr(value, name), names, (*within, value))) for name in found]
        if hasattr(value, "py_func") and hasattr(value, "targetoptions"):
            return self._of_function(value)
        if kind.__module__.startswith("numba") and hasattr(value, "is_precise"):  # one of Numba's types
            return str(value)
        if _is_library(getattr(value, "__module__", None)) and hasattr(value, "__name__"):
            return value.__module__, getattr(value, "__qualname__", value.__name__)
        return value.__name__ if isinstance(value, np.ufunc) else uuid.uuid4()

    def _of_function(self, jitted: Any) -> Any:
        if jitted in self.functions:
            return self.functions.index(jitted)
        self.functions.append(jitted)
        function = jitted.py_func
        names = names_in(function.__code__)
        outside = [(name, function.__globals__[name]) for name in names if name in function.__globals__]
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        declared = [] if jitted._can_compile else list(jitted.signatures)
        options = sorted(jitted.targetoptions.items())
        return self._of((function.__code__, function.__defaults__, outside, cells, options, declared), names)
