"""One thread's view of a program: its elements of each variable, their formulas and their addresses."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

from rawkern._backends.block.writer import Writer, linear, reindexed, scaled, split, total
from rawkern._backends.printers import spell_constant, spell_primitive, spell_word, type_name
from rawkern._core.dtypes import FLOAT32, DType
from rawkern._jit.formulas import Read, reachable, read_of
from rawkern._jit.layout import NO_LAYOUT, SCALAR, Bits, Layout, Tile, coordinate
from rawkern._jit.lowering.memory import stage_bytes
from rawkern._jit.program import BlockProgram, terms_in, walk

# The only bits of an address to which both a thread's index and a register's contribute.
_SWIZZLED_BITS = 0x70
_BIT_CASTS = ("float16", "bfloat16", "float64")  # those of float32 are primitives


class Elements(Writer):
    """A variable `v3` is an array of the thread's elements. Scalar formulas are worked out once."""

    def __init__(self, program: BlockProgram, backend: str) -> None:
        super().__init__(backend)
        self.program, self.nodes, self.variables = program, program.nodes, program.variables
        products = (it.product for it in walk(program.statements))
        self.has_async_proxy = bool(program.maps) or any(it and it.method == "wgmma" for it in products)
        self._reads: dict[int, frozenset[int]] = {}  # the variables that each node needs
        self._users = defaultdict[int, list[int]](list)  # and the reverse
        for at in reachable(self.nodes, terms_in(program.statements)):
            read, args = read_of(self.nodes[at]), self.nodes[at].args
            own = frozenset([read.variable] if read else ())
            self._reads[at] = own.union(*(self._reads[it] for it in args))
            for variable in self._reads[at]:
                self._users[variable].append(at)

    def read(self, term: int) -> Read:
        """The variable that a formula only reads."""
        read = read_of(self.nodes[term])
        assert read
        return read

    def _is_scalar(self, node: int) -> bool:
        variables = (self.variables[it] for it in self._reads[node])
        return all(it.shape == SCALAR and not it.tile for it in variables)

    def prepare(self, terms: Iterable[int], changing: Set[int] = frozenset()) -> None:
        """Work out the scalar parts of formulas, but for those that read a variable which is `changing`."""
        for at in reachable(self.nodes, terms):
            if at not in self.named and self._is_scalar(at) and self._reads[at].isdisjoint(changing):
                self.named[at] = self._node(at, self.named, NO_LAYOUT, "0")  # type: ignore[arg-type]

    def forget(self, variables: set[int]) -> None:
        """These variables are about to change."""
        for node in (it for variable in variables for it in self._users[variable]):
            for scope in self.named.maps:
                scope.pop(node, None)

    def evaluate(self, terms: Sequence[int], layout: Layout, index: str) -> list[str]:
        """Some formulas, at the element in a register of `layout`."""
        self.prepare(terms)
        names: dict[int, str] = {}
        for at in reachable(self.nodes, terms):
            names[at] = self.named.get(at) or self._node(at, names, layout, index)
        return [names[it] for it in terms]

    def expression(self, term: int) -> str:
        """A scalar formula as one expression, for the head of a loop."""
        node = self.nodes[term]
        if term in self.named:
            return self.named[term]
        if node.op == "remainder":
            return self.expression(node.args[0])
        return self._spelled(term, [self.expression(it) for it in node.args], NO_LAYOUT, "0")

    def _node(self, at: int, names: dict[int, str], layout: Layout, index: str) -> str:
        node = self.nodes[at]
        if node.op == "remainder":
            return names[node.args[0]]
        return self.let(self._spelled(at, [names[it] for it in node.args], layout, index))

    def _spelled(self, at: int, operands: list[str], layout: Layout, index: str) -> str:
        node = self.nodes[at]
        op, dtype, args, value = node
        if read := read_of(node):
            return self._input(read, layout, index)
        if op == "scalar":
            return spell_word(f"scalars[{self.program.words.index(value)}]", dtype, self.language)
        if op == "constant":
            return spell_constant(value, dtype, self.language)
        if op == "philox_word":
            return f"uint32({self.say(op, *operands, value)})"
        if op.removesuffix("_of_bits") in _BIT_CASTS:
            return self.say("from_bits", op.removesuffix("_of_bits"), operands[0])
        if (source := op.removeprefix("bits_of_")) in _BIT_CASTS:
            halves = self.say("pack_halves", source, operands[0], "float32(0)")
            return f"{dtype}({self.say('to_bits', source, operands[0]) if source == 'float64' else halves})"
        return spell_primitive(op, dtype, operands, self.nodes[args[0]].dtype, self.language)

    def _input(self, read: Read, layout: Layout, index: str) -> str:
        variable = self.variables[read.variable]
        if variable.kind in ("program_id", "num_programs"):
            name = "blockIdx" if variable.kind == "program_id" else "gridDim"
            return self.say("builtin", f"{name}.{'xyz'[variable.axis]}")
        registers, threads = layout.flipped(read.flipped)
        if variable.kind == "position":
            own = self.of_thread([coordinate(it, 1) for it in threads])
            return f"int32({total(own, linear(index, [coordinate(it, 1) for it in registers]))})"
        assert variable.layout
        at = reindexed(index, registers, variable.layout.registers)
        indices = split(at, variable.width) if variable.width else (at,)
        return f"v{read.variable}" + "".join(f"[{it}]" for it in indices)

    def packed(self, term: int, layout: Layout, vector: str, width: int, dtype: DType) -> str | None:
        """A vector of a formula that only reads a variable which has it packed so already."""
        read = read_of(self.nodes[term])
        if not read or (variable := self.variables[read.variable]).width != width or variable.dtype != dtype:
            return None
        is_alike = variable.layout and variable.layout.registers == layout.flipped(read.flipped).registers
        return f"v{read.variable}[{vector}]" if is_alike else None

    def of_thread(self, images: Sequence[int]) -> str:
        """A linear function of the thread's index."""
        text = linear("thread", images)
        return text if text == "0" else self.let(f"int32({text})", text)

    def is_holder(self, layout: Layout) -> str:
        """The condition that this thread is the first to hold its elements, or nothing if all are."""
        return f"((thread & {layout.copies}) == 0)" if layout.copies else ""

    def tile_of(self, read: Read) -> Tile:
        tile = self.variables[read.variable].tile
        assert tile
        return tile.flipped(read.flipped)

    def start_of(self, tile: Tile, is_filled: bool = False) -> str:
        """Where a tile is in shared memory: in its ring's stage that is being read, or filled."""
        if tile.ring < 0 or self.program.rings[tile.ring].stages == 1:
            return str(tile.start)
        stage = f"stage_at(ring{tile.ring}, {'filled' if is_filled else 'read'}{tile.ring}[0])"
        return self.let(f"int32({total(tile.start, scaled(stage, stage_bytes(tile)))})")

    def place(self, tile: Tile, threads: Bits, *indices: tuple[str, Bits]) -> str:
        """The bytes into a tile of the element that the thread's bits and those of other indices supply."""
        own = self.of_thread([tile.swizzled(it) for it in threads])
        mixed, rest = [own], []
        for index, bits in indices:
            images = [tile.swizzled(it) for it in bits]
            mixed.append(linear(index, [it & _SWIZZLED_BITS for it in images]))
            rest.append(linear(index, [it & ~_SWIZZLED_BITS for it in images]))
        return total(f"({' ^ '.join(it for it in mixed if it != '0') or '0'})", *rest)

    def combined(self, ufunc: str, dtype: DType, a: str, b: str) -> str:
        """One step of a reduction or a scan."""
        kind = type_name(dtype)
        if ufunc in ("add", "multiply"):
            unsigned = "uint64" if kind == "int64" else ""  # as C's signed integers must not overflow
            return f"{kind}({unsigned}({a}) {'+' if ufunc == 'add' else '*'} {unsigned}({b}))"
        if dtype == FLOAT32:
            return f"{ufunc}_float32({a}, {b})"
        return self.say("select", f"(({a} {'>' if ufunc == 'maximum' else '<'} {b}) | ({a} != {a}))", a, b)
