"""A launch made ready: its kernel loaded, and its fixed arguments packed."""

import ctypes
import functools
import struct
from collections.abc import Callable

from rawkern._backends.compiler import FLATTENS_GROUPS
from rawkern._core.device import Device
from rawkern._core.plan import Access, Launch, Scalar, Word


class Launcher:
    """`pack(*values)` fills in the `varying` arguments, and `parameters` is the launch's kernelParams.

    The driver copies the arguments during the launch, so one buffer serves, under the device's lock.
    """

    def __init__(self, device: Device, launch: Launch, backend: str) -> None:
        self.handle, self._kernel = device.load(launch, backend)  # the kernel keeps the handle valid
        groups = list(zip(launch.kernel.params, launch.arguments, strict=True))
        is_fixed = [all(isinstance(argument, Scalar) for argument in group) for group in launch.arguments]
        self.varying: list[Access | Word] = []
        stored, starts = bytearray(), {}
        # The varying arguments go first, so that one `pack_into` fills them all.
        for at in sorted(range(len(groups)), key=is_fixed.__getitem__):
            param, group = groups[at]
            starts[at] = [len(stored)] if not FLATTENS_GROUPS[backend] else []
            for field, argument in zip(param.fields, group, strict=True):
                if FLATTENS_GROUPS[backend]:
                    starts[at].append(len(stored))
                if isinstance(argument, Scalar):
                    assert is_fixed[at], "a group is all fixed or all varying"
                    stored += argument.dtype.type(argument.value).tobytes()
                else:
                    self.varying.append(argument)
                    stored += bytes(field.nbytes)
        self._buffer = ctypes.create_string_buffer(bytes(stored))
        base = ctypes.addressof(self._buffer)
        pointers = [base + start for at in range(len(groups)) for start in starts[at]]
        self._pointers = (ctypes.c_void_p * len(pointers))(*pointers)
        self.parameters = ctypes.addressof(self._pointers)
        # Signed, as a view into an empty array lies at some offset from address 0.
        layout = "".join("128s" if isinstance(it, Access) and it.layout else "q" for it in self.varying)
        self.pack: Callable[..., None] = functools.partial(
            struct.Struct("<" + layout).pack_into, self._buffer, 0
        )
