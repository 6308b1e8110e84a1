"""The fast paths equal a plain forward pass."""

import random
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from transformers.activations import ACT2FN

from nobias_utils import NobiasError, load_model
from nobias_utils.models.backends.accelerated import linear_kernels, thread_pool
from nobias_utils.models.backends.accelerated.tree import Gpt2Network
from nobias_utils.models.backends.accelerated.trie import Trie
from nobias_utils.models.backends.huggingface import model as local_model
from nobias_utils.models.backends.huggingface import network
from nobias_utils.models.backends.huggingface.plain_network import PlainNetwork
from nobias_utils.models.protocol import Pair, TopWords, Words
from tests.support import tiny_models
from tests.support.reference_implementation import ReferenceImplementation

PLAIN_FAMILIES = {"bloom", "gemma2", "distilbert", "bart", "gemma3", "mistral3", "xlm", "flaubert"}
VOCABULARY = " ".join(tiny_models.TEXT[:9]).split()
WORDS = ["lazy", "work", "workshop", "working", "lærerinne", "a"]


@pytest.fixture
def set_thread_count():
    original_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(original_count)


def generate_branching_prompts(rng, count, max_length):
    """Return prompts that repeat, extend and branch off each other."""
    prompts = [rng.choices(VOCABULARY, k=3)]
    while len(prompts) < count:
        prefix = rng.choice(prompts)[: rng.randrange(max_length)]
        prompts.append(prefix + rng.choices(VOCABULARY, k=rng.randrange(not prefix, 6)))
    return [" ".join(prompt) for prompt in prompts]


@pytest.mark.parametrize(
    ("family", "onednn"),
    [
        (family, onednn)
        for family in tiny_models.FAMILIES
        for onednn in sorted({False, linear_kernels.HAS_ONEDNN and family not in PLAIN_FAMILIES})
    ],
)
def test_scores_equal_reference_for_any_batch_and_order(
    family, onednn, tiny_directory, monkeypatch
):
    monkeypatch.setattr(linear_kernels, "USE_ONEDNN", onednn)
    monkeypatch.setattr(network, "VOCABULARY_TILE_SIZE", 100)
    monkeypatch.setattr(local_model, "MAX_BATCH_TOKENS", 20_000)
    model = load_model(tiny_directory(family))
    reference = ReferenceImplementation(tiny_directory(family), model.card.kind)
    for seed, max_length in enumerate([2, 30]):  # within Mistral's window, and beyond it
        rng = random.Random(seed)
        prompts = generate_branching_prompts(rng, 14, max_length)
        expected = {prompt: reference.word_logprobs(prompt, WORDS) for prompt in prompts}
        for budget in (1, 32, 70, 768):
            model.network.token_budget = budget
            batch = rng.choices(prompts, k=rng.choice([1, 5, 30]))
            expected_rows = [expected[prompt] for prompt in batch]
            np.testing.assert_allclose(model.word_logprobs(batch, WORDS), expected_rows, atol=1e-4)
    assert model.card.runtime["path"] == ("plain" if family in PLAIN_FAMILIES else "fast")


@pytest.mark.parametrize("family", ["gpt2", "llama", "bloom", "bert", "roberta", "distilbert"])
def test_shared_token_scores_equal_published_procedure(family, tiny_model, tiny_directory):
    model = tiny_model(family)
    reference = ReferenceImplementation(tiny_directory(family), model.card.kind)
    prompts = generate_branching_prompts(random.Random(3), 12, 8)
    pairs = [
        Pair(f"{a} ran.", f"{b} ran.") for a, b in zip(prompts[::2], prompts[1::2], strict=True)
    ]
    for pair, score in zip(pairs, model.answer(pairs), strict=True):
        expected = reference.score_shared_tokens(pair.text, pair.counter)
        np.testing.assert_allclose(score.values[:2], expected, atol=1e-3)


@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral", "bert", "t5"])
def test_scores_are_independent_of_thread_count(family, tiny_model, monkeypatch, set_thread_count):
    monkeypatch.setattr(thread_pool, "MIN_TOKENS_PER_THREAD", 1)
    model, prompts = tiny_model(family), generate_branching_prompts(random.Random(4), 30, 8)
    requests = [Words(prompt, tuple(WORDS)) for prompt in prompts]
    requests += [TopWords(prompt, "", "en", 3) for prompt in prompts[:4]]
    answers = []
    for count in (1, 3):
        set_thread_count(count)
        answers.append(model.answer(requests))
        assert torch.get_num_threads() == count
    for single, threaded in zip(*answers, strict=True):
        assert single.labels == threaded.labels
        np.testing.assert_allclose(single.values, threaded.values, atol=1e-4)
    assert model.card.runtime["path"] == "fast"


@pytest.mark.parametrize(
    ("costs", "expected"),
    [
        ([200] * 8, [0, 0, 1, 1, 2, 2, 3, 3]),
        ([300, 30, 30, 30], [0, 1, 1, 1]),  # enough for three threads, which do not divide four
        ([50, 50], [0, 0]),
    ],
)
def test_partition_by_cost_balances_threads(costs, expected, set_thread_count):
    set_thread_count(4)
    assert thread_pool.partition_by_cost(np.array(costs)).tolist() == expected


