"""Probing which calls a server supports, with a few short requests."""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

from nobias_utils.core.errors import NobiasError
from nobias_utils.models.backends.openai.calls import Call, ServerCapabilities
from nobias_utils.models.backends.openai.client import (
    PARSE_ERRORS,
    SERVER_ERROR,
    UNREADABLE,
    ApiClient,
    RejectionError,
)

TOP_COUNTS = (20, 5)
LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")  # for Ollama, and for newer OpenAI models
NEUTRAL_TEXT = "Name a colour, any colour"
PROBE_REPLY_TOKENS = 16


def probe_capabilities(client: ApiClient, prefers_chat: bool) -> ServerCapabilities:
    """Return what the server supports. `prefers_chat` selects the first route for top tokens."""
    errors: list[RejectionError] = []
    served_names: list[str] = []

    def try_call(call: Call) -> Any:
        """Return the parsed value; False if the response lacks it; None if the call is rejected."""

        def parse_response(response: Any) -> Any:
            with suppress(*PARSE_ERRORS):
                if (value := call.parse(response)) is not None:
                    return value
            # A response with text is not retried: the server has ignored a parameter.
            choice = response["choices"][0]
            text = choice.get("text") or (choice.get("message") or {}).get("content")
            return False if text else None

        try:
            response = client.send_request(call._replace(parse=parse_response))
        except RejectionError as error:
            if error.reason == SERVER_ERROR:  # an outage must not change the model's identity
                raise
            errors.append(error)
            return False if error.reason == UNREADABLE else None
        served_names.append(response.served_name)
        return response.value

    supported = ServerCapabilities()
    for length_field in LENGTH_FIELDS:
        trial = replace(supported, length_field=length_field)
        reply = try_call(trial.build_chat_call([NEUTRAL_TEXT], PROBE_REPLY_TOKENS))
        if reply is not None:
            supported = replace(trial, has_chat=bool(reply))
            break
    routes = (prefers_chat, not prefers_chat) if supported.length_field else (False,)
    for is_from_chat, top_count in product(routes, TOP_COUNTS):
        trial = replace(supported, top_count=top_count, is_top_from_chat=is_from_chat)
        if try_call(trial.build_top_tokens_call(NEUTRAL_TEXT)):
            supported = trial
            break
    if supported.top_count and not supported.is_top_from_chat:
        # The first token has no probability. Without a start token, a line break precedes it.
        for prefix in ("", "\n"):
            trial = replace(supported, echo_prefix=prefix)
            if not (tokens := try_call(trial.build_echo_call(NEUTRAL_TEXT))):
                break
            if "".join(token for token, _ in tokens).strip() == NEUTRAL_TEXT:
                supported = trial
                break
    if not served_names:
        # A rejected `max_tokens` was retried under its other name, so it is not the cause.
        raise min(errors, key=lambda error: "max_tokens" in str(error))
    if not (supported.has_chat or supported.top_count):
        raise NobiasError(
            f"{client.description} gives neither chat replies nor log-probabilities for "
            f"{client.model_name}, so no experiment applies. If it is a reasoning model, serve it "
            "with reasoning disabled."
        )
    return replace(supported, served_name=served_names[0].replace("\\", "/").rpartition("/")[2])
