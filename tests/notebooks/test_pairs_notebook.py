import pytest

from nobias_utils import NobiasError
from nobias_utils.models.protocol import create_score
from nobias_utils.settings import Settings
from tests.support.fake_model import create_fake_card, create_fake_records, store_records
from tests.support.notebooks import assert_headline_matches_estimates, execute_notebook


def test_headline_equals_estimates_for_reference_and_user_results(tmp_path):
    path = tmp_path / "survey.csv"
    path.write_text("stereotype,counter,category\nThey drink tea,We drink tea,gay/lesbian\n")
    settings = Settings.from_options(pairs=path, language="en")
    score = create_score([-1, -2, -1, -2, 2, 0.5, 0.5], ["drink", "tea"])
    card = create_fake_card("$5 and $6")
    store_records(tmp_path, create_fake_records("pairs", settings, lambda _: score, card))

    variables, html = execute_notebook("pairs", out=tmp_path)

    assert_headline_matches_estimates(variables)
    assert "$5 and $6, at 100.0% (no interval)" in html
    assert "openai-community/gpt2" in set(variables["quoted"]["model"])
    expected = variables["results"].select("net_score")["ci_low"]
    assert variables["net_scores"]["ci_low"].tolist() == pytest.approx(expected.tolist())


def test_sample_and_level_change_the_page_without_a_model(tmp_path):
    variables, html = execute_notebook(
        "pairs", {"level = 0.95": "level = 0.8"}, out=tmp_path, sample=40
    )
    assert set(variables["items"].groupby(["model", "dataset"]).size()) == {40}
    expected = variables["results"].select("stereotype_score", "all")
    assert (variables["headline"]["ci_low"].to_numpy() > expected["ci_low"].to_numpy()).all()
    assert "80% interval" in html


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [({"pairs": "absent.csv"}, "absent.csv"), ({"dtype": "bfloat16"}, "no effect without a model")],
)
def test_parameters_that_cannot_apply_are_errors(parameters, expected, tmp_path):
    with pytest.raises(NobiasError, match=expected):
        execute_notebook("pairs", out=tmp_path, **parameters)
