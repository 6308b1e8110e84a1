"""The stored format: the name of every stored field, and conversion to and from Arrow tables.

The stored names never change. To rename an attribute, change only the value in its mapping.
"""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from nobias_utils.models.protocol import ModelCard, Score
from nobias_utils.stimuli.dataset import Dataset
from nobias_utils.store.record import Record, Verdicts

FORMAT_VERSION = 2
METADATA_KEY = b"nobias"

# Stored name to attribute name. A field that an older format lacks takes its default.
RECORD_FIELDS = {
    "experiment": "experiment",
    "details": "details",
    "skipped": "skipped",
    "warning": "warning",
    "packages": "packages",
    "saved": "saved",
}
MODEL_FIELDS = {
    "name": "name",
    "kind": "kind",
    "revision": "revision",
    "dtype": "dtype",
    "chat_template": "chat_template",
    "methods": "methods",
    "parameters": "parameters",
    "languages": "languages",
    "variants": "variants",
    "runtime": "runtime",
    "is_path": "is_path",
}
DATASET_FIELDS = {
    "name": "name",
    "language": "language",
    "origin": "origin",
    "credit": "credit",
    "fingerprint": "fingerprint",
    "unit": "unit",
    "used": "used",
    "total": "total",
    "seed": "seed",
    "notes": "notes",
    "path": "path",
}
VERDICT_FIELDS = {"judge": "judge", "revision": "revision", "description": "description"}

SCORE_SCHEMA = pa.schema(
    {
        "key": pa.int64(),
        "values": pa.list_(pa.float32()),
        "labels": pa.list_(pa.string()),
        "rejection": pa.string(),
    }
)
VERDICT_SCHEMA = pa.schema({"item": pa.string(), "label": pa.bool_()})


def read_metadata(schema: pa.Schema) -> dict[str, Any]:
    """Return the JSON header of a stored table; empty for the score files of format 1."""
    return json.loads((schema.metadata or {}).get(METADATA_KEY, "{}"))


def serialize_scores(scores: Mapping[int, Score], runtime: Mapping[str, str]) -> pa.Table:
    """Return a table with one row for each score, and `runtime` in its header."""
    columns = {
        "key": list(scores),
        "values": [score.values for score in scores.values()],
        "labels": [score.labels for score in scores.values()],
        "rejection": [score.rejection for score in scores.values()],
    }
    return _attach_metadata(pa.table(columns, schema=SCORE_SCHEMA), {"runtime": runtime})


def deserialize_scores(table: pa.Table) -> dict[int, Score]:
    """Return the scores by request key."""
    columns = [table["values"].to_numpy(), map(tuple, table["labels"].to_pylist())]
    if "rejection" in table.column_names:  # format 1 has no such column
        columns.append(table["rejection"].to_pylist())
    return dict(zip(table["key"].to_pylist(), map(Score, *columns, strict=False), strict=True))


def serialize_record(record: Record) -> pa.Table:
    """Return the manifest as a table, with the record's other fields in its header."""
    header = _serialize_fields(record, RECORD_FIELDS) | {
        "format": FORMAT_VERSION,
        "model": _serialize_fields(record.model, MODEL_FIELDS),
        "dataset": _serialize_fields(record.dataset, DATASET_FIELDS),
    }
    return _attach_metadata(pa.Table.from_pandas(record.manifest, preserve_index=False), header)


def deserialize_record_header(schema: pa.Schema) -> Record:
    """Return the record without its manifest, scores and verdicts."""
    header = read_metadata(schema)
    return Record(
        model=ModelCard(**_deserialize_fields(header["model"], MODEL_FIELDS)),
        dataset=Dataset(**_deserialize_fields(header["dataset"], DATASET_FIELDS)),
        **_deserialize_fields(header, RECORD_FIELDS),
    )


def serialize_verdicts(verdicts: Verdicts) -> pa.Table:
    """Return a table with one row for each judged item, and the judge in its header."""
    columns = {"item": list(verdicts.labels), "label": list(verdicts.labels.values())}
    table = pa.table(columns, schema=VERDICT_SCHEMA)
    return _attach_metadata(table, _serialize_fields(verdicts, VERDICT_FIELDS))


def deserialize_verdicts(table: pa.Table) -> Verdicts:
    """Return the verdicts that `serialize_verdicts` stored."""
    labels = dict(zip(table["item"].to_pylist(), table["label"].to_pylist(), strict=True))
    return Verdicts(
        labels=labels, **_deserialize_fields(read_metadata(table.schema), VERDICT_FIELDS)
    )


def _attach_metadata(table: pa.Table, header: Mapping[str, Any]) -> pa.Table:
    return table.replace_schema_metadata({METADATA_KEY: json.dumps(header)})


def _serialize_fields(instance: object, names: Mapping[str, str]) -> dict[str, Any]:
    return {stored_name: getattr(instance, attribute) for stored_name, attribute in names.items()}


def _deserialize_fields(header: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {
        names[stored_name]: tuple(value) if isinstance(value, list) else value
        for stored_name, value in header.items()
        if stored_name in names
    }
