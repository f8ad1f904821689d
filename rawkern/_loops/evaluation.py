"""Reading Python's expressions, on a rolled loop's values. What is not known here cannot be rolled."""

import ast
import builtins
import inspect
import operator
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from rawkern._loops import calls, elementwise, functions, indexing, python_numbers, reductions
from rawkern._loops.expressions import FALSE, TRUE, Expr, both, either, negated
from rawkern._loops.host import CannotRoll
from rawkern._loops.merges import joined, type_of
from rawkern._loops.outside import MISSING, Identity, Opaque, Outside
from rawkern._loops.values import Builder, ShortList, Value, as_value, number
from rawkern._python.guards import Wrapper, cell_value
from rawkern._python.liveness import Liveness

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.MatMult: "matmul"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.Invert: "invert", ast.USub: "neg"},
    **{
        ast.UAdd: "pos",
        ast.Eq: "eq",
        ast.NotEq: "ne",
        ast.Lt: "lt",
        ast.LtE: "le",
        ast.Gt: "gt",
        ast.GtE: "ge",
    },
}
UNSET = object()  # the value of a variable that has none, or none from this turn


@dataclass
class Frame:
    """A call of a function. That of the loop itself finds the variables which it has not set in the table."""

    code: CodeType
    liveness: Liveness
    function: int | None  # its slot
    globals: int
    body: Sequence[ast.stmt] = ()
    values: dict[str, Any] = field(default_factory=dict)


