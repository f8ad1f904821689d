"""Printing the statements that move elements: between registers, arrays and shared memory."""

from rawkern._backends.block.elements import Elements
from rawkern._backends.block.writer import scaled, total
from rawkern._backends.printers import type_name
from rawkern._core.device import WARP
from rawkern._core.dtypes import DType, compute_dtype, is_float
from rawkern._core.spec import VECTOR_BYTES
from rawkern._jit.formulas import Read
from rawkern._jit.layout import NO_LAYOUT, ROW, Bits, Layout, Tile, log2
from rawkern._jit.lowering.tensor_maps import box_of
from rawkern._jit.program import Statement


def _values(out: Elements, term: int, layout: Layout, vector: str, width: int, dtype: DType) -> str:
    """Work out one vector of a formula into new registers."""
    values = out.registers(type_name(compute_dtype(dtype)), width)
    with out.each(width) as i:
        out.do(f"{values}[{i}] = {out.evaluate([term], layout, total(scaled(vector, width), i))[0]}")
    return values


def _pack(out: Elements, term: int, layout: Layout, vector: str, width: int, dtype: DType) -> str:
    packed = out.packed(term, layout, vector, width, dtype)
    return packed or out.say(
        "make_pack", type_name(dtype), _values(out, term, layout, vector, width, dtype), width
    )


def _masks(out: Elements, it: Statement, layout: Layout, vector: str) -> tuple[str, str, str]:
    """A vector's offset, whether all of it is enabled, and for a ragged one each element's mask."""
    first = scaled(vector, it.width)
    offset, mask = out.evaluate(it.terms[:2], layout, first)
    if not it.ragged:
        return offset, mask, ""
    masks, whole = out.registers("boolean", it.width), out.registers("boolean", 1)
    out.do(f"{whole}[0] = {mask}")
    with out.each(it.width) as i:
        out.do(f"{masks}[{i}] = {out.evaluate(it.terms[1:2], layout, total(first, i))[0]}")
        out.do(f"{whole}[0] = {whole}[0] & {masks}[{i}]")
    return offset, f"{whole}[0]", masks


