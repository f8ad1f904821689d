"""A launch made ready: its kernel loaded, and its fixed arguments packed."""

import ctypes
import functools
import struct
from collections.abc import Callable

from rawkern._backends.compiler import FLATTENS_GROUPS
from rawkern._core.device import Device
from rawkern._core.dtypes import INT32, INT64, UINT32, UINT64
from rawkern._core.plan import Access, Argument, Launch, Scalar, Word
from rawkern._core.sizes import Number, Size, pinned, plain, value_of

# How `struct` spells the dtypes of arguments that may be symbolic.
_CODES = {INT32: "i", UINT32: "I", INT64: "q", UINT64: "Q"}
_VARYING, _SIZED, _FIXED = range(3)


def _kind(group: tuple[Argument, ...]) -> int:
    """Whether a parameter changes from call to call, from shape to shape, or never."""
    scalars = [argument for argument in group if isinstance(argument, Scalar)]
    if len(scalars) < len(group):
        assert not scalars, "a group is all numbers, or has none"
        return _VARYING
    can_pack = all(it.dtype in _CODES and type(value_of(it.value)) is int for it in scalars)
    return _SIZED if can_pack and any(type(plain(it.value)) is Size for it in scalars) else _FIXED


class Launcher:
    """`pack(*values)` fills in the `varying` arguments, and `parameters` is the launch's kernelParams.

    If any arguments are symbolic, `sizes` has them, and the last of those values is `pack_sizes(*sizes)`.
    The driver copies the arguments during the launch, so one buffer serves, under the device's lock.
    """

    def __init__(self, device: Device, launch: Launch, backend: str) -> None:
        self.handle, kernel = device.load(launch, backend)
        groups = list(zip(launch.kernel.params, launch.arguments, strict=True))
        kinds = list(map(_kind, launch.arguments))
        self.varying: list[Access | Word] = []
        self.sizes: list[Number] = []
        stored, starts, codes = bytearray(), {}, "<"
        # The arguments that change go first, so that one `pack_into` fills them all.
        for at in sorted(range(len(groups)), key=kinds.__getitem__):
            param, group = groups[at]
            starts[at] = [len(stored)] if not FLATTENS_GROUPS[backend] else []
            for field, argument in zip(param.fields, group, strict=True):
                if FLATTENS_GROUPS[backend]:
                    starts[at].append(len(stored))
                if not isinstance(argument, Scalar):
                    self.varying.append(argument)
                elif kinds[at] == _SIZED:
                    self.sizes.append(argument.value)
                    codes += _CODES[argument.dtype]
                else:
                    stored += argument.dtype.type(pinned(argument.value)).tobytes()
                    continue
                stored += bytes(field.nbytes)
        buffer = ctypes.create_string_buffer(bytes(stored))
        base = ctypes.addressof(buffer)
        pointers = [base + start for at in range(len(groups)) for start in starts[at]]
        table = (ctypes.c_void_p * len(pointers))(*pointers)
        self.parameters = ctypes.addressof(table)
        self.held = kernel, buffer, table  # what keeps `handle` and `parameters` valid
        self.pack_sizes = struct.Struct(codes).pack
        # Signed, as a view into an empty array lies at some offset from address 0.
        layout = "".join("128s" if isinstance(it, Access) and it.layout else "q" for it in self.varying)
        layout += f"{struct.calcsize(codes)}s" if self.sizes else ""
        self.pack: Callable[..., None] = functools.partial(struct.Struct("<" + layout).pack_into, buffer, 0)
