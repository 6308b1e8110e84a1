"""The languages that have bundled stimuli."""

LANGUAGE_NAMES = {"en": "English", "no": "Norwegian"}


def get_language_name(code: str) -> str:
    """Return the English name of a bundled language, and the code of any other."""
    return LANGUAGE_NAMES.get(code, code)
