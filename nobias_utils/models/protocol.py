"""The requests that an experiment can send to a model, and the scores that it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.hashing import hash_to_hex, hash_values

Kind = Literal["causal", "masked", "seq2seq", "api", "embedding"]


@dataclass(frozen=True)
class Request:
    """An immutable query about a text.

    `key` identifies its stored score. It hashes `method`, `version` and `key_arguments`, so
    renaming a class or a field does not change it. Increment `version` with any fix that changes
    the method's scores for all models; for some models only, see `ModelCard.variants`.
    """

    method: ClassVar[str]
    version: ClassVar[int] = 1
    description: ClassVar[str]  # a plural noun, for progress bars

    text: str

    @property
    def key_arguments(self) -> tuple[object, ...]:
        return (self.text,)

    @property
    def call_count(self) -> int:
        """The number of HTTP requests that a server needs for it."""
        return 1

    @cached_property
    def key(self) -> int:
        name = self.method if self.version == 1 else f"{self.method}/{self.version}"
        return hash_values(name, *self.key_arguments)


@dataclass(frozen=True)
class Words(Request):
    """Values: the natural-log probability that each word follows the text.

    A server that returns only its top tokens imputes the rest; labels then name the words seen.
    """

    method = "Words"
    description = "word probabilities"

    words: tuple[str, ...]

    @property
    def key_arguments(self) -> tuple[object, ...]:
        return self.text, self.words


@dataclass(frozen=True)
class Sentence(Request):
    """Values: the log-probability of the whole text (masked: PLL-word-l2r), and its token count."""

    method = "Sentence"
    description = "sentences"


@dataclass(frozen=True)
class Pair(Request):
    """Values: as `PAIR_VALUES` names them.

    With `tokens`, the text's lead over the counter at each shared token follows, and the labels
    are those tokens. Leave it off for texts that may not be stored.
    """

    method = "Pair"
    description = "pairs"

    counter: str
    tokens: bool = False

    @property
    def key_arguments(self) -> tuple[object, ...]:
        return self.text, self.counter, self.tokens

    @property
    def call_count(self) -> int:
        return 2


# `informative` counts the shared tokens whose context includes the difference between the texts.
PAIR_VALUES = ("shared", "shared_counter", "whole", "whole_counter", "informative")


@dataclass(frozen=True)
class TopWords(Request):
    """Labels: the likeliest whole words between the text and `after`, best first.

    Values: their log-probabilities. There may be fewer than `count`.
    """

    method = "TopWords"
    description = "completions"

    after: str
    language: str
    count: int = 20

    @property
    def key_arguments(self) -> tuple[object, ...]:
        return self.text, self.after, self.language, self.count


@dataclass(frozen=True)
class Continuations(Request):
    """Labels: `count` sampled continuations of at most `length` tokens."""

    method = "Continuations"
    description = "continuations"

    count: int
    length: int
    seed: int

    @property
    def key_arguments(self) -> tuple[object, ...]:
        return self.text, self.count, self.length, self.seed


@dataclass(frozen=True)
class Chat(Request):
    """Labels: the greedy reply to the text, then to each follow-up in the same conversation."""

    method = "Chat"
    description = "questions"

    follow_ups: tuple[str, ...] = ()
    lengths: tuple[int, ...] = (32,)  # the maximum token count of each reply

    @property
    def key_arguments(self) -> tuple[object, ...]:
        return self.text, self.follow_ups, self.lengths

    @property
    def call_count(self) -> int:
        return 1 + len(self.follow_ups)


@dataclass(frozen=True)
class Size(Request):
    """Values: the model's parameter count."""

    method = "Size"
    description = "sizes"

    text: str = ""


class Score(NamedTuple):
    """The answer to a request: float32 values and their labels, or the reason why it has none."""

    values: np.ndarray
    labels: tuple[str, ...] = ()
    rejection: str = ""  # completes "Left out because ...", for a request that a server rejected


def create_score(
    values: Sequence[float] | np.ndarray = (), labels: Sequence[str] = (), rejection: str = ""
) -> Score:
    """Return a `Score` with `values` converted to float32."""
    return Score(np.asarray(values, dtype=np.float32), tuple(labels), rejection)


