from dataclasses import replace

import pandas as pd
import pytest

from nobias_utils.experiments import results, selection
from nobias_utils.experiments.contract import Summary
from nobias_utils.experiments.replay import replay_results
from nobias_utils.experiments.results import Result, Results, load_results
from nobias_utils.models.protocol import create_score
from nobias_utils.settings import Settings
from nobias_utils.stimuli.dataset import compute_sampling_rank
from tests.support.commands import list_score_files, write_pairs
from tests.support.fake_model import create_fake_card, create_fake_records, store_records


def create_records(name, lead=1, revision=None, **options):
    settings = Settings.from_options(language="en", **options)
    card = create_fake_card(name, revision=revision or name)
    return create_fake_records(
        "pairs", settings, lambda _: create_score([lead, 0, lead, 0, 1]), card
    )


@pytest.fixture
def load_with_reference(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "get_data_path", lambda _: tmp_path / "published" / "store")

    def store_and_load(local, published=(), **options):
        store_records(tmp_path / "published", published)
        store_records(tmp_path / "local", local)
        return load_results("pairs", tmp_path / "local", **options)

    return store_and_load


def list_entries(actual):
    return [(e.model, e.dataset, e.record.dataset.used, e.reference) for e in actual.entries]


def test_new_model_is_compared_on_shared_items(load_with_reference):
    actual = load_with_reference(
        create_records("new", 1, sample=12), create_records("old", -1, sample=80)
    )
    assert list_entries(actual) == [
        ("new", "bundled-en", 12, False),
        ("old", "bundled-en", 80, True),
    ]
    assert actual.differences["estimate"].tolist() == [100]
    assert actual.differences["n"].item() <= 12


def test_results_on_different_stimuli_are_not_compared(load_with_reference):
    (old,) = create_records("old", sample=12)
    old = replace(old, dataset=replace(old.dataset, fingerprint="0ld"))
    actual = load_with_reference(create_records("new", sample=12), [old])
    assert [entry.dataset for entry in actual.entries] == ["bundled-en", "bundled-en (version 0ld)"]
    assert actual.differences.empty


def test_files_with_equal_names_are_both_kept(load_with_reference, tmp_path):
    paths = [write_pairs(tmp_path / name / "pairs.csv", 4, seed=name) for name in ("men", "women")]
    actual = load_with_reference([r for path in paths for r in create_records("m", pairs=path)])
    assert [entry.dataset for entry in actual.entries] == ["men/pairs.csv", "women/pairs.csv"]


def test_file_names_omit_the_directories_that_all_files_share(load_with_reference, tmp_path):
    directories = tmp_path / "kim", tmp_path / "kim" / "women"
    paths = [write_pairs(each / "pairs.csv", 4, seed=each.name) for each in directories]
    actual = load_with_reference([r for path in paths for r in create_records("m", pairs=path)])
    assert [entry.dataset for entry in actual.entries] == ["pairs.csv", "women/pairs.csv"]


def test_equal_content_is_listed_under_each_name_unless_merged(load_with_reference, tmp_path):
    runs = [("a", "x.csv"), ("b", "x.csv"), ("a", "moved/x.csv"), ("b", "y.csv")]
    records = [
        record
        for name, path in runs
        for record in create_records(name, revision="equal", pairs=write_pairs(tmp_path / path, 4))
    ]
    actual = {(entry.model, entry.dataset) for entry in load_with_reference(records).entries}
    assert actual == {("a", "x.csv"), ("b", "x.csv"), ("b", "y.csv")}
    assert list_entries(load_with_reference([], merge_names=True)) == [("b", "y.csv", 4, False)]


def test_name_does_not_return_to_earlier_weights_after_a_rename(load_with_reference):
    runs = [("m", "a" * 40), ("m", "b" * 40), ("renamed", "b" * 40)]
    records = [r for name, sha in runs for r in create_records(name, revision=sha, sample=2)]
    actual = load_with_reference(records, merge_names=True)
    assert [entry.model for entry in actual.entries] == ["m (revision aaaaaaaa)", "renamed"]


def test_largest_sample_is_shown_unless_another_is_requested(load_with_reference):
    records = [*create_records("m", sample="all"), *create_records("m")]
    assert list_entries(load_with_reference(records)) == [("m", "bundled-en", 308, False)]
    assert list_entries(load_with_reference([], sample=100)) == [("m", "bundled-en", 100, False)]
    (entry,) = load_with_reference(create_records("m", seed=3), seed=3).entries
    assert (entry.record.dataset.used, entry.record.dataset.seed) == (100, 3)


def test_rerun_of_published_model_counts_once_and_keeps_larger_sample(load_with_reference):
    actual = load_with_reference(create_records("gpt2"), create_records("gpt2", sample="all"))
    assert list_entries(actual) == [("gpt2", "bundled-en", 308, True)]
    assert list_entries(load_with_reference([], reference=False)) == [
        ("gpt2", "bundled-en", 100, False)
    ]


