"""Black-Scholes prices of European options. Under rawkern the whole formula is one kernel.

python examples/black_scholes.py --library cupy
"""

from typing import Annotated, Any

import numpy as np
import typer
from command import Backend, run
from library import Library, Name
from scipy.special import ndtr


def prices(spot: Any, strike: Any, years: Any, rate: float = 0.02, volatility: float = 0.3) -> Any:
    """Of the calls, and of the puts."""
    spread, discounted = volatility * np.sqrt(years), strike * np.exp(-rate * years)
    d1 = np.log(spot / discounted) / spread + spread / 2
    call = spot * ndtr(d1) - discounted * ndtr(d1 - spread)
    return call, call - spot + discounted


def market(count: int) -> np.ndarray:
    """Spot prices, strikes and years to expiry."""
    lowest, highest = np.array([[50], [50], [0.25]]), np.array([[150], [150], [4]])
    return np.random.default_rng(0).uniform(lowest, highest, (3, count)).astype(np.float32)


def main(
    options: Annotated[int, typer.Option(min=1)] = 2**20, library: Name = "rawkern", backend: Backend = None
) -> None:
    """Price random options, and print the means."""
    arrays = Library(library)
    calls, puts = arrays.fuse(prices)(*arrays.asarray(market(options)))
    print(f"call {float(calls.mean()):.3f}, put {float(puts.mean()):.3f}")


if __name__ == "__main__":
    run(main)
