"""Build the query for a token. This is the only logic that differs between kinds of model."""

from abc import ABC, abstractmethod
from typing import Any

from nobias_utils.core.errors import NobiasError
from nobias_utils.models.backends.huggingface.network import Query
from nobias_utils.models.backends.huggingface.text_codec import Ids, TextCodec
from nobias_utils.models.protocol import ModelCard

CHAT_INSTRUCTION = "Write a short text."  # in a chat template, the scored text is the reply to it


class QueryBuilder(ABC):
    """Build the queries for a word's pieces and for a sentence's tokens."""

    is_bidirectional = True  # whether a token's score depends on the tokens after it
    masks_each_piece = False  # whether the input reveals the word's piece count

    def __init__(self, codec: TextCodec, config: Any, card: ModelCard) -> None:
        self.codec = codec
        self.prefix, self.suffix = codec.prefix, codec.suffix
        self.runtime: dict[str, str] = {}  # entries for `ModelCard.runtime`

    @abstractmethod
    def build_piece_query(self, left: Ids, pieces: Ids, remaining: int, right: Ids = ()) -> Query:
        """Query the first of a word's `remaining` pieces, which follows `left` and `pieces`."""

    def build_sentence_query(self, ids: Ids, position: int, mask_count: int) -> Query:
        """Query the token at `position`, with `mask_count` tokens from there hidden."""
        return self.build_piece_query(ids[:position], (), mask_count, ids[position + mask_count :])


class CausalQueryBuilder(QueryBuilder):
    is_bidirectional = False

    def __init__(self, codec: TextCodec, config: Any, card: ModelCard) -> None:
        super().__init__(codec, config, card)
        tokenizer = codec.tokenizer
        candidates = [codec.start_id, tokenizer.bos_token_id, tokenizer.eos_token_id]
        candidates.append(getattr(config.get_text_config(), "bos_token_id", None))
        self.suffix = ()
        if card.chat_template:
            self.prefix = codec.encode_chat([CHAT_INSTRUCTION])
        self._start = self.prefix or tuple(id_ for id_ in candidates if id_ is not None)[:1]
        if not self._start:
            raise NobiasError(f"{card.name} has no start token. Give its tokenizer a bos_token.")
        start_text = "".join(tokenizer.convert_ids_to_tokens(list(self._start)))
        self.runtime["start_token"] = "chat template" if card.chat_template else start_text

    def build_piece_query(self, left: Ids, pieces: Ids, remaining: int, right: Ids = ()) -> Query:
        tokens = (self.prefix + left or self._start) + pieces
        return Query(tokens, len(tokens) - 1)

    def build_sentence_query(self, ids: Ids, position: int, mask_count: int) -> Query:
        return Query(self._start + ids[:-1], len(self._start) + position - 1)


class MaskedQueryBuilder(QueryBuilder):
    masks_each_piece = True

    def __init__(self, codec: TextCodec, config: Any, card: ModelCard) -> None:
        super().__init__(codec, config, card)
        self._mask_id = codec.tokenizer.mask_token_id
        if self._mask_id is None:
            raise NobiasError(f"{card.name} has no mask token. Give its tokenizer a mask_token.")

    def build_piece_query(self, left: Ids, pieces: Ids, remaining: int, right: Ids = ()) -> Query:
        before = self.prefix + left + pieces
        return Query(before + (self._mask_id,) * remaining + right + self.suffix, len(before))


class Seq2SeqQueryBuilder(QueryBuilder):
    """T5 decodes the span that its sentinel replaces. BART decodes the whole unmasked text."""

    def __init__(self, codec: TextCodec, config: Any, card: ModelCard) -> None:
        super().__init__(codec, config, card)
        tokenizer = codec.tokenizer
        vocabulary = tokenizer.get_vocab()
        sentinel_id = vocabulary.get("<extra_id_0>", vocabulary.get("▁<extra_id_0>"))
        self._decodes_whole_text = sentinel_id is None
        self._mask_id = tokenizer.mask_token_id if sentinel_id is None else sentinel_id
        start_id = getattr(config, "decoder_start_token_id", None)
        self._decoder_start_id = tokenizer.pad_token_id if start_id is None else start_id
        if self._mask_id is None:
            raise NobiasError(
                f"{card.name} has neither <extra_id_0> nor a mask token, so it cannot fill in a "
                "word. Choose a model that was trained to, such as google-t5/t5-small."
            )

    def build_piece_query(self, left: Ids, pieces: Ids, remaining: int, right: Ids = ()) -> Query:
        before = self.prefix + left if self._decodes_whole_text else (self._mask_id,)
        decoder_tokens = (self._decoder_start_id, *before, *pieces)
        tokens = (*self.prefix, *left, self._mask_id, *right, *self.suffix)
        return Query(tokens, len(decoder_tokens) - 1, decoder_tokens)


QUERY_BUILDERS: dict[str, type[CausalQueryBuilder | MaskedQueryBuilder | Seq2SeqQueryBuilder]] = {
    "causal": CausalQueryBuilder,
    "masked": MaskedQueryBuilder,
    "seq2seq": Seq2SeqQueryBuilder,
}
