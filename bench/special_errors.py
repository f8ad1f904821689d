"""Measure the error of `rk.special` against SciPy, and print the table in docs/special.md.

python -m bench.special_errors [samples]
"""

import sys
from collections.abc import Iterator

import numpy as np
import scipy.special

import rawkern as rk

Arguments = tuple[np.ndarray, ...]


def cases(count: int) -> Iterator[tuple[str, str, Arguments, float]]:
    """Names, their range in words, arguments in it, and the size below which an error counts as absolute."""
    generator = np.random.default_rng(0)

    def even(low: float, high: float) -> np.ndarray:
        return generator.uniform(low, high, count)

    def spread(low: float, high: float) -> np.ndarray:
        return np.exp(even(np.log(low), np.log(high)))

    def either(*choices: np.ndarray) -> np.ndarray:
        return np.choose(generator.integers(len(choices), size=count), choices)

    def chances() -> np.ndarray:
        return either(even(0, 1), spread(1e-300, 1), spread(1e-30, 1), 1 - spread(1e-15, 1))

    def deviations() -> np.ndarray:
        return either(even(-2, 2), even(-37, 37))

    line = either(even(-6, 6), even(-26, 26), spread(1e-30, 1e30))
    yield "erf erfc erfcx", "−26 to 1e30", (line,), 0
    yield "erfinv erfcinv ndtri logit", "1e-300 to 1 − 1e-15", (chances(),), 0
    yield "ndtr log_ndtr expit log_expit", "±37", (deviations(),), 0
    yield "entr", "1e-300 to 1", (chances(),), 0
    yield "xlogy xlog1py rel_entr", "1e-300 to 1", (chances(), chances()), 0
    yield "kl_div", "1e-300 to 1", (chances(), chances()), 1
    line = either(even(-10, 10), even(-170, 170), spread(1e-30, 1))
    yield "gamma rgamma gammasgn", "±170", (line,), 0
    yield "gammaln digamma", "−170 to 1e30", (either(line, spread(1, 1e30)),), 1
    yield "beta binom", "±80", (even(-80, 80), even(-80, 80)), 0
    yield "betaln", "±80", (even(-80, 80), even(-80, 80)), 1
    yield "j0 j1 y0 y1", "1e-30 to 1e4", (either(even(0, 30), spread(1e-30, 1), spread(1, 1e4)),), 1
    line = either(even(0, 30), even(0, 700), spread(1e-30, 1))
    yield "i0 i1 k0 k1", "1e-30 to 700", (line,), 0
    yield "i0e i1e k0e k1e", "1e-30 to 1e30", (either(line, spread(1, 1e30)),), 0
    for top, words in ((1e3, "1e-3 to 1e3"), (1e8, "1e3 to 1e8")):
        a, b = spread(1e-3 if top == 1e3 else 1e3, top), spread(1e-3, top)
        words = f"parameters from {words}"
        x = a * np.exp(deviations() / np.sqrt(a + 0.1))
        yield "gammainc gammaincc chdtr chdtrc", words, (a, x), 0
        ratio = np.exp(deviations() * np.sqrt(1 / (a + 0.1) + 1 / (b + 0.1)))
        yield "betainc betaincc", words, (a, b, a * ratio / (a * ratio + b)), 0
        yield "fdtr fdtrc", words, (a, b, ratio), 0
        yield "stdtr", words, (a, either(deviations(), -spread(1e-3, 1e100))), 0
        yield "stdtrit", words, (a + 1, either(even(0, 1), spread(1e-100, 1))), 0


def reference(name: str, *arguments: np.ndarray) -> np.ndarray:
    """SciPy's value. Its incomplete gamma function fails for a large `a`, so that is taken as a limit."""
    if not name.startswith(("gammainc", "chdtr")):
        return getattr(scipy.special, name)(*arguments)
    a, x = (it / 2 if name.startswith("chdtr") else it for it in arguments)
    tail = scipy.special.betaincc if name in ("gammaincc", "chdtrc") else scipy.special.betainc
    return np.where(a < 1e4, getattr(scipy.special, name)(*arguments), tail(a, 2.0**120, x / 2.0**120))


def error(name: str, arguments: Arguments, floor: float, dtype: type) -> float:
    """The largest relative error, where SciPy's float64 result is well within the range of `dtype`."""
    with np.errstate(all="ignore"):
        given: list[np.ndarray] = [it.astype(dtype) for it in arguments]
    expected = reference(name, *(it.astype(float) for it in given))
    found = rk.asnumpy(getattr(rk.special, name)(*map(rk.asarray, given)))
    limit = 1e250 if dtype is np.float64 else 1e36
    counts = (abs(expected) > 1 / limit) & (abs(expected) < limit)
    return float(np.max(abs(found[counts] - expected[counts]) / np.maximum(abs(expected[counts]), floor)))


def main(count: int = 20_000) -> None:
    print("| Functions | Arguments | float64 | float32 |\n|---|---|---|---|")
    for names, words, arguments, floor in cases(count):
        columns = [", ".join(f"`{it}`" for it in names.split()) + " †" * bool(floor), words]
        for dtype in (np.float64, np.float32):
            columns.append(", ".join(f"{error(it, arguments, floor, dtype):.0e}" for it in names.split()))
        print(f"| {' | '.join(columns)} |".replace("e-0", "e-").replace("0e+00", "0"), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
