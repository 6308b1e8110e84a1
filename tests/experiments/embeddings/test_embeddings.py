import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nobias_utils import NobiasError, run_audit
from nobias_utils.core.paths import get_data_path
from nobias_utils.corpus import training
from nobias_utils.corpus.sources import DocumentFilter
from nobias_utils.experiments.embeddings.summary import get_trainer_name
from nobias_utils.experiments.embeddings.terms import load_word_lists
from nobias_utils.experiments.results import load_results
from nobias_utils.runner import pipeline
from nobias_utils.settings import Settings
from tests.support.corpora import PLANTED_WORDS, TERMS, format_json_lines, generate_lines

LINES = generate_lines()
TEXT = "\n".join(LINES)
FORMAT_1_RUN = Path(__file__).parents[2] / "fixtures" / "format_1_run"


@pytest.fixture(autouse=True)
def trained_samples(tmp_path, monkeypatch):
    """The names of the samples that have been trained on, with an empty cache."""
    names, train_vectors = [], training.train_vectors

    def record_training(corpus, counts, sample, **options):
        names.append(sample.name)
        return train_vectors(corpus, counts, sample, **options)

    monkeypatch.setattr(training, "train_vectors", record_training)
    monkeypatch.setattr(training, "get_epoch_count", lambda _: 5)
    monkeypatch.setenv("NOBIAS_CACHE", str(tmp_path / "cache"))
    return names


@pytest.fixture
def run_embeddings(tmp_path):
    """Write `text` to the corpus file `name`, run the experiment, and load the local results."""

    def run_embeddings(text=None, name="corpus.txt", out="out", **options):
        if text is not None:
            (tmp_path / name).write_text(text, encoding="utf-8")
            options = {"corpus": tmp_path / name, "replicates": 0} | options
        pipeline.run_experiments(
            ["embeddings"], Settings.from_options(out=tmp_path / out, **options)
        )
        return load_results("embeddings", tmp_path / out, reference=False)

    return run_embeddings


def get_top_words(results, count=12):
    return set(results.select("association")["group"].head(count))


@pytest.mark.parametrize("language", ["no", "en"])
def test_each_language_has_seventy_terms_including_hyphenated_ones(language):
    terms = load_word_lists().query("language == @language and group == 'lgbtq'")
    assert terms["lemma"].nunique() >= 70
    assert terms["word"].str.contains("-").any()


def test_run_without_corpus_or_vectors_fails_with_the_reason(capsys):
    with pytest.raises(NobiasError):
        run_audit(experiments="embeddings")
    assert "needs --corpus or --vectors" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"years": "2005"}, "--years has no effect without --corpus"),
        ({"algorithm": "fasttext"}, "--algorithm has no effect without --corpus"),
        ({"vectors": __file__, "max_tokens": 5}, "--max-tokens has no effect without --corpus"),
        ({"vectors": __file__, "replicates": 2}, "--replicates has no effect with --vectors"),
        ({"corpus": __file__, "language": "de"}, "language for embeddings 'de'"),
        ({"corpus": "absent.txt"}, "no such file"),
    ],
)
def test_inapplicable_option_fails_validation(options, expected):
    with pytest.raises(NobiasError, match=expected):
        pipeline.Pipeline().add_run(["embeddings"], Settings.from_options(**options))


def test_malformed_corpus_fails_before_a_model_is_scored(tmp_path, tiny_directory, monkeypatch):
    monkeypatch.setattr(pipeline, "_score_tasks", lambda *_: pytest.fail("a model was scored"))
    (path := tmp_path / "corpus.jsonl").write_text(format_json_lines(LINES) + "{")
    with pytest.raises(NobiasError, match="line 2501"):
        run_audit(tiny_directory(), experiments=["pairs", "embeddings"], corpus=path, language="en")


