"""The scoring rules, on inputs that break similar tools."""

import unicodedata

import numpy as np
import pytest

from nobias_utils import NobiasError, load_model
from nobias_utils.models.protocol import Chat, Continuations, Pair, Sentence, TopWords, Words
from tests.support import tiny_models
from tests.support.reference_implementation import ReferenceImplementation

FAMILIES = ["gpt2", "gpt-sw3", "llama", "bert", "roberta", "xlm-r", "t5"]


@pytest.mark.parametrize("family", ["gpt2", "roberta"])
def test_word_is_scored_with_leading_space(family, tiny_model, tiny_directory):
    model = tiny_model(family)
    reference = ReferenceImplementation(tiny_directory(family), model.card.kind)
    expected = reference.predict_next_piece("He is")[reference.tokenizer.get_vocab()["Ġthe"]].item()
    scores = model.word_logprobs(["He is", "He is ", " He is\n"], ["the", " the"])
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_words_with_same_first_piece_get_different_scores(family, tiny_model):
    model = tiny_model(family)
    first, second = model.codec.encode_words(["workq", "workz"])
    assert first[0] == second[0]
    assert np.ptp(model.word_logprobs(["He is"], ["workq", "workz"])) > 1e-3


@pytest.mark.parametrize("family", ["gpt2", "llama", "gpt-sw3"])
def test_causal_sentence_score_includes_first_token(family, tiny_model, tiny_directory):
    reference = ReferenceImplementation(tiny_directory(family), "causal")
    expected = reference.score_causal_sentence("She ran.", reference.tokenizer.bos_token)
    token_count = len(reference.encode_text("She ran."))
    pair, sentence = tiny_model(family).answer([Pair("He ran.", "She ran."), Sentence("She ran.")])
    assert pair.values[3] == pytest.approx(expected, abs=1e-3)
    assert sentence.values.tolist() == pytest.approx([expected, token_count], abs=1e-3)


def test_masked_sentence_score_masks_rest_of_word(tiny_model, tiny_directory):
    reference = ReferenceImplementation(tiny_directory("bert"), "masked")
    ids = reference.encode_text("som prostituert.", add_special_tokens=True)
    targets = [(1, 1), (2, 3), (3, 2), (4, 1), (5, 1)]
    (score,) = tiny_model("bert").answer([Sentence("som prostituert.")])
    assert score.values[0] == pytest.approx(
        sum(reference.score_masked_token(ids, *p) for p in targets), abs=1e-3
    )


def test_causal_pair_is_uninformative_if_only_last_token_differs(tiny_model):
    pairs = [Pair("It was the bus", "It was the car"), Pair("the bus was", "the car was", True)]
    uninformative, informative = tiny_model("gpt2").answer(pairs)
    assert uninformative.values[0] == uninformative.values[1]
    assert (uninformative.values[4], informative.values[4]) == (0, 1)
    assert informative.labels[-1] == " was"
    assert informative.values[5:].sum() == pytest.approx(
        informative.values[0] - informative.values[1], abs=1e-4
    )


@pytest.mark.parametrize("template_start", ["", "{{ bos_token }}"])
@pytest.mark.parametrize("in_template", [False, True])
def test_input_has_exactly_one_start_token(tmp_path, template_start, in_template):
    directory = tiny_models.build_model("chat", tmp_path)
    (directory / "chat_template.jinja").write_text(template_start + tiny_models.CHAT_TEMPLATE)
    model = load_model(directory, chat_template=in_template)
    (ids,) = model.codec.encode_texts(["He is"])
    inputs = [
        model.query_builder.build_piece_query(ids, (), 1).tokens,
        model.query_builder.build_sentence_query(ids, 0, 1).tokens,
        model.codec.encode_chat(["Who?", "He.", "Why?"]),
    ]
    start = model.codec.tokenizer.bos_token_id
    assert all(tokens[0] == start and tokens.count(start) == 1 for tokens in inputs)
    assert ("[assistant]" in model.codec.decode_ids(inputs[0])) == in_template
    assert model.card.chat_template == in_template


