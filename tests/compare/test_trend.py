"""The trend's answer rests on comparisons of its tests."""

import pytest

from kfp_users.compare import comparability
from kfp_users.compare.trend_answer import trend_answer
from tests.support.golden import golden
from tests.support.results import Server, make_result


def nights(*factors):
    """The list is slower by each factor. None is a test that is invalid."""
    found = []
    for number, factor in enumerate(factors, 1):
        server = Server(spread=0.1, wander=0, drift=0, slower={"list_runs": factor or 1})
        result = make_result(number, server, duration=30, rates={"list_runs": 2})
        result.verdict = "passed" if factor else "invalid"
        found.append(comparability.Test(str(number), result))
    return found


CASES = {
    (1, 1, 1): ("unchanged", "13"),
    (1, 15): ("slower", "12"),
    (1, 1, None, 15, 15, None): ("slower", "15"),
    (15, 1, 1): ("faster", "13"),
    (30, 1, 15): ("slower", "23"),
    (1, 1, 15, 1): ("unchanged", "14"),
    (1, 1, None): ("inconclusive", "12"),
    (1, None): ("inconclusive", ""),
    (None, None): ("inconclusive", ""),
}


@pytest.mark.parametrize("factors", CASES, ids=str)
def test_the_latest_test_is_compared_with_the_first_or_with_the_one_that_shows_it_slower(factors):
    answer = trend_answer(nights(*factors))
    assert (answer.verdict, "".join(test.name for test in answer.pair or ())) == CASES[factors]


def test_a_test_of_another_load_is_no_baseline():
    other = comparability.Test("other", make_result(duration=30, rates={"list_runs": 1}))
    assert [test.name for test in trend_answer([other, *nights(1, 1)]).pair] == ["1", "2"]


def test_the_wording():
    upgraded = nights(1, 15, 15)
    for test in upgraded[1:]:
        test.result.server.version = "2.17.0"
    trends = {str(factors): nights(*factors) for factors in CASES} | {"upgraded": upgraded}
    said = (f"{name}\n  " + "\n  ".join(trend_answer(tests).sentences) for name, tests in trends.items())
    golden("compare/trend.txt", "\n".join(said) + "\n")
