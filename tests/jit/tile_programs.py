"""Random tile programs, and a NumPy model of `rawkern.language` that runs them in float64.

Every value is a small integer, so any dtype and any order of summation give exactly the model's result.
"""

import random
import types

import numpy as np

SIDE = 256  # of the square arrays that a program reads and writes
_MOST_ELEMENTS = 128 * 64


class _Array(np.ndarray):
    def to(self, dtype):
        return self


class Pointer:
    __array_ufunc__ = None

    def __init__(self, array, offsets=0):
        self.array, self.offsets = array.reshape(-1), offsets

    def __add__(self, offsets):
        return Pointer(self.array, self.offsets + offsets)


def _load(pointer, mask=True, other=0):
    offsets, mask = np.broadcast_arrays(pointer.offsets, mask)
    return np.where(mask, pointer.array[np.where(mask, offsets, 0)], other).view(_Array)


def _store(pointer, value, mask=True):
    offsets, value, mask = np.broadcast_arrays(pointer.offsets, value, mask)
    pointer.array[offsets[mask]] = value[mask]


def _descriptor(base, shape, strides, block):
    def places(corner):
        rows, columns = corner[0] + np.arange(block[0])[:, None], corner[1] + np.arange(block[1])
        mask = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
        return base + (rows * strides[0] + columns * strides[1]), mask

    return types.SimpleNamespace(
        load=lambda corner: _load(*places(corner)),
        store=lambda corner, value: _store(places(corner)[0], value, places(corner)[1]),
    )


def _viewed(function):
    return lambda *args: np.asarray(function(*args)).view(_Array)


MODEL = types.SimpleNamespace(
    load=_load,
    store=_store,
    make_tensor_descriptor=_descriptor,
    float32=None,
    zeros=_viewed(lambda shape, dtype: np.zeros(shape)),
    dot=_viewed(lambda a, b, acc=0: a @ b + acc),
    **{
        it: _viewed(getattr(np, it))
        for it in ["arange", "where", "maximum", "minimum", "sum", "max", "min", "cumsum"]
    },
)


def is_pipelined(seed):
    """Whether a program is mostly loops of products, for Hopper's tensor cores."""
    return seed % 3 == 2


