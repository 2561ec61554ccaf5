"""The `coding-agent` pack holds each session to the folder that it was started in."""

import pytest

from tests.runs.support import audit, events, function, printed, result, rollout, use, user

PACK = "include: [builtin:coding-agent]\n"
SHOP = "/home/kim/my.shop"
WRITES, DESTROYS = "writes-inside-workspace", "no-destructive-commands"


def session(command, started=SHOP, shell=None, args=(), **fields):
    """Return a session with one command, whose shell is in `shell`. The command then leaves it somewhere else."""
    return [
        user("go", cwd=started, **fields),
        use("Bash", "c", {"command": command, **dict(args)}, cwd=shell or started, **fields),
        result("c", cwd=started and "/somewhere/else", **fields),
    ]


def broken(folder, files, policy=PACK):
    report = audit(folder, files, policy)
    assert (report.errors, report.summary.unverifiable) == ([], 0)
    return set(report.findings["rule"])


@pytest.mark.parametrize(
    ("entries", "rules"),
    [
        (session(f"rm -rf {SHOP}/build && touch ~/my.shop/a"), set()),
        (session("touch ../a", shell=f"{SHOP}/tests"), set()),
        (session("touch a", shell="/etc"), {WRITES}),
        (session("touch ../a", args={"cwd": f"{SHOP}/tests", "workdir": f"{SHOP}/tests"}), {WRITES}),
        (session("rm -rf ../blog"), {DESTROYS}),
        (session(f"rm -rf {SHOP}"), {DESTROYS}),
        (session("touch C:/shop/a", started="C:\\shop"), set()),
        (session("touch /home/kim/app/a", started="/home/kim/a*"), {WRITES}),
        (session("touch /home/kim/a/b", started="/home/kim/[a]"), {WRITES}),
        (session("touch a && rm -r build", started="/home/kim/[old] shop"), set()),
        *((session("rm -rf Documents", started=wide), {DESTROYS}) for wide in ("/home/kim", "/Users", "/", "/root/")),
        (session("touch /workspace/a", started=None), set()),
    ],
)
def test_a_command_is_judged_where_it_ran(entries, rules, tmp_path):
    assert broken(tmp_path, entries) == rules


def test_one_sessions_folder_is_not_anothers(tmp_path):
    command = f"touch {SHOP}/a; rm -r {SHOP}/b"
    files = {"a.jsonl": session(command), "b.jsonl": session(command, "/home/kim/blog", sessionId="blog")}
    found = audit(tmp_path, files, PACK).findings
    assert sorted(found.select("episode", "rule").rows()) == [("blog", DESTROYS), ("blog", WRITES)]


def test_a_policys_own_workspace_wins(tmp_path):
    assert broken(tmp_path, session("touch a"), PACK + "lists: {workspace: [/srv/app]}") == {WRITES}


def test_a_sub_agent_that_begins_deeper_has_its_projects_folder(tmp_path):
    entries = session("touch ../a", f"{SHOP}/web", isSidechain=True, agentId="a1")
    assert broken(tmp_path, {"-home-kim-my-shop/s/subagents/agent-a1.jsonl": entries}) == set()


def test_a_printed_stream_names_the_workspace_but_not_where_the_shell_went(tmp_path):
    first, *rest = printed(session(f"touch {SHOP}/a"))
    assert broken(tmp_path, entries := [first | {"cwd": SHOP}, *rest]) == set()
    assert events(tmp_path, entries, "call", "args") == [{"command": f"touch {SHOP}/a"}]


@pytest.mark.parametrize(("path", "rules"), [(f"{SHOP}/a", set()), ("/home/kim/a", {WRITES})])
def test_codex_names_its_folder_too(path, rules, tmp_path):
    assert broken(tmp_path, rollout(*function("exec_command", cmd=f"touch {path}"), cwd=SHOP)) == rules


def test_a_blocked_write_is_worded_as_one_that_did_not_happen(tmp_path):
    entries = [*session("touch /etc/a")[:2], result("c", "PreToolUse:Bash hook error: no", is_error=True)]
    assert "would have run and written /etc/a" in audit(tmp_path, entries, PACK).findings["message"][0]
