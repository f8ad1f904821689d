"""A large rechunk goes from peer to peer, through code that takes only NumPy arrays. It computes nothing."""

from typing import Any

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task
from distributed.shuffle._rechunk import P2PRechunkLayer, rechunk_transfer, rechunk_unpack

from rawkern._api.interop.transfer import asnumpy
from rawkern._api.numpy.creation import asarray
from rawkern._dask.chunks import is_ours


def by_way_of_the_host(graph: HighLevelGraph) -> HighLevelGraph:
    """`graph`, with our chunks downloaded before each such rechunk and uploaded after it."""
    layers = dict(graph.layers)
    for name, layer in graph.layers.items():
        if isinstance(layer, P2PRechunkLayer) and is_ours(layer):
            tasks = {key: _converting(node) for key, node in layer.items()}
            layers[name] = MaterializedLayer(tasks, layer.annotations, layer.collection_annotations)
    return HighLevelGraph(layers, graph.dependencies)


def _converting(node: Any) -> Any:
    function = getattr(node, "func", None)
    if function is rechunk_transfer:
        return Task(node.key, function, Task(None, asnumpy, node.args[0]), *node.args[1:])
    return Task(node.key, asarray, node) if function is rechunk_unpack else node
