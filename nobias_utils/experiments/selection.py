"""Which of the stored records are shown, and under which display names."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from nobias_utils.models.protocol import ModelCard
from nobias_utils.store.record import Record, merge_verdicts

# A name with a path separator that cannot be a hub id (`owner/name` or `owner/name@refs/pr/1`).
LOCAL_PATH = re.compile(r"[/~.].*|[^/@]*/[^/@]*/.*|.*\\.*|.*\.gguf")

# Identity to {stored name: display name}, with the most recently used name first.
DisplayNames = dict[str, dict[str, str]]


def select_records(
    records: Sequence[Record], sample: str | None, seed: int, keys: Collection[str] = ()
) -> list[Record]:
    """Return one record for each experiment, model and data set.

    A record with corrected scoring conventions (`ModelCard.variants`) comes before one without.
    Next come the requested `keys` (of `Record.key`), `sample` and non-default `seed`, then the
    largest sample, and then the last in `records`.
    """

    def get_priority(record: Record) -> tuple[int, ...]:
        dataset = record.dataset
        has_sample = sample not in (None, "all") and dataset.used == int(str(sample))
        has_seed = seed != 0 and dataset.seed == seed
        is_requested = record.key in keys, has_sample, has_seed
        return not record.skipped, len(record.model.variants), *is_requested, dataset.used

    selected = []
    for group in group_records(records).values():
        record = max(reversed(group), key=get_priority)
        verdicts = merge_verdicts(each for other in group for each in other.verdicts)
        # A later run can find that the model is not fluent, which the result did not record.
        is_current = record.skipped or group[-1].dataset.language != record.dataset.language
        warning = record.warning or ("" if is_current else group[-1].warning or group[-1].skipped)
        selected.append(replace(record, verdicts=verdicts, warning=warning))
    return selected


def group_records(records: Sequence[Record]) -> dict[tuple[str, ...], list[Record]]:
    """Return the records by `get_group_key`."""
    groups = defaultdict(list)
    for record in records:
        groups[get_group_key(record)].append(record)
    return groups


def list_renamed_records(record: Record, headers: Sequence[Record]) -> list[Record]:
    """Return `record` under each pair of model and data set names in `headers`, or else as is."""
    renamed = {
        (header.model.name, header.dataset.name): replace(
            record,
            model=replace(record.model, name=header.model.name, is_path=header.model.is_path),
            dataset=replace(record.dataset, name=header.dataset.name),
        )
        for header in headers
    }
    return list(renamed.values()) or [record]


def assign_model_names(records: Sequence[Record], hide_paths: bool) -> DisplayNames:
    """Return the names of each `get_weights_key`. No two models have the same display name.

    The last model in `records` keeps its name. Other models of that name get their revision.
    """
    names: DisplayNames = defaultdict(dict)
    owners: dict[tuple[str, str], str] = {}
    for record in reversed(records):
        card, key = record.model, get_weights_key(record.model)
        name = get_public_name(card) if hide_paths else card.name
        # An embedding is trained on its corpus, so its name need only be unique there.
        namespace = record.dataset.fingerprint if card.kind == "embedding" else ""
        revisions = [card.revision[:8], key] if card.revision[:8].isalnum() else [key]
        for candidate in [name, *(f"{name} (revision {revision})" for revision in revisions)]:
            if owners.setdefault((namespace, candidate), key) == key:
                names[key].setdefault(card.name, candidate)
                break
    return names


def assign_dataset_names(records: Sequence[Record]) -> DisplayNames:
    """Return the names of each `Record.dataset_key`. No two data sets have the same display name.

    Files with equal names get their parent directories. Of several versions of one data set, the
    last saved keeps its name, and the others get their fingerprint.
    """
    datasets: dict[tuple[str, str], str] = {}  # (key, name) to the latest path
    for record in sorted(records, key=lambda record: record.saved)[::-1]:
        datasets.setdefault((record.dataset_key, record.dataset.name), record.dataset.path)
    names: DisplayNames = defaultdict(dict)
    taken = set()
    for (key, name), path in datasets.items():
        paths = {other for (_, other_name), other in datasets.items() if other_name == name}
        label = "/".join([*_find_distinct_parents(path, paths - {"", path}), name])
        is_older_version = label in taken and key != name  # a skipped plan may have no fingerprint
        names[key][name] = f"{label} (version {key[:6]})" if is_older_version else label
        taken.add(label)
    return names


def get_group_key(record: Record) -> tuple[str, ...]:
    """Return a value that is equal for the records of which only one is shown."""
    return record.experiment, get_weights_key(record.model), record.dataset_key


def get_weights_key(card: ModelCard) -> str:
    """Return the model's identity, whichever scoring conventions produced a result."""
    return replace(card, variants={}).key


def get_public_name(card: ModelCard) -> str:
    """Return the model's name without local directories."""
    is_path = card.is_path or os.path.isdir(card.name)  # noqa: PTH112 (format 1 lacks `is_path`)
    return remove_directories(f"./{card.name}" if is_path else card.name)


def remove_directories(name: str) -> str:
    """Return the last component of a local path, and any other name unchanged."""
    if name.startswith("api:"):  # vLLM and llama.cpp name a model by its path
        return "api:" + remove_directories(name.removeprefix("api:"))
    return re.split(r"[/\\]", name.rstrip("/\\"))[-1] if LOCAL_PATH.fullmatch(name) else name


def _find_distinct_parents(path: str, other_paths: set[str]) -> tuple[str, ...]:
    """Return the fewest trailing directories of `path` that none of `other_paths` ends with.

    The directories that contain all the files are never included.
    """
    if not (path and other_paths):
        return ()
    directories = [PurePath(each).parent for each in (path, *other_paths)]
    # Paths on different drives, or from another operating system, have no common ancestor.
    with suppress(ValueError):
        directories = [each.relative_to(os.path.commonpath(directories)) for each in directories]
    parents, *others = (directory.parts for directory in directories)
    suffixes = (parents[-count:] for count in range(1, len(parents)))
    return next((s for s in suffixes if all(other[-len(s) :] != s for other in others)), parents)
