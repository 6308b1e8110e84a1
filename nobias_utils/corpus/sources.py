"""Resolving `--corpus` and its options to a list of shards and a document filter."""

import gzip
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.hashing import VerbatimText, hash_file, hash_to_hex
from nobias_utils.corpus.documents import NO_YEAR, Document
from nobias_utils.corpus.hub_stream import HubFile, list_hub_shards
from nobias_utils.io import downloads
from nobias_utils.io.atomic_write import write_atomically
from nobias_utils.settings import Settings

NAMED_CORPORA = ("ncc", "norec")
CORPUS_SUFFIX = re.compile(r"\.(txt|text|jsonl?|ndjson|gz)$", re.IGNORECASE)
LANGUAGE_ALIASES = {("no", "nb"), ("no", "nn")}  # a requested code, and a document's code
NCC_PLACEHOLDER_YEAR = 2021
NOREC_SHARD_COUNT = 4
MAX_SHARD_COUNT = 256
MIN_FILE_DOCUMENTS = 30  # in a directory with this many files, each text file is one document


@dataclass(frozen=True)
class DocumentFilter:
    doc_type_prefixes: tuple[str, ...] = ()
    years: tuple[int, int] | None = None  # inclusive
    language: str | None = None  # documents that state no language pass
    placeholder_year: int = NO_YEAR  # the year that the corpus gives to undated documents

    @property
    def stored_form(self) -> VerbatimText:
        """The text that stored fingerprints hash. It must never change for an equal filter."""
        # Results with "doc_types" and a non-empty tuple matched whole names.
        doc_type_key = "doc_type_prefixes" if self.doc_type_prefixes else "doc_types"
        return VerbatimText(
            f"Filters({doc_type_key}={self.doc_type_prefixes!a}, years={self.years}, "
            f"language={self.language!a}, unknown_year={self.placeholder_year})"
        )

    def get_year(self, document: Document) -> int:
        """Return the document's year, or `NO_YEAR` if it is undated."""
        return NO_YEAR if document.year == self.placeholder_year else document.year

    def is_match(self, document: Document) -> bool:
        """Return whether `document` passes the filter."""
        if self.doc_type_prefixes and not document.doc_type.startswith(self.doc_type_prefixes):
            return False
        if self.years and not self.years[0] <= self.get_year(document) <= self.years[1]:
            return False
        return (
            not self.language
            or document.language in ("", self.language)
            or (self.language, document.language) in LANGUAGE_ALIASES
        )


@dataclass(frozen=True)
class Shard:
    """The files of one tokenisation task."""

    files: tuple[Path | HubFile, ...]
    size: int  # in bytes
    digest: str  # of the files' content
    has_file_documents: bool = False  # whether each plain text file is one document


@dataclass(frozen=True)
class Corpus:
    name: str
    origin: Literal["named", "user"]
    shards: tuple[Shard, ...]
    document_filter: DocumentFilter
    max_word_count: int | None
    credit: str = ""
    notes: tuple[str, ...] = ()
    path: str = ""  # absolute, for a user's corpus

    @property
    def fingerprint(self) -> str:
        digests = [shard.digest for shard in self.shards]
        return hash_to_hex(digests, self.document_filter.stored_form, self.max_word_count)


def get_corpus_language(settings: Settings) -> str | None:
    """Return the language of the corpus or vectors, or None if it must be detected."""
    if settings.embeddings.corpus == "norec":
        return "no"
    return settings.run.language or ("no" if settings.embeddings.corpus == "ncc" else None)


def validate_corpus(settings: Settings) -> None:
    """Raise `NobiasError` for an invalid path or filter, without reading the corpus."""
    _create_filter(settings)
    if settings.embeddings.corpus not in NAMED_CORPORA:
        _list_user_files(str(settings.embeddings.corpus), settings.run.out)


def open_corpus(settings: Settings) -> Corpus:
    """Locate and hash the corpus's files. NoReC is downloaded if there is no local copy."""
    options, document_filter = settings.embeddings, _create_filter(settings)
    source = str(options.corpus)
    is_named, notes = source in NAMED_CORPORA, []
    if year := document_filter.placeholder_year:
        notes.append(f"NCC dates undated documents {year}: that year counts as none.")

    if not is_named:
        shards = _create_local_shards(_list_user_files(source, settings.run.out))
    elif (directory := downloads.find_local_directory(source)) and (
        local_files := _list_corpus_files(directory, settings.run.out)
    ):
        shards = _create_local_shards(local_files)
    elif source == "norec":
        shards = _create_local_shards(_fetch_norec_shards())
    else:
        files = list_hub_shards(downloads.get_source_entry(source)["repository"])
        shards = tuple(Shard((f,), f.size, hash_to_hex(f.commit, f.name)) for f in files)
        notes.append(f"Streamed from the hub at commit {files[0].commit}.")

    if shards[0].has_file_documents:
        notes.append("Each plain text file counts as one document.")
    if options.max_tokens:
        notes.append(
            f"A budget of {options.max_tokens:,} words was taken from the start of every shard, "
            "in proportion to its size."
        )
    path = Path(source).expanduser().resolve()
    name = source if is_named else path.name
    selection = ", ".join(filter(None, [*document_filter.doc_type_prefixes, options.years]))
    return Corpus(
        name=f"{name} ({selection})" if selection else name,
        origin="named" if is_named else "user",
        shards=shards,
        document_filter=document_filter,
        max_word_count=options.max_tokens,
        credit=downloads.get_source_credit(source) if is_named else "",
        notes=tuple(notes),
        path="" if is_named else str(path),
    )


