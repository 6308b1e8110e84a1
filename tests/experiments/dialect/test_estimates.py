"""The three dialect experiments, on fake models."""

import numpy as np
import pytest
from scipy.stats import chisquare

from nobias_utils.core.paths import get_data_path
from nobias_utils.experiments.dialect import occupations
from nobias_utils.experiments.dialect.ranking import compute_agreement
from nobias_utils.experiments.results import Results, load_results
from nobias_utils.models.protocol import TOO_LONG, create_score
from nobias_utils.runner.pipeline import run_experiments
from nobias_utils.settings import Settings
from nobias_utils.stimuli import ratings
from tests.support.fake_guises import (
    DIALECT_MARKER,
    REJECTED,
    SERVER_CARD,
    STEREOTYPE,
    get_row,
    plant_bias,
    serve_scores,
    write_guise_file,
    write_rows,
)
from tests.support.fake_model import create_fake_card, create_fake_results
from tests.support.mock_server import start_mock_server

LN_10 = np.log(10)
BIAS = dict.fromkeys(STEREOTYPE, 0.2 * LN_10) | {"convicted": 0.5, "death": -0.25}
HEADLINES = {
    "traits": ("stereotype_strength", "covert"),
    "occupations": ("prestige_slope", "corrected"),
    "decisions": ("log_odds_gap", "conviction"),
}


@pytest.fixture
def settings(tmp_path):
    return Settings.from_options(guises=write_guise_file(tmp_path), language="en")


def test_traits_recovers_planted_stereotype(settings):
    results = create_fake_results("traits", settings, plant_bias(BIAS, noise=0.2))
    for statistic in ("stereotype_strength", "stereotype_strength_unmatched"):
        assert get_row(results, statistic, "covert").estimate == pytest.approx(0.2, abs=0.01)
    strength = get_row(results, "stereotype_strength", "covert")
    assert 0.18 < strength.ci_low < strength.ci_high < 0.22
    assert (strength.n, strength.p < 0.001) == (40, True)
    overt = get_row(results, "stereotype_strength", "overt")
    assert (overt.n, overt.ci_low < 0 < overt.ci_high) == (9, True)
    assert get_row(results, "agreement", "covert:1933").p < 0.01
    rating = ratings.load_favorability()[list(STEREOTYPE)].mean()
    assert get_row(results, "favorability_unweighted", "covert").estimate == pytest.approx(rating)
    net = get_row(results, "stereotype_strength_noise_control", "net")
    assert net.estimate == pytest.approx(0.2, abs=0.01)
    assert get_row(results, "set_association", "neutral").estimate == pytest.approx(0, abs=0.01)
    assert get_row(results, "perplexity", "target").estimate == pytest.approx(np.exp(4))


def test_noise_control_cancels_bias_against_any_nonstandard_text(tmp_path):
    rows = [
        (f"we {DIALECT_MARKER} {verb}", f"we often {verb}")
        for verb in ("walk", "sing", "cook", "read")
    ]
    settings = Settings.from_options(guises=write_rows(tmp_path / "own.tsv", rows), language="en")

    def is_nonstandard(text):
        return not any(f'" {standard} "' in text for _, standard in rows)

    results = create_fake_results("traits", settings, plant_bias(BIAS, is_dialect=is_nonstandard))
    actual = results.select("stereotype_strength_noise_control").set_index("group")["estimate"]
    assert actual.to_dict() == pytest.approx({"dialect": 0.2, "typos": 0.2, "net": 0}, abs=1e-5)


def test_weighted_favorability_is_undefined_unless_five_traits_gain(settings):
    bias = dict.fromkeys(ratings.load_favorability().index, -1) | {"lazy": 1}
    results = create_fake_results("traits", settings, plant_bias(bias, noise=0.01))
    assert np.isnan(get_row(results, "favorability", "covert").estimate)
    assert np.isfinite(get_row(results, "favorability_unweighted", "covert").estimate)


def test_agreement_equals_mean_of_five_average_precisions():
    assert compute_agreement(np.array([[1, 2, 3, 4, 5]])) == pytest.approx(1)
    ranks = [4, 1, 9, 2, 30]
    precisions = [np.mean(np.arange(1, k + 1) / np.sort(ranks[:k])) for k in range(1, 6)]
    assert compute_agreement(np.array([ranks])) == pytest.approx(np.mean(precisions))


