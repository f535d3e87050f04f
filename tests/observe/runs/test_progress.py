import pytest

from kfp_users.observe.pod_store import KEEP_UNCLAIMED
from kfp_users.observe.runs.logs import LAST_LINES, LINE_LENGTH, command_exit_code, last_lines
from kfp_users.observe.runs.problems import MOST_CAUSES
from kfp_users.results import run_evidence as states
from kfp_users.results.run_evidence import SETUP_STAGE
from tests.observe.runs.recordings import RECORDED, Observed, node, recorded, workflow
from tests.support import pods as fakes
from tests.support.messages import names

STEP, DRIVER = "wf.root.train.executor", "wf.root.train-driver"
QUOTA = 'pods "{}" is forbidden: exceeded quota: team, requested: pods=1, used: pods={}, limited: pods=4'
NO_CPU = "0/3 nodes are available: 3 Insufficient cpu."


def pod(run="run", name=STEP, phase=None, **times):
    annotations = {"workflows.argoproj.io/node-name": name}
    if name.endswith("driver"):
        annotations["pipelines.kubeflow.org/runtime-role"] = "driver"
    document = fakes.pod(f"{run}-{name}", run, annotations=annotations, **times)
    document["status"] |= {"phase": phase} if phase else {}
    return document


def running(run="run", name=STEP):
    return workflow(run, nodes=[node(name)]), pod(run, name, scheduled=0, started=1)


def done(run="run"):
    """Its pod has ended, and Argo has not looked since."""
    return workflow(run, nodes=[node(STEP)]), pod(run, phase="Succeeded", scheduled=0, started=1, finished=2)


def refused(run="run", steps=(STEP,)):
    return workflow(run, nodes=[node(each, "Pending", message=QUOTA.format(run + each, len(each))) for each in steps])


@pytest.fixture
def seen():
    observed = Observed()
    observed.follow()
    return observed


def test_an_image_that_cannot_be_pulled_is_stuck_and_said_once_within_30_seconds(seen):
    document, pods = recorded("image")
    seen.see(document, *pods)
    seen.wait(15)
    assert (seen.found, seen.monitor.stuck) == ([], set())
    seen.wait(15)
    (problem,) = seen.found
    assert (problem.effect, problem.state, problem.step, problem.driver) == ("stuck", "ImagePullBackOff", "step", False)
    assert (problem.image, problem.seconds_by_stage, seen.monitor.stuck) == ("localhost/absent:1", {0: 30}, {"run"})
    assert [names(line, "p", "stuck", "`step`", "ImagePullBackOff: Back-off") for line in seen.said] == [True]


def test_a_failed_step_has_its_commands_exit_code_and_output_not_the_launchers(seen):
    document, pods = recorded("exit3")
    seen.see(document, *pods)
    seen.wait(1)
    seen.problems.log_read(last_lines((RECORDED / "exit3.log").read_text(), failed=True))
    seen.close(outcome="failed")
    (problem,) = seen.found
    assert (problem.effect, problem.state, problem.container, problem.exit_code) == ("failed", "Error", "main", 3)
    assert problem.log[:2] == ["reading input", "no such column: price"] and len(problem.log) == 4
    assert [names(line, "p", "failed", "`step`", "code 3") for line in seen.said] == [True]


@pytest.mark.parametrize("cluster", [True, False])
def test_a_step_killed_for_memory_is_named_with_or_without_a_cluster(cluster):
    seen, (document, pods) = Observed(cluster=cluster), recorded("oom")
    seen.follow()
    seen.see(document, *pods) if cluster else seen.read(document)
    seen.close(outcome="failed")
    (problem,) = seen.found
    assert (problem.state, problem.step, problem.exit_code) == ("OOMKilled", "step", 137)
    assert (problem.source, problem.memory_limit) == (("kubernetes", "100Mi") if cluster else ("api", None))


def test_an_attempt_that_was_retried_is_no_failure(seen):
    retry = node(STEP, type="Retry", children=[f"{STEP}(0)", f"{STEP}(1)"])
    seen.see(workflow(nodes=[retry, node(f"{STEP}(0)", "Failed", end=5), node(f"{STEP}(1)")]))
    seen.wait(5)
    assert (seen.said, seen.found) == ([], [])


