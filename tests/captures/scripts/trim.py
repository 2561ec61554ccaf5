"""This module cuts stack traces, the frameworks' own prompts and the machine's names out of a capture."""

import json
import re

DROPPED = re.compile(r"exception\.stacktrace|host\..*|process\..*")

# A text may be JSON inside JSON, so a line break is a real one or any number of backslashes and an `n`.
BREAK = r"(?:\n|\\+n)"
STACKS = re.compile(rf"Traceback \(most recent call last\):.*?{BREAK}(?=\w)|{BREAK} {{4}}at [^\n\\\"]*", re.DOTALL)

# Only the wording goes. The tags and parts around it stay, because a reader meets them in real traces.
PROMPTS = re.compile(
    "|".join(
        [
            r"Given the conversation, format [\w ]+\.",  # LlamaIndex
            r"Output should be in JSON format [\w ]+:",  # Genkit
            r"Use the following information [\w ]+:",
            r"Output format \(replace placeholders\):",  # DSPy
            r"Use this format for text outputs\.[\w ,.]+",
            r"You are an Agent\..*?`submit`\.",
            r"In adhering to this structure[\w ,]+:",
            r"Your current turn and [\w ]+\.",
            r"Submit the final outputs [\w ]+\.",
        ]
    ),
    re.DOTALL,
)


def trimmed(value, folder):
    """Return an OTLP/JSON value with `[prompt]` for each prompt, `/app` for the folder, and no stack traces."""
    if isinstance(value, dict):
        return {key: trimmed(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [trimmed(item, folder) for item in value if not DROPPED.fullmatch(item.get("key", ""))]
    if not isinstance(value, str):
        return value
    text = PROMPTS.sub("[prompt]", STACKS.sub("", value)).replace(str(folder), "/app")
    if is_json(value) and not is_json(text):
        raise ValueError(f"Trimming broke this JSON: {value}")
    return text


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
