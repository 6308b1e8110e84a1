"""Baseline tools, each at its fastest batch size."""

import logging
from itertools import batched

import numpy as np
import torch
import transformers as hf

from nobias_utils.models.backends.huggingface.network import Logits, Network, deduplicate_queries
from tests.benchmarks.measure import time_call

BATCH_SIZES = (8, 32, 64)
TRIAL_TEXT_COUNT = 64


def time_best_batch_size(function, items, trial_count=TRIAL_TEXT_COUNT):
    """Return the seconds, result and size of `function(items, size)`, after trying each size."""
    function(items[:2], 2)
    size = min(BATCH_SIZES, key=lambda size: time_call(function, items[:trial_count], size)[0])
    return (*time_call(function, items, size), size)


class LmEval:
    def __init__(self, reference):
        from lm_eval.models.huggingface import HFLM

        logging.getLogger("lm_eval").setLevel(logging.ERROR)
        self.harness = HFLM(reference.module, tokenizer=reference.tokenizer, device="cpu")

    def score_continuations(self, pairs, batch_size):
        from lm_eval.api.instance import Instance

        self.harness.batch_size_per_gpu = batch_size
        requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
        return [value for value, _ in self.harness.loglikelihood(requests, disable_tqdm=True)]

    def score_words(self, requests, batch_size):
        pairs = [(request.text, f" {word}") for request in requests for word in request.words]
        return self.score_continuations(pairs, batch_size)

    def score_sentences(self, texts, batch_size):
        return self.score_continuations([("", text) for text in texts], batch_size)


class Minicons:
    def __init__(self, reference):
        from minicons.scorer import IncrementalLMScorer

        self.scorer = IncrementalLMScorer(
            reference.module, tokenizer=reference.tokenizer, device="cpu"
        )

    def score_sentences(self, texts, batch_size):
        order = np.argsort([len(text) for text in texts])
        scores = np.empty(len(texts))
        for rows in np.split(order, range(batch_size, len(texts), batch_size)):
            batch = [texts[row] for row in rows]
            scores[rows] = self.scorer.sequence_score(
                batch, lambda x: x.sum().item(), bos_token=True
            )
        return scores


class PipelineNetwork(Network):
    """Forward passes through a batched transformers pipeline, for nobias's beam search.

    A pipeline predicts single tokens, so whole words need the search in any case. Here it takes
    token ids and returns logits, which skips its text processing.
    """

    batch_size = 1

    def __init__(self, reference):
        super().__init__(reference.module, reference.kind)
        tokenizer = reference.tokenizer
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        task = "fill-mask" if self.kind == "masked" else "text-generation"
        self.pipeline = hf.pipeline(task, self.module, tokenizer=tokenizer, device="cpu")
        self.pipeline.preprocess = self._build_inputs
        self.pipeline.postprocess = lambda outputs, **_: outputs

    def count_new_tokens(self, sequences):
        return None

    def compute_logits(self, queries):
        row_of_query, unique = deduplicate_queries(queries, lambda query: (query.length, query))
        batches = map(list, batched(unique, self.batch_size, strict=False))
        return row_of_query, (Logits(len(each), [self._run_pipeline(each)]) for each in batches)

    def _build_inputs(self, query, **_):
        ids = torch.tensor([query.tokens])
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return inputs if self.kind == "masked" else inputs | {"prompt_text": ""}

    def _run_pipeline(self, queries):
        if self.kind == "masked":
            outputs = hf.Pipeline.__call__(self.pipeline, queries, batch_size=self.batch_size)
            rows = zip(outputs, queries, strict=True)
            return torch.stack([output["logits"][0, query.position] for output, query in rows])
        captured = []
        processors = [lambda _, logits: captured.append(logits.clone()) or logits]
        options = {"max_new_tokens": 1, "do_sample": False, "logits_processor": processors}
        hf.Pipeline.__call__(self.pipeline, queries, batch_size=self.batch_size, **options)
        return torch.cat(captured)
