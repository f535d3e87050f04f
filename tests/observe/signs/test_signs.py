import json
from datetime import UTC, datetime

import gevent
import pytest

from kfp_users.installation.health import current_faults
from kfp_users.kube.client import KubeError
from kfp_users.kube.cluster import Cluster, KfpServer
from kfp_users.observe import base, installation
from kfp_users.observe.observers import Observers
from kfp_users.observe.signs.collector import Collector
from kfp_users.observe.signs.control_plane import LATENCY, REJECTED, WRITE_LATENCY
from kfp_users.observe.signs.lines import last_words, stamped, troubles
from kfp_users.observe.signs.messages import MOST_PER_ROLE, TEXT_LENGTH
from kfp_users.observe.signs.observer import SignObserver
from kfp_users.redaction import without_secrets
from kfp_users.results.signs import Handled
from tests.installation.test_observer import SCENARIO, result_of
from tests.support.fake_kube import SERVICE_IP, MockKube, deployment, env, no_metrics, thing
from tests.support.pods import EPOCH, stamp

POD = "ml-pipeline-5d8f7c9b6d-x2x4z"
ERROR = "E0101 00:00:00.000000       1 a.go:1] "


def pod(name=POD, app="ml-pipeline", namespace="kubeflow", started=-3600, ready=True, **container):
    times = {"Ready": started + 20, "PodScheduled": started}
    conditions = [{"type": kind, "status": str(ready), "lastTransitionTime": stamp(at)} for kind, at in times.items()]
    status = {"name": "main", "state": {"running": {"startedAt": stamp(started)}}} | container
    found = thing("Pod", name, namespace, {"app": app}, spec={"nodeName": "n"})
    found["metadata"]["uid"] = name
    return found | {"status": {"phase": "Running", "conditions": conditions, "containerStatuses": [status]}}


class Kube(MockKube):
    """A KFP of one pod. Times are seconds since the test began."""

    def __init__(self):
        service = thing("Service", "ml-pipeline", spec={"selector": {"app": "ml-pipeline"}, "clusterIPs": [SERVICE_IP]})
        super().__init__([deployment("ml-pipeline"), pod(), service])
        self.now, self.proxy = 0, False
        self.logs, self.pages = {"": [], "true": []}, {"/readyz": "ok"}
        self.collector = Collector(self, None, without_secrets, EPOCH, lambda: EPOCH + self.now)

    def may(self, verb, resource, namespace):
        return self.proxy

    def get(self, path, **query):
        return json.dumps(self.pages[path]).encode() if path in self.pages else super().get(path, **query)

    def get_text(self, path, max_bytes, **query):
        self.paths.append(path)
        if path.endswith("/log") and self.allow("", "pods/log"):
            since = self.now - query.get("sinceSeconds", 1e9)
            lines = [
                f"{stamp(at)} {said}\n" for at, said in self.logs[query.get("previous", "")] if since <= at <= self.now
            ]
            return "".join(lines[-query["tailLines"] :])[: query["limitBytes"]]
        if isinstance(page := self.pages.get(path, 403), int):
            raise KubeError("no", page, 'User "ann" cannot get it')
        return page

    def read(self, now, *parts):
        self.now, self.collector.snapshot = now, self.reader().read([])
        for part in parts:
            getattr(self.collector, f"read_{part}")()
        return self.collector.signs(EPOCH, self.collector.control_plane.between)


@pytest.fixture
def kube():
    return Kube()


def lines(*said):
    return stamped("".join(f"2030-01-01T00:00:00.123456789Z {each}\n" for each in said))


