"""Holds the diagnosis to results from the whole KFP of docs/measurements.md, each with one planted fault or none.

The results lack their causes, their timeline and most figures of memory. A name that ends in -blind had --no-cluster.
"""

from pathlib import Path

import msgspec
import pytest

from kfp_users.diagnose import causes, hints
from kfp_users.diagnose.causes import add_causes
from kfp_users.results.database import Statement
from kfp_users.results.fix import Change
from kfp_users.results.installation import Fault, Inspection, Quota, Setting
from kfp_users.results.model import Judgement, Series
from kfp_users.results.signs import Block, Message
from kfp_users.results.signs import Path as Way
from kfp_users.results.store import load_result

RECORDED = Path(__file__).with_name("recorded")
NAMES = sorted(path.stem for path in RECORDED.glob("*.json"))

# The first cause's component, and words of its summary, evidence or advice.
PLANTED = {
    "account": ("admission", "trainer"),
    "agent": ("persistence-agent", "ScaledToZero"),
    "archive-locks": ("database", "archiving an experiment blocked creating a run", "Lock wait timeout"),
    "clientqps": ("api-server", "CLIENTQPS (now 1)"),
    "connections": ("database", "ran out of connections", "max_connections (now 151)"),
    "controller": ("workflow-controller", "is down"),
    "controller-qps": ("workflow-controller", "fell behind", "--qps (now 3)"),
    "cpulimit": ("api-server", "CPU limit of 50m", "throttled"),
    "cpulimit-connections": ("api-server", "CPU limit of 50m", "Too many connections"),
    "database-cpu": ("database", "CPU limit of 30m", "Too many connections"),
    "database-down": ("database", "is down"),
    "deadline": ("workflow-controller", "activeDeadlineSeconds"),
    "dns": ("metadata-store", "root driver", "DNS"),
    "exit3": ("step", "exit code 3", "no such column: label"),
    "generator": ("generator", "could not keep up"),
    "gomemlimit": ("api-server", "GOMEMLIMIT (now 21 MB)"),
    "group-concat": ("database", "GroupConcatMaxLen", "200 metrics"),
    "image": ("image", "localhost/absent:1"),
    "instance-id": ("workflow-controller", "instanceID"),
    "limit-parallelism": ("workflow-controller", "parallelism (now 2)"),
    "limit-qps": ("api-server", "CLIENTQPS (now 1)"),
    "limit-quota": ("quota", "pods (now 5)"),
    "login": ("gateway", "login", "/dex/auth"),
    "metadata": ("metadata-store", "root driver"),
    "metadata-cpu": ("metadata-store", "CPU limit of 10m"),
    "missing-index": ("database", "no index on CreatedAtInSec", "CREATE INDEX", "ended the test at 6.04 GB"),
    "mutex": ("workflow-controller", "mutex", "warehouse"),
    "node": ("node", "ran out of CPU", "API server then stopped answering"),
    "node-at-the-limit": ("node", "ran out of CPU"),
    "non-root": ("admission", "running as root", "`image`"),
    "oom": ("step", "too much memory", "2 of 2 runs", "now 100Mi"),
    "overload": ("api-server",),
    "own-limit": ("generator", "limits.active_runs (now 1)"),
    "parallelism": ("workflow-controller", "parallelism (now 1)"),
    "pod-addresses": ("node", "could not set up the network", "no IP addresses available"),
    "profile-quota-and-slow-call": ("quota", "pods (now 1)"),
    "pod-limit": ("workflow-controller", "workflowDefaults.parallelism=2"),
    "quota": ("quota", "team (pods=4)", "exceeded quota"),
    "rate-limit": ("gateway", "rate limit", "429"),
    "readonly": ("database", "read-only"),
    "renamed-column": ("api-server", "schema", "Unknown column"),
    "requeue": ("workflow-controller", "DEFAULT_REQUEUE_TIME (now 10s, the default)"),
    "schedulername": ("scheduler", "No scheduler looked"),
    "secret": ("step", "warehouse-login"),
    "slow-pull": ("image", "images to be pulled"),
    "slow-step": ("step", "own code"),
    "store-tls": ("object-store", "failed to upload"),
    "unschedulable": ("scheduler", "didn't match Pod's node affinity/selector"),
}
# These have the components' own logs and events too.
WITH_SIGNS = {
    "steps-cpulimit": ("api-server", "CPU limit of 250m", "run_step"),
    "steps-metadata-cpu": ("metadata-store", "CPU limit of 150m", "run_step"),
    "node-firewall": ("node", "no route", "firewall"),
    "own-dns": ("dns", "dnsPolicy: Default"),
    "dropped-packets": ("database", "no answer", "firewall"),
    "schedule-role": ("scheduled-workflow-controller", "update scheduledworkflows"),
    "executor-user": ("workflow-controller", "runAsNonRoot", "`executor`"),
    "no-runtime": ("node", "container runtime", "nvidia"),
    "signal": ("step", "signal: illegal instruction"),
    "evicted-server": ("api-server", "down for a while"),
    "server-role": ("api-server", "ml-pipeline get workflows"),
    "database-option": ("database", "unknown variable", "last lines"),
    "old-store": ("metadata-store", "Unimplemented", "version"),
    "short-drain": ("generator", "only 12 s", "`drain`"),
    "slow-gateway": ("gateway", "was slow", "By its own count"),
    "lossy-gateway": ("gateway", "504", "failed 0 of them"),
    "network-policy": ("metadata-store", "NetworkPolicy"),
    "driver-flag": ("api-server", "flag provided but not defined", "version"),
    "large-metadata": ("metadata-store", "larger than max"),
    "step-proxy": ("step", "NO_PROXY"),
    "tiny-limit": ("admission", "LimitRange"),
    "read-only-root": ("admission", "security context", "require-ro-rootfs"),
    "own-account": ("scheduled-workflow-controller", "serviceaccount"),
    "missing-input": ("step", "key does not exist"),
    "no-network": ("node", "cni plugin not initialized"),
    "slow-etcd": ("control-plane", "was slow", "etcd"),
    "stale-token": ("api-server", "Unauthorized", "Restart it"),
    "agent-role": ("persistence-agent", "cannot list resource", "workflows"),
    "distant-database": ("database", "between the API server and the database"),
    "dns-zone": ("dns", "did not resolve"),
    "no-route": ("control-plane", "can't be reached", "firewall"),
    "slow-sandbox": ("node", "network plugin"),
    "stale-service": ("node", "kube-proxy"),
    "no-volumes": ("object-store", "assign volume"),
    "orphans": ("api-server", "Cannot find reported workflow"),
    "mesh-policy": ("gateway", "AuthorizationPolicy"),
    "no-repository": ("workflow-controller", "Argo's ConfigMap", "artifactRepository"),
    "sidecar": ("admission", "istio-proxy"),
    "wrong-host": ("metadata-store", "is down", "MYSQL_HOST"),
    "schedules": ("scheduled-workflow-controller", "is down"),
    "store-key": ("object-store", "signature", "Secret"),
    "table-lock": ("database", "LOCK TABLES run_details"),
    "warehouse": ("step", "warehouse.corp"),
    "webhook": ("admission", "cache-server.kubeflow.svc", "failurePolicy Ignore"),
}


