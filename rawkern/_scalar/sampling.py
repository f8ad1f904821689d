"""What a law is written with, and how it becomes the three functions of the kernel `random_sampler`.

A law is straight-line code for one trial. The steps that use no random bits are moved out of the loop here.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rawkern._core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType, compute_dtype
from rawkern._scalar.graph import Graph, Node, prune
from rawkern._scalar.term import Builder, Term


class Rule(NamedTuple):
    """What parameters must satisfy. `holds` takes Terms in a kernel, and numbers or arrays on the host."""

    text: str
    holds: Callable[..., Any]
    dtype: DType = FLOAT64  # of a parameter that has this rule to itself


class Search(NamedTuple):
    """Inversion for a count: where it applies, P(0), and for `Trial.count`, P(k + 1) / P(k) and the value."""

    applies: Term
    chance_of_zero: Term
    ratio: Term
    value: Term


class Trial(Builder):
    """One try at a value. It hands out the random bits, and collects the tests that the value must pass."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.accepted = 0, self.constant(True, BOOL)
        self.count = self.add("fresh", INT64)  # how far a search has come
        self.search: Search | None = None

    def add(self, op: str, dtype: DType, args: tuple[int, ...] = (), value: int = 0) -> Term:
        # Each compiler would fuse other products with their sums, and then the two streams would differ.
        is_product = op == "multiply" and dtype == FLOAT64
        return super().add("float64_product" if is_product else op, dtype, args, value)

    def word(self) -> Term:
        """64 new random bits."""
        self.words += 1
        return self.add("fresh", UINT64, value=self.words - 1)

    def uniform(self) -> Term:
        """A new uniform value that is neither 0 nor 1, and has the same law as 1 less itself."""
        return (self.word().apply("shift_right", 12).to(FLOAT64) + 0.5) * 2.0**-52

    def exponential(self) -> Term:
        return -self.uniform().apply("log")

    def normal(self) -> Term:
        return (self.exponential() * 2).apply("sqrt") * self.uniform().apply("cospi")

    def require(self, test: Term) -> None:
        """Reject this trial unless `test` holds."""
        self.accepted &= test


@dataclass(frozen=True, eq=False)
class Law:
    """A distribution: `formula(trial, *parameters)` gives one trial's value.

    A mixture names a law that is drawn `first`, from its leading parameters. That value is one more argument.
    """

    formula: Callable[..., Term]
    parameters: dict[str, Rule]
    joint: Sequence[Rule]  # each of these takes the parameters that its function names
    dtype: DType
    first: "Law | None"

    @functools.cached_property
    def rules(self) -> list[tuple[str, Callable[..., Any], list[str]]]:
        """Every rule in words, with its test and the parameters that the test takes."""
        return [
            *((it.text.format(name), it.holds, [name]) for name, it in self.parameters.items()),
            *((it.text, it.holds, list(inspect.signature(it.holds).parameters)) for it in self.joint),
        ]


def law(
    *joint: Rule, dtype: DType = FLOAT64, first: Law | None = None, **parameters: Rule
) -> Callable[[Callable[..., Term]], Law]:
    """Make a Law of a formula, with a rule for each of its parameters, in their order."""
    return lambda formula: Law(formula, parameters, joint, dtype, first)


def marker(dtype: DType) -> Any:
    """What stands in a result where a parameter was bad: NaN, or the lowest integer."""
    return math.nan if dtype.kind not in "iu" else int(np.iinfo(dtype).min)


class Sampler(NamedTuple):
    """A law as the kernel takes it. `prepare` reads the arrays and the run-time scalars that are listed."""

    prepare: Graph
    attempt: Graph
    search: Graph
    words: int
    arrays: list[int]
    scalars: list[int]


@functools.cache
def sampler(law: Law, dtype: DType, kinds: tuple[DType | None, ...]) -> Sampler:
    """The functions for a result of `dtype`. A kind is an array's dtype, or None for a number."""
    trial, leaves = Trial(), []
    wanted = [rule.dtype for rule in law.parameters.values()] + ([law.first.dtype] if law.first else [])
    for at, (kind, own) in enumerate(zip(kinds, wanted, strict=True)):
        numbers = sum(it is None for it in kinds[:at])
        if kind is None:
            leaves.append(trial.add("scalar", own, value=numbers))
        else:
            leaves.append(trial.add("input", kind, value=at - numbers).to(own))
    named, is_valid = dict(zip(law.parameters, leaves, strict=False)), trial.constant(True, BOOL)
    for _, holds, names in law.rules:
        is_valid &= holds(*(named[name] for name in names))
    if law.first:  # neither marker passes this
        is_valid &= leaves[-1] >= 0

    value, zero = law.formula(trial, *leaves), trial.constant(0, FLOAT64)
    search = trial.search or Search(trial.constant(False, BOOL), zero, zero, value.like(0))
    value, found = (it.to(compute_dtype(dtype)) for it in (value, search.value))
    held = [it.index for it in (value.like(marker(dtype)), is_valid, search.applies, search.chance_of_zero)]
    nodes = list(trial.nodes)
    bodies = [_loop_body(nodes, it, held) for it in ((trial.accepted, value), (search.ratio, found))]
    attempt, step = (Graph(tuple(nodes[at].dtype for at in held), *it) for it in bodies)
    prepare, arrays, scalars = prune(nodes, held)
    return Sampler(prepare, attempt, step, trial.words, arrays, scalars)


def _loop_body(
    nodes: list[Node], outputs: Sequence[Term], held: list[int]
) -> tuple[tuple[Node, ...], tuple[int, ...]]:
    """The nodes and outputs of the steps that change in a loop. What else they need is added to `held`.

    The held values are the body's inputs, and the fresh ones its scalars.
    """
    changes: list[bool] = []
    for node in nodes:
        changes.append(node.op == "fresh" or any(changes[arg] for arg in node.args))
    body = Builder()

    @functools.cache
    def copied(index: int) -> int:
        op, dtype, args, value = nodes[index]
        if changes[index] or op == "constant":
            return body.add("scalar" if op == "fresh" else op, dtype, tuple(map(copied, args)), value).index
        if index not in held:
            held.append(index)
        return body.add("input", dtype, value=held.index(index)).index

    results = tuple(copied(term.index) for term in outputs)
    return tuple(body.nodes), results
