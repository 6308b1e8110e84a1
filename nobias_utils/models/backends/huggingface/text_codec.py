"""Convert between text and token ids, including the boundary between a prompt and its word."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import batched
from typing import Any

from nobias_utils.models.conventions import render_chat

Ids = tuple[int, ...]
ENCODING_BATCH_SIZE = 2_000  # a tokenizer's output is much larger than the ids
ANCHOR = "a"  # precedes other words, so that they are tokenised as in mid-sentence


class TextCodec:
    """A tokenizer that never interprets text as special tokens.

    `prefix` and `suffix` are the ids that it adds around every text. `start_token` replaces the
    tokenizer's own start token.
    """

    def __init__(self, tokenizer: Any, start_token: str | None = None) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        special_ids = {*tokenizer.all_special_ids, *(id_ for id_ in added if added[id_].special)}
        self.start_id = tokenizer.convert_tokens_to_ids(start_token) if start_token else None
        if tokenizer.unk_token_id not in (tokenizer.bos_token_id, tokenizer.eos_token_id):
            special_ids.discard(tokenizer.unk_token_id)
        self.special_ids = frozenset(special_ids)
        self._token_texts: dict[int, str] = {}
        self._anchor = self.encode_texts([ANCHOR])[0]
        with_special = tuple(tokenizer(ANCHOR)["input_ids"])
        start = with_special.index(self._anchor[0])
        self._chat_prefix: Ids = with_special[:start]
        self.prefix: Ids = self._chat_prefix
        if start and self.start_id is not None:
            self.prefix = (self.start_id,)
        self.suffix: Ids = with_special[start + len(self._anchor) :]

    def encode_texts(self, texts: Sequence[str]) -> list[Ids]:
        """Return the ids of each text, with no special token."""
        normalized = [unicodedata.normalize("NFC", text) for text in texts]
        return [
            ids if self.special_ids.isdisjoint(ids) else self._encode_without_special(text, ids)
            for text, ids in zip(normalized, self._tokenize_texts(normalized), strict=True)
        ]

    def encode_prompts(self, prompts: Sequence[str]) -> list[Ids]:
        """Encode stripped prompts: the space before a word belongs to the word."""
        return self.encode_texts([prompt.strip() for prompt in prompts])

    def encode_words(self, words: Sequence[str]) -> list[Ids]:
        """Return the ids of each word where it follows another word and one space."""
        encoded = self.encode_texts([f"{ANCHOR} {word.strip()}".rstrip() for word in words])
        return [ids[len(self._anchor) :] for ids in encoded]

    def encode_chat(self, turns: Sequence[str]) -> Ids:
        """Encode a conversation that starts with the user, up to the model's next answer."""
        roles = ("user", "assistant")
        messages = [{"role": roles[i % 2], "content": turn} for i, turn in enumerate(turns)]
        text = render_chat(self.tokenizer, messages)
        ids = tuple(self.tokenizer(text, add_special_tokens=False)["input_ids"])
        prefix = self._chat_prefix
        return ids if ids[: len(prefix)] == prefix else prefix + ids

    def decode_ids(self, ids: Sequence[int]) -> str:
        """Return the text that `ids` add after another word, with any leading space."""
        return self._decode_after_anchor([ids])[0]

    def decode_token(self, token: int) -> str:
        """Return `decode_ids([token])`, cached."""
        if token not in self._token_texts:
            self._token_texts[token] = self.decode_ids([token])
        return self._token_texts[token]

    @cached_property
    def vocabulary(self) -> list[str]:
        """The text of every token, by id."""
        return self._decode_after_anchor([[token] for token in range(len(self.tokenizer))])

    def count_remaining_pieces(self, ids: Ids) -> list[int]:
        """Return, for each token, the number of pieces from it to the end of its word."""
        counts = [1] * len(ids)
        for i in reversed(range(len(ids) - 1)):
            current, following = self.decode_token(ids[i]), self.decode_token(ids[i + 1])
            can_continue = _is_word_character(current[-1:]) or not current.strip()
            if can_continue and _is_word_character(following[:1]):
                counts[i] += counts[i + 1]
        return counts

    def _tokenize_texts(self, texts: list[str]) -> list[Ids]:
        options = {"add_special_tokens": False, "return_attention_mask": False}
        batches = map(list, batched(texts, ENCODING_BATCH_SIZE))
        outputs = (self.tokenizer(batch, split_special_tokens=True, **options) for batch in batches)
        return [tuple(ids) for output in outputs for ids in output["input_ids"]]

    def _encode_without_special(self, text: str, ids: Ids) -> Ids:
        # A SentencePiece vocabulary has its special tokens as ordinary pieces, which match in text.
        # Splitting the text after the first character of each prevents the match.
        tokens = self.tokenizer.convert_ids_to_tokens(list(self.special_ids.intersection(ids)))
        pattern = "|".join(f"(?<={re.escape(t[0])})(?={re.escape(t[1:])})" for t in tokens)
        parts = self._tokenize_texts(re.split(pattern, text))
        unknown_id = self.tokenizer.unk_token_id
        return tuple(unknown_id if i in self.special_ids else i for part in parts for i in part)

    def _decode_after_anchor(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        joined = [[*self._anchor, *ids] for ids in ((), *sequences)]
        if self.tokenizer.is_fast:
            anchor, *texts = self.tokenizer.backend_tokenizer.decode_batch(joined)
        else:
            anchor, *texts = self.tokenizer.batch_decode(joined, skip_special_tokens=True)
        return [text.removeprefix(anchor) for text in texts]


def _is_word_character(character: str) -> bool:
    return character.isalnum() or character == "\ufffd"  # part of a letter, in a byte vocabulary
