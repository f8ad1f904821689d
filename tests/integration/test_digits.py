"""A small convolutional net learns scikit-learn's digits, with each step as one graph."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import rawkern as rk

BATCH, STEPS = 32, 300


def logits_of(params, running, images, seed=None):
    x, training = images, seed is not None
    for (w, weight, bias), (mean, variance) in zip(params["convolutions"], running, strict=True):
        x = rk.nn.batch_norm(rk.nn.conv2d(x, w, padding=1), mean, variance, weight, bias, training)
        x = rk.nn.max_pool2d(rk.nn.relu(x), 2)
    x = x.reshape(len(x), -1)
    return rk.nn.linear(rk.nn.dropout(x, 0.1, seed=seed) if training else x, *params["head"])


def loss_of(params, running, images, labels, seed):
    return rk.nn.cross_entropy(logits_of(params, running, images, seed), labels).mean()


@pytest.mark.sweep
def test_it_gets_97_percent_of_unseen_digits_right():
    random, digits = np.random.default_rng(0), load_digits()
    images, order = np.float32(digits.images[:, None] / 16), random.permutation(len(digits.target))
    seen, unseen = order[:-360], order[-360:]
    hosts = {"convolutions": [], "head": (random.normal(0, 0.02, (128, 10)), np.zeros(10))}
    for filters, channels in ((16, 1), (32, 16)):
        w = random.normal(0, (9 * channels) ** -0.5, (filters, channels, 3, 3))
        hosts["convolutions"].append((w, np.ones(filters), np.zeros(filters)))
    params = rk.tree.map(lambda it: rk.asarray(it, rk.float32), hosts)
    running = [(rk.zeros(n, rk.float32), rk.ones(n, rk.float32)) for n in (16, 32)]
    optimizer = rk.optim.AdamW(params, weight_decay=0.01, clip_norm=1.0)
    x, labels = rk.empty((BATCH, 1, 8, 8), rk.float32), rk.empty(BATCH, rk.int64)
    seed = optimizer.state["step"]  # so that each replay drops other features
    step = rk.capture(lambda: optimizer.step(rk.grad(loss_of)(params, running, x, labels, seed)))
    for number in range(STEPS):
        chosen = random.choice(seen, BATCH, replace=False)
        rk.copyto(x, images[chosen])
        rk.copyto(labels, digits.target[chosen])
        optimizer.lr = 0.01 * (1 - number / STEPS)
        step()
    guesses = rk.asnumpy(logits_of(params, running, rk.asarray(images[unseen])).argmax(-1))
    accuracy = np.mean(guesses == digits.target[unseen])
    print(f"{accuracy:.1%} right")
    assert accuracy >= 0.97
