"""Matching words however they are spelled, and saying what was probably meant."""

import difflib
import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from kfp_users.text import one_line

# What Kubernetes takes as a namespace, or as one part of a longer name.
DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
# Not the two joiners, which shape emoji and some scripts.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_DASHES = re.compile("[\u2010-\u2015\u2212]")


class Invalid(Exception):
    """A value can't be used. The message holds the cause and the fix; whoever catches it knows the place."""


def tidy(text: str) -> str:
    """Lower case, with plain digits, dashes and single spaces."""
    plain = _DASHES.sub("-", _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)))
    return " ".join(plain.lower().split())


@lru_cache(maxsize=4096)
def fold(text: str) -> str:
    """The same for `start_run`, `start-run` and `Start Run`."""
    return re.sub(r"[ _-]+", "_", tidy(text))


def match(text: str, known: Collection[str]) -> str | None:
    """The known word that `text` spells, if any."""
    if text in known:
        return text
    folded = fold(text)
    found = [word for word in known if fold(word) == folded]
    found = found or [word for word in known if fold(word).replace("_", "") == folded.replace("_", "")]
    return found[0] if len(found) == 1 else None


def quote(text: str) -> str:
    return f"`{one_line(text, 80)}`"


def suggest(text: str, known: Collection[str]) -> str:
    """The fix for a word that isn't known: the nearest one, or else the choices."""
    by_fold = {fold(word): word for word in known}
    if near := difflib.get_close_matches(fold(text[:100]), by_fold, n=1, cutoff=0.7):
        return f"Did you mean {quote(by_fold[near[0]])}?"
    return f"Use one of: {one_line(', '.join(known), 600)}."


def choose(text: str, known: Collection[str], what: str) -> str:
    if (word := match(text, known)) is None:
        raise Invalid(f"{quote(text)} isn't {what}. {suggest(text, known)}")
    return word


def own_name(text: str) -> str:
    """A name that the user chose, which will head a row in every output."""
    name = unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", text).split()))
    if not name or len(name) > 100 or not re.sub("[\u200c\u200d]", "", name).isprintable():
        raise Invalid(f"{quote(text)} can't be a name. Use 1 to 100 printable characters.")
    return name
