"""The ladders, in bench/."""

import numpy as np
import pytest
from typer.testing import CliRunner

import rawkern as rk
from bench.ladder import __main__ as ladder
from bench.ladder.rungs import LADDERS
from rawkern._backends.compiler import compile_kernel
from rawkern._compare.harness import timer
from rawkern._compare.harness.workload import Trial
from rawkern._compare.report import saved
from rawkern._runtime.devices import get_device

RUNGS = {
    "transpose": ["naive", "coalesced", "shared_tiles", "rawkern"],
    "matmul": [
        "naive",
        "coalesced",
        "shared_tiles",
        "register_tiles",
        "tensor_cores",
        "rawkern",
        "bfloat16_tiles",
    ],
    "attention": ["arrays", "tiles", "rawkern"],
}


@pytest.mark.twins(job="transpose")
@pytest.mark.twins(job="matmul")
@pytest.mark.parametrize("job", RUNGS)
def test_every_rung_is_right_and_compiles_without_spills(job, backend):
    _, rungs = LADDERS[job](True)
    assert [rung.name for rung in rungs] == RUNGS[job]
    for name, trial, tolerance in rungs:
        assert trial.error() <= tolerance, name
        with rk.profile() as profile:
            trial.run()
        assert {record.backend for record in profile.launches} == {backend}
        if name not in ("rawkern", "arrays"):
            binary, _ = compile_kernel(profile.launches[0]._launch.kernel, backend, 90, "cubin")
            assert (binary.registers > 0, binary.local_bytes) == (True, 0), name


def test_a_step_is_the_gain_over_the_rung_below_and_a_wrong_rung_is_not_timed(monkeypatch):
    monkeypatch.setattr(timer, "race", lambda calls, clock: {name: 2.0**-at for at, name in enumerate(calls)})
    *rungs, last = LADDERS["transpose"](True)[1]
    wrong = last._replace(trial=Trial(last.trial.run, lambda: np.nan))
    table = ladder.table(ladder.climb("transpose", [*rungs, wrong], timed=True))
    assert list(table.columns[2].cells) == list(table.columns[4].cells) == ["-", "×4.00", "×4.00", "-"]
    assert ["WRONG" in cell for cell in table.columns[-1].cells] == [False, False, False, True]


def test_the_command_saves_a_run(monkeypatch, tmp_path):
    monkeypatch.setattr(ladder, "LADDERS", {"transpose": LADDERS["transpose"]})
    ran = CliRunner().invoke(ladder.app, ["--json", str(tmp_path / "ladder.json")])
    assert ran.exit_code == 0 and "shared tiles" in ran.stdout, ran.output
    run = saved.load([tmp_path / "ladder.json"])
    assert [it.name for it in run.results] == [f"ladder-transpose-{name}" for name in RUNGS["transpose"]]
    assert run.timed != get_device().simulated
