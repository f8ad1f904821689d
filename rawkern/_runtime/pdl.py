"""Programmatic dependent launch (sm_90): a kernel is set up while the one ahead of it still runs."""

import functools
from collections.abc import Callable
from typing import Any


@functools.lru_cache(maxsize=4096)
def _prepare(function: int, *geometry_and_stream: int) -> Callable[[int, int], Any]:
    from cuda.bindings import driver as cu

    attribute, config = cu.CUlaunchAttribute(), cu.CUlaunchConfig()
    attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config.gridDimX, config.gridDimY, config.gridDimZ = geometry_and_stream[:3]
    config.blockDimX, config.blockDimY, config.blockDimZ = geometry_and_stream[3:6]
    config.sharedMemBytes, config.hStream = geometry_and_stream[6], cu.CUstream(geometry_and_stream[7])
    config.attrs, config.numAttrs = [attribute], 1
    return functools.partial(cu.cuLaunchKernelEx, config, cu.CUfunction(function))


def launch_with_pdl(*arguments: int) -> None:
    """Launch a kernel that may start early. It takes the arguments of cuLaunchKernel."""
    (status,) = _prepare(*arguments[:-2])(*arguments[-2:])
    if status:
        raise RuntimeError(f"the driver refused a launch: {status.name}")
