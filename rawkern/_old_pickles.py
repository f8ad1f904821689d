"""Keeps loading the pickles of functions that name a private module which has since moved.

Each such module gets a stand-in that looks the name up in the public API. Pickles that are written
today name public modules only, so these tables never grow.
"""

import functools
import pkgutil
import sys
from types import ModuleType
from typing import Any

# The old modules, by the public module that has their names now.
_MOVED = {
    "rawkern": (
        "_api.chunks _api.complex_parts _api.concatenation _api.copying _api.creation _api.einsum "
        "_api.elementwise _api.exchange _api.fused _api.gathers _api.indexing _api.inspection _api.jit "
        "_api.matmul _api.methods _api.numpy_dispatch _api.products _api.rearranging _api.reductions "
        "_api.scans _api.searching _api.sets _api.sorting _api.statistics _api.transfer _api.user_kernel "
        "_api.views _ir _ir.trace _runtime.lanes"
    ),
    "rawkern.nn": "_api.activations _api.attention _api.conv _api.layers _api.softmax",
    "rawkern.random": "_api.random",
    "rawkern.distributed": "_api.collectives",
}
# The names that are public under another spelling or in another module.
_RENAMED = {
    "linear": "rawkern.nn:linear",
    "norm": "rawkern.linalg:norm",
    "add_at": "rawkern:add.at",
    "_along_first_axis": f"{__name__}:_along_first_axis",
    **{name: f"rawkern:Array.{name}" for name in ("item", "record_stream", "to_device", "view")},
    **{
        name: f"rawkern:Array.{method}"
        for name, method in {
            "_array_function": "__array_function__",
            "_array_ufunc": "__array_ufunc__",
            "_astype": "astype",
            "_conjugate": "conjugate",
            "_sort_in_place": "sort",
            "_to_bool": "__bool__",
            "_to_index": "__index__",
            "array_namespace": "__array_namespace__",
            "dlpack_device": "__dlpack_device__",
            "getitem": "__getitem__",
            "setitem": "__setitem__",
            "to_dlpack": "__dlpack__",
            "to_repr": "__repr__",
            "to_str": "__str__",
        }.items()
    },
    "NamespaceInfo": "rawkern:__array_namespace_info__",
}


def _along_first_axis(function: Any, x: Any, axis: Any = 0, **keywords: Any) -> Any:
    """A ufunc's `reduce` or `accumulate` was pickled as this, with `function` bound."""
    return function(x, axis, **keywords)


def _look_up(public: str, name: str) -> Any:
    if name.startswith("__"):  # tools that go through all modules ask for `__file__` and the like
        raise AttributeError(name)
    return pkgutil.resolve_name(_RENAMED.get(name, f"{public}:{name}"))


for _public, _modules in _MOVED.items():
    for _name in _modules.split():
        _stand_in = sys.modules[f"rawkern.{_name}"] = ModuleType(f"rawkern.{_name}")
        vars(_stand_in)["__getattr__"] = functools.partial(_look_up, _public)