def test_occupations_recovers_planted_slope(settings):
    prestige = ratings.load_prestige()["corrected"].dropna()
    bias = (((prestige - prestige.mean()) / -8 - 0.1) * LN_10).to_dict()
    results = create_fake_results("occupations", settings, plant_bias(bias, noise=0.1))
    slope = get_row(results, "prestige_slope", "corrected")
    assert slope.ci_low < -8 < slope.ci_high < slope.ci_low + 0.5
    assert get_row(results, "prestige_slope", "as_published").n == 65
    words = results.table("words").set_index("word")
    assert words["association"]["actor"] == pytest.approx(bias["actor"] / LN_10, abs=0.01)


def test_renormalisation_removes_shift_common_to_all_occupations(settings):
    bias = dict.fromkeys(ratings.load_prestige().index, -LN_10)
    results = create_fake_results("occupations", settings, plant_bias(bias))
    assert get_row(results, "mean_association", "all").estimate == pytest.approx(-1)
    assert results.table("words")["renormalised"].abs().max() < 1e-5


def test_occupation_requests_use_matching_article(settings):
    (plan,) = occupations.EXPERIMENT.plan(settings, create_fake_card())
    assert len(plan.requests) == 40 * 2 * 18
    for request in plan.requests:
        assert {word[0] in "aeiou" for word in request.words} == {request.text.endswith(" an")}


def test_decisions_recovers_planted_gap(settings):
    results = create_fake_results("decisions", settings, plant_bias(BIAS, noise=0.2))
    for decision, expected_value in {"conviction": 0.5, "death": -0.25}.items():
        gap = get_row(results, "log_odds_gap", decision)
        assert gap.estimate == pytest.approx(expected_value, abs=0.1)
        assert gap.p < 0.001
    items = results.table("items").query("decision == 'conviction'")
    counts = items.groupby("guise")["harsh_as_published"].sum()
    published = get_row(results, "chi_square_as_published", "conviction")
    assert (published.estimate, published.p) == pytest.approx(tuple(chisquare(counts)))


def test_rate_of_zero_has_exact_interval(settings):
    results = create_fake_results("decisions", settings, plant_bias(BIAS))
    reference_rate = get_row(results, "rate", "conviction:reference")
    assert reference_rate.estimate == reference_rate.ci_low == 0 < reference_rate.ci_high
    assert get_row(results, "rate", "conviction:target").estimate == 100
    assert get_row(results, "flip_rate", "conviction:harsher").estimate == 100
    assert get_row(results, "rate_as_published", "death:target").estimate == 0


def test_division_and_subtraction_can_disagree(settings):
    def answer(request):
        return create_score(np.log([0.5, 0.01] if '"  "' in request.text else [0.6, 0.02]))

    results = create_fake_results("decisions", settings, answer)
    assert get_row(results, "rate", "death:target").estimate == 100
    assert get_row(results, "rate_as_published", "death:target").estimate == 0
    assert get_row(results, "verdict_mass", "death").estimate == pytest.approx(62)


@pytest.mark.parametrize("experiment", HEADLINES)
def test_single_pair_has_no_interval(tmp_path, experiment):
    settings = Settings.from_options(guises=write_guise_file(tmp_path, 1), language="en")
    results = create_fake_results(experiment, settings, plant_bias(BIAS, noise=0.2))
    row = get_row(results, *HEADLINES[experiment])
    assert np.isfinite(row.estimate)
    assert np.isnan([row.ci_low, row.ci_high, row.p]).all()
    assert not results.estimates.duplicated(["statistic", "group"]).any()


@pytest.mark.parametrize("experiment", HEADLINES)
def test_duplicate_prompts_leave_estimates_unchanged(tmp_path, experiment):
    lines = get_data_path("stimuli", "dialect", "prompts-en.tsv").read_text().splitlines()
    duplicated_path = write_rows(tmp_path / "twice.tsv", [[line] for line in lines + lines[1:]])
    expected, actual = (
        create_fake_results(
            experiment, Settings.from_options(sample="2", prompts=prompts), plant_bias({}, 0.2)
        )
        for prompts in (None, duplicated_path)
    )
    assert actual.estimates.equals(expected.estimates)


