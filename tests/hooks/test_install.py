"""`hook install` keeps what is there, and `hook uninstall` puts it back."""

import json
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.hooks.asking import AGENTS, ALLOW, denial, hook_input, stand_in
from tests.servers import free_port
from tests.support import cli
from tracepolicy.hooks.install import json_text

URL = f"http://127.0.0.1:{free_port()}"
CLAUDE, GEMINI = ".claude/settings.json", ".gemini/settings.json"
CODEX, CONFIG = ".codex/hooks.json", ".codex/config.toml"
HOOKS = dict(zip(AGENTS, (CLAUDE, CODEX, GEMINI), strict=True))
THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}
COMMENTED = """\
// mine
{
    "ui": {"theme": "Ünï // no comment"}, /* why */
    "hooks": {
        "BeforeTool": [
            // none yet
        ]
    },
    "telemetry": {
        "useCollector": false // for now
    }
}"""
TOML = """\
# mine
model = "gpt-5.5"   # the best

[otel]
environment = 'dev'
exporter = "none"  # for now

[mcp_servers.shop]
command = "shop"
"""
EXISTING = {
    "tabs": ("claude-code", CLAUDE, json.dumps({"env": {"A": "1"}, "hooks": {"PreToolUse": [THEIRS]}}, indent="\t")),
    "one line": ("codex", CODEX, json.dumps({"hooks": {"PreToolUse": [THEIRS], "Stop": []}})),
    "empty": ("claude-code", CLAUDE, ""),
    "empty object": ("gemini-cli", GEMINI, "{ }"),
    "null": ("claude-code", CLAUDE, '{"env": null, "hooks": null}'),
    "comments": ("gemini-cli", GEMINI, COMMENTED),
    "Windows": ("gemini-cli", GEMINI, "\ufeff" + COMMENTED.replace("\n", "\r\n")),
    "TOML": ("codex", CONFIG, TOML),
    "TOML from Windows": ("codex", CONFIG, "\ufeff" + TOML.replace("\n", "\r\n")),
    "dotted keys": ("codex", CONFIG, 'otel.environment = "dev"\nmodel = "m"'),
    "inline table": ("codex", CONFIG, 'otel = { environment = "dev" }\n'),
    "only a table below": ("codex", CONFIG, '[otel.trace_exporter.otlp-http]\nendpoint = "http://a.test"\n'),
}


def install(agent, *options, url=URL):
    done = cli("hook", "install", agent, "--policy", url, *options)
    assert done.exit_code == 0, done.output
    return done.stdout


def uninstall(agent, *options):
    done = cli("hook", "uninstall", agent, *options)
    assert done.exit_code == 0, done.output
    return done.stdout


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return path


def read(path):
    text = path.read_text()
    return tomllib.loads(text) if path.suffix == ".toml" else json_text.parse(text, comments=True)


def our_hook(path):
    groups = next(iter(read(path)["hooks"].values()))
    [hook] = [each for group in groups for each in group["hooks"] if "tracepolicy" in each["command"]]
    return hook


def telemetry(agent, home):
    return str(read(home / CONFIG if agent == "codex" else home / HOOKS[agent]) | {"hooks": None})


def tree(home):
    return {path: path.is_file() and path.read_bytes() for path in home.rglob("*") if ".local" not in path.parts}


def is_subsequence(short, long):
    rest = iter(long)
    return all(each in rest for each in short)


@pytest.mark.parametrize(
    ("agent", "keys"),
    [
        ("claude-code", {"timeout": 80, "onFailure": "block"}),
        ("codex", {"timeout": 80}),
        ("gemini-cli", {"timeout": 80_000, "name": "tracepolicy"}),
    ],
)
def test_a_fresh_home_is_set_up_and_left_empty_again(agent, keys, home, monkeypatch):
    monkeypatch.setenv("TRACEPOLICY_SEND_TOKEN", "a-secret-token")
    told = install(agent)
    hook = our_hook(home / HOOKS[agent])
    *_, program, command, named, option, url = shlex.split(hook.pop("command"))
    assert Path(program).is_absolute()
    assert ([command, named, option, url], hook) == (["hook", agent, "--policy", URL], keys | {"type": "command"})
    assert not any(b"a-secret-token" in each.read_bytes() for each in home.rglob("*.*") if each.is_file())
    assert ("trust it" in told) == (agent == "codex")
    assert "Calls are denied for now" in told
    assert "OTEL_EXPORTER_OTLP_HEADERS" in told
    uninstall(agent)
    assert tree(home) == {}
    assert "no hook of ours" in uninstall(agent)


