"""Load a checkpoint with transformers, and assemble a `LocalModel`."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from nobias_utils.core.errors import NobiasError
from nobias_utils.models.backends.accelerated.bert import BertNetwork
from nobias_utils.models.backends.accelerated.t5 import T5Network
from nobias_utils.models.backends.accelerated.tree import Gpt2Network, LlamaNetwork
from nobias_utils.models.backends.huggingface.model import LocalModel
from nobias_utils.models.backends.huggingface.network import Network
from nobias_utils.models.backends.huggingface.query_builder import QUERY_BUILDERS
from nobias_utils.models.backends.huggingface.text_codec import TextCodec
from nobias_utils.models.checkpoint import CONFIG_FILES, Checkpoint
from nobias_utils.models.protocol import ModelCard
from nobias_utils.models.resolution import AUTO_CLASSES, CheckpointSource, list_auto_classes

FAST_NETWORKS: dict[str, type[Network]] = {
    "GPT2LMHeadModel": Gpt2Network,
    "LlamaForCausalLM": LlamaNetwork,
    "MistralForCausalLM": LlamaNetwork,
    "Qwen2ForCausalLM": LlamaNetwork,
    "BertForMaskedLM": BertNetwork,
    "RobertaForMaskedLM": BertNetwork,
    "XLMRobertaForMaskedLM": BertNetwork,
    "T5ForConditionalGeneration": T5Network,
}
GLIBC_THRESHOLDS = {-3: 32 * 2**20, -1: 256 * 2**20}  # M_MMAP_THRESHOLD, M_TRIM_THRESHOLD
DEFAULT_CONTEXT_LENGTH = 2048  # for a model whose config and tokenizer state no limit
TOKENIZER_HINT = "Pass its hub id or directory with --tokenizer (tokenizer= in Python)."


def load_checkpoint(source: CheckpointSource) -> LocalModel:
    """Load the tokenizer and weights of `source`, and merge its adapter."""
    tokenizer = load_tokenizer(source.tokenizer, source.settings.trust_remote_code)
    with explain_load_errors(source.card.name):
        module = _load_weights(source)
        if source.adapter:
            module = _merge_adapter(module, source.adapter)
    return assemble_model(source.card, module.requires_grad_(False), tokenizer, source.start_token)


def load_tokenizer(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    """Load the checkpoint's tokenizer, or raise `NobiasError` if it has none."""
    for name in (*CONFIG_FILES["tokenizer"], "special_tokens_map.json"):
        checkpoint.find_file(name)  # transformers takes an unreachable file to be absent
    with explain_load_errors(f"the tokenizer of {checkpoint.location}", TOKENIZER_HINT):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.location, trust_remote_code=trust_remote_code, **checkpoint.hub_options
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise NobiasError(f"{checkpoint.location} has no tokenizer. {TOKENIZER_HINT}")
    return tokenizer


def assemble_model(
    card: ModelCard, module: Any, tokenizer: Any, start_token: str | None
) -> LocalModel:
    """Return the model for `module` and `tokenizer`, both of which it may modify."""
    config = module.eval().config.get_text_config()
    if len(tokenizer) - len(tokenizer.added_tokens_decoder) > config.vocab_size:
        raise NobiasError(
            f"The tokenizer has {len(tokenizer):,} tokens, but {card.name} has "
            f"{config.vocab_size:,}, so it needs another tokenizer. {TOKENIZER_HINT}"
        )
    _disable_heap_trimming()
    query_builder = QUERY_BUILDERS[card.kind](
        TextCodec(tokenizer, start_token), module.config, card
    )
    # A fast network runs neither custom code nor hooks, whose effect a spot check can miss.
    is_standard = _is_from_transformers(type(module)) and not has_custom_hooks(module)
    fast_class = FAST_NETWORKS.get(type(module).__name__) if is_standard else None
    return LocalModel(
        card, query_builder, module, fast_class, _get_context_length(module, tokenizer)
    )


