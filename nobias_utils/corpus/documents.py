"""Reading a corpus file as a stream of documents."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from nobias_utils.core.errors import NobiasError
from nobias_utils.corpus.hub_stream import HubFile, open_hub_file

JSON_SUFFIX = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
YEAR_PATTERN = re.compile(r"\d{4}(?!\d)")
GZIP_MAGIC = b"\x1f\x8b"
MAX_TEXT_CHARACTERS = 1_000_000
MAX_JSON_LINE_CHARACTERS = 50_000_000
NO_YEAR = 0


class Document(NamedTuple):
    text: str
    doc_type: str = ""  # in lower case
    year: int = NO_YEAR
    language: str = ""


def read_documents(file: Path | HubFile, is_one_document: bool = False) -> Iterator[Document]:
    """Yield one document for each line, or for a whole plain text file if `is_one_document`."""
    try:
        with ExitStack() as stack:
            source = stack.enter_context(
                file.open("rb") if isinstance(file, Path) else open_hub_file(file)
            )
            stream = stack.enter_context(io.TextIOWrapper(decompress_stream(source), "utf-8-sig"))
            first_line = stream.readline(MAX_TEXT_CHARACTERS)
            if "\0" in first_line:
                raise UnicodeError
            if JSON_SUFFIX.search(file.name) or re.match(r'\s*\{\s*"', first_line):
                yield from _parse_json_lines(first_line, stream, file.name)
            else:
                yield from map(Document, _split_text(first_line, stream, is_one_document))
    except UnicodeError as error:
        raise NobiasError(
            f"{file.name} is not UTF-8 text. Save it as plain text or JSON Lines in UTF-8."
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise NobiasError(
            f"{file.name} is truncated or unreadable ({error}). Replace it with a complete copy."
        ) from error


def decompress_stream(stream: io.BufferedReader) -> Any:
    """Return a binary stream of the content of `stream`, which may be gzipped."""
    return gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(GZIP_MAGIC) else stream


def _split_text(text: str, stream: io.TextIOWrapper, is_one_document: bool) -> Iterator[str]:
    """Yield lines, or the whole file. Text over `MAX_TEXT_CHARACTERS` is split at a space."""
    read_text = stream.read if is_one_document else stream.readline
    if is_one_document:
        text += read_text(MAX_TEXT_CHARACTERS)
    while text:
        remainder = ""
        if len(text) >= MAX_TEXT_CHARACTERS and not text.endswith("\n") and " " in text:
            text, _, remainder = text.rpartition(" ")
        yield text
        text = remainder + read_text(MAX_TEXT_CHARACTERS)


def _parse_json_lines(first_line: str, stream: io.TextIOWrapper, name: str) -> Iterator[Document]:
    if not first_line.endswith("\n"):
        first_line += stream.readline(MAX_JSON_LINE_CHARACTERS)
    lines = chain([first_line], iter(lambda: stream.readline(MAX_JSON_LINE_CHARACTERS), ""))
    for line_number, line in enumerate(lines, 1):
        if len(line) >= MAX_JSON_LINE_CHARACTERS:
            raise NobiasError(
                f"{name}, line {line_number} exceeds {MAX_JSON_LINE_CHARACTERS:,} characters. "
                "Write each document on a separate line."
            )
        if not line or line.isspace():
            continue
        try:
            fields = json.loads(line)
            text = fields["text"] or ""
            if not isinstance(text, str):
                raise TypeError
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise NobiasError(
                f'{name}, line {line_number} is not a JSON object with a "text" field. '
                'Write each document on one line, as {"text": "..."}.'
            ) from error
        year = YEAR_PATTERN.match(str(fields.get("publish_year") or fields.get("year")))
        yield Document(
            text,
            str(fields.get("doc_type") or "").lower(),
            int(year[0]) if year else NO_YEAR,
            str(fields.get("lang_fasttext") or ""),
        )
