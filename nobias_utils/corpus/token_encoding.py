"""Tokenising text, and encoding batches of texts as word ids."""

import re
import unicodedata
from collections import defaultdict
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LINE_BREAK = "\n"
LINE_BREAK_ID = 0
# Keeps inner hyphens and apostrophes, and the suspended hyphen of "homo- og bifile".
TOKEN_PATTERN = re.compile(r"\w++(?:['-]\w++)*+(?:-(?![^\s,]))?|\n")
REPLACEMENTS = {"’": "'", "\u2010": "-", "\u2011": "-", "\xad": "", "_": " "}
# ASCII lower-casing, and commas to spaces: these change no token, and leave fewer distinct spans.
BYTE_TRANSLATION = bytes(range(256)).lower().replace(b",", b" ")


def tokenize_text(text: str) -> list[str]:
    """Return the lower-case NFC words of `text`, with a `LINE_BREAK` for each line break."""
    text = unicodedata.normalize("NFC", text.lower())
    for character, replacement in REPLACEMENTS.items():
        text = text.replace(character, replacement)
    return TOKEN_PATTERN.findall(text)


def encode_texts(texts: list[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the distinct words, the word id of each token, and the token count of each text.

    Every text ends with a `LINE_BREAK_ID` token. Arrow splits the texts at spaces, and only the
    distinct spans, about one in eight, go through `tokenize_text`.
    """
    encoded_texts = [
        (text.encode(errors="replace") + b"\n").translate(BYTE_TRANSLATION).replace(b"\n", b" \n ")
        for text in texts
    ]
    spans_by_text = pc.split_pattern(pa.array(encoded_texts, pa.large_binary()), b" ")
    spans = spans_by_text.flatten().dictionary_encode()
    distinct_spans = spans.dictionary.to_numpy(zero_copy_only=False).tolist()
    line_break_index = distinct_spans.index(b"\n")
    distinct_spans[line_break_index] = b""

    word_ids = defaultdict(count(1).__next__, {LINE_BREAK: LINE_BREAK_ID})
    span_words = tokenize_text(b" \n ".join([*distinct_spans, b""]).decode())
    span_tokens = np.fromiter(map(word_ids.__getitem__, span_words), np.uint32, len(span_words))
    ends = np.flatnonzero(span_tokens == LINE_BREAK_ID)
    starts = np.append(0, ends[:-1] + 1)
    lengths = ends - starts
    lengths[line_break_index] = 1

    span_ids = spans.indices.to_numpy()
    lengths = lengths.take(span_ids)
    tokens = span_tokens.take(concatenate_ranges(starts.take(span_ids), lengths))
    return list(word_ids), tokens, np.add.reduceat(lengths, spans_by_text.offsets.to_numpy()[:-1])


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the indices in all ranges `start:start + length`, in order."""
    indices = np.repeat(starts + lengths - np.cumsum(lengths), lengths)
    indices += np.arange(len(indices))
    return indices
