"""A Hugging Face model's files. Whatever is wrong with one raises an error that names it."""

import functools
import json
import math
import reprlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import rawkern as rk


class CheckpointError(ValueError):
    def __init__(self, path: Path | str, cause: object) -> None:
        super().__init__(f"cannot use {path}: {cause}")


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


_KINDS: dict[type, tuple[str, Callable[[Any], bool]]] = {
    int: ("a positive integer", _is_count),
    float: ("a number, 0 or more", lambda it: type(it) in (int, float) and 0 <= it < math.inf),
    list: ("a list of positive integers", lambda it: type(it) is list and all(map(_is_count, it))),
    dict: ("an object that is not empty", lambda it: type(it) is dict and it != {}),
}


class Settings:
    """A JSON file's fields."""

    def __init__(self, path: Path) -> None:
        self._path, self._fields = path, read_file(path, lambda: json.loads(path.read_bytes()))
        if not isinstance(self._fields, dict):
            raise CheckpointError(path, "it holds no JSON object")

    def get(self, name: str, kind: type, default: Any = None) -> Any:
        value = self._fields.get(name)
        value = default if value is None else value
        wanted, fits = _KINDS[kind]
        if not fits(value):
            self.refuse(name, wanted)
        return value

    def divisor(self, name: str, of: int) -> int:
        if of % self.get(name, int):
            self.refuse(name, f"a divisor of {of}")
        return self.get(name, int)

    def refuse(self, name: str, wanted: str) -> NoReturn:
        found = reprlib.repr(self._fields[name]) if name in self._fields else "missing"
        raise CheckpointError(self._path, f"{name!r} is {found}, and must be {wanted}")

    def expect(self, **wanted: object) -> None:
        """Refuse a variant of the model that the example does not compute."""
        for name, value in wanted.items():
            if self._fields.get(name, value) != value:
                self.refuse(name, repr(value))


class Checkpoint:
    """`model` is a folder, or a name on the Hub. Some files put the kind of model before a tensor's name."""

    def __init__(self, model: str | Path, prefix: str, dtype: Any) -> None:
        self.folder = _folder_of(model)
        self.config = Settings(self.folder / "config.json")
        self._path, index = self.folder / "model.safetensors", self.folder / "model.safetensors.index.json"
        paths = [self._path]
        if index.is_file() and not self._path.is_file():
            shards = Settings(index).get("weight_map", dict).values()
            if not all(type(name) is str and Path(name).name == name for name in shards):
                raise CheckpointError(index, "its 'weight_map' must name files beside it")
            self._path, paths = index, [self.folder / name for name in dict.fromkeys(shards)]
        self._tensors: dict[str, tuple[Path, rk.Array]] = {}  # those not yet taken, each with its file
        for path in paths:
            arrays = read_file(path, functools.partial(rk.load_safetensors, path, dtype))
            self._tensors |= {name.removeprefix(prefix): (path, x) for name, x in arrays.items()}

    def tensor(self, name: str, shape: tuple[int, ...]) -> rk.Array:
        """Take a tensor out, so that its memory goes when the model is done with it."""
        if name not in self._tensors:
            raise CheckpointError(self._path, f"it has no tensor {name!r}")
        path, x = self._tensors.pop(name)
        if not rk.isdtype(x.dtype, "real floating"):
            raise CheckpointError(
                path, f"{name!r} is quantized to {x.dtype}, and needs 16 bits or more of floats"
            )
        if x.shape != shape:
            raise CheckpointError(path, f"{name!r} has shape {x.shape}, and the config needs {shape}")
        return x

    def layer(self, name: str, shape: tuple[int, ...], outputs: int) -> tuple[rk.Array, rk.Array]:
        """A weight and its bias."""
        return self.tensor(f"{name}.weight", shape), self.tensor(f"{name}.bias", (outputs,))

    def numbered(self, name: str, count: int) -> Iterator[str]:
        """The names of the config's layers. A file with more would load, and compute something else."""
        beyond = f"{name}.{count}"
        if any(it.startswith(f"{beyond}.") for it in self._tensors):
            raise CheckpointError(self._path, f"it holds {beyond!r}, which the config leaves out")
        return (f"{name}.{n}" for n in range(count))

    def tokenizer(self) -> Tokenizer:
        path, words = self.folder / "tokenizer.json", self.config.get("vocab_size", int)
        tokenizer = read_tokenizer(path)
        # A model may have some spare rows, and may lack those of added tokens.
        size = tokenizer.get_vocab_size()
        if size < 0.9 * words or tokenizer.get_vocab_size(with_added_tokens=False) > words:
            raise CheckpointError(path, f"it is another model's, with {size} tokens where this has {words}")
        return tokenizer

    def expect_mean_pooling(self) -> None:
        """Refuse a sentence-transformers model that makes a sentence's vector in any other way."""
        path = self.folder / "modules.json"
        for module in (
            read_file(path, lambda: [*map(dict, json.loads(path.read_bytes()))]) if path.exists() else ()
        ):
            kind = str(module.get("type")).rpartition(".")[2]
            if kind not in ("Transformer", "Pooling", "Normalize"):
                raise CheckpointError(path, f"it has a {kind} module, which the example does not compute")
        for path in self.folder.glob("*Pooling/config.json"):
            others = ("cls_token", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")
            wanted = {f"pooling_mode_{mode}": False for mode in others}
            Settings(path).expect(**wanted, pooling_mode_mean_tokens=True, pooling_mode="mean")


def read_tokenizer(path: Path) -> Tokenizer:
    """Without the padding and truncation that training may have left in the file."""
    tokenizer = read_file(path, lambda: Tokenizer.from_str(path.read_text("utf-8-sig")))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _folder_of(model: str | Path) -> Path:
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    if folder.exists():
        raise CheckpointError(model, "it is a file, and a model is a folder")
    try:
        return Path(snapshot_download(str(model), allow_patterns=["*.json", "model*.safetensors"]))
    except (OSError, ValueError) as error:
        cause = f"it is no folder, and the Hub gave {type(error).__name__}: {str(error).splitlines()[0]}"
        raise CheckpointError(model, cause) from error


def read_file(path: Path, reader: Callable[[], Any]) -> Any:
    if not path.is_file():
        raise CheckpointError(path, "there is no such file")
    with path.open("rb") as file:
        if file.read(32).startswith(b"version https://git-lfs"):
            raise CheckpointError(path, "it is a Git LFS pointer, and not the file: run `git lfs pull`")
    try:
        return reader()
    except MemoryError:
        raise
    except Exception as error:  # tokenizers has no class of its own
        raise CheckpointError(
            path, error if "quantized" in str(error) else f"it is damaged ({error})"
        ) from error
