"""Launching the kernels that factor a tall panel, whose rows are shared out among blocks."""

from collections.abc import Mapping

from rawkern._core.device import WARP
from rawkern._core.dtypes import INT64
from rawkern._core.plan import View
from rawkern._plan.builder import MAX_GRID, Parameter, PlanBuilder, cdiv, next_power_of_two, struct, writes
from rawkern._plan.elementwise.maps import plan_fill
from rawkern._plan.linalg.blocks import number_constants, writes_parts
from rawkern._plan.linalg.teams import bits_of

THREADS = 256
WIDTHS = (WARP, 16, 8, 4)  # a panel that does not fit on chip at any of them stays in global memory
LONE_HEIGHT = 512  # a panel of so few rows is not worth a wait between blocks
FEW_BLOCKS = 16  # slabs grow so that a panel takes no more blocks than this,
MIN_HEIGHT, MAX_HEIGHT = 256, 1024  # within these rows, unless the card has too few SMs
HELD_BYTES, MAX_HELD_ROWS = 512, 8  # in the registers of one thread
BID_BYTES = 16  # that a block may post besides a row
STATIC_BYTES = 9216  # the most shared memory that a kernel declares itself


def batch_grid(blocks: int, batch: int) -> tuple[int, int, int]:
    """A grid with `blocks` along x for each matrix. It may have a few matrices too many."""
    layers = cdiv(batch, MAX_GRID[1])
    return blocks, cdiv(batch, layers), layers


class Slabs:
    """Launches the panels of one batch of matrices, which are at most `width` columns wide.

    `in_registers` says that the kernel holds its rows there too, if the panels are `on_chip`.
    """

    def __init__(self, plan: PlanBuilder, matrices: View, *, in_registers: bool = False) -> None:
        self._plan, self._in_registers, self._itemsize = plan, in_registers, matrices.dtype.itemsize
        batch, rows, _ = matrices.shape
        self._most = max(plan.device.sm_count // batch, 1)  # blocks for a panel
        fitting = [it for it in WIDTHS if cdiv(rows, self._most) <= self._room(it)]
        self.on_chip, self.width = bool(fitting), fitting[0] if fitting else WIDTHS[-2]
        is_shared = self._height(rows) < rows
        # Two turns of words, each of which carries 4 bytes.
        self._posts = plan.allocate(
            (is_shared * batch * self._posted_bytes(self._most, self.width) // 2 + 1,), INT64
        )
        if is_shared:
            plan_fill(plan, self._posts, 0)

    def _posted_bytes(self, blocks: int, width: int) -> int:
        return (blocks + 1) * (width * self._itemsize + BID_BYTES)

    def _held_rows(self, width: int) -> int:
        return min(HELD_BYTES // (width * self._itemsize), MAX_HELD_ROWS)

    def _room(self, width: int) -> int:
        """The most rows that a block can have on chip."""
        free = self._plan.device.shared_bytes - STATIC_BYTES - self._posted_bytes(self._most, width)
        rows = free // ((width + 1) * self._itemsize)
        return min(rows, THREADS * self._held_rows(width)) if self._in_registers else rows

    def _height(self, rows: int) -> int:
        room = self._room(self.width) if self.on_chip else rows
        if rows <= room and (rows <= LONE_HEIGHT or (self._in_registers and self.on_chip)):
            return rows
        wanted = min(max(cdiv(rows, FEW_BLOCKS), MIN_HEIGHT), MAX_HEIGHT, room)
        return max(wanted, cdiv(rows, self._most))

    def launch(
        self, name: str, panel: View, spill: View, first: int, steps: int, own: Mapping[str, Parameter]
    ) -> None:
        """Factor a panel that starts at row `first` of `steps`. The kernel's `own` arguments come last."""
        (batch, rows, width), (stride, pitch, _) = panel.shape, panel.strides
        height = self._height(rows)
        blocks, threads = cdiv(rows, height), WARP if rows * width <= 4 * WARP and rows <= WARP else THREADS
        sizes = {"rows": rows, "width": width, "height": height, "across_bits": bits_of(width)}
        layout = {
            "stride": stride,
            "pitch": pitch,
            "spill_stride": spill.strides[0],
            "spill_pitch": spill.strides[1],
        }
        held_rows = min(max(next_power_of_two(cdiv(height, THREADS)), 2), self._held_rows(self.width))
        held = {"WIDTH": self.width, "ROWS": held_rows} if self._in_registers else {}
        slab_bytes = self.on_chip * height * ((width + 1) | 1) * self._itemsize
        self._plan.launch(
            name,
            {**number_constants(panel.dtype), "ON_CHIP": self.on_chip, "THREADS": threads, **held},
            {
                "a": writes_parts(panel),
                "spill": writes_parts(spill),
                "posts": writes(self._posts),
                "panel": struct(INT64, batch=batch, first=first, steps=steps, **layout, **sizes),
                **own,
            },
            grid=batch_grid(blocks, batch),
            threads=threads,
            shared_bytes=self._posted_bytes(blocks, self.width) + slab_bytes,
            work=panel.spec.size * cdiv(width, 8),
            pdl=blocks == 1,
            is_cooperative=blocks > 1,
        )
