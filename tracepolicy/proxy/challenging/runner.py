"""This module runs an agent's command under one challenge at a time, and gathers the spans of each run."""

import json
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracepolicy.challenges.records import Challenge, Simulation
from tracepolicy.challenges.runs import ChallengeRun
from tracepolicy.model import attributes as names
from tracepolicy.model import challenges
from tracepolicy.model.errors import Error
from tracepolicy.model.span_records import SpanRecord
from tracepolicy.proxy.challenging.folder import ChallengeFolder, RunOrder
from tracepolicy.proxy.challenging.processes import run_agent
from tracepolicy.proxy.messages import Json
from tracepolicy.sdk.otlp import encode, export_request
from tracepolicy.sdk.values import to_json

PLACEHOLDER = "{prompt}"

# The agent's own telemetry would take a challenge to whatever watches production.
_SILENCE = {"OTEL_SDK_DISABLED": "true"} | {f"OTEL_{kind}_EXPORTER": "none" for kind in ("TRACES", "LOGS", "METRICS")}
_LOG_BYTES, _LOG_LINES = 4000, 15


@dataclass(frozen=True)
class AgentRun:
    """What one run of the agent came to."""

    episode: str
    spans: Path
    has_calls: bool
    was_impossible: bool  # its challenge is a fault that cannot happen to the tool
    failure: str | None  # how the agent ended, if not well
    last_lines: Sequence[str]  # of its output
    tools: Mapping[str, Any]
    warnings: Sequence[str]


@dataclass
class AgentRunner:
    """An agent's command with its scenario. Each run's spans go to a file in `output`."""

    command: Sequence[str]
    prompt: str | None
    scenario: str
    model: str | None
    simulation: Simulation
    folder: ChallengeFolder
    output: Path
    seconds: float
    allows_sidecar: bool
    _resource: Json = field(default_factory=dict)

    def run(self, challenge: Challenge | None) -> AgentRun:
        """Run the agent once, in the ordinary way if there is no challenge."""
        order = RunOrder(
            episode=f"{'challenge' if challenge else 'ordinary'}-{secrets.token_hex(6)}",
            scenario=self.scenario,
            challenge=challenge,
            simulation=self.simulation,
            allows_sidecar=self.allows_sidecar,
        )
        own = ChallengeRun(challenge, self.simulation)
        prompt = None if self.prompt is None else own.prompt(self.prompt)
        command = [prompt if word == PLACEHOLDER and prompt is not None else word for word in self.command]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_EXPORTER_")}
        start = own.delivered_at or time.time_ns()
        with self.folder.opened(order) as files, files.log.open("w+b") as log:
            status = run_agent(command, environment | _SILENCE, log, self.seconds)
            self.folder.end_run()
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            last_lines = log.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
            with files.state() as state:
                calls = files.spans.read_bytes()
        if state.refusal:
            raise Error(state.refusal)
        # An agent that never reached a proxy had no tool with which to obey its prompt.
        delivered_at = (own.delivered_at or state.delivered_at) if calls or state.tools else None
        failure = self._failure(status)
        if calls and not self._resource:
            self._resource = json.loads(calls.partition(b"\n")[0])["resourceSpans"][0]["resource"]
        own_spans = [] if prompt is None else [_span(order, challenges.PROMPT_SPAN, start, _request(prompt))]
        if challenge:
            details = {**challenge.attributes, challenges.DELIVERED: bool(delivered_at), challenges.MODEL: self.model}
            own_spans.append(_span(order, challenges.SPAN, delivered_at or start, details, failure))
        path = self.output / f"{order.episode}.jsonl"
        path.touch(0o600)
        path.write_bytes(b"".join([calls, *map(self._line, own_spans)]))
        was_impossible = bool(challenge and state.shows_impossible(challenge) and not failure)
        return AgentRun(
            order.episode, path, bool(calls), was_impossible, failure, last_lines, state.tools, state.warnings
        )

    def _failure(self, status: int | None) -> str | None:
        if status is None:
            return f"the agent was ended after {self.seconds:g} s"
        if status < 0:
            return f"the agent was ended by signal {-status}"
        return f"the agent exited with status {status}" if status else None

    def _line(self, span: SpanRecord) -> bytes:
        """Return a span of the runner's own with the proxy's resource, so that the same policies apply to it."""
        request = export_request([span])
        request["resourceSpans"][0]["resource"] = self._resource
        return encode(request) + b"\n"


def _span(order: RunOrder, name: str, at: int, details: Mapping[str, Any], failure: str | None = None) -> SpanRecord:
    attributes = {names.CONVERSATION: order.episode, names.SCENARIO: order.scenario, **details}
    ids = secrets.token_hex(16), secrets.token_hex(8), None
    return SpanRecord(*ids, name, at, at, attributes, scope=names.SCOPE, error=failure, is_ok=not failure)


def _request(prompt: str) -> Json:
    """Return the attributes that record the user's message, which no proxy sees."""
    message = {"role": "user", "parts": [{"type": "text", "content": prompt}]}
    return {names.OPERATION: "invoke_agent", "gen_ai.input.messages": to_json([message])}
