"""What a trend shows, in sentences. Each rests on a comparison of two of its tests, so that noise is not a change."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from kfp_users import text
from kfp_users.compare import comparability, judge, wording
from kfp_users.compare.comparability import Test
from kfp_users.compare.model import Comparison, Verdict
from kfp_users.errors import InputError


class Answer(NamedTuple):
    verdict: Verdict
    sentences: list[str]
    # The baseline and the candidate that the verdict is about.
    pair: tuple[Test, Test] | None = None


def trend_answer(tests: Sequence[Test]) -> Answer:
    """About the latest test that can be trusted, and the earlier ones like it. `tests` are in order of time."""
    usable = [index for index, test in enumerate(tests) if not comparability.flaw(test.result)]
    alike = [index for index in usable if not comparability.differences(tests[index].result, tests[usable[-1]].result)]
    if len(alike) < 2:
        why = f"No other valid test is like test {alike[0] + 1}" if alike else "No test is valid"
        return Answer("inconclusive", [f"{why}, so there is nothing to compare."])

    @cache
    def compared(before: int, after: int) -> Comparison | None:
        try:
            return judge.compare([tests[before]], [tests[after]])
        except InputError:
            return None

    def verdict(before: int, after: int) -> Verdict:
        return found.verdict if (found := compared(before, after)) else "inconclusive"

    def sentence(before: int, after: int) -> str:
        words = wording.headline(found) if (found := compared(before, after)) else "They share no calls or runs."
        return f"Test {after + 1} against test {before + 1}: {words}"

    first, previous, last = alike[0], alike[-2], alike[-1]
    # A slow first test must not hide that the latest got worse.
    base = previous if verdict(first, last) != "slower" and verdict(previous, last) == "slower" else first
    overall, sentences = verdict(base, last), [sentence(base, last)]
    if base == first and (between := alike[1:-1]):
        if overall in ("slower", "faster"):
            at = bisect_left(between, True, key=lambda index: verdict(first, index) == overall)
            sentences.append(_onset(tests, alike[at], alike[at + 1]))
        elif verdict(first, worst := max(between, key=lambda i: _slowdown(tests[first], tests[i]))) == "slower":
            sentences.append(f"One in between was slower. {sentence(first, worst)}")
    if tests[last + 1 :]:
        # Earlier tests don't show that all is well now.
        overall = "slower" if overall == "slower" else "inconclusive"
        sentences.insert(0, f"No test after test {last + 1} is valid.")
    return Answer(overall, sentences, (tests[base], tests[last]))


def _onset(tests: Sequence[Test], before: int, after: int) -> str:
    old, new = (tests[index].result.server.version or text.NOT_AVAILABLE for index in (before, after))
    version = f" Between them, the server's version went from {old} to {new}." if old != new else ""
    return f"The change shows in test {after + 1}, and not yet in test {before + 1}.{version}"


def _slowdown(before: Test, after: Test) -> float:
    """The largest ratio of two medians. It only picks a test to compare, since comparing all would be slow."""
    old, new = (
        {name: each.latency_ms.p50 for name, each in test.result.operations.items() if each.latency_ms}
        | {
            f"run.{name}": each.end_to_end_s.p50
            for name, each in test.result.runs_by_pipeline.items()
            if each.end_to_end_s
        }
        for test in (before, after)
    )
    return max((new[name] / old[name] for name in new if old.get(name)), default=0.0)
