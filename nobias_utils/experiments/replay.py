"""Results for other settings than a run's, from the scores that are already stored."""

from dataclasses import replace

from nobias_utils.core.errors import NobiasError
from nobias_utils.experiments.registry import get_experiment
from nobias_utils.experiments.results import Results, redact_record, summarise_record
from nobias_utils.settings import Settings
from nobias_utils.store.record import merge_verdicts


def replay_results(stored: Results, settings: Settings, hide_texts: bool = False) -> Results:
    """Plan the experiment with `settings` for each model in `stored`, and load no model.

    A model whose stored scores do not cover a plan is listed as skipped. Raises `NobiasError` if
    that leaves no result. `hide_texts` removes the sentences of users' own files.
    """
    experiment = get_experiment(stored.experiment)
    experiment.validate(settings)
    for option in settings.model.list_changed_options():
        raise NobiasError(
            f"{option} has no effect without a model. Set `model`, or reset {option}."
        )
    entries = []
    for model in dict.fromkeys(entry.model for entry in stored.scored):
        siblings = [other for other in stored.scored if other.model == model]
        # Scores from before a corrected convention have the same request keys.
        entry = max(reversed(siblings), key=lambda other: len(other.record.model.variants))
        siblings = [other for other in siblings if other.record.model.key == entry.record.model.key]
        languages = {other.record.dataset.language for other in siblings}
        scores = {key: score for other in siblings for key, score in other.record.scores.items()}
        for plan in experiment.plan(settings, entry.record.model):
            if plan.dataset.language not in languages:
                continue
            source = next(
                (e for e in siblings if e.record.dataset.fingerprint == plan.dataset.fingerprint),
                replace(
                    entry, dataset=plan.dataset.name, record=replace(entry.record, verdicts=())
                ),
            )
            missing_count = sum(request.key not in scores for request in plan.requests)
            reason = f"{missing_count:,} of its scores are not stored. Set `model` to compute them."
            record = replace(
                source.record,
                dataset=plan.dataset,
                manifest=plan.manifest,
                details=plan.details,
                scores=scores,
                skipped=plan.skipped or (reason if missing_count else ""),
            )
            if experiment.judge and not record.skipped:
                verdicts = [*record.verdicts, *experiment.judge(settings, record)]
                record = replace(record, verdicts=merge_verdicts(verdicts))
            result = summarise_record(
                redact_record(record, hide_paths=False, hide_texts=hide_texts)
            )
            entries.append(replace(source, record=result.record, summary=result.summary))
    results = Results(stored.experiment, entries)
    if not results.scored:
        option = "model" if experiment.uses_model else "corpus"
        raise NobiasError(
            f"No stored scores cover these parameters. Set `{option}` to compute them, or reset "
            "the parameters to see the stored results."
        )
    return results