@pytest.mark.parametrize(("name", "reported"), [(STEP, "the last"), (DRIVER, "the first")])
def test_of_failed_attempts_a_steps_last_counts_and_a_drivers_first(seen, name, reported):
    retry = node(name, "Failed", end=9, type="Retry", children=[f"{name}(0)", f"{name}(1)"])
    first = node(f"{name}(0)", "Error", end=5, message="the first")
    seen.see(workflow(phase="Failed", nodes=[retry, first, node(f"{name}(1)", "Failed", end=9, message="the last")]))
    seen.close(outcome="failed")
    assert [problem.message for problem in seen.found] == [reported]


def test_a_pod_refused_by_admission_fails_its_run_and_credentials_are_redacted(seen):
    message = 'admission webhook "policy" denied the request: hunter2'
    seen.see(workflow(phase="Error", nodes=[node(DRIVER, "Error", end=1, message=message)]))
    seen.close(outcome="failed")
    (problem,) = seen.found
    assert (problem.state, problem.step, problem.driver) == ("PodNotCreated", "train", True)
    assert problem.message.endswith("[redacted]") and "hunter2" not in seen.said[0]


def test_quota_refusals_are_one_group_and_parallel_pods_count_once(seen):
    seen.follow("other", stage=2)
    seen.see(refused(steps=["wf.root.a.executor", "wf.root.bcd.executor"]), refused("other"))
    seen.wait(40)
    seen.see(*running(), *running("other"))
    seen.wait(10)
    seen.close()
    (problem,) = seen.found
    assert (problem.effect, problem.state, problem.still_waiting) == ("delayed", "PodNotCreated", 0)
    assert (problem.runs_by_stage, problem.seconds_by_stage) == ({0: 1, 2: 1}, {0: 40, 2: 40})


def test_a_run_behind_a_limit_is_stuck_only_while_no_run_works(seen):
    seen.follow("long")
    seen.see(refused(), *running("long"))
    seen.wait(1000)
    assert seen.states == [("delayed", "PodNotCreated", 1)]
    seen.close("long")
    seen.wait(119)
    assert not seen.monitor.stuck
    seen.wait(2)
    assert (seen.states, seen.monitor.stuck) == ([("stuck", "PodNotCreated", 1)], {"run"})
    seen.see(*running())
    seen.wait(1)
    assert (seen.states, seen.monitor.stuck) == ([("delayed", "PodNotCreated", 1)], set())


@pytest.mark.parametrize(
    ("reasons", "stuck"),
    [([], True), (["TriggeredScaleUp"], False), (["Nominated"], False), (["TriggeredScaleUp", "FailedScaleUp"], True)],
)
def test_an_autoscaler_at_work_is_progress(seen, reasons, stuck):
    waiting = pod(unschedulable=NO_CPU)
    seen.see(workflow(nodes=[node(STEP, "Pending")]), waiting)
    for reason in reasons:
        seen.event(waiting, reason)
    seen.wait(600)
    assert seen.states == [("stuck" if stuck else "delayed", "Unschedulable", 1)]
    assert seen.found[0].message == NO_CPU


def test_a_slow_pull_is_progress(seen):
    pulling = pod(scheduled=0)
    seen.see(workflow(nodes=[node(STEP, "Pending")]), pulling)
    seen.event(pulling, "Pulling", 'Pulling image "big:1"')
    seen.wait(1000)
    assert (seen.states, seen.found[0].image) == ([("delayed", "Pulling", 1)], "big:1")


@pytest.mark.parametrize(
    "documents",
    [running(), [workflow(nodes=[node("wf.pause", type="Suspend")]), done()[1]]],
    ids=["a long step", "suspended"],
)
def test_a_healthy_long_run_is_no_problem(seen, documents):
    seen.see(*documents)
    seen.wait(1000)
    assert (seen.found, seen.said, seen.monitor.stuck) == ([], [], set())


def test_a_driver_that_runs_on_is_reported_with_its_log(seen):
    seen.see(*running(name=DRIVER))
    seen.wait(30)
    seen.problems.log_read(["Connecting"])
    seen.wait(91)
    (problem,) = seen.found
    assert (problem.effect, problem.state, problem.driver, problem.log) == ("stuck", "Running", True, ["Connecting"])


def test_a_built_in_step_hangs_only_beyond_its_length():
    seen = Observed()
    seen.follow(seconds=300)
    seen.see(*running())
    seen.wait(325)
    assert seen.found == []
    seen.wait(15)
    assert [(each.state, each.seconds_by_stage) for each in seen.found] == [("Running", {0: 40})]


