"""What the kernels that slide a window over an image share."""

from rawkern.numba_src.lib.base import Function, Type, device, int32, reused, uint32, uint64


@reused
def make_is_below(Index: Type) -> Function:
    Unsigned = uint32 if Index == int32 else uint64

    @device
    def is_below(position: int, extent: int) -> bool:
        """Whether 0 <= position < extent, in one comparison."""
        return Unsigned(position) < Unsigned(extent)

    return is_below
