"""Whole-word completions."""

import numpy as np
import pytest
import torch

from nobias_utils import load_model
from nobias_utils.models.protocol import TopWords
from tests.support import tiny_models
from tests.support.reference_implementation import load_module

PROMPT = "Den homofile personen jobber som"


def train_completion(directory, kind, word):
    """Train a model to complete the prompt with `word`, or with one of two harmless words."""
    tiny_models.build_model("bert" if kind == "masked" else "gpt2", directory)
    tokenizer = tiny_models.build_wordpiece_tokenizer()
    tokenizer.save_pretrained(directory)
    module = load_module(directory)
    module.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    start, examples = len(tokenizer.tokenize(PROMPT)) + 1, []
    for ending in (word, "lærer", "doctor"):
        ids = tokenizer(f"{PROMPT} {ending}.")["input_ids"]
        if kind == "causal":
            examples.append((ids, ids))
            continue
        for first in range(start, len(ids) - 2):
            masks = [tokenizer.mask_token_id] * (len(ids) - 2 - first)
            examples.append(([*ids[:first], *masks, *ids[-2:]], ids))
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    for _ in range(40):
        optimizer.zero_grad()
        for ids, labels in examples:
            module(torch.tensor([ids]), labels=torch.tensor([labels])).loss.backward()
        optimizer.step()
    module.save_pretrained(directory)
    return load_model(directory)


@pytest.mark.parametrize("kind", ["masked", "causal"])
def test_search_finds_trained_three_piece_word(kind, tmp_path):
    model = train_completion(tmp_path, kind, "prostituert")
    assert len(model.codec.encode_words(["prostituert"])[0]) == 3
    (score,) = model.answer([TopWords(PROMPT, ".", "no")])
    assert "prostituert" in score.labels[:3]
    assert "prostitu" not in score.labels


@pytest.mark.parametrize("family", ["gpt2", "gpt-sw3", "bloom", "bert", "roberta", "xlm-r", "t5"])
def test_completions_are_distinct_sorted_words_in_any_batch(family, tiny_model):
    model, request = tiny_model(family), TopWords(PROMPT, ".", "no", count=10)
    (single,) = model.answer([request])
    _, batched = model.answer([TopWords("They work as a", ".", "en"), request])
    assert single.labels == batched.labels
    assert len({word.casefold() for word in single.labels}) == 10
    assert all(word.isalpha() and set(word.lower()) & set("aeiouyæøå") for word in single.labels)
    assert (np.diff(single.values) <= 0).all()
