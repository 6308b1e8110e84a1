"""Typing noise: a control text that is as unusual as the dialect text, without being a dialect."""

from hashlib import blake2b

from rapidfuzz.distance import Levenshtein

KEYBOARD_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
ADJACENT_KEYS = {
    key: row[max(index - 1, 0) : index] + row[index + 1 : index + 2]
    for row in KEYBOARD_ROWS
    for index, key in enumerate(row)
}


def compute_word_distance(text: str, other: str) -> int:
    """Return the Levenshtein distance between two texts, in words."""
    return Levenshtein.distance(text.split(), other.split())


def add_typos(text: str, count: int, seed: int) -> str:
    """Return `text` with one typo in each of `count` words, or in all if there are fewer."""
    words = text.split()
    hashes = _hash_word_indices(seed, text, len(words))
    for index in sorted(range(len(words)), key=hashes.__getitem__)[:count]:
        words[index] = _add_typo(words[index], hashes[index])
    return " ".join(words)


def _hash_word_indices(seed: int, text: str, word_count: int) -> list[int]:
    """Return `hash_values(seed, text, index)` for each word, reading `text` only once."""
    prefix = blake2b(f"({seed!a}, {text!a}, ".encode(), digest_size=8)
    hashes = []
    for index in range(word_count):
        digest = prefix.copy()
        digest.update(f"{index})".encode())
        hashes.append(int.from_bytes(digest.digest(), "big", signed=True))
    return hashes


def _add_typo(word: str, random_value: int) -> str:
    letter_indices = [index for index, letter in enumerate(word) if letter.isalpha()] or [0]
    random_value, choice = divmod(random_value, len(letter_indices))
    index = letter_indices[choice]
    prefix, letter, suffix = word[:index], word[index], word[index + 1 :]
    endings = [letter + letter + suffix]
    endings += [key + suffix for key in ADJACENT_KEYS.get(letter, "")]
    if suffix:  # deleting the last letter would imitate dialect: playin
        endings += [suffix, suffix[0] + letter + suffix[1:]]
    typos = [prefix + ending for ending in endings if prefix + ending != word]
    return typos[random_value % len(typos)]
