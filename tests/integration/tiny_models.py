"""Small random checkpoints, and their models in float64 NumPy."""

import json

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file
from scipy.special import ndtr, softmax
from tokenizers import Tokenizer, models, pre_tokenizers

WIDTH, INNER, WORDS, PLACES = 64, 128, 48, 40


def _save(folder, config, tables, layers):
    """`layers` have a weight of this shape, and a bias for so many outputs."""
    random = np.random.default_rng(0)
    tensors = {name: random.standard_normal(shape) for name, shape in tables.items()}
    for name, (shape, outputs) in layers.items():
        noise = random.standard_normal(shape)
        tensors[f"{name}.weight"] = (
            1 + noise / 8 if len(shape) == 1 else noise / np.sqrt(noise.size / outputs)
        )
        tensors[f"{name}.bias"] = random.standard_normal(outputs) / 8
    for name in tensors:
        if "convolution" in name or "running_var" in name:
            tensors[name] = 0.5 + abs(tensors[name]) if "running_var" in name else tensors[name] / 8
    save_file({name: it.astype(np.float32) for name, it in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def save_gpt2(folder):
    config = {"model_type": "gpt2", "n_embd": WIDTH, "n_head": 2, "n_layer": 2, "n_inner": INNER}
    config |= {"n_positions": PLACES, "vocab_size": WORDS, "layer_norm_epsilon": 1e-5}
    layers = {"ln_f": ((WIDTH,), WIDTH)}
    shapes = {"ln_1": (WIDTH,), "attn.c_attn": (WIDTH, 3 * WIDTH), "attn.c_proj": (WIDTH, WIDTH)}
    shapes |= {"ln_2": (WIDTH,), "mlp.c_fc": (WIDTH, INNER), "mlp.c_proj": (INNER, WIDTH)}
    layers |= {f"h.{n}.{name}": (shape, shape[-1]) for n in range(2) for name, shape in shapes.items()}
    return _save(folder, config, {"wte.weight": (WORDS, WIDTH), "wpe.weight": (PLACES, WIDTH)}, layers)


def save_bert(folder):
    config = {"model_type": "bert", "hidden_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": 2}
    config |= {"intermediate_size": INNER, "max_position_embeddings": PLACES, "vocab_size": WORDS}
    config |= {"type_vocab_size": 2, "layer_norm_eps": 1e-12}
    rows = {"word": WORDS, "position": PLACES, "token_type": 2}
    shapes = {
        f"attention.{it}": (WIDTH, WIDTH) for it in ("self.query", "self.key", "self.value", "output.dense")
    }
    shapes |= {"attention.output.LayerNorm": (WIDTH,), "output.LayerNorm": (WIDTH,)}
    shapes |= {"intermediate.dense": (INNER, WIDTH), "output.dense": (WIDTH, INNER)}
    layers = {
        f"encoder.layer.{n}.{name}": (shape, shape[0]) for n in range(2) for name, shape in shapes.items()
    }
    tables = {f"embeddings.{name}_embeddings.weight": (count, WIDTH) for name, count in rows.items()}
    return _save(folder, config, tables, layers | {"embeddings.LayerNorm": ((WIDTH,), WIDTH)})


def save_resnet(folder):
    config = {"model_type": "resnet", "embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 1]}
    config["id2label"] = {n: f"class {n}" for n in range(8)}
    shapes = {"0.layers.0.layer.0": (16, 16, 3, 3), "0.layers.0.layer.1": (16, 16, 3, 3)}
    shapes |= {"1.layers.0.layer.0": (32, 16, 3, 3), "1.layers.0.layer.1": (32, 32, 3, 3)}
    shapes |= {"1.layers.0.shortcut": (32, 16, 1, 1)}
    shapes = {f"encoder.stages.{name}": shape for name, shape in shapes.items()} | {
        "embedder.embedder": (16, 3, 7, 7)
    }
    tables = {f"{name}.convolution.weight": shape for name, shape in shapes.items()}
    tables |= {
        f"{at}.normalization.running_{it}": shape[:1]
        for at, shape in shapes.items()
        for it in ("mean", "var")
    }
    layers = {f"{name}.normalization": (shape[:1], shape[0]) for name, shape in shapes.items()}
    return _save(folder, config, tables, layers | {"classifier.1": ((8, 32), 8)})


class Reference:
    def __init__(self, folder, prefix=""):
        self.config = json.loads((folder / "config.json").read_text())
        tensors = load_file(folder / "model.safetensors")
        self.tensors = {name.removeprefix(prefix): it.astype(np.float64) for name, it in tensors.items()}

    def pair(self, name):
        return self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]

    def norm(self, x, name, eps):
        weight, bias = self.pair(name)
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias

    def linear(self, x, name):
        """GPT-2 alone stores its inputs first."""
        weight, bias = self.pair(name)
        return x @ (weight if self.config["model_type"] == "gpt2" else weight.T) + bias

    @staticmethod
    def attend(q, k, v, heads, visible=True):
        q, k, v = (it.reshape(len(it), heads, -1).swapaxes(0, 1) for it in (q, k, v))
        scores = np.where(visible, q @ k.mT / np.sqrt(q.shape[-1]), -np.inf)
        return np.concatenate(softmax(scores, -1) @ v, -1)

    def gpt2(self, tokens):
        """The logits after every token, with no cache."""
        eps, words = self.config["layer_norm_epsilon"], self.tensors["wte.weight"]
        x = words[tokens] + self.tensors["wpe.weight"][: len(tokens)]
        for at in (f"h.{n}" for n in range(self.config["n_layer"])):
            qkv = np.split(self.linear(self.norm(x, f"{at}.ln_1", eps), f"{at}.attn.c_attn"), 3, -1)
            x = x + self.linear(self.attend(*qkv, self.config["n_head"], np.tri(len(x))), f"{at}.attn.c_proj")
            y = self.linear(self.norm(x, f"{at}.ln_2", eps), f"{at}.mlp.c_fc")
            x = x + self.linear(
                y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))), f"{at}.mlp.c_proj"
            )
        return self.norm(x, "ln_f", eps) @ words.T

    def sentence(self, tokens):
        """Of one sentence, with no padding."""
        eps, heads = self.config["layer_norm_eps"], self.config["num_attention_heads"]
        chosen = {"word": tokens, "position": slice(len(tokens)), "token_type": 0}
        x = sum(self.tensors[f"embeddings.{name}_embeddings.weight"][rows] for name, rows in chosen.items())
        x = self.norm(x, "embeddings.LayerNorm", eps)
        for at in (f"encoder.layer.{n}" for n in range(self.config["num_hidden_layers"])):
            qkv = (self.linear(x, f"{at}.attention.self.{it}") for it in ("query", "key", "value"))
            x = x + self.linear(self.attend(*qkv, heads), f"{at}.attention.output.dense")
            x = self.norm(x, f"{at}.attention.output.LayerNorm", eps)
            y = self.linear(x, f"{at}.intermediate.dense")
            x = self.norm(x + self.linear(y * ndtr(y), f"{at}.output.dense"), f"{at}.output.LayerNorm", eps)
        return x.mean(0) / np.linalg.norm(x.mean(0))

    @staticmethod
    def windows(x, size, stride):
        padded = np.pad(x, [(0, 0), (0, 0), *[(size // 2, size // 2)] * 2])
        return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]

    def conv(self, x, name, stride=1):
        filters = self.tensors[f"{name}.convolution.weight"]
        y = np.einsum("nchwij,ocij->nhwo", self.windows(x, filters.shape[-1], stride), filters, optimize=True)
        scale, shift = self.pair(f"{name}.normalization")
        mean, variance = (self.tensors[f"{name}.normalization.running_{it}"] for it in ("mean", "var"))
        return ((y - mean) / np.sqrt(variance + 1e-5) * scale + shift).transpose(0, 3, 1, 2)

    def resnet(self, images):
        x = self.windows(self.conv(images, "embedder.embedder", 2).clip(0), 3, 2).max((-2, -1))
        for stage, depth in enumerate(self.config["depths"]):
            for n in range(depth):
                at, stride = f"encoder.stages.{stage}.layers.{n}", 2 if stage and not n else 1
                shortcut = self.conv(x, f"{at}.shortcut", 2) if stride == 2 else x
                x = (
                    self.conv(self.conv(x, f"{at}.layer.0", stride).clip(0), f"{at}.layer.1") + shortcut
                ).clip(0)
        return self.linear(x.mean((2, 3)), "classifier.1")
