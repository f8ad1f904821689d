"""Reading Python's statements and branches, and the functions that they call, into one program.

No code of the user's runs. A branch or a loop is read once, for all the values that it may have.
"""

import ast
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from rawkern._loops import elementwise, indexing
from rawkern._loops.evaluation import UNSET, Evaluator, Frame
from rawkern._loops.expressions import FALSE, TRUE, Expr, Var, facts_of, negated, select
from rawkern._loops.host import CannotRoll
from rawkern._loops.merges import Merger, Slot, as_type, is_number, joined, type_of
from rawkern._loops.statements import If, Set, declared_in
from rawkern._loops.values import Builder, ShortList, Value, as_value
from rawkern._python.exits import with_plain_exits
from rawkern._python.liveness import Liveness, Names, assigned
from rawkern._python.source import definition_of, within

MAX_DEPTH = 16  # of calls
_RESULT = "the result"  # the variable that `return` sets
LOST = object()  # the value of a variable that the reader has not followed


class Maybe(NamedTuple):
    """The value of a variable that only some paths have set."""

    value: Any
    is_set: Expr


def as_maybe(name: str, value: Any) -> Maybe:
    if value is LOST:
        raise CannotRoll(f"{name} may have no value")
    return value if type(value) is Maybe else Maybe(value, FALSE if value is UNSET else TRUE)


@functools.lru_cache(maxsize=256)
def _callee(code: CodeType, _: str) -> tuple[list[ast.stmt], Liveness]:
    definition = definition_of(code)
    if definition is None or any(
        isinstance(it, ast.Yield | ast.YieldFrom) for it in within(definition.node.body)
    ):
        raise CannotRoll(f"{code.co_name} has no source, or is a generator")
    body = _returning_last(with_plain_exits(definition).node.body)
    return body, Liveness(body, Names([_RESULT]))


def _returning_last(block: Sequence[ast.stmt]) -> list[ast.stmt]:
    """A function's body with no `return`. What follows an `if` goes into its branches."""
    for at, it in enumerate(block):
        if isinstance(it, ast.Return):
            return [
                *block[:at],
                ast.copy_location(
                    ast.Assign([ast.Name(_RESULT, ast.Store())], it.value or ast.Constant(None)), it
                ),
            ]
        if isinstance(it, ast.If) and any(isinstance(inner, ast.Return) for inner in within([it])):
            ways = (_returning_last([*way, *block[at + 1 :]]) for way in (it.body, it.orelse))
            return [*block[:at], ast.copy_location(ast.If(it.test, *ways), it)]
    return [*block, ast.Assign([ast.Name(_RESULT, ast.Store())], ast.Constant(None), lineno=0)]


