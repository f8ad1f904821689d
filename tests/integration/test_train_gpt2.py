"""examples/train_gpt2.py, on a tiny model."""

import re
import shutil
import subprocess
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpt2
import numpy as np
import pytest
import train_gpt2
import training_files
from host_nccl import HostNccl
from scipy.special import log_softmax
from support import LOOPBACK, on_the_simulator, python_command
from tiny_models import Reference
from train_gpt2 import Recipe, Trainer, train

import rawkern as rk
from rawkern._compare.harness.workload import relative_error

TEXT = "café au lait\n" * 8
BYTES = training_files.byte_tokenizer()
TOKENS = np.int32(BYTES.encode(TEXT).ids)
CONFIG, RECIPE = gpt2.Config(256, 8, 32, 128, 1, 1), Recipe(steps=4, batch=4, length=8, lr=0.02)
SIZES = {"layers": 1, "width": 32, "heads": 1}


def trainer(comm=None, tokens=TOKENS, **changes):
    return Trainer(CONFIG, train_gpt2.initial_weights(CONFIG, 0), tokens, RECIPE._replace(**changes), comm)


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT, "utf-8")
    return tmp_path / "text.txt"


def test_it_learns_a_text_that_gpt2_then_writes(text, tmp_path, capsys):
    settings = {"length": 8, "batch": 4, "lr": 0.01}
    train_gpt2.main(text, tmp_path / "new", steps=50, save_every=30, **SIZES, **settings)
    assert re.fullmatch(r"step 30: loss \S+\nstep 50: loss 0\.\d+\n", capsys.readouterr().out)
    gpt2.main("au l", str(tmp_path / "new"), tokens=4)
    assert capsys.readouterr().out == "au lait\n\n"

    # Going on from that model, the first loss is that of float64.
    train_gpt2.main(text, tmp_path / "tuned", str(tmp_path / "new"), steps=1, **settings)
    reference = Reference(tmp_path / "new")
    losses = [
        -log_softmax(reference.gpt2(it[:-1]), -1)[range(8), it[1:]] for it in RECIPE.sequences(0, TOKENS)
    ]
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(np.mean(losses), 0.02)


@pytest.mark.parametrize("writes", [2, 3], ids=["in the progress", "in the model"])
def test_a_run_that_is_killed_as_it_writes_resumes_to_the_same_bits(tmp_path, monkeypatch, writes):
    whole, save, turns = train(trainer(), BYTES, tmp_path / "whole", 9), rk.save_safetensors, iter(range(9))

    def killed(path, *more):
        save(path, *more)
        if next(turns) == writes:
            path.write_bytes(path.read_bytes()[:1000])
            raise KeyboardInterrupt

    monkeypatch.setattr(rk, "save_safetensors", killed)
    with pytest.raises(KeyboardInterrupt):
        train(trainer(), BYTES, tmp_path / "cut", 1)
    rk.load_safetensors(tmp_path / "cut" / "model.safetensors")
    assert train(trainer(), BYTES, tmp_path / "cut", 9) == whole[writes - 1 :]
    for name in ("model.safetensors", training_files.PROGRESS):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


