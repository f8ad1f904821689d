"""Training GPT-2 on a text file, with each step as one captured graph. Running it again resumes.

python examples/train_gpt2.py book.txt --out run
python examples/gpt2.py "Once upon" --model run
mpirun -n 8 python -m mpi4py examples/train_gpt2.py book.txt --out run --mpi
"""

import contextlib
import math
import sys
import zlib
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import training_files
import typer
from checkpoint import Checkpoint, read_tokenizer
from command import Backend, run
from gpt2 import Config, block_names, finish_block, read_model
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from tokenizers import Tokenizer

import rawkern as rk

Weights = dict[str, rk.Array]


def loss_of(weights: Any, tokens: Any, config: Config) -> Any:
    """The mean cross-entropy of each token in a batch of sequences, given those before it."""
    given, wanted, eps = tokens[:, :-1], tokens[:, 1:], config.layer_norm_epsilon
    batch, length = given.shape
    x = rk.take(weights["wte.weight"], given, 0, mode="clip") + weights["wpe.weight"][:length]
    for n in range(config.n_layer):
        block = [weights[name] for name in block_names(n)]
        qkv = rk.nn.linear(rk.nn.layer_norm(x, *block[:2], eps=eps), *block[2:4])
        q, k, v = qkv.reshape(batch, length, 3, config.n_head, -1).transpose(2, 0, 3, 1, 4)
        attended = rk.nn.attention(q, k, v, causal=True)
        x = finish_block(x, attended.swapaxes(1, 2).reshape(x.shape), eps, *block[4:])
    x = rk.nn.layer_norm(x, weights["ln_f.weight"], weights["ln_f.bias"], eps=eps)
    return rk.nn.cross_entropy(x @ weights["wte.weight"].T, wanted).mean()


loss_and_gradients = rk.value_and_grad(loss_of)


def initial_weights(config: Config, seed: int) -> Weights:
    """As in GPT-2, the products that add to the residual stream start smaller in a deeper model."""
    random = rk.random.default_rng(seed)

    def initial(name: str, shape: tuple[int, ...]) -> rk.Array:
        if len(shape) == 1:
            return rk.full(shape, name.endswith("weight"), rk.float32)
        spread = 0.02 / (math.sqrt(2 * config.n_layer) if "c_proj" in name else 1)
        return spread * random.standard_normal(shape, rk.float32)

    return {name: initial(name, shape) for name, shape in config.shapes()}


class Recipe(NamedTuple):
    """A step's batch and rate depend on its number alone, so neither resuming nor more ranks change them."""

    steps: int
    batch: int
    length: int
    lr: float
    seed: int = 0
    dtype: str = "bfloat16"

    def rate(self, step: int) -> float:
        """It rises for a twentieth of the steps, and falls along a cosine to a tenth."""
        falling = 0.55 + 0.45 * math.cos(math.pi * step / self.steps)
        return self.lr * min(20 * (step + 1) / self.steps, falling)

    def sequences(self, step: int, tokens: np.ndarray) -> np.ndarray:
        starts = np.random.default_rng([self.seed, step]).integers(len(tokens) - self.length, size=self.batch)
        return tokens[starts[:, None] + np.arange(self.length + 1)]