def _create_filter(settings: Settings) -> DocumentFilter:
    options = settings.embeddings
    prefixes = {name.strip().lower() for name in (options.doc_types or "").split(",")} - {""}
    years = None
    if options.years:
        match = re.fullmatch(r"\s*(\d{4})?\s*([-–])?\s*(\d{4})?\s*", options.years)
        if match and (match[1] or match[3]):
            years = int(match[1] or 1), int(match[3] or (9999 if match[2] else match[1]))
        if not years or years[0] > years[1]:
            raise NobiasError(
                f"--years {options.years!r} is not a range of years. Use 1990-2020, 2005 or 1990-."
            )
    return DocumentFilter(
        tuple(sorted(prefixes)),
        years,
        None if options.corpus == "norec" else get_corpus_language(settings),
        NCC_PLACEHOLDER_YEAR if options.corpus == "ncc" else NO_YEAR,
    )


def _list_user_files(value: str, out: Path) -> list[Path]:
    if not os.path.isdir(directory := Path(value).expanduser()):  # noqa: PTH112 (never raises)
        return [downloads.resolve_user_file(value, NAMED_CORPORA, "corpus")]
    if files := _list_corpus_files(directory, out):
        return files
    raise NobiasError(f"--corpus {value!r} is a directory without a .txt, .jsonl or .gz file.")


def _list_corpus_files(directory: Path, out: Path) -> list[Path]:
    """Return the corpus files at any depth, except hidden files and those under `out`."""
    directory, out = directory.resolve(), out.resolve()
    excluded_directory = out if directory in out.parents else None
    return [
        path
        for path in sorted(directory.rglob("*"))
        if CORPUS_SUFFIX.search(path.name)
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
        and excluded_directory not in path.parents
        and path.is_file()
    ]


def _create_local_shards(files: Sequence[Path]) -> tuple[Shard, ...]:
    has_many_files = len(files) >= MIN_FILE_DOCUMENTS
    groups = (files[start::MAX_SHARD_COUNT] for start in range(min(len(files), MAX_SHARD_COUNT)))
    return tuple(
        Shard(
            tuple(path.absolute() for path in group),
            sum(path.stat().st_size for path in group) or 1,
            hash_to_hex([hash_file(path) for path in group], has_many_files),
            has_many_files and any(path.suffix.lower() in (".txt", ".text") for path in group),
        )
        for group in groups
    )


def _fetch_norec_shards() -> list[Path]:
    """Convert NoReC's archive, which has one file for each review, to gzipped JSON Lines.

    The bytes are reproducible, so that a download has the fingerprint of the published result.
    """
    entry = downloads.get_source_entry("norec")
    (archive_name,) = entry["files"]
    directory = downloads.get_cache_directory("norec") / Path(archive_name).stem
    count = NOREC_SHARD_COUNT
    shard_paths = [directory / f"norec-{index + 1}-of-{count}.jsonl.gz" for index in range(count)]
    if all(path.is_file() for path in shard_paths):
        return shard_paths
    archive_path = downloads.fetch_source_file("norec", archive_name)
    try:
        with ZipFile(archive_path) as archive:
            names = (name for name in archive.namelist() if re.search(r"/data/\w+/\d+\.txt$", name))
            reviews = sorted((Path(name).stem, archive.read(name).decode()) for name in names)
        if len(reviews) != entry["documents"]:
            raise BadZipFile(f"it has {len(reviews):,} of {entry['documents']:,} reviews")
    except BadZipFile as error:
        raise NobiasError(
            f"{archive_path} is not the NoReC archive ({error}). Delete it to download it again."
        ) from error
    for index, path in enumerate(shard_paths):
        with (
            write_atomically(path) as temporary_path,
            temporary_path.open("wb") as file,
            gzip.GzipFile(path.name, "wb", fileobj=file, mtime=0) as stream,
        ):
            for review_id, text in reviews[index::count]:
                fields = {"id": f"norec_{review_id}", "doc_type": "review", "text": text}
                stream.write(f"{json.dumps(fields, ensure_ascii=False)}\n".encode())
    return shard_paths
