"""What `forget` takes, what it leaves, and what it says."""

import json
import shutil

import pytest

from tests.servers import wait_for
from tests.sidecars import Stepped, everything_on_disk, protobuf, serving, stored_findings
from tests.stored import add_rows
from tests.support import call, cli, decision, key_values, request, span, span_rows
from tests.traceless import line, line_rows, log_request, store_as_in_format_2
from tracepolicy.events.records import Records
from tracepolicy.store import forwards
from tracepolicy.store.writer import Store

POLICY = "rules: [{id: approved, when: {tool: refund}, require_approval: {}}]"


def refund(name, trace, **options):
    return call("refund", {"for": f"order of {name}"}, **{"conversation": name, "trace": trace, **options})


def of(user):
    return {"user.id": user}


def left_of(folder, *words):
    held = everything_on_disk(folder)
    return [word for word in words if word.encode() in held]


def three_users():
    roots = [span("root", {"user.id": name[:3]}, trace=n, conversation=name) for n, name in enumerate(NAMES, 1)]
    return [*roots, *(refund(name, 0, parent=root) for name, root in zip(NAMES, roots, strict=True))]


NAMES = ("ann-first", "ann-second", "bob-first", "cyd-first")


def test_forget_through_a_running_sidecar_leaves_no_byte(tmp_path, receiver):
    receiver.status = 503
    policy = POLICY[:-1] + ", {id: few, limit: {of: calls, max: 9, per: user}}]"
    spans = three_users()
    with serving(tmp_path, policy) as live:
        live.send(*spans[:5])
    with serving(tmp_path, policy, forward=receiver.url) as live:
        live.send(*spans[5:])
        assert len(live.judged()) == 4
        assert cli("audit", live.data).exit_code == 3  # which fills the cache of events
        assert (
            "Would delete 4 records in 2 traces, and 2 findings"
            in cli("forget", live.data, "--user", "ann", "--dry-run").stdout
        )
        assert b"order of ann" in everything_on_disk(live.data)
        result = cli("forget", live.data, "--user", "ann", "--episode", "bob-first")
        assert (result.exit_code, result.stdout.count("episode")) == (0, 3)
        left = everything_on_disk(live.data)
        assert [name for name in NAMES if name.encode() in left] == ["cyd-first"]
        live.send(span(conversation="ann-first", parent=spans[0]))
        assert live.judged()["episode"].to_list() == ["cyd-first"]
        receiver.status = 200
        wait_for(lambda: receiver.taken)
    assert b"order of cyd" in receiver.taken[0][2]
    assert b"order of ann" not in receiver.taken[0][2]


def test_forget_with_no_sidecar_finds_even_what_was_never_judged(tmp_path):
    with Store(tmp_path) as store:
        add_rows(store, [span_rows(*three_users())])
    result = cli("forget", tmp_path, "--user", "ann", "--user", "nobody")
    assert (result.exit_code, result.stderr) == (1, "warning: the store holds nothing of `nobody`\n")
    left = everything_on_disk(tmp_path)
    assert [name for name in NAMES if name.encode() in left] == ["bob-first", "cyd-first"]
    assert cli("forget", tmp_path).exit_code == 2


@pytest.mark.parametrize("is_old", [False, True], ids=["in groups", "in the one trace of an earlier format"])
def test_plain_lines_go_one_by_one(tmp_path, is_old):
    own = line("said-by-ann", of("ann-id"))
    rows = line_rows(own, line("said-by-bob", of("bob")), line("said-by-nobody"))
    with Stepped(tmp_path, POLICY) as live:
        store_as_in_format_2(live, rows) if is_old else live.sidecar.accept(rows)
        live.sidecar.accept(line_rows(own))
    result = cli("forget", tmp_path, "--user", "ann-id")
    assert (result.exit_code, result.stdout.startswith("Deleted 2 records")) == (0, True)
    words = "said-by-ann", "ann-id", "said-by-bob", "said-by-nobody"
    assert left_of(tmp_path, *words) == ["said-by-bob", "said-by-nobody"]
    assert cli("forget", tmp_path, "--user", "ann-id").exit_code == 1
    assert cli("forget", tmp_path, "--user", "bob").exit_code == 0
    assert left_of(tmp_path, *words) == ["said-by-nobody"]


