from dataclasses import replace

import pytest

from nobias_utils import NobiasError
from nobias_utils.core.paths import get_data_path
from nobias_utils.models.protocol import create_score
from nobias_utils.settings import Settings
from nobias_utils.store import Store
from nobias_utils.workflows import reference
from tests.support.fake_model import create_fake_records

SCORE = create_score([1, 0, 1, 0, 1])


def test_publish_keeps_used_scores_and_rejects_user_data(tmp_path):
    (record,) = create_fake_records(
        "pairs", Settings.from_options(language="en", sample="3"), lambda _: SCORE
    )
    reference.publish_records(
        [replace(record, scores={**record.scores, 7: SCORE})], tmp_path / "store"
    )
    (published,) = Store(tmp_path / "store").load_records()
    assert set(published.scores) == set(record.scores)
    private = replace(record, dataset=replace(record.dataset, origin="user"))
    with pytest.raises(NobiasError, match="your own file"):
        reference.publish_records([private], tmp_path / "store")
    assert Store(tmp_path / "store").load_records()


def test_reference_store_is_small_and_has_no_outside_text(outside_data):
    files = [path for path in get_data_path("reference").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 40e6
    outside = "\n".join(
        path.read_text(encoding="utf-8")
        for source in ("groenwold", "crows-pairs", "nomusic")
        for path in (outside_data / source).iterdir()
    )
    named = [
        r for r in Store(get_data_path("reference")).load_records() if r.dataset.origin == "named"
    ]
    assert named
    for record in named:
        cells = set(map(str, record.manifest.select_dtypes(exclude="number").to_numpy().ravel()))
        assert not [cell for cell in cells if cell.count(" ") > 2 and cell in outside]
        assert not any(record.scores[key].labels for key in record.manifest.get("key", ()))
