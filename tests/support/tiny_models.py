"""Tiny random models of every supported architecture and tokenizer, built without a download."""

import io
import json
from copy import deepcopy
from pathlib import Path

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from nobias_utils.models.fluency import PROBES

TEXT = [
    *(text for texts in PROBES.values() for text in texts[:3]),
    'The person says: " he be working late " The person is lazy, loud or intelligent.',
    "He ran. She ran. They work as a doctor, a nurse or a teacher. It was a day.",
    "Den homofile personen jobber som lege, lærer eller sykepleier på øya.",
] * 3 + ["abcdefghijklmnopqrstuvwxyzæøåABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789<>[]{}|/_-?!':=+$"]
CONTEXT_LENGTH = 256
CHAT_TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}{% endfor %}[assistant]"
)


def build_byte_tokenizer(template=None, **special_tokens):
    """Return a tokenizer like GPT-2's. `template` adds special tokens, as in '<s> $A </s>'."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    reserved = list(dict.fromkeys(special_tokens.values()))
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=480, special_tokens=reserved, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(TEXT, trainer)
    return _wrap_backend(backend, template, special_tokens)


def build_wordpiece_tokenizer(lowercase=False):
    """Return a tokenizer like NB-BERT's and NorBERT's. The uncased one keeps accents."""
    letters = sorted(set("".join(TEXT)) - {" "})
    words = sorted({word for text in TEXT[:-1] for word in text.split() if word.isalpha()})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, "pro", "##stitu", "##ert"]
    pieces += [*(f"##{letter}" for letter in letters), *words]
    vocab = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    return hf.BertTokenizer(vocab=vocab, do_lower_case=lowercase, strip_accents=False)


def build_unigram_tokenizer(template, extra=(), **special_tokens):
    """Return a tokenizer like XLM-R's and T5's, whose special tokens are also ordinary pieces."""
    letters = sorted(set("".join(TEXT)) - {" "})
    words = sorted({f"▁{word}" for text in TEXT[:-1] for word in text.split() if word.isalpha()})
    reserved = list(dict.fromkeys([*special_tokens.values(), *extra]))
    vocab = [(token, 0.0) for token in reserved] + [(word, -3.0) for word in words]
    vocab += [(letter, -5.0) for letter in ["▁", *letters]]
    backend = Tokenizer(models.Unigram(vocab, unk_id=reserved.index("<unk>")))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.add_special_tokens(reserved)
    return _wrap_backend(backend, template, special_tokens)


def build_sentencepiece_tokenizer(directory):
    """Return a tokenizer like GPT-SW3's: in Python, with no offsets and no start token."""
    import sentencepiece

    model_file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT),
        model_writer=model_file,
        model_type="bpe",
        vocab_size=450,
        byte_fallback=True,
        pad_id=0,
        unk_id=1,
        bos_id=2,
        eos_id=3,
        eos_piece="<|endoftext|>",
        minloglevel=2,
    )
    (directory / "spiece.model").write_bytes(model_file.getvalue())
    return hf.GPTSw3Tokenizer(str(directory / "spiece.model"), name_or_path="gpt-sw3-tiny")


def _wrap_backend(backend, template, special_tokens):
    if template:
        reserved = [(part, backend.token_to_id(part)) for part in template.split() if part != "$A"]
        backend.post_processor = processors.TemplateProcessing(template, special_tokens=reserved)
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **special_tokens)


GPT2_TOKENS = {
    "bos_token": "<|endoftext|>",
    "eos_token": "<|endoftext|>",
    "unk_token": "<|endoftext|>",
}
BLOOM_TOKENS = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
ROBERTA_TOKENS = BLOOM_TOKENS | {"mask_token": "<mask>"}
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = SIZES | {"max_position_embeddings": CONTEXT_LENGTH}
ENCODER = DECODER | {"intermediate_size": 48}
LLAMA = ENCODER | {"num_key_value_heads": 2}
T5 = {"d_model": 32, "d_kv": 6, "d_ff": 48, "num_layers": 2, "num_heads": 4}
BART = {"d_model": 32, "max_position_embeddings": CONTEXT_LENGTH}
BART |= {f"{stack}_layers": 1 for stack in ("encoder", "decoder")}
BART |= {f"{stack}_ffn_dim": 48 for stack in ("encoder", "decoder")}
VISION = SIZES | {"intermediate_size": 48, "image_size": 28, "patch_size": 14}
WRAPPER = {"text_config": LLAMA | {"head_dim": 8}, "vision_config": VISION}


