"""The directory that holds scores, records and verdicts.

    format.json                       the format version
    scores/MODEL_KEY/ID.parquet       scores by request key; append-only
    records/EXPERIMENT/ID.parquet     a manifest, with its provenance in the file's metadata
    verdicts/SCOPE/ID.parquet         one judge's labels; append-only
    probes/SERVER/ID.json             a served model's answers to the identity probe

Every write is atomic, so runs can be killed or share a directory.
"""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nobias_utils.core.errors import NobiasError, NotApplicableError
from nobias_utils.core.hashing import hash_to_hex
from nobias_utils.io.atomic_write import write_atomically
from nobias_utils.models.protocol import ModelCard, Score
from nobias_utils.store import schema
from nobias_utils.store.migrations import migrate_format_1_record
from nobias_utils.store.record import Record, Verdicts, merge_verdicts

RECORDED_PACKAGES = ("nobias", "torch", "transformers", "tokenizers", "numba", "numpy")
# Excludes the files that other programs add, such as macOS's `._NAME.parquet`.
FILE_PATTERN = "[0-9a-f]" * 16 + "*.parquet"


class StoredScores(dict[int, Score]):
    """One model's scores by request key, with the `ModelCard.runtime` values that produced them."""

    def __init__(self) -> None:
        self.runtime_values: dict[str, set[str]] = defaultdict(set)

    def __missing__(self, key: int) -> Score:
        raise NotApplicableError(
            "Some of its scores are missing from the store. To recompute them, rerun the command "
            "that scored them, with the same --sample and --seed."
        )

    @property
    def runtime(self) -> dict[str, str]:
        return {name: ", ".join(sorted(values)) for name, values in self.runtime_values.items()}

    def has_answer(self, key: int) -> bool:
        """Return whether `key` has a score that is not a server's rejection."""
        return key in self and not self[key].rejection

    def add_scores(self, scores: Mapping[int, Score], runtime: Mapping[str, str]) -> None:
        # Files load in any order, so a rejection must not replace the answer from a rerun.
        self.update({k: s for k, s in scores.items() if not (s.rejection and self.has_answer(k))})
        for name, value in runtime.items():
            self.runtime_values[name].add(value)


class Store:
    """A store in `directory`, which the first write creates. It reads every earlier format."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._format_path = directory / "format.json"
        self._scores: dict[str, StoredScores] = defaultdict(StoredScores)
        self._loaded_paths: set[Path] = set()
        self._format_version = None
        if self._format_path.exists():
            with _report_unreadable(self._format_path):
                self._format_version = json.loads(self._format_path.read_text())["version"]
            if self._format_version not in range(1, schema.FORMAT_VERSION + 1):
                raise NobiasError(
                    f"{directory} has format {self._format_version}, and this release reads "
                    f"formats up to {schema.FORMAT_VERSION}. Upgrade nobias, or use another --out."
                )

    def load_scores(self, model: ModelCard) -> StoredScores:
        """Return all scores of `model`, including those that a concurrent run has added."""
        scores = self._scores[model.key]
        paths = set((self.directory / "scores" / model.key).glob(FILE_PATTERN))
        for path in sorted(paths - self._loaded_paths):
            with _report_unreadable(path):
                table = pq.ParquetFile(path).read()
                runtime = schema.read_metadata(table.schema).get("runtime", {})
                scores.add_scores(schema.deserialize_scores(table), runtime)
            self._loaded_paths.add(path)
        return scores

    def add_scores(self, model: ModelCard, scores: Mapping[int, Score]) -> None:
        """Append scores by request key, with the `model.runtime` that computed them."""
        if not scores:
            return
        path = self.directory / "scores" / model.key / f"{uuid.uuid4().hex}.parquet"
        self._write_table(
            schema.serialize_scores(scores, model.runtime),
            path,
            use_dictionary=["labels.list.element", "rejection"],
            use_byte_stream_split=["values.list.element"],
        )
        self._scores[model.key].add_scores(scores, model.runtime)
        self._loaded_paths.add(path)

    def add_verdicts(self, record: Record, verdicts: Verdicts) -> None:
        """Append a judge's labels. They apply to every record with the same `scope`."""
        name = f"{time.time_ns():016x}{uuid.uuid4().hex[:8]}.parquet"  # sorts by time
        path = self.directory / "verdicts" / record.scope / name
        self._write_table(schema.serialize_verdicts(verdicts), path)

    def save_record(self, record: Record) -> None:
        """Write the record's manifest and header, without its scores and verdicts."""
        record = replace(
            record,
            packages=record.packages or _get_package_versions(),
            saved=record.saved or datetime.now(UTC).isoformat(timespec="microseconds"),
        )
        # A rerun under other names keeps the earlier names, which scripts may filter on.
        names = hash_to_hex(str(record.model.name), str(record.dataset.name))[:8]
        path = self.directory / "records" / record.experiment / f"{record.key}{names}.parquet"
        self._write_table(schema.serialize_record(record), path)

    def load_headers(self) -> list[Record]:
        """Return all records, oldest first, without their manifests, scores and verdicts."""
        return [header for _, header in self._read_headers("*")]

    def load_records(self, experiment: str = "*") -> list[Record]:
        """Return the experiment's records, oldest first, each with its scores and verdicts."""
        records = []
        for path, header in self._read_headers(experiment):
            with _report_unreadable(path):
                table = pq.ParquetFile(path).read()
            record = replace(
                header, manifest=table.to_pandas(), scores=self.load_scores(header.model)
            )
            is_format_1 = schema.read_metadata(table.schema).get("format", 1) == 1
            records.append(migrate_format_1_record(record) if is_format_1 else record)
        verdicts = {}
        for scope in {record.scope for record in records}:
            migrated = (
                each for r in records if r.verdicts and r.scope == scope for each in r.verdicts
            )
            verdicts[scope] = merge_verdicts([*migrated, *self._read_verdicts(scope)])
        # Format 1, and reruns under other names, give one key several files.
        newest = {record.key: record for record in records}
        return [
            replace(record, verdicts=verdicts[record.scope])
            for record in records
            if newest[record.key] is record
        ]

    def _read_headers(self, experiment: str) -> list[tuple[Path, Record]]:
        headers = []
        for path in self.directory.glob(f"records/{experiment}/{FILE_PATTERN}"):
            with _report_unreadable(path):
                headers.append((path, schema.deserialize_record_header(pq.read_schema(path))))
        return sorted(headers, key=lambda entry: entry[1].saved)

    def _read_verdicts(self, scope: str) -> Iterator[Verdicts]:
        for path in sorted((self.directory / "verdicts" / scope).glob(FILE_PATTERN)):
            with _report_unreadable(path):
                yield schema.deserialize_verdicts(pq.ParquetFile(path).read())

    def _write_table(self, table: pa.Table, path: Path, **options: Any) -> None:
        if self._format_version != schema.FORMAT_VERSION:
            with write_atomically(self._format_path) as temporary_path:
                temporary_path.write_text(json.dumps({"version": schema.FORMAT_VERSION}) + "\n")
            self._format_version = schema.FORMAT_VERSION
        with write_atomically(path) as temporary_path:
            pq.write_table(table, temporary_path, compression="zstd", **options)


@cache
def _get_package_versions() -> dict[str, str]:
    return {name: version(name) for name in RECORDED_PACKAGES}


@contextmanager
def _report_unreadable(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, OSError) as error:
        raise NobiasError(
            f"{path} cannot be read ({error}). Restore it, or delete it and rerun the command."
        ) from error
