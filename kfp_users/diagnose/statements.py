"""The statements on which a wait spent its time."""

from kfp_users import text
from kfp_users.database.sql_text import table_read
from kfp_users.diagnose.case import Case
from kfp_users.diagnose.missing_index import LEAST_ROWS
from kfp_users.diagnose.symptom import Symptom
from kfp_users.results.database import Statement

_SHARE = 0.3


def database_share(case: Case, symptom: Symptom) -> float:
    """The seconds that a statement, or its locks, must have taken to explain the symptom. 0 if none could."""
    of_calls = symptom.seconds or (case.slow_seconds if symptom.owner == "api-server" else 0.0)
    seconds = symptom.problem.seconds_by_stage.get(case.index, 0.0) if symptom.problem else of_calls
    return _SHARE * seconds * symptom.waited


def slow_in_the_database(case: Case, symptom: Symptom) -> list[Statement]:
    load, least = case.database_load, database_share(case, symptom)
    return [each for each in load.statements if each.seconds >= least] if load and least else []


def statement_line(statement: Statement) -> str:
    read = table_read(statement.text) if statement.text.startswith("SELECT") else None
    calls = f" in {text.plural(statement.calls, 'call')}" if statement.calls else " in all"
    shown = f"SELECT … {read.text}" if read else statement.text
    about = "" if statement.calls else "about "
    return f"One statement took {about}{text.duration(statement.seconds)}{calls}: {text.one_line(shown, 400)}"


def plan_lines(statement: Statement) -> list[str]:
    return [
        f"Its plan reads about {text.plural(step.rows, 'row')} of {step.table}, "
        f"{f'by the index {step.index}' if step.index else 'with no index'}{', and sorts them' if step.sorts else ''}."
        for step in sorted(statement.plan or (), key=lambda step: -step.rows)[:1]
        if step.rows >= LEAST_ROWS
    ]
