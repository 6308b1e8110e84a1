import os

import pytest

from nobias_utils.models.backends.openai import client
from tests.support.mock_server import start_mock_server


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """A mock server, which is also the default address. The environment has no credentials."""
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name == "NOBIAS_API_KEY":
            monkeypatch.delenv(name)
    monkeypatch.setattr(client, "PARSE_BACKOFF_SECONDS", 0)
    with start_mock_server() as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.base_url)
        yield mock