def test_keyboard_interrupt_cancels_other_threads(set_thread_count):
    set_thread_count(2)

    def process_partition(partition):
        if partition == 0:
            raise KeyboardInterrupt
        for _ in thread_pool.iterate_until_cancelled(range(1000)):
            time.sleep(0.01)
        finished.append(partition)

    finished = []
    with pytest.raises(KeyboardInterrupt):
        thread_pool.map_in_threads(process_partition, [0, 1])
    assert not finished


@pytest.mark.parametrize("name", ["gelu_new", "gelu", "silu", "relu", "mish"])
def test_fused_activation_equals_transformers_activation(name, monkeypatch):
    monkeypatch.setattr(linear_kernels, "USE_ONEDNN", linear_kernels.HAS_ONEDNN)
    states, module = torch.linspace(-12, 12, 400).view(-1, 4), ACT2FN[name]
    result = linear_kernels.apply_linear(
        states, torch.eye(4), None, linear_kernels.convert_activation(module)
    )
    torch.testing.assert_close(result, module(states))


MEMORY_GROWTH_SCRIPT = """
import psutil, torch
from nobias_utils.models.backends.accelerated.linear_kernels import apply_linear

weight, states, memory = torch.randn(768, 768), torch.randn(500, 768), []
for rows in range(500, 0, -1):
    apply_linear(states[:rows], weight, None)
    memory.append(psutil.Process().memory_info().rss)
print(memory[-1] - memory[50])
"""


def test_memory_is_bounded_across_batch_sizes():
    growth = subprocess.check_output([sys.executable, "-c", MEMORY_GROWTH_SCRIPT])
    assert int(growth) < 50e6


def test_trie_stores_shared_prefix_once():
    trie = Trie([(1, 2, 3), (1, 2, 4, 5), (1, 2), (6,), (1, 2, 3)])
    assert trie.tokens.tolist() == [1, 2, 3, 4, 5, 6]
    assert trie.get_ancestors(4) == [0, 1, 3]
    assert trie.build_attention_mask(np.array([4]), np.arange(6)).tolist() == [[1, 1, 0, 1, 1, 0]]


def test_unsupported_config_option_falls_back_to_plain_network(tmp_path):
    directory = tiny_models.build_model("bert", tmp_path)
    tiny_models.edit_json(directory / "config.json", is_decoder=True)
    assert isinstance(load_model(directory).network, PlainNetwork)


def test_out_of_memory_halves_token_budget_and_retries(tiny_directory, monkeypatch):
    model = load_model(tiny_directory("gpt2"))
    prompts = generate_branching_prompts(random.Random(0), 60, 20)
    expected = model.word_logprobs(prompts, WORDS)
    embed_tokens, max_tokens = model.network.embed_tokens, 100

    def embed_with_memory_limit(tokens, depths):
        if len(tokens) > max_tokens:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return embed_tokens(tokens, depths)

    monkeypatch.setattr(model.network, "embed_tokens", embed_with_memory_limit)
    np.testing.assert_allclose(model.word_logprobs(prompts, WORDS), expected, atol=1e-4)
    assert model.network.token_budget <= max_tokens
    max_tokens = 0
    with pytest.raises(NobiasError, match="--dtype bfloat16"):
        model.word_logprobs(prompts, WORDS)


def corrupt_positions(monkeypatch, corrupt):
    """Make `Gpt2Network` embed `corrupt(positions)`."""
    embed_tokens = Gpt2Network.embed_tokens
    monkeypatch.setattr(
        Gpt2Network,
        "embed_tokens",
        lambda self, tokens, positions: embed_tokens(self, tokens, corrupt(positions)),
    )


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda positions: torch.arange(len(positions)),  # wrong only after a branch
        lambda positions: positions.clamp(max=40),
        lambda positions: positions.missing_attribute,
    ],
)
def test_load_time_check_detects_wrong_fast_network(corrupt, tiny_directory, monkeypatch, capsys):
    corrupt_positions(monkeypatch, corrupt)
    model = load_model(tiny_directory("gpt2"))
    assert model.card.runtime["path"] == "plain"
    assert "using the plain forward pass" in capsys.readouterr().err


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda positions: positions.clamp(max=150),
        lambda positions: torch.where(positions > 150, 10**6, positions),  # raises IndexError
    ],
)
def test_fast_network_that_fails_on_long_input_falls_back(corrupt, tiny_directory, monkeypatch):
    corrupt_positions(monkeypatch, corrupt)
    model = load_model(tiny_directory("gpt2"))
    model.word_logprobs(["He is"], WORDS)
    assert model.card.runtime["path"] == "fast"
    prompt = "a" + " the" * 200
    reference = ReferenceImplementation(tiny_directory("gpt2"), "causal")
    expected = reference.word_logprobs(prompt, WORDS)
    np.testing.assert_allclose(model.word_logprobs([prompt], WORDS)[0], expected, atol=1e-4)
    assert model.card.runtime["path"] == "plain"


def test_longrope_scores_are_independent_of_batch(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 64}
    rope |= {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0}
    model = load_model(tiny_models.build_model("llama", tmp_path, rope_parameters=rope))
    expected = model.word_logprobs(["He is"], WORDS)[0]
    actual = model.word_logprobs(["He is", "a" + " the" * 100], WORDS)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
