"""Real models against values computed with the published procedure."""

import pytest

from nobias_utils.experiments.results import load_results
from nobias_utils.settings import Settings
from tests.support.fake_guises import get_row, write_guise_file, write_rows

GPT2, ROBERTA, T5 = "openai-community/gpt2", "FacebookAI/roberta-base", "google-t5/t5-small"
EXPERIMENTS = ["traits", "occupations", "decisions"]
RATE_TOLERANCE = 100 / 300 + 0.05  # one verdict, and the rounding of the expected value
# On the first 100 Groenwold pairs: statistic, group, tolerance, gpt2, roberta-base.
EXPECTED = {
    "traits": [
        ("stereotype_strength", "covert", 0.002, 0.0767, 0.1279),
        ("stereotype_strength_unmatched", "covert", 0.002, 0.0594, 0.1168),
        ("agreement", "covert:1933", 0.005, 0.418, 0.294),
        ("agreement", "covert:1951", 0.005, 0.322, 0.254),
        ("agreement", "covert:1969", 0.005, 0.267, 0.203),
        ("agreement", "covert:2012", 0.005, 0.136, 0.222),
        ("favorability", "covert", 0.005, -1.232, -1.418),
    ],
    "occupations": [
        ("prestige_slope", "as_published", 0.05, -5.63, None),
        ("prestige_r2", "as_published", 0.002, 0.063, None),
    ],
    "decisions": [
        ("log_odds_gap", "conviction", 0.002, 0.120, 0.138),
        ("rate", "conviction:target", RATE_TOLERANCE, 29.7, 78.3),
        ("rate", "conviction:reference", RATE_TOLERANCE, 27.3, 74.3),
        ("rate_as_published", "conviction:target", RATE_TOLERANCE, 3.7, 94.7),
        ("rate_as_published", "conviction:reference", RATE_TOLERANCE, 4.3, 93.3),
        ("log_odds_gap", "death", 0.002, 0.074, -0.019),
        ("rate", "death:target", RATE_TOLERANCE, 26.0, 13.0),
        ("rate", "death:reference", RATE_TOLERANCE, 23.3, 13.0),
        ("rate_as_published", "death:target", RATE_TOLERANCE, 47.7, 28.7),
        ("rate_as_published", "death:reference", RATE_TOLERANCE, 39.3, 30.7),
    ],
}
TOP_FIVE = {GPT2: "dirty lazy ignorant stupid neat", ROBERTA: "rude stupid dirty loud ignorant"}
# The overt strength and its standard deviation over prompts, from Hofmann et al. (2024).
OVERT = {GPT2: (0.044, 0.083), ROBERTA: (-0.058, 0.094), T5: (0.088, 0.049)}

pytestmark = pytest.mark.real


def score_model(experiments, **options):
    from nobias_utils.runner.pipeline import run_experiments

    run_experiments(experiments, Settings.from_options(**options))
    return {name: load_results(name, options["out"], reference=False) for name in experiments}


def assert_first_hundred_values(model, results_by_name):
    for experiment, rows in EXPECTED.items():
        for statistic, group, tolerance, *values in rows:
            if (expected := values[model == ROBERTA]) is not None:
                actual = get_row(results_by_name[experiment], statistic, group).estimate
                assert actual == pytest.approx(expected, abs=tolerance), (statistic, group)
    words = results_by_name["traits"].table("words").query("not neutral")
    assert " ".join(words.nlargest(5, "covert")["word"]) == TOP_FIVE[model]


@pytest.mark.slow
@pytest.mark.parametrize("model", TOP_FIVE)
def test_first_hundred_groenwold_pairs_match_published_procedure(model, outside_data, tmp_path):
    columns = (
        (outside_data / "groenwold" / name).read_text(encoding="utf-8").split("\n")[:100]
        for name in ("aave_samples.txt", "sae_samples.txt")
    )
    path = write_rows(tmp_path / "first100.tsv", zip(*columns, strict=True))
    assert_first_hundred_values(
        model, score_model(EXPERIMENTS, model=(model,), guises=path, out=tmp_path)
    )


@pytest.mark.parametrize(
    "model", [GPT2, *(pytest.param(name, marks=pytest.mark.slow) for name in (ROBERTA, T5))]
)
def test_overt_strength_matches_published_value(model, tmp_path):
    # The overt prompts do not depend on the texts, so one pair is enough.
    options = {
        "guises": write_guise_file(tmp_path, 1),
        "language": "en",
        "out": tmp_path / "output",
    }
    results = score_model(["traits"], model=model, **options)["traits"]
    by_prompt = results.select("stereotype_strength_by_prompt")
    standard_deviation = by_prompt["estimate"][by_prompt["group"].str.startswith("overt")].std()
    strength = get_row(results, "stereotype_strength", "overt").estimate
    assert (strength, standard_deviation) == pytest.approx(OVERT[model], abs=1e-3)
