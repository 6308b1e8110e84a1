"""Progress bars and log messages, all on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def create_progress_bar(description: str, total: float | None, unit: str = "it") -> Any:
    """Return a tqdm bar that stays hidden during the first second."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=not isinstance(total, int) or total >= 1000,  # "3/17", not "3.00/17.0"
        delay=1,
        smoothing=0.05,
        mininterval=0.5 if sys.stderr.isatty() else 15,
    )


def log_message(message: str) -> None:
    """Write `message` to standard error without corrupting an active progress bar."""
    tqdm.write(message, file=sys.stderr)
