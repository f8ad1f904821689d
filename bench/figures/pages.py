"""Each table of the manual, by the name in the comment above it: `<!-- figures: name -->`."""

import statistics
from collections.abc import Callable, Sequence

from bench import chart
from bench.figures.columns import (
    BANDWIDTH,
    ERROR,
    FASTEST_PEER,
    Column,
    Reference,
    Results,
    ceiling,
    duration_on,
    fastest_peer,
    markdown,
    over,
    peer,
    peer_over_ceiling,
    plain_copy,
    ratio_text,
    ratios,
    teraflops,
    time,
)
from rawkern._compare.harness.results import BACKENDS, Result
from rawkern._compare.report.tables import duration

Table = Callable[[Results], str]

_STREAMING = (
    r"(add|add-column|fused-sqrt|transpose)-b?f\d+|(sum|var|argmax)-(?!sweep).*|(softmax|layer|rms|cross)-.*"
)
_BFLOAT16_PRODUCTS = r"matmul-(1024|2048|4096|8192(x\d+x\d+)?)t?-bf16"
_LAYER, _LARGE_FFT = r"\d+x\d+to.*", r"(complex|real)-[\dx]+"
_ATTENTION = r"attention-{}-(64|128)-(1|4|16)k(-causal)?"
_PROGRAMS = "numpy-(black-scholes|jacobi|nearest-centroid|forces|residual-norm|bias-gelu)"
_OURS, _CUPY, _MICROSECONDS = over(ceiling), peer("CuPy"), time("µs")
_OF_A_COPY = over(plain_copy, "Of a copy")


def _workloads(names: str, *columns: Column, mean: bool = False) -> Table:
    return lambda results: results.table("Workload", names, {"{}": columns}, mean=mean)


def _two_dtypes(
    title: str, name: str, rows: str, columns: Callable[[str], Sequence[Column]], mean: bool = False
) -> Table:
    sides = {f"{name}-{{}}-f{bits}": columns(f"float{bits}") for bits in (32, 64)}
    return lambda results: results.table(title, rows, sides, mean=mean)


def _transforms(rows: str, mean: bool = True) -> Table:
    return _two_dtypes("Workload", "fft", rows, lambda dtype: [time("µs", dtype), *_OURS], mean)


def _convolutions(results: Results) -> str:
    sides = {
        f"conv-{short}-{{}}": [time("µs", it), *_OURS] for short, it in (("bf16", "bfloat16"), ("tf32",) * 2)
    }
    return results.table("Layer", _LAYER, sides, mean=True)


def _convolution_gradients(results: Results) -> str:
    sides = {f"grad-conv-{it}-{{}}": [time("µs", f"By the {it}"), *_OURS] for it in ("input", "weights")}
    return results.table("Layer", _LAYER, sides, mean=True)


def _split_sums(results: Results) -> str:
    sides = {
        f"matmul-128x128x{{}}-bf16{suffix}": [time("µs", title), *_OURS, ERROR]
        for suffix, title in (("", "Off"), ("-reduced", "On"))
    }
    return results.table("K", r"\d+", sides)


def _batches(results: Results) -> str:
    def cell(function: str, bits: int, backend: str) -> str:
        found = ratios(results.named(rf"linalg-{function}-\d+x\d+x\d+-f{bits}"), fastest_peer, backend)
        return f"{ratio_text(statistics.geometric_mean(found))} ({ratio_text(min(found))})"

    rows = (
        [f"`{function}`", *(cell(function, bits, backend) for bits in (32, 64) for backend in BACKENDS)]
        for function in ("solve", "inv", "cholesky", "qr", "eigh", "svd")
    )
    return markdown(["Batches", "float32: CUDA C", "Numba", "float64: CUDA C", "Numba"], rows)


def _headline(results: Results) -> str:
    def row(
        work: str, against: str, names: str, reference: Reference = ceiling, spread: bool = False
    ) -> list[str]:
        chosen = results.named(names)
        found = [ratios(chosen, reference, backend) for backend in BACKENDS]
        shown = [[min(it), max(it)] if spread else [statistics.geometric_mean(it)] for it in found]
        work += f", mean of {len(chosen)}" * (len(chosen) > 1 and not spread)
        cells = (" to ".join(map(ratio_text, it)) for it in shown)
        return [work, against, *cells, _verdict([ratio for it in shown for ratio in it])]

    solvers = "the faster of CuPy and PyTorch"
    rows = [
        row("elementwise, transposes, reductions, softmax, norms", "a plain copy", _STREAMING, spread=True),
        row("bfloat16 matmul", "cuBLAS", _BFLOAT16_PRODUCTS),
        row("float32 matmul, 8192³", "cuBLAS", "matmul-8192-f32"),
        row("float64 matmul, 8192³", "cuBLAS", "matmul-8192-f64"),
        row("bfloat16 matmul by the path for older cards", "cuBLAS", "matmul-mma-4096-bf16"),
        row("ResNet-50's convolutions, bfloat16", "cuDNN", f"conv-bf16-{_LAYER}"),
        row("their two gradients", "cuDNN", "grad-conv-.*"),
        row("attention, forward", "cuDNN", _ATTENTION.format("forward")),
        row("attention, backward", "cuDNN", _ATTENTION.format("backward")),
        row("float32 FFT, batches of smooth lengths", "cuFFT", r"fft-rows-\d+-f32"),
        row("one large float32 FFT", "cuFFT", f"fft-{_LARGE_FFT}-f32"),
        row("`solve`, 1024 to 8192 rows", solvers, r"linalg-solve-\d+x\d+-f..", fastest_peer),
        row("`cholesky`, likewise", solvers, r"linalg-cholesky-\d+x\d+-f..", fastest_peer),
        row("NumPy programs under `rk.fuse`", "`torch.compile`", _PROGRAMS, peer("torch.compile")),
        row("the same, which CuPy does not fuse", "CuPy", _PROGRAMS, _CUPY),
        row("[a bfloat16 matmul](docs/tiles.md#speed) in `rk.jit`, 4096³", "cuBLAS", "jit-matmul-4096-bf16"),
        row("the same at 4104³", "cuBLAS", "jit-matmul-4104-bf16"),
    ]
    return markdown(chart.HEADINGS, rows)


