"""What the observers have collected so far. They write it, and the result builder reads it."""

from msgspec import Struct

from kfp_users.results.installation import Fault, Installation, MissingAccess
from kfp_users.results.pods import PodRecord
from kfp_users.results.readings import Readings
from kfp_users.results.run_evidence import RunProblem


class Observations(Struct, kw_only=True):
    # A quantity is here from its first sample on.
    readings: dict[str, Readings] = {}
    # By run, for our runs that had any. Empty is not "no pods": we may be watching the wrong cluster.
    pods: dict[str, list[PodRecord]] = {}
    # The active runs that can't progress, so that nothing waits for them.
    stuck_runs: set[str] = set()
    # What the first of them is stuck on, as a phrase.
    why_stuck: str = ""
    # Why each closed run failed or was stuck. It grows with the runs, so it is filled only if someone sets a dict.
    problems_by_run: dict[str, RunProblem] | None = None
    # Whether the cluster has been shown to be the server's. Until then nothing read from it reaches the result.
    cluster_verified: bool = False
    # The namespaces in which our runs were seen to execute.
    run_namespaces: set[str] = set()
    # The nodes on which our runs' pods were seen.
    run_nodes: set[str] = set()
    # The latest reading, with the replicas that exist now.
    installation: Installation | None = None
    # Those seen so far, once the cluster is verified.
    faults: list[Fault] = []
    # By the evidence that is missing.
    missing_access: dict[str, MissingAccess] = {}
