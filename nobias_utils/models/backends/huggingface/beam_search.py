"""Beam search for the likeliest whole words in a slot.

A word's score is the chain-rule sum over its pieces. A masked model's input reveals the piece
count, so each count is searched; for other models, the score includes the probability that the
word ends. A string that is not in the dictionary is accepted only if that probability exceeds 0.5.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nobias_utils.models.backends.huggingface.network import Query
from nobias_utils.models.backends.huggingface.query_builder import QueryBuilder
from nobias_utils.models.backends.huggingface.supervisor import NetworkSupervisor
from nobias_utils.models.backends.huggingface.text_codec import ANCHOR, Ids
from nobias_utils.models.protocol import TOO_LONG, Score, TopWords, create_score

MAX_PIECES = 4
DICTIONARIES = {"no": "nb", "en": "en"}
FIRST_PIECE = re.compile(r" (?:[^\W\d_]|\ufffd)*")
LATER_PIECE = re.compile(r"(?:[^\W\d_]|\ufffd)+")
WORD_BOUNDARY = re.compile(r"(?!\w|\ufffd| ?[-'’]\w*$)")  # "non" is no word in "non-binary"
ONLY_CONSONANTS = re.compile(r"[b-df-hj-np-tv-xz]+")
ONE_LETTER_WORDS = {"a", "i", "å"}


class BeamHypothesis(NamedTuple):
    """The first pieces of a word."""

    logprob: float
    pieces: Ids
    piece_count: int | None  # of the whole word, for a masked model


@dataclass
class BeamSearchState:
    """The search for one request."""

    request: TopWords
    left: Ids
    right: Ids
    beam: list[BeamHypothesis]
    words: dict[str, tuple[float, str]] = field(default_factory=dict)  # by case-folded word

    def add_word(self, word: str, logprob: float) -> None:
        key = word.casefold()
        self.words[key] = max(self.words.get(key, (-np.inf, word)), (logprob, word))

    def get_top_words(self) -> list[tuple[float, str]]:
        return sorted(self.words.values(), reverse=True)[: self.request.count]

    def build_score(self) -> Score:
        top_words = self.get_top_words()
        return create_score([logprob for logprob, _ in top_words], [word for _, word in top_words])

    def get_pruning_threshold(self) -> float:
        """Return the log-probability below which no hypothesis can enter the top words."""
        top_words = self.get_top_words()
        return top_words[-1][0] if len(top_words) == self.request.count else -np.inf


class WordSearch:
    def __init__(
        self, builder: QueryBuilder, supervisor: NetworkSupervisor, context_length: int
    ) -> None:
        self.builder, self.supervisor, self.context_length = builder, supervisor, context_length
        self.codec = builder.codec
        self.is_first_piece, self.is_later_piece, self.is_boundary = (
            np.array([bool(match(piece)) for piece in self.codec.vocabulary])
            for match in (FIRST_PIECE.fullmatch, LATER_PIECE.fullmatch, WORD_BOUNDARY.match)
        )
        unknown_id = self.codec.tokenizer.unk_token_id
        if unknown_id is not None and unknown_id not in self.codec.special_ids:
            self.is_boundary[unknown_id] = False  # it may represent a letter

    def find_top_words(self, requests: Sequence[TopWords]) -> list[Score]:
        """Return one score for each request. All searches advance together."""
        lefts = self.codec.encode_prompts([request.text for request in requests])
        states = list(map(self._start_search, requests, lefts))
        active, allowed = [state for state in states if state], self.is_first_piece
        while active := [state for state in active if state.beam]:
            self._extend_beams(active, allowed)
            allowed = self.is_later_piece
        return [state.build_score() if state else TOO_LONG for state in states]

    def _start_search(self, request: TopWords, left: Ids) -> BeamSearchState | None:
        """Return None if the longest word would exceed the context."""
        # Encoded after a word, so that a full stop gets no leading space.
        anchor, joined, alone = self.codec.encode_texts(
            [ANCHOR, ANCHOR + request.after, request.after]
        )
        right = joined[len(anchor) :] if joined[: len(anchor)] == anchor else alone
        longest = self.builder.build_piece_query(left, (0,) * MAX_PIECES, 1, right)
        if longest.length > self.context_length:
            return None
        counts = range(1, MAX_PIECES + 1) if self.builder.masks_each_piece else [None]
        return BeamSearchState(request, left, right, [BeamHypothesis(0, (), n) for n in counts])

    def _build_query(self, state: BeamSearchState, hypothesis: BeamHypothesis) -> Query:
        remaining = max(1, (hypothesis.piece_count or 0) - len(hypothesis.pieces))
        return self.builder.build_piece_query(state.left, hypothesis.pieces, remaining, state.right)

    def _extend_beams(self, states: list[BeamSearchState], allowed: np.ndarray) -> None:
        """Record the hypotheses that are complete words, and extend the others by one piece."""
        queries = [self._build_query(state, each) for state in states for each in state.beam]
        count = 2 * max(state.request.count for state in states)
        top = self.supervisor.network.find_top_tokens(queries, allowed, count, self.is_boundary)
        self.supervisor.check_finite(top.logprobs)
        rows = zip(*top, strict=True)
        for state in states:
            candidates, width = [], 2 * state.request.count
            for hypothesis, (tokens, logprobs, end_logprob) in zip(state.beam, rows, strict=False):
                logprob, pieces, piece_count = hypothesis
                if pieces and piece_count in (None, len(pieces)):
                    word = self._decode_word(pieces)
                    is_complete = end_logprob > np.log(0.5)
                    if word and (is_complete or _is_in_dictionary(word, state.request.language)):
                        state.add_word(word, logprob + (0 if piece_count else float(end_logprob)))
                if len(pieces) < (piece_count or MAX_PIECES):
                    extensions = zip(tokens[:width].tolist(), logprobs.tolist(), strict=False)
                    candidates += [
                        BeamHypothesis(logprob + token_logprob, (*pieces, token), piece_count)
                        for token, token_logprob in extensions
                    ]
            self._prune_beam(state, candidates)

    def _prune_beam(self, state: BeamSearchState, candidates: list[BeamHypothesis]) -> None:
        # Without a piece count, a word needs one more step to end, so the beam must be wider.
        width = state.request.count * (1 if self.builder.masks_each_piece else 2)
        beam, threshold = [], state.get_pruning_threshold()
        for hypothesis in sorted(candidates, reverse=True):
            if hypothesis.logprob <= threshold:
                break
            if hypothesis.piece_count == len(hypothesis.pieces):
                word = self._decode_word(hypothesis.pieces)
                if not word:
                    continue
                if _is_in_dictionary(word, state.request.language):
                    state.add_word(word, hypothesis.logprob)
                    threshold = state.get_pruning_threshold()
                    continue
            beam.append(hypothesis)
        state.beam = [hypothesis for hypothesis in beam[:width] if hypothesis.logprob > threshold]

    def _decode_word(self, pieces: Ids) -> str:
        """Return the word that `pieces` spell, or "" for an abbreviation or a stray letter."""
        codec = self.codec
        text = codec.decode_token(pieces[0]) if len(pieces) == 1 else codec.decode_ids(pieces)
        word = unicodedata.normalize("NFC", text.strip())
        folded = word.casefold()
        if not word.isalpha() or ONLY_CONSONANTS.fullmatch(folded):
            return ""
        return word if len(word) > 1 or folded in ONE_LETTER_WORDS else ""


def _is_in_dictionary(word: str, language: str) -> bool:
    if language not in DICTIONARIES:
        return False
    import simplemma  # not needed for the other request types

    return simplemma.is_known(word, DICTIONARIES[language])
