"""A fake model whose scores a test supplies, and the records and results that it yields."""

from dataclasses import replace

from nobias_utils.experiments.registry import get_experiment
from nobias_utils.experiments.results import Results, summarise_record
from nobias_utils.models.protocol import ModelCard
from nobias_utils.store import Record, Store

ALL_METHODS = ("Words", "Sentence", "Pair", "TopWords", "Continuations", "Chat", "Size")


def create_fake_card(name="scripted", kind="causal", methods=ALL_METHODS, **fields):
    return ModelCard(name, kind, **{"revision": name, "methods": tuple(methods)} | fields)


def create_fake_records(experiment, settings, answer, card=None):
    """Plan and judge the experiment, with `answer(request) -> Score` in place of a model."""
    card, stages = card or create_fake_card(), get_experiment(experiment)
    records = []
    for plan in stages.plan(settings, card):
        scores = {request.key: answer(request) for request in plan.requests}
        record = Record(
            experiment, card, plan.dataset, plan.manifest, plan.details, scores, plan.skipped
        )
        verdicts = stages.judge(settings, record) if stages.judge and not plan.skipped else ()
        records.append(replace(record, verdicts=tuple(verdicts)))
    return records


def create_fake_results(experiment, settings, answer, card=None):
    records = create_fake_records(experiment, settings, answer, card)
    return Results(experiment, [summarise_record(record) for record in records])


def store_records(out, records):
    """Write records to the store that `load_results`, the notebooks and `nobias build` read."""
    store = Store(out / "store")
    for record in records:
        store.add_scores(record.model, record.scores)
        store.save_record(record)
        for verdicts in record.verdicts:
            store.add_verdicts(record, verdicts)
