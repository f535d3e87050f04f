"""YAML that Go's parsers, which KFP and Kubernetes use, read as it was meant."""

import re
from typing import Any

import yaml

# They take these for numbers and booleans (1e3, 0o7, y), where PyYAML would leave them bare.
_NEEDS_QUOTES = re.compile(r"[-+.\d]|[ynYN]?\Z")


class GoDumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: GoDumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"' if _NEEDS_QUOTES.match(text) else None)


GoDumper.add_representer(str, _represent_text)
