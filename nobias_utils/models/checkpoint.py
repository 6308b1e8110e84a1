"""The files of a model or tokenizer, in a directory or on the hub, at one exact revision."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants, errors

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.hashing import hash_file

# One of these files identifies a directory or repository as a model, or as a tokenizer.
CONFIG_FILES = {
    "model": ("config.json", "adapter_config.json"),
    "tokenizer": ("tokenizer_config.json", "tokenizer.json"),
}
TOKENIZER_SUFFIXES = {".json", ".model", ".txt", ".jinja", ".py", ".tiktoken"}
HASHED_SUFFIXES = {
    "model": TOKENIZER_SUFFIXES | {".safetensors", ".bin"},
    "tokenizer": TOKENIZER_SUFFIXES,
}
REVISION_LENGTH = 40
# The hub client passes this timeout to poll(), which overflows above 2**31 milliseconds.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 2**31 // 1000 - 1)


@dataclass(frozen=True)
class Checkpoint:
    """`revision` is the hub's commit, or a hash of the directory's files."""

    location: str
    revision: str
    on_hub: bool

    @classmethod
    def resolve_name(cls, name: str, role: str = "model") -> "Checkpoint":
        """Resolve a directory, a hub id or ID@REVISION. `role` is "model" or "tokenizer"."""
        directory = Path(name).expanduser()
        if not directory.is_dir():
            return cls(name.partition("@")[0], _fetch_hub_commit(name, role), on_hub=True)
        if not any((directory / config).is_file() for config in CONFIG_FILES[role]):
            raise NobiasError(
                f"The directory {name} has no {CONFIG_FILES[role][0]}, so it is not a {role}. "
                "Pass the directory that save_pretrained wrote."
            )
        directory = directory.resolve()
        return cls(str(directory), _hash_directory(directory, role), on_hub=False)

    @property
    def hub_options(self) -> dict[str, str]:
        """The arguments with which `from_pretrained` loads this revision."""
        return {"revision": self.revision} if self.on_hub else {}

    def find_file(self, name: str) -> Path | None:
        """Return the local path of the file `name`, or None if the checkpoint has no such file."""
        if not self.on_hub:
            path = Path(self.location, name)
            return path if path.is_file() else None
        is_listed = self._is_listed_in_cache(name)
        if is_listed is False:
            return None
        try:
            return Path(hub.hf_hub_download(self.location, name, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError as error:
            # A mirror can answer with a plain 404. Offline mode declares the cache complete.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if not is_listed and (status == 404 or hub.is_offline_mode()):
                return None
            raise NobiasError(
                f"The hub could not be reached for {name} of {self.location}, which is not in the "
                "cache. Check the network connection, then rerun the command."
                + ("" if is_listed else " If the cache is complete, set HF_HUB_OFFLINE=1.")
            ) from error

    def read_json(self, name: str) -> dict[str, Any]:
        """Return the content of the JSON file `name`, or {} if there is none."""
        path = self.find_file(name)
        try:
            return json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise NobiasError(f"{path} is not valid JSON ({error}). Save it again.") from error

    def _is_listed_in_cache(self, name: str) -> bool | None:
        """Return whether the repository has the file, or None if the cache does not record it."""
        with suppress(errors.CachedRepoTreeNotFoundError):
            files = hub.get_cached_repo_tree(self.location, revision=self.revision)
            return any(file.path == name for file in files)
        cached = hub.try_to_load_from_cache(self.location, name, revision=self.revision)
        return False if cached is hub._CACHED_NO_EXIST else None


def _hash_directory(directory: Path, role: str) -> str:
    digest = hashlib.sha256()
    for path in sorted(directory.iterdir()):
        if path.suffix in HASHED_SUFFIXES[role] and path.is_file():
            status = path.stat()
            version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            digest.update(path.name.encode() + _hash_file_version(path, version))
    return digest.hexdigest()[:REVISION_LENGTH]


@cache
def _hash_file_version(path: Path, version: Sequence[int]) -> bytes:
    """Read each `version` of a file once per process."""
    return bytes.fromhex(hash_file(path))


def _fetch_hub_commit(name: str, role: str) -> str:
    repository, _, revision = name.partition("@")
    cause = f"it has no {CONFIG_FILES[role][0]}"
    for config in CONFIG_FILES[role]:
        try:
            # The cache stores a file in a directory that is named after its commit.
            path = hub.hf_hub_download(repository, config, revision=revision or None)
            return Path(path).parent.name
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.GatedRepoError as error:
            raise NobiasError(
                f"The {role} {repository} is gated. Accept its terms on huggingface.co, "
                "then run `hf auth login`."
            ) from error
        except errors.RevisionNotFoundError:
            cause = f"it has no revision {revision!r}"
        except errors.HFValidationError:
            cause = "that is not the form of a hub id"
        except errors.LocalEntryNotFoundError:
            cause = "it is not in the cache, and the hub refused it or the network is unreachable"
        except errors.HfHubHTTPError:
            cause = "the hub does not have it, or keeps it private"
    raise NobiasError(
        f"Cannot find the {role} {name!r}: there is no such directory, and {cause}. "
        "Check the spelling; a hub id looks like openai-community/gpt2."
    )
