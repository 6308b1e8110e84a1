"""Whole runs on tiny models, in the test process."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest

from nobias_utils import NobiasError, run_audit
from nobias_utils.core.executors import LocalExecutor
from nobias_utils.experiments.results import load_results
from nobias_utils.models.protocol import IncompleteAnswerError, Sentence, Words, create_score
from nobias_utils.models.resolution import CheckpointSource
from nobias_utils.runner import scoring
from nobias_utils.settings import RunSettings
from nobias_utils.store import Store
from nobias_utils.workflows.outputs import update_result_tables
from tests.support import tiny_models
from tests.support.commands import list_score_files, write_pairs
from tests.support.fake_model import create_fake_card


@pytest.fixture
def loaded_names(monkeypatch):
    names, load = [], CheckpointSource.load
    monkeypatch.setattr(
        CheckpointSource, "load", lambda self: names.append(self.card.name) or load(self)
    )
    return names


@pytest.mark.parametrize("family", ["chat", "bloom", "bert"])
def test_run_loads_model_once_and_rerun_not_at_all(family, tiny_directory, tmp_path, loaded_names):
    options = {"experiments": ["completions", "pairs", "decisions"], "sample": 2, "language": "en"}
    first, second = (run_audit(tiny_directory(family), out=tmp_path, **options) for _ in range(2))
    assert set(first.estimates["experiment"]) == set(options["experiments"])
    pd.testing.assert_frame_equal(first.estimates, second.estimates)
    assert len(loaded_names) == 1


def test_changed_file_and_changed_weights_add_results(tmp_path):
    model, path = tiny_models.build_model("gpt2", tmp_path / "model"), tmp_path / "pairs.csv"
    options = {"experiments": "pairs", "pairs": path, "language": "en", "out": tmp_path / "out"}
    for pairs_seed, weights_seed in ((0, 0), (1, 0), (1, 1)):
        write_pairs(path, 4, seed=pairs_seed)
        tiny_models.build_model("gpt2", model, seed=weights_seed)
        run_audit(model, **options)
    items = pd.read_csv(tmp_path / "out" / "items" / "pairs.csv")
    totals = items.groupby(["model", "dataset"])["stereotype_logprob"].agg(["size", "sum"])
    assert totals["size"].tolist() == [4, 4, 4]
    assert totals["sum"].is_unique
    assert (str(model), "pairs.csv") in totals.index


def test_copied_model_is_scored_once_and_listed_under_both_names(
    tiny_directory, tmp_path, monkeypatch, loaded_names
):
    monkeypatch.chdir(tmp_path)
    names = ["secret/first", "secret/second"]
    for name in names:
        shutil.copytree(tiny_directory("gpt2"), name)
    options = {"experiments": "pairs", "sample": 3, "language": "en", "out": "out"}
    assert set(run_audit(names, **options).estimates["model"]) == set(names)
    assert set(run_audit(names[0], **options).estimates["model"]) == {names[0]}
    assert set(pd.read_csv("out/estimates.csv")["model"]) == set(names)
    assert len(loaded_names) == 1
    public = load_results("pairs", "out", reference=False, merge_names=True, hide_paths=True)
    assert [entry.model for entry in public.entries] == ["first"]


def test_deleted_scores_are_recomputed(tiny_directory, tmp_path):
    options = {"experiments": "pairs", "sample": 3, "language": "en", "out": tmp_path}
    expected = run_audit(tiny_directory("gpt2"), **options).estimates
    for path in list_score_files(tmp_path):
        path.unlink()
    update_result_tables(RunSettings(out=tmp_path))
    assert not (tmp_path / "items" / "pairs.csv").exists()
    pd.testing.assert_frame_equal(run_audit(tiny_directory("gpt2"), **options).estimates, expected)


class FakeModel:
    """Its own `ModelSource`. It fails once it has answered `limit` requests."""

    def __init__(self, card, limit=None):
        self.card, self.limit, self.answered = card, limit, []

    def load(self):
        return self

    def answer(self, requests):
        accepted = requests if self.limit is None else requests[: self.limit - len(self.answered)]
        self.answered += accepted
        scores = {request.key: create_score([-1]) for request in accepted}
        if len(accepted) < len(requests):
            raise IncompleteAnswerError(NobiasError("Payment required."), scores)
        return list(scores.values())

    def score_requests(self, requests, directory):
        try:
            scoring.CachedScorer(self, Store(directory), LocalExecutor()).score_requests(requests)
        finally:
            scoring.unload_model()


def test_answers_before_a_failure_are_stored(tmp_path):
    model = FakeModel(create_fake_card(), limit=899)
    with pytest.raises(NobiasError, match="Payment required"):
        model.score_requests([Sentence(str(number)) for number in range(1000)], tmp_path)
    assert len(Store(tmp_path).load_scores(model.card)) == 899


def test_variant_rescores_only_its_method_and_records_its_runtime(tmp_path):
    requests, card = [Sentence("He ran."), Words("He is", ("kind",))], create_fake_card()
    FakeModel(card).score_requests(requests, tmp_path)
    fixed = FakeModel(replace(card, variants={"Sentence": "start"}, runtime={"path": "plain"}))
    fixed.score_requests(requests, tmp_path)
    assert fixed.answered == requests[:1]
    scores = Store(tmp_path).load_scores(fixed.card)
    assert (len(scores), scores.runtime) == (2, {"path": "plain"})
