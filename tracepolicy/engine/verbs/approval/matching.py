"""This module works out, in SQL, which call each decision (an approval or a denial) belongs to.

A decision belongs to the call that it was made inside of, or else to the first later call that ran and that it names,
by call id or by arguments. That call is its `owner`, and uses it up. To make this an equality join, calls and decisions
each get a row for every `partition_key` under which they can meet, such as `id c1` or `args {...}`.
"""

from dataclasses import dataclass

from tracepolicy.engine.arguments import arguments_key
from tracepolicy.engine.context import RuleContext
from tracepolicy.policy.verbs import RequireApproval
from tracepolicy.sql.interval_join import NEVER, interval_join
from tracepolicy.sql.trust import ANY_EVENT, TRUSTED

PARTITION_COLUMNS = "episode_no, tool, service, partition_key"
_NAMES_OF_THE_PERSON = {"approver", "role", "method", "service", "environment", "agent", "tenant"}


@dataclass(frozen=True)
class Matching:
    """The names of the three SQL steps that hold the result of matching."""

    calls: str  # every call, selected or not, of a tool that the rule selects
    decisions: str  # with `owner`, the call that used each one up
    pairs: str  # the `seq` of a `call`, and of a `decision` that belongs to it


def is_before(decision: str, call: str, skew: int) -> str:
    """Return SQL for whether the decision came before the call started, allowing for clock skew."""
    return f"{decision}.decided_ns <= {call}.start_ns + {allowance(decision, call, skew)}"


def allowance(decision: str, call: str, skew: int) -> str:
    """Return SQL for how far the clocks of a decision and a call may differ: `skew`, if their services do."""
    return f"CASE WHEN {decision}.service != {call}.service THEN {skew} ELSE 0 END" if skew else "0"


def match_decisions(context: RuleContext, spec: RequireApproval, subjects: str) -> Matching:
    """Add the steps that pair decisions with calls. `subjects` names the step with the selected calls."""
    query, skew = context.query, context.policy.clock_skew
    calls, decisions = _calls_and_decisions(context, spec, subjects)
    # A decision meets a call by id or by arguments. A denial that gives neither meets any call of the tool.
    # One with an id of its own looks for its arguments only among calls that no other decision names.
    call_keys = query.step(
        "call_keys",
        f"""
        SELECT seq, episode_no, tool, service, start_ns, ran, unnest([
            'id ' || call_id, 'args ' || key, CASE WHEN NOT is_named THEN 'unnamed ' || key END, 'any'
        ]) AS partition_key
        FROM {calls}
        """,
    )
    decision_keys = query.step(
        "decision_keys",
        f"""
        SELECT d.seq, d.episode_no, d.tool, c.service, d.decided_ns - {allowance("d", "c", skew)} AS from_ns,
               coalesce('args ' || d.key,
                        CASE WHEN d.call_id IS NULL AND d.decision = 'denied' THEN 'any' END) AS action_key,
               unnest(CASE WHEN d.call_id IS NULL THEN [action_key]
                           ELSE ['id ' || d.call_id, 'unnamed ' || d.key] END) AS partition_key
        FROM {decisions} d {each_service(calls, skew)}
        """,
    )
    first_after = query.step(
        "first_call_after",
        f"""
        SELECT k.seq, min(c.seq) AS call, min(c.start_ns) AS start_ns
        FROM {decision_keys} k ASOF JOIN (
            SELECT {PARTITION_COLUMNS}, start_ns, min(seq) AS seq
            FROM {call_keys} SEMI JOIN {decision_keys} USING (episode_no, partition_key) WHERE ran GROUP BY ALL
        ) c ON k.episode_no = c.episode_no AND k.tool = c.tool AND k.service = c.service
           AND k.partition_key = c.partition_key AND k.from_ns <= c.start_ns
        GROUP BY k.seq
        """,
    )
    owned = query.step(
        "owned",
        f"""
        SELECT d.*, f.call AS owner, f.start_ns AS owner_ns, NULL::BIGINT AS owner_depth
        FROM {decisions} d LEFT JOIN {first_after} f USING (seq)
        """,
    )
    more_pairs: list[str] = []
    if len(context.events.ancestors):
        owned, more_pairs = _decided_inside_a_call(context, calls, owned)
    is_blocked = context.events.table["outcome"] == "blocked"
    if (is_blocked if context.reported is None else is_blocked & context.reported).any():
        # A blocked call is given what it would have had if it had run, and uses nothing up.
        unused = (
            f"SELECT k.*, owner, owner_ns FROM {decision_keys} k JOIN {owned} USING (seq) WHERE owner_depth IS NULL"
        )
        more_pairs.append(_pair_without_using_up(context, spec, owned, unused, f"FROM {call_keys} WHERE NOT ran"))
    if spec.reusable:
        reusable = f"""SELECT DISTINCT seq, episode_no, tool, service, from_ns, action_key AS partition_key,
                                       NULL::BIGINT AS owner, NULL::BIGINT AS owner_ns FROM {decision_keys}"""
        more_pairs.append(_pair_without_using_up(context, spec, owned, reusable, f"FROM {call_keys}"))
    pairs = [f"SELECT owner AS call, seq AS decision FROM {owned} WHERE owner IS NOT NULL", *more_pairs]
    return Matching(calls, owned, query.step("pairs", "\nUNION ALL\n".join(pairs)))


def each_service(calls: str, skew: int) -> str:
    """Return a join that repeats each decision `d` for each service `c` among its episode's calls.

    The allowance for clock skew depends on both services. Without skew there is one service, the empty text.
    """
    if not skew:
        return "CROSS JOIN (SELECT '' AS service) c"
    return f"JOIN (SELECT DISTINCT episode_no, service FROM {calls}) c USING (episode_no)"


