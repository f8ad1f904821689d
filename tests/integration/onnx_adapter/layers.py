"""Products, norms, softmaxes and their losses."""

import rawkern as rk


def gemm(a, b, c=None, *, alpha=1.0, beta=1.0, transA=0, transB=0):
    a, b = a.T if transA else a, b.T if transB else b
    return rk.nn.linear(a if alpha == 1 else alpha * a, b, c if c is None or beta == 1 else beta * c)


def matmul_integer(a, b, a_zero=0, b_zero=0):
    a_zero = a_zero[:, None] if getattr(a_zero, "ndim", 0) == 1 else a_zero
    return (a.astype(rk.int32) - a_zero) @ (b.astype(rk.int32) - b_zero)


def _rows(x, axis):
    """The axes from `axis` on as one."""
    return x.reshape(*x.shape[:axis], -1)


def layer_norm(x, scale, bias=None, *, axis=-1, epsilon=1e-5):
    bias = None if bias is None else bias.ravel()
    yield rk.nn.layer_norm(_rows(x, axis), scale.ravel(), bias, eps=epsilon).reshape(x.shape)
    axes = tuple(range(axis % x.ndim, x.ndim))
    yield x.mean(axes, keepdims=True)
    yield 1 / rk.sqrt(x.var(axes, keepdims=True) + epsilon)


def rms_norm(x, scale, *, axis=-1, epsilon=1e-5):
    return rk.nn.rms_norm(_rows(x, axis), scale.ravel(), eps=epsilon).reshape(x.shape)


def _per_channel(values, x):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def group_norm(x, scale, bias, *, num_groups, epsilon=1e-5):
    normal = rk.nn.layer_norm(x.reshape(len(x), num_groups, -1), eps=epsilon).reshape(x.shape)
    return normal * _per_channel(scale, x) + _per_channel(bias, x)


def batch_norm(x, scale, bias, old_mean, old_var, *, epsilon=1e-5, momentum=0.9, training_mode=0):
    axes = (0, *range(2, x.ndim))
    mean, var = (x.mean(axes), x.var(axes)) if training_mode else (old_mean, old_var)
    factor = scale / rk.sqrt(var + epsilon)
    yield (x - _per_channel(mean, x)) * _per_channel(factor, x) + _per_channel(bias, x)
    yield old_mean * momentum + mean * (1 - momentum)
    yield old_var * momentum + var * (1 - momentum)


def lp_norm(x, *, axis=-1, p=2):
    norm = rk.linalg.norm(x, p, axis, keepdims=True)
    return rk.where(norm == 0, 0, x / norm)


def mean_variance_norm(x, *, axes=(0, 2, 3)):
    return (x - x.mean(tuple(axes), keepdims=True)) / (x.std(tuple(axes), keepdims=True) + 1e-9)


def hardmax(x, *, axis=-1):
    places = rk.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return (places == x.argmax(axis, keepdims=True)).astype(x.dtype)


def _weighted(losses, labels, weights, ignore_index, reduction):
    kept = labels != ignore_index
    weights = rk.where(kept, 1 if weights is None else rk.take(weights, labels, mode="clip"), 0)
    weights = weights.astype(losses.dtype)
    if reduction == "none":
        return losses * weights
    return (losses * weights).sum() / (weights.sum() if reduction == "mean" else 1)


def cross_entropy(scores, labels, weights=None, *, ignore_index=-100, reduction="mean"):
    losses = rk.nn.cross_entropy(rk.moveaxis(scores, 1, -1), labels, ignore_index=ignore_index)
    yield _weighted(losses, labels, weights, ignore_index, reduction)
    yield rk.nn.log_softmax(scores, 1)


def likelihood_loss(x, labels, weights=None, *, ignore_index=-100, reduction="mean"):
    losses = -rk.take_along_axis(x, labels[:, None], 1, mode="clip")[:, 0]
    return _weighted(losses, labels, weights, ignore_index, reduction)


OPERATORS = {
    "Gemm": gemm,
    "MatMul": rk.matmul,
    "MatMulInteger": matmul_integer,
    "Einsum": lambda *operands, equation: rk.einsum(equation, *operands),
    "LayerNormalization": layer_norm,
    "RMSNormalization": rms_norm,
    "GroupNormalization": group_norm,
    "InstanceNormalization": lambda x, *rest, **given: group_norm(x, *rest, num_groups=x.shape[1], **given),
    "BatchNormalization": batch_norm,
    "LpNormalization": lp_norm,
    "MeanVarianceNormalization": mean_variance_norm,
    "Softmax": rk.nn.softmax,
    "LogSoftmax": rk.nn.log_softmax,
    "Hardmax": hardmax,
    "SoftmaxCrossEntropyLoss": cross_entropy,
    "NegativeLogLikelihoodLoss": likelihood_loss,
}
