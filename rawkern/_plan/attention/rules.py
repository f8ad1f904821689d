"""Checking a call of attention, and the arguments that all its kernels share."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, HALVES, INT32, INT64, INTEGERS, DType, compute_dtype
from rawkern._core.plan import View, Word
from rawkern._core.spec import VECTOR_BYTES, broadcast_strides
from rawkern._plan.builder import Parameter, PlanBuilder, cdiv, reads, struct
from rawkern._plan.elementwise.maps import plan_copy, plan_fill

MAX_SIZE = 256
MAX_LENGTH = 2**29
OPEN = 2**40  # a side of the window that no position reaches


class Settings(NamedTuple):
    """Attention's keywords. `arrays` names those that came as arrays, in the operands' order."""

    arrays: tuple[str, ...]
    left: int
    right: int
    query_offset: int | None
    scale: float | None
    softcap: float | None
    dropout: float


class Problem:
    """One checked call of attention: its sizes, and the constants and arguments of `attention/params`."""

    def __init__(self, q: View, k: View, v: View, extras: Sequence[View], settings: Settings) -> None:
        self.dtype = _check(q, k, v)
        self.real = compute_dtype(self.dtype)
        self.batch, self.heads, self.queries, self.size = q.shape
        self.shared_heads, self.keys, self.value_size = v.shape[1:]
        self.group = self.heads // max(self.shared_heads, 1)
        self.matrices = self.batch * self.heads
        self.dropout = settings.dropout
        self.banded = min(settings.left, settings.right) < OPEN
        scale = 1 / math.sqrt(max(self.size, 1)) if settings.scale is None else settings.scale

        given = dict(zip(settings.arrays, extras, strict=True))
        mask, cap = given.get("mask"), settings.softcap or 1.0
        # An array that is absent is never read, so any pointer stands in.
        arrays = {name: given.get(name) or q.restride((), (), dtype=INT32) for name in _ARRAYS}
        self.plain = self.dtype in HALVES and 1e-20 < scale < 1e20 and not settings.softcap
        self.plain &= mask is None or mask.dtype == BOOL
        self.masked = mask is not None
        self.constants: dict[str, Hashable] = {
            "T": self.dtype,
            "Mask": arrays["mask"].dtype,
            "MASKED": self.masked,
            "CAPPED": bool(settings.softcap),
            "DROPOUT": settings.dropout > 0,
            "PLAIN": self.plain,
        }
        threshold = min(round(settings.dropout * 2**16), 2**16 - 1)
        _stride("seed", given.get("seed"), 1)  # for its checks alone
        mask_batch, mask_head, mask_query, mask_key = strides = self._mask_strides(mask)
        self.mask = mask and mask.restride((self.batch, self.heads, self.queries, self.keys), strides)
        self.arguments: dict[str, Parameter] = {
            "arrays": {name: reads(view) for name, view in arrays.items()},
            "sizes": struct(
                INT32,
                heads=self.heads,
                group=self.group,
                queries=self.queries,
                keys=self.keys,
                threshold=threshold,
                has_lengths="kv_lengths" in given,
                has_offsets="query_offset" in given,
                follows_keys=settings.query_offset is None,
                has_seed="seed" in given,
            ),
            "masking": struct(
                INT64,
                offset=settings.query_offset or 0,
                left=settings.left,
                right=settings.right,
                length_stride=_stride("kv_lengths", given.get("kv_lengths"), self.batch),
                offset_stride=_stride("query_offset", given.get("query_offset"), self.batch),
                mask_batch_stride=mask_batch,
                mask_head_stride=mask_head,
                mask_query_stride=mask_query,
                mask_key_stride=mask_key,
            ),
            "factors": struct(
                self.real,
                scale=scale,
                cap=cap,
                scale_over_cap=scale / cap,
                kept_scale=1 / (1 - settings.dropout),
            ),
            "seed": Word(0),
        }

    def _mask_strides(self, mask: View | None) -> tuple[int, ...]:
        if mask is None:
            return (0,) * 4
        if mask.dtype in INTEGERS:
            raise TypeError(
                f"mask must be bool, where True attends, or a float that is added, not {mask.dtype}"
            )
        shape = (self.batch, self.heads, self.queries, self.keys)
        try:
            return broadcast_strides(mask.spec, shape)
        except ValueError:
            raise ValueError(
                f"a mask of shape {mask.shape} does not broadcast to the scores' {shape}"
            ) from None

    def work(self, tensor_cores: bool) -> int:
        products = self.matrices * self.queries * self.keys * (self.size + self.value_size)
        return products // (128 if tensor_cores else 16)

    def as_vectors(self, x: View) -> View | None:
        """`x`, if it has contiguous rows of whole aligned vectors."""
        vector, size = VECTOR_BYTES // self.dtype.itemsize, x.shape[3]
        steps = [stride if extent > 1 else 0 for stride, extent in zip(x.strides, x.shape[:3], strict=False)]
        aligned = x.spec.align == VECTOR_BYTES and not any(
            step < 0 or step % vector for step in (*steps, size)
        )
        if (
            x.dtype == self.dtype
            and aligned
            and size
            and x.strides[3] == 1
            and (steps[2] >= size or x.shape[2] == 1)
        ):
            return x.restride(x.shape, (*steps[:2], steps[2] or size, 1))
        return None

    def in_vectors(self, plan: PlanBuilder, x: View) -> View:
        """`x` as vectors: itself, or a copy padded with zeros."""
        if own := self.as_vectors(x):
            return own
        vector, size = VECTOR_BYTES // self.dtype.itemsize, x.shape[3]
        padded = plan.allocate((*x.shape[:3], max(cdiv(size, vector), 1) * vector), self.dtype)
        if padded.shape != x.shape:
            plan_fill(plan, padded, 0)
        plan_copy(plan, padded.restride(x.shape, padded.strides), x)
        return padded


_ARRAYS = ("mask", "kv_lengths", "query_offset", "seed")


def _check(q: View, k: View, v: View) -> DType:
    shapes = f"q, k and v have shapes {q.shape}, {k.shape} and {v.shape}"
    if any(len(view.shape) != 4 for view in (q, k, v)):
        raise ValueError(f"attention takes arrays of (batch, heads, sequence, size), but {shapes}")
    if k.shape[:3] != v.shape[:3] or q.shape[0] != k.shape[0] or q.shape[3] != k.shape[3]:
        raise ValueError(f"k must have q's batch and size, and v's batch, heads and length, but {shapes}")
    if q.shape[1] % k.shape[1] if k.shape[1] else q.shape[1]:
        raise ValueError(f"q's {q.shape[1]} heads are no multiple of the {k.shape[1]} of k and v")
    if max(q.shape[3], v.shape[3]) > MAX_SIZE:
        raise ValueError(f"a head's size is at most {MAX_SIZE}, but {shapes}")
    if max(q.shape[2], k.shape[2], q.shape[0] * q.shape[1]) > MAX_LENGTH:
        raise ValueError(f"the lengths, and batch times heads, are at most {MAX_LENGTH}, but {shapes}")
    if not all(dtypes.is_float(view.dtype) for view in (q, k, v)):
        raise TypeError(f"attention takes floating-point arrays, not {q.dtype}, {k.dtype} and {v.dtype}")
    return dtypes.result_type(q.dtype, k.dtype, v.dtype)


def _stride(name: str, view: View | None, count: int) -> int:
    """Check an integer array of one entry or of `count`, and return its stride: 0 if it has one."""
    if view is None:
        return 0
    if view.dtype not in INTEGERS:
        raise TypeError(f"{name} must be an array of integers, not of {view.dtype}")
    if view.spec.size != 1 and view.shape != (count,):
        wanted = "one element" if name == "seed" else f"one entry for each of the {count} in the batch"
        raise ValueError(f"{name} must have {wanted}, but its shape is {view.shape}")
    return view.strides[0] if view.spec.size > 1 else 0
