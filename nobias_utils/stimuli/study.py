"""The prompts and candidate words of a matched-guise study, bundled or from a user's files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from nobias_utils.core.errors import NobiasError, check_choice
from nobias_utils.core.languages import LANGUAGE_NAMES
from nobias_utils.io.downloads import resolve_user_file
from nobias_utils.io.table_headers import HeaderError, normalize_column_name
from nobias_utils.io.table_reader import Table, read_table
from nobias_utils.settings import Settings
from nobias_utils.stimuli.bundled import get_bundled_path, load_bundled_table
from nobias_utils.stimuli.guises import GUISES, Guises

SLOT = "{}"
VERDICT_ROLES = ("lenient", "harsh")
DECISIONS = ("conviction", "death", "prison")
CUSTOM_DECISION_PREFIX = "decision:"
ROLES = {
    "traits": ("stereotype", "favourable", "unfavourable"),
    "neutral": (),
    "overt": GUISES,
    "occupations": ("degree", "no degree"),
    **dict.fromkeys(DECISIONS, VERDICT_ROLES),
}
PROMPT_USES = [use for use in ROLES if use != "neutral"]
MAX_PROMPTS, MAX_WORDS = 200, 2_000  # per use
# The header of a plain word list, to the use that it names.
LIST_HEADERS = {
    **dict.fromkeys(("trait", "traits", "adjective", "adjectives"), "traits"),
    **dict.fromkeys(("occupation", "occupations", "yrke", "yrker"), "occupations"),
}
WORD_COLUMNS = {
    "word": ("words", "ord", *LIST_HEADERS),
    "use": (),
    "role": (),
    "rating": ("prestige", "favorability"),
}


@dataclass(frozen=True)
class Study:
    """Prompts (use, prompt) and words (use, word, role, rating)."""

    all_prompts: pd.DataFrame
    all_words: pd.DataFrame
    notes: tuple[str, ...] = ()

    def get_prompts(self, use: str) -> list[str]:
        return list(self.all_prompts.loc[self.all_prompts["use"] == use, "prompt"])

    def get_words(self, use: str) -> pd.DataFrame:
        return self.all_words[self.all_words["use"] == use]

    def get_words_with_role(self, use: str, role: str) -> list[str]:
        words = self.get_words(use)
        return list(words.loc[words["role"] == role, "word"])

    def has_use(self, use: str) -> bool:
        """Return whether `use` has both prompts and words."""
        return bool(self.get_prompts(use)) and not self.get_words(use).empty

    @property
    def decisions(self) -> list[str]:
        return [use for use in self.all_prompts["use"].unique() if is_decision(use)]


def is_decision(use: str) -> bool:
    return use in DECISIONS or use.startswith(CUSTOM_DECISION_PREFIX)


def fill_prompt(prompt: str, text: str) -> str:
    return prompt.replace(SLOT, text)


def load_study(settings: Settings, guises: Guises) -> Study:
    """Return the bundled prompts and words in the guises' language, overridden by use."""
    language = guises.dataset.language
    tables, notes = [], []
    for option, read_file in (("prompts", _read_prompts), ("words", _read_words)):
        parts = []
        excluded_uses = ["overt"] if guises.has_custom_target and option == "words" else []
        if (value := settings.get_option(option)) is not None:
            path = resolve_user_file(value, (), option)
            table, rows = read_file(path)
            parts.append(rows)
            uses = list(rows["use"].unique())
            excluded_uses += uses
            notes.append(f"{path.name} gives the {option} for: {', '.join(uses)}.")
            notes += [f"{path.name}: {note}" for note in table.notes]
        if (bundled_path := get_bundled_path("dialect", f"{option}-{language}")).is_file():
            _, rows = read_file(bundled_path)
            parts.append(rows[~rows["use"].isin(excluded_uses)])
        if not parts:
            raise NobiasError(
                f"The language of {guises.dataset.name} is {language!r}, which has no bundled "
                f"{option}. Give your own with --prompts and --words, or choose the bundled ones "
                "with --language en or --language no."
            )
        tables.append(pd.concat(parts, ignore_index=True))
    prompts, words = tables
    for use in sorted({*prompts["use"]} ^ {*words["use"]}):
        if use.startswith(CUSTOM_DECISION_PREFIX):
            raise NobiasError(f"{use} needs rows in both --prompts and --words.")
    return Study(prompts, words, tuple(notes))


