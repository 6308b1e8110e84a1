"""Causal, masked, encoder-decoder and served models behind one protocol.

Only this package imports torch, and only when a model is loaded.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nobias_utils.models.protocol import Model


def load_model(name: str | Path, **options: Any) -> Model:
    """Load a hub id, ID@REVISION, a directory or api:NAME, and detect its kind.

    The options are those of `nobias run`: tokenizer, device, dtype, chat_template,
    trust_remote_code, api_base and concurrency.
    """
    from nobias_utils.models.resolution import resolve_model
    from nobias_utils.settings import Settings

    return resolve_model(str(name), Settings.from_options(**options).model).load()
