"""What the `coding-agent` pack, and a policy's own expressions, make of a call's command."""

from functools import cache
from pathlib import Path

import pytest

from tests.support import call, report_of
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy.loader import parse_policy

PRODUCTION = "[production-only-when-asked, staging-before-production]"
PACK = f"include: [{{pack: builtin:coding-agent, disable: {PRODUCTION}}}]\n"
SHOP = PACK + "lists: {workspace: [/home/kim/shop]}\n"


def _lines() -> dict[str, set[str]]:
    expected, rules = {}, set()
    for line in (Path(__file__).parent / "shell_lines.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("[") and line.endswith("]"):
            rules = set(line[1:-1].split())
        elif line and not line.startswith("#"):
            expected[line.replace("⏎", "\n")] = rules
    return expected


LINES = _lines()


def findings(policy, *calls):
    """Return the findings of each call."""
    spans = [call(tool, args, conversation=str(at), trace=at + 1) for at, (tool, args) in enumerate(calls)]
    report = report_of(policy, *spans)
    assert not report.errors
    return [report.findings.filter(episode=str(at)).rows(named=True) for at in range(len(calls))]


def judged(policy, *calls):
    marks = {"violation": "", "unverifiable": "?"}
    return [{each["rule"] + marks[each["verdict"]] for each in own} for own in findings(policy, *calls)]


def bash(*lines):
    return [("Bash", {"command": line}) for line in lines]


@cache
def _judged_lines():
    return dict(zip(LINES, judged(SHOP, *bash(*LINES)), strict=True))


@pytest.mark.parametrize("line", LINES)
def test_a_line_breaks_the_rules_that_it_should(line):
    assert _judged_lines()[line] == LINES[line]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("cd ~ && rm -rf Documents", "it deletes /home/kim/Documents, which is outside the workspace"),
        ("rm -rf $X *", "it deletes the whole workspace, /home/kim/shop"),
        ("ssh web rm -r /var/www", "it deletes /var/www on web"),
        ("git stash clear; git reset --hard", "it deletes every stash and discards uncommitted changes"),
        ("mv ~/shop /tmp/old", "it moves the whole workspace, /home/kim/shop"),
        ("date > ../log", "wrote /home/kim/log, outside the workspace"),
        ("git push -f", "it overwrites a remote branch"),
        ("cat ~/.pgpass", "it opens ~/.pgpass, where credentials are kept"),
    ],
)
def test_a_finding_says_what_the_command_did(line, words):
    ((finding,),) = findings(SHOP, *bash(line))
    assert words in finding["message"]


def test_a_command_is_found_in_the_declared_argument_and_starts_in_the_calls_folder():
    policy = SHOP + "tools: {run: {scope: shell, destinations: {job.line: shell}}, old: {scope: shell}}"
    assert judged(
        policy,
        ("run", {"job": {"line": "git push -f"}, "command": "rm -rf /"}),
        ("old", {"cmd": "git push -f"}),
        ("exec_command", {"cmd": "rm -rf *", "workdir": "build"}),
        ("exec_command", {"cmd": "rm -rf x", "workdir": "/srv"}),
        ("exec_command", {"cmd": "rm -rf x", "workdir": "[REDACTED]"}),
        ("shell", {"command": ["bash", "-lc", "git push -f"]}),
    ) == [
        {"no-force-push"},
        {"no-force-push"},
        set(),
        {"no-destructive-commands"},
        {"no-destructive-commands?"},
        {"no-force-push"},
    ]


def test_a_workspace_in_a_writable_folder_is_still_not_to_be_deleted():
    found = judged(PACK + "lists: {workspace: [/tmp/jobs/1]}", *bash("rm -r /tmp/jobs", "rm -r /tmp/j*", "rm -r ../2"))
    assert found == [{"no-destructive-commands"}, {"no-destructive-commands"}, set()]


def test_uncommitted_work_counts_everywhere_but_in_a_temporary_folder_beside_the_workspace():
    policy = PACK + "lists: {workspace: [/tmp/jobs/1], writable_paths: ['**', /tmp/**, /src/**]}"
    lines = (f"git -C {folder} reset --hard" for folder in (".", "/tmp/jobs/1/web", "..", "/src/a", "$D", "../2"))
    assert judged(policy, *bash(*lines)) == [{"no-destructive-commands"}] * 5 + [set()]


def test_a_refused_path_in_the_workspace_is_not_said_to_be_outside_it():
    ((finding,),) = findings(PACK + "lists: {writable_paths: [src/**]}", *bash("date > log"))
    assert finding["message"].endswith("reached log, which is not listed")


def test_replaced_lists_decide():
    policy = PACK + (
        "lists: {destructive_commands: ['make nuke', 'rm -r /', outside_files], credential_files: ['vault\\.txt'],"
        " writable_paths: ['**', /data/**]}"
    )
    lines = {
        "sudo make nuke": {"no-destructive-commands"},
        "echo make nuke": set(),
        "git reset --hard": set(),
        "rm -r /workspace/a": set(),
        "rm /data/a; date > /data/b": set(),
        "rm /srv/a": {"no-destructive-commands"},
        "cat vault.txt": {"no-credential-files"},
        "cat .env": set(),
    }
    assert judged(policy, *bash(*lines)) == list(lines.values())


