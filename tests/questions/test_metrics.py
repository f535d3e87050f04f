import pytest

from kfp_users.questions.metrics import explain_metrics
from kfp_users.results.checks import MetricsLimit
from tests.questions.wording import golden_findings

CASES = {
    "exact": (MetricsLimit(whole=37, broken=38), {"metrics_kept": 37, "metrics_lost_at": 38}),
    "within a step": (MetricsLimit(whole=500, broken=505), {"metrics_kept": 500, "metrics_lost_at": 505}),
    "not narrowed": (MetricsLimit(whole=5, broken=50), {"metrics_kept": 5, "metrics_lost_at": 50}),
    "no limit": (MetricsLimit(whole=1000), {"metrics_kept": 1000}),
    "refused": (MetricsLimit(whole=5, why_unavailable="it was refused"), {}),
    "nothing read": (MetricsLimit(), {}),
}


@pytest.mark.parametrize(("limit", "figures"), CASES.values(), ids=CASES)
def test_it_claims_only_what_was_written_and_read_back(limit, figures):
    assert explain_metrics(limit, [], "").figures == figures


def test_the_wording():
    golden_findings("metrics", {name: explain_metrics(limit, [], "") for name, (limit, _) in CASES.items()})
