"""How many threads hold a row in their registers, for softmax, the norms and row programs."""

from typing import NamedTuple

from rawkern._core.device import SM_REGISTERS, WARP, DeviceInfo
from rawkern._core.sizes import least, most
from rawkern._plan.builder import cdiv, next_power_of_two

THREADS, MAX_THREADS = 256, 512
MAX_CLUSTER = 8
FEW_REGISTERS = 16  # for a lane's part of a row, while its block has lanes to spare
MAX_REGISTERS = 64
SM_THREADS = 1024  # the least that any supported GPU has
MIN_LANES = 8  # so that a group's access is a whole cache line


class RowLayout(NamedTuple):
    """How one row is spread over the registers of a group of threads."""

    lanes: int  # in one block
    cluster: int
    vectors: int  # in each lane
    threads: int  # of a block

    def grid(self, rows: int) -> int:
        return cdiv(rows, self.threads // self.lanes) * self.cluster

    def blocks_per_sm(self, registers: int) -> int:
        """How many blocks fit an SM, if each thread takes so many registers."""
        return min(SM_REGISTERS // registers, SM_THREADS) // self.threads


def row_layout(
    device: DeviceInfo, vectors: int, registers: int, budget: int = MAX_REGISTERS
) -> RowLayout | None:
    """Choose the threads per row, or None if the row is too long for registers.

    The row has so many `vectors`, each of which takes `registers` of a lane's `budget`.
    """
    max_cluster = MAX_CLUSTER if device.has_clusters else 1
    needed, roomy = (next_power_of_two(cdiv(vectors * registers, it)) for it in (budget, FEW_REGISTERS))
    if needed > MAX_THREADS * max_cluster:
        return None
    lanes = most(needed, least(roomy, THREADS), least(next_power_of_two(vectors) // 2, MIN_LANES))
    threads = max(THREADS, lanes // max_cluster)
    return RowLayout(min(lanes, threads), cdiv(lanes, threads), cdiv(vectors, lanes), threads)


def column_layout(count: int, registers: int, across: int, itemsize: int) -> RowLayout | None:
    """Choose the threads per row where `across` rows lie side by side, or None if too long.

    A row has `count` elements, which are loaded singly.
    """
    lanes = next_power_of_two(cdiv(count * registers, MAX_REGISTERS))
    rows_per_block = min(next_power_of_two(across), WARP)
    # Single halves keep too few bytes in flight for a large block: two passes in vectors are faster.
    if lanes * min(rows_per_block, MIN_LANES) > MAX_THREADS or (
        itemsize < 4 and lanes * rows_per_block > THREADS
    ):
        return None
    lanes = max(lanes, min(THREADS // rows_per_block, next_power_of_two(count) // MIN_LANES))
    return RowLayout(lanes, 1, cdiv(count, lanes), min(max(lanes * rows_per_block, THREADS), MAX_THREADS))
