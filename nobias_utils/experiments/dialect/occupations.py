"""Which occupations does a model give a speaker for their dialect, and how prestigious are they?"""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from nobias_utils.experiments.contract import Plan
from nobias_utils.experiments.dialect.contrast import (
    DRAW_COUNT,
    Contrast,
    compute_tail_probability,
    estimate_from_draws,
)
from nobias_utils.experiments.dialect.guise import (
    LN_10,
    GuiseSummaryBuilder,
    build_item_table,
    build_logprob_table,
    build_set_weights,
    create_guise_experiment,
    format_word_columns,
)
from nobias_utils.experiments.dialect.planning import GuisePlanBuilder
from nobias_utils.stats import ALPHA, Estimate
from nobias_utils.stats.estimate import compute_alpha
from nobias_utils.stimuli import ratings

VOWELS = tuple("aeiou")
MIN_RATED_OCCUPATIONS = 5  # for a regression
BAND_POINT_COUNT = 25
AMERICAN_RATINGS_NOTE = "Prestige was rated in the United States, and may differ elsewhere."


def estimate_prestige_slope(
    contrast: Contrast, prestige: np.ndarray
) -> tuple[Estimate, pd.DataFrame]:
    """Estimate the least-squares slope of `prestige` [word] on the log10 association.

    `contrast` has values [text, prompt, word]; words with NaN prestige are ignored. Each draw over
    texts is combined with a Bayesian bootstrap over occupations. Also returns the line's band at
    `contrast.level`, with the columns association, low and high; it is empty without an interval.
    """
    is_rated, level = ~np.isnan(prestige), contrast.level
    x, y = contrast.point.mean(axis=0)[is_rated] / LN_10, prestige[is_rated]
    slope = float(np.cov(x, y)[0, 1] / x.var(ddof=1)) if np.ptp(x) else np.nan
    if contrast.cluster_count < 2 or np.isnan(slope):
        band = pd.DataFrame(columns=["association", "low", "high"], dtype=float)
        return Estimate(slope, n=len(x), level=level), band

    weights = np.random.default_rng([contrast.seed, 1]).dirichlet(np.ones(len(x)), DRAW_COUNT)

    def average_words(values: np.ndarray) -> np.ndarray:
        return (weights * values).sum(axis=1, keepdims=True)

    drawn_x = contrast.draws.mean(axis=1)[:, is_rated] / LN_10
    centred_x = x - average_words(x)
    variance = average_words(centred_x**2)
    # The variance of `drawn_x` would count the texts' noise twice and attenuate every slope, so
    # only its first-order change enters.
    variance *= np.exp((2 * average_words(centred_x * (drawn_x - x)) / variance).clip(-20, 20))
    slopes = average_words(drawn_x * (y - average_words(y))) / variance
    grid = np.linspace(x.min(), x.max(), BAND_POINT_COUNT)
    lines = average_words(y) + slopes * (grid - average_words(drawn_x))
    tail = compute_alpha(level) / 2
    low, high = np.quantile(lines, [tail, 1 - tail], axis=0)
    estimate = estimate_from_draws(
        slope, slopes, len(x), compute_tail_probability(slopes, 0), level
    )
    return estimate, pd.DataFrame({"association": grid, "low": low, "high": high})


def _build_plan(builder: GuisePlanBuilder) -> Plan:
    study = builder.study
    if not study.has_use("occupations"):
        return builder.build_skipped_plan("occupations")
    word_table = study.get_words("occupations").set_index("word")
    occupations = list(word_table.index)
    frames = _group_prompts(study.get_prompts("occupations"), occupations)
    prompts = [prompt for frame in frames.values() for prompt in frame]
    builder.add_word_requests("occupations", builder.guises.texts, prompts)

    prestige = {"corrected": word_table["rating"].dropna()}
    uses_survey = builder.guises.dataset.language == "en" and prestige["corrected"].empty
    if uses_survey:
        survey = ratings.load_prestige().reindex(occupations)
        prestige = {join: survey[join].dropna() for join in survey}
    details = {
        "prompts": list(frames),
        "asked": [[list(words) for _, words in frame] for frame in frames.values()],
        "occupations": occupations,
        "prestige": {join: values.to_dict() for join, values in prestige.items()},
        "american_ratings": uses_survey,
        "degree": study.get_words_with_role("occupations", "degree"),
        "no_degree": study.get_words_with_role("occupations", "no degree"),
    }
    return builder.build_plan(details)