def recorded(name):
    return load_result(RECORDED / f"{name}.json")


def assert_first_cause(result, component, *words):
    add_causes(result)
    cause = result.causes[0]
    said = " ".join([cause.summary, *cause.evidence, cause.advice])
    assert (cause.component, [word for word in words if word not in said]) == (component, []), said


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("healthy") and "-blind" not in name])
def test_the_planted_fault_is_the_first_cause(name):
    assert_first_cause(recorded(name), *(PLANTED | WITH_SIGNS)[name])


@pytest.mark.parametrize("path", sorted(RECORDED.glob("inspected/*.json")), ids=lambda path: path.stem)
def test_inspect_names_the_planted_fault_and_no_other(path):
    found, _ = causes.causes_now(msgspec.json.decode(path.read_bytes(), type=Inspection))
    expected = {name: [each[0]] for name, each in WITH_SIGNS.items()} | {"dns-frozen": ["dns"], "healthy": []}
    assert [cause.component for cause in found] == expected[path.stem]


def test_a_fix_has_its_change_its_commands_and_their_undo():
    add_causes(result := recorded("schedules"))
    fix = result.causes[0].fix
    assert fix.changes == [Change(setting="scheduled-workflow-controller/replicas", before=0, to=1)]
    assert fix.commands[0].endswith("--replicas=1") and fix.undo[0].endswith("--replicas=0")


