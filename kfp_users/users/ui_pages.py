"""The requests that the pages of KFP 2.17's UI make, in their order, and as many at once as a browser sends."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from gevent.pool import Pool

from kfp_users.api.client import Kfp
from kfp_users.api.failures import CallFailed
from kfp_users.api.metadata import MetadataStore
from kfp_users.api.objects import Run
from kfp_users.worker.open_files import BROWSER_CONNECTIONS

NEWEST_FIRST = "created_at desc"
# Loads what a page shows of one run's steps.
LoadSteps = Callable[[str], None]


def runs_page(kfp: Kfp, page_size: int) -> None:
    _run_list(kfp, kfp.list_runs(unarchived=True, page_size=page_size, sort_by=NEWEST_FIRST).items)


def run_page(kfp: Kfp, run_id: str, load_steps: LoadSteps) -> None:
    """RunDetailsRouter, and then RunDetailsV2."""
    run = kfp.get_run(run_id)
    _get_version(kfp, run)
    _together(
        [partial(load_steps, run_id), *([partial(kfp.get_experiment, run.experiment_id)] if run.experiment_id else [])]
    )


def compare_page(
    kfp: Kfp, v1: Kfp | None, store: MetadataStore | None, run_ids: Sequence[str], load_steps: LoadSteps
) -> None:
    """Compare, which asks v1beta1 for the runs' format. Then CompareV2, and the RunList inside it."""
    runs: list[Run] = []
    if v1:
        _together(partial(v1.get_run, run_id) for run_id in run_ids)
    _together(
        [
            *(partial(kfp.get_run, run_id) for run_id in run_ids),
            *(partial(load_steps, run_id) for run_id in run_ids),
            *([store.count_artifact_types] if store else []),
        ]
    )
    _together(partial(lambda run_id: runs.append(kfp.get_run(run_id)), run_id) for run_id in run_ids)
    _run_list(kfp, runs)


def _run_list(kfp: Kfp, runs: Sequence[Run]) -> None:
    """RunList adds the experiments, and the pipeline version of every row."""
    kfp.list_experiments()
    _together(partial(_get_version, kfp, run) for run in runs)


def _get_version(kfp: Kfp, run: Run) -> None:
    try:
        if (version := run.pipeline_version_reference) and version.pipeline_version_id:
            kfp.get_version(version.pipeline_id, version.pipeline_version_id)
    except CallFailed as failure:
        # Other people's runs may outlive their pipelines, and the page still opens.
        if failure.status != 404:
            raise


def _together(requests: Iterable[Callable[[], object]]) -> None:
    def attempt(request: Callable[[], object]) -> CallFailed | None:
        try:
            request()
        except CallFailed as failure:
            return failure
        return None

    if failure := next(filter(None, Pool(BROWSER_CONNECTIONS).map(attempt, requests)), None):
        raise failure
