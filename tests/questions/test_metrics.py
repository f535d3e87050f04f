import pytest

from kfp_users.questions.metrics import explain_metrics
from kfp_users.results.checks import MetricsLimit


@pytest.mark.parametrize(
    ("limit", "opening", "answered"),
    [
        (MetricsLimit(whole=37, broken=38), "A run keeps 37 metrics.", True),
        (MetricsLimit(whole=500, broken=505), "A run keeps 500 metrics.", True),
        (MetricsLimit(whole=5, broken=50), "A run keeps at least 5 metrics.", True),
        (MetricsLimit(whole=1000), "A run keeps at least 1,000 metrics", True),
        (MetricsLimit(whole=5, why_unavailable="it was refused"), "The limit is not available: it was refused", False),
        (MetricsLimit(), "The limit is not available", False),
    ],
)
def test_it_claims_only_what_was_written_and_read_back(limit, opening, answered):
    finding = explain_metrics(limit, [], "")
    assert finding.headline.startswith(opening) and bool(finding.figures) == answered