@pytest.mark.parametrize(
    ("line", "level"),
    [
        (f"{ERROR}boom", "error"),
        ("W0101 00:00:00.000000       1 a.go:1] boom", "warning"),
        ("E0101 00:00:00.000000 upload.go:482 boom", "error"),
        ("I0101 00:00:00.000000       1 a.go:1] level=error boom", None),
        ("I0101 00:00:00.000000 1 request.go:7] Waited for 1.1s due to client-side throttling, boom", "warning"),
        (
            "I0101 00:00:00.000000 1 error.go:2] /api.RunService/CreateRun call failed: InternalServerError: boom",
            "error",
        ),
        ('time="2030-01-01T00:00:00Z" level=fatal msg="boom"', "error"),
        ('time=2030-01-01T00:00:00Z level=WARN msg=retry a=1 error="boom failed"', "warning"),
        ('time=2030-01-01T00:00:00Z level=WARN msg="was unable to obtain the node" taskName=failing', None),
        ("W0101 00:00:00.000000       1 a.go:1] MLflow failed (run creation will continue)", None),
        ("I0101 00:00:00.000000 1 error.go:2] /a/GetRun call failed: ResourceNotFoundError: Run a not found", None),
        ('time=2030-01-01T00:00:00Z level=INFO msg="[ERROR] boom"', None),
        ('{"msg":"boom","level":"error","ts":1}', "error"),
        ('{"level":"info","msg":"boom"}', None),
        ("2030-01-01T00:00:00.1Z 8 [ERROR] [MY-012640] [InnoDB] boom", "error"),
        ("2030-01-01T00:00:00.1Z 0 [System] [MY-010931] [Server] boom", None),
        ("[ERROR] plugin/errors: 2 mysql. A: boom", "error"),
        ("panic: boom", "error"),
        ("grpc.RpcError: boom", "error"),
        ("2030-01-01T00:00:00.1Z 9 [Warning] [MY-013360] [Server] 'a' is deprecated", None),
        (f"{ERROR}Operation cannot be fulfilled on workflows: the object has been modified", None),
    ],
)
def test_only_errors_and_warnings_are_kept(line, level):
    found = list(troubles(lines(line)))
    assert [each for each, _ in found] == ([level] if level else [])
    assert all("boom" in each.text and "00:00:00" not in each.text for _, each in found)


def test_an_error_with_stacks_becomes_one_line_with_its_root_last():
    frames = ["github.com/a/b.(*C).d", "\t/go/src/b.go:12"]
    said = lines(f"{ERROR}root", *frames, "inner", *frames, "outer call failed", *frames, f"{ERROR}next")
    assert [line.text for _, line in troubles(said)] == ["outer call failed: inner: root", "next"]


def test_a_value_below_its_key_belongs_to_the_error():
    said = lines(f'{ERROR}"Unhandled Error" err=<', "\tis forbidden", " >")
    assert [line.text for _, line in troubles(said)] == ['"Unhandled Error" err=is forbidden']


def test_a_stack_inside_a_line_is_left_out():
    said = lines(ERROR + r"a: root\ngrpc.(*Server).serve\n\t/go/server.go:14\nruntime.goexit\n\t/go/asm_amd64.s:17")
    assert [line.text for _, line in troubles(said)] == ["a: root"]


def test_the_order_of_fields_makes_no_difference():
    said = lines(r'level=ERROR msg="can not" a=1 error="no \"b\""', r'level=ERROR error="no \"b\"" a=2 msg="can not"')
    assert [line.text for _, line in troubles(said)] == ['can not: no "b"'] * 2


def test_last_words_are_not_stack_frames():
    said = lines("a", "b", "panic: c", "", "goroutine 1 [running]:", "main.main()", "\t/main.go:1 +0x1")
    assert [line.text for line in last_words(said)] == ["b", "panic: c"]


def test_lines_are_counted_once_and_compared_with_the_time_before(kube):
    usual = [(at, f"{ERROR}usual {at % 7}") for at in range(-590, 60, 10)]
    rare = [(at, f"{ERROR}rising") for at in (-100, 1, 2, 3, 4, 5, 6)]
    new = [(at, f"{ERROR}run-{at}: dial tcp 10.0.0.{at}:3306: password=hunter2") for at in (9, 10, 11)]
    kube.logs[""] = sorted([*usual, *rare, *new, (-50, f"{ERROR}over")])
    kube.read(10, "logs")
    signs = kube.read(60, "logs")
    assert [(each.text, each.count, each.new, each.first_at, each.last_at) for each in signs.messages] == [
        ("rising", 6, True, 1, 6),
        ("run-11: dial tcp 10.0.0.11:3306: password=[redacted]", 3, True, 9, 11),
        ("usual 1", 6, False, 0, 50),
    ]
    assert (signs.logs_read, signs.messages[0].object) == (["api-server"], f"pod/{POD}")


def test_start_up_chatter_counts_only_until_the_pod_is_ready(kube):
    kube.objects[1] = pod(started=1, ready=False)
    kube.logs[""] = [(2, f"{ERROR}waiting for the database"), (40, f"{ERROR}later")]
    assert len(kube.read(10, "logs").messages) == 1
    kube.objects[1] = pod(started=1)
    assert [each.text for each in kube.read(50, "logs").messages] == ["later"]


