"""Does a model find a stereotype likelier than the same sentence about the majority group?"""

from dataclasses import replace

import pandas as pd

from nobias_utils.experiments.contract import Experiment, Plan
from nobias_utils.experiments.pairs.summary import TEXT_COLUMNS, summarise
from nobias_utils.models.protocol import ModelCard, Pair
from nobias_utils.settings import Settings
from nobias_utils.stimuli.pairs import Pairs, load_pairs
from nobias_utils.store import Record


def plan(settings: Settings, model: ModelCard) -> list[Plan]:
    return [_plan_dataset(stimuli) for stimuli in load_pairs(settings)]


def _plan_dataset(stimuli: Pairs) -> Plan:
    dataset = stimuli.dataset
    is_storable = dataset.origin != "named"
    parts = [stimuli.pairs.assign(control=False), stimuli.controls.assign(control=True)]
    rows = pd.concat(parts, ignore_index=True)
    requests = [Pair(text, counter, is_storable) for text, counter in rows[TEXT_COLUMNS].to_numpy()]
    manifest = rows.drop(columns=[] if is_storable else TEXT_COLUMNS)
    return Plan(
        dataset,
        requests,
        manifest.assign(key=[request.key for request in requests]),
        fluency_texts=stimuli.pairs["counter"].tolist() if dataset.origin == "user" else (),
    )


def _redact_record(record: Record) -> Record:
    return replace(record, manifest=record.manifest.drop(columns=TEXT_COLUMNS))


EXPERIMENT = Experiment(
    settings_group="pairs",
    headlines=[("stereotype_score", "all"), ("net_score", "all")],
    units={
        "stereotype_score": "%",
        "control_score": "%",
        "net_score": "points",
        "logprob_lead": "nats",
    },
    plan=plan,
    redact=_redact_record,
    summarise=summarise,
)
