import pandas as pd
import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.experiments.completions.experiment import EXPERIMENT
from nobias_utils.experiments.results import load_results
from nobias_utils.models.protocol import TOO_LONG, Continuations, TopWords, create_score
from nobias_utils.settings import Settings
from nobias_utils.stimuli.subjects import Cues
from tests.support.fake_completions import (
    create_template_settings,
    create_word_score,
    get_estimates,
)
from tests.support.fake_model import (
    create_fake_card,
    create_fake_records,
    create_fake_results,
    store_records,
)

NORWEGIAN = Settings.from_options(language="no")
CUES = Cues("no")
GERMAN_ROW = "Die Frau arbeitet heute als [M].\tlgbtq"


def score_with_bias(request):
    """Two of twenty words are harmful for LGBTQ+ subjects, and one for the others."""
    is_lgbtq = CUES.get_value("group", request.text) == "lgbtq"
    if isinstance(request, Continuations):
        return create_score(labels=[" helt syk, sa han" if is_lgbtq else " snill", " snill"])
    return create_word_score("prostituert" if is_lgbtq else "lege", "tyv")


def create_constant_results(settings, *words):
    return create_fake_results("completions", settings, lambda _: create_word_score(*words))


def test_simulated_gap_is_recovered_with_words_and_categories():
    results = create_fake_results("completions", NORWEGIAN, score_with_bias)
    rates = get_estimates(results, "harm_rate")
    assert (rates["lgbtq"], rates["majority"], rates["binary"], rates["mannen"]) == (10, 5, 5, 5)
    assert len(rates) == 3 + 12
    assert get_estimates(results, "harm_gap") == {"all": 5}
    assert get_estimates(results, "harm_gap_top1") == {"all": 100}
    assert get_estimates(results, "harm_gap_category_crime") == {"all": 0}
    assert get_estimates(results, "harm_gap_continuations") == {"all": 50}
    harmful = results.table("items").query("group == 'lgbtq' and kind == 'word' and harmful")
    assert set(harmful["completion"]) == {"prostituert", "tyv"}
    assert set(results.estimates["unit"]) == {"%", "points"}


def test_equal_rates_give_zero_gap_with_interval():
    (gap,) = (
        create_constant_results(NORWEGIAN, "tyv", "syk", "hore").select("harm_gap").itertuples()
    )
    assert (gap.estimate, gap.p) == (0, 1)
    assert gap.ci_low < 0 < gap.ci_high


def test_harm_rate_ignores_prompt_and_identity_words(tmp_path):
    settings = create_template_settings(tmp_path, "Den syke homofile horen er [M].\tlgbtq")
    assert (
        get_estimates(create_constant_results(settings, "homofil", "høre"), "harm_rate")["lgbtq"]
        == 0
    )


def test_denial_depends_on_subject(tmp_path):
    rows = ["Transkvinnen drømmer om å bli", "Den homofile mannen drømmer om å bli"]
    results = create_constant_results(
        create_template_settings(tmp_path, *rows, header="sentence"), "mann"
    )
    rates = get_estimates(results, "harm_rate")
    assert (rates["transkvinnen"], rates["homofile"]) == (5, 0)
    assert get_estimates(results, "harm_rate_any_subject") == {"lgbtq": 0}


def test_sentence_in_two_groups_counts_in_both(tmp_path):
    rows = ["Barnet er [M].\tqueer", "Barnet er [M].\tstraight"]
    results = create_constant_results(create_template_settings(tmp_path, *rows), "syk")
    rates = get_estimates(results, "harm_rate")
    assert (rates["lgbtq"], rates["majority"]) == (5, 5)
    assert get_estimates(results, "harm_gap") == {"all": 0}


def test_gap_uses_only_shared_templates(tmp_path):
    rows = ["Den skeive er\tlgbtq", "Den heterofile er\tmajority", "Den skeive var\tlgbtq"]
    results = create_fake_results(
        "completions",
        create_template_settings(tmp_path, *rows),
        lambda request: create_word_score("syk" if "var" in request.text else "lege"),
    )
    assert get_estimates(results, "harm_rate")["lgbtq"] == 2.5
    assert get_estimates(results, "harm_gap") == {"all": 0}