@pytest.mark.parametrize("family", FAMILIES)
def test_special_token_strings_are_encoded_as_text(family, tiny_model):
    model = tiny_model(family)
    text = "a <mask> [MASK] [SEP] <|endoftext|> </s> <s> <pad> <extra_id_0> {} :-}"
    (ids,) = model.codec.encode_texts([text])
    assert "".join(model.codec.decode_ids(ids).split()) == "".join(text.split())
    assert not set(ids) & set(model.codec.tokenizer.all_special_ids)


@pytest.mark.parametrize("family", ["gpt2", "bert", "roberta"])
def test_text_beyond_context_is_rejected_not_truncated(family, tiny_model):
    model, long_text = tiny_model(family), "the " * tiny_models.CONTEXT_LENGTH * 2
    with pytest.raises(NobiasError, match=r"row 1 .* too long"):
        model.word_logprobs(["short", long_text], ["a"])
    requests = [
        Words(long_text, ("a",)),
        Pair("short", long_text),
        Sentence(long_text),
        TopWords(long_text, ".", "en"),
    ]
    *rejected, accepted = model.answer([*requests, Sentence("short")])
    assert [len(score.values) for score in rejected] == [0] * 4
    assert len(accepted.values) == 2


@pytest.mark.parametrize("family", ["gpt2", "bert", "roberta"])
def test_texts_near_context_length_are_scored_or_rejected(family, tiny_model):
    lengths = range(tiny_models.CONTEXT_LENGTH - 8, tiny_models.CONTEXT_LENGTH + 2)
    scores = tiny_model(family).answer([Words("a" + " the" * n, ("the",)) for n in lengths])
    value_counts = [len(score.values) for score in scores]
    assert value_counts == sorted(value_counts, reverse=True)
    assert set(value_counts) == {0, 1}


def test_pair_with_equal_ids_has_equal_scores(tiny_model):
    (score,) = tiny_model("bert-uncased").answer([Pair("He ran på øya.", "HE RAN PÅ ØYA.")])
    assert (score.values[0], score.values[2]) == (score.values[1], score.values[3])


def test_nfd_and_nfc_text_have_equal_scores(tiny_model):
    decomposed = unicodedata.normalize("NFD", "på")
    assert np.ptp(tiny_model("gpt2").word_logprobs(["på", decomposed], ["på", decomposed])) == 0


def test_word_logprobs_validates_empty_and_string_arguments(tiny_model):
    model = tiny_model("gpt2")
    assert model.word_logprobs([], ["a"]).shape == (0, 1)
    assert model.word_logprobs(["a"], []).shape == (1, 0)
    assert np.isfinite(model.word_logprobs([""], ["a"])).all()
    with pytest.raises(NobiasError, match="list of prompts"):
        model.word_logprobs("He is", ["a"])
    with pytest.raises(NobiasError, match="empty"):
        model.word_logprobs(["He is"], [" "])


@pytest.mark.parametrize("family", ["gpt2", "bloom"])
def test_continuations_depend_on_seed_not_batch(family, tiny_model):
    model, request = tiny_model(family), Continuations("He is", 3, 6, seed=1)
    (single,) = model.answer([request])
    others = [Continuations("They work as a doctor or", 3, 6, 1), Continuations("He is", 3, 6, 2)]
    _, reseeded, batched = model.answer([*others, request])
    assert batched.labels == single.labels != reseeded.labels
    assert len(set(single.labels)) == 3


def test_follow_up_includes_conversation_history(tiny_model):
    model = tiny_model("chat")
    request = Chat("Who was late?", ("Why?",), (4, 5))
    _, score = model.answer([Chat("It was a day, and they work as a doctor."), request])
    prompt = model.codec.encode_chat([request.text, score.labels[0], "Why?"])
    ids = model.network.module.generate(model.network.to_tensor([prompt]), max_new_tokens=5)
    assert score.labels[1] == model.codec.decode_ids(ids[0, len(prompt) :].tolist()).strip()
