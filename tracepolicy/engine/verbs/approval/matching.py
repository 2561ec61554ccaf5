"""Which call each decision belongs to, for `require_approval`."""

from dataclasses import dataclass

from tracepolicy.engine.arguments import arguments_key
from tracepolicy.engine.context import RuleContext
from tracepolicy.policy.verbs import RequireApproval
from tracepolicy.sql.interval_join import NEVER, interval_join

LANE = "episode_no, tool, service, lane"
_SAID_OF_THE_PERSON = {"approver", "role", "method", "service", "environment", "agent", "tenant"}


@dataclass(frozen=True)
class Matching:
    """The names of three steps."""

    calls: str  # every call, selected or not, of a tool that the rule selects
    decisions: str  # with `owner`, the call that used each up
    pairs: str  # `call` and `decision`


def is_before(decision: str, call: str, skew: int) -> str:
    return f"{decision}.decided_ns <= {call}.start_ns + {allowance(decision, call, skew)}"


def allowance(decision: str, call: str, skew: int) -> str:
    return f"CASE WHEN {decision}.service != {call}.service THEN {skew} ELSE 0 END" if skew else "0"


def belonging(context: RuleContext, spec: RequireApproval, subjects: str) -> Matching:
    query, skew = context.query, context.policy.clock_skew
    calls, decisions = _calls_and_decisions(context, spec, subjects)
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
        SELECT d.seq, d.episode_no, d.tool, c.service, d.decided_ns - {allowance("d", "c", skew)} AS from_ns,
               coalesce('args ' || d.key, CASE WHEN d.call_id IS NULL AND d.decision = 'denied' THEN 'any' END) AS wide,
               unnest(CASE WHEN d.call_id IS NULL THEN [wide]
                           ELSE ['id ' || d.call_id, 'unnamed ' || d.key] END) AS lane
        FROM {decisions} d {each_service(calls, skew)}
        """,
    )
    first_after = query.step(
        "first_call_after",
        f"""
        SELECT w.seq, min(c.seq) AS call, min(c.start_ns) AS start_ns
        FROM {wishes} w ASOF JOIN (
            SELECT {LANE}, start_ns, min(seq) AS seq
            FROM {lanes} SEMI JOIN {wishes} USING (episode_no, lane) WHERE ran GROUP BY ALL
        ) c ON w.episode_no = c.episode_no AND w.tool = c.tool AND w.service = c.service AND w.lane = c.lane
           AND w.from_ns <= c.start_ns
        GROUP BY w.seq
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
        owned, more_pairs = _asked_from_inside(context, calls, owned)
    is_blocked = context.events.table["outcome"] == "blocked"
    if (is_blocked if context.reported is None else is_blocked & context.reported).any():
        # A blocked call is given what it would have had if it had run, and uses nothing up.
        unused = f"SELECT w.*, owner, owner_ns FROM {wishes} w JOIN {owned} USING (seq) WHERE owner_depth IS NULL"
        more_pairs.append(_offered(context, spec, owned, unused, f"FROM {lanes} WHERE NOT ran"))
    if spec.reusable:
        lasting = f"""SELECT DISTINCT seq, episode_no, tool, service, from_ns, wide AS lane,
                                      NULL::BIGINT AS owner, NULL::BIGINT AS owner_ns FROM {wishes}"""
        more_pairs.append(_offered(context, spec, owned, lasting, f"FROM {lanes}"))
    pairs = [f"SELECT owner AS call, seq AS decision FROM {owned} WHERE owner IS NOT NULL", *more_pairs]
    return Matching(calls, owned, query.step("pairs", "\nUNION ALL\n".join(pairs)))


def each_service(calls: str, skew: int) -> str:
    """A join that repeats each decision `d` for each service `c` of its episode's calls, whose clocks may differ."""
    if not skew:
        return "CROSS JOIN (SELECT '' AS service) c"
    return f"JOIN (SELECT DISTINCT episode_no, service FROM {calls}) c USING (episode_no)"


def _calls_and_decisions(context: RuleContext, spec: RequireApproval, subjects: str) -> tuple[str, str]:
    query, skew = context.query, context.policy.clock_skew
    key = arguments_key(query, spec.match, "e")
    service = "coalesce(e.service, '')" if skew else "''"
    tools = query.step("tools", f"SELECT DISTINCT tool FROM {subjects}")
    trusted, trust = ("trusted", "JOIN trust USING (seq)") if context.policy.trust else ("true", "")
    decisions = query.step(
        "decisions",
        f"""
        SELECT e.seq, e.episode_no, e.tool, e.call_id, {key} AS key, {service} AS service, e.end_ns AS decided_ns,
               e.decision, e.approver, {trusted} AS is_trusted, e.args_state != 'omitted' AS gives_args,
               gives_args OR e.call_id IS NOT NULL OR key IS NOT NULL AS names_an_action, {_person(spec)} AS person
        FROM events e {trust}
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
    return calls, decisions


def _person(spec: RequireApproval) -> str:
    """SQL for a text that two decisions share only if `by` cannot tell them apart."""
    names = sorted(spec.by.names - {"user", "lists"}) if spec.by else []
    if not _SAID_OF_THE_PERSON.issuperset(names):
        return "e.seq::VARCHAR"
    return f"to_json([{', '.join(f'e.{name}' for name in names)}])::VARCHAR" if names else "''"


def _asked_from_inside(context: RuleContext, calls: str, owned: str) -> tuple[str, list[str]]:
    """A decision made under a call that had not ended belongs to that call, whatever came after."""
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


def _offered(context: RuleContext, spec: RequireApproval, decisions: str, offers: str, askers: str) -> str:
    return open_to(context, spec, decisions, offers, askers, also_alike="d.gives_args, d.key, ")


def open_to(
    context: RuleContext, spec: RequireApproval, decisions: str, offers: str, askers: str, also_alike: str = ""
) -> str:
    """A query for the pairs of a call and a decision that is on offer in its lane when it starts.

    A decision drops out once a later one of its like can stand in for it, or a loop of n asks would make n² pairs.
    """
    query, lasts_until = context.query, f"coalesce(o.owner, {NEVER})"
    ripe_ns = f"d.decided_ns + {spec.delay}" if spec.delay else "o.from_ns"
    askers = query.step("askers", askers)
    offers = query.step("offers", f"FROM ({offers}) SEMI JOIN {askers} USING ({LANE})")
    standing = query.step(
        "standing_offers",
        f"""
        SELECT o.*, CASE WHEN lead({lasts_until}) OVER alike >= {lasts_until}
                         THEN lead({ripe_ns}) OVER alike END AS until_ns
        FROM {offers} o JOIN {decisions} d USING (seq)
        WINDOW alike AS (
            PARTITION BY {also_alike}d.decision, d.approver, d.person, d.is_trusted,
                         o.episode_no, o.tool, o.service, o.lane
            ORDER BY d.decided_ns, o.seq)
        """,
    )
    return f"FROM {interval_join(query, standing, askers, LANE)}"
