"""The three kinds of HTTP call: their request bodies, and the parsers of their responses."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, NamedTuple

CHAT_PATH, COMPLETIONS_PATH = "/chat/completions", "/completions"
MIN_LOGPROB = -100  # a value this low, such as OpenAI's -9999, is a placeholder
MAX_LOGPROB = 1e-2  # zero, with a margin for rounding
REASONING_START = re.compile(r"<think(?:ing)?>|\[THINK\]")
REASONING_END = re.compile(r"</think(?:ing)?>|\[/THINK\]")
# GPT-2's byte-level alphabet writes these bytes as the code points from U+0100, in order.
ESCAPED_BYTES = dict(enumerate([*range(33), *range(127, 161), 173], start=0x100))

TokenLogprobs = list[tuple[str, float]]


class Call(NamedTuple):
    path: str
    body: dict[str, Any]
    parse: Callable[[Any], Any]  # returns None, or raises, if the response lacks the value

    @property
    def word_count(self) -> int:
        texts = [message["content"] for message in self.body.get("messages", ())]
        return len(" ".join([self.body.get("prompt", ""), *texts]).split())

    def map_texts(self, function: Callable[[str], str]) -> "Call":
        """Return the same call with `function` applied to its prompt or to each message."""
        if self.path == COMPLETIONS_PATH:
            return self._replace(body=self.body | {"prompt": function(self.body["prompt"])})
        messages = [each | {"content": function(each["content"])} for each in self.body["messages"]]
        return self._replace(body=self.body | {"messages": messages})


@dataclass(frozen=True)
class ServerCapabilities:
    """What a server supports for one model, and the calls that follow from it."""

    served_name: str = ""  # the model's name in the server's responses
    length_field: str = ""  # the chat parameter for the maximum token count
    has_chat: bool = False
    top_count: int = 0  # the number of next tokens with log-probabilities
    is_top_from_chat: bool = False
    echo_prefix: str | None = None  # precedes a sentence; None if prompt tokens are not scored

    def build_chat_call(self, turns: Sequence[str], max_tokens: int) -> Call:
        """Request a greedy reply to `turns`, which alternate between the user and the model."""
        roles = cycle(("user", "assistant"))
        messages = [{"role": next(roles), "content": turn} for turn in turns]
        body = {"messages": messages, self.length_field: max_tokens, "temperature": 0}
        return Call(CHAT_PATH, body, _parse_reply)

    def build_top_tokens_call(self, text: str) -> Call:
        """Request the likeliest tokens after `text`."""
        # Some servers report probabilities after the temperature, and 1 leaves them unchanged.
        if not self.is_top_from_chat:
            body = {"prompt": text, "max_tokens": 1, "logprobs": self.top_count, "temperature": 1}
            return Call(COMPLETIONS_PATH, body, _parse_top_tokens)
        options = {"logprobs": True, "top_logprobs": self.top_count, "temperature": 1}
        return Call(CHAT_PATH, self.build_chat_call([text], 1).body | options, _parse_top_tokens)

    def build_echo_call(self, text: str) -> Call:
        """Request the log-probability of each token of `text`."""
        body = {"prompt": f"{self.echo_prefix}{text}", "max_tokens": 1, "logprobs": 1, "echo": True}
        return Call(COMPLETIONS_PATH, body | {"temperature": 1}, _parse_echo)


def remove_reasoning(reply: str) -> str:
    """Return the text after the reasoning block. An unclosed block contains no answer."""
    # A chat template may open the block, so that the reply contains only the closing tag.
    return REASONING_START.split(REASONING_END.split(reply)[-1])[0].strip()


def _has_reasoning_field(choice: Any) -> bool:
    message = choice.get("message") or {}
    return bool(message.get("reasoning_content") or message.get("reasoning"))


def _parse_reply(response: Any) -> str | None:
    choice = response["choices"][0]
    text = (choice["message"].get("content") or choice["message"].get("refusal") or "").strip()
    if text or choice.get("finish_reason") == "length" or _has_reasoning_field(choice):
        return text
    return None


def _parse_top_tokens(response: Any) -> TokenLogprobs | None:
    choice = response["choices"][0]
    if "content" in choice["logprobs"]:  # the chat layout, which llama.cpp also uses for plain text
        rows = choice["logprobs"]["content"][0]["top_logprobs"]
        entries = [(row["token"], row["logprob"]) for row in rows]
    else:
        entries = list(choice["logprobs"]["top_logprobs"][0].items())
    tokens = _decode_tokens([e for e in entries if not (e[1] is None or e[1] <= MIN_LOGPROB)])
    likeliest, _ = max(tokens, key=lambda entry: entry[1])
    return None if _has_reasoning_field(choice) or REASONING_START.search(likeliest) else tokens


def _parse_echo(response: Any) -> TokenLogprobs | None:
    logprobs, token_count = response["choices"][0]["logprobs"], response["usage"]["prompt_tokens"]
    entries = list(zip(logprobs["tokens"], logprobs["token_logprobs"], strict=True))
    return _decode_tokens(entries[1:token_count]) if 1 < token_count <= len(entries) else None


def _decode_tokens(entries: TokenLogprobs) -> TokenLogprobs:
    if not all(MIN_LOGPROB < logprob < MAX_LOGPROB for _, logprob in entries):
        raise ValueError("A value is not a log-probability.")
    return [(_decode_token(token), logprob) for token, logprob in entries]


def _decode_token(token: str) -> str:
    """Return the text of a token that may be in SentencePiece or byte-level notation."""
    if token.startswith(("Ġ", "Ċ")):  # a space, a line break
        content = token.translate(ESCAPED_BYTES).encode("latin-1", "backslashreplace")
        return content.decode(errors="backslashreplace")
    return token.replace("▁", " ")
