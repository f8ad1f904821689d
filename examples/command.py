"""What the examples' command lines share."""

import sys
from collections.abc import Callable
from typing import Annotated, Literal

import typer

import rawkern as rk


def _use(backend: str | None) -> None:
    if backend:
        rk.set_options(backend=backend)


Backend = Annotated[
    Literal["cuda", "numba"] | None, typer.Option(callback=_use, help="By default RAWKERN_BACKEND, or cuda.")
]
Model = Annotated[str, typer.Option(help="A name on the Hugging Face Hub, or a folder.")]
Precision = Annotated[Literal["bfloat16", "float16", "float32"], typer.Option(help="The weights' dtype.")]


def check_text(*texts: str) -> None:
    """Python keeps an argument's undecodable bytes as surrogates, which no tokenizer takes."""
    for text in texts:
        if any("\ud800" <= it <= "\udfff" for it in text):
            raise ValueError(f"the text {text[:40]!r} is not UTF-8")


def run(main: Callable[..., None]) -> None:
    """What a user can put right gets one line, and no traceback."""
    try:
        typer.run(main)
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
