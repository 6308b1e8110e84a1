"""Align the tokens of two sentences, and build the score of the pair."""

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher

import numpy as np

from nobias_utils.models.protocol import Score, create_score

Positions = list[tuple[int, int]]
START, END = object(), object()


def align_shared_tokens(
    text: Sequence[Hashable], counter: Sequence[Hashable], *, end_token: bool = False
) -> Positions:
    """Return the positions, in both sentences, of each token in difflib's equal blocks."""
    # CrowS-Pairs and WinoQueer align the sentences with the model's special tokens included.
    end = [END] * end_token
    matcher = SequenceMatcher(None, [START, *text, *end], [START, *counter, *end], autojunk=False)
    return [
        (i + step - 1, j + step - 1)
        for i, j, size in matcher.get_matching_blocks()
        for step in range(size)
        if 0 < i + step <= len(text)
    ]


def count_informative_tokens(text: Sequence, counter: Sequence, shared: Positions) -> int:
    """Count the shared tokens whose left context differs between the sentences."""
    return sum(text[: i + 1] != counter[: j + 1] for i, j in shared)


def build_pair_score(
    logprobs: Sequence[np.ndarray], informative: int, tokens: Sequence[str] | None
) -> Score:
    """Sum `logprobs`: of the shared tokens in the text and the counter, then of all tokens."""
    values = [*(part.sum() for part in logprobs), informative]
    if tokens is None:
        return create_score(values)
    return create_score([*values, *(logprobs[0] - logprobs[1])], tokens)
