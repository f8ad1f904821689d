"""Epilogue: the elementwise work that a product or a convolution does before it stores a result."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from rawkern._core.dtypes import HALVES, DType, compute_dtype
from rawkern._core.plan import Scalar, View, Word
from rawkern._core.spec import VECTOR_BYTES, Shape, array_spec, broadcast_strides, same_strides
from rawkern._plan.builder import Parameter, reads
from rawkern._plan.layout import axes_of, merge, offset_calculator, vector_width
from rawkern._scalar.graph import Graph
from rawkern._scalar.program import trace_function
from rawkern._scalar.term import Term, replay, scalar_graph
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Tracer

Activation: TypeAlias = Callable[[Any], Any]


@dataclass(frozen=True)
class Epilogue:
    """The elementwise function `graph(accumulator, *extras)`, whose result is stored as `dtype`.

    The extras have the result's shape. With `second`, the graph has two outputs, and the second is stored
    there. The caller allocates that array: of any real dtype, aligned to 16 bytes, with the shape and element
    strides of the result. With `in_place`, the result is its one extra, which may be a strided block.
    """

    graph: Graph
    dtype: DType
    extras: tuple[View, ...] = ()
    words: tuple[int, ...] = ()
    second: View | None = None
    in_place: bool = False

    @property
    def is_fused(self) -> bool:
        """Whether the epilogue does more than convert one result."""
        return bool(self.second) or any(node.op not in ("input", "convert") for node in self.graph.nodes)

    def check(self, result: View) -> None:
        """Raise unless the graph and `second` fit the array that a planner has allocated for its result."""
        made = [self.graph.nodes[output].dtype for output in self.graph.outputs]
        stored = [compute_dtype(view.dtype) for view in self.outputs(result)]
        if made != stored:
            raise ValueError(f"an epilogue computes {made}, but its results are held as {stored}")
        if not (second := self.second):
            return
        if second.shape != result.shape or (
            result.spec.size
            and (
                second.spec.align < VECTOR_BYTES
                or not same_strides(result.shape, second.strides, result.strides)
            )
        ):
            raise ValueError(
                f"an epilogue's second result must be laid out as {result.spec}, not {second.spec}"
            )

    def outputs(self, result: View) -> list[View]:
        """The arrays to store: `result`, in whatever shape a kernel sees it, and `second` in the same."""
        return [result, self.second.restride(result.shape, result.strides)] if self.second else [result]

    def widest(self, result: View) -> int:
        """The most neighbouring results that make a vector in every output."""
        if self.in_place:
            axes = zip(result.shape[:-1], result.strides, strict=False)
            return vector_width(result, (stride for extent, stride in axes if extent > 1))
        return VECTOR_BYTES // max(view.dtype.itemsize for view in self.outputs(result))

    def early_extra(self, result: View) -> int:
        """The extra that Hopper's kernels should copy to shared memory while they multiply, or -1.

        It is of halves in aligned rows that differ, and takes the buffers of a lone result of halves.
        """
        for at, view in enumerate(self.extras if result.dtype in HALVES and not self.second else ()):
            steps = [step for extent, step in zip(view.shape[:-1], view.strides, strict=False) if extent > 1]
            if (
                view.dtype in HALVES
                and view.strides[-1] == 1
                and any(steps)
                and vector_width(view, steps) == 8
            ):
                return at
        return -1

    def followed_by(self, later: "Epilogue | None") -> "Epilogue":
        """Compose two epilogues: `later` takes this one's result. Only `later` may have scalars."""
        if later is None:
            return self
        own = 1 + len(self.extras)

        def both(values: list[Term]) -> list[Term]:
            builder = values[0].builder
            return replay(builder, later.graph, [*replay(builder, self.graph, values[:own]), *values[own:]])

        extras = (*self.extras, *later.extras)
        graph = scalar_graph(both, [self.graph.inputs[0], *(view.dtype for view in extras)])
        return replace(later, graph=graph, extras=extras)

    def viewed(self, change: Callable[[View], View]) -> "Epilogue":
        """Return this epilogue with `change` applied to each of its extras."""
        return replace(self, extras=tuple(map(change, self.extras)))

    def parameters(
        self, result: View, index: DType, width: int, *, by_element: bool = False
    ) -> tuple[dict[str, Hashable], dict[str, Parameter]]:
        """The constants and arguments of `lib/epilogue`, which finishes `width` neighbours at a time.

        The extras' offset calculator goes over the rows or, `by_element`, over all elements.
        """
        extras = self.extras or (result.restride((1,), (0,)),)  # any pointer stands in
        shape, strides = extras[0].shape, [view.strides for view in extras]
        rows = merge(axes_of(shape, strides, reversed(range(len(shape) - (not by_element)))), len(extras))
        steps = [view.strides[-1] * (shape[-1] > 1) for view in extras]

        def access(view: View, step: int) -> str:
            others = (stride for extent, stride in zip(shape[:-1], view.strides, strict=False) if extent > 1)
            return "b" if not step else "v" if step == 1 and vector_width(view, others) >= width else "g"

        constants: dict[str, Hashable] = {
            "epilogue": self.graph,
            "Outputs": tuple(view.dtype for view in self.outputs(result)),
            "Extras": tuple(view.dtype for view in extras),
            "EXTRA_RANK": len(rows),
            "EXTRA_LOADS": "".join(map(access, self.extras, steps)) or "-",
            "ROWWISE": sum(1 << k for k in range(len(extras)) if any(axis.strides[k] for axis in rows)),
            "IN_PLACE": self.in_place,
        }
        return constants, {
            "extras": [reads(view) for view in extras],
            "extra_calc": offset_calculator(rows, index),
            "extra_steps": [Scalar(step, index) for step in steps],
            "scalars": [Word(word) for word in self.words],
        }


def broadcast(view: View, shape: Shape) -> View:
    return view.restride(shape, broadcast_strides(view.spec, shape))


def trace_epilogue(
    accumulator_dtype: DType, dtype: DType, bias: View | None, activation: Activation | None
) -> Epilogue:
    """Trace `activation(accumulator + bias)` into an Epilogue, for a product of that `dtype`."""

    def epilogue(total: Tracer, *addend: Tracer) -> Any:
        value = Tracer(total.trace, total.term.to(dtype), ())
        value = value + addend[0] if addend else value  # type: ignore[operator]
        return activation(value.copy()) if activation else value

    kinds = [accumulator_dtype, bias.dtype] if bias else [accumulator_dtype]
    program = trace_function(epilogue, [array_spec((), kind) for kind in kinds])
    if program.returns_tuple:
        raise TraceError(f"an activation must return one array, not a sequence of {len(program.results)}")
    output = program.results[0].dtype
    graph, used, _ = program.graph([0], [output])
    whole = scalar_graph(lambda values: replay(values[0].builder, graph, [values[k] for k in used]), kinds)
    return Epilogue(whole, output, (bias,) if bias else ())
