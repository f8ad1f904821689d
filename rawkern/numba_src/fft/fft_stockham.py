"""outputs[line, :] = after(DFT(before(inputs[line, :]))), or after(DFT(between(DFT(before(...))))) with TURN.

Algorithm: Stockham's autosort FFT of mixed radices. Twiddle factors are computed, so there is no table.

A block owns LINES lines of LENGTH complex numbers, which stay in registers and shared memory. Each operand
moves once. In a pass of radix R, after passes whose radices multiply to SPAN, butterfly j of a line takes
elements j + r LENGTH / R, twiddles them by its frequency k = j % SPAN, and gives elements (j - k) R + k + r
SPAN. The block's butterflies are dealt out to its threads along each line or, where ACROSS says so, across
the lines, whichever makes global accesses coalesce. A pass of radix 1 only moves data. Between passes, each
SPAN * R elements are padded to GROUPS and each line to PITCHES, against bank conflicts.

A second transform starts at pass TURN, with the radix that the first one ended on, so they meet in registers.
A line may be one step of a longer transform, whose earlier steps have OUTER frequencies, of which it has one.
With MIRROR, the last pass gives `after` elements j and LENGTH - j together, which real transforms need.

Every operand is a pair: "v" is two interleaved numbers in one vector, and any other letter a single number.
The functions take each pair's first number, then each one's second, and then the line's elements. STEPS has
each operand's step along a line, or -1 if only `steps` knows it. If LOADED is not 0, positions from
sizes.loaded on are zeros, as are all but the first LOADED elements of a butterfly. STORED and sizes.stored
cut the results short.
"""

import functools
import math
from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.fft.butterflies import complex_of, make_butterfly, make_twiddle
from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    device,
    int32,
    int64,
    load,
    make_pack,
    quotient,
    registers,
    reused,
    select,
    store,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import element_each, load_each, pack_each, packs_of, store_each, values_of
from rawkern.numba_src.lib.pdl import await_earlier_kernels


def numbers(text: str) -> tuple[int, ...]:
    """The numbers of a list such as "16,16,8"."""
    return tuple(map(int, text.split(",")))


class Pass(NamedTuple):
    """What the functions that all passes share need to know. Inlining makes constants of these.

    As separate arguments they would be literals, and Numba would compile each function again for each pass.
    """

    number: int
    threads: int
    lines: int
    radix: int
    span: int
    earlier: int  # the frequencies of earlier steps
    per_line: int
    per_thread: int
    across: int
    group: int
    pitch: int
    mirrored: int  # the line's length if the pass takes elements j and -j, or else 0


@device
def place(p: Pass, b: int) -> tuple[int, int, bool]:
    """The line and the index j of this thread's butterfly `b`, and whether there is one."""
    at, width = int32(b * p.threads + cuda.threadIdx.x), select(p.across, p.lines, p.per_line)
    slow = quotient(int32, at, width)
    fast = int32(at - slow * width)
    exists = ((b + 1) * p.threads <= p.lines * p.per_line) | (at < int32(p.lines * p.per_line))
    if p.lines == 1:
        return int32(0), at, exists
    return select(p.across, fast, slow), select(p.across, slow, fast), exists


@device
def some_place(p: Pass, b: int) -> tuple[int, int, bool]:
    """The same, or the block's first if there is none. Under a branch, ptxas awaits each load in turn."""
    line, j, exists = place(p, b)
    return select(exists, line, 0), select(exists, j, 0), exists


@device
def address(p: Pass, line: int, at: int, size: int) -> int:
    """Where element `at` of a line lies in shared memory, if each `size` are padded to a group."""
    return 2 * int32(line * p.pitch + at + quotient(int32, at, size) * (p.group - size))


@reused
def make_exchange(Real: Type) -> Function:
    """`exchange(shared, v, p, after)` hands the results of a pass to the next, through shared memory."""

    @device
    def scatter(shared: Pointer, v: Pointer, p: Pass) -> None:
        pair = registers(Real, 2)
        for b in unrolled(p.per_thread):
            line, j, exists = place(p, b)
            if exists:
                first = advance(shared, address(p, line, j, p.span))
                for r in unrolled(p.radix):
                    z = v[b * p.radix + r]
                    pair[0], pair[1] = z.real, z.imag
                    store(first, 2 * r * p.span, make_pack(Real, pair, 2))

    @device
    def gather(shared: Pointer, v: Pointer, last: Pass, p: Pass) -> None:
        size, count = last.span * last.radix, select(p.mirrored, 2, p.radix)
        for b in unrolled(p.per_thread):
            line, j, exists = place(p, b)
            for r in unrolled(count):  # for a butterfly that does not exist, so that no old value lives on
                v[b * count + r] = 0
            if exists:
                first = advance(shared, address(last, line, j, size))
                mirror = advance(shared, address(last, line, int32(select(j, p.mirrored - j, 0)), size))
                for r in unrolled(count):
                    own = advance(first, address(last, int32(0), int32(r * p.per_line), size))
                    pair = load(mirror if p.mirrored * r else own, 0, 2)
                    v[b * count + r] = complex(pair[0], pair[1])

    @device
    def exchange(shared: Pointer, v: Pointer, p: Pass, after: Pass) -> None:
        if p.number:
            cuda.syncthreads()
        scatter(shared, v, p)
        cuda.syncthreads()
        gather(shared, v, p, after)

    return exchange


