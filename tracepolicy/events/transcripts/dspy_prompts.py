"""This module finds the user's words in the prompt that DSPy's ReAct writes in the user's role at each step."""

import re

# DSPy writes a field as `<name>` and `</name>` around its value, or as `[[ ## name ## ]]` above it.
_BUDGET = re.compile(r"(?m)^(?:<turn_budget>|\[\[ ## turn_budget ## \]\])\n(?:Turn \d+ of \d+|No turns remain)")
_FIELD = re.compile(r"(?m)^(?:<(\w+)>|\[\[ ## \w+ ## \]\])\n")


def users_texts(text: str | None) -> list[str | None]:
    """Return the user's part of a text in the user's role: all of it, unless it is such a prompt.

    A later step has no input field, and so nothing of the user's. Of several fields, any may be a retrieved document,
    so the user's words are unknown.
    """
    if text is None or "turn_budget" not in text or not (budgets := list(_BUDGET.finditer(text))):
        return [text]
    inputs = text[: budgets[-1].start()].strip()
    if not inputs:
        return []
    first = _FIELD.match(inputs)
    if first is None or _FIELD.search(inputs, first.end()):
        return [None]
    return [inputs[first.end() :].removesuffix(f"</{first[1]}>").strip()]
