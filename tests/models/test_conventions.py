"""Start tokens and chat templates, and the variants that record them."""

from dataclasses import replace

import pytest

from nobias_utils import NobiasError, load_model
from nobias_utils.models.conventions import TEXT_METHODS
from nobias_utils.models.protocol import Sentence
from nobias_utils.models.resolution import resolve_model
from nobias_utils.settings import ModelSettings
from tests.support import tiny_models
from tests.support.reference_implementation import ReferenceImplementation

SEPARATOR, TURN_START, TURN_END = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
SMOLLM = {"bos_token": TURN_START, "eos_token": TURN_END, "unk_token": SEPARATOR}
QWEN = {"eos_token": TURN_END, "pad_token": SEPARATOR}
MESSAGES = "{% for m in messages %}[{{ m.role }}] {{ m.content }}{% endfor %}"


def build_chat_model(directory, template, special_tokens):
    tiny_models.build_model("chat", directory)
    tokenizer = tiny_models.build_byte_tokenizer(template, **special_tokens)
    tokenizer.chat_template = tiny_models.CHAT_TEMPLATE
    tokenizer.save_pretrained(directory)
    return directory


@pytest.mark.parametrize(
    ("template", "special_tokens", "start_token", "changed_methods"),
    [
        (None, SMOLLM, SEPARATOR, {"Sentence", "Pair"}),
        (None, QWEN, SEPARATOR, {"Sentence", "Pair"}),
        (f"{TURN_START} $A", SMOLLM, SEPARATOR, set(TEXT_METHODS)),
        ("<s> $A", SMOLLM | {"cls_token": "<s>"}, "<s>", set()),
        (None, {"bos_token": "<s>", "eos_token": "<|eot_id|>"}, "<s>", set()),
    ],
)
def test_sentence_starts_with_document_separator(
    template, special_tokens, start_token, changed_methods, tmp_path
):
    model = load_model(build_chat_model(tmp_path, template, special_tokens))
    reference = ReferenceImplementation(tmp_path, "causal")
    expected = reference.score_causal_sentence("She ran.", start_token)
    assert model.answer([Sentence("She ran.")])[0].values[0] == pytest.approx(expected, abs=1e-3)
    assert model.card.runtime["start_token"] == start_token
    assert set(model.card.variants) == changed_methods


def test_start_token_does_not_change_scores_inside_chat_template(tmp_path):
    model = load_model(build_chat_model(tmp_path, None, SMOLLM), chat_template=True)
    assert (model.card.variants, model.card.runtime["start_token"]) == ({}, "chat template")


def test_turn_marker_without_separator_is_rejected(tmp_path):
    with pytest.raises(NobiasError, match="no known document separator"):
        load_model(build_chat_model(tmp_path, None, {"eos_token": TURN_END}))


@pytest.mark.parametrize(
    ("generation_prompt", "expected", "variant"),
    [
        ("[bot]", "[bot]", None),
        ("[bot]<think>\n", "[bot]<think>\n\n</think>\n\n", "thinking=off"),
        ("{% if enable_thinking is false %}[bot]{% endif %}", "[bot]", "thinking=off"),
        ("<|start|>assistant", "<|start|>assistant<|channel|>final<|message|>", "thinking=off"),
        ("{{ strftime_now('%d %b %Y') }}", "01 Jan 2026", "date=2026-01-01"),
    ],
)
def test_chat_template_has_no_open_thinking_and_fixed_date(
    generation_prompt, expected, variant, tmp_path
):
    directory = tiny_models.build_model("chat", tmp_path)
    template = MESSAGES + "{% if add_generation_prompt %}" + generation_prompt + "{% endif %}"
    (directory / "chat_template.jinja").write_text(template)
    model = load_model(directory, chat_template=True)
    assert model.codec.decode_ids(model.codec.encode_chat(["Who?"])) == f"[user] Who?{expected}"
    assert model.codec.decode_ids(model.query_builder.prefix).endswith(expected)
    assert model.card.variants == dict.fromkeys(["Chat", *TEXT_METHODS] if variant else [], variant)
    plain_card = resolve_model(str(directory), ModelSettings()).card
    assert plain_card.variants == ({"Chat": variant} if variant else {})


@pytest.mark.real
def test_smollm_instruct_starts_with_separator_of_base_model():
    base = resolve_model("HuggingFaceTB/SmolLM2-135M", ModelSettings()).card
    model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert (base.variants, model.card.runtime["start_token"]) == ({}, SEPARATOR)
    assert model.card.variants == dict.fromkeys(["Sentence", "Pair"], f"start={SEPARATOR}")
    assert model.card.key != replace(model.card, variants={}).key
