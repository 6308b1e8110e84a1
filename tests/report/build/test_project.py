import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.paths import find_project_root
from nobias_utils.report.build.project import copy_project


def test_copy_is_the_project_root_for_its_subdirectories(tmp_path, monkeypatch):
    copy_project(tmp_path / "copy")
    assert (tmp_path / "copy" / "book" / "index.ipynb").is_file()
    monkeypatch.chdir(tmp_path / "copy" / "book")
    assert find_project_root() == tmp_path / "copy"


def test_existing_files_are_not_overwritten(tmp_path):
    (tmp_path / "_toc.yml").write_text("original")
    with pytest.raises(NobiasError, match=r"already contains _toc\.yml"):
        copy_project(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]


def test_file_as_target_raises_nobias_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NobiasError, match="Could not copy"):
        copy_project(tmp_path / "file")
