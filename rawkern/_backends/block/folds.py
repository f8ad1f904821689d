"""Printing reductions and scans.

Both combine totals over one bit of an element's place at a time: within a thread for a register's bit, by a
shuffle for a lane's, and through shared memory for the warps'. A scan takes the bits from the lowest up, and
wherever its own bit is set, an element also takes in the other half's total.
"""

import itertools

from rawkern._backends.block.elements import Elements
from rawkern._backends.block.writer import linear, reindexed, total
from rawkern._backends.printers import type_name
from rawkern._jit.formulas import Read
from rawkern._jit.layout import LANE_BITS, Layout
from rawkern._jit.lowering.placing import folded_bits
from rawkern._jit.program import Statement


class _Fold:
    def __init__(self, out: Elements, statement: Statement, layout: Layout) -> None:
        self.out, self.it, self.layout = out, statement, layout
        self.dtype = out.variables[statement.target].dtype
        self.kind, self.is_scan = type_name(self.dtype), statement.op == "scan"
        self.bits = layout.registers  # those that the registers of `totals` still differ in
        self.totals = out.registers(self.kind, layout.size)

    def print(self) -> None:
        out, it, layout = self.out, self.it, self.layout
        with out.each(layout.size) as e:
            (value,) = out.evaluate(it.terms, layout, e)
            out.do(f"{self.totals}[{e}] = {value}")
            if self.is_scan:
                out.do(f"v{it.target}[{e}] = {value}")
        folded = folded_bits(it, out.variables[it.target].shape)
        steps = {bit: 0 for bit in layout.registers if bit & folded}
        steps |= {bit: 1 + (at >= LANE_BITS) for at, bit in enumerate(layout.threads) if bit & folded}
        for step, bits in itertools.groupby(sorted(steps) if self.is_scan else steps, steps.__getitem__):
            (self._in_registers, self._in_lanes, self._in_warps)[step](tuple(bits))
        if not self.is_scan:
            with out.each(1 << len(self.bits)) as e:
                out.do(f"v{it.target}[{e}] = {self.totals}[{e}]")

    def _combined(self, a: str, b: str) -> str:
        return self.out.combined(self.it.how, self.dtype, a, b)

    def _take_in(self, earlier: str, at: str, condition: str = "") -> None:
        """Have `earlier` come before each of a scan's elements that the total at this index covers."""
        out, every = self.out, self.layout.registers
        if self.is_scan:
            done = [it for it in every if it not in self.bits]
            with out.each(1 << len(done)) as k:
                own = (
                    f"v{self.it.target}[{total(reindexed(at, self.bits, every), reindexed(k, done, every))}]"
                )
                new = self._combined(earlier, own)
                out.do(f"{own} = {out.say('select', condition, new, own) if condition else new}")

    def _in_registers(self, bits: tuple[int, ...]) -> None:
        out, kept = self.out, tuple(it for it in self.bits if it not in bits)
        totals = out.registers(self.kind, 1 << len(kept))
        with out.each(1 << len(kept)) as e:
            first = reindexed(e, kept, self.bits)
            out.do(f"{totals}[{e}] = {self.totals}[{first}]")
            with out.each((1 << len(bits)) - 1) as k:
                at = out.let(total(first, reindexed(f"({k} + 1)", bits, self.bits)))
                self._take_in(f"{totals}[{e}]", at)
                out.do(f"{totals}[{e}] = {self._combined(f'{totals}[{e}]', f'{self.totals}[{at}]')}")
        self.totals, self.bits = totals, kept

    def _in_lanes(self, bits: tuple[int, ...]) -> None:
        """Both lanes of a pair combine the same two values, so they get the same bits."""
        out, lanes = self.out, [self.layout.threads.index(it) for it in bits]
        assert lanes == list(range(lanes[0], lanes[-1] + 1)), "every layout has an axis's lane bits in order"
        with out.each(len(lanes)) as k, out.each(1 << len(self.bits)) as e:
            distance, own = out.let(f"int32({1 << lanes[0]} << {k})"), out.let(f"{self.totals}[{e}]")
            other = out.let(f"shuffle_xor({own}, {distance})")
            self._take_in(other, e, f"((thread & {distance}) != 0)")
            out.do(f"{self.totals}[{e}] = {self._combined(own, other)}")

    def _in_warps(self, bits: tuple[int, ...]) -> None:
        """Each warp writes its totals, and every thread combines those of its group in the same order."""
        out, threads = self.out, self.layout.threads
        folded = folded_bits(self.it, out.variables[self.it.target].shape)
        done = folded & (2 * max(bits) - 1) if self.is_scan else folded
        order = (*bits, *(it for it in threads if it & ~done), *self.bits)
        slots = out.let(out.say("carve", self.kind, out.tile_of(Read(self.it.scratch)).start))
        warp = out.of_thread([1 << bits.index(it) if it in bits else 0 for it in threads])
        group = out.of_thread([1 << order.index(it) if it & ~done else 0 for it in threads])
        writers = Layout((), tuple(it if it in order else 0 for it in threads))
        with out.when(out.is_holder(writers)), out.each(1 << len(self.bits)) as e:
            out.do(f"{slots}[{total(group, warp, self._slot(e, order))}] = {self.totals}[{e}]")
        out.call("barrier")
        with out.each(1 << len(self.bits)) as e:
            first, own = out.let(total(group, self._slot(e, order))), f"{self.totals}[{e}]"
            out.do(f"{own} = {slots}[{first}]")
            with out.each((1 << len(bits)) - 1) as k:
                self._take_in(own, e, f"({warp} == {k} + 1)")
                out.do(f"{own} = {self._combined(own, out.let(f'{slots}[{first} + {k} + 1]'))}")

    def _slot(self, index: str, order: tuple[int, ...]) -> str:
        return linear(index, [1 << order.index(it) for it in self.bits])


def fold(out: Elements, statement: Statement, layout: Layout) -> None:
    _Fold(out, statement, layout).print()