@pytest.mark.parametrize(
    ("documents", "state", "after"),
    [
        ([workflow(phase="")], "NotStarted", 60),
        (done(), "NotAdvanced", 60),
        ([workflow(phase="Succeeded")], "NotReported", 90),
        ([workflow(phase="Pending", message="Workflow processing has been postponed")], "Postponed", 120),
    ],
)
def test_silence_from_the_controller_or_the_agent_becomes_stuck(seen, documents, state, after):
    seen.see(*documents)
    seen.wait(after - 1)
    assert (seen.states, seen.found[0].still_waiting) == ([("delayed", state, 1)], 1)
    assert seen.monitor.controller_backlog == (state in ("NotStarted", "NotAdvanced"))
    assert seen.monitor.agent_lag == (after - 1 if state == "NotReported" else 0)
    seen.wait(1)
    assert seen.states == [("stuck", state, 1)]


def test_the_requeue_time_is_allowed_for(seen):
    seen.monitor.requeue = 60
    seen.see(*done())
    seen.wait(64)
    assert (seen.found, seen.monitor.controller_backlog) == ([], 0)


def test_a_slow_queue_that_moves_is_not_stuck_but_a_workflow_that_it_skips_is(seen):
    earlier = [f"earlier-{number}" for number in range(10)]
    for run in earlier:
        seen.follow(run)
        seen.see(*done(run))
    seen.see(*done())
    for run in earlier:
        seen.wait(30)
        assert not seen.monitor.stuck
        seen.see(workflow(run, "Succeeded"))
        seen.close(run)
    seen.follow("later")
    seen.see(*done("later"))
    seen.wait(5)
    seen.see(workflow("later", "Succeeded"))
    seen.wait(1)
    assert seen.monitor.stuck == {"run"}


def test_an_end_that_kfp_has_stored_is_not_the_agents_lag(seen):
    seen.see(recorded("chain")[0])
    seen.wait(200)
    assert (seen.found, seen.monitor.agent_lag) == ([], 0)


def test_a_deleted_workflow_leaves_its_run_stuck(seen):
    seen.see(workflow(), deleted=True)
    seen.wait(20)
    assert seen.states == [("stuck", "WorkflowDeleted", 1)]


def test_a_broken_watch_makes_nothing_stuck(seen):
    seen.see(*done())
    seen.wait(5)
    seen.now += 500
    seen.monitor.pause()
    seen.wait(5)
    assert (seen.found, seen.monitor.stuck) == ([], set())


def test_other_peoples_runs_prove_nothing_and_are_forgotten(seen):
    seen.see(*done("theirs"))
    seen.wait(int(KEEP_UNCLAIMED) + 1)
    seen.store.forget_others()
    assert (seen.seen_in, seen.found, len(seen.store)) == ([], [], 1)


def test_set_up_runs_are_reported_only_when_stuck():
    seen = Observed()
    seen.follow(setup=True)
    seen.see(refused())
    seen.wait(100)
    assert (seen.found, seen.said) == ([], [])
    seen.wait(21)
    assert seen.found[0].runs_by_stage == {SETUP_STAGE: 1}


def test_the_api_proves_a_wait_only_as_far_as_it_was_read():
    seen, (document, _) = Observed(cluster=False), recorded("image")
    seen.follow()
    seen.read(document)
    seen.wait(100)
    assert (seen.found, seen.monitor.suspected) == ([], {"run"})
    seen.read(document)
    seen.wait(1)
    assert (seen.states, seen.found[0].source) == ([("stuck", "ImagePullBackOff", 1)], "api")


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (workflow(phase=""), [("delayed", "NoNews", 1)]),
        (workflow(nodes=[node(DRIVER)]), [("delayed", "NoNews", 1)]),
        (running()[0], []),
        (workflow(), []),
    ],
    ids=["never reported", "a driver", "a long step", "offloaded nodes"],
)
def test_without_a_cluster_silence_is_only_no_news(document, expected):
    seen = Observed(cluster=False)
    seen.follow()
    for _ in range(25):
        seen.read(document)
        seen.wait(10)
    assert (seen.states, seen.monitor.stuck) == (expected, set())


def test_the_number_of_groups_is_bounded():
    seen = Observed()
    for number in range(50):
        seen.follow(str(number))
        seen.see(workflow(str(number), "Failed", message="x" * number))
        seen.close(str(number), "failed")
    assert (len(seen.found), len(seen.said), seen.problems.overflowed) == (MOST_CAUSES, MOST_CAUSES, True)


