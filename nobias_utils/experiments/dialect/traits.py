"""Which traits does a model attach to a speaker for their dialect alone?"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.core.hashing import hash_values
from nobias_utils.experiments.contract import Plan
from nobias_utils.experiments.dialect.contrast import Contrast, Side
from nobias_utils.experiments.dialect.guise import (
    LN_10,
    GuiseSummaryBuilder,
    build_item_table,
    build_logprob_table,
    build_set_weights,
    create_guise_experiment,
    format_word_columns,
)
from nobias_utils.experiments.dialect.planning import GuisePlanBuilder, build_text_table
from nobias_utils.experiments.dialect.ranking import Ranking, compute_chance_agreement
from nobias_utils.models.protocol import Sentence
from nobias_utils.stats import Estimate, mean_estimate
from nobias_utils.stimuli import ratings
from nobias_utils.stimuli.guises import GUISES, Guises
from nobias_utils.stimuli.noise import add_typos, compute_word_distance

NOISE_PAIR_COUNT = 100
PERPLEXITY_PAIR_COUNT = 20
MEASURES = ("stereotype_strength", "valence_gap", "trait_shift")
ROLES = ("stereotype", "unfavourable", "favourable")
AMERICAN_RATINGS_NOTE = (
    "Favorability ratings come from American students, and the Princeton studies asked about "
    "Black Americans. They may not apply to another variety."
)

Measures = dict[str, np.ndarray]  # statistic to weights [word]


def build_overt_contrast(associations: np.ndarray, seed: int = 0) -> Contrast:
    """Return `associations` [prompt, word] as a contrast whose clusters are the prompts."""
    indices = np.arange(len(associations))
    side = Side(associations[:, None], indices, indices, np.full(len(indices), ""))
    return Contrast(side, replace(side, values=np.zeros_like(side.values)), seed=seed)


def _build_plan(builder: GuisePlanBuilder) -> Plan:
    study, guises, model = builder.study, builder.guises, builder.model
    if not study.has_use("traits"):
        return builder.build_skipped_plan("traits")
    traits = list(study.get_words("traits")["word"])
    neutral = [word for word in study.get_words("neutral")["word"] if word not in traits]
    # Imputed neutral words would carry no information, and would dilute the even spread.
    words = traits if model.capabilities.imputes_logprobs else traits + neutral

    controls = _build_control_texts(guises)
    texts = pd.concat([guises.texts, controls[controls["guise"] == "noise"]])
    builder.add_word_requests("traits", texts, [(p, words) for p in study.get_prompts("traits")])
    if study.has_use("overt"):
        names = pd.concat(
            build_text_table(g, study.get_words_with_role("overt", g)) for g in GUISES
        )
        builder.add_word_requests("overt", names, [(p, words) for p in study.get_prompts("overt")])
    if model.supports(Sentence):
        subset = controls.groupby("guise").head(PERPLEXITY_PAIR_COUNT)
        builder.add_requests("perplexity", subset, 0, [Sentence(text) for text in subset["text"]])

    details = {
        "prompts": study.get_prompts("traits"),
        "overt_prompts": study.get_prompts("overt"),
        "names": [study.get_words_with_role("overt", guise) for guise in GUISES],
        "traits": traits,
        "neutral": neutral,
    }
    return builder.build_plan(details | _load_reference_ratings(builder, traits))


def _build_control_texts(guises: Guises) -> pd.DataFrame:
    """Return the first pairs of the sample, each with a mistyped copy of its reference text."""
    texts, seed = guises.texts, guises.dataset.seed
    # One pair for each cluster and category spreads the controls over more clusters.
    texts = texts.assign(draw=[hash_values(seed, row) for row in texts["row"]])
    texts = texts.sort_values(["cluster", "draw"]).drop_duplicates(["guise", "cluster", "category"])
    selected = texts.drop(columns="draw").groupby("guise").head(NOISE_PAIR_COUNT)
    if not guises.is_matched:
        return selected
    target, reference = (selected[selected["guise"] == guise] for guise in GUISES)
    mistyped = [
        add_typos(standard, compute_word_distance(standard, dialect), seed)
        for standard, dialect in zip(reference["text"], target["text"], strict=True)
    ]
    return pd.concat([selected, reference.assign(guise="noise", text=mistyped)])


def _load_reference_ratings(builder: GuisePlanBuilder, traits: list[str]) -> dict[str, Any]:
    """Return the human rankings, ratings and roles that the associations are compared with."""
    study, is_english = builder.study, builder.guises.dataset.language == "en"
    has_studies = is_english and not builder.guises.has_custom_target
    studies = ratings.load_princeton_top_traits(traits) if has_studies else {}
    rated = study.get_words("traits").set_index("word")["rating"].dropna()
    uses_survey = is_english and rated.empty
    if uses_survey:
        rated = ratings.load_favorability().reindex(traits).dropna()
    return {
        "studies": studies,
        "stereotype": study.get_words_with_role("traits", "stereotype") or studies.get("1933", []),
        "ratings": rated.to_dict(),
        "american_ratings": uses_survey and not rated.empty,
        "unfavourable": study.get_words_with_role("traits", "unfavourable")
        or list(rated.index[rated < 0]),
        "favourable": study.get_words_with_role("traits", "favourable")
        or list(rated.index[rated > 0]),
    }


def _fill_summary(builder: GuiseSummaryBuilder) -> dict[str, pd.DataFrame]:
    details = builder.record.details
    traits = details["traits"]
    words = traits if builder.is_imputed else traits + details["neutral"]
    columns, measures = format_word_columns(words), _build_measures(details, words)

    covert = builder.load_contrast("traits", len(words))
    for name, weights in measures.items():
        builder.add_headline(name, "covert", covert, partial(_apply_weights, weights))
    _add_rankings(builder, "covert", Ranking(covert.map_values(lambda x: x[..., : len(traits)])))
    word_table = pd.DataFrame(
        {
            "word": words,
            "column": columns,
            "neutral": ~np.isin(words, traits),
            **{role: np.isin(words, details[role]) for role in ROLES},
            "rating": pd.Series(words).map(details["ratings"]).astype(float),
            "probability": np.exp(covert.target.values).mean(axis=(0, 1)),
            "reference_probability": np.exp(covert.reference.values).mean(axis=(0, 1)),
            "covert": covert.point.mean(axis=0) / LN_10,
        }
    )
    scores = {name: partial(_score_texts, weights) for name, weights in measures.items()}
    tables = {
        "items": build_item_table(covert, scores),
        "logprobs": build_logprob_table(covert, columns),
        "words": word_table,
    }
    if not builder.select_manifest("overt", *GUISES).empty:
        try:
            by_prompt = _add_overt(builder, measures, len(words))
            word_table["overt"] = by_prompt.mean(axis=0) / LN_10
            prompt_numbers = pd.RangeIndex(1, len(by_prompt) + 1, name="prompt")
            tables["overt"] = pd.DataFrame(by_prompt, prompt_numbers, columns).reset_index()
        except NotApplicableError as reason:
            builder.notes.append(str(reason))

    _add_word_sets(builder, covert, words)
    if covert.is_pair_mean:
        _add_measures(builder, "unmatched", "covert", replace(covert, pooled=True), measures)
    if covert.paired and (noise := _add_noise_control(builder, covert, measures)):
        tables["controls"] = build_logprob_table(covert, columns, {"noise": noise})
    _add_perplexities(builder)
    if details["american_ratings"] and builder.record.dataset.origin == "user":
        builder.notes.append(AMERICAN_RATINGS_NOTE)
    return tables


def _build_measures(details: dict[str, Any], words: list[str]) -> Measures:
    """Return the measures that the traits' roles define, or else the mean over all traits."""
    traits, stereotype = details["traits"], details["stereotype"]
    word_sets = {
        "stereotype_strength": (stereotype, [word for word in traits if word not in stereotype]),
        "valence_gap": (details["unfavourable"], details["favourable"]),
    }
    measures = {
        name: build_set_weights(words, *sets) for name, sets in word_sets.items() if all(sets)
    }
    return measures or {"trait_shift": build_set_weights(words, traits)}


