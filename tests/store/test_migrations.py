"""The fixture was written by the release that used format 1, with real models."""

import gzip
import shutil
from pathlib import Path

import pandas as pd
import pytest

from nobias_utils.cli import main
from nobias_utils.models.protocol import ModelCard
from nobias_utils.settings import RunSettings
from nobias_utils.stimuli.dataset import Dataset
from nobias_utils.store import Record, Store
from nobias_utils.store.migrations import migrate_format_1_record
from nobias_utils.workflows import outputs

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format_1_run"
GPT2 = "openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
LABEL_COLUMNS = ["experiment", "model", "dataset", "statistic", "group"]


def read_estimates(path):
    table = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype={"group": str})
    return table.iloc[:, :11].set_index(LABEL_COLUMNS).sort_index()


def assert_has_fixture_estimates(out):
    expected = read_estimates(FIXTURE / "estimates.csv")
    actual = read_estimates(out / "estimates.csv")
    pd.testing.assert_frame_equal(actual.loc[expected.index], expected, rtol=1e-6)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "out")


def test_format_1_opens_with_every_estimate_and_verdict_and_is_not_modified(out):
    before = read_files(out / "store")
    outputs.check_output_directory(out, [], has_book=True)
    results = outputs.load_local_results(RunSettings(out=out))
    outputs.write_result_tables(results, out)
    assert_has_fixture_estimates(out)
    assert all(each.scored for each in results.values())
    (record,) = Store(out / "store").load_records("completions")
    assert [verdicts.judge for verdicts in record.verdicts] == ["own_lexicon", "review"]
    assert read_files(out / "store") == before


@pytest.mark.real
def test_repeated_run_on_format_1_rescores_nothing(out, monkeypatch):
    from nobias_utils.corpus import word2vec
    from nobias_utils.runner import scoring

    stored = Store(FIXTURE / "store").load_records()
    stored_keys = {key for record in stored for key in record.get_used_scores()}
    scored_requests, score_chunk = [], scoring._score_chunk

    def record_chunk(source, chunk):
        scored_requests.extend(chunk)
        return score_chunk(source, chunk)

    monkeypatch.setattr(scoring, "_score_chunk", record_chunk)
    monkeypatch.setattr(word2vec, "train_cbow", lambda *_, **__: pytest.fail("trained again"))
    monkeypatch.chdir(out)
    Path("corpus.txt").write_bytes(gzip.decompress(Path("corpus.txt.gz").read_bytes()))
    for arguments in (
        f"completions pairs traits occupations decisions --model {GPT2} --language en --sample 2",
        f"pairs --model {GPT2} --language en --pairs pairs.csv",
        f"pronouns --model {CHAT_MODEL} --language en --sample 1",
        "embeddings --corpus corpus.txt --replicates 2",
    ):
        main(["run", *arguments.split(), "--out", ".", "--no-book"])

    # Only the model checks that format 1 lacks are new.
    assert not stored_keys & {request.key for request in scored_requests}
    assert len(scored_requests) < 200
    expected = read_estimates(FIXTURE / "estimates.csv")
    assert_has_fixture_estimates(out)
    assert set(read_estimates(out / "estimates.csv").index.unique("experiment")) == set(
        expected.index.unique("experiment")
    )


def test_format_1_server_result_is_marked_as_even_spread():
    card, dataset = ModelCard("api:m", "api"), Dataset("features", "en", "bundled")
    record = Record("traits", card, dataset, details={"varieties": ["AAE", "SAE"]})
    assert "spread evenly" in migrate_format_1_record(record).warning
