"""Online softmax for attention, a tile of columns at a time, and its gradient.

See attention/params for the layouts.

PLAIN promises halves, a positive scale, no cap and no additive mask, so that scores need no scaling
before their maximum is taken. A running softmax is four registers: for each of a lane's two rows the
largest score so far, and then the lane's own parts of the totals.
"""

import math
from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.attention.params import (
    AttentionParams,
    DropoutRng,
    dropout_mask,
    make_apply_mask,
    make_logits_of,
    product_of,
)
from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    boolean,
    compute_type,
    device,
    load,
    pack_halves,
    registers,
    reused,
    select,
    size_of,
    unrolled,
)
from rawkern.numba_src.lib.llvm.threads import shuffle_xor
from rawkern.numba_src.lib.normaliser import LOG2_E, arithmetic_of, exp2_flushed


class Options(NamedTuple):
    """The constants that every attention kernel has."""

    T: Type
    Mask: Type
    MASKED: bool
    CAPPED: bool
    DROPOUT: bool
    PLAIN: bool


def weight_function(T: Type) -> Function:
    """The exponential that makes a weight of a logit. For half types it may flush subnormals."""
    arithmetic = arithmetic_of(compute_type(T))
    return arithmetic.exponential_term if size_of(T) == 2 else arithmetic.exponential


@device
def scale_rows(acc: Pointer, factors: Pointer, columns: int) -> None:
    for e in unrolled(columns // 2):
        acc[e] *= factors[e // 2 % 2]


@reused
def make_softmax(options: Options, N: int, LOGITS: bool = False) -> tuple[Function, Function, Function]:
    """Build the three steps of online softmax over tiles of N columns: start, step and finish.

    With LOGITS, the caller has already made logits of the scores, unless they are PLAIN.
    """
    T, Mask, MASKED, CAPPED, DROPOUT, PLAIN = options
    Real, HALVES, COUNT = compute_type(T), size_of(T) == 2, N // 2
    LOWEST, fmax, exponential, _ = arithmetic_of(Real)
    weight_of, product = weight_function(T), product_of(Real)
    make_logits, apply_mask = make_logits_of(Real, N, CAPPED), make_apply_mask(Real, Mask, N, False, MASKED)

    @device
    def start_softmax(running: Pointer) -> None:
        running[0], running[1], running[2], running[3] = LOWEST, LOWEST, 0, 0

    @device
    def step_softmax(
        params: AttentionParams,
        bounds: Group,
        rng: DropoutRng,
        running: Pointer,
        scores: Pointer,
        rescale: Pointer,
        top: int,
        left: int,
    ) -> None:
        """Turn the scores at (top, left) into weights.

        The accumulators must then be multiplied by `rescale`.
        """
        slopes, shift, kept = registers(Real, COUNT), registers(Real, 2), registers(boolean, 8)
        if not PLAIN and not LOGITS:
            make_logits(params, scores, slopes)
        apply_mask(params, bounds, scores, left)
        unit = params.factors.scale if PLAIN else Real(1)
        power = unit * Real(LOG2_E)
        for h in unrolled(2):
            largest = running[h]
            for j in unrolled(N // 8):
                largest = fmax(largest, fmax(scores[4 * j + 2 * h], scores[4 * j + 2 * h + 1]))
            largest = fmax(largest, shuffle_xor(largest, 1))
            largest = fmax(largest, shuffle_xor(largest, 2))
            rescale[h] = weight_of((running[h] - largest) * unit)
            running[h], shift[h] = largest, largest * power

        # One multiply-add gives the exponent, unless the rounding of a large shift would show.
        if not PLAIN or fmax(abs(shift[0]), abs(shift[1])) > Real(256):
            for e in unrolled(COUNT):
                scores[e] -= running[e // 2 % 2]
            shift[0] = shift[1] = 0
        running[2], running[3] = running[2] * rescale[0], running[3] * rescale[1]
        for e in unrolled(COUNT):
            scores[e] = (
                exp2_flushed(scores[e] * power - shift[e // 2 % 2]) if HALVES else exponential(scores[e])
            )
            running[2 + e // 2 % 2] += scores[e]

        if DROPOUT:
            for block in unrolled(N // 16):
                dropout_mask(params, rng, top, left + 16 * block, kept, False)
                for e in unrolled(8):
                    scores[8 * block + e] = select(kept[e], scores[8 * block + e], 0)

    @device
    def finish_softmax(params: AttentionParams, running: Pointer, factors: Pointer, lse: Pointer) -> None:
        """Compute the factor that normalises each row's accumulators, and the row's log-sum-exp.

        A row that saw no key gets 0 and -inf.
        """
        for h in unrolled(2):
            total = running[2 + h]
            total += shuffle_xor(total, 1)
            total += shuffle_xor(total, 2)
            largest = product(running[h], params.factors.scale if PLAIN else Real(1))
            factors[h] = select(total != Real(0), params.factors.kept_scale / total, 0)
            lse[h] = select(total != Real(0), largest + math.log(total), -math.inf)

    return start_softmax, step_softmax, finish_softmax


@reused
def make_backward(options: Options, N: int, TRANSPOSED: bool) -> tuple[Function, Function]:
    """Build the backward pass's `recompute` and `differentiate`.

    There is an lse and a delta for each row or, if TRANSPOSED, column.
    """
    T, Mask, MASKED, CAPPED, DROPOUT, _ = options
    Real, weight_of = compute_type(T), weight_function(T)
    make_logits, apply_mask = (
        make_logits_of(Real, N, CAPPED),
        make_apply_mask(Real, Mask, N, TRANSPOSED, MASKED),
    )

    @device
    def stat_of(stats: Pointer, e: int) -> float:
        return (
            load(stats, e // 4 * 8 + (cuda.threadIdx.x & 3) * 2, 2)[e % 2]
            if TRANSPOSED
            else stats[e // 2 % 2]
        )

    @device
    def recompute(
        params: AttentionParams, bounds: Group, lse: Pointer, scores: Pointer, slopes: Pointer, left: int
    ) -> None:
        """Turn scores into probabilities again."""
        make_logits(params, scores, slopes)
        apply_mask(params, bounds, scores, left)
        for e in unrolled(N // 2):
            scores[e] = weight_of(scores[e] - stat_of(lse, e))

    @device
    def differentiate(
        params: AttentionParams,
        rng: DropoutRng,
        delta: Pointer,
        slopes: Pointer,
        probabilities: Pointer,
        gradients: Pointer,
        top: int,
        left: int,
    ) -> None:
        """Turn the probabilities' gradients into the scores', but for the scale, and repeat the dropout."""
        kept = registers(boolean, 8)
        for block in unrolled(N // 16):
            if DROPOUT:
                dropout_mask(params, rng, top, left + 16 * block, kept, TRANSPOSED)
            for i in unrolled(8):
                e = 8 * block + i
                if DROPOUT:
                    gradients[e] = select(kept[i], gradients[e] * params.factors.kept_scale, 0)
                gradients[e] = probabilities[e] * (gradients[e] - stat_of(delta, e))
                if CAPPED:
                    gradients[e] *= slopes[e]
                if DROPOUT:
                    probabilities[e] = select(kept[i], probabilities[e], 0)

    return recompute, differentiate


@reused
def make_pack_weights(T: Type) -> Function:
    @device
    def pack_weights(words: Pointer, weights: Pointer, columns: int) -> None:
        """Round weights to pairs of halves, the register operand of the next product."""
        for i in unrolled(columns // 4):
            words[i] = pack_halves(T, weights[2 * i], weights[2 * i + 1])

    return pack_weights
