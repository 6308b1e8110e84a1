import os
import time

import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.corpus import cache_directory
from nobias_utils.corpus.cache_directory import lock_corpus_cache
from nobias_utils.corpus.shard_cache import tokenize_corpus
from nobias_utils.corpus.sources import open_corpus
from nobias_utils.settings import Settings

DAY_SECONDS = 24 * 3600


@pytest.fixture(autouse=True)
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("NOBIAS_CACHE", str(tmp_path / "cache"))


def create_corpus(tmp_path, text):
    (path := tmp_path / f"{text}.txt").write_text(text)
    return open_corpus(Settings.from_options(corpus=path))


def create_entry(tmp_path, text, age_days, size=0):
    corpus = create_corpus(tmp_path, text)
    with lock_corpus_cache(corpus) as directory:
        tokenize_corpus(corpus, directory)
        (directory / "vectors").write_bytes(bytes(size))
    os.utime(directory, (time.time() - age_days * DAY_SECONDS,) * 2)
    return directory


def test_user_text_is_kept_after_an_interrupt_and_deleted_after_success(tmp_path):
    corpus = create_corpus(tmp_path, "private")
    with pytest.raises(KeyboardInterrupt), lock_corpus_cache(corpus) as directory:
        (block_path,) = tokenize_corpus(corpus, directory).block_paths
        raise KeyboardInterrupt
    assert block_path.is_file()
    assert directory.parent.stat().st_mode & 0o077 == 0
    with lock_corpus_cache(corpus):
        assert block_path.is_file()
    assert not list(directory.iterdir())


def test_expired_and_least_recently_used_entries_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_directory, "MAX_UNUSED_BYTES", 250_000)
    entries = [("expired", 31, 0), ("third", 3, 10**5), ("first", 1, 10**5), ("second", 2, 10**5)]
    directories = [create_entry(tmp_path, *entry) for entry in entries]
    create_entry(tmp_path, "current", 0)
    assert [directory.exists() for directory in directories] == [False, False, True, True]


def test_locked_entry_is_not_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_directory, "MAX_UNUSED_BYTES", 0)
    corpus = create_corpus(tmp_path, "running")
    with lock_corpus_cache(corpus) as directory:
        (block_path,) = tokenize_corpus(corpus, directory).block_paths
        create_entry(tmp_path, "other", 0)
        assert block_path.is_file()


def test_unusable_cache_path_raises_error(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(NobiasError, match="Set NOBIAS_CACHE"):
        create_entry(tmp_path, "text", 0)
