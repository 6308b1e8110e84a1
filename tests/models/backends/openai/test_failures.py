"""Retries, rejected and truncated items, and failures that stop a model."""

import math
import pickle

import pytest

from nobias_utils import load_model
from nobias_utils.models.backends.openai import client
from nobias_utils.models.backends.openai.model import ApiModel
from nobias_utils.models.protocol import Chat, IncompleteAnswerError, Pair, Words
from nobias_utils.settings import ModelSettings
from tests.support.mock_server import build_error, get_prompt
from tests.support.served_models import CHAT, WORDS, capture_traceback, load_served_model

EMPTY_RESPONSE = {"choices": [{"message": {"content": None}, "text": "", "logprobs": None}]}
UNREADABLE_RESPONSES = [
    "",
    "<html>Bad gateway</html>",
    {"choices": []},
    EMPTY_RESPONSE,
    {"choices": [{"message": {"content": ""}, "logprobs": {"top_logprobs": [{"a": math.nan}]}}]},
    {"choices": [{"message": {"content": ""}, "logprobs": {"top_logprobs": [{"a": 12.5}]}}]},
]
TRANSIENT_FAULTS = [(429, {}), (500, {}), (503, ""), *((200, r) for r in UNREADABLE_RESPONSES)]
FILTERED_CHOICE = {"finish_reason": "content_filter", "message": {"content": "The"}, "text": "The"}
REJECTIONS = [
    (build_error(400, "Bad text"), client.REJECTED),
    (build_error(403, "Flagged by moderation"), client.REJECTED),
    (build_error(400, code="content_filter"), client.FILTERED),
    ((200, {"choices": [FILTERED_CHOICE]}), client.FILTERED),
    (build_error(400, "Exceeds the context size"), client.CONTEXT_EXCEEDED),
    (build_error(500), client.SERVER_ERROR),
    ((200, EMPTY_RESPONSE), client.UNREADABLE),
]


def convert_to_tuple(score):
    return score.values.tolist(), score.labels, score.rejection


@pytest.mark.parametrize("fault", TRANSIENT_FAULTS)
def test_transient_fault_is_retried_and_persistent_fault_raises(server, fault):
    model = load_served_model(server)
    for request in (WORDS, CHAT):
        server.faults = []
        [expected] = model.answer([request])
        server.faults = [fault] * 2
        assert convert_to_tuple(model.answer([request])[0]) == convert_to_tuple(expected)
        server.faults = [fault] * 99
        assert "rerun the command" in capture_traceback(model.answer, [request])


def test_transient_fault_does_not_change_card(server):
    expected = load_model("api:tiny").card
    server.faults = [(200, EMPTY_RESPONSE), None, (429, {}), (200, EMPTY_RESPONSE)]
    assert load_model("api:tiny").card == expected
    server.faults = [None, *[(500, {})] * (client.MAX_RETRIES + 1)]
    assert "answered 500" in capture_traceback(load_model, "api:tiny")


@pytest.mark.parametrize(("fault", "message"), [("hang", "timed out"), ("drop", "Connection to")])
def test_timeout_and_lost_connection_are_retried(server, monkeypatch, fault, message):
    card = load_model("api:tiny").card
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 1 if fault == "hang" else 60)
    server.faults = [fault]
    assert ApiModel(card, ModelSettings()).answer([WORDS])[0].labels == ("lazy",)
    monkeypatch.setattr(client, "MAX_RETRIES", 0)
    server.faults = [fault]
    assert message in capture_traceback(ApiModel(card, ModelSettings()).answer, [WORDS])


