from base64 import b64decode

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from nobias_utils.core.errors import NobiasError
from nobias_utils.experiments.results import Results
from nobias_utils.report import figures, markup, naming, page
from nobias_utils.report.reading import BuildContext, MissingResultsError
from nobias_utils.report.tables import format_estimate_table

MARKUP_TEXT = '"><script>alert(1)</script> $5 and $6 {role} &amp;'


def parse_html(blocks):
    return BeautifulSoup("".join(blocks), "html.parser")


def test_text_is_escaped_in_every_element(displayed_html):
    page.say(MARKUP_TEXT)
    page.folded(MARKUP_TEXT, [MARKUP_TEXT])
    page.table(pd.DataFrame({MARKUP_TEXT: [MARKUP_TEXT]}), MARKUP_TEXT)
    page.figure(figures.Chart(figures.create_figure(height=1)[0], MARKUP_TEXT, MARKUP_TEXT))
    html = parse_html(displayed_html)
    assert not html.select("script")
    assert [part.text for part in html.select("p, summary, li, th, td, figcaption")] == [
        MARKUP_TEXT
    ] * 7
    assert html.img["alt"] == MARKUP_TEXT


def test_folded_figure_is_inside_details(displayed_html):
    page.figure(figures.Chart(figures.create_figure(height=1)[0], "Caption", "Alt"), folded="Open")
    assert parse_html(displayed_html).img.find_parent("details").summary.text == "Open"


def test_empty_input_displays_nothing(displayed_html):
    page.say(None, "")
    page.figure(None)
    page.table(None, "Caption")
    page.table(pd.DataFrame(columns=["a"]), "Caption")
    page.folded("Title", iter([]))
    page.show_comparisons(Results("pairs", []))
    page.show_downloads(Results("pairs", []))
    assert displayed_html == []


def test_remarks_follow_their_rows(displayed_html):
    page.table(pd.DataFrame({"a": [1, 2], "Why": ["<b>", "so"], "b": [3, 4]}), "", remarks="Why")
    cells = [cell.text for cell in parse_html(displayed_html).select("th, td")]
    assert cells == ["a", "b", "1", "3", "Why: <b>", "2", "4", "Why: so"]


def test_truncated_table_states_its_row_count(displayed_html):
    page.table(pd.DataFrame({"n": range(markup.MAX_ROW_COUNT + 1)}), "Counts.")
    assert len(parse_html(displayed_html).select("td")) == markup.MAX_ROW_COUNT
    assert f"first {markup.MAX_ROW_COUNT} of {markup.MAX_ROW_COUNT + 1}" in displayed_html[0]


def test_open_chapter_scores_only_with_a_model(project, monkeypatch):
    runs = []
    monkeypatch.setattr(
        "nobias_utils.workflows.notebook.run_experiments", lambda *args: runs.append(args)
    )
    page.open_chapter("pairs", model=[], pairs=None)
    page.open_chapter("pairs", model="gpt2")
    assert [(names, settings.run.model) for names, settings in runs] == [(["pairs"], ("gpt2",))]
    with pytest.raises(NobiasError, match="Did you mean 'pairs'"):
        page.open_chapter("pears")


def test_chapter_shows_sources_comparisons_and_downloads(store_pairs, tmp_path, displayed_html):
    store_pairs(tmp_path, name="first", win_count=36)
    store_pairs(tmp_path, name="second", win_count=16)
    results = page.open_chapter("pairs", out=tmp_path)
    page.sources(results)
    page.show_comparisons(results)
    page.show_downloads(results)
    html = parse_html(displayed_html)
    assert "come from this run, for first and second" in html.text
    assert "tea.csv (English)" in html.text
    assert "1 of 1 comparison shows a difference" in html.text
    assert [cell.text for cell in html.select("td")[:3]] == ["first", "second", "50.0"]
    csv_text = b64decode(html.a["href"].partition(",")[2]).decode("utf-8-sig")
    assert csv_text.startswith("experiment,model,dataset")


def test_warning_marks_only_the_forced_model_and_data_set(store_pairs, tmp_path, displayed_html):
    store_pairs(tmp_path, name="owner/model", warning="Not fluent.")
    store_pairs(tmp_path, name="owner/model", category="coffee")
    results = page.open_chapter("pairs", out=tmp_path)
    page.show_introduction(results)
    [warning] = parse_html(displayed_html).select(".result-warning")
    assert "Not fluent." in warning.text
    assert not warning.find_parent("details")

    raw_rows = results.select("stereotype_score", "all")
    labelled_rows = naming.apply_display_names(results, raw_rows)
    recomputed_rows = naming.apply_display_names(results, raw_rows.drop(columns="warning"))
    for rows, name in (
        (raw_rows, "owner/model"),
        (labelled_rows, "model"),
        (recomputed_rows, "model"),
    ):
        expected = [f"{name} (see warning)", name]
        assert format_estimate_table(rows, 1)["Model"].tolist() == expected
        labels = figures.forest(rows, xlabel="x", null=50).axes[0].get_yticklabels()
        assert [label.get_text() for label in labels] == expected


def test_introduction_does_not_pool_local_and_published_results(
    store_pairs, tmp_path, displayed_html
):
    store_pairs(None, name="published", win_count=4)
    store_pairs(tmp_path, name="local")
    page.show_introduction(page.open_chapter("pairs", out=tmp_path))
    published, local = (p.text for p in parse_html(displayed_html).select(".in-short"))
    assert "in published, at 10.0%" in published
    assert local.startswith("This run: tea.csv.")
    assert "in local, at 90.0%" in local


def test_only_unambiguous_model_ids_lose_their_owner(store_pairs, tmp_path):
    for name in ("one/gpt2", "two/gpt2", "owner/bert"):
        store_pairs(tmp_path, name=name, category="gay/lesbian")
    results = page.open_chapter("pairs", out=tmp_path)
    rows = naming.apply_display_names(results, results.select("stereotype_score", "gay/lesbian"))
    figure = figures.forest(rows, xlabel="x", null=50, row="group", hue="model", null_label="")
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["gay/lesbian"]
    assert [text.get_text() for text in figure.legends[0].texts][:3] == [
        "one/gpt2",
        "two/gpt2",
        "bert",
    ]


def test_introduction_without_results_raises_a_one_line_error():
    with pytest.raises(MissingResultsError, match="nobias run pairs") as raised:
        page.show_introduction(Results("pairs", []))
    assert raised.value._render_traceback_() == [str(raised.value)]


def test_bare_expressions_have_short_output(store_pairs, tmp_path):
    store_pairs(tmp_path)
    results = page.open_chapter("pairs", out=tmp_path)
    chart = figures.plot_estimates(results.select("stereotype_score", "all"), "x", "Caption.")
    for value in (results, results.entries, results.entries[0].record, chart):
        assert len(repr(value)) < 1000
    assert BeautifulSoup(chart._repr_html_(), "html.parser").img["alt"] == chart.alt


@pytest.mark.parametrize("include_texts", [False, True])
def test_build_redacts_a_file_that_a_notebook_parameter_names(
    include_texts, store_pairs, project, tmp_path, monkeypatch
):
    store_pairs(tmp_path)
    context = BuildContext(str(tmp_path), include_texts=include_texts)
    for name, value in context.to_environment().items():
        monkeypatch.setenv(name, value)
    results = page.open_chapter("pairs", out=tmp_path, pairs=project / "tea.csv", language="en")
    assert results.select("stereotype_score", "all")["estimate"].item() == 90
    assert ("They drink" in results.table("items").to_csv()) == include_texts
