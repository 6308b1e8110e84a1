"""The cache directory of a corpus, which holds its tokenised shards and trained vectors."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.hashing import hash_to_hex
from nobias_utils.corpus.shard_cache import BLOCK_FORMAT, SHARDS_DIRECTORY
from nobias_utils.corpus.sources import Corpus
from nobias_utils.io.downloads import get_cache_directory

MAX_AGE_SECONDS = 30 * 24 * 3600
MAX_UNUSED_BYTES = 10 * 10**9


@contextmanager
def lock_corpus_cache(corpus: Corpus) -> Iterator[Path]:
    """Yield the corpus's cache directory, after waiting for any other run that holds it.

    If the block succeeds, the tokenised copy of a user's corpus is deleted.
    """
    root = get_cache_directory("corpora")
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise NobiasError(
            f"{root} cannot be created ({error.strerror}). Set NOBIAS_CACHE to another directory."
        ) from error
    # A file's suffix decides how it is parsed, and the fingerprint covers only its content.
    filenames = [file.name for shard in corpus.shards for file in shard.files]
    directory = root / hash_to_hex(BLOCK_FORMAT, corpus.fingerprint, filenames)
    with FileLock(directory.with_suffix(".lock")):
        directory.mkdir(exist_ok=True)
        directory.touch()
        _prune_cache(root, directory)
        yield directory
        if corpus.origin == "user":
            shutil.rmtree(directory / SHARDS_DIRECTORY)


def _prune_cache(root: Path, current_directory: Path) -> None:
    """Delete other corpora that have expired, and the least recently used beyond the size limit."""
    entries = []
    for directory in set(root.glob("[0-9a-f]" * 16)) - {current_directory}:
        with suppress(FileNotFoundError):  # a concurrent run renamed or deleted a file
            size = sum(path.stat().st_size for path in directory.rglob("*"))
            entries.append((time.time() - directory.stat().st_mtime, size, directory))
    total_bytes = 0
    for age, size, directory in sorted(entries):
        if age <= MAX_AGE_SECONDS and total_bytes + size <= MAX_UNUSED_BYTES:
            total_bytes += size
            continue
        with suppress(Timeout), FileLock(directory.with_suffix(".lock"), blocking=False):
            shutil.rmtree(directory, ignore_errors=True)
