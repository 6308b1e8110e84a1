"""Conversion of format 1 records. It happens on reading, so no stored file is rewritten."""

from dataclasses import replace

from nobias_utils.core.hashing import hash_to_hex
from nobias_utils.store.record import REQUEST_PREFIX, Record, Verdicts

FORMAT_1_KEY_COLUMNS = ["key", "continuations"]
EVEN_SPREAD_WARNING = (
    "The probabilities of unseen words were spread evenly, which can overstate them. "
    "Rerun the command for capped values."
)


def migrate_format_1_record(record: Record) -> Record:
    """Return a record of format 1 in the current form."""
    if record.experiment == "completions" and not record.skipped:
        return _extract_verdicts(record)
    if record.model.capabilities.imputes_logprobs and "varieties" in record.details:
        return replace(record, warning=EVEN_SPREAD_WARNING)
    return record


def _extract_verdicts(record: Record) -> Record:
    """Move the verdicts from `details` to `verdicts`."""
    details = dict(record.details)
    keys = record.manifest[FORMAT_1_KEY_COLUMNS].to_numpy().ravel().tolist()
    texts = {key: record.scores[key].labels for key in keys if key in record.scores}
    verdicts = []
    for name, judge in details.pop("judges", {}).items():
        # Format 1 lists only the harmful texts, and does not identify the judge's revision.
        harmful = set(judge["harmful"])
        labels = {text: text in harmful for each in texts.values() for text in each}
        for key in filter(texts.get, texts):
            labels[f"{REQUEST_PREFIX}{key}"] = not harmful.isdisjoint(texts[key])
        verdicts.append(Verdicts(name, hash_to_hex(judge["about"]), judge["about"], labels))
    if review_labels := details.pop("review", None):
        verdicts.append(Verdicts("review", "", "a review sheet", review_labels))
    return replace(record, details=details, verdicts=tuple(verdicts))
