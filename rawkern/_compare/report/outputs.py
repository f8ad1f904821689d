"""Checking where results will go, before the work that makes them."""

import os
from collections.abc import Sequence
from pathlib import Path


def check_outputs(*outputs: Path | None, inputs: Sequence[Path] = ()) -> None:
    taken = [path.resolve() for path in inputs]
    for path in filter(None, outputs):
        target = path.resolve()
        if not path.absolute().parent.is_dir():
            raise OSError(f"cannot write {path}: there is no folder {path.parent}")
        if path.is_dir():
            raise OSError(f"cannot write {path}: it is a folder")
        if target in taken:
            raise ValueError(f"cannot write {path}: the command has another use for that file")
        needed = [path] * path.exists() + [target.parent] * (path.is_file() or not path.exists())
        if not all(os.access(it, os.W_OK) for it in needed):
            raise OSError(f"cannot write {path}: permission denied")
        taken.append(target)