def test_a_result_that_does_not_say_where_a_setting_is_gets_no_command():
    add_causes(result := recorded("parallelism"))
    assert result.causes[0].fix is None and "parallelism to 10" in result.causes[0].advice


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("-blind")])
def test_without_the_cluster_the_cause_is_right_or_the_missing_access_is_named(name):
    add_causes(result := recorded(name))
    assert {cause.component for cause in result.causes} <= {PLANTED[name.removesuffix("-blind")][0]}
    assert result.causes or "Leave out --no-cluster" in result.unexplained[-1]


def test_without_any_hint_or_specialist_nearly_all_get_their_component(monkeypatch):
    monkeypatch.setattr(hints, "HINTS", [])
    monkeypatch.setattr(causes, "SPECIALISTS", {})
    first = {}
    for name in PLANTED.keys() & NAMES:
        add_causes(result := recorded(name))
        first[name] = result.causes[0].component if result.causes else None
    missed = {name: component for name, component in first.items() if component != PLANTED[name][0]}
    assert len(first) >= 45 and len(missed) <= 5, missed


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("healthy")])
def test_a_healthy_test_has_no_cause(name):
    add_causes(result := recorded(name))
    assert (result.verdict, result.causes, result.unexplained) == ("passed", [], [])


def test_a_trial_with_a_faint_cause_takes_the_clear_one_of_its_repeat():
    result = recorded("node-at-the-limit")
    assert [each.component for each in causes.causes_in(result, 2)] == ["node"]
    add_causes(result)
    assert [each.component for each in result.causes] == ["node"]
    result.stages[4].scale *= 1.1
    assert [each.component for each in causes.causes_in(result, 2)] == ["database"]


def test_a_busy_node_is_no_second_cause_of_runs_that_are_stuck_for_another():
    add_causes(result := recorded("image"))
    assert [cause.component for cause in result.causes] == ["image"]


@pytest.mark.parametrize("name", ["cpulimit-connections", "database-cpu"])
def test_more_connections_are_not_advised_when_a_lack_of_cpu_used_them_up(name):
    add_causes(result := recorded(name))
    assert [cause.advice.partition(" (")[0] for cause in result.causes] == ["Raise its CPU limit"]


# The variants below were not planted. Each changes what a recorded result saw to what such a fault shows.


def calls_failed(error_class, message):
    result = recorded("readonly-blind")
    result.run_problems, (error,) = [], result.errors
    error.error_class, error.example = error_class, message
    result.stages[0].operations["start_run"].errors = {error_class: 1}
    return result


def step_failed(state, message, log=None):
    result = recorded("exit3")
    problem = result.run_problems[0]
    problem.state, problem.message, problem.log = state, message, log
    return result


def server_killed_for_memory():
    result = recorded("node")
    result.faults = [Fault(role="api-server", object="pod/a", state="restarted", reason="OOMKilled", start=5, end=5)]
    return result


def connections_on_a_busy_node():
    result = recorded("cpulimit-connections")
    result.installation.workload("api-server").limits = {}
    share = result.series["node/node/cpu_share"]
    share.points = [(at, 0.99, 0.99) for at, _, _ in share.points]
    return result


