"""A run on its way to a file and back, and its page. The timed path runs here on a made-up clock."""

import base64
import collections
import dataclasses
import json
import re
import types
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support import run_python
from typer.testing import CliRunner

import rawkern as rk
from rawkern._compare import cli
from rawkern._compare.cli import app
from rawkern._compare.harness import measure, peers, timer
from rawkern._compare.harness.workload import Trial, Workload
from rawkern._compare.report import charts, saved, summary

# Part of a run on an H100, as the first release saved it.
FIRST = Path(__file__).parents[1] / "data" / "run_version_1.json"


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def chart_texts(page):
    """What each chart says, by its description."""
    images = re.findall(r'<img src="data:image/svg\+xml;base64,(.*?)" alt="(.*?)">', page)
    return {name: " ".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg, name in images}


def job(name, nbytes=2**20, raises=None, ceiling="copy"):
    def prepare(small, installed):
        if raises:
            raise raises
        x = rk.asarray(np.ones(9, np.float32))
        return Trial(lambda: x + x, lambda: 0.0, {"cuBLAS": lambda: "peer"}, nbytes, nbytes // 4)

    return Workload(name, prepare, 1e-6, ceiling)


@pytest.fixture
def offer(monkeypatch):
    """Makes `compare` time these workloads: ours take 1 ms, a peer 2 ms, and the copy 4 ms."""

    def clock(call, count):
        return [{None: 0.001, "peer": 0.002, "copy": 0.004}[call()]] * count

    monkeypatch.setitem(timer.CLOCKS, "device", clock)
    monkeypatch.setattr(timer, "_ROUNDS", 1)
    monkeypatch.setattr(timer, "copy_call", lambda: lambda: "copy")
    monkeypatch.setattr(peers, "installed", dict)
    monkeypatch.setattr(peers, "release_memory", lambda installed: None)
    monkeypatch.setattr(cli, "get_device", lambda: types.SimpleNamespace(simulated=False))
    return lambda *workloads: monkeypatch.setattr(measure, "all_workloads", lambda: list(workloads))


def test_a_timed_run_is_saved_and_drawn(offer, tmp_path):
    offer(job("matmul-1-f32", ceiling="cuBLAS"), job("add-sweep-1"), job("add-sweep-2", 2**30))
    ran = command("compare", "--json", tmp_path / "run.json", "--html", tmp_path / "run.html")
    assert ran.exit_code == 0, ran.output
    *_, last = saved.load([tmp_path / "run.json"]).results
    assert (last.times, last.ceiling_seconds) == ({"CUDA C": 0.001, "Numba": 0.001, "cuBLAS": 0.002}, 0.002)
    assert all(twin.launch_seconds and twin.compile_seconds for twin in last.twins.values())
    page = (tmp_path / "run.html").read_text("utf-8")
    texts = chart_texts(page)
    assert "copy, 537 GB/s" in texts["Roofline of Numba"] and "cuBLAS f32" in texts["Roofline of Numba"]
    assert "2.00" in texts["Speed over the fastest peer, by family"] and "cuBLAS" in texts["a + b, float32"]
    assert {"Error over tolerance", "Registers", "Compile time, s", "Launch time, µs"} < set(texts)
    assert "1074 GB/s" in page and not re.search(r'<script|url\(|(src|href)="(?!data:|#)', page)
    assert command("show", tmp_path / "run.json").stdout == ran.stdout


def test_jobs_check_once_and_what_raised_there_gets_a_turn_alone(offer, monkeypatch, tmp_path):
    checks = collections.Counter()

    def counted(name, error=0.0, failures=0):
        def check():
            checks[name] += 1
            if checks[name] <= failures:
                raise MemoryError
            return error

        return Workload(name, lambda *_: dataclasses.replace(job(name).prepare(*_), error=check), 1e-6)

    offer(counted("plain"), counted("crowded", failures=1), counted("wrong", error=1.0))
    monkeypatch.setattr(measure, "_in_processes", lambda function, jobs, count: map(function, jobs))
    ran = command("compare", "--jobs", 3, "--json", tmp_path / "run.json")
    assert ran.exit_code == 1 and "checked plain" in ran.stderr
    assert checks == {"plain": 2, "crowded": 3, "wrong": 2}
    timed = {it.name: bool(it.times) for it in saved.load([tmp_path / "run.json"]).results}
    assert timed == {"plain": True, "crowded": True, "wrong": False}
    assert command("compare", "--jobs", 0).exit_code == 2


def test_launch_time_is_the_median_of_the_hosts_time_in_a_call(monkeypatch):
    watch = timer.HostWatch(lambda: None)
    with monkeypatch.context() as patch:
        patch.setattr(timer.time, "perf_counter", iter([0, 50, 60, 62, 70, 73]).__next__)
        for _ in range(3):
            watch()
    assert watch.seconds == 3


def test_a_workload_that_raises_loses_no_other(offer, tmp_path):
    offer(job("first"), job("broken", raises=KeyError("gone")), job("last"))
    ran = command("compare", "--json", tmp_path / "run.json")
    assert ran.exit_code == 1 and "broken failed: KeyError: 'gone'" in ran.stderr
    run = saved.load([tmp_path / "run.json"])
    assert [[it.name for it in part] for part in (run.results, run.failures)] == [
        ["first", "last"],
        ["broken"],
    ]


@pytest.mark.parametrize(("stop", "code"), [(KeyboardInterrupt(), 130), (SystemExit(9), 9)])
def test_an_interrupted_run_keeps_its_results_and_another_can_finish_it(offer, tmp_path, stop, code):
    files = tmp_path / "begun.json", tmp_path / "rest.json"
    offer(job("first"), job("second", raises=stop))
    assert command("compare", "--json", files[0]).exit_code == code
    shown = command("show", files[0])
    assert "first" in shown.stdout and "1 to go from second on" in shown.stderr
    offer(job("second"))
    command("compare", "--json", files[1])
    whole = saved.load(files)
    assert ([it.name for it in whole.results], whole.pending) == (["first", "second"], [])


def test_version_1_opens_whole():
    def within(old, new):
        return all(within(old[key], new[key]) for key in old) if isinstance(old, dict) else old == new

    document, run = json.loads(FIRST.read_text()), saved.load([FIRST])
    assert run.environment == document["environment"] and len(run.results) == 4
    assert all(map(within, document["results"], dataclasses.asdict(run)["results"]))


def test_the_ceilings_are_the_runs_own():
    add, bf16, tf32, _ = results = saved.load([FIRST]).results
    assert summary.copy_rate(results) == add.nbytes / add.ceiling_seconds
    rates = {name: it.flops / it.peers["cuBLAS"] for name, it in (("bf16", bf16), ("tf32", tf32))}
    assert summary.cublas_rates(results) == rates


def test_show_opens_no_device():
    code = f"from rawkern._compare.cli import app; app(['show', {str(FIRST)!r}])"
    assert "matmul-4096-bf16" in run_python(code, RAWKERN_DEVICE="none at all").stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_other_encodings_and_line_ends_read_alike(tmp_path, encoding):
    (tmp_path / "run.json").write_text(FIRST.read_text(), encoding, newline="\r\n")
    assert saved.load([tmp_path / "run.json"]) == saved.load([FIRST])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (None, "No such file"),
        (lambda data: b"", "not JSON"),
        (lambda data: data[:900], "cut short"),
        (lambda data: b"\x1f\x8b" + data, "not JSON"),
        (lambda data: b"[]", "no version"),
        (lambda data: data.replace(b'"version": 1', b'"version": 2'), "version is 2"),
        (lambda data: data.replace(b'"device"', b'"card"'), "no device"),
        (lambda data: data.replace(b'"nbytes"', b'"size"'), "results.0.nbytes"),
        (lambda data: data.replace(b'"numba": {', b'"other": {'), "twins cuda and numba"),
        (lambda data: data.replace(b'"seconds": ', b'"seconds": -'), "impossible time"),
        (lambda data: data.replace(b'"flops": 0', b'"flops": "many"'), "valid integer"),
    ],
)
def test_a_damaged_file_gets_one_line(tmp_path, damage, cause):
    path = tmp_path / "run.json"
    if damage:
        path.write_bytes(damage(FIRST.read_bytes()))
    ran = command("show", path)
    (line,) = ran.stderr.splitlines()
    assert ran.exit_code == 2 and str(path) in line and cause in line


