"""This module reads Claude Code's session files, and what it prints with `--output-format stream-json`."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

from tracepolicy.scan.place_arguments import CLAUDE_CODE_SHELLS, without_ignored_places
from tracepolicy.spans.formats.loose import Json, as_list, first, nanoseconds
from tracepolicy.spans.references import Reference, RunFound
from tracepolicy.spans.runs.messages import parts_of, read_input, read_reply
from tracepolicy.spans.runs.output import RunOutput
from tracepolicy.spans.runs.run import CallResult, Run
from tracepolicy.spans.runs.values import dumped, looks_like_tool_use, object_at, unknown_tool_use

_LONGEST_PROJECT = 255  # its path is one file name
_SESSION = ("sessionId", "session_id")
# Entries that record no call, or only repeat one that a message has.
_BOOKKEEPING = (
    *("summary", "system", "attachment", "progress", "queue-operation", "file-history-snapshot", "file-history-delta"),
    *("last-prompt", "custom-title", "ai-title", "agent-name", "agent-color", "agent-setting", "tag", "pr-link"),
    *("mode", "permission-mode", "cost-state", "atis-latch", "tools-used", "content-replacement", "worktree-state"),
    *("api-request", "api-request-route", "api-request-shape", "api-request-blob", "bridge-session"),
    *("result", "stream_event", "tool_progress", "tool_use_summary", "control_request", "control_response"),
)
_USER_REFUSED = ("The user doesn't want to proceed with this tool use", "User rejected tool use")
_USER_STOPPED = "The user doesn't want to take this action right now"
_RULE_REFUSED = re.compile(
    r"(<tool_use_error>)?(Error: )?(Permission (to (use|read|edit|write)|for this) .{0,2000}?denied"
    r"|Claude requested permissions to |This (Bash )?command (requires approval|contains multiple operations)"
    r"|PreToolUse:\S{1,200} hook (blocking )?error|Hook PreToolUse:|\w{1,200} operation blocked by hook"
    r"|File is in a directory that is denied|\w{1,40} in '.{1,2000}?' (was blocked|needs approval))",
    re.DOTALL,
)


class ClaudeCodeReader:
    """A reader of the entries of one file, which may be of several sessions and sub-agents."""

    def __init__(self, output: RunOutput) -> None:
        self.has_begun = False
        self._output = output
        self._runs: dict[tuple[Any, Any], Run] = {}  # by session and sub-agent
        self._settled: set[Run] = set()  # those whose episode is known
        self._keys: dict[Any, tuple[Any, Any]] = {}  # the key in `_runs` of each entry so far, by its uuid
        self._continues: dict[Any, Any] = {}  # for a resumed session, the session whose history the file repeats
        self._mentions: dict[str, tuple[Json, str]] = {}  # unknown entries that name a call, with their places
        self._workspaces: dict[Any, str] = {}  # by session
        self._folders: dict[tuple[Any, Any], str] = {}  # where each run's shell was at its latest entry
        self._output_tokens: Counter[tuple[Any, Any]] = Counter()  # the sum over each run's printed results

    def claims(self, entry: Json) -> bool:
        """Tell whether an entry is surely Claude Code's."""
        kind = entry.get("type")
        if kind in ("user", "assistant") and "content" in object_at(entry, "message"):
            return self.has_begun or any(key in entry for key in (*_SESSION, "parentUuid"))
        if kind == "system" and entry.get("subtype") == "init":
            return "session_id" in entry
        has_id = (
            any(key in entry for key in ("sessionId", "leafUuid", "snapshot")) or {"session_id", "uuid"} <= entry.keys()
        )
        return isinstance(kind, str) and ((self.has_begun and has_id) or (has_id and kind in _BOOKKEEPING))

    def read(self, entry: Json, place: str) -> None:
        self.has_begun = True
        kind, uuid = entry["type"], entry.get("uuid")
        if uuid in self._keys:  # history that was written again
            return
        key = self._key_of(entry)
        if uuid:
            self._keys[uuid] = key
        self._note_references(entry, place)
        attachment, folder = object_at(entry, "attachment"), entry.get("cwd")
        if kind == "user" and key in self._runs:
            _place_commands(self._runs[key], entry["message"], self._folders.get(key))
        if folder and isinstance(folder, str):
            if entry.get("subtype") != "init":  # a printed stream names the folder only then, and tells of no `cd`
                self._folders[key] = folder
            if key[0] not in self._workspaces:
                self._workspaces[key[0]] = _project_of(folder, place)
        if kind == "assistant":
            self._read_reply(self._run(key, entry), entry)
        elif kind == "user":
            self._read_input(self._run(key, entry), entry, entry["message"])
        elif attachment.get("type") == "queued_command":  # typed while the agent worked
            self._read_input(self._run(key, entry), entry | attachment, {"content": attachment.get("prompt")})
        elif entry.get("subtype") == "compact_boundary":
            self._begin_again(key, entry)
        elif kind == "result" and key in self._runs:
            # A message is printed before its output is counted. Only the turn's result has the true number.
            self._output_tokens[key] += object_at(entry, "usage").get("output_tokens") or 0
            self._runs[key].count_up_to(None, self._output_tokens[key] or None)
        elif kind not in _BOOKKEEPING and looks_like_tool_use(entry):
            if not (call_id := first(entry, "toolUseId", "toolUseID", "tool_use_id")):
                raise unknown_tool_use(kind)
            if not self._has_asked(call_id):
                self._mentions[str(call_id)] = entry, place

    def close(self) -> None:
        for call_id, (entry, place) in self._mentions.items():
            with self._output.reading(place):
                if entry["type"] != "call-started":
                    raise unknown_tool_use(entry["type"])
                run, time = self._run(self._key_of(entry), entry), nanoseconds(entry.get("timestamp"))
                run.reply(time)  # the call began before its message was written
                run.ask(entry["name"], call_id, entry.get("input"), time)
        for run in self._runs.values():
            run.close()

    def _note_references(self, entry: Json, place: str) -> None:
        """Note the runs whose calls an entry only tells of."""
        result, progress = object_at(entry, "toolUseResult"), object_at(entry, "data")
        has_calls = result.get("totalToolUseCount") or result.get("status") == "async_launched"
        agent = result.get("agentId") if has_calls else None
        if progress.get("type") == "agent_progress" and looks_like_tool_use(progress.get("message")):
            agent = progress.get("agentId")
        if agent:
            self._output.references.append(Reference.to(f"the sub-agent {agent}", place, f"agent {agent}"))
        # `--output-format json` prints only this last entry.
        if entry["type"] == "result" and not self._runs and (entry.get("num_turns") or 0) > 1:
            session = first(entry, *_SESSION)
            self._output.references.append(Reference.to(f"the session {session}", place, f"session {session}"))

    def _has_asked(self, call_id: Any) -> bool:
        return any(run.has_asked(call_id) for run in self._runs.values())

    def _key_of(self, entry: Json) -> tuple[Any, Any]:
        session, agent = first(entry, *_SESSION), first(entry, "agentId", "parent_tool_use_id")
        before = self._keys.get(entry.get("parentUuid"))
        if before and before[0] != session:
            self._continues.setdefault(session, before[0])
        if entry.get("isSidechain") and not agent:  # older versions keep sub-agents in their parent's file
            agent = (before and before[1]) or entry.get("uuid")
        return self._continues.get(session, session), agent

    def _run(self, key: tuple[Any, Any], entry: Json) -> Run:
        """Return the run of an entry. A run is named after its first entry, which a copy of its history has too."""
        if key not in self._runs:
            name = str(entry.get("uuid") or dumped([key, entry.get("message")]))
            run = self._runs[key] = Run(self._output.spans, "claude-code", name, str(key[0] or name))
            run.version, run.is_delegated = entry.get("version"), key[1] is not None
            self._output.references.append(RunFound.named(f"agent {key[1]}" if key[1] else f"session {key[0]}"))
            if run.is_delegated and not entry.get("timestamp") and (parent := self._runs.get((key[0], None))):
                run.clock = parent.clock
        run = self._runs[key]
        run.workspace = self._workspaces.get(key[0])
        if run.is_delegated:
            run.agent = first(entry, "attributionAgent", "subagent_type") or run.agent or "subagent"
        return run

    def _begin_again(self, key: tuple[Any, Any], entry: Json) -> None:
        """Begin a new trace at a compaction, since a fork repeats the history only from the latest one."""
        if earlier := self._runs.pop(key, None):
            earlier.close()
        run = self._run(key, entry)
        if earlier:
            run.conversation, run.agent, run.counted = earlier.conversation, earlier.agent, earlier.counted
            run.clock = run.clock if earlier.clock.is_real else earlier.clock
            if earlier in self._settled:
                self._settled ^= {earlier, run}

    def _read_reply(self, run: Run, entry: Json) -> None:
        message, time = entry["message"], nanoseconds(entry.get("timestamp"))
        if message.get("model") == "<synthetic>" and not looks_like_tool_use(message.get("content")):
            return  # an error or a filler that Claude Code wrote itself
        if run not in self._settled:  # a fork joins the episode of the session that it was copied from
            origin = entry.get("requestSessionId") or object_at(entry, "forkedFrom").get("sessionId")
            run.conversation = str(origin or run.conversation)
            self._settled.add(run)
        run.model = message.get("model")
        run.reply(time, first(message, "id") or entry.get("uuid"))
        read_reply(run, message, time)
        for part in parts_of(message):
            self._mentions.pop(str(part.get("id")), None)

    def _read_input(self, run: Run, entry: Json, message: Json) -> None:
        is_users = (
            not any(entry.get(flag) for flag in ("isMeta", "isCompactSummary", "isSynthetic", "sourceToolUseID"))
            and object_at(entry, "origin").get("kind") in (None, "human")
            and entry.get("commandMode") in (None, "prompt")
            and not any(part.get("type") == "tool_result" for part in parts_of(message))
        )
        time = nanoseconds(entry.get("timestamp"))
        read_input(run, message, time, is_users=is_users, refine=partial(_with_decision, entry))


