"""Random programs with overlapping stores, aliases, branches and loops, held to NumPy."""

import numpy as np
import pytest
from fusion.whole_programs import TEAMS, assert_same, from_text, on_device, on_team
from hypothesis import given, settings
from hypothesis import strategies as st

import rawkern as rk

N = 6


class Writer:
    """Writes a function of matrices a, b and c, vectors u and v, and a count. All hold small integers."""

    def __init__(self, random):
        self.random, self.lines = random, ["def f(a, b, c, u, v, n):", "    s, w, k = np.sum(u), u + 1, 0"]
        self.block(1, [], 3)
        self.lines.append(f"    return {self.pick('s', 's, w', 's, w, k', 'u, a')}")

    def pick(self, *choices):
        return self.random.choice(choices)

    def index(self, counters):
        i, j = (self.pick(*counters or "2") for _ in range(2))
        return self.pick(
            i, i, i, f"{i} - 1", f"-1 - {i}", f"({i} + {j}) % {N}", "0", "-1", f"v[{i}] % {N}", f"k % {N}"
        )

    def span(self, counters):
        """Some slices of one length."""
        i = self.pick(*counters or "2")
        return self.pick(
            [":", ":", "::-1"], ["1:", ":-1", ":0:-1"], ["::2", "1::2", ":3", "3:"], [f":{i}", f"{N} - {i}:"],
            [f"{i}:", f":{N} - {i}"],
        )  # fmt: skip

    def vector(self, counters, span):
        matrix, part, index = self.pick(*"abc"), self.pick(*span), self.index(counters)
        return self.pick(
            f"{self.pick(*'uvw')}[{part}]", f"{matrix}[{index}, {part}]", f"{matrix}[{part}, {index}]"
        )

    def matrix(self, rows, columns):
        return f"{self.pick('a', 'b', 'c', 'a.T')}[{self.pick(*rows)}, {self.pick(*columns)}]"

    def element(self, counters):
        first, second = self.index(counters), self.index(counters)
        return self.pick(f"{self.pick(*'uvw')}[{first}]", f"{self.pick(*'abc')}[{first}, {second}]")

    def number(self, counters):
        span = self.span(counters)
        x, y = self.vector(counters, span), self.vector(counters, span)
        return self.pick(*[self.element(counters)] * 3, "s", "3", *counters, f"{x}.sum()", f"{x} @ {y}")

    def joined(self, operand):
        text = operand()
        for _ in range(self.random.randrange(3)):
            text = self.pick("({} + {})", "({} - {})", "np.maximum({}, {})", "({} * {} % 7)").format(
                text, operand()
            )
        return text

    def statement(self, counters):
        span, other, op = self.span(counters), self.span(counters), self.pick("=", "=", "+=", "-=")
        number = self.joined(lambda: self.number(counters))
        vector = self.joined(lambda: self.vector(counters, span))
        whole = self.joined(lambda: self.vector(counters, [":", "::-1"]))
        mask = f"{self.pick(*'uv')} > {self.number(counters)}"
        return self.pick(
            *[f"{self.element(counters)} {op} {number}"] * 3,
            *[f"{self.vector(counters, span)} {op} {self.pick(vector, f'{vector} + {number}', number)}"] * 4,
            f"{self.matrix(span, other)} {op} {self.joined(lambda: self.matrix(span, other))}",
            f"{self.vector(counters, span)} {op} {self.matrix(span, other)}.sum(1)",
            f"s {op} np.int64(0) + {number}",
            f"s = max(s, {self.element(counters)})",
            f"k += {self.pick('1', *counters)}",
            f"w = {whole} + 1",
            f"w = np.roll({whole}, {self.index(counters)})",
            f"{self.pick(*'uvw')} += {whole}",
            f"{self.pick(*'uvw')}[{mask}] = {self.pick('1', '2')}",
            f"u[:] = v[{whole} % {N}]",
            f"{self.element(counters)}, {self.element(counters)} = {self.element(counters)}, {number}",
            self.pick("a, b = b, a", "u, v = v, u"),
        )

    def block(self, depth, counters, most):
        for _ in range(self.random.randint(1, most)):
            indent, kind, name = "    " * depth, self.random.random(), f"i{depth}"
            if depth < 4 and kind < (0.7, 0.3, 0.15)[depth - 1]:
                outer = self.pick(*counters or "n")
                turns = self.pick("n", f"{N}", f"1, {N}", outer, f"{outer}, {N}", f"{N - 1}, -1, -2")
                self.lines.append(f"{indent}for {name} in range({turns}):")
                self.block(depth + 1, [*counters, name], 3)
            elif depth < 5 and kind > 0.85:
                self.lines.append(
                    f"{indent}if {self.number(counters)} {self.pick(*'<>', '!=')} {self.number(counters)}:"
                )
                self.block(depth + 1, counters, 2)
                ending = self.pick("", "", "else:", *("    break", "    continue") * bool(counters))
                self.lines += [indent + ending] * bool(ending)
                if ending == "else:":
                    self.block(depth + 1, counters, 2)
            else:
                self.lines.append(indent + self.statement(counters))


def arguments(xp, seed, aliasing):
    """The memory, and the arguments that show it."""
    memory = xp.asarray(np.random.default_rng(seed).integers(-4, 5, (4 * N, N)))
    a, b, c, u, v = memory[:N], memory[N : 2 * N], memory[2 * N : 3 * N], memory[-2], memory[-1]
    choices = [(a, b, c, u, v)] * 3 + [(a, a, c, u, u), (a, memory[2 : N + 2], a.T, c[1], b[:, 0])]
    return memory, choices[aliasing]


def check_program(random):
    text = "\n".join(Writer(random).lines)
    function, team, aliasing = from_text(text), random.choice(list(TEAMS)), random.randrange(5)
    fused = rk.fuse(on_device(function))
    with on_team(team):
        for count in (N - 1, 2):
            (memory, given), (reference, plain) = (arguments(xp, count, aliasing) for xp in (rk, np))
            with np.errstate(over="ignore"):
                wanted = function(*plain, count)
            try:
                assert_same([fused(*given, count), memory], [wanted, reference])
            except Exception as error:
                error.add_note(f"on {team}, with aliasing {aliasing} and n = {count}:\n{text}")
                raise
    return fused, given


@settings(max_examples=20)
@given(st.randoms(use_true_random=True))
def test_a_random_program_does_what_numpy_does(random):
    check_program(random)


@pytest.mark.sweep
@settings(max_examples=6)
@given(st.randoms(use_true_random=True))
def test_a_random_program_does_what_numpy_does_in_numba(random):
    with rk.options(backend="numba"):
        check_program(random)
