"""A scenario's tree into a Scenario: the top-level keys, and the rules that span sections."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from kfp_users.scenario import fields, sections
from kfp_users.scenario.custom import CustomOperations
from kfp_users.scenario.expectations import pod_startup_objective, read_expectations
from kfp_users.scenario.fields import Fields, Keys, attempt, keep, listed, read_fields, text
from kfp_users.scenario.load_section import LoadSection
from kfp_users.scenario.model import Observe, Scenario, Stage
from kfp_users.scenario.operations import Trait
from kfp_users.scenario.paths import existing_file
from kfp_users.scenario.pipelines_section import MAX_WIDTH, PipelinesSection, read_format, word
from kfp_users.scenario.questions import QUESTIONS
from kfp_users.scenario.recorded_section import read_recorded
from kfp_users.scenario.sustained import sustained
from kfp_users.scenario.tree import Node
from kfp_users.scenario.words import Invalid
from kfp_users.text import duration

T = TypeVar("T")

SCENARIO_KEYS: Keys = {
    "description": lambda node: "" if node.is_empty or node.text == "" else " ".join(text(node).split()),
    "users": fields.whole(1, 1_000_000),
    "spawn_rate": sections.read_spawn_rate,
    "duration": fields.positive_seconds,
    "stages": keep,
    "warmup": fields.seconds,
    "drain": fields.seconds,
    "arrivals": fields.one_of("even", "poisson"),
    "seed": fields.whole(0, 2**63 - 1),
    "namespaces": sections.read_namespaces,
    "users_from": keep,
    "image": word,
    "format": read_format,
    "width": fields.whole(1, MAX_WIDTH),
    "pipelines": keep,
    "preload": keep,
    "load": keep,
    "limits": sections.read_limits,
    "abort": sections.read_abort,
    "observe": keep,
    "wait_for": sections.read_wait_for,
    "expect": keep,
    "checks": fields.flag,
    "find": fields.one_of(*QUESTIONS),
    "search": sections.read_search,
    "cleanup": sections.read_cleanup,
    "recorded": read_recorded,
}


def parse_scenario(root: Node, operations: Collection[str]) -> Scenario:
    if root.pairs is None:
        cause = "the file is empty" if root.is_empty else "a scenario is a mapping, and this isn't one"
        root.report(f"{cause}. Start with `load:` and, indented below it, a line such as `start_run: 10/min`.")
        root.source.raise_problems()
    top = attempt(root, lambda node: read_fields(node, SCENARIO_KEYS, "a scenario"), "the scenario") or Fields()
    values = top.values

    def section(key: str, read: Callable[[Node], T]) -> T | None:
        return attempt(values.pop(key), read, key) if key in values else None

    catalog = PipelinesSection(values.pop("image", None), values.pop("format", None), values.pop("width", None))
    section("pipelines", catalog.define_all)
    custom = CustomOperations(set(operations))
    values["users_from"] = section("users_from", partial(_read_users_from, custom=custom)) or []
    preloads = sections.Preloads(catalog)
    values["preload"] = section("preload", preloads.read)
    stages = section("stages", partial(sections.read_stages, preloads=preloads)) or []
    values["stages"] = [stage for stage in stages if stage]

    demand = LoadSection(catalog, custom, _length(top, stages))
    if "load" not in top.given:
        root.report("`load` is missing. Add `load:` and, indented below it, a line such as `start_run: 10/min`.")
    section("load", demand.read_all)
    demand.add_targets()
    if catalog.width and not catalog.take_width and not root.source.problems:
        fix = "Remove it, or the `width` in a fanout's `params`."
        top.given["width"].report(f"width: it applies to each `fanout` without a width, and there is none. {fix}")

    observe = section("observe", partial(sections.read_observe, loads=list(demand.names))) or Observe()
    if values.get("find") == "pod-startup":
        observe = replace(observe, pods=True)
    steps = [load.name for load in demand.loads if load.has(Trait.WRITES_STEPS)]
    read_expect = partial(
        read_expectations, loads=demand.names, steps=steps, pipelines=catalog.pipelines, observe=observe
    )
    expect = section("expect", read_expect) or []
    if values.get("find") == "pod-startup" and all(each.subject != "pod_startup" for each in expect):
        expect.append(pod_startup_objective())
    values["gates"] = [each for each in expect if each.metric == "answer"]
    expect = [each for each in expect if each.metric != "answer"]
    if values["gates"] and (values.get("find") != "capacity" or stages):
        fix = "Add `find: capacity` and remove `stages`, or remove the line."
        top.given["expect"].report(f"expect: `capacity` and `headroom` are answers of a search. {fix}")
    if "search" in top.given and (values.get("find") != "capacity" or stages):
        top.given["search"].report("search: it applies only to `find: capacity` without `stages`. Remove it.")
    if values.get("find") and any(stage.ramp_from is not None for stage in values["stages"]):
        top.given["stages"].report("stages: `find` judges each stage at one rate, so none can ramp. Remove `ramp`.")
    if values.get("abort") == "never":
        values["abort"] = None

    root.source.raise_problems()
    rest: dict[str, Any] = {"load": demand.loads, "pipelines": catalog.pipelines, "observe": observe, "expect": expect}
    scenario = Scenario(name=root.source.path.stem, path=str(root.source.path), **values, **rest)
    # A trial of a search is too short for the bursts to recur in it.
    return sustained(scenario) if scenario.searches else scenario


def _length(top: Fields, stages: list[Stage | None]) -> float | None:
    """How long arrivals go on, if the file settles it."""
    if stages and "duration" in top.given:
        top.given["duration"].report("duration: the stages already set the length. Remove `duration` or `stages`.")
        return None
    length: float | None = top.values.get("duration")
    if stages and all(stages):
        length = sum(stage.duration for stage in stages if stage)
    if length is not None and (warmup := top.values.get("warmup", 0)) >= length:
        cause = (
            f"{duration(warmup)} leaves nothing to measure, as it is the first part of the test's {duration(length)}"
        )
        top.given["warmup"].report(f"warmup: {cause}. Shorten it, or lengthen the test.")
    return length


def _read_users_from(node: Node, custom: CustomOperations) -> list[str]:
    def read(item: Node) -> str:
        path = existing_file(text(item), item.source.path.parent)
        if path.suffix != ".py":
            raise Invalid("this isn't a Python file. Name one that ends in `.py`.")
        custom.read(path)
        return str(path)

    paths = [attempt(item, read, "users_from") for item in listed(node)]
    # The operations of a file that couldn't be read shouldn't each be one more error.
    custom.complete = custom.complete and all(paths)
    return list(dict.fromkeys(filter(None, paths)))
