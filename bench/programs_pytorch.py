"""The examples' models in PyTorch, with random weights: what they are checked and timed against."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

CONFIGS: dict[str, dict[str, Any]] = {
    "GPT2LMHeadModel": {},
    "BertModel": {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    "ResNetForImageClassification": {
        "layer_type": "basic",
        "depths": [2, 2, 2, 2],
        "hidden_sizes": [64, 128, 256, 512],
        "num_labels": 1000,
    },
}


def random_model(kind: str, dtype: str, folder: Path) -> tuple[Any, Any]:
    """A model in `dtype`, which is also saved in `folder`, and the same weights in float64."""
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    transformers.logging.disable_progress_bar()
    architecture = getattr(transformers, kind)
    with torch.device("cuda"):
        model = architecture(architecture.config_class(**CONFIGS[kind]))
    model.to(getattr(torch, dtype)).eval().requires_grad_(False).save_pretrained(folder)
    return model, copy.deepcopy(model).double()


class GraphedGPT2:
    """Greedy decoding with a cache of just `context` positions, and the step as a CUDA graph."""

    def __init__(self, model: Any, context: int) -> None:
        self.model, config = model, model.config
        shape = (config.n_layer, 2, 1, config.n_head, context, config.n_embd // config.n_head)
        self.caches = torch.zeros(shape, dtype=model.dtype, device="cuda")
        self.token, self.position, self.text = (
            torch.zeros(n, dtype=torch.long).cuda() for n in (1, 1, context + 1)
        )
        self.places, self.step = torch.arange(context).cuda(), torch.cuda.CUDAGraph()
        self._extend(self.token, self.position)  # the libraries set themselves up outside the capture
        with torch.cuda.graph(self.step):
            self._extend(self.token, self.position)

    def _extend(self, tokens: Any, positions: Any) -> None:
        body, functional = self.model.transformer, torch.nn.functional
        x, heads = body.wte(tokens) + body.wpe(positions), self.model.config.n_head
        mask = torch.where(self.places <= positions[:, None], 0, -torch.inf).to(x.dtype)
        for block, cache in zip(body.h, self.caches, strict=True):
            qkv = block.attn.c_attn(block.ln_1(x)).view(1, len(x), 3, heads, -1).permute(2, 0, 3, 1, 4)
            cache.index_copy_(3, positions, qkv[1:])
            attended = functional.scaled_dot_product_attention(qkv[0], *cache, attn_mask=mask)
            x = x + block.attn.c_proj(attended.transpose(1, 2).reshape(x.shape))
            x = x + block.mlp.c_proj(functional.gelu(block.mlp.c_fc(block.ln_2(x)), approximate="tanh"))
        torch.argmax(self.model.lm_head(body.ln_f(x[-1:])), -1, out=self.token)
        torch.add(positions[-1:], 1, out=self.position)
        self.text.index_copy_(0, self.position, self.token)

    def generate(self, prompt: Sequence[int], count: int) -> list[int]:
        self._extend(torch.tensor(prompt).cuda(), self.places[: len(prompt)])
        for _ in range(count - 1):
            self.step.replay()
        return self.text[len(prompt) : len(prompt) + count].tolist()
