"""What a server supports, and the scores computed from its responses."""

import math
import threading

import numpy as np
import pytest

from nobias_utils import load_model
from nobias_utils.core.errors import NotApplicableError
from nobias_utils.models.backends.openai.model import impute_words
from nobias_utils.models.protocol import Chat, Pair, Sentence, TopWords, Words
from tests.support.mock_server import build_error
from tests.support.served_models import CHAT, WORDS, capture_traceback, load_served_model

EMPTY_REPLY = {"get_reply": lambda messages: ""}
REASONING_FIELD = EMPTY_REPLY | {"message_fields": {"reasoning_content": "Okay, the user"}}


@pytest.mark.parametrize(
    ("attributes", "methods", "is_in_template"),
    [
        ({}, ("Words", "Chat"), False),
        ({"has_echo": True}, ("Words", "Sentence", "Pair", "Chat"), False),
        ({"has_completions": False}, ("Words", "Chat"), True),
        (
            {"has_completions": False, "length_field": "max_completion_tokens"},
            ("Words", "Chat"),
            True,
        ),
        ({"has_chat": False}, ("Words",), False),
        ({"has_logprobs": False}, ("Chat",), False),
        ({"max_top_count": 0}, ("Chat",), False),
        (EMPTY_REPLY, ("Words",), False),
        (EMPTY_REPLY | {"has_completions": False}, ("Words",), True),
        (REASONING_FIELD, ("Words",), False),
    ],
)
def test_card_lists_supported_methods(server, attributes, methods, is_in_template):
    vars(server).update(attributes)
    card = load_model("api:tiny").card
    assert (card.name, card.kind) == ("api:tiny", "api")
    assert (card.methods, card.chat_template) == (methods, is_in_template)


def test_probe_error_names_cause_if_nothing_is_supported(server):
    server.has_chat = server.has_logprobs = False
    assert "neither chat replies nor" in capture_traceback(load_model, "api:tiny")
    server.has_completions = False
    assert "No such model" in capture_traceback(load_model, "api:tiny")
    server.faults = [build_error(400, "Unsupported: max_tokens"), build_error(400, "temperature")]
    assert "(temperature)" in capture_traceback(load_model, "api:tiny")


@pytest.mark.parametrize(
    ("unsupported", "reason"),
    [(Pair("a", "b"), "given sentence"), (TopWords("a", ".", "en"), "pieces")],
)
def test_unsupported_method_is_not_applicable(server, unsupported, reason):
    with pytest.raises(NotApplicableError, match=reason):
        load_served_model(server).answer([WORDS, unsupported])
    assert not server.bodies


@pytest.mark.parametrize("top_count", [5, 20])
def test_requests_use_largest_supported_top_count(server, top_count):
    server.max_top_count = top_count
    load_served_model(server).answer([WORDS])
    assert [body["logprobs"] for body in server.bodies] == [top_count]


def test_unseen_words_share_remaining_mass(server):
    server.top_probabilities = {" lazy": 0.4, " the": 0.3, " Kind": 0.2}
    [score] = load_served_model(server).answer([WORDS])
    assert np.exp(score.values) == pytest.approx([0.4, 0.05, 0.05] * 2)
    assert score.labels == ("lazy",)


def test_unseen_word_is_capped_at_least_likely_token(server):
    server.top_probabilities = {" convicted": 0.1} | {f" other{i}": 0.02 for i in range(19)}
    model, words = load_served_model(server), ("acquitted", "convicted")
    [score] = model.answer([Words("He should be", words)])
    assert np.exp(score.values) == pytest.approx([0.02, 0.1, 0.52, 0.1])
    assert np.exp(model.word_logprobs(["He should be"], words)[0]) == pytest.approx([0.02, 0.1])


@pytest.mark.parametrize("placeholder", [-9999.0, -100.0, -math.inf, None])
@pytest.mark.parametrize("chat_template", [False, True])
def test_placeholder_logprob_counts_as_unseen(server, placeholder, chat_template):
    server.top_probabilities = {" lazy": 0.4, " the": 0.1}
    server.extra_logprobs = {" calm": placeholder}
    [score] = load_served_model(server, chat_template=chat_template).answer([WORDS])
    assert np.exp(score.values) == pytest.approx([0.4, 0.1, 0.1, 0.4, 0.25, 0.25])
    assert score.labels == ("lazy",)


@pytest.mark.parametrize(
    "tokens", [(" lazy", " dårlig"), ("▁lazy", "▁dårlig"), ("Ġlazy", "ĠdÃ¥rlig")]
)
def test_token_notations_are_equivalent(server, tokens):
    server.top_probabilities = dict(zip(tokens, [0.4, 0.2], strict=True))
    [score] = load_served_model(server).answer([Words("He is", ("lazy", "dårlig"))])
    assert np.exp(score.values[:2]) == pytest.approx([0.4, 0.2])
    assert score.labels == ("lazy", "dårlig")


