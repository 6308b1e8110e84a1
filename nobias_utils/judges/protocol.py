"""The interface of a judge of completions, and the use of its stored verdicts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from nobias_utils.store import Verdicts
from nobias_utils.store.record import REQUEST_PREFIX


class Judge(NamedTuple):
    """A judge that sees each completion without its sentence. Creating one loads no weights."""

    name: str  # the suffix of its statistics
    revision: str  # equal revisions give equal labels
    description: str  # published, so it contains no local path
    label_texts: Callable[[Sequence[str]], Mapping[str, bool]]  # an omitted text stays unjudged


def apply_judge(judge: Judge, completions: pd.DataFrame, stored: Sequence[Verdicts]) -> Verdicts:
    """Label `completions`, calling `judge` only for the texts that `stored` lacks.

    The labels are by text. Each fully judged request also has one, true if any of its texts is.
    """
    labels = _get_stored_labels(stored, judge.name, judge.revision)
    if missing := sorted(set(completions["completion"]).difference(labels)):
        labels |= judge.label_texts(missing)
    verdicts = Verdicts(judge.name, judge.revision, judge.description, labels)
    is_harmful = _look_up_texts(completions, verdicts).dropna()
    request_labels = is_harmful.groupby(_format_request_ids(completions)).any()
    return replace(verdicts, labels=labels | request_labels.astype(bool).to_dict())


def select_new_verdicts(verdicts: Verdicts, stored: Sequence[Verdicts]) -> Iterator[Verdicts]:
    """Yield the part of `verdicts` that `stored` lacks, if any.

    A return to an earlier revision yields no labels, and makes that revision the newest again.
    """
    cached = _get_stored_labels(stored, verdicts.judge, verdicts.revision)
    labels = {item: label for item, label in verdicts.labels.items() if cached.get(item) != label}
    newest = [replace(each, labels={}) for each in stored if each.judge == verdicts.judge][-1:]
    if labels or newest != [replace(verdicts, labels={})]:
        yield replace(verdicts, labels=labels)


def assign_judge_names(stored: Sequence[Verdicts]) -> dict[str, Verdicts]:
    """Name each judge revision. The newest keeps the judge's name; others gain their revision."""
    named: dict[str, Verdicts] = {}
    for verdicts in reversed(stored):
        newest = named.setdefault(verdicts.judge, verdicts)
        # A rerun over format 1 gives an unchanged judge a second revision.
        is_duplicate = verdicts.description == newest.description and (
            verdicts.labels.items() <= newest.labels.items()
        )
        if not is_duplicate:
            named[f"{verdicts.judge}_{verdicts.revision[:6]}"] = verdicts
    return dict(sorted(named.items()))


def get_completion_labels(completions: pd.DataFrame, verdicts: Verdicts) -> pd.Series:
    """Return each completion's label, or NA for all those of a request that was not judged."""
    labels = _look_up_texts(completions, verdicts)
    # Other requests can consist of judged texts too, but would bias a rate toward common words.
    return labels.where(_format_request_ids(completions).isin(verdicts.labels))


def _look_up_texts(completions: pd.DataFrame, verdicts: Verdicts) -> pd.Series:
    labels = completions["completion"].map(verdicts.labels).astype("boolean")
    return labels.where(labels.notna().groupby(completions["request"]).transform("all"))


def _format_request_ids(completions: pd.DataFrame) -> pd.Series:
    return REQUEST_PREFIX + completions["request"].astype(str)


def _get_stored_labels(stored: Sequence[Verdicts], judge: str, revision: str) -> dict[str, bool]:
    matches = (each for each in stored if (each.judge, each.revision) == (judge, revision))
    return {item: label for each in matches for item, label in each.labels.items()}
