"""The examples with published weights, which are downloaded. transformers judges too, where installed."""

import gpt2
import minilm
import numpy as np
import pytest
import resnet
from checkpoint import Checkpoint
from support import eps
from tiny_models import Reference

import rawkern as rk
from rawkern._compare.harness.workload import relative_error

PROMPT, SENTENCES = (
    "The quick brown fox",
    ["A cat sits on the mat.", "A kitten lies on a rug.", "Shares fell."],
)


def in_float64(kind, folder):
    pytest.importorskip("torch")
    return (
        getattr(pytest.importorskip("transformers"), kind)
        .from_pretrained(folder)
        .double()
        .requires_grad_(False)
    )


@pytest.fixture(scope="module")
def distilgpt2():
    model = gpt2.GPT2("distilbert/distilgpt2", rk.float16)
    prompt = model.files.tokenizer().encode(PROMPT).ids
    return model.files.folder, prompt, gpt2.Writer(model).generate(prompt, 3)


def test_distilgpt2_writes_the_likeliest_tokens(distilgpt2):
    folder, prompt, written = distilgpt2
    assert written == Reference(folder, "transformer.").gpt2(prompt + written[:-1])[-3:].argmax(-1).tolist()


def test_distilgpt2_writes_what_transformers_does(distilgpt2):
    (folder, prompt, written), torch = distilgpt2, pytest.importorskip("torch")
    theirs = in_float64("GPT2LMHeadModel", folder).generate(torch.tensor([prompt]), max_new_tokens=3)
    assert prompt + written == theirs[0].tolist()


@pytest.mark.gpu
def test_gpt2_with_random_weights_matches_transformers(backend, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(transformers.GPT2Config()).save_pretrained(tmp_path)
    tokens = torch.randint(50257, (200,))
    expected = in_float64("GPT2LMHeadModel", tmp_path).cuda()(tokens[None].cuda()).logits[0].cpu().numpy()
    for dtype, epsilons in ((rk.float32, 32), (rk.bfloat16, 4)):
        model = gpt2.GPT2(tmp_path, dtype)
        for start, stop in ((0, 197), (197, 198), (198, 199), (199, 200)):
            logits = model(rk.asarray(tokens[start:stop].numpy()), rk.arange(start, stop))
            assert relative_error(rk.asnumpy(logits[0]), expected[stop - 1]) < epsilons * eps(dtype)


@pytest.mark.gpu
def test_minilm_matches_transformers(backend):
    model = minilm.MiniLM("sentence-transformers/all-MiniLM-L6-v2")
    theirs, sentences = in_float64("BertModel", model.files.folder), [*SENTENCES, "It goes on and on. " * 20]
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(model.files.folder)
    means = np.array([theirs(**tokenizer(it, return_tensors="pt"))[0][0].mean(0).numpy() for it in sentences])
    found = rk.asnumpy(model.of_sentences(sentences))
    error = relative_error(found, means / np.linalg.norm(means, axis=1, keepdims=True))
    print(f"MiniLM, {backend}: error {error:.1e}")
    assert error < 4 * eps(rk.float16)
    assert found[0] @ found[1] > found[0] @ found[2] + 0.3


@pytest.mark.gpu
def test_resnet_matches_transformers(backend):
    torch, data = pytest.importorskip("torch"), pytest.importorskip("sklearn.datasets")
    pixels = np.stack([resnet.read_picture(path) for path in data.load_sample_images().filenames])
    folder = Checkpoint("microsoft/resnet-18", "", None).folder
    images = torch.tensor((pixels / 255 - resnet.MEAN) / resnet.SPREAD).permute(0, 3, 1, 2)
    expected = in_float64("ResNetForImageClassification", folder)(images).logits.numpy()
    model = resnet.ResNet(folder)
    found = rk.asnumpy(model.of_pixels(pixels))
    print(
        f"ResNet-18, {backend}: error {relative_error(found, expected):.1e},",
        [model.labels[it] for it in found.argmax(1)],
    )
    assert relative_error(found, expected) < 4 * eps(rk.float16)
    assert found.argmax(1).tolist() == expected.argmax(1).tolist()