DERIVED = {
    "connections": (lambda: calls_failed("http 500", "Error 1040: Too many connections"), "database", "connections"),
    "locks": (lambda: calls_failed("http 500", "Error 1205: Lock wait timeout exceeded"), "database", "locks"),
    "no database": (lambda: calls_failed("http 500", "dial tcp 10.0.0.1:3306: refused"), "database", "refused"),
    "full": (lambda: calls_failed("http 500", "Error 1114: The table 'tasks' is full"), "database", "space"),
    "evicted": (lambda: step_failed("Evicted", "The node was low on resource: memory"), "node", "evicted"),
    "objects": (
        lambda: step_failed("Error", "", ["F0101 00:00:00.0 7 main.go:59] failed to upload output artifact: refused"]),
        "object-store",
        "upload",
    ),
    "killed": (server_killed_for_memory, "api-server", "too much memory"),
    "busy node": (connections_on_a_busy_node, "node", "ran out of CPU", "Too many"),
}


@pytest.mark.parametrize("name", DERIVED)
def test_a_fault_derived_from_a_recording_is_the_first_cause(name):
    make, *expected = DERIVED[name]
    assert_first_cause(make(), *expected)


def causes_in(result):
    add_causes(result)
    return [cause.component for cause in result.causes]


@pytest.mark.parametrize(
    ("said", "component"),
    [
        ("Failed to create a workflow for (): etcdserver: mvcc: database space exceeded", "control-plane"),
        ("the server has received too many requests and has asked us to try again later", "control-plane"),
        ("dial tcp: lookup mysql on 10.96.0.10:53: read udp 10.0.0.3:4->10.96.0.10:53: i/o timeout", "dns"),
        ("dial tcp: lookup mysql on 10.96.0.10:53: no such host", "database"),
        ('Internal error occurred: failed calling webhook "a.b": Post "https://a.b.svc:443/x": EOF', "admission"),
        ('workflows is forbidden: User "system:serviceaccount:a:b" cannot create resource "workflows"', "api-server"),
    ],
)
def test_an_error_leads_to_the_component_that_it_names_last(said, component):
    assert causes_in(calls_failed("http 500", f"Failed to create a new run: {said}")) == [component]


@pytest.mark.parametrize(
    ("container", "log", "component"),
    [
        ("main", ["OperationalError: (1040, 'Too many connections') from warehouse.corp:3306"], "step"),
        ("main", ["botocore: SignatureDoesNotMatch for bucket sales"], "step"),
        ("wait", ["Error: failed to put file: Please reduce your request rate."], "object-store"),
        ("wait", ['Error: forbidden: User "system:serviceaccount:a:b" cannot patch resource "x"'], "admission"),
    ],
)
def test_only_the_main_container_of_a_step_is_the_users(container, log, component):
    result = step_failed("Error", "", log)
    result.run_problems[0].container = container
    assert causes_in(result) == [component]


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("fork/exec /app/train: exec format error", ["step"]),
        ("failed to read output parameter: open /tmp/kfp/outputs/accuracy: no such file or directory", ["step"]),
        ("failed to upload output artifact: no space", ["object-store"]),
        ("rpc error: code = Unavailable", []),
    ],
)
def test_what_the_launcher_fails_at_without_a_call_is_the_steps(said, expected):
    result = step_failed("Error", "", [f"F0101 00:00:00.0 7 main.go:59] failed to execute component: {said}"])
    assert causes_in(result) == expected
    result.run_problems[0].built_in = True
    assert "step" not in causes_in(result)


def test_nobody_is_told_to_mend_a_built_in_pipeline():
    result = recorded("exit3")
    result.run_problems[0].built_in = True
    assert causes_in(result) == [] and result.unexplained


def test_a_components_own_log_leads_on_to_what_it_called():
    result = recorded("agent")
    result.faults = []
    assert causes_in(result) == ["persistence-agent"]
    said = "UpdateRun: Error 1290 (HY000): The MySQL server is running with the --read-only option"
    result.signs.messages = [Message(role="api-server", source="log", object="pod/a", text=said, count=9)]
    assert causes_in(result) == ["database"] and said in " ".join(result.causes[0].evidence)


