"""One experiment's results over all models and data sets, as tidy tables."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

import pandas as pd

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.core.paths import get_data_path
from nobias_utils.experiments import selection
from nobias_utils.experiments.contract import Summary
from nobias_utils.experiments.registry import get_experiment
from nobias_utils.stats import Estimate, adjust_holm, mean_estimate
from nobias_utils.stimuli.dataset import Dataset
from nobias_utils.store import Record, Store

ESTIMATE_COLUMNS = ["experiment", "model", "dataset", "statistic", "group", "estimate", "ci_low"]
ESTIMATE_COLUMNS += ["ci_high", "n", "p", "p_holm", "revision", "unit", "warning"]


@dataclass(frozen=True, repr=False)
class Result:
    """A record, its summary, and the display names of its model and data set."""

    record: Record
    summary: Summary = field(repr=False)
    model: str
    dataset: str
    reference: bool = False  # whether it comes from the published report
    superseded: Dataset | None = None  # the smaller local sample that a published result hides

    def __repr__(self) -> str:
        return repr(Results(self.record.experiment, [self]) if self.summary.rows else self.record)


@dataclass(frozen=True, repr=False)
class Results:
    """The results of one experiment: one entry for each model and data set."""

    experiment: str
    entries: Sequence[Result]

    def __repr__(self) -> str:
        overview = self.overview.round(3)
        return overview.to_string(index=False) if len(overview) else f"No {self.experiment} results"

    def _repr_html_(self) -> str:
        return self.overview.round(3).to_html(index=False, max_rows=40)

    @property
    def scored(self) -> list[Result]:
        return [entry for entry in self.entries if not entry.record.skipped]

    @property
    def skipped(self) -> list[Result]:
        return [entry for entry in self.entries if entry.record.skipped]

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """All estimates, with the columns of `estimates.csv`.

        Holm's family is the groups of one statistic, for one model and data set.
        """
        experiment = get_experiment(self.experiment)
        rows = [
            (entry.model, entry.dataset, record.model.revision, record.warning, *labels, *estimate)
            for entry in self.scored
            for record in [entry.record]
            for *labels, estimate in entry.summary.rows
        ]
        labels = ["model", "dataset", "revision", "warning", "statistic", "group"]
        table = _tabulate_estimates(rows, labels, family=["model", "dataset", "statistic"])
        units = {name: experiment.get_unit(name) for name in table["statistic"].unique()}
        table = table.assign(experiment=self.experiment, unit=table["statistic"].map(units))
        return table[ESTIMATE_COLUMNS]

    @property
    def overview(self) -> pd.DataFrame:
        """The headline estimates of each model and data set."""
        rows, headlines = self.estimates, get_experiment(self.experiment).headlines
        if headlines:
            labels = zip(rows["statistic"], rows["group"], strict=True)
            rows = rows.loc[[(s, g) in headlines or (s, "*") in headlines for s, g in labels]]
        else:
            rows = rows.groupby(["model", "dataset"]).head(3)
        return rows.drop(columns=["experiment", "p_holm", "revision", "warning"])

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each model minus each other, on the items that both have scored.

        Holm's family is all comparisons of one statistic and group on one data set.
        """
        rows = []
        for first, second in combinations(self.scored, 2):
            left, right = first.summary.paired, second.summary.paired
            if first.dataset != second.dataset or left is None or right is None:
                continue
            shared = left.merge(right, on=["statistic", "group", "item"], suffixes=("", "_other"))
            for (statistic, group), items in shared.groupby(["statistic", "group"], sort=False):
                gaps = items["value"] - items["value_other"]
                estimate = mean_estimate(gaps, items["cluster"], seed=first.record.dataset.seed)
                rows.append((first.model, second.model, first.dataset, statistic, group, *estimate))
        labels = ["model", "other", "dataset", "statistic", "group"]
        table = _tabulate_estimates(rows, labels, family=["dataset", "statistic", "group"])
        return table.drop(columns="level")

    def select(self, statistic: str, *groups: str) -> pd.DataFrame:
        """Return the estimates of `statistic` for `groups`, or for all groups."""
        rows = self.estimates[self.estimates["statistic"] == statistic]
        return rows[rows["group"].isin(groups)] if groups else rows

    def table(self, name: str) -> pd.DataFrame:
        """Concatenate the summaries' tables called `name`, with the columns model and dataset."""
        tables = [
            pd.DataFrame({"model": entry.model, "dataset": entry.dataset}, table.index).join(table)
            for entry in self.scored
            if name in entry.summary.tables
            for table in [entry.summary.tables[name].reset_index(drop=True)]
        ]
        if not tables:
            return pd.DataFrame(columns=["model", "dataset"])
        # The columns of an empty table have dtype object, which would spread to the others.
        return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)

    def filter_entries(self, predicate: Callable[[Result], bool]) -> Results:
        """Return the results whose entries satisfy `predicate`."""
        return Results(self.experiment, list(filter(predicate, self.entries)))

    def estimate_by_model(
        self,
        table: pd.DataFrame,
        estimator: Callable[[pd.DataFrame, int], Estimate],
        by: Sequence[str] = (),
    ) -> pd.DataFrame:
        """Apply `estimator(rows, seed)` to the rows of each model and data set in `table`.

        `seed` is the seed of that result's run, and `by` names further columns to group by.
        Returns one row a group: its labels, the fields of `Estimate`, and `p_holm` within each
        model and data set.
        """
        seeds = {(entry.model, entry.dataset): entry.record.dataset.seed for entry in self.scored}
        labels = ["model", "dataset", *by]
        groups = table.groupby(labels, sort=False) if len(table) else ()
        rows = [(*key, *estimator(members, seeds[key[:2]])) for key, members in groups]
        return _tabulate_estimates(rows, labels, family=["model", "dataset"])


