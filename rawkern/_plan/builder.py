"""What planners write a Plan with."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import INT32, INT64, DType, refuse_complex
from rawkern._core.kernel import Field, KernelSpec, Param, Source, TensorMapLayout
from rawkern._core.options import Options
from rawkern._core.plan import Access, Argument, Launch, Plan, Scalar, View, Word
from rawkern._core.sizes import most, pinned
from rawkern._core.spec import ArraySpec, Shape, array_spec
from rawkern._plan.buffers import share_buffers

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_PARAMETER_BYTES = 4096

# One value, an array of them, or a struct of named fields.
Parameter: TypeAlias = Argument | Sequence[Argument] | Mapping[str, Argument]


def cdiv(count: int, step: int) -> int:
    """`count / step`, rounded up."""
    if type(count) is not int and getattr(count, "dtype", INT64).kind == "u":
        return count // step + (count % step != 0)  # as an unsigned count has no negative
    return -(-count // step)


def next_power_of_two(count: int) -> int:
    return 1 << most(count - 1, 0).bit_length()


def reads(view: View, layout: TensorMapLayout | None = None) -> Access:
    """Pass a view as a pointer that the kernel only reads through or, with a layout, as a tensor map."""
    return Access(view, False, layout)


def writes(view: View, layout: TensorMapLayout | None = None) -> Access:
    """Pass a view as a pointer that the kernel may write through or, with a layout, as a tensor map."""
    return Access(view, True, layout)


def int32(value: int) -> Scalar:
    return Scalar(value, INT32)


def int64(value: int) -> Scalar:
    return Scalar(value, INT64)


def struct(dtype: DType, **values: float) -> dict[str, Scalar]:
    """A parameter whose numbers both twins read by name, as in `extents.depth`."""
    return {name: Scalar(value, dtype) for name, value in values.items()}


def _field(argument: Argument) -> Field:
    if isinstance(argument, Access):
        kind = "tensor_map" if argument.layout else "write" if argument.writes else "read"
        return Field(kind, argument.view.dtype)  # type: ignore[arg-type]
    return Field("scalar", INT64 if isinstance(argument, Word) else argument.dtype)


def _declare(name: str, given: Parameter) -> tuple[Param, tuple[Argument, ...]]:
    """A parameter's declaration, and its arguments in order."""
    if isinstance(given, Mapping):
        fields = tuple(map(_field, given.values()))
        if len({field.nbytes for field in fields}) != 1:  # C would pad them, and the launcher does not
            raise TypeError(f"the fields of the kernel parameter {name} must all be of one size")
        return Param(name, fields, True, tuple(given)), tuple(given.values())
    values = tuple(given) if isinstance(given, Sequence) else (given,)
    return Param(name, tuple(map(_field, values)), isinstance(given, Sequence)), values


class PlanBuilder:
    """Collects the allocations and launches of one call."""

    def __init__(self, device: DeviceInfo, options: Options, operands: Sequence[ArraySpec]) -> None:
        self.device, self.options = device, options
        self.operands = [View(slot, spec) for slot, spec in enumerate(operands)]
        self._arrays = list(operands)
        self._launches: list[Launch] = []
        self.shares_scratch = False  # set by a planner with many temporaries, so that idle ones are reused

    def allocate(self, shape: Shape, dtype: DType, strides: Shape | None = None) -> View:
        """A new array, in C order by default. It is scratch unless the planner returns it."""
        self._arrays.append(array_spec(shape, dtype, strides, device=self.device.index))
        return View(len(self._arrays) - 1, self._arrays[-1])

    def launch(
        self,
        name: str,
        constants: Mapping[str, Hashable],
        arguments: Mapping[str, Parameter],
        *,
        grid: int | tuple[int, ...],
        threads: int,
        work: int,
        shared_bytes: int = 0,
        pdl: bool = False,
        source: Source | None = None,
        is_cooperative: bool = False,
        may_overwrite: bool = False,
    ) -> None:
        """Add a launch. `arguments` are in the kernel's order: a list is an array, and a dict a struct.

        `work` is the job's size in elements, which the simulator limits. `pdl` promises that every
        thread calls `await_earlier_kernels` before it touches global memory. `source` stands in for a file.
        `Launch` describes the other flags.
        """
        x, y, z = (*(grid if isinstance(grid, tuple) else (grid,)), 1, 1)[:3]
        if 0 in (x, y, z):
            return
        if any(blocks > limit for blocks, limit in zip((x, y, z), MAX_GRID, strict=True)):
            raise ValueError(
                f"the arrays are too large for {name}: it would take a grid of {(x, y, z)} blocks"
            )
        declared = [_declare(*named) for named in arguments.items()]
        params, values = tuple(it[0] for it in declared), tuple(it[1] for it in declared)
        refuse_complex(name, (field.dtype for param in params for field in param.fields))
        size = sum(field.nbytes for param in params for field in param.fields) + 4 * len(params)
        if size > MAX_PARAMETER_BYTES:
            raise ValueError(
                f"too many operands and axes for one kernel: {name} would take {size} bytes of "
                f"parameters, and the limit is {MAX_PARAMETER_BYTES}"
            )
        kernel = KernelSpec(name, pinned(tuple(constants.items())), params, source)
        threads, shared_bytes = pinned((threads, shared_bytes))
        pdl = pdl and self.device.arch >= 90
        backend = self.options.backend
        launch = Launch(
            kernel,
            backend,
            values,
            (x, y, z),
            threads,
            shared_bytes,
            work,
            pdl,
            None,
            is_cooperative,
            may_overwrite,
        )
        self._launches.append(launch)

    @property
    def launch_count(self) -> int:
        return len(self._launches)

    def spec_of(self, slot: int) -> ArraySpec:
        return self._arrays[slot]

    @contextlib.contextmanager
    def part(self, options: Options, first_word: int) -> Iterator[None]:
        """Plan a nested call, with its own options and with run-time scalars counted from `first_word`."""
        outer, self.options, start = self.options, options, len(self._launches)
        yield
        self.options = outer
        self._rewrite(lambda it: Word(it.index + first_word) if isinstance(it, Word) else it, start)

    def redirect(self, slot: int, operand: View) -> None:
        """Use an operand in place of an allocation that is laid out like it."""

        def moved(it: Argument) -> Argument:
            if isinstance(it, Access) and it.view.slot == slot:
                return replace(it, view=replace(it.view, slot=operand.slot))
            return it

        self._rewrite(moved, 0)
        self._arrays[slot] = array_spec((0,), operand.dtype, device=self.device.index)

    def _rewrite(self, change: Callable[[Argument], Argument], start: int) -> None:
        self._launches[start:] = (
            replace(launch, arguments=tuple(tuple(map(change, group)) for group in launch.arguments))
            for launch in self._launches[start:]
        )

    def finish(self, results: Sequence[View]) -> Plan:
        """Return the Plan. `results` are whole allocations, and each is returned with its view's layout."""
        for view in results:
            assert view.slot >= len(self.operands) and view.offset == 0
            self._arrays[view.slot] = view.spec
        slots = tuple(view.slot for view in results)
        plan = Plan(tuple(self._arrays), len(self.operands), slots, tuple(self._launches))
        return share_buffers(plan) if self.shares_scratch else plan
