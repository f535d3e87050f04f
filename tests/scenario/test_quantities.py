import pytest

from kfp_users.scenario import quantities
from kfp_users.scenario.model import Rate
from kfp_users.scenario.words import Invalid


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (90, ["90s", "1m30s", "1m 30s", "1.5m", "1,5 min", "1 minute and 30 seconds", "0:01:30", "90\u00a0S"]),
        (5400, ["1.5 h", "1h30m", "90 minutes", "1:30:00", "5 400 s", "5_400s"]),
        (0.5, ["500ms", ".5s", "0,500 s", "5e2 ms"]),
        (3960, ["1.1h"]),
        (0, ["0", "0s", "-0"]),
    ],
)
def test_times(seconds, spellings):
    assert [quantities.seconds(text) for text in spellings] == [seconds] * len(spellings)


@pytest.mark.parametrize(
    ("rate", "spellings"),
    [
        (Rate(0.5), ["30/min", "30 / min", "30 per minute", "30/M", "0.5/s", "1/2s", "every 2s", "30 calls a minute"]),
        (Rate(1 / 300), ["1/5m", "12/h", "1 per 5 minutes"]),
        (Rate(2), ["120 rpm", "120rpm", "120 QPM", "7200 rph"]),
        (Rate(0.1, True), ["6/min/user", "6 per minute per user", "6/user/min", "0.1 rps/user"]),
        (Rate(100_000), ["100000/s", "1e5/s", "100 000 QPS"]),
    ],
)
def test_rates(rate, spellings):
    assert [quantities.rate(text) for text in spellings] == [rate] * len(spellings)


@pytest.mark.parametrize(
    ("text", "value"), [("010", 10), ("1,000", 1000), ("1_000", 1000), ("1,000,000", 10**6), ("20.0", 20), ("+5", 5)]
)
def test_whole_numbers(text, value):
    assert quantities.whole(text, 0, 10**6) == value


@pytest.mark.parametrize(
    ("text", "value"), [("1MB", 10**6), ("1 mb", 10**6), ("1.5kB", 1500), ("512Mi", 2**29), ("2GiB", 2**31), ("7", 7)]
)
def test_sizes(text, value):
    assert quantities.spelled_size(text)[0] == value


@pytest.mark.parametrize(
    ("parse", "text", "says"),
    [
        (quantities.rate, "30", "has no unit"),
        (quantities.rate, "0/s", "Remove the line"),
        (quantities.rate, "0", "Remove the line"),
        (quantities.rate, "-1/s", "negative"),
        (quantities.rate, "nan/s", "isn't a rate"),
        (quantities.rate, ".inf", "isn't a rate"),
        (quantities.rate, "1e999/s", "out of range"),
        (quantities.rate, "100001/s", "limit of 100,000/s"),
        (quantities.rate, "1/0s", "limit of 100,000/s"),
        (quantities.rate, "1,500/s", "`1500` or `1.500`"),
        (quantities.rate, "6/user", "isn't a rate"),
        (quantities.rate, "6/min/worker", "isn't a rate"),
        (quantities.rate, "1/5", "isn't a rate"),
        (quantities.rate, "5 users/min", "isn't a rate"),
        (quantities.seconds, "300", "has no unit"),
        (quantities.seconds, "1:30", "`1m30s` or `1h30m`"),
        (quantities.seconds, "1m30", "isn't a time"),
        (quantities.seconds, "1m-30s", "negative"),
        (quantities.seconds, "5m 5m", "same unit twice"),
        (quantities.seconds, "1 30s", "separators"),
        (quantities.seconds, "366d", "365 days"),
        (quantities.positive_seconds, "0s", "above zero"),
        (quantities.decimal, ".nan", "isn't a finite number"),
        (quantities.decimal, "9" * 5000, "too long"),
        (quantities.spelled_share, "101%", "isn't a share"),
        (quantities.spelled_size, "1 floppy", "isn't a size"),
        (quantities.spelled_size, "500m", "isn't a size"),
        (lambda text: quantities.whole(text, 1, 5000), "1.000", "ambiguous"),
        (lambda text: quantities.whole(text, 1, 5000), "2.5", "whole number from 1 to 5,000"),
    ],
)
def test_what_is_ambiguous_or_impossible_is_refused(parse, text, says):
    with pytest.raises(Invalid) as refusal:
        parse(text)
    assert says in str(refusal.value)
