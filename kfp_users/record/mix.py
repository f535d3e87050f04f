"""Turns a recording into the lines of a load. No clock and no I/O."""

from math import ceil
from typing import NamedTuple

from msgspec import Struct

from kfp_users.record.reads import Reads, reads_of
from kfp_users.record.recording import Recording
from kfp_users.record.substitutes import Substitute, substitute_for

# Each of the test's schedules fires twice. KFP's controller doesn't meet intervals under about 10 s.
SLOTS, INTERVAL = 2, 15
# A search, with its bursts, takes about this many times as long as a run.
_SEARCH_RUN_LENGTHS = 30


class ActiveRuns(NamedTuple):
    """At once, on average."""

    site: float
    test: float


class Mix(Struct, kw_only=True):
    """Rates are per second."""

    substitutes: dict[str, Substitute]
    # Both without the burst.
    submitted: float
    scheduled: float
    # Uploads and new experiments, by operation.
    writes: dict[str, float]
    reads: Reads
    active_runs: ActiveRuns | None
    # The time budget that a capacity search needs.
    search_minutes: int

    @property
    def longest_run(self) -> float:
        return max((each.run_seconds for each in self.substitutes.values()), default=0.0)

    @property
    def shortened(self) -> dict[str, Substitute]:
        return {name: each for name, each in self.substitutes.items() if each.cut_seconds >= 1}


def mix_of(recording: Recording, longest: float) -> Mix:
    rate, seconds, uploads = recording.run_rate, recording.window.seconds, recording.uploads
    substitutes = [substitute_for(shape, longest, server_v2=recording.v2) for shape in recording.shapes]
    submitted = rate * (1 - recording.scheduled_share)
    steady = recording.steady_rate / rate
    reads = reads_of(recording.counters, rate, submitted, recording.watched_reads)
    counts = {
        "create_pipeline": uploads and uploads.pipelines,
        "upload_version": uploads and uploads.versions,
        "create_experiment": recording.new_experiments,
    }
    active = ActiveRuns(
        rate * sum(each.shape.share * each.shape.run_seconds for each in substitutes),
        rate * sum(each.shape.share * each.run_seconds for each in substitutes),
    )
    search = _SEARCH_RUN_LENGTHS * max((each.run_seconds for each in substitutes), default=0.0)
    return Mix(
        substitutes={f"shape-{number}": each for number, each in enumerate(substitutes, 1)},
        submitted=steady * submitted,
        scheduled=steady * (rate - submitted),
        writes={operation: count / seconds for operation, count in counts.items() if count},
        reads=reads._replace(rates={name: each for name, each in reads.rates.items() if each * seconds >= 1}),
        active_runs=active if substitutes else None,
        search_minutes=max(20, 10 * ceil(search / 600)),
    )
