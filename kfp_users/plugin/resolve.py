"""What `kfp-load run` would make of a command line, for `kfp-load plan`."""

from collections.abc import Sequence

from locust.env import Environment

from kfp_users.master.options import TestOptions
from kfp_users.master.preflight import choose_load, request_of
from kfp_users.plugin import patches
from kfp_users.plugin.options import add_options, read_options
from kfp_users.scenario.model import Scenario


def resolve(arguments: Sequence[str], run_time: float | None) -> tuple[TestOptions, Scenario]:
    """With Locust's own parser, so that its configuration files and variables count. `run_time` overrides theirs."""
    parser = patches.parser_without_listeners()
    add_options(parser)
    parser.prog = "kfp-load plan"
    parsed = parser.parse_args(arguments)
    parsed.named_classes = patches.take_class_names(parsed)
    parsed.run_time = run_time or parsed.run_time
    options = read_options(parsed)
    scenario, _, _ = choose_load(Environment(parsed_options=parsed), options, request_of(options))
    return options, scenario