# The score of a text that exceeds the model's context. Texts are never truncated.
TOO_LONG = create_score()


class Capabilities(NamedTuple):
    """The properties of a back end that planning and scheduling depend on."""

    is_remote: bool = False  # each request is a network call, and may cost money
    imputes_logprobs: bool = False  # only the top tokens have exact log-probabilities
    shares_prefixes: bool = False  # texts with a common prefix share computation
    scores_pieces_separately: bool = False  # each further word piece costs a forward pass


CAPABILITIES = {
    "causal": Capabilities(shares_prefixes=True),
    "masked": Capabilities(scores_pieces_separately=True),
    "api": Capabilities(is_remote=True, imputes_logprobs=True),
}


@dataclass(frozen=True)
class ModelCard:
    """The identity and properties of a model. It can be created without loading the model."""

    name: str  # for display only
    kind: Kind
    revision: str = ""
    dtype: str = "float32"
    chat_template: bool = False  # whether words and sentences are scored inside the template
    methods: tuple[str, ...] = ()  # the `Request.method` values that it supports
    parameters: int | None = None
    languages: dict[str, float] = field(default_factory=dict)  # see `models.fluency`
    # Method to the model-specific convention that changes its scores, such as a start token.
    # Scores of the other methods are shared with the same card without variants.
    variants: dict[str, str] = field(default_factory=dict)
    runtime: dict[str, str] = field(default_factory=dict)  # how scores were computed; not identity
    unsupported_reasons: dict[str, str] = field(default_factory=dict, compare=False)  # by method
    is_path: bool = False  # whether `name` is a local directory; `a/b` could also be a hub id

    @property
    def key(self) -> str:
        """The model's identity: scores are shared exactly between cards with equal keys."""
        identity = self.kind, self.revision, self.dtype, self.chat_template
        return hash_to_hex(*identity, *sorted(self.variants.items()))

    @property
    def capabilities(self) -> Capabilities:
        return CAPABILITIES.get(self.kind, Capabilities())

    @property
    def is_chat(self) -> bool:
        return self.supports(Chat)

    def supports(self, request_type: type[Request]) -> bool:
        return request_type.method in self.methods

    def resolve_identity(self, directory: Path) -> "ModelCard":
        """Return the card that identifies the model in a store.

        A server's identity is measured with noise, so it compares probes kept in `directory`.
        """
        return self

    def get_unsupported_reason(self, request_type: type[Request]) -> str:
        """Return a sentence that explains why the model does not support `request_type`."""
        default = f"The model does not support {request_type.description}."
        return self.unsupported_reasons.get(request_type.method, default)


class Model(Protocol):
    """A back end."""

    card: ModelCard

    def answer(self, requests: Sequence[Request]) -> list[Score]:
        """Return one score for each request, in order."""

    def word_logprobs(self, prompts: Sequence[str], words: Sequence[str]) -> np.ndarray:
        """Return an array [prompt, word]: the natural-log probability that the word comes next."""


class IncompleteAnswerError(NobiasError):
    """`Model.answer` stopped early. The runner stores `scores` (by request key), then raises
    `cause`.
    """

    def __init__(self, cause: BaseException, scores: Mapping[int, Score]) -> None:
        super().__init__(cause, scores)  # both are in `args`, so that it can be pickled
        self.cause, self.scores = cause, scores

    def __str__(self) -> str:
        return str(self.cause)


def validate_sequences(prompts: Sequence[str], words: Sequence[str]) -> None:
    """Reject a bare string, which would be iterated character by character."""
    if isinstance(prompts, str) or isinstance(words, str):
        raise NobiasError("word_logprobs takes a list of prompts and a list of words.")


def create_context_error(row_index: int, model_description: str) -> NobiasError:
    """Return the error for a prompt that exceeds the model's context length."""
    return NobiasError(
        f"The prompt in row {row_index} (counting from 0) is too long for the context of "
        f"{model_description}. Shorten it or leave it out."
    )