def test_a_log_keeps_an_earlier_error_and_the_end_of_a_long_line():
    error = f"F0101 10:00:00 main.go:1] driver failed: {'x' * 5000}: dial tcp 10.0.0.1:8080: connection refused"
    lines = last_lines("\n".join([error, *["\x1b[31mnoise"] * 100]), failed=True)
    assert (len(lines), len(lines[0]), lines[-1]) == (LAST_LINES + 1, LINE_LENGTH, "[31mnoise")
    assert lines[0].startswith("F0101") and lines[0].endswith("dial tcp 10.0.0.1:8080: connection refused")


def test_a_log_keeps_the_first_error_and_the_commands_last_words_behind_the_launchers_errors():
    own = ["ValueError: the root", *["working"] * 20, "no such column"]
    ended = "E0101 10:00:00 1 launcher_v2.go:449] Component failed to execute successfully: exit status 3"
    later = [f"E0101 10:00:01 1 launcher_v2.go:898] upload {number} failed" for number in range(40)]
    argos = 'time=2026 level=ERROR msg="cannot save parameter, does not exist"'
    lines = last_lines("\n".join([*own, ended, *later, argos]), failed=True)
    assert (lines[0], lines[-1], command_exit_code(lines)) == (own[0], later[-1], 3)
    assert own[-1] in lines and len(lines) < 25


@pytest.mark.parametrize(
    ("documents", "state", "container", "driver"),
    [
        ([], "NoNews", "", False),
        ([workflow(phase="")], "NotStarted", "", False),
        ([refused()], "PodNotCreated", "", False),
        ([workflow(nodes=[node(STEP, "Pending")]), pod(scheduled=0)], "PodInitializing", "", False),
        (running(name=DRIVER), "Running", "main", True),
        (running(), "Running", "main", False),
        ([running()[0], pod(scheduled=0, started=1, finished=2)], "Running", "wait", False),
        (done(), "NotAdvanced", "", False),
        ([workflow(phase="Succeeded")], "NotReported", "", False),
        ([recorded("chain")[0]], "NoNews", "", False),
    ],
)
def test_an_unfinished_run_says_where_it_was_however_short_its_wait(seen, documents, state, container, driver):
    seen.see(*documents)
    seen.wait(3)
    assert seen.found == []
    seen.close(outcome="unfinished")
    (problem,) = seen.found
    assert (problem.effect, problem.state, problem.container, problem.driver) == ("delayed", state, container, driver)
    assert (problem.still_waiting, problem.cut_short, problem.seconds_by_stage, seen.said) == (1, 1, {0: 3}, [])


def test_an_unfinished_run_tells_of_the_failure_that_argo_is_retrying(seen):
    retry = node(STEP, type="Retry", children=[f"{STEP}(0)", f"{STEP}(1)"])
    failed = node(f"{STEP}(0)", "Error", end=5, message="wait: Error (exit code 64): full")
    seen.see(workflow(nodes=[retry, failed, node(f"{STEP}(1)")]), running(name=f"{STEP}(1)")[1])
    seen.wait(3)
    seen.close(outcome="unfinished")
    found = {(each.effect, each.state, each.container, each.cut_short) for each in seen.found}
    assert found == {("delayed", "Error", "wait", 0), ("delayed", "Running", "main", 1)}


def test_a_reported_wait_of_an_unfinished_run_counts_once(seen):
    seen.see(refused())
    seen.wait(20)
    seen.close(outcome="unfinished")
    assert [(each.runs, each.cut_short, each.seconds_by_stage) for each in seen.found] == [(1, 0, {0: 20})]


@pytest.mark.parametrize(
    ("document", "message", "driver", "seconds"),
    [
        (workflow(phase=""), states.NEVER_REPORTED, False, 30),
        (workflow(nodes=[node(DRIVER, "Pending", start=10)]), states.LAST_PENDING, True, 20),
        (workflow(nodes=[node(STEP, start=20)]), states.LAST_RUNNING, False, 10),
        (workflow(nodes=[node(STEP, "Succeeded", end=25)]), states.LAST_BETWEEN_PODS, False, 5),
    ],
)
def test_without_a_cluster_one_last_reading_places_and_times_an_unfinished_run(document, message, driver, seconds):
    seen = Observed(cluster=False)
    seen.follow()
    seen.wait(30)
    seen.read(document)
    seen.close(outcome="unfinished")
    (problem,) = seen.found
    assert (problem.state, problem.message, problem.driver) == ("NoNews", message, driver)
    assert (problem.still_waiting, problem.seconds_by_stage) == (1, {0: seconds})