class Evaluator:
    """`Reader` adds what needs statements: branches and calls."""

    def __init__(self, builder: Builder) -> None:
        self.builder, self.outside = builder, Outside(builder)
        self.frames: list[Frame] = []

    def branch(self, truth: Expr, *ways: Any) -> Any:
        raise NotImplementedError

    def run_function(self, frame: Frame) -> Any:
        raise NotImplementedError

    def enter(self, code: CodeType, function: int, globals: int) -> Frame:
        raise NotImplementedError

    def variable(self, name: str) -> Any:
        frame, read = self.frames[-1], self.outside.read
        code = frame.code
        is_own = name in code.co_varnames or name in code.co_cellvars
        if name in frame.values:
            value = frame.values[name]
        elif frame.function is None and (is_own or name in code.co_freevars):
            value = read(name, 0, dict.get, name, MISSING)
        elif is_own:
            value = MISSING
        elif frame.function is not None and name in code.co_freevars:
            self.note_closure_read(name)
            value = read(name, frame.function, _from_closure, code.co_freevars.index(name))
        else:
            value = read(name, frame.globals, _from_globals, name)
        return UNSET if value is MISSING else value

    def named_value(self, name: str) -> Any:
        """That of a variable which an expression reads."""
        if (value := self.variable(name)) is UNSET:
            raise CannotRoll(f"{name} may have no value")
        return value

    def note_closure_read(self, name: str) -> None:
        raise NotImplementedError

    def truth(self, node: ast.expr) -> Expr:
        """Whether an expression is true. What the host can decide is a constant."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return negated(self.truth(node.operand))
        if not isinstance(node, ast.BoolOp):
            return self._truth_of(self.evaluate(node))
        found, is_and = self.truth(node.values[0]), isinstance(node.op, ast.And)
        for other in node.values[1:]:
            found = self._then(found, is_and, lambda other=other: self.truth(other))
        return found

    def _then(self, first: Expr, is_and: bool, second: Any) -> Expr:
        """`first and second()`, or `or`. The second may be safe to work out only where it counts."""
        if first in (TRUE, FALSE):
            return second() if (first is TRUE) == is_and else first
        ways = (lambda: _as_bool(second()), lambda: not is_and)
        found = self._truth_of(self.branch(first if is_and else negated(first), *ways))
        if found.op == "select":
            return (both if is_and else either)(first, found.args[1])
        return both(first, found) if is_and else found

    def _truth_of(self, value: Any) -> Expr:
        if type(value) in (str, tuple, ShortList, type(None)):
            return TRUE if value else FALSE
        if isinstance(value, Value) and value.kind is bool:
            return self.builder.let(self.builder.element(value)[0])
        return self.builder.let(
            self.builder.element(as_value(python_numbers.to_python(self.builder, bool, value)))[0]
        )

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        name = OPERATORS[type(op)]
        if name == "matmul":
            return reductions.matmul(self.builder, *operands)
        if all(
            type(it) in (str, type(None), type) or isinstance(it, np.dtype) for it in operands
        ) and name in ("eq", "ne"):
            return getattr(operator, name)(*operands)
        if name == "add" and all(type(it) is tuple for it in operands):
            return operands[0] + operands[1]
        return elementwise.operate(self.builder, name, *operands)

    def evaluate(self, node: ast.expr | None) -> Any:
        match node:
            case None | ast.Constant():
                return node and node.value
            case ast.Name():
                return self.named_value(node.id)
            case ast.Tuple() | ast.List():
                return (tuple if isinstance(node, ast.Tuple) else ShortList)(map(self.evaluate, node.elts))
            case ast.Slice():
                return slice(*map(self.evaluate, (node.lower, node.upper, node.step)))
            case ast.BinOp():
                return self.operate(node.op, self.evaluate(node.left), self.evaluate(node.right))
            case ast.UnaryOp(op=ast.Not()):
                return _as_bool(self.truth(node))
            case ast.UnaryOp():
                return self.operate(node.op, self.evaluate(node.operand))
            case ast.Compare():
                return self._compare(self.evaluate(node.left), node.ops, node.comparators)
            case ast.BoolOp():
                return self._first_to_decide(isinstance(node.op, ast.And), node.values)
            case ast.IfExp():
                return self.branch(
                    self.truth(node.test),
                    lambda: self.evaluate(node.body),
                    lambda: self.evaluate(node.orelse),
                )
            case ast.Attribute():
                return self._attribute(self.evaluate(node.value), node.attr)
            case ast.Subscript():
                return self.item(self.evaluate(node.value), self.evaluate(node.slice))
            case ast.Call() if all(it.arg for it in node.keywords):
                function, args = self.evaluate(node.func), list(map(self.evaluate, node.args))
                return self._call(
                    function, args, {str(it.arg): self.evaluate(it.value) for it in node.keywords}
                )
        raise CannotRoll(f"it has an expression that a loop's kernel lacks ({type(node).__name__})")

    def _first_to_decide(self, is_and: bool, nodes: list[ast.expr]) -> Any:
        first = self.builder.named(self.evaluate(nodes[0]))
        ways = [lambda: self._first_to_decide(is_and, nodes[1:]), lambda: first]
        return self.branch(self._truth_of(first), *ways[:: 1 if is_and else -1]) if nodes[1:] else first

    def _compare(self, left: Any, ops: list[ast.cmpop], nodes: list[ast.expr]) -> Any:
        op, right = ops[0], self.evaluate(nodes[0])
        if isinstance(op, ast.Is | ast.IsNot) and (left is None or right is None):
            found = (left is right) == isinstance(op, ast.Is)
        elif type(op) not in OPERATORS:
            raise CannotRoll("it compares with `in` or `is`")
        else:
            found = self.operate(op, left, right)
        if not ops[1:]:
            return found
        types = [type_of(found)]

        def rest() -> Expr:
            types.append(type_of(later := self._compare(right, ops[1:], nodes[1:])))
            return self._truth_of(later)

        truth = self._then(self._truth_of(found), True, rest)
        kind, is_on_device, _ = each = joined("a comparison", types[0], types[-1])
        if kind is bool:
            return _as_bool(truth)
        return number(kind, truth, is_on_device=is_on_device, mixed=each.mixed)

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Opaque):
            return self.outside.attribute(owner, name)
        if isinstance(owner, ModuleType):
            return getattr(owner, name)
        if isinstance(owner, np.ufunc) or hasattr(owner, "_op"):
            return calls.Method(owner, name)
        return calls.attribute(self.builder, as_value(owner), name)

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Value) and not owner.is_weak:
            return indexing.getitem(self.builder, owner, key)
        if isinstance(key, Value):
            key = self.builder.fixed(indexing.as_integer(self.builder, key))
        if isinstance(owner, Opaque) and type(key) in (int, str):
            return self.outside.item(owner, key)
        if type(owner) not in (tuple, ShortList):
            raise CannotRoll("it indexes something other than an array on the device")
        return type(owner)(owner[key]) if type(key) is slice else owner[key]

    def _call(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if not isinstance(function, Opaque):
            return calls.call(self.builder, function, args, keywords)
        builder, read, (slot, name, kind) = self.builder, self.outside.read, astuple(function)
        if kind is MethodType:
            inner, owner = (read(name, slot, getattr, it) for it in ("__func__", "__self__"))
            return self._call(inner, [owner, *args], keywords)
        if issubclass(kind, Wrapper) and hasattr(kind, "explain") and "out" not in keywords:
            return self._copied(self._call(read(name, slot, getattr, "__wrapped__"), args, keywords))
        if kind is not FunctionType:
            raise CannotRoll(f"it calls {name}")
        table = builder.table
        code = table[builder.steps.add(table, lambda table: table[slot].__code__, Identity)]
        frame = self.enter(code, slot, read(name, slot, getattr, "__globals__").slot)
        if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
            raise CannotRoll(f"{name} takes any number of arguments")
        given = inspect.signature(table[slot], follow_wrapped=False).bind(*args, **keywords).arguments
        for at, each in enumerate(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]):
            default = at - code.co_argcount if at < code.co_argcount else each
            frame.values[each] = (
                builder.named(given[each]) if each in given else read(each, slot, _default, default)
            )
        return self.run_function(frame)

    def _copied(self, result: Any) -> Any:
        """A fused function's results are new arrays."""
        if type(result) in (tuple, ShortList):
            return type(result)(map(self._copied, result))
        return result if result is None else functions.copy(self.builder, result)


def _as_bool(truth: Expr) -> Any:
    return (
        truth is TRUE if truth in (TRUE, FALSE) else Value(bool, (), lambda _: (truth,), is_on_device=False)
    )


def _from_closure(function: Any, at: int) -> Any:
    return cell_value(function.__closure__[at], MISSING)


def _from_globals(names: dict[str, Any], name: str) -> Any:
    return names[name] if name in names else vars(builtins).get(name, MISSING)


def _default(function: Any, key: int | str) -> Any:
    return (function.__kwdefaults__ if type(key) is str else function.__defaults__)[key]
