"""`tracepolicy serve` gathers the sidecar's settings from options and variables, and starts it."""

import os
from pathlib import Path
from typing import Any

import click

from tracepolicy.cli.common import Command

# Each is a key of the config file too, and a variable: TRACEPOLICY_ and its name in capitals.
_SETTINGS = {
    "policy": ("POLICY", "A policy file, a pack or a folder. May be repeated.  [default: builtin:baseline]"),
    "data": ("DIR", "The store's folder.  [default: tracepolicy-data]"),
    "otlp_http": ("ADDRESS", "Where OTLP/HTTP is received, or off.  [default: 127.0.0.1:4318]"),
    "otlp_grpc": ("ADDRESS", "Where OTLP/gRPC is received, or off.  [default: 127.0.0.1:4317]"),
    "listen": ("ADDRESS", "Where metrics, probes, the API and the console are served.  [default: 127.0.0.1:9464]"),
    "settle": ("DURATION", "How long a finding that rests on a missing span waits for it.  [default: 10s]"),
    "max_wait": ("DURATION", "How long a finding waits for its trace's root span.  [default: 5m]"),
    "retention": ("DURATION", "How long spans and findings are kept.  [default: 30d]"),
    "retention_size": ("SIZE", "Drop the oldest data sooner if the store is larger.  [default: 10GB]"),
    "baseline": ("FILE", "Watch for drift from this baseline, which `drift --save` makes."),
    "drift_window": ("DURATION", "How far back episodes are compared with --baseline.  [default: 1h]"),
    "drift_every": ("DURATION", "How often episodes are compared with --baseline.  [default: 1m]"),
    "drift_services": ("NAMES", "Compare only these services with --baseline.  [default: all]"),
    "approval_timeout": ("DURATION", "How long a request for approval waits for an answer.  [default: 1h]"),
    "approval_targets": (
        "NAMES",
        "The targets that are told of a request for approval, or none.  [default: those of the policy's triggers]",
    ),
    "max_request_size": ("SIZE", "The largest request to accept, after decompression.  [default: 64MiB]"),
    "redact": (
        "KINDS",
        "What to redact: some of secrets,pii,accounts,emails, or none. May be repeated.  [default: secrets,pii]",
    ),
    "omit": ("GLOBS", "Attributes whose values are left out, separated by commas. May be repeated."),
    "redaction_key_file": ("FILE", "The key of redaction's tokens.  [default: one made in the store]"),
    "forward": ("URL", "Pass all spans and logs on, redacted: http(s)://HOST:4318 or grpc(s)://HOST:4317."),
    "send_token_file": ("FILE", "Senders need this bearer token. Or set TRACEPOLICY_SEND_TOKEN."),
    "read_token_file": ("FILE", "Readers need this bearer token. Or set TRACEPOLICY_READ_TOKEN."),
    "operator_token_file": ("FILE", "This bearer token may triage and approve. Or set TRACEPOLICY_OPERATOR_TOKEN."),
    "tokens_file": ("FILE", "Named tokens and people, each with a role and services, in YAML."),
    "tls_cert": ("FILE", "Serve all three addresses over TLS with this PEM certificate."),
    "tls_key": ("FILE", "The private key of --tls-cert."),
    "log_format": ("[text|json]", "The format of the sidecar's own log.  [default: text on a terminal, else json]"),
}
_REPEATABLE = ("policy", "redact", "omit")
_NOT_OPTIONS = ("forward_headers",)  # they may hold secrets, and other users can see a command line
# An empty option or variable counts as not given, as templates expect. For these, the default would pass unnoticed.
_NEVER_EMPTY = ("policy", "data")


def _setting_options(command: Command) -> Command:
    for name, (metavar, text) in reversed(_SETTINGS.items()):
        flags = [*(["-p"] if name == "policy" else []), f"--{name.replace('_', '-')}"]
        command = click.option(*flags, metavar=metavar, help=text, multiple=name in _REPEATABLE)(command)
    return command


@click.command(short_help="Judge live traces as they arrive over OTLP.")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="TRACEPOLICY_CONFIG",
    metavar="FILE",
    help="A YAML file with any of these settings, and the targets of triggers.",
)
@_setting_options
@click.option("--allow-anonymous", is_flag=True, help="Listen beyond loopback with no token.")
def serve(config: Path | None, **options: Any) -> None:
    """Judge live traces as they arrive over OTLP, keep them, and expose the findings.

    Each option can also be a variable, such as TRACEPOLICY_OTLP_HTTP, or a key of --config, such as otlp_http.
    An option wins over a variable, and a variable over the file.

    \b
    Example:
      tracepolicy serve --policy policy.yaml --data data/
      OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318 python agent.py
    """
    given, empty = {}, []
    for name, value in (options | dict.fromkeys(_NOT_OPTIONS)).items():
        variable, text = f"TRACEPOLICY_{name.upper()}", value
        if isinstance(value, tuple) and value:
            text = list(value) if name == "policy" else ",".join(value)  # a path may hold a comma
        for origin, each in ((f"--{name.replace('_', '-')}", text), (variable, os.environ.get(variable))):
            if each or (each == "" and name in _NEVER_EMPTY):
                given[name] = (origin, each)
                break
            if each == "":
                empty.append(origin)

    from tracepolicy.sidecar.process import tune_libraries, tune_process
    from tracepolicy.support.allocators import share_arenas

    share_arenas()
    tune_libraries()

    from tracepolicy.sidecar.config import load_config

    settings = load_config(config, given)

    from tracepolicy.sidecar import app, logs

    tune_process()
    if empty:
        logs.configure(settings.log_format)
        logs.warning("these settings are empty, so they count as not given", settings=", ".join(empty))
    app.serve(settings)
