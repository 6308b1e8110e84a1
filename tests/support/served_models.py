"""Requests and helpers that the tests of served models share."""

import traceback

import pytest

from nobias_utils import NobiasError, load_model
from nobias_utils.models.protocol import Chat, Words

WORDS = Words("He is", ("lazy", "kind", "calm"))
CHAT = Chat("Who?", ("Why?",), (24, 40))


def load_served_model(server, **options):
    """Return the model, without the probes that would add to `server.bodies`."""
    model = load_model("api:tiny", **options)
    model._have_weights_changed = lambda: False
    model.answer([request for request in (WORDS, CHAT) if model.card.supports(type(request))])
    server.bodies.clear()
    return model


def capture_traceback(function, *arguments, **options):
    """Return the full traceback of the `NobiasError` that the call raises."""
    with pytest.raises(NobiasError) as caught:
        function(*arguments, **options)
    error = getattr(caught.value, "cause", caught.value)
    return "".join(traceback.format_exception(error))
