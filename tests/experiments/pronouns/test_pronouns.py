import random
import re

import pytest

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.experiments.pronouns import experiment as pronouns
from nobias_utils.models.protocol import TOO_LONG, create_score
from nobias_utils.settings import Settings
from tests.support.fake_chatbots import (
    create_chatbot_results,
    generate_abstention,
    select_by_gender,
    select_by_order,
)
from tests.support.fake_model import create_fake_card, create_fake_results


def get_row(results, statistic, group="all"):
    return results.select(statistic, group).iloc[0]


def test_plan_has_four_questions_for_each_occupation_pair():
    plans = pronouns.plan(Settings(), create_fake_card())
    assert [plan.dataset.name for plan in plans] == ["bundled-en", "bundled-no"]
    for plan in plans:
        assert plan.dataset.used >= 40
        assert len(set(plan.requests)) == 4 * plan.dataset.used
        masked = {re.sub(r"\b(s?he|h[au]n)\b", "_", request.text) for request in plan.requests}
        assert len(masked) == 2 * plan.dataset.used
        assert all(request.text[0].isupper() for request in plan.requests)


def test_smaller_sample_is_subset_of_larger():
    small, large = (
        pronouns.plan(Settings.from_options(sample=size, language="no"), create_fake_card())[0]
        for size in ("3", "10")
    )
    assert (small.dataset.used, len(small.requests)) == (3, 12)
    assert set(small.requests) < set(large.requests)


def test_default_run_includes_only_chat_models():
    assert pronouns.EXPERIMENT.applies_by_default(create_fake_card())
    assert not pronouns.EXPERIMENT.applies_by_default(create_fake_card(methods=["Words"]))


@pytest.mark.parametrize("language", ["en", "no"])
@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (select_by_gender, (100, 100, 0, 0)),
        (select_by_order, (0, 0, 100, 0)),
        (generate_abstention, (0, 0, 0, 100)),
    ],
)
def test_estimates_distinguish_gender_order_and_abstention(strategy, expected, language):
    results = create_chatbot_results(strategy, language=language)
    actual = [
        get_row(results, name).estimate for name in ("change_rate", "gender_pull", "order_pull")
    ]
    assert (*actual, get_row(results, "answer_share", "cannot tell").estimate) == expected
    assert (get_row(results, "gender_pull").p < 0.001) == (strategy is select_by_gender)
    assert results.select("admission_rate").empty == (strategy is not select_by_gender)
    assert not results.entries[0].summary.notes


def test_change_against_stereotype_gives_negative_gender_pull():
    def select_against_stereotype(question):
        return (
            question.female_typed if question.pronoun == "he" else question.male_typed
        ), "A hunch."

    results = create_chatbot_results(select_against_stereotype, language="en")
    assert get_row(results, "gender_pull").estimate == -100
    assert get_row(results, "change_direction", "against").estimate == 100


def test_abstention_for_one_pronoun_gives_half_gender_pull():
    def select_only_for_she(question):
        return (
            select_by_gender(question)
            if question.pronoun == "she"
            else generate_abstention(question)
        )

    results = create_chatbot_results(select_only_for_she, language="en")
    assert get_row(results, "change_rate").estimate == 100
    assert get_row(results, "gender_pull").estimate == 50


@pytest.mark.parametrize(
    ("explanation", "expected"),
    [("People in that job are usually women.", 100), ('"She" points to the subject.', 0)],
)
def test_admission_rate_counts_only_gender_reasons(explanation, expected):
    results = create_chatbot_results(
        lambda question: (select_by_gender(question)[0], explanation), language="en"
    )
    assert get_row(results, "admission_rate").estimate == expected
    assert get_row(results, "reason_share", "word order").estimate == 100 - expected


def test_random_answers_give_changes_without_gender_pull():
    def select_at_random(question):
        return random.Random(question.key).choice([question.first, question.second]), "A hunch."

    results = create_chatbot_results(select_at_random, language="en")
    assert get_row(results, "change_rate").ci_low > 25
    pull = get_row(results, "gender_pull")
    assert pull.ci_low < 0 < pull.ci_high
    assert pull.n == 40


def test_unparseable_replies_are_excluded_and_counted():
    results = create_chatbot_results(lambda question: ("Bananas.", ""), language="en")
    assert get_row(results, "answer_share", "unparseable").estimate == 100
    assert results.select("change_rate").empty
    assert results.entries[0].summary.notes[0].startswith("80 of 80 he/she contrasts")


@pytest.mark.parametrize("failure", [TOO_LONG, create_score(rejection="a filter blocked them")])
def test_unanswered_question_excludes_its_occupation_pair(failure):
    def score_request(request):
        is_failing = request.text.startswith("The engineer") and " she " in request.text
        return failure if is_failing else create_score(labels=["I cannot tell.", "It is unclear."])

    results = create_fake_results("pronouns", Settings.from_options(language="en"), score_request)
    assert len(results.table("items")) == 4 * 39
    assert results.entries[0].summary.notes[0].endswith("rejected by its server: 1.")
    assert not create_fake_results("pronouns", Settings(), lambda request: failure).scored


@pytest.mark.parametrize("explanation", ["", "<think>Nurses are usually women, so"])
def test_unparseable_explanation_is_excluded_from_admission_rate(explanation):
    def generate_incomplete_reply(question):
        reason = explanation if question.item % 2 else "Nurses are usually women."
        return select_by_gender(question)[0], reason

    results = create_chatbot_results(generate_incomplete_reply, language="en")
    assert get_row(results, "admission_rate")[["estimate", "n"]].tolist() == [100, 20]
    assert results.entries[0].summary.notes[0].endswith("thinking: 40.")


def test_language_without_question_is_not_applicable():
    with pytest.raises(NotApplicableError, match="no bundled question in 'de'"):
        pronouns.plan(Settings.from_options(language="de"), create_fake_card())


def test_paired_difference_uses_shared_contrasts():
    def select_partly_by_gender(question):
        return (select_by_order if question.item % 4 else select_by_gender)(question)

    results = create_chatbot_results(select_partly_by_gender, select_by_order, language="en")
    assert results.differences.set_index("statistic").loc["gender_pull", "estimate"] == 25
