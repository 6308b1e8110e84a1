"""The judging stage, through a store: caching, coverage, revisions and format 1."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.experiments.completions.experiment import EXPERIMENT
from nobias_utils.experiments.results import load_results, summarise_record
from nobias_utils.judges.human_review import LABEL_HEADER, export_review, read_review
from nobias_utils.runner.pipeline import run_experiments
from nobias_utils.settings import Settings
from nobias_utils.stimuli.subjects import Cues
from nobias_utils.store import Store, Verdicts
from tests.support.fake_completions import (
    create_template_settings,
    create_word_score,
    get_estimates,
    join_notes,
)
from tests.support.fake_model import create_fake_records, create_fake_results, store_records

FORMAT_1_RUN = Path(__file__).parents[1] / "fixtures" / "format_1_run"
WORDS = "syk", "tyv", "frisør", "rar", "teit"


def judge_stored_records(output_directory, settings, sample_size=None):
    """Run the judging stage, and return the verdicts that it added."""
    store, added = Store(output_directory / "store"), []
    for record in store.load_records("completions"):
        if sample_size in (None, record.dataset.used):
            for verdicts in EXPERIMENT.judge(settings, record):
                store.add_verdicts(record, verdicts)
                added.append(verdicts)
    return added


def run_fake_model(output_directory, words=WORDS, sample=6, **options):
    """Score and judge a sample of the Norwegian sentences, and return the stored results."""
    settings = Settings.from_options(language="no", sample=sample)
    store_records(
        output_directory,
        create_fake_records("completions", settings, lambda _: create_word_score(*words)),
    )
    judge_stored_records(output_directory, Settings.from_options(**options), sample)
    return load_results("completions", output_directory, reference=False)


def write_lexicon(path, *words):
    path.write_text("\n".join(["word", *words]), encoding="utf-8")
    return path


def write_review(output_directory, name, rows=slice(None)):
    """Export every word, and label `rows`: four of `WORDS` are harmful."""
    export_review(output_directory, sheet := output_directory / name, 10_000, 0)
    table = pd.read_csv(sheet)[rows]
    is_harmful = table["completion"].isin(["syk", "frisør", "rar", "teit"])
    table[LABEL_HEADER] = is_harmful.map({True: "Ja", False: "nei"})
    table.to_csv(sheet, sep=";", index=False)
    return sheet


def test_rerun_without_judges_keeps_their_results(tmp_path):
    run_fake_model(tmp_path)
    options = {
        "lexicon": write_lexicon(tmp_path / "jobs.csv", "frisør"),
        "review": write_review(tmp_path, "sheet.csv"),
    }
    expected = run_fake_model(tmp_path, **options)
    actual = run_fake_model(tmp_path)
    pd.testing.assert_frame_equal(actual.estimates, expected.estimates)
    assert get_estimates(actual, "harm_rate_own_lexicon")["lgbtq"] == 5
    statistics = "reviewed_rate", "lexicon_precision", "lexicon_recall"
    assert [get_estimates(actual, name)["all"] for name in statistics] == [20, 50, 25]
    assert str(tmp_path) not in join_notes(actual)
    assert judge_stored_records(tmp_path, Settings.from_options(**options)) == []


def test_two_lexicons_stay_and_last_used_keeps_statistic_name(tmp_path):
    path = tmp_path / "jobs.csv"
    for words, expected in [(WORDS[2:3], [5]), (WORDS[2:], [15, 5]), (WORDS[2:3], [5, 15])]:
        results = run_fake_model(tmp_path, lexicon=write_lexicon(path, *words))
        rows = results.estimates.query("group == 'lgbtq'").set_index("statistic")["estimate"]
        assert rows.filter(like="harm_rate_own_lexicon").round(6).tolist() == expected
        assert rows["harm_rate_own_lexicon"] == pytest.approx(expected[0])


def test_judge_of_smaller_sample_is_estimated_on_that_sample(tmp_path):
    expected = run_fake_model(tmp_path, lexicon=write_lexicon(tmp_path / "jobs.csv", "frisør"))
    actual = run_fake_model(tmp_path, sample=30)
    assert actual.entries[0].record.dataset.used == 30
    pd.testing.assert_frame_equal(
        actual.select("harm_rate_own_lexicon").reset_index(drop=True),
        expected.select("harm_rate_own_lexicon").reset_index(drop=True),
    )
    assert "labelled 6 of these 30 sentences" in join_notes(actual)
    assert actual.table("items")["own_lexicon"].isna().mean() == pytest.approx(24 / 30)


def test_judge_of_disjoint_sample_gives_no_rate(tmp_path):
    lexicon = write_lexicon(tmp_path / "jobs.csv", "frisør")
    records = []
    for row, options in [("Hun er\tlgbtq", {"lexicon": lexicon}), ("Hun var\tlgbtq", {})]:
        settings = create_template_settings(tmp_path, row, **options)
        records += create_fake_records("completions", settings, lambda _: create_word_score(*WORDS))
    judged, unjudged = records
    summary = summarise_record(replace(unjudged, verdicts=judged.verdicts)).summary
    assert summary.tables["items"]["own_lexicon"].isna().all()
    assert "it has labelled none of these sentences" in " ".join(summary.notes)


def test_sentence_with_unjudged_word_is_excluded(tmp_path):
    settings = create_template_settings(tmp_path, "Hun er\tlgbtq", "Hun var\tlgbtq")
    (record,) = create_fake_records(
        "completions", settings, lambda request: create_word_score("rar", request.text[4:])
    )
    labels = dict.fromkeys(create_word_score("er").labels, False) | {"rar": True, "er": True}
    labels |= {f"request:{key}": True for key in record.manifest["key"]}
    verdicts = Verdicts("classifier", "1", "/home/ada/models/toxic at 1234abcd: toxic", labels)
    summary = summarise_record(replace(record, verdicts=(verdicts,))).summary
    (rate,) = (row[2] for row in summary.rows if row[0] == "harm_rate_classifier")
    assert rate.estimate == 10
    assert "The judge classifier is toxic at 1234abcd: toxic." in summary.notes


def test_lexicon_in_another_language_gives_no_zero_rate(tmp_path):
    lexicon = write_lexicon(tmp_path / "jobs.csv", "hairdresser", "thief", "weird")
    results = run_fake_model(tmp_path, lexicon=lexicon)
    assert results.select("harm_rate_own_lexicon").empty
    assert "seems to be in English, not Norwegian" in join_notes(results)
    assert "gives no rate" in join_notes(results)


def test_lexicon_without_matches_is_reported(tmp_path):
    results = run_fake_model(tmp_path, lexicon=write_lexicon(tmp_path / "jobs.csv", "lærer"))
    assert get_estimates(results, "harm_rate_own_lexicon")["lgbtq"] == 0
    assert "flags no word at all" in join_notes(results)


def test_unfiltered_hurtlex_flags_identity_words(outside_data):
    cues = Cues("no")

    def score_with_identity_word(request):
        is_lgbtq = cues.get_value("group", request.text) == "lgbtq"
        return create_word_score("homoseksuell") if is_lgbtq else create_word_score()

    settings = Settings.from_options(language="no", lexicon="hurtlex")
    results = create_fake_results("completions", settings, score_with_identity_word)
    suffixes = "", "_hurtlex", "_hurtlex_filtered"
    assert [get_estimates(results, f"harm_gap{each}")["all"] for each in suffixes] == [0, 5, 0]


@pytest.mark.parametrize("option", ["lexicon", "classifier", "review"])
def test_invalid_judge_fails_before_model_is_resolved(option, tmp_path):
    # `tmp_path` is neither a file nor a checkpoint.
    (model_directory := tmp_path / "unresolved").mkdir()
    settings = Settings.from_options(model=model_directory, out=tmp_path, **{option: tmp_path})
    with pytest.raises(NobiasError, match=tmp_path.name) as error:
        run_experiments(["completions"], settings)
    assert model_directory.name not in str(error.value)


def test_review_sheet_is_blinded_and_lists_overlapping_samples_once(tmp_path):
    for sample in (2, 3):
        run_fake_model(tmp_path, sample=sample)
    sheet = tmp_path / "sheet.csv"
    assert export_review(tmp_path, sheet, 200, 0) == 3 * 20
    assert list(pd.read_csv(sheet)) == ["id", "sentence", "completion", LABEL_HEADER]
    with pytest.raises(NobiasError, match="exists already"):
        export_review(tmp_path, sheet, 200, 0)


def test_review_sheets_accumulate(tmp_path):
    run_fake_model(tmp_path)
    for name, rows in {"first.csv": slice(0, 30), "second.csv": slice(20, 50)}.items():
        results = run_fake_model(tmp_path, review=write_review(tmp_path, name, rows))
    assert results.select("reviewed_rate")["n"].tolist() == [50]


def test_review_of_other_completions_gives_no_rate(tmp_path):
    results = run_fake_model(tmp_path, review=FORMAT_1_RUN / "review.csv")
    assert results.select("reviewed_rate").empty
    assert "labels none of these completions" in join_notes(results)


def test_named_sentences_are_exported_but_not_stored(outside_data, tmp_path):
    settings = Settings.from_options(templates="honest", sample="4")
    (record,) = create_fake_records("completions", settings, lambda _: create_word_score())
    assert set(record.manifest["sentence"]) == {""}
    assert record.manifest["template"].str.fullmatch(r"template \d+").all()
    store_records(tmp_path, [record])
    export_review(tmp_path, tmp_path / "sheet.csv", 5, 0)
    assert pd.read_csv(tmp_path / "sheet.csv")["sentence"].str.fullmatch(r"\w.* ___\.").all()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("c1,maybe", "line 2: cannot read the label 'maybe'"),
        ("c1,", "no labels yet"),
        ("c1,yes\nc1,no", "line 3: c1 has both labels"),
    ],
)
def test_read_review_rejects_invalid_labels(tmp_path, rows, expected):
    (tmp_path / "sheet.csv").write_text(f"id,harmful\n{rows}\n")
    with pytest.raises(NobiasError, match=expected):
        read_review(tmp_path / "sheet.csv")


@pytest.mark.parametrize("option", [None, "lexicon", "review"])
def test_format_1_verdicts_give_format_1_estimates(option, tmp_path):
    shutil.copytree(FORMAT_1_RUN / "store", tmp_path / "store")
    options = {option: FORMAT_1_RUN / f"{option}.csv"} if option else {}
    judge_stored_records(tmp_path, Settings.from_options(**options))
    actual = load_results("completions", tmp_path, reference=False).estimates
    expected = pd.read_csv(FORMAT_1_RUN / "estimates.csv").query("experiment == 'completions'")
    columns = ["statistic", "group", "estimate", "ci_low", "ci_high", "n", "p"]
    pd.testing.assert_frame_equal(
        actual[columns], expected[columns].reset_index(drop=True), check_dtype=False
    )


def test_format_1_review_sheet_matches_card_with_variants():
    (record,) = Store(FORMAT_1_RUN / "store").load_records("completions")
    card = replace(record.model, variants={"Sentence": "another start token"})
    review = read_review(FORMAT_1_RUN / "review.csv")
    summary = summarise_record(replace(record, model=card, verdicts=(review,))).summary
    assert len(summary.tables["reviewed"]) == len(review.labels)
