"""Launching `row_program`, which holds a row in registers while reductions and maps alternate."""

import math
from collections.abc import Sequence

from rawkern._core.device import DeviceInfo
from rawkern._core.plan import Scalar, View, Word
from rawkern._core.sizes import gcd
from rawkern._core.spec import VECTOR_BYTES, Shape
from rawkern._plan.builder import PlanBuilder, cdiv, int32, writes
from rawkern._plan.elementwise.maps import Positions, pointers_to
from rawkern._plan.layout import axes_of, index_dtype, memory_order, merge, offset_calculator, vector_width
from rawkern._plan.reduce.launch import state_graphs
from rawkern._plan.reduce.reducers import Reducer
from rawkern._plan.threads_per_row import row_layout
from rawkern._scalar.graph import Graph

LANE_ELEMENTS = 32  # the most of a row in one lane, as each may take a register between passes
LANE_REGISTERS = 64  # the most for what it loads of them
PACKED_REGISTERS = 32  # of a lane in a cluster, which needs more bytes in flight to hide its waits
OTHER_REGISTERS = 32  # what a thread needs besides


class Rows:
    """How the rows of `shape` along `axes` would be held. `obstacle` says why they cannot be, if so.

    Inputs and outputs have that shape. The first `held` inputs feed the reductions. An output that does not
    move along the rows has one result for each.
    """

    def __init__(
        self,
        device: DeviceInfo,
        inputs: Sequence[View | Positions],
        held: int,
        outputs: Sequence[View],
        shape: Shape,
        axes: Shape,
    ) -> None:
        self._inputs, self._held, self.obstacle = inputs, held, ""
        operands = [*inputs, *outputs]
        self._views = {k: view for k, view in enumerate(operands) if isinstance(view, View)}
        strides = [it.strides for it in operands]
        order = memory_order(shape, [view.strides for view in self._views.values()])[::-1]
        self._along, *others = merge(
            axes_of(shape, strides, (it for it in order if it in axes)), len(strides)
        )
        self._rows = merge(axes_of(shape, strides, (it for it in order if it not in axes)), len(strides))
        count, steps = self._along
        # The arrays that come from memory and not from the caches.
        large = [
            k for k in self._views if steps[k] and all(it.strides[k] or it.extent == 1 for it in self._rows)
        ]
        across = any(0 < abs(axis.strides[k]) < abs(steps[k]) for axis in self._rows for k in large)
        if (
            others
            or across
            or any(isinstance(it, Positions) and steps[k] != 1 for k, it in enumerate(inputs))
        ):
            self.obstacle = "the reduced axes are not the fastest in memory"
            return
        widest = max((self._views[k].dtype.itemsize for k in large), default=4)
        self._width = gcd(VECTOR_BYTES // widest, count, *(self._own_width(k) for k in large))
        loaded = sum(self._views[k].dtype.itemsize for k in range(held) if k in self._views and steps[k])
        self._registers = cdiv(self._width * max(loaded, 1), 4) * (2 if self._width * widest <= 4 else 1)
        budget = min(max(LANE_ELEMENTS // self._width, 1) * self._registers, LANE_REGISTERS)
        self._layout = row_layout(device, count // self._width, self._registers, budget)
        is_long = self._layout is None or self._layout.cluster > 1
        self._repack = is_long and budget < PACKED_REGISTERS and self._width * widest == VECTOR_BYTES
        if self._repack:
            self._layout = row_layout(device, count // self._width, self._registers, PACKED_REGISTERS)
        if self._layout is None or self._registers > budget:
            self.obstacle = f"a row of {count} elements does not fit in registers"

    def _own_width(self, k: int) -> int:
        if self._along.strides[k] != 1:
            return 1
        return vector_width(self._views[k], (axis.strides[k] for axis in self._rows))

    def _access(self, k: int) -> str:
        if k not in self._views:
            return "i"
        if self._along.strides[k] == 1:
            whole = min(self._width, VECTOR_BYTES // self._views[k].dtype.itemsize)
            return "v" if self._own_width(k) >= whole else "g"
        return "g" if self._along.strides[k] else "b"

    def launch(
        self,
        plan: PlanBuilder,
        reducers: Sequence[Reducer],
        lifts: Sequence[Graph],
        finish: Graph,
        outputs: Sequence[View],
        words: Sequence[int],
    ) -> None:
        """Launch `row_program`, with one pass for each reducer.

        A lift, and at last `finish`, takes the inputs and then the states of all the passes before it.
        """
        layout, count, inputs = self._layout, self._along.extent, len(self._inputs)
        assert layout is not None
        rows = math.prod(axis.extent for axis in self._rows)
        index = index_dtype(self._views.values(), rows, count)
        access = "".join(map(self._access, range(inputs + len(outputs))))
        graphs = [state_graphs(reducer, in_order=True) for reducer in reducers]
        sources = pointers_to(self._inputs, outputs[0])
        widened = self._width * cdiv(max(dtype.itemsize for dtype in lifts[0].inputs), 4)
        needed = layout.vectors * max(self._registers, 0 if self._repack else widened) + OTHER_REGISTERS
        plan.launch(
            "row_program",
            {
                **{name: tuple(each[name] for each in graphs) for name in graphs[0]},
                "lift": tuple(lifts),
                "finish": finish,
                "Index": index,
                "RANK": len(self._rows),
                "Inputs": tuple(source.view.dtype for source in sources),
                "Outputs": tuple(view.dtype for view in outputs),
                "THREADS": layout.threads,
                "BLOCKS": max(layout.blocks_per_sm(needed), 1),
                "LANES": layout.lanes,
                "CLUSTER": layout.cluster,
                "VECTORS": layout.vectors,
                "WIDTH": self._width,
                "REPACK": self._repack,
                "HELD": access[: self._held].ljust(inputs, "-"),
                "LOADS": access[self._held : inputs].rjust(inputs, "-"),
                "STORES": access[inputs:].replace("b", "-"),
                "ROW_STORES": "".join("g" if letter == "b" else "-" for letter in access[inputs:]),
            },
            {
                "inputs": sources,
                "outputs": [writes(view) for view in outputs],
                "scalars": [Word(word) for word in words],
                "offset_calc": offset_calculator(self._rows, index),
                "along": [Scalar(step, index) for step in self._along.strides],
                "rows": Scalar(rows, index),
                "count": int32(count),
            },
            grid=layout.grid(rows),
            threads=layout.threads,
            work=rows * count,
        )
