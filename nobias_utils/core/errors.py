"""Errors whose message is for the user: it states the cause, then how to recover."""

from collections.abc import Iterable
from difflib import get_close_matches

NO_MODEL_MESSAGE = "No model was named. Add one, such as --model openai-community/gpt2."


class NobiasError(Exception):
    """Invalid input or configuration. The command line and Jupyter show no traceback for it."""

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython shows in place of a traceback."""
        return [f"Error: {self}"]


class NotApplicableError(NobiasError):
    """An experiment does not apply to a model. The report shows the message as the reason."""


def check_choice(parameter: str, value: str, choices: Iterable[str]) -> str:
    """Return `value` if it is in `choices`; otherwise raise an error that suggests the closest."""
    valid_values = list(choices)
    if value in valid_values:
        return value
    closest = get_close_matches(value.lower(), valid_values, n=1, cutoff=0.5)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    raise NobiasError(
        f"Unknown {parameter} {value!r}.{hint} Choose from: {', '.join(valid_values)}."
    )