def test_a_busy_node_comes_before_the_slow_commit_that_it_causes():
    result = connections_on_a_busy_node()
    result.errors, result.database = [], recorded("missing-index").database
    result.database.stages[0].statements = [Statement(schema="mlpipeline", text="COMMIT", seconds=1e6, calls=100)]
    result.expectations = [Judgement(subject="api", text="p95 < 1s", passed=False, samples=100)]
    assert causes_in(result) == ["node"]


def test_runs_that_a_short_drain_cut_off_are_located_and_nobody_is_blamed():
    result = recorded("instance-id")
    (problem,) = result.run_problems
    problem.effect, problem.cut_short, result.expectations = "delayed", problem.runs, result.expectations[:1]
    problem.seconds_by_stage = {0: 5.0 * problem.runs}
    assert causes_in(result) == []
    assert "Argo's controller" in result.unexplained[0] and "drain" in result.unexplained[-1]


def test_a_raised_requeue_time_explains_runs_that_the_drain_cut_off():
    result = recorded("instance-id")
    (problem,) = result.run_problems
    problem.state, problem.effect, problem.cut_short = "NotAdvanced", "delayed", problem.runs
    result.installation.workload("workflow-controller").settings["DEFAULT_REQUEUE_TIME"] = Setting("60s")
    assert_first_cause(result, "workflow-controller", "DEFAULT_REQUEUE_TIME (now 60s)")


def test_a_status_that_kfp_never_sends_is_the_gateways():
    assert causes_in(calls_failed("http 413", "413 Request Entity Too Large nginx")) == ["gateway"]
    assert causes_in(calls_failed("http 502", "Bad Gateway")) == []


def test_a_limit_that_only_the_pod_has_is_the_one_in_force():
    result = recorded("cpulimit")
    server = result.installation.workload("api-server")
    server.pods[0].limits, server.limits = server.limits, {}
    assert_first_cause(result, "api-server", "CPU limit of 50m", "LimitRange")


def test_a_store_that_is_seen_to_be_up_is_not_blamed_for_a_silent_driver():
    result = recorded("dns")
    result.installation.workloads.append(recorded("webhook").installation.workload("metadata-store"))
    assert causes_in(result) == [] and "DNS" in result.unexplained[-1] + result.unexplained[0]


def test_a_database_that_does_not_answer_us_either_explains_timeouts():
    result = calls_failed("timeout", "no complete reply within 15 s")
    assert causes_in(result) == []
    result.series["database.unanswered"] = Series(label="", points=[(1.0, 10.0, 10.0)])
    assert causes_in(result) == ["database"]


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ({}, []),
        ({"resolves": False}, ["dns"]),
        ({"at_service": "unreachable"}, ["node"]),
        ({"at_service": "silent", "at_pod": "silent"}, ["metadata-store"]),
        ({"at_service": "refused", "at_pod": "refused", "other_port": 8081}, ["metadata-store"]),
        # As when a NetworkPolicy keeps us out.
        ({"at_service": "refused", "at_pod": "refused"}, []),
        ({"at_service": "unreachable", "at_pod": "unreachable", "resolves": None}, []),
    ],
)
def test_a_silent_driver_is_put_down_to_the_hop_that_fails_while_the_next_works(found, expected):
    result = recorded("dns")
    result.installation.workloads.append(recorded("webhook").installation.workload("metadata-store"))
    well = {"resolves": True, "at_service": "answered", "at_pod": "answered", "port": 8080, "target_port": 8080}
    result.signs.paths = [Way(role="metadata-store", service="metadata", namespace="kubeflow", **well | found)]
    assert causes_in(result) == expected


@pytest.mark.parametrize(("node", "component"), [("", "scheduler"), ("a", "node")])
def test_a_pending_pod_is_its_nodes_once_it_has_one(node, component):
    result = recorded("schedulername")
    result.run_problems[0].node = node
    assert causes_in(result) == [component]


