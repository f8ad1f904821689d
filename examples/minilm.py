"""Sentence embeddings with all-MiniLM-L6-v2: a BERT encoder, the mean over tokens, and unit length.

python examples/minilm.py "A cat sits on the mat" "A kitten lies on a rug" "Shares fell"
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from checkpoint import Checkpoint
from command import Backend, Model, Precision, check_text, run

import rawkern as rk

MOST_TOKENS = 256  # sentence-transformers cuts this model's sentences there too


@rk.fuse
def embed(words: Any, tokens: Any, places: Any, kind: Any, eps: float, *norm: Any) -> Any:
    x = rk.take(words, tokens, 0, mode="clip") + places + kind
    return rk.nn.layer_norm(x, *norm, eps=eps)


@rk.fuse
def encode(x: Any, lengths: Any, heads: int, eps: float, *weights: Any) -> Any:
    """One layer. Biases, GELU and residuals all run inside the products."""
    projection, out, first_norm, up, down, second_norm = zip(weights[::2], weights[1::2], strict=True)
    q, k, v = rk.nn.linear(x, *projection).reshape(*x.shape[:2], 3, heads, -1).transpose(2, 0, 3, 1, 4)
    attended = rk.nn.attention(q, k, v, kv_lengths=lengths).swapaxes(1, 2).reshape(x.shape)
    x = rk.nn.layer_norm(x + rk.nn.linear(attended, *out), *first_norm, eps=eps)
    hidden = rk.nn.linear(x, *up, activation="gelu")
    return rk.nn.layer_norm(x + rk.nn.linear(hidden, *down), *second_norm, eps=eps)


@rk.fuse
def pool(x: Any, lengths: Any) -> Any:
    real = rk.arange(x.shape[1]) < lengths[:, None]
    total = np.where(real[..., None], x, 0).sum(1, dtype=rk.float32)
    return total / np.linalg.norm(total, axis=-1, keepdims=True)


class MiniLM:
    def __init__(self, model: str | Path, dtype: Any = rk.float16) -> None:
        self.files = files = Checkpoint(model, "bert.", dtype)
        config = files.config
        config.expect(model_type="bert", hidden_act="gelu", position_embedding_type="absolute")
        config.expect(is_decoder=False)
        files.expect_mean_pooling()
        width, inner = config.get("hidden_size", int), config.get("intermediate_size", int)
        self.heads = config.divisor("num_attention_heads", width)
        self.eps = config.get("layer_norm_eps", float)

        def table(name: str, rows: str) -> rk.Array:
            return files.tensor(f"embeddings.{name}_embeddings.weight", (config.get(rows, int), width))

        def norm(name: str) -> tuple[rk.Array, rk.Array]:
            return files.layer(f"{name}.LayerNorm", (width,), width)

        def linear(inputs: int, outputs: int, *names: str) -> tuple[rk.Array, rk.Array]:
            """Several names become one wider product."""
            parts = [files.layer(name, (outputs, inputs), outputs) for name in names]
            weight, bias = (rk.concatenate(each) for each in zip(*parts, strict=True))
            return weight.T, bias

        self.words, self.places = table("word", "vocab_size"), table("position", "max_position_embeddings")
        self.kind, self.norm = table("token_type", "type_vocab_size")[0], norm("embeddings")
        self.layers = [
            (
                *linear(width, width, *(f"{at}.attention.self.{it}" for it in ("query", "key", "value"))),
                *linear(width, width, f"{at}.attention.output.dense"),
                *norm(f"{at}.attention.output"),
                *linear(width, inner, f"{at}.intermediate.dense"),
                *linear(inner, width, f"{at}.output.dense"),
                *norm(f"{at}.output"),
            )
            for at in files.numbered("encoder.layer", config.get("num_hidden_layers", int))
        ]

    def __call__(self, tokens: rk.Array, lengths: rk.Array) -> rk.Array:
        """A float32 unit vector for each row of tokens, of which the first `lengths` are not padding."""
        x = embed(self.words, tokens, self.places[: tokens.shape[1]], self.kind, self.eps, *self.norm)
        for weights in self.layers:
            x = encode(x, lengths, self.heads, self.eps, *weights)
        return pool(x, lengths)

    def of_sentences(self, sentences: Sequence[str]) -> rk.Array:
        tokenizer = self.files.tokenizer()
        tokenizer.enable_truncation(min(MOST_TOKENS, len(self.places)))
        tokenizer.enable_padding()
        rows = tokenizer.encode_batch(list(sentences))
        for sentence, row in zip(sentences, rows, strict=True):
            if not any(row.attention_mask) or max(row.ids) >= len(self.words):
                raise ValueError(f"{sentence[:40]!r} has no token, or one that the model lacks")
        return self(rk.asarray([it.ids for it in rows]), rk.asarray([sum(it.attention_mask) for it in rows]))


def main(
    sentences: list[str],
    model: Model = "sentence-transformers/all-MiniLM-L6-v2",
    dtype: Precision = "float16",
    backend: Backend = None,
) -> None:
    """Print the cosine between every two sentences."""
    check_text(*sentences)
    vectors = MiniLM(model, dtype).of_sentences(sentences)
    for sentence, cosines in zip(sentences, (vectors @ vectors.T).tolist(), strict=True):
        print(*(f"{it:5.2f}" for it in cosines), sentence)


if __name__ == "__main__":
    run(main)
