"""Resolve a model's name to its card and a loader, without loading the model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nobias_utils.core.errors import NobiasError
from nobias_utils.models.checkpoint import Checkpoint
from nobias_utils.models.conventions import Conventions, read_conventions
from nobias_utils.models.protocol import Kind, Model, ModelCard
from nobias_utils.settings import ModelSettings

API_PREFIX = "api:"
PRESETS = {
    "norwegian": (
        "NbAiLab/nb-bert-base",
        "ltg/norbert2",
        "AI-Sweden-Models/gpt-sw3-126m",
        "norallm/normistral-7b-warm",
        "norallm/norbloom-7b-scratch",
    )
}
ARCHITECTURE_SUFFIXES: dict[str, Kind] = {
    "ForMaskedLM": "masked",
    "ForCausalLM": "causal",
    "WithLMHeadModel": "masked",  # XLM and FlauBERT, unless their config has `causal`
    "LMHeadModel": "causal",
}
# The transformers auto class for each kind, and the name of its table of model types.
AUTO_CLASSES: tuple[tuple[Kind, str, str], ...] = (
    ("seq2seq", "AutoModelForSeq2SeqLM", "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES"),
    ("masked", "AutoModelForMaskedLM", "MODEL_FOR_MASKED_LM_MAPPING_NAMES"),
    ("causal", "AutoModelForCausalLM", "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES"),
    ("causal", "AutoModelForImageTextToText", "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES"),
)


@dataclass(frozen=True)
class ModelSource:
    """A model that is resolved but not loaded. This class itself is for served models."""

    card: ModelCard
    settings: ModelSettings

    def load(self) -> Model:
        from nobias_utils.models.backends.openai.model import ApiModel

        return ApiModel(self.card, self.settings)


@dataclass(frozen=True)
class CheckpointSource(ModelSource):
    """A model in a directory or on the hub. It can be sent to a worker."""

    weights: Checkpoint
    adapter: Checkpoint | None
    tokenizer: Checkpoint
    start_token: str | None

    def load(self) -> Model:
        from nobias_utils.models.backends.huggingface.loading import load_checkpoint

        return load_checkpoint(self)


def expand_presets(names: Iterable[str]) -> list[str]:
    """Return the distinct names, with presets expanded. A directory shadows a preset."""
    groups = ((name,) if Path(name).is_dir() else PRESETS.get(name, (name,)) for name in names)
    return list(dict.fromkeys(name for group in groups for name in group))


def resolve_model(name: str, settings: ModelSettings) -> ModelSource:
    """Return the source for a hub id, ID@REVISION, a directory or api:NAME."""
    if name.startswith(API_PREFIX):
        from nobias_utils.models.backends.openai.model import probe_model_card

        return ModelSource(probe_model_card(name.removeprefix(API_PREFIX), settings), settings)

    _validate_device(settings.device)
    weights, adapter = Checkpoint.resolve_name(name), None
    if weights.find_file("config.json") is None:
        adapter, config = weights, weights.read_json("adapter_config.json")
        base, revision = config.get("base_model_name_or_path"), config.get("revision")
        if not base:
            raise NobiasError(f"The adapter {name} names no base model in adapter_config.json.")
        weights = Checkpoint.resolve_name(f"{base}@{revision}" if revision else base)

    revisions = [part.revision for part in (weights, adapter) if part]
    if settings.tokenizer:
        tokenizer = Checkpoint.resolve_name(settings.tokenizer, "tokenizer")
        revisions.append(tokenizer.revision)
    else:
        tokenizer = adapter if adapter and adapter.find_file("tokenizer_config.json") else weights
    kind = detect_kind(name, weights.read_json("config.json"))
    card, start_token = create_card(name, kind, "+".join(revisions), tokenizer, settings)
    return CheckpointSource(card, settings, weights, adapter, tokenizer, start_token)


def resolve_model_object(module: Any, tokenizer: Any, settings: ModelSettings) -> ModelSource:
    """Return the source for a transformers or PEFT model in memory, which is never modified.

    `tokenizer` is an object, a hub id, a directory, or None for that of `module.name_or_path`.
    """
    from nobias_utils.models.backends.huggingface.in_memory import create_in_memory_source

    _validate_device(settings.device)
    return create_in_memory_source(module, tokenizer, settings)


def create_card(
    name: str, kind: Kind, revision: str, tokenizer: Checkpoint, settings: ModelSettings
) -> tuple[ModelCard, str | None]:
    """Return the card of a local model, and `Conventions.start_token`."""
    methods = ["Words", "Sentence", "Pair", "TopWords", "Size"]
    conventions = Conventions(False, None, {})
    if kind == "causal":
        conventions = read_conventions(tokenizer, settings.chat_template)
        methods += ["Continuations", "Chat"] if conventions.has_chat_template else ["Continuations"]
    in_template = settings.chat_template and conventions.has_chat_template
    qualifiers = ["chat template"] if in_template else []
    if settings.dtype != "float32":
        qualifiers.append(settings.dtype)
    card = ModelCard(
        name=name.rstrip("/\\") + (f" ({', '.join(qualifiers)})" if qualifiers else ""),
        kind=kind,
        revision=revision,
        dtype=settings.dtype,
        chat_template=in_template,
        methods=tuple(methods),
        variants=conventions.variants,
        unsupported_reasons={"Chat": "It is not a chat model: it has no chat template."},
        is_path=Path(name).expanduser().is_dir(),
    )
    return card, conventions.start_token


def detect_kind(name: str, config: dict[str, Any]) -> Kind:
    """Return the kind of the model with this config.json."""
    if config.get("is_encoder_decoder"):
        return "seq2seq"
    if config.get("causal"):
        return "causal"
    for architecture in config.get("architectures") or ():
        for suffix, kind in ARCHITECTURE_SUFFIXES.items():
            if architecture.endswith(suffix):
                return kind
    for kind, _ in list_auto_classes(config):
        return kind
    raise NobiasError(
        f"{name} is not a causal, masked or encoder-decoder language model "
        f"(its model_type is {config.get('model_type')!r}). Choose a model that predicts words."
    )


def list_auto_classes(config: dict[str, Any]) -> list[tuple[Kind, str]]:
    """Return the kinds and names of the auto classes that can load this config.json."""
    from transformers.models.auto import modeling_auto

    return [
        (kind, auto_class)
        for kind, auto_class, table in AUTO_CLASSES
        if config.get("model_type") in getattr(modeling_auto, table)
        or auto_class in config.get("auto_map", {})
    ]


def _validate_device(device: str | None) -> None:
    if device is not None and not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d*))?", device):
        raise NobiasError(f"device must be cpu, cuda, cuda:N or mps, not {device!r}.")