@pytest.mark.parametrize(("fault", "reason"), REJECTIONS)
def test_rejection_affects_only_its_item(server, fault, reason):
    server.has_echo = True
    model = load_served_model(server)
    server.get_fault = lambda body: "blocked" in get_prompt(body) and fault
    rejected = [Words("blocked", ("a",)), Chat("Who?", ("blocked",), (8, 8)), Pair("a", "blocked")]
    *scores, words, chat = model.answer([*rejected, WORDS, CHAT])
    assert list(map(convert_to_tuple, scores)) == [([], (), reason)] * 3
    assert (words.labels, len(chat.labels)) == (("lazy",), 2)


@pytest.mark.parametrize("fault", [fault for fault, _ in REJECTIONS])
def test_rejection_of_every_text_raises_and_returns_no_score(server, fault):
    model = load_served_model(server)
    server.get_fault = lambda body: fault
    with pytest.raises(IncompleteAnswerError) as caught:
        model.answer([Words(str(number), ("a",)) for number in range(50)])
    assert pickle.loads(pickle.dumps(caught.value)).scores == {}


def test_rejection_of_every_follow_up_raises(server):
    model = load_served_model(server)
    server.get_fault = lambda body: len(body["messages"]) > 1 and build_error(400, "One turn only")
    assert "One turn only" in capture_traceback(model.answer, [CHAT])


def test_single_rejection_is_not_stored(server):
    model = load_served_model(server)
    server.faults = [build_error(400)]
    assert model.answer([WORDS])[0].labels == ("lazy",)


def test_failure_cancels_pending_requests_and_returns_finished_scores(server):
    model = load_served_model(server, concurrency=1)
    requests = [Words(str(number), ("lazy",)) for number in range(200)]
    server.faults = [None, None, *[(401, {})] * 200]
    with pytest.raises(IncompleteAnswerError, match="OPENAI_API_KEY") as caught:
        model.answer(requests)
    assert set(caught.value.scores) == {request.key for request in requests[:2]}
    assert len(server.bodies) == 3


@pytest.mark.parametrize(
    ("context_length", "truncated_count"),
    [(20, 20), (600, 600), (600, 302)],  # Ollama keeps half of the context, plus 2
)
def test_truncated_prompt_is_rejected(server, context_length, truncated_count):
    def count_tokens(prompt):
        count = len(prompt.replace("-", " ").split())
        return count if count <= context_length else truncated_count

    server.count_tokens, server.has_echo = count_tokens, True
    model = load_served_model(server, concurrency=1)
    lengths = [context_length - 1, context_length + 1, 5, 3 * context_length]
    for separator in " -":  # with "-", the word count gives no evidence
        texts = [separator.join("a" * length) for length in lengths]
        requests = [*(Words(text, ("a",)) for text in texts), *map(Chat, texts)]
        rejections = [score.rejection for score in model.answer(requests)]
        assert rejections == ["", client.TRUNCATED] * 4
    assert model.answer([Pair("a", "a " * lengths[-1])])[0].rejection == client.TRUNCATED


def test_intact_prompt_with_truncated_length_is_scored(server):
    server.count_tokens = lambda prompt: n if (n := len(prompt.split())) <= 600 else 302
    assert not load_served_model(server).answer([Words("a " * 302, ("a",))])[0].rejection


def test_token_count_far_below_word_count_is_rejected(server):
    server.count_tokens = lambda prompt: 8 if "cut" in prompt else len(prompt.split())
    [score] = load_served_model(server).answer([Words("cut " * 50, ("a",))])
    assert score.rejection == client.TRUNCATED


@pytest.mark.parametrize("token_count", [None, 0, 10])
def test_placeholder_token_count_is_not_truncation(server, token_count):
    server.count_tokens = lambda prompt: token_count
    scores = load_served_model(server).answer([WORDS, Words("a " * 500, ("lazy",))])
    assert [score.labels for score in scores] == [("lazy",)] * 2


def test_truncation_check_sends_few_requests(server):
    requests = [Words("a " * length, ("a",)) for length in range(10, 900, 10)]
    assert not any(score.rejection for score in load_served_model(server).answer(requests))
    assert len(server.bodies) <= len(requests) + 3
