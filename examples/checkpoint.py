"""A Hugging Face model's files. Whatever is wrong with one raises an error that names it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from safetensors import safe_open
from tokenizers import Tokenizer

import rawkern as rk


class CheckpointError(ValueError):
    def __init__(self, path: Path | str, cause: object) -> None:
        super().__init__(f"cannot use {path}: {cause}")


class Settings:
    """A JSON file's fields."""

    def __init__(self, path: Path) -> None:
        self._path, self._fields = path, _read(path, lambda: json.loads(path.read_bytes()))
        if not isinstance(self._fields, dict):
            raise CheckpointError(path, "it holds no JSON object")

    def get(self, name: str, kind: type, default: Any = None) -> Any:
        value = self._fields.get(name)
        value = default if value is None else value
        if not isinstance(value, kind) or (kind is int and value < 1):  # type: ignore[operator]
            wanted = "a positive int" if kind is int else f"a {kind.__name__}"
            raise CheckpointError(self._path, f"{name!r} is {self._fields.get(name)!r}, and must be {wanted}")
        return value

    def expect(self, **wanted: object) -> None:
        """Refuse a variant of the model that the example does not compute."""
        for name, value in wanted.items():
            if self._fields.get(name, value) != value:
                raise CheckpointError(
                    self._path, f"{name!r} is {self._fields[name]!r}, and must be {value!r}"
                )


class Checkpoint:
    """`model` is a folder, or a name on the Hub. Some files put the kind of model before a tensor's name."""

    def __init__(self, model: str | Path, prefix: str) -> None:
        self.folder, self._prefix = Path(model).expanduser(), prefix
        if not self.folder.is_dir():
            try:
                self.folder = Path(
                    snapshot_download(str(model), allow_patterns=["*.json", "model.safetensors"])
                )
            except (OSError, ValueError) as error:
                cause = (
                    f"it is no folder, and the Hub gave {type(error).__name__}: {str(error).splitlines()[0]}"
                )
                raise CheckpointError(model, cause) from error
        self.config = Settings(self.folder / "config.json")
        self._path = self.folder / "model.safetensors"
        self._file = _read(self._path, lambda: safe_open(self._path, "numpy"))
        self._names = {name.removeprefix(prefix): name for name in self._file.keys()}  # noqa: SIM118

    def tensor(self, name: str, shape: tuple[int, ...], dtype: Any) -> rk.Array:
        if name not in self._names:
            raise CheckpointError(self._path, f"it has no tensor {name!r}")
        host = _read(self._path, lambda: self._file.get_tensor(self._names[name]))
        if host.shape != shape:
            raise CheckpointError(
                self._path, f"{name!r} has shape {host.shape}, and the config needs {shape}"
            )
        return rk.asarray(host, dtype)

    def layer(self, name: str, shape: tuple[int, ...], outputs: int, dtype: Any) -> tuple[rk.Array, rk.Array]:
        """A weight and its bias."""
        return self.tensor(f"{name}.weight", shape, dtype), self.tensor(f"{name}.bias", (outputs,), dtype)

    def tokenizer(self) -> Tokenizer:
        path = self.folder / "tokenizer.json"
        return _read(path, lambda: Tokenizer.from_str(path.read_text("utf-8-sig")))


def _read(path: Path, reader: Callable[[], Any]) -> Any:
    if not path.is_file():
        raise CheckpointError(path, "there is no such file")
    try:
        return reader()
    except Exception as error:  # tokenizers has no class of its own
        raise CheckpointError(path, f"it is damaged ({error})") from error
