"""k-means by Lloyd's algorithm. Under rawkern no distance is stored.

python examples/kmeans.py --library numpy
"""

from typing import Annotated, Any

import numpy as np
import typer
from command import Backend, run
from library import Library, Name


def step(points: Any, centres: Any) -> Any:
    """Each centre moves to the mean of the points nearest to it, or stays if it has none."""
    nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
    members = (np.arange(len(centres), like=points)[:, None] == nearest).astype(points.dtype)
    counts = members.sum(1, keepdims=True)
    return np.where(counts > 0, members @ points / np.maximum(counts, 1), centres)


def cluster(points: Any, clusters: int, steps: int) -> Any:
    centres = points[:clusters]
    for _ in range(steps):
        centres = step(points, centres)
    return centres


def blobs(count: int, clusters: int, dimensions: int = 16) -> np.ndarray:
    random = np.random.default_rng(0)
    middles = 4 * random.standard_normal((clusters, dimensions), np.float32)
    chosen = middles[random.integers(clusters, size=count)]
    return chosen + random.standard_normal((count, dimensions), np.float32)


def main(
    points: Annotated[int, typer.Option(min=1)] = 2**14,
    clusters: Annotated[int, typer.Option(min=1)] = 16,
    steps: Annotated[int, typer.Option(min=0)] = 10,
    library: Name = "rawkern",
    backend: Backend = None,
) -> None:
    """Cluster random blobs, and print the centres' first coordinates."""
    if clusters > points:
        raise ValueError(f"{clusters} clusters need as many points, and there are {points}")
    arrays = Library(library)
    centres = arrays.fuse(cluster)(arrays.asarray(blobs(points, clusters)), clusters, steps)
    print(*(f"{it:.2f}" for it in centres[:, 0].tolist()))


if __name__ == "__main__":
    run(main)
