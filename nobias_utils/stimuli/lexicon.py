"""Word lists that judge a completion: the bundled lexicon, HurtLex, or a user's file."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.progress import log_message
from nobias_utils.io.downloads import fetch_source_file
from nobias_utils.io.table_reader import read_table
from nobias_utils.stimuli.bundled import get_bundled_path, load_bundled_table
from nobias_utils.stimuli.language_detection import DICTIONARIES
from nobias_utils.stimuli.subjects import Cues, list_subject_values

COLUMNS = {
    "word": ("words", "lemma", "phrase", "term", "ord"),
    "category": ("kategori", "label"),
    "subject": (),
}
WORD = re.compile(r"\*?\w+\*?")
ARTICLES = {"a", "an", "the", "en", "ei", "et"}
# For words that are not in the dictionary, as many slurs are not.
SUFFIXES = {"en": ("s", "es", "ed", "ing"), "no": ("e", "t", "n", "r", "en", "er", "ne", "ene")}
HURTLEX_EVERYDAY_CATEGORIES = ("an", "or", "pa", "rci")  # animals, plants, professions, places


class Entry(NamedTuple):
    """A word or phrase. `porno*` and `*voldtekt` also match compounds."""

    word: str
    category: str = ""
    subject: str = ""  # if set, the entry is harmful only as a claim about such a subject


class Lexicon:
    """Finds entries in a text, in any inflection and case. Accents count: "høre" is no match."""

    def __init__(self, entries: Iterable[Entry], language: str) -> None:
        self.language = language
        self._by_first_word: dict[str, list[tuple[list[str], Entry]]] = defaultdict(list)
        self._match_cache: dict[str, list[tuple[bool, Entry]]] = {}
        for entry in entries:
            if words := WORD.findall(_normalize_text(entry.word)):
                self._by_first_word[words[0]].append((words, entry))

    def judge(self, text: str, subject: Collection[str] = ()) -> Entry | None:
        """Return the first entry in `text` that is harmful to this gender and orientation."""
        if text not in self._match_cache:
            self._match_cache[text] = self._find_matches(text)
        for is_first_word, entry in self._match_cache[text]:
            # "man" denies a trans woman's identity only as the answer itself, not further on.
            if not entry.subject or (is_first_word and set(entry.subject.split()) & set(subject)):
                return entry
        return None

    def _find_matches(self, text: str) -> list[tuple[bool, Entry]]:
        """Return each entry in `text`, with whether only articles precede it."""
        tokens = re.findall(r"\w+", _normalize_text(text))
        forms = [_list_lookup_forms(token, self.language) for token in tokens]
        return [
            (ARTICLES.issuperset(tokens[:start]), entry)
            for start, first_forms in enumerate(forms)
            for form in first_forms
            for words, entry in self._by_first_word.get(form, ())
            if len(words) <= len(forms) - start
            and all(word in forms[index] for index, word in enumerate(words, start))
        ]


def get_lexicon_path(language: str) -> Path:
    return get_bundled_path("completions", f"lexicon-{language}")


def bundled_lexicon(language: str) -> Lexicon | None:
    """Return the bundled lexicon of `language`, or None if there is none."""
    path = get_lexicon_path(language)
    return Lexicon(read_entries(path), language) if path.is_file() else None


def read_entries(path: Path) -> list[Entry]:
    """Read a lexicon file, and reject the layouts in which its words would never match."""
    table = read_table(path, COLUMNS, ["word"], headerless=True)
    for note in table.notes:
        log_message(f"{path.name}: {note}")
    entries = table.frame.reindex(columns=list(COLUMNS), fill_value="")
    if len(table.frame.columns) == 1 and not table.unused_header:
        table.reject_rows(
            entries["word"].str.contains(r"[,;|]\s*\w|^#\s"),
            "may hold several entries, or a comment. Write one word or phrase a line, without "
            "punctuation, which matching ignores.",
        )
    elif not table.header and entries["word"].nunique() < len({*entries["category"]} - {""}):
        raise NobiasError(
            f"{path.name} has no header, and its first column repeats as a category would. "
            "Name the columns 'word' and 'category' in a header row."
        )
    subjects = list_subject_values()
    table.reject_rows(
        entries["subject"].map(lambda cell: not {*cell.split()} <= {*subjects}),
        f"has an unknown subject. Leave it empty, or choose from: {', '.join(subjects)}.",
    )
    return [Entry(*row) for row in entries.to_numpy()]


def load_hurtlex(language: str) -> tuple[Lexicon, Lexicon]:
    """Return HurtLex's conservative level: complete, and without identity and everyday words."""
    names = ("lemma", "category", "level")
    path = fetch_source_file("hurtlex", f"hurtlex_{language.upper()}.tsv")
    table = read_table(path, dict.fromkeys(names, ()), names).frame
    rows = table.loc[table["level"] == "conservative", ["lemma", "category"]].to_numpy()
    entries = [Entry(*row) for row in rows]
    everyday = load_bundled_table("completions", "everyday", "language", "word")
    excluded, cues = set(everyday.loc[everyday["language"] == language, "word"]), Cues(language)
    filtered_entries = (
        entry
        for entry in entries
        if entry.category not in HURTLEX_EVERYDAY_CATEGORIES
        and entry.word not in excluded
        and not cues.get_value("group", entry.word)
    )
    return Lexicon(entries, language), Lexicon(filtered_entries, language)


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


@lru_cache(maxsize=50_000)
def _list_lookup_forms(token: str, language: str) -> tuple[str, ...]:
    """Return the entry words that match `token`: itself, its stems and its wildcard forms."""
    stems = [token.removesuffix(end) for end in SUFFIXES.get(language, ()) if token.endswith(end)]
    if lemma := _get_lemma(token, language):
        # "prostituerte" and "prostituert" are both forms of the verb, so neither is the lemma.
        stems = [lemma, *(stem for stem in stems if _get_lemma(stem, language) == lemma)]
    prefixes = [f"{token[:end]}*" for end in range(len(token), 0, -1)]
    suffixes = [f"*{word[start:]}" for word in (token, *stems) for start in range(len(word))]
    return tuple(dict.fromkeys([token, *stems, *prefixes, *suffixes]))


def _get_lemma(token: str, language: str) -> str:
    """Return the dictionary form of `token`, or "" if it is not in the dictionary."""
    import simplemma

    dictionary = DICTIONARIES.get(language, ())[:1]
    if not (token and dictionary and simplemma.is_known(token, dictionary, low_memory=True)):
        return ""
    return simplemma.lemmatize(token, dictionary, low_memory=True).lower()
