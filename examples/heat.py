"""Heat spreading through a square plate with one hot edge. Under rawkern a step is one kernel.

python examples/heat.py --library numpy
"""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import typer
from command import Backend, run
from library import Library, Name

RATE = 0.2  # diffusivity × time step / spacing²; the scheme is stable up to 0.25


def step(u: Any, out: Any = None) -> Any:
    """The inner points, a moment later."""
    centre = u[1:-1, 1:-1]
    neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return np.add(centre, RATE * (neighbours - 4 * centre), out=out)


def evolve(step: Callable[..., Any], start: Any, steps: int) -> Any:
    now, later = start.copy(), start.copy()
    for _ in range(steps):
        step(now, out=later[1:-1, 1:-1])
        now, later = later, now
    return now


def plate(size: int) -> np.ndarray:
    temperatures = np.zeros((size, size), np.float32)
    temperatures[0] = 100
    return temperatures


def main(
    size: Annotated[int, typer.Option(min=3)] = 256,
    steps: Annotated[int, typer.Option(min=0)] = 100,
    library: Name = "rawkern",
    backend: Backend = None,
) -> None:
    """Print the plate's mean temperature after some steps."""
    arrays = Library(library)
    print(f"mean {float(evolve(arrays.fuse(step), arrays.asarray(plate(size)), steps).mean()):.4f}")


if __name__ == "__main__":
    run(main)
