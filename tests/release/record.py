"""Records what a release promises: `python tests/release/record.py tests/data/release_<commit>.json`.

Run it with that release installed. `test_promises.py` holds every later one to each such file.
"""

import base64
import importlib
import inspect
import json
import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np

import rawkern as rk

MODULES = ("", ".nn", ".linalg", ".optim", ".random", ".language", ".distributed", ".sim")
# Special methods that every class has, or that say nothing of what a program may do.
PLUMBING = {*dir(object), "__module__", "__slots__", "__weakref__", "__dict__", "__annotations__"}
DTYPES = (
    "bool",
    "int8",
    "uint16",
    "int32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
)
DOUBLING = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'


def public_objects():
    """Every public name, as `module:attribute`, with its value."""
    found = {}
    for module in (importlib.import_module(f"rawkern{suffix}") for suffix in MODULES):
        for name, value in vars(module).items():
            if name.startswith("_") or inspect.ismodule(value):
                continue
            found[path := f"{module.__name__}:{name}"] = value
            if inspect.isclass(value) and value.__module__.startswith("rawkern"):
                names = (it for it in vars(value) if it[0] != "_" or (it[-2:] == "__" and it not in PLUMBING))
                found |= {f"{path}.{it}": getattr(value, it) for it in names if hasattr(value, it)}
            for method in ("reduce", "accumulate", "at"):
                if not inspect.isclass(value) and hasattr(value, method):
                    found[f"{path}.{method}"] = getattr(value, method)
    return found


def parameters(function):
    """The name, kind and default of each, or None for what is not a function of rawkern's."""
    if not callable(function) or not str(getattr(function, "__module__", "")).startswith("rawkern"):
        return None
    try:
        signature = inspect.signature(function)
    except ValueError:  # an exception class
        return None
    return [
        [it.name, it.kind.name, None if it.default is it.empty else repr(it.default)]
        for it in signature.parameters.values()
    ]


def values_of(dtype):
    return (np.arange(6).reshape(2, 3) % 4).astype(rk.bfloat16 if dtype == "bfloat16" else dtype)


def draws():
    """A seeded generator's first values from each distribution, one draw after another."""
    generator = rk.random.default_rng(2026)
    made = {
        "random float32": generator.random(5, rk.float32),
        "random float64": generator.random(5),
        "uniform": generator.uniform(-2, 3, 5),
        "normal float32": generator.standard_normal(5, rk.float32),
        "normal float64": generator.normal(1, 2, 5),
        "narrow integers": generator.integers(-5, 1000, 5),
        "wide integers": generator.integers(0, 2**60, 5),
    }
    return {name: x.tolist() for name, x in made.items()}


def _stored_objects():
    from numba import cuda

    import rawkern.language as rl

    def in_numba(x):
        x[cuda.threadIdx.x] *= 2

    def in_blocks(x):
        rl.store(x + rl.arange(0, 4), rl.load(x + rl.arange(0, 4)) * 2)

    generator = rk.random.default_rng(7)
    generator.random(3)
    yield from ((f"array {dtype}", rk.asarray(values_of(dtype).T.copy()).T) for dtype in DTYPES)
    yield "generator after 3 draws", generator
    yield "device", rk.Device(0)
    yield "bound method", rk.asarray(values_of("float32")).sum
    yield "unique counts", rk.unique_counts(rk.asarray(values_of("int32")))
    yield "unique inverse", rk.unique_inverse(rk.asarray(values_of("int32")))
    yield "unique all", rk.unique_all(rk.asarray(values_of("int32")))
    yield "error", rk.TraceError("a message")
    yield "fused softmax", rk.fuse(rk.nn.softmax)
    yield "kernel in C", rk.kernel(DOUBLING, "twice")
    # These hold bytecode, which only the same Python can load.
    yield "bytecode fused", rk.fuse(lambda x: rk.sum(np.sqrt(x) * 2))
    yield "bytecode kernel in Numba", rk.kernel(cuda.jit(in_numba))
    yield "bytecode block program", rk.jit(in_blocks)


def _pickles(pairs):
    found = {}
    for name, value in pairs:
        try:
            stored = (cloudpickle if name.startswith("bytecode") else pickle).dumps(value, 4)
        except (pickle.PicklingError, AttributeError, TypeError):
            continue
        found[name] = base64.b64encode(stored).decode()
    return found


if __name__ == "__main__":
    objects = public_objects()
    sections = {
        "python": {"version": list(sys.version_info[:2])},
        "parameters": {path: parameters(value) for path, value in objects.items()},
        "functions": _pickles(item for item in objects.items() if callable(item[1])),
        "objects": _pickles(_stored_objects()),
        "draws": draws(),
    }
    rows = {key: ",\n".join(json.dumps({k: v})[1:-1] for k, v in it.items()) for key, it in sections.items()}
    Path(sys.argv[1]).write_text("{" + ",\n".join(f'"{k}": {{\n{v}\n}}' for k, v in rows.items()) + "}\n")
