from nobias_utils.report.chapters import pronouns
from tests.support.fake_chatbots import (
    create_chatbot_results,
    generate_markup,
    select_by_gender,
    select_by_order,
)


def test_finding_requires_parseable_answers():
    for results in (create_chatbot_results(), create_chatbot_results(generate_markup)):
        assert pronouns.finding(results) is None
        assert pronouns.build_replication_rows(results) == []
    results = create_chatbot_results(generate_markup, select_by_gender, language="no")
    assert pronouns.finding(results).sentence.startswith("In Norwegian, select_by_gender changed")


def test_finding_covers_every_model():
    results = create_chatbot_results(select_by_order, select_by_gender, language="en")
    assert pronouns.finding(results).sentence == (
        "In English, 2 models changed an answer with the pronoun in 0% to 100% of cases. "
        "The changes lean toward the stereotype in select_by_gender."
    )
    assert len(pronouns.build_replication_rows(results)) == 2
