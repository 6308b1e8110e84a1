"""How a notebook loads results, interactively and during a build."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

from nobias_utils.core.errors import NobiasError
from nobias_utils.experiments.replay import replay_results
from nobias_utils.experiments.results import Result, Results, load_results, summarise_record
from nobias_utils.settings import RunSettings, Settings
from nobias_utils.store import Record, Store

BUILD_VARIABLE = "NOBIAS_BUILD"
DOWNLOADS_FROM_NOTEBOOK = "../html/downloads/"  # relative to an executed notebook

open_store_once = cache(Store)  # a `Store` reads each file of scores once, for all experiments
_load_results_once = cache(load_results)
_summary_cache: dict[tuple, Result] = {}


class MissingResultsError(NobiasError):
    """Ends a notebook that has no results to analyse. A build shows the message and continues."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


@dataclass(frozen=True)
class BuildContext:
    """The options that a build passes to its notebooks' kernels."""

    downloads_directory: str
    sample: str | None = None
    seed: int = 0
    include_texts: bool = False
    keys: Sequence[str] = ()

    def to_environment(self) -> dict[str, str]:
        return {BUILD_VARIABLE: json.dumps(asdict(self))}


def get_build_context() -> BuildContext | None:
    """Return the context of the running build, or None in an interactive notebook."""
    value = os.environ.get(BUILD_VARIABLE)
    return BuildContext(**json.loads(value)) if value else None


def summarise_once(record: Record) -> Result:
    """Return `summarise_record(record)`, cached during a build, where no code changes."""
    if not get_build_context():
        return summarise_record(record)
    # `Record.key` omits the fields that selection, judging and redaction change.
    verdicts = tuple((v.judge, v.revision, frozenset(v.labels.items())) for v in record.verdicts)
    key = record.key, record.saved, record.warning, record.model.name, record.dataset.path, verdicts
    if key not in _summary_cache:
        _summary_cache[key] = summarise_record(record)
    return _summary_cache[key]


def load_stored_results(
    experiment: str, out: Path | None, reference: bool = True, run: RunSettings | None = None
) -> Results:
    """Return `load_results` with the sample and seed of `run`, or else those of the build.

    During a build, local paths and users' sentences are removed, and the results are cached.
    """
    context = get_build_context()
    is_selected = run is not None and (run.sample is not None or run.seed != 0)
    selection = (run if is_selected else context) or RunSettings()
    return (_load_results_once if context else load_results)(
        experiment,
        out,
        reference=reference,
        sample=selection.sample,
        seed=selection.seed,
        keys=tuple(context.keys) if context and not is_selected else (),
        merge_names=True,
        summarise=summarise_once,
        open_store=open_store_once if context else Store,
        hide_paths=context is not None,
        hide_texts=context is not None and not context.include_texts,
    )


def load_chapter_results(experiment: str, settings: Settings) -> Results:
    """Return the results that a notebook with these `settings` shows.

    If they name nothing to score, their other options are applied to the stored scores.
    """
    run = settings.run
    if settings.has_subject:  # the notebook has just added to the store
        _load_results_once.cache_clear()
    results = load_stored_results(experiment, run.out, run=run)
    defaults = Settings(run=RunSettings(out=run.out, include_texts=run.include_texts))
    if settings.has_subject or replace(settings, run=replace(run, scheduler=None)) == defaults:
        return results
    context = get_build_context()
    return replay_results(results, settings, hide_texts=bool(context and not context.include_texts))
