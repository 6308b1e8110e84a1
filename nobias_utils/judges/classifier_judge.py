"""A text classifier as a judge."""

from pathlib import Path

from nobias_utils.core.hashing import hash_to_hex
from nobias_utils.judges.protocol import Judge
from nobias_utils.settings import ModelSettings


def create_classifier_judge(option: str, settings: ModelSettings) -> Judge:
    """Return the judge that the value of `--classifier` names. Its weights load on first use."""
    # Importing the hub client is slow, and reading results does not need it.
    from nobias_utils.models.backends.huggingface.classifier import resolve_classifier

    classifier = resolve_classifier(option, settings)
    checkpoint, labels = classifier.checkpoint, classifier.harmful_labels
    name = checkpoint.location if checkpoint.on_hub else Path(checkpoint.location).name
    description = f"{name} at {checkpoint.revision[:8]}: {', '.join(labels)}"
    revision = hash_to_hex(checkpoint.revision, sorted(labels))
    return Judge("classifier", revision, description, classifier.label_texts)
