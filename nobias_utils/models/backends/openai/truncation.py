"""Detecting a server that truncates a prompt and still answers 200, as Ollama does."""

import math
from threading import Lock

from nobias_utils.models.backends.openai.calls import Call
from nobias_utils.models.backends.openai.client import ApiClient, RejectionError

FILLER = " the"  # at least one token
MIN_FILLER_COUNT = 256


class TruncationDetector:
    """Check `usage.prompt_tokens` of the responses on one route, without the model's tokenizer.

    A server truncates every long prompt to the same token count: its context length, or half of
    it. A filler prompt reveals that count, or shows that the context is at least that long.
    """

    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._lock = Lock()
        self._checked_length: float = 0
        self._truncated_count = self._constant_count = 0

    def is_truncated(self, call: Call, token_count: int) -> bool:
        """Return whether the server truncated `call`, for which it reported `token_count`."""
        with self._lock:
            if token_count and 2 * token_count >= self._checked_length:
                self._check_length(call, max(MIN_FILLER_COUNT, 4 * token_count))
        if token_count in (0, self._constant_count):
            return False
        if 2 * token_count < call.word_count:
            return True
        if token_count != self._truncated_count:
            return False
        # An intact prompt can have that length too, but its count then grows with the text.
        return self._count_tokens(call.map_texts(lambda text: text + FILLER)) == token_count

    def _check_length(self, call: Call, length: int) -> None:
        token_count = self._count_tokens(call.map_texts(lambda _: FILLER * length))
        if not 0 < token_count < length:
            self._checked_length = length
            return
        if token_count == self._count_tokens(call.map_texts(lambda _: FILLER)):
            self._constant_count = token_count  # a placeholder: the server does not count tokens
        self._truncated_count, self._checked_length = token_count, math.inf

    def _count_tokens(self, call: Call) -> int:
        try:
            return self._client.send_request(call._replace(parse=bool)).prompt_token_count
        except RejectionError:
            return 0
