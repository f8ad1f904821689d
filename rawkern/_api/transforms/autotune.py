"""Choosing a block program's constants by timing them."""

import functools
import json
import operator
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rawkern._api import pickling
from rawkern._api.numpy.creation import full
from rawkern._api.numpy.shapes import as_strided
from rawkern._api.transforms.jit import Call, JitFunction, check_launch_options
from rawkern._api.transforms.launching import as_array, launch_untraced
from rawkern._array import Array
from rawkern._backends import block, cache
from rawkern._backends.binary import Binary
from rawkern._core.dtypes import UINT8, unsigned
from rawkern._core.memo import Memo
from rawkern._core.options import current_options
from rawkern._jit.values import Unfit
from rawkern._runtime.devices import get_device
from rawkern._runtime.ordering import is_capturing
from rawkern._runtime.streams import Event
from rawkern._scalar.program import active_trace

_ROUNDS = 7  # in which the configs take turns, as a card's clock moves under load
_FILLER_BYTES = 2**27  # written ahead of each trial, which empties L2 and hides the host's time to launch
_FORMAT = 1  # of a stored choice. It is in the key, so a release with another one tunes anew.


class Config:
    """One choice for `rk.autotune`: the values `kwargs` of some parameters, and the launch's options.

    `num_warps` and `num_stages` are left to rawkern where they are None.
    """

    def __init__(
        self, kwargs: Mapping[str, Any], num_warps: int | None = None, num_stages: int | None = None
    ) -> None:
        if not isinstance(kwargs, Mapping):
            raise TypeError(f"a Config takes a dict of arguments by name, not {type(kwargs).__name__}")
        check_launch_options(num_warps, num_stages)
        self.kwargs, self.num_warps, self.num_stages = dict(kwargs), num_warps, num_stages

    def all_kwargs(self) -> dict[str, Any]:
        """Return the keywords that it adds to a launch."""
        options = {"num_warps": self.num_warps, "num_stages": self.num_stages}
        return self.kwargs | {name: value for name, value in options.items() if value is not None}

    def __repr__(self) -> str:
        return f"Config({self.kwargs}, num_warps={self.num_warps}, num_stages={self.num_stages})"


class Autotuner:
    """A block program with configs, from `rk.autotune`. `best_config` is that of its last launch."""

    __name__: str

    def __init__(self, kernel: JitFunction, configs: Sequence[Config], key: Sequence[str]) -> None:
        if not isinstance(kernel, JitFunction):
            raise TypeError("rk.autotune goes above @rk.jit, and takes the kernel that it makes")
        functools.update_wrapper(self, kernel, updated=())  # type: ignore[arg-type]
        self.fn, self.configs, self.key, self.best_config = kernel, list(configs), list(key), None
        self._tuned = {name for it in configs for name in it.all_kwargs()}
        self._choices = Memo(1024)
        for name in (*key, *(name for it in configs for name in it.kwargs)):
            if name not in kernel.parameters:
                raise ValueError(f"{self.__name__} has no parameter {name!r} for rk.autotune to use")

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.reduce_decorated(self, operator.call, pickling.Made(autotune, self.configs, self.key))

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._launch, self.fn[grid])

    def _launch(self, launch: Callable[..., None], /, *args: Any, **keywords: Any) -> None:
        if active_trace.get():
            launch_untraced(self._launch, launch, *args, **keywords)
            return
        given = dict(zip(self.fn.parameters, args, strict=False)) | keywords
        if doubled := sorted(self._tuned & given.keys()):
            raise TypeError(f"rk.autotune chooses {', '.join(doubled)}: leave it out of the call")
        arrays = {name: array for name, it in given.items() if (array := as_array(it)) is not None}
        values = (arrays[it].shape if it in arrays else given.get(it) for it in self.key)
        kinds = ((it.dtype, it._spec.device) for it in arrays.values())
        key = (tuple(values), current_options(), *kinds)
        config = self._choices.get(key) or self._choose(key, launch, args, keywords)
        self.best_config = config
        launch(*args, **keywords, **config.all_kwargs())

    def _choose(self, key: tuple[Any, ...], launch: Callable[..., None], args: Any, keywords: Any) -> Any:
        """The stored choice goes by the kernels' own text, so an edit to any of them is tuned anew."""
        fitting, texts, written, refusals = [], [], dict[int, Array](), []
        for config in self.configs:
            try:
                call = Call(*self.fn.prepare(args, keywords | config.all_kwargs()))
                builder, program = call.lowered()
            except Unfit as refusal:
                refusals.append(refusal)
                continue
            fitting.append(config)
            texts.append(block.cache_key(program, builder.options.backend))
            written |= {id(call.arrays[at]): call.arrays[at] for at in program.written}
        if not fitting:
            raise refusals[0]
        if len(fitting) == 1:
            return self._choices.keep(key, fitting[0])

        def tune() -> Binary:
            if is_capturing():
                raise RuntimeError(f"{self.__name__} cannot be tuned in a capture: launch it once beforehand")
            runs = [functools.partial(launch, *args, **keywords, **it.all_kwargs()) for it in fitting]
            with get_device(builder.device.index).activate():
                seconds = _time(runs, list(written.values()))
            choice = {"choice": seconds.index(min(seconds)), "seconds": seconds}
            return Binary(json.dumps(choice).encode(), "")

        card = builder.device.name, builder.device.sm_count
        stored, _ = cache.fetch("autotune", repr((_FORMAT, card, key[0], texts)), tune)
        return self._choices.keep(key, fitting[json.loads(stored.image)["choice"]])


