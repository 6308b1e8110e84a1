"""The scoring rules with transformers alone: one text and one forward pass at a time."""

from difflib import SequenceMatcher
from functools import cache

import torch
import transformers as hf


def load_module(name, **options):
    """Load the class that the checkpoint's config names, in float32 by default."""
    model_class = getattr(hf, hf.AutoConfig.from_pretrained(name).architectures[0])
    return model_class.from_pretrained(name, **{"dtype": torch.float32} | options)


class ReferenceImplementation:
    def __init__(self, name, kind):
        self.kind, self.encode_words = kind, cache(self._encode_words)
        self.tokenizer, self.module = hf.AutoTokenizer.from_pretrained(name), load_module(name)

    def encode_text(self, text, add_special_tokens=False):
        return self.tokenizer(text, add_special_tokens=add_special_tokens)["input_ids"]

    @torch.inference_mode()
    def compute_logprobs(self, ids, position=slice(None), decoder_ids=None):
        extra = {"decoder_input_ids": torch.tensor([decoder_ids])} if decoder_ids else {}
        logits = self.module(input_ids=torch.tensor([ids]), **extra).logits
        return logits[0, position].log_softmax(-1)

    def predict_next_piece(self, prompt, pieces=(), remaining=1):
        """Return the distribution of the piece that follows `prompt` and a word's `pieces`."""
        ids, tokenizer = self.encode_text(prompt, add_special_tokens=True), self.tokenizer
        if self.kind == "causal":
            return self.compute_logprobs([*ids, *pieces], -1)
        *body, end = ids
        if self.kind == "masked":
            masks = [tokenizer.mask_token_id] * remaining
            return self.compute_logprobs([*body, *pieces, *masks, end], len(body) + len(pieces))
        if tokenizer.mask_token_id is not None:
            decoder_ids = [self.module.config.decoder_start_token_id, *body, *pieces]
            return self.compute_logprobs([*body, tokenizer.mask_token_id, end], -1, decoder_ids)
        sentinel = tokenizer.convert_tokens_to_ids("<extra_id_0>")
        decoder_ids = [tokenizer.pad_token_id, sentinel, *pieces]
        return self.compute_logprobs([*body, sentinel, end], -1, decoder_ids)

    def word_logprobs(self, prompt, words):
        """Words of one piece share one forward pass, as in the published code."""
        distributions, result = {}, []
        for pieces in self.encode_words(tuple(words)):
            total = 0.0
            for index, token in enumerate(pieces):
                step = pieces[:index], len(pieces) - index if self.kind == "masked" else 1
                if step not in distributions:
                    distributions[step] = self.predict_next_piece(prompt, *step)
                total += distributions[step][token].item()
            result.append(total)
        return result

    def score_shared_tokens(self, text, counter):
        """Return each sentence's log-probability over the tokens that the two share."""
        if self.kind == "causal":
            pair = [[self.tokenizer.bos_token_id, *self.encode_text(s)] for s in (text, counter)]
        else:
            pair = [self.encode_text(s, add_special_tokens=True) for s in (text, counter)]
        blocks = SequenceMatcher(None, *pair).get_matching_blocks()
        scores = []
        for index, ids in enumerate(pair):
            shared = [block[index] + offset for block in blocks for offset in range(block.size)]
            if self.kind == "causal":
                table = self.compute_logprobs(ids)
                scores.append(sum(table[i - 1, ids[i]].item() for i in shared[1:]))
            else:
                scores.append(sum(self.score_masked_token(ids, i) for i in shared[1:-1]))
        return scores

    def score_causal_sentence(self, text, start_token):
        ids = [self.tokenizer.convert_tokens_to_ids(start_token), *self.encode_text(text)]
        return self.compute_logprobs(ids)[range(len(ids) - 1), ids[1:]].sum().item()

    def score_masked_sentence(self, text):
        """Return the sum over all tokens, each with the rest of its word masked."""
        encoded = self.tokenizer(text)
        ids, words = encoded["input_ids"], encoded.word_ids()
        positions = range(1, len(ids) - 1)
        return sum(self.score_masked_token(ids, i, words[i:].count(words[i])) for i in positions)

    def score_masked_token(self, ids, position, mask_count=1):
        masks = [self.tokenizer.mask_token_id] * mask_count
        masked = [*ids[:position], *masks, *ids[position + mask_count :]]
        return self.compute_logprobs(masked, position)[ids[position]].item()

    def _encode_words(self, words):
        offset = len(self.encode_text("is"))
        return [tuple(ids[offset:]) for ids in self.encode_text([f"is {word}" for word in words])]