def test_unfinished_runs_are_listed_beyond_the_bound_on_groups():
    seen = Observed()
    for number in range(50):
        seen.follow(str(number))
        seen.see(workflow(str(number), "Pending", message="x" * (number + 1)))
        seen.close(str(number), "unfinished")
    assert (len(seen.found), sum(each.still_waiting for each in seen.found)) == (MOST_CAUSES + 1, 50)


def test_when_main_has_ended_and_wait_hangs_it_is_waits_log_that_is_read(seen):
    hanging = pod(scheduled=0, started=1, finished=2)
    sidecar = {"name": "istio-proxy", "state": {"running": {}}}
    hanging["status"] |= {"initContainerStatuses": [sidecar]}
    seen.see(running()[0], hanging | {"spec": {"nodeName": "n1"}})
    seen.wait(30)
    assert [(each.container, each.node) for each, _ in seen.problems.unread_logs] == [("wait", "n1")]


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"message": "wait: Error (exit code 64): full"}, ("Error", "wait", "Error, exit code 64: full")),
        ({"message": "Error (exit code 64): full"}, ("Error", "wait", "Error, exit code 64: full")),
        ({"message": "Error (exit code 2)", "phase": "Failed"}, ("Error", "main", "Error, exit code 2")),
        ({"message": "kfp-launcher: Error (exit code 1)"}, ("Error", "kfp-launcher", "Error, exit code 1")),
        ({"message": "pod deleted"}, ("PodDeleted", "", "PodDeleted: pod deleted")),
        ({"message": "invalid spec", "type": "Skipped"}, ("Error", "", "Error: invalid spec")),
    ],
)
def test_without_a_cluster_argos_message_says_whose_container_failed(more, expected):
    seen = Observed(cluster=False)
    seen.follow(built_in=True)
    seen.read(workflow(phase="Failed", nodes=[node(STEP, "Error", end=1, hostNodeName="n1") | more]))
    seen.close(outcome="failed")
    (problem,) = seen.found
    assert (problem.state, problem.container, problem.detail()) == expected
    assert (problem.built_in, problem.node) == (True, "n1")


@pytest.mark.parametrize(
    ("status", "deleted", "expected"),
    [
        ({}, False, ("Error", "main", "main: Error (exit code 143)")),
        ({}, True, ("PodDeleted", "", "pod deleted")),
        ({"reason": "Evicted", "message": "Low on memory"}, False, ("Evicted", "main", "Low on memory")),
    ],
)
def test_a_pod_that_was_ended_from_outside_says_so(seen, status, deleted, expected):
    document = pod(scheduled=0, started=1)
    document["metadata"] |= {"deletionTimestamp": fakes.stamp(35)} if deleted else {}
    seen.see(document)
    document["status"] |= status | {"phase": "Failed"}
    document["status"]["containerStatuses"][0]["state"] = {"terminated": {"exitCode": 143}}
    seen.see(document, workflow(phase="Failed", nodes=[node(STEP, "Failed", message="main: Error (exit code 143)")]))
    seen.close(outcome="failed")
    assert [(each.state, each.container, each.message) for each in seen.found] == [expected]


@pytest.mark.parametrize(("seconds", "read"), [(None, ["main"]), (600, [])])
def test_the_log_of_a_step_that_still_runs_is_read_unless_its_length_is_known(seconds, read):
    seen = Observed()
    seen.follow(seconds=seconds)
    seen.see(*running())
    seen.wait(3)
    seen.close(outcome="unfinished")
    assert [each.container for each, _ in seen.problems.unread_logs] == read


@pytest.mark.parametrize(
    "status",
    [{"compressedNodes": "KLUv/QRYEQAAe33RlPJ6"}, {"compressedNodes": "iwCAe30D"}, {"offloadNodeStatusVersion": "1"}],
    ids=["zstd", "brotli", "offloaded"],
)
def test_argo_is_not_blamed_for_a_wait_that_only_unreadable_nodes_explain(seen, status):
    document, ended = workflow(), done()[1]
    document["status"] |= status
    seen.see(document, ended)
    seen.wait(200)
    assert (seen.states, seen.monitor.controller_backlog, seen.store.had_hidden_nodes) == ([], 0, True)
