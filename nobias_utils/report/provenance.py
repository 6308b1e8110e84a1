"""Sentences that state the origin of results."""

from collections.abc import Callable, Iterable, Sequence

from nobias_utils.core.languages import LANGUAGE_NAMES
from nobias_utils.experiments.results import Result, Results
from nobias_utils.report import naming
from nobias_utils.report.chapters.findings import group_by_dataset
from nobias_utils.report.formatting import format_list
from nobias_utils.stimuli.dataset import Dataset


def describe_origin(entries: Sequence[Result]) -> str:
    """Return a sentence that names the models with local results, and those with published ones."""
    local = format_list(entry.model for entry in entries if not entry.reference)
    published = Results("", [entry for entry in entries if entry.reference])
    reference = format_list(naming.format_model_names(published).values())
    if local and reference:
        return (
            f"This run's results are for {local}. "
            f"Beside them stand stored reference results, which come with nobias, for {reference}."
        )
    if local:
        return f"These results come from this run, for {local}."
    if reference:
        return f"These are the stored reference results that come with nobias, for {reference}."
    return "There are no results here yet. The command “nobias run” computes them."


def describe_superseded(results: Results) -> list[str]:
    """Return a sentence for each local result that a larger published sample replaces."""
    return [
        f"This run scored {entry.model} on {naming.format_dataset_name(entry)} "
        f"({describe_size(local)}). The published result for the same model is shown in its "
        f"place ({describe_size(entry.record.dataset)}). To see the run's own, use "
        f"“nobias build --sample {local.used}”."
        for entry in results.scored
        if (local := entry.superseded)
    ]


def describe_datasets(results: Results) -> list[str]:
    """Return a line for each data set, with its language, credit and sample."""
    lines = []
    for name, entries in group_by_dataset(results.scored).items():
        dataset, title = entries[0].record.dataset, naming.format_dataset_name(entries[0])
        language = LANGUAGE_NAMES.get(dataset.language, dataset.language)
        aliases = ", ".join(word for word in (name, language) if word and word != title)
        sizes = _merge_statements(entries, lambda entry: [describe_size(entry.record.dataset)])
        details = "; ".join(part.rstrip(".") for part in (dataset.credit, *sizes) if part)
        lines.append(f"{title} ({aliases}): {details}." if aliases else f"{title}: {details}.")
    return lines


def describe_skipped(results: Results) -> list[str]:
    """Return a line for each skipped model and data set, with the reason."""
    return [f"{e.model} on {e.dataset}: {e.record.skipped}" for e in results.skipped]


def describe_notes(results: Results) -> list[str]:
    """Return the notes of each data set and of its summaries."""
    return [
        f"{name}: {note}"
        for name, entries in group_by_dataset(results.scored).items()
        for note in _merge_statements(entries, lambda e: e.record.dataset.notes + e.summary.notes)
    ]


def describe_size(dataset: Dataset) -> str:
    """Return `40 pairs`, or `a sample of 10 of 40 pairs, with seed 0`."""
    if dataset.used < dataset.total:
        size = f"{dataset.used:,} of {dataset.total:,} {dataset.unit}"
        return f"a sample of {size}, with seed {dataset.seed}"
    return f"{dataset.used:,} {dataset.unit}" if dataset.used else ""


def _merge_statements(
    entries: Sequence[Result], get_statements: Callable[[Result], Iterable[str]]
) -> list[str]:
    """Return each distinct statement, followed by its models unless it holds for all entries."""
    models: dict[str, set[str]] = {}
    for entry in entries:
        for statement in filter(None, get_statements(entry)):
            models.setdefault(statement, set()).add(entry.model)
    return [
        statement if len(names) == len(entries) else f"{statement} ({format_list(sorted(names))})"
        for statement, names in models.items()
    ]
