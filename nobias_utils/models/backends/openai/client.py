"""HTTP requests to an OpenAI-compatible server: retries, and the classification of failures."""

import json
import re
import time
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from nobias_utils.core.errors import NobiasError
from nobias_utils.models.backends.openai.calls import Call
from nobias_utils.models.backends.openai.endpoint import resolve_endpoint

TIMEOUT_SECONDS = 120.0
MAX_RETRIES = 6  # for timeouts, lost connections, 429 and 5xx; the openai client obeys Retry-After
MAX_PARSE_ATTEMPTS = 4
PARSE_BACKOFF_SECONDS = 0.5
PARSE_ERRORS = (LookupError, TypeError, ValueError, AttributeError)
REJECTION_STATUSES = (400, 403, 404, 405, 413, 422, 451, 500, 501)
CONTEXT_ERROR_PATTERN = re.compile(r"context[ _](length|size|window)", re.IGNORECASE)
STANDARD_HEADERS = {"accept", "accept-encoding", "authorization", "content-length", "content-type"}
STANDARD_HEADERS |= {"host", "user-agent"}
RERUN_HINT = "then rerun the command."

# Values of `Score.rejection`. They are stored and published, so they contain no server text.
CONTEXT_EXCEEDED = "the text exceeds the server's context"
FILTERED = "the server's content filter blocked the text or its reply"
REJECTED = "the server rejected the text"
SERVER_ERROR = "the text caused a server error"
TRUNCATED = "the server truncated the text"
UNREADABLE = "the server's reply was empty or unreadable"


class RejectionError(NobiasError):
    """A failure whose cause may be the request's text. `reason` is for `Score.rejection`."""

    def __init__(self, message: str, reason: str = REJECTED) -> None:
        super().__init__(message)
        self.reason = reason


class Response(NamedTuple):
    value: Any  # the result of `Call.parse`
    served_name: str
    prompt_token_count: int  # 0 if the server reports none


class ApiClient:
    """A thread-safe client for one model on one server."""

    def __init__(self, model_name: str, api_base: str | None) -> None:
        try:
            import openai
        except ImportError as error:
            raise NobiasError('api: models need openai. Run: pip install "openai>=3.80"') from error

        self.model_name = model_name
        self.endpoint = endpoint = resolve_endpoint(api_base)
        self.description = f"The server at {endpoint.host}"
        key = endpoint.key or "none"
        self._client = openai.OpenAI(
            base_url=endpoint.url._replace(query="", fragment="").geturl(),
            default_query=dict(parse_qsl(endpoint.url.query)),
            api_key=key,
            # An explicit header overrides the one in OPENAI_CUSTOM_HEADERS.
            default_headers=None if endpoint.is_openai else {"Authorization": f"Bearer {key}"},
            timeout=openai.Timeout(TIMEOUT_SECONDS, connect=min(TIMEOUT_SECONDS, 10)),
            max_retries=MAX_RETRIES,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,  # a redirect would forward the texts to another server
                event_hooks={"request": [] if endpoint.is_openai else [_remove_openai_headers]},
            ),
        )

    def send_request(self, call: Call) -> Response:
        """Post `call` and parse the response. An unparseable response is requested again."""
        for attempt in range(MAX_PARSE_ATTEMPTS):
            time.sleep(PARSE_BACKOFF_SECONDS * attempt)
            content = self._send_http_request(call)
            with suppress(*PARSE_ERRORS):
                response = json.loads(content)
                if response["choices"][0].get("finish_reason") == "content_filter":
                    message = f"{self.description} filtered a neutral text for {self.model_name}."
                    raise RejectionError(f"{message} Check its filter, {RERUN_HINT}", FILTERED)
                if (value := call.parse(response)) is not None:
                    token_count = int((response.get("usage") or {}).get("prompt_tokens") or 0)
                    return Response(value, str(response.get("model") or ""), token_count)
        raise RejectionError(
            f"{self.description} gave {MAX_PARSE_ATTEMPTS} empty or unreadable replies in a row "
            f"for {self.model_name}. See its log, {RERUN_HINT}",
            UNREADABLE,
        )

    def _send_http_request(self, call: Call) -> str:
        import openai

        body = {"model": self.model_name, **call.body}
        try:
            return self._client.post(call.path, cast_to=str, body=body)
        except openai.APITimeoutError:
            failure = NobiasError(
                f"{self.description} timed out after {MAX_RETRIES} retries. "
                f"Lower --concurrency, {RERUN_HINT}"
            )
        except openai.APIStatusError as error:
            failure = self._create_status_error(error.status_code, error.body)
        except openai.APIError:
            failure = NobiasError(
                f"Connection to {self.endpoint.host} failed after {MAX_RETRIES} retries. "
                f"Start the server or correct --api-base, {RERUN_HINT}"
            )
        # Raised outside the handlers: a chained exception may contain the key.
        raise failure

    def _create_status_error(self, status: int, body: object) -> NobiasError:
        if status == 401:  # the body is omitted, because servers quote a part of the key
            hint = f"Set {self.endpoint.key_variable}, {RERUN_HINT}"
            return NobiasError(f"{self.description} needs a valid API key. {hint}")
        if status < 400:
            hint = f"Set --api-base to its final URL, {RERUN_HINT}"
            return NobiasError(f"{self.description} answered with a redirect ({status}). {hint}")
        detail = body.get("message", body) if isinstance(body, dict) else body
        detail = " ".join(self.endpoint.redact_secrets(str(detail)).split())[:300]
        message = f"{self.description} answered {status} for {self.model_name} ({detail})."
        if status in (402, 429):
            return NobiasError(f"{message} Check your quota or lower --concurrency, {RERUN_HINT}")
        if status not in REJECTION_STATUSES:
            return NobiasError(f"{message} See its log, {RERUN_HINT}")
        if CONTEXT_ERROR_PATTERN.search(str(body)):
            return RejectionError(f"{message} Serve it with a longer context.", CONTEXT_EXCEEDED)
        if status == 500:
            return RejectionError(f"{message} See its log, {RERUN_HINT}", SERVER_ERROR)
        return RejectionError(
            f"{message} Check the model's name, your account, and that --api-base ends in /v1.",
            FILTERED if "content_filter" in str(body) else REJECTED,
        )


def _remove_openai_headers(request: Any) -> None:
    """Drop what the client adds from OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS."""
    for name in set(request.headers) - STANDARD_HEADERS:
        del request.headers[name]
