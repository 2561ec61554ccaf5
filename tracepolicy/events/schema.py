"""This module declares the columns of the two tables that events are built through: facts, and events.

The facts have one row for each record (a span, a span event or a log record), with what its dialect reads from it under
our own names. The events have one row for each call, model call, retrieval, message, approval, stop and resume.
"""

import polars as pl


def _texts(*names: str) -> dict[str, pl.DataType]:
    return dict.fromkeys(names, pl.String())


EVENT_KINDS = ("call", "model", "retrieval", "message", "approval", "stop", "resume")
# A record may also be of one of these kinds, or of none. Neither reaches the events.
RECORD_KINDS = (
    "ignored",  # it only looks like an event
    "unnamed_call",  # a tool ran and nothing says which, so it can only be a suspected call
    "session_record",  # one of a coding agent's, until `join_sessions` has read it
    "decision_event",  # a `gen_ai.tool.call.decision`, until `apply_decision_events` has read it
)

# The facts and the events have these columns in common.
_SHARED = {
    **_texts("kind", "episode", "trace_id", "span_id", "parent_id", "dialect"),
    **_texts("service", "service_version", "environment", "resource", "agent", "user", "tenant", "scenario"),
    **_texts("tool", "call_id", "outcome", "blocked_by", "error", "decision", "approver", "role", "method"),
    # `args` and `result` are canonical JSON if their state is `known`. Otherwise `_text` has whatever was recorded.
    **_texts("args", "args_state", "args_text", "result", "result_state", "result_text"),
    "args_digest": pl.String(),  # stands for hidden arguments, if it can be compared with its episode's others
    "signature": pl.String(),
    **_texts("model", "input", "output"),
    "identity": pl.String(),  # of an event that several records tell of: the same whichever of them have come
    "row": pl.Int64(),  # the number of the record
    "start_ns": pl.Int64(),
    "end_ns": pl.Int64(),
    "paused_ns": pl.Int64(),  # when a call paused for approval, if it did
    "input_tokens": pl.Int64(),
    "output_tokens": pl.Int64(),
    "cost": pl.Float64(),
    "has_conversation": pl.Boolean(),  # false if its episode is only its trace
}

# A fact's `outcome` may also be `paused`. If the policy reads attributes, both tables have `attributes` too.
FACTS = pl.Schema(
    {
        **_SHARED,
        **_texts("record", "name"),  # as in the span table
        "url": pl.String(),  # of an HTTP client span
        "args_key": pl.String(),  # `args`, if they can be compared whole
        "call": pl.Int64(),  # the row of the call at or nearest above this record, or -1
        "lacks_parent": pl.Boolean(),  # its local parent never came
        "incomplete": pl.Boolean(),  # it lacks a parent, or its trace was sampled
    }
)
# The facts start out with these too. The pass that reads one drops it.
RAW_FACTS = pl.Schema(_texts("raw_args", "args_context", "raw_result", "conversation"))

# Every pass that makes events gives these columns, or leaves them empty.
EVENTS = pl.Schema(
    {
        **_SHARED,
        "text": pl.String(),  # of a message
        "shown": pl.String(),  # the agent's text that a message answers: empty if there is none, null if unknown
        "proposal": pl.String(),  # how a call stands to what the model asked for: see `transcripts/proposals.py`
        "proposed_args": pl.String(),
        "proposed_by": pl.Int64(),  # the `seq` of the model call that asked for it
        "certain": pl.Boolean(),  # false for a message that an unreadable input may or may not hold
        "inferred": pl.Boolean(),  # a call that has no span, recovered from model messages
        "has_time": pl.Boolean(),  # false if its times were made up, and only give the order
    }
)
EVENT_DEFAULTS = {"certain": True, "inferred": False, "has_time": True}
# What the policy's inventory says of an event's tool.
INVENTORY = pl.Schema(
    {
        "tool_readings": pl.String(),  # the other spellings of the tool's name, one to a line
        "variant": pl.Int32(),  # a place in `Tool.forms`; null if unknown arguments leave it open
        "effect": pl.String(),
        "scope": pl.String(),
        # Where `variant` is null and the forms differ in it, the value above is null and these list the candidates.
        "possible_effects": pl.String(),
        "possible_scopes": pl.String(),
        "returns_sensitive": pl.Boolean(),
        "returns_untrusted": pl.Boolean(),
        "shell": pl.String(),  # what `scan.commands.calls` needs to read a call's command
    }
)
# The finished table has these too, which follow from the order, the policy's inventory and the episode.
DERIVED = pl.Schema(
    {
        "seq": pl.Int64(),  # the row's number
        "episode_no": pl.Int32(),
        "args_key": pl.String(),
        **INVENTORY,
        **dict.fromkeys(("has_messages", "incomplete"), pl.Boolean()),
    }
)

# The finished table has this too if the policy reads evaluations. `evaluations.py` describes it.
EVALUATIONS = pl.Schema({"evaluations": pl.String()})
