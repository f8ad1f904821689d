"""Operators that only make, move or pick elements. The expanded forms of the others need them."""

import math

import rawkern as rk


def listed(values):
    """Sizes or axes, which are an attribute in one version of an operator and an input in another."""
    return values.tolist() if isinstance(values, rk.Array) else values


def constant(*, value=None, **numbers):
    if value is not None:
        return value
    ((name, given),) = numbers.items()
    return rk.asarray(given, rk.int64 if "int" in name else rk.float32)


def constant_of_shape(shape, *, value=None):
    return rk.full(listed(shape), rk.zeros((), rk.float32) if value is None else value.reshape(()))


def reshape(x, shape, *, allowzero=0):
    return x.reshape([it if it or allowzero else x.shape[at] for at, it in enumerate(listed(shape))])


def slice_(x, starts, ends, axes=None, steps=None):
    index = [slice(None)] * x.ndim
    for at, axis in enumerate(listed(axes) or range(len(starts))):
        index[axis] = slice(int(starts[at]), int(ends[at]), None if steps is None else int(steps[at]))
    return x[*index]


def split(x, sizes=None, *, axis=0, num_outputs):
    size = rk.cdiv(x.shape[axis], num_outputs)
    cuts = range(size, size * num_outputs, size) if sizes is None else listed(sizes.cumsum())[:-1]
    return rk.split(x, list(cuts), axis)


def pad(x, pads, value=None, axes=None, *, mode="constant"):
    widths, axes = [(0, 0)] * x.ndim, listed(axes) or range(x.ndim)
    for at, axis in enumerate(axes):
        widths[axis] = listed(pads)[at :: len(axes)]
    return rk.pad(x, widths, mode, constant_values=0 if value is None else value.item())


FAMILIES = {
    "making and moving": {
        "Concat": lambda *parts, axis: rk.concatenate(parts, axis),
        "Constant": constant,
        "ConstantOfShape": constant_of_shape,
        "Expand": lambda x, shape: rk.broadcast_to(x, rk.broadcast_shapes(x.shape, listed(shape))),
        "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
        "Gather": lambda x, indices, axis=0: rk.take(x, indices, axis),
        "GatherElements": lambda x, indices, axis=0: rk.take_along_axis(x, indices, axis),
        "Identity": lambda x: x,
        "Pad": pad,
        "Range": lambda *ends: rk.arange(*(it.item() for it in ends), dtype=ends[0].dtype),
        "Reshape": reshape,
        "Shape": lambda x, start=0, end=None: rk.asarray(x.shape[start:end], rk.int64),
        "Size": lambda x: rk.asarray(x.size, rk.int64),
        "Slice": slice_,
        "Split": split,
        "Squeeze": lambda x, axes=None: rk.squeeze(x, axes if axes is None else tuple(listed(axes))),
        "Tile": lambda x, repeats: rk.tile(x, listed(repeats)),
        "Transpose": lambda x, perm=None: rk.permute_dims(x, perm),
        "Trilu": lambda x, k=0, upper=1: (rk.triu if upper else rk.tril)(x, int(k)),
        "Unsqueeze": lambda x, axes: rk.expand_dims(x, tuple(listed(axes))),
    }
}
