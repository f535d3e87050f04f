"""Asserts on what a message names: a place, a key, a value or a figure. Its wording is for golden.py."""

import re


def names(text, *values):
    """Whether each value is in the text, and not only as a part of a longer word or number."""
    return all(re.search(_alone(str(value)), text) for value in values)


def naming(*values):
    """The same, as the `match` of pytest.raises."""
    return "(?s)^" + "".join(f"(?=.*{_alone(str(value))})" for value in values)


def _alone(value):
    before = r"(?<!\w)(?<!\d[.,])" if value[0].isalnum() else ""
    after = r"(?!\w|[.,]\d)" if value[-1].isalnum() else ""
    return before + re.escape(value) + after
