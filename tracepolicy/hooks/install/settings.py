"""This table says where each coding agent keeps its settings, and what to write there."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tracepolicy.hooks.install.documents import SettingsText

Values = dict[tuple[str, ...], Any]


class AgentSettings(NamedTuple):
    """What `hook install` knows of one agent."""

    folder: str  # under the user's home, or under a project
    folder_variable: tuple[str, str]  # a variable that moves the user's folder, and the path below its value
    hooks_file: str
    project_hooks_file: str
    main_file: str  # which has the telemetry
    hook_keys: Callable[[int, bool], dict[str, Any]]  # from the seconds that it may take, and whether it fails open
    telemetry: Callable[[str], Values]  # from the address of the sidecar's OTLP/HTTP receiver
    exports: Callable[[SettingsText], list[str]]  # where its telemetry goes now
    hooks_off: Values  # settings under which it runs no hook
    has_comments: bool = False
    has_project_telemetry: bool = False

    def user_folder(self) -> Path:
        variable, below = self.folder_variable
        return Path(moved, below).absolute() if (moved := os.environ.get(variable)) else Path.home() / self.folder


def _claude_code_telemetry(otlp: str) -> Values:
    variables = {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_ENDPOINT": otlp,
        "OTEL_LOG_TOOL_DETAILS": "1",
        "OTEL_LOG_USER_PROMPTS": "1",
        # A rule may read the user's prompt, which must then be there before the model's first call.
        "OTEL_LOGS_EXPORT_INTERVAL": "500",
    }
    return {("env", name): value for name, value in variables.items()}


def claude_code_variables(document: SettingsText) -> dict[str, Any]:
    """Return the variables that Claude Code will run with, if it is started from this shell."""
    document.get(("env", ""))  # refuses an `env` that is no mapping
    return dict(os.environ) | (document.get(["env"]) or {})


def _claude_code_exports(document: SettingsText) -> list[str]:
    variables = claude_code_variables(document)
    endpoints = [str(value) for name, value in variables.items() if re.fullmatch("OTEL_EXPORTER_OTLP_.*ENDPOINT", name)]
    exporters = {str(variables.get(f"OTEL_{each}_EXPORTER") or "none") for each in ("LOGS", "METRICS", "TRACES")}
    others = {str(variables.get("OTEL_LOGS_EXPORTER") or "none")} - {"none", "otlp"}
    by_default = ["its default endpoint"] if any("otlp" in each for each in exporters) else []
    return [*(list(filter(None, endpoints)) or by_default), *others]


def _codex_telemetry(otlp: str) -> Values:
    return {
        ("otel", "log_user_prompt"): True,
        ("otel", "log_agent_responses"): True,
        ("otel", "exporter"): {"otlp-http": {"endpoint": f"{otlp}/v1/logs", "protocol": "binary"}},
    }


def _codex_exports(document: SettingsText) -> list[str]:
    exporter = document.get(("otel", "exporter")) or "none"
    if not isinstance(exporter, dict):
        return [] if exporter == "none" else [str(exporter)]
    return [str(document.get(("otel", "exporter", kind, "endpoint"))) for kind in exporter]


def _gemini_cli_telemetry(otlp: str) -> Values:
    keys = {"enabled": True, "target": "local", "otlpEndpoint": otlp, "otlpProtocol": "http", "logPrompts": True}
    return {("telemetry", key): value for key, value in (keys | {"traces": True}).items()}


def _gemini_cli_exports(document: SettingsText) -> list[str]:
    variables = ("GEMINI_TELEMETRY_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT", "GEMINI_TELEMETRY_OUTFILE")
    named = [
        *map(os.environ.get, variables),
        *(document.get(("telemetry", key)) for key in ("otlpEndpoint", "outfile")),
    ]
    if (os.environ.get("GEMINI_TELEMETRY_TARGET") or document.get(("telemetry", "target")) or "local") != "local":
        named.append("Google Cloud")
    by_default = ["its default endpoint"] if document.get(("telemetry", "enabled")) else []
    return [str(each) for each in named if each] or by_default


SETTINGS = {
    "claude-code": AgentSettings(
        folder=".claude",
        folder_variable=("CLAUDE_CONFIG_DIR", ""),
        hooks_file="settings.json",
        project_hooks_file="settings.local.json",  # which is not committed: the program's path is this machine's
        main_file="settings.json",
        hook_keys=lambda seconds, fail_open: {"timeout": seconds} | ({} if fail_open else {"onFailure": "block"}),
        telemetry=_claude_code_telemetry,
        exports=_claude_code_exports,
        hooks_off={("disableAllHooks",): True},
    ),
    "codex": AgentSettings(
        folder=".codex",
        folder_variable=("CODEX_HOME", ""),
        hooks_file="hooks.json",
        project_hooks_file="hooks.json",
        main_file="config.toml",
        hook_keys=lambda seconds, _: {"timeout": seconds},
        telemetry=_codex_telemetry,
        exports=_codex_exports,
        hooks_off={("features", "hooks"): False, ("features", "codex_hooks"): False},
    ),
    "gemini-cli": AgentSettings(
        folder=".gemini",
        folder_variable=("GEMINI_CLI_HOME", ".gemini"),
        hooks_file="settings.json",
        project_hooks_file="settings.json",
        main_file="settings.json",
        hook_keys=lambda seconds, _: {"name": "tracepolicy", "timeout": seconds * 1000},
        telemetry=_gemini_cli_telemetry,
        exports=_gemini_cli_exports,
        hooks_off={("hooksConfig", "enabled"): False},
        has_comments=True,
        has_project_telemetry=True,
    ),
}