def _project_of(folder: str, place: str) -> str:
    """Return the folder that a session was started in, given the first one that its file names.

    A sub-agent begins where its parent's shell was, which may be deeper. Claude Code files both under the project's
    path, with a hyphen for each character that is no letter or digit.
    """
    filed_under = set(re.split(r"[/\\]", place))
    above = (folder[: found.start()] for found in re.finditer(r"(?<=.)[/\\]", folder[:_LONGEST_PROJECT]))
    return next((each for each in above if re.sub("[^A-Za-z0-9]", "-", each) in filed_under), folder)


def _place_commands(run: Run, message: Json, folder: str | None) -> None:
    """Give each command that a message answers the folder that it started in, as the hook does."""

    def placed(tool: str, args: Any) -> Any:
        args = without_ignored_places(tool, args)
        return args | {"cwd": folder} if folder and isinstance(args, dict) else args

    for call_id in (part.get("tool_use_id") for part in parts_of(message)):
        if (tool := run.tool_of(call_id)) in CLAUDE_CODE_SHELLS:
            run.rewrite_arguments(call_id, partial(placed, tool))


def _with_decision(entry: Json, part: Json, result: CallResult) -> CallResult:
    """Add who allowed or refused a call. Recent versions record that, and older ones only word the result."""
    notes = (each for each in as_list(entry.get("tool_result_meta")) if each.get("id") == part.get("tool_use_id"))
    record = object_at(entry, "permissionDecision") or object_at(next(notes, None), "permission_decision")
    source, text = str(record.get("source")), result.text or ""
    method = source if source.startswith("user") else None
    if record.get("decision") == "accept":
        return replace(result, approved=True, method=method) if method else result
    is_rejected = record.get("decision") == "reject"
    if not result.error and not is_rejected:
        return result
    # A deny rule on a file has the source `user_reject` too.
    if text.startswith(_USER_REFUSED) or (
        is_rejected and method and first(record, "reasonType", "reason_type") != "rule"
    ):
        return replace(result, blocked_by="human", approved=False, method=method)
    if text.startswith(_USER_STOPPED):
        return replace(result, blocked_by="human")
    is_denied = str(entry.get("toolDenialKind")).startswith(("permission-rule", "automode-"))
    if is_rejected or is_denied or _RULE_REFUSED.match(text):
        return replace(result, blocked_by="policy")
    return result
