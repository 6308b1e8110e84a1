import gzip
import json
import tracemalloc
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
from huggingface_hub import HfFileSystem, constants

from nobias_utils.core.errors import NobiasError
from nobias_utils.corpus import documents, hub_stream, shard_cache
from nobias_utils.corpus.shard_cache import load_block, tokenize_corpus, tokenize_shard
from nobias_utils.corpus.sources import open_corpus
from nobias_utils.settings import Settings
from tests.support.corpora import format_json_lines, generate_lines, tokenize_source
from tests.support.file_server import serve_files

COMMIT = "c" * 40
NCC_METADATA = [
    ("book", 1950, "no"),
    ("wikipedia_download_nbo", 2010, "nn"),
    ("wikipedia_download_nno", 2021, "no"),
    ("web", 2010, "da"),
]


@pytest.fixture
def tokenize(tmp_path):
    return partial(tokenize_source, cache_root=tmp_path / "cache")


@pytest.fixture
def corpus_directory(tmp_path):
    (directory := tmp_path / "corpus").mkdir()
    return directory


def count_tokens(corpus):
    blocks = map(load_block, corpus.block_paths)
    return Counter(block.words[token] for block in blocks for token in block.tokens if token)


def create_ncc_shard(index):
    """Return 300 documents of ten words: "shardINDEX" eight times, a type, and a unique word."""
    rows = [
        {
            "id": f"{index}-{row}",
            "doc_type": doc_type,
            "publish_year": year,
            "lang_fasttext": language,
            "lang_fasttext_conf": "0.9",
            "text": f"shard{index} " * 8 + f"{doc_type[:4]} unique{index}x{row}",
        }
        for row, (doc_type, year, language) in enumerate(NCC_METADATA * 75)
    ]
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.fixture(params=[".json.gz", ".jsonl"])
def hub(request, monkeypatch):
    shards = {f"data/train-shard-{n}-of-3{request.param}": create_ncc_shard(n) for n in range(3)}
    if request.param.endswith(".gz"):
        shards = {name: gzip.compress(content) for name, content in shards.items()}
    shards |= {f"data/validation-shard-0{request.param}": b"", "README.md": b""}
    siblings = [{"rfilename": name, "size": len(content)} for name, content in shards.items()]
    listing = json.dumps({"id": "NbAiLab/NCC", "sha": COMMIT, "siblings": siblings}).encode()
    with serve_files() as server:
        root = f"/datasets/NbAiLab/NCC/resolve/{COMMIT}"
        server.files = {f"{root}/{name}": content for name, content in shards.items()}
        for suffix in ("", f"/revision/{COMMIT}"):
            server.files[f"/api/datasets/NbAiLab/NCC{suffix}"] = listing
        template = server.base_url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.base_url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(HfFileSystem, "cachable", False)  # an instance keeps its endpoint
        monkeypatch.setattr("time.sleep", lambda _: None)
        monkeypatch.setattr(hub_stream, "BUFFER_BYTES", 64)
        monkeypatch.delenv("NOBIAS_DATA", raising=False)
        yield server


def test_directory_can_mix_text_and_json_lines_plain_or_gzipped(corpus_directory, tokenize):
    (corpus_directory / "nested").mkdir()
    files = {
        "a.txt": "\ufeffBlå en\r\n\r\nblå to".encode(),
        "nested/b.txt.gz": gzip.compress("blå tre".encode()),
        "c.jsonl.gz": gzip.compress(format_json_lines(["blå\nfire", None]).encode()),
        "._a.txt": b"\0\5",
    }
    for name, content in files.items():
        (corpus_directory / name).write_bytes(content)
    corpus = tokenize(corpus_directory)
    assert count_tokens(corpus) == {"blå": 4, "en": 1, "to": 1, "tre": 1, "fire": 1}
    assert corpus.document_count == 4


def test_each_of_thirty_text_files_is_one_document(corpus_directory, tokenize):
    for index in range(30):
        (corpus_directory / f"{index}.txt").write_text(f"title\ntext {index}\n")
    assert tokenize(corpus_directory).document_count == 30


def test_overlong_line_is_split_between_words(tmp_path, tokenize, monkeypatch):
    monkeypatch.setattr(documents, "MAX_TEXT_CHARACTERS", 100)
    (path := tmp_path / "line.txt").write_text("alpha beta gamma " * 500)
    assert count_tokens(tokenize(path)) == {"alpha": 500, "beta": 500, "gamma": 500}


def test_peak_memory_is_independent_of_corpus_size(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_cache, "BLOCK_CHARACTERS", 30_000)
    monkeypatch.setattr(shard_cache, "ENCODER_THREAD_COUNT", 1)
    peaks = []
    for copy_count in (2, 2, 20):  # the first iteration includes lazy imports
        path = tmp_path / f"{len(peaks)}.jsonl"
        path.write_text(format_json_lines(generate_lines(800) * copy_count))
        corpus = open_corpus(Settings.from_options(corpus=path))
        tracemalloc.start()
        tokenize_corpus(corpus, tmp_path / path.stem)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


