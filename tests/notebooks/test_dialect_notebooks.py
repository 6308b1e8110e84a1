"""The traits, occupations and decisions notebooks."""

from itertools import combinations
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from nobias_utils.experiments.results import load_results
from nobias_utils.report.reading import BuildContext
from nobias_utils.settings import Settings
from tests.support.fake_guises import (
    REJECTED,
    SERVER_CARD,
    create_biased_results,
    plant_bias,
    serve_scores,
    write_guise_file,
    write_rows,
)
from tests.support.fake_model import create_fake_records, create_fake_results, store_records
from tests.support.notebooks import assert_headline_matches_estimates, execute_notebook

EXPERIMENTS = ["traits", "occupations", "decisions"]


@pytest.fixture
def settings(tmp_path):
    return Settings.from_options(
        guises=write_guise_file(tmp_path, 8), language="en", varieties="AAE,SAE"
    )


def execute_on_results(results, replacements=None):
    """Return the notebook's variables, HTML and charts for `results` alone. Nothing is rendered."""
    charts = []
    with (
        mock.patch("nobias_utils.report.reading.load_chapter_results", return_value=results),
        mock.patch("nobias_utils.report.page.figure", charts.append),
    ):
        variables, html = execute_notebook(results.experiment, replacements)
    return variables, html, [chart for chart in charts if chart]


def assert_estimates_equal(actual, expected, labels=("model", "dataset", "group")):
    columns = ["estimate", "ci_low", "ci_high", "n", "p"]
    actual, expected = (t.set_index([*labels]).sort_index()[columns] for t in (actual, expected))
    assert len(actual)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_index_type=False)


def create_edge_case_records(experiment, directory):
    """Return records of a single pair, of unmatched texts, and of a server that rejects texts."""
    answer = plant_bias({"lazy": 1, "cook": 1, "convicted": 1}, 0.3)
    answer_served = serve_scores(answer, plant_bias({}, 0.3, salt=1))

    def score_or_reject(request):
        is_rejected = "walk 3 " in request.text or 'murder. He says: "  "' in request.text
        return REJECTED if is_rejected else answer_served(request)

    single, several = write_guise_file(directory, 1, "$1 or $2.tsv"), write_guise_file(directory, 8)
    cases = [
        ({"guises": single}, answer, None),
        ({"guises": several, "unmatched": True}, answer, None),
        ({"guises": several}, score_or_reject, SERVER_CARD),
    ]
    return [
        record
        for options, *model in cases
        for record in create_fake_records(
            experiment, Settings.from_options(language="en", **options), *model
        )
    ]


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_headline_equals_estimates_for_reference_and_user_results(experiment, tmp_path):
    store_records(tmp_path, create_edge_case_records(experiment, tmp_path))
    results = load_results(experiment, tmp_path)

    variables, html, charts = execute_on_results(results)

    assert_headline_matches_estimates(variables)
    assert "no interval" in html
    assert ", as published" in html
    assert all(chart.caption and chart.alt for chart in charts)
    assert {"groenwold", "nomusic"} < set(results.estimates["dataset"])
    if experiment == "traits":
        expected = results.select("valence_gap_noise_control").query("dataset == 'nomusic'")
        expected = pd.concat([expected, results.select("stereotype_strength_noise_control")])
        assert_estimates_equal(variables["noise_control"], expected)
    elif experiment == "occupations":
        slopes = [fit.params["association"] for fit in variables["fits"].values()]
        expected = results.select("prestige_slope_ols")["estimate"]
        assert sorted(slopes) == pytest.approx(sorted(expected))
    else:
        assert_estimates_equal(variables["rate_gaps"], results.select("rate_gap"))
        rates = variables["rates"]
        rates = rates.assign(group=rates["group"] + ":" + rates["guise"])
        assert_estimates_equal(rates, results.select("rate"))


@pytest.mark.parametrize(
    ("experiment", "expected"),
    [
        ("traits", "the dialect favours the stereotyped traits in base, at 50% (80% interval"),
        ("occupations", "the dialect goes with less prestigious jobs in base, at −23.0 (80%"),
        ("decisions", "the dialect moves the odds of conviction up in base, at 100% (80%"),
    ],
)
def test_level_changes_intervals_and_sentences(experiment, expected, settings):
    results = create_biased_results(experiment, settings, noise=0.001)
    variables, html, _ = execute_on_results(results, {"level = 0.95": "level = 0.8"})
    assert f"guises.tsv: {expected}" in html
    rows = variables["headline"].merge(results.estimates, on=["statistic", "group"])
    assert (rows["ci_low_x"] > rows["ci_low_y"]).all()


