"""Arrays in files and in text. NumPy and safetensors read and write them, on the host."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from rawkern._api.interop.transfer import asnumpy
from rawkern._api.numpy.creation import asarray
from rawkern._api.operands import holds_device_array, is_device_array
from rawkern._array import Array
from rawkern._core import tree
from rawkern._core.dtypes import BFLOAT16, is_float
from rawkern.typing import ArrayLike, DTypeLike

FileName: TypeAlias = str | os.PathLike[str]
File: TypeAlias = FileName | IO[Any]


def on_host(x: Any) -> np.ndarray:
    x = asarray(x) if holds_device_array(x) else x
    return asnumpy(x, "K") if is_device_array(x) or isinstance(x, np.ndarray) else np.asarray(x)


def _for_npy(x: Any) -> np.ndarray:
    if getattr(x, "dtype", None) == BFLOAT16:
        raise TypeError("a .npy file cannot name bfloat16: use rk.save_safetensors, or convert to float32")
    return on_host(x)


def save(file: File, arr: ArrayLike, allow_pickle: bool = False) -> None:
    """Write `arr` to a .npy `file`. Only `allow_pickle` lets host data of Python objects through."""
    np.save(file, _for_npy(arr), allow_pickle)


def _save_archive(write: Callable[..., None], file: File, args: Any, named: dict[str, Any]) -> None:
    allow_pickle = named.pop("allow_pickle", False)
    arrays = list(map(_for_npy, args)), {name: _for_npy(it) for name, it in named.items()}
    if not allow_pickle and any(it.dtype.hasobject for it in (*arrays[0], *arrays[1].values())):
        raise ValueError("an array of Python objects would be pickled, and allow_pickle is False")
    write(file, *arrays[0], **arrays[1])


def savez(file: File, *args: ArrayLike, **kwds: ArrayLike) -> None:
    """Write arrays to a .npz `file`: `args` as arr_0, arr_1 and so on, and `kwds` under their names."""
    _save_archive(np.savez, file, args, kwds)


def savez_compressed(file: File, *args: ArrayLike, **kwds: ArrayLike) -> None:
    """Write arrays to a compressed .npz file. See `rk.savez`."""
    _save_archive(np.savez_compressed, file, args, kwds)


def _uploaded(host: Any) -> Any:
    """Several columns come as a list. Data that no rk.Array holds is refused by name."""
    if isinstance(host, list):
        return list(map(_uploaded, host))
    if not isinstance(host, np.ndarray) or host.dtype.kind not in "biufc":
        what = f"dtype {host.dtype}" if isinstance(host, np.ndarray) else type(host).__name__
        raise TypeError(f"the data is of {what}, and an rk.Array holds only numbers: read it with NumPy")
    return asarray(host)


class Archive(Mapping[str, Array]):
    """An open .npz file, as NumPy's NpzFile is. Each lookup reads and uploads an array."""

    def __init__(self, archive: Any) -> None:
        self._archive = archive
        self.files: list[str] = archive.files

    def __getitem__(self, name: str) -> Array:
        return _uploaded(self._archive[name])

    def __contains__(self, name: object) -> bool:
        return name in self._archive

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file."""
        self._archive.close()


def load(file: File, mmap_mode: None = None, allow_pickle: bool = False, **kwargs: object) -> Any:
    """Read an array from a .npy `file`, or open a .npz one as a mapping from names to arrays.

    Nothing is unpickled without `allow_pickle`. `mmap_mode` must be None: map a file with NumPy, and see
    `rk.map_chunks`. `kwargs` are NumPy's.
    """
    if mmap_mode is not None:
        raise ValueError(
            "a file cannot be mapped to the device: use numpy.load, and rk.map_chunks or rk.asarray"
        )
    found = np.load(file, allow_pickle=allow_pickle, **kwargs)  # type: ignore[arg-type]
    return Archive(found) if isinstance(found, np.lib.npyio.NpzFile) else _uploaded(found)


def savetxt(fname: File, X: ArrayLike, *args: object, **kwargs: object) -> None:
    """Write the vector or matrix `X` to the text file `fname`. `args` and `kwargs` are NumPy's."""
    host = on_host(X)
    np.savetxt(fname, host.astype(np.float32) if host.dtype == BFLOAT16 else host, *args, **kwargs)  # type: ignore[arg-type]


def _reader(name: str, summary: str) -> Callable[..., Any]:
    def read(*args: object, **kwargs: object) -> Any:
        return _uploaded(getattr(np, name)(*args, **kwargs))

    read.__name__ = read.__qualname__ = name
    read.__doc__ = f"{summary}, and upload it. `args` and `kwargs` are those of `numpy.{name}`."
    return read


loadtxt = _reader("loadtxt", "Read a table of numbers from a text file")
genfromtxt = _reader("genfromtxt", "Read a table of numbers that may have gaps")
fromfile = _reader("fromfile", "Read a vector from a file of raw bytes or of text")
fromstring = _reader("fromstring", "Read a vector from a string of numbers")
frombuffer = _reader("frombuffer", "Read a vector from bytes on the host")
fromiter = _reader("fromiter", "Gather a vector from an iterable")


def named_leaves(branch: Any, path: str) -> Iterator[tuple[str, Any]]:
    """The leaves of a tree, each with its keys after `path`, joined by dots."""
    if branch is None:
        return
    if (found := tree.contents(branch)) is None:
        yield path, branch
        return
    names: Any = found[0] or getattr(branch, "_fields", ()) or range(len(found[1]))
    for name, child in zip(names, found[1], strict=True):
        yield from named_leaves(child, f"{path}.{name}" if path else str(name))


def save_safetensors(path: FileName, tree: object, metadata: dict[str, str] | None = None) -> None:
    """Write the arrays in `tree` to the file `path`, with any `metadata`.

    Each is named by its keys, joined by dots, as "layers.0.weight".
    """
    from safetensors.numpy import save_file

    leaves = list(named_leaves(tree, ""))
    named = {name: np.asarray(on_host(it), order="C") for name, it in leaves}
    if len(named) < len(leaves) or "" in named:
        raise ValueError("each array needs a name of its own: pass a dict whose keys differ as text")
    save_file(named, path, metadata)


def _shards_of(index: Path) -> list[str]:
    fields = json.loads(index.read_bytes())
    places = fields.get("weight_map") if isinstance(fields, dict) else None
    if not isinstance(places, dict) or not all(
        type(it) is str and Path(it).name == it for it in places.values()
    ):
        raise ValueError(f"{index} is no checkpoint's index: its 'weight_map' must name files beside it")
    return list(dict.fromkeys(places.values()))


def load_safetensors(path: FileName, dtype: DTypeLike | None = None) -> dict[str, Array]:
    """Read the arrays in the file `path` by their names, or those of the shards that a .json index lists.

    Floats are converted to any `dtype` before they are uploaded. Those of 8 bits or fewer are refused.
    """
    from safetensors import safe_open

    file, found = Path(path), {}
    for shard in map(file.with_name, _shards_of(file)) if file.suffix == ".json" else [file]:
        with safe_open(shard, "numpy") as opened:
            for name in opened.keys():  # noqa: SIM118
                if re.match(r"F[468](_|$)", kind := opened.get_slice(name).get_dtype()):
                    raise TypeError(f"{name!r} is quantized to {kind}, which an rk.Array cannot hold")
                host = opened.get_tensor(name)
                found[name] = asarray(host, dtype if is_float(host.dtype) else None)
    return found
