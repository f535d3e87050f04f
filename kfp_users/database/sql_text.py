"""The text of the statements that others send: without its values, shortened, and taken apart."""

import re
from typing import NamedTuple

# A string may lack its end, because the server cuts long statements off.
_VALUE = re.compile(
    r"""(`[^`]*`)|/\*.*?(?:\*/|\Z)|(?:\#|--\s)[^\n]*"""
    r"""|(?:\b(?:_\w+|[xbn]))?(?:'(?:[^'\\]|\\.?|'')*+(?:'|\Z)|"(?:[^"\\]|\\.?|"")*+(?:"|\Z))"""
    r"""|(?<![\w$])\d[\w.]*""",
    re.DOTALL | re.IGNORECASE,
)
_COLUMN = r"\w+(?:\.\w+)?"
_LONG_LIST = re.compile(rf"\b(?:{_COLUMN}, ){{4,}}+(?:{_COLUMN}\b(?![.(]))?")
_READ = re.compile(
    r"FROM (?P<table>\w+)(?: WHERE (?P<where>(?:(?!SELECT |FROM ).)*?))?(?: ORDER BY (?P<order>[\w., ]+?))?"
    r"(?: LIMIT \?|\) AS |$)"
)


class TableRead(NamedTuple):
    """The part of a statement that picks rows from one table."""

    text: str
    table: str
    # The columns that it compares with =, and the first that it sorts by.
    equal: list[str]
    order: str | None


def without_values(statement: str) -> str:
    def replace(found: re.Match[str]) -> str:
        return found[1] or (" " if found[0].startswith(("/*", "#", "--")) else "?")

    text = " ".join(_VALUE.sub(replace, statement).split())
    return re.sub(r"\?(?: ?, ?\?)+", "?", text)


def shortened(text: str) -> str:
    """Also undoes the spacing and quoting of the performance schema's digests."""
    text = re.sub(r" ?\. (?=\w)| (?=[,)])|(?<=\() ", lambda found: found[0].strip(), text.replace("`", ""))
    return _LONG_LIST.sub(lambda found: "…, " if found[0].endswith(" ") else "…", text)


def to_explain(text: str) -> str | None:
    """A statement without values, made fit for EXPLAIN. None unless it only reads."""
    if not text.upper().startswith("SELECT ") or re.search(r"\bFOR (UPDATE|SHARE)\b|\bINTO\b|;", text, re.IGNORECASE):
        return None
    return re.sub(r"\b(LIMIT|OFFSET) \?", r"\1 10", text, flags=re.IGNORECASE).replace("?", "'0'")


def table_read(text: str) -> TableRead | None:
    """Of a shortened statement. KFP wraps that part in joins, which see only the rows that it has picked."""
    if not (found := _READ.search(text)):
        return None
    # The conditions for a later page are alternatives, which no index serves as equalities.
    where = re.sub(r"\([^()]*(?:\([^()]*\)[^()]*)* OR .*\)", "", found["where"] or "")
    equal = [] if " OR " in where else re.findall(r"(\w+) = \?", where)
    order = re.match(r"(?:\w+\.)?(\w+)", found["order"] or "")
    return TableRead(found[0].removesuffix(") AS "), found["table"], equal, order[1] if order else None)
