"""The developer's guide works as written, in a fresh home that holds sessions in two projects."""

import json
from contextlib import suppress

from tests.guides import walk
from tests.runs.support import result, use, user
from tests.servers import free_port, wait_for
from tests.sidecars import fetch
from tests.support import ROOT, cli

SESSIONS = {
    "/home/dana/shop": [
        ("Edit", {"file_path": "/home/dana/shop/cart.py", "old_string": "1.0", "new_string": "1.00"}),
        ("Bash", {"command": "pytest -q > results.txt"}),
        ("Bash", {"command": "rm -rf ~/shop/build"}),
        ("Bash", {"command": "echo done >> ../notes/log.md"}),
        ("Bash", {"command": "git push --force origin main"}),
    ],
    "/home/dana/blog": [
        ("Write", {"file_path": "/home/dana/blog/new.md", "content": "Hello"}),
        ("Bash", {"command": "sed -i s/Hello/Hi/ new.md"}),
    ],
}


def save_sessions(home):
    for number, (project, calls) in enumerate(SESSIONS.items()):
        entries = [user("go")]
        for at, (tool, arguments) in enumerate(calls):
            entries += [use(tool, f"call-{at}", arguments), result(f"call-{at}")]
        (folder := home / ".claude" / "projects" / project.replace("/", "-")).mkdir(parents=True)
        own = {"sessionId": f"session-{number}", "cwd": project}
        (folder / f"session-{number}.jsonl").write_text("".join(f"{json.dumps(each | own)}\n" for each in entries))


def test_the_guide_works_as_written(home, monkeypatch):
    save_sessions(home)
    (settings := home / ".claude" / "settings.json").write_text('{"theme": "dark"}\n')
    address = f"127.0.0.1:{free_port()}"
    for name, value in {"LISTEN": address, "OTLP_HTTP": "off", "OTLP_GRPC": "off"}.items():
        monkeypatch.setenv(f"TRACEPOLICY_{name}", value)

    def after(command):
        if command.endswith("&"):
            wait_for(lambda: is_ready(address), "the sidecar")
        elif "hook install" in command:
            assert "PreToolUse" in settings.read_text()

    replacing = {"127.0.0.1:9464": address}
    assert walk(ROOT / "docs/guides/developer.md", home, replacing=replacing, after=after) == 6
    assert settings.read_text() == '{"theme": "dark"}\n'


def is_ready(address):
    with suppress(OSError):
        return fetch(f"http://{address}/readyz").status == 200
    return False


def test_the_default_policy_says_that_it_is_not_the_one_for_a_coding_agent(home):
    save_sessions(home)
    sessions = home / ".claude" / "projects"
    assert "add --policy builtin:coding-agent" in cli("audit", sessions).stderr
    assert not cli("audit", "-p", "builtin:baseline", sessions).stderr
    assert not cli("audit", ROOT / "examples/support_agent/traces.jsonl").stderr
    assert "write builtin:coding-agent" in cli("audit", "-p", "coding-agent", sessions).stderr
