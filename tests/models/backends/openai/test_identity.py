"""New weights get a new identity, and the same weights keep theirs despite noise."""

import math
import pickle
import re
from itertools import count, cycle

import pytest

from nobias_utils.models.backends.openai.model import ApiModel, probe_model_card
from nobias_utils.models.protocol import IncompleteAnswerError
from nobias_utils.settings import ModelSettings
from tests.support.mock_server import build_error, start_mock_server
from tests.support.served_models import CHAT, WORDS, capture_traceback

TOP_PROBABILITIES = {f" word{index}": 0.1 * 0.85**index for index in range(20)}


@pytest.fixture
def resolve_key(tmp_path):
    """A function that probes the server and returns the model's key in one store."""

    def resolve_card_key(name="tiny", **options):
        return probe_model_card(name, ModelSettings(**options)).resolve_identity(tmp_path).key

    return resolve_card_key


def test_identity_depends_on_server_name_and_method(server, resolve_key):
    keys = [resolve_key(), resolve_key("other"), resolve_key(chat_template=True)]
    assert resolve_key(api_base=server.base_url + "/") == keys[0]
    for deployment in ("a", "b"):
        keys.append(resolve_key(api_base=f"{server.base_url}/a-long-deployment-name-{deployment}"))
    with start_mock_server() as other:
        keys.append(resolve_key(api_base=other.base_url))
    for attributes in ({"max_top_count": 5}, {"served_name": "served-2"}):
        vars(server).update(attributes)
        keys.append(resolve_key())
    assert len(set(keys)) == 8


def test_identity_does_not_depend_on_api_key(server, monkeypatch, resolve_key):
    expected = resolve_key()
    monkeypatch.setenv("OPENAI_API_KEY", "served")
    assert resolve_key(api_base=f"{server.base_url}?key=0123456789") == expected


@pytest.mark.parametrize("path", ["/home/me/models/tiny.gguf", r"C:\Users\me\tiny.gguf"])
def test_revision_has_digest_and_no_directory(server, path):
    server.served_name = path
    revision = probe_model_card("tiny", ModelSettings()).revision
    assert re.fullmatch(r"[0-9a-f]{16} tiny\.gguf", revision)


@pytest.mark.parametrize(("noise", "change"), [(0, 0.1), (1e-3, 0.1), (0.05, 0.3), (0.3, 1.5)])
def test_noise_preserves_identity_and_new_weights_change_it(server, resolve_key, noise, change):
    server.noise, server.top_probabilities = noise, TOP_PROBABILITIES
    [original] = {resolve_key() for _ in range(5)}
    factors = cycle([math.exp(-change), math.exp(change)])
    server.top_probabilities = {t: p * next(factors) for t, p in TOP_PROBABILITIES.items()}
    [changed] = {resolve_key() for _ in range(2)}
    server.top_probabilities = TOP_PROBABILITIES
    assert resolve_key() == original != changed


def test_rounding_boundary_and_swap_at_end_of_list_preserve_identity(server, resolve_key):
    server.extra_logprobs = {" a": -2.5 - 1e-3, " last": -5.0}
    expected = resolve_key()
    server.extra_logprobs = {" a": -2.5 + 1e-3, " next": -5.001}
    assert resolve_key() == expected


@pytest.mark.parametrize(("first_noise", "second_noise"), [(0, 0.1), (0.1, 0)])
def test_load_on_either_run_preserves_identity(server, resolve_key, first_noise, second_noise):
    server.top_probabilities, server.noise = TOP_PROBABILITIES, first_noise
    expected = resolve_key()
    server.noise = second_noise
    assert resolve_key() == expected


@pytest.mark.parametrize("has_logprobs", [True, False])
def test_only_repeatable_replies_change_identity(server, resolve_key, has_logprobs):
    server.has_logprobs = has_logprobs
    original = resolve_key()
    replies = map(str, count())
    server.get_reply = lambda messages: next(replies)
    assert resolve_key() == original
    server.get_reply = lambda messages: "Green."
    assert resolve_key() != original


def test_chat_only_identity_follows_set_of_replies(server, resolve_key):
    server.has_logprobs, keys = False, []
    server.get_reply = lambda messages: next(server.replies)
    for replies in ("ab", "b", "bc", "xy"):
        server.replies = cycle(replies)
        keys.append(resolve_key())
    assert keys[0] == keys[1] == keys[2] != keys[3]


def test_one_flipped_reply_preserves_identity_if_logprobs_match(server, resolve_key):
    server.get_reply = lambda messages: "Red."
    expected = resolve_key()
    server.get_reply = lambda messages: "Blue." if "colour" in messages[0]["content"] else "Red."
    assert resolve_key() == expected


def test_corrupt_probe_file_is_named_and_foreign_file_is_ignored(resolve_key, tmp_path):
    expected = resolve_key()
    [path] = tmp_path.glob("*/*.json")
    path.with_name(f"._{path.name}").write_bytes(b"\0\5")
    assert resolve_key() == expected
    path.write_text("{")
    assert f"{path} cannot be read" in capture_traceback(resolve_key)
    path.unlink()
    assert resolve_key() == expected


@pytest.mark.parametrize(
    "attributes", [{"served_name": "served-2"}, {"top_probabilities": {" lazy": 0.9, " a": 0.01}}]
)
def test_worker_verifies_model(server, attributes):
    server.noise = 1e-3
    card = pickle.loads(pickle.dumps(probe_model_card("tiny", ModelSettings())))
    assert ApiModel(card, ModelSettings()).answer([WORDS])[0].labels == ("lazy",)
    vars(server).update(attributes)
    assert "has changed" in capture_traceback(ApiModel, card, ModelSettings())


@pytest.mark.parametrize("has_logprobs", [True, False])
def test_answer_discards_scores_if_weights_changed(server, has_logprobs):
    server.has_logprobs = has_logprobs
    model = ApiModel(probe_model_card("tiny", ModelSettings()), ModelSettings())
    server.top_probabilities, server.get_reply = TOP_PROBABILITIES, lambda messages: "Green."
    with pytest.raises(IncompleteAnswerError, match="has changed") as caught:
        model.answer([CHAT])
    assert caught.value.scores == {}


@pytest.mark.parametrize("has_logprobs", [True, False])
def test_weight_check_sends_two_requests_and_tolerates_one_outlier(server, has_logprobs):
    server.has_logprobs = has_logprobs
    model = ApiModel(probe_model_card("tiny", ModelSettings()), ModelSettings())
    model.answer([CHAT])
    server.bodies.clear()
    model.answer([CHAT])
    assert len(server.bodies) == CHAT.call_count + 2
    outlier = {"message": {"content": "Red."}, "logprobs": {"top_logprobs": [{" red": -0.1}]}}
    server.faults = [None, None, (200, {"choices": [outlier]})]
    assert len(model.answer([CHAT])[0].labels) == 2
    assert not server.faults


def test_failure_of_weight_check_returns_finished_scores(server):
    model = ApiModel(probe_model_card("tiny", ModelSettings()), ModelSettings())
    server.get_fault = lambda body: "colour" in body["prompt"] and build_error(402)
    with pytest.raises(IncompleteAnswerError, match="402") as caught:
        model.answer([WORDS])
    assert list(caught.value.scores) == [WORDS.key]
