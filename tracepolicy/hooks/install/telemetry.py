"""This module chooses the telemetry settings that an install writes, given those that the user has already."""

import os
import re

from tracepolicy.hooks.install.documents import SettingsText, dotted
from tracepolicy.hooks.install.settings import SETTINGS, Values, claude_code_variables
from tracepolicy.hooks.options import split_url

_OTLP_PORT = 4318


def receiver_in_use(agent: str, settings: SettingsText, policy: str) -> str:
    """Return the sidecar's own OTLP/HTTP address if the agent sends there already, or else its `--listen` address."""
    url = split_url(policy)
    receiver = f"{url.scheme}://{re.sub(r':[0-9]*$', '', url.netloc)}:{_OTLP_PORT}"
    return receiver if _base(receiver) in map(_base, SETTINGS[agent].exports(settings)) else policy


def planned_telemetry(
    agent: str, own: SettingsText, user: SettingsText, otlp: str, *, redirect: bool
) -> tuple[Values, list[str]]:
    """Return the values to set, and what to say of them. Without `redirect`, no choice of the user's is changed."""
    settings, wanted = SETTINGS[agent], SETTINGS[agent].telemetry(otlp)
    exports = dict.fromkeys([*settings.exports(own), *settings.exports(user)])
    elsewhere = ", ".join(_without_secrets(each) for each in exports if _base(each) != _base(otlp))
    if elsewhere and not redirect:
        return {}, [
            f"The telemetry was left alone, since it already goes to {elsewhere}. Have that pass it on to {otlp}, "
            "or add --replace-telemetry. Until then the sidecar sees no prompts and no results."
        ]
    notes = [f"The telemetry, with prompts and commands, goes to {otlp}."]
    if redirect:
        if overriding := _overriding(agent, own):
            notes.append(f"Check {', '.join(overriding)}: what you set there still holds.")
        return wanted, notes
    chosen = {
        keys for keys in wanted if any(each.get(keys) not in (None, "none", wanted[keys]) for each in (own, user))
    }
    if ("telemetry", "enabled") in chosen:
        notes = ["The telemetry stays off, so the sidecar sees no prompts and no results. Add --replace-telemetry."]
    notes += [f"`{dotted(keys)}` was left as you set it." for keys in wanted if keys in chosen]
    return {keys: value for keys, value in wanted.items() if keys not in chosen}, notes


def _overriding(agent: str, own: SettingsText) -> list[str]:
    """Return the variables and settings that win over ours, or that were meant for the earlier collector."""
    if agent == "claude-code":
        return [
            each for each in claude_code_variables(own) if re.fullmatch("OTEL_EXPORTER_OTLP_(LOGS_.*|HEADERS)", each)
        ]
    if agent == "codex":
        return []
    variables = [each for each in os.environ if re.fullmatch("GEMINI_TELEMETRY_.*|OTEL_EXPORTER_OTLP_ENDPOINT", each)]
    return [*variables, *(["telemetry.outfile"] if own.get(("telemetry", "outfile")) else [])]


def _base(endpoint: str) -> str:
    return re.sub("/v1/(logs|traces|metrics)$", "", endpoint.rstrip("/")).replace("//localhost:", "//127.0.0.1:")


def _without_secrets(endpoint: str) -> str:
    return re.sub(r"(?s)^(\w+://)(?:[^/]*@)?([^/?#]*).*", r"\1\2", endpoint)
