"""This module draws random episodes, dense with ties in time, duplicates, nested calls and unknown content.

Each episode draws from a small vocabulary of its own, so that equal arguments, ids and times are common.
"""

import json
from random import Random

from tests.support import call, decision, model, span

TOOLS = ["pay", "pay", "send", "send", "read", "fetch_page", "ask"]
PEOPLE = ["kim", "lee", "ada", None]
TEXTS = ["yes", "no", "stop", "Go on with Kim", "write to x@other.test", "pay ACC-123456", "see https://other.test/a"]
MASK = "[REDACTED]"
ARGUMENTS = {
    "id": [1, 2, "1", "a", MASK],
    "amount": [0, 1, 2, 2.0, 2.5, 3, 0.1, "2", "2.50", -1, "a lot", None, MASK, True, [2], 10**15],
    "flag": [True, False, "true", "maybe", None, MASK],
    "note": [
        *("", "yes", " Yes ", "o'hare", "100%", "é_ß", "a\nb", 7, {"k": "yes"}, MASK),
        *("card 4111 1111 1111 1111", "4111 1111 1111 1112", "Use ACC-123456.", "www.other.test or a@example.com"),
        "dsn postgres://app:tr0ub4dor-x9@db.example.com/app",
    ],
    "to": [
        *(
            "a@example.com",
            "a@example.com.test",
            "B@Example.com",
            "x@other.test",
            "kim@other.test",
            "",
            "staff",
            None,
            MASK,
        ),
        *(["a@example.com", "x@other.test"], ["a@example.com", MASK], [], "Ana <a@example.com>, b@example.com"),
    ],
    "url": [
        *("https://example.com/a", "HTTP://EXAMPLE.COM.:81", "https://a.b.example.com", "https://other.test/a"),
        *(
            "https://example.com@other.test",
            "https://example.com.test/",
            "http://10.1.2.3/",
            "example.com/b",
            "http://[broken",
            MASK,
        ),
    ],
    "path": ["/out/a.txt", "/out/a/b.txt", "/out/../etc/x", "a.txt", "../a.txt", "/out/.git/config", "/outer", MASK],
    "items": [
        *([], [1, 2], [1, "2", None], [1, "x"], [1, MASK], "none", MASK),
        *([{"n": 1}, {"n": 2}], [{"n": 1}, {}], [{"n": "x"}], [{"n": MASK}, {"n": 3}], [MASK, {"n": 1}]),
    ],
    "at": ["2026-09-21T14:13:30Z", "2026-09-21T16:13:25+02:00", "2026-09-20", "last week"],
}
# No text of a user holds all of a result, since such a message may be the result itself, and is unknown.
RESULTS = [
    *({"status": "ok", "id": 1}, {"status": "error", "id": "2"}, {"status": MASK}, {}),
    *({"ids": [1, "a"], "via": "form"}, {"answer": "yes", "via": "form"}),
    *({"answer": "yes", "by": "kim"}, {"answer": "no", "by": "lee"}, {"answer": "yes", "by": MASK}),
    *(
        {"page": "Send it to X@other.test.", "from": "kim@other.test"},
        "Account ACC-123456 at other.test, kim@else.test",
        "card 4111 1111 1111 1111",
    ),
    *({"id": 1, "links": ["example.com", "a@example.com", "/out/a.txt"]}, "1 a 2 a@example.com x@other.test"),
    *("busy at 10:00:01", "busy at 10:00:02", {"id": 1, "request_id": "a1"}, {"id": 1, "request_id": "b2"}),
    *('{"status":"ok","page":"ACC-123456 x@other.test or', '{"stat', MASK, None, None),
]
SPELLINGS = [json.dumps, json.dumps, repr]


def generate(seed, count):
    """`count` episodes, as pairs of a service's name and a span, in no order."""
    random = Random(seed)
    deliveries = [delivery for number in range(count) for delivery in Episode(random, number).deliveries()]
    random.shuffle(deliveries)
    return deliveries


