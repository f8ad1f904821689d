"""The manual's figures are those of the saved run."""

from xml.etree import ElementTree

import pytest

from bench import chart
from bench.figures import __main__ as figures
from bench.figures import columns, pages
from rawkern._compare.harness.results import Result, Twin
from rawkern._compare.report import saved

README = figures.ROOT / "README.md"


def test_each_table_stands_once_and_as_the_run_gives_it():
    texts = figures.rewritten(figures.SAVED_RUN)
    assert [page.name for page, text in texts.items() if text != page.read_text("utf-8")] == []
    assert sorted(figures.MARKED_TABLE.findall("".join(texts.values()))) == sorted(pages.TABLES)


def test_a_table_has_the_references_time_over_ours():
    def result(name, reference):
        twins = {"cuda": Twin(0.0, [], 0, 0, 1e-3), "numba": Twin(0.0, [], 0, 0, 2e-3)}
        return Result(name, 0.0, twins, 0, 0, "copy", reference)

    results = columns.Results([result("a-1", 1e-3), result("a-2", 16e-3), result("b-1", 1.0)])
    sides = {"a-{}": [columns.time("µs"), *columns.over(columns.ceiling)]}
    assert results.table("Size", r"\d", sides, mean=True).splitlines()[2:] == [
        "| 1 | 1,000 | 1.00 | 0.50 |",
        "| 2 | 1,000 | 16 | 8.00 |",
        "| **geometric mean** |  | **4.00** | **2.00** |",
    ]


def test_a_run_that_stopped_early_changes_only_the_tables_that_it_has_whole(tmp_path):
    run = saved.load([figures.SAVED_RUN])
    for result in run.results:
        result.twins["cuda"].seconds *= 2
    run.results = [it for it in run.results if it.name != "topk-50"]
    run.pending.append("topk-50")
    saved.save(run, tmp_path / "run.json")
    page = figures.ROOT / "docs" / "benchmarks.md"
    texts = page.read_text("utf-8"), figures.rewritten(tmp_path / "run.json")[page]
    old, new = ({it[1]: it[0] for it in figures.MARKED_TABLE.finditer(text)} for text in texts)
    assert old["sorts"] == new["sorts"] and old["indexing"] != new["indexing"]


def test_a_run_with_a_wrong_result_is_refused(tmp_path):
    run = saved.load([figures.SAVED_RUN])
    run.results[0].twins["numba"].error = 1.0
    saved.save(run, tmp_path / "run.json")
    with pytest.raises(ValueError, match="wrong results"):
        figures.rewritten(tmp_path / "run.json")


def test_the_chart_is_the_readmes(tmp_path):
    chart.main(README, tmp_path / "speed.svg")
    drawn, stored = (
        [it.text for it in ElementTree.parse(folder / "speed.svg").iterfind(".//{*}text")]
        for folder in (tmp_path, figures.ROOT / "docs")
    )
    assert drawn == stored and "against torch.compile" in drawn


def test_the_readmes_other_figures_come_from_the_manual():
    manual = "".join(it.read_text("utf-8") for it in figures.ROOT.glob("docs/*.md")).replace("*", "")
    for label, ratios in chart.read_rows(figures.MARKED_TABLE.sub("", README.read_text("utf-8"))):
        cells = " | ".join(columns.ratio_text(it) for (it,) in ratios.values())
        assert f"| {cells} |" in manual, label
