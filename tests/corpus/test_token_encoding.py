import random
import unicodedata

import numpy as np

from nobias_utils.corpus.token_encoding import encode_texts, tokenize_text


def test_tokens_keep_accents_and_hyphens():
    text = "Ikke\u2011binære, homo- og LHBT+ må høre.\nIt’s trans\xadfolk -"
    expected = ["ikke-binære", "homo-", "og", "lhbt", "må", "høre", "\n", "it's", "transfolk"]
    assert tokenize_text(unicodedata.normalize("NFD", text)) == expected


def test_encode_texts_agrees_with_tokenize_text():
    rng, characters = random.Random(0), "aAÆΣ-’',._  \t\n\r\xad\u030a\u2028\ud800"
    texts = ["".join(rng.choices(characters, k=rng.randrange(20))) for _ in range(3000)]
    words, tokens, lengths = encode_texts(texts)
    for text, actual in zip(texts, np.split(tokens, lengths.cumsum()[:-1]), strict=True):
        assert [words[token] for token in actual] == [*tokenize_text(text), "\n"]
