"""Checks `kfp-load record` against the truth, on a test server: python -m tests.record.round_trip URL

It starts runs of three known pipelines under names that aren't kfp-load's, records them, and runs the recording. It
prints the truth beside what was found, exits 1 if they differ too much, and removes what it created. That takes about
ten minutes, in which nobody else may start runs. Single-user v2 only.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

from kfp_users.api.client import Launch
from kfp_users.api.objects import VersionRef
from kfp_users.api.paging import every
from kfp_users.api.session import Session
from kfp_users.api.transport import Target
from kfp_users.pipelines.loader import load_package
from kfp_users.record.runs import read_run
from kfp_users.scenario.loader import load_scenario
from kfp_users.scenario.model import Pipeline

# A step's time is known to within a few seconds, so shorter ones could not show 20%.
SHAPES = {
    "chain": {"length": 2, "seconds": 30},
    "fanout": {"width": 3, "seconds": 35},
    "sleep": {"seconds": 45},
}
RATE, SHAPE, RUN = 0.1, 0.2, 0.25
# For the last runs to end.
WAIT = 180
WRITES = ("start_run", "create_pipeline", "upload_version", "create_experiment")


def leave_history(kfp, undo, count, gap):
    """Gives the experiment, once its runs have succeeded."""
    prefix = f"round-trip-{int(time.time())}"
    experiment, launches = kfp.create_experiment(prefix).id, []
    undo.callback(kfp.delete_experiment, experiment)
    for source, params in SHAPES.items():
        package = load_package(source, Pipeline(source=source, params=params), will_run=True)
        pipeline = kfp.upload_pipeline(f"{prefix}-{source}", package).id
        undo.callback(kfp.delete_pipeline, pipeline)
        (version,) = kfp.list_versions(pipeline).items
        undo.callback(kfp.delete_version, pipeline, version.id)
        launches.append(Launch(version=VersionRef(pipeline, version.id)).with_parameters(package.parameters))
    print(f"Starting {count} runs in the experiment {prefix}, {gap:g} s apart.", flush=True)
    began = time.monotonic()
    for number in range(count):
        time.sleep(max(0.0, began + number * gap - time.monotonic()))
        run = kfp.create_run(f"{prefix}-{number}", experiment, launches[number % len(launches)])
        undo.callback(kfp.delete_run, run.id)
    deadline = time.monotonic() + WAIT
    while True:
        runs = list(every(kfp.list_runs, experiment_id=experiment))
        if all(run.succeeded for run in runs):
            return experiment
        if all(run.ended for run in runs) or time.monotonic() > deadline:
            sys.exit(f"Not all runs succeeded: {dict(Counter(run.state for run in runs))}. Try a longer --gap.")
        time.sleep(3)


def runs_by_steps(kfp, experiments):
    found = defaultdict(list)
    for experiment in experiments:
        for listed in every(kfp.list_runs, experiment_id=experiment):
            run = read_run(kfp.get_run_json(listed.id), "")
            if listed.succeeded and run.steps:
                found[run.steps.count].append(run)
    return found


def comparisons(scenario, gap, originals, substitutes):
    """A label, the truth, what was found or None, and the tolerance."""
    (line,) = (each for each in scenario.load if each.name == "start_run")
    yield "runs a minute", 60 / gap, 60 * line.rate.per_second, RATE
    for source, params in SHAPES.items():
        alike = [name for name in line.pipeline if scenario.pipelines[name].source == source]
        share = sum(line.pipeline[name] for name in alike) / sum(line.pipeline.values())
        yield f"{source}: runs a minute", 60 / gap / len(SHAPES), 60 * line.rate.per_second * share, RATE
        for name, value in params.items():
            found = [float(scenario.pipelines[each].params.get(name, 0)) for each in alike]
            yield f"{source}: {name}", value, max(found, key=lambda each: abs(each - value), default=None), SHAPE
    for steps, runs in sorted(originals.items()):
        for name, figure in (("pods", lambda run: run.steps.pods), ("run time", lambda run: run.seconds)):
            again = fmean(map(figure, substitutes[steps])) if substitutes[steps] else None
            yield f"{steps}-step runs: {name}", fmean(map(figure, runs)), again, RUN


def print_table(rows):
    """Gives the number of figures that missed."""
    missed = 0
    print(f"\n{'':<24}{'truth':>8}{'found':>8}")
    for label, truth, found, tolerance in rows:
        close = found is not None and abs(found / truth - 1) <= tolerance
        missed += not close
        shown = "none" if found is None else f"{found:.1f}"
        print(f"{label:<24}{truth:>8.1f}{shown:>8}  {'within' if close else 'NOT within'} {tolerance:.0%}", flush=True)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--rounds", type=int, default=4, help="runs of each pipeline")
    parser.add_argument("--gap", type=float, default=15, help="seconds between runs")
    parser.add_argument("--keep", metavar="FOLDER", help="leave the history on the server, and the files in FOLDER")
    options = parser.parse_args()
    kfp = Session.open(Target(url=options.url), (), 60, Counter()).kfp("round trip", "")
    test_id, count, began = time.strftime("%y%m%d-%H%M-trip"), options.rounds * len(SHAPES), time.monotonic()

    with ExitStack() as undo:
        folder = Path(options.keep or undo.enter_context(tempfile.TemporaryDirectory())).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        site = str(folder / "site.yaml")

        def kfp_load(*words):
            return subprocess.call([sys.executable, "-m", "kfp_users", *words, "-H", options.url])

        originals = runs_by_steps(kfp, [leave_history(kfp, ExitStack() if options.keep else undo, count, options.gap)])
        # Longer than the history, whose length `record` has to find itself.
        window = max(60, (count + 1) * options.gap)
        since = max(window, time.monotonic() - began) + options.gap
        if kfp_load("record", "--since", f"{since:.0f}s", "--window", f"{window:.0f}s", "-o", site, "--force"):
            sys.exit("The history was not recorded.")
        scenario = load_scenario(site)
        # The history had no reads. Those in the file are whatever else the server has counted since it started.
        changes = [f"load.{each.name}=null" for each in scenario.load if each.name not in WRITES]
        changes = [f"--set={each}" for each in (*changes, "expect={run: unfinished == 0}", f"drain={WAIT}s")]
        undo.callback(kfp_load, "cleanup", "--test-id", test_id)
        kfp_load("run", site, *changes, "--keep", "--test-id", test_id, "--results", str(folder / "results"))
        substitutes = runs_by_steps(kfp, [each.id for each in every(kfp.list_experiments) if test_id in each.name])
        missed = print_table(comparisons(scenario, options.gap, originals, substitutes))
    print(f"{missed} figures missed. It took {time.monotonic() - began:.0f} s.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
