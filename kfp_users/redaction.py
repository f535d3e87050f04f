"""Takes credentials out of what a server says. Servers and proxies sometimes echo what they refuse."""

import html
import re
from base64 import b64encode
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote

# A shorter secret can't be told from ordinary text.
_SHORTEST = 4
# A server may cut a token short or wrap it. This much of one is still recognised.
_PIECE = 16
_TOKEN_LIKE = re.compile(rf"[A-Za-z0-9+/=_-]{{{_PIECE},}}")
_BACKSLASHED = re.compile(r"((?:\\u[0-9a-fA-F]{4})+)|((?:\\x[0-9a-fA-F]{2})+)|\\([^\w\s])")
_ENTITY = re.compile(r"&#?\w{1,32};")
# Each proxy on the way may quote the message of the one behind it.
_MOST_LAYERS = 5
# Stands for a secret until the end, so that no later step finds one inside the word "redacted".
_MARK = "\ue000"


def redacted(text: str, *secrets: str) -> str:
    """Finds them under JSON, URL and HTML escapes, in base64, and in part. Call it before the text is cut."""
    spellings, pieces = _patterns(secrets)
    if not spellings:
        return text
    as_written = unescaped = _without(text, spellings)
    for _ in range(_MOST_LAYERS):
        if (inner := _unescaped(unescaped)) == unescaped:
            break
        unescaped = _without(inner, spellings)
    # Escapes stay as the server wrote them, unless they hid something.
    if unescaped != as_written:
        unescaped = _without_pieces(unescaped, pieces)
    shown = unescaped if unescaped.count(_MARK) > as_written.count(_MARK) else _without_pieces(as_written, pieces)
    return shown.replace(_MARK, "[redacted]")


@lru_cache(maxsize=4)
def _patterns(secrets: tuple[str, ...]) -> tuple[list[str], set[str]]:
    """Whole spellings, the longest first, and the pieces of them."""
    spellings = {each for secret in secrets if len(secret) >= _SHORTEST for each in _spellings(secret)}
    words = (word for each in spellings for word in _TOKEN_LIKE.findall(each))
    pieces = {word[at : at + _PIECE] for word in words for at in range(len(word) - _PIECE + 1)}
    return sorted((each for each in spellings if len(each) >= _SHORTEST), key=len, reverse=True), pieces


def _spellings(secret: str) -> Iterator[str]:
    # The server may have decoded it, and forms write a space as a plus.
    for each in (secret, _unescaped(secret)):
        yield from (each, each.replace(" ", "+"), each.replace("+", " "))
    data = secret.encode(errors="surrogateescape")
    yield b64encode(data).decode().rstrip("=")
    # Within a longer text, base64 depends on where the secret starts.
    yield from (b64encode(data[start:]).decode()[:-4] for start in range(3) if len(data) >= _PIECE)


def _unescaped(text: str) -> str:
    return _ENTITY.sub(lambda found: html.unescape(found[0]), unquote(_BACKSLASHED.sub(_character, text)))


def _character(escape: re.Match[str]) -> str:
    if escape[1]:
        return bytes.fromhex(escape[1].replace("\\u", "")).decode("utf-16-be", errors="replace")
    return bytes.fromhex(escape[2].replace("\\x", "")).decode(errors="replace") if escape[2] else escape[3]


def _without(text: str, spellings: list[str]) -> str:
    for each in spellings:
        text = text.replace(each, _MARK)
    return text


def _without_pieces(text: str, pieces: set[str]) -> str:
    def masked(found: re.Match[str]) -> str:
        word = found[0]
        starts = [at for at in range(len(word) - _PIECE + 1) if word[at : at + _PIECE] in pieces]
        return word[: starts[0]] + _MARK + word[starts[-1] + _PIECE :] if starts else word

    return _TOKEN_LIKE.sub(masked, text)
