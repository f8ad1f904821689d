"""The `rawkern` command, and the docs' examples."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import on_the_simulator
from typer.testing import CliRunner

import rawkern as rk
from rawkern._compare.cli import app
from rawkern._compare.harness import dry_run, environment, families, measure
from rawkern._compare.harness.results import Result, Twin
from rawkern._compare.harness.workload import array_workload
from rawkern._compare.report import inspection, tables
from rawkern._runtime.devices import get_device

ROOT = Path(__file__).parents[2]


def command(*arguments):
    return CliRunner().invoke(app, arguments)


def test_info(tmp_path, monkeypatch):
    monkeypatch.setenv("RAWKERN_CACHE_DIR", str(tmp_path))
    output = command("info").stdout
    assert all(part in output for part in (get_device().info.name, "NVRTC", "numba-cuda", str(tmp_path)))


@pytest.mark.smoke
def test_compare_shows_both_twins_and_saves(tmp_path):
    ran = command("compare", "add-f32", "--json", str(tmp_path / "run.json"))
    assert ran.exit_code == 0, ran.output
    assert ("simulator" in ran.stdout) == get_device().simulated == ("GB/s" not in ran.stdout)
    (saved,) = json.loads((tmp_path / "run.json").read_text())["results"]
    assert [twin["error"] < 1e-7 and twin["registers"] > 0 for twin in saved["twins"].values()] == [
        True,
        True,
    ]


@on_the_simulator
def test_families_run_side_by_side_and_are_listed_in_order(tmp_path):
    ran = command("compare", "fused-sqrt-f32", "add-f32", "--json", str(tmp_path / "run.json"))
    saved = json.loads((tmp_path / "run.json").read_text())["results"]
    assert (ran.exit_code, [result["name"] for result in saved]) == (0, ["add-f32", "fused-sqrt-f32"])


@pytest.mark.parametrize("workload", measure.all_workloads(), ids=lambda workload: workload.name)
def test_every_workload_is_right_at_its_small_size(workload):
    assert workload.prepare(True, {}).error() <= workload.tolerance


def test_the_peers_versions_are_those_of_their_packages(monkeypatch):
    monkeypatch.setattr(
        environment, "_PEERS", {"here": ["no-such-package", "numpy"], "absent": ["none-such"]}
    )
    assert environment.peer_versions() == {"here": np.__version__}


def test_a_driver_is_named_with_its_minor_release():
    assert [environment.cuda_release(it) for it in (12090, 13000)] == ["CUDA 12.9", "CUDA 13.0"]


def test_every_workload_has_a_family_on_the_page():
    assert [it.name for it in measure.all_workloads() if families.family_of(it.name) == families.OTHER] == []


@pytest.mark.parametrize("fault", [1e-3, np.nan])
def test_a_wrong_result_fails_the_command(monkeypatch, fault):
    def ours(x):
        return x + (fault if rk.get_options()["backend"] == "numba" else 0.0)

    wrong = array_workload("wrong", np.dtype("f"), [(9,)], [(9,)], ours, np.positive, {}, slices=(0, 0))
    monkeypatch.setattr(measure, "all_workloads", lambda: [wrong])
    ran = command("compare")
    assert ran.exit_code == 1 and ran.stdout.count("WRONG") == 1


def test_bad_arguments_stop_before_any_work(tmp_path):
    with rk.profile() as profile:
        unknown, nowhere = (
            command("compare", "adz"),
            command("compare", "--json", str(tmp_path / "no" / "run.json")),
        )
    assert (unknown.exit_code, nowhere.exit_code, profile.launches) == (2, 2, [])
    assert "no workload 'adz'" in unknown.output and "no folder" in nowhere.output


def test_inspect_shows_the_full_size_plan_and_both_kernels():
    with rk.profile() as profile:
        ran = command("inspect", "add-f32", "--ptx")
    assert ran.exit_code == 0, ran.output
    assert f"{2**30:,} bytes of results and 0 of scratch" in ran.stdout and "WIDTH=4" in ran.stdout
    assert re.search(r"registers +[1-9]\d* +[1-9]\d*", ran.stdout) and ran.stdout.count(".entry") == 2
    assert re.search(
        r"cuda_src/elementwise/map_strided.cu .*numba_src/elementwise/map_strided.py", ran.stdout
    )
    assert "__global__" in ran.stdout and "@cuda.jit" in ran.stdout
    assert profile.launches and (rk.ones(3) + 1).tolist() == [2, 2, 2]  # the real device is back


@pytest.mark.parametrize(("name", "scratch"), [("sum-axis0", True), ("sum-axis1", False)])
def test_a_dry_run_tells_scratch_from_results(name, scratch):
    found = dry_run.measure(measure.select_one(name), "cuda", dry_run.H100)
    assert (len(found.launches), found.result_bytes, found.scratch_bytes > 0) == (1 + scratch, 2**16, scratch)


@pytest.mark.parametrize(
    ("name", "cause"), [("adz", "no workload 'adz'"), ("sort", "Name one: sort-flat, sort-")]
)
def test_inspect_needs_one_workload(name, cause):
    ran = command("inspect", name)
    assert ran.exit_code == 2 and cause in ran.stderr


def test_a_whole_name_is_not_ambiguous():
    assert measure.select_one("attention-forward-64-1k").name == "attention-forward-64-1k"


def test_instructions_are_counted_through_guards_and_braces():
    ptx = ".entry k(\n.param .u64 p\n)\n{\n// ld.no;\n"
    ptx += "@!%p1 bra $L1;\n{ .reg .b32 t; mov.b32 t, {a, b}; }\n$L1:\nret;\n}"
    assert inspection.count_instructions(ptx) == {"bra": 1, "mov.b32": 1, "ret": 1}


def test_the_speed_table_has_rates_shares_and_peers():
    twins = {"cuda": Twin(0, [], 1, 0, 0.001), "numba": Twin(0, [], 1, 0, 0.002)}
    table = tables.speed_table([Result("job", 0, twins, 10**9, 0, "copy", 0.0009, {"CuPy": 0.004})])
    rates, shares, ratios = (list(column.cells) for column in table.columns[3:6])
    assert rates == ["1000 GB/s", "500 GB/s", "250 GB/s"]
    assert (shares[:2], ratios) == (["0.90 copy", "0.45 copy"], ["1.00", "0.50", "0.25"])


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_the_examples_in_the_docs_run(page, tmp_path):
    """A page's ```python blocks run as one program. A ```py block is a fragment, or needs several GPUs."""
    text = page.read_text("utf-8")
    program, file = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), tmp_path / "page.py"
    file.write_text(program, "utf-8")  # as rawkern reads the source of loops and branches
    exec(compile(program, str(file), "exec"), {"np": np, "rk": rk})
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", text)  # k[grid](x) is no link
    links = re.findall(r"\]\((?!https://)([\w./-]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
