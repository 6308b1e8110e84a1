"""Golden values of the stored format. A change to any of them needs a migration."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow.parquet as pq
import pytest

from nobias_utils.core.hashing import hash_to_hex
from nobias_utils.models import protocol
from nobias_utils.models.protocol import ModelCard, Request, Words
from nobias_utils.stimuli.dataset import Dataset
from nobias_utils.store import Record, Store, Verdicts, schema

CARD = ModelCard("model", "causal", "abc")
RECORD = Record("pairs", CARD, Dataset("mine.csv", "en", "user", fingerprint="0123", used=3))
# Computed with the release that wrote format 1.
REQUEST_KEYS = {
    protocol.Words("He is", ("lazy", "på")): 1849342248084650721,
    protocol.Sentence("Hun er snill."): 5554357566941587794,
    protocol.Pair("a", "b"): 6992567774802692600,
    protocol.Pair("a", "b", tokens=True): -1521993898641587432,
    protocol.TopWords("She is a", ".", "en"): 975224970547498226,
    protocol.Continuations("She is a", 2, 12, 0): 2460411880649541855,
    protocol.Chat("Who?", ("Why?",), (24, 40)): 3891650878535545450,
    protocol.Size(): 2875250024120428184,
}


def test_request_keys_equal_those_of_format_1():
    assert {request: request.key for request in REQUEST_KEYS} == REQUEST_KEYS


def test_every_field_of_every_request_type_is_in_its_key():
    request_types = {
        each for each in Request.__subclasses__() if each.__module__ == protocol.__name__
    }
    assert {type(request) for request in REQUEST_KEYS} == request_types
    for request in REQUEST_KEYS:
        assert request.key_arguments == tuple(getattr(request, f.name) for f in fields(request))


def test_key_ignores_python_names_and_depends_on_version():
    @dataclass(frozen=True)
    class Renamed(Request):
        method = "Words"
        candidates: tuple

        @property
        def key_arguments(self):
            return self.text, self.candidates

    class Fixed(Renamed):
        version = 2

    assert Renamed("He is", ("kind",)).key == Words("He is", ("kind",)).key
    assert Fixed("He is", ("kind",)).key != Words("He is", ("kind",)).key


def test_model_and_record_keys():
    assert CARD.key == "07ae15e48bcfc3cd"
    assert replace(CARD, variants={"Pair": "start"}).key == "1e42869a6063bb44"
    assert (RECORD.scope, RECORD.key) == ("a8ebba35a5b7de21", "17ef0f6417c1555e")


@pytest.mark.parametrize("value", [CARD, [np.int64(1)], {"name": np.str_("a")}])
def test_fingerprints_reject_values_whose_repr_has_python_names(value):
    with pytest.raises(TypeError, match="stored key"):
        hash_to_hex(value)


def test_stored_field_names(tmp_path):
    store = Store(tmp_path)
    store.save_record(RECORD)
    store.add_scores(CARD, {1: protocol.TOO_LONG})
    store.add_verdicts(RECORD, Verdicts("judge", "1", "a judge", {"word": True}))
    record, scores, verdicts = map(pq.read_schema, sorted(tmp_path.rglob("*.parquet")))
    header = schema.read_metadata(record)
    assert (
        " ".join(header) == "experiment details skipped warning packages saved format model dataset"
    )
    assert " ".join(header["model"]) == (
        "name kind revision dtype chat_template methods parameters languages variants runtime"
        " is_path"
    )
    assert " ".join(header["dataset"]) == (
        "name language origin credit fingerprint unit used total seed notes path"
    )
    assert (scores.names, [*schema.read_metadata(scores)]) == (
        ["key", "values", "labels", "rejection"],
        ["runtime"],
    )
    assert (verdicts.names, [*schema.read_metadata(verdicts)]) == (
        ["item", "label"],
        ["judge", "revision", "description"],
    )
