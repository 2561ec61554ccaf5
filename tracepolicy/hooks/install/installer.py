"""This module installs and uninstalls an agent's hook. Every file is read and checked before any is written."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tracepolicy.hooks.agents import AGENTS
from tracepolicy.hooks.calls import resource_in
from tracepolicy.hooks.client import NoAnswer, SidecarClient, read_token
from tracepolicy.hooks.install.command import hook_command
from tracepolicy.hooks.install.documents import dotted
from tracepolicy.hooks.install.edits import FileEdit
from tracepolicy.hooks.install.settings import SETTINGS, claude_code_variables
from tracepolicy.hooks.install.telemetry import planned_telemetry, receiver_in_use
from tracepolicy.hooks.options import HookOptions
from tracepolicy.model.attributes import ENVIRONMENT, SERVICE

_SPARE_SECONDS = 30  # between our deadline and the agent's, for Python to start on a busy machine
_TRIAL_SECONDS = 3
_FORCE_PUSH: dict[str, object] = {"tool": "Bash", "arguments": {"command": "git push --force origin main"}}


def install(agent: str, options: HookOptions, project: Path | None, otlp: str | None, *, redirect: bool) -> list[str]:
    """Write the hook, and the telemetry settings unless `otlp` is None. Return what to tell the user."""
    settings, title = SETTINGS[agent], AGENTS[agent].title
    has_token = bool(read_token(options.send_token_file))
    hooks, main = _files(agent, project)
    user = FileEdit(settings.user_folder() / settings.main_file, agent) if project else main
    notes = []
    if agent == "claude-code":  # it keeps OpenTelemetry's variables from its hooks
        resource = resource_in(claude_code_variables(user.original))
        environment = options.environment or resource.get(ENVIRONMENT) or resource.get("deployment.environment")
        options = replace(options, service=options.service or resource.get(SERVICE), environment=environment)
    keys = settings.hook_keys(math.ceil(options.timeout + options.wait) + _SPARE_SECONDS, options.fail_open)
    hooks.set_hook({"type": "command", "command": hook_command(agent, options), **keys})
    if otlp is None:
        main.keep_values()
    elif project and not settings.has_project_telemetry:
        notes.append(
            f"{title} takes no telemetry settings from a project, so none were written. Until {user.path} has those "
            "in docs/coding-agents.md, the sidecar sees no prompts and no results."
        )
    else:
        redirect = redirect or main.is_redirected
        if otlp == options.policy and not redirect:
            otlp = receiver_in_use(agent, user.original, otlp)
        values, notes = planned_telemetry(agent, main.original, user.original, otlp, redirect=redirect)
        main.set_values(values, redirected=redirect)
        if values and has_token:
            notes.append('For the telemetry, start it with OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer TOKEN".')
    notes += _warnings(agent, dict.fromkeys([user, main]))
    files = dict.fromkeys([hooks, main])
    for each in files:
        each.check_writable()
    for each in files:
        each.install()
    written = [f"{each.path}: written" for each in files if each.is_changed] or [f"{hooks.path}: up to date"]
    notes += _trial(agent, options)
    last = f"Restart {title}."
    if agent == "codex":
        last = "Codex skips the hook until you trust it: restart Codex, and review the hook in /hooks."
    return [*written, *notes, last]


def uninstall(agent: str, project: Path | None) -> list[str]:
    """Take out what `install` wrote, and return what to tell the user."""
    hooks, main = _files(agent, project)
    lines = [f"{each.path}: restored" for each in dict.fromkeys([main, hooks]) if each.uninstall()]
    if lines and not hooks.earlier:
        lines.append("There is no record of an install here, so only the hook was removed.")
    return lines or [f"{hooks.path}: no hook of ours is there"]


def _files(agent: str, project: Path | None) -> tuple[FileEdit, FileEdit]:
    """Return the file with the hook and the one with the telemetry, which may be the same."""
    settings = SETTINGS[agent]
    if project:
        return (only := FileEdit(project.absolute() / settings.folder / settings.project_hooks_file, agent)), only
    hooks = FileEdit(settings.user_folder() / settings.hooks_file, agent)
    is_one = settings.main_file == settings.hooks_file
    return hooks, hooks if is_one else FileEdit(settings.user_folder() / settings.main_file, agent)


def _warnings(agent: str, files: dict[FileEdit, None]) -> Iterator[str]:
    for each in files:
        for keys, value in SETTINGS[agent].hooks_off.items():
            if each.original.get(keys) is value:
                yield f"No hook runs until you remove `{dotted(keys)}` from {each.path}."


def _trial(agent: str, options: HookOptions) -> Iterator[str]:
    """Ask about a force push that is never made, and tell of a sidecar that would stop every call, or not even that."""
    resource = AGENTS[agent].read_call({"session_id": "trial", "tool_name": "trial"}).resource | options.resource
    request = _FORCE_PUSH | {"episode": "trial", "resource": resource, "reserve": False, "ask": False}
    try:
        ruling = SidecarClient(options.policy, options.send_token_file, _TRIAL_SECONDS).decide(request)
    except NoAnswer as error:
        yield f"Calls {'run unchecked' if options.fail_open else 'are denied'} for now, since {error}."
    else:
        if ruling.allowed and not ruling.verified:
            yield f"Nothing is stopped for now, since {ruling.reason}."
        elif ruling.allowed:
            yield "The sidecar's policy allows even a force push. To stop that, include builtin:coding-agent in it."
