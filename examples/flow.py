"""Two-dimensional turbulence decaying in a periodic box, by the pseudo-spectral method.

The state is the vorticity's spectrum. Under rawkern its derivatives are taken in the transforms' loads.

python examples/flow.py --library numpy
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from command import Backend, run
from library import Library, Name

VISCOSITY = 1e-4


class Grid(NamedTuple):
    kx: Any  # a row of wavenumbers
    ky: Any  # a column
    inverse_squares: Any  # 1 / k², and 0 for the mean
    gain: Any  # the time step, and 0 for the highest third of the wavenumbers, which products would alias
    decay: Any  # what viscosity leaves after a step


def grid_of(size: int) -> Grid:
    kx, ky, dt = np.fft.rfftfreq(size, 1 / size), np.fft.fftfreq(size, 1 / size)[:, None], 1 / size
    squares, is_kept = kx**2 + ky**2, np.maximum(kx, abs(ky)) < size / 3
    fields = kx, ky, (squares > 0) / np.maximum(squares, 1), dt * is_kept, np.exp(-VISCOSITY * dt * squares)
    return Grid(*(it.astype(np.float32) for it in fields))


def advection(spectrum: Any, grid: Grid) -> Any:
    """The change in one step, as the flow carries its own vorticity along."""
    stream, shape = spectrum * grid.inverse_squares, (len(spectrum),) * 2
    u, v = np.fft.irfft2(1j * grid.ky * stream, shape), np.fft.irfft2(-1j * grid.kx * stream, shape)
    dx, dy = np.fft.irfft2(1j * grid.kx * spectrum, shape), np.fft.irfft2(1j * grid.ky * spectrum, shape)
    return -grid.gain * np.fft.rfft2(u * dx + v * dy)


def step(spectrum: Any, grid: Grid) -> Any:
    """Heun's method, with viscosity integrated exactly."""
    first = advection(spectrum, grid)
    second = advection(grid.decay * (spectrum + first), grid)
    return grid.decay * (spectrum + 0.5 * first) + 0.5 * second


def eddies(size: int) -> np.ndarray:
    """Random vorticity, with most of it near wavenumber 4."""
    grid, noise = grid_of(size), np.random.default_rng(0).standard_normal((size, size))
    squares = grid.kx**2 + grid.ky**2
    field = np.fft.irfft2(np.fft.rfft2(noise) * squares * np.exp(-squares / 16), noise.shape)
    return (field / field.std()).astype(np.float32)


def evolve(arrays: Library, vorticity: np.ndarray, steps: int) -> Any:
    grid, advance = Grid(*map(arrays.asarray, grid_of(len(vorticity)))), arrays.fuse(step)
    spectrum = np.fft.rfft2(arrays.asarray(vorticity))
    for _ in range(steps):
        spectrum = advance(spectrum, grid)
    return np.fft.irfft2(spectrum, vorticity.shape)


def main(
    size: Annotated[int, typer.Option(min=4)] = 256,
    steps: Annotated[int, typer.Option(min=0)] = 100,
    library: Name = "rawkern",
    backend: Backend = None,
) -> None:
    """Print the mean square of the vorticity, which starts at 1, and its peak, after some steps."""
    vorticity = evolve(Library(library), eddies(size), steps)
    print(f"mean square {float((vorticity**2).mean()):.4f}, peak {float(abs(vorticity).max()):.3f}")


if __name__ == "__main__":
    run(main)
