"""What a public module says of a name that it lacks."""

import importlib
from collections.abc import Callable
from typing import NoReturn

USE_ANOTHER = "pass rk.ascupy(x) to run it in CuPy, or rk.asnumpy(x)"
_ELSEWHERE = {"rawkern.dask": "import rawkern.dask first"}


def attribute_hook(module: str, model: str, advice: str = USE_ANOTHER) -> Callable[[str], NoReturn]:
    """Make the `__getattr__` of a `module` that has some of the names of the module `model`."""

    def refuse(name: str) -> NoReturn:
        problem = f"module {module!r} has no attribute {name!r}"
        if hint := _ELSEWHERE.get(f"{module}.{name}"):
            problem += f": {hint}"
        elif not name.startswith("_") and name in _names_of(model):
            problem += f". {model}.{name} is not in rawkern: {advice}"
        raise AttributeError(problem)

    return refuse


def _names_of(model: str) -> list[str]:
    try:
        return dir(importlib.import_module(model))
    except ImportError:
        return []
