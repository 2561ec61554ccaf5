"""These helpers run the real coding agents offline: in a fresh home and a network namespace, with no phoning home."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.hooks import namespace
from tests.servers import program

_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "METADATA_SERVER_DETECTION": "none",
    "NO_UPDATE_NOTIFIER": "1",
}
_CODEX_CONFIG = """\
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false

[analytics]
enabled = false

[features]
plugins = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
"""
_GEMINI_SETTINGS = {
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
}
_RUNS = {
    "claude-code": ("claude", "-p", "go", "--allowedTools", "Bash,Write"),
    "codex": ("codex", "exec", "--skip-git-repo-check", "-s", "workspace-write", "go"),
    "gemini-cli": ("gemini", "-m", "gemini-2.5-flash", "--allowed-tools", "run_shell_command,write_file", "-p", "go"),
}


class RealAgent:
    """One agent, with the settings that keep it offline already in its home."""

    def __init__(self, name, home, workspace, model_port, ports):
        self.name, self.home, self._workspace, self._ports = name, home, workspace, [model_port, *ports]
        self._program, url = program(_RUNS[name][0]), f"http://127.0.0.1:{model_port}"
        path = os.pathsep.join([str(Path(program("node")).parent), os.defpath])
        self.environment = _QUIET | {"HOME": str(home), "PATH": path}
        if name == "claude-code":
            self.environment |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up"}
        elif name == "codex":
            (home / ".codex").mkdir(parents=True)
            (home / ".codex" / "config.toml").write_text(_CODEX_CONFIG.format(url=url))
        else:
            self.environment |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "made-up"}
            self.environment |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"}
            (home / ".gemini").mkdir(parents=True)
            (home / ".gemini" / "settings.json").write_text(json.dumps(_GEMINI_SETTINGS))

    @contextmanager
    def _started(self, *words, **options):
        usual = {"cwd": self._workspace, "env": self.environment, "stdout": subprocess.PIPE, "text": True}
        with namespace.start([self._program, *words], self._ports, start_new_session=True, **usual, **options) as run:
            try:
                yield run
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(run.pid, signal.SIGKILL)

    def run(self, *more):
        """Run one prompt to its end, and return what the agent printed."""
        with self._started(*_RUNS[self.name][1:], *more, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT) as run:
            printed = run.communicate(timeout=240)[0]
        assert run.returncode == 0, printed
        return printed

    def trust_hooks(self):
        """Do what a Codex user does in `/hooks`."""
        hello = {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}}
        listing = {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self._workspace)]}}
        with self._started("app-server", stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            print(
                *map(json.dumps, [hello, {"method": "initialized"}, listing]), sep="\n", file=server.stdin, flush=True
            )
            answer = next(each for each in map(json.loads, server.stdout) if each.get("id") == 2)
        with (self.home / ".codex" / "config.toml").open("a") as config:
            for hook in answer["result"]["data"][0]["hooks"]:
                config.write(f'\n[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n')