class Trainer:
    """With a communicator, each rank has the whole model and an equal share of every batch."""

    def __init__(
        self, config: Config, weights: Weights, tokens: np.ndarray, recipe: Recipe, comm: Any = None
    ) -> None:
        self.config, self.tokens, self.recipe, self.comm = config, tokens, recipe, comm
        self.rank: int = comm.rank if comm else 0
        self.ranks: int = comm.size if comm else 1
        if recipe.batch % self.ranks:
            raise ValueError(f"a batch of {recipe.batch} cannot be shared equally by {self.ranks} ranks")
        if recipe.length > config.n_positions:
            raise ValueError(f"--length is {recipe.length}, and the model has {config.n_positions} positions")
        if len(tokens) <= recipe.length:
            raise ValueError(
                f"the text has {len(tokens)} tokens, and needs more than --length, {recipe.length}"
            )
        if tokens.max() >= config.vocab_size:
            raise ValueError(f"the text has a token that is not among the model's {config.vocab_size}")
        self.params = {name: x.astype(recipe.dtype) for name, x in weights.items()}
        self.optimizer = rk.optim.AdamW(self.params, recipe.lr, (0.9, 0.95), weight_decay=0.1, clip_norm=1.0)
        for name, master in self.optimizer.state["master"].items():
            if master is not None:
                master[...] = weights[name]  # with the digits that rounding has dropped
        self.batch = rk.empty((recipe.batch // self.ranks, recipe.length + 1), tokens.dtype)
        self._run = self._update if comm else rk.capture(self._update)

    def _update(self) -> tuple[rk.Array, Any]:
        loss, grads = loss_and_gradients(self.params, self.batch, self.config)
        if self.comm:  # one message, in float32
            parts = [loss, *grads.values()]
            whole = rk.concatenate([it.ravel() for it in parts], dtype=rk.float32)
            self.comm.all_reduce(whole, "mean", out=whole)
            loss, *means = rk.split(whole, np.cumsum([it.size for it in parts[:-1]]).tolist())
            grads = {name: mean.reshape(grads[name].shape) for name, mean in zip(grads, means, strict=True)}
        return loss, self.optimizer.step(grads)

    def step(self, number: int) -> float:
        """Returns the whole batch's loss before the step."""
        rk.copyto(self.batch, self.recipe.sequences(number, self.tokens)[self.rank :: self.ranks])
        self.optimizer.lr = self.recipe.rate(number)
        loss, norm = (it.item() for it in self._run())
        if not math.isfinite(loss + norm):  # before it can be saved
            raise RuntimeError(f"step {number + 1} has a loss of {loss} and a gradient of {norm}: lower --lr")
        return loss


def train(trainer: Trainer, tokenizer: Tokenizer, folder: Path, save_every: int) -> list[float]:
    """Go on from the folder's progress to the last step, and return the losses. Rank 0 writes."""
    recipe, leads, losses = trainer.recipe, trainer.rank == 0, []
    checksum = zlib.crc32(trainer.tokens.data)
    job = f"{trainer.config} in {recipe.dtype} on tokens with checksum {checksum:08x}"

    def save() -> None:
        if leads:
            training_files.save(folder, job, trainer.config, tokenizer, trainer.params, trainer.optimizer)

    with training_files.claimed(folder) if leads else contextlib.nullcontext():
        training_files.restore(folder, job, trainer.params, trainer.optimizer)
        done = int(trainer.optimizer.state["step"])
        if trainer.comm and np.ptp(trainer.comm.all_gather(rk.asarray([[done, checksum]])), 0).any():
            raise RuntimeError("the ranks do not all see the same text and the same --out folder")
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        bar = Progress(
            *columns, console=Console(stderr=True), redirect_stdout=sys.stdout.isatty(), disable=not leads
        )
        with bar:
            task = bar.add_task("starting", total=max(recipe.steps, done), completed=done)
            for number in range(done, recipe.steps):
                losses.append(trainer.step(number))
                bar.update(task, advance=1, description=f"loss {losses[-1]:.4f}")
                if (number + 1) % save_every == 0 and number + 1 < recipe.steps:
                    save()
                    if leads:
                        print(f"step {number + 1}: loss {losses[-1]:.4f}", flush=True)
        save()
    if leads:
        print(
            f"step {recipe.steps}: loss {losses[-1]:.4f}"
            if losses
            else f"{folder} has had {done} steps already"
        )
    return losses


def join_ranks() -> rk.distributed.Communicator:
    """The ranks on each machine take its GPUs in turn."""
    import cupy
    from mpi4py import MPI

    neighbours = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    cupy.cuda.Device(neighbours.rank % cupy.cuda.runtime.getDeviceCount()).use()
    return rk.distributed.Communicator.from_mpi(MPI.COMM_WORLD)


def main(
    text: Path,
    out: Annotated[Path, typer.Option(help="The folder for the model and the progress.")],
    model: Annotated[
        str | None, typer.Option(help="Start from this one: a name on the Hub, or a folder.")
    ] = None,
    tokenizer: Annotated[
        Path | None, typer.Option(help="A new model's tokenizer.json. By default, bytes.")
    ] = None,
    layers: Annotated[int | None, typer.Option(min=1, help="Of a new model: 6 by default.")] = None,
    width: Annotated[int | None, typer.Option(min=1, help="Of a new model: 384 by default.")] = None,
    heads: Annotated[int | None, typer.Option(min=1, help="Of a new model: 6 by default.")] = None,
    length: Annotated[
        int, typer.Option(min=1, help="Tokens in a sequence, and a new model's context.")
    ] = 256,
    batch: Annotated[int, typer.Option(min=1, help="Sequences in a step, over all ranks.")] = 32,
    steps: Annotated[int, typer.Option(min=1)] = 2000,
    lr: Annotated[float, typer.Option(min=0, help="The highest learning rate.")] = 6e-4,
    save_every: Annotated[int, typer.Option(min=1, help="In steps.")] = 500,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    dtype: Annotated[Literal["bfloat16", "float32"], typer.Option(help="The weights' dtype.")] = "bfloat16",
    encoding: Annotated[str, typer.Option(help="The text's.")] = "utf-8",
    mpi: Annotated[bool, typer.Option(help="Share each batch between the ranks of mpirun.")] = False,
    backend: Backend = None,
) -> None:
    """Train GPT-2 on a text file."""
    with join_ranks() if mpi else contextlib.nullcontext() as comm:
        if model is None:
            coder = read_tokenizer(tokenizer) if tokenizer else training_files.byte_tokenizer()
            layers, width, heads = layers or 6, width or 384, heads or 6
            if width % heads:
                raise ValueError(f"{heads} heads cannot share a width of {width}")
            config = Config(coder.get_vocab_size(), length, width, 4 * width, heads, layers)
            weights = initial_weights(config, seed)
        elif tokenizer or layers or width or heads:
            raise ValueError("--model brings its own tokenizer, layers, width and heads")
        else:
            files = Checkpoint(model, "transformer.", rk.float32)
            (config, weights), coder = read_model(files), files.tokenizer()
        tokens = training_files.read_tokens(text, coder, encoding)
        trainer = Trainer(config, weights, tokens, Recipe(steps, batch, length, lr, seed, dtype), comm)
        del weights
        train(trainer, coder, out, save_every)


if __name__ == "__main__":
    run(main)
