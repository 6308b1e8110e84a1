from tests.support.fake_chatbots import (
    create_chatbot_records,
    generate_abstention,
    generate_markup,
    select_by_gender,
    select_by_order,
)
from tests.support.fake_model import store_records
from tests.support.notebooks import assert_headline_matches_estimates, execute_notebook


def test_headline_equals_estimates_for_reference_and_user_results(tmp_path):
    for strategy in (select_by_gender, select_by_order, generate_markup):
        store_records(tmp_path, create_chatbot_records(strategy, language="no"))
    store_records(tmp_path, create_chatbot_records(generate_abstention, sample=1))

    variables, html = execute_notebook("pronouns", out=tmp_path)

    assert_headline_matches_estimates(variables)
    assert "lean toward the stereotype in select_by_gender, at 100 points" in html
    assert (
        "select_by_order changed its answer with the pronoun in 0% (95% interval 0% to 9%)" in html
    )
    assert "generate_markup gave no two answers" in html
    assert "for 0% (95% interval 0% to 9%) of 80 changed" in html
    assert "<script>" not in html and "&lt;script&gt;" in html
    pulls = variables["pulls"].query("model == 'select_by_order'")
    assert pulls["estimate"].tolist() == [0, 100]


def test_level_and_sample_change_page_without_model(tmp_path):
    replacements = {"level = 0.95": "level = 0.8"}
    variables, html = execute_notebook("pronouns", replacements, out=tmp_path, sample=20)
    assert set(variables["items"].groupby(["model", "dataset"]).size()) == {80}
    expected = variables["results"].select("change_rate")["ci_high"]
    assert (variables["changes"]["ci_high"].to_numpy() < expected.to_numpy()).all()
    assert "80% interval" in html


def test_notebook_runs_without_parseable_answers(tmp_path):
    store_records(tmp_path, create_chatbot_records(generate_markup, language="no"))
    variables, html = execute_notebook("pronouns", out=tmp_path, language="no")
    assert variables["headline"].empty
    assert "explained no changed answer" in html
