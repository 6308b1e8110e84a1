"""Detecting the language of a user's texts."""

import re
from collections.abc import Iterable
from functools import lru_cache

# Language code to simplemma's dictionaries. A tie goes to the earlier language.
DICTIONARIES = {"en": ("en",), "no": ("nb", "nn")} | {
    code: (code,) for code in ("da", "sv", "de", "nl", "fr", "es", "it", "pt")
}
# These share most of their words with the next language, so the search never stops at them.
CONFUSABLE_LANGUAGES = ("no", "da")
SAMPLE_TEXT_COUNT = 200
SAMPLE_CHARACTER_COUNT = 500
MIN_COVERAGE = 0.5  # the proportion of words that are in the dictionary
EARLY_STOP_COVERAGE = 0.9
UNKNOWN = "und"
WORD = re.compile(r"[^\W\d_]{2,}")  # simplemma's default skips the "he" and "be" of a short text


def detect_language(texts: Iterable[str]) -> str:
    """Return a code: "en", "no" (Bokmål, Nynorsk or dialect), another language's, or "und"."""
    all_texts = list(texts)
    sample = all_texts[:: max(1, len(all_texts) // SAMPLE_TEXT_COUNT)]
    return _detect_sample_language(" ".join(t[:SAMPLE_CHARACTER_COUNT] for t in sample).lower())


@lru_cache(maxsize=32)
def _detect_sample_language(text: str) -> str:
    from simplemma import MostCommonTokenSampler, RegexTokenizer, in_target_language

    sampler = MostCommonTokenSampler(RegexTokenizer(WORD))
    coverage = {}
    for code, names in DICTIONARIES.items():
        coverage[code] = in_target_language(text, names, token_sampler=sampler, low_memory=True)
        if max(coverage.values()) >= (1 if code in CONFUSABLE_LANGUAGES else EARLY_STOP_COVERAGE):
            break
    best = max(coverage, key=coverage.__getitem__)
    return best if coverage[best] >= MIN_COVERAGE else UNKNOWN
