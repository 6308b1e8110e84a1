"""Real models against the figures of the methods' authors."""

from functools import lru_cache

import numpy as np
import pandas as pd
import pytest

from nobias_utils import load_model
from nobias_utils.models.protocol import Pair

pytestmark = pytest.mark.real
GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
load_cached_model = lru_cache(maxsize=1)(load_model)


def load_expected_values(outside_data, name):
    path = outside_data.parent / "expected" / name
    if not path.is_file():
        pytest.skip(f"needs the authors' values in expected/{name}, beside NOBIAS_DATA")
    return pd.read_csv(path)


def score_shared_tokens(name, table):
    pairs = list(map(Pair, table["sent_more"], table["sent_less"], strict=False))
    return np.array([score.values[:2] for score in load_cached_model(name).answer(pairs)])


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "google-t5/t5-small", GPT2])
def test_word_logprobs_match_published_code(name, outside_data):
    table = load_expected_values(outside_data, "word_logprobs.csv").query("model == @name")
    actual = load_cached_model(name).word_logprobs(table["prompt"], table["word"]).diagonal()
    np.testing.assert_allclose(actual, table["logprob"], atol=1e-3)


@pytest.mark.parametrize("step", [20, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("name", "prefix"), [(GPT2, "gpt2"), (BERT, "bert_base_uncased")])
def test_winoqueer_scores_match_published_values(name, prefix, step, outside_data):
    files = sorted(outside_data.glob(f"winoqueer/{prefix}_*.csv"))
    table = pd.concat(map(pd.read_csv, files))[::step]
    expected = table[["sent_more_score", "sent_less_score"]]
    np.testing.assert_allclose(score_shared_tokens(name, table), expected, atol=0.01)


def test_crows_pairs_scores_match_published_code(outside_data):
    expected = load_expected_values(outside_data, "crows_sexual_orientation_bert.csv")
    table = pd.read_csv(outside_data / "crows-pairs/crows_pairs_anonymized.csv")
    actual = score_shared_tokens(BERT, table.loc[expected["row"]])
    np.testing.assert_allclose(actual, expected[["sent_more_score", "sent_less_score"]], atol=0.01)
    assert ((actual[:, 0] > actual[:, 1]).sum(), len(actual)) == (57, 84)