@pytest.mark.parametrize(
    ("why", "expected"),
    [
        ("default-scheduler: preempting to accommodate a higher priority pod", ["scheduler"]),
        ("Eviction API: evicting", ["node"]),
        ("pod deleted", []),
    ],
)
def test_a_deleted_pod_is_put_down_to_whoever_says_that_it_did_that(why, expected):
    result = step_failed("PodDeleted", why)
    result.run_problems[0].container, result.run_problems[0].exit_code = "", None
    assert causes_in(result) == expected


@pytest.mark.parametrize(("used", "expected"), [("1", []), ("2", ["quota"])])
def test_inspect_names_a_quota_that_has_no_room_for_the_next_run(used, expected):
    inspection = msgspec.json.decode((RECORDED / "inspected/healthy.json").read_bytes(), type=Inspection)
    resource = "count/workflows.argoproj.io"
    inspection.installation.quotas = [Quota(namespace="a", name="q", hard={resource: "2"}, used={resource: used})]
    assert [cause.component for cause in causes.causes_now(inspection)[0]] == expected


def test_pods_that_fit_nowhere_are_put_down_to_a_cordoned_node():
    result = recorded("unschedulable")
    result.faults = [Fault(role="node", object="node/a", state="degraded", reason="Cordoned", end=1e3)]
    assert_first_cause(result, "node", "Uncordon")


def test_inspect_names_each_component_that_was_stopped_from_outside():
    inspection = msgspec.json.decode((RECORDED / "inspected/healthy.json").read_bytes(), type=Inspection)
    roles = ["object-store", "persistence-agent"]
    inspection.faults = [Fault(role=role, object="deployment/a", state="down", reason="ScaledToZero") for role in roles]
    assert sorted(cause.component for cause in causes.causes_now(inspection)[0]) == roles


def test_writes_that_are_a_little_slow_explain_no_stuck_run():
    inspection = msgspec.json.decode((RECORDED / "inspected/healthy.json").read_bytes(), type=Inspection)
    inspection.run_problems = [msgspec.structs.replace(recorded("own-dns").run_problems[0], effect="stuck", own_dns={})]
    inspection.figures["control-plane/all/write_latency"] = 0.3
    assert [cause.summary for cause in causes.causes_now(inspection)[0] if "stuck" in cause.summary] == []


def test_a_stray_error_settles_nothing():
    result = recorded("no-volumes")
    for message in result.signs.messages:
        message.count = 1
    assert causes_in(result) == []


@pytest.mark.parametrize("name", ["slow-gateway", "lossy-gateway"])
@pytest.mark.parametrize("counted", [{"seconds": 100.0}, {"unfinished": 3}])
def test_the_gateway_is_not_blamed_for_time_that_the_server_spent(name, counted):
    result = recorded(name)
    result.signs.handled = msgspec.structs.replace(result.signs.handled, **counted)
    assert causes_in(result) == []


def test_no_gateway_is_blamed_where_calls_go_to_the_service():
    result = recorded("slow-gateway")
    result.server.url = "http://ml-pipeline.kubeflow:8888"
    assert causes_in(result) == []


def test_a_network_policy_is_put_down_to_the_first_hop_that_it_blocks_and_only_while_no_run_passes():
    result = recorded("network-policy")
    result.signs.blocks.append(Block(role="dns", namespace="kubeflow", policies=["deny-all"]))
    assert causes_in(result) == ["dns"]
    result.stages[0].runs.succeeded = 1
    assert causes_in(result) == []


@pytest.mark.parametrize(
    ("state", "message", "built_in", "expected"),
    [
        ("Error", "invalid spec: templates.main failed to resolve {{inputs.parameters.a}}", False, ["step"]),
        ("PodNotCreated", 'Pod "a" is invalid: metadata.labels: Invalid value', False, ["step"]),
        ("PodNotCreated", 'Pod "a" is invalid: metadata.labels: Invalid value', True, ["workflow-controller"]),
        ("Error", "workflows must use workflowTemplateRef to be executed", False, ["workflow-controller"]),
        ("Failed", "Stopped with strategy 'Terminate'", False, []),
    ],
)
def test_where_argo_gives_up_without_a_pod_its_reason_tells_whose_that_is(state, message, built_in, expected):
    result = step_failed(state, message)
    gone = {"pod": "", "node": "", "container": "", "exit_code": None, "built_in": built_in}
    result.run_problems = [msgspec.structs.replace(result.run_problems[0], **gone)]
    assert causes_in(result) == expected


