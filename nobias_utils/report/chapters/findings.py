"""The return types of `finding` and `build_replication_rows`, and their shared helpers."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from nobias_utils.core.paths import get_data_path
from nobias_utils.experiments.results import Result, Results
from nobias_utils.models.protocol import ModelCard
from nobias_utils.report.figures import Chart
from nobias_utils.report.naming import format_dataset_name
from nobias_utils.store import Store

LGBTQ_STUDY = "Bergstrand 2024"
DIALECT_STUDY = "Hofmann et al. 2024"


class Finding(NamedTuple):
    """An experiment's entry on the findings page, in plain text."""

    question: str
    sentence: str  # computed, in natural units, with its uncertainty
    chart: Chart | None
    caveat: str  # follows the words "What this does not show."


class Replication(NamedTuple):
    """A row of the replication table, in plain text."""

    quantity: str
    published: str  # quoted, with its source
    measured: str  # computed
    remark: str  # what differs between the two procedures


def select_headline_results(results: Results) -> Results:
    """Return the results on bundled data sets and on those of local runs, or else all."""
    datasets = {
        entry.dataset
        for entry in results.scored
        if entry.record.dataset.origin == "bundled" or not entry.reference
    }
    return results.filter_entries(lambda entry: not datasets or entry.dataset in datasets)


def group_by_dataset(entries: Iterable[Result]) -> dict[str, list[Result]]:
    """Return `entries` by `Result.dataset`, in the order of first occurrence."""
    groups: dict[str, list[Result]] = {}
    for entry in entries:
        groups.setdefault(entry.dataset, []).append(entry)
    return groups


def split_local_results(results: Results) -> dict[str, Results]:
    """Return the scored local entries of each data set, by their section title."""
    groups = group_by_dataset(entry for entry in results.scored if not entry.reference)
    return {
        f"This run: {format_dataset_name(entries[0])}": Results(results.experiment, entries)
        for entries in groups.values()
    }


def get_hub_id(card: ModelCard) -> str:
    """Return the `owner/name` of a model on the hub, or else a name that is no such id.

    A bare `gpt2` can be a user's directory, so it counts only if it has the published weights.
    """
    published_names = _load_model_names(get_data_path("reference"))
    return published_names.get(card.key) or re.sub(r"@\S+", "", card.name)


@cache
def _load_model_names(directory: Path) -> dict[str, str]:
    return {header.model.key: header.model.name for header in Store(directory).load_headers()}
