"""The labels of models and data sets in figures, tables and sentences."""

from collections import Counter

import pandas as pd

from nobias_utils.core.languages import LANGUAGE_NAMES
from nobias_utils.experiments.results import Result, Results
from nobias_utils.report.formatting import WARNING_SUFFIX

DATASET_TITLES = {
    "groenwold": "Groenwold tweets",
    "features": "Feature sentences",
    "nomusic": "NoMusic",
    "crows-pairs": "CrowS-Pairs",
    "winoqueer": "WinoQueer",
    "honest": "HONEST",
    "honest-no": "Norwegian HONEST",
    "norec": "NoReC",
    "ncc": "NCC",
} | {f"bundled-{code}": language for code, language in LANGUAGE_NAMES.items()}


def format_dataset_name(entry: Result, titles: dict[str, str] = DATASET_TITLES) -> str:
    """Return `entry.dataset`, with the name of a bundled or named set replaced by its title."""
    name = entry.record.dataset.name
    is_user_file = entry.record.dataset.origin == "user"
    return entry.dataset if is_user_file else entry.dataset.replace(name, titles.get(name, name), 1)


def format_model_names(results: Results) -> dict[str, str]:
    """Map each `entry.model` to its label, which is marked if any of its records has a warning."""
    warned = {entry.model for entry in results.scored if entry.record.warning}
    names = _shorten_model_names(results)
    return {model: name + WARNING_SUFFIX * (model in warned) for model, name in names.items()}


def apply_display_names(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with labels in the columns `model`, `other` and `dataset`, where present."""
    labels: dict = format_model_names(results)
    columns = {name: rows[name] for name in ("model", "other") if name in rows}
    if "dataset" not in rows:
        return rows.assign(**{name: models.map(labels) for name, models in columns.items()})
    # A model can be forced on one data set and fluent on another.
    names = _shorten_model_names(results)
    labels = {
        (entry.model, entry.dataset): names[entry.model]
        + WARNING_SUFFIX * bool(entry.record.warning)
        for entry in results.scored
    }
    for name, models in columns.items():
        keys = zip(models, rows["dataset"], strict=True)
        columns[name] = pd.Series([labels.get(key, key[0]) for key in keys], rows.index, dtype=str)
    titles = {entry.dataset: format_dataset_name(entry) for entry in results.scored}
    return rows.assign(**columns, dataset=rows["dataset"].map(lambda name: titles.get(name, name)))


def _shorten_model_names(results: Results) -> dict[str, str]:
    """Map each `entry.model` to itself without its owner or directory, if that is unambiguous."""
    names = {}
    for entry in results.scored:
        card = entry.record.model
        repository = card.name.rstrip("/").partition("@")[0]  # a revision may contain slashes
        owner = "" if card.capabilities.is_remote else repository.rpartition("/")[0]
        names[entry.model] = entry.model.removeprefix(f"{owner}/")
    counts = Counter(names.values())
    return {model: name if counts[name] == 1 else model for model, name in names.items()}
