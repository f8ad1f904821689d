"""The workloads of convolution and pooling: ResNet-50's layers at batch 128, with channels last."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import rawkern as rk
from rawkern._compare.harness.workload import Call, Trial, Workload, relative_error, tolerance_for
from rawkern._compare.references import conv as conv_reference
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from rawkern._core.spec import Shape

BATCH = 128
_CHECKED_IMAGES = slice(None, None, BATCH - 1)  # the first and the last


class Layer(NamedTuple):
    edge: int  # of the input
    channels: int
    filters: int
    taps: int
    stride: int = 1
    groups: int = 1

    @property
    def name(self) -> str:
        return f"{self.edge}x{self.channels}to{self.filters}k{self.taps}s{self.stride}"

    def shrunk(self) -> "Layer":
        """Small enough for the simulator. Layers keep their windows, but come to share their kernels."""
        channels = min(self.channels, 64)
        groups = max(self.groups * channels // self.channels, 1)
        return self._replace(edge=8, channels=channels, filters=64 if self.filters > 1 else 1, groups=groups)


def resnet50() -> list[Layer]:
    """ResNet-50's 23 distinct convolutions, with the stride on each stage's first 3 x 3 layer."""
    layers = [Layer(224, 3, 64, 7, 2)]
    for stage in range(4):
        edge, width, stride = 56 >> stage, 64 << stage, 2 if stage else 1
        before, entering = edge * stride, width * stride
        layers += [
            Layer(before, entering, width, 1),
            Layer(before, width, width, 3, stride),
            Layer(before, entering, 4 * width, 1, stride),
            Layer(edge, width, 4 * width, 1),
            Layer(edge, 4 * width, width, 1),
            Layer(edge, width, width, 3),
        ]
    return list(dict.fromkeys(layers))


def channels_last(shape: Shape, dtype: DType, seed: int) -> Any:
    count, channels, height, width = shape
    drawn = rk.random.default_rng(seed).standard_normal((count, height, width, channels), dtype)
    return drawn.transpose(0, 3, 1, 2)


def _error(run: Call, reference: Callable[..., Any], x: Any, *others: Any) -> float:
    wide = [rk.asnumpy(it).astype(FLOAT64) for it in (x[_CHECKED_IMAGES], *others)]
    return relative_error(rk.asnumpy(run()[_CHECKED_IMAGES]), reference(*wide))


def _cudnn(torch: Any, x: Any, w: Any, settings: Mapping[str, int], precision: str) -> Call:
    """Through PyTorch, which lets cuDNN time its algorithms and keep the fastest."""
    x, w = torch.from_dlpack(x), torch.from_dlpack(w)
    *pairs, groups = settings.values()
    stride, padding = ([it, it] for it in pairs)
    switches = {"benchmark": True, "deterministic": False, "allow_tf32": precision == "tf32"}
    return functools.partial(torch.cudnn_convolution, x, w, padding, stride, [1, 1], groups, **switches)


def _convolution(
    name: str, layer: Layer, dtype: DType, precision: str = "ieee", images: int = BATCH
) -> Workload:
    def prepare(small: bool, installed: Mapping[str, Any]) -> Trial:
        edge, channels, filters, taps, stride, groups = layer.shrunk() if small else layer
        x = channels_last((2 if small else images, channels, edge, edge), dtype, 0)
        w = channels_last((filters, channels // groups, taps, taps), dtype, 1)
        settings: dict[str, Any] = {"stride": stride, "padding": taps // 2, "groups": groups}

        def run() -> Any:
            with rk.options(precision=precision):
                return rk.nn.conv2d(x, w, None, stride=stride, padding=taps // 2, groups=groups)

        torch, y = installed.get("PyTorch"), run()
        error = functools.partial(_error, run, functools.partial(conv_reference.conv2d, **settings), x, w)
        peers = {"cuDNN": _cudnn(torch, x, w, settings, precision)} if torch else {}
        read = x.nbytes // stride**2 if taps == 1 else x.nbytes  # such a window skips the pixels between
        return Trial(run, error, peers, read + w.nbytes + y.nbytes, 2 * y.size * w.size // filters)

    # tf32 keeps as many bits as float16.
    return Workload(
        name, prepare, tolerance_for(FLOAT16 if precision == "tf32" else dtype), "cuDNN", "queued"
    )


def _pooling(name: str, function: str, layer: Layer) -> Workload:
    def prepare(small: bool, installed: Mapping[str, Any]) -> Trial:
        edge, channels, _, taps, stride, _ = layer.shrunk() if small else layer
        x = channels_last((2 if small else BATCH, channels, edge, edge), BFLOAT16, 0)

        def bound(module: Any, *operands: Any) -> Callable[..., Any]:
            pool = getattr(module, function)
            return lambda *more: pool(*operands, *more, taps, stride=stride, padding=taps // 2)

        run, torch = bound(rk.nn, x), installed.get("PyTorch")
        peers = {"PyTorch": bound(torch.nn.functional, torch.from_dlpack(x))} if torch else {}
        return Trial(run, lambda: _error(run, bound(conv_reference), x), peers, x.nbytes + run().nbytes)

    return Workload(name, prepare, tolerance_for(BFLOAT16))


def workloads() -> list[Workload]:
    return [
        *(_convolution(f"conv-bf16-{it.name}", it, BFLOAT16) for it in resnet50()),
        *(_convolution(f"conv-tf32-{it.name}", it, FLOAT32, "tf32") for it in resnet50()),
        _convolution("conv-depthwise", Layer(56, 144, 144, 3, 1, 144), BFLOAT16),
        *(
            _convolution(
                f"conv-{tag}-32-groups-{56 >> at}", Layer(56 >> at, 128 << at, 128 << at, 3, 1, 32), dtype
            )
            for tag, dtype in (("bf16", BFLOAT16), ("f32", FLOAT32))
            for at in range(4)
        ),
        _convolution("conv-f32-stencil", Layer(1024, 1, 1, 9), FLOAT32, images=16),
        _pooling("pool-max", "max_pool2d", Layer(112, 64, 64, 3, 2)),
        _pooling("pool-average", "avg_pool2d", Layer(112, 64, 64, 3, 2)),
    ]
