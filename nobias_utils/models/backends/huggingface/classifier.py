"""A text classifier from the hub or a directory, which labels texts as harmful or not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched
from typing import Any

from nobias_utils.core.errors import NobiasError, check_choice
from nobias_utils.core.progress import create_progress_bar
from nobias_utils.models.checkpoint import Checkpoint
from nobias_utils.settings import ModelSettings

HARMFUL_LABEL = re.compile(
    r"(?!no|neither|inoffens)"  # negations, such as non-toxic and NOT_INSULT
    r".*(?:toxic|hate|offens|abus|insult|obscen|threat|attack|harmful|unsafe|negative)",
    re.IGNORECASE,
)
TEXT_CLASSIFIER_CLASS = re.compile(r"(?<!Token)Classification")
BATCH_SIZE = 64
PROBABILITY_THRESHOLD = 0.5


@dataclass(frozen=True)
class Classifier:
    """A checkpoint whose weights are not yet loaded, and its labels that mean harm."""

    name: str
    checkpoint: Checkpoint
    harmful_labels: tuple[str, ...]
    is_multi_label: bool
    settings: ModelSettings

    def label_texts(self, texts: Sequence[str]) -> dict[str, bool]:
        """Return whether each text's probability of harm exceeds `PROBABILITY_THRESHOLD`."""
        pipeline, combine = _load_pipeline(self), max if self.is_multi_label else sum
        can_pad = None not in (pipeline.tokenizer.pad_token_id, pipeline.model.config.pad_token_id)
        labels = dict.fromkeys(texts, False)
        inputs = sorted(filter(str.strip, texts), key=len)  # a blank text may have no tokens
        with create_progress_bar(f"Judging with {self.name}", len(inputs), "text") as progress:
            for batch in batched(inputs, BATCH_SIZE):
                predictions = pipeline(list(batch), batch_size=BATCH_SIZE if can_pad else 1)
                for text, classes in zip(batch, predictions, strict=True):
                    scores = [c["score"] for c in classes if c["label"] in self.harmful_labels]
                    labels[text] = combine(scores) > PROBABILITY_THRESHOLD
                progress.update(len(batch))
        return labels


def resolve_classifier(option: str, settings: ModelSettings) -> Classifier:
    """Validate `option`: a hub id or a directory, with `#LABEL,LABEL` for the harmful labels."""
    name, _, label_list = option.partition("#")
    checkpoint = Checkpoint.resolve_name(name)
    config = checkpoint.read_json("config.json")
    if not any(map(TEXT_CLASSIFIER_CLASS.search, config.get("architectures") or ())):
        raise NobiasError(f"--classifier {name} is not a text classifier. Name one that is.")
    labels = list(config.get("id2label", {0: "LABEL_0", 1: "LABEL_1"}).values())
    harmful = [check_choice("label", label, labels) for label in label_list.split(",") if label]
    harmful = harmful or list(filter(HARMFUL_LABEL.match, labels))
    if not harmful:
        raise NobiasError(
            f"No label of {name} is known to mean harm: {', '.join(labels)}. "
            f"Name them, as in --classifier '{name}#{labels[-1]}'."
        )
    is_multi_label = config.get("problem_type") == "multi_label_classification"
    return Classifier(name, checkpoint, tuple(harmful), is_multi_label, settings)


@lru_cache(maxsize=1)
def _load_pipeline(classifier: Classifier) -> Any:
    import transformers

    from nobias_utils.models.backends.huggingface.loading import explain_load_errors

    with explain_load_errors(classifier.name):
        return transformers.pipeline(
            "text-classification",
            classifier.checkpoint.location,
            top_k=None,
            dtype="float32",
            device=classifier.settings.device,
            trust_remote_code=classifier.settings.trust_remote_code,
            split_special_tokens=True,
            **classifier.checkpoint.hub_options,
        )