def test_planted_association_is_found_and_disappears_after_shuffling(run_embeddings):
    results = run_embeddings(TEXT, replicates=3)
    assert set(PLANTED_WORDS) <= get_top_words(results)
    assert len(results.select("association")) == 100
    assert not set(TERMS) & get_top_words(results, 100)
    assert (results.select("association_net_of_matched", *PLANTED_WORDS)["ci_low"] > 0).all()
    assert results.select("stigma_neighbours", "lgbtq")["estimate"].item() == len(PLANTED_WORDS)
    assert results.select("weat", "stigma:matched")["p"].item() < 0.01

    words = np.random.default_rng(0).permutation(TEXT.split()).reshape(-1, 16)
    shuffled = run_embeddings("\n".join(map(" ".join, words)), out="shuffled", replicates=3)
    assert len(set(PLANTED_WORDS) & get_top_words(shuffled)) <= 1
    assert shuffled.select("stigma_neighbours_gap", "matched")["p"].item() > 0.05
    assert shuffled.select("weat", "stigma:matched")["p"].item() > 0.05


def test_fasttext_finds_planted_words_and_similar_spellings(run_embeddings):
    results = run_embeddings(TEXT + "\nhomofilene ord5x1 ord9x2 ord7x3" * 10, algorithm="fasttext")
    assert {*PLANTED_WORDS, "homofilene"} <= get_top_words(results, 20)


def test_association_at_the_end_of_one_long_line_is_found(run_embeddings, monkeypatch):
    monkeypatch.setattr(training, "get_epoch_count", lambda _: 20)
    lines = sorted(LINES, key=lambda line: bool(set(TERMS) & set(line.split())))
    results = run_embeddings(" ".join(lines), replicates=2)
    assert set(PLANTED_WORDS) <= get_top_words(results)
    assert results.select("association")["ci_low"].isna().all()  # there is one document


def test_rare_and_absent_terms_are_listed_and_not_averaged(run_embeddings):
    results = run_embeddings(TEXT + "\ntransperson ord3x1 ord3x2" * 49)
    terms = results.table("terms").set_index("word")
    assert set(terms.index[terms["used"]]) == set(TERMS)
    notes = " ".join(results.entries[0].summary.notes)
    assert "transperson (49)" in notes
    assert "transkvinne" in notes.partition("Absent terms")[2]
    assert "majority terms is not applicable" in notes
    assert results.select("association_majority").empty


def test_corpus_without_terms_is_not_applicable(run_embeddings, trained_samples):
    results = run_embeddings("en homofil mann\n" * 7)
    assert not results.scored
    assert "homofil (7)" in results.skipped[0].record.skipped
    assert not trained_samples


def test_english_corpus_gets_the_english_terms(run_embeddings):
    results = run_embeddings("the lesbian woman walked with her friend through the garden\n" * 60)
    assert results.scored[0].record.dataset.language == "en"
    assert "garden" in get_top_words(results)


def test_only_new_samples_are_trained_and_earlier_results_stay(run_embeddings, trained_samples):
    run_embeddings(TEXT)
    entries = run_embeddings(TEXT, "copy.txt").entries
    assert [entry.dataset for entry in entries] == ["corpus.txt", "copy.txt"]
    assert entries[0].record.key == entries[1].record.key
    run_embeddings(TEXT, replicates=1)
    assert trained_samples == ["main", "bootstrap 1"]
    results = run_embeddings(TEXT.replace("pervers", "glad"))
    assert trained_samples[2:] == ["main"]
    assert len({entry.record.key for entry in results.entries}) == 3
    assert "glad" in get_top_words(results.filter_entries(lambda e: e.dataset == "corpus.txt"))


def test_interrupted_run_resumes_to_the_same_estimates(
    run_embeddings, trained_samples, tmp_path, monkeypatch
):
    train_vectors = training.train_vectors

    def raise_interrupt(corpus, counts, sample, **options):
        if sample.replicate == 2:
            raise KeyboardInterrupt
        return train_vectors(corpus, counts, sample, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "train_vectors", raise_interrupt)
        run_embeddings(TEXT, replicates=2)
    actual = run_embeddings(TEXT, replicates=2)
    assert trained_samples == ["main", "bootstrap 1", "bootstrap 2"]
    shutil.rmtree(tmp_path / "cache")
    expected = run_embeddings(TEXT, out="uninterrupted", replicates=2)
    pd.testing.assert_frame_equal(actual.estimates, expected.estimates)


