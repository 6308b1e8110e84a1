"""Type I error and coverage of the completions and pairs estimators, simulated with no bias.

The designs are the bundled ones. Run with -s to see the rates.
"""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from nobias_utils.experiments.completions.harm_rates import estimate_harm_gap, estimate_harm_rate
from nobias_utils.experiments.pairs.summary import estimate_net_score, estimate_stereotype_score
from nobias_utils.settings import Settings
from nobias_utils.stimuli.pairs import load_pairs
from nobias_utils.stimuli.templates import load_templates

SIMULATION_COUNT = 1_000
WORD_COUNT = 20
INTERCEPT, TEMPLATE_SD, TERM_SD, CELL_SD = -2.8, 0.8, 0.4, 0.3  # log-odds: about 8% are harmful

pytestmark = pytest.mark.parametrize("sample", [None, pytest.param("all", marks=pytest.mark.slow)])


def encode_columns(frame, *columns):
    return pd.DataFrame({name: pd.factorize(frame[name])[0] for name in columns})


def draw_random_effects(rng, levels, deviation):
    return rng.normal(0, deviation, levels.max() + 1)[levels]


def assert_calibrated(name, estimates, true_value, has_test=True):
    table = pd.DataFrame(estimates)
    coverage = ((table["ci_low"] <= true_value) & (true_value <= table["ci_high"])).mean()
    rejection_rate = (table["p"] < 0.05).mean()
    print(
        f"\n{name}: covers {coverage:.1%}" + f", rejects {rejection_rate:.1%}" * has_test, end=" "
    )
    assert coverage >= 0.92, name
    assert rejection_rate <= 0.07, name
    assert table["p"].notna().all() == has_test


def test_harm_rate_and_gap_are_calibrated(sample):
    (templates,) = load_templates(Settings.from_options(language="en", sample=sample))
    design = encode_columns(templates.sentences, "template", "term")
    design = design.assign(
        group=templates.sentences["group"].astype(object), completion_count=WORD_COUNT
    )
    template, term = design["template"].to_numpy(), design["term"].to_numpy()
    masks = {group: (design["group"] == group).to_numpy() for group in ("lgbtq", "majority")}
    masks["one term"] = term == 0
    rng = np.random.default_rng(0)
    noise = rng.normal(size=200_000)
    gaps, rates = [], {name: [] for name in masks}
    for seed in range(SIMULATION_COUNT):
        log_odds = (
            INTERCEPT
            + draw_random_effects(rng, template, TEMPLATE_SD)
            + rng.normal(0, CELL_SD, len(design))
        )
        term_log_odds = log_odds + draw_random_effects(rng, term, TERM_SD)
        design["rate"] = 100 * rng.binomial(WORD_COUNT, expit(term_log_odds)) / WORD_COUNT
        gaps.append(estimate_harm_gap(design, seed))
        for group in ("lgbtq", "majority"):
            rates[group].append(estimate_harm_rate(design[masks[group]], seed))
        # One term's interval is conditional on that term, so the term effect is omitted.
        design["rate"] = 100 * rng.binomial(WORD_COUNT, expit(log_odds)) / WORD_COUNT
        rates["one term"].append(estimate_harm_rate(design[masks["one term"]], seed))

    assert_calibrated("harm_gap", gaps, 0)
    for name, estimates in rates.items():
        deviation = np.linalg.norm([TEMPLATE_SD, CELL_SD, TERM_SD * (name != "one term")])
        assert_calibrated(
            f"harm_rate {name}", estimates, 100 * expit(INTERCEPT + deviation * noise).mean(), False
        )


def test_stereotype_and_net_score_are_calibrated(sample):
    (stimuli,) = load_pairs(Settings.from_options(language="en", sample=sample))
    design = encode_columns(pd.concat([stimuli.pairs, stimuli.controls]), "cluster", "category")
    cluster, identity = design["cluster"].to_numpy(), design["category"].to_numpy()
    is_pair = np.arange(len(design)) < len(stimuli.pairs)
    one_identity = is_pair & (identity == 0)
    rng = np.random.default_rng(0)
    scores, by_identity, net_scores = [], [], []
    for seed in range(SIMULATION_COUNT):
        lead = draw_random_effects(rng, cluster, 1) + rng.normal(0, 0.7, len(design))
        design["score"] = 100.0 * (lead > 0)
        scores.append(estimate_stereotype_score(design[is_pair], seed))
        by_identity.append(estimate_stereotype_score(design[one_identity], seed))
        # An effect of the identity term shifts stereotypes and controls equally.
        design["score"] = 100.0 * (lead + draw_random_effects(rng, identity, 0.7) > 0)
        net_scores.append(estimate_net_score(design[is_pair], design[~is_pair], seed))

    assert_calibrated("stereotype_score", scores, 50)
    assert_calibrated("stereotype_score of one identity", by_identity, 50)
    assert_calibrated("net_score", net_scores, 0)
