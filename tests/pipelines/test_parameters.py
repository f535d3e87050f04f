import pytest

from tests.pipelines.samples import ARGO, TEKTON, V2, load, refusal, uploaded, write


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("epochs", " 12 ", 12),
        ("epochs", 12.0, 12),
        ("epochs", "1,000", 1000),
        ("rate", "1e-3", 0.001),
        ("rate", "1.0e-15", 1e-15),
        ("rate", 2, 2.0),
        ("label", 2024, "2024"),
        ("label", 3.1, "3.1"),
        ("label", "", ""),
        ("dry_run", "Yes", True),
        ("dry_run", False, False),
        ("shards", "[1, 2]", [1, 2]),
        ("extra", '{"a": null}', {"a": None}),
        ("size", "large", "large"),
    ],
)
def test_what_is_unambiguous_is_converted(tmp_path, name, typed, value):
    result = load(write(tmp_path, V2), params={name: typed}).parameters[name]
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("name", "typed", "fix"),
    [
        ("epochs", 1.5, "a whole number"),
        ("epochs", True, "a whole number"),
        ("epochs", 2**53 + 1, "a whole number"),
        ("epochs", None, "a whole number"),
        ("rate", "nan", "a number"),
        ("rate", "1,000", "a number"),
        ("label", True, "text in quotes"),
        ("dry_run", "maybe", "true or false"),
        ("shards", "1, 2", "a list"),
        ("shards", "[NaN]", "a list"),
        ("extra", [1], "a mapping"),
        ("size", "huge", 'one of "small", "large"'),
    ],
)
def test_the_rest_is_refused_with_what_to_write(tmp_path, name, typed, fix):
    assert f"Write {fix}" in refusal(write(tmp_path, V2), params={name: typed})


def test_all_problems_come_together(tmp_path):
    params = {"rate": "fast", "colour\n\x1b[2J": 1, "dry-run": True, "Dry Run": True}
    message = refusal(write(tmp_path, V2), params=params, will_run=True)
    parts = ['"rate" is "fast"', 'no parameter "colour', '"dry_run" is given twice', '"epochs" has no default']
    assert all(part in line for part, line in zip(parts, message.split("\n"), strict=True))
    assert "\x1b" not in message


@pytest.mark.parametrize("text", [V2, ARGO, TEKTON], ids=["v2", "argo", "tekton"])
def test_only_a_pipeline_that_runs_needs_its_parameters(tmp_path, text):
    path = write(tmp_path, text)
    assert load(path).parameters == {}
    (line,) = refusal(path, will_run=True).split("\n")
    assert '"epochs" has no default' in line


def test_v1_parameters_are_strings(tmp_path):
    package = load(write(tmp_path, ARGO), will_run=True, params={"epochs": 3, "note": True, "shards": ["a"]})
    assert package.parameters == {"epochs": "3", "note": "True", "shards": '["a"]'}


def test_v1_parameters_are_also_in_the_spec_because_v2beta1_drops_them(tmp_path):
    argo, tekton = (uploaded(load(write(tmp_path, text), params={"epochs": 3}))["spec"] for text in (ARGO, TEKTON))
    for parameters in (argo["arguments"]["parameters"], tekton["params"]):
        assert {"name": "epochs", "value": "3"} in parameters
        assert {"name": "shards", "value": "[1, 2, 3]"} in parameters