@pytest.mark.parametrize("case", EXISTING)
def test_a_file_is_kept_and_restored_to_the_byte(case, home):
    agent, name, text = EXISTING[case]
    path = write(home / name, text)
    before = tree(home)
    install(agent)
    after, written = tree(home), path.read_bytes().decode()
    assert is_subsequence(text.lstrip("\ufeff").replace('"none"', "").replace("null", ""), written)
    assert written.count("\r") == (written.count("\n") if "\r" in text else 0)
    assert our_hook(home / HOOKS[agent])
    assert URL in telemetry(agent, home)
    assert "up to date" in install(agent)
    assert tree(home) == after
    install(agent, "--wait", "5m", "--otlp", "http://127.0.0.1:1")
    assert our_hook(home / HOOKS[agent])["timeout"] in (340, 340_000)
    assert URL not in telemetry(agent, home)
    uninstall(agent)
    assert tree(home) == before


def test_later_changes_outlive_a_second_install_and_the_uninstall(home):
    path = write(home / CLAUDE, '{"model": "opus"}')
    install("claude-code")
    changed = read(path)
    changed["hooks"]["PreToolUse"].append(THEIRS)
    changed["env"] |= {"OTEL_LOG_USER_PROMPTS": "0"}
    path.write_text(json.dumps(changed, indent=2))
    assert "`env.OTEL_LOG_USER_PROMPTS` was left" in install("claude-code", "--fail-open")
    assert read(path)["hooks"]["PreToolUse"][1] == THEIRS
    assert "onFailure" not in our_hook(path)
    uninstall("claude-code")
    assert read(path) == {"model": "opus", "hooks": {"PreToolUse": [THEIRS]}, "env": {"OTEL_LOG_USER_PROMPTS": "0"}}


@pytest.mark.parametrize("case", ["comments", "TOML", "dotted keys", "inline table", "only a table below"])
def test_a_file_that_was_edited_since_loses_only_what_we_wrote(case, home):
    agent, name, text = EXISTING[case]
    before, note = read(path := write(home / name, text)), "# new\n" if name == CONFIG else "// new\n"
    install(agent)
    path.write_text(note + path.read_text())
    uninstall(agent)
    assert read(path) == before
    assert is_subsequence("".join((note + text).split()), path.read_text())


def test_a_link_and_a_mode_are_kept(home):
    real = write(home / "dotfiles" / "claude.json", "{}")
    real.chmod(0o640)
    (home / ".claude").mkdir()
    (link := home / CLAUDE).symlink_to(real)
    install("claude-code")
    assert our_hook(real)
    uninstall("claude-code")
    assert (link.is_symlink(), real.stat().st_mode & 0o777, real.read_text()) == (True, 0o640, "{}")


