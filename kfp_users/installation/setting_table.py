"""The settings that limit KFP, one to a row. The defaults are those of KFP 1.8 to 2.17 and of Argo 3 and 4."""

from typing import NamedTuple

from kfp_users.results.installation import UNLIMITED, Role

Version = tuple[int, ...]

# What a new value must look like. Argo, for one, doesn't start with a fraction where it expects a whole number.
WHOLE = r"\d{1,12}"
NUMBER = rf"{WHOLE}(\.\d{{1,9}})?"
DURATION = rf"({NUMBER}(ns|us|ms|s|m|h)){{1,3}}"
QUANTITY = rf"{NUMBER}([mkMGT]|[KMGT]i)?"
TRUTH = "true|false"
NAME = r"[A-Za-z][A-Za-z0-9_]{0,63}"


class Row(NamedTuple):
    """A flag beats a variable, and that beats a file."""

    # None where something that we can't read may set it. It is then recorded only if it is found.
    default: str | None
    pattern: str = WHOLE
    flag: str = ""
    variable: str = ""
    # In the API server's config.json, or in Argo's ConfigMap.
    path: tuple[str, ...] = ()
    # From this version on, the program reads `variable`, or the image's command passes it on as `flag`.
    variable_since: Version = ()
    # The program's own default, where `default` is the image's.
    bare_default: str | None = None
    # From this version on, Argo takes up a change to its ConfigMap while it runs.
    reloaded_since: Version = (4, 0, 0)
    note: str = ""


def _argo_flag(name: str, default: str, pattern: str = WHOLE) -> dict[str, Row]:
    variable = "ARGO_" + name.lstrip("-").upper().replace("-", "_")
    return {name: Row(default, pattern, flag=name, variable=variable)}


def _if_set(pattern: str, *variables: str) -> dict[str, Row]:
    return {name: Row(None, pattern, variable=name) for name in variables}


SETTINGS: dict[Role, dict[str, Row]] = {
    "api-server": {
        "CLIENTQPS": Row("5", NUMBER, variable="CLIENTQPS", path=("ClientQPS",)),
        "CLIENTBURST": Row("10", variable="CLIENTBURST", path=("ClientBurst",)),
        "GOMEMLIMIT": Row(UNLIMITED, rf"{WHOLE}(([KMGT]i)?B)?", variable="GOMEMLIMIT"),
        "GroupConcatMaxLen": Row(
            "4194304",
            variable="DBCONFIG_MYSQLCONFIG_GROUPCONCATMAXLEN",
            path=("DBConfig", "MySQLConfig", "GroupConcatMaxLen"),
            variable_since=(2, 0, 2),
            bare_default="1024",
        ),
        "ConMaxLifeTime": Row(
            "120s", DURATION, variable="DBCONFIG_CONMAXLIFETIME", path=("DBConfig", "ConMaxLifeTime")
        ),
        **_if_set(DURATION, "RUNS_RETENTION_TIME", "ARCHIVED_RUNS_RETENTION_TIME"),
        **_if_set(NAME, "DB_DRIVER_NAME", "DBCONFIG_MYSQLCONFIG_DBNAME"),
    },
    "persistence-agent": {
        "NUM_WORKERS": Row("2", flag="--numWorker", variable="NUM_WORKERS"),
        "--clientQPS": Row("5", NUMBER, flag="--clientQPS"),
        "--clientBurst": Row("10", flag="--clientBurst"),
        "TTL_SECONDS_AFTER_WORKFLOW_FINISH": Row(
            "86400",
            flag="--ttlSecondsAfterWorkflowFinish",
            variable="TTL_SECONDS_AFTER_WORKFLOW_FINISH",
            bare_default="604800",
        ),
    },
    "schedule-controller": {
        "CLIENT_QPS": Row("5", NUMBER, flag="--clientQPS", variable="CLIENT_QPS", variable_since=(2, 16)),
        "CLIENT_BURST": Row("10", flag="--clientBurst", variable="CLIENT_BURST", variable_since=(2, 16)),
    },
    "workflow-controller": {
        "parallelism": Row(UNLIMITED, path=("parallelism",)),
        "namespaceParallelism": Row(UNLIMITED, path=("namespaceParallelism",), reloaded_since=(4, 0, 8)),
        "resourceRateLimit": Row(UNLIMITED, NUMBER, path=("resourceRateLimit", "limit")),
        "resourceRateLimit.burst": Row(UNLIMITED, path=("resourceRateLimit", "burst")),
        "workflowDefaults.parallelism": Row(UNLIMITED, path=("workflowDefaults", "spec", "parallelism")),
        "workflowDefaults.activeDeadlineSeconds": Row(
            UNLIMITED, path=("workflowDefaults", "spec", "activeDeadlineSeconds")
        ),
        "archiveLogs": Row(
            "false",
            TRUTH,
            path=("artifactRepository", "archiveLogs"),
            note="A namespace that has a ConfigMap artifact-repositories takes archiveLogs from there.",
        ),
        **_argo_flag("--qps", "20", NUMBER),
        **_argo_flag("--burst", "30"),
        **_argo_flag("--workflow-workers", "32"),
        **_argo_flag("--pod-cleanup-workers", "4"),
        "DEFAULT_REQUEUE_TIME": Row("10s", DURATION, variable="DEFAULT_REQUEUE_TIME"),
    },
    "database": {
        "--max-connections": Row(None, flag="--max-connections"),
        "--innodb-buffer-pool-size": Row(None, rf"{WHOLE}[KMG]?", flag="--innodb-buffer-pool-size"),
    },
}
