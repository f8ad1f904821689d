"""What is behind `rawkern.dask`. A worker imports it with its first task, and so learns of `rk.Array`."""

from rawkern._dask import chunks, graphs

chunks.register()
graphs.register()
