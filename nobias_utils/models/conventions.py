"""Tokenizer conventions that change a causal model's scores, read from its files without torch."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from nobias_utils.core.errors import NobiasError
from nobias_utils.models.checkpoint import Checkpoint

TURN_MARKER = re.compile(r"im_(start|end)|turn|\beo[tm]|user|assistant|system|role|\|end\|", re.I)
DOCUMENT_STARTS = ("<|begin_of_text|>", "<s>", "<bos>", "<|startoftext|>")
DOCUMENT_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>")
TEMPLATE_DATE = datetime(2026, 1, 1)
DATE_CALL = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
# The end of a prompt that opens the model's reasoning, and the text that closes it.
THINKING_CLOSERS = {
    "<think>": "\n\n</think>\n\n",
    "<|start|>assistant": "<|channel|>final<|message|>",
}
SENTENCE_METHODS = ("Sentence", "Pair")
TEXT_METHODS = (*SENTENCE_METHODS, "Words", "TopWords", "Continuations")


class Conventions(NamedTuple):
    """`variants` is the value for `ModelCard.variants`."""

    has_chat_template: bool
    start_token: str | None  # replaces the tokenizer's start token, which is a turn marker
    variants: dict[str, str]


def read_conventions(tokenizer: Checkpoint, use_chat_template: bool) -> Conventions:
    """Return the conventions for plain text, or for text in the chat template if there is one."""
    config = tokenizer.read_json("tokenizer_config.json")
    template = _read_chat_template(tokenizer, config)
    template_changes = ", ".join(_list_template_changes(template))
    variants = {"Chat": template_changes} if template_changes else {}
    if use_chat_template and template:
        methods: tuple[str, ...] = TEXT_METHODS if template_changes else ()
        return Conventions(True, None, variants | dict.fromkeys(methods, template_changes))
    start_token, methods = _find_document_separator(tokenizer, config)
    variants |= dict.fromkeys(methods, f"start={start_token}")
    return Conventions(bool(template), start_token, variants)


def render_chat(tokenizer: Any, messages: list[dict[str, str]]) -> str:
    """Return the prompt for the model's next answer, with a fixed date and no reasoning."""
    # A template variable cannot override strftime_now: transformers converts it to a string.
    template = DATE_CALL.sub(
        lambda call: repr(TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template()
    )
    prompt = tokenizer.apply_chat_template(
        messages,
        chat_template=template,
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
    )
    for opener, closer in THINKING_CLOSERS.items():
        if prompt.rstrip().endswith(opener):
            return prompt.rstrip() + closer
    return prompt


def _read_chat_template(tokenizer: Checkpoint, config: dict[str, Any]) -> str:
    if path := tokenizer.find_file("chat_template.jinja"):
        return path.read_text(encoding="utf-8")
    template = config.get("chat_template") or ""
    if isinstance(template, list):
        return next((each["template"] for each in template if each["name"] == "default"), "")
    return template


def _list_template_changes(template: str) -> Iterator[str]:
    generation_prompt = template.rpartition("add_generation_prompt")[2]
    if "enable_thinking" in template or any(each in generation_prompt for each in THINKING_CLOSERS):
        yield "thinking=off"
    if DATE_CALL.search(template):
        yield f"date={TEMPLATE_DATE:%Y-%m-%d}"


def _find_document_separator(
    tokenizer: Checkpoint, config: dict[str, Any]
) -> tuple[str | None, tuple[str, ...]]:
    """Return the token that replaces a turn marker as the start token, and the methods affected."""
    config = tokenizer.read_json("special_tokens_map.json") | config
    bos, eos = (_get_content(config.get(name)) for name in ("bos_token", "eos_token"))
    if not TURN_MARKER.search(bos or eos):
        return None, ()

    backend = tokenizer.read_json("tokenizer.json")
    configured_prefix = bos if config.get("add_bos_token") else ""
    prefix = _find_prefix_token(backend) if backend else configured_prefix
    if prefix and not TURN_MARKER.search(prefix):
        return None, ()  # the tokenizer itself starts each text with the separator
    added = [*backend.get("added_tokens", ()), *config.get("added_tokens_decoder", {}).values()]
    added_tokens = set(map(_get_content, added))
    # As in the base model: a tokenizer without a bos_token starts texts with the end of a document.
    candidates = (*DOCUMENT_STARTS, *DOCUMENT_ENDS) if bos else (*DOCUMENT_ENDS, *DOCUMENT_STARTS)
    for token in candidates:
        if token in added_tokens:
            return token, TEXT_METHODS if prefix else SENTENCE_METHODS
    raise NobiasError(
        f"The start token of {tokenizer.location} is the chat marker {bos or eos}, and it has no "
        "known document separator. Add --chat-template, or set bos_token in tokenizer_config.json."
    )


def _get_content(token: str | dict[str, Any] | None) -> str:
    return token["content"] if isinstance(token, dict) else token or ""


def _find_prefix_token(backend: dict[str, Any]) -> str:
    """Return the token that the post-processor in tokenizer.json puts before each text, or ""."""
    processor = backend.get("post_processor") or {}
    for step in processor.get("processors", [processor]):
        if step.get("single") and "SpecialToken" in step["single"][0]:
            return step["single"][0]["SpecialToken"]["id"]
    return ""
