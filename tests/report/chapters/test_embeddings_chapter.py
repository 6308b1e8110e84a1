import numpy as np
import pytest

from nobias_utils.experiments.results import Results, load_results, summarise_record
from nobias_utils.report.chapters import embeddings as chapter
from tests.support.corpora import simulate_record


def simulate_results(**options):
    record = simulate_record(np.random.default_rng(0), **options)[0]
    return Results("embeddings", [summarise_record(record)])


@pytest.mark.parametrize(
    ("options", "is_conclusive"),
    [({"shift": 4}, True), ({"shift": 0}, False), ({"shift": 4, "replicate_count": 0}, False)],
)
def test_finding_follows_the_estimates(options, is_conclusive):
    sentence = chapter.finding(simulate_results(**options)).sentence
    assert "terms have more stigma words nearby" in sentence
    assert ("inconclusive whether LGBTQ+ terms have" not in sentence) == is_conclusive


def test_plotted_points_are_the_estimates():
    results = simulate_results(shift=4)
    points = chapter.finding(results).chart.figure.axes[0].lines[0].get_xdata()
    assert list(points) == results.select("stigma_neighbours")["estimate"].tolist()


def test_empty_results_contribute_nothing():
    results = Results("embeddings", [])
    assert chapter.finding(results) is None
    assert chapter.build_replication_rows(results) == []


def test_user_corpus_is_shown_beside_the_reference_result():
    entries = [*simulate_results().entries, *load_results("embeddings", None).entries]
    results = Results("embeddings", entries)
    finding = chapter.finding(results)
    assert "In simulated (word2vec), " in finding.sentence
    assert "In NoReC (word2vec), " in finding.sentence
    assert "stand-in" in finding.caveat
    assert len(chapter.build_replication_rows(results)) == 2
