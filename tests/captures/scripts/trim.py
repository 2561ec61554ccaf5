"""This module cuts stack traces, the frameworks' own prompts and the machine's names out of a capture."""

import re

DROPPED = re.compile(r"exception\.stacktrace|host\..*|process\..*")

# A text may be JSON inside JSON, so a line break is a real one or any number of backslashes and an `n`.
CUTS = [
    re.compile(r"(\n|\\+n)*Traceback \(most recent call last\):.*", re.DOTALL),
    re.compile(r"(\n|\\+n) {4}at [^\n\\\"]*"),
]


def trimmed(value, folders):
    """Return an OTLP/JSON value without those parts, and with `/app` in place of each of the folders."""
    if isinstance(value, dict):
        return {key: trimmed(item, folders) for key, item in value.items()}
    if isinstance(value, list):
        return [trimmed(item, folders) for item in value if not DROPPED.fullmatch(item.get("key", ""))]
    if isinstance(value, str):
        for cut in CUTS:
            value = cut.sub("", value)
        for folder in folders:
            value = value.replace(str(folder), "/app")
    return value
