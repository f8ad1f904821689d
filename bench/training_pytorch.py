"""The same steps under `torch.compile`: float32 parameters, autocast to bfloat16, fused optimizers."""

from collections.abc import Callable
from typing import Any

import gpt2
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.training_models import ADAMW, SGD, Job, resnet_blocks, resnet_filters


def _gpt2_loss(params: dict[str, Any], tokens: Any) -> Any:
    def linear(x: Any, weight: Any, bias: Any) -> Any:
        return functional.linear(x, weight.T, bias)

    def norm(x: Any, *pair: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:], *pair)

    x = functional.embedding(tokens[:, :-1], params["wte.weight"]) + params["wpe.weight"]
    for n in range((len(params) - 4) // (2 * len(gpt2.BLOCK))):
        block = [params[name] for name in gpt2.block_names(n)]
        qkv = linear(norm(x, *block[:2]), *block[2:4]).split(x.shape[-1], -1)
        q, k, v = (it.view(*x.shape[:2], -1, 64).transpose(1, 2) for it in qkv)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(attended.transpose(1, 2).reshape(x.shape), *block[4:6])
        hidden = functional.gelu(linear(norm(x, *block[6:8]), *block[8:10]), approximate="tanh")
        x = x + linear(hidden, *block[10:])
    logits = functional.linear(norm(x, params["ln_f.weight"], params["ln_f.bias"]), params["wte.weight"])
    return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def _resnet_loss(params: dict[str, Any], running: dict[str, Any], images: Any, labels: Any) -> Any:
    def layer(name: str, x: Any, stride: int = 1) -> Any:
        x = functional.conv2d(x, params[name], None, stride, params[name].shape[-1] // 2)
        return functional.batch_norm(
            x, *running[name], params[f"{name}.scale"], params[f"{name}.shift"], True
        )

    x = functional.max_pool2d(layer("stem", images, 2).relu(), 3, 2, 1)
    for name, _, _, stride in _BLOCKS:
        hidden = layer(f"{name}.first", x, stride).relu()
        shortcut = layer(f"{name}.shortcut", x, stride) if stride > 1 else x
        x = (layer(f"{name}.second", hidden) + shortcut).relu()
    logits = functional.linear(x.mean((2, 3)), params["classifier"], params["classifier.bias"])
    return functional.cross_entropy(logits, labels)


_BLOCKS = list(resnet_blocks())


def _copies(job: Job) -> tuple[dict[str, Any], list[Any]]:
    """The job's parameters in float32, and its batch. Both keep their memory order."""
    torch.backends.cudnn.benchmark = True
    params = {name: torch.from_dlpack(x).to(torch.float32, copy=True) for name, x in job.params.items()}
    batch = [torch.from_dlpack(it).clone() for it in job.batch]
    return {name: x.requires_grad_() for name, x in params.items()}, batch


def _step(loss_of: Any, arguments: list[Any], optimizer: Any, clips: bool) -> Callable[[], Any]:
    compiled = torch.compile(loss_of, fullgraph=True)

    def step() -> Any:
        with torch.autocast("cuda", torch.bfloat16), sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            loss = compiled(*arguments)
        loss.backward()
        if clips:
            torch.nn.utils.clip_grad_norm_(arguments[0].values(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def gpt2_step(job: Job) -> Callable[[], Any]:
    params, batch = _copies(job)
    return _step(_gpt2_loss, [params, *batch], torch.optim.AdamW(params.values(), **ADAMW, fused=True), True)


def resnet_step(job: Job) -> Callable[[], Any]:
    params, batch = _copies(job)
    running = {name: (torch.zeros(it[0]).cuda(), torch.ones(it[0]).cuda()) for name, it in resnet_filters()}
    optimizer = torch.optim.SGD(params.values(), **SGD, fused=True)
    return _step(_resnet_loss, [params, running, *batch], optimizer, False)
