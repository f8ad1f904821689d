"""How many threads hold a row in their registers, for softmax, the norms and row programs."""

from typing import NamedTuple

from rawkern._core.device import DeviceInfo
from rawkern._plan.builder import cdiv, next_power_of_two
from rawkern._plan.reduce.launch import WARP

THREADS, MAX_THREADS = 256, 512
MAX_CLUSTER = 8
FEW_REGISTERS = 16  # for a lane's part of a row, while its block has lanes to spare
MAX_REGISTERS = 64
SM_REGISTERS, SM_THREADS = 65536, 1024  # the least that any supported GPU has
MIN_LANES = 8  # so that a team's access is a whole cache line


class Team(NamedTuple):
    """The threads that hold one row."""

    lanes: int  # in one block
    cluster: int
    vectors: int  # in each lane
    threads: int  # of a block

    def grid(self, rows: int) -> int:
        return cdiv(rows, self.threads // self.lanes) * self.cluster

    def blocks_per_sm(self, registers: int) -> int:
        """How many fit, if each thread takes so many registers."""
        return min(SM_REGISTERS // registers, SM_THREADS) // self.threads


def row_team(device: DeviceInfo, vectors: int, registers: int, budget: int = MAX_REGISTERS) -> Team | None:
    """For a row of `vectors`, each of which takes `registers` of a lane's `budget`."""
    max_cluster = MAX_CLUSTER if device.has_clusters else 1
    least, roomy = (next_power_of_two(cdiv(vectors * registers, it)) for it in (budget, FEW_REGISTERS))
    if least > MAX_THREADS * max_cluster:
        return None
    lanes = max(least, min(roomy, THREADS), min(next_power_of_two(vectors) // 2, MIN_LANES))
    threads = max(THREADS, lanes // max_cluster)
    return Team(min(lanes, threads), cdiv(lanes, threads), cdiv(vectors, lanes), threads)


def column_team(count: int, registers: int, across: int, itemsize: int) -> Team | None:
    """For a row of `count` single elements, with `across` rows side by side in memory."""
    lanes = next_power_of_two(cdiv(count * registers, MAX_REGISTERS))
    teams = min(next_power_of_two(across), WARP)
    # Single halves keep too few bytes in flight for a large block: two passes in vectors are faster.
    if lanes * min(teams, MIN_LANES) > MAX_THREADS or (itemsize < 4 and lanes * teams > THREADS):
        return None
    lanes = max(lanes, min(THREADS // teams, next_power_of_two(count) // MIN_LANES))
    return Team(lanes, 1, cdiv(count, lanes), min(max(lanes * teams, THREADS), MAX_THREADS))