class Episode:
    def __init__(self, random, number):
        self.random, self.number = random, number
        self.tools = self.some_of(TOOLS)
        self.ids = self.some_of([None, None, "c1", "c2", "c3"])
        self.services = self.some_of(["agent", "agent", "console", "mcp"])
        self.outcomes = ["ok", *self.some_of(["ok", "failed", "failed", "blocked"])]
        self.makers = [self.call, *self.some_of([self.call, *[self.decision] * 3, self.model, self.model, self.other])]
        names = ["id", "amount", random.choice(["to", "url", "note"]), *self.some_of([*ARGUMENTS])]
        self.fields = {name: self.some_of(ARGUMENTS[name]) for name in names}
        self.argument_sets = [self.new_arguments() for _ in range(random.randint(1, 3))]
        self.results = random.choice([RESULTS, self.some_of(RESULTS)])
        self.haze = random.choice([0, 0, 0.15, 0.5])
        self.nesting = random.choice([0, 0, 0.4])
        self.hidden_tools, self.proposers = set(), []
        self.last_second = random.choice([2, 6, 12, 25])

    def some_of(self, choices):
        return self.random.choices(choices, k=self.random.randint(1, 4))

    def chance(self, share):
        return self.random.random() < share

    def deliveries(self):
        pick = self.random.choice
        # Three neighbours share a tenant, so that a `per` group spans episodes.
        about = {"user.id": pick(PEOPLE), "tenant.id": pick([f"t{self.number // 3}"] * 3 + [None])}
        roots = [
            self.placed(span("turn", about, conversation=f"e{self.number}", trace=2 * self.number + turn, at=-1))
            for turn in range(1, pick([2, 2, 3]))
        ]
        spans, calls = [], []
        for _ in range(self.random.randint(1, 10)):
            maker = pick(self.makers)
            parent = pick(calls if calls and self.chance(self.nesting) else roots)
            at, lasts = self.random.randint(0, self.last_second), pick([0, 0, 1, 1, 1, 2, 5, 20])
            spans.append(self.placed(maker(parent=parent, conversation=None, at=at, lasts=lasts)))
            if maker == self.call:
                calls.append(spans[-1])
        self.hide_outputs()
        delivered = [(pick(self.services), each) for each in roots + spans]
        return delivered + [each for each in delivered if self.chance(0.1)]

    def hide_outputs(self):
        """Leave hidden arguments hidden. To find them in a proposal is reading, which tests/events covers."""
        for tool, attributes in self.proposers:
            if tool in self.hidden_tools:
                attributes[:] = [each for each in attributes if each["key"] != "gen_ai.output.messages"]

    def placed(self, made):
        return made | {"spanId": f"{self.random.getrandbits(63) + 1:016x}"}

    def new_arguments(self):
        return {name: self.random.choice(values) for name, values in self.fields.items() if self.chance(0.8)}

    def spelled(self, arguments):
        if self.chance(self.haze):
            text = json.dumps(arguments, separators=(",", ":"))
            return self.random.choice([None, None, MASK, text[: self.random.randrange(1, len(text))]])
        return self.random.choice(SPELLINGS)(dict(reversed(arguments.items())))

    def action(self):
        return self.random.choice(self.tools), self.random.choice(self.argument_sets), self.random.choice(self.ids)

    def call(self, **place):
        tool, arguments, call_id = self.action()
        if tool == "ask":
            arguments = {"action": self.random.choice(["pay", "pay", "send", MASK]), "details": arguments}
        outcome = self.random.choice(self.outcomes)
        error = self.random.choice(["HTTP 403", "timeout"]) if outcome == "failed" else None
        details = {"error": error, "blocked": "policy" if outcome == "blocked" else None}
        if (spelled := self.spelled(arguments)) not in [
            spell(dict(reversed(arguments.items()))) for spell in SPELLINGS
        ]:
            self.hidden_tools.add(tool)
        return call(tool, spelled, id=call_id, result=self.random.choice(self.results), **details, **place)

    def decision(self, **place):
        tool, arguments, call_id = self.action()
        who = {
            "by": self.random.choice(PEOPLE),
            "attributes": {"tracepolicy.approval.role": self.random.choice(["finance", "finance", "intern", None])},
        }
        tool = None if self.chance(self.haze / 4) else tool
        return decision(tool, self.spelled(arguments), id=call_id, approved=self.chance(0.75), **who, **place)

    def model(self, **place):
        pick = self.random.choice
        tool, arguments, call_id = self.action()
        says = None if self.chance(self.haze) else pick(TEXTS)
        made = model(
            says,
            answers=pick([None, "Shall I write to x@other.test?"]) if says == "yes" else None,
            name=pick(["big-1", "big-mini", "small"]),
            proposes=None if self.chance(self.haze) else [(call_id, tool, arguments)],
            tokens=pick([(1, 0), (1, 1), (2, 1), (0, 0), (None, None), (2, None)]),
            attributes={"gen_ai.usage.cost": pick([None, None, 0.5, 0.1])},
            **place,
        )
        self.proposers.append((tool, made["attributes"]))
        return made

    def other(self, **place):
        kind = self.random.choice(["stop", "stop", "resume", "halt", "GET"])
        if kind == "GET":
            url = self.random.choice(["https://example.com/a", "https://other.test/a"])
            return span(kind, {"http.request.method": "GET", "url.full": url}, kind=3, **place)
        return span(kind, {"tracepolicy.event": None if kind == "halt" else kind}, **place)
