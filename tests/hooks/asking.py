"""These helpers ask a hook as an agent does, and stand in for a sidecar that misbehaves."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

from tests.support import cli

AGENTS = ("claude-code", "codex", "gemini-cli")
ALLOW = {"decision": "allow", "reason": "", "rules": [], "verified": True}


def hook_input(agent, command="ls", **changed):
    """Return what an agent gives its hook before a shell command. The keys are those that the real ones send."""
    given = {"session_id": "session-1", "transcript_path": None, "tool_input": {"command": command}}
    if agent == "gemini-cli":
        return given | {"hook_event_name": "BeforeTool", "tool_name": "run_shell_command"} | changed
    return given | {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_use_id": uuid4().hex} | changed


def denial(agent, status, stdout, stderr):
    """Return the reason of a denial in the form that this agent obeys, or None if the hook kept wholly silent."""
    if (status, stdout, stderr) == (0, "", ""):
        return None
    answer = json.loads(stdout)
    if agent == "gemini-cli":
        assert (status, answer["decision"]) == (0, "deny")
        return answer["reason"]
    answer = answer["hookSpecificOutput"]
    assert (status, answer["hookEventName"], answer["permissionDecision"]) == (2, "PreToolUse", "deny")
    assert stderr.strip() == answer["permissionDecisionReason"].strip() != ""
    return answer["permissionDecisionReason"]


def ask(agent, url, given=None, *options):
    stdin = given if isinstance(given, bytes) else json.dumps(given or hook_input(agent))
    done = cli("hook", agent, "--policy", url, *options, stdin=stdin)
    return denial(agent, done.exit_code, done.stdout, done.stderr)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/api/v1/decide"):
            return self.reply({})
        self.server.asked.append(body)
        with suppress(OSError):
            return self.server.behave(self)

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def stand_in(behave=lambda request: request.reply(ALLOW)):
    """Yield a server that keeps in `asked` what it is asked to decide. Its `over` is set when the test ends."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.behave, server.asked, server.over = behave, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.over.set()
            server.shutdown()
