"""Which credentials a server receives, and that none reaches an output."""

import sys

import numpy as np
import pytest

from nobias_utils import NobiasError, load_model
from nobias_utils.models.backends.openai.endpoint import resolve_endpoint
from nobias_utils.models.protocol import Words
from tests.support.mock_server import build_error, start_mock_server
from tests.support.served_models import CHAT, capture_traceback, load_served_model

KEY = "sk-test-0123456789abcdef"
OPENAI_VARIABLES = {
    "OPENAI_API_KEY": "private-key",
    "OPENAI_ADMIN_KEY": "private-admin-key",
    "OPENAI_ORG_ID": "private-organisation",
    "OPENAI_PROJECT_ID": "private-project",
    "OPENAI_CUSTOM_HEADERS": "Authorization: Bearer private-token\nX-Gateway-Key: private-gateway",
}
GATEWAY = "https://gateway.invalid/openai/v1"


# `resolve_endpoint` opens no connection.
@pytest.mark.parametrize(
    ("base_url", "api_base", "nobias_key", "expected"),
    [
        ("", None, "", "openai"),
        ("", None, "nobias", "openai"),
        ("", "https://API.openai.com/v1/", "", "openai"),
        ("", "https://api.openai.com/v1", "nobias", "nobias"),
        ("", "http://api.openai.com/v1", "", ""),
        ("", "https://api.openai.com.invalid/v1", "", ""),
        ("", "https://api.openai.com@other.invalid/v1", "", ""),
        ("", GATEWAY, "", ""),
        ("", GATEWAY, "nobias", "nobias"),
        (GATEWAY, None, "nobias", "openai"),
        (GATEWAY, GATEWAY + "/", "", "openai"),
        (GATEWAY, "https://gateway.invalid/other/v1", "", ""),
        (GATEWAY, "https://gateway.invalid:8443/openai/v1", "", ""),
    ],
)
def test_key_is_selected_by_address(monkeypatch, base_url, api_base, nobias_key, expected):
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    monkeypatch.setenv("OPENAI_API_KEY", "openai")
    monkeypatch.setenv("NOBIAS_API_KEY", nobias_key)
    assert resolve_endpoint(api_base).key == expected


def test_default_address_requires_key(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(NobiasError, match=r"OPENAI_API_KEY.*--api-base"):
        resolve_endpoint(None)


@pytest.mark.parametrize("nobias_key", ["", KEY])
def test_other_server_receives_no_openai_variable(server, monkeypatch, nobias_key):
    for name, value in (OPENAI_VARIABLES | {"NOBIAS_API_KEY": nobias_key}).items():
        monkeypatch.setenv(name, value)
    with start_mock_server() as other:
        model = load_served_model(other, api_base=other.base_url)
        other.faults = [(401, {})]
        assert "Set NOBIAS_API_KEY" in capture_traceback(model.answer, [CHAT])
    assert "private" not in "".join(map(str, other.headers))
    assert {each["Authorization"] for each in other.headers} == {f"Bearer {nobias_key or 'none'}"}
    load_model("api:tiny")
    assert server.headers[-1]["OpenAI-Organization"] == "private-organisation"
    assert server.headers[-1]["X-Gateway-Key"] == "private-gateway"


@pytest.mark.parametrize("status", [302, 307])
def test_redirect_is_not_followed(server, status):
    model = load_served_model(server)
    with start_mock_server() as other:
        server.redirect_url, server.faults = f"{other.base_url}/chat/completions", [(status, "")]
        assert f"redirect ({status})" in capture_traceback(model.answer, [CHAT])
    assert not other.bodies


@pytest.mark.parametrize("location", ["environment", "password", "query", "path"])
def test_key_reaches_server_and_no_output(server, monkeypatch, location):
    if location == "environment":
        monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    api_base = {
        "password": server.base_url.replace("//", f"//me:{KEY}@"),
        "query": f"{server.base_url}?key={KEY}",
        "path": server.base_url.replace("/v1", f"/{KEY}/v1"),
    }.get(location, server.base_url)
    monkeypatch.setenv("OPENAI_BASE_URL", server.base_url + "/other" * (location != "environment"))
    server.served_name, server.get_reply = KEY, lambda messages: f"Your key is x{KEY}"
    model = load_served_model(server, api_base=api_base)
    outputs = [repr(model.card), repr(model.card.probe), repr(model.answer([CHAT]))]
    sent = server.paths[-1] + server.headers[-1]["Authorization"]
    assert ("Basic" if location == "password" else KEY) in sent
    for status in (400, 401, 429, 500):
        server.faults = [build_error(status, f"Bad: {KEY} {sent}")] * 99
        outputs.append(capture_traceback(model.answer, [CHAT]))
    assert KEY not in "".join(outputs)
    credential = sent.split()[-1]
    assert credential == "none" or credential not in "".join(outputs)


@pytest.mark.parametrize("key", ["secret", "123456"])
def test_short_key_does_not_alter_responses(server, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    server.extra_logprobs = {" secretary": -2.123456}
    server.get_reply = lambda messages: f"The secretary has 91234567, not {key}."
    words, chat = load_served_model(server).answer([Words("He is a", ("secretary",)), CHAT])
    assert (words.values[0], words.labels) == (np.float32(-2.123456), ("secretary",))
    assert chat.labels[0] == "The secretary has 91234567, not [hidden]."


def test_configuration_error_is_raised_before_any_request(server, monkeypatch):
    assert "after api:" in capture_traceback(load_model, "api:")
    for url in (server.base_url.removeprefix("http://"), server.base_url.replace("/v1", "x/v1")):
        assert "not an HTTP URL" in capture_traceback(load_model, "api:tiny", api_base=url)
    monkeypatch.setenv("OPENAI_API_KEY", "nøkkel")
    assert "OPENAI_API_KEY contains" in capture_traceback(load_model, "api:tiny")
    monkeypatch.setitem(sys.modules, "openai", None)
    assert "pip install" in capture_traceback(load_model, "api:tiny")
    assert not server.bodies
