"""Carrying the client's options to the workers, inside each task.

A worker then holds no state: one that joins late or repeats lost work runs the same kernels, and two
clients cannot disturb each other. Dask asks an array for its optimizer in the thread that computes it,
which is where the options are read.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import dask.array as da
from dask._task_spec import convert_legacy_graph
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.tokenize import tokenize
from dask.utils import ensure_dict

from rawkern._core.options import get_options, options
from rawkern._dask.chunks import is_ours
from rawkern._dask.rechunking import by_way_of_the_host


@dataclass(frozen=True)
class _Run:
    """A task under some options. Its inputs arrive in the order of `needs`."""

    task: Any
    needs: tuple[Hashable, ...]
    settings: dict[str, Any]

    def __call__(self, *inputs: Any) -> Any:
        with options(**self.settings):
            return self.task(dict(zip(self.needs, inputs, strict=True)))


@dataclass(frozen=True)
class _Optimizer:
    """Dask's optimizer, after which every task gets the options and a key that depends on them."""

    optimize: Callable[..., Any]
    settings: tuple[tuple[str, Any], ...]

    def __call__(self, graph: Any, keys: Any, **keywords: Any) -> HighLevelGraph:
        graph = by_way_of_the_host(HighLevelGraph.merge(graph))
        graph = HighLevelGraph.merge(self.optimize(graph, keys, **keywords))
        nodes, settings = convert_legacy_graph(ensure_dict(graph)), dict(self.settings)
        names = _new_names(nodes, set(flatten([keys])), tokenize(settings))

        def bound(key: Hashable, node: Any) -> Any:
            needs = tuple(sorted(node.dependencies, key=str))
            if isinstance(node, DataNode) or _is_special(node):
                return node
            if isinstance(node, Alias):
                return Alias(key, names.get(node.target, node.target))
            inputs = (TaskRef(names.get(need, need)) for need in needs)
            return Task(key, _Run(node, needs, settings), *inputs, _data_producer=node.data_producer)

        layers = {}
        for name, layer in graph.layers.items():
            renamed = {names.get(key, key): nodes[key] for key in layer if key in nodes}
            tasks = {key: bound(key, node) for key, node in renamed.items()}
            layers[name] = MaterializedLayer(tasks, layer.annotations, layer.collection_annotations)
        return HighLevelGraph(layers, graph.dependencies)


def _is_special(node: Any) -> bool:
    """The scheduler knows the barrier of a peer-to-peer rechunk by its type and its key."""
    return isinstance(node, Task) and node.block_fusion


def _new_names(nodes: dict[Any, Any], results: set[Any], token: str) -> dict[Hashable, Hashable]:
    """Dask runs a key once for all who ask, so the same work under other options needs another key."""
    kept = set(results)
    for key, node in nodes.items():
        if isinstance(node, DataNode) or _is_special(node):
            kept |= {key, *node.dependencies}
    return {
        key: (f"{key[0]}-{token}", *key[1:]) if isinstance(key, tuple) else f"{key}-{token}"
        for key in nodes.keys() - kept
    }


class _ChooseOptimizer:
    """Takes the place of `dask.array.Array.__dask_optimize__`. A graph with no `rk.Array` is left alone."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __get__(self, array: Any, owner: Any = None) -> Callable[..., Any]:
        optimize = self._original.__get__(array, owner)
        if array is not None and any(map(is_ours, array.dask.layers.values())):
            return _Optimizer(optimize, tuple(get_options().items()))
        return optimize


def register() -> None:
    da.Array.__dask_optimize__ = _ChooseOptimizer(vars(da.Array)["__dask_optimize__"])
