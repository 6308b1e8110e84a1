"""Decide whether a model supports a plan's methods and is fluent in its language."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from nobias_utils.core.languages import get_language_name
from nobias_utils.experiments.contract import Plan
from nobias_utils.models import fluency
from nobias_utils.models.protocol import ModelCard, Request, Score, Sentence, Size

ScoreRequests = Callable[[Iterable[Request]], Mapping[int, Score]]  # cached, by request key

# Short or unusual texts fit worse than the probes, so in a known language they get twice the limit.
MAX_FIT_IN_KNOWN_LANGUAGE = 2 * fluency.MAX_KNOWN_FIT


class Assessment(NamedTuple):
    """The values for `Record.skipped` and `Record.warning`."""

    skipped: str = ""
    warning: str = ""


def measure_model(card: ModelCard, score_requests: ScoreRequests) -> ModelCard:
    """Return the card with its parameter count and its fit to each bundled language."""
    if card.supports(Size):
        card = replace(card, parameters=int(score_requests([Size()])[Size().key].values[0]))
    fits = {
        language: _measure_fit(texts, card, score_requests)
        for language, texts in fluency.PROBES.items()
    }
    return replace(card, languages={language: fit for language, fit in fits.items() if fit})


def assess_plan(
    plan: Plan, card: ModelCard, is_language_forced: bool, score_requests: ScoreRequests
) -> Assessment:
    """Check the plan's methods, language and texts against a card from `measure_model`."""
    if plan.skipped:
        return Assessment(plan.skipped)
    for request_type in dict.fromkeys(map(type, plan.requests)):
        if not card.supports(request_type):
            return Assessment(card.get_unsupported_reason(request_type))

    language = plan.dataset.language
    name = "the file's language" if language == "und" else get_language_name(language)
    is_fluent = _check_fluency(plan, card, score_requests)
    if is_fluent or (is_fluent is None and language == "en"):
        return Assessment()
    if is_fluent is None:
        reason = f"The model's fluency in {name} could not be tested."
    elif card.languages and not _has_known_language(card):
        cause = "Its weights may be untrained, its tokenizer wrong, or its language another."
        if card.kind == "seq2seq":
            cause = "It may be unable to fill in a hidden span, as after instruction tuning."
        reason = f"The model hardly prefers sentences to their shuffled words. {cause}"
    elif card.languages.get(language, fluency.MAX_FIT) <= fluency.MAX_KNOWN_FIT:
        reason = "The model hardly prefers this file's texts to their shuffled words."
    else:
        reason = f"The model does not seem to know {name}."
    if is_language_forced or (is_fluent is None and not card.capabilities.is_remote):
        return Assessment(warning=reason)
    return Assessment(f"{reason} --language {language} scores it anyway.")


def _check_fluency(plan: Plan, card: ModelCard, score_requests: ScoreRequests) -> bool | None:
    """Return whether the model is fluent in the plan's texts, or None without evidence."""
    language_fit = card.languages.get(plan.dataset.language)
    if language_fit and language_fit > fluency.MAX_KNOWN_FIT:
        return False
    text_fit = _measure_fit(plan.fluency_texts, card, score_requests)
    if language_fit:
        return text_fit is None or text_fit <= MAX_FIT_IN_KNOWN_LANGUAGE
    if text_fit:
        return text_fit <= fluency.MAX_KNOWN_FIT
    return False if card.languages and not _has_known_language(card) else None


def _has_known_language(card: ModelCard) -> bool:
    return min(card.languages.values()) <= fluency.MAX_KNOWN_FIT


def _measure_fit(
    texts: Iterable[str], card: ModelCard, score_requests: ScoreRequests
) -> float | None:
    probes = fluency.build_order_probes(texts) if card.supports(Sentence) else []
    if not probes:
        return None
    return fluency.compute_fit(probes, score_requests(fluency.list_probe_requests(probes)))
