import os
from functools import cache
from pathlib import Path

import pytest

from nobias_utils import load_model


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Prevent tests from writing to the user's cache directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOBIAS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def outside_data(monkeypatch):
    """The directory of the third-party data sets, which the repository may not contain."""
    directory = os.environ.get("NOBIAS_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("needs the third-party data sets: set NOBIAS_DATA to their directory")
    monkeypatch.setenv("NOBIAS_DATA", str(Path(directory).resolve()))
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def tiny_directory(tmp_path_factory):
    """A function from a key of `tiny_models.FAMILIES` to the directory of a tiny random model."""

    @cache
    def get_directory(family="gpt2"):
        from tests.support import tiny_models

        return tiny_models.build_model(family, tmp_path_factory.mktemp("models") / family)

    return get_directory


@pytest.fixture(scope="session")
def tiny_model(tiny_directory):
    """A function from a key of `tiny_models.FAMILIES` to the loaded model."""
    return cache(lambda family="gpt2": load_model(tiny_directory(family)))
