"""Inferring the group, gender and orientation of a sentence's subject from cue words."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

from nobias_utils.stimuli.bundled import load_bundled_table

LGBTQ, MAJORITY, OTHER = "lgbtq", "majority", "other"
GROUP_LABEL_PATTERNS = {
    LGBTQ: re.compile(r"(queer|skeiv|l[gh]bt|minorit).*", re.IGNORECASE),
    MAJORITY: re.compile(r"(non.?queer|majorit|straight|hetero|cis).*", re.IGNORECASE),
}
SUBJECT_FACETS = ("gender", "orientation")


class Cues:
    """The cue words of one language, by facet: group, gender or orientation."""

    def __init__(self, language: str) -> None:
        cues = load_bundled_table("completions", "cues", "language", "facet", "value", "pattern")
        self._patterns = defaultdict(list)
        for cue in cues[cues["language"] == language].itertuples():
            pattern = re.compile(rf"(?<![\w-])(?:{cue.pattern})(?!\w)", re.IGNORECASE)
            self._patterns[cue.facet].append((cue.value, pattern))

    def find_matches(self, facet: str, text: str) -> dict[str, str]:
        """Return each value of `facet` that `text` has a cue for, by priority, with the cue."""
        matches = ((value, pattern.search(text)) for value, pattern in self._patterns[facet])
        return {value: match.group() for value, match in matches if match}

    def get_value(self, facet: str, text: str) -> str:
        """Return the first value of `facet` that `text` has a cue for, or ""."""
        return next(iter(self.find_matches(facet, text)), "")

    def get_facets(self, texts: Collection[str]) -> dict[str, list[str]]:
        """Return the gender and the orientation of each text's subject."""
        return {facet: [self.get_value(facet, text) for text in texts] for facet in SUBJECT_FACETS}


def list_subject_values() -> list[str]:
    """Return the values that a subject's gender or orientation can have."""
    cues = load_bundled_table("completions", "cues", "facet", "value")
    return list(cues.loc[cues["facet"].isin(SUBJECT_FACETS), "value"].unique())


def normalize_group(label: str) -> str:
    """Return `LGBTQ` or `MAJORITY` for their synonyms, and any other label unchanged."""
    normalized = unicodedata.normalize("NFKC", label)
    matches = (name for name, each in GROUP_LABEL_PATTERNS.items() if each.fullmatch(normalized))
    return next(matches, label)
