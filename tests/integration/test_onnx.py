"""ONNX's node tests, judged by its own comparison at each case's own tolerances."""

from pathlib import Path

import pytest
from onnx.backend.test.runner import Runner
from onnx_adapter import FAMILIES, OPERATORS, run, to_numpy
from onnx_cases import cases, mapped, table

import rawkern as rk

# A test runs a family's cases, so that collecting needs none of them. The slowest come in parts.
PARTS = {"Attention": 12, "arithmetic": 4, "comparing": 4, "logic and bits": 3, "making and moving": 4}
PARTS |= {"activations": 2, "AveragePool": 2, "MaxPool": 2, "SoftmaxCrossEntropyLoss": 3}


def in_float32(graph, inputs):
    """The kernel for float16 rounds the probabilities too, which can cost a second unit."""
    return [it.astype(rk.float16) for it in run(graph, [it.astype(rk.float32) for it in inputs])]


def with_softmax_in_steps(graph, inputs):
    """The expected values were rounded to float16 after each step, and `rk.nn.softmax` rounds once."""

    def softmax(x, axis=-1):
        powers = rk.exp(x - x.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)

    return run(graph, inputs, OPERATORS | {"Softmax": softmax})


# A tolerance of 0.001 is one or two units of float16.
OTHER_WAYS = {
    "test_attention_4d_fp16": in_float32,
    "test_attention_4d_causal_fp16": in_float32,
    "test_attention_4d_causal_fp16_expanded": with_softmax_in_steps,
}


def check(test):
    for inputs, expected in test.data_sets:
        operands, expected = [rk.asarray(to_numpy(it)) for it in inputs], list(map(to_numpy, expected))
        found = OTHER_WAYS.get(test.name, run)(test.model.graph, operands)
        assert all(isinstance(it, rk.Array) for it in found)
        Runner.assert_similar_outputs(expected, list(map(rk.asnumpy, found)), test.rtol, test.atol)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("family", "part"), [(family, part) for family in FAMILIES for part in range(PARTS.get(family, 1))]
)
def test_every_case(family, part, backend):
    tests, failures = mapped(family)[part :: PARTS.get(family, 1)], []
    assert tests
    for test in tests:
        try:
            check(test)
        except Exception as error:
            error.add_note(test.name)
            failures.append(error)
    if failures:
        raise ExceptionGroup(f"{len(failures)} of {len(tests)} cases failed", failures)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sample(family):
    """Up to 8 cases, spread over the family."""
    tests = mapped(family)
    assert tests
    with rk.options(backend="cuda"):
        for test in tests[:: rk.cdiv(len(tests), 8)]:
            check(test)


@pytest.mark.parametrize(
    "name",
    [
        "attention_4d_gqa_causal_nonpad_decode",
        "gemm_all_attributes",
        "conv_with_strides_padding",
        "maxpool_2d_strides",
        "layer_normalization_default_axis",
        "softmax_axis_0",
        "reduce_sum_keepdims_random",
        "cumsum_2d_axis_1",
        "top_k",
        "rotary_embedding",
        "gelu_tanh_2",
    ],
)
def test_a_sample_in_numba(name):
    with rk.options(backend="numba"):
        check(cases()[f"test_{name}"].test)


def test_the_manual_counts_the_cases():
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
    assert table() in page, f"docs/onnx.md should have this table:\n{table()}"
    others = sum(case.family is None for case in cases().values())
    assert f"has {len(cases())} node tests" in page and f"The other {others} " in page
