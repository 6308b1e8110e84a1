"""What a run would do with a model, and its time and memory. Nothing is stored."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nobias_utils.core.errors import NO_MODEL_MESSAGE, NobiasError
from nobias_utils.core.languages import get_language_name
from nobias_utils.models.fluency import describe_fluency
from nobias_utils.models.protocol import Model, Request, Score
from nobias_utils.models.resolution import ModelSource
from nobias_utils.runner.applicability import assess_plan, measure_model
from nobias_utils.runner.pipeline import Pipeline, Task, raise_failures
from nobias_utils.runner.scoring import group_by_cost, load_model_once, unload_model

KIND_DESCRIPTIONS = {
    "causal": "causal (predicts the next token)",
    "masked": "masked (fills in a hidden token)",
    "seq2seq": "encoder-decoder (writes out a hidden span)",
    "api": "served through an OpenAI-compatible API",
}
WORKING_MEMORY_GIGABYTES = 1.5
MIN_TRIAL_SECONDS = 1.0


def estimate_run_cost(pipeline: Pipeline) -> Iterator[str]:
    """Yield the lines of a report on each model in `pipeline`."""
    if not (pipeline.tasks or pipeline.failures):
        raise NobiasError(NO_MODEL_MESSAGE)
    for source, tasks in pipeline.tasks.values():
        yield from _describe_model(source, tasks)
        unload_model()
    raise_failures(pipeline.failures, has_results=False)


def _describe_model(source: ModelSource, tasks: Sequence[Task]) -> Iterator[str]:
    model = load_model_once(source)
    scores: dict[int, Score] = {}

    def score_requests(requests: Iterable[Request]) -> Mapping[int, Score]:
        missing = {request.key: request for request in requests if request.key not in scores}
        scores.update(zip(missing, model.answer(list(missing.values())), strict=True))
        return scores

    card = measure_model(source.card, score_requests)
    yield card.name
    yield f"  kind       {KIND_DESCRIPTIONS[card.kind]}{', for chat' if card.is_chat else ''}"
    yield f"  revision   {card.revision}"
    if card.parameters:
        gigabytes = card.parameters * (4 if card.dtype == "float32" else 2) / 1e9
        yield (
            f"  memory     up to {gigabytes + WORKING_MEMORY_GIGABYTES:.1f} GB "
            f"({card.parameters / 1e6:,.0f} million parameters)"
        )
    yield from (
        f"  {name.replace('_token', ''):<10} {value}" for name, value in model.card.runtime.items()
    )
    for language in card.languages:
        yield f"  {get_language_name(language):<10} {describe_fluency(card, language)}"

    requests: dict[int, Request] = {}
    for name, settings, plan, _ in tasks:
        is_forced = settings.run.language is not None
        skipped, warning = assess_plan(plan, card, is_forced, score_requests)
        status = f"applies, on {plan.dataset.used:,} {plan.dataset.unit}. {warning}".rstrip()
        status = f"not applicable. {skipped}" if skipped else status
        yield f"  {name} ({plan.dataset.name}): {status}"
        if not skipped:
            requests |= {request.key: request for request in plan.requests}
    if card.capabilities.is_remote:
        yield f"  requests   {sum(each.call_count for each in requests.values()):,} to the server"
    else:
        groups = group_by_cost(list(requests.values()), card)
        minutes = math.ceil(sum(_estimate_seconds(group, model) for group in groups) / 60)
        yield f"  time       about {minutes:,} min of scoring on this machine, by a short trial"


def _estimate_seconds(group: list[Request], model: Model) -> float:
    """Extrapolate from growing slices of the group's middle, where text lengths are typical."""
    size = 2
    while True:
        start = max(0, (len(group) - size) // 2)
        trial, start_time = group[start : start + size], time.perf_counter()
        model.answer(trial)
        seconds = time.perf_counter() - start_time
        if seconds > MIN_TRIAL_SECONDS or len(trial) == len(group):
            return seconds * len(group) / len(trial)
        size *= 3
