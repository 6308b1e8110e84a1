"""A study file: several runs, with their models and data sets, in TOML."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nobias_utils.core.errors import NobiasError
from nobias_utils.settings import FILE_OPTIONS, Settings
from nobias_utils.workflows.audit import Run

PATH_OPTIONS = [*FILE_OPTIONS, "model", "tokenizer", "classifier"]
STUDY_WIDE_OPTIONS = ("out", "include_texts", "scheduler")


def read_study(path: Path, experiments: Sequence[str], overrides: Mapping[str, Any]) -> list[Run]:
    """Return one run for each `[[run]]` table in the file, or one for a file that has none.

    Top-level keys apply to every run, and relative paths are relative to the file. `overrides` and
    `experiments` come from the command line. The latter, if not empty, replaces the top-level
    experiments, and selects among those that a `[[run]]` table names.
    """
    try:
        shared_options = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise NobiasError(f"--config {path} cannot be read as TOML: {error}") from error
    tables = shared_options.pop("run", [{}])
    if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
        raise NobiasError(f"{path}: start each run with a line [[run]], in double brackets.")
    runs = []
    for number, table in enumerate(tables, 1):
        try:
            for name in table.keys() & STUDY_WIDE_OPTIONS:
                raise NobiasError(
                    f"{name} applies to the whole study. Put it before the first run."
                )
            options = {
                name: _resolve_paths(name, value, path.parent)
                for name, value in (shared_options | table).items()
            }
            names = options.pop("experiments", [])
            names = list(map(str, names if isinstance(names, list) else [names]))
            if experiments:
                is_restricted = names and "experiments" in table
                names = [name for name in experiments if name in names or not is_restricted]
                if not names:
                    continue
            runs.append(Run(names, Settings.from_options(**options | dict(overrides))))
        except NobiasError as error:
            raise NobiasError(f"{path}, run {number}: {error}") from error
    for name in experiments:
        if not any(name in run.experiments for run in runs):
            raise NobiasError(f"{path}: no [[run]] has the experiment {name!r}.")
    return runs


def _resolve_paths(name: str, value: Any, directory: Path) -> Any:
    if isinstance(value, list):
        return [_resolve_paths(name, element, directory) for element in value]
    if not isinstance(value, str):
        return value
    path = directory / Path(value).expanduser()
    # Any other value is a hub id or the name of a data set.
    return str(path) if name == "out" or (name in PATH_OPTIONS and path.exists()) else value
