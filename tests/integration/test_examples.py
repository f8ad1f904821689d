"""Each example at a small size, against float64."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import black_scholes
import flow
import gpt2
import heat
import kmeans
import minilm
import ml_dtypes
import numpy as np
import pytest
import resnet
import tiny_models
import wave_speed
from checkpoint import CheckpointError
from library import Library
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.special import softmax
from support import eps, kernels_run, refused, sample
from tiny_models import Reference
from tokenizers import Tokenizer, models

import rawkern as rk
from rawkern._compare.harness.workload import relative_error
from rawkern._compare.workloads.fourier import flow_step

EXAMPLES = Path(__file__).parents[2] / "examples"
MODELS = {"gpt2": gpt2.GPT2, "bert": minilm.MiniLM, "resnet": resnet.ResNet}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    savers = {"gpt2": tiny_models.save_gpt2, "bert": tiny_models.save_bert, "resnet": tiny_models.save_resnet}
    return {name: save(tmp_path_factory.mktemp(name)) for name, save in savers.items()}


def error(found, reference):
    return relative_error(np.array(found.tolist()), reference)


def test_gpt2_gives_the_same_logits_from_its_cache(backend, folders):
    tokens = [5, 9, 33, 2, 17, 40, 1]
    model, expected = gpt2.GPT2(folders["gpt2"]), Reference(folders["gpt2"]).gpt2(tokens)
    for start, stop in ((0, 5), (5, 6), (6, 7)):
        logits = model(rk.asarray(tokens[start:stop]), rk.arange(start, stop))
        assert error(logits[0], expected[stop - 1]) < 2 * eps(rk.bfloat16)


@pytest.mark.twins
def test_gpt2_replays_one_graph_to_the_end_of_its_context(backend, folders):
    writer, reference = gpt2.Writer(gpt2.GPT2(folders["gpt2"])), Reference(folders["gpt2"])
    for prompt, count in (([5, 9, 33, 2, 17], tiny_models.PLACES - 5), ([8], 3)):
        written = writer.generate(prompt, count)
        logits = reference.gpt2(prompt + written)[len(prompt) - 1 : -1]
        # Within bfloat16's error, each token is the likeliest.
        assert (logits.max(-1) - logits[range(count), written] <= 4 * eps(rk.bfloat16) * logits.std()).all()
    for prompt, count, cause in (([], 1, "at least 1"), ([1], 40, "at most 40"), ([48], 1, "not among")):
        with refused(ValueError, cause):
            writer.generate(prompt, count)


def test_sampling_follows_the_softmax():
    logits, draws = np.float32([1, 0, -1, 2]), 4000
    uniform = rk.random.default_rng(0).random((draws, 4), rk.float32)
    chosen = rk.asnumpy(gpt2.sample(rk.asarray(logits), uniform, 2.0))
    np.testing.assert_allclose(np.bincount(chosen) / draws, softmax(logits / 2), atol=0.03)


@pytest.mark.twins
def test_minilm_ignores_padding_and_cuts_long_sentences(backend, folders):
    sentences = [[3, 7, 7, 20], list(range(1, 46)), [11]]
    vectors = minilm.MiniLM(folders["bert"]).of_sentences([" ".join(f"w{n}" for n in it) for it in sentences])
    expected = [Reference(folders["bert"]).sentence(it[: tiny_models.PLACES]) for it in sentences]
    assert error(vectors, np.array(expected)) < 2 * eps(rk.float16)


def test_resnet(backend, folders):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    expected = Reference(folders["resnet"]).resnet(
        ((pixels / 255 - resnet.MEAN) / resnet.SPREAD).transpose(0, 3, 1, 2)
    )
    assert error(resnet.ResNet(folders["resnet"]).of_pixels(pixels), expected) < 2 * eps(rk.float16)


def test_a_picture_is_turned_upright_and_cropped(tmp_path):
    pixels, exif = np.zeros((300, 500), np.uint8), Image.Exif()
    pixels[:, :250], exif[0x0112] = 255, 6  # the left half is white, and belongs at the top
    Image.fromarray(pixels).save(tmp_path / "grey.png", exif=exif)
    read = resnet.read_picture(tmp_path / "grey.png")
    assert (read.shape, read[:100].min(), read[-100:].max()) == ((224, 224, 3), 255, 0)
    (tmp_path / "text.jpg").write_text("no picture")
    with pytest.raises(OSError, match=r"cannot read .*text\.jpg"):
        resnet.read_picture(tmp_path / "text.jpg")


@pytest.mark.parametrize(
    ("mode", "kind", "colour", "seen"),
    [
        ("I;16", "png", 0x8080, (128, 128, 128)),
        ("I;16B", "tif", 0x4040, (64, 64, 64)),
        ("I", "pgm", 0x8080, (128, 128, 128)),
        ("RGBA", "png", (255, 0, 0, 51), (255, 204, 204)),
        ("LA", "png", (0, 0), (255, 255, 255)),
        ("P", "gif", (0, 128, 128), (0, 128, 128)),
        ("CMYK", "tif", (0, 255, 255, 0), (255, 0, 0)),
        ("1", "png", 1, (255, 255, 255)),
    ],
)
def test_a_picture_is_read_as_it_is_seen(tmp_path, mode, kind, colour, seen):
    for size in ((1, 1), (30000, 1)):
        Image.new(mode, size, colour).save(path := tmp_path / f"plain.{kind}")
        np.testing.assert_array_equal(resnet.read_picture(path), np.full((224, 224, 3), seen))


def test_a_picture_keeps_its_middle(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (256, 300, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "noise.png")
    np.testing.assert_array_equal(resnet.read_picture(tmp_path / "noise.png"), pixels[16:-16, 38:-38])


@pytest.mark.parametrize(("mode", "grey"), [("F", 0.5), ("I", 2**20)])
def test_a_picture_with_no_known_white_is_refused(tmp_path, mode, grey):
    Image.new(mode, (4, 4), grey).save(tmp_path / "scan.tif")
    with pytest.raises(OSError, match=r"scan\.tif: its pixels are not"):
        resnet.read_picture(tmp_path / "scan.tif")


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu), "cuda", "numba"])
def arrays(request):
    if request.param in ("numpy", "cupy"):
        yield Library(request.param)
        return
    with rk.options(backend=request.param):
        yield Library("rawkern")


def test_black_scholes(arrays):
    market = black_scholes.market(500)
    market[:, 0] = 100, 100, 1
    found = arrays.fuse(black_scholes.prices)(*arrays.asarray(market), 0.05, 0.2)
    assert [float(it[0]) for it in found] == pytest.approx([10.4506, 5.5735], abs=1e-4)  # the textbook case
    for each, expected in zip(found, black_scholes.prices(*market.astype(float), 0.05, 0.2), strict=True):
        assert error(each, expected) < 8 * eps(np.float32)


def test_heat_decays_a_sine_at_its_exact_rate(arrays):
    wave = np.sin(np.linspace(0, np.pi, 34))
    start, decay = np.outer(wave, wave), 1 - 8 * heat.RATE * np.sin(np.pi / 66) ** 2
    found = arrays.fuse(heat.evolve)(arrays.asarray(start.astype(np.float32)), 5)
    assert error(found, start * decay**5) < 4 * eps(np.float32)


def test_the_wave_speed_is_recovered():
    pluck = np.sin(np.linspace(0, np.pi, 16)) ** 3
    observed = rk.asarray(wave_speed.record(0.62, pluck, 16))
    assert wave_speed.recover(0.55, rk.asarray(pluck), observed, 4) == pytest.approx(0.62, abs=1e-6)


@pytest.mark.parametrize(
    "arrays",
    [
        "numpy",
        pytest.param("cupy", marks=pytest.mark.gpu),
        "cuda",
        pytest.param("numba", marks=pytest.mark.sweep),
    ],
    indirect=True,
)
def test_flow(arrays):
    start = flow.eddies(16)
    expected = flow.evolve(Library("numpy"), start.astype(float), 3)
    assert error(flow.evolve(arrays, start, 3), expected) < 4 * eps(np.float32)


def test_flow_advects_two_waves_at_their_exact_rate():
    """For ω = cos x + cos 2y, the rate -u·∇ω is 1.5 sin x sin 2y. The workload has the same step."""
    x, grid = np.arange(64) * np.pi / 32, flow.grid_of(64)
    spectrum = np.fft.rfft2(np.cos(x) + np.cos(2 * x)[:, None])
    rate = 64 * np.fft.irfft2(flow.advection(spectrum, grid))
    np.testing.assert_allclose(rate, 1.5 * np.sin(x) * np.sin(2 * x)[:, None], atol=1e-6)
    np.testing.assert_array_equal(flow.step(spectrum, grid), flow_step(spectrum, *grid))


def test_kmeans(arrays):
    points = kmeans.blobs(300, 4)
    centres = np.vstack([points[:3], np.full((1, 16), 99, np.float32)])  # no point is near the last
    nearest = np.linalg.norm(points[:, None].astype(float) - centres, axis=-1).argmin(1)
    expected = [*(points[nearest == k].mean(0, dtype=float) for k in range(3)), centres[3]]
    found = arrays.fuse(kmeans.step)(arrays.asarray(points), arrays.asarray(centres))
    assert error(found, np.array(expected)) < 4 * eps(np.float32)


def test_a_price_and_the_heat_loop_are_one_launch_each():
    assert kernels_run(rk.fuse(heat.evolve), rk.asarray(sample((34, 34))), 9)[1].count("loop_program") == 1
    assert len(kernels_run(rk.fuse(black_scholes.prices), *rk.asarray(black_scholes.market(500)))[1]) == 1


def script(name, *arguments):
    command = [sys.executable, EXAMPLES / f"{name}.py", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize(
    "arguments",
    [
        ("black_scholes", "--options", 500),
        ("heat", "--size", 34, "--steps", 5),
        ("flow", "--size", 16, "--steps", 3),
        ("kmeans", "--points", 300, "--clusters", 4),
    ],
    ids=lambda it: it[0],
)
def test_a_scientific_script_prints_what_it_does_under_numpy(arguments):
    ours, theirs = (
        script(*arguments, *choice).stdout for choice in (("--backend", "numba"), ("--library", "numpy"))
    )
    assert ours == theirs != ""


def test_the_model_scripts(folders, tmp_path):
    Image.new("RGB", (40, 30), "teal").save(tmp_path / "teal.jpg")
    written = script(
        "gpt2", "w5 w9 w33 w2 w17", "--model", folders["gpt2"], "--tokens", 3, "--temperature", 1
    )
    assert re.fullmatch(r"w5 w9 w33 w2 w17( w\d+){3}\n", written.stdout), written.stderr
    cosines = script("minilm", "w1 w2", "w3", "--model", folders["bert"])
    assert re.fullmatch(r" 1.00 +(\S+) w1 w2\n *\1  1.00 w3\n", cosines.stdout), cosines.stderr
    classes = script("resnet", tmp_path / "teal.jpg", "--model", folders["resnet"])
    assert re.fullmatch(r".*teal.jpg:( \d+% class \d;?){3}\n", classes.stdout), classes.stderr
    wrong = script("gpt2", "w1", "--model", folders["bert"])
    assert wrong.returncode == 1 and "Traceback" not in wrong.stderr
    assert "config.json: 'model_type' is 'bert', and must be 'gpt2'" in wrong.stderr


def with_tensors(change):
    return lambda path: save_file(change(load_file(path)), path)


def with_fields(**fields):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def with_words(count):
    return lambda path: Tokenizer(models.WordLevel({f"w{n}": n for n in range(count)}, "w0")).save(str(path))


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("model.safetensors", Path.unlink, "no such file"),
        ("model.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        (
            "model.safetensors",
            lambda path: path.write_text("<html>Not found</html>"),
            "damaged",
        ),
        (
            "model.safetensors",
            with_tensors(lambda it: {"wte.weight": it["wte.weight"]}),
            "no tensor 'wpe.weight'",
        ),
        ("model.safetensors", with_tensors(lambda it: it | {"ln_f.bias": np.ones(3)}), r"shape \(3,\)"),
        ("config.json", Path.unlink, "no such file"),
        ("config.json", lambda path: path.write_text("{"), "damaged"),
        ("config.json", lambda path: path.write_text("[]"), "no JSON object"),
        ("config.json", with_fields(n_head="two"), "'n_head' is 'two'"),
        ("config.json", with_fields(activation_function="relu"), "must be 'gelu_new'"),
        ("tokenizer.json", Path.unlink, "no such file"),
        ("tokenizer.json", lambda path: path.write_text("{}"), "damaged"),
        ("tokenizer.json", with_words(49), "another model's, with 49 tokens where this has 48"),
        ("tokenizer.json", with_words(30), "another model's"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(folders, tmp_path, name, damage, cause):
    damage(Path(shutil.copytree(folders["gpt2"], tmp_path / "model")) / name)
    with pytest.raises(CheckpointError, match=f"{name}: .*{cause}"):
        gpt2.GPT2(tmp_path / "model").files.tokenizer()


@pytest.mark.parametrize(
    ("kind", "name", "value", "wanted"),
    [
        ("gpt2", "n_head", 3, "a divisor of 64"),
        ("gpt2", "n_head", True, "a positive integer"),
        ("gpt2", "layer_norm_epsilon", -1.0, "a number, 0 or more"),
        ("bert", "num_attention_heads", 5, "a divisor of 64"),
        ("bert", "is_decoder", True, "False"),
        ("resnet", "depths", ["1", 1], "a list of positive integers"),
        ("resnet", "depths", [1, 1, 1], "as long as 'hidden_sizes'"),
        ("resnet", "id2label", {}, "an object"),
        ("resnet", "id2label", {f"class {n}": n for n in range(8)}, "the classes' names"),
        ("resnet", "id2label", {n + 1: "class" for n in range(8)}, "the classes' names"),
    ],
)
def test_an_odd_setting_is_named(folders, tmp_path, kind, name, value, wanted):
    with_fields(**{name: value})(Path(shutil.copytree(folders[kind], tmp_path / "model")) / "config.json")
    with pytest.raises(CheckpointError, match=f"config.json: '{name}' is .*, and must be {wanted}"):
        MODELS[kind](tmp_path / "model")


@pytest.mark.parametrize(
    ("kind", "layer"),
    [
        ("gpt2", "h.2"),
        ("bert", "encoder.layer.2"),
        ("resnet", "encoder.stages.1.layers.1"),
        ("resnet", "encoder.stages.2"),
    ],
)
def test_a_layer_that_the_config_leaves_out_is_named(folders, tmp_path, kind, layer):
    folder = Path(shutil.copytree(folders[kind], tmp_path / "model"))
    with_tensors(lambda it: it | {f"{layer}.weight": np.ones(3)})(folder / "model.safetensors")
    with pytest.raises(CheckpointError, match=f"model.safetensors: it holds '{layer}', .* config"):
        MODELS[kind](folder)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda at: gpt2.main("caf\udce9", at["gpt2"]), "not UTF-8"),
        (lambda at: gpt2.main("w1", at["gpt2"], temperature=np.inf), "temperature must be"),
        (lambda at: gpt2.main("w1", at["gpt2"] / "model.safetensors"), "safetensors: it is a file"),
        (lambda at: minilm.main(["w1", "caf\udce9"], at["bert"]), "not UTF-8"),
        (lambda at: minilm.main([""], at["bert"]), "'' has no token"),
        (lambda at: minilm.main(["w1", " "], at["bert"]), "' ' has no token"),
        (lambda at: kmeans.main(points=3), "16 clusters need as many points"),
    ],
)
def test_a_bad_argument_is_refused(folders, action, cause):
    with pytest.raises(ValueError, match=cause):
        action(folders)


def test_a_folder_that_is_not_there_is_named(tmp_path):
    with pytest.raises(CheckpointError, match="nowhere: it is no folder"):
        gpt2.GPT2(tmp_path / "nowhere")


def test_files_as_people_save_them(folders, tmp_path):
    """Weights in bfloat16 under the model's prefix, a tokenizer from training, and Windows' JSON."""
    folder = Path(shutil.copytree(folders["gpt2"], tmp_path / "model"))
    with_tensors(lambda it: {f"transformer.{k}": v.astype(ml_dtypes.bfloat16) for k, v in it.items()})(
        folder / "model.safetensors"
    )
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<pad>"])
    tokenizer.enable_padding(length=8)
    tokenizer.enable_truncation(1)
    tokenizer.save(str(folder / "tokenizer.json"))
    with_fields(layer_norm_epsilon=0)(folder / "config.json")
    for path in folder.glob("*.json"):
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    model, clean = gpt2.GPT2(folder), gpt2.GPT2(folders["gpt2"])
    assert model.files.tokenizer().encode("w4 w2").ids == [4, 2]
    assert model.words.tolist() == clean.words.tolist()


@pytest.fixture
def bert(folders, tmp_path):
    """A copy to spoil."""
    return shutil.copytree(folders["bert"], tmp_path / "bert")


def test_a_sharded_checkpoint_loads(bert, folders):
    tensors = load_file(bert / "model.safetensors")
    places = {name: f"model-0000{at % 2 + 1}-of-00002.safetensors" for at, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({name: it for name, it in tensors.items() if places[name] == shard}, bert / shard)
    (bert / "model.safetensors").unlink()
    (bert / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    whole, sharded = (minilm.MiniLM(it).of_sentences(["w3 w7"]).tolist() for it in (folders["bert"], bert))
    assert sharded == whole
    (bert / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(CheckpointError, match=r"00002-of-00002.safetensors: there is no such file"):
        minilm.MiniLM(bert)


@pytest.mark.parametrize("kind", ["I8", "U8", "F8_E4M3"])
def test_quantized_weights_are_refused(bert, kind):
    path, tensors = bert / "model.safetensors", load_file(bert / "model.safetensors")
    name = next(name for name in tensors if name.endswith("query.weight"))
    save_file(tensors | {name: tensors[name].astype(np.int8), f"{name}_scale": np.ones(1, "f4")}, path)
    stored = path.read_bytes()
    end = 8 + int.from_bytes(stored[:8], "little")
    header = stored[8:end].replace(b'"I8"', f'"{kind}"'.encode())
    path.write_bytes(len(header).to_bytes(8, "little") + header + stored[end:])
    named = {"I8": "int8", "U8": "uint8"}.get(kind, kind)
    with pytest.raises(CheckpointError, match=f"query.weight' is quantized to {named}"):
        minilm.MiniLM(bert)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("1_Pooling/config.json", '{"pooling_mode_cls_token": true}', "'pooling_mode_cls_token' is True"),
        ("1_Pooling/config.json", '{"pooling_mode": "cls"}', "'pooling_mode' is 'cls'"),
        ("modules.json", '[{"type": "sentence_transformers.models.Dense"}]', "a Dense module"),
        (
            "model.safetensors",
            "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
            "Git LFS",
        ),
    ],
)
def test_other_pooling_and_lfs_pointers_are_named(bert, file, text, cause):
    (bert / file).parent.mkdir(exist_ok=True)
    (bert / file).write_text(text)
    with pytest.raises(CheckpointError, match=cause):
        minilm.MiniLM(bert)


def test_a_32_bit_tiff_is_refused(tmp_path):
    Image.fromarray(np.full((8, 8), 255, np.int32)).save(tmp_path / "grey.tif")
    with pytest.raises(OSError, match="8 or 16 bits"):
        resnet.read_picture(tmp_path / "grey.tif")