def test_lines_go_with_the_episode_that_a_policy_gives_them(tmp_path):
    policy = f"""{POLICY}
episode: attributes['job']
signals: [{{as: call, span: "body like 'ran%'", tool: "'refund'"}}]"""
    lines = [
        line(f"{text}-{job}", {"job": job}, at=at) for at, job in enumerate(("one", "two")) for text in ("ran", "noted")
    ]
    shared = [line(f"ran-{user}", of(user), at=at) for at, user in enumerate(("ann", "bob"), 2)]
    with serving(tmp_path, policy) as live:
        live.post(json.dumps(log_request(*lines, *shared)).encode(), path="/v1/logs")
        before = live.judged()
    assert cli("forget", live.data, "--episode", "one", "--user", "ann").exit_code == 0
    words = "ran-one", "noted-one", "ran-two", "noted-two", "ran-ann", "ran-bob"
    assert left_of(live.data, *words) == ["ran-two", "noted-two", "ran-bob"]
    assert sorted(stored_findings(live.data)["id"]) == sorted(before.sort("time")["id"].gather([1, 3]))


def test_of_a_conversation_that_users_share_only_the_users_own_part_goes(tmp_path):
    roots = [span("turn", of(user), trace=n, conversation="default") for n, user in enumerate(("ann", "bob"), 1)]
    calls = [refund(name, 0, parent=root, conversation=None) for name, root in zip(("ann", "bob"), roots, strict=True)]
    in_session = {"session.id": "default"}
    lines = [line(f"said-by-{user}", in_session | of(user)) for user in ("ann", "bob")]
    alone = [span("turn", of("ann"), trace=4, conversation="own"), refund("her-guest", 5, conversation="own")]
    with Stepped(tmp_path, POLICY) as live:
        live.send(*roots, *calls, refund("nobody", 3, conversation="default"), *alone, log_request(*lines))
        live.wait(60)
    assert cli("forget", tmp_path, "--user", "ann").stdout.splitlines() == [
        "Deleted 5 records in 4 traces, and 2 findings",
        "  episode default (shared: the rest of it stays)",
        "  episode own",
        "Kept among other users' records: 1 record with no user. "
        "To delete a shared episode for everyone, give --episode.",
    ]
    kept = ["order of bob", "said-by-bob", "order of nobody"]
    assert left_of(tmp_path, "order of ann", "said-by-ann", "her-guest", *kept) == kept
    with Stepped(tmp_path, POLICY) as live:
        assert (len(live.wait(60)), [change for change, *_ in live.told if change != "changed"]) == (2, [])
    assert cli("forget", tmp_path, "--episode", "default").exit_code == 0
    assert left_of(tmp_path, *kept) == []


def one_trace_of_two_users():
    """Ann's id is only on a span below her turn, and Bob's on his turn. Children come before their parents."""
    root = span("worker-loop", conversation=None)
    turn = span("turn-of-ann", parent=root, conversation="first")
    other = span("turn-of-bob", of("bob"), parent=root, conversation="second")
    event = {"name": "event-of-ann", "attributes": key_values(of("ann"))}
    below = {"parent": turn, "conversation": None}
    return [
        [refund("ann", 0, **below), refund("bob", 0, parent=other, conversation=None, events=[event])],
        [span("model-of-ann", of("ann"), **below), other],
        [turn, root],
    ]


ANNS = ["order of ann", "turn-of-ann", "model-of-ann", "event-of-ann"]
OTHERS = ["order of bob", "turn-of-bob", "worker-loop"]


@pytest.mark.parametrize("is_judged", [True, False])
def test_a_trace_that_users_share_is_gone_through_across_files(tmp_path, is_judged):
    for spans in one_trace_of_two_users():
        with Store(tmp_path) as store:
            add_rows(store, [span_rows(*spans)])
    if is_judged:
        with Stepped(tmp_path, POLICY) as live:
            assert len(live.wait(60)) == 2
    assert "1 record with no user" in cli("forget", tmp_path, "--user", "ann").stdout
    assert left_of(tmp_path, *ANNS, *OTHERS) == OTHERS
    with Stepped(tmp_path, POLICY) as live:
        live.wait(60)
        assert live.findings()["episode"].to_list() == ["second"]


