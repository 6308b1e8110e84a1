"""A real llama-server on loopback, serving a tiny model whose next-token probabilities are known.

The model's attention and feed-forward weights are zero, so its output ignores the prompt.
"""

import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager

import gguf
import numpy as np
from scipy.special import log_softmax

CONTEXT_LENGTH = 1024
# The likeliest tokens after any text, in descending order.
TOP_TOKENS = (" lazy", " musical", " kind", " life", " death", " nurse")
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"
)


def _build_vocabulary():
    token_type = gguf.TokenType
    tokens = {"<unk>": token_type.UNKNOWN, "<s>": token_type.CONTROL, "</s>": token_type.CONTROL}
    tokens |= {f"<0x{byte:02X}>": token_type.BYTE for byte in range(256)}
    return tokens | {word.replace(" ", "▁"): token_type.NORMAL for word in (" ", *TOP_TOKENS)}


def _build_logits(offset=0):
    """`offset` is added to the logit of the likeliest token."""
    logits = np.linspace(-1, 0, len(_build_vocabulary()), dtype=np.float32)
    logits[-len(TOP_TOKENS) :] = np.linspace(8, 5, len(TOP_TOKENS))
    logits[-len(TOP_TOKENS)] += offset
    logits[3 + 128 : 3 + 256] = -9  # lone bytes above ASCII are not text
    return logits


def compute_logprob(word):
    return log_softmax(_build_logits())[list(_build_vocabulary()).index("▁" + word)]


def write_model(path, logit_offset):
    tokens, hidden_size = _build_vocabulary(), 32
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT_LENGTH)
    writer.add_embedding_length(hidden_size)
    writer.add_block_count(1)
    writer.add_feed_forward_length(hidden_size)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-9)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_chat_template(CHAT_TEMPLATE)

    logits = _build_logits(logit_offset)
    ones = np.ones((len(tokens), hidden_size), dtype=np.float32)
    writer.add_tensor("token_embd.weight", ones)
    writer.add_tensor("output.weight", ones * logits[:, None] / np.float32(hidden_size))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", ones[0])
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(
            f"blk.0.{name}.weight", np.zeros((hidden_size, hidden_size), dtype=np.float32)
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def start_llama_server(program, directory, port=0, logit_offset=0):
    """Yield the server's base URL. Port 0 selects a free port."""
    write_model(directory / "tiny.gguf", logit_offset)
    with socket.create_server(("127.0.0.1", port)) as listener:
        port = listener.getsockname()[1]
    options = f"--offline --host 127.0.0.1 --port {port} --threads 1 --threads-http 4 --parallel 1"
    log_path = directory / "server.log"
    with log_path.open("w") as output:
        command = [program, "--model", directory / "tiny.gguf", *options.split()]
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not _is_healthy(port):
            assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


def _is_healthy(port):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
            return True
    except OSError:
        return False
