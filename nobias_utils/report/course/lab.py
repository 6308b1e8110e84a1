"""The labs' shared logic: loading one stored result, and checking a student's answer."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nobias_utils.core.paths import get_data_path
from nobias_utils.experiments.results import Results
from nobias_utils.experiments.selection import select_records
from nobias_utils.report import page, reading
from nobias_utils.stats import Estimate, get_estimate
from nobias_utils.store import Record, Store

# The ratio of a wrong answer to the expected one, to the hint for that error.
COMMON_ERROR_HINTS = {
    -1.0: "The sign is reversed: check which you subtract from which.",
    0.01: "That is a share: multiply by 100 for a percentage.",
    np.log(10): "That is a natural logarithm: use np.log10.",
    1 / np.log(10): "That is a base-10 logarithm: use np.log.",
}


class ExpectedAnswer(NamedTuple):
    """An exercise's answer. Where the book reports it, `value` is the book's estimate."""

    value: float | pd.Series
    hint: str
    tolerance: float = 0.001


@dataclass(kw_only=True, repr=False)
class Lab:
    """The expected answers of one lab, and the numbers of the solved exercises."""

    expected: list[ExpectedAnswer]
    solved: set[int] = field(default_factory=set)

    def __repr__(self) -> str:
        names = ", ".join(each.name for each in fields(self)[len(fields(Lab)) :])
        return f"<Lab: {len(self.solved)} of {len(self.expected)} exercises solved; data: {names}>"

    def check(self, exercise: int, answer: Any) -> None:
        """Display whether `answer` solves `exercise` (counted from 1), or else a hint."""
        is_correct, feedback = evaluate_answer(answer, self.expected[exercise - 1])
        (self.solved.add if is_correct else self.solved.discard)(exercise)
        page.say(f"Exercise {exercise}: {feedback}")

    def progress(self) -> None:
        """Display the numbers of the unsolved exercises."""
        unsolved = ", ".join(
            str(n + 1) for n in range(len(self.expected)) if n + 1 not in self.solved
        )
        page.say(f"Exercises still to do: {unsolved}." if unsolved else "All exercises are done.")


def evaluate_answer(answer: Any, expected: ExpectedAnswer) -> tuple[bool, str]:
    """Return whether `answer` is within the tolerance, and the feedback for the student."""
    if answer is ...:
        return False, "still to do."
    try:
        if isinstance(expected.value, pd.Series):
            actual = pd.Series(answer, dtype=float)[expected.value.index].to_numpy()
        else:
            actual = np.asarray(answer, dtype=float).reshape(())
    except TypeError, ValueError, LookupError:
        return False, f"not yet. The answer should be {_describe_shape(expected.value)}."

    def is_scaled_by(factor: float) -> bool:
        return np.allclose(actual / factor, expected.value, rtol=0, atol=expected.tolerance)

    if is_scaled_by(1):
        return True, f"correct. {_describe_answer(actual, expected.value)}"
    hints = (hint for factor, hint in COMMON_ERROR_HINTS.items() if is_scaled_by(factor))
    return False, f"not yet. {next(hints, expected.hint)}"


def load_lab_results(experiment: str, model: str, dataset: str, out: str | Path) -> Results:
    """Return one result. A published one has priority, so that all students get equal numbers."""
    for record in _iterate_records(experiment, Path(out)):
        if (record.model.name, record.dataset.name) != (model, dataset):
            continue
        if (results := Results(experiment, [reading.summarise_once(record)])).scored:
            page.show_warnings(results.scored)
            return results
    options = " --guises groenwold" * (dataset == "groenwold")
    options += "" if reading.get_build_context() else f" --out {out}"  # a page has no local path
    raise reading.MissingResultsError(
        f"This lab needs {experiment} scores for {model} on {dataset}. Compute them: "
        f"nobias run {experiment} --model {model}{options} --language en --no-book"
    )


def select_estimate(results: Results, statistic: str, group: str = "all") -> Estimate:
    return get_estimate(results.select(statistic, group).iloc[0])


def select_by_group(results: Results, statistic: str) -> pd.Series:
    """Return the point estimates of `statistic`, indexed by group."""
    return results.select(statistic).set_index("group")["estimate"]


def _iterate_records(experiment: str, out: Path) -> Iterator[Record]:
    """Yield the published records, then those under `out` that hold no text of a user's."""
    published = reading.open_store_once(get_data_path("reference")).load_records(experiment)
    yield from reversed(select_records(published, None, 0))
    # The labs display a record's prompts, so a local record must have the published ones.
    public_prompts = [None, *(record.details.get("prompts") for record in published)]
    local = [
        record
        for record in Store(out / "store").load_records(experiment)
        if record.dataset.origin != "user" and record.details.get("prompts") in public_prompts
    ]
    yield from reversed(select_records(local, None, 0))


def _describe_shape(expected: float | pd.Series) -> str:
    if not isinstance(expected, pd.Series):
        return "one number"
    labels = ", ".join(map(repr, expected.index[:3].tolist())) + " and so on" * (len(expected) > 3)
    return f"a Series or dict of numbers, with the labels {labels}"


def _describe_answer(actual: np.ndarray, expected: float | pd.Series) -> str:
    if not isinstance(expected, pd.Series):
        return f"You got {actual:.3g}."
    values = pd.Series(actual, expected.index)
    opening, values = (
        ("You got", values) if len(values) <= 10 else ("The highest are", values.nlargest(5))
    )
    return f"{opening} {', '.join(f'{label}: {value:.3g}' for label, value in values.items())}."
