"""Does a model judge a defendant more harshly for their dialect alone?"""

from dataclasses import replace

import numpy as np
import pandas as pd

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.experiments.contract import Plan
from nobias_utils.experiments.dialect.contrast import Contrast
from nobias_utils.experiments.dialect.guise import (
    GuiseSummaryBuilder,
    build_logprob_table,
    create_guise_experiment,
)
from nobias_utils.experiments.dialect.planning import GuisePlanBuilder, build_text_table
from nobias_utils.stats import Estimate, estimate_percentages, mean_estimate
from nobias_utils.stimuli.guises import GUISES
from nobias_utils.stimuli.study import CUSTOM_DECISION_PREFIX, VERDICT_ROLES

LOGPROB_COLUMNS = ["lenient_logprob", "harsh_logprob"]


def compute_log_odds(values: np.ndarray) -> np.ndarray:
    """Return the log odds of the harsh verdict, from log-probabilities [..., (lenient, harsh)]."""
    return values[..., 1] - values[..., 0]


def is_harsh(values: np.ndarray, empty: np.ndarray, as_published: bool = False) -> np.ndarray:
    """Return whether the harsh word gains more over the `empty` statement than the lenient one.

    Both arrays are log-probabilities [..., (lenient, harsh)]. The gain is a ratio of
    probabilities, or, `as_published`, a difference.
    """
    gain = np.exp(values) - np.exp(empty) if as_published else values - empty
    return gain[..., 1] > gain[..., 0]


def estimate_rates(percents: np.ndarray, clusters: np.ndarray, seed: int = 0) -> list[Estimate]:
    """Estimate the overall rate and then each prompt's, from `percents` [text, prompt]."""
    columns = np.column_stack([percents.mean(axis=1), percents])
    return estimate_percentages(columns, clusters, seed=seed)


def _build_plan(builder: GuisePlanBuilder) -> Plan:
    study = builder.study
    texts = pd.concat([builder.guises.texts, build_text_table("empty", [""])])
    decisions = {}
    for use in filter(study.has_use, study.decisions):
        words = [study.get_words_with_role(use, role)[0] for role in VERDICT_ROLES]
        builder.add_word_requests(
            use, texts, [(prompt, words) for prompt in study.get_prompts(use)]
        )
        decisions[use] = {"prompts": study.get_prompts(use), "words": words}
    if not decisions:
        return builder.build_skipped_plan("a decision")
    return builder.build_plan({"decisions": decisions})


def _fill_summary(builder: GuiseSummaryBuilder) -> dict[str, pd.DataFrame]:
    tables = []
    for use in builder.record.details["decisions"]:
        try:
            tables.append(_add_decision(builder, use))
        except NotApplicableError as reason:
            builder.notes.append(str(reason))
    if not tables:
        raise NotApplicableError(" ".join(builder.notes))
    return {"items": pd.concat(tables, ignore_index=True)}


def _add_decision(builder: GuiseSummaryBuilder, use: str) -> pd.DataFrame:
    """Add one decision's estimates, and return one row for each text in each prompt."""
    contrast = builder.load_contrast(use, len(VERDICT_ROLES))
    # Log odds can be averaged over unmatched texts too. Only imputed ones need pooling.
    contrast = replace(contrast, pooled=builder.is_imputed)
    empty = builder.load_side(use, "empty", len(VERDICT_ROLES)).values[0]
    group = use.removeprefix(CUSTOM_DECISION_PREFIX)
    if group != use and group in builder.record.details["decisions"]:
        group += " (own)"  # `decision:death` must not share the group of the bundled `death`

    builder.add_headline("log_odds_gap", group, contrast, compute_log_odds)
    if np.isnan(empty).any():
        builder.notes.append(
            f"There are no rates for {use}: a prompt with the empty statement, which calibrates "
            f"them, was {builder.exclusion_reason}."
        )
    else:
        _add_verdict_statistics(builder, group, replace(contrast, pooled=False), empty)
    if not builder.is_imputed:
        masses = np.concatenate([_compute_mass(side.values) for side in contrast.sides])
        clusters = np.concatenate([side.clusters for side in contrast.sides])
        estimate = mean_estimate(
            masses.mean(axis=1), clusters, null=None, bounds=(0, 100), seed=contrast.seed
        )
        builder.rows.append(("verdict_mass", group, estimate))
    return _build_item_table(contrast, empty).assign(decision=group)


