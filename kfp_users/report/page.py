"""Turns a template into one HTML file that needs no network."""

import re
from base64 import b64encode
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from kfp_users import text
from kfp_users.errors import InputError
from kfp_users.questions.capacity.figure import found_capacity
from kfp_users.report import cost, explanation, words
from kfp_users.results.judge import is_unobserved
from kfp_users.results.verdict import stage_name

TEMPLATES = Path(__file__).with_name("templates")
# Backticks around whole words only, so that a stray one in a server's message doesn't pair with one of ours.
_CODE = re.compile(r"(?<![^\s(])`([^`\s](?:[^`]*[^`\s])?)`(?![^\s.,;:)])")


def render(template: str, **context: Any) -> bytes:
    """A page with charts."""
    return render_with([_plotly(), script_text("charts.js")], template, **context)


def script_text(name: str) -> str:
    return (TEMPLATES / name).read_text("utf-8")


def render_part(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(**context)


def render_with(scripts: list[str], template: str, **context: Any) -> bytes:
    # The page's policy lets only these scripts run, whatever a server's text may contain.
    hashes = " ".join(f"'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'" for script in scripts)
    page = _environment().get_template(template)
    return page.render(scripts=[Markup(script) for script in scripts], hashes=Markup(hashes), **context).encode()


def moment(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%d %H:%M UTC")


def _plotly() -> str:
    # Found without importing the package, which is slow.
    spec = find_spec("plotly")
    path = Path(spec.origin).parent / "package_data" / "plotly.min.js" if spec and spec.origin else None
    if path is None or not path.is_file():
        raise InputError("The plotly package's plotly.min.js is missing, so no page can be drawn. Reinstall plotly.")
    return path.read_text("utf-8")


def _shown(value: object) -> object:
    """Every value that a template prints passes through here before it is escaped."""
    if value is None:
        return text.NOT_AVAILABLE
    return text.one_line(value, 2000) if isinstance(value, str) and not isinstance(value, Markup) else value


def _prose(sentence: str) -> Markup:
    """Text in backticks is shown as code. All of it is escaped."""
    parts = _CODE.split(text.one_line(sentence, 2000))
    return Markup().join(Markup("<code>%s</code>") % part if index % 2 else part for index, part in enumerate(parts))


def _lines(log: list[str]) -> Markup:
    """Escaped, with each line's indentation."""
    return Markup("\n").join(" " * (len(line) - len(line.lstrip(" "))) + text.one_line(line, 2000) for line in log)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(cost_words=cost, stage_name=stage_name)
    environment.tests["unobserved"] = is_unobserved
    environment.filters.update(
        number=text.number,
        duration=text.duration,
        rate=text.rate,
        finding_shown=explanation.finding_shown,
        labels=explanation.labels,
        commands=explanation.commands,
        location=explanation.location,
        part_time=words.part_time,
        unread=words.unread,
        whole=lambda command: escape(text.one_line(command, explanation.LONGEST_ADVICE)),
        lines=_lines,
        found_capacity=found_capacity,
        score=words.score,
        ending=words.ending,
        error_class=words.error_class,
        outcome=words.outcome,
        why_dropped=words.why_dropped,
        prose=_prose,
        percent=text.percent,
        size=text.size,
        plural=text.plural,
        moment=moment,
        count_of=lambda count: text.NOT_AVAILABLE if count is None else f"{count:,}",
    )
    return environment
