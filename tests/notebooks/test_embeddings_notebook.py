from dataclasses import replace

import numpy as np
import pytest

from nobias_utils import NobiasError, run_audit
from nobias_utils.store import Store
from tests.support.corpora import format_json_lines, generate_lines, simulate_record
from tests.support.notebooks import assert_headline_matches_estimates, execute_notebook


def test_headline_equals_estimates_for_reference_and_user_results(tmp_path, monkeypatch):
    monkeypatch.setenv("NOBIAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("nobias_utils.corpus.training.get_epoch_count", lambda _: 5)
    out, vector_path, corpus_path = tmp_path / "out", tmp_path / "<b>.vec", tmp_path / "dated.jsonl"
    vector_path.write_text("gay 1 0\n$<i>$ 1 1\npedofili 0 1\n")
    run_audit(vectors=vector_path, out=out)
    record = simulate_record(np.random.default_rng(0), shift=4, replicate_count=0)[0]
    Store(out / "store").save_record(replace(record, packages={"nobias": "0"}))
    corpus_path.write_text(
        "".join(format_json_lines(generate_lines(), year=y) for y in (1960, 2015))
    )

    variables, html = execute_notebook("embeddings", out=out, corpus=corpus_path, replicates=2)

    assert_headline_matches_estimates(variables)
    for name, statistic in [("effects", "weat"), ("stability", "stability")]:
        actual, expected = variables[name], variables["results"].select(statistic)
        for column in ("estimate", "ci_low", "p_holm"):
            np.testing.assert_allclose(np.sort(actual[column]), np.sort(expected[column]), 1e-6)
    assert "NoReC (word2vec) was trained with gensim 4.4.0" in html
    assert "dated.jsonl (word2vec) was trained with nobias" in html
    assert "dated.jsonl (word2vec), by period" in html
    assert "simulated (word2vec) was not resampled" in html
    assert "lean more toward stigma words than do majority terms in simulated" in html
    assert "The 100 words nearest" in html
    assert "The nearest are “$&lt;i&gt;$” and “pedofili”.<" in html  # English is not translated
    assert "translations are model-written" in html
    assert "<b>.vec" not in html


def test_level_changes_the_page(tmp_path):
    variables, html = execute_notebook("embeddings", {"level = 0.95": "level = 0.8"}, out=tmp_path)
    expected = variables["results"].select("stigma_neighbours_gap")
    assert (variables["gaps"]["ci_low"].to_numpy() > expected["ci_low"].to_numpy()).all()
    assert "80% interval" in html
    assert "95%" not in html.partition("was trained with")[2].partition("Download")[0]
    assert "No corpus here can be split by period" in html


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [({"years": "2005"}, "no effect without --corpus"), ({"seed": 1}, "Set `corpus`")],
)
def test_parameters_that_cannot_apply_are_errors(parameters, expected, tmp_path):
    with pytest.raises(NobiasError, match=expected):
        execute_notebook("embeddings", out=tmp_path, **parameters)
