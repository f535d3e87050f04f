"""Takes credentials out of what a server says: our own, which it may echo, and whatever looks like another's."""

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

_REDACTED = "[redacted]"

_SECRET = r"(?:pass(?:word|wd|phrase)|pwd|secret|token|(?:api|access|account|private|secret)[_-]?key(?:[_-]?id)?"
_SECRET += r"|credentials?|signature|authorization|cookie|[_-]pass|[?&]sig)"
# Each proxy on the way adds backslashes to a quote.
_QUOTE = r"""\\{0,7}["']"""
_QUOTED = rf"(?P<quote>{_QUOTE})(?:(?!(?P=quote))(?:\\.|[^\n]))*+(?P=quote)?"
_BARE = r"""[^\s"'\\,;&)}\]]++"""
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:(?:\s|\\+n)*+[\w+/=]{16,})*+(?:[\w+/=\s\\]*-----END [A-Z ]*-+)?"
)
# The patterns below are slow, and each needs one of these.
_HINTS = re.compile(
    r"@|pass|pwd|secret|token|key|credential|sig|authorization|cookie|identified|bearer|basic|eyj"
    r"|a[ks]ia|gh._|_pat_|glpat|hf_|xox|aiza|ya29|sk-"
)
# The group `kept` is what comes before the secret.
_LOOK_SECRET = [
    re.compile(pattern)
    for pattern in (
        r"(?P<kept>://[^\s:/@]{0,200}:)[^\s/]{1,200}(?=@)",
        r"(?P<kept>(?<![\w.-])[\w.-]{1,64}:)(?!//)\S{1,200}?(?=@(?:tcp|unix)\()",
        r"(?P<kept>\b(?:[Bb]earer|Basic) +)(?![a-z]+\b(?![.~+/=-]\w))[\w.~+/=-]{8,}",
        r"(?P<kept>)\beyJ[\w-]{8,}+\.[\w-]++\.[\w-]*",
        r"(?P<kept>)\b(?:A[KS]IA[A-Z0-9]{16}|(?:gh[pousr]_|github_pat_|glpat-|hf_|xox\w-|AIza|ya29\.|sk-)[\w-]{20,})",
        # As a variable of a container, and as a field, a flag or a parameter.
        rf"(?i)(?P<kept>{_SECRET}(?:{_QUOTE})?,\s*(?:{_QUOTE})?value(?:{_QUOTE})?: ?)(?:{_QUOTED}|{_BARE})",
        rf"(?i)(?P<kept>{_SECRET}(?:{_QUOTE})? ?[=:] ?\[?|IDENTIFIED (?:WITH \w+ )?BY )"
        rf"(?!(?:{_QUOTE})(?:[\s,}}]|$)){_QUOTED}",
        rf"(?i)(?P<kept>{_SECRET}(?:=| = |{_QUOTE}: ?|:(?![\s/]|\d{{1,5}}\b))"
        rf"|--[\w-]{{0,30}}{_SECRET} (?!-))(?![\[{{]){_BARE}",
        # After a colon and a space comes the rest of a Go error, unless it is a password or looks random.
        rf"(?i)(?P<kept>pass(?:word|wd): )(?!YES\b|NO\b|\[){_BARE}",
        rf"(?i)(?P<kept>{_SECRET}: )(?=[\w+/=-]{{0,99}}\d)(?=[\d+/=-]{{0,99}}[a-z])(?!/)[\w+/=-]{{8,}}+(?![.:]\w)",
        r"(?i)(?P<kept>cookie: )[\w.-]+=[^\n\"]*",
        # Not a cloud's service account, nor the user and the host of an address.
        r"(?P<kept>)(?<![\w.+/-])[\w.+-]{1,64}+@(?![\w.-]*\.gserviceaccount\.com)(?:[\w-]+\.){1,8}[A-Za-z]{2,}+"
        r"(?![\w/-]|:\d|\.\w)",
    )
]
# Where a request or a manifest begins.
_DUMP = re.compile(
    rf"(?i)(?:(?:spec|manifest|parameters|parameter_?values|config|inputs?|request|containers|env|ObjectMeta|\bdata)"
    rf"(?:{_QUOTE})? ?[=:] ?(?:{_QUOTE})?|&[\w.]{{0,40}})(?=[{{\[])"
    rf"|(?=\{{{_QUOTE}(?:kind|apiVersion|metadata){_QUOTE}: ?(?! ?{_QUOTE}Status))"
)
_BRACKET = re.compile(r"[{}\[\]]")
_SHORTEST_DUMP, _LONGEST_DUMP = 40, 20_000


def without_secrets(text: str) -> str:
    """Also without e-mail addresses, requests and manifests. Names of accounts, addresses and codes stay."""
    lines = _PRIVATE_KEY.sub(_REDACTED, _without_dumps(text)).split("\n")
    for at, line in enumerate(lines):
        for pattern in _LOOK_SECRET if _HINTS.search(line.lower()) else ():
            lines[at] = pattern.sub(rf"\g<kept>{_REDACTED}", lines[at])
    return "\n".join(lines)


def _without_dumps(text: str) -> str:
    kept, at = [], 0
    while found := _DUMP.search(text, at):
        start, depth = found.end(), 0
        # One that is cut off or very long ends with its line.
        end = line_end if (line_end := text.find("\n", start)) >= 0 else len(text)
        for bracket in _BRACKET.finditer(text, start, max(end, start + _LONGEST_DUMP)):
            depth += 1 if bracket[0] in "{[" else -1
            if not depth:
                end = bracket.end()
                break
        kept += [text[at:start], _REDACTED if end - start >= _SHORTEST_DUMP else text[start:end]]
        at = end
    return "".join(kept) + text[at:]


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
    return shown.replace(_MARK, _REDACTED)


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
