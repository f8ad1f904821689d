"""The calls that the sweep draws from. Their names for operands are those of `draws.Operands`."""

from typing import NamedTuple


class Call(NamedTuple):
    """An expression on the module `xp`, and PyTorch's for the same work, which is empty if it has none."""

    numpy: str
    torch: str
    dtypes: tuple[str, ...]


FLOATS = ("float64", "float64", "float32")  # NumPy's default comes twice as often
REALS = (*FLOATS, "float64", "int64")
NUMBERS = (*REALS, *REALS, "complex128")
INEXACT = (*FLOATS, *FLOATS, "complex128")
INTEGERS = ("int64", "int64", "int32", "uint8")

# After `|` comes PyTorch's spelling where it differs.
_TABLE = {
    NUMBERS: """
        a + b
        a * 3
        a - row
        a * column
        x + y
        t * t[:1]
        x[1:] - x[:-1]
        a.__iadd__(b)
        a == b
        xp.abs(a)
        a.copy() | a.clone(memory_format=xp.contiguous_format)
        xp.ascontiguousarray(a.T) + 0 | a.T.contiguous() + 0
        t.transpose(2, 0, 1).copy() | t.permute(2, 0, 1).clone(memory_format=xp.contiguous_format)
        a.flatten() | a.clone(memory_format=xp.contiguous_format).flatten()
        a.__setitem__(slice(None), b)
        a.__setitem__((slice(None), 0), column[:, 0])
        a.fill(1) | a.fill_(1)
        xp.zeros_like(a)
        xp.ones_like(x)
        xp.where(mask, a, b)
        xp.where(mask, a, 0)
        a.sum()
        a.sum(axis)
        t.sum(axis3)
        t.sum((0, 2))
        x.sum()
        xp.cumsum(x, 0)
        xp.cumsum(a, axis)
        xp.diff(a, 1, axis)
        xp.trace(a)
        xp.concatenate([a, b], axis)
        xp.stack([a, b], axis3)
        xp.hstack([a, column])
        xp.tile(row, (m, 1))
        xp.repeat(x, 3) | xp.repeat_interleave(x, 3)
        xp.roll(a, 7, axis)
        xp.pad(a, 2) | xp.nn.functional.pad(a, (2, 2, 2, 2))
        xp.flip(a, axis).copy() | xp.flip(a, (axis,))
        xp.triu(a)
        xp.outer(column[:, 0], row)
        x[picks]
        a[rows]
        a[:, columns]
        a[picks % m, picks % n]
        a[mask]
        a[mask[:, 0]]
        a.__setitem__(mask, 0)
        x.__setitem__(picks, 1)
        xp.take_along_axis(a, (labels % n)[:m, None], 1) | xp.take_along_dim(a, (labels % n)[:m, None], 1)
        xp.count_nonzero(a)
        xp.array_equal(a, b) | xp.equal(a, b)
    """,
    INEXACT: """
        a / b
        a ** 2
        xp.exp(a)
        xp.sqrt(x)
        xp.sin(a)
        a.mean()
        a.mean(axis)
        a - a.mean(axis, keepdims=True)
        xp.linalg.norm(a)
        xp.linalg.norm(a, axis=axis)
        xp.dot(x, y)
        a @ row
        column[:, 0] @ a
        left @ right
        left.T @ left
        left @ left.T
        lefts @ rights
        xp.einsum('ij,ij->i', a, b)
        xp.einsum('bij,bjk->bik', lefts, rights)
        xp.einsum('ij,j,ij->i', a, row, b)
        xp.tensordot(t, t[0, 0], 1)
    """,
    FLOATS: """
        a ** b
        xp.log(a)
        xp.tanh(x)
        xp.arctan2(a, b)
        xp.hypot(x, y)
        xp.floor(a)
        xp.round(a, 2) | xp.round(a, decimals=2)
        xp.isnan(a)
        xp.isclose(a, b)
        xp.allclose(a, b)
        a.astype('int32') | a.int()
        a.std() | a.std(correction=0)
        a.var(axis) | a.var(axis, correction=0)
        t.mean(axis3)
        xp.nansum(a, axis)
        xp.nanmean(x)
        xp.prod(a, axis)
        xp.cumprod(a, axis)
        xp.median(x) |
        xp.median(a, axis) |
        xp.bincount(labels, y)
        xp.percentile(x, 90) |
        xp.quantile(a, [0.1, 0.5], axis) |
        xp.histogram(x, 50)[0] |
        xp.average(a, axis, b) |
        xp.nanstd(a, axis) |
        xp.cov(left)
        xp.gradient(x)
        xp.trapezoid(a, axis=axis) |
        xp.interp(x, edges, edges) |
        xp.convolve(x, y[:9]) |
        xp.polyval(y[:4], x) |
        xp.nan_to_num(a)
        xp.select([mask], [a], 0) |
        xp.digitize(x, edges) |
        xp.column_stack([x, y])
        xp.append(x, y) |
        xp.diag(column[:1000, 0])
        xp.kron(row[:40], column[:, 0]) |
        xp.add.at(x, picks, 1) | x.index_add_(0, picks, x.new_ones(1).expand(len(picks)))
        xp.linspace(0, 1, m * n) | xp.linspace(0, 1, m * n, dtype=xp.float64, device='cuda')
    """,
    REALS: """
        a > 0.5
        a % 7
        a // 3
        xp.maximum(a, b)
        xp.clip(a, 0, 1)
        a.astype('float16') | a.half()
        a.max()
        a.min(axis) | a.amin(axis)
        t.max(axis3) | t.amax(axis3)
        x.argmax()
        a.argmin(axis)
        xp.sort(x) | xp.sort(x).values
        xp.sort(a, axis) | xp.sort(a, axis).values
        xp.argsort(x) | xp.argsort(x, stable=True)
        xp.argsort(a, axis) | xp.argsort(a, dim=axis, stable=True)
        xp.unique(x)
        xp.searchsorted(edges, x)
    """,
    INTEGERS: """
        a & b
        a << 2
        a // b
        mask & mask[:1]
        mask.sum()
        mask.any(axis)
        mask.all()
        xp.cumsum(mask, axis)
        xp.nonzero(mask) | xp.nonzero(mask, as_tuple=True)
        xp.flatnonzero(mask) | xp.nonzero(mask.flatten())
        xp.bincount(labels)
        xp.isin(a, row)
        xp.argwhere(mask)
        xp.packbits(mask) |
        xp.gcd(a, b)
        xp.unique(labels, return_counts=True)
        xp.arange(m * n) | xp.arange(m * n, device='cuda')
        xp.meshgrid(row, column[:, 0]) | [it.clone() for it in xp.meshgrid(row, column[:, 0], indexing='xy')]
    """,
}


def _parse(line: str, dtypes: tuple[str, ...]) -> Call:
    numpy, differs, torch = (it.strip() for it in line.partition("|"))
    return Call(numpy, torch if differs else numpy, dtypes)


CALLS = [_parse(line, dtypes) for dtypes, text in _TABLE.items() for line in text.strip().splitlines()]