def _verdict(shown: Sequence[float]) -> str:
    middle = statistics.geometric_mean(shown)
    return "ahead" if middle > 1 + chart.NOISE else "behind" if middle < 1 - chart.NOISE else "parity"


def _peers_time(result: Result) -> str:
    return ", ".join(f"{duration(seconds)} by {name}" for name, seconds in result.peers.items())


TABLES: dict[str, Table] = {
    "headline": _headline,
    "memory-bound": _workloads(
        rf"{_STREAMING}|(pool|cumsum)-.*|gather-768|concatenate",
        BANDWIDTH,
        *_OURS,
        peer_over_ceiling("CuPy"),
        peer_over_ceiling("PyTorch"),
    ),
    "sorts": _workloads(
        "(sort|topk)-.*", time("ms"), *over(_CUPY, "Over CuPy"), *over(peer("PyTorch"), "Over PyTorch")
    ),
    "indexing": _workloads(
        "concatenate-500|gather-pairs|triu|(roll|mask|bincount|matmul-einsum)-.*",
        _MICROSECONDS,
        FASTEST_PEER,
        *over(fastest_peer),
    ),
    "statistics": _workloads(
        "(histogram|median|percentile|partition|interp|convolve|gradient|cov|i0)-.*",
        _MICROSECONDS,
        *over(_CUPY, "Over CuPy"),
        *_OF_A_COPY,
    ),
    "random": _workloads(
        "(uniform|normal|exponential|gamma|poisson)-.*",
        _MICROSECONDS,
        *over(_CUPY, "Over CuPy"),
        *_OF_A_COPY,
    ),
    "bfloat16 products": _workloads(_BFLOAT16_PRODUCTS, teraflops(), *_OURS, mean=True),
    "other products": _workloads(
        r"matmul-(\d+-f16|10240-.*|(1x|16x|512x|4095x|mma-).*-bf16)|linear-.*", teraflops(), *_OURS
    ),
    "float products": _two_dtypes(
        "Size", "matmul", r"(?!10240)[\dx]+", lambda dtype: [teraflops(dtype), *_OURS]
    ),
    "other types": _workloads(
        "matmul-(.*int8.*|complex-.*|symmetric-.*)", teraflops(), FASTEST_PEER, *over(fastest_peer)
    ),
    "precision": _workloads("matmul-8192-t?f(32|32x3|64)", teraflops(), *_OURS, ERROR),
    "split sums": _split_sums,
    "convolutions": _convolutions,
    "other convolutions": _workloads("conv-(depthwise|.*-groups-.*|f32-stencil)", _MICROSECONDS, *_OURS),
    **{
        f"attention {way}": _workloads(
            _ATTENTION.format(way), teraflops(), *_OURS, peer_over_ceiling("FlashAttention-2"), mean=True
        )
        for way in ("forward", "backward")
    },
    "other attention": _workloads(
        "attention-(.*-256-.*|.*-128k-.*|.*-f32|(dropout|padding|bias)-.*|decode)",
        _MICROSECONDS,
        FASTEST_PEER,
        *over(fastest_peer),
    ),
    "fused norms": _workloads("numpy-(softmax|layer-norm)-.*", *_OURS),
    "fused programs": _workloads(
        _PROGRAMS,
        time("ms"),
        *over(_CUPY, "Over CuPy"),
        *over(peer("torch.compile"), "Over `torch.compile`"),
        mean=True,
    ),
    "two results": _workloads("numpy-two-results", time("ms"), *_OURS),
    "block programs": _workloads("jit-(add|softmax|layer).*", *over(peer("Triton"))),
    "loops": _workloads("loop-.*", time("ms"), *over(_CUPY, "Over CuPy"), *_OF_A_COPY),
    "host": _workloads(
        ".*-1000-(adds|launches)|numpy-first-call|start-warm|graph-.*|map-chunks",
        *map(duration_on, BACKENDS),
        Column("Reference", _peers_time),
    ),
    "smooth transforms": _transforms(r"rows-\d+"),
    "prime transforms": _transforms(r"primes-\d+"),
    "large transforms": _transforms(_LARGE_FFT),
    "fused transforms": _transforms("(filter|flow)-.*", mean=False),
    "factorisations": _two_dtypes(
        "Workload", "linalg", r"[a-z]+-\d+x\d+", lambda dtype: [time("ms", dtype), *over(fastest_peer)]
    ),
    "batches": _batches,
    "convolution gradients": _convolution_gradients,
    "filter gradients": _workloads("grad-filters-.*", _MICROSECONDS, *_OURS),
    "backward passes": _workloads(
        "grad-(?!conv|filters).*|adamw-.*",
        _MICROSECONDS,
        *_OF_A_COPY,
        *over(peer("PyTorch"), "Over PyTorch"),
    ),
    "tiles": _workloads(
        "jit-(matmul|attention)-.*",
        teraflops(),
        *over(peer("cuBLAS"), "Over cuBLAS"),
        *over(peer("Triton"), "Over Triton"),
    ),
}