def _calls_and_decisions(context: RuleContext, spec: RequireApproval, subjects: str) -> tuple[str, str]:
    """Add the steps `calls` and `decisions`, for the tools that the rule selects.

    In both, `key` stands for the compared arguments, and is NULL if they are unknown. A call `is_named` if an earlier
    decision has its id.
    """
    query, skew = context.query, context.policy.clock_skew
    key = arguments_key(query, spec.match, "e")
    service = "coalesce(e.service, '')" if skew else "''"
    tools = query.step("tools", f"SELECT DISTINCT tool FROM {subjects}")
    trusted = TRUSTED if context.policy.trust else ANY_EVENT
    decisions = query.step(
        "decisions",
        f"""
        SELECT e.seq, e.episode_no, e.tool, e.call_id, {key} AS key, {service} AS service, e.end_ns AS decided_ns,
               e.has_time, e.decision, e.approver, {trusted} AS is_trusted, e.args_state != 'omitted' AS gives_args,
               gives_args OR e.call_id IS NOT NULL OR key IS NOT NULL AS names_an_action, {_person(spec)} AS person
        FROM events e WHERE e.kind = 'approval' AND (e.tool IS NULL OR e.tool IN (FROM {tools}))
        """,
    )
    named = query.step(
        "named_ids",
        f"""
        SELECT episode_no, call_id, {service} AS service, min(end_ns) AS decided_ns
        FROM events e WHERE kind = 'approval' AND call_id IS NOT NULL GROUP BY ALL
        """,
    )
    calls = query.step(
        "calls",
        f"""
        SELECT c.*, EXISTS (
            FROM {named} d WHERE d.episode_no = c.episode_no AND d.call_id = c.call_id AND {is_before("d", "c", skew)}
        ) AS is_named
        FROM (
            SELECT e.seq, e.episode_no, e.tool, e.call_id, {key} AS key, {service} AS service, e.start_ns, e.end_ns,
                   e.has_time, e.outcome != 'blocked' AS ran
            FROM events e SEMI JOIN {tools} USING (tool) WHERE e.kind = 'call'
        ) c
        """,
    )
    return calls, decisions


def _person(spec: RequireApproval) -> str:
    """Return SQL for a text that two decisions share only if `by` cannot tell them apart."""
    names = sorted(spec.by.names - {"user", "lists"}) if spec.by else []
    if not _NAMES_OF_THE_PERSON.issuperset(names):
        return "e.seq::VARCHAR"
    return f"to_json([{', '.join(f'e.{name}' for name in names)}])::VARCHAR" if names else "''"


def _decided_inside_a_call(context: RuleContext, calls: str, owned: str) -> tuple[str, list[str]]:
    """Give a decision that was made under a running call to that call, whatever came after.

    Returns the corrected step `owned`, and a query for the further pairs with blocked calls, which use nothing up.
    """
    context.space.load("ancestors", context.events.ancestors)
    around = context.query.step(
        "calls_around",
        f"""
        SELECT d.seq, c.seq AS call, c.ran, a.depth
        FROM {owned} d JOIN ancestors a USING (seq) JOIN {calls} c ON c.seq = a.call
        WHERE c.tool = d.tool AND c.end_ns >= d.decided_ns
        """,
    )
    owned = context.query.step(
        "owned",
        f"""
        SELECT d.* REPLACE (coalesce(a.call, d.owner) AS owner, a.depth AS owner_depth)
        FROM {owned} d LEFT JOIN (
            SELECT seq, arg_min(call, depth) AS call, min(depth) AS depth FROM {around} WHERE ran GROUP BY seq
        ) a USING (seq)
        """,
    )
    blocked = f"""SELECT a.call, d.seq FROM {around} a JOIN {owned} d USING (seq)
                  WHERE NOT a.ran AND coalesce(a.depth < d.owner_depth, true)"""
    return owned, [blocked]


def _pair_without_using_up(
    context: RuleContext, spec: RequireApproval, decisions: str, intervals: str, probes: str
) -> str:
    return pair_with_open_decisions(context, spec, decisions, intervals, probes, also_equal="d.gives_args, d.key, ")


def pair_with_open_decisions(
    context: RuleContext, spec: RequireApproval, decisions: str, intervals: str, probes: str, also_equal: str = ""
) -> str:
    """Return a query that pairs each call in `probes` with the decisions that are open to it when it starts.

    `intervals` has a row for each decision and partition key, open from `from_ns` until its `owner` starts. An interval
    also ends once a later, interchangeable decision can stand in for it. Otherwise an agent that asks n times would
    make n² pairs. `also_equal` lists further columns in which interchangeable decisions must agree.
    """
    query, used_by = context.query, f"coalesce(i.owner, {NEVER})"
    valid_from_ns = f"d.decided_ns + {spec.delay}" if spec.delay else "i.from_ns"
    probes = query.step("probes", probes)
    intervals = query.step("intervals", f"FROM ({intervals}) SEMI JOIN {probes} USING ({PARTITION_COLUMNS})")
    bounded = query.step(
        "intervals_until_superseded",
        f"""
        SELECT i.*, CASE WHEN lead({used_by}) OVER interchangeable >= {used_by}
                         THEN lead({valid_from_ns}) OVER interchangeable END AS until_ns
        FROM {intervals} i JOIN {decisions} d USING (seq)
        WINDOW interchangeable AS (
            PARTITION BY {also_equal}d.decision, d.approver, d.person, d.is_trusted, d.has_time,
                         i.episode_no, i.tool, i.service, i.partition_key
            ORDER BY d.decided_ns, i.seq)
        """,
    )
    return f"FROM {interval_join(query, bounded, probes, PARTITION_COLUMNS)}"
