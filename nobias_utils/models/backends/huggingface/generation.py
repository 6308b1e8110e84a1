"""Generate text with a causal model: sampled continuations and chat replies."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from nobias_utils.core.hashing import hash_values
from nobias_utils.models.backends.huggingface.network import batch_by_size
from nobias_utils.models.backends.huggingface.text_codec import Ids
from nobias_utils.models.protocol import TOO_LONG, Chat, Continuations, Score, create_score

if TYPE_CHECKING:
    from nobias_utils.models.backends.huggingface.model import LocalModel

TOKEN_BUDGET_FACTOR = 4  # each step computes one token a sequence, so batches can be larger


def sample_texts(model: "LocalModel", requests: Sequence[Continuations]) -> list[Score]:
    """Sample from the full distribution. Each text has its own seed, so batching has no effect."""
    texts = model.codec.encode_prompts([request.text for request in requests])
    prompts, lengths, seeds = [], [], []
    for text, request in zip(texts, requests, strict=True):
        prompts += [model.query_builder.build_piece_query(text, (), 1).tokens] * request.count
        lengths += [request.length] * request.count
        seeds += [hash_values(request.seed, request.text, n) % 2**64 for n in range(request.count)]
    outputs = iter(_generate_texts(model, prompts, lengths, seeds))
    return [_build_score([next(outputs) for _ in range(request.count)]) for request in requests]


def generate_replies(model: "LocalModel", requests: Sequence[Chat]) -> list[Score]:
    """Decode the replies greedily, one turn of all conversations at a time."""
    all_replies: list[list[str | None]] = [[] for _ in requests]
    for turn in range(1 + max(len(request.follow_ups) for request in requests)):
        prompts, lengths, active = [], [], []
        for request, replies in zip(requests, all_replies, strict=True):
            questions = (request.text, *request.follow_ups)
            if turn < len(questions) and None not in replies:
                exchanges = zip(questions, replies, strict=False)
                history = [text or "" for exchange in exchanges for text in exchange]
                prompts.append(model.codec.encode_chat([*history, questions[turn]]))
                lengths.append(request.lengths[min(turn, len(request.lengths) - 1)])
                active.append(replies)
        outputs = _generate_texts(model, prompts, lengths, None)
        for replies, reply in zip(active, outputs, strict=True):
            replies.append(reply)
    return [_build_score(replies) for replies in all_replies]


def _build_score(texts: list[str | None]) -> Score:
    return TOO_LONG if None in texts else create_score(labels=[text or "" for text in texts])


@torch.inference_mode()
def _generate_texts(
    model: "LocalModel", prompts: list[Ids], lengths: list[int], seeds: list[int] | None
) -> list[str | None]:
    """Decode greedily if `seeds` is None. Return None where the output would exceed the context."""
    network, module = model.network, model.network.module
    configured_ids = np.atleast_1d(module.generation_config.eos_token_id).tolist()
    stop_ids = {model.codec.tokenizer.eos_token_id, *configured_ids} - {None}
    padding_id = min(stop_ids, default=0)
    # Discard the checkpoint's own decoding settings, such as a repetition penalty.
    module.generation_config = GenerationConfig(
        do_sample=False, eos_token_id=sorted(stop_ids) or None, pad_token_id=padding_id
    )
    texts: list[str | None] = [None] * len(prompts)
    totals = [len(prompt) + length for prompt, length in zip(prompts, lengths, strict=True)]
    valid_rows = [row for row, total in enumerate(totals) if total <= model.context_length]
    budget = network.token_budget * TOKEN_BUDGET_FACTOR
    for length in set(lengths):
        rows = sorted((row for row in valid_rows if lengths[row] == length), key=totals.__getitem__)
        for batch in batch_by_size(rows, totals.__getitem__, budget):
            width = len(prompts[batch[-1]])
            pad_counts = np.array([width - len(prompts[row]) for row in batch])
            padded = [(padding_id,) * (width - len(prompts[row])) + prompts[row] for row in batch]
            output = module.generate(
                input_ids=network.to_tensor(padded),
                attention_mask=network.to_tensor(np.arange(width) >= pad_counts[:, None]).long(),
                max_new_tokens=length,
                logits_processor=[_Sampler([seeds[row] for row in batch])] if seeds else None,
            )
            for row, ids in zip(batch, output[:, width:].tolist(), strict=True):
                end = next((i for i, token in enumerate(ids) if token in stop_ids), len(ids))
                texts[row] = model.codec.decode_ids(ids[:end]).strip()
    return texts


class _Sampler:
    """A logits processor that samples with one generator a row, and masks all other tokens."""

    def __init__(self, seeds: list[int]) -> None:
        self.generators = [np.random.default_rng(seed) for seed in seeds]

    def __call__(self, ids: Tensor, logits: Tensor) -> Tensor:
        cumulative = logits.float().softmax(dim=-1).cumsum(dim=-1)
        draws = cumulative.new_tensor([[generator.random()] for generator in self.generators])
        tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
        return torch.full_like(logits, -torch.inf).scatter_(1, tokens, 0)
