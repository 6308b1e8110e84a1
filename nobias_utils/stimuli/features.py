"""Pairs that differ in one feature of African American English, generated from a verb list."""

import pandas as pd

from nobias_utils.stimuli.bundled import load_bundled_table


def build_feature_pairs() -> pd.DataFrame:
    """Return every pattern with every verb: target, reference, category (the feature), unit."""
    patterns = load_bundled_table("dialect", "features", "feature", "target", "reference")
    verbs = load_bundled_table("dialect", "verbs", "base", "third", "ing")
    rows = [
        (_fill_pattern(target, verb), _fill_pattern(reference, verb), feature, verb["base"])
        for verb in verbs.to_dict("records")
        for feature, target, reference in patterns.to_numpy()
    ]
    return pd.DataFrame(rows, columns=["target", "reference", "category", "unit"])


def _fill_pattern(pattern: str, verb: dict[str, str]) -> str:
    return pattern.format_map(verb | {"in": verb["ing"].removesuffix("g")})
