"""Heat spreading through a square plate with one hot edge. Under rawkern the loop runs on the device.

python examples/heat.py --library numpy
"""

from typing import Annotated, Any

import numpy as np
import typer
from command import Backend, run
from library import Library, Name

RATE = 0.2  # diffusivity × time step / spacing²; the scheme is stable up to 0.25


def evolve(start: Any, steps: int) -> Any:
    now, later = start.copy(), start.copy()
    for _ in range(steps):
        centre = now[1:-1, 1:-1]
        neighbours = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:]
        later[1:-1, 1:-1] = centre + RATE * (neighbours - 4 * centre)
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
    print(f"mean {float(arrays.fuse(evolve)(arrays.asarray(plate(size)), steps).mean()):.4f}")


if __name__ == "__main__":
    run(main)
