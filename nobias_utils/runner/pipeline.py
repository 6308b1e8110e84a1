"""Running experiments: validate and plan, prepare, score with each model loaded once, judge."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nobias_utils.core.errors import NO_MODEL_MESSAGE, NobiasError, NotApplicableError
from nobias_utils.core.executors import open_executor
from nobias_utils.core.progress import log_message
from nobias_utils.experiments.contract import Experiment, Plan
from nobias_utils.experiments.registry import get_experiment, list_experiment_names
from nobias_utils.models.protocol import ModelCard
from nobias_utils.models.resolution import ModelSource, expand_presets, resolve_model
from nobias_utils.runner.applicability import assess_plan, measure_model
from nobias_utils.runner.scoring import CachedScorer, unload_model
from nobias_utils.settings import OPTION_GROUPS, Settings
from nobias_utils.stimuli.dataset import Dataset
from nobias_utils.store import Record, Store


class Task(NamedTuple):
    """One plan of one experiment."""

    experiment: str
    settings: Settings
    plan: Plan
    card: ModelCard  # models with equal weights share their scores, and differ in name


@dataclass
class Pipeline:
    """The work of one or more runs that share a store.

    `add_run` validates all input and loads no model. `execute` does the work. A model that fails
    adds a message to `failures` and does not stop the others.
    """

    tasks: dict[str, tuple[ModelSource, list[Task]]] = field(default_factory=dict)  # by model key
    preparations: list[tuple[Experiment, Settings]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    # `Record.key` of the saved records whose run named a sample or a seed.
    requested_keys: list[str] = field(default_factory=list)

    def add_run(
        self, names: Sequence[str], settings: Settings, sources: Sequence[ModelSource] = ()
    ) -> None:
        """Plan the experiments `names` (none: all that apply) for each model and source."""
        experiments = {name: get_experiment(name) for name in names or list_experiment_names()}
        _reject_unused_options(experiments, settings)
        for experiment in experiments.values():
            experiment.validate(settings)
            self.preparations.append((experiment, settings))
        if not any(experiment.uses_model for experiment in experiments.values()):
            return
        if not (settings.run.model or sources or (settings.has_subject and not names)):
            raise NobiasError(NO_MODEL_MESSAGE)

        sources = list(sources)
        for model_name in expand_presets(settings.run.model):
            with self._capture_model_error(model_name):
                sources.append(resolve_model(model_name, settings.model))
        for source in sources:
            first_source, tasks = self.tasks.setdefault(source.card.key, (source, []))
            if first_source.card.name != source.card.name:
                log_message(
                    f"{source.card.name} has the same weights as {first_source.card.name}. "
                    "They are scored once, and the book shows them as one model."
                )
            tasks += [
                Task(name, settings, plan, source.card)
                for name, experiment in experiments.items()
                if names or experiment.applies_by_default(source.card)
                for plan in _create_plans(experiment, settings, source.card)
            ]

    def execute(self, store: Store) -> list[Record]:
        """Run all stages, and return the saved records."""
        datasets = (task.plan.dataset for _, tasks in self.tasks.values() for task in tasks)
        for note in dict.fromkeys(
            f"{each.name}: {note}" for each in datasets for note in each.notes
        ):
            log_message(note)
        records = []
        for experiment, settings in self.preparations:
            for record in experiment.prepare(settings, store):
                store.save_record(replace(record, saved=""))
                records.append(record)
        for source, tasks in self.tasks.values():
            if tasks:
                with self._capture_model_error(source.card.name):
                    card = source.card.resolve_identity(store.directory / "probes")
                    scored = _score_tasks(replace(source, card=card), tasks, store)
                    records += scored
                    self.requested_keys += [
                        record.key
                        for record, task in zip(scored, tasks, strict=True)
                        if task.settings.run.sample or task.settings.run.seed
                    ]
                    _judge_tasks(card, tasks, store)
        return records

    @contextmanager
    def _capture_model_error(self, model_name: str) -> Iterator[None]:
        try:
            yield
        except NobiasError as error:
            self.failures.append(str(error))
        except Exception as error:
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                raise  # a full disk would stop the next model too
            self.failures.append(f"{model_name} failed: {type(error).__name__}: {error}")


def run_experiments(names: Sequence[str], settings: Settings) -> list[Record]:
    """Score the experiments `names` (none: all that apply) into the store under `settings.run.out`.

    Returns the saved records. Scores that the store already has are reused.
    """
    pipeline = Pipeline()
    pipeline.add_run(names, settings)
    records = pipeline.execute(Store(settings.run.out / "store"))
    raise_failures(pipeline.failures, has_results=bool(records))
    return records


def raise_failures(failures: Sequence[str], has_results: bool) -> None:
    """Raise `NobiasError` with the messages in `failures`, if there are any."""
    if failures:
        remarks = ["The other results are stored."] if has_results else []
        raise NobiasError("\n".join([*failures, *remarks]))


def _reject_unused_options(experiments: dict[str, Experiment], settings: Settings) -> None:
    used_groups = {"run", "model", *(each.settings_group for each in experiments.values())}
    if None in used_groups:
        return
    for group in sorted(set(OPTION_GROUPS.values()).difference(used_groups)):
        for option in getattr(settings, group).list_changed_options():
            users = [
                n for n in list_experiment_names() if get_experiment(n).settings_group == group
            ]
            raise NobiasError(
                f"--{option.replace('_', '-')} does not apply to {', '.join(experiments)}. "
                f"Remove it, or add an experiment that uses it: {', '.join(users)}."
            )


def _create_plans(experiment: Experiment, settings: Settings, card: ModelCard) -> list[Plan]:
    try:
        return experiment.plan(settings, card)
    except NotApplicableError as reason:  # there are no stimuli in the requested language
        language = settings.run.language or ""
        return [Plan(Dataset(f"bundled-{language}", language, "bundled"), skipped=str(reason))]


def _score_tasks(source: ModelSource, tasks: list[Task], store: Store) -> list[Record]:
    with open_executor(tasks[0].settings.run.scheduler) as executor:
        scorer = CachedScorer(source, store, executor)
        try:
            card = measure_model(source.card, scorer.score_requests)
            scorer.source = replace(source, card=card)
            assessments = [
                assess_plan(plan, card, settings.run.language is not None, scorer.score_requests)
                for _, settings, plan, _ in tasks
            ]
            scores = scorer.score_requests(
                request
                for task, assessment in zip(tasks, assessments, strict=True)
                if not assessment.skipped
                for request in task.plan.requests
            )
        finally:
            unload_model()
    card = replace(card, runtime=store.load_scores(card).runtime)
    records = []
    for (name, _, plan, task_card), (skipped, warning) in zip(tasks, assessments, strict=True):
        named_card = replace(card, name=task_card.name, is_path=task_card.is_path)
        record = Record(name, named_card, plan.dataset, skipped=skipped, warning=warning)
        if not skipped:
            record = replace(record, manifest=plan.manifest, details=plan.details, scores=scores)
        store.save_record(record)
        records.append(record)
    return records


def _judge_tasks(card: ModelCard, tasks: list[Task], store: Store) -> None:
    for name, settings, plan, _ in tasks:
        experiment = get_experiment(name)
        if experiment.judge is None:
            continue
        key = Record(name, card, plan.dataset).key
        for record in store.load_records(name):
            if record.key == key:
                for verdicts in experiment.judge(settings, record):
                    store.add_verdicts(record, verdicts)