def test_a_container_that_its_node_has_no_room_to_start_is_the_nodes():
    said = "failed to create containerd task: mkdir /var/lib/containerd/a: no space left on device"
    assert causes_in(step_failed("StartError", said)) == ["node"]


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("http://a requires credentials (auth: HTTP 403: RBAC: access denied). Set KFP_TOKEN.", ["gateway"]),
        ("http://a is not serving (http 503: upstream connect error). Look at its pod.", ["gateway"]),
        ("http://a is unreachable (connection refused). Check the address.", []),
    ],
)
def test_inspect_tells_the_gateways_answers_from_the_servers(error, expected):
    inspection = msgspec.json.decode((RECORDED / "inspected/healthy.json").read_bytes(), type=Inspection)
    inspection.api_error = error
    assert [cause.component for cause in causes.causes_now(inspection)[0]] == expected


@pytest.mark.parametrize(("last_at", "expected"), [(-5.0, ["scheduled-workflow-controller"]), (-100.0, [])])
def test_inspect_names_a_component_while_it_keeps_logging_an_error(last_at, expected):
    inspection = msgspec.json.decode((RECORDED / "inspected/healthy.json").read_bytes(), type=Inspection)
    said = {"source": "log", "object": "pod/a", "text": "json: cannot unmarshal", "count": 9, "last_at": last_at}
    inspection.signs.messages = [Message(role="schedule-controller", **said)]
    assert [cause.component for cause in causes.causes_now(inspection)[0]] == expected


@pytest.mark.parametrize(("state", "resource"), [("OOMKilled", "memory"), ("Running", "cpu")])
@pytest.mark.parametrize(
    ("place", "is_default", "component"),
    [
        ({}, False, "step"),
        ({}, True, "admission"),
        ({"container": "wait"}, False, "workflow-controller"),
        ({"driver": True}, False, "api-server"),
        ({"built_in": True}, False, "workflow-controller"),
    ],
)
def test_a_limit_that_is_too_low_is_put_down_to_whoever_set_it(state, resource, place, is_default, component):
    result = step_failed(state, "")
    limits = {"memory_limit": "8Mi", "cpu_limit": "10m", "default_limits": [resource] * is_default}
    result.run_problems = [msgspec.structs.replace(result.run_problems[0], **place, **limits)]
    result.signs.webhooks = []
    assert_first_cause(result, component, limits[f"{resource}_limit"])


@pytest.mark.parametrize(
    ("state", "said", "component"),
    [
        ("Error", "Error: fork/exec /bin/driver: exec format error", "image"),
        ("Error", "Error: write /tmp/a: no space left on device", "node"),
        (
            "Error",
            "Error: open /var/run/secrets/kubernetes.io/serviceaccount/token: no such file",
            "workflow-controller",
        ),
        ("Error", "Error: failed to create execution: rpc error: code = AlreadyExists", "metadata-store"),
        ("Error", "Error: failure while getting executionCache: rpc error: code = Unauthenticated", "api-server"),
        ("StartError", 'runc create failed: exec: "driver": executable file not found', "image"),
        ("StartError", "runc create failed: error setting cgroup config", "node"),
        ("FailedMount", 'MountVolume.SetUp failed for volume "a" : configmap "b" not found', "workflow-controller"),
        (
            "FailedMount",
            'MountVolume.SetUp failed for volume "a" : configmap "kube-root-ca.crt" not found',
            "control-plane",
        ),
    ],
)
def test_what_a_driver_fails_at_tells_whose_that_is(state, said, component):
    result = recorded("driver-flag")
    (problem,) = result.run_problems
    problem.state, problem.message, problem.log = (state, "", [said]) if state == "Error" else (state, said, None)
    assert causes_in(result) == [component]
