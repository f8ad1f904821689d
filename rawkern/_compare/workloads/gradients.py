"""The workloads of backward passes, mostly in bfloat16. Each is checked against itself in float64."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import rawkern as rk
from rawkern._compare.harness.workload import Trial, Workload, tolerance_for
from rawkern._compare.workloads.conv import BATCH, Layer, channels_last, resnet50
from rawkern._core.dtypes import BFLOAT16, FLOAT32, FLOAT64, DType, is_float

# Given whether to be small: a function, its arguments, those to differentiate by, and PyTorch's function.
Setup = Callable[[bool], tuple[Callable[..., Any], Sequence[rk.Array], Sequence[int], Callable[..., Any]]]


def _draw(*shape: int, seed: int = 0) -> rk.Array:
    return rk.random.default_rng(seed).standard_normal(shape, BFLOAT16)


def _prepare(setup: Setup, peer: str, is_linear: bool, small: bool, installed: Mapping[str, Any]) -> Trial:
    function, given, chosen, theirs = setup(small)
    g = function(*given)
    g[...] = _draw(*g.shape, seed=9)

    @rk.fuse
    def backward(g: rk.Array, *arrays: rk.Array) -> tuple[rk.Array, ...]:
        """The forward pass is dropped, but for a batch norm's moments and a max pool's winners."""

        def of_chosen(*primals: rk.Array) -> rk.Array:
            return function(
                *(primals[chosen.index(at)] if at in chosen else it for at, it in enumerate(arrays))
            )

        return rk.vjp(of_chosen, *(arrays[at] for at in chosen))[1](g)

    def error() -> float:
        wide = backward(*(it.astype(FLOAT64) if is_float(it.dtype) else it for it in (g, *given)))
        pairs = zip(backward(g, *given), wide, strict=True)
        return float(rk.stack([rk.linalg.norm(found - it) / rk.linalg.norm(it) for found, it in pairs]).max())

    calls = {}
    if torch := installed.get("PyTorch"):
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
        tensors = [torch.from_dlpack(it).requires_grad_(at in chosen) for at, it in enumerate(given)]
        cotangent = torch.from_dlpack(g)
        if peer == "cuDNN":  # which autograd would keep waiting for the host
            calls[peer] = functools.partial(
                theirs, torch.ops.aten, cotangent, *(it.detach() for it in tensors)
            )
        else:
            y, wanted = theirs(torch.nn.functional, *tensors), [tensors[at] for at in chosen]
            calls[peer] = functools.partial(torch.autograd.grad, y, wanted, cotangent.to(y.dtype), True)
    read = given[1:] if is_linear else given  # the gradient of a linear function does not read its argument
    nbytes = sum(it.nbytes for it in (g, *read, *backward(g, *given)))
    return Trial(functools.partial(backward, g, *given), error, calls, nbytes)


def _conv(layer: Layer, by: int, dtype: DType, small: bool) -> Any:
    edge, channels, filters, taps, stride, groups = layer.shrunk() if small else layer
    channels, filters, groups = (min(it, 8) if small else it for it in (channels, filters, groups))
    x = channels_last((2 if small else BATCH, channels, edge, edge), dtype, 0)
    w = channels_last((filters, channels // groups, taps, taps), dtype, 1)

    def cudnn(aten: Any, *tensors: Any) -> Any:
        settings = [stride] * 2, [taps // 2] * 2, [1, 1], False, [0, 0], groups
        return aten.convolution_backward(*tensors, None, *settings, [by == 0, by == 1, False])

    return (
        lambda x, w: rk.nn.conv2d(x, w, stride=stride, padding=taps // 2, groups=groups),
        [x, w],
        (by,),
        cudnn,
    )


def _norm(name: str, length: int, small: bool) -> Any:
    rows, length = (24, 96) if small else (2**28 // length, length)
    given = [_draw(rows, length), *(_draw(length, seed=it) for it in range(1, 2 + (name == "layer_norm")))]

    def theirs(module: Any, x: Any, *others: Any) -> Any:
        return getattr(module, name)(x, (length,), *others)

    return getattr(rk.nn, name), given, tuple(range(len(given))), theirs


def _images(name: str, edge: int, channels: int, small: bool) -> Any:
    """A batch norm in training, or a pool as after ResNet's stem."""
    x = channels_last(
        (2, 8, 6, 6) if small else (2**28 // (channels * edge**2), channels, edge, edge), BFLOAT16, 0
    )

    if name == "batch_norm":
        given = [x, *(_draw(x.shape[1], seed=it).astype(FLOAT32) for it in (1, 2))]
        theirs = lambda module, x, w, b: module.batch_norm(x, None, None, w, b, True)  # noqa: E731
        return lambda x, w, b: rk.nn.batch_norm(x, None, None, w, b, True), given, (0, 1, 2), theirs
    pool = getattr(rk.nn, name)
    return (
        lambda x: pool(x, 3, stride=2, padding=1),
        [x],
        (0,),
        lambda module, x: getattr(module, name)(x, 3, 2, 1),
    )


def _by_labels(is_embedding: bool, classes: int, small: bool) -> Any:
    count, classes, width = (
        (24, 96, 64) if small else (32768 if is_embedding else 2**28 // classes, classes, 768)
    )
    labels = rk.random.default_rng(1).integers(classes, size=count)
    if is_embedding:
        ours = lambda table, rows: rk.take(table, rows, 0, mode="clip")  # noqa: E731
        return (
            ours,
            [_draw(classes, width), labels],
            (0,),
            lambda module, table, rows: module.embedding(rows, table),
        )
    theirs = lambda module, *given: module.cross_entropy(*given, reduction="none")  # noqa: E731
    return rk.nn.cross_entropy, [_draw(count, classes), labels], (0,), theirs


def workloads() -> Iterator[Workload]:
    def workload(
        name: str, ceiling: str, setup: Any, *settings: Any, dtype: DType = BFLOAT16, is_linear: bool = False
    ) -> Workload:
        peer = "PyTorch" if ceiling == "copy" else ceiling
        prepare = functools.partial(_prepare, functools.partial(setup, *settings), peer, is_linear)
        return Workload(f"grad-{name}", prepare, tolerance_for(dtype), ceiling, "queued")

    for by, name in enumerate(("input", "weights")):
        yield from (workload(f"conv-{name}-{it.name}", "cuDNN", _conv, it, by, BFLOAT16) for it in resnet50())
    yield workload("filters-f32", "cuDNN", _conv, Layer(28, 128, 128, 3), 1, FLOAT32, dtype=FLOAT32)
    yield workload("filters-depthwise", "cuDNN", _conv, Layer(56, 128, 128, 3, 1, 128), 1, BFLOAT16)
    yield workload("filters-32-groups", "cuDNN", _conv, Layer(28, 256, 256, 3, 1, 32), 1, BFLOAT16)
    for name in ("layer_norm", "rms_norm"):
        yield from (workload(f"{name.replace('_', '-')}-{it}", "copy", _norm, name, it) for it in (768, 4096))
    # Rows that leave their lanes far from full, in whole vectors and in half ones.
    yield from (workload(f"layer-norm-{it}", "copy", _norm, "layer_norm", it) for it in (5120, 4100))
    yield from (workload(f"cross-entropy-{it}", "copy", _by_labels, False, it) for it in (50257, 50304))
    yield workload("batch-norm", "copy", _images, "batch_norm", 56, 64)
    yield workload("max-pool", "copy", _images, "max_pool2d", 112, 64)
    yield workload("avg-pool", "copy", _images, "avg_pool2d", 112, 64, is_linear=True)
    yield workload("embedding", "copy", _by_labels, True, 50257, is_linear=True)
