"""What a comparison finds."""

from dataclasses import dataclass, field

BACKENDS = ("cuda", "numba")
TITLES = {"cuda": "CUDA C", "numba": "Numba"}


@dataclass
class Twin:
    """One back end's part of a result. Registers and shared memory are the most that any launch takes."""

    error: float | None  # a file has None for NaN
    kernels: list[str]
    registers: int
    shared_bytes: int
    seconds: float | None = None
    launch_seconds: float | None = None  # the host's time in one call
    compile_seconds: float | None = None  # of all its kernels, whenever the cache got them


@dataclass
class Result:
    name: str
    tolerance: float
    twins: dict[str, Twin]
    nbytes: int
    flops: int
    ceiling: str
    ceiling_seconds: float | None = None  # what the ceiling would take for this job
    peers: dict[str, float] = field(default_factory=dict)
    peer_errors: dict[str, float | None] = field(default_factory=dict)
    clock: str | None = None

    def passes(self, twin: Twin) -> bool:
        return twin.error is not None and twin.error <= self.tolerance

    @property
    def right(self) -> bool:
        return all(map(self.passes, self.twins.values()))

    @property
    def times(self) -> dict[str, float]:
        """The seconds of each contender that was timed, by its title: the back ends, and then the peers."""
        own = {TITLES[name]: seconds for name in BACKENDS if (seconds := self.twins[name].seconds)}
        return own | self.peers


@dataclass
class Failure:
    """A workload that raised."""

    name: str
    cause: str


@dataclass
class Run:
    environment: dict[str, str]
    results: list[Result]
    failures: list[Failure] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)  # the workloads that it has not reached
    l2_bytes: int | None = None

    @property
    def simulated(self) -> bool:
        return self.environment["device"].startswith("simulator")

    @property
    def timed(self) -> bool:
        return any(result.times for result in self.results)

    def add(self, outcome: Result | Failure) -> None:
        """Add an outcome, in place of whatever the run had under that name."""
        self.pending = [name for name in self.pending if name != outcome.name]
        self.results = [it for it in self.results if it.name != outcome.name]
        self.failures = [it for it in self.failures if it.name != outcome.name]
        if isinstance(outcome, Result):
            self.results.append(outcome)
        else:
            self.failures.append(outcome)