BOOK = b'{"text": "a b", "doc_type": "book", "year": 1950}\n'
NEWS = b'{"text": "c", "doc_type": "news", "year": 2010}\n'


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.txt", b"", {}, "is empty"),
        ("a.txt", "blå".encode("cp1252"), {}, "not UTF-8"),
        ("a.txt.gz", gzip.compress(b"word " * 99, mtime=0)[:-9], {}, "truncated"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b"}', {}, 'line 2 is not .* "text"'),
        ("a.jsonl", BOOK, {"doc_types": "bok"}, "mean 'book'"),
        ("a.jsonl", BOOK + NEWS, {"doc_types": "book,nwes"}, "'nwes'. Did you mean 'news'"),
        ("a.jsonl", BOOK + NEWS, {"doc_types": "book,news", "years": "2010"}, "'book' matches no"),
        ("a.jsonl", BOOK + NEWS, {"doc_types": "book,news", "max_tokens": 2}, "'news' matches no"),
        ("a.txt", b"word", {"doc_types": "book"}, "values read: none"),
        ("a.txt", b"word", {"years": "1990-"}, "passes the filters"),
        ("a.txt", b"word", {"years": "2020-1990"}, "not a range of years"),
    ],
)
def test_invalid_corpus_raises_error(tmp_path, tokenize, name, content, options, expected):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NobiasError, match=expected):
        tokenize(tmp_path / name, **options)


def test_ncc_is_filtered_by_language_and_year(hub, tokenize):
    assert tokenize("ncc").words_by_year == {1950: 2250, 2010: 2250, 0: 2250}
    assert tokenize("ncc", years="2000-2025").words_by_year == {2010: 2250}
    assert tokenize("ncc", language="da").words_by_year == {2010: 2250}
    assert not any("validation" in path for path, _ in hub.requests)


def test_doc_types_match_prefixes(hub, tokenize):
    assert tokenize("ncc", doc_types="Wikipedia").words_by_year == {2010: 2250, 0: 2250}
    counts = count_tokens(tokenize("ncc", doc_types="wikipedia_download_nbo, book"))
    assert (counts["wiki"], counts["book"]) == (225, 225)
    assert count_tokens(tokenize("ncc", doc_types="wikipedia,book"))["wiki"] == 450


def test_max_tokens_reads_from_every_shard(hub, tokenize):
    counts = count_tokens(tokenize("ncc", max_tokens=900))
    assert counts.total() == 900
    assert [counts[f"shard{index}"] for index in range(3)] == pytest.approx([240] * 3, abs=8)
    assert tokenize("ncc", max_tokens=1).word_count == 1


@pytest.mark.parametrize(("max_tokens", "expected"), [(800, 800), (5_000, 1_010)])
def test_unused_quota_goes_to_other_shards(corpus_directory, tokenize, max_tokens, expected):
    (corpus_directory / "a.jsonl").write_text(format_json_lines(["a " * 10] * 100, year=2000))
    (corpus_directory / "b.jsonl").write_text(
        format_json_lines(["b " * 10], year=2000) + format_json_lines(["c " * 10] * 100, year=1900)
    )
    counts = count_tokens(tokenize(corpus_directory, max_tokens=max_tokens, years="2000"))
    assert counts == {"a": expected - 10, "b": 10}


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_stream_resumes_at_offset_after_dropped_connection(hub, tokenize, supports_ranges):
    hub.faults, hub.supports_ranges = ["drop", 503, None, "drop"], supports_ranges
    counts = count_tokens(tokenize("ncc"))
    assert Counter(count for word, count in counts.items() if word.startswith("uniq")) == {1: 675}
    assert sum(start > 0 for _, start in hub.requests) == 3


def test_rerun_after_hub_failure_skips_finished_shards(hub, tokenize):
    hub.faults = [None, *[503] * 6]
    with pytest.raises(NobiasError, match=r"train-shard-1.*HTTP 503.*NOBIAS_DATA"):
        tokenize("ncc")
    hub.requests.clear()
    assert tokenize("ncc").word_count == 6750
    assert not any("shard-0" in path for path, _ in hub.requests)


def test_connection_that_always_drops_raises_error(hub, tokenize):
    hub.faults = ["drop"] * 100
    with pytest.raises(NobiasError, match=r"Could not download data/train-shard-0"):
        tokenize("ncc")


def test_missing_hub_listing_raises_error(hub, tokenize):
    hub.files = {}
    with pytest.raises(NobiasError, match=r"list the files of NbAiLab/NCC \(HTTP 404\)"):
        tokenize("ncc")


def test_dask_workers_write_the_same_blocks(tmp_path, corpus_directory):
    distributed = pytest.importorskip("distributed")
    for index in range(3):
        (corpus_directory / f"{index}.jsonl").write_bytes(create_ncc_shard(index))
    tokenize = partial(tokenize_source, corpus_directory, max_tokens=2_000)
    options = {"n_workers": 2, "processes": False, "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        actual = tokenize(tmp_path / "dask", scheduler=cluster.scheduler_address)
    expected = tokenize(tmp_path / "local")
    assert list(count_tokens(actual).items()) == list(count_tokens(expected).items())


def test_worker_without_the_shared_cache_raises_error(tmp_path, tokenize, monkeypatch):
    def tokenize_in_worker_directory(task):
        return tokenize_shard(replace(task, base_path=tmp_path / "worker"))

    monkeypatch.setattr(shard_cache, "tokenize_shard", tokenize_in_worker_directory)
    (path := tmp_path / "a.txt").write_text("word")
    with pytest.raises(NobiasError, match="Set NOBIAS_CACHE"):
        tokenize(path)
