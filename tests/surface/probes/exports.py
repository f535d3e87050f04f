"""Describes what `kfp_users` exports and the options that it gives Locust, whose import patches the process."""

import inspect
import json
import sys

import kfp_users


def parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def describe(wanted):
    locust_before = "locust" in sys.modules
    exports = {name: getattr(kfp_users, name) for name in kfp_users.__all__}

    import locust
    from locust.argument_parser import get_parser

    signatures = {}
    for name in wanted:
        owner, _, member = name.partition(".")
        found = getattr(exports.get(owner), member, None) if member else exports.get(owner)
        if callable(found):
            signatures[name] = parameters(found)
    parser = get_parser(default_config_files=[])
    return {
        "imports_locust_at_once": locust_before,
        "exports": {
            name: [base.__name__ for base in value.__mro__] if inspect.isclass(value) else []
            for name, value in exports.items()
        },
        "signatures": signatures,
        "locust_events": [name for name, value in exports.items() if getattr(locust.events, name, None) is value],
        "options": {
            flag: {
                "variable": getattr(action, "env_var", None),
                "takes_value": action.nargs != 0,
                "default": parser.get_default(action.dest),
                "choices": dict.fromkeys(action.choices or (), True),
            }
            for action in parser._actions
            for flag in action.option_strings
        },
    }


if __name__ == "__main__":
    print(json.dumps(describe(json.load(sys.stdin)), default=repr))
