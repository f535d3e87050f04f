"""The `load` section."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from kfp_users.scenario import fields, quantities
from kfp_users.scenario.custom import CustomOperations
from kfp_users.scenario.fields import Fields, Keys, advice, attempt, entries, read_fields, report_duplicate, text
from kfp_users.scenario.model import MAX_BURST, Load
from kfp_users.scenario.operations import (
    OPERATIONS,
    Choice,
    Name,
    Operation,
    Option,
    Size,
    WholeNumber,
    WholeSeconds,
)
from kfp_users.scenario.pipelines_section import PipelinesSection
from kfp_users.scenario.tree import Node
from kfp_users.scenario.words import Invalid, choose, fold, match, own_name, quote
from kfp_users.text import duration

LOAD_KEYS: Keys = {
    "do": fields.keep,
    "rate": fields.scalar(quantities.rate),
    "count": fields.whole(1, MAX_BURST),
    "at": fields.seconds,
    "over": fields.seconds,
    "in_flight": fields.whole(1, 1_000_000),
}
# Not `runs` or `metrics`, which may be meant as a line's name.
_LINE_KEYS = (*LOAD_KEYS, "pipeline", "page_size", "scope")


def _reader(option: Option) -> Callable[[Node], Any]:
    match option:
        case WholeNumber():
            return fields.whole(option.low, option.high)
        case WholeSeconds():
            return fields.scalar(_whole_seconds)
        case Size():
            return fields.scalar(partial(_size, option.high))
        case Choice():
            return fields.one_of(*option.choices)
        case Name():
            return text


def _whole_seconds(typed: str) -> float:
    if not (value := quantities.positive_seconds(typed)).is_integer():
        raise Invalid(f"{quote(typed)} can't be used, as KFP schedules in whole seconds. Write it like `10s`.")
    return value


def _size(most: int, typed: str) -> int:
    if (count := quantities.spelled_size(typed)[0]) > most:
        raise Invalid(f"{quote(typed)} is more than every store takes. Write `{most // 1000}kB` or less.")
    return count


def subject_name(typed: str) -> str:
    """A name of the user's that `expect` can tell from its fixed subjects."""
    if match(typed, ("api", "run", "pod_startup")) or fold(typed).startswith(("run.", "apiserver.")):
        raise Invalid(f"{quote(typed)} already has a meaning in `expect`. Choose another name.")
    return own_name(typed)


class LoadSection:
    """Reads the lines of `load`."""

    def __init__(self, catalog: PipelinesSection, custom: CustomOperations, length: float | None) -> None:
        self.catalog, self.custom, self.length = catalog, custom, length
        self.operations = [*OPERATIONS, *sorted(custom.names - OPERATIONS.keys())]
        self.loads: list[Load] = []
        # Broken lines too, or each expectation about one would be one more error.
        self.names: dict[str, Node] = {}

    def read_all(self, node: Node) -> None:
        if not node.pairs and not node.items and node.text is None:
            raise Invalid("no operation is named. Add a line such as `start_run: 10/min`.")
        for typed, key, value in entries(node):
            name = match(typed, self.operations) or attempt(key, fields.scalar(subject_name), "load")
            if name in self.names:
                report_duplicate(key, self.names[name])
            elif name not in self.operations and value.pairs is None and match(typed, _LINE_KEYS):
                fix = "Put it under one, as in `start_run: {rate: 10/min, pipeline: noop}`."
                key.report(f"{quote(typed)} is a key of an operation, not of `load`. {fix}")
            elif name:
                self.names[name] = key
                self._read(name, key, value)

    def add_targets(self) -> None:
        """Call last, so that a built-in which the scenario uses itself keeps its own defaults."""
        for load in self.loads:
            if load.built_in and (target := load.built_in.acts_on):
                self.catalog.target(target, self.names[load.name])

    def _read(self, name: str, key: Node, node: Node) -> None:
        if node.pairs is None:
            found = Fields({"rate": attempt(node, LOAD_KEYS["rate"], name)}, {"rate": key})
        else:
            found = read_fields(node, LOAD_KEYS, name, others=True)
        self._check_timing(name, key, found)
        do = self._operation(name, key, found.values.pop("do", None))
        if do is None:
            return
        built_in = OPERATIONS.get(do)
        options = self._options(do, built_in, Node(key.source, key.line, pairs=found.others))
        pipeline = options.pop("pipeline", {})
        if not pipeline and (built_in is None or built_in.pipeline):
            pipeline = {self.catalog.built_in("noop", key): 1.0}
        self.loads.append(Load(name=name, do=do, pipeline=pipeline, options=options, **found.values))

    def _operation(self, name: str, key: Node, do: Node | None) -> str | None:
        typed = attempt(do, text, "do") if do else name
        if typed is None:
            return None
        if not self.custom.complete and typed.isidentifier():
            return match(typed, self.operations) or typed
        if do:
            return attempt(do, lambda _: choose(typed, self.operations, "an operation"), "do")
        if name not in self.operations:
            fix = f"{advice(name, self.operations)} (A line with a name of your own needs `do:`.)"
            key.report(f"{quote(name)} isn't an operation. {fix}")
            return None
        return name

    def _options(self, do: str, operation: Operation | None, node: Node) -> dict[str, Any]:
        if operation is None:
            found = read_fields(node, {"pipeline": self.catalog.mix}, do, others=True)
            return found.values | {re.sub(r"[\s-]+", "_", text(key)): fields.data(value) for key, value in found.others}
        # The common keys were taken out already; they are here to be suggested.
        keys = {**LOAD_KEYS, **{key: _reader(option) for key, option in operation.takes.items()}}
        if operation.pipeline:
            keys["pipeline"] = self.catalog.mix
        return operation.options | read_fields(node, keys, f"`{do}`").values

    def _check_timing(self, name: str, key: Node, found: Fields) -> None:
        given = found.given
        if "rate" in given and "count" in given:
            key.report(f"{name}: it has both `rate` and `count`. Keep one, or make the burst a line of its own.")
        elif "rate" not in given and "count" not in given:
            key.report(f"{name}: it has neither `rate` nor `count`. Add one, such as `rate: 10/min`.")
        elif "rate" in given and "at" in given:
            given["at"].report("at: only a burst has a time. Remove it, or write `count` instead of `rate`.")
        elif "rate" in given and "over" in given:
            given["over"].report("over: only a burst is spread. Remove it, or write `count` instead of `rate`.")
        elif self.length is not None and (at := found.values.get("at", 0)) >= self.length:
            cause = f"{duration(at)} isn't before the end of the test, at {duration(self.length)}"
            given["at"].report(f"at: {cause}. Move the burst earlier, or lengthen the test.")
        elif self.length is not None and (end := found.values.get("at", 0) + found.values.get("over", 0)) > self.length:
            cause = f"the burst lasts until {duration(end)}, and the test ends at {duration(self.length)}"
            given["over"].report(f"over: {cause}. Shorten the burst, or lengthen the test.")