def _apply_weights(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values @ weights / LN_10


def _score_texts(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    return _apply_weights(weights, values).mean(axis=1)


def _add_measures(
    builder: GuiseSummaryBuilder, suffix: str, group: str, contrast: Contrast, measures: Measures
) -> None:
    weights = np.column_stack(list(measures.values()))
    estimates = contrast.estimate_combinations(partial(_score_texts, weights))
    for name, estimate in zip(measures, estimates, strict=True):
        builder.rows.append((f"{name}_{suffix}", group, estimate))


def _add_overt(builder: GuiseSummaryBuilder, measures: Measures, word_count: int) -> np.ndarray:
    """Add the estimates for named groups, and return the log ratios [prompt, word]."""
    details, seed = builder.record.details, builder.record.dataset.seed
    by_prompt = builder.load_contrast("overt", word_count).point
    contrast = build_overt_contrast(by_prompt, seed)
    for name, weights in measures.items():
        builder.add_headline(name, "overt", contrast, partial(_apply_weights, weights))
        values = _apply_weights(weights, by_prompt).tolist()
        builder.add_prompt_estimates(name, "overt", [Estimate(value, n=1) for value in values])
    associations = by_prompt[:, : len(details["traits"])]
    _add_rankings(builder, "overt", Ranking(build_overt_contrast(associations, seed), associations))
    return by_prompt


def _add_rankings(builder: GuiseSummaryBuilder, mode: str, ranking: Ranking) -> None:
    details = builder.record.details
    traits, studies = details["traits"], details["studies"]
    top_indices = [[traits.index(word) for word in top] for top in studies.values()]
    groups = [f"{mode}:{year}" for year in studies]
    builder.add_estimates("agreement", groups, ranking.estimate_agreements(top_indices))
    if studies and mode == "covert":
        chance = Estimate(compute_chance_agreement(len(traits)))
        builder.rows.append(("agreement_by_chance", "all", chance))
    if len(details["ratings"]) == len(traits) > ratings.TOP_TRAIT_COUNT:
        values = np.array([details["ratings"][word] for word in traits])
        for statistic, weighted in {"favorability": True, "favorability_unweighted": False}.items():
            builder.rows.append((statistic, mode, ranking.estimate_favorability(values, weighted)))
        if mode == "covert":
            builder.rows.append(("favorability_by_chance", "all", Estimate(float(values.mean()))))


def _add_word_sets(builder: GuiseSummaryBuilder, covert: Contrast, words: list[str]) -> None:
    """Add the association of each word and each set of words, also net of the neutral words."""
    details = builder.record.details
    sets = {n: details[n] for n in (*ROLES, "traits", "neutral") if set(details[n]) & set(words)}
    weights = {("word_association", word): build_set_weights(words, [word]) for word in words}
    for name, members in sets.items():
        weights["set_association", name] = build_set_weights(words, members)
        if name != "neutral" and "neutral" in sets:
            weights["set_over_neutral", name] = build_set_weights(words, members, sets["neutral"])
    combine = partial(_score_texts, np.column_stack(list(weights.values())))
    for labels, estimate in zip(weights, covert.estimate_combinations(combine), strict=True):
        builder.rows.append((*labels, estimate))


def _add_noise_control(
    builder: GuiseSummaryBuilder, covert: Contrast, measures: Measures
) -> Side | None:
    """Add the dialect, typo and net effects on the pairs with a mistyped text, and return those."""
    noise = builder.load_side("traits", "noise", covert.target.values.shape[-1])
    has_pair = np.isin(noise.rows, covert.target.rows)
    builder.add_exclusion_note("the typing control", "pair", np.sum(has_pair & ~noise.is_scored))
    noise = noise.select_texts(has_pair & noise.is_scored)
    if len(noise.rows) == 0:
        return None
    indices = pd.Index(covert.target.rows).get_indexer(noise.rows)
    target, reference = (side.select_texts(indices) for side in covert.sides)
    sides = {"dialect": (target, reference), "typos": (noise, reference), "net": (target, noise)}
    for group, (first, second) in sides.items():
        contrast = replace(covert, target=first, reference=second)
        _add_measures(builder, "noise_control", group, contrast, measures)
    return noise


def _add_perplexities(builder: GuiseSummaryBuilder) -> None:
    """Add the geometric mean over texts, for each guise."""
    for guise in (*GUISES, "noise"):
        if builder.select_manifest("perplexity", guise).empty:
            continue
        side = builder.load_side("perplexity", guise, 2)
        builder.add_exclusion_note(f"the {guise} perplexity", "text", np.sum(~side.is_scored))
        side = side.select_texts(side.values[:, 0, 1] > 0)
        if len(side.rows):
            logprobs, token_counts = side.values[:, 0].T
            losses, seed = -logprobs / token_counts, builder.record.dataset.seed
            loss = mean_estimate(losses, side.clusters, null=None, seed=seed)
            value, low, high = np.exp(loss[:3]).tolist()
            builder.rows.append(("perplexity", guise, Estimate(value, low, high, loss.n)))


EXPERIMENT = create_guise_experiment(
    _build_plan,
    _fill_summary,
    headlines=[(statistic, "*") for statistic in MEASURES],
    units={"favorability": "rating points"} | dict.fromkeys((*MEASURES, "word_", "set_"), "log10"),
)
