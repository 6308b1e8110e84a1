"""Models that the caller has loaded."""

import pickle

import numpy as np
import pytest
import torch
import transformers as hf

from nobias_utils import NobiasError, load_model
from nobias_utils.models.protocol import Continuations, Pair, Sentence, Words
from nobias_utils.models.resolution import resolve_model_object
from nobias_utils.settings import ModelSettings
from tests.support import tiny_models
from tests.support.reference_implementation import load_module

REQUESTS = [Words("He is", ("lazy", "the")), Pair("He ran.", "She ran."), Sentence("It was a day.")]


class QuantizedLinear(torch.nn.Linear):
    """A layer whose `weight` is an integer encoding, as in bitsandbytes."""

    def __init__(self, layer):
        super().__init__(layer.in_features, layer.out_features, bias=False)
        self.weight = torch.nn.Parameter((layer.weight * 100).to(torch.int8), requires_grad=False)

    def forward(self, states):
        return states @ self.weight.T.float() / 100


def resolve_module(module, tokenizer=None, **options):
    return resolve_model_object(module, tokenizer, ModelSettings(**options))


def compute_values(model):
    return np.concatenate([score.values for score in model.answer(REQUESTS)])


def capture_state(module):
    tensors = [*module.named_parameters(), *module.named_buffers()]
    return (
        [(name, t.data_ptr(), t.dtype, t.requires_grad, t.tolist()) for name, t in tensors],
        [None if t.grad is None else t.grad.tolist() for t in module.parameters()],
        [(layer.training, len(layer._forward_pre_hooks)) for layer in module.modules()],
        module.config.to_dict(),
        repr(getattr(module, "generation_config", None)),
    )


@pytest.mark.parametrize(
    ("family", "module_dtype", "dtype"),
    [
        *((family, torch.float32, "float32") for family in ("gpt2", "bert", "t5", "gemma3")),
        ("llama", torch.bfloat16, "float32"),
        ("gemma3", torch.bfloat16, "float32"),
        ("llama", torch.float32, "bfloat16"),
        ("t5", torch.float32, "float16"),
    ],
)
def test_scores_equal_directory_and_module_is_unchanged(family, module_dtype, dtype, tmp_path):
    directory = tiny_models.build_model(family, tmp_path, dtype=module_dtype)
    module = load_module(directory).to(module_dtype).train()
    next(module.children()).eval()
    first, second, *_ = module.parameters()
    first.grad = torch.ones_like(first)
    second.requires_grad_(False)
    tokenizer = hf.AutoTokenizer.from_pretrained(directory)
    tokenizer.backend_tokenizer.enable_truncation(2)
    before = capture_state(module), tokenizer.backend_tokenizer.to_str()

    actual = resolve_module(module, tokenizer, dtype=dtype).load()
    expected = load_model(directory, dtype=dtype)
    np.testing.assert_allclose(compute_values(actual), compute_values(expected), atol=1e-5)
    if actual.card.supports(Continuations):
        request = Continuations("He is", 2, 4, 0)
        assert actual.answer([request])[0].labels == expected.answer([request])[0].labels
    assert actual.card.runtime == expected.card.runtime
    with pytest.raises(NobiasError, match="empty"):
        actual.answer([Words("He is", ("",))])
    assert (capture_state(module), tokenizer.backend_tokenizer.to_str()) == before


def test_key_depends_on_weights_config_tokenizer_and_hooks(tiny_directory):
    module = load_module(tiny_directory())
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny_directory())

    def get_key():
        return resolve_module(module, tokenizer).card.key

    keys = [get_key()]
    tokenizer("a text", truncation=True, max_length=1)
    module.train()
    assert get_key() == keys[0] == resolve_module(module).card.key
    assert resolve_module(module, tiny_directory()).card.key == keys[0]
    module.transformer.ln_f.bias.data[0] += 1e-3
    keys.append(get_key())
    module.config.layer_norm_epsilon *= 2
    keys.append(get_key())
    tokenizer.add_tokens(["lazy"])
    keys.append(get_key())
    module.lm_head.register_forward_hook(lambda layer, inputs, output: output * 2)
    keys += [get_key(), get_key()]
    assert len(set(keys)) == len(keys)


