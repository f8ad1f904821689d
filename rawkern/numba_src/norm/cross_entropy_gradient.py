"""y = (softmax(x) - onehot(label)) * weight along each row: cross-entropy's gradient. The loss comes with it.

Algorithm: softmax in registers, in a block or across a cluster.

x is read once and y written once. A thread stores only where it has loaded, so y may be x itself. The label
`ignored` gives zeros, and any other that is no class gives NaN.
"""

from typing import Any, NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    cluster_dims,
    int32,
    int64,
    named_registers,
    read,
    uint64,
)
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.norm.held_softmax import IGNORED, NO_CLASS, make_held_softmax


class Sources(NamedTuple):
    """Where a row's label and weight lie."""

    label: int
    weight: int


def build(
    *,
    Label: Type,
    LABEL_RANK: int,
    BLOCKS: int,
    CLUSTER: int,
    THREADS: int,
    LANES: int,
    Index: Type,
    **rest: Any,
) -> Kernel:
    held_softmax = make_held_softmax(
        CLUSTER=CLUSTER, COLUMNS=False, LABELLED=True, THREADS=THREADS, LANES=LANES, Index=Index, **rest
    )
    locate = make_locate(Index, LABEL_RANK, len(Sources._fields))

    @cuda.jit(launch_bounds=(THREADS, BLOCKS))
    def cross_entropy_gradient(
        x: Pointer,
        y: Pointer,
        offset_calc: Group,
        rows: int,
        count: int,
        stride_x: int,
        stride_y: int,
        labels: Pointer,
        weights: Pointer,
        losses: Pointer,
        label_calc: Group,
        ignored: int,
    ) -> None:
        cluster_dims(CLUSTER)
        row = Index(cuda.blockIdx.x // CLUSTER * (THREADS // LANES) + cuda.threadIdx.x // LANES)
        row, sources = min(row, Index(rows - 1)), named_registers(Index, Sources)
        locate(row, label_calc, sources)
        label = int64(read(labels, sources.label))
        place = int32(IGNORED if label == ignored else label if uint64(label) < uint64(count) else NO_CLASS)
        labelled = place, read(weights, sources.weight), advance(losses, row)
        held_softmax(x, y, offset_calc, rows, count, stride_x, stride_y, labelled)

    return cross_entropy_gradient