class Reader(Evaluator):
    """`LoopReader` adds the loops."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.merger = Merger(builder)
        self.flags: dict[str, Var] = {}  # by a variable of the outermost loop, whether a turn has set it
        self.shared_cells = Names()  # those of its variables that a closure can see

    # ---- Functions ----

    def enter(self, code: CodeType, function: int, globals: int) -> Frame:
        body, liveness = _callee(code, code.co_filename)
        if len(self.frames) > MAX_DEPTH:
            raise CannotRoll(f"{code.co_name} calls itself")
        return Frame(code, liveness, function, globals, body=body)

    def run_function(self, frame: Frame) -> Any:
        line = self.builder.line
        self.frames.append(frame)
        self._block(frame.body)
        self.builder.line = line
        return self.frames.pop().values[_RESULT]

    def note_closure_read(self, name: str) -> None:
        if name in self.shared_cells:
            raise CannotRoll(f"a function reads {name} from its closure, and the loop sets it")

    def variable(self, name: str) -> Any:
        return UNSET if (value := super().variable(name)) is LOST else value

    def named_value(self, name: str) -> Any:
        if type(value := super().named_value(name)) is not Maybe:
            return value
        if self.may_be_carried(name):
            raise CannotRoll(f"{name} may have no value")
        self.builder.check(value.is_set, UnboundLocalError, "a variable is read before it has a value")
        return value.value

    def may_be_carried(self, name: str) -> bool:
        """Whether a variable that this turn has not set may have a value from an earlier one."""
        raise NotImplementedError

    def loop(self, node: ast.For | ast.While) -> Any:
        raise NotImplementedError

    def jump(self, word: str) -> None:
        raise NotImplementedError

    def _live(self, names: Names) -> list[Any]:
        """The values of these variables, and of all those of the callers."""
        *callers, own = self.frames
        return [
            *(it for frame in callers for it in frame.values.values()),
            *(own.values.get(it) for it in names),
        ]

    # ---- Statements ----

    def _block(self, block: Sequence[ast.stmt]) -> bool:
        """Returns whether it goes on at its end, and has not jumped."""
        return all(map(self._statement, block))

    def _statement(self, node: ast.stmt) -> bool:
        self.builder.line = f"{Path(self.frames[-1].code.co_filename).name}:{node.lineno}"
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr():
                self.evaluate(node.value)
            case ast.Assign(targets=[ast.Subscript() as target]):
                self._assign(target, self.evaluate(node.value))
            case ast.Assign() | ast.AnnAssign():
                value = self.builder.named(self.evaluate(node.value))
                for each in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self._assign(each, value)
            case ast.AugAssign():
                self._update(node)
            case ast.If():
                return self._if(node)
            case ast.For() | ast.While():
                self.loop(node)
            case ast.Break() | ast.Continue():
                self.jump("break" if isinstance(node, ast.Break) else "continue")
                return False
            case _:
                raise CannotRoll(
                    f"it has a statement that a loop's kernel lacks ({type(node).__name__.lower()})"
                )
        return True

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            values = self.frames[-1].values
            is_new = value is not values.get(target.id)
            values[target.id] = self.builder.named(value)
            if is_new and len(self.frames) == 1 and target.id in self.flags:
                self.builder.emit(Set(self.flags[target.id], TRUE, False))
        elif isinstance(target, ast.Tuple | ast.List):
            if isinstance(value, Value) and value.shape and value.shape[0].number == len(target.elts):
                value = self.builder.named(tuple(self.item(value, at) for at in range(len(target.elts))))
            if type(value) not in (tuple, ShortList):
                raise CannotRoll("it unpacks something other than a tuple")
            for each, item in zip(target.elts, value, strict=True):
                self._assign(each, item)
        elif isinstance(target, ast.Subscript) and isinstance(x := self.evaluate(target.value), Value):
            indexing.setitem(self.builder, x, self.evaluate(target.slice), value)
        else:
            raise CannotRoll("it changes a Python object")

    def _update(self, node: ast.AugAssign) -> None:
        builder, target = self.builder, node.target
        if isinstance(target, ast.Subscript) and isinstance(x := self.evaluate(target.value), Value):
            old = indexing.getitem(builder, x, key := builder.named(self.evaluate(target.slice)))
        elif isinstance(target, ast.Name):
            old = self.evaluate(ast.Name(target.id))
        else:
            raise CannotRoll("it changes a Python object")
        new = self.operate(node.op, old, self.evaluate(node.value))
        if not is_number(old):
            elementwise.check_fits(new, old)
        if isinstance(target, ast.Subscript):
            indexing.setitem(builder, x, key, new)
        elif is_number(old):
            builder.updates_scalar |= not as_value(old).is_weak
            self._assign(target, new)
        else:
            indexing.store(builder, old, new)

    # ---- Branches ----

    def _if(self, node: ast.If) -> bool:
        frame, builder = self.frames[-1], self.builder
        if (truth := self.truth(node.test)) in (TRUE, FALSE):
            return self._block(node.body if truth is TRUE else node.orelse)
        live, first = frame.liveness.after[node], frame.values
        names = sorted(assigned(node) & live)
        first |= {name: self.variable(name) for name in names if name not in first}
        made, ends = If(truth, [], []), list[dict[str, Any] | None]()
        for block, way, holds in (
            (made.body, node.body, truth),
            (made.otherwise, node.orelse, negated(truth)),
        ):
            with builder.nested(block, facts_of(holds)):
                frame.values = dict(first)
                ends.append(frame.values if self._block(way) else None)
        if None in ends:  # a branch that jumps away leaves the other as the rest of the block
            goes_on = ends[0] is not None
            holds = truth if goes_on else negated(truth)
            builder.emit(If(negated(holds), made.otherwise if goes_on else made.body))
            builder.block += made.body if goes_on else made.otherwise
            builder.prover.facts += facts_of(holds)
            frame.values = ends[0] or ends[1] or {}
            return ends != [None, None]
        frame.values = first
        a, b = (it or {} for it in ends)
        changed = [name for name in names if a[name] is not b[name]]
        pairs = {name: (as_maybe(name, a[name]), as_maybe(name, b[name])) for name in changed}
        values = {name: [it.value for it in pair if it.is_set is not FALSE] for name, pair in pairs.items()}
        slots = [self._slot(name, it[0], it[-1], made, live) for name, it in values.items()]
        flags = {
            name: builder.variable(FALSE)
            for name, pair in pairs.items()
            if any(it.is_set is not TRUE for it in pair)
        }
        for side, (block, end) in enumerate(((made.body, a), (made.otherwise, b))):
            with builder.nested(block):
                frame.values, own = end, {name: pair[side] for name, pair in pairs.items()}
                self.merger.move(
                    [(it, own[it.name].value) for it in slots if own[it.name].is_set is not FALSE],
                    self._live(live),
                )
                block += (Set(flag, own[name].is_set, False) for name, flag in flags.items())
        builder.emit(made)
        frame.values = first | {name: a[name] for name in names} | dict.fromkeys(assigned(node) - live, LOST)
        frame.values |= {
            it.name: Maybe(it.value, flags[it.name]) if it.name in flags else it.value for it in slots
        }
        return True

    def _slot(self, name: str, a: Any, b: Any, made: If, live: Names) -> Slot:
        """For a variable that has these values at the ends of two branches."""
        if is_number(a) and is_number(b):
            return self.merger.for_number(name, joined(name, type_of(a), type_of(b)))
        old = self.frames[-1].values.get(name)
        if (
            (old is a or old is b)
            and isinstance(old, Value)
            and self.merger.is_sole(old, self._live(live | {name}))
        ):
            return Slot(name, old)
        inner = declared_in([made])
        return self.merger.for_array(name, a, lambda var: var not in inner)

    def branch(self, truth: Expr, *ways: Callable[[], Any]) -> Any:
        """The number that the first of two ways gives if `truth` holds, and else the second."""
        builder, made, values = self.builder, If(truth, [], []), list[Any]()
        if truth in (TRUE, FALSE):
            return ways[truth is FALSE]()
        for block, way, holds in zip((made.body, made.otherwise), ways, (truth, negated(truth)), strict=True):
            with builder.nested(block, facts_of(holds)):
                values.append(builder.named(way()))
        if not all(map(is_number, values)):
            raise CannotRoll("it chooses between arrays by a value")
        kind, is_on_device, _ = both = joined("a choice", *map(type_of, values))
        if not made.body and not made.otherwise and all(type_of(it)[0] is kind for it in values):
            parts = [
                select(truth, *it)
                for it in zip(
                    *(builder.element(as_type(builder, "", it, kind)) for it in values), strict=True
                )
            ]
            return Value(kind, (), lambda _: tuple(parts), is_on_device=is_on_device, mixed=both.mixed)
        slot = self.merger.for_number("a choice", both)
        for block, value in zip((made.body, made.otherwise), values, strict=True):
            with builder.nested(block):
                self.merger.move([(slot, value)], ())
        builder.emit(made)
        return slot.value
