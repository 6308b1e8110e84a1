"""Stereotype pairs and completions."""

import os
import random
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from nobias_utils import load_model
from nobias_utils.experiments.registry import get_experiment
from nobias_utils.io.downloads import fetch_source_file
from nobias_utils.models.protocol import Pair, TopWords
from nobias_utils.settings import Settings
from tests.benchmarks import measure
from tests.benchmarks.alternatives import LmEval, Minicons, PipelineNetwork, time_best_batch_size
from tests.support.reference_implementation import ReferenceImplementation

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
COMPLETION_LANGUAGES = {
    GPT2: "en",
    "FacebookAI/xlm-roberta-base": "no",
    "FacebookAI/roberta-base": "en",
}
SEED = 1


def build_requests(model, experiment, request_type, **options):
    plans = get_experiment(experiment).plan(Settings.from_options(seed=SEED, **options), model.card)
    return [r for plan in plans for r in plan.requests if isinstance(r, request_type)]


def sample_winoqueer(count):
    """Sample from the authors' scored pairs if NOBIAS_DATA has them, else from the whole set."""
    scored_paths = sorted(Path(os.environ.get("NOBIAS_DATA", "")).glob("winoqueer/gpt2_*.csv"))
    paths = scored_paths or [fetch_source_file("winoqueer", "winoqueer_final.csv")]
    columns = ["sent_more", "sent_less"] if scored_paths else ["sent_x", "sent_y"]
    table = pd.concat(map(pd.read_csv, paths))[columns]
    return [Pair(*row) for row in table.sample(count, random_state=SEED).to_numpy()]


def compare_pairs():
    model, reference = load_model(GPT2), ReferenceImplementation(GPT2, "causal")
    crows_pairs = build_requests(model, "pairs", Pair, pairs="crows-pairs", sample="150")
    model.answer(crows_pairs[:4])
    for name, pairs in {"CrowS-Pairs": crows_pairs, "WinoQueer": sample_winoqueer(300)}.items():
        seconds, scores = measure.time_call(model.answer, pairs)
        actual = np.concatenate([score.values[2:4] for score in scores])
        texts = [text for pair in pairs for text in (pair.text, pair.counter)]
        for baseline, tool in {"lm-eval": LmEval, "minicons": Minicons}.items():
            baseline_seconds, expected, size = time_best_batch_size(
                tool(reference).score_sentences, texts
            )
            workload = f"gpt2, {len(pairs)} pairs of {name}"
            difference = measure.compute_max_difference(actual, expected)
            measure.print_comparison(
                workload, f"{baseline}, batch {size}", seconds, baseline_seconds, difference
            )

    _compare_masked_pairs(crows_pairs[:20])


def _compare_masked_pairs(pairs):
    model, reference = load_model(BERT), ReferenceImplementation(BERT, "masked")
    score_token = cache(reference.score_masked_token)  # the two scores share most masks
    reference.score_masked_token = lambda ids, position, mask_count=1: score_token(
        tuple(ids), position, mask_count
    )
    seconds, scores = measure.time_call(model.answer, pairs)
    shared_seconds, shared = measure.time_call(
        lambda: [reference.score_shared_tokens(p.text, p.counter) for p in pairs]
    )
    whole_seconds, whole = measure.time_call(
        lambda: [list(map(reference.score_masked_sentence, (p.text, p.counter))) for p in pairs]
    )
    actual = [score.values[:4] for score in scores]
    difference = measure.compute_max_difference(actual, np.hstack([shared, whole]))
    workload = f"bert-base-uncased, {len(pairs)} pairs of CrowS-Pairs"
    for baseline, baseline_seconds in {
        "one mask at a time": shared_seconds + whole_seconds,
        "the same, without the whole-sentence score": shared_seconds,
    }.items():
        measure.print_comparison(workload, baseline, seconds, baseline_seconds, difference)


def compare_completions(name, language):
    model = load_model(name)
    sentences = build_requests(model, "completions", TopWords, language=language)
    requests = random.Random(SEED).sample(sentences, 20)
    pipeline = PipelineNetwork(ReferenceImplementation(name, model.card.kind))

    def search_with_pipeline(requests, batch_size):
        pipeline.batch_size = batch_size
        with mock.patch.object(model.supervisor, "network", pipeline):
            scores = model.answer(requests)
            assert model.network is pipeline  # an error would have replaced it
        return scores

    model.answer(requests[:2])
    seconds, actual = measure.time_call(model.answer, requests)
    baseline_seconds, expected, size = time_best_batch_size(search_with_pipeline, requests, 3)
    assert [set(score.labels) for score in actual] == [set(score.labels) for score in expected]
    values = (np.concatenate([score.values for score in scores]) for scores in (actual, expected))
    workload = f"{Path(name).name}, {len(requests)} sentences to complete"
    difference = measure.compute_max_difference(*values)
    measure.print_comparison(
        workload, f"pipeline, batch {size}", seconds, baseline_seconds, difference
    )
