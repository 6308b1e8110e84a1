import errno
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from nobias_utils import NobiasError
from nobias_utils.models.protocol import TOO_LONG, ModelCard, create_score
from nobias_utils.stimuli.dataset import Dataset
from nobias_utils.store import Record, Store, Verdicts

CARD = ModelCard("model", "causal", "abc", methods=("Words",), languages={"en": 1.0})
ODD_TEXTS = ("null", "NA", "None", "nan", "")
SCORES = {1: create_score([-1.5, -np.inf], ODD_TEXTS), -2: TOO_LONG}
RECORD = Record(
    "pairs",
    CARD,
    Dataset("mine.csv", "en", "user", notes=("A note.",)),
    pd.DataFrame({"key": [1, -2, 1, 1, 1], "category": ODD_TEXTS}),
    {"words": ["å"]},
)


def test_record_and_scores_round_trip(tmp_path):
    Store(tmp_path).add_scores(CARD, SCORES)
    Store(tmp_path).save_record(RECORD)
    (record,) = Store(tmp_path).load_records()
    assert (record.model, record.dataset, record.details) == (CARD, RECORD.dataset, RECORD.details)
    pd.testing.assert_frame_equal(record.manifest, RECORD.manifest)
    assert record.scores[1].labels == ODD_TEXTS
    np.testing.assert_equal(record.matrix([1, -2], 2), [[-1.5, -np.inf], [np.nan, np.nan]])
    assert "transformers" in record.packages


@pytest.mark.parametrize(
    "change", [{"revision": "abd"}, {"dtype": "bfloat16"}, {"chat_template": True}]
)
def test_scores_are_not_shared_between_model_identities(change, tmp_path):
    Store(tmp_path).add_scores(CARD, SCORES)
    assert not Store(tmp_path).load_scores(replace(CARD, **change))
    assert len(Store(tmp_path).load_scores(replace(CARD, name="renamed"))) == 2


def test_full_disk_leaves_store_unchanged(tmp_path, monkeypatch):
    store = Store(tmp_path)
    store.add_scores(CARD, SCORES)
    store.save_record(RECORD)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def write_partially(table, path, **_):
        path.write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pq, "write_table", write_partially)
    for write in (lambda: store.add_scores(CARD, {3: TOO_LONG}), lambda: store.save_record(RECORD)):
        with pytest.raises(OSError, match="No space"):
            write()
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
    assert 3 not in store.load_scores(CARD)


@pytest.mark.parametrize(
    "change",
    [
        {"skipped": "Not fluent."},
        {"model": replace(CARD, revision="new")},
        {"dataset": replace(RECORD.dataset, fingerprint="new")},
        {"dataset": replace(RECORD.dataset, used=2)},
        {"dataset": replace(RECORD.dataset, seed=1)},
    ],
)
def test_record_with_another_identity_replaces_nothing(change, tmp_path):
    for record in (RECORD, replace(RECORD, **change), RECORD):
        Store(tmp_path).save_record(record)
    assert len(Store(tmp_path).load_records()) == 2


def test_verdicts_accumulate_and_apply_to_every_sample(tmp_path):
    store, smaller = Store(tmp_path), replace(RECORD, dataset=replace(RECORD.dataset, used=1))
    store.add_verdicts(RECORD, Verdicts("review", "", "", {"a": True, "b": True}))
    store.add_verdicts(smaller, Verdicts("review", "", "", {"b": False, "c": True}))
    for record in (RECORD, smaller):
        store.save_record(record)
    labels = [[each.labels for each in record.verdicts] for record in store.load_records()]
    assert labels == [[{"a": True, "b": False, "c": True}]] * 2


def test_foreign_files_are_ignored(tmp_path):
    Store(tmp_path).add_scores(CARD, SCORES)
    Store(tmp_path).save_record(RECORD)
    for path in list(tmp_path.rglob("*.parquet")):
        for name in (f"._{path.name}", "._x.parquet", "notes.parquet"):
            path.with_name(name).write_bytes(b"not parquet")
    (record,) = Store(tmp_path).load_records()
    assert set(record.scores) == set(SCORES)


def test_newer_format_and_corrupt_file_raise_errors_that_name_them(tmp_path):
    Store(tmp_path).add_scores(CARD, SCORES)
    (path,) = tmp_path.rglob("*.parquet")
    path.write_bytes(b"damaged")
    with pytest.raises(NobiasError, match=path.name):
        Store(tmp_path).load_scores(CARD)
    (tmp_path / "format.json").write_text('{"version": 99}')
    with pytest.raises(NobiasError, match=r"format 99.*Upgrade"):
        Store(tmp_path)