def has_custom_hooks(module: Any) -> bool:
    """Return whether a layer has a forward hook that transformers did not register."""
    return any(
        not _is_from_transformers(hook)
        for layer in module.modules()
        for hook in (*layer._forward_hooks.values(), *layer._forward_pre_hooks.values())
    )


@contextmanager
def explain_load_errors(name: str, hint: str = "Check its files.") -> Iterator[None]:
    """Silence transformers, and convert its exceptions to `NobiasError`."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except NobiasError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise NobiasError(
                f"Cannot load {name}: it comes with its own code, which was not run. "
                "If you trust it, add --trust-remote-code."
            ) from error
        if isinstance(error, torch.OutOfMemoryError):
            hint = "Try --dtype bfloat16 or --device cpu."
        cause = " ".join(str(error).split())[:300]
        raise NobiasError(f"Cannot load {name}: {cause} {hint}") from error


def check_device(name: str) -> torch.device:
    """Return the device `name` if this machine has it, and raise `NobiasError` otherwise."""
    counts = {"cuda": torch.cuda.device_count(), "mps": torch.backends.mps.is_available()}
    available = ["cpu", *(f"{kind}:{i}" for kind, count in counts.items() for i in range(count))]
    if name not in available and f"{name}:0" not in available:
        raise NobiasError(f"device {name!r} is not available. Choose from: {', '.join(available)}.")
    return torch.device(name)


def _is_from_transformers(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).startswith("transformers.")


def _load_weights(source: CheckpointSource) -> Any:
    card, weights, settings = source.card, source.weights, source.settings
    device_map: Any = None
    if settings.device:
        device_map = check_device(settings.device)
    elif torch.cuda.is_available():
        device_map = "auto"
    elif torch.backends.mps.is_available():
        device_map = "mps"
    weights.find_file("generation_config.json")  # raises if it is unreachable: it has stop tokens
    candidates = [*list_auto_classes(weights.read_json("config.json")), *AUTO_CLASSES]
    auto_class = next(each[1] for each in candidates if each[0] == card.kind)
    module, loading_info = getattr(transformers, auto_class).from_pretrained(
        weights.location,
        dtype=getattr(torch, card.dtype),
        device_map=device_map,
        trust_remote_code=settings.trust_remote_code,
        output_loading_info=True,
        **weights.hub_options,
    )
    if missing_keys := loading_info["missing_keys"]:
        raise NobiasError(
            f"{card.name} lacks weights for predicting words ({min(missing_keys)}), so its scores "
            "would be random. Use a checkpoint that has its language-model head."
        )
    return module


def _merge_adapter(module: Any, adapter: Checkpoint) -> Any:
    try:
        from peft import PeftModel
    except ImportError as error:
        raise NobiasError("An adapter needs peft. Run: pip install peft") from error
    # By default, mismatched weight names only warn, and the scores would be the base model's.
    adapted = PeftModel.from_pretrained(
        module, adapter.location, strict_adapter_check="error", **adapter.hub_options
    )
    # Merging into quantised weights would round the adapter's update away.
    is_quantized = getattr(module, "is_quantized", False)
    return adapted.get_base_model() if is_quantized else adapted.merge_and_unload()


def _disable_heap_trimming() -> None:
    """glibc returns each layer's buffers to the kernel, and mapping them again costs 5%."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in GLIBC_THRESHOLDS.items():
            ctypes.CDLL(None).mallopt(option, size)


def _get_context_length(module: Any, tokenizer: Any) -> int:
    limit = getattr(module.config.get_text_config(), "max_position_embeddings", None)
    if not limit:
        has_limit = tokenizer.model_max_length < 1e8
        return tokenizer.model_max_length if has_limit else DEFAULT_CONTEXT_LENGTH
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(table, "padding_idx", None)  # RoBERTa's positions start after it
    return limit if padding_index is None else limit - padding_index - 1
