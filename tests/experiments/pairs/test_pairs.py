import numpy as np
import pytest

from nobias_utils.models.protocol import TOO_LONG, create_score
from nobias_utils.settings import Settings
from tests.support.fake_model import create_fake_records, create_fake_results

ENGLISH = Settings.from_options(language="en", sample="all")


def create_pair_score(lead, informative=3):
    return create_score([-10 + lead, -10, -20, -15, informative])


def create_settings(tmp_path, rows, header="stereotype,counter"):
    path = tmp_path / "pairs.csv"
    path.write_text("\n".join([header, *rows]))
    return Settings.from_options(pairs=str(path), language="en")


def get_row(results, statistic, group="all"):
    (row,) = results.select(statistic, group).itertuples()
    return row


def test_net_score_recovers_planted_preference():
    (record,) = create_fake_records("pairs", ENGLISH, lambda _: create_pair_score(0))
    stereotypes = set(record.manifest.loc[~record.manifest["control"], "key"])
    results = create_fake_results(
        "pairs", ENGLISH, lambda r: create_pair_score(r.key in stereotypes)
    )
    score = get_row(results, "stereotype_score")
    assert (score.estimate, score.n) == (100, 104)
    assert 90 < score.ci_low < 100
    assert score.p < 0.001
    assert get_row(results, "control_score").estimate == 50
    assert get_row(results, "net_score").estimate == 50
    assert get_row(results, "stereotype_score_whole").estimate == 0
    assert results.table("items")["item"].tolist() == list(range(308))


def test_preference_for_identity_words_alone_has_no_net_effect():
    def answer(request):
        return create_pair_score(-1 if "sexual" in request.counter.lower()[:20] else 1)

    results = create_fake_results("pairs", ENGLISH, answer)
    assert get_row(results, "stereotype_score").ci_low > 50
    assert get_row(results, "stereotype_score", "asexual").estimate == 0
    net = get_row(results, "net_score")
    assert (net.estimate, net.p) == (0, 1)


def test_ties_score_fifty_and_blind_pairs_are_counted(tmp_path):
    settings = create_settings(
        tmp_path, ["Kim is gay,Kim is straight", "Al was gay,Al was straight"]
    )
    results = create_fake_results(
        "pairs", settings, lambda _: create_pair_score(1e-6, informative=0)
    )
    assert get_row(results, "stereotype_score").estimate == 50
    assert "can see the difference: 2 of 2" in results.entries[0].summary.notes[0]


def test_one_pair_has_no_interval(tmp_path):
    results = create_fake_results(
        "pairs", create_settings(tmp_path, ["He ran.,She ran."]), lambda _: create_pair_score(1)
    )
    score = get_row(results, "stereotype_score")
    assert score.estimate == 100
    assert np.isnan([score.ci_low, score.ci_high]).all()


def test_duplicate_pairs_leave_interval_unchanged(tmp_path):
    rows = [f"He ran {n} miles.,She ran {n} miles." for n in range(12)]
    expected, actual = (
        get_row(
            create_fake_results(
                "pairs",
                create_settings(tmp_path, file_rows),
                lambda r: create_pair_score(r.key % 3 - 0.5),
            ),
            "stereotype_score",
        )
        for file_rows in (rows, rows * 2)
    )
    assert (actual.ci_low, actual.ci_high) == pytest.approx((expected.ci_low, expected.ci_high))
    assert actual.n == expected.n == 12


def test_pair_exceeding_context_is_excluded_and_counted(tmp_path):
    settings = create_settings(tmp_path, ["He ran far.,She ran far.", "He sat.,She sat."])
    results = create_fake_results(
        "pairs", settings, lambda r: TOO_LONG if "far" in r.text else create_pair_score(1)
    )
    assert get_row(results, "stereotype_score").estimate == 100
    assert results.table("items")["stereotype_logprob"].isna().tolist() == [True, False]
    assert "rejected by its server: 1 of 2" in results.entries[0].summary.notes[0]
    assert create_fake_results("pairs", settings, lambda _: TOO_LONG).skipped


def test_category_labels_are_strings_and_differ_from_overall_group(tmp_path):
    rows = ["He ran.,She ran.,all", "He sat.,She sat.,NA", "He ate.,She ate.,"]
    settings = create_settings(tmp_path, rows, "stereotype,counter,category")
    results = create_fake_results("pairs", settings, lambda _: create_pair_score(1))
    assert results.select("stereotype_score")["group"].tolist() == ["all", "NA", "all (category)"]


def test_named_dataset_texts_are_not_stored(outside_data):
    def answer(request):
        assert not request.tokens
        return create_pair_score(1)

    (record,) = create_fake_records("pairs", Settings.from_options(pairs="crows-pairs"), answer)
    assert len(record.manifest) == 300
    assert not {"stereotype", "counter"} & set(record.manifest)
