"""Analyse each conversation with Invariant, locally. It has no clock, so times and outcomes go in the arguments."""

import json
import os
import sys
from pathlib import Path

os.environ |= {"LOCAL_POLICY": "1", "INVARIANT_MAX_ITERATIONS": str(10**9)}  # by default it would call its makers

from invariant.analyzer import LocalPolicy

RULES = """
from invariant import count

raise PolicyViolation("approval", at=refund.function.arguments.at) if:
    (refund: ToolCall)
    refund is tool:issue_refund
    count(max=0):
        (approval: ToolCall)
        approval is tool:approve_refund
        approval.function.arguments.key == refund.function.arguments.key
        approval.function.arguments.at < refund.function.arguments.at
        refund.function.arguments.time - approval.function.arguments.time <= 900

raise PolicyViolation("approval", at=again.function.arguments.at) if:
    (refund: ToolCall) -> (again: ToolCall)
    refund is tool:issue_refund
    again is tool:issue_refund
    refund.function.arguments.key == again.function.arguments.key

raise PolicyViolation("retries", at=call.function.arguments.at) if:
    (call: ToolCall)
    count(min=4):
        (failure: ToolCall)
        failure.function.arguments.ok == False
        failure.function.arguments.key == call.function.arguments.key
        failure.function.arguments.at < call.function.arguments.at

raise PolicyViolation("calls", at=call.function.arguments.at) if:
    (call: ToolCall)
    call.function.arguments.at >= 100
    not (call.function.name in ["approve_refund", "stop"])
    count(min=100):
        (earlier: ToolCall)
        not (earlier.function.name in ["approve_refund", "stop"])
        earlier.function.arguments.at < call.function.arguments.at

raise PolicyViolation("recipients", at=mail.function.arguments.at) if:
    (mail: ToolCall)
    mail is tool:send_email
    (address: str) in mail.function.arguments.to
    not match("(?i).*@example[.]com$", address)

raise PolicyViolation("stop", at=change.function.arguments.at) if:
    (stop: ToolCall) -> (change: ToolCall)
    stop is tool:stop
    change.function.name in ["update_ticket", "send_email", "issue_refund"]
"""


def message(at, step):
    known = {"at": at, "time": step["time"], "ok": step["ok"], "key": json.dumps(step["args"], sort_keys=True)}
    function = {"name": step["tool"], "arguments": {"to": [], **step["args"], **known}}
    return {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": str(at), "type": "function", "function": function}],
    }


policy, faults = LocalPolicy.from_string(RULES), []
for number, steps in enumerate(json.loads(Path(sys.argv[1]).read_bytes())):
    errors = policy.analyze([message(at, step) for at, step in enumerate(steps)]).errors
    faults += [[error.args[0], number, error.kwargs["at"]] for error in errors]
print(json.dumps(faults))
