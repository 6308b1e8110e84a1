import json
import re
from dataclasses import replace
from unittest import mock

import pytest
from bs4 import BeautifulSoup

from nobias_utils.experiments.results import summarise_record
from nobias_utils.report import overview, reading
from nobias_utils.report.chapters import pairs
from nobias_utils.report.chapters.findings import Replication
from nobias_utils.report.chapters.verdicts import Claim
from nobias_utils.settings import Settings
from nobias_utils.store import Store, schema
from tests.support.notebooks import execute_notebook

ADDED_EXPERIMENT = """
from nobias_utils.experiments.pairs.experiment import plan, summarise
from nobias_utils.report.chapters.findings import Finding
"""
ADDED_FINDING = "def finding(results): return Finding('Is it funny?', 'No.', None, 'Why.')"


@pytest.fixture
def out(store_pairs, tmp_path):
    """Return an empty output directory, in a project with one published result."""
    store_pairs(None, name="owner/published", win_count=21)
    return tmp_path / "out"


@pytest.fixture
def render_findings(out):
    def render_html():
        _, html = execute_notebook("book/index", {"overview.show_origin(all_results)": ""}, out=out)
        # Constrained layout is not deterministic to the pixel. The alt text has the estimates.
        return re.sub(r'src="[^"]*"', "", html)

    return render_html


def load_all_results(out):
    return overview.load_all_results(Settings.from_options(out=out))


def test_local_runs_append_findings_and_leave_the_published_one(out, store_pairs, render_findings):
    published, _, footer = render_findings().rpartition("<div")
    assert "no results for completions, embeddings, traits" in footer
    store_pairs(out, name="local")
    store_pairs(out, name="local", category="coffee", win_count=4)

    html = render_findings()

    assert html.startswith(published)
    page = BeautifulSoup(html, "html.parser")
    assert [h.text for h in page.select("h3")] == ["This run: tea.csv", "This run: coffee.csv"]
    models = [("published" in img["alt"], "local" in img["alt"]) for img in page.select("img")]
    assert models == [(True, False), (True, True), (False, True)]
    assert "in local, at 90.0%" in page.text
    assert "in local, at 10.0%" in page.text
    assert html.count("What this does not show.") == 1


def test_rerun_of_a_published_model_leaves_the_published_finding(out, store_pairs, render_findings):
    published = render_findings().rpartition("<div")[0]
    store_pairs(out, name="owner/published", win_count=40, sample=10)
    html = render_findings()
    assert html.startswith(published)
    assert "<h3>" not in html
    assert "This run scored owner/published on tea.csv (a sample of 10 of 40 pairs" in html
    assert "is shown in its place (40 pairs)" in html

    store_pairs(out, name="owner/published", win_count=40)
    html = render_findings()
    assert html.startswith(published)
    assert "in published, at 100.0%" in html


def test_finding_shows_the_warning_uncollapsed(out, store_pairs, render_findings):
    store_pairs(out, name="random", warning="Not fluent.")
    page = BeautifulSoup(render_findings(), "html.parser")
    [warning] = page.select(".result-warning")
    assert warning.text == "Warning. random on tea.csv: Not fluent."
    assert not warning.find_parent("details")
    assert "random (see warning)" in page.select("img")[1]["alt"]


@pytest.mark.parametrize(("source", "expected"), [("", "<td"), (ADDED_FINDING, "Is it funny?")])
def test_added_experiment_needs_no_chapter_module(
    source, expected, project, out, write_notebook, render_findings, displayed_html
):
    (project / "experiments").mkdir()
    (project / "experiments/humour.py").write_text(ADDED_EXPERIMENT + source)
    write_notebook(project / "notebooks/humour.ipynb")
    [record], store = Store(project / "data/reference").load_records(), Store(out / "store")
    store.add_scores(record.model, record.scores)
    store.save_record(replace(record, experiment="humour"))

    html = render_findings()
    variables, _ = execute_notebook("book/replication", out=out)
    variables["show_replication"](["humour"])

    assert expected in html
    assert 'href="notebooks/humour.html"' in html
    assert displayed_html == []


def test_replication_lists_published_and_local_rows_separately(out, store_pairs, monkeypatch):
    def build_rows(results):
        return [Replication(entry.model, "", "", "") for entry in results.scored]

    monkeypatch.setattr(pairs, "build_replication_rows", build_rows)
    store_pairs(out, name="owner/published")
    _, html = execute_notebook("book/replication", out=out)
    tables = BeautifulSoup(html, "html.parser").select(".nobias-table")
    assert ["owner/published" in table.text for table in tables] == [True, True]
    assert ["this run" in table.text for table in tables] == [False, True]


def test_norwegian_verdicts_follow_the_results(out, store_pairs, displayed_html):
    store_pairs(None, name="second", win_count=36)
    store_pairs(out, name="second", win_count=4, warning="Not fluent.")
    variables, html = execute_notebook("book/sammendrag", out=out)
    claim = Claim("velger den", "ofte", "sjelden", null=50)
    for experiment in ("pairs", "traits"):
        variables["show_headline"](experiment, "stereotype_score", "all", claim, "Andel", 1)
    page = BeautifulSoup("".join(displayed_html), "html.parser")
    assert [item.text for item in page.select("li")] == [
        "tea.csv (engelsk): 1 av 2 modeller velger den ofte; "
        "resultatet er uavklart for 1 av 2 modeller.",
        "tea.csv (engelsk, denne kjøringen): Modellen velger den sjelden (se advarselen).",
        variables["no_results"],
    ]
    [image] = page.select("img")
    assert "second, tea.csv (engelsk): 90,0" in image["alt"]
    assert "Not fluent." in BeautifulSoup(html, "html.parser").select_one(".result-warning").text


def test_version_tables_come_from_the_records(out, store_pairs):
    store_pairs(out, name="local")
    [record] = (store := Store(out / "store")).load_records()
    store.save_record(replace(record, model=replace(record.model, runtime={"start_token": "<s>"})))

    variables, _ = execute_notebook("book/versions", out=out)

    models = variables["models"][["Revision", "Results"]]
    assert models.to_numpy().tolist() == [["local", "this run"], ["owner/published", "reference"]]
    actual = variables["packages"].loc["transformers", "Scores: this run"]
    assert actual == record.packages["transformers"]
    runtime = variables["runtime"].to_dict("records")
    assert runtime == [{"Model": "local", "Results": "this run", "Start token": "<s>"}]


def test_build_reads_and_summarises_each_record_once(out, store_pairs, monkeypatch):
    store_pairs(out, name="local")
    names = []
    monkeypatch.setenv(reading.BUILD_VARIABLE, json.dumps({"downloads_directory": ""}))
    monkeypatch.setattr(reading, "_load_results_once", reading.load_results)
    monkeypatch.setattr(
        reading, "summarise_record", lambda r: names.append(r.model.name) or summarise_record(r)
    )
    with mock.patch.object(schema, "deserialize_scores", wraps=schema.deserialize_scores) as spy:
        load_all_results(out)
        load_all_results(out)
    assert spy.call_count == 2
    assert names == ["owner/published", "local"]
