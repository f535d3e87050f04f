"""Counts the pipelines and versions that were uploaded in a window."""

from collections.abc import Callable, Collection, Sequence
from statistics import median_low

from kfp_users import text
from kfp_users.api.failures import CallFailed
from kfp_users.api.names import maker_of
from kfp_users.api.objects import unix_time
from kfp_users.api.paging import every
from kfp_users.record.lists import Lists
from kfp_users.record.recording import Recording, Uploads

# Versions can be listed only for one pipeline at a time.
_MOST_PIPELINES = 500


def count_uploads(
    recording: Recording, lists: Callable[[str], Lists], namespaces: Sequence[str], in_use: Collection[str]
) -> None:
    """Fills in the recording as it goes, since it may be broken off. `in_use` has the pipelines that the window ran."""
    window = recording.window
    created: dict[str, float] = {}
    # Pipelines without a namespace are shared.
    for namespace in dict.fromkeys([*namespaces, ""]):
        try:
            for pipeline in every(lists(namespace).list_pipelines):
                if not maker_of(pipeline.name):
                    created[pipeline.id] = unix_time(pipeline.created_at) or 0.0
        except CallFailed as failure:
            if namespace in namespaces or failure.status not in (400, 403):
                raise
    recording.stored_pipelines = len(created)
    uploads = recording.uploads = Uploads(pipelines=sum(map(window.holds, created.values())))

    existing = [pipeline_id for pipeline_id, moment in created.items() if moment < window.end]
    existing.sort(key=lambda pipeline_id: (pipeline_id in in_use, created[pipeline_id]), reverse=True)
    sizes, asked, versions = [], 0, 0
    try:
        for pipeline_id in existing[:_MOST_PIPELINES]:
            try:
                count, size = lists("").versions(pipeline_id, window)
            except CallFailed as failure:
                if failure.status != 404:
                    raise
                count, size = 0, None
            asked += 1
            versions += max(0, count - window.holds(created[pipeline_id]))
            sizes += [size] * count if size else []
    finally:
        uploads.versions = versions if asked or not existing else None
        uploads.spec_size = median_low(sizes) if sizes else None
        if asked < len(existing):
            recording.gaps.append(
                f"New versions were counted in {asked:,} of {text.plural(len(existing), 'pipeline')}."
            )
