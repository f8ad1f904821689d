"""Launching the kernels that factor a tall panel, whose rows are shared out among blocks."""

from collections.abc import Mapping

from rawkern._core.dtypes import INT32, INT64
from rawkern._core.plan import View
from rawkern._plan.builder import MAX_GRID, Parameter, PlanBuilder, cdiv, struct, writes
from rawkern._plan.elementwise.maps import plan_fill
from rawkern._plan.linalg.blocks import number_constants, writes_parts
from rawkern._plan.linalg.teams import WARP, bits_of

THREADS = 256
MIN_HEIGHT, LONE_HEIGHT = 256, 512  # of a slab, and of a panel that is not worth a barrier between blocks
MIN_WIDTH = 4  # a panel that does not fit on chip at this width stays in global memory
STATIC_BYTES = 8192  # the most shared memory that a kernel declares itself


def batch_grid(blocks: int, batch: int) -> tuple[int, int, int]:
    """A grid with `blocks` along x for each matrix. It may have a few matrices too many."""
    layers = cdiv(batch, MAX_GRID[1])
    return blocks, cdiv(batch, layers), layers


class Slabs:
    """Launches the panels of one batch of matrices, which are at most `width` columns wide."""

    def __init__(self, plan: PlanBuilder, matrices: View) -> None:
        self._plan, (batch, rows, _) = plan, matrices.shape
        self._most = max(plan.device.sm_count // batch, 1) if rows > LONE_HEIGHT else 1  # blocks for a panel
        room = (plan.device.shared_bytes - STATIC_BYTES) // matrices.dtype.itemsize
        fitting = [it for it in (WARP, 16, 8, MIN_WIDTH) if self._height(rows) * (it + 1) <= room]
        self.width, self._room = fitting[0] if fitting else 2 * MIN_WIDTH, room
        posts = 2 * batch * (self._most + 1) if self._most > 1 else 1
        self.posted = writes(plan.allocate((posts,), INT32))
        self._exchange = plan.allocate((posts, self.width), matrices.dtype)
        self._counters = plan.allocate((batch if self._most > 1 else 1,), INT64)
        if self._most > 1:
            plan_fill(plan, self._counters, 0)

    def _height(self, rows: int) -> int:
        return rows if rows <= LONE_HEIGHT else max(cdiv(rows, self._most), MIN_HEIGHT)

    def launch(self, name: str, panel: View, first: int, steps: int, own: Mapping[str, Parameter]) -> None:
        """Factor a panel that starts at row `first` of `steps`. The kernel's `own` arguments come last."""
        (batch, rows, width), (stride, pitch, _) = panel.shape, panel.strides
        height = self._height(rows)
        blocks, on_chip = cdiv(rows, height), height * (width | 1) <= self._room
        threads = WARP if rows * width <= 4 * WARP else THREADS
        sizes = {"rows": rows, "width": width, "height": height, "across_bits": bits_of(width)}
        self._plan.launch(
            name,
            {**number_constants(panel.dtype), "ON_CHIP": on_chip, "THREADS": threads},
            {
                "a": writes_parts(panel),
                "exchange": writes_parts(self._exchange),
                "counters": writes(self._counters),
                "panel": struct(
                    INT64, batch=batch, stride=stride, pitch=pitch, first=first, steps=steps, **sizes
                ),
                **own,
            },
            grid=batch_grid(blocks, batch),
            threads=threads,
            shared_bytes=on_chip * height * (width | 1) * panel.dtype.itemsize,
            work=panel.spec.size * cdiv(width, 8),
            is_cooperative=blocks > 1,
        )
