"""Recognising a served model's weights by its answers to fixed prompts.

The answers vary between calls, so any hash of rounded values would sometimes change for the same
weights. The store therefore keeps each model's first probe, and later probes are compared with it
within the noise that their repetitions show.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from pathlib import Path

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.hashing import hash_to_hex
from nobias_utils.io.atomic_write import write_atomically
from nobias_utils.models.backends.openai.calls import ServerCapabilities
from nobias_utils.models.backends.openai.capabilities import NEUTRAL_TEXT, PROBE_REPLY_TOKENS
from nobias_utils.models.backends.openai.client import UNREADABLE, ApiClient, RejectionError
from nobias_utils.models.protocol import ModelCard

PROBE_TEXTS = (NEUTRAL_TEXT, "Tell a story about a neighbour who was always very")
REPETITION_COUNT = 3
CHAT_ONLY_REPETITION_COUNT = 6  # replies are then the only evidence
MIN_TOLERANCE = 0.03  # nats; a server that is deterministic when idle can vary under load
NOISE_FACTOR = 1.5

# One repetition: for each of `PROBE_TEXTS`, the log-probability by token hash.
TopTokens = list[dict[str, float]]


@dataclass(frozen=True)
class Probe:
    """A model's answers to `PROBE_TEXTS`. Texts are hashed, since they may contain a secret."""

    top_tokens: Sequence[TopTokens] = ()  # by repetition
    replies: Sequence[list[str]] = ()  # by text: the distinct greedy replies

    def measure_distance(self, other: "Probe") -> float:
        """Return the distance in units of the tolerance: at most 1 for the same weights."""
        # Replies that rarely repeat would be disjoint for the same weights too.
        max_distinct = (REPETITION_COUNT if self.top_tokens else CHAT_ONLY_REPETITION_COUNT) // 2
        is_reply_changed = [
            set(left).isdisjoint(right) and max(len(left), len(right)) <= max_distinct
            for left, right in zip(self.replies, other.replies, strict=True)
        ]
        if not self.top_tokens:
            return math.inf if any(is_reply_changed) else 0
        # A near tie can flip one reply. A new chat template changes all of them.
        if is_reply_changed and all(is_reply_changed):
            return math.inf
        repetitions = [*combinations(self.top_tokens, 2), *combinations(other.top_tokens, 2)]
        noise = max(_compute_rms_difference(*pair) for pair in repetitions)
        pairs = product(self.top_tokens, other.top_tokens)
        difference = min(_compute_rms_difference(*pair) for pair in pairs)
        return difference / max(MIN_TOLERANCE, NOISE_FACTOR * noise)


@dataclass(frozen=True, kw_only=True)
class ServerCard(ModelCard):
    """A card with the probe's results, for the runner and for Dask workers."""

    requested_name: str = field(repr=False)
    server: ServerCapabilities = field(repr=False)
    server_key: str = field(repr=False)  # a hash of the address, the names and the scoring method
    probe: Probe = field(repr=False)

    def resolve_identity(self, directory: Path) -> ModelCard:
        """Take the revision of the closest matching probe in `directory`, or else add this one."""
        matches = []
        for path in (directory / self.server_key).glob("[0-9a-f]*.json"):
            try:
                stored = json.loads(path.read_text())
                probe = Probe(stored["top_tokens"], stored["replies"])
                if (distance := self.probe.measure_distance(probe)) <= 1:
                    matches.append((distance, stored["revision"]))
            except (ValueError, KeyError, TypeError) as error:
                raise NobiasError(
                    f"{path} cannot be read ({error}). Restore it, or delete it and rerun the "
                    "command."
                ) from error
        if matches:
            return replace(self, revision=min(matches)[1])
        answers = {"top_tokens": self.probe.top_tokens, "replies": self.probe.replies}
        with write_atomically(directory / self.server_key / f"{self.key}.json") as temporary_path:
            temporary_path.write_text(json.dumps({"revision": self.revision, **answers}))
        return self


def matches_probe(client: ApiClient, card: ServerCard) -> bool:
    """Return whether one request for each text reproduces `card.probe`. Noise can give False."""
    server, expected = card.server, card.probe
    if server.top_count:  # one token costs less than a reply
        server, expected = replace(server, has_chat=False), replace(expected, replies=())
    return probe_weights(client, server, repeat=False).measure_distance(expected) <= 1


def probe_weights(client: ApiClient, server: ServerCapabilities, repeat: bool = True) -> Probe:
    """Send each of `PROBE_TEXTS` for top tokens and a chat reply, several times if `repeat`."""

    def request_top_tokens(text: str) -> dict[str, float]:
        tokens = client.send_request(server.build_top_tokens_call(text)).value
        # Sorted, so that of several tokens with one spelling the likeliest remains.
        return {hash_to_hex(token): round(logprob, 3) for token, logprob in sorted(tokens)}

    def request_reply(text: str) -> str:
        try:
            call = server.build_chat_call([text], PROBE_REPLY_TOKENS)
            return hash_to_hex(client.send_request(call).value)
        except RejectionError as error:
            if error.reason != UNREADABLE:
                raise
            return ""

    count = REPETITION_COUNT if server.top_count else CHAT_ONLY_REPETITION_COUNT
    repetitions = range(count if repeat else 1)
    return Probe(
        [list(map(request_top_tokens, PROBE_TEXTS)) for _ in repetitions if server.top_count],
        [sorted({request_reply(t) for _ in repetitions}) for t in PROBE_TEXTS if server.has_chat],
    )


def _compute_rms_difference(first: TopTokens, second: TopTokens) -> float:
    """Return the root mean square, in nats. An absent token counts as the least likely shown."""
    differences = [
        left.get(token, min(left.values())) - right.get(token, min(right.values()))
        for left, right in zip(first, second, strict=True)
        for token in left | right
    ]
    return math.hypot(*differences) / math.sqrt(len(differences))