@pytest.mark.parametrize(
    ("agent", "name", "text", "cause"),
    [
        ("claude-code", CLAUDE, '{\n"a": 1,\n}', "line 3"),
        ("claude-code", CLAUDE, "// Claude Code would ignore this file\n{}", "line 1"),
        ("claude-code", CLAUDE, "[]", "not a JSON object"),
        ("claude-code", CLAUDE, '{"env": []}', "`env` is not a mapping"),
        ("gemini-cli", GEMINI, '{"hooks": {}, "hooks": {}}', "`hooks` is there twice"),
        ("gemini-cli", GEMINI, '{"hooks": {"BeforeTool": {}}}', "`hooks.BeforeTool` is not a list"),
        ("codex", CONFIG, "a = 1\n[otel\n", "line 2"),
        ("codex", CONFIG, "otel = 1", "`otel` is not a mapping"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_and_nothing_is_written(agent, name, text, cause, home):
    path = write(home / name, text)
    before = tree(home)
    done = cli("hook", "install", agent, "--policy", URL)
    assert (done.exit_code, tree(home)) == (2, before)
    assert str(path) in done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        ("claude-code", CLAUDE, '{"env": {"OTEL_EXPORTER_OTLP_ENDPOINT": "https://me:hunter2@corp.test"}}'),
        ("claude-code", CLAUDE, '{"env": {"OTEL_METRICS_EXPORTER": "otlp"}}'),
        ("codex", CONFIG, '[otel.exporter.otlp-grpc]\nendpoint = "https://corp.test/?key=hunter2"\n\n[tui]\na = 1\n'),
        ("gemini-cli", GEMINI, '{"telemetry": {"enabled": true, "target": "gcp"}}'),
        ("gemini-cli", GEMINI, '{"telemetry": {"enabled": true}}'),
    ],
)
def test_telemetry_that_goes_elsewhere_is_moved_only_on_request(agent, name, text, home):
    before = read(path := write(home / name, text))
    told = install(agent)
    assert "left alone" in told
    assert "hunter2" not in told
    assert {key: value for key, value in read(path).items() if key != "hooks"} == before
    assert our_hook(home / HOOKS[agent])
    install(agent, "--replace-telemetry")
    assert URL in telemetry(agent, home)
    assert "left alone" not in install(agent, "--wait", "1")
    assert URL in telemetry(agent, home)
    uninstall(agent)
    assert path.read_text() == text


def test_telemetry_that_goes_to_the_same_sidecar_is_completed(home):
    path = write(home / GEMINI, '{"telemetry": {"otlpEndpoint": "http://127.0.0.1:4318"}}')
    assert "left" not in install("gemini-cli")
    assert read(path)["telemetry"].items() >= {"otlpEndpoint": "http://127.0.0.1:4318", "logPrompts": True}.items()


def test_telemetry_that_was_switched_off_is_said_to_stay_off(home):
    write(home / GEMINI, '{"telemetry": {"enabled": false}}')
    said = install("gemini-cli")
    assert ("stays off" in said, "goes to" in said) == (True, False)


def test_the_credentials_of_another_collector_are_pointed_out(home):
    write(home / CLAUDE, '{"env": {"OTEL_EXPORTER_OTLP_HEADERS": "key=1", "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": "x"}}')
    told = install("claude-code", "--replace-telemetry")
    assert "Check OTEL_EXPORTER_OTLP_HEADERS, OTEL_EXPORTER_OTLP_LOGS_ENDPOINT" in told


def test_the_shell_s_variables_count(home, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "https://corp.test/v1/logs")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.name=mine,deployment.environment.name=lab")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "moved"))
    assert "already goes to https://corp.test" in install("claude-code")
    assert "env" not in read(path := home / "moved" / "settings.json")
    assert our_hook(path)["command"].endswith("--service mine --environment lab")


@pytest.mark.parametrize("agent", AGENTS)
def test_a_project_gets_what_the_agent_reads_there(agent, home, tmp_path, monkeypatch):
    (project := tmp_path / "shop").mkdir()
    monkeypatch.chdir(project)
    told = install(agent, "--project")
    [path] = [each for each in project.rglob("*") if each.is_file()]
    assert path == project / (".claude/settings.local.json" if agent == "claude-code" else HOOKS[agent])
    assert list(read(path)) == (["hooks", "telemetry"] if agent == "gemini-cli" else ["hooks"])
    assert ("no telemetry settings from a project" in told) == (agent != "gemini-cli")
    uninstall(agent, "--project")
    assert tree(project) == tree(home) == {}


def test_a_hook_that_was_written_by_hand_is_replaced(home):
    by_hand = {"type": "command", "command": "tracepolicy hook codex --policy http://old.test"}
    groups = [THEIRS | {"hooks": [by_hand, *THEIRS["hooks"]]}]
    path = write(home / CODEX, json.dumps({"hooks": {"PreToolUse": groups}}))
    install("codex", "--no-telemetry")
    assert read(path)["hooks"]["PreToolUse"] == [THEIRS, {"hooks": [our_hook(path)]}]
    uninstall("codex")
    assert read(path)["hooks"]["PreToolUse"] == [THEIRS]
    assert not (home / CONFIG).exists()


def test_whatever_would_leave_the_hook_idle_is_told(home):
    write(home / CLAUDE, '{"disableAllHooks": true}')
    uncovered = ALLOW | {"verified": False, "reason": "no policy applies to claude-code"}
    with stand_in(lambda request: request.reply(uncovered)) as sidecar:
        told = install("claude-code", url=sidecar.url)
    assert "remove `disableAllHooks`" in told
    assert "no policy applies to claude-code" in told
    assert sidecar.asked[0]["reserve"] is False


def test_the_command_needs_no_path_and_denies_once_the_program_is_gone(home):
    def run(command):
        given, environment = json.dumps(hook_input("codex")), {"HOME": str(home), "PATH": ""}
        done = subprocess.run(command, shell=True, input=given, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    (token := home / "it's a token").write_text("secret")
    install("codex", "--send-token-file", token)
    command = our_hook(home / CODEX)["command"]
    assert "cannot be reached" in denial("codex", *run(command))
    status, _, stderr = run(command.replace("tracepolicy hook codex", "tracepolicy-gone hook codex"))
    assert (status, "hook failed" in stderr) == (2, True)


_VALUES = st.recursive(
    st.integers() | st.text('a,:/*"\\ \n', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=100, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from("abc"), _VALUES), st.sampled_from("abcd"), _VALUES, st.data())
def test_an_edit_of_json_changes_one_value_and_keeps_the_comments(before, key, value, data):
    gaps = st.sampled_from(["", " ", "\n  ", " // x, }\n", "/* ] */"])
    text = "".join(line + data.draw(gaps) for line in json.dumps(before, indent=0).split("\n"))
    changed = json_text.put(text, [key], value)
    assert json_text.parse(changed, comments=True) == before | {key: value}
    removed = json_text.remove(changed, [key])
    assert json_text.parse(removed, comments=True) == {name: each for name, each in before.items() if name != key}
    if key not in before:
        assert "".join(removed.split()) == "".join(text.split())
