"""Recovering a string's wave speed from the motion of one point, by differentiating the time loop.

python examples/wave_speed.py --speed 0.62 --guess 0.55
"""

from typing import Annotated, Any

import numpy as np
import typer
from command import Backend, run

import rawkern as rk

# A speed is in grid spacings for each time step. The scheme is stable up to 1.
Speed = Annotated[float, typer.Option(min=0.1, max=0.95)]


def record(speed: Any, pluck: Any, steps: int) -> Any:
    """The heights of the string's middle, in plain NumPy. Its ends are fixed."""
    before, now, trace = pluck.copy(), pluck.copy(), np.zeros_like(pluck, shape=steps)
    for step in range(steps):
        bend = now[2:] - 2 * now[1:-1] + now[:-2]
        before[1:-1] = 2 * now[1:-1] - before[1:-1] + speed**2 * bend
        before, now = now, before
        trace[step] = now[len(now) // 2]
    return trace


def misfit(speed: Any, pluck: Any, observed: Any) -> Any:
    return ((record(speed, pluck, len(observed)) - observed) ** 2).sum()


def recover(guess: float, pluck: Any, observed: Any, turns: int) -> float:
    """Near its minimum of 0 the misfit is a parabola, so its value and slope give the distance to that."""
    value_and_slope, speed = rk.value_and_grad(misfit), guess
    for _ in range(turns):
        value, slope = map(float, value_and_slope(speed, pluck, observed))
        print(f"speed {speed:.6f}  misfit {value:.3g}")
        speed -= float(np.clip(2 * value / slope, -0.1, 0.1)) if slope else 0
    return speed


def main(
    speed: Speed = 0.62,
    guess: Speed = 0.55,
    size: Annotated[int, typer.Option(min=16)] = 64,
    turns: Annotated[int, typer.Option(min=0)] = 5,
    backend: Backend = None,
) -> None:
    """Record a trace at one speed, and find that speed again from a guess that is near it."""
    pluck = rk.sin(rk.linspace(0, np.pi, size)) ** 3
    print(f"recovered {recover(guess, pluck, record(speed, pluck, size), turns):.6f}")


if __name__ == "__main__":
    run(main)
