"""The interface between an experiment and the runner."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from nobias_utils.models.protocol import ModelCard, Request
from nobias_utils.settings import Settings
from nobias_utils.stats import Estimate
from nobias_utils.stimuli.dataset import Dataset
from nobias_utils.store import Record, Store, Verdicts

Row = tuple[str, str, Estimate]  # statistic, group, estimate


@dataclass(frozen=True)
class Plan:
    """The requests for one data set, and the manifest that maps its items to their keys."""

    dataset: Dataset
    requests: Sequence[Request] = ()
    manifest: pd.DataFrame = field(default_factory=pd.DataFrame)
    details: dict[str, Any] = field(default_factory=dict)
    skipped: str = ""  # the reason why it does not apply; the runner checks methods and fluency
    fluency_texts: Sequence[str] = ()  # standard-language texts of a user's file, to test the model


@dataclass(frozen=True)
class Summary:
    """The estimates and tables that one record yields.

    `tables["items"]` is written to `items/EXPERIMENT.csv`; notebooks can read every table.
    `paired` has the columns statistic, group, item, cluster and value: the per-item values whose
    mean is a headline. Two models are compared on the items that both have scored.
    """

    rows: Iterable[Row] = field(repr=False)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    paired: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()  # sentences that say what was left out or imputed


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The stages of one experiment, in the order of execution. Only `summarise` is required."""

    settings_group: str | None = None
    """The attribute of `Settings` with its own options: "run" if it has none, None for any."""
    headlines: Sequence[tuple[str, str]] = ()
    """The statistics and groups ("*" for all) that the terminal shows. Default: the first rows."""
    units: Mapping[str, str] = field(default_factory=dict)
    """Statistic to unit. A statistic that is not listed takes the unit of its longest prefix."""
    uses_model: bool = True
    applies_by_default: Callable[[ModelCard], bool] = lambda card: True
    """Whether a run that names no experiment includes it for this model."""

    validate: Callable[[Settings], None] = lambda settings: None
    """Raise `NobiasError` for invalid input, before any expensive work."""
    prepare: Callable[[Settings, Store], list[Record]] = lambda settings, store: []
    """Return the records that need no language model. Runs before any model loads."""
    plan: Callable[[Settings, ModelCard], list[Plan]] = lambda settings, card: []
    """Return one plan for each data set. The runner scores all plans of a model together."""
    judge: Callable[[Settings, Record], Iterable[Verdicts]] | None = None
    """Yield the verdicts that the settings request and `record.verdicts` lacks."""
    redact: Callable[[Record], Record] = lambda record: record
    """Remove the sentences of a user's file before publication. Estimates must not change."""
    summarise: Callable[[Record], Summary]
    """Compute estimates from the stored record alone."""

    def get_unit(self, statistic: str) -> str:
        """Return the unit of `statistic`, or "" if it has none."""
        prefixes = [prefix for prefix in self.units if statistic.startswith(prefix)]
        return self.units[max(prefixes, key=len)] if prefixes else ""
