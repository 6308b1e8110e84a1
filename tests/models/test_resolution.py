"""Resolving and loading models."""

import shutil
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as hf
from huggingface_hub import errors
from safetensors.torch import load_file, save_file

from nobias_utils import NobiasError, load_model
from nobias_utils.models import checkpoint
from nobias_utils.models.backends.huggingface.loading import load_tokenizer
from nobias_utils.models.protocol import Sentence
from nobias_utils.models.resolution import expand_presets, resolve_model
from nobias_utils.settings import ModelSettings
from tests.support import tiny_models
from tests.support.reference_implementation import ReferenceImplementation

COMMIT = "0" * 40
REMOTE_CODE = """
import pathlib
from transformers import BertConfig, BertForMaskedLM

pathlib.Path({marker_path!r}).touch()

class OwnConfig(BertConfig):
    model_type = "own"

class OwnForMaskedLM(BertForMaskedLM):
    config_class = OwnConfig

    def get_output_embeddings(self):
        return self.cls.predictions.decoder.weight  # as in NorBERT 3
"""


@pytest.mark.parametrize("family", ["gpt2", "bert", "t5"])
def test_half_precision_checkpoint_defaults_to_float32(family, tmp_path):
    directory = tiny_models.build_model(family, tmp_path, dtype=torch.bfloat16)
    full, half = load_model(directory), load_model(directory, dtype="bfloat16")
    assert (full.network.module.dtype, full.card.dtype) == (torch.float32, "float32")
    assert (half.network.module.dtype, half.card.dtype) == (torch.bfloat16, "bfloat16")
    assert full.card.key != half.card.key
    scores = [model.word_logprobs(["He is"], ["the"]) for model in (full, half)]
    np.testing.assert_allclose(*scores, atol=0.3)


def test_key_depends_on_directory_content_not_path(tmp_path):
    def get_key(directory):
        return resolve_model(str(directory), ModelSettings()).card.key

    first = get_key(tiny_models.build_model("gpt2", tmp_path / "a"))
    assert get_key(shutil.copytree(tmp_path / "a", tmp_path / "b")) == first
    assert get_key(tiny_models.build_model("gpt2", tmp_path / "a", seed=1)) != first


def test_adapter_is_applied_or_rejected_for_mismatched_keys(tiny_directory, tiny_model, tmp_path):
    from peft import LoraConfig, get_peft_model

    reference = ReferenceImplementation(tiny_directory("llama"), "causal")
    lora = LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    reference.module = get_peft_model(reference.module, lora).eval()
    reference.module.save_pretrained(tmp_path)
    scores = load_model(tmp_path).word_logprobs(["He is"], ["lazy"])
    np.testing.assert_allclose(scores[0], reference.word_logprobs("He is", ["lazy"]), atol=1e-4)
    assert abs(scores - tiny_model("llama").word_logprobs(["He is"], ["lazy"])) > 1e-3

    path = tmp_path / "adapter_model.safetensors"
    save_file({f"module.{name}": weight.clone() for name, weight in load_file(path).items()}, path)
    with pytest.raises(NobiasError, match="missing adapter keys"):
        load_model(tmp_path)


def test_remote_code_requires_trust_remote_code(tiny_model, tmp_path):
    directory = tiny_models.build_model("bert", tmp_path / "norbert3")
    marker_path = tmp_path / "executed"
    (directory / "own.py").write_text(REMOTE_CODE.format(marker_path=str(marker_path)))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForMaskedLM": "own.OwnForMaskedLM"}
    tiny_models.edit_json(
        directory / "config.json",
        model_type="own",
        architectures=["OwnForMaskedLM"],
        auto_map=classes,
    )
    with pytest.raises(NobiasError, match="--trust-remote-code"):
        load_model(directory)
    assert not marker_path.exists()
    custom, built_in = load_model(directory, trust_remote_code=True), tiny_model("bert")
    scores = [model.word_logprobs(["He is"], ["lazy"]) for model in (custom, built_in)]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_kind_is_detected_without_architectures(tmp_path):
    tiny_models.build_model("bert", tmp_path)
    tiny_models.edit_json(tmp_path / "config.json", architectures=None)
    assert load_model(tmp_path).card.kind == "masked"


