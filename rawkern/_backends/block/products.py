"""Printing a dot: by wgmma, by mma.sync or by multiply-adds. See `fragments` for the first two's layout."""

from rawkern._backends.block.accesses import read_tile
from rawkern._backends.block.elements import Elements
from rawkern._backends.block.writer import linear, reindexed, scaled, split, total
from rawkern._backends.printers import spell_primitive, type_name
from rawkern._core.dtypes import FLOAT32, FLOAT64, INT32, is_float
from rawkern._core.spec import VECTOR_BYTES
from rawkern._jit.formulas import Read, read_of
from rawkern._jit.layout import LANE_BITS, ROW, Bits, Layout, Tile, bits_along, mirrored
from rawkern._jit.program import Statement

SLICE_BYTES = 32  # of k, in one instruction of the tensor cores
FMA_DEPTH = 8  # of k, in one turn of the loop of multiply-adds
# A shared-memory descriptor has, in units of 16 bytes: an address, the step from strip to strip, and in its
# high word the step from eight lines to the next. Its top bits name the swizzle.
_FIELD = 2**14 - 1
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}


def pack(out: Elements, it: Statement, layout: Layout) -> None:
    with out.each(layout.size // 2) as word:
        pair = out.registers("float32", 2)
        with out.each(2) as i:
            out.do(f"{pair}[{i}] = {out.evaluate(it.terms, layout, total(scaled(word, 2), i))[0]}")
        kind = type_name(out.variables[it.target].dtype)
        out.do(f"v{it.target}[{word}] = {out.say('pack_halves', kind, f'{pair}[0]', f'{pair}[1]')}")


def settle(out: Elements, it: Statement) -> None:
    out.call("wgmma_wait", it.depth)
    for term in it.terms:
        if not out.variables[number := out.read(term).variable].tile:
            _fence_registers(out, number)


def _fence_registers(out: Elements, number: int) -> None:
    variable = out.variables[number]
    assert variable.layout
    entry = "fence_words" if variable.width or variable.dtype == INT32 else "fence_floats"
    out.call(entry, f"v{number}", variable.layout.size // (variable.width or 1))


class _Dot:
    """Both operands are seen with k along their columns: the left one as it is, and the right transposed."""

    def __init__(self, out: Elements, statement: Statement, layout: Layout) -> None:
        assert statement.product
        self.out, self.it, self.layout, self.product = out, statement, layout, statement.product
        self.dtype, self.depth = self.product.dtype, self.product.depth
        self.kind, self.acc = type_name(self.dtype), f"v{statement.target}"
        left, right = map(out.read, statement.terms[1:])
        # The variable of a left operand that is in registers.
        self.words = None if out.variables[left.variable].tile else left.variable
        self.tiles = [out.tile_of(left) if self.words is None else None, out.tile_of(right).flipped()]
        self.is_in_place = read_of(out.nodes[statement.terms[0]]) == Read(statement.target)
        self.starts = [tile and out.start_of(tile) for tile in self.tiles]
        # The bits of each operand's rows that the accumulators' registers and the threads supply.
        self.sides = [
            layout.sliced((statement.shape[0], 1)),
            layout.sliced((1, statement.shape[1])).flipped(),
        ]
        self.slice = max(SLICE_BYTES // self.dtype.itemsize, 8)

    def print(self) -> None:
        out, addend = self.out, self.it.terms[0]
        if not self.is_in_place:
            with out.each(self.layout.size) as e:
                out.do(f"{self.acc}[{e}] = {out.evaluate([addend], self.layout, e)[0]}")
        getattr(self, f"_by_{self.product.method}")()

    def _operand(self, side: int) -> tuple[Tile, str]:
        tile, start = self.tiles[side], self.starts[side]
        assert tile and start
        return tile, start

    def _left_words(self, slab: str, step: str) -> str:
        first = total(scaled(slab, self.depth // 4), scaled(step, 4))
        return self.out.say("advance", f"v{self.words}", first)

    def _by_wgmma(self) -> None:
        out, node = self.out, self.out.nodes[self.it.terms[0]]
        columns, slabs = 4 * self.sides[1].size, self.sides[0].registers[1:]
        steps, descriptors = bits_along(1, self.depth, self.slice), {}
        for side in (0, 1) if self.words is None else (1,):
            tile, start = self._operand(side)
            groups = [tile.offset(it) for it in self.sides[side].threads[LANE_BITS + 2 :]]
            address = total("shared", start, linear("warp", [0, 0, *groups]))
            strips = tile.strip_bytes // 16 & _FIELD
            descriptors[side] = out.let(f"int32((({address} >> 4) & {_FIELD}) | {strips << 16})")

        def descriptor(side: int, *indices: tuple[str, Bits]) -> str:
            """Only its low word changes, which keeps it in the uniform registers."""
            tile = self._operand(side)[0]
            high = _SWIZZLE_MODES[tile.span] << 30 | 8 * tile.span // 16
            skipped = (linear(index, [tile.offset(it) // 16 for it in bits]) for index, bits in indices)
            signed, low = (high ^ 2**31) - 2**31, total(descriptors[side], *skipped)
            return f"(int64({signed << 32}) | int64(uint32({low})))"

        if self.words is not None:
            _fence_registers(out, self.words)
        if self.words is not None or not self.is_in_place:  # otherwise the last turn's wgmma still has them
            _fence_registers(out, self.it.target)
        out.do("wgmma_fence()")
        along_k = [int(tile is None or tile.minor == 1) for tile in self.tiles]
        with out.each(1 << len(steps)) as step, out.each(1 << len(slabs)) as slab:
            acc = out.say("advance", self.acc, scaled(slab, columns // 2))
            if self.words is None:
                form, left = "wgmma", descriptor(0, (step, steps), (slab, slabs))
            else:
                form, left = "wgmma_rs", self._left_words(slab, step)
            adds = f"int32({step} > 0)" if (node.op, node.value) == ("constant", 0) else "1"
            out.call(form, self.kind, columns, *along_k, acc, left, descriptor(1, (step, steps)), adds)
        out.do("wgmma_commit()")

    def _by_mma(self) -> None:
        out, steps = self.out, bits_along(1, self.depth, self.slice)
        slabs, columns = self.sides[0].registers[1:], self.sides[1].registers[1:]
        with out.each(1 << len(steps)) as step:
            left = "" if self.words is not None else self._fragments(0, slabs, (step, steps))
            right = self._fragments(1, columns[1:], (step, steps))
            with out.each(1 << len(slabs)) as slab, out.each(1 << len(columns)) as column:
                a = out.say("advance", left, scaled(slab, 4)) if left else self._left_words(slab, step)
                acc = out.say("advance", self.acc, scaled(total(scaled(slab, 1 << len(columns)), column), 4))
                out.call("mma", self.kind, acc, a, out.say("advance", right, scaled(column, 2)))

    def _fragments(self, side: int, blocks: Bits, step: tuple[str, Bits]) -> str:
        """Read four fragments for each block of 16 rows of an operand, at one slice of k."""
        out, (tile, start), warps = self.out, self._operand(side), self.sides[side].threads[LANE_BITS:]
        halves = (self.slice // 2, 8 * ROW) if side else (8 * ROW, self.slice // 2)
        kind = "float64" if self.dtype == FLOAT64 else "uint32"
        registers = out.registers(kind, 4 << len(blocks))
        with out.each(1 << len(blocks)) as block:
            if self.dtype == FLOAT64 or (
                self.dtype == FLOAT32 and tile.minor == 0
            ):  # which ldmatrix cannot do
                lanes = (1, 2, *bits_along(0, 8))
                with out.each(4) as i:
                    place = out.place(tile, (*lanes, *warps), (block, blocks), step, (i, halves))
                    source = out.say("carve", kind, total(start, place))
                    out.do(f"{registers}[{total(scaled(block, 4), i)}] = {source}[0]")
            else:  # each lane names one line of one of four matrices
                lanes = (*bits_along(1 - tile.minor, 8), *halves)
                place = total("shared", start, out.place(tile, (*lanes, *warps), (block, blocks), step))
                words = out.say("advance", registers, scaled(block, 4))
                out.call("load_matrices", words, f"int32({place})", int(tile.minor == 0))
        if self.dtype == FLOAT32:
            with out.each(4 << len(blocks)) as i:
                value = out.say("from_bits", "float32", f"{registers}[{i}]")
                out.do(f"{registers}[{i}] = uint32(round_to_tf32({value}))")
        return registers

    def _by_fma(self) -> None:
        out, depth = self.out, min(self.depth, FMA_DEPTH)
        along, turns = bits_along(1, depth), bits_along(1, self.depth, depth)
        with out.each(1 << len(turns), "each_rolled") as turn:
            operands = [self._fetched(side, along, (turn, turns)) for side in (0, 1)]
            with out.each(depth) as k, out.each(self.layout.size) as e:
                factors = []
                for side, (registers, bits, width) in enumerate(operands):
                    own = [mirrored(it) if side else it for it in self.layout.registers]
                    rows = reindexed(e, [it if it >= ROW else 0 for it in own], bits)
                    vector, place = split(out.let(total(rows, reindexed(k, along, bits))), width)
                    factors.append(f"{registers}[{vector}][{place}]")
                acc, dtype = f"{self.acc}[{e}]", out.variables[self.it.target].dtype
                if is_float(dtype):
                    out.do(f"{acc} = {spell_primitive('fma', dtype, [*factors, acc], dtype, out.language)}")
                else:
                    product = " * ".join(f"int32({it})" for it in factors)
                    out.do(f"{acc} = int32(uint32({acc}) + uint32({product}))")

    def _fetched(self, side: int, along: Bits, turn: tuple[str, Bits]) -> tuple[str, Bits, int]:
        """Read the thread's rows of an operand at a few k. Gives the packs, their bits and their width."""
        out, (tile, _), (rows, threads) = self.out, self._operand(side), self.sides[side]
        layout = Layout((*along, *rows), threads).led_by(tile.minor)
        width = min(layout.run(tile.minor), VECTOR_BYTES // tile.itemsize)
        registers = out.registers(out.say("pack_type", self.kind, width), layout.size // width)
        read_tile(out, registers, tile, self.dtype, layout, width, turn)
        return registers, layout.registers, width


def dot(out: Elements, statement: Statement, layout: Layout) -> None:
    _Dot(out, statement, layout).print()
