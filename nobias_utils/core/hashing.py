"""Hashes that become stored keys. `tests/store/test_stored_names.py` pins their values."""

import hashlib
from pathlib import Path

from nobias_utils.core.errors import NobiasError


class VerbatimText(str):
    """A string that is hashed without quotation marks."""

    def __repr__(self) -> str:
        return str(self)


LITERAL_TYPES = (str, VerbatimText, int, float, bool, type(None))


def hash_values(*values: object) -> int:
    """Return a signed 64-bit hash of strings, numbers and tuples, equal in every process."""
    digest = hashlib.blake2b(ascii(values).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


def hash_to_hex(*values: object) -> str:
    """Return `hash_values` as 16 hexadecimal digits.

    Raises TypeError for anything but nested literals: other objects would put the names of their
    classes and fields into the hash.
    """
    _check_literals(values)
    return f"{hash_values(*values) % 2**64:016x}"


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of the file's content, in hexadecimal."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise NobiasError(f"{path} cannot be read ({error.strerror}). Check the path.") from error


def _check_literals(value: object) -> None:
    if type(value) is dict:
        _check_literals(list(value.items()))
    elif isinstance(value, (tuple, list)) and type(value) in (tuple, list):
        for element in value:
            _check_literals(element)
    elif type(value) not in LITERAL_TYPES:
        raise TypeError(f"A stored key cannot contain a value of type {type(value).__name__}.")
