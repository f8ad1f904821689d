"""Dask arrays whose chunks are `rk.Array`, and NCCL between Dask's workers.

Importing this module teaches Dask about `rk.Array`, and makes a graph with such chunks run under the
options of the thread that computes or persists it.
"""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError('rawkern.dask needs Dask: pip install "rawkern[dask]"') from error

from rawkern._dask.chunks import asarray
from rawkern._dask.ranks import Ranks

__all__ = ["Ranks", "asarray"]