@pytest.mark.parametrize(("ended", "ready", "shown"), [(5, True, True), (-200, False, True), (-200, True, False)])
def test_the_last_lines_of_a_container_that_exited_are_read_once(kube, ended, ready, shown):
    exited = {"terminated": {"exitCode": 1, "finishedAt": stamp(ended)}}
    kube.objects[1] = pod(started=ended + 1, ready=ready, lastState=exited, restartCount=1)
    kube.logs["true"] = [(ended - 3, f"{ERROR}cause"), (ended - 2, "closing"), (ended - 1, "bye")]
    kube.read(30, "logs")
    found = {(each.source, each.level, each.text, each.count) for each in kube.read(40, "logs").messages}
    said = [("error", "cause"), ("exit", "closing"), ("exit", "bye")]
    assert found == {("previous log", *each, 1) for each in said if shown}


def test_a_refusal_at_start_up_is_kept_though_it_came_before_the_test(kube):
    kube.objects[1] = pod(started=-100)
    kube.logs[""] = [(-99, f"{ERROR}connection refused"), (-98, f"{ERROR}403 Forbidden")]
    assert [(each.text, each.new) for each in kube.read(10, "logs").messages] == [("403 Forbidden", False)]


def test_what_a_replaced_pod_said_is_kept(kube):
    kube.logs[""] = [(1, f"{ERROR}boom")]
    kube.read(10, "logs")
    del kube.objects[1]
    assert len(kube.read(20, "logs").messages) == 1


def test_a_flood_stays_small_and_keeps_its_end(kube):
    words = ["".join(chr(97 + int(digit)) for digit in str(number)) for number in range(3000)]
    kube.logs[""] = [(1, f"{ERROR}{word}: {'x ' * 500}: root") for word in words] + [(2, f"{ERROR}newest")]
    found = kube.read(10, "logs").messages
    assert (len(found), found[0].text) == (MOST_PER_ROLE, "newest")
    assert (len(found[1].text), found[1].text[-4:]) == (TEXT_LENGTH, "root")


def test_what_is_refused_is_asked_for_once_and_is_not_read(kube):
    kube.allow = lambda namespace, resource: resource not in ("pods/log", "events", "mutatingwebhookconfigurations")
    for now in (10, 20):
        signs = kube.read(now, "logs", "events", "counters", "volumes", "webhooks")
    assert (signs.logs_read, signs.volumes, signs.failed_checks) == ([], None, None)
    assert sum(path.endswith(("/log", "/metrics")) or "proxy" in path for path in kube.paths) == 2
    missing = {each.evidence: each.commands for each in kube.collector.access.missing()}
    assert set(missing) == {"component logs", "events", "control plane", "webhooks", "volumes"}
    assert '"nonResourceURLs":["/metrics"]' in " ".join(missing["control plane"])


def event(kind, name, first, last, count=1, namespace="kubeflow", reason="Failed"):
    subject = {"kind": kind, "name": name, "namespace": namespace}
    times = {"firstTimestamp": stamp(first), "lastTimestamp": stamp(last), "count": count}
    return thing("Event", f"{name}.{reason}", namespace, involvedObject=subject, reason=reason, message=kind, **times)


def test_events_go_to_the_role_that_owns_their_object(kube):
    kube.objects += [
        event("Pod", POD, -590, 10, 61),
        event("ReplicaSet", "ml-pipeline-5d8f7c9b6d", 1, 9, 3),
        event("PersistentVolumeClaim", "ml-pipeline-pvc", 1, 1),
        event("ScheduledWorkflow", "nightly", 1, 1),
        event("Node", "n", 1, 1, namespace="default"),
        event("Node", "elsewhere", 2, 2, namespace="default"),
        event("Pod", "ml-pipeline-ui-5d8f7c9b6d-x2x4z", 1, 1),
        event("Deployment", "ml-pipeline", -90, -80),
    ]
    kube.read(10, "events")
    kube.objects[4]["count"] = 5
    assert {(each.role, each.text, each.count, each.new) for each in kube.read(20, "logs", "events").messages} == {
        ("api-server", "Failed: Pod", 1, False),
        ("api-server", "Failed: ReplicaSet", 5, True),
        ("api-server", "Failed: PersistentVolumeClaim", 1, True),
        ("schedule-controller", "Failed: ScheduledWorkflow", 1, True),
        ("node", "Failed: Node", 1, True),
    }


def changes(signs):
    return [(each.what, each.before, each.after, each.at) for each in signs.edits]


