"""These Hypothesis strategies draw policies over the vocabulary of `episodes`."""

from hypothesis import strategies as st

FIXED = {
    "version": 1,
    "tools": {
        "pay": {
            "effect": "irreversible",
            "scope": "payments",
            "destinations": {"id": "id", "to": "email"},
            "schema": {
                "type": "object",
                "required": ["id"],
                "properties": {"id": {}, "amount": {"type": "number", "minimum": 0}, "note": {}, "to": {}, "flag": {}},
            },
        },
        "send": {"effect": "write", "destinations": {"to": "email", "url": "url", "path": "path", "note": "text"}},
        "read": {"effect": "read", "returns": "sensitive", "destinations": {}},
        "fetch_*": {"effect": "read", "returns": "untrusted"},
    },
    "lists": {"ids": ["1", "a"], "amounts": [2, 2.5]},
    "prices": {"big*": {"input": 500000, "output": 1000000}, "big-mini": {"input": 100000, "output": 0}},
}


def one(*choices):
    return st.sampled_from(choices)


def form(template, *parts):
    # A composite with no arguments has a short repr, which Hypothesis would otherwise spell out at every level.
    return st.composite(lambda draw: template.format(*map(draw, parts)))()


def keys(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def few(*choices):
    return st.lists(one(*choices), min_size=1, max_size=3, unique_by=str)


def conditions(depth):
    fields = one("args.id", "args.amount", "args.note", "args.items[1]", "result.id", "result.status", "args.note.k")
    lists = one("args.items", "args.items[*].n", "result.ids", "lists.ids", "lists.amounts")
    numbers = st.one_of(one("0", "1", "2", "2.5"), form("length({})", lists), form("list_sum({})", lists))
    texts = one("'1'", "'yes'", "'a'", "'o''hare'", "tool", "user", "error", "outcome")
    order = one("=", "!=", "<", "<=", ">", ">=")
    tests = one("args.flag", "args.amount > 1", "result like '%other%'", "args.at > time - interval 5 second")
    for _ in range(depth):
        number, text = numbers | fields, texts | fields
        tests, numbers, texts, lists = (
            st.one_of(
                tests,
                form("not ({})", tests),
                form("({}) {} ({})", tests, one("and", "or"), tests),
                form("{} {} {}", number, order, number),
                form("{} {} {}", text, order, text),
                form("{} {} null", number | text, one("is", "is not")),
                form("{} {} {} and {}", number, one("between", "not between"), numbers, number),
                form("{} {} ({}, {})", text, one("in", "not in"), texts, one("'2'", "'ok'", "args.id")),
                form("{} {} (1, 2.5)", number, one("in", "not in")),
                form("{} {} {}", text, one("like", "not like", "ilike"), one("'%es%'", "'_'", "'y%'")),
                form("{}({}, {})", one("starts_with", "regexp_matches"), text, one("'y'", "'.'")),
                form("list_contains({}, {})", lists, fields | one("1", "2.5")),
            ),
            st.one_of(
                numbers,
                form("({} {} {})", number, one("+", "-"), number),
                form("({} * {})", number, one("0", "2", "0.5")),
                form("abs({})", number),
                form("length({})", texts | lists),
                form("list_sum({})", lists),
                form("coalesce({}, {})", number, numbers),
                form("(case when {} then {} else {} end)", tests, numbers, number),
            ),
            st.one_of(texts, form("{}({})", one("lower", "trim"), text), form("({} || {})", text, text)),
            lists | form("list_filter({}, lambda x: {})", lists, one("x > 1", "x = args.id", "x != 'a'")),
        )
    return tests


DURATIONS = one("1s", "2s", "3s", "5s", "10s")
SIMPLE = one("args.amount > 1", "args.amount != 2", "args.id = 1", "result.status = 'ok'", "user = 'kim'", "args.flag")
MATCH = one([], ["id"], ["id", "amount"], ["note"])
SAME = one(["args.id"], ["args.id", "args.amount"], {"args.id": "result.id"}, ["tool"], ["user"])
CALLS = st.one_of(
    st.just({}),
    keys({"tool": one("pay", ["pay", "send"], "f*", "*a*")}, where=SIMPLE),
    keys({"effect": few("read", "write", "irreversible", "unknown")}),
    keys({"where": SIMPLE}),
    one({"scope": "payments"}, {"returns": ["untrusted", "sensitive"]}),
    keys({"outcome": few("ok", "failed", "blocked")}, where=SIMPLE),
)
OTHERS = st.one_of(
    keys({"event": few("stop", "resume", "model", "message", "approval", "call")}),
    keys({"event": one("message")}, where=one("text like '%o%'", "text = 'yes'")),
    keys({"event": one("approval")}, tool=one("pay"), effect=one("irreversible"), where=one("decision = 'approved'")),
)
SELECTORS = st.one_of(CALLS, OTHERS)


def merged(*parts):
    return st.tuples(*parts).map(lambda dicts: {key: value for each in dicts for key, value in each.items()})


def rarely(strategy):
    return st.integers(0, 3).flatmap(lambda roll: strategy if roll == 3 else st.just({}))


SUCH_THAT = one("other.args.amount >= args.amount", "list_contains(other.result.ids, args.id)", "other.text = 'yes'")
LOOK_BACKS = merged(
    SELECTORS,
    keys(same=SAME, within=DURATIONS, until=merged(SELECTORS, rarely(keys({"same": SAME})))),
    rarely(keys({"such_that": SUCH_THAT})),
)
HISTORY = rarely(keys(after=LOOK_BACKS, unless_after=LOOK_BACKS))
GROUPING = keys(
    per=one("trace", "tenant", "tenant || args.id"),
    window=DURATIONS,
    warn_at=one("off", 0.5, 1),
    report=st.just("first"),
)
FLOWS = one({}, {"into": "args"}, {"unless_listed": {"emails": ["*@example.com"], "ids": ["*"]}})
EXCUSES = one({}, {}, {"unless_from_user": False}, {"unless_confirmed": True})
COUNTS = one(0, 1, 2, 3, 4)


def verb(name, settings, selector=CALLS):
    return keys({name: settings, "when": merged(selector, HISTORY)})


VERBS = {
    "forbid": verb("forbid", conditions(2) | st.just(True), SELECTORS),
    "require": verb("require", conditions(3), st.just({})),
    "require_approval": verb(
        "require_approval",
        merged(
            keys(within=DURATIONS, match=MATCH, reusable=st.just(True)),
            rarely(keys({"approvers": st.just(2)})),
            rarely(keys({"unless_listed": one({"emails": ["*@example.com"]}, {"ids": ["a"]})})),
            rarely(keys({"delay": one("1s", "2s")})),
            rarely(keys({"by": one("role = 'finance'", "approver != user", "approver = 'kim' or args.amount > 1")})),
        ),
    ),
    "limit": st.one_of(
        verb("limit", merged(keys({"of": one("retries", "repeats"), "max": COUNTS}, match=MATCH), GROUPING)),
        verb(
            "limit",
            merged(
                keys({"of": one("retries", "repeats"), "max": one(0, 1, 2), "progress": CALLS}, match=MATCH), GROUPING
            ),
        ),
        verb(
            "limit", merged(keys({"of": one("duration"), "max": DURATIONS, "count_waiting": st.just(False)}), GROUPING)
        ),
        verb("limit", merged(keys({"of": one("calls"), "max": COUNTS}), GROUPING), SELECTORS),
        verb("limit", merged(keys({"of": one("duration"), "max": DURATIONS}), GROUPING)),
        verb("limit", merged(keys({"of": one("tokens", "cost"), "max": COUNTS}), GROUPING), st.just({})),
        verb("limit", merged(keys({"of": one("sum(args.amount)"), "max": one(2, 4.5, 7)}), GROUPING)),
        verb("limit", merged(keys({"of": one("count(distinct args.id)"), "max": one(0, 1, 2)}), GROUPING)),
    ),
    "allow_destinations": verb(
        "allow_destinations",
        st.one_of(
            keys(
                {"hosts": few("example.com", "*.example.com", "!a.b.example.com", "10.0.0.0/8", "other.test")},
                network=st.just(True),
                ids=few({"list": "ids"}, "2"),
            ),
            keys({"emails": few("*@example.com", "!b@example.com", "x@other.test")}, ids=few("*", "!a", "1")),
            keys({"paths": few("/out/**", "/out/*.txt", "!/out/.git/**", "*.txt")}, base=one("/out", "/out/a")),
        ),
    ),
    "require_before": verb("require_before", LOOK_BACKS, SELECTORS),
    "forbid_after": verb("forbid_after", LOOK_BACKS, SELECTORS),
    "require_after": verb("require_after", merged(SELECTORS, keys({"within": DURATIONS}, same=SAME)), SELECTORS),
    "forbid_flow": verb(
        "forbid_flow", merged(keys({"from": CALLS}), merged(EXCUSES, FLOWS) | one({"unless_named": True}))
    ),
    "forbid_content": verb(
        "forbid_content",
        merged(
            keys({"detect": few("secrets", "pii")}) | keys({"patterns": few(r"ACC-\d+", "HTTP 4", "hare")}),
            keys(**{"in": few("args", "result", "error")}),
        ),
    ),
    "require_conformance": verb(
        "require_conformance", one({"schema": True}, {"proposal": True}, {"schema": True, "proposal": True})
    ),
}
EXTRAS = merged(
    rarely(keys(report_as=one("near_miss"))),
    rarely(keys({"except": st.tuples(keys({"where": SIMPLE, "reason": one("why")})).map(list)})),
)
SIGNALS = few(
    {"as": "approval", "when": {"tool": "ask"}, "tool": "args.action", "args": "args.details"}
    | {"approved": "result.answer = 'yes'", "approver": "result.by"},
    {"as": "stop", "when": {"event": "message", "where": "text = 'stop'"}},
    {"as": "resume", "when": {"tool": "read", "where": "args.id = 1"}},
    {"as": "stop", "span": "name = 'halt'"},
    {"as": "blocked", "when": {"where": "error like '%403%'"}},
    {"as": "failed", "when": {"where": "result.status = 'error'"}},
)


def policies(verbs, size):
    """Policies of `size` rules, each with one of these verbs."""
    rule = merged(one(*verbs).flatmap(VERBS.get), EXTRAS)
    rules = st.lists(rule, min_size=size, max_size=size, unique_by=str)
    numbered = rules.map(lambda rules: [{"id": f"r{number}", **each} for number, each in enumerate(rules)])
    return merged(st.just(FIXED), keys({"rules": numbered}, clock_skew=one("1s", "3s"), signals=SIGNALS))