@on_the_simulator
@pytest.mark.usefixtures("two_devices")
def test_two_ranks_follow_one(tmp_path, monkeypatch):
    nccl, alone = HostNccl(2), trainer()
    monkeypatch.setattr("rawkern._api.interop.collectives._nccl", lambda: nccl)

    def moments(it):
        return np.concatenate([*map(rk.asnumpy, it.optimizer.state["exp_avg"].values())], None)

    def run(rank):
        with rk.sim.use_device(rank), rk.distributed.Communicator(2, rank, bytes(128)) as comm:
            with pytest.raises(ValueError, match="shared equally"):
                trainer(comm, batch=3)
            return train(own := trainer(comm), BYTES, tmp_path / "two", 9), moments(own)

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(run, range(2))
    np.testing.assert_equal(first, second)
    assert first[0] == pytest.approx(train(alone, BYTES, tmp_path / "one", 9), 2e-3)
    assert relative_error(first[1], moments(alone)) < 0.05


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs MPI")
def test_two_ranks_from_mpirun_follow_one(text, tmp_path):
    """NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts."""
    settings = SIZES | {"length": 8, "batch": 4, "steps": 4, "lr": 0.02, "dtype": "float32"}
    script = (
        f"import os, sys; sys.path.append({str(Path(train_gpt2.__file__).parent)!r})\n"
        "import train_gpt2; from mpi4py import MPI; from pathlib import Path\n"
        "os.environ['NCCL_HOSTID'] = f'host{MPI.COMM_WORLD.rank}'\n"
        f"train_gpt2.main(Path({str(text)!r}), Path({str(tmp_path / 'two')!r}), mpi=True, **{settings})"
    )
    command = python_command(
        script, **LOOPBACK, OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1"
    )
    ran = subprocess.run(**command | {"args": ["mpirun", "-n", "2", *command["args"]]}, timeout=120)
    assert ran.returncode == 0, ran.stderr
    train_gpt2.main(text, tmp_path / "one", **settings)
    one, two = (rk.load_safetensors(tmp_path / it / training_files.PROGRESS) for it in ("one", "two"))
    moments = [
        np.concatenate([rk.asnumpy(x) for name, x in it.items() if "exp_avg." in name], None)
        for it in (two, one)
    ]
    assert relative_error(*moments) < 1e-3


@pytest.mark.parametrize(
    ("saved", "encoding"),
    [
        (TEXT.encode("utf-8-sig"), "utf-8"),
        (TEXT.replace("\n", "\r\n").encode(), "utf-8"),
        (TEXT.replace("\n", "\r").encode(), "utf-8"),
        (unicodedata.normalize("NFD", TEXT).encode(), "utf-8"),
        (TEXT.encode("utf-16"), "utf-16"),
        (TEXT.encode("cp1252"), "cp1252"),
    ],
    ids=["mark", "windows", "old mac", "split accents", "utf-16", "cp1252"],
)
def test_a_text_is_the_same_however_it_was_saved(text, saved, encoding):
    text.write_bytes(saved)
    np.testing.assert_array_equal(training_files.read_tokens(text, BYTES, encoding), TOKENS)


@pytest.mark.parametrize(
    ("saved", "settings", "cause"),
    [
        (TEXT.encode("cp1252"), {}, "--encoding"),
        (TEXT.encode("utf-16"), {}, "--encoding"),
        ("plain".encode("utf-16-le"), {}, "zero bytes"),
        (b"text", {"encoding": "utf-9"}, "unknown encoding"),
        (b"", {}, "has 0 tokens"),
        (b"text", {"heads": 3}, "cannot share"),
        (b"text", {"model": "."}, "brings its own"),
    ],
    ids=range(7),
)
def test_a_wrong_text_or_option_is_named(text, tmp_path, saved, settings, cause):
    text.write_bytes(saved)
    with pytest.raises(ValueError, match=cause):
        train_gpt2.main(text, tmp_path / "out", length=8, **SIZES | settings)
    assert not (tmp_path / "out").exists()


def test_a_folder_is_not_overwritten_by_mistake(tmp_path):
    ours, progress = trainer(steps=1), tmp_path / training_files.PROGRESS
    train(ours, BYTES, tmp_path, 1)
    saved = progress.read_bytes()
    with pytest.raises(RuntimeError, match="lower --lr"):
        train(trainer(lr=1e30), BYTES, tmp_path, 9)
    with pytest.raises(ValueError, match="checksum"):
        train(trainer(tokens=TOKENS[1:]), BYTES, tmp_path, 1)
    with training_files.claimed(tmp_path), pytest.raises(ValueError, match="another run"):
        train(ours, BYTES, tmp_path, 1)
    assert progress.read_bytes() == saved
    progress.write_bytes(saved[:-1])
    with pytest.raises(ValueError, match="damaged"):
        train(ours, BYTES, tmp_path, 1)
    progress.unlink()
    with pytest.raises(ValueError, match="would overwrite"):
        train(ours, BYTES, tmp_path, 1)
