"""Which call each decision belongs to, for `require_approval`."""

from dataclasses import dataclass

from tracepolicy.engine.arguments import arguments_key
from tracepolicy.engine.trial import Trial
from tracepolicy.policy.verbs import RequireApproval


@dataclass(frozen=True)
class Belonging:
    """The names of three steps."""

    calls: str  # every call, selected or not, of a tool that the rule selects
    decisions: str  # with `owner`, the call that used each up
    pairs: str  # `call`, `decision`, and whether the decision was made `inside` the call


def is_before(decision: str, call: str, skew: int) -> str:
    return f"{decision}.decided_ns <= {call}.start_ns + {_allowance(decision, call, skew)}"


def _allowance(decision: str, call: str, skew: int) -> str:
    return f"CASE WHEN {decision}.service IS DISTINCT FROM {call}.service THEN {skew} ELSE 0 END" if skew else "0"


def belonging(trial: Trial, spec: RequireApproval, subjects: str) -> Belonging:
    query, skew = trial.query, trial.policy.clock_skew
    trial.space.load("ancestors", trial.events.ancestors)
    key = arguments_key(query, spec.match, "e")
    service = "e.service" if skew else "''"
    tools = query.step("tools", f"SELECT DISTINCT tool FROM {subjects}")
    decisions = query.step(
        "decisions",
        f"""
        SELECT e.seq, e.episode_no, e.tool, e.call_id, {key} AS key, {service} AS service, e.end_ns AS decided_ns,
               e.decision, e.approver, e.args_state != 'omitted' AS gives_args,
               gives_args OR e.call_id IS NOT NULL OR key IS NOT NULL AS names_an_action
        FROM events e
        WHERE e.kind = 'approval' AND (e.tool IS NULL OR e.tool IN (FROM {tools}))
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
                   e.outcome != 'blocked' AS ran
            FROM events e SEMI JOIN {tools} USING (tool) WHERE e.kind = 'call'
        ) c
        """,
    )
    # A decision finds calls along lanes: by id, by arguments, or (a bare denial) any call of the tool.
    # One with an id of its own looks for its arguments only among calls that no other decision names.
    lanes = query.step(
        "lanes",
        f"""
        SELECT seq, episode_no, tool, service, start_ns, ran, unnest([
            'id ' || call_id, 'args ' || key, CASE WHEN NOT is_named THEN 'unnamed ' || key END, 'any']) AS lane
        FROM {calls}
        """,
    )
    wishes = query.step(
        "wishes",
        f"""
        SELECT d.seq, d.episode_no, d.tool, c.service, d.decided_ns - {_allowance("d", "c", skew)} AS from_ns,
               coalesce('args ' || d.key, CASE WHEN d.call_id IS NULL AND d.decision = 'denied' THEN 'any' END) AS wide,
               unnest(CASE WHEN d.call_id IS NULL THEN [wide]
                           ELSE ['id ' || d.call_id, 'unnamed ' || d.key] END) AS lane
        FROM {decisions} d JOIN (SELECT DISTINCT episode_no, service FROM {calls}) c USING (episode_no)
        """,
    )
    same_lane = "w.episode_no = c.episode_no AND w.tool = c.tool AND w.service IS NOT DISTINCT FROM c.service"
    first_after = query.step(
        "first_call_after",
        f"""
        SELECT w.seq, min(c.seq) AS call
        FROM {wishes} w ASOF JOIN (
            SELECT episode_no, tool, service, lane, start_ns, min(seq) AS seq
            FROM {lanes} SEMI JOIN {wishes} USING (episode_no, lane) WHERE ran GROUP BY ALL
        ) c ON {same_lane} AND w.lane = c.lane AND w.from_ns <= c.start_ns
        GROUP BY w.seq
        """,
    )
    around = query.step(
        "calls_around",
        f"""
        SELECT d.seq, c.seq AS call, c.ran, a.depth
        FROM {decisions} d JOIN ancestors a USING (seq) JOIN {calls} c ON c.seq = a.call
        WHERE c.tool = d.tool AND c.end_ns >= d.decided_ns
        """,
    )
    owned = query.step(
        "owned",
        f"""
        SELECT d.*, coalesce(a.call, f.call) AS owner, a.depth AS owner_depth
        FROM {decisions} d
        LEFT JOIN (SELECT seq, arg_min(call, depth) AS call, min(depth) AS depth
                   FROM {around} WHERE ran GROUP BY seq) a USING (seq)
        LEFT JOIN {first_after} f USING (seq)
        """,
    )
    reused = f"""
        UNION ALL
        SELECT c.seq, w.seq, false FROM (SELECT DISTINCT * EXCLUDE (lane) FROM {wishes}) w
        JOIN {lanes} c ON {same_lane} AND w.wide = c.lane AND w.from_ns <= c.start_ns"""
    every = query.step(
        "every_pair",
        f"""
        SELECT owner AS call, seq AS decision, owner_depth IS NOT NULL AS inside FROM {owned} WHERE owner IS NOT NULL
        UNION ALL  -- A blocked call is given what it would have had if it had run, and uses nothing up.
        SELECT a.call, d.seq, true FROM {around} a JOIN {owned} d USING (seq)
        WHERE NOT a.ran AND coalesce(a.depth < d.owner_depth, true)
        UNION ALL
        SELECT c.seq, d.seq, false FROM {wishes} w JOIN {owned} d USING (seq)
        JOIN {lanes} c ON {same_lane} AND w.lane = c.lane AND w.from_ns <= c.start_ns
        WHERE NOT c.ran AND d.owner_depth IS NULL AND coalesce(d.owner > c.seq, true){reused if spec.reusable else ""}
        """,
    )
    pairs = query.step("pairs", f"SELECT call, decision, bool_or(inside) AS inside FROM {every} GROUP BY ALL")
    return Belonging(calls, owned, pairs)
