"""GPT-2 text generation, with a KV cache and the decode step as one captured graph.

python examples/gpt2.py "The GPU said" --tokens 40 --temperature 0.8
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from checkpoint import Checkpoint
from command import Backend, Model, Precision, check_text, run

import rawkern as rk

# The fields of config.json that may not vary, and the layers of a block.
VARIANT = {"model_type": "gpt2", "activation_function": "gelu_new", "tie_word_embeddings": True}
VARIANT |= {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
BLOCK = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")


@rk.fuse
def finish_block(x: Any, attended: Any, eps: float, *weights: Any) -> Any:
    """Biases, GELU and residuals all run inside the three products."""
    out, norm, up, down = zip(weights[::2], weights[1::2], strict=True)
    x = x + rk.nn.linear(attended, *out)
    hidden = rk.nn.linear(rk.nn.layer_norm(x, *norm, eps=eps), *up, activation="gelu_tanh")
    return x + rk.nn.linear(hidden, *down)


@rk.fuse
def sample(logits: Any, uniform: Any, temperature: float) -> Any:
    """The largest logit after Gumbel noise is a draw from the softmax."""
    return (logits - temperature * np.log(-np.log(uniform))).argmax(-1)


class Config(NamedTuple):
    """The fields of config.json that may vary."""

    vocab_size: int
    n_positions: int
    n_embd: int
    n_inner: int
    n_head: int
    n_layer: int
    layer_norm_epsilon: float = 1e-5

    def shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Every tensor's name and shape."""
        width, inner = self.n_embd, self.n_inner
        yield from (("wte.weight", (self.vocab_size, width)), ("wpe.weight", (self.n_positions, width)))
        block = [(width,), (width, 3 * width), (width, width), (width,), (width, inner), (inner, width)]
        layers = (
            (f"h.{n}.{name}", it) for n in range(self.n_layer) for name, it in zip(BLOCK, block, strict=True)
        )
        for name, shape in itertools.chain(layers, [("ln_f", (width,))]):
            yield from ((f"{name}.weight", shape), (f"{name}.bias", shape[-1:]))


def read_model(files: Checkpoint) -> tuple[Config, dict[str, rk.Array]]:
    fields = files.config
    fields.expect(**VARIANT)
    width = fields.get("n_embd", int)
    config = Config(
        fields.get("vocab_size", int),
        fields.get("n_positions", int),
        width,
        fields.get("n_inner", int, 4 * width),
        fields.divisor("n_head", width),
        fields.get("n_layer", int),
        fields.get("layer_norm_epsilon", float),
    )
    files.numbered("h", config.n_layer)  # which refuses a file with more
    return config, {name: files.tensor(name, shape) for name, shape in config.shapes()}


def block_names(n: int) -> list[str]:
    """A block's tensors: the first norm's two, the two that make q, k and v, and those of `finish_block`."""
    return [f"h.{n}.{layer}.{part}" for layer in BLOCK for part in ("weight", "bias")]


class GPT2:
    def __init__(self, model: str | Path, dtype: Any = rk.bfloat16) -> None:
        self.files = Checkpoint(model, "transformer.", dtype)
        config, weights = read_model(self.files)
        width, self.context = config.n_embd, config.n_positions
        self.heads, self.eps = config.n_head, config.layer_norm_epsilon
        self.words, self.places = weights["wte.weight"], weights["wpe.weight"]
        # One token's product is fastest with each output's weights together.
        self.blocks = [
            [rk.asarray(weights.pop(name), order="F") for name in block_names(n)]
            for n in range(config.n_layer)
        ]
        self.norm = weights["ln_f.weight"], weights["ln_f.bias"]
        self.caches = rk.empty((len(self.blocks), self.context, 2 * width), dtype)  # keys, then values

    def __call__(self, tokens: rk.Array, positions: rk.Array) -> rk.Array:
        """The float32 logits of the token after these. The caches must hold every earlier position.

        With mode="clip" no index is checked on the host, so nothing here waits for the device.
        """
        x = rk.take(self.words, tokens, 0, mode="clip") + rk.take(self.places, positions, 0, mode="clip")
        (count, width), length = x.shape, positions[-1:] + 1
        for block, cache in zip(self.blocks, self.caches, strict=True):
            qkv = rk.nn.linear(rk.nn.layer_norm(x, *block[:2], eps=self.eps), *block[2:4])
            rk.put_along_axis(cache, positions[:, None], qkv[:, width:], 0, mode="clip")
            q = qkv[:, :width].reshape(1, count, self.heads, -1).swapaxes(1, 2)
            k, v = cache.reshape(1, self.context, 2, self.heads, -1).transpose(2, 0, 3, 1, 4)
            attended = rk.nn.attention(q, k, v, causal=True, kv_lengths=length)
            x = finish_block(x, attended.swapaxes(1, 2).reshape(count, width), self.eps, *block[4:])
        # GPT-2's logits lie near -100, where bfloat16 has steps of 0.5.
        return rk.nn.layer_norm(x[-1:], *self.norm, eps=self.eps).astype(rk.float32) @ self.words.T


class Writer:
    """The token, its position and the text so far live on the device, so one graph serves every step."""

    def __init__(self, model: GPT2, temperature: float = 0.0, seed: int = 0) -> None:
        if not 0 <= temperature < 1e30:  # the noise must stay finite in float32
            raise ValueError(f"the temperature must be from 0 to 1e30, not {temperature}")
        self.model, self.temperature, self.random = model, temperature, rk.random.default_rng(seed)
        self.token, self.position, self.text = (rk.zeros(n, rk.int64) for n in (1, 1, model.context + 1))
        self.step = rk.capture(self._extend, self.token, self.position)

    def _extend(self, tokens: rk.Array, positions: rk.Array) -> None:
        logits = self.model(tokens, positions)
        if self.temperature:
            sample(logits, self.random.random(logits.shape, rk.float32), self.temperature, out=self.token)
        else:
            logits.argmax(-1, out=self.token)
        rk.add(positions[-1:], 1, out=self.position)
        rk.put(self.text, self.position, self.token, mode="clip")

    def generate(self, prompt: Sequence[int], count: int) -> list[int]:
        """The next `count` tokens. The host waits once, at the end."""
        if not (prompt and 0 < count <= self.model.context - len(prompt)):
            raise ValueError(
                f"the prompt's {len(prompt)} tokens and the {count} new ones must each be at least 1, "
                f"and together at most {self.model.context}"
            )
        if not 0 <= min(prompt) <= max(prompt) < len(self.model.words):
            raise ValueError(f"the prompt has a token that is not among the model's {len(self.model.words)}")
        self._extend(rk.asarray(prompt), rk.arange(len(prompt)))
        for _ in range(count - 1):
            self.step()
        return self.text[len(prompt) : len(prompt) + count].tolist()


def main(
    prompt: str,
    model: Model = "openai-community/gpt2",
    tokens: Annotated[int, typer.Option(min=1, help="How many to add.")] = 40,
    temperature: Annotated[float, typer.Option(min=0, help="0 always takes the likeliest token.")] = 0.0,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    dtype: Precision = "bfloat16",
    backend: Backend = None,
) -> None:
    """Continue a text."""
    check_text(prompt)
    network = GPT2(model, dtype)
    tokenizer = network.files.tokenizer()
    given = tokenizer.encode(prompt).ids
    written = Writer(network, temperature, seed).generate(given, tokens)
    end = tokenizer.token_to_id("<|endoftext|>")
    print(tokenizer.decode(given + written[: written.index(end) if end in written else None]))


if __name__ == "__main__":
    run(main)
