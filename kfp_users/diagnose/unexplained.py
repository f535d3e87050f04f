"""What to say when something went wrong and no rule knows why."""

from kfp_users import text
from kfp_users.diagnose.case import Case
from kfp_users.diagnose.database_load import statement_line
from kfp_users.diagnose.evidence import quoted
from kfp_users.diagnose.run_time import growth
from kfp_users.results.run_evidence import PART_NAMES


def what_would_tell(case: Case) -> list[str]:
    """What is known, and the access that would settle it. Nothing when the reasons for the verdict say it all."""
    stage, result = case.stage, case.result
    # A result from before the cluster was observed can't tell what was ruled out, or which access was missing.
    looked = result.installation or result.missing_access or result.simulated
    if not looked or not (case.slow or case.errors or stage.runs.failed or stage.runs.lost):
        return []
    lines = quoted(case, case.broken(), case.errors)
    if case.slow_runs and (grown := growth(case)) and any(grown.values()):
        part = max(grown, key=grown.__getitem__)
        lines.append(f"Runs lost the most time here: {PART_NAMES.get(part, part)} ({text.duration(grown[part])}).")
    if result.simulated:
        return [*lines, "The simulator has no cluster or database to look at."]
    for missing in sorted(result.missing_access, key=lambda each: each.evidence == "database"):
        if missing.evidence == "database" and not (case.slow_lines or case.errors):
            continue
        lines.append(f"More evidence may tell. {missing.why.rstrip('.')}. To add it: {missing.fix}")
    if case.slow_lines and result.database and (load := result.database.during(case.index)) and load.statements:
        lines.append(f"The database explains little of it. {statement_line(load.statements[0])}")
    return lines or ["Nothing that was observed explains it. The report's timeline shows each component."]