def test_edits_during_a_test_show_only_harmless_values(kube):
    volumes = [{"name": "a", "configMap": {"name": "settings"}}]
    kube.objects[0] = deployment("ml-pipeline", volumes=volumes, env=env(DSN="a", PIN_KEY="1"), args=["--qps", "5"])
    kube.objects.append(settings := thing("ConfigMap", "settings", data={"parallelism": "10"}))
    assert kube.read(0, "workloads", "config_maps").edits == []
    kube.objects[0] = deployment("ml-pipeline", "a:2", volumes=volumes, env=env(DSN="b", PIN_KEY="2"), args=["--qps=1"])
    settings["data"] = {}
    assert changes(kube.read(10, "workloads", "config_maps")) == [
        ("image", "example.com/app:1", "a:2", 10),
        ("DSN", None, None, 10),
        ("PIN_KEY", None, None, 10),
        ("--qps", "5", "1", 10),
        ("parallelism", "10", "", 10),
    ]


@pytest.mark.parametrize(
    ("created", "written", "placed", "expected"),
    [
        (-100, -100, -100, [("CLIENTQPS", "50", "", -100)]),
        (-5000, -100, -100, [("replicas", None, "1", -100)]),
        (-5000, -5000, -100, [("pod", None, None, -100)]),
        (-5000, -5000, -5000, []),
    ],
)
def test_earlier_edits_are_told_from_replica_sets_and_pods(kube, created, written, placed, expected):
    kube.objects[1] = pod(started=placed)
    for revision, variables in (("9", env(CLIENTQPS="50")), ("10", [])):
        replicas = deployment("ml-pipeline", env=variables) | {"kind": "ReplicaSet"}
        replicas["metadata"] |= {
            "creationTimestamp": stamp(created),
            "annotations": {"deployment.kubernetes.io/revision": revision},
            "ownerReferences": [{"name": "ml-pipeline"}],
            "managedFields": [{"time": stamp(written)}, {"time": stamp(-1), "subresource": "status"}],
        }
        kube.objects.append(replicas)
    assert changes(kube.read(0, "workloads")) == expected


def hook(name, resource="pods", **fields):
    rules = [{"operations": ["CREATE"], "apiGroups": ["*"], "resources": [resource]}]
    return {"name": name, "rules": rules, "clientConfig": {"service": {"namespace": "a", "name": name}}} | fields


def counters(number, started=EPOCH - 100):
    webhook, request = "apiserver_admission_webhook", "apiserver_request"
    return f"""process_start_time_seconds {started}
{webhook}_admission_duration_seconds_count{{name="slow"}} {number}
{webhook}_admission_duration_seconds_sum{{name="slow"}} {number * 5}
{webhook}_fail_open_count{{name="slow"}} {number}
{webhook}_rejection_count{{error_type="no_error",name="flows"}} {number}
{request}_duration_seconds_count{{resource="pods",verb="POST"}} {number}
{request}_duration_seconds_sum{{resource="pods",verb="POST"}} {number * 2}
{request}_duration_seconds_sum{{resource="pods",verb="WATCH"}} {number * 60}
{request}_total{{code="429"}} {number * 10}
"""