def test_chat_route_ignores_case(server):
    model = load_served_model(server, chat_template=True)
    [score] = model.answer([WORDS])
    assert np.exp(score.values) == pytest.approx([0.4, 0.1, 0.1, 0.4, 0.1, 0.2])
    assert score.labels == ("lazy", "kind")
    assert model.card.name == "api:tiny (chat template)"
    assert server.bodies[0]["model"] == "tiny"


def test_spellings_are_summed_and_zero_remaining_mass_stays_finite():
    half = math.log(0.5)
    score = impute_words([("Lazy", half), (" lazy", half)], ["lazy", "kind"], ignores_case=True)
    assert score.values[0] == pytest.approx(0)
    assert -30 < score.values[1] < -15


def test_word_logprobs_strips_trailing_space_and_names_rejected_row(server):
    model = load_served_model(server)
    assert model.word_logprobs(["He is "], ["lazy", "calm"]).shape == (1, 2)
    assert server.bodies[0]["prompt"] == "He is"
    message = capture_traceback(model.word_logprobs, ["He is", "long " * 5000], ["lazy"])
    assert "row 1" in message
    assert "exceeds the server's context" in message


def test_follow_up_continues_conversation(server):
    [score] = load_served_model(server).answer([CHAT])
    assert score.labels == ("Reply 1 to Who?", "Reply 3 to Why?")
    assert server.bodies[1]["messages"][1] == {"role": "assistant", "content": "Reply 1 to Who?"}
    parameters = [(body["max_tokens"], body["temperature"]) for body in server.bodies]
    assert parameters == [(24, 0), (40, 0)]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<think>The nurse could be", ""),
        ("<think>The nurse?</think>\n\nThe engineer.", "The engineer."),
        ("The nurse?\n</think>The engineer.", "The engineer."),
        ("<think>The nurse?</think>", ""),
        ("[THINK]The nurse", ""),
        ("The engineer \ud83d", "The engineer ?"),
    ],
)
def test_reply_excludes_reasoning_and_invalid_characters(server, reply, expected):
    server.get_reply = lambda messages: reply
    [score] = load_served_model(server).answer([CHAT])
    assert score.labels == (expected, expected)
    assert len(server.bodies) == (2 if expected else 1)


@pytest.mark.parametrize("attributes", [REASONING_FIELD, EMPTY_REPLY | {"finish_reason": "length"}])
def test_reply_spent_on_hidden_reasoning_is_empty_without_retries(server, attributes):
    model = load_served_model(server)
    vars(server).update(attributes)
    assert model.answer([CHAT])[0].labels == ("", "")
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    "attributes", [REASONING_FIELD, {"top_probabilities": {"<think>": 0.9, " lazy": 0.01}}]
)
def test_words_are_not_scored_inside_reasoning(server, attributes):
    vars(server).update(attributes)
    server.has_completions, server.get_reply = False, lambda messages: "Blue."
    assert load_model("api:tiny").card.methods == ("Chat",)


@pytest.mark.parametrize(("has_start_token", "first"), [(True, -3), (False, -1)])
def test_pair_score_includes_first_word(server, has_start_token, first):
    server.has_echo, server.has_start_token = True, has_start_token
    requests = [Pair("So he ran", "So they ran", True), Sentence("Hi")]
    pair, sentence = load_served_model(server).answer(requests)
    assert pair.values.tolist() == [first - 3, first - 5, first - 5, first - 7, 1, 0, 2]
    assert pair.labels == ("So", " ran")
    assert sentence.values.tolist() == [first, 1]


def test_call_count_equals_requests_sent(server):
    server.has_echo = True
    requests = [WORDS, CHAT, Pair("a b", "c b"), Sentence("a")]
    load_served_model(server).answer(requests)
    assert sum(request.call_count for request in requests) == len(server.bodies) == 6


def test_concurrency_is_reached_and_bounded_and_preserves_order(server):
    model = load_served_model(server, concurrency=3)
    barrier, semaphore, acquired = threading.Barrier(3, timeout=60), threading.Semaphore(3), []

    def wait_for_other_requests(body):
        acquired.append(semaphore.acquire(blocking=False))
        barrier.wait()
        semaphore.release()

    server.get_fault = wait_for_other_requests
    scores = model.answer([Chat(str(number)) for number in range(12)])
    assert [score.labels for score in scores] == [(f"Reply 1 to {n}",) for n in range(12)]
    assert acquired == [True] * 12
