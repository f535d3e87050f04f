from hypothesis import given
from hypothesis import strategies as st

from kfp_users.results.model import Span
from kfp_users.results.pods import PodRecord, covered, peak, summarise_pods, task_spans


def spans(*pairs):
    return [Span("task", start, end) for start, end in pairs]


def test_back_to_back_tasks_do_not_overlap():
    assert peak(spans((0, 5), (5, 5), (5, 5), (5, 10))) == 1
    assert [peak([]), peak(spans((3, 3))), peak(spans((0, 5), (4, 6), (5, 7)))] == [0, 1, 2]


@given(st.lists(st.tuples(st.floats(0, 20), st.floats(0.01, 10)), max_size=30))
def test_whole_second_stamps_never_raise_the_peak(tasks):
    exact = [(start, start + length) for start, length in tasks]
    truth = max((sum(start <= moment < end for start, end in exact) for moment, _ in exact), default=0)
    assert peak(spans(*exact)) == truth
    assert peak(spans(*((int(start), int(end)) for start, end in exact))) <= truth


def test_covered_counts_overlaps_once_and_gaps_not_at_all():
    assert (covered(spans((10, 12), (0, 5), (1, 2), (4, 7))), covered([])) == (9, 0)


def test_task_spans_leave_out_drivers_and_waiting_pods_and_keep_running_ones():
    records = [
        PodRecord(name="driver", user_task=False, created=0, started=1, finished=2),
        PodRecord(name="done", created=3, started=4, finished=9),
        PodRecord(name="running", created=3, started=9),
        PodRecord(name="waiting", created=3),
    ]
    assert task_spans(records) == [Span("done", 4, 9), Span("running", 9, 10)]


def test_a_task_of_known_length_is_not_running_while_its_container_is_only_starting():
    records = [PodRecord(name="pod", created=0, started=5, finished=end) for end in (7, 12, 17)]
    assert (peak(task_spans(records)), peak(task_spans(records, seconds=2))) == (3, 1)


def test_start_up_is_split_into_parts_that_add_up_whatever_the_clocks_skew():
    pod = PodRecord(name="a", created=1000, scheduled=1002, started=1012, pull_s=7, seen_created=5, seen_running=17.5)
    result = summarise_pods([pod])
    assert result.startup_s.max == 12.5
    assert {name: phase.max for name, phase in result.phases_s.items()} == {
        "created to scheduled": 2,
        "image pulls": 7,
        "scheduled to started": 3,
        "started to seen running": 0.5,
    }


def test_a_lagging_watch_does_not_flatter_start_up():
    assert PodRecord(name="a", created=0, started=30, seen_created=100, seen_running=100.1).startup_s == 29


def test_pods_that_never_started_are_all_counted_under_a_few_reasons():
    result = summarise_pods([PodRecord(name="a", created=0, waiting=f"reason {n % 15}") for n in range(30)])
    assert (result.pods, result.never_started, sum(result.waiting.values()), len(result.waiting)) == (30, 30, 30, 11)
    assert (result.startup_s, result.phases_s) == (None, {})