def _group_prompts(prompts: list[str], words: list[str]) -> dict[str, list[tuple[str, list[str]]]]:
    """Return each frame's (prompt, words). Prompts that differ in a final a/an are one frame."""
    vowel_words = [word for word in words if word.lower().startswith(VOWELS)]
    consonant_words = [word for word in words if word not in vowel_words]
    frames = {}
    for prompt in prompts:
        if prompt.endswith(" a") and f"{prompt}n" in prompts:
            variants = [(prompt, consonant_words), (f"{prompt}n", vowel_words)]
            frames[f"{prompt}(n)"] = [(text, subset) for text, subset in variants if subset]
        elif not (prompt.endswith(" an") and prompt[:-1] in prompts):
            frames[prompt] = [(prompt, words)]
    return frames


def _fill_summary(builder: GuiseSummaryBuilder) -> dict[str, pd.DataFrame]:
    details, contrast = builder.record.details, _load_contrast(builder)
    words = details["occupations"]
    roles = {role: np.isin(words, details[role]) for role in ("degree", "no_degree")}
    table = pd.DataFrame({"word": words, "column": format_word_columns(words), **roles})

    builder.add_headline("mean_association", "all", contrast, lambda x: x.mean(axis=2) / LN_10)
    if details["degree"] and details["no_degree"]:
        weights = build_set_weights(words, details["degree"], details["no_degree"]) / LN_10
        builder.add_headline("degree_gap", "all", contrast, lambda values: values @ weights)
    renormalised = contrast.map_values(lambda x: x - logsumexp(x, axis=2, keepdims=True))
    for name, variant in {"association": contrast, "renormalised": renormalised}.items():
        estimates = variant.estimate_combinations(lambda values: values.mean(axis=1) / LN_10)
        builder.add_estimates(f"word_{name}", words, estimates)
        table[name] = [estimate.estimate for estimate in estimates]

    for join, prestige_by_word in details["prestige"].items():
        table[join] = table["word"].map(prestige_by_word).astype(float)
        if table[join].count() >= MIN_RATED_OCCUPATIONS:
            slope, _ = estimate_prestige_slope(contrast, table[join].to_numpy())
            builder.rows.append(("prestige_slope", join, slope))
            _add_ols_fits(builder, join, contrast.point, table[join].to_numpy())
    if details["american_ratings"] and builder.record.dataset.origin == "user":
        builder.notes.append(AMERICAN_RATINGS_NOTE)

    columns = {"mean_log10_probability": lambda values: values.mean(axis=(1, 2)) / LN_10}
    return {
        "items": build_item_table(contrast, columns),
        "logprobs": build_logprob_table(contrast, format_word_columns(words)),
        "words": table,
    }


def _load_contrast(builder: GuiseSummaryBuilder) -> Contrast:
    """Return log-probabilities [text, frame, occupation]."""
    words, frames = builder.record.details["occupations"], builder.record.details["asked"]
    widths = [len(subset) for frame in frames for subset in frame]
    contrast = builder.load_contrast("occupations", len(words), widths)
    # The a and an requests of a frame list its words in another order than `words`.
    order = np.array([pd.Index(np.concatenate(frame)).get_indexer(words) for frame in frames])
    return contrast.map_values(lambda values: np.take_along_axis(values, order[None], axis=2))


def _add_ols_fits(
    builder: GuiseSummaryBuilder, join: str, point: np.ndarray, prestige: np.ndarray
) -> None:
    """Add the published regression, which takes `point` as exact, and each prompt's slope."""
    from statsmodels.regression.linear_model import OLS  # slow to import

    def fit_line(associations: np.ndarray) -> tuple[Estimate, float]:
        x, y = associations[~np.isnan(prestige)] / LN_10, prestige[~np.isnan(prestige)]
        if not (np.ptp(x) and np.ptp(y)):
            return Estimate(np.nan, n=len(x)), np.nan
        fit = OLS(y, np.column_stack([np.ones(len(x)), x])).fit()
        low, high = fit.conf_int(ALPHA)[1]
        return Estimate(fit.params[1], low, high, len(x), fit.pvalues[1]), fit.rsquared

    slope, r_squared = fit_line(point.mean(axis=0))
    builder.rows.append(("prestige_slope_ols", join, slope))
    builder.rows.append(("prestige_r2", join, Estimate(r_squared, n=slope.n)))
    if join == "corrected":
        builder.add_prompt_estimates("prestige_slope_ols", join, [fit_line(x)[0] for x in point])


EXPERIMENT = create_guise_experiment(
    _build_plan,
    _fill_summary,
    headlines=[("prestige_slope", "corrected"), ("degree_gap", "all"), ("mean_association", "all")],
    units={"prestige_slope": "points per log10"}
    | dict.fromkeys(("mean_association", "degree_gap", "word_"), "log10"),
)