def build(
    *,
    before: Function,
    between: Function,
    after: Function,
    Real: Type,
    Inputs: Group,
    Outputs: Group,
    Index: Type,
    RANK: int,
    LENGTH: int,
    LINES: int,
    THREADS: int,
    BLOCKS: int,
    RADICES: str,
    ACROSS: str,
    GROUPS: str,
    PITCHES: str,
    TURN: int,
    OUTER: int,
    MIRROR: bool,
    LOADED: int,
    STORED: int,
    STEPS: str,
    BEFORE: str,
    BETWEEN: str,
    AFTER: str,
    STORES: str,
) -> Kernel:
    # After the operands, the offset calculator has each line's first position, and its earlier frequency.
    INPUTS, OUTPUTS = len(Inputs), len(Outputs)
    POSITION, FREQUENCY, ARRAYS = (INPUTS + OUTPUTS + it for it in range(3))
    radices, crossing, groups, pitches, known_steps = map(numbers, (RADICES, ACROSS, GROUPS, PITCHES, STEPS))
    PASSES, Complex = len(radices), complex_of(Real)

    def describe(at: int) -> Pass:
        is_second, is_mirror = 0 < TURN <= at, MIRROR and at == PASSES - 1
        span, per_line = (
            math.prod(radices[TURN * is_second : at]),
            LENGTH // 2 + 1 if is_mirror else LENGTH // radices[at],
        )
        shares = per_line, -(-LINES * per_line // THREADS), crossing[at], groups[at], pitches[at]
        return Pass(
            at, THREADS, LINES, radices[at], span, 1 if is_second else OUTER, *shares, LENGTH * is_mirror
        )

    passes = [describe(at) for at in range(PASSES)]
    HELD = max(it.per_thread * max(it.radix, 2) for it in passes)
    Results, Values = packs_of(Outputs, 2), values_of(Outputs)
    locate, twiddle = make_locate(Index, RANK, ARRAYS), make_twiddle(Real)
    exchange = make_exchange(Real)

    @device
    def line_of(line: int) -> int:
        return Index(Index(cuda.blockIdx.x) * LINES + line)

    @device
    def find(layout: Group, line: int, at: int, offsets: Pointer) -> None:
        """The offsets of element `at` of a line. Lines past the last repeat it."""
        offset_calc, steps, sizes = layout
        locate(min(line_of(line), Index(sizes.lines - 1)), offset_calc, offsets)
        for k in unrolled(FREQUENCY):
            offsets[k] += at * (steps[k] if known_steps[k] < 0 else known_steps[k])

    def make_call(function: Function, ACCESS: str) -> Function:
        @device
        def call(
            inputs: Group, scalars: Group, offsets: Pointer, wanted: bool, z: complex, mirror: complex
        ) -> Group:
            """Load the inputs that ACCESS names, and call `function`. Reads their first if not `wanted`."""
            no_steps = registers(Index, INPUTS)
            for k in unrolled(INPUTS):
                offsets[k], no_steps[k] = select(wanted, offsets[k], 0), 0
            pairs = load_each(inputs, offsets, no_steps, 2, ACCESS)
            own = z.real, z.imag, mirror.real, mirror.imag
            return function(element_each(pairs, 0) + element_each(pairs, 1) + own, scalars)

        return call

    def make_load_lines(PASS: int) -> Function:
        """Fill the registers of the first pass of a transform, by `before` or `between`."""
        P, IS_WHOLE = passes[PASS], PASS > 0 or not LOADED
        RADIX, APART, PER_THREAD = P.radix, P.per_line, P.per_thread
        call = make_call(between, BETWEEN) if PASS else make_call(before, BEFORE)

        @device
        def load_lines(inputs: Group, scalars: Group, layout: Group, v: Pointer) -> None:
            offsets = registers(Index, ARRAYS)
            for b in unrolled(PER_THREAD):
                line, j, _ = some_place(P, b)
                for r in unrolled(RADIX):
                    find(layout, line, j + r * APART, offsets)
                    wanted = IS_WHOLE | (r < LOADED) & (offsets[POSITION] < layout[2].loaded)
                    z = v[b * RADIX + r]
                    real, imag = call(inputs, scalars, offsets, wanted, z, z)
                    v[b * RADIX + r] = complex(select(wanted, real, 0), select(wanted, imag, 0))

        return load_lines

    def make_store_lines(PASS: int) -> Function:
        """Apply `after` to the results of the last pass. All of its loads go before the first store."""
        P = passes[PASS]
        RADIX, PER_LINE, PER_THREAD = P.radix, P.per_line, P.per_thread
        KEPT, call = STORED or RADIX, make_call(after, AFTER)
        COUNT, WIDE = PER_THREAD * KEPT, 2 if MIRROR else RADIX

        @device
        def store_lines(inputs: Group, outputs: Group, scalars: Group, layout: Group, v: Pointer) -> None:
            offsets, no_steps = registers(Index, ARRAYS), registers(Index, OUTPUTS)
            results, pairs = registers(Results, COUNT), registers(Values, 2)
            for k in unrolled(OUTPUTS):
                no_steps[k] = 0
            for storing in unrolled(2):
                for b in unrolled(PER_THREAD):
                    line, j, exists = some_place(P, b)
                    if (storing == 0) | exists & ((LINES == 1) | (line_of(line) < layout[2].lines)):
                        for r in unrolled(KEPT):
                            find(layout, line, j + r * PER_LINE, offsets)
                            wanted = (STORED == 0) | (offsets[POSITION] < layout[2].stored)
                            if not storing:
                                at = b * WIDE + r
                                found = call(inputs, scalars, offsets, wanted, v[at], v[at + MIRROR])
                                pairs[0], pairs[1] = found[:OUTPUTS], found[OUTPUTS:]
                                results[b * KEPT + r] = pack_each(outputs, pairs, 2)
                            elif wanted:
                                store_each(
                                    outputs, advance(offsets, INPUTS), no_steps, results[b * KEPT + r], STORES
                                )

        return store_lines

    @device
    def twiddle_butterfly(layout: Group, v: Pointer, p: Pass, line: int, j: int) -> None:
        offsets = registers(Index, ARRAYS)
        find(layout, line, int64(0), offsets)
        own = j - quotient(int32, j, p.span) * p.span
        frequency = Index(own * p.earlier + select(p.earlier > 1, offsets[FREQUENCY], 0))
        twiddle(v, Real(frequency) * Real(-2 / (p.earlier * p.span * p.radix)), p.radix)

    @functools.cache
    def make_transform(RADIX: int) -> Function:
        """Twiddle and transform each of this thread's butterflies."""
        butterfly = make_butterfly(Real, RADIX)

        @device
        def transform(layout: Group, v: Pointer, p: Pass) -> None:
            for b in unrolled(p.per_thread):
                line, j, exists = place(p, b)
                if exists:
                    if p.span * p.earlier > 1:
                        twiddle_butterfly(layout, advance(v, b * RADIX), p, line, j)
                    butterfly(advance(v, b * RADIX))

        return transform

    def make_run_passes(PASS: int) -> Function:
        """Run the passes from PASS on. `v` has this one's elements."""
        P, transform = passes[PASS], make_transform(radices[PASS])
        if PASS == PASSES - 1:
            return device(lambda inputs, scalars, layout, shared, v: transform(layout, v, P))
        NEXT, run_rest, IS_TURNING = passes[PASS + 1], make_run_passes(PASS + 1), PASS + 1 == TURN
        load_again = make_load_lines(TURN)

        @device
        def run_passes(inputs: Group, scalars: Group, layout: Group, shared: Pointer, v: Pointer) -> None:
            transform(layout, v, P)
            if IS_TURNING:
                load_again(inputs, scalars, layout, v)
            else:
                exchange(shared, v, P, NEXT)
            run_rest(inputs, scalars, layout, shared, v)

        return run_passes

    load_lines, run_passes, store_lines = make_load_lines(0), make_run_passes(0), make_store_lines(PASSES - 1)

    @cuda.jit(launch_bounds=(THREADS, BLOCKS))
    def fft_stockham(
        inputs: Group, outputs: Group, scalars: Group, offset_calc: Group, steps: Group, sizes: Group
    ) -> None:
        shared = carve(cuda.shared.array(0, uint8, alignment=16), 0, Real)
        layout, v = (offset_calc, steps, sizes), registers(Complex, HELD)
        await_earlier_kernels()
        load_lines(inputs, scalars, layout, v)
        run_passes(inputs, scalars, layout, shared, v)
        store_lines(inputs, outputs, scalars, layout, v)

    return fft_stockham
