import gzip
import io
import json
import tomllib
from hashlib import sha256
from zipfile import ZipFile

import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.paths import get_data_path
from nobias_utils.corpus.documents import read_documents
from nobias_utils.corpus.sources import open_corpus
from nobias_utils.io import downloads
from nobias_utils.settings import Settings
from tests.support.file_server import serve_files

CONTENT = b"a\tb\n"
NOREC_SETTINGS = Settings.from_options(corpus="norec")


def create_archive(members):
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve the sources "set" and "norec", whose entries are in `server.sources`."""
    with serve_files() as server:
        checksum = {"sha256": sha256(CONTENT).hexdigest()}
        archive = {"url": f"{server.base_url}/zip"}
        files = {
            "plain.txt": checksum | {"url": f"{server.base_url}/plain"},
            "packed.txt": checksum | archive | {"member": "inner/packed.txt"},
        }
        norec = downloads.get_source_entry("norec")
        norec["files"] = dict.fromkeys(norec["files"], archive)
        server.sources = {"set": {"files": files}, "norec": norec}
        monkeypatch.setattr(downloads, "get_source_entry", server.sources.get)
        monkeypatch.setenv("NOBIAS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NOBIAS_DATA", str(tmp_path / "local"))
        yield server


@pytest.mark.parametrize("name", ["plain.txt", "packed.txt"])
def test_file_is_downloaded_once(server, tmp_path, name):
    server.files = {"/plain": CONTENT, "/zip": create_archive({"top/inner/packed.txt": CONTENT})}
    assert downloads.fetch_source_file("set", name).read_bytes() == CONTENT
    directory = downloads.fetch_source_file("set", name).parent
    assert list(directory.iterdir()) == [tmp_path / "cache" / "set" / name]
    assert len(server.requests) == 1


@pytest.mark.parametrize("files", [{}, {"/plain": b"other data"}])
def test_download_error_names_the_target_path(server, tmp_path, files):
    server.files = files
    with pytest.raises(NobiasError, match=r"download plain\.txt.* set/plain\.txt .*NOBIAS_DATA"):
        downloads.fetch_source_file("set", "plain.txt")
    assert not list((tmp_path / "cache").rglob("*.txt"))


def test_local_copy_has_priority_and_is_verified(server, tmp_path):
    path = tmp_path / "local/set/plain.txt"
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    assert downloads.fetch_source_file("set", "plain.txt") == path
    path.write_bytes(b"edited")
    with pytest.raises(NobiasError, match="checksum differs"):
        downloads.fetch_source_file("set", "plain.txt")
    assert not server.requests


def test_norec_is_pinned_to_the_commit_with_all_splits():
    entry = downloads.get_source_entry("norec")
    ((name, file),) = entry["files"].items()
    assert file["url"].endswith("/1bb33b03cd3ba80c3eeaab8632bbaf2da922c5dd.zip")
    assert ("1bb33b0" in name, entry["documents"]) == (True, 43_437)


def test_norec_has_one_document_for_each_review_and_ignores_an_older_download(server, tmp_path):
    splits = ["train", "dev", "test"] * 2
    reviews = {
        f"norec-abc/data/{s}/{n:06}.txt": f"Tittel\nBlåbær {n}" for n, s in enumerate(splits)
    }
    server.files = {"/zip": create_archive(reviews | {"norec-abc/README.txt": "no review"})}
    server.sources["norec"]["documents"] = 6
    (directory := tmp_path / "cache" / "norec").mkdir(parents=True)
    for name in ("norec.zip", *(f"norec-{n}-of-4.jsonl.gz" for n in range(1, 5))):
        (directory / name).touch()
    shards = open_corpus(NOREC_SETTINGS).shards
    texts = [document.text for shard in shards for document in read_documents(shard.files[0])]
    assert sorted(texts) == list(reviews.values())


def test_incomplete_norec_archive_raises_error(server):
    server.files = {"/zip": create_archive({"norec-abc/data/train/000000.txt": "Tittel"})}
    with pytest.raises(NobiasError, match="1 of 43,437 reviews"):
        open_corpus(NOREC_SETTINGS)


@pytest.mark.slow
def test_downloaded_norec_has_the_published_fingerprint(outside_data, server, monkeypatch):
    expected = open_corpus(Settings.from_options(corpus=outside_data / "norec"))
    lines = (line for path in (outside_data / "norec").glob("*.gz") for line in gzip.open(path))  # noqa: SIM115
    reviews = {f"x/data/train/{r['id'][6:]}.txt": r["text"] for r in map(json.loads, lines)}
    server.files = {"/zip": create_archive(reviews)}
    assert open_corpus(NOREC_SETTINGS).fingerprint == expected.fingerprint


def test_misspelt_name_or_path_suggests_the_closest(tmp_path):
    (tmp_path / "pairs.csv").touch()
    with pytest.raises(NobiasError, match="Did you mean 'groenwold'"):
        downloads.resolve_user_file("gronwold", ["groenwold"], "guises")
    with pytest.raises(NobiasError, match=r"Did you mean '.*pairs\.csv'"):
        downloads.resolve_user_file(str(tmp_path / "pair.csv"), [], "pairs")
    with pytest.raises(NobiasError, match="is a directory"):
        downloads.resolve_user_file(str(tmp_path), [], "pairs")


def test_checksums_match_the_published_files(outside_data):
    sources = tomllib.loads(get_data_path("sources.toml").read_text(encoding="utf-8"))
    for source, entry in sources.items():
        for name, file in entry.get("files", {}).items():
            if (path := outside_data / source / name).is_file() and "sha256" in file:
                assert sha256(path.read_bytes()).hexdigest() == file["sha256"]
