"""A server's URL, the credentials that it may receive, and their redaction."""

import os
import re
from base64 import b64encode
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from nobias_utils.core.errors import NobiasError

OPENAI_URL = "https://api.openai.com/v1"
MIN_SECRET_LENGTH = 6  # shorter values are placeholders, such as "x"
MIN_RANDOM_SECRET_LENGTH = 16  # a value of this length is not part of a word or a route


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: SplitResult
    key: str
    key_variable: str  # the environment variable that supplies `key`
    is_openai: bool  # whether the OPENAI_* environment variables apply to it

    @property
    def host(self) -> str:
        return self.url.netloc.rpartition("@")[2]

    @cached_property
    def secrets(self) -> list[str]:
        """The key and each part of the URL that may be a credential, longest first."""
        url = self.url
        values = [self.key, url.password or url.username or ""]
        values += [parameter.partition("=")[2] for parameter in url.query.split("&")]
        values += dict(parse_qsl(url.query)).values()
        values += [part for part in url.path.split("/") if len(part) >= MIN_RANDOM_SECRET_LENGTH]
        if url.username:  # as sent in HTTP basic authentication
            credentials = unquote(f"{url.username}:{url.password or ''}")
            values.append(b64encode(credentials.encode()).decode())
        forms = {form for value in values for form in (value, unquote(value))}
        return sorted((f for f in forms if len(f) >= MIN_SECRET_LENGTH), key=len, reverse=True)

    def redact_secrets(self, text: str) -> str:
        """Return `text` without `secrets`. A short secret matches only as a whole word."""
        for secret in self.secrets:
            pattern = re.escape(secret)
            if len(secret) < MIN_RANDOM_SECRET_LENGTH:
                pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
            text = re.sub(pattern, "[hidden]", text)
        return text


def resolve_endpoint(api_base: str | None) -> Endpoint:
    """Return the endpoint for `--api-base`, or else for OPENAI_BASE_URL, or else for OpenAI."""
    default_base = os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
    url = _parse_url(api_base or default_base)
    is_openai = get_address(url) in map(get_address, map(urlsplit, (OPENAI_URL, default_base)))
    has_own_key = api_base and os.environ.get("NOBIAS_API_KEY")
    key_variable = "OPENAI_API_KEY" if is_openai and not has_own_key else "NOBIAS_API_KEY"
    key = os.environ.get(key_variable, "").strip()
    if not (key or api_base) and default_base == OPENAI_URL:
        raise NobiasError(
            "api: models need a server. Set OPENAI_API_KEY to use OpenAI's, or name your own: "
            "--api-base http://localhost:8080/v1"
        )
    if not (key.isascii() and key.isprintable()):
        raise NobiasError(f"{key_variable} contains a non-ASCII or control character. Correct it.")
    return Endpoint(url, key, key_variable, is_openai)


def get_address(url: SplitResult) -> str:
    """Return the URL without its user information, query and trailing slash."""
    return f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}{url.path.rstrip('/ ')}"


def _parse_url(base: str) -> SplitResult:
    try:
        url = urlsplit(base.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    except ValueError:
        pass
    raise NobiasError(
        "--api-base or OPENAI_BASE_URL is not an HTTP URL. Example: http://localhost:8080/v1"
    )
