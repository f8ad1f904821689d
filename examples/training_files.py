"""What train_gpt2.py reads and writes: a text, and a folder that a kill at any moment leaves usable."""

import contextlib
import fcntl
import json
import os
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from checkpoint import CheckpointError, read_file
from gpt2 import VARIANT, Config
from safetensors import safe_open
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import rawkern as rk

PROGRESS = "training.safetensors"  # all that resuming needs, so that no two files have to agree


def byte_tokenizer() -> Tokenizer:
    """Each byte of UTF-8 is a token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({it: n for n, it in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def read_tokens(path: Path, tokenizer: Tokenizer, encoding: str) -> np.ndarray:
    """Line endings, a byte-order mark and the way that accents are stored make no difference."""
    advice = "name its encoding, as in --encoding utf-16 or --encoding cp1252"
    try:
        text = unicodedata.normalize("NFC", path.read_text(encoding).removeprefix("\ufeff"))
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"cannot read {path} as {encoding} ({error}): {advice}") from None
    if "\0" in text:
        raise ValueError(f"cannot read {path} as {encoding}, as it has zero bytes: if it is text, {advice}")
    # In pieces, as a tokenizer needs about a hundred bytes for each that it reads.
    pieces = (
        tokenizer.encode(text[at : at + 2**20], add_special_tokens=False)
        for at in range(0, len(text) + 1, 2**20)
    )
    return np.concatenate([np.array(it.ids, np.int32) for it in pieces])


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it. The lock goes with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / PROGRESS).exists() and any(
        (folder / it).exists() for it in ("config.json", "model.safetensors", "tokenizer.json")
    ):
        raise CheckpointError(folder, "it holds a model that this would overwrite: choose another --out")
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CheckpointError(folder, "another run is writing there. Under mpirun, pass --mpi") from None
        yield


def _replace(path: Path, write: Callable[[Path], object]) -> None:
    """The file gets its name only once all of it is on the disk."""
    partial = path.with_suffix(".partial")
    write(partial)
    with partial.open("rb") as file:
        os.fsync(file.fileno())
    partial.replace(path)


def save(folder: Path, job: str, config: Config, tokenizer: Tokenizer, params: Any, optimizer: Any) -> None:
    """Write the progress on a `job`, and then the model as transformers would, in float32."""
    state = optimizer.state
    progress = {"params": params, "optimizer": state}
    weights = {
        name: x if state["master"][name] is None else state["master"][name] for name, x in params.items()
    }
    fields = json.dumps(VARIANT | config._asdict(), indent=2)
    _replace(folder / PROGRESS, lambda path: rk.save_safetensors(path, progress, {"job": job}))
    _replace(folder / "config.json", lambda path: path.write_text(fields))
    _replace(folder / "tokenizer.json", lambda path: path.write_text(tokenizer.to_str(), "utf-8"))
    _replace(folder / "model.safetensors", lambda path: rk.save_safetensors(path, weights, {"format": "pt"}))


def restore(folder: Path, job: str, params: Any, optimizer: Any) -> None:
    """Take up the folder's progress, if it has any."""
    path = folder / PROGRESS
    if not path.exists():
        return
    found = read_file(path, lambda: safe_open(path, "numpy").metadata() or {}).get("job")
    if found != job:
        raise CheckpointError(path, f"it trains {found}, and this run {job}: choose another --out")
    saved = read_file(path, lambda: rk.load_safetensors(path))
    for name, x in params.items():
        x[...] = saved.pop(f"params.{name}")
    optimizer.state = {name.removeprefix("optimizer."): x for name, x in saved.items()}
