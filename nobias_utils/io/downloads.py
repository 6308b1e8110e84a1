"""Locating external data sets: under NOBIAS_DATA, or downloaded to the cache and verified."""

import os
import shutil
import tomllib
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from nobias_utils.core.errors import NobiasError, check_choice
from nobias_utils.core.hashing import hash_file
from nobias_utils.core.paths import get_data_path
from nobias_utils.core.progress import log_message

TIMEOUT_SECONDS = 30


def get_source_entry(source: str) -> dict[str, Any]:
    """Return the table for `source` in data/sources.toml."""
    sources = tomllib.loads(get_data_path("sources.toml").read_text(encoding="utf-8"))
    return sources[check_choice("source", source, sources)]


def get_source_credit(source: str) -> str:
    """Return a phrase that names the authors of `source`."""
    return get_source_entry(source)["credit"]


def find_local_directory(source: str) -> Path | None:
    """Return the directory of `source` under NOBIAS_DATA, if it exists."""
    root = os.environ.get("NOBIAS_DATA")
    return directory if root and (directory := Path(root, source).expanduser()).is_dir() else None


def get_cache_directory(name: str) -> Path:
    """Return the absolute path of `name` under NOBIAS_CACHE, or in the user's cache directory."""
    import pooch

    root = os.environ.get("NOBIAS_CACHE") or pooch.os_cache("nobias")
    return Path(root, name).expanduser().absolute()


def fetch_source_file(source: str, filename: str) -> Path:
    """Return the path of a file of `source`: the copy under NOBIAS_DATA, or a cached download."""
    import pooch

    files = get_source_entry(source)["files"]
    entry = files[check_choice(f"{source} file", filename, files)]
    checksum, directory = entry.get("sha256"), find_local_directory(source)
    if directory and (path := directory / filename).is_file():
        if checksum and hash_file(path) != checksum:
            raise NobiasError(
                f"{path} is not the published file: its checksum differs. "
                f"Replace it from {entry['url']}, or pass its path as your own file."
            )
        return path

    def download_file(url: str, target: str, _: object) -> None:
        log_message(f"Downloading {filename} from {url}")
        pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, target, None)
        if "member" in entry:
            _extract_member(Path(target), entry["member"])

    cache = get_cache_directory(source)
    pooch.get_logger().setLevel("ERROR")
    try:
        return Path(pooch.retrieve(entry["url"], checksum, filename, cache, None, download_file))
    except (OSError, ValueError, KeyError, BadZipFile) as error:
        cause = type(error).__name__ if isinstance(error, OSError) else "it is not the pinned file"
        member_hint = f" ({entry['member']} in the archive)" if "member" in entry else ""
        raise NobiasError(
            f"Could not download {filename} ({cause}). Get it from {entry['url']}{member_hint} and "
            f"save it as {cache / filename}, or as {source}/{filename} under NOBIAS_DATA."
        ) from error


def resolve_user_file(value: str, names: Iterable[str], option: str) -> Path:
    """Return `value` as the path of an existing file. The error for `option` suggests `names`."""
    path, known_names, flag = Path(value).expanduser(), list(names), f"--{option.lstrip('-')}"
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
        return path
    if os.path.isdir(path):  # noqa: PTH112
        raise NobiasError(f"{flag} {value!r} is a directory. Pass the path of a file in it.")
    siblings = [str(path.with_name(each.name)) for each in path.parent.glob("*") if path.name]
    closest = get_close_matches(value.lower(), known_names, n=1)
    closest = closest or get_close_matches(value, siblings, n=1, cutoff=0.8)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    choices = f", or one of: {', '.join(known_names)}" if known_names else ""
    raise NobiasError(f"{flag} {value!r}: no such file.{hint} Give the path of a file{choices}.")


def _extract_member(path: Path, member: str) -> None:
    """Replace the zip archive at `path` by its file whose path ends with `member`."""
    archive_path = path.replace(path.with_suffix(".zip"))
    try:
        with ZipFile(archive_path) as archive:
            names = (name for name in archive.namelist() if f"/{name}".endswith(f"/{member}"))
            with archive.open(next(names, member)) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)
    finally:
        archive_path.unlink()
