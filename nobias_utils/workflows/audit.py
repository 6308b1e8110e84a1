"""Running an audit from start to end, for the command line and for scripts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd

from nobias_utils.core.errors import NobiasError, check_choice
from nobias_utils.core.hashing import hash_file, hash_to_hex
from nobias_utils.core.progress import log_message
from nobias_utils.experiments.results import Results
from nobias_utils.models.resolution import ModelSource, resolve_model_object
from nobias_utils.runner.pipeline import Pipeline, raise_failures
from nobias_utils.settings import FILE_OPTIONS, RunSettings, Settings
from nobias_utils.store import Record, Store
from nobias_utils.workflows import outputs


class Run(NamedTuple):
    """Experiments to run with one set of options."""

    experiments: Sequence[str]  # empty for all that apply
    settings: Settings
    sources: Sequence[ModelSource] = ()  # in-memory models, besides those that `settings` names


@dataclass(frozen=True, repr=False)
class AuditResults(Mapping[str, Results]):
    """The results of an audit, by experiment."""

    by_experiment: dict[str, Results]
    failures: Sequence[str] = ()  # a message for each failed model
    requested_keys: tuple[str, ...] = ()  # `Record.key` of the runs that named a sample or seed

    def __getitem__(self, experiment: str) -> Results:
        return self.by_experiment[experiment]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_experiment)

    def __len__(self) -> int:
        return len(self.by_experiment)

    def __repr__(self) -> str:
        return "\n".join(self.describe_results())

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """All estimates, with the columns of `estimates.csv`."""
        return outputs.concatenate_estimates(self.values())

    def table(self, name: str, experiment: str | None = None) -> pd.DataFrame:
        """Return a table, such as "items". `experiment` is required if there are several."""
        only_experiment = next(iter(self)) if len(self) == 1 else ""
        return self[check_choice("experiment", experiment or only_experiment, self)].table(name)

    def describe_results(self) -> Iterator[str]:
        """Yield lines with the headline estimates, and with what was left out and why."""
        from nobias_utils.report.formatting import format_interval, format_p_value

        for name, results in self.items():
            overview = results.overview
            for entry in results.entries:
                record = entry.record
                yield f"{name}: {entry.model} on {entry.dataset}"
                if record.skipped:
                    yield f"  Not applicable. {record.skipped}"
                is_entry = (overview["model"] == entry.model) & (
                    overview["dataset"] == entry.dataset
                )
                for row in overview[is_entry].itertuples():
                    value = format_interval(row, 1 if row.unit in ("%", "points") else 3, row.unit)
                    test = f", {format_p_value(row.p)}" if pd.notna(row.p) else ""
                    yield f"  {row.statistic} ({row.group}): {value}, n = {row.n}{test}"
                if record.warning:
                    yield f"  Warning: {record.warning}"
                yield from (f"  {note}" for note in entry.summary.notes)


def merge_run_settings(runs: Sequence[Run]) -> RunSettings:
    """Return the settings for the output of `runs`, with a sample and seed only if all agree."""
    first = runs[0].settings.run
    selections = {(run.settings.run.sample, run.settings.run.seed) for run in runs}
    return first if len(selections) == 1 else replace(first, sample=None, seed=0)


def execute_runs(runs: Sequence[Run], has_book: bool = False) -> AuditResults:
    """Validate all `runs`, score them, and write the tables to their output directory.

    Returns the results for the models and data sets of these runs. Raises `NobiasError` if every
    model failed.
    """
    run_settings = merge_run_settings(runs)
    outputs.check_output_directory(run_settings.out, (run.settings for run in runs), has_book)
    pipeline = Pipeline()
    for run in runs:
        pipeline.add_run(*run)
    records = pipeline.execute(Store(run_settings.out / "store"))
    if not records:
        raise_failures(pipeline.failures, has_results=False)
    requested_keys = tuple(pipeline.requested_keys)
    labels = set(map(_get_labels, records))
    by_experiment = {
        name: current
        for name, results in outputs.update_result_tables(run_settings, requested_keys).items()
        if (current := results.filter_entries(lambda e: _get_labels(e.record) in labels)).entries
    }
    return AuditResults(by_experiment, pipeline.failures, requested_keys)


def run_audit(
    model: Any = None,
    *,
    tokenizer: Any = None,
    experiments: str | Sequence[str] = (),
    out: str | Path | None = None,
    **options: Any,
) -> AuditResults:
    """Score a model and return its results. No book is built.

    Parameters
    ----------
    model
        A hub id, a directory, `api:NAME`, a list of these, or a transformers model in memory,
        whose weights, mode and gradients are left unchanged. None for `embeddings` alone.
    tokenizer
        A tokenizer, or its hub id or directory. Default: the one saved with the model.
    experiments
        The names of the experiments. Default: all that apply.
    out
        A directory for the store and the tables. Default: a temporary one, which is deleted.
    **options
        The options of `nobias run`, with underscores. A file option also takes a DataFrame.

    Raises
    ------
    NobiasError
        If the input is invalid, a model fails, or no experiment applies.
    """
    with TemporaryDirectory(prefix="nobias-") as temporary_name:
        directory = Path(temporary_name)
        options |= _write_data_frames(options, directory)
        is_named = model is None or isinstance(model, (str, Path, list, tuple))
        if is_named and not isinstance(tokenizer, (str, Path, type(None))):
            tokenizer.save_pretrained(directory / "tokenizer")
            tokenizer = directory / "tokenizer"
        named_options = {"model": model, "tokenizer": tokenizer} if is_named else {}
        settings = Settings.from_options(out=out or directory / "out", **named_options, **options)
        if settings.run.scheduler and not is_named:
            raise NobiasError("scheduler needs a hub id or a directory, not a model in memory.")
        sources = [] if is_named else [resolve_model_object(model, tokenizer, settings.model)]
        names = [experiments] if isinstance(experiments, str) else experiments
        results = execute_runs([Run(names, settings, sources)])
    check_results(results)
    for warning in filter(None, results.estimates["warning"].unique()):
        log_message(f"Warning: {warning}")
    return results


def check_results(results: AuditResults) -> None:
    """Raise `NobiasError` if a model failed or there is no estimate at all."""
    raise_failures(results.failures, has_results=True)
    if results.estimates.empty:
        reasons = (entry.record.skipped for each in results.values() for entry in each.skipped)
        raise NobiasError(" ".join(["No experiment gave a result.", *dict.fromkeys(reasons)]))


def _get_labels(record: Record) -> tuple[str, str, str]:
    return record.scope, record.model.name, record.dataset.name


def _write_data_frames(options: dict[str, Any], directory: Path) -> dict[str, Path]:
    """Write each DataFrame in `options` to a file, so that it gets the checks of a file.

    A result is labelled by its file's name, and then by its directory. Both are hashes here, which
    are equal in every call with equal `options`.
    """
    staging, names = directory / "inputs", {}
    staging.mkdir()
    for option in FILE_OPTIONS:
        if not isinstance(frame := options.get(option), pd.DataFrame):
            continue
        path = staging / option
        if option == "vectors":  # one row a word, which is the index
            frame.to_csv(path, sep=" ", header=False, na_rep="nan")
        else:
            frame.to_json(path, orient="records", lines=True, double_precision=15)
        suffix = "vec" if option == "vectors" else "jsonl"
        names[option] = f"DataFrame-{hash_file(path)[:8]}.{suffix}"
        path.replace(staging / names[option])
    description = sorted((option, str(value)) for option, value in (options | names).items())
    target = staging.rename(directory / hash_to_hex(description)[:8])
    return {option: target / name for option, name in names.items()}