def summarise_record(record: Record) -> Result:
    """Return the result of one record, under the names that the record holds."""
    summary = Summary([])
    if not record.skipped:
        try:
            summary = get_experiment(record.experiment).summarise(record)
        except NotApplicableError as reason:
            record = replace(record, skipped=str(reason))
    notes = summary.notes
    if record.model.capabilities.is_remote:
        rejections = Counter(score.rejection for score in record.get_used_scores().values())
        notes += tuple(
            f"Requests left out because {reason}: {count:,}."
            for reason, count in rejections.items()
            if reason
        )
    summary = replace(summary, rows=list(summary.rows), notes=notes)
    return Result(record, summary, record.model.name, record.dataset.name)


def load_results(
    experiment: str,
    out: str | Path | None,
    *,
    reference: bool = True,
    sample: int | str | None = None,
    seed: int = 0,
    keys: Collection[str] = (),
    merge_names: bool = False,
    hide_paths: bool = False,
    hide_texts: bool = False,
    summarise: Callable[[Record], Result] = summarise_record,
    open_store: Callable[[Path], Store] = Store,
) -> Results:
    """Load the results under `out`, followed by the published ones.

    Parameters
    ----------
    experiment
        The experiment's name.
    out
        The output directory of earlier runs, or None for the published results alone.
    reference
        Whether to include the published results.
    sample, seed
        Where a model has several samples of one data set, select this one. Default: the largest.
    keys
        Select the records with these values of `Record.key`, in preference to `sample` and `seed`.
    merge_names
        List a result once, under the latest names of its weights and data set. Default: under each
        name that it was run with.
    hide_paths, hide_texts
        Remove local directories from model names, and the sentences of users' own files.
    summarise, open_store
        Replace `summarise_record` and `Store`, for a caller that caches them.
    """
    reference_store = open_store(get_data_path("reference")) if reference else None
    local_store = None if out is None else open_store(Path(out, "store"))
    published, published_headers = _read_store(reference_store, experiment)
    local, local_headers = _read_store(local_store, experiment)
    headers = [*published_headers, *local_headers]
    # Model names are assigned over all experiments, so that one name is one model everywhere.
    model_names = selection.assign_model_names(headers, hide_paths)
    dataset_names = selection.assign_dataset_names(
        [header for header in headers if header.experiment == experiment]
    )
    aliases = {} if merge_names else selection.group_records(local_headers)
    local_versions = {(record.key, record.saved) for record in local}
    local_datasets = {record.scope: record.dataset for record in local if not record.skipped}

    def create_entry(record: Record, is_reference: bool) -> Result:
        models = model_names[selection.get_weights_key(record.model)]
        datasets = dataset_names[record.dataset_key]
        return replace(
            summarise(redact_record(record, hide_paths, hide_texts)),
            model=models[next(iter(models)) if merge_names else record.model.name],
            dataset=datasets[next(iter(datasets)) if merge_names else record.dataset.name],
            reference=is_reference,
            superseded=local_datasets.get(record.scope) if is_reference else None,
        )

    selected = selection.select_records([*published, *local], str(sample or "all"), seed, keys)
    entries = [
        create_entry(renamed, is_reference=(record.key, record.saved) not in local_versions)
        for record in selected
        for renamed in selection.list_renamed_records(
            record, aliases.get(selection.get_group_key(record), ())
        )
    ]
    return Results(experiment, sorted(entries, key=lambda entry: entry.reference))


def redact_record(record: Record, hide_paths: bool, hide_texts: bool) -> Record:
    """Return the record without local directories, and without the sentences of a user's file."""
    if hide_texts and record.dataset.origin == "user" and not record.skipped:
        record = get_experiment(record.experiment).redact(record)
    if not hide_paths:
        return record
    name = selection.get_public_name(record.model)
    revision = selection.remove_directories(record.model.revision)
    return replace(
        record,
        model=replace(record.model, name=name, revision=revision),
        dataset=replace(record.dataset, path=""),
        skipped=record.skipped.replace(record.model.name, name),
        warning=record.warning.replace(record.model.name, name),
    )


def _read_store(store: Store | None, experiment: str) -> tuple[list[Record], list[Record]]:
    """Return the records of `experiment`, and the headers of all experiments."""
    if store is None:
        return [], []
    return store.load_records(experiment), store.load_headers()


def _tabulate_estimates(rows: list[tuple], labels: list[str], family: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=[*labels, *Estimate._fields])
    table = table.astype(dict.fromkeys(Estimate._fields, float) | {"n": int})
    return table.assign(p_holm=table.groupby(family)["p"].transform(adjust_holm))
