"""Listing and streaming the shards of a data set on the Hugging Face hub."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nobias_utils.core.errors import NobiasError

TRAINING_SHARD_PATTERN = re.compile(r"data/.*train.*\.jsonl?(\.gz)?")
BUFFER_BYTES = 1 << 16  # HfFileSystem reconnects once for each read of this size
TIMEOUT_SECONDS = 60


class HubFile(NamedTuple):
    repository: str
    commit: str
    name: str
    size: int  # in bytes


def list_hub_shards(repository: str) -> list[HubFile]:
    """Return the training shards at the data set's current commit."""
    from huggingface_hub import HfApi

    with _report_hub_error(f"list the files of {repository}"):
        info = HfApi().dataset_info(repository, files_metadata=True, timeout=TIMEOUT_SECONDS)
    shards = sorted(
        HubFile(repository, str(info.sha), file.rfilename, file.size or 1)
        for file in info.siblings or ()
        if TRAINING_SHARD_PATTERN.fullmatch(file.rfilename)
    )
    if not shards:
        raise NobiasError(f"{repository} has no JSON Lines training shards under data/.")
    return shards


@contextmanager
def open_hub_file(file: HubFile) -> Iterator[io.BufferedReader]:
    """Yield the file as a binary stream, which resumes after a dropped connection."""
    from huggingface_hub import HfFileSystem

    path = f"datasets/{file.repository}@{file.commit}/{file.name}"
    with _report_hub_error(f"download {file.name}"), HfFileSystem().open(path, block_size=0) as raw:
        yield io.BufferedReader(raw, BUFFER_BYTES)


@contextmanager
def _report_hub_error(action: str) -> Iterator[None]:
    from huggingface_hub.utils import httpx

    try:
        yield
    except (OSError, httpx.HTTPError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else type(error).__name__
        raise NobiasError(
            f"Could not {action} ({cause}). Check the connection to the hub, and HF_TOKEN if the "
            "data set is gated. Rerun the command to resume, or put the shards in ncc/ under the "
            "NOBIAS_DATA directory."
        ) from error
