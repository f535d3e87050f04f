"""runs.csv and junit.xml."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kfp_users.results.judge import is_unobserved
from kfp_users.results.model import Result, RunRecord
from kfp_users.results.verdict import describe, stage_name
from kfp_users.text import csv_cell, one_line

RUN_COLUMNS = (
    *("run_id", "name", "operation", "pipeline", "namespace", "stage", "warmup", "due_at", "outcome", "state"),
    *("recovered", "submit_s", "wait_s", "execution_s", "lag_s", "end_to_end_s", "peak_pods", "simulated"),
)
_LONGEST_MESSAGE = 8000


def csv_text(rows: Iterable[Iterable[object]], separator: str = ",") -> str:
    """None is an empty cell, and text is never a formula."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(
        [csv_cell(v) if isinstance(v, str) else "true" if v is True else "false" if v is False else v for v in row]
        for row in rows
    )
    return text.getvalue()


def run_row(record: RunRecord, started_at: float, simulated: bool) -> list[object]:
    due_at = datetime.fromtimestamp(started_at + record.start, UTC).isoformat(timespec="milliseconds")
    derived = {"due_at": due_at, "simulated": simulated}
    return [derived[column] if column in derived else getattr(record, column) for column in RUN_COLUMNS]


def junit_xml(result: Result) -> bytes:
    """One case for the test as a whole, and one for each expectation and check."""
    title = one_line(f"kfp-load {result.scenario.name}{' (simulated)' if result.simulated else ''}")
    suite = Element("testsuite", name=title, time=f"{result.duration_s:.3f}")
    properties = SubElement(suite, "properties")
    about = {"test_id": result.test_id, "verdict": result.verdict, "simulated": str(result.simulated).lower()}
    for name, value in about.items():
        SubElement(properties, "property", name=name, value=one_line(value))

    def case(group: str, name: str, problem: str | None, message: str, details: Sequence[str] = ()) -> None:
        element = SubElement(suite, "testcase", classname=f"kfp-load.{group}", name=one_line(name))
        body = "\n".join(one_line(line, _LONGEST_MESSAGE) for line in details)
        if problem:
            SubElement(element, problem, message=one_line(message, _LONGEST_MESSAGE)).text = body or None
        elif message:
            SubElement(element, "system-out").text = body or one_line(message)

    problems = {"passed": None, "failed": "failure", "invalid": "error", "not available": "skipped"}
    explanation = _explanation(result)
    # Some CI systems show only a case's message, and others only its text.
    lines = [*explanation, *result.reasons]
    case("verdict", "verdict", problems[result.verdict], " ".join(lines), lines if explanation else ())
    for judgement in result.expectations:
        stage = "" if judgement.stage is None else f" ({stage_name(result, judgement.stage)})"
        name = f"{judgement.subject}: {judgement.text}{stage}"
        note = f" ({judgement.note})" if judgement.note else ""
        problem = None if judgement.passed else "skipped" if is_unobserved(judgement) else "failure"
        # A search finds its answer by trials that fail.
        if problem == "failure" and result.verdict == "passed":
            problem = None
        case("expectations", name, problem, describe(judgement, result) + note)
    for check in result.checks:
        case("checks", check.description, problems[check.status], check.detail)
    for attribute, path in (("tests", ""), ("failures", "/failure"), ("errors", "/error"), ("skipped", "/skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase{path}"))))
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml


def _explanation(result: Result) -> list[str]:
    lines = []
    for cause in result.causes:
        lines += [f"{cause.summary} [{cause.component}, {cause.kind}]", *cause.evidence, f"Next: {cause.advice}"]
        lines += [*cause.fix.commands, "To undo it:", *cause.fix.undo] if cause.fix else cause.look
    return lines or result.unexplained