def _span(array: Array) -> Any:
    """All the bytes from an array's lowest element to its highest, which is what its pointer may reach."""
    rising = array[(..., *(slice(None, None, -1 if it < 0 else 1) for it in array.strides))]
    count = (array._spec.high - array._spec.low) // array.itemsize
    return as_strided(rising, (count,), (array.itemsize,)).view(unsigned(array.itemsize))


def _time(runs: Sequence[Callable[[], None]], written: Sequence[Array]) -> list[float]:
    """Each run's median time, or 0 on the simulator. The arrays are put back as they were after each."""
    spans = [_span(it) for it in written if it.size and it._spec.writeable]
    saved = [it.copy() for it in spans]
    is_timed = not get_device().simulated
    rounds, nbytes = (_ROUNDS, _FILLER_BYTES) if is_timed else (0, 0)
    events = [[(Event(timing=True), Event(timing=True)) for _ in range(1 + rounds)] for _ in runs]

    def trial(run: Callable[[], None], start: Event, end: Event) -> None:
        try:
            full(nbytes, 1, UINT8)
            start.record()
            run()
            end.record()
        finally:
            for span, old in zip(spans, saved, strict=True):
                span[...] = old

    for turn in range(1 + rounds):  # the first compiles
        for run, pairs in zip(runs, events, strict=True):
            trial(run, *pairs[turn])
    return [
        statistics.median(start.elapsed(end) for start, end in it[1:]) if is_timed else 0 for it in events
    ]


def autotune(configs: Sequence[Config], key: Sequence[str]) -> Callable[[JitFunction], Autotuner]:
    """Make a decorator that launches an `rk.jit` kernel with the fastest of `configs`.

    They are timed anew for other dtypes, and for other values of the parameters that `key` names. The
    choice is kept in the disk cache. The trials leave the arrays as they were, and a config is passed over
    if its tiles do not fit the card, or it fails an `rl.static_assert`.
    """
    configs = list(configs)
    if not configs or not all(isinstance(it, Config) for it in configs):
        raise TypeError("rk.autotune takes a list of one or more rk.Config")
    if isinstance(key, str) or not all(isinstance(it, str) for it in key):
        raise TypeError("the key of rk.autotune is a list of parameters' names")
    return functools.partial(Autotuner, configs=configs, key=key)
