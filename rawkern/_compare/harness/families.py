"""What a workload's name says of it: its family, its precision, and its size series."""

from collections.abc import Iterable

from rawkern._compare.harness.results import Result

MATRICES, CONVOLUTION, ATTENTION = "Matrix products", "Convolution, pools", "Attention"
HOST, SWEEPS, OTHER = "Host time, transfers", "Size sweeps", "Other"
PRECISIONS = ("bf16", "f16", "tf32", "tf32x3", "f32", "f64", "int8")

_FIRST_WORDS = {
    "Elementwise, random": ("add", "fused", "i0", "uniform", "normal", "exponential", "gamma", "poisson"),
    "Transposes, gathers": ("transpose", "gather", "concatenate", "mask", "roll", "triu"),
    "Reductions": ("sum", "var", "argmax", "bincount"),
    "Softmax, norms": ("softmax", "layer", "rms", "cross"),
    "Scans, sorting": ("cumsum", "sort", "topk"),
    "Statistics": ("histogram", "median", "percentile", "partition", "interp", "convolve", "gradient", "cov"),
    MATRICES: ("matmul", "linear"),
    CONVOLUTION: ("conv", "pool"),
    ATTENTION: ("attention",),
    "Gradients, optimizers": ("grad", "adamw"),
    "Fourier transforms": ("fft",),
    "Linear algebra": ("linalg",),
    "Fused NumPy": ("numpy", "loop"),
    "Block programs": ("jit",),
    "Whole programs": ("example",),
    HOST: ("launch", "start", "graph", "map", "stream", "kernel", "numpy-first-call", "fft-first-call"),
}
_FAMILIES = {word: family for family, words in _FIRST_WORDS.items() for word in words}


def series_of(name: str) -> str | None:
    """The size series that a workload belongs to: `add` for `add-sweep-1024`."""
    series, found, _ = name.partition("-sweep-")
    return series if found else None


def family_of(name: str) -> str:
    return SWEEPS if series_of(name) else _FAMILIES.get(name) or _FAMILIES.get(name.partition("-")[0], OTHER)


def precision_of(name: str) -> str:
    """The precision that a name gives, or else its family's usual one."""
    usual = "bf16" if _FAMILIES.get(name.partition("-")[0]) in (MATRICES, CONVOLUTION, ATTENTION) else "f32"
    return next((word for word in name.split("-") if word in PRECISIONS), usual)


def grouped(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {family: [] for family in (*_FIRST_WORDS, SWEEPS, OTHER)}
    for result in results:
        groups[family_of(result.name)].append(result)
    return {family: members for family, members in groups.items() if members}