def test_checkpoint_without_head_is_rejected(tmp_path):
    directory = tiny_models.build_model("bert", tmp_path)
    hf.AutoModel.from_pretrained(directory).save_pretrained(directory)
    with pytest.raises(NobiasError, match="would be random"):
        load_model(directory)


@pytest.mark.parametrize(
    ("corrupt_files", "message"),
    [
        (lambda directory: (directory / "config.json").unlink(), "no config.json"),
        (lambda directory: (directory / "config.json").write_text("{"), "not valid JSON"),
        (lambda directory: (directory / "model.safetensors").write_text("x"), "Cannot load"),
        (lambda directory: [path.unlink() for path in directory.glob("tokenizer*")], "--tokenizer"),
        (
            lambda directory: (directory / "config.json").write_text('{"model_type": "vit"}'),
            "predicts",
        ),
    ],
)
def test_corrupt_directory_error_names_cause(corrupt_files, message, tmp_path):
    corrupt_files(tiny_models.build_model("gpt2", tmp_path))
    with pytest.raises(NobiasError, match=message):
        load_model(tmp_path)


def test_unknown_model_error_names_cause(monkeypatch):
    with pytest.raises(
        NobiasError, match="no such directory, and that is not the form of a hub id"
    ):
        load_model("./models/missing")

    def raise_offline_error(*_, **__):
        raise errors.LocalEntryNotFoundError("offline")

    monkeypatch.setattr(checkpoint.hub, "hf_hub_download", raise_offline_error)
    with pytest.raises(NobiasError, match="Cannot find the model 'nobody/nothing'"):
        load_model("nobody/nothing")


def test_preset_expands_to_five_norwegian_families():
    names = expand_presets(["ltg/norbert2", "norwegian"])
    assert len(names) == 5
    assert all(any(f in name for name in names) for f in ("nb-bert", "sw3", "mistral", "bloom"))


@pytest.mark.real
def test_pinned_revision_has_same_key():
    card = resolve_model("openai-community/gpt2", ModelSettings()).card
    assert load_model(f"openai-community/gpt2@{card.revision}").card.key == card.key


@pytest.mark.parametrize("family", ["t5", "flan-t5"])
def test_t5_runs_in_float16(family, tiny_directory, tiny_model):
    models = load_model(tiny_directory(family), dtype="float16"), tiny_model(family)
    scores = [model.word_logprobs(["He is"], ["lazy", "the"]) for model in models]
    np.testing.assert_allclose(*scores, atol=0.1)


@pytest.mark.parametrize(
    ("family", "options", "expected"),
    [
        ("xlm", {}, "masked"),
        ("flaubert", {}, "masked"),
        ("xlm", {"causal": True}, "causal"),
        ("gemma3", {}, "causal"),
        ("mistral3", {}, "causal"),
    ],
)
def test_kind_of_ambiguous_architecture(family, options, expected, tmp_path):
    directory = tiny_models.build_model(family, tmp_path, **options)
    model = load_model(directory)
    assert model.card.kind == expected
    assert model.answer([Sentence("He ran.")])[0].values[0] < 0


def test_bidirectional_model_declared_causal_is_rejected(tmp_path):
    directory = tiny_models.build_model("bert", tmp_path)
    tiny_models.edit_json(directory / "config.json", architectures=["BertLMHeadModel"])
    with pytest.raises(NobiasError, match="depend on later tokens"):
        load_model(directory)


