"""Makes every run of the window count in the mix, also one that has not ended or shows no steps. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from kfp_users.record.period import DAY
from kfp_users.record.runs import Basis, SiteRun, Steps
from kfp_users.record.shapes import Sample

# A run that has lasted this much longer than any ended one of its pipeline is not like them.
_LONGER, _REPORTING_LAG = 1.5, 60


def is_stuck(run: SiteRun, now: int) -> bool:
    """KFP keeps runs whose Workflow is gone as active for ever."""
    return run.seconds is None and now - run.created > 7 * DAY


def samples_of(runs: Sequence[SiteRun], fetched: Sequence[SiteRun], now: int, *, v2: bool) -> list[Sample]:
    """`fetched` is a sample of the ended runs whose steps a list doesn't show."""
    ended = [run for run in runs if run.seconds is not None]
    fetched_ids = {run.id for run in fetched}
    listed = [run for run in ended if run.steps and run.id not in fetched_ids]
    unlisted = fetched or [run for run in ended if not run.steps]
    weighted = [(run, 1.0) for run in listed] + [(run, (len(ended) - len(listed)) / len(unlisted)) for run in unlisted]
    samples = [Sample(run, run.steps or _one_step(run.seconds or 0, "unknown", v2), each) for run, each in weighted]

    longest: dict[str, float] = {}
    weights: defaultdict[str, float] = defaultdict(float)
    for sample in samples:
        longest[sample.run.pipeline] = max(longest.get(sample.run.pipeline, 0.0), sample.run_seconds)
        weights[sample.run.pipeline] += sample.weight
    alike: Counter[str] = Counter()
    unfinished = []
    for run in runs:
        if run.seconds is None and not is_stuck(run, now):
            so_far = max(0.0, now - run.created - run.queued)
            if run.pipeline in longest and so_far <= _LONGER * longest[run.pipeline] + _REPORTING_LAG:
                alike[run.pipeline] += 1
            else:
                unfinished.append(Sample(run, _one_step(so_far, "unfinished", v2), 1.0))
    # Long runs are the likeliest to be active still, so leaving those out would shorten the mix.
    return [
        each._replace(weight=each.weight * (1 + alike[each.run.pipeline] / weights[each.run.pipeline]))
        for each in samples
    ] + unfinished


def _one_step(seconds: float, basis: Basis, v2: bool) -> Steps:
    return Steps(count=1, width=1, depth=1, looped=0, parallel=False, seconds=seconds, pods=None, v2=v2, basis=basis)