def test_runs_on_two_cards_do_not_join(tmp_path):
    (tmp_path / "other.json").write_text(FIRST.read_text().replace("H100", "A100"))
    ran = command("show", FIRST, tmp_path / "other.json")
    assert ran.exit_code == 2 and "other.json is from 'NVIDIA A100" in ran.stderr


def test_outputs_are_checked_before_any_work(offer, tmp_path):
    offer(job("unreached", raises=SystemExit(9)))
    for cause, arguments in {
        "no folder": ("compare", "--html", tmp_path / "no" / "run.html"),
        "is a folder": ("compare", "--json", tmp_path),
        "another use": ("compare", "--json", tmp_path / "run", "--html", tmp_path / "run"),
        "use for that file": ("show", tmp_path / "run", "--html", tmp_path / "run"),
    }.items():
        ran = command(*arguments)
        assert ran.exit_code == 2 and cause in ran.stderr


def test_a_files_text_stays_text(tmp_path):
    odd, run = "<b>$\\no$[/x]:cat:", saved.load([FIRST])
    result = run.results[0]
    run.environment["device"], run.results = odd, [result]
    result.name, result.peers, result.twins["cuda"].kernels = odd, {odd: 1.0}, [odd]
    saved.save(run, tmp_path / "run.json")
    assert command("show", tmp_path / "run.json", "--html", tmp_path / "run.html").stdout.count(odd) == 3
    page = (tmp_path / "run.html").read_text("utf-8")
    assert "<b>$" not in page and "&lt;b&gt;$" in page
    assert odd in chart_texts(page)["Speed over the fastest peer, by family"]
    assert odd in "".join(ElementTree.fromstring(charts.sweep("\x01", [result], None)).itertext())


def test_a_simulated_page_has_all_but_speeds(tmp_path):
    run = saved.load([FIRST])
    run.environment["device"] = "simulator (sm_90), 2 SMs"
    for result in run.results:
        result.peers = {}
        for twin in result.twins.values():
            twin.seconds, twin.compile_seconds = None, 0.25
    run.results[0].twins["numba"].error = np.nan
    saved.save(run, tmp_path / "run.json")
    command("show", tmp_path / "run.json", "--html", tmp_path / "run.html")
    page = (tmp_path / "run.html").read_text("utf-8")
    assert set(chart_texts(page)) == {"Error over tolerance", "Registers", "Compile time, s"}
    assert "no speeds" in page and "wrong results in add-f32" in page and "250 ms / 250 ms" in page
    assert "NaN" not in (tmp_path / "run.json").read_text()
