"""Replacing the previous build's files in the output directory, and no other files."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.paths import find_project_root
from nobias_utils.io.atomic_write import write_atomically

INVENTORY = ".nobias-files.json"  # in each directory: the files that a build wrote there
SITE_FILES = ["index.html", "genindex.html", "search.html", "searchindex.js", "objects.inv"]
SITE_FILES += [".buildinfo", ".nojekyll"]
ASSET_PATTERNS = ["_*/**/[!.]*", "downloads/*-estimates.csv", "downloads/*-items.zip"]


def publish_directories(directories: Sequence[Path], out: Path) -> None:
    """Move each directory's files to the directory of the same name in `out`, on the same disk.

    Every write precedes the first rename, so a full disk leaves the previous build intact.
    """
    moves = [(source, out / source.name, _list_files(source)) for source in directories]
    for _, target, names in moves:
        _check_overwrite(target, names)
    for _, target, names in moves:
        _write_inventory(target, names | _read_inventory(target))
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
    for source, target, names in moves:
        for name in names:
            (source / name).replace(target / name)
        for name in (_read_inventory(target) - names) & _list_files(target):
            (target / name).unlink()
    for _, target, names in moves:
        _write_inventory(target, names)


def check_publishable(out: Path) -> None:
    """Raise `NobiasError` if a build in `out` could overwrite a path that no build wrote."""
    root, html = find_project_root(), out / "html"
    sources = [
        path.relative_to(root)
        for directory in ("book", "notebooks")
        for path in (root / directory).rglob("*")
        if path.suffix in (".md", ".ipynb")
    ]
    notebooks = [path for path in sources if path.suffix == ".ipynb"]
    pages = [path.with_suffix(".html") for path in sources]
    pages += [path.with_stem(f"{path.stem}-student") for path in notebooks]
    assets = [name for name in _list_files(html) if any(map(Path(name).full_match, ASSET_PATTERNS))]
    _check_overwrite(
        out / "notebooks", (p.as_posix().removeprefix("notebooks/") for p in notebooks)
    )
    _check_overwrite(html, [*SITE_FILES, *assets, *(path.as_posix() for path in pages)])


def _list_files(directory: Path) -> set[str]:
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix() for path in paths}


def _read_inventory(directory: Path) -> set[str]:
    path = directory / INVENTORY
    try:
        return set(json.loads(path.read_bytes())) if path.is_file() else set()
    except (ValueError, TypeError) as error:
        raise NobiasError(
            f"{path} is corrupt. Move {directory}, then rerun the command."
        ) from error


def _write_inventory(directory: Path, names: set[str]) -> None:
    with write_atomically(directory / INVENTORY) as temporary_path:
        temporary_path.write_text(json.dumps(sorted(names)))


def _check_overwrite(directory: Path, names: Iterable[str]) -> None:
    for name in sorted(set(names) - _read_inventory(directory)):
        path = directory / name
        if conflict := path if path.exists() else next(filter(Path.is_file, path.parents), None):
            raise NobiasError(
                f"The book would overwrite {conflict}, which no build wrote. "
                "Move it, or choose another --out."
            )
