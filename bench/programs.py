"""The examples, checked and timed against their peers: `PYTHONPATH=examples python -m bench.programs`.

It needs a GPU, the `examples` extra, PyTorch and transformers.
"""

import functools
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import black_scholes
import gpt2
import heat
import kmeans
import minilm
import numpy as np
import resnet
import torch
import typer
from library import Library

import rawkern as rk
from bench.programs_pytorch import GraphedGPT2, random_model
from rawkern._compare.cli import HtmlFile, JsonFile, run_workloads
from rawkern._compare.harness.workload import Trial, Workload, relative_error, tolerance_for
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT32

PROMPT_TOKENS = NEW_TOKENS = 128
STEPS = 10  # of the heat stencil and of k-means


def _models(kind: str, ours: Callable[..., Any], dtype: str) -> tuple[Any, Any, Any]:
    """Ours, PyTorch's, and PyTorch's in float64."""
    with tempfile.TemporaryDirectory() as folder:
        theirs, exact = random_model(kind, dtype, Path(folder))
        return ours(folder, dtype), theirs, exact


def _error(found: Any, exact: Any) -> float:
    return relative_error(np.array(found.tolist()), exact.cpu().numpy())


def _gpt2(small: bool, installed: Mapping[str, Any]) -> Trial:
    model, theirs, exact = _models("GPT2LMHeadModel", gpt2.GPT2, "bfloat16")
    on_device = torch.randint(len(model.words), (1, PROMPT_TOKENS), device="cuda")
    prompt, graphed = on_device[0].tolist(), GraphedGPT2(theirs, PROMPT_TOKENS + NEW_TOKENS)
    writer = functools.cache(lambda backend: gpt2.Writer(model))  # a graph holds one back end's kernels
    settings = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "pad_token_id": 0}
    calls = {
        "PyTorch graph": lambda: graphed.generate(prompt, NEW_TOKENS),
        "transformers": lambda: theirs.generate(on_device, **settings)[0, PROMPT_TOKENS:].tolist(),
    }

    def run() -> list[int]:
        return writer(rk.get_options()["backend"]).generate(prompt, NEW_TOKENS)

    def shortfall(generate: Callable[[], list[int]]) -> float:
        """The most that a chosen token's float64 logit lies below the best, over the best."""
        written = generate()
        logits = exact(torch.tensor([prompt + written]).cuda()).logits[0, PROMPT_TOKENS - 1 : -1]
        return float((1 - logits[range(NEW_TOKENS), written] / logits.amax(-1)).max())

    errors = {name: functools.partial(shortfall, call) for name, call in calls.items()}
    return Trial(run, lambda: shortfall(run), calls, peer_errors=errors)


def _minilm(small: bool, installed: Mapping[str, Any]) -> Trial:
    model, theirs, exact = _models("BertModel", minilm.MiniLM, "float16")
    tokens = torch.randint(len(model.words), (256, 128), device="cuda")
    ours = functools.partial(model, rk.asarray(tokens), rk.full(256, 128))

    def embed(bert: Any, rows: Any) -> Any:
        """No sentence is padded, so PyTorch is spared a mask and may take its fastest attention."""
        return torch.nn.functional.normalize(bert(rows).last_hidden_state.mean(1))

    peer, expected = functools.partial(embed, theirs, tokens), embed(exact, tokens[::17])
    errors = {"PyTorch": lambda: _error(peer()[::17], expected)}
    return Trial(ours, lambda: _error(ours()[::17], expected), {"PyTorch": peer}, peer_errors=errors)


def _resnet(small: bool, installed: Mapping[str, Any]) -> Trial:
    model, theirs, exact = _models("ResNetForImageClassification", resnet.ResNet, "float16")
    images = torch.randn((128, 224, 224, 3), dtype=torch.float16, device="cuda").permute(0, 3, 1, 2)
    ours, expected = functools.partial(model, rk.asarray(images)), exact(images[::18].double()).logits
    peer = functools.partial(theirs.to(memory_format=torch.channels_last), images)
    errors = {"PyTorch": lambda: _error(peer().logits[::18], expected)}
    return Trial(ours, lambda: _error(ours()[::18], expected), {"PyTorch": peer}, peer_errors=errors)


def _scientific(name: str, function: Any, data: Callable[[], np.ndarray], program: Any) -> Workload:
    """`program(function, array)` under rawkern and CuPy. CuPy's in float64 is the reference."""

    def prepare(small: bool, installed: Mapping[str, Any]) -> Trial:
        host = data()
        ours, theirs = (
            functools.partial(program, it.fuse(function), it.asarray(host))
            for it in map(Library, ("rawkern", "cupy"))
        )
        expected = (
            installed["CuPy"].stack(list(program(function, theirs.args[1].astype(float))))[..., ::7].get()
        )
        return Trial(
            ours,
            lambda: relative_error(rk.asnumpy(rk.stack(list(ours()))[..., ::7]), expected),
            {"CuPy": theirs},
        )

    # A near tie may go to another centre in float64.
    return Workload(f"example-{name}", prepare, 1e-3 if name == "kmeans" else tolerance_for(FLOAT32), "CuPy")


def workloads() -> list[Workload]:
    """A network rounds after each of its layers, so it is allowed four times one rounding."""
    return [
        Workload("example-gpt2", _gpt2, 4 * tolerance_for(BFLOAT16), "PyTorch graph", "host"),
        Workload("example-minilm", _minilm, 4 * tolerance_for(FLOAT16), "PyTorch"),
        Workload("example-resnet", _resnet, 4 * tolerance_for(FLOAT16), "PyTorch"),
        _scientific(
            "black-scholes", black_scholes.prices, lambda: black_scholes.market(2**25), lambda f, x: f(*x)
        ),
        _scientific(
            "heat",
            heat.evolve,
            lambda: np.random.default_rng(0).random((8192, 8192), np.float32),
            lambda f, x: [f(x, STEPS)],
        ),
        _scientific(
            "kmeans",
            kmeans.cluster,
            lambda: kmeans.blobs(2**19, 64),
            lambda f, x: [f(x, 64, STEPS)],
        ),
    ]


def main(json_file: JsonFile = None, html_file: HtmlFile = None) -> None:
    """Check the examples against float64, and time them beside PyTorch and CuPy."""
    run_workloads(workloads(), json_file, html_file)


if __name__ == "__main__":
    typer.run(main)
