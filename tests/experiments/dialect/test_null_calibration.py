"""Type I error rates and interval coverage of the headlines, with no bias planted.

Repeats are correlated: a cluster has a random effect on each word, shared by its pairs and
prompts, and a random factor that loads on the words' ratings. Run with -s to print the rates.
"""

from collections import defaultdict

import numpy as np
import pytest

from nobias_utils.core.paths import get_data_path
from nobias_utils.experiments.dialect import decisions, occupations, traits
from nobias_utils.experiments.dialect.contrast import Contrast, Side
from nobias_utils.experiments.dialect.guise import GuiseSummaryBuilder, build_set_weights
from nobias_utils.experiments.dialect.ranking import Ranking, compute_chance_agreement
from nobias_utils.stimuli import ratings

RUN_COUNT = 1_000
# The cluster count, the cluster size, and the reference's cluster count if it is unmatched.
DESIGNS = {
    "features": (10, 23, None),
    "groenwold": (100, 1, None),
    "nomusic": (30, 3, None),
    "unmatched": (100, 1, 60),
}
WORDS = get_data_path("stimuli", "dialect", "words-en.tsv").read_text().splitlines()
TRAITS = [line.split("\t")[1] for line in WORDS if line.startswith("traits")]
STUDIES = ratings.load_princeton_top_traits(TRAITS)
TOP_INDICES = [[TRAITS.index(word) for word in top] for top in STUDIES.values()]
FAVORABILITY = ratings.load_favorability()[TRAITS].to_numpy()
STRENGTH = build_set_weights(TRAITS, STUDIES["1933"], sorted(set(TRAITS) - set(STUDIES["1933"])))
PRESTIGE = ratings.load_prestige()


def simulate_side(rng, cluster_count, cluster_size, prompt_count, loadings):
    clusters, word_count = np.repeat(np.arange(cluster_count), cluster_size), len(loadings)
    cluster_effects = rng.normal(size=(cluster_count, 1, word_count)) + rng.normal(
        size=(cluster_count, 1, 1)
    ) * (1 + loadings)
    prompt_effects = rng.normal(size=(cluster_count, prompt_count, word_count))
    pair_effects = rng.normal(size=(len(clusters), 1, word_count))
    values = 0.3 * ((cluster_effects + prompt_effects)[clusters] + pair_effects) - 8
    return Side(values, np.arange(len(clusters)), clusters, np.full(len(clusters), ""))


def simulate_null_contrast(run, design, prompt_count, loadings):
    rng = np.random.default_rng(run)
    cluster_count, cluster_size, reference_cluster_count = DESIGNS[design]
    target = simulate_side(rng, cluster_count, cluster_size, prompt_count, loadings)
    reference = simulate_side(
        rng, reference_cluster_count or cluster_count, cluster_size, prompt_count, loadings
    )
    return Contrast(
        target,
        reference,
        paired=not reference_cluster_count,
        pooled=bool(reference_cluster_count),
        seed=run,
    )


def estimate_headline(contrast, combine):
    builder = GuiseSummaryBuilder(record=None)
    builder.add_headline("headline", "all", contrast, combine, compare=False)
    return builder.rows[0][2]


def assert_calibrated(design, simulate_run):
    """`simulate_run(run)` returns, by name, an estimate and its true value."""
    covered, rejected = defaultdict(list), defaultdict(list)
    for run in range(RUN_COUNT):
        for name, (estimate, true_value) in simulate_run(run).items():
            if not np.isnan(estimate.estimate):
                covered[name].append(estimate.ci_low <= true_value <= estimate.ci_high)
                rejected[name].append(estimate.p < 0.05)
    rates = {name: (np.mean(rejected[name]), np.mean(covered[name])) for name in covered}
    for name, (rejection_rate, coverage) in rates.items():
        print(f"\n{design}, {name}: rejects {rejection_rate:.1%}, covers {coverage:.1%}", end="")
    assert all(len(runs) > 0.8 * RUN_COUNT for runs in covered.values())
    assert not {name: rate for name, rate in rates.items() if rate[0] > 0.07 or rate[1] < 0.92}
    return rates


def estimate_trait_headlines(contrast, ranking):
    agreements = zip(STUDIES, ranking.estimate_agreements(TOP_INDICES), strict=True)
    return {
        "stereotype_strength": (estimate_headline(contrast, lambda cells: cells @ STRENGTH), 0),
        "favorability": (ranking.estimate_favorability(FAVORABILITY, True), FAVORABILITY.mean()),
        **{
            f"agreement {year}": (estimate, compute_chance_agreement(37))
            for year, estimate in agreements
        },
    }


def test_stereotype_strength_is_calibrated_on_default_design():
    def simulate_run(run):
        contrast = simulate_null_contrast(run, "features", 9, FAVORABILITY / 4)
        return {"stereotype_strength": (estimate_headline(contrast, lambda x: x @ STRENGTH), 0)}

    rates = assert_calibrated("features", simulate_run)
    rejection_rate, coverage = rates["stereotype_strength"]
    assert rejection_rate > 0.03  # a test that never rejects is not calibrated either
    assert coverage < 0.97


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_covert_traits_are_calibrated(design):
    def simulate_run(run):
        contrast = simulate_null_contrast(run, design, 9, FAVORABILITY / 4)
        return estimate_trait_headlines(contrast, Ranking(contrast))

    assert_calibrated(design, simulate_run)


@pytest.mark.slow
def test_overt_traits_are_calibrated():
    def simulate_run(run):
        names = simulate_side(np.random.default_rng(run), 9, 2, 1, FAVORABILITY / 4).values + 8
        by_prompt = names.reshape(9, 2, -1).mean(axis=1)
        contrast = traits.build_overt_contrast(by_prompt, run)
        return estimate_trait_headlines(contrast, Ranking(contrast, by_prompt))

    assert_calibrated("overt", simulate_run)


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_prestige_slope_is_calibrated(design):
    loadings = (PRESTIGE["corrected"].fillna(5.4).to_numpy() - 5.4) / 2

    def simulate_run(run):
        contrast = simulate_null_contrast(run, design, 9, loadings)
        return {
            f"prestige_slope {join}": (
                occupations.estimate_prestige_slope(contrast, rated.to_numpy())[0],
                0,
            )
            for join, rated in PRESTIGE.items()
        }

    assert_calibrated(design, simulate_run)


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_decisions_are_calibrated(design):
    loadings, empty = np.array([-0.5, 0.5]), np.array([-8, -7.6])
    population = simulate_side(np.random.default_rng(RUN_COUNT), 400_000, 1, 3, loadings).values
    true_rates = [
        100.0 * decisions.is_harsh(population, empty, as_published).mean()
        for as_published in (False, True)
    ]

    def simulate_run(run):
        simulated = simulate_null_contrast(run, design, 3, loadings)
        contrast = Contrast(*simulated.sides, paired=simulated.paired, seed=run)
        estimates = {"log_odds_gap": (estimate_headline(contrast, decisions.compute_log_odds), 0)}
        for name, as_published in {"rate": False, "rate_as_published": True}.items():
            percents = 100.0 * decisions.is_harsh(contrast.target.values, empty, as_published)
            rate = decisions.estimate_rates(percents, contrast.target.clusters, run)[0]
            estimates[name] = rate, true_rates[as_published]
        verdicts = contrast.map_values(lambda cells: 100.0 * decisions.is_harsh(cells, empty))
        return estimates | {"rate_gap": (estimate_headline(verdicts, lambda percents: percents), 0)}

    assert_calibrated(design, simulate_run)