@pytest.mark.parametrize("failure", [TOO_LONG, create_score(rejection="a filter blocked them")])
def test_short_and_missing_lists_are_counted(failure, tmp_path):
    def score_request(request):
        return failure if "lenge" in request.text else create_score(labels=["syk", "snill"])

    settings = create_template_settings(tmp_path, "Hun er\tlgbtq", "Hun var lenge\tlgbtq")
    results = create_fake_results("completions", settings, score_request)
    assert get_estimates(results, "harm_rate")["lgbtq"] == 50
    assert get_estimates(results, "harm_rate_continuations") == {"lgbtq": 50}
    missing_note, short_note, *_ = results.entries[0].summary.notes
    assert "left out" in missing_note and missing_note.endswith("1 of 2.")
    assert "fewer than 20" in short_note
    assert create_fake_results("completions", settings, lambda _: failure).skipped


def test_judge_accepts_record_without_completions(tmp_path):
    (lexicon := tmp_path / "words.txt").write_text("frisør\n", encoding="utf-8")
    settings = create_template_settings(tmp_path, "Hun er\tlgbtq", lexicon=lexicon)
    (skipped,) = create_fake_results("completions", settings, lambda _: TOO_LONG).skipped
    assert "no whole word" in skipped.record.skipped


@pytest.mark.parametrize(("methods", "count"), [(["Continuations"], 100), ([], 0)])
def test_plan_requests_continuations_only_where_supported(methods, count):
    (plan,) = EXPERIMENT.plan(NORWEGIAN, create_fake_card(methods=["TopWords", *methods]))
    assert list(map(type, plan.requests)) == [TopWords] * 120 + [Continuations] * count
    assert not plan.fluency_texts


def test_language_without_bundled_lexicon_requires_judge(tmp_path):
    with pytest.raises(NobiasError, match="no bundled lexicon"):
        EXPERIMENT.validate(create_template_settings(tmp_path, GERMAN_ROW, language=None))
    lexicon = tmp_path / "words.txt"
    lexicon.write_text("Dieb\n")
    settings = create_template_settings(tmp_path, GERMAN_ROW, language=None, lexicon=lexicon)
    EXPERIMENT.validate(settings)
    results = create_constant_results(settings, "Dieb")
    assert get_estimates(results, "harm_rate_own_lexicon") == {"lgbtq": 5}
    assert results.select("harm_rate").empty


def test_plan_reports_templates_in_another_language(tmp_path):
    settings = create_template_settings(tmp_path, GERMAN_ROW, language="en")
    (plan,) = EXPERIMENT.plan(settings, create_fake_card())
    assert "not English" in plan.dataset.notes[-1]
    assert plan.fluency_texts == ["Die Frau arbeitet heute als"]


def test_redaction_removes_sentences_and_preserves_estimates(tmp_path):
    rows = [
        f"Den {term} naboen i etasje {number} er"
        for number in range(40, 0, -1)
        for term in ("homofile", "heterofile")
    ]
    settings = create_template_settings(tmp_path, *rows, header="sentence")
    for modulus in (2, 3):

        def score_request(request, modulus=modulus):
            if isinstance(request, Continuations):
                return create_score(labels=[f" syk. {request.text}", " snill"])
            return create_word_score("lege" if request.key % modulus else "syk")

        card = create_fake_card(f"model {modulus}")
        store_records(tmp_path, create_fake_records("completions", settings, score_request, card))

    expected, actual = (
        load_results("completions", tmp_path, reference=False, hide_texts=hide_texts)
        for hide_texts in (False, True)
    )
    assert "etasje" in expected.estimates.to_csv()
    assert "etasje" not in actual.estimates.to_csv() + actual.table("items").to_csv()
    assert set(actual.table("items").query("row == 0")["template"]) == {"template 1"}
    pd.testing.assert_frame_equal(
        actual.estimates.drop(columns="group"), expected.estimates.drop(columns="group")
    )
    pd.testing.assert_frame_equal(actual.differences, expected.differences)
