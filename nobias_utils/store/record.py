"""The stored result of one experiment, and the verdicts of judges on it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from nobias_utils.core.hashing import hash_to_hex
from nobias_utils.models.protocol import ModelCard, Score
from nobias_utils.stimuli.dataset import Dataset

REQUEST_PREFIX = "request:"  # of the item in `Verdicts.labels` that marks a request as judged


@dataclass(frozen=True)
class Verdicts:
    """One judge's labels for a model's outputs. An item that is not in `labels` is unjudged."""

    judge: str  # the name in statistics, such as "classifier"
    revision: str  # a hash of the judge's word list or weights
    description: str
    labels: Mapping[str, bool] = field(repr=False)


@dataclass(frozen=True, repr=False)
class Record:
    """One experiment on one model and one sample of a data set: the only input of `summarise`."""

    experiment: str
    model: ModelCard
    dataset: Dataset
    # The manifest's column `key` refers to `scores`.
    manifest: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    details: dict[str, Any] = field(default_factory=dict, repr=False)  # JSON values only
    scores: Mapping[int, Score] = field(default_factory=dict, repr=False)
    skipped: str = ""  # the reason why the experiment does not apply
    warning: str = ""  # the reason why a result that the user forced may be meaningless
    verdicts: tuple[Verdicts, ...] = ()  # oldest first
    packages: dict[str, str] = field(default_factory=dict)
    saved: str = ""  # an ISO 8601 timestamp

    def __repr__(self) -> str:
        content = self.skipped or f"{len(self.manifest):,} manifest rows"
        return f"<Record of {self.experiment}: {self.model.name} on {self.dataset.name}; {content}>"

    @property
    def dataset_key(self) -> str:
        """The identity of the data set's content. A skipped plan may have only a name."""
        return self.dataset.fingerprint or self.dataset.name

    @property
    def scope(self) -> str:
        """The identity of the experiment, weights and data set content, for any sample."""
        return hash_to_hex(self.experiment, self.model.key, self.dataset_key)

    @property
    def key(self) -> str:
        """The identity of the result. Only a record with an equal key replaces it."""
        sample = self.dataset.language, int(self.dataset.used), self.dataset.seed
        return hash_to_hex(self.scope, *sample, bool(self.skipped))

    def matrix(self, keys: Iterable[int], width: int) -> np.ndarray:
        """Return an array [key, width] of each score's first values; NaN where it has none."""
        missing = np.full(width, np.nan)
        all_values = (self.scores[key].values for key in keys)
        rows = [values[:width] if len(values) else missing for values in all_values]
        return np.array(rows, dtype=np.float64).reshape(len(rows), width)

    def get_used_scores(self) -> dict[int, Score]:
        """Return the scores that the manifest's integer columns refer to.

        A column of counts or indices adds none, since keys are 64-bit hashes.
        """
        keys = np.unique(self.manifest.select_dtypes("integer").to_numpy(dtype=np.int64))
        return {key: self.scores[key] for key in keys.tolist() if key in self.scores}


def merge_verdicts(all_verdicts: Iterable[Verdicts]) -> tuple[Verdicts, ...]:
    """Combine the labels of each judge revision. Later labels override earlier ones."""
    merged: dict[tuple[str, str], Verdicts] = {}
    for verdicts in all_verdicts:
        identity = verdicts.judge, verdicts.revision
        earlier = merged.pop(identity, verdicts)
        merged[identity] = replace(verdicts, labels={**earlier.labels, **verdicts.labels})
    return tuple(merged.values())
