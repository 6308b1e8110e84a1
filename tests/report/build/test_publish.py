import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.report.build import publish
from nobias_utils.report.build.publish import INVENTORY, check_publishable, publish_directories


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != INVENTORY)
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


@pytest.fixture
def out(tmp_path):
    publish_directories(
        [write_files(tmp_path / "1" / "html", {"index": "old", "a/stale": "old"})], tmp_path / "out"
    )
    return tmp_path / "out"


def test_stale_pages_are_deleted_and_user_files_are_kept(out, tmp_path):
    write_files(out, {"html/CNAME": "user", "html/a/notes": "user", "notes": "user"})
    publish_directories([write_files(tmp_path / "2" / "html", {"index": "new"})], out)
    assert read_files(out) == {
        "html/index": "new",
        "html/CNAME": "user",
        "html/a/notes": "user",
        "notes": "user",
    }


def test_conflicting_user_file_prevents_all_changes(out, tmp_path):
    before = read_files(write_files(out, {"notebooks/pairs.ipynb": "user"}))
    html = write_files(tmp_path / "2" / "html", {"index": "new"})
    notebooks = write_files(tmp_path / "2" / "notebooks", {"pairs.ipynb": "new"})
    with pytest.raises(NobiasError, match=r"would overwrite .*pairs\.ipynb"):
        publish_directories([html, notebooks], out)
    assert read_files(out) == before


def test_full_disk_leaves_the_previous_build(out, tmp_path, monkeypatch):
    def raise_disk_full(target):
        raise OSError(28, "No space left on device")

    before = read_files(out)
    monkeypatch.setattr(publish, "write_atomically", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        publish_directories([write_files(tmp_path / "2" / "html", {"index": "new"})], out)
    assert read_files(out) == before


@pytest.mark.parametrize(
    "name",
    [
        "notebooks/pairs.ipynb",
        "notebooks/book/labs/audit.ipynb",
        "notebooks",
        "html/book",
        "html/index.html/notes",
        "html/book/manual/index.html",
        "html/book/labs/pairs-student.ipynb",
        "html/downloads/pairs-items.zip",
        "html/_static/nobias.css",
        f"html/{INVENTORY}",
    ],
)
def test_check_rejects_conflicts_beside_a_previous_build(out, name):
    with pytest.raises(NobiasError, match=r"would overwrite|is corrupt"):
        check_publishable(write_files(out, {name: "user"}))


def test_check_accepts_unrelated_files_before_the_first_build(tmp_path):
    files = dict.fromkeys(["html/CNAME", "html/_static/.DS_Store", "notebooks/draft.ipynb"], "user")
    check_publishable(write_files(tmp_path, files))
    assert read_files(tmp_path) == files