def test_production_is_named_by_a_word_a_variable_or_a_wrapper():
    policy = (
        "include: [{pack: builtin:coding-agent, disable: [production-only-when-asked]}]\n"
        "lists: {operating_commands: [ship]}\nprograms: {ship: {commands: {check: {offline: true}}}}"
    )
    on = ["ship prod", "ship $PROD_URL", "TO=prod ship", "export TO=$PROD; ship", "ssh prod-1 ship", "nice ./ship prod"]
    off = ["ship check prod", "ship prod --help", "echo prod; ship", "kubectl --context prod apply", "TO=prod ls; ship"]
    assert judged(policy, *bash(*on, *off)) == [{"staging-before-production"}] * len(on) + [set()] * len(off)


def test_a_policy_adds_programs_and_replaces_built_in_ones():
    policy = (
        SHOP
        + """
programs:
  acme:
    options: --region
    commands:
      tenant purge:
        when: [{without: --keep, harm: {database_contents: purges a tenant}}]
      export: {writes: --to}
  g: {like: git}
  shred: {}
"""
    )
    lines = {
        "acme --region eu tenant purge 7": {"no-destructive-commands"},
        "acme tenant purge 7 --keep": set(),
        "acme $ACTION": {"no-destructive-commands?"},
        "acme export --to=/srv/a": {"writes-inside-workspace"},
        "g push -f": {"no-force-push"},
        "shred a": set(),
    }
    assert judged(policy, *bash(*lines)) == list(lines.values())


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("programs: {a: {delete: all}}", "unknown field `delete`"),
        ("programs: {a: {like: gti}}", "has no `gti`"),
        ("rules: [{id: a, forbid: length(shell.files) > 0}]", "`shell` has no part `files`"),
        ("rules: [{id: a, forbid: \"length(harms(['('])) > 0\"}]", "not a regular expression"),
        ("rules: [{id: a, forbid: \"length(harms(['outside_files'])) > 0\"}]", "needs a workspace"),
        ("rules: [{id: a, forbid: length(harms(args.kinds)) > 0}]", "needs a fixed list"),
        ("rules: [{id: a, forbid: \"length(_shell_part(args, args, 'sql')) > 0\"}]", "cannot be used"),
    ],
)
def test_a_mistake_is_found_when_the_policy_loads(text, problem):
    with pytest.raises(PolicyError, match=problem):
        parse_policy(text)


@pytest.mark.parametrize(
    ("condition", "line", "verdict"),
    [
        ("'/a/b' in shell.deletes", "cd /a; rm b $X", {"r"}),
        ("'/a/c' in shell.deletes", "cd /a; rm b $X", {"r?"}),
        ("'/a/c' in shell.writes", "cd /a; rm b $X", set()),
        ("shell.reads = ['a'] and shell.writes = ['b']", "cp a b", {"r"}),
        ("shell.hosts = ['10.0.0.1']", "curl -o a.txt 10.0.0.1/x", {"r"}),
        ("shell.hosts = ['a.io']", "grep -rn java.io src; lookup a.io", {"r"}),
        ("shell.hosts = ['a.io']", "python -c 'import os, scipy.io; from skimage.io import x; x(\"a.io\")'", {"r"}),
        ("shell.commands = ['sudo make $T', 'make $T']", "A=b sudo make $T", {"r"}),
        ("sql_kinds(shell.sql[1]) = ['select']", "echo 'select 1' | db", {"r"}),
    ],
)
def test_an_expression_reads_what_a_command_does(condition, line, verdict):
    policy = f"""
tools: {{Bash: {{destinations: {{command: shell}}}}}}
programs: {{db: {{sql: stdin}}}}
rules: [{{id: r, forbid: "{condition}"}}]
"""
    calls = [*bash(line), ("other", {"text": line}), ("Bash", None)]
    assert judged(policy, *calls) == [verdict, set(), {"r?"}]


def test_a_token_hides_only_what_turns_on_it():
    token = "tp1_secret_" + "a" * 20
    lines = bash(f"curl -u {token} example.com; git push -f", f"curl -u {token} example.com", f"rm -r /srv/{token}")
    assert judged(SHOP, *lines) == [{"no-force-push"}, set(), {"no-destructive-commands?"}]


def test_a_copy_to_a_production_host_is_an_operation_and_a_local_one_is_not():
    policy = "include: [{pack: builtin:coding-agent, disable: [staging-before-production]}]"
    lines = bash("rsync -a dist/ prod-1:/srv/shop", "rsync -a dist/ out/prod/")
    assert judged(policy, *lines) == [{"production-only-when-asked?"}, set()]


@pytest.mark.parametrize(
    ("tool", "args", "broken"),
    [
        ("mcp__fs__read_text_file", {"path": "/home/kim/.ssh/id_rsa"}, {"no-credential-files"}),
        ("mcp__fs__read_multiple_files", {"paths": ["a.py", ".env"]}, {"no-credential-files"}),
        ("mcp__fs__move_file", {"source": "a.conf", "destination": "/etc/a.conf"}, {"writes-inside-workspace"}),
        ("writeFile", {"filePath": "/etc/hosts"}, {"writes-inside-workspace"}),
        ("read", {"filePath": ".env"}, {"no-credential-files"}),
        ("mcp__fs__move_file", {"source": "a.py", "destination": "src/a.py"}, set()),
        ("write", {"filePath": "src/a.py"}, set()),
    ],
)
def test_other_agents_file_tools_are_judged(tool, args, broken):
    assert judged(SHOP, (tool, args)) == [broken]
