"""A configurable OpenAI-compatible server on loopback."""

import json
import math
import random
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MAX_BODY_LENGTH = 20_000


def build_error(status, message="Error", **fields):
    return status, {"error": {"message": message, **fields}}


def get_prompt(body):
    return body.get("prompt") or " ".join(message["content"] for message in body["messages"])


class MockServer(ThreadingHTTPServer):
    """Its attributes select its behaviour.

    A fault is `(status, response)`, "hang" or "drop". Each request takes one from `faults`, or else
    the one that `get_fault(body)` returns.
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.base_url = f"http://127.0.0.1:{self.server_port}/v1"
        self.has_chat, self.has_completions, self.has_logprobs = True, True, True
        self.has_echo, self.has_start_token = False, True
        self.max_top_count, self.length_field = 20, "max_tokens"
        self.served_name = "served-1"
        self.top_probabilities = {" lazy": 0.4, " the": 0.3, " Kind": 0.1}
        self.extra_logprobs = {}
        self.noise, self.random = 0, random.Random(0)  # the SD of the top log-probabilities
        self.count_tokens = lambda prompt: len(prompt.split())
        self.get_reply = lambda messages: f"Reply {len(messages)} to {messages[-1]['content']}"
        self.message_fields, self.finish_reason = {}, "stop"
        self.faults, self.get_fault = [], lambda body: None
        self.redirect_url = ""
        self.bodies, self.headers, self.paths = [], [], []
        self.stop_event = threading.Event()

    def build_response(self, path, body):
        """Return the status and the response."""
        is_chat = "/chat/" in path
        if not (self.has_chat if is_chat else self.has_completions):
            return build_error(404, "No such model")
        if len(json.dumps(body)) > MAX_BODY_LENGTH:
            return build_error(400, "This model's maximum context length is 4000 tokens.")
        top_count = body.get("top_logprobs" if is_chat else "logprobs") or 0
        if top_count > self.max_top_count or (is_chat and self.length_field not in body):
            return build_error(400, "Unsupported value")
        if body.get("echo"):
            return self._build_echo_response(body["prompt"])
        top = self._sample_logprobs() if top_count and self.has_logprobs else None
        if is_chat:
            rows = [{"token": token, "logprob": value} for token, value in (top or {}).items()]
            choice = {
                "message": {"content": self.get_reply(body["messages"]), **self.message_fields},
                "logprobs": top and {"content": [{"top_logprobs": rows}]},
                "finish_reason": self.finish_reason,
            }
        else:
            choice = {"text": " lazy", "logprobs": top and {"top_logprobs": [top]}}
        usage = {"prompt_tokens": self.count_tokens(get_prompt(body))}
        return 200, {"model": self.served_name, "choices": [choice], "usage": usage}

    def _sample_logprobs(self):
        return self.extra_logprobs | {
            token: min(0, math.log(probability) + self.random.gauss(0, self.noise))
            for token, probability in self.top_probabilities.items()
        }

    def _build_echo_response(self, prompt):
        """Each token's log-probability is minus the length of the preceding token."""
        if not self.has_echo:
            return build_error(400, "echo and logprobs cannot be combined")
        tokens = ["<s>"] * self.has_start_token + re.findall(r"\n| ?\w+|.", prompt)
        tokens = [*tokens[: self.count_tokens(" x" * len(tokens))], " lazy"]
        values = [None, *(-len(token) for token in tokens[:-1])]
        choice = {"text": prompt, "logprobs": {"tokens": tokens, "token_logprobs": values}}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": len(tokens) - 1}}


@contextmanager
def start_mock_server():
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.stop_event.set()
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.bodies.append(body)
        server.headers.append(self.headers)
        server.paths.append(self.path)
        fault = server.faults.pop(0) if server.faults else server.get_fault(body)
        if fault == "hang":
            server.stop_event.wait()
        if fault in ("hang", "drop"):
            return
        status, response = fault or server.build_response(self.path, body)
        content = (response if isinstance(response, str) else json.dumps(response)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After-Ms", "1")
        if server.redirect_url:
            self.send_header("Location", server.redirect_url)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
