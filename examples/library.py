"""All that differs when one NumPy program runs under NumPy, CuPy or rawkern."""

import importlib
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

import rawkern as rk

Name = Annotated[Literal["numpy", "cupy", "rawkern"], typer.Option(help="What holds the arrays.")]


class Library:
    """NumPy's functions call those of their arguments' library, so only the arrays need come from here."""

    def __init__(self, name: str) -> None:
        self.asarray = importlib.import_module(name).asarray
        self.fuse: Callable[[Any], Any] = rk.fuse if name == "rawkern" else lambda function: function