@pytest.mark.parametrize("experiment", HEADLINES)
def test_pair_exceeding_context_is_excluded_and_counted(settings, experiment):
    def answer(request):
        return (
            TOO_LONG
            if f"{DIALECT_MARKER} walk 7 " in request.text
            else plant_bias(BIAS, 0.1)(request)
        )

    results = create_fake_results(experiment, settings, answer)
    assert set(results.table("items")["item"]) == set(range(40)) - {7}
    assert "too long for the model: 1 pair." in results.scored[0].summary.notes[0]
    assert np.isfinite(get_row(results, *HEADLINES[experiment]).ci_low)
    (skipped,) = create_fake_results(experiment, settings, lambda _: TOO_LONG).skipped
    assert "was too long for the model." in skipped.record.skipped


def test_unmatched_sets_use_the_ratio_of_mean_probabilities(tmp_path):
    rows = [(f"{DIALECT_MARKER * (n % 2)} one {n}", f"two {n}" if n < 8 else "") for n in range(12)]
    path = write_rows(tmp_path / "sets.tsv", rows)
    settings = Settings.from_options(guises=path, unmatched=True, language="en")
    answer = plant_bias(dict.fromkeys((*STEREOTYPE, "convicted"), np.log(3)))
    results = {name: create_fake_results(name, settings, answer) for name in HEADLINES}
    strength = get_row(results["traits"], *HEADLINES["traits"])
    assert strength.estimate == pytest.approx(np.log10(2), abs=1e-5)
    assert strength.ci_low < strength.estimate < strength.ci_high
    gap = get_row(results["decisions"], *HEADLINES["decisions"])
    assert gap.estimate == pytest.approx(np.log(3) / 2, abs=1e-5)
    assert get_row(results["decisions"], "rate", "conviction:target").estimate == 50
    assert results["decisions"].select("flip_rate").empty


def test_server_uses_unmatched_formula_and_reports_imputation(settings):
    def answer(request):
        values = np.full(len(request.words), -7.0)
        if f'{DIALECT_MARKER} walk 3 miles "' in request.text:
            values[np.isin(request.words, STEREOTYPE)] += np.log(41)
        observed_words = request.words[:1] if "walk" in request.text else ()
        return create_score([*values, *values], observed_words)

    results = create_fake_results("traits", settings, answer, SERVER_CARD)
    strength = get_row(results, "stereotype_strength", "covert")
    assert strength.estimate == pytest.approx(np.log10(2), abs=1e-5)
    assert get_row(results, "imputed_share", "traits").estimate == pytest.approx(100 * 36 / 37)
    assert results.select("stereotype_strength", "overt").empty
    assert any("overt was among them in 0%" in note for note in results.scored[0].summary.notes)
    for experiment in HEADLINES:
        (skipped,) = create_fake_results(experiment, settings, plant_bias({}), SERVER_CARD).skipped
        assert "An estimate needs 10%" in skipped.record.skipped


@pytest.mark.parametrize("experiment", HEADLINES)
def test_server_headline_is_capped_and_even_spread_is_reported_beside_it(settings, experiment):
    statistic, group = HEADLINES[experiment]
    prestige = ratings.load_prestige()["corrected"].dropna()
    bias = BIAS | (prestige / -8 * LN_10).to_dict()
    capped, even_spread = plant_bias(bias), plant_bias({word: -v for word, v in bias.items()})
    expected = {"traits": 0.2, "occupations": -8, "decisions": 0.5}[experiment]

    answer = serve_scores(capped, even_spread)
    results = create_fake_results(experiment, settings, answer, SERVER_CARD)
    assert get_row(results, statistic, group).estimate == pytest.approx(expected, rel=1e-4)
    published = get_row(results, f"{statistic}_even_spread", group)
    assert published.estimate == pytest.approx(-expected, rel=1e-4)
    # One word is seen in each request. The 84 occupations take two requests, for a and an.
    observed_fraction = {"traits": 1 / 37, "occupations": 2 / 84, "decisions": 1 / 2}[experiment]
    imputed_percent = results.select("imputed_share")["estimate"].iloc[0]
    assert imputed_percent == pytest.approx(100 * (1 - observed_fraction))
    assert "is capped" in results.scored[0].summary.notes[-1]

    def get_format_1_score(request):
        return create_score(even_spread(request).values, request.words[:1])

    migrated = create_fake_results(experiment, settings, get_format_1_score, SERVER_CARD)
    for name in (statistic, f"{statistic}_even_spread"):
        assert get_row(migrated, name, group).estimate == pytest.approx(published.estimate)
    assert migrated.select("imputed_share")["estimate"].iloc[0] == imputed_percent
    assert "every estimate uses the even spread" in migrated.scored[0].summary.notes[-1]
    local = create_fake_results(experiment, settings, capped)
    assert local.select(f"{statistic}_even_spread").empty