class _Writer:
    """The kernel reads `x`, reads and writes `work`, and leaves each of its blocks in a layer of `out`."""

    def __init__(self, seed):
        self.random, self.lines, self.depth = random.Random(seed), [], 1
        self.pick = self.random.choice
        extents = self.pick([(16, 32, 64), (32, 64, 128), (64, 64, 128), (1, 2, 8, 16, 64), (4, 16, 128)])
        self.is_pipelined = is_pipelined(seed)
        self.extents = (
            [64, self.pick([64, 128]), self.pick([32, 64])]
            if self.is_pipelined
            else [self.pick(extents) for _ in range(3)]
        )
        self.blocks, self.moves, self.count = {}, ["0", "16", "n // 16 * 16"], 0

    def chance(self, share):
        return self.random.random() < share

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def name(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def shape(self):
        rows, columns = self.pick(self.extents), self.pick(self.extents)
        return rows, min(columns, _MOST_ELEMENTS // rows)

    def corner(self):
        moves = self.moves[-2:] if self.depth > 1 and self.chance(0.7) else self.moves
        return [self.pick(moves) + (" + 3" if self.chance(0.1) else "") for _ in range(2)]

    def places(self, array, shape, may_repeat):
        """A block of pointers, and any mask."""
        (top, left), strides = self.corner(), ["side", "1"]
        rows, columns = (
            f"({top} + rl.arange(0, {shape[0]}))[:, None]",
            f"({left} + rl.arange(0, {shape[1]}))[None, :]",
        )
        masks = [f"{rows} < n", f"{columns} < n", f"({rows} < m) & ({columns} < m)", f"{rows} != {columns}"]
        if may_repeat and self.chance(0.15):
            columns = f"{columns} % {self.pick(['m', 'n'])}"
        if self.chance(0.3):
            strides.reverse()
        mask = f", mask={self.pick(masks)}" if self.chance(0.5) else ""
        return f"{array} + ({rows} * {strides[0]} + {columns} * {strides[1]})", mask

    def descriptor(self, array, shape):
        base, extents = self.pick([array, f"{array} + m"]), self.pick(["m, m", "n, n", "side - 1, 200"])
        corner = ", ".join(it + (" - 16" if self.chance(0.1) else "") for it in self.corner())
        return f"rl.make_tensor_descriptor({base}, [{extents}], [side, 1], {list(shape)})", f"[{corner}]"

    def load(self, shape):
        array = "work" if self.chance(0.15) else "x"
        if self.chance(0.25):
            return f"{self.load(shape[::-1])}.T"
        if self.chance(0.4):
            return "{}.load({})".format(*self.descriptor(array, shape))
        pointers, mask = self.places(array, shape, True)
        return f"rl.load({pointers}{mask}{', other=2' if mask and self.chance(0.2) else ''})"

    def vector(self, length):
        known = [
            (name, it.index(length)) for name, it in self.blocks.items() if length in it and len(it) == 2
        ]
        vectors = [name for name, it in self.blocks.items() if it == (length,)]
        if vectors and self.chance(0.4):
            return self.pick(vectors)
        if known and self.chance(0.7):
            name, axis = self.pick(known)
            return _small(f"rl.{self.pick(['sum', 'max', 'min'])}({name}, {1 - axis})")
        return f"rl.load(x + {self.corner()[0]} + rl.arange(0, {length})).to(rl.float32)"

    def operand(self, shape):
        return self.load(shape) if self.chance(0.65) else f"{_small(self.tile(shape, 1))}.to(dtype)"

    def product(self, shape, addend=""):
        depth = min(self.pick(self.extents), _MOST_ELEMENTS // max(shape))
        operands = f"{self.operand((shape[0], depth))}, {self.operand((depth, shape[1]))}"
        if addend and self.chance(0.6):
            return f"rl.dot({operands}, {addend}.to(total)).to(rl.float32)"
        return f"({addend and addend + '.to(total) + '}rl.dot({operands})).to(rl.float32)"

    def tile(self, shape, budget):
        """An expression for a float32 block."""
        known = [name + ".T" * (it != shape) for name, it in self.blocks.items() if shape in (it, it[::-1])]
        kind = (
            self.pick(["dot", "dot", "pair", "rows", "columns", "scan", "where", "leaf"])
            if budget
            else "leaf"
        )
        if kind == "leaf":
            leaf = self.pick(known) if known and self.chance(0.8) else f"{self.load(shape)}.to(rl.float32)"
            return leaf + ".T" * (shape[0] == shape[1] and self.chance(0.3))
        if kind == "dot":
            return self.product(shape)
        first = self.tile(shape, budget - 1)
        if kind == "scan":
            return f"rl.cumsum({_small(first)}, {self.pick([0, 1])})"
        if kind == "where":
            return f"rl.where(rl.arange(0, {shape[0]})[:, None] < rl.arange(0, {shape[1]}), {first}, -1.0)"
        if kind == "pair":
            return f"({first} - {self.tile(shape, budget - 1)})"
        return (
            f"({first} + {self.vector(shape[0]) + '[:, None]' if kind == 'rows' else self.vector(shape[1])})"
        )

    def define(self):
        shape, name = self.shape(), self.name("b")
        if self.blocks and self.chance(0.2):
            shape = shape[:1]
        self.line(f"{name} = {self.tile(shape, 2) if len(shape) == 2 else self.vector(*shape)}")
        self.blocks[name] = shape

    def update(self):
        name, shape = self.pick(list(self.blocks.items()))
        if len(shape) == 1:
            self.line(f"{name} = {name} + {_small(self.vector(*shape))}")
        elif self.chance(0.6):
            self.line(f"{name} = {self.product(shape, self.pick([name, name, _small(name)]))}")
        else:
            self.line(f"{name} = {_small(self.tile(shape, 2))}")

    def accumulate(self):
        name, shape = self.pick([it for it in self.blocks.items() if len(it[1]) == 2])
        depth = min(self.pick(self.extents), _MOST_ELEMENTS // max(shape))
        left = self.load((shape[0], depth))
        if self.chance(0.4):  # as in attention
            scores = f"rl.dot({self.load((shape[0], 32))}, {self.load((32, depth))})"
            left = f"{_small(scores)}.to(dtype)"
        addend = self.pick([name, name, _small(name), f"{_small(name)} * {self.vector(shape[0])}[:, None]"])
        self.line(f"{name} = rl.dot({left}, {self.load((depth, shape[1]))}, {addend})")

    def store(self):
        shape = self.shape()
        value = _small(self.tile(shape, 1))
        if self.chance(0.3):
            self.line("{}.store({}, {})".format(*self.descriptor("work", shape), value))
        else:
            pointers, mask = self.places("work", shape, False)
            self.line(f"rl.store({pointers}, {value}{mask})")

    def inner(self, head, move=None):
        blocks, moves = self.blocks.copy(), self.moves.copy()
        self.line(head)
        self.depth += 1
        self.moves += [move] * bool(move)
        for _ in range(self.pick([1, 1, 2, 3])):
            self.statement()
        self.depth -= 1
        self.blocks, self.moves = blocks, moves

    def loop(self):
        counter, kind = self.name("i"), self.pick(["for", "for", "while", "pointers"])
        name, shape = self.pick(list(self.blocks.items()))
        if kind == "while":
            self.line(f"{counter} = rl.load(bounds)")
            self.inner(f"while {counter} < n:", f"{counter} // 16 * 16")
            self.line(f"    {counter} += 16")
        elif kind == "pointers" and len(shape) == 2:
            depth, pointers = min(self.pick(self.extents), _MOST_ELEMENTS // max(shape)), self.name("p")
            self.line(f"{pointers} = {self.places('x', (shape[0], depth), True)[0]}")
            self.inner(f"for {counter} in range(n // 8):")
            self.line(
                f"    {name} += rl.dot(rl.load({pointers}), {self.load((depth, shape[1]))}).to(rl.float32)"
            )
            self.line(f"    {pointers} += {self.pick(['16', '8 * side', '1'])}")
        else:
            bounds = self.pick(["0, n, 16", "0, m, 16", "m, -1, -16", "m, n - 64, 16", "16, 32, m"])
            self.inner(f"for {counter} in range({bounds}):", counter)

    def branch(self):
        self.inner(
            f"if {self.pick(self.moves)} < {self.pick(['n', 'm', 'rl.load(bounds) + 20'])} - 32 or n < 0:"
        )
        if self.chance(0.5):
            self.inner("else:")

    def statement(self):
        kinds = [self.define, self.update, self.update, self.update, self.store]
        if self.is_pipelined and self.depth < 3 and self.chance(0.8 / self.depth**2):
            return self.loop()
        kinds += [self.accumulate] * 6 * self.is_pipelined
        return self.pick(
            kinds + [self.loop, self.loop, self.branch][: (3 - self.depth) * 3] * (3 - self.depth)
        )()

    def program(self):
        self.define()
        for _ in range(self.pick([2, 3, 4])):
            self.statement()
        for layer, (name, shape) in enumerate(self.blocks.items()):
            rows = f"rl.arange(0, {shape[0]})[:, None] * side + " * (len(shape) == 2)
            self.line(f"rl.store(out + {layer * SIDE**2} + {rows}rl.arange(0, {shape[-1]}), {name})")
        return "\n".join(["def kernel(x, work, out, bounds, side, m, n, dtype, total):", *self.lines, ""])


def _small(text):
    return f"rl.minimum(rl.maximum({text}, -3.0), 3.0)"


def source(seed):
    return _Writer(seed).program()
