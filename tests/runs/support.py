"""Builders of runs in the shapes that their programs save, and a way to audit them."""

import json
from itertools import count

import tracepolicy
from tests.support import cli

NO_WIPE = "rules: [{id: no-wipe, when: {tool: wipe}, forbid: true}]"
UUID = "0a1b2c3d-0000-4000-8000-000000000001"
_numbers = count(1)


def _time(number):
    return f"2026-03-01T{number // 3600:02}:{number // 60 % 60:02}:{number % 60:02}.000Z"


def lines(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def save(folder, files):
    """Write a list of entries, or several by their paths, and return the folder. Text and bytes go as they are."""
    root = folder / "runs"
    for name, content in (files if isinstance(files, dict) else {"run.jsonl": files}).items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        data = lines(content) if isinstance(content, list) else content
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return root


def audit(folder, files, policy=NO_WIPE, **options):
    (path := folder / "policy.yaml").write_text(policy)
    return tracepolicy.audit(save(folder, files), policy=path, **options)


def events(folder, files, kind, *fields):
    """Return the fields of each event of a kind: a value if there is one field, and otherwise a tuple."""
    printed = cli("events", "--format", "jsonl", save(folder, files)).stdout
    rows = [tuple(map(each.get, fields)) for each in map(json.loads, printed.splitlines()) if each["kind"] == kind]
    return rows if len(fields) > 1 else [row[0] for row in rows]


# Claude Code


def entry(kind, **fields):
    number = next(_numbers)
    return {"type": kind, "sessionId": "s", "uuid": f"u{number}", "timestamp": _time(number)} | fields


def user(content, **fields):
    return entry("user", message={"role": "user", "content": content}, **fields)


def assistant(content, message_id=None, **fields):
    message = {"id": message_id or f"m{next(_numbers)}", "role": "assistant", "model": "m", "content": content}
    return entry("assistant", message=message, **fields)


def use(tool, call_id, args=None, **fields):
    return assistant([{"type": "tool_use", "id": call_id, "name": tool, "input": args or {}}], **fields)


def result(call_id, content="ok", *, is_error=False, **fields):
    return user([{"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}], **fields)


def turn(tool, **fields):
    call_id = f"c{next(_numbers)}"
    return [user("go", **fields), use(tool, call_id, **fields), result(call_id, **fields), assistant("Done", **fields)]


def printed(entries):
    """Return entries as `--output-format stream-json` prints them."""
    body = [{"type": each["type"], "message": each["message"], "session_id": "s"} for each in entries[1:]]
    return [{"type": "system", "subtype": "init", "session_id": "s"}, *body, FINAL]


FINAL = {"type": "result", "subtype": "success", "session_id": "s", "uuid": "last", "num_turns": 2, "result": "Done"}


# Codex


def line(kind, **payload):
    return {"timestamp": _time(next(_numbers)), "type": kind, "payload": payload}


def item(kind, **fields):
    return line("response_item", type=kind, **fields)


def said(role, text):
    return item("message", role=role, content=[{"type": "input_text", "text": text}])


def function(tool, output="ok", **args):
    call_id = f"c{next(_numbers)}"
    asked = item("function_call", name=tool, call_id=call_id, arguments=json.dumps(args))
    return [asked, item("function_call_output", call_id=call_id, output=output)]


def rollout(*body, **header):
    return [line("session_meta", **{"id": "t"} | header), said("user", "go"), *body]


def executed(*items):
    """Return what `codex exec --json` prints for these items."""
    done = [{"type": "item.completed", "item": {"id": f"item_{at}"} | each} for at, each in enumerate(items)]
    return [{"type": "thread.started", "thread_id": "t"}, {"type": "turn.started"}, *done]


# ATIF and lists of messages


def step(tool, observed=(), **fields):
    calls = [{"tool_call_id": "c", "function_name": tool, "arguments": {}}]
    results = [{"source_call_id": "c", "content": "ok"} | dict(observed)]
    return {"source": "agent", "tool_calls": calls, "observation": {"results": results}} | fields


def trajectory(*steps, **fields):
    body = [{"source": "user", "message": "go"}, *steps]
    return {"schema_version": "ATIF-v1.7", "session_id": "s", "steps": body} | fields


def chat(tool, call_id="c"):
    return [
        {"role": "user", "content": "go"},
        {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": tool, "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": call_id, "content": "ok"},
    ]