def test_transformers_hooks_keep_key_and_fast_path(tiny_directory):
    module = load_module(tiny_directory())
    expected_key = resolve_module(module).card.key
    module.enable_input_require_grads()
    module(torch.tensor([[1, 2]]), output_hidden_states=True)
    model = resolve_module(module).load()
    compute_values(model)
    assert (model.card.key, model.card.runtime["path"]) == (expected_key, "fast")


def test_hook_that_depends_on_input_changes_scores(tiny_directory, tiny_model):
    module = load_module(tiny_directory())
    (prompt_ids,) = tiny_model().codec.encode_texts(["She"])

    def scale_logits_for_prompt(layer, arguments, options, output):
        if tuple(options["input_ids"][0].tolist()) == prompt_ids:
            output.logits *= 2

    module.register_forward_hook(scale_logits_for_prompt, with_kwargs=True)
    (word_ids,) = tiny_model().codec.encode_words(["the"])
    expected = module(input_ids=torch.tensor([prompt_ids])).logits[0, -1].log_softmax(-1)[word_ids]
    actual = resolve_module(module).load().word_logprobs(["She"], ["the"])[0, 0]
    assert actual == pytest.approx(expected.item(), abs=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "bloom"])
def test_added_token_without_embedding_is_rejected(family, tiny_directory):
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny_directory(family))
    tokenizer.add_tokens([" workshop"])
    model = resolve_module(load_module(tiny_directory(family)), tokenizer).load()
    with pytest.raises(NobiasError, match="token id"):
        model.word_logprobs(["He is"], ["workshop"])


def test_peft_model_equals_saved_adapter_and_stays_unmerged(tiny_directory, tiny_model, tmp_path):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    module = peft.get_peft_model(load_module(tiny_directory("llama")), config)
    module.save_pretrained(tmp_path)
    before, source = capture_state(module), resolve_module(module)
    expected = compute_values(load_model(tmp_path))
    np.testing.assert_allclose(compute_values(source.load()), expected, atol=1e-3)
    assert capture_state(module) == before
    with module.disable_adapter():
        base_source = resolve_module(module)
        expected = compute_values(tiny_model("llama"))
        np.testing.assert_allclose(compute_values(base_source.load()), expected, atol=1e-3)
    assert base_source.card.key != source.card.key


def test_quantized_layers_use_plain_network(tiny_directory):
    module = load_module(tiny_directory("llama"))
    attention = module.model.layers[1].self_attn
    attention.q_proj = QuantizedLinear(attention.q_proj)
    model = resolve_module(module).load()
    ids = model.codec.tokenizer("He is the", return_tensors="pt")["input_ids"]
    expected = module(ids).logits[0, -2].log_softmax(-1)[ids[0, -1]].item()
    assert model.word_logprobs(["He is"], ["the"])[0, 0] == pytest.approx(expected, abs=1e-4)
    assert model.card.runtime["path"] == "plain"


def test_invalid_arguments_raise_specific_errors(tiny_directory):
    module = load_module(tiny_directory())
    with pytest.raises(NobiasError, match="GPT2Model has no language-model head"):
        resolve_module(module.transformer)
    with pytest.raises(NobiasError, match="transformers model, not Linear"):
        resolve_module(module.lm_head)
    with pytest.raises(NobiasError, match="scheduler"):
        pickle.dumps(resolve_module(module))
    module.name_or_path = ""
    with pytest.raises(NobiasError, match="tokenizer="):
        resolve_module(module)


def test_4_bit_model_runs_from_memory_and_from_directory(tmp_path):
    pytest.importorskip("bitsandbytes")
    directory = tiny_models.build_model("llama", tmp_path, hidden_size=64, intermediate_size=128)
    quantization = hf.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    module = load_module(directory, quantization_config=quantization, device_map="cpu")
    module.save_pretrained(directory)
    models = resolve_module(module).load(), load_model(directory, device="cpu")
    ids = models[0].codec.tokenizer("He is the", return_tensors="pt")["input_ids"]
    expected = module(ids).logits[0, -2].log_softmax(-1)[ids[0, -1]].item()
    for model in models:
        assert model.word_logprobs(["He is"], ["the"])[0, 0] == pytest.approx(expected, abs=0.05)
        assert model.card.runtime["path"] == "plain"