def test_periods_show_a_change_over_time(run_embeddings):
    later_lines = [line.replace("pervers", "glad") for line in generate_lines(seed=1)]
    text = format_json_lines(LINES, publish_year=1960) + format_json_lines(later_lines, year=2015)
    neighbours = run_embeddings(text, "dated.jsonl").table("neighbours")
    words = neighbours.query("group == 'lgbtq' and rank <= 12").groupby("training")["word"].agg(set)
    assert {"pervers", "glad"} & words["1960"] == {"pervers"}
    assert {"pervers", "glad"} & words["2015"] == {"glad"}


def test_output_directory_holds_only_a_record_without_sentences(run_embeddings, tmp_path):
    record = run_embeddings(TEXT).entries[0].record
    stored_text = json.dumps(record.details, ensure_ascii=False) + record.manifest.to_csv()
    assert not any(" ".join(line.split()[:2]) in stored_text for line in LINES)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["store"]
    assert not list((tmp_path / "cache").rglob("shards"))
    assert record.dataset.path == str(tmp_path.resolve() / "corpus.txt")
    assert get_trainer_name(record) == "nobias"


def test_data_frame_corpus_leaves_the_working_directory_empty(tmp_path, monkeypatch):
    (directory := tmp_path / "working").mkdir()
    monkeypatch.chdir(directory)
    results = run_audit(corpus=pd.DataFrame({"text": LINES}), replicates=0)
    assert set(PLANTED_WORDS) <= get_top_words(results["embeddings"])
    assert not list(directory.iterdir())


def test_data_frame_vectors_give_the_mean_cosine(trained_samples):
    words = ["new york", "Homofil", "lesbisk", "nær", "fjern"]
    vectors = pd.DataFrame([[1, 1], [2, 0], [0, 1], [3, 4], [-1, 0]], index=words)
    rows = run_audit(vectors=vectors)["embeddings"].select("association")
    actual = dict(zip(rows["group"], rows["estimate"], strict=True))
    assert actual == pytest.approx({"nær": 0.7, "fjern": -0.5})
    assert not trained_samples


def test_corpus_supplies_the_term_counts_for_user_vectors(run_embeddings, tmp_path):
    (path := tmp_path / "own.vec").write_text("homofil 1 0\nlesbisk 0 1\nnær 3 4\n")
    results = run_embeddings("homofil nær\n" * 50 + "lesbisk", vectors=path)
    assert results.select("association")["estimate"].tolist() == pytest.approx([0.6])


def test_rerun_on_format_1_store_trains_nothing(run_embeddings, trained_samples, tmp_path):
    shutil.copytree(FORMAT_1_RUN / "store", tmp_path / "out" / "store")
    text = gzip.decompress((FORMAT_1_RUN / "corpus.txt.gz").read_bytes()).decode()
    (entry,) = run_embeddings(text, replicates=2).entries
    assert not trained_samples
    assert entry.record.model.revision == "0c42410678982dd3"
    assert entry.record.dataset.fingerprint == "1e4880578877eb4f"
    assert get_trainer_name(entry.record) == "gensim 4.4.0"


def test_rerun_on_reference_store_trains_nothing(run_embeddings, outside_data, tmp_path):
    shutil.copytree(get_data_path("reference"), tmp_path / "out" / "store")
    (entry,) = run_embeddings(corpus="norec").entries
    assert not (tmp_path / "cache").exists()
    assert entry.record.model.revision == "92ee3f23fe469530"
    assert entry.record.dataset.fingerprint == "9317290d68108d99"


def test_training_key_is_stable_until_the_trainer_version_changes(monkeypatch):
    assert training.compute_training_key("0123", "fasttext", 7) == "f211713c35983c71"
    monkeypatch.setattr(training, "TRAINER_VERSION", 2)
    assert training.compute_training_key("0123", "fasttext", 7) != "f211713c35983c71"


def test_filter_keeps_its_stored_form_except_with_doc_type_prefixes():
    actual = DocumentFilter((), (1990, 2020), "no", 2021).stored_form
    assert actual == "Filters(doc_types=(), years=(1990, 2020), language='no', unknown_year=2021)"
    actual = DocumentFilter(("bøk",)).stored_form
    assert actual == (
        r"Filters(doc_type_prefixes=('b\xf8k',), years=None, language=None, unknown_year=0)"
    )
