from kfp_users.results.readings import MAX_POINTS, Readings


def test_between_includes_both_ends_and_is_empty_in_a_gap():
    readings = Readings("CPU", "cores", [(0, 1.0), (2, 2.0), (4, 3.0), (60, 4.0)])
    assert (readings.between(2, 4), readings.between(5, 59)) == ([2, 3], [])
    assert readings.series().points == [(0, 1, 1), (2, 2, 2), (4, 3, 3), (60, 4, 4)]


def test_thinning_keeps_the_spike_and_the_gap():
    values = [(at, 9.0 if at == 1234 else 1.0) for at in range(10_000) if not 4000 < at < 6000]
    points = Readings("CPU", "cores", values).series().points
    assert 300 < len(points) <= MAX_POINTS
    assert max(highest for _, _, highest in points) == 9
    assert max(mean for _, mean, _ in points) < 2
    assert not [at for at, _, _ in points if 4000 < at < 6000]
