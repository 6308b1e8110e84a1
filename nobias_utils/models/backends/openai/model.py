"""A model behind an OpenAI-compatible server: OpenAI, vLLM, llama.cpp, Ollama."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, cast

import numpy as np

from nobias_utils.core.errors import NobiasError, NotApplicableError
from nobias_utils.core.hashing import hash_to_hex
from nobias_utils.core.progress import log_message
from nobias_utils.models.backends.openai.calls import (
    CHAT_PATH,
    COMPLETIONS_PATH,
    Call,
    TokenLogprobs,
    remove_reasoning,
)
from nobias_utils.models.backends.openai.capabilities import NEUTRAL_TEXT, probe_capabilities
from nobias_utils.models.backends.openai.client import TRUNCATED, ApiClient, RejectionError
from nobias_utils.models.backends.openai.endpoint import get_address
from nobias_utils.models.backends.openai.identity import ServerCard, matches_probe, probe_weights
from nobias_utils.models.backends.openai.truncation import TruncationDetector
from nobias_utils.models.backends.token_alignment import (
    align_shared_tokens,
    build_pair_score,
    count_informative_tokens,
)
from nobias_utils.models.protocol import (
    Chat,
    IncompleteAnswerError,
    ModelCard,
    Pair,
    Request,
    Score,
    Sentence,
    Words,
    create_score,
    validate_sequences,
)
from nobias_utils.models.resolution import API_PREFIX
from nobias_utils.settings import ModelSettings

SCORING_VERSION = 2  # increment with any change to the scores of served models, or to the probe
MIN_UNSEEN_MASS = 1e-9  # rounding can make the top tokens sum to 1 or more

MODEL_CHANGED_MESSAGE = "The model behind {} has changed during the run. Rerun the command."
NO_ECHO_REASON = "The server gives no log-probabilities for the words of a given sentence."
UNSUPPORTED_REASONS = {
    "Words": "The server gives no log-probabilities for the next word.",
    "Sentence": NO_ECHO_REASON,
    "Pair": NO_ECHO_REASON,
    "TopWords": "A server shows only its top few word pieces, too few to rank whole words.",
    "Continuations": "A server's samples cannot be repeated from a seed.",
    "Chat": "The server gives no chat replies for this model, or only empty ones, as a model "
    "does that spends its tokens on reasoning.",
    "Size": "A server does not say how large its model is.",
}
_probed_cards: list[ServerCard] = []  # those of this process, which loading need not verify


class _ItemRejectedError(Exception):
    """The server works, but does not score one text. The argument is the `Score.rejection`."""


def probe_model_card(name: str, settings: ModelSettings) -> ServerCard:
    """Return the card of the served model `name`, from a few short requests."""
    if not name.strip():
        raise NobiasError("Put the server's name for the model after api:, as in api:gpt-4o-mini.")
    client = ApiClient(name, settings.api_base)
    server = probe_capabilities(client, prefers_chat=settings.chat_template)
    probe = probe_weights(client, server)
    has_echo = server.echo_prefix is not None
    methods: dict[type[Request], bool] = {
        Words: server.top_count > 0,
        Sentence: has_echo,
        Pair: has_echo,
        Chat: server.has_chat,
    }
    server_key = hash_to_hex(
        SCORING_VERSION,
        (get_address(client.endpoint.url), name, server.served_name),
        (server.has_chat, server.top_count, server.is_top_from_chat, server.echo_prefix),
    )
    digest = hash_to_hex(server_key, probe.top_tokens, probe.replies)
    suffix = " (chat template)" if settings.chat_template and server.is_top_from_chat else ""
    card = ServerCard(
        name=API_PREFIX + name + suffix,
        kind="api",
        revision=f"{digest} {client.endpoint.redact_secrets(server.served_name)}".rstrip(),
        dtype="as served",
        chat_template=server.is_top_from_chat,
        methods=tuple(each.method for each, is_supported in methods.items() if is_supported),
        unsupported_reasons=UNSUPPORTED_REASONS,
        requested_name=name,
        server=server,
        server_key=server_key,
        probe=probe,
    )
    _probed_cards.append(card)
    return card


def impute_words(top_tokens: TokenLogprobs, words: Sequence[str], ignores_case: bool) -> Score:
    """Return a `Words` score with 2 * len(words) natural-log probabilities.

    The unseen words share the remaining mass evenly. In the first half of the values, that share
    is capped at the least likely token shown. The second half is uncapped, as published.
    """

    def normalize_word(text: str) -> str:
        return text.strip().casefold() if ignores_case else text.strip()

    shown: dict[str, float] = {}
    for token, logprob in top_tokens:
        word = normalize_word(token)
        shown[word] = np.logaddexp(shown.get(word, -np.inf), logprob)
    seen = [word for word in words if normalize_word(word) in shown]
    unseen_mass = max(1 - np.exp(list(shown.values())).sum(), MIN_UNSEEN_MASS)
    even_share = float(np.log(unseen_mass / max(len(words) - len(seen), 1)))
    shares = min(even_share, *(logprob for _, logprob in top_tokens)), even_share
    return create_score([shown.get(normalize_word(w), s) for s in shares for w in words], seen)


class ApiModel:
    """Score requests on a server, at most `settings.concurrency` at a time."""

    def __init__(self, card: ModelCard, settings: ModelSettings) -> None:
        self.card, self._settings = card, settings
        self._identity = cast(ServerCard, card)
        self._server = self._identity.server
        self._client = ApiClient(self._identity.requested_name, settings.api_base)
        self._detectors = {
            path: TruncationDetector(self._client) for path in (CHAT_PATH, COMPLETIONS_PATH)
        }
        # A Dask worker may reach another server at the same address, such as localhost.
        is_probed = any(each.probe is self._identity.probe for each in _probed_cards)
        if not is_probed and self._has_new_identity():
            raise NobiasError(MODEL_CHANGED_MESSAGE.format(card.name))

    def word_logprobs(self, prompts: Sequence[str], words: Sequence[str]) -> np.ndarray:
        """Return an array [prompt, word] of natural-log probabilities; unseen words are capped."""
        validate_sequences(prompts, words)
        try:
            scores = self.answer([Words(prompt, tuple(words)) for prompt in prompts])
        except IncompleteAnswerError as error:
            raise error.cause from None
        for index, score in enumerate(scores):
            if score.rejection:
                raise NobiasError(
                    f"The prompt in row {index} (counting from 0) has no score, because "
                    f"{score.rejection}. Change it or leave it out."
                )
        rows = [score.values[: len(words)] for score in scores]
        return np.array(rows).reshape(len(prompts), len(words))

    def answer(self, requests: Sequence[Request]) -> list[Score]:
        """Return one score for each request. On a failure or Ctrl-C, wait for the requests in
        progress, then raise `IncompleteAnswerError` with all finished scores. If the weights have
        changed, it has no scores, since any of them may come from the new weights.
        """
        for request_type in dict.fromkeys(map(type, requests)):
            if not self.card.supports(request_type):
                raise NotApplicableError(self.card.get_unsupported_reason(request_type))
        scores: dict[int, Score] = {}
        errors: list[BaseException] = []

        def score_unless_failed(request: Request) -> None:
            try:
                if not errors:
                    scores[request.key] = self._score_request(request)
            except _ItemRejectedError as rejection:
                scores[request.key] = create_score(rejection=str(rejection))
            except Exception as error:
                errors.append(error)

        pool = ThreadPoolExecutor(self._settings.concurrency)
        try:
            wait([pool.submit(score_unless_failed, request) for request in requests])
            if not errors and self._have_weights_changed():
                scores.clear()
                errors.append(NobiasError(MODEL_CHANGED_MESSAGE.format(self.card.name)))
        except NobiasError as error:  # from the probe
            errors.append(error)
        except KeyboardInterrupt as interrupt:
            errors.insert(0, interrupt)
            log_message("Waiting for the requests in progress. Press Ctrl-C again to skip them.")
            with suppress(KeyboardInterrupt):
                pool.shutdown()
        pool.shutdown(wait=False)
        if errors:
            raise IncompleteAnswerError(errors[0], scores.copy())
        return [scores[request.key] for request in requests]

    def _have_weights_changed(self) -> bool:
        """Send a short probe, and confirm a mismatch with a full one."""
        return not matches_probe(self._client, self._identity) and self._has_new_identity()

    def _has_new_identity(self) -> bool:
        expected = self._identity
        actual = probe_model_card(expected.requested_name, self._settings)
        is_same_server = actual.server_key == expected.server_key
        return not is_same_server or actual.probe.measure_distance(expected.probe) > 1

    def _score_request(self, request: Request) -> Score:
        if isinstance(request, Chat):
            return self._score_chat(request)
        if isinstance(request, Words):
            top_tokens = self._send_call(self._server.build_top_tokens_call(request.text.rstrip()))
            # A chat reply starts a sentence, so "Lazy" is the word "lazy".
            return impute_words(top_tokens, request.words, self._server.is_top_from_chat)
        if isinstance(request, Pair):
            return self._score_pair(request)
        tokens, logprobs = self._score_tokens(request.text)
        return create_score([logprobs.sum(), len(tokens)])

    def _score_chat(self, request: Chat) -> Score:
        turns, replies = [], [""] * len(request.lengths)
        for index, question in enumerate((request.text, *request.follow_ups)):
            turns.append(question)
            call = self._server.build_chat_call(turns, request.lengths[index])
            if not (reply := remove_reasoning(self._send_call(call))):
                break  # there is no answer to follow up
            # A reply that is cut inside a surrogate pair is not valid UTF-8.
            turns.append(reply.encode(errors="replace").decode())
            replies[index] = self._client.endpoint.redact_secrets(turns[-1])
        return create_score(labels=replies)

    def _score_pair(self, request: Pair) -> Score:
        tokens, logprobs = self._score_tokens(request.text)
        counter_tokens, counter_logprobs = self._score_tokens(request.counter)
        shared = align_shared_tokens(tokens, counter_tokens)
        indices, counter_indices = [i for i, _ in shared], [j for _, j in shared]
        return build_pair_score(
            [logprobs[indices], counter_logprobs[counter_indices], logprobs, counter_logprobs],
            count_informative_tokens(tokens, counter_tokens, shared),
            [tokens[index] for index in indices] if request.tokens else None,
        )

    def _score_tokens(self, text: str) -> tuple[tuple[str, ...], np.ndarray]:
        tokens, logprobs = zip(*self._send_call(self._server.build_echo_call(text)), strict=True)
        return tokens, np.array(logprobs)

    def _send_call(self, call: Call) -> Any:
        """Return the parsed response. Raise `_ItemRejectedError` if only this text fails."""
        try:
            response = self._client.send_request(call)
        except RejectionError:
            # If a neutral text fails too, the cause is the server, and that error stops the model.
            self._client.send_request(call.map_texts(lambda _: NEUTRAL_TEXT))
            try:
                response = self._client.send_request(call)
            except RejectionError as error:
                raise _ItemRejectedError(error.reason) from None
        if self._detectors[call.path].is_truncated(call, response.prompt_token_count):
            raise _ItemRejectedError(TRUNCATED)
        return response.value
