"""What a test's cleanup does to its verdict: no test passes while its objects may be left on the server."""

from msgspec import structs

from kfp_users.results.model import Result, Verdict
from kfp_users.text import one_line


def with_cleanup(result: Result, *, cut_off: bool) -> Result:
    """`cut_off` says that a stop, the login or the way to the server ended the cleanup, so KFP is not to blame."""
    cleanup = result.cleanup
    verdict: Verdict
    if cleanup.status == "incomplete":
        verdict = "invalid" if cut_off else "failed"
        reason = f"Cleanup is incomplete: {one_line(cleanup.problems[0], 600)}."
    elif cleanup.status == "pending" and result.verdict == "passed" and result.scenario.cleanup == "always":
        verdict, reason = "invalid", "The cleanup had not ended when this was saved."
    else:
        return result
    verdict = verdict if result.verdict == "passed" else result.verdict
    return structs.replace(result, verdict=verdict, reasons=[*result.reasons, reason])