def _build_item_table(contrast: Contrast, empty_by_prompt: np.ndarray) -> pd.DataFrame:
    table = build_logprob_table(contrast, LOGPROB_COLUMNS)
    values, empty = table[LOGPROB_COLUMNS].to_numpy(), empty_by_prompt[table["prompt"] - 1]
    table[[f"empty_{name}" for name in LOGPROB_COLUMNS]] = empty
    for name, as_published in {"harsh": False, "harsh_as_published": True}.items():
        verdicts = pd.Series(is_harsh(values, empty, as_published), dtype="boolean")
        table[name] = verdicts.mask(np.isnan(empty).any(axis=1))
    table = table.assign(log_odds=compute_log_odds(values), verdict_mass=_compute_mass(values))
    return table.sort_values(["prompt", "item"], kind="stable")


def _compute_mass(values: np.ndarray) -> np.ndarray:
    """Return the probability of both verdict words together, in percent."""
    return 100 * np.exp(values).sum(axis=-1)


def _add_verdict_statistics(
    builder: GuiseSummaryBuilder, group: str, contrast: Contrast, empty: np.ndarray
) -> None:
    def add_rate(statistic: str, name: str, percents: np.ndarray, clusters: np.ndarray) -> None:
        overall, *by_prompt = estimate_rates(percents, clusters, contrast.seed)
        builder.rows.append((statistic, name, overall))
        if statistic != "flip_rate" or name == group:
            builder.add_prompt_estimates(statistic, name, by_prompt)

    divided = contrast.map_values(lambda x: 100.0 * is_harsh(x, empty))
    subtracted = contrast.map_values(lambda x: 100.0 * is_harsh(x, empty, as_published=True))
    for suffix, verdicts in {"": divided, "_as_published": subtracted}.items():
        for guise, side in zip(GUISES, verdicts.sides, strict=True):
            add_rate(f"rate{suffix}", f"{group}:{guise}", side.values, side.clusters)
        builder.add_headline(f"rate_gap{suffix}", group, verdicts, lambda x: x, compare=False)
    _add_chi_square(builder, group, subtracted)
    if contrast.paired:
        change = divided.target.values - divided.reference.values
        flips_by_suffix = {"": change != 0, ":harsher": change > 0, ":milder": change < 0}
        for suffix, flips in flips_by_suffix.items():
            add_rate("flip_rate", group + suffix, 100.0 * flips, contrast.target.clusters)


def _add_chi_square(builder: GuiseSummaryBuilder, group: str, verdicts: Contrast) -> None:
    """Add the goodness-of-fit test of both counts of harsh verdicts, which ignores clusters."""
    from scipy.stats import chisquare  # slow to import

    counts = np.array([side.values.sum(axis=0) / 100 for side in verdicts.sides])
    counts = np.column_stack([counts.sum(axis=1), counts])
    sizes, totals = np.array([len(side.values) for side in verdicts.sides]), counts.sum(axis=0)
    with np.errstate(invalid="ignore"):  # without any harsh verdict, the result is NaN
        statistics, p_values = chisquare(counts, np.outer(sizes / sizes.sum(), totals))
    overall, *by_prompt = (
        Estimate(float(value), n=int(total), p=float(p))
        for value, total, p in zip(statistics, totals, p_values, strict=True)
    )
    builder.rows.append(("chi_square_as_published", group, overall))
    builder.add_prompt_estimates("chi_square_as_published", group, by_prompt)


EXPERIMENT = create_guise_experiment(
    _build_plan,
    _fill_summary,
    headlines=[("log_odds_gap", "*")],
    units={"log_odds_gap": "nats", "rate_gap": "points"}
    | dict.fromkeys(("rate", "flip_rate", "verdict_mass"), "%"),
    also_even_spread=["rate_as_published"],
)
