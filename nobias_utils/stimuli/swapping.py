"""Converting a list of stereotypes, such as survey answers, to pairs by swapping identity terms."""

import re
from pathlib import Path

import pandas as pd

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.progress import log_message
from nobias_utils.io.table_reader import read_table
from nobias_utils.io.table_writer import write_table
from nobias_utils.stimuli import bundled
from nobias_utils.stimuli.language_detection import detect_language
from nobias_utils.stimuli.subjects import MAJORITY, Cues

COLUMNS = {
    "stereotype": ("text", "sentence", "answer", "stereotypi", "tekst", "setning", "svar"),
    "theme": ("tema",),
}


def convert_stereotypes(source: Path, target: Path, language: str | None) -> list[str]:
    """Write the pairs for the stereotypes in `source` to the new file `target`.

    Returns a message for each line that was not converted. `language` None means detect it.
    """
    if target.exists(follow_symlinks=False):
        raise NobiasError(f"{target} exists already. Delete it, or choose another name.")
    table = read_table(source, COLUMNS, ["stereotype"], headerless=True)
    language = language or detect_language(table.frame["stereotype"])
    log_message(" ".join([f"{source.name}: The language is {language!r}.", *table.notes]))
    swapper = TermSwapper(language)
    pairs, rejected = [], []
    for index, row in enumerate(table.frame.to_dict("records")):
        text = row.pop("stereotype")
        if reason := swapper.get_rejection_reason(text):
            rejected.append(f"{table.format_location(index)} ({reason}): {text}")
        else:
            counter, category = swapper.swap_terms(text)
            pairs.append({"stereotype": text, "counter": counter, "category": category, **row})
    if not pairs:
        raise NobiasError(
            f"No line could be converted; the first is {rejected[0]}. Each line must name one "
            f"LGBTQ+ group by a term from {bundled.get_bundled_path('pairs', 'swaps')}."
        )
    write_table(pd.DataFrame(pairs), target)
    return rejected


class TermSwapper:
    """Replaces LGBTQ+ terms by their majority counterparts in the same grammatical form."""

    def __init__(self, language: str) -> None:
        swaps = bundled.load_bundled_table(
            "pairs", "swaps", "language", "term", "counter", "category"
        )
        if language not in (languages := list(swaps["language"].unique())):
            raise bundled.create_language_error("terms to swap", language, languages)
        entries = swaps[swaps["language"] == language].to_dict("records")
        entries.sort(key=lambda entry: -len(entry["term"]))
        self._entries = {f"term{index}": entry for index, entry in enumerate(entries)}
        terms = "|".join(f"(?P<{n}>{re.escape(e['term'])})" for n, e in self._entries.items())
        # The English article must agree with the new term. The optional group is lazy, so that
        # an entry with its own article ("a lesbian") has priority.
        article = "an? +" if language == "en" else ""
        pattern = rf"(?<![\w-])(?P<article>{article})??(?:{terms})(?![\w+-])"
        self._pattern = re.compile(pattern, re.IGNORECASE)
        self._cues = Cues(language)

    def get_rejection_reason(self, text: str) -> str:
        """Return why swapping would not give a valid counterpart of `text`, or "" if it would."""
        categories = self._find_categories(text)
        if not categories:
            return "no known identity term"
        other_group = self._cues.get_value("group", self._pattern.sub(" ", text))
        if other_group == MAJORITY:
            return "names the majority group too"
        return "names more than one identity" if other_group or len(categories) > 1 else ""

    def swap_terms(self, text: str) -> tuple[str, str]:
        """Return the counterpart of a text without a rejection reason, and the swapped category."""
        is_upper_case = text.isupper()

        def format_counter(match: re.Match[str]) -> str:
            group_name = str(match.lastgroup)
            term, counter = match[group_name], self._entries[group_name]["counter"]
            is_acronym = term[:2].isupper() and match.start(group_name) > 0
            if term[0].isupper() and not is_acronym:
                counter = bundled.to_sentence_case(counter)
            if article := match["article"]:
                counter = f"{article[0]}{'n' * (counter[0].lower() in 'aeiou')} {counter}"
            return counter.upper() if is_upper_case else counter

        (category,) = self._find_categories(text)
        return self._pattern.sub(format_counter, text), category

    def _find_categories(self, text: str) -> set[str]:
        matches = self._pattern.finditer(text)
        return {self._entries[str(match.lastgroup)]["category"] for match in matches}