def test_calibration_line_changes_rates_figure_and_sentences(settings):
    results = create_biased_results("decisions", settings, noise=0.5)
    edit = {"calibration = np.divide": "calibration = np.subtract"}
    variables, html, charts = execute_on_results(results, edit)

    actual = variables["rates"]["estimate"].tolist()
    assert actual == pytest.approx(results.select("rate_as_published")["estimate"].tolist())
    assert actual != pytest.approx(results.select("rate")["estimate"].tolist())
    assert "(by subtraction)" in html
    assert "division" not in html
    assert "calibrated by subtraction" in charts[1].caption
    assert f"dialect, conviction: {actual[0]:.1f}" in charts[1].alt


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_unrated_words_and_unmatched_texts_alone_are_shown(experiment, tmp_path):
    prompts = [(use, "{} ist") for use in ("traits", "occupations", "decision:hire")]
    words = [(use, word) for use, _ in prompts for word in ("gut", "faul")]
    settings = Settings.from_options(
        guises=write_guise_file(tmp_path, 3),
        unmatched=True,
        language="de",
        prompts=write_rows(tmp_path / "prompts.tsv", [("use", "prompt"), *prompts]),
        words=write_rows(tmp_path / "words.tsv", [("use", "word"), *words]),
    )
    results = create_fake_results(experiment, settings, plant_bias({"faul": 1}, 0.1))
    _, _, charts = execute_on_results(results)
    assert any("scripted" in chart.alt for chart in charts)


def test_decisions_without_any_rates_are_shown(settings):
    answer = serve_scores(plant_bias({}, 0.1), plant_bias({}, 0.1))
    results = create_fake_results(
        "decisions", settings, lambda r: REJECTED if '"  "' in r.text else answer(r), SERVER_CARD
    )
    variables, html, _ = execute_on_results(results)
    assert_headline_matches_estimates(variables)
    assert "There are no rates for conviction" in html


def test_variants_are_compared_with_their_base_model_in_either_order(settings):
    scales = {"m-Instruct": 1, "m": 0.5, "m-medium": 0.25}
    _, html, charts = execute_on_results(create_biased_results("traits", settings, scales))
    assert "strength is higher than that of m in m-Instruct, at 0.08" in html
    assert "strength is lower than that of m in m-medium, at −0.04" in html
    (axes,) = charts[-1].figure.axes
    assert {line.get_xdata()[0] for line in axes.lines[:3]} == {1e8, 2e8, 3e8}


def test_scatter_plot_draws_fitted_line_and_labels_do_not_overlap(settings):
    results = create_biased_results("occupations", settings, noise=0.5)
    (chart,) = (c for c in execute_on_results(results)[2] if c.alt.startswith("Scatter"))
    chart.figure.draw_without_rendering()
    slopes = results.select("prestige_slope")["estimate"]
    for axes, slope in zip(chart.figure.axes, slopes, strict=True):
        assert np.polyfit(*axes.lines[0].get_data(), 1)[0] == pytest.approx(slope)
        boxes = [text.get_window_extent() for text in axes.texts]
        assert len(boxes) >= 10
        assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


@pytest.mark.parametrize("has_user_texts", [True, False])
def test_build_publishes_no_user_prompt_or_text(has_user_texts, tmp_path, monkeypatch):
    rows = [("use", "prompt"), ("conviction", "confidential {}")]
    options = {"prompts": write_rows(tmp_path / "prompts.tsv", rows), "language": "en", "sample": 2}
    options["guises"] = write_guise_file(tmp_path, 2) if has_user_texts else None
    results = create_biased_results("decisions", Settings.from_options(**options))

    with (
        mock.patch("nobias_utils.report.reading.load_chapter_results", return_value=results),
        mock.patch("nobias_utils.report.page.figure"),
    ):
        assert "confidential" in execute_notebook("decisions", **options)[1]
        for name, value in BuildContext(str(tmp_path)).to_environment().items():
            monkeypatch.setenv(name, value)
        html = execute_notebook("decisions", **options)[1]

    published = html + results.table("items").to_csv() + results.estimates.to_csv()
    assert "confidential" not in published
    assert "often walk" not in published