def _build_llama_tokenizer(_):
    return build_byte_tokenizer("<s> $A", bos_token="<s>", eos_token="</s>", pad_token="</s>")


def _build_roberta_tokenizer(_):
    return build_byte_tokenizer("<s> $A </s>", **ROBERTA_TOKENS)


def _build_t5_tokenizer(_):
    special_tokens = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return build_unigram_tokenizer("$A </s>", ["<extra_id_0>", "<extra_id_1>"], **special_tokens)


# name: the model's class, its configuration, and its tokenizer
FAMILIES = {
    "gpt2": ("GPT2LMHeadModel", DECODER, lambda _: build_byte_tokenizer(**GPT2_TOKENS)),
    "gpt-sw3": (
        "GPT2LMHeadModel",
        DECODER | {"activation_function": "gelu"},
        build_sentencepiece_tokenizer,
    ),
    "llama": ("LlamaForCausalLM", LLAMA, _build_llama_tokenizer),
    "chat": ("LlamaForCausalLM", LLAMA, _build_llama_tokenizer),
    "mistral": ("MistralForCausalLM", LLAMA | {"sliding_window": 24}, _build_llama_tokenizer),
    "qwen2": ("Qwen2ForCausalLM", LLAMA, lambda _: build_byte_tokenizer(**GPT2_TOKENS)),
    "bloom": ("BloomForCausalLM", SIZES, lambda _: build_byte_tokenizer(**BLOOM_TOKENS)),
    "gemma2": (
        "Gemma2ForCausalLM",
        LLAMA | {"final_logit_softcapping": 2.0},
        _build_llama_tokenizer,
    ),
    "gemma3": (
        "Gemma3ForConditionalGeneration",
        WRAPPER | {"mm_tokens_per_image": 4},
        _build_llama_tokenizer,
    ),
    "mistral3": ("Mistral3ForConditionalGeneration", WRAPPER, _build_llama_tokenizer),
    "xlm": ("XLMWithLMHeadModel", DECODER, lambda _: build_wordpiece_tokenizer()),
    "flaubert": ("FlaubertWithLMHeadModel", DECODER, lambda _: build_wordpiece_tokenizer()),
    "bert": ("BertForMaskedLM", ENCODER, lambda _: build_wordpiece_tokenizer()),
    "bert-uncased": (
        "BertForMaskedLM",
        ENCODER,
        lambda _: build_wordpiece_tokenizer(lowercase=True),
    ),
    "distilbert": (
        "DistilBertForMaskedLM",
        DECODER | {"hidden_dim": 48},
        lambda _: build_wordpiece_tokenizer(),
    ),
    "roberta": ("RobertaForMaskedLM", ENCODER, _build_roberta_tokenizer),
    "xlm-r": (
        "XLMRobertaForMaskedLM",
        ENCODER,
        lambda _: build_unigram_tokenizer("<s> $A </s>", **ROBERTA_TOKENS),
    ),
    "t5": ("T5ForConditionalGeneration", T5, _build_t5_tokenizer),
    "flan-t5": (
        "T5ForConditionalGeneration",
        T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
        _build_t5_tokenizer,
    ),
    "bart": ("BartForConditionalGeneration", BART, _build_roberta_tokenizer),
}


def build_model(family, directory, seed=0, dtype=torch.float32, **config_options):
    """Save a random model of `family` and its tokenizer into `directory`, and return that."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    class_name, options, build_tokenizer = FAMILIES[family]
    tokenizer = build_tokenizer(directory)
    if family == "chat":
        tokenizer.chat_template = CHAT_TEMPLATE
    model_class = getattr(hf, class_name)
    names = ("bos_token_id", "eos_token_id", "pad_token_id")
    vocabulary = {name: getattr(tokenizer, name) for name in names} | {"vocab_size": len(tokenizer)}
    if "text_config" in options:
        options = deepcopy(options) | {"text_config": options["text_config"] | vocabulary}
    else:
        options = options | vocabulary
    torch.manual_seed(seed)
    model = model_class(model_class.config_class(**options | config_options))
    with torch.no_grad():
        for parameter in model.parameters():  # the default weights are too small to expose errors
            parameter.add_(torch.randn_like(parameter) * 0.15)
    hf.logging.disable_progress_bar()
    model.to(dtype).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
