"""A scenario whose files are somewhere else."""

from collections.abc import Callable

from msgspec.structs import replace

from kfp_users.scenario.model import Pipeline, Scenario
from kfp_users.scenario.operations import BUILT_IN_PIPELINES
from kfp_users.scenario.paths import split_function


def relocated(scenario: Scenario, move: Callable[[str], str]) -> Scenario:
    """The scenario with every file path mapped: its own, `users_from`, and pipelines' sources and interpreters.

    `move` gets plain paths; a source keeps its `:function`.
    """

    def moved(pipeline: Pipeline) -> Pipeline:
        if pipeline.source in BUILT_IN_PIPELINES:
            return pipeline
        file, function = split_function(pipeline.source)
        source = move(file) + function
        if source in BUILT_IN_PIPELINES:
            source = f"./{source}"
        return replace(pipeline, source=source, python=pipeline.python and move(pipeline.python))

    return replace(
        scenario,
        path=scenario.path and move(scenario.path),
        users_from=[move(path) for path in scenario.users_from],
        pipelines={name: moved(pipeline) for name, pipeline in scenario.pipelines.items()},
    )
