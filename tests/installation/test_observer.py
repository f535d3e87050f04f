import gevent
import pytest

from kfp_users.kube.client import KubeError
from kfp_users.kube.cluster import Cluster, KfpServer
from kfp_users.observe import installation as observer
from kfp_users.observe.base import Context
from kfp_users.observe.observers import Observers
from kfp_users.results.installation import Installation
from kfp_users.results.model import Result, ServerInfo
from kfp_users.scenario.model import Scenario
from tests.support.fake_kube import SERVICE_IP, MockKube, no_metrics, recorded, thing
from tests.support.messages import names

SCENARIO = Scenario(name="test", load=[])


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(observer, "REFRESH_S", 0.001)
    monkeypatch.setattr(observer, "_WAIT_S", 0.2)


def started(kube, host=SERVICE_IP, simulated=False, **options):
    cluster = Cluster(None, None, simulated=simulated, server=KfpServer(host=host, scrape=no_metrics), **options)
    cluster.connect = lambda: kube
    context = Context(SCENARIO, namespaces=[], now=lambda: 1.0, scrape=no_metrics, prometheus=None, cluster=cluster)
    observers = Observers(context, [observer.InstallationObserver])
    observers.start()
    return observers


def next_reading(observers):
    before = observers.context.observations.installation
    with gevent.Timeout(30):
        while observers.context.observations.installation is before:
            gevent.sleep(0.001)


def result_of(observers):
    observers.stop()
    head = {"test_id": "t", "verdict": "passed", "complete": True, "simulated": False, "version": "0"}
    server = ServerInfo(url="http://kfp", version="2.17.0")
    result = Result(**head, started_at=0, duration_s=1, server=server, scenario=SCENARIO)
    observers.add_to(result)
    return result


def quota(used):
    return thing("ResourceQuota", "q", spec={"hard": {"pods": "10"}}, status={"used": {"pods": used}})


def test_the_result_has_the_start_the_highest_use_of_quotas_and_the_last_faults():
    kube = MockKube(recorded())
    observers = started(kube)
    kube.objects.append(quota("9"))
    for used in ("10", "2"):
        next_reading(observers)
        kube.objects[-1] = quota(used)
    kube.find("Deployment", "workflow-controller")["spec"]["replicas"] = 0
    result = result_of(observers)
    assert (result.installation.kfp_version, result.installation.context) == ("2.17.0", "test")
    assert result.installation.workload("workflow-controller").replicas == 1
    assert observers.context.observations.installation.workload("workflow-controller").replicas == 0
    assert [each.used for each in result.installation.quotas] == [{"pods": "10"}]
    shares = observers.context.observations.readings["quota/kubeflow.q/used_share"].values
    assert list(dict.fromkeys(share for _, share in shares)) == [0.9, 1, 0.2]
    assert [each.reason for each in result.faults] == ["ScaledToZero"]
    assert result.missing_access == result.notes == []


def test_nothing_of_a_cluster_counts_until_it_is_shown_to_be_the_servers():
    kube = MockKube([*recorded(), quota("10")])
    kube.find("Deployment", "workflow-controller")["spec"]["replicas"] = 0
    result = result_of(started(kube, "localhost"))
    assert (result.installation, result.faults, result.series) == (Installation(kfp_version="2.17.0"), [], {})
    assert [each.evidence for each in result.missing_access] == ["cluster"]
    assert result.missing_access[0].why in result.notes[0]

    observers = started(kube, "localhost")
    observers.context.observations.cluster_verified = True
    result = result_of(observers)
    assert (len(result.faults), list(result.series), result.missing_access) == (1, ["quota/kubeflow.q/used_share"], [])


@pytest.mark.parametrize(
    ("options", "fixes"), [({"disabled": True}, ["Leave out --no-cluster."]), ({"simulated": True}, [])]
)
def test_an_absent_cluster_is_never_asked(options, fixes, caplog):
    kube = MockKube(recorded())
    result = result_of(started(kube, **options))
    assert [each.fix for each in result.missing_access] == fixes
    assert kube.paths == result.notes == caplog.records == []


def test_a_cluster_that_hangs_lets_the_test_begin_and_end():
    kube = MockKube([])
    kube.get = lambda *arguments, **query: gevent.sleep(3600)
    with gevent.Timeout(30):
        [missing] = result_of(started(kube)).missing_access
    assert missing.evidence == "cluster" and names(missing.why, "not answer")


def test_failed_readings_are_noted_and_are_no_fault():
    kube = MockKube(recorded())
    observers = started(kube)

    def fail_once(path, **query):
        del kube.get
        raise KubeError("it can't be reached")

    kube.get = fail_once
    next_reading(observers)
    result = result_of(observers)
    assert result.faults == [] and [names(note, "gaps", 1) for note in result.notes] == [True]
