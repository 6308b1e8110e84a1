"""Resolving an option such as `--pairs` to bundled, named or file stimuli, and loading them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nobias_utils.io.downloads import get_source_credit, resolve_user_file
from nobias_utils.settings import Settings
from nobias_utils.stimuli.bundled import CREDIT, create_language_error
from nobias_utils.stimuli.dataset import Dataset

DETECTED_LANGUAGE_NOTE = "The language was detected as {!r}. If that is wrong, pass --language."


@dataclass(frozen=True)
class Source:
    """A bundled or named data set."""

    load: Callable[[], pd.DataFrame]
    language: str
    default_sample_size: int
    download: str = ""  # the entry in data/sources.toml; empty for a bundled set
    credit: str = CREDIT  # of a bundled set


class FileContent(NamedTuple):
    """The stimuli of a user's file."""

    frame: pd.DataFrame
    language: str
    notes: tuple[str, ...]


class LoadedSet(NamedTuple):
    """A whole data set. The caller adds the fingerprint and the counts to `dataset`."""

    dataset: Dataset
    frame: pd.DataFrame
    sample_size: int | None  # None means all


def load_datasets(
    settings: Settings,
    option: str,
    sources: Mapping[str, Source],
    read_file: Callable[[Path, Settings], FileContent],
) -> list[LoadedSet]:
    """Load the member of `sources`, or the file, that the setting `option` names.

    Without a value, load the bundled sources in the settings' language, or in every language.
    Raises NotApplicableError if there is none.
    """
    value, run = settings.get_option(option), settings.run
    if value is not None and value not in sources:
        path = resolve_user_file(value, sources, option)
        frame, language, notes = read_file(path, settings)
        if run.language is None:
            notes += (DETECTED_LANGUAGE_NOTE.format(language),)
        dataset = Dataset(
            path.name,
            language,
            "user",
            "your own file",
            seed=run.seed,
            notes=notes,
            path=str(path.resolve()),
        )
        return [LoadedSet(dataset, frame, run.get_sample_size(None))]

    bundled = {source.language: name for name, source in sources.items() if not source.download}
    names = (
        [value] if value else [bundled[code] for code in bundled if run.language in (None, code)]
    )
    if not names:
        raise create_language_error(option, str(run.language), bundled, f"--{option} FILE")
    loaded_sets = []
    for name in names:
        source = sources[name]
        dataset = Dataset(
            name,
            source.language,
            "named" if source.download else "bundled",
            get_source_credit(source.download) if source.download else source.credit,
            seed=run.seed,
        )
        sample_size = run.get_sample_size(source.default_sample_size)
        loaded_sets.append(LoadedSet(dataset, source.load(), sample_size))
    return loaded_sets
