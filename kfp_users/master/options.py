"""The command line's options, as they were at start."""

from msgspec import Struct

from kfp_users.api.server import Api


class TestOptions(Struct, frozen=True, kw_only=True):
    """A copy, because whoever reaches the web UI can overwrite Locust's own options."""

    # None for the simulator.
    host: str | None
    scenario: str
    results: str | None
    namespaces: list[str]
    insecure: bool
    api: Api | None
    keep: bool
    reuse: str | None
    test_id: str | None
    prometheus: str | None
    metrics_port: int | None
    kubeconfig: str | None
    context: str | None
    no_cluster: bool = False
    allow_database_writes: bool = False
    scale: float = 1.0
    # The KEY=VALUE of each --set.
    overrides: list[str] = []
    users: int | None
    spawn_rate: float | None
    run_time: float | None
    # Empty when none was named.
    classes: list[str]
    headless: bool
    exit_code_on_error: int
