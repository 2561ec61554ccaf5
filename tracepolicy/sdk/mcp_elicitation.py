"""This module words the form that asks an MCP client's user about a call.

It imports no `mcp`, so that the proxy can use it too.
"""

from typing import Any

from tracepolicy.model.text import printable
from tracepolicy.sdk.questions import Question

METHOD = "elicitation"  # of the approval that the answer is recorded as
QUESTION_KEY = "tracepolicy.approval"  # in `inputRequests` and `inputResponses`


def approval_form(question: Question, arguments: str) -> dict[str, Any]:
    """Return a form with no fields. `arguments` is JSON text. No part of the call can add a line to the message."""
    action = printable(f"Allow {question.tool} with {arguments}?")
    text = f"{action}\n\nWhy you are asked: {printable(question.reason)}"
    return {"message": text, "requestedSchema": {"type": "object", "properties": {}}}