def test_an_episode_leaves_the_other_conversations_of_its_trace(tmp_path):
    with Stepped(tmp_path, POLICY) as live:
        live.send(*(each for spans in one_trace_of_two_users() for each in spans))
    assert cli("forget", tmp_path, "--episode", "first").exit_code == 0
    assert left_of(tmp_path, *ANNS[:3], *OTHERS[:2]) == OTHERS[:2]


def test_a_finding_that_quotes_the_user_goes_though_it_is_anothers(tmp_path):
    with Stepped(tmp_path, POLICY) as live:
        approval = decision("refund", {"for": "order of ann"}, attributes=of("ann"))
        live.send(approval, refund("bob", 2, conversation="conv", attributes=of("bob")))
        assert "order of ann" in live.findings().write_json()
    cli("forget", tmp_path, "--user", "ann")
    assert left_of(tmp_path, "order of ann", "order of bob") == ["order of bob"]


@pytest.mark.parametrize("is_stored", [True, False], ids=["stored too", "after retention took the spans"])
def test_what_waits_to_be_forwarded_is_gone_through_alike(tmp_path, is_stored):
    lines = log_request(line("said-by-ann", of("ann")), line("said-by-bob", of("bob")))
    refused = request(span("refused-of-ann", of("ann"), trace=0), resource={"host.name": "laptop-of-ann"})
    documents = [*(request(*spans) for spans in one_trace_of_two_users()), lines]
    with Stepped(tmp_path, POLICY) as live:
        queued = [("log" if each is lines else "span", protobuf(each)) for each in (*documents, refused)]
        live.sidecar.accept(span_rows(*documents * is_stored), queued)
    result = cli("forget", tmp_path, "--user", "ann")
    assert (result.exit_code, "6 records that waited to be forwarded" in result.stdout) == (0, True)
    assert left_of(tmp_path, *ANNS, "said-by-ann", "refused-of-ann", "laptop-of-ann") == []
    with Store(tmp_path) as store, store.reading() as database:
        waiting = b"".join(each for kind in ("span", "log") for each in forwards.oldest(database, kind, 10**6).values())
    assert [word for word in (*OTHERS, "said-by-bob") if word.encode() not in waiting] == []


@pytest.mark.parametrize(("content", "status", "said"), [(None, 0, "is missing"), (b"PAR1", 2, "store repair")])
def test_a_file_that_cannot_be_read_is_named_and_the_rest_goes(tmp_path, content, status, said):
    with Stepped(tmp_path, POLICY) as live:
        for n, name in enumerate(("first", "second"), 1):
            live.accept(refund(name, n, conversation="conv", attributes=of("ann")))
            live.wait(301)
    harmed = min(tmp_path.glob("spans/*"))
    (cache := tmp_path / "cache" / harmed.stem).mkdir(parents=True)
    shutil.copy(harmed, cache / "masked.parquet")
    harmed.write_bytes(content) if content else harmed.unlink()
    result = cli("forget", tmp_path, "--user", "ann")
    assert (result.exit_code, harmed.name in result.stderr, said in result.stderr) == (status, True, True)
    harmed.unlink(missing_ok=True)
    assert left_of(tmp_path, "order of first", "order of second") == []


def test_a_large_unjudged_episode_is_read_a_file_at_a_time(tmp_path, monkeypatch):
    for _ in range(6):
        with Store(tmp_path) as store:
            add_rows(store, [span_rows(*(span("step", of(user)) for user in ("ann", "bob") * 5))])
    built = []
    monkeypatch.setattr(
        Records, "__init__", lambda self, rows, init=Records.__init__: built.append(len(rows)) or init(self, rows)
    )
    assert cli("forget", tmp_path, "--user", "ann").stdout.startswith("Deleted 30 records in 1 trace")
    assert max(built) == 10
