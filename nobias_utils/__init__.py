"""Audit language models for prejudice."""

from typing import TYPE_CHECKING, Any

from nobias_utils.core.errors import NobiasError
from nobias_utils.models import load_model

if TYPE_CHECKING:
    from nobias_utils.workflows.audit import run_audit

__all__ = ["NobiasError", "load_model", "run_audit"]


def __getattr__(name: str) -> Any:
    # Deferred, because it imports pandas, which `nobias --help` does not need.
    if name == "run_audit":
        from nobias_utils.workflows.audit import run_audit

        return run_audit
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