def load(out: Elements, it: Statement, layout: Layout) -> None:
    """Vectors stay packed, so that nothing waits for a load until its first use."""
    dtype, array = out.program.arrays[it.array], f"p{it.array}"
    with out.each(layout.size // it.width) as vector:
        offset, whole, masks = _masks(out, it, layout, vector)
        with out.when(whole):
            out.do(f"v{it.target}[{vector}] = {out.say('load', array, offset, it.width)}")
        with out.block("else"):
            values = _values(out, it.terms[2], layout, vector, it.width, dtype)
            if masks:
                with out.each(it.width) as i, out.when(f"{masks}[{i}]"):
                    out.do(f"{values}[{i}] = read({array}, {offset} + {i})")
            out.do(f"v{it.target}[{vector}] = {out.say('make_pack', type_name(dtype), values, it.width)}")


def store(out: Elements, it: Statement, layout: Layout) -> None:
    """A masked vector is not worked out, as the zeros and infinities there make divisions slow."""
    dtype, array = out.program.arrays[it.array], f"p{it.array}"
    with out.when(out.is_holder(layout)), out.each(layout.size // it.width) as vector:
        offset, whole, masks = _masks(out, it, layout, vector)
        with out.when(" | ".join(f"{masks}[{i}]" for i in range(it.width)) if masks else whole):
            pack = out.let(_pack(out, it.terms[2], layout, vector, it.width, dtype))
            with out.when(masks and whole):
                out.call("store", array, offset, pack)
            if masks:
                with out.block("else"), out.each(it.width) as i, out.when(f"{masks}[{i}]"):
                    out.do(f"write({array}, {offset} + {i}, {pack}[{i}])")


def atomic(out: Elements, it: Statement, layout: Layout) -> None:
    with out.each(layout.size) as e:
        offset, mask, *values = out.evaluate(it.terms, layout, e)
        out.do(f"v{it.target}[{e}] = {type_name(out.program.arrays[it.array])}(0)")
        with out.when(" & ".join(filter(None, [mask, out.is_holder(layout)]))):
            out.do(f"v{it.target}[{e}] = {_atomic(out, it, offset, *values)}")


def _atomic(out: Elements, it: Statement, offset: str, value: str, expected: str = "") -> str:
    """Update one element, and give what it held."""
    dtype, address = out.program.arrays[it.array], out.say("advance", f"p{it.array}", offset)
    kind, bits, is_wide = type_name(dtype), 8 * dtype.itemsize, dtype.itemsize == 8
    opcode, word, letter = f"atom{'.acq_rel.gpu' * bool(it.is_ordered)}.global", f"int{bits}", "rl"[is_wide]

    def as_word(number: str) -> str:
        return f"{word}({out.say('to_bits', kind, number)})"

    def swapped(old: str, new: str) -> str:
        return out.say("compare_and_swap", f"{opcode}.cas.b{bits}", word, letter, address, old, as_word(new))

    if it.how == "add" and is_float(dtype):
        return out.say("atomic", f"{opcode}.add.f{bits}", kind, "fd"[is_wide], address, value)
    if it.how == "cas":
        return out.say("from_bits", kind, swapped(as_word(expected), value))
    if it.how in ("max", "min") and is_float(dtype):
        # No instruction does this. Swap in the result until the element is what it was made of.
        words = out.registers(word, 2)
        found, assumed = f"{words}[0]", f"{words}[1]"
        out.do(f"{found} = {as_word(f'read(p{it.array}, {offset})')}")
        out.do(f"{assumed} = {word}(~{found})")
        with out.block("while", f"{found} != {assumed}"):
            out.do(f"{assumed} = {found}")
            new = out.combined(f"{it.how}imum", dtype, out.let(out.say("from_bits", kind, found)), value)
            out.do(f"{found} = {swapped(assumed, new)}")
        return out.say("from_bits", kind, found)
    family = {"add": "u", **dict.fromkeys(("max", "min"), "s" if dtype.kind == "i" else "u")}.get(it.how, "b")
    name = f"{opcode}.{it.how.replace('xchg', 'exch')}.{family}{bits}"
    return out.say("from_bits", kind, out.say("atomic", name, word, letter, address, as_word(value)))


def stage(out: Elements, it: Statement, layout: Layout) -> None:
    tile, dtype = out.tile_of(Read(it.target)), out.variables[it.target].dtype
    with out.when(out.is_holder(layout)), out.each(layout.size // it.width) as vector:
        place = out.place(tile, layout.threads, (vector, layout.registers[log2(it.width) :]))
        pack = _pack(out, it.terms[0], layout, vector, it.width, dtype)
        out.do(f"store({out.say('carve', type_name(dtype), total(tile.start, place))}, 0, {pack})")
    _fence(out)


def _fence(out: Elements) -> None:
    """Let wgmma and TMA, if the kernel has them, see this thread's writes to shared memory."""
    if out.has_async_proxy:
        out.do("fence_async_proxy()")


def fetch(out: Elements, it: Statement, layout: Layout) -> None:
    tile, dtype = out.tile_of(out.read(it.terms[0])), out.variables[it.target].dtype
    read_tile(out, f"v{it.target}", tile, dtype, layout, it.width)


def read_tile(
    out: Elements, packs: str, tile: Tile, dtype: DType, layout: Layout, width: int, *moves: tuple[str, Bits]
) -> None:
    """Read a thread's vectors of a tile. `moves` are indices that supply the bits which `layout` does not."""
    start = out.start_of(tile)
    with out.each(layout.size // width) as vector:
        place = out.place(tile, layout.threads, (vector, layout.registers[log2(width) :]), *moves)
        source = out.say("carve", type_name(dtype), total(start, place))
        out.do(f"{packs}[{vector}] = {out.say('load', source, 0, width)}")


def copy(out: Elements, it: Statement, layout: Layout) -> None:
    """A vector that is masked copies no bytes, and is filled with zeros."""
    tile = out.tile_of(Read(it.target))
    start, nbytes = out.start_of(tile, is_filled=True), it.width * tile.itemsize
    with out.when(out.is_holder(layout)), out.each(layout.size // it.width) as vector:
        offset, mask, _ = _masks(out, it, layout, vector)
        place = out.place(tile, layout.threads, (vector, layout.registers[log2(it.width) :]))
        source, valid = (
            out.say("advance", f"p{it.array}", offset),
            out.say("select", mask, f"int32({nbytes})", "int32(0)"),
        )
        out.call("copy_async", nbytes, f"int32({total('shared', start, place)})", source, valid)


def _box(out: Elements, it: Statement, barrier: str) -> None:
    """A tensor map's third axis moves the matrix's start, in steps of 16 bytes."""
    tile = out.tile_of(Read(it.target))
    tensor_map = out.say("map", f"m{out.program.maps.index((it.descriptor, it.rounds))}")
    start, row, column = out.evaluate(it.terms, NO_LAYOUT, "0")
    steps = out.let(f"int32({start} >> {log2(VECTOR_BYTES // tile.itemsize)})")
    (rows, columns), target = box_of(tile.shape, tile.itemsize), out.start_of(tile, is_filled=True)
    with out.each(tile.shape[0] // rows) as down, out.each(tile.shape[1] // columns) as across:
        place = total(
            "shared", target, scaled(down, tile.offset(rows * ROW)), scaled(across, tile.strip_bytes)
        )
        corner = f"{total(column, scaled(across, columns))}, {total(row, scaled(down, rows))}"
        out.do(f"tma_load({place}, {tensor_map}, {corner}, {steps}, {barrier})")


def open_ring(out: Elements, number: int) -> None:
    """Positions in a ring: of the next stage to be filled, of the one being read, and of one to release."""
    ring = out.program.rings[number]
    out.call("let", f"ring{number}", out.say("pipeline", total("shared", ring.barriers), ring.stages))
    for name, first in (("filled", 0), ("read", 2 * ring.stages - 1), ("held", -1))[: 2 + ring.is_released]:
        out.do(f"{out.registers('int32', 1, f'{name}{number}')}[0] = int32({first})")
    if ring.box_bytes:
        out.do(f"open_pipeline(ring{number}, {out.program.threads // WARP})")


def fill(out: Elements, it: Statement) -> None:
    ring, position = out.program.rings[it.ring], f"ring{it.ring}, filled{it.ring}[0]"
    for each in it.body:
        out.prepare(each.terms)
        if each.layout:
            copy(out, each, each.layout)
    if ring.box_bytes:
        with out.when("warp == 0"):
            if ring.is_released:
                out.do(f"wait_empty({position})")
            with out.when("elect_one()"):
                barrier = out.let(f"full_barrier({position})")
                out.do(f"barrier_expect({barrier}, {ring.box_bytes})")
                for each in (each for each in it.body if each.op == "box"):
                    _box(out, each, barrier)
            out.call("sync_warp")
    out.do(f"filled{it.ring}[0] = next_position({position})")


def await_stage(out: Elements, it: Statement) -> None:
    ring, position = out.program.rings[it.ring], f"ring{it.ring}, read{it.ring}[0]"
    out.do(f"read{it.ring}[0] = next_position({position})")
    if ring.box_bytes:
        out.do(f"wait_full({position})")
    if ring.has_copies:
        out.call("copy_wait", max(ring.stages - 2, 0))
        _fence(out)


def release(out: Elements, it: Statement) -> None:
    held = f"held{it.ring}[0]"
    out.call("sync_warp")
    with out.when(f"{held} >= 0"):
        out.do(f"release_stage(ring{it.ring}, {held})")
    out.do(f"{held} = {'int32(-1)' if it.how == 'last' else f'read{it.ring}[0]'}")
