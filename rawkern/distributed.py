"""NCCL collectives, ordered with kernels like any other launch."""

from rawkern._api.interop.collectives import Communicator, unique_id

__all__ = ["Communicator", "unique_id"]
