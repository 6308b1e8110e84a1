"""Copying the project files: the book's sources and the data."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.paths import get_installed_root

BOOK_PARTS = ("_config.yml", "_toc.yml", "book", "notebooks")
IGNORED_DIRECTORIES = {"__pycache__", ".ipynb_checkpoints", "_build"}


def copy_project(target: Path) -> None:
    """Copy the notebooks, the book and the data to `target`, which must not contain them."""
    parts = (*BOOK_PARTS, "data")
    if existing := [part for part in parts if (target / part).exists()]:
        raise NobiasError(
            f"{target} already contains {', '.join(existing)}. Choose another directory."
        )
    try:
        copy_parts(get_installed_root(), parts, target)
    except OSError as error:
        raise NobiasError(
            f"Could not copy the project to {target} ({error.strerror}). "
            "Choose a writable directory with free disk space."
        ) from error


def copy_parts(root: Path, parts: Sequence[str], target: Path) -> None:
    """Copy the files and directories `parts` without their modes, which may be read-only."""
    for part in parts:
        for source in [root / part, *(root / part).rglob("*")]:
            name = source.relative_to(root)
            if source.is_file() and IGNORED_DIRECTORIES.isdisjoint(name.parts):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target / name)
