"""y[i] = the sum over k of taps[k] * x[i + k - before], for the k that fall inside x: a finite impulse
response filter.

Algorithm: a direct convolution, with a shared tile and its halo, and a sliding window in registers.

A block owns THREADS * RUN neighbouring results, and a thread RUN of them. RUN is odd, so that a warp's
windows lie in different banks. The block stages CHUNK taps at a time, with the stretch of x that they meet. A
thread then makes RUN * RUN multiply-adds for every 2 * RUN loads. Padding is left out and not multiplied, as
an infinite tap would make NaN of it. y moves once, and x about once for each chunk. Assumes that RUN divides
CHUNK.

With REPAIR, y has results already, and a block whose own are all finite leaves them.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    carve,
    int32,
    read,
    registers,
    size_of,
    uint8,
    unrolled,
    write,
)


def build(
    *,
    multiply_add: Function,
    Element: Type,
    Sum: Type,
    Index: Type,
    THREADS: int,
    RUN: int,
    CHUNK: int,
    REPAIR: bool,
) -> Kernel:
    TILE, WINDOW = THREADS * RUN, 2 * RUN - 1
    WEIGHTS_AT, BYTES = (TILE + CHUNK) * size_of(Sum), (TILE + 2 * CHUNK) * size_of(Sum)

    @cuda.jit(launch_bounds=THREADS)
    def fir(x: Pointer, taps: Pointer, y: Pointer, counts: Group, steps: Group, before: int) -> None:
        memory = cuda.shared.array(BYTES, uint8, alignment=16)
        signal, weights = carve(memory, 0, Sum), carve(memory, WEIGHTS_AT, Sum)
        start, own = Index(Index(cuda.blockIdx.x) * TILE), int32(cuda.threadIdx.x * RUN)
        totals, sums, window = registers(Sum, RUN), registers(Sum, RUN), registers(Sum, WINDOW)
        for r in unrolled(RUN):
            totals[r] = Sum(0)

        # Look for damage. Zero times a finite number is zero.
        if REPAIR:
            damage = Sum(0)
            if cuda.threadIdx.x == 0:
                weights[0] = Sum(0)
            for r in unrolled(RUN):
                damage += read(y, Index(min(start + r * THREADS + cuda.threadIdx.x, counts.y - 1))) * Sum(0)
            cuda.syncthreads()
            if damage != 0:
                weights[0] = Sum(1)
            cuda.syncthreads()
            if weights[0] == 0:
                return

        for chunk in range(Index(0), counts.taps, Index(CHUNK)):
            # Stage. The elements of `signal` from `low` up to `high` lie inside x.
            origin, length = Index(start + chunk - before), int32(min(counts.taps - chunk, CHUNK))
            span = TILE + length - 1
            low, high = int32(min(max(-origin, 0), span)), int32(max(min(counts.x - origin, span), 0))
            if low >= high:
                continue
            cuda.syncthreads()
            for at in range(int32(low + cuda.threadIdx.x), high, int32(THREADS)):
                signal[at] = read(x, Index((origin + at) * steps.x))
            for tap in range(int32(cuda.threadIdx.x), length, int32(THREADS)):
                weights[tap] = read(taps, Index((chunk + tap) * steps.taps))
            cuda.syncthreads()

            # Slide the window by RUN taps at a time, if it meets no padding.
            for r in unrolled(RUN):
                sums[r] = Sum(0)
            k = int32(0)
            if low <= own and own + length + RUN - 1 <= high:
                for r in unrolled(RUN - 1):
                    window[r] = signal[own + r]
                while k + RUN <= length:
                    for t in unrolled(RUN):
                        window[RUN - 1 + t] = signal[int32(own + k) + RUN - 1 + t]
                        for r in unrolled(RUN):
                            sums[r] = multiply_add((sums[r], weights[k + t], window[t + r]), ())[0]
                    for r in unrolled(RUN - 1):
                        window[r] = window[RUN + r]
                    k = int32(k + RUN)

            # Take the other taps one by one.
            while k < length:
                for r in unrolled(RUN):
                    place = int32(own + k + r)
                    if low <= place < high:
                        sums[r] = multiply_add((sums[r], weights[k], signal[place]), ())[0]
                k = int32(k + 1)
            for r in unrolled(RUN):
                totals[r] += sums[r]

        # Store, by way of shared memory so that neighbouring threads write neighbours.
        cuda.syncthreads()
        for r in unrolled(RUN):
            signal[own + r] = totals[r]
        cuda.syncthreads()
        for at in range(int32(cuda.threadIdx.x), int32(min(counts.y - start, TILE)), int32(THREADS)):
            write(y, Index(start + at), signal[at])

    return fir
