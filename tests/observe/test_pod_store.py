import msgspec
import pytest

from kfp_users.kube.pods import Event, Pod
from kfp_users.observe.pod_store import KEEP_UNCLAIMED, PodStore
from kfp_users.results.pods import summarise_pods, task_spans
from tests.support.pods import EPOCH, pod, stamp

NO_GPU = (
    "0/3 nodes are available: 1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }, "
    "2 Insufficient nvidia.com/gpu. preemption: 0/3 nodes are available: 3 No preemption victims found."
)


class Watched:
    def __init__(self):
        self.now = 0.0
        self.store = PodStore(lambda: self.now, {})
        self.store.follow("run")

    def see(self, at, document, added=False, deleted=False, live=True):
        self.now = at
        self.store.update(msgspec.convert(document, Pod), "ns", added=added, deleted=deleted, live=live)

    def pull(self, message, container="main"):
        involved = {"uid": "uid-a", "fieldPath": container}
        self.store.pulled(msgspec.convert({"involvedObject": involved, "message": message}, Event))

    @property
    def records(self):
        return self.store.by_run.get("run", [])


@pytest.fixture
def watched():
    return Watched()


def test_a_pod_is_timed_by_its_main_container_and_not_by_its_sidecar(watched):
    watched.see(100.0, pod(), added=True)
    watched.see(101.0, pod(scheduled=1))
    watched.see(103.7, pod(scheduled=1, started=3))
    watched.see(111.0, pod(scheduled=1, started=3, finished=8))
    (record,) = watched.records
    assert [record.scheduled, record.started, record.finished] == [EPOCH + 1, EPOCH + 3, EPOCH + 8]
    assert record.startup_s == pytest.approx(3.7)


def test_a_pod_too_short_to_be_seen_running_has_started(watched):
    watched.see(0, pod(), added=True)
    watched.see(2.5, pod(scheduled=0, started=1, finished=1))
    assert summarise_pods(watched.records).never_started == 0


def test_news_that_came_late_is_timed_by_the_stamps(watched):
    watched.see(0, pod(), added=True)
    watched.see(60, pod(scheduled=0, started=2), live=False)
    assert watched.records[0].startup_s == 2


def test_a_pod_is_tied_to_a_run_that_is_followed_later_and_other_peoples_are_forgotten(watched):
    watched.see(0, pod("ours", "late"), added=True)
    watched.see(0, pod("theirs", "other"), added=True)
    assert watched.store.by_run == {}
    watched.now = KEEP_UNCLAIMED - 1
    watched.store.forget_others()
    watched.store.follow("late")
    assert watched.store.counts()["pods.waiting"] == 1
    watched.now = KEEP_UNCLAIMED + 1
    watched.store.forget_others()
    watched.store.follow("other")
    assert list(watched.store.by_run) == ["late"]


def test_counts_tell_running_from_waiting_from_unschedulable(watched):
    watched.see(0, pod("running", scheduled=0, started=0))
    watched.see(0, pod("done", scheduled=0, started=0, finished=1))
    watched.see(0, pod("starting", scheduled=0))
    watched.see(0, pod("stuck", unschedulable=NO_GPU))
    watched.see(0, pod("deleted"), deleted=True)
    assert watched.store.counts() == {"pods.running": 1, "pods.waiting": 2, "pods.unschedulable": 1}


def test_the_schedulers_reason_is_kept_after_the_pod_has_found_a_node(watched):
    watched.see(0, pod(unschedulable=NO_GPU), added=True)
    reason = "node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }, Insufficient nvidia.com/gpu"
    assert watched.records[0].waiting == f"Unschedulable ({reason})"
    watched.see(30, pod(scheduled=29, started=30))
    assert (watched.records[0].unschedulable, watched.records[0].waiting) == (reason, "")


def test_a_pod_deleted_while_waiting_keeps_its_reason(watched):
    watched.see(0, pod(scheduled=0, waiting="ErrImagePull"), added=True)
    torn_down = pod(scheduled=0)
    unknown = {"reason": "ContainerStatusUnknown", "startedAt": None, "finishedAt": None}
    torn_down["status"]["containerStatuses"][0]["state"] = {"terminated": unknown}
    watched.see(9, torn_down, deleted=True)
    assert summarise_pods(watched.records).waiting == {"ImagePullBackOff": 1}


def test_a_container_that_failed_to_start_has_not_started(watched):
    failed = pod(scheduled=0)
    state = {"reason": "StartError", "startedAt": "1970-01-01T00:00:00Z", "finishedAt": stamp(1)}
    failed["status"]["containerStatuses"][0]["state"] = {"terminated": state}
    watched.see(0, failed, added=True)
    assert summarise_pods(watched.records).waiting == {"StartError": 1}


def test_a_pod_deleted_while_running_does_not_run_for_ever(watched):
    watched.see(1, pod(scheduled=0, started=1))
    watched.see(5.5, pod(scheduled=0, started=1), deleted=True)
    watched.see(100, pod("later", created=99, scheduled=99, started=100))
    assert task_spans(watched.records)[0].end == EPOCH + 5


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ('Successfully pulled image "a" in 1.5s (1m2.5s including waiting). Image size: 5 bytes.', 62.5),
        ('Successfully pulled image "a" in 734.5ms', 0.7345),
        ('Container image "a" already present on machine', None),
    ],
)
def test_a_pulls_length_is_read_from_its_event_whichever_comes_first(watched, message, seconds):
    watched.pull(message)
    watched.see(0, pod(), added=True)
    assert watched.records[0].pull_s == pytest.approx(seconds)
    watched.pull(message)
    watched.pull('Successfully pulled image "b" in 2s (2s including waiting)', "init")
    assert watched.records[0].pull_s == pytest.approx((seconds or 0) + 2)


V2 = {"pipelines.kubeflow.org/v2_component": "true"}
NODE = "workflows.argoproj.io/node-name"


@pytest.mark.parametrize(
    ("document", "user_task"),
    [
        (pod("p-x7pzb-system-container-impl-33"), True),
        (pod("p-x7pzb-system-container-driver-96"), False),
        (pod("p-x7pzb-system-dag-driver-26"), False),
        (pod("p-1", annotations={"pipelines.kubeflow.org/runtime-role": "driver"}), False),
        (pod("p-1", labels=V2, annotations={NODE: "p(0).root(0).train-driver(0)"}), False),
        (pod("p-1", labels=V2, annotations={NODE: "p.root.taxi-driver.executor"}), True),
        (pod("p-taxi-driver-1", annotations={NODE: "p.taxi-driver"}), True),
    ],
)
def test_drivers_are_told_from_the_users_tasks(document, user_task):
    assert msgspec.convert(document, Pod).user_task is user_task


def test_tektons_main_step_is_the_users_container():
    document = pod(scheduled=0, started=2, finished=5)
    for container, name in zip(document["status"]["containerStatuses"], ["step-main", "step-copy"], strict=True):
        container["name"] = name
    parsed = msgspec.convert(document, Pod)
    assert (parsed.started, parsed.finished) == (EPOCH + 2, EPOCH + 5)