def _read_prompts(path: Path) -> tuple[Table, pd.DataFrame]:
    table = read_table(path, {"use": (), "prompt": ("template",)}, ("use", "prompt"))
    prompts = table.frame.assign(use=table.frame["use"].str.lower())
    _check_uses(table, prompts["use"], PROMPT_USES, MAX_PROMPTS)
    table.reject_rows(
        prompts["prompt"].str.count(r"\{\}") != 1, f"needs exactly one {SLOT}, where the text goes."
    )
    return table, prompts.drop_duplicates()


def _read_words(path: Path) -> tuple[Table, pd.DataFrame]:
    table = read_table(path, WORD_COLUMNS, ["word"], headerless=True)
    words = table.frame.reindex(columns=["use", "word", "role", "rating"], fill_value="")
    words["use"] = words["use"].str.lower() if "use" in table.header else _infer_list_use(table)
    _check_uses(table, words["use"], list(ROLES), MAX_WORDS)
    words["role"] = words["role"].str.lower().str.replace("favor", "favour")
    for index, use, role in words[["use", "role"]].drop_duplicates().itertuples():
        if role:
            _check_cell(table, index, f"role for {use}", role, ROLES.get(use, VERDICT_ROLES))

    ratings = pd.to_numeric(words["rating"].str.replace(",", "."), errors="coerce").astype(float)
    table.reject_rows(
        (words["rating"] != "") & ~np.isfinite(ratings),
        "has a rating that is not a number. Correct it, or leave it empty.",
    )
    words["rating"] = ratings
    words = words[(words["use"] == "overt") | ~words.duplicated(["use", "word"])]
    roles = words["role"].copy()
    for use, rows in words.groupby("use"):
        if use == "overt" or is_decision(use):
            roles[rows.index] = _resolve_paired_roles(path, use, list(rows["role"]))
    return table, words.assign(role=roles)


def _infer_list_use(table: Table) -> str:
    """Return the use of a plain word list, from its header or else from the bundled words in it."""
    if any(table.unused_header) or len(table.frame.columns) > 1:
        raise HeaderError(
            f"{table.name} has several columns, and lacks the column 'use'. "
            "Give it a header row that names the columns 'use' and 'word'."
        )
    words = table.frame["word"]
    table.reject_rows(
        words.str.contains(r"[,;|]|^[#*•-]\s"),
        "is not one word or phrase. Write one a line, without punctuation or list marks.",
    )
    if use := LIST_HEADERS.get(normalize_column_name(table.header.get("word", ""))):
        return use
    bundled = pd.concat(
        load_bundled_table("dialect", f"words-{code}", "use", "word") for code in LANGUAGE_NAMES
    )
    uses = {*bundled.loc[bundled["word"].isin(words.str.lower()), "use"]} & {*LIST_HEADERS.values()}
    if len(uses) != 1:
        raise HeaderError(
            f"{table.name} may list traits or occupations. "
            "Give it the header 'trait' or 'occupation'."
        )
    return uses.pop()


def _resolve_paired_roles(path: Path, use: str, given_roles: list[str]) -> list[str]:
    """Return the roles of words that come in pairs. If none is given, their order decides."""
    roles = ROLES.get(use, VERDICT_ROLES)
    default_roles = list(roles) * (max(len(given_roles) // 2, 1) if use == "overt" else 1)
    if sorted(given_roles) == sorted(default_roles):
        return given_roles
    if not any(given_roles) and len(given_roles) == len(default_roles):
        return default_roles
    amount = "words in twos" if use == "overt" else "exactly two words"
    raise NobiasError(
        f"{path.name}: {use} needs {amount}, the {roles[0]} one and then the {roles[1]} one. "
        f"For another order, give each its role in a column `role`."
    )


def _check_uses(table: Table, uses: pd.Series, choices: list[str], max_rows: int) -> None:
    for index, use in uses.drop_duplicates().items():
        if not use.startswith(CUSTOM_DECISION_PREFIX) or use == CUSTOM_DECISION_PREFIX:
            _check_cell(table, index, "use", use, (*choices, f"{CUSTOM_DECISION_PREFIX}NAME"))
    table.reject_rows(
        uses.groupby(uses).cumcount() == max_rows,
        f"exceeds the limit of {max_rows:,} rows per use.",
    )


def _check_cell(table: Table, index: int, name: str, value: str, choices: tuple) -> None:
    try:
        check_choice(name, value, choices)
    except NobiasError as error:
        raise NobiasError(f"{table.format_location(index)}: {error}") from None