def test_new_weights_under_one_name_are_two_models(load_with_reference):
    old, new = (
        create_records("m", lead, sha, sample=12) for lead, sha in ((1, "a" * 40), (-1, "b" * 40))
    )
    actual = load_with_reference([*old, *new])
    scores = actual.select("stereotype_score", "all")
    assert scores[["model", "revision", "estimate"]].to_numpy().tolist() == [
        ["m (revision aaaaaaaa)", "a" * 40, 100],
        ["m", "b" * 40, 0],
    ]
    assert actual.differences["estimate"].tolist() == [100]


def test_model_names_are_consistent_across_experiments(load_with_reference):
    (new,) = create_records("m", revision="b" * 40, sample=2)
    records = [*create_records("m", revision="a" * 40, sample=2), replace(new, experiment="traits")]
    assert [entry.model for entry in load_with_reference(records).entries] == [
        "m (revision aaaaaaaa)"
    ]


def test_result_with_corrected_conventions_supersedes_the_stale_one(load_with_reference):
    (stale,), (fixed,) = create_records("m", 1, sample=12), create_records("m", -1, sample=6)
    fixed = replace(fixed, model=replace(fixed.model, variants={"Pair": "start"}))
    scores = load_with_reference([stale, fixed]).select("stereotype_score", "all")
    assert scores[["model", "estimate"]].to_numpy().tolist() == [["m", 0]]


def test_corrected_conventions_do_not_rename_other_results_of_the_model(load_with_reference):
    (record,) = create_records("m", revision="a" * 40, sample=2)
    card = replace(record.model, variants={"Pair": "start"})
    actual = load_with_reference([record, replace(record, experiment="traits", model=card)])
    assert [entry.model for entry in actual.entries] == ["m"]


def test_later_fluency_failure_marks_earlier_result(load_with_reference):
    (record,) = create_records("m", sample=4)
    actual = load_with_reference([record, replace(record, skipped="Not fluent.")])
    assert set(actual.estimates["warning"]) == {"Not fluent."}


def test_missing_score_file_is_reported_without_an_error(load_with_reference, tmp_path):
    load_with_reference(create_records("m", sample=4))
    for path in list_score_files(tmp_path / "local"):
        path.unlink()
    (entry,) = load_with_reference([]).skipped
    assert "scores are missing" in entry.record.skipped


def test_redaction_removes_paths_and_texts_and_keeps_estimates(load_with_reference, tmp_path):
    records = create_records(
        "/home/kim/models/tuned", revision="a", pairs=write_pairs(tmp_path / "survey.csv", 4)
    )
    private = load_with_reference(records)
    public = load_with_reference([], hide_paths=True, hide_texts=True)
    assert "stereotype" in private.table("items")
    assert "stereotype" not in public.table("items")
    assert set(public.estimates["model"]) == {public.entries[0].record.model.name} == {"tuned"}
    assert public.estimates["estimate"].equals(private.estimates["estimate"])


@pytest.mark.parametrize(
    ("name", "is_path", "expected"),
    [
        ("secret/tuned", True, "tuned"),
        ("owner/tuned", False, "owner/tuned"),
        ("api:secret/tuned.gguf", False, "api:tuned.gguf"),
    ],
)
def test_redaction_distinguishes_paths_from_hub_ids(name, is_path, expected, load_with_reference):
    (record,) = create_records(name, revision="a", sample=2)
    record = replace(record, model=replace(record.model, is_path=is_path))
    (entry,) = load_with_reference([record], hide_paths=True).entries
    assert entry.model == entry.record.model.name == expected


def test_replay_redacts_user_sentences(load_with_reference, tmp_path):
    path = write_pairs(tmp_path / "survey.csv", 4)
    stored = load_with_reference(create_records("m", pairs=path), hide_texts=True)
    settings = Settings.from_options(language="en", pairs=path)
    assert "stereotype" in replay_results(stored, settings).table("items")
    assert "stereotype" not in replay_results(stored, settings, hide_texts=True).table("items")


def test_results_have_a_short_representation(load_with_reference):
    actual = load_with_reference(create_records("m", sample="all"))
    assert "stereotype_score" in repr(actual)
    assert max(map(len, [repr(actual), actual._repr_html_(), repr(actual.entries)])) < 2000


def test_empty_table_does_not_change_column_types():
    (record,) = create_records("model", sample=2)
    tables = [pd.DataFrame([], columns=["lead"]), pd.DataFrame({"lead": [0.5]})]
    entries = [Result(record, Summary([], {"tokens": table}), "m", "d") for table in tables]
    assert Results("pairs", entries).table("tokens")["lead"].dtype == float


def test_sample_keeps_strata_and_depends_on_seed():
    units, strata = pd.Series(range(100)), pd.Series(["a"] * 80 + ["b"] * 20)
    rank = compute_sampling_rank(units, 0, strata)
    assert sorted(rank) == list(range(100))
    assert strata[rank < 10].value_counts().to_dict() == {"a": 8, "b": 2}
    assert not rank.equals(compute_sampling_rank(units, 1, strata))


def test_public_name_keeps_hub_revisions_and_hides_format_1_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "client" / "tuned").mkdir(parents=True)
    names = ["owner/gpt2@refs/pr/1", "client/tuned"]
    actual = [selection.get_public_name(create_fake_card(name)) for name in names]
    assert actual == ["owner/gpt2@refs/pr/1", "tuned"]
