"""Printing a Plan as straight-line Python. A loop over the plan would cost more than the launch itself."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from rawkern._array import Array
from rawkern._backends import parallel
from rawkern._core import sizes
from rawkern._core.device import Device
from rawkern._core.kernel import Im2col, TensorMapLayout
from rawkern._core.plan import Access, Launch, Plan, Word
from rawkern._core.sizes import Number, Record, Size, pinned, plain
from rawkern._core.spec import ArraySpec, Shape, interned_spec
from rawkern._runtime import ordering, profile
from rawkern._runtime.launcher import Launcher
from rawkern._runtime.shared import shared_by

# `run(*operands, words=(), out=None)` allocates, orders and launches, and returns the results.
Run: TypeAlias = Callable[..., Any]
# Gives the Run for some specs, or None if they fail a guard.
Specialiser: TypeAlias = Callable[[Sequence[ArraySpec]], Any]


def bind(device: Device, plan: Plan, returns_tuple: bool) -> Run:
    """Bind a plan whose sizes are all plain numbers."""
    printer = _Printer(device, plan, lambda: plan.launches)
    printer.names["specs"] = ()
    return printer.run(returns_tuple, takes_out=False)


def bind_class(
    device: Device,
    plan: Plan,
    record: Record,
    launches_for: Callable[..., Sequence[Launch]],
    returns_tuple: bool,
    takes_out: bool,
) -> Specialiser:
    """Bind a plan that has symbolic sizes.

    `launches_for(*specs)` plans for those very specs, which only a profile or a capture needs.
    """
    printer = _Printer(device, plan, launches_for)
    printer.sized["specs"] = "specs"
    printer.run(returns_tuple, takes_out)
    return printer.specialiser(record)


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    return next(it for it in compile(source, "<rawkern launch>", "exec").co_consts if type(it) is CodeType)


def _encoder(device: Device, layout: TensorMapLayout, shape: Shape, strides: Shape) -> Callable[[int], bytes]:
    sized = replace(layout, shape=shape, strides=strides)
    return functools.lru_cache(maxsize=256)(functools.partial(device.encode_tensor_map, sized))


class _Printer:
    """What depends on sizes is a leading parameter of `run`, and everything else one of its globals."""

    def __init__(self, device: Device, plan: Plan, launches_for: Callable[..., Sequence[Launch]]) -> None:
        self.device, self.plan = device, plan
        kernels = [(launch.kernel, launch.backend) for launch in plan.launches]
        parallel.compile_together(kernels, device.info.arch, "ptx" if device.simulated else "cubin")
        self.launchers = [Launcher(device, launch, launch.backend) for launch in plan.launches]
        self.sized: dict[str, str] = {}  # the leading parameters, each with the expression that makes it
        self.used: list[Number] = []  # the sizes in those expressions
        self.names: dict[str, Any] = {
            "device": device,
            "current_stream": device.current_stream,
            "current_state": ordering.current_state,
            "thread": ordering.thread,
            "lock": shared_by(device).lock,
            "open_profiles": profile.open_profiles,
            "observe": profile.observe,
            "launches_for": launches_for,
            "held": [launcher.held for launcher in self.launchers],
            "new": object.__new__,
            "Array": Array,
            "partial": functools.partial,
            **sizes.GLOBALS,
        }

    def run(self, returns_tuple: bool, takes_out: bool) -> Run:
        allocating, launching = self._allocating(takes_out), self._launching()
        operands = [f"array{slot}" for slot in range(self.plan.operand_count)]
        given = "".join(f"{it}, " for it in (*self.sized, *operands))
        results = [f"array{slot}" for slot in self.plan.results]
        return self._define(
            f"def run({given}words=(), out=None):",
            "    stream = current_stream()",
            "    if stream is None:",
            "        with device.activate():",
            f"            return run({given}words, out)",
            f"    state = stream.__dict__.get({ordering.state_attribute(self.device)!r})",
            "    if state is None or thread.capture is not None:",
            "        state = current_state(device)",
            *("    " + line for line in allocating),
            "    with lock:",
            *("        " + line for line in (*self._ordering(), *launching, "pass")),
            f"    return {', '.join(results) + ',' * returns_tuple if results else '()'}",
            defaults=((), None),
        )

    def specialiser(self, record: Record) -> Specialiser:
        return self._define(
            "def specialise(specs):",
            *("    " + line for line in record.source(self.used)),
            f"    return partial(run, {', '.join(self.sized.values())})",
        )

    def _define(self, *lines: str, defaults: tuple[Any, ...] = ()) -> Callable[..., Any]:
        code = _compiled("\n".join(lines)).replace()  # a copy, as the interpreter tunes code to its globals
        self.names[code.co_name] = function = FunctionType(code, self.names, argdefs=defaults)
        return function

    def _value(self, name: str, function: Callable[..., Any], *arguments: Any) -> str:
        """Have `name` stand for `function(*arguments)`, where those are numbers, or tuples of them."""
        found = [it for each in arguments for it in (each if type(each) is tuple else (each,))]
        if Size not in map(type, map(plain, found)):
            self.names[name] = function(*pinned(arguments))
            return name
        self.used += found
        self.names[f"make_{name}"] = function
        self.sized[name] = f"make_{name}({', '.join(map(_spelled, arguments))})"
        return name

    def _number(self, name: str, number: Number) -> str:
        number = plain(number)
        if type(number) is Size:
            self.used.append(number)
            return self.sized.setdefault(number.name, number.name)
        self.names[name] = number
        return name

    def _allocating(self, takes_out: bool) -> list[str]:
        lines, plan = [], self.plan
        for slot, spec in enumerate(plan.arrays):
            given = [f"buffer{slot} = array{slot}._buffer", f"address{slot} = array{slot}._address"]
            if slot < plan.operand_count:
                lines += given
                continue
            if slot in plan.results:
                make = functools.partial(interned_spec, spec.dtype, spec.align, spec.device, spec.writeable)
                nbytes = self._value(f"spec{slot}", make, spec.shape, spec.strides) + ".high"
            else:
                nbytes = self._number(f"nbytes{slot}", spec.high)
            made = [f"buffer{slot} = state.allocate({nbytes})", f"address{slot} = buffer{slot}.memory.ptr"]
            if slot in plan.results:
                made += [f"array{slot} = new(Array)", f"array{slot}._spec = spec{slot}"]
                made += [f"array{slot}._buffer = buffer{slot}", f"array{slot}._address = address{slot}"]
            if takes_out and slot == plan.results[0]:
                lines += ["if out is None:", *("    " + line for line in made), "else:"]
                lines += ["    " + line for line in (f"array{slot} = out", *given)]
            else:
                lines += made
        return lines

    def _ordering(self) -> list[str]:
        """Declare each array's use once, from the arguments that the launches mark as read or written."""
        written: dict[int, bool] = {}
        for launch in self.plan.launches:
            for access in launch.accesses():
                written[access.view.slot] = access.writes or written.get(access.view.slot, False)
        lines = []
        for slot, writes in written.items():
            if slot < self.plan.operand_count or slot in self.plan.results:
                use = "write" if writes else "read"
                lines.append(f"if buffer{slot}.sole is not state: state.{use}(buffer{slot})")
                if writes:
                    lines.append(f"else: buffer{slot}.epoch = state.epoch")
        return lines

    def _launching(self) -> list[str]:
        lines = []
        for at, (launch, launcher) in enumerate(zip(self.plan.launches, self.launchers, strict=True)):
            start = self.device.launch_cooperative if launch.is_cooperative else self.device.launch_kernel
            self.names[f"pack{at}"] = launcher.pack
            self.names[f"start{at}"] = self.device.launch_with_pdl if launch.pdl else start
            values = [self._argument(f"{at}_{k}", argument) for k, argument in enumerate(launcher.varying)]
            if len(values) > 16 and values[1:] == [f"words[{k}]" for k in range(len(values) - 1)]:
                values[1:] = [f"*words[:{len(values) - 1}]"]  # a table, as in a long join
            if launcher.sizes:
                values.append(self._value(f"sizes{at}", launcher.pack_sizes, *launcher.sizes))
            block = launch.block or (launch.threads, 1, 1)
            numbers = (launcher.handle, *launch.grid, *block, launch.shared_bytes, launcher.parameters)
            *geometry, parameters = (self._number(f"launch{at}_{k}", it) for k, it in enumerate(numbers))
            arguments = f"{', '.join(geometry)}, state.handle, {parameters}, 0"
            lines += [
                f"pack{at}({', '.join(values)})",
                f"if open_profiles: observe(state, launches_for(*specs)[{at}], start{at}, {arguments})",
                f"else: start{at}({arguments})",
            ]
        return lines

    def _argument(self, suffix: str, argument: Access | Word) -> str:
        if isinstance(argument, Word):
            return f"words[{argument.index}]"
        value, offset = f"address{argument.view.slot}", plain(argument.view.offset)
        if type(offset) is Size or offset:
            value += f" + {self._number(f'offset{suffix}', offset)}"
        if layout := argument.layout:
            im2col = layout.im2col and Im2col(*pinned(astuple(layout.im2col)))
            fixed = replace(layout, shape=(), strides=(), box=pinned(layout.box), im2col=im2col)
            encoder = functools.partial(_encoder, self.device, fixed)
            value = f"{self._value(f'encode{suffix}', encoder, layout.shape, layout.strides)}({value})"
        return value


def _spelled(value: Any) -> str:
    if type(value) is tuple:
        return f"({''.join(_spelled(it) + ', ' for it in value)})"
    return sizes.text(plain(value))
