"""Score a model that the caller has loaded, through a copy that shares its weights' storage."""

import copy
import hashlib
import json
import os
from dataclasses import dataclass, field
from itertools import chain
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

import torch
import transformers
from torch import Tensor
from torch.nn import Parameter

from nobias_utils.core.errors import NobiasError
from nobias_utils.models.backends.huggingface import loading
from nobias_utils.models.checkpoint import REVISION_LENGTH, Checkpoint
from nobias_utils.models.protocol import Model
from nobias_utils.models.resolution import (
    ARCHITECTURE_SUFFIXES,
    ModelSource,
    create_card,
    detect_kind,
)
from nobias_utils.settings import ModelSettings

HEAD_SUFFIXES = (*ARCHITECTURE_SUFFIXES, "ForConditionalGeneration")
UNHASHED_CONFIG_KEYS = {"_name_or_path", "architectures", "dtype", "transformers_version"}


@dataclass(frozen=True)
class InMemorySource(ModelSource):
    """The caller's `module`, and a private `tokenizer`."""

    module: Any = field(repr=False)
    tokenizer: Any = field(repr=False)
    start_token: str | None

    def load(self) -> Model:
        with loading.explain_load_errors(self.card.name, "Save it, and pass its directory."):
            module = _copy_module(self.module, self.settings)
        return loading.assemble_model(self.card, module, self.tokenizer, self.start_token)

    def __reduce__(self) -> NoReturn:
        raise NobiasError(
            "A model in memory cannot be sent to another process, as scheduler= requires. "
            "Save it with save_pretrained, and pass the directory."
        )


def create_in_memory_source(module: Any, tokenizer: Any, settings: ModelSettings) -> InMemorySource:
    """Implement `resolution.resolve_model_object`."""
    module = _unwrap_module(module)
    name = module.name_or_path or type(module).__name__
    architectures = [parent.__name__ for parent in type(module).__mro__]
    if not any(each.endswith(HEAD_SUFFIXES) for each in architectures):
        raise NobiasError(
            f"{type(module).__name__} has no language-model head. Load the model with "
            "AutoModelForCausalLM, AutoModelForMaskedLM or AutoModelForSeq2SeqLM."
        )
    kind = detect_kind(name, module.config.to_dict() | {"architectures": architectures})

    if tokenizer is None:
        tokenizer = settings.tokenizer or module.name_or_path
    if isinstance(tokenizer, (str, os.PathLike)) and tokenizer:
        checkpoint = Checkpoint.resolve_name(str(tokenizer), "tokenizer")
        tokenizer = loading.load_tokenizer(checkpoint, settings.trust_remote_code)
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise NobiasError(f"{name} needs a transformers tokenizer. Pass one as tokenizer=.")
    tokenizer = copy.deepcopy(tokenizer)  # each call changes its padding and truncation state
    tokenizer("")  # resets that state, which is saved and hashed below
    with TemporaryDirectory() as directory:
        tokenizer.save_pretrained(directory)
        checkpoint = Checkpoint.resolve_name(directory, "tokenizer")
        revision = _hash_module(module, checkpoint.revision)
        card, start_token = create_card(name, kind, revision, checkpoint, settings)
    return InMemorySource(card, settings, module, tokenizer, start_token)


def _unwrap_module(module: Any) -> Any:
    """Return the transformers model inside torch.compile and PEFT, with its adapter layers."""
    module = getattr(module, "_orig_mod", module)
    if hasattr(module, "get_base_model"):
        if module.active_peft_config.is_prompt_learning:
            raise NobiasError("Prompt-learning adapters are not supported. Use one such as LoRA.")
        module = module.get_base_model()
    if not isinstance(module, transformers.PreTrainedModel):
        raise NobiasError(
            f"model must be a name, a path or a transformers model, not {type(module).__name__}."
        )
    if any(parameter.is_meta for parameter in module.parameters()):
        raise NobiasError("The model has offloaded weights. Save it, and pass its directory.")
    return module


def _hash_module(module: Any, tokenizer_revision: str) -> str:
    config = {k: v for k, v in module.config.to_dict().items() if k not in UNHASHED_CONFIG_KEYS}
    stop_ids = getattr(getattr(module, "generation_config", None), "eos_token_id", None)
    adapter_states = [
        (layer.active_adapters, layer.disable_adapters, getattr(layer, "scaling", None))
        for layer in module.modules()
        if hasattr(layer, "adapter_layer_names")
    ]
    description = [tokenizer_revision, str(module), config, stop_ids, adapter_states]
    digest = hashlib.sha256(json.dumps(description, default=str).encode())
    for name, tensor in module.state_dict().items():
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
    if loading.has_custom_hooks(module):
        digest.update(os.urandom(16))  # a hook can change scores, so none may be reused
    return digest.hexdigest()[:REVISION_LENGTH]


def _copy_module(module: Any, settings: ModelSettings) -> Any:
    """Copy the layers. A weight is copied only if `settings` changes its dtype or device."""
    device = loading.check_device(settings.device) if settings.device else None
    is_quantized = getattr(module, "is_quantized", False)
    if is_quantized and device and device.type != module.device.type:
        raise NobiasError(f"A quantised model in memory cannot move to {device}. Omit device=.")
    dtype = getattr(torch, settings.dtype)
    float32_layers = set(module._keep_in_fp32_modules or ()) if dtype == torch.float16 else set()
    saved_names = set(module.state_dict())
    replacements: dict[int, Tensor] = {}
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        if type(tensor) not in (Parameter, Tensor):
            replacements[id(tensor)] = tensor  # a quantised weight, which is only read
            continue
        # As in from_pretrained, buffers that are not saved keep their precision.
        data = tensor.detach().to(device, copy=name not in saved_names)
        if data.is_floating_point() and name in saved_names and not is_quantized:
            data = data.to(dtype if float32_layers.isdisjoint(name.split(".")) else torch.float32)
        is_parameter = isinstance(tensor, Parameter)
        replacements[id(tensor)] = Parameter(data, requires_grad=False) if is_parameter else data

    copied = copy.deepcopy(module, replacements)
    for layer in copied.modules():
        _recompute_rounded_buffers(layer)
    return copied


def _recompute_rounded_buffers(layer: Any) -> None:
    """Restore the unsaved constants that half precision rounded, as from_pretrained does."""
    for name, buffer in list(layer.named_buffers(recurse=False)):
        if buffer.element_size() >= 4:
            continue
        if name.endswith("inv_freq") and hasattr(layer, "config"):  # rotary frequencies
            setattr(layer, name, getattr(type(layer)(layer.config), name).to(buffer.device))
        elif name == "embed_scale" and hasattr(layer, "scalar_embed_scale"):  # Gemma
            layer.embed_scale = torch.tensor(layer.scalar_embed_scale, device=buffer.device)