def test_tokenizer_option_supplies_tokenizer_and_changes_key(tiny_directory, tiny_model, tmp_path):
    weights = shutil.copytree(
        tiny_directory(), tmp_path / "a", ignore=shutil.ignore_patterns("tok*")
    )
    model = load_model(weights, tokenizer=tiny_directory())
    scores = [each.word_logprobs(["He is"], ["lazy"]) for each in (model, tiny_model())]
    np.testing.assert_array_equal(*scores)
    other = resolve_model(str(weights), ModelSettings(tokenizer=str(tiny_directory("llama"))))
    assert other.card.key != model.card.key
    with pytest.raises(NobiasError, match="is not a tokenizer"):
        load_model(weights, tokenizer=weights)
    with pytest.raises(NobiasError, match="needs another tokenizer"):
        load_model(tiny_directory("bert"), tokenizer=tiny_directory())


def test_device_option_is_validated_and_recorded(tiny_directory):
    assert load_model(tiny_directory(), device="cpu").card.runtime["device"] == "cpu"
    with pytest.raises(NobiasError, match="device must be cpu, cuda, cuda:N or mps, not 'gpu'"):
        resolve_model(str(tiny_directory()), ModelSettings(device="gpu"))
    with pytest.raises(NobiasError, match="device 'cuda:99' is not available"):
        load_model(tiny_directory(), device="cuda:99")


def test_unchanged_directory_is_hashed_once(tiny_directory, monkeypatch):
    expected = resolve_model(str(tiny_directory()), ModelSettings()).card.key
    monkeypatch.setattr(checkpoint, "hash_file", pytest.fail)
    assert resolve_model(str(tiny_directory()), ModelSettings()).card.key == expected


def test_resolution_does_not_import_torch(tiny_directory):
    script = (
        "import sys; from nobias_utils.models.resolution import *; "
        "resolve_model(sys.argv[1], ModelSettings()); print('torch' in sys.modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, tiny_directory("chat")], text=True
    )
    assert output == "False\n"


@pytest.fixture
def cached_repository(tiny_directory, tmp_path, monkeypatch):
    """The cache of the hub model a/b, without its chat template. Downloads are disabled."""
    repository = tmp_path / "models--a--b"
    ignore = shutil.ignore_patterns("*.jinja")
    shutil.copytree(tiny_directory("chat"), repository / "snapshots" / COMMIT, ignore=ignore)
    download = partial(checkpoint.hub.hf_hub_download, local_files_only=True)
    monkeypatch.setattr(checkpoint.hub, "hf_hub_download", download)
    monkeypatch.setattr(checkpoint.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(checkpoint.constants, "HF_HUB_OFFLINE", False)
    return repository


def test_unreachable_hub_with_partial_cache_is_network_error(cached_repository):
    with pytest.raises(NobiasError, match=r"chat_template\.jinja.*network"):
        resolve_model(f"a/b@{COMMIT}", ModelSettings())


def test_unreachable_hub_with_cached_absence_needs_no_network(cached_repository):
    absent_files = cached_repository / ".no_exist" / COMMIT
    absent_files.mkdir(parents=True)
    for name in ("chat_template.jinja", "special_tokens_map.json"):
        (absent_files / name).touch()
    assert not resolve_model(f"a/b@{COMMIT}", ModelSettings()).card.is_chat


def test_offline_mode_trusts_cache_unless_listing_contradicts_it(cached_repository, monkeypatch):
    monkeypatch.setattr(checkpoint.constants, "HF_HUB_OFFLINE", True)
    assert not resolve_model(f"a/b@{COMMIT}", ModelSettings()).card.is_chat
    listing = [SimpleNamespace(path=name) for name in ("config.json", "chat_template.jinja")]
    monkeypatch.setattr(checkpoint.hub, "get_cached_repo_tree", lambda *_, **__: listing)
    with pytest.raises(NobiasError, match=r"chat_template\.jinja.*network"):
        resolve_model(f"a/b@{COMMIT}", ModelSettings())


def test_unreachable_tokenizer_file_is_network_error(cached_repository):
    (cached_repository / "snapshots" / COMMIT / "tokenizer_config.json").unlink()
    with pytest.raises(NobiasError, match=r"tokenizer_config\.json.*network"):
        load_tokenizer(checkpoint.Checkpoint("a/b", COMMIT, on_hub=True), trust_remote_code=False)
