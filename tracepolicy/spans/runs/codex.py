"""This module reads Codex's rollout files, and what `codex exec --json` prints."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tracepolicy.spans.formats.loose import Json, as_list, derived_id, first, nanoseconds
from tracepolicy.spans.references import Reference, RunFound
from tracepolicy.spans.runs import codex_tools
from tracepolicy.spans.runs.codex_scripts import named_calls
from tracepolicy.spans.runs.messages import parts_of, read_input, read_message, role_of
from tracepolicy.spans.runs.output import RunOutput
from tracepolicy.spans.runs.run import CallResult, Run, failure
from tracepolicy.spans.runs.values import (
    decoded,
    dumped,
    looks_like_tool_use,
    object_at,
    text_of,
    unknown_tool_use,
)

_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted", "world_state")
# Events that repeat what a response item records, or that are about the user's own commands.
_REPEATS = re.compile(
    "exec_|patch_|apply_patch_|mcp_|web_search|view_image|image_gen|collab_|guardian|item_|terminal_|sub_?agent|dynamic_tool|hook_"
)
_TIME_ORDERED_ID = re.compile("[0-9a-f]{8}-[0-9a-f]{4}-7")
_SCRIPT, _NESTED_ID = "exec", "exec-"
_SCRIPT_ERROR = re.compile(r"^Script error:\n((\w+) (?:verification )?failed.*)", re.MULTILINE)


@dataclass
class _Script:
    """A script of code mode that has not ended, with how many calls of each tool were reported while it ran."""

    text: str
    named: list[tuple[str, Any]]  # the calls in its text
    reported: Counter[str] = field(default_factory=Counter)
    recognised: Counter[str] = field(default_factory=Counter)  # the same calls, by `_call_key`
    unexplained: list[tuple[str, str, CallResult, int]] = field(default_factory=list)  # tool, id, failure and its time

    def unreported(self) -> list[tuple[str, Any]]:
        """Return the calls in the text that no report accounts for, by its arguments or else by its tool."""
        left, recognised, others = self.reported.copy(), self.recognised.copy(), []
        for tool, args in self.named:
            if recognised[key := _call_key(tool, args)]:
                recognised[key] -= 1
                left[tool] -= 1
            else:
                others.append((tool, args))
        unreported = []
        for tool, args in others:
            left[tool] -= 1
            if left[tool] < 0:
                unreported.append((tool, args))
        return unreported


class CodexReader:
    """A reader of the lines of one file, which may be of several sessions, one after another."""

    def __init__(self, output: RunOutput) -> None:
        self.has_begun = False
        self._output = output
        self._run: Run | None = None
        self._thread = ""
        self._may_repeat = self._is_repeating = False  # a fork's file begins with its parent's history
        self._total: Json = {}
        self._errors: dict[Any, str] = {}  # by call id, for MCP calls, whose output does not show a failure
        self._scripts: dict[str, _Script] = {}
        self._assumed: Counter[str] = Counter()  # calls taken from a script's text, which may still be reported

    def claims(self, line: Json) -> bool:
        """Tell whether a line is surely Codex's."""
        kind = line.get("type")
        if isinstance(line.get("payload"), dict):
            return kind in _LINES or (self.has_begun and "timestamp" in line)
        is_item = role_of(line) is not None or "record_type" in line or str(kind).startswith(("item.", "turn."))
        return _is_header(line) or (self.has_begun and is_item)

    def read(self, line: Json, place: str) -> None:
        self.has_begun = True
        kind, time = line.get("type"), nanoseconds(line.get("timestamp"))
        payload = line["payload"] if isinstance(line.get("payload"), dict) else line
        if kind == "session_meta" or _is_header(line):
            self._begin(object_at(payload, "meta") or payload)
            return
        if not self._run:  # an excerpt
            self._begin({"id": derived_id(dumped(line), 32)})
        run = self._run
        assert run
        if kind == "turn_context" or payload.get("type") in ("task_started", "turn_started"):
            run.model = payload.get("model") or run.model
            self._note_turn(payload.get("turn_id"))
            return
        if self._is_repeating:
            return
        for thread in filter(None, _spawned(run, payload)):
            self._output.references.append(Reference.to(f"the sub-agent {thread}", place, f"thread {thread}"))
        if kind == "event_msg":
            self._read_event(run, payload, time)
        elif str(kind).startswith(("item.", "turn.")):
            self._read_printed(run, line)
        elif kind == "response_item" or payload is line:
            self._read_item(run, payload, time)
        elif kind not in _LINES and looks_like_tool_use(line) and not run.has_asked(payload.get("call_id")):
            raise unknown_tool_use(kind)

    def close(self) -> None:
        if self._run:
            for script in self._scripts.values():
                _explain_failures(self._run, script, "")
            self._run.close()

    def _begin(self, header: Json) -> None:
        thread = str(first(header, "id", "thread_id", "session_id"))
        if thread == self._thread or self._may_repeat:
            return
        self.close()
        source = object_at(header, "source")
        spawn = object_at(object_at(source, "subagent"), "thread_spawn")
        parent = first(header, "parent_thread_id") or spawn.get("parent_thread_id") or header.get("forked_from_id")
        root = header.get("session_id")
        run = self._run = Run(
            self._output.spans, "codex", thread, str(root if root not in (None, thread) else parent or thread)
        )
        run.version, run.is_delegated = header.get("cli_version"), "subagent" in source
        run.workspace = header.get("cwd")
        if run.is_delegated:
            run.agent = first(spawn | header, "agent_path", "agent_role", "agent_nickname") or "subagent"
        self._thread, self._may_repeat, self._is_repeating = thread, bool(parent), False
        self._total, self._scripts = {}, {}
        self._output.references.append(RunFound.named(f"thread {thread}"))

    def _note_turn(self, turn: Any) -> None:
        """Note whether a turn is copied. Copies get new timestamps, but an id begins with the time when it was made."""
        if self._may_repeat and turn:
            times = [found[0] for each in (str(turn), self._thread) if (found := _TIME_ORDERED_ID.match(each))]
            self._may_repeat = self._is_repeating = len(times) == 2 and times[0] < times[1]

    def _read_event(self, run: Run, event: Json, time: int) -> None:
        kind, item, info = str(event.get("type")), object_at(event, "item"), object_at(event, "info")
        if kind == "token_count":
            total, usage = object_at(info, "total_token_usage"), object_at(info, "last_token_usage")
            if usage and (not total or total != self._total):  # it is sent again when only a rate limit changes
                self._total = total
                run.count(usage.get("input_tokens"), usage.get("output_tokens"))
        elif kind == "mcp_tool_call_end":
            result = object_at(event, "result")
            if "Err" in result or object_at(result, "Ok").get("isError"):
                self._errors[event.get("call_id")] = failure(text_of(result.get("Err") or result["Ok"].get("content")))
        elif kind == "item_completed" and (call := codex_tools.reported_call(item)):
            if str(item.get("id")).startswith(_NESTED_ID):
                self._read_nested(run, item["id"], call, nanoseconds(event.get("started_at_ms")) or time, time)
            elif call[2].error and run.tool_of(item.get("id")):
                self._errors[item["id"]] = call[2].error
        elif looks_like_tool_use(event, 0) and not (_REPEATS.match(kind) or run.has_asked(event.get("call_id"))):
            raise unknown_tool_use(kind)

    def _read_item(self, run: Run, item: Json, time: int) -> None:
        kind, call_id = str(item.get("type")), item.get("call_id")
        if kind.endswith("_output") and call_id in self._scripts:
            self._end_script(run, call_id, text_of(item.get("output")), time)
        elif kind.endswith("_output") and call_id in self._errors:
            result = codex_tools.result_of(run.tool_of(call_id), item.get("output"))
            result.error = result.error or self._errors.pop(call_id)
            run.answer(call_id, result, time)
        elif item.get("role") == "user":
            kinds = as_list(object_at(item, "internal_chat_message_metadata_passthrough").get("content_item_kinds"))
            for at, part in enumerate(parts_of(item)):
                is_users = at >= len(kinds) or str(kinds[at]).startswith(("user.", "unknown"))
                read_input(run, {"content": part}, time, is_users=is_users)
        else:
            read_message(run, item, time)
            if kind == "custom_tool_call" and item.get("name") == _SCRIPT:
                text = str(item["input"])
                self._scripts[item["call_id"]] = _Script(text, list(named_calls(text)))

    def _read_printed(self, run: Run, line: Json) -> None:
        """Read an event of `codex exec --json`, which ends each turn with the thread's total of tokens so far."""
        if usage := object_at(line, "usage"):
            if (usage.get("input_tokens") or 0) < (self._total.get("input_tokens") or 0):  # the count began again
                run.counted.clear()
            self._total = usage
            run.count_up_to(usage.get("input_tokens"), usage.get("output_tokens"))
        else:
            _read_printed_item(run, line)

    def _read_nested(self, run: Run, call_id: str, call: tuple[str, Any, CallResult], start: int, end: int) -> None:
        """Read a call that a script made."""
        tool, args, result = call
        if self._assumed[key := _call_key(tool, args)]:
            self._assumed[key] -= 1
            return
        if script := next(reversed(self._scripts.values()), None):
            script.reported[tool] += 1
            script.recognised[key] += 1
            # Codex reports only a command's line, and not that it asked to leave the sandbox, for one.
            alike = [given for name, given in script.named if _call_key(name, given) == key]
            if alike and all(given == alike[0] for given in alike):
                args = alike[0]
        run.ask(tool, call_id, args, start)
        if script and result.error == failure(None):
            script.unexplained.append((tool, call_id, result, end))
        else:
            run.answer(call_id, result, end)

    def _end_script(self, run: Run, call_id: str, output: str, time: int) -> None:
        """Put a script's calls in its place, as Codex's telemetry does. A script that calls no tool stays a call.

        Codex reports no call that it refused, and in some modes none at all. Those are taken from the script's text.
        """
        script = self._scripts.pop(call_id)
        error = _SCRIPT_ERROR.search(output) if output.startswith("Script failed") else None
        whole = CallResult(output, failure(output) if output.startswith("Script failed") else None)
        if not script.named and not script.reported:
            run.answer(call_id, whole, time)
            return
        run.replace_with_text(call_id, script.text)
        unreported = script.unreported()
        _explain_failures(run, script, error[1] if error and not unreported else "")
        for at, (tool, args) in enumerate(unreported, 1):
            # The output is kept once, and an error is known to be a call's own if it quotes it or there is no other.
            result = CallResult(output if at == len(unreported) else None, whole.error)
            if error and error[2] == tool and (len(unreported) == 1 or codex_tools.is_refusal_of(args, error[1])):
                result = codex_tools.result_of(tool, error[1])
            self._assumed[_call_key(tool, args)] += not result.error and args is not None
            run.ask(tool, f"{call_id}/{at}", args, time)
            run.answer(f"{call_id}/{at}", result, time)


