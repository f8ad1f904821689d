"""Programmatic dependent launch (PDL, sm_90): a kernel starts while the one ahead of it still runs."""

from rawkern.numba_src.lib.base import device, ptx
from rawkern.numba_src.lib.llvm.ptx import cuda_arch

_wait, _launch_dependents = ptx("griddepcontrol.wait;"), ptx("griddepcontrol.launch_dependents;")


@device
def await_earlier_kernels() -> None:
    """Wait until the kernels ahead have ended and their writes show, and let the next one be set up.

    Nothing before this may touch an array.
    """
    if cuda_arch() >= 900:
        _wait()
        _launch_dependents()
