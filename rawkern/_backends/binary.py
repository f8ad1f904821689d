"""What the compilers return."""

import re
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Output: TypeAlias = Literal["cubin", "ptx"]


class CompileError(RuntimeError):
    """A kernel did not compile."""

    __module__ = "rawkern"


@dataclass(frozen=True)
class Binary:
    image: bytes
    entry: str
    log: str = ""  # the assembler's report, for a cubin
    lowered: tuple[str, ...] = ()  # the symbols of any C++ expressions that were asked for
    seconds: float = field(default=0.0, compare=False)  # what it took to build, which the cache remembers

    @property
    def registers(self) -> int:
        return self._figure(r"[Uu]sed (\d+) registers")

    @property
    def static_shared_bytes(self) -> int:
        return self._figure(r"(\d+) bytes smem")

    @property
    def local_bytes(self) -> int:
        """The bytes of local memory: spills, and arrays that did not stay in registers."""
        return self._figure(r"(\d+) bytes stack frame")

    @property
    def spilled_bytes(self) -> int:
        return self._figure(r"(\d+) bytes spill stores")

    def _figure(self, pattern: str) -> int:
        """Read a number from the assembler's report on this kernel. A user's source may hold others too."""
        parts = self.log.split("Compiling entry function ")
        own = "".join([parts[0], *(part for part in parts[1:] if part.startswith(f"'{self.entry}'"))])
        return max(map(int, re.findall(pattern, own)), default=0)


def target_name(arch: int) -> str:
    """The compilers' name for an architecture. Hopper's wgmma and setmaxnreg need its "a" target."""
    return "90a" if arch == 90 else str(arch)