def _explain_failures(run: Run, script: _Script, error: str) -> None:
    """Write the calls that were reported as failed with no cause. Only the script's error tells of a refusal."""
    for tool, call_id, result, time in script.unexplained:
        is_its_own = len(script.unexplained) == 1 and error.startswith(f"{tool} failed")
        run.answer(call_id, codex_tools.result_of(tool, error) if is_its_own else result, time)


def _spawned(run: Run, payload: Json) -> list[Any]:
    """Return the threads of the sub-agents that a line tells of, whose calls are in files of their own."""
    item = object_at(payload, "item") or payload
    if item.get("type") == "function_call_output" and run.tool_of(item.get("call_id")) == codex_tools.SPAWN:
        output = decoded(text_of(item.get("output")))
        return [output.get("agent_id")] if isinstance(output, dict) else []
    return as_list(item.get("receiver_thread_ids" if item.get("tool") == codex_tools.SPAWN else "agent_thread_id"))


def _call_key(tool: str, args: Any) -> str:
    """Return a text that is equal for a call in a script and for Codex's report of that call."""
    return dumped([tool, args.get("cmd", args) if isinstance(args, dict) else args])


def _is_header(line: Json) -> bool:
    """Tell whether a line opens `codex exec --json`, or a rollout of the layout that has no envelopes."""
    is_old = {"id", "timestamp"} < line.keys() <= {"id", "timestamp", "instructions", "git"}
    return is_old or (line.get("type") == "thread.started" and "thread_id" in line)


def _read_printed_item(run: Run, line: Json) -> None:
    """Read an item of `codex exec --json`, which has no times and no prompts."""
    item = object_at(line, "item")
    is_complete = line["type"] == "item.completed"
    if call := codex_tools.reported_call(item):
        if not run.tool_of(item["id"]):
            run.reply(0)
            run.ask(call[0], item["id"], call[1], 0)
        if is_complete:
            run.answer(item["id"], call[2], 0)
    elif first(item, "type", "item_type") in ("agent_message", "assistant_message"):
        if is_complete:
            run.reply(0)
            run.say(item["text"], 0)
    elif looks_like_tool_use(item) or "command" in item:
        raise unknown_tool_use(first(item, "type", "item_type"))