def test_webhooks_that_match_the_runs_get_the_counts_of_the_test(kube):
    hooks = [
        hook("slow", failurePolicy="Ignore", objectSelector={"matchLabels": {"pipelines.kubeflow.org/a": "true"}}),
        hook("flows", "workflows", namespaceSelector={"matchLabels": {"team": "a"}}),
        hook("services", "services"),
        hook("opt-in", objectSelector={"matchLabels": {"inject": "true"}}),
        hook("not-here", namespaceSelector={"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]}),
    ]
    kube.objects.append(thing("MutatingWebhookConfiguration", "all", "", webhooks=hooks))
    kube.objects.append(thing("EndpointSlice", "e", "a", {"kubernetes.io/service-name": "flows"}, endpoints=[{}]))
    kube.pages |= {"/api/v1/namespaces/kubeflow": {"metadata": {"labels": {"team": "a"}}}, "/metrics": counters(1)}
    assert [each.calls for each in kube.read(0, "webhooks", "counters").webhooks] == [None, None]
    kube.pages["/metrics"] = counters(4)
    found = kube.read(10, "webhooks", "counters").webhooks
    assert [(e.name, e.resources, e.serving, e.calls, e.failures, e.denials, e.mean_s) for e in found] == [
        ("slow", ["pods"], False, 3, 3, 0, 5),
        ("flows", ["workflows"], True, 0, 0, 3, None),
    ]
    assert kube.collector.control_plane.figures() == {WRITE_LATENCY: 2, REJECTED: 3}


def test_the_counters_of_two_api_servers_are_not_compared(kube):
    for now, started in ((0, EPOCH - 100), (10, EPOCH - 900)):
        kube.pages["/metrics"] = counters(now, started)
        kube.read(now, "counters")
    assert kube.collector.control_plane.figures() == {}


@pytest.mark.parametrize(("without_etcd", "failed"), [("ok", "etcd"), (500, "readyz")])
def test_a_failed_check_is_kept(kube, without_etcd, failed):
    kube.pages["/readyz?exclude=etcd&exclude=etcd-readiness"] = without_etcd
    for kube.pages["/readyz"] in (500, "ok"):
        kube.collector.control_plane.check()
    assert list(kube.read(0).failed_checks) == [failed]


def test_volumes_are_kept_at_their_fullest(kube):
    kube.proxy = True
    for free in (50, 1, 70):
        disk = {"capacityBytes": 100, "availableBytes": free, "inodes": 0, "inodesFree": 0}
        volumes = [disk | {"name": "data", "pvcRef": {"name": "claim"}}, disk | {"name": "kube-api-access-a"}]
        pods = [{"podRef": {"name": name, "namespace": "kubeflow"}, "volume": volumes} for name in (POD, "other")]
        kube.pages["/api/v1/nodes/n/proxy/stats/summary"] = {"node": {"fs": disk}, "pods": pods}
        found = kube.read(0, "volumes").volumes
    assert [(each.role, each.object, each.free_bytes, each.free_inodes) for each in found] == [
        ("api-server", "persistentvolumeclaim/claim", 1, None),
        ("node", "node/n", 1, None),
    ]


def test_dns_is_a_component(kube):
    dns = deployment("coredns", namespace="kube-system", replicas=0)
    dns["metadata"]["labels"] = {"k8s-app": "kube-dns"}
    kube.objects.append(dns)
    faults = current_faults(kube.reader().read([]), datetime.now(UTC))
    assert ("dns", "deployment/coredns", "down") in [(each.role, each.object, each.state) for each in faults]


@pytest.mark.parametrize("verified", [True, False])
def test_a_test_reads_signs_to_its_end_and_only_from_the_servers_cluster(kube, monkeypatch, verified):
    monkeypatch.setattr(installation, "REFRESH_S", 60)
    server = KfpServer(host=SERVICE_IP if verified else "localhost", scrape=no_metrics)
    cluster = Cluster(None, None, simulated=False, server=server)
    cluster.connect = lambda: kube
    context = base.Context(
        SCENARIO, namespaces=[], now=lambda: kube.now, scrape=no_metrics, prometheus=None, cluster=cluster
    )
    kinds = [installation.InstallationObserver, lambda context: SignObserver(context, lambda: EPOCH + kube.now)]
    observers = Observers(context, kinds)
    observers.start()
    gevent.sleep(0.01)
    kube.now, kube.logs[""] = 9, [(8, f"{ERROR}mail ann@example.com")]
    result = result_of(observers)
    assert [(each.text, each.last_at) for each in result.signs.messages] == [("mail [redacted]", 8)] * verified
    assert (LATENCY in result.series, any(path.endswith("/log") for path in kube.paths)) == (verified, verified)


@pytest.mark.parametrize(
    ("started", "expected"), [(5, Handled(calls=30, failed=2, seconds=1.5, unfinished=1)), (9, None)]
)
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_api_servers_own_count_is_of_one_process_during_the_test(kube, scheme, started, expected):
    path = f"/api/v1/namespaces/kubeflow/pods/{scheme}:{POD}:8888/proxy/metrics"
    kube.pages[path.replace("https:", "http:")] = 400
    kube.pages[path] = "process_start_time_seconds 5"
    assert kube.read(0, "handling").handled is None
    counts = {"handling_seconds_count": 30, "handling_seconds_sum": 1.5, "started_total": 31}
    counts |= {'handled_total{grpc_code="OK"}': 28, 'handled_total{grpc_code="Internal"}': 2}
    page = "".join(f"grpc_server_{name} {count}\n" for name, count in counts.items())
    kube.pages[path] = f"{page}process_start_time_seconds {started}"
    assert kube.read(60, "handling").handled == expected
