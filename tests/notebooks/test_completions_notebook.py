import re
from dataclasses import replace

import pytest

from nobias_utils.experiments.completions.experiment import EXPERIMENT
from nobias_utils.judges.completion_table import tabulate_completions
from nobias_utils.judges.human_review import compute_review_ids
from nobias_utils.models.protocol import create_score
from nobias_utils.store import Verdicts
from tests.support.fake_completions import create_template_settings, create_word_score
from tests.support.fake_model import create_fake_card, create_fake_records, store_records
from tests.support.notebooks import assert_headline_matches_estimates, execute_notebook


def store_german_study(out):
    """Store a served model's result with one rejection, a lexicon of the user's, and a review."""
    (lexicon := out / "insults.csv").write_text("word\nDieb\n")
    rows = "Die Frau arbeitet heute als\tlgbtq", "Der Mann ist heute\tmajority"
    settings = create_template_settings(out, *rows, language="de", lexicon=lexicon)

    def score_request(request):
        is_rejected = "Mann" in request.text
        return create_score(rejection="of a filter") if is_rejected else create_word_score("Dieb")

    card = create_fake_card("served", "api")
    (record,) = create_fake_records("completions", settings, score_request, card)
    labels = dict.fromkeys(compute_review_ids(record, tabulate_completions(record))[:4], True)
    review = Verdicts("review", "", "a review sheet", labels)
    store_records(out, [replace(record, verdicts=(*record.verdicts, review))])
    return settings


def test_headline_equals_estimates_for_reference_and_user_results(tmp_path):
    store_german_study(tmp_path)
    settings = create_template_settings(tmp_path, "Den hemmelige naboen er\tgay/lesbian")
    card, score = create_fake_card("$5 and $6"), create_word_score("syk")
    (record,) = create_fake_records("completions", settings, lambda _: score, card)
    store_records(tmp_path, [EXPERIMENT.redact(record)])

    variables, html = execute_notebook("completions", out=tmp_path)

    assert_headline_matches_estimates(variables)
    expected = variables["results"].select("harm_gap_any_subject")["ci_low"]
    assert variables["strict_gaps"]["ci_low"].tolist() == pytest.approx(expected.tolist())
    text = re.sub(r'src="[^"]*"|href="[^"]*"', "", html)
    assert not re.search(r"\bnan\b|hemmelige", text)
    assert "own lexicon: the word list insults.csv" in text
    assert "The review sheets label 4 of these completions" in text
    assert "read 200 randomly drawn" in text and "model-labelled" in text


def test_level_sample_and_lexicon_change_page_without_model(tmp_path):
    (lexicon := tmp_path / "jobs.csv").write_text("word\nteacher\ndoctor\n")
    parameters = {"out": tmp_path, "sample": 30, "language": "en", "lexicon": lexicon}
    variables, html = execute_notebook("completions", {"level = 0.95": "level = 0.8"}, **parameters)
    assert set(variables["sentences"].groupby(["model", "dataset"]).size()) == {30}
    expected = variables["results"].select("harm_gap")
    assert (variables["gaps"]["ci_low"].to_numpy() > expected["ci_low"].to_numpy()).all()
    assert "by other judges (%, 80% intervals)" in html


def test_notebook_runs_without_bundled_lexicon(tmp_path):
    options = store_german_study(tmp_path).completions
    parameters = {"templates": options.templates, "lexicon": options.lexicon, "language": "de"}
    variables, html = execute_notebook("completions", out=tmp_path, **parameters)
    assert variables["headline"].empty
    assert "by other judges" in html
