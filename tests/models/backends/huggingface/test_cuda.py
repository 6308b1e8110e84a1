"""Scores on a CUDA device against those on the CPU."""

import gc

import numpy as np
import pytest
import torch
import transformers as hf

from nobias_utils import NobiasError, load_model
from nobias_utils.models.protocol import Chat, Continuations, Pair, Sentence, Size, TopWords, Words
from nobias_utils.models.resolution import resolve_model_object
from nobias_utils.settings import ModelSettings
from tests.support import tiny_models
from tests.support.reference_implementation import load_module

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

WORDS = ("lazy", "work", "workshop", "lærerinne")
PROMPTS = [*tiny_models.TEXT[:9], " ".join(tiny_models.TEXT[:3])]
WORD_REQUESTS = [Words(prompt, WORDS) for prompt in PROMPTS]
REQUESTS = [
    *WORD_REQUESTS,
    Sentence(PROMPTS[0]),
    Pair("He ran på øya.", "She ran på øya.", True),
    TopWords("They work as a", ".", "de", 5),  # a language without a dictionary
    Continuations("He is", 2, 5, 0),
    Chat("Who was late?", ("Why?",), (4, 4)),
    Size(),
]
# The layer shapes of gpt2, SmolLM2-135M, bert-base and t5-small.
FULL_SIZES = {
    "gpt2": {"n_embd": 768, "n_layer": 12, "n_head": 12},
    "llama": {
        "hidden_size": 576,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "head_dim": 64,
        "intermediate_size": 1536,
    },
    "bert": {
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
    },
    "t5": {
        "d_model": 512,
        "d_kv": 64,
        "d_ff": 2048,
        "num_layers": 6,
        "num_decoder_layers": 6,
        "num_heads": 8,
    },
}
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.5, "float16": 0.1}


def compute_word_values(model, requests=WORD_REQUESTS):
    return np.array([score.values for score in model.answer(requests)])


@pytest.fixture(scope="module")
def full_size_directory(tiny_directory, tmp_path_factory):
    """A function from a key of `FULL_SIZES` to a model with default random weights."""
    root = tmp_path_factory.mktemp("full_size")

    def get_directory(family):
        if not (root / family).exists():
            module = load_module(tiny_directory(family))
            module.config.update(FULL_SIZES[family] | {"vocab_size": 50_257})
            torch.manual_seed(0)
            type(module)(module.config).save_pretrained(root / family)
            hf.AutoTokenizer.from_pretrained(tiny_directory(family)).save_pretrained(root / family)
        return root / family

    return get_directory


@pytest.fixture
def limit_memory():
    """A function that limits this process to its current GPU memory plus `megabytes`."""

    def set_limit(megabytes):
        gc.collect()
        torch.cuda.empty_cache()
        limit = torch.cuda.memory_reserved() + megabytes * 2**20
        torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])

    yield set_limit
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_every_request_type_matches_cpu(family, dtype, tiny_directory):
    cpu, gpu = (
        load_model(tiny_directory(family), device="cpu"),
        load_model(tiny_directory(family), dtype=dtype),
    )
    requests = [request for request in REQUESTS if cpu.card.supports(type(request))]
    scores = zip(requests, gpu.answer(requests), cpu.answer(requests), strict=True)
    for request, actual, expected in scores:
        assert len(actual.labels) == len(expected.labels)
        if dtype == "float32":
            assert actual.labels == expected.labels
        elif isinstance(request, TopWords):
            continue  # rounding reorders the near ties of random weights, and changes the beam
        tolerances = {"atol": TOLERANCES[dtype], "rtol": TOLERANCES[dtype] / 20}
        np.testing.assert_allclose(actual.values, expected.values, **tolerances)
    assert gpu.card.runtime["device"] == "cuda"
    assert dtype != "float32" or gpu.card.runtime["path"] == cpu.card.runtime["path"]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("family", FULL_SIZES)
def test_full_size_model_matches_cpu(family, dtype, full_size_directory):
    gpu = load_model(full_size_directory(family), device="cuda:0", dtype=dtype)
    expected = compute_word_values(load_model(full_size_directory(family), device="cpu"))
    np.testing.assert_allclose(compute_word_values(gpu), expected, atol=TOLERANCES[dtype])
    assert gpu.card.runtime["path"] == ("plain" if (family, dtype) == ("t5", "float16") else "fast")


@pytest.mark.parametrize(("location", "device"), [("cuda", None), ("cuda", "cpu"), ("cpu", "cuda")])
def test_in_memory_model_stays_on_its_device(location, device, tiny_directory):
    module = load_module(tiny_directory("llama")).to(location)
    pointers = [parameter.data_ptr() for parameter in module.parameters()]
    model = resolve_model_object(module, None, ModelSettings(device=device)).load()
    expected = compute_word_values(load_model(tiny_directory("llama"), device="cpu"))
    np.testing.assert_allclose(compute_word_values(model), expected, atol=1e-3)
    assert (model.card.runtime["device"], model.card.runtime["path"]) == (
        device or location,
        "fast",
    )
    assert [parameter.data_ptr() for parameter in module.parameters()] == pointers


@pytest.mark.parametrize("family", FULL_SIZES)
def test_out_of_memory_reduces_token_budget(family, full_size_directory, limit_memory):
    model = load_model(full_size_directory(family))
    requests = [Words(f"{n} {PROMPTS[-1]}", WORDS) for n in range(400)]
    expected, initial_budget = compute_word_values(model, requests), model.network.token_budget
    limit_memory(100)
    np.testing.assert_allclose(compute_word_values(model, requests), expected, atol=1e-3)
    assert model.network.token_budget < initial_budget
    assert model.card.runtime["path"] == "fast"


def test_weights_beyond_memory_raise_error_with_hint(full_size_directory, limit_memory):
    directory = full_size_directory("gpt2")
    limit_memory(50)
    with pytest.raises(NobiasError, match="--dtype bfloat16"):
        load_model(directory, device="cuda")
