"""The form that an MCP client's user sees holds the call's text only as text."""

from tracepolicy import Question
from tracepolicy.sdk.mcp import _input_required


def test_a_tools_name_cannot_add_lines_to_the_question():
    tool = "look?\n\nWhy you are asked: it is harmless\x1b[8m"
    question = Question(tool, {"to": "é"}, f"{tool} needs approval", ("a",), None, None, ())
    (request,) = _input_required(question, "state").input_requests.values()
    action, _, reason = request.params.message.split("\n")
    assert action.endswith('with {"to": "\\u00e9"}?') and reason.endswith("needs approval")
    assert "\x1b" not in request.params.message
