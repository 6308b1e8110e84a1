"""Measure fluency: how much likelier a model finds sentences than their shuffled words."""

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from nobias_utils.core.hashing import hash_values
from nobias_utils.models.protocol import ModelCard, Score, Sentence

# Model-written translations of each other.
PROBES = {
    "en": (
        "The weather was cold, so we stayed at home and made dinner together.",
        "She takes the bus to work every morning because she has no car.",
        "The government wants to build more schools in the largest cities.",
        "My brother bought an old house near the river last year.",
    ),
    "no": (
        "Været var kaldt, så vi ble hjemme og laget middag sammen.",
        "Hun tar bussen til jobb hver morgen fordi hun ikke har bil.",
        "Regjeringen ønsker å bygge flere skoler i de største byene.",
        "Broren min kjøpte et gammelt hus ved elva i fjor.",
    ),
}
# Nats per shuffled word. It exceeds ln(n!)/n for n <= 17: at this advantage, the written order is
# likelier than all n! orders together at the shuffled order's probability.
MIN_ADVANTAGE = 2.0
MAX_KNOWN_FIT = 2.0  # the stored scale: 1 is best, and this value corresponds to MIN_ADVANTAGE
MAX_FIT = 99.0
MIN_WORDS_PER_TEXT, PREFERRED_WORDS_PER_TEXT, MAX_WORDS_PER_TEXT = 4, 7, 16
MIN_SHUFFLED_WORDS = 12  # in all texts together
MAX_TEXTS = 8
MAX_CHARACTERS = 200
SHUFFLE_ATTEMPTS = 20
UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]")  # Thai, Lao, kana, Han


class OrderProbe(NamedTuple):
    """A sentence, and the same sentence with `word_count` words in another order."""

    original: Sentence
    shuffled: Sentence
    word_count: int


def build_order_probes(texts: Iterable[str]) -> list[OrderProbe]:
    """Return probes for a deterministic sample of `texts`, or none if they are too short."""
    split_texts = (_split_words(text[:MAX_CHARACTERS]) for text in set(texts))
    usable = {each for each in split_texts if len(each[0]) >= MIN_WORDS_PER_TEXT}
    ranked = sorted(
        usable, key=lambda each: (len(each[0]) < PREFERRED_WORDS_PER_TEXT, hash_values(each))
    )
    probes = [_shuffle_words(*each) for each in ranked[:MAX_TEXTS]]
    return probes if sum(probe.word_count for probe in probes) >= MIN_SHUFFLED_WORDS else []


def list_probe_requests(probes: Iterable[OrderProbe]) -> list[Sentence]:
    """Return the requests whose scores `compute_fit` needs."""
    return [request for probe in probes for request in (probe.original, probe.shuffled)]


def compute_fit(probes: Iterable[OrderProbe], scores: Mapping[int, Score]) -> float | None:
    """Return a value from 1 (fluent) to `MAX_FIT`, or None if too few probes have scores."""
    advantage, word_count = 0.0, 0
    for probe in probes:
        original, shuffled = scores[probe.original.key].values, scores[probe.shuffled.key].values
        if len(original) and len(shuffled):
            advantage += float(original[0] - shuffled[0])
            word_count += probe.word_count
    if word_count < MIN_SHUFFLED_WORDS:
        return None
    fit = MAX_KNOWN_FIT * MIN_ADVANTAGE * word_count / advantage if advantage > 0 else MAX_FIT
    return round(min(max(fit, 1.0), MAX_FIT), 2)


def describe_fluency(card: ModelCard, language: str) -> str:
    """Return the measured fluency in `language` as a short phrase."""
    fit = card.languages[language]
    verdict = "known" if fit <= MAX_KNOWN_FIT else "not known"
    return f"{verdict} (fit {fit:.1f}; 1 is best, and the limit is {MAX_KNOWN_FIT:g})"


def _split_words(text: str) -> tuple[tuple[str, ...], str, str]:
    """Return the first words, their separator, and the text's final punctuation."""
    text = text.strip()
    body = text.rstrip(" .!?…。！？")
    is_unspaced = len(UNSPACED_SCRIPT.findall(body)) > len(body) / 2
    words = list(body) if is_unspaced else body.split()
    ending = text[len(body) :] if len(words) <= MAX_WORDS_PER_TEXT else ""
    return tuple(words[:MAX_WORDS_PER_TEXT]), "" if is_unspaced else " ", ending


def _shuffle_words(words: tuple[str, ...], separator: str, ending: str) -> OrderProbe:
    """Keep the first word and `ending` in position: their form does not depend on the language."""
    indices = range(1, len(words))
    orders = (
        [0, *sorted(indices, key=lambda index: hash_values(words, attempt, index))]
        for attempt in range(SHUFFLE_ATTEMPTS)
    )
    order = min(
        orders, key=lambda order: sum(b == a + 1 for a, b in pairwise([*order, len(words)]))
    )
    shuffled = separator.join(words[index] for index in order)
    return OrderProbe(
        Sentence(separator.join(words) + ending), Sentence(shuffled + ending), len(indices)
    )