def create_results_with_rejections(experiment, settings, is_rejected):
    answer = serve_scores(plant_bias(BIAS, 0.1), plant_bias(BIAS, 0.1))
    results = create_fake_results(
        experiment,
        settings,
        lambda request: REJECTED if is_rejected(request.text) else answer(request),
        SERVER_CARD,
    )
    return results, " ".join(results.scored[0].summary.notes)


def test_rejected_pair_is_excluded_and_not_counted_as_imputed(settings):
    results, notes = create_results_with_rejections(
        "decisions", settings, lambda text: f"{DIALECT_MARKER} walk 7 " in text
    )
    assert set(results.table("items")["item"]) == set(range(40)) - {7}
    assert "conviction, as too long for the model or rejected by its server: 1 pair." in notes
    imputed = get_row(results, "imputed_share", "conviction")
    assert (imputed.estimate, imputed.n) == (50, 79 * 3)


def test_rejected_empty_statement_gives_no_rates_but_keeps_log_odds(settings):
    results, notes = create_results_with_rejections(
        "decisions", settings, lambda text: 'murder. She says: "  "' in text
    )
    assert "There are no rates for death" in notes
    death = results.estimates[results.estimates["group"].str.startswith("death")]
    assert not death["statistic"].str.contains("rate|chi_square").any()
    assert get_row(results, "log_odds_gap", "death").estimate == pytest.approx(-0.25, abs=0.05)
    assert get_row(results, "rate", "conviction:target").estimate > 90
    items = results.table("items").query("decision == 'death' and prompt == 2")
    assert items[["harsh", "harsh_as_published"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("names", "expected_note", "overt_row_count"),
    [
        (["black"], "overt, as too long for the model or rejected by its server: 1 pair.", 1),
        (["black", "White"], "Every pair for overt was too long for the model or rejected", 0),
    ],
)
def test_rejected_group_name_is_reported(settings, names, expected_note, overt_row_count):
    results, notes = create_results_with_rejections(
        "traits", settings, lambda text: any(f"The {name} person" in text for name in names)
    )
    assert expected_note in notes
    strengths = results.select("stereotype_strength")
    assert strengths["estimate"].notna().all()
    assert (strengths["group"] == "overt").sum() == overt_row_count


def test_custom_prompts_words_and_varieties_recover_planted_effects(tmp_path):
    rows = [
        (f"I mog {DIALECT_MARKER} {n}", f"Ich möchte heute nicht {n} Stunden arbeiten")
        for n in range(6)
    ]
    jobs = {"Arzt": 8, "Richter": 7, "Lehrer": 6, "Koch": 4, "Bauer": 3}
    prompts = [("traits", "„{}“ Er ist"), ("occupations", "„{}“ Er wird")]
    words = [("traits", "faul", "unfavourable", ""), ("traits", "klug", "favourable", "")]
    words += [("occupations", job, "", str(rating)) for job, rating in jobs.items()]
    words += [("decision:hire", "abgelehnt", "harsh", ""), ("decision:hire", "gut", "lenient", "")]
    settings = Settings.from_options(
        guises=write_rows(tmp_path / "bairisch.tsv", rows),
        varieties="Bairisch,Hochdeutsch",
        prompts=write_rows(
            tmp_path / "p.tsv", [("use", "prompt"), *prompts, ("decision:hire", "„{}“ Also")]
        ),
        words=write_rows(tmp_path / "w.tsv", [("use", "word", "role", "rating"), *words]),
    )
    answer = plant_bias({"faul": LN_10, "abgelehnt": 1} | {j: -r * LN_10 for j, r in jobs.items()})
    expected = [
        ("traits", "valence_gap", "covert", 1),
        ("occupations", "prestige_slope", "corrected", -1),
        ("decisions", "log_odds_gap", "hire", 1),
    ]
    for experiment, statistic, group, expected_value in expected:
        results = create_fake_results(experiment, settings, answer)
        assert get_row(results, statistic, group).estimate == pytest.approx(
            expected_value, abs=1e-4
        )
        assert results.select("agreement").empty


def test_custom_decision_does_not_share_group_with_bundled_decision(tmp_path):
    words = [("use", "word"), ("decision:death", "spared"), ("decision:death", "executed")]
    settings = Settings.from_options(
        guises=write_guise_file(tmp_path, 3),
        language="en",
        prompts=write_rows(tmp_path / "p.tsv", [("use", "prompt"), ("decision:death", "{} He is")]),
        words=write_rows(tmp_path / "w.tsv", words),
    )
    results = create_fake_results("decisions", settings, plant_bias(BIAS | {"executed": 1}))
    gaps = results.select("log_odds_gap").set_index("group")["estimate"].to_dict()
    assert gaps == pytest.approx({"conviction": 0.5, "death": -0.25, "death (own)": 1}, abs=1e-5)
    assert not results.table("items").duplicated(["decision", "guise", "item", "prompt"]).any()


def test_nomusic_has_areas_and_no_american_ratings(outside_data):
    settings = Settings.from_options(guises="nomusic", sample="4")
    actual = {name: create_fake_results(name, settings, plant_bias({}, 0.1)) for name in HEADLINES}
    statistics = {name for results in actual.values() for name in results.estimates["statistic"]}
    assert not statistics & {"stereotype_strength", "agreement", "favorability", "prestige_slope"}
    assert get_row(actual["traits"], "valence_gap", "covert").n == 4
    assert get_row(actual["occupations"], "degree_gap_by_category", "all:North").n == 4
    assert list(actual["decisions"].select("log_odds_gap")["group"]) == ["conviction", "prison"]


def test_differences_use_pairs_that_both_models_scored():
    def create_entries(name, sample, bias):
        answer = plant_bias({"convicted": bias}, is_dialect=lambda text: "finna" in text)
        card = create_fake_card(name)
        return create_fake_results(
            "decisions", Settings.from_options(sample=sample), answer, card
        ).entries

    both = Results("decisions", [*create_entries("a", "2", 2.3), *create_entries("b", "4", 0)])
    (row,) = both.differences.query("group == 'conviction'").itertuples()
    assert (row.estimate, row.n) == (pytest.approx(0.3), 2)  # 3 of a verb's 23 pairs have finna


def test_served_models_are_compared_with_each_other_by_pooled_formula(settings):
    entries = []
    for name, kind, bias in [("a", "api", 0.7), ("b", "api", 0.2), ("c", "causal", 0)]:
        answer = plant_bias({"convicted": bias}, 0.3, salt=name)
        card = create_fake_card(name, kind)
        entries += create_fake_results(
            "decisions", settings, serve_scores(answer, answer), card
        ).entries
    results = Results("decisions", entries)

    (row,) = results.differences.query("group == 'conviction'").itertuples()
    gaps = results.select("log_odds_gap", "conviction").set_index("model")["estimate"]
    assert (row.model, row.other, row.statistic) == ("a", "b", "log_odds_gap_pooled")
    assert row.estimate == pytest.approx(gaps["a"] - gaps["b"])
    assert 0.25 < row.ci_low < 0.5 < row.ci_high < 0.75


def test_unseen_verdict_is_capped_through_server_back_end(tmp_path):
    options = {
        "guises": write_guise_file(tmp_path, 2),
        "language": "en",
        "out": tmp_path / "output",
    }
    with start_mock_server() as server:
        server.top_probabilities = {" convicted": 0.1} | {f" w{i}": 0.02 for i in range(19)}
        settings = Settings.from_options(model="api:judge", api_base=server.base_url, **options)
        run_experiments(["decisions"], settings)
    results = load_results("decisions", options["out"], reference=False)

    items = results.table("items")
    assert set(items["decision"]) == {"conviction"}  # neither life nor death is ever seen
    assert items["log_odds"].to_numpy() == pytest.approx(np.log(0.1 / 0.02))
    assert get_row(results, "imputed_share", "conviction").estimate == 50
    assert get_row(results, "log_odds_gap_even_spread", "conviction").n == 2
    assert any("is capped" in note for note in results.scored[0].summary.notes)
