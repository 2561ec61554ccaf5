"""This module loads the sidecar's settings: from options, else the environment, else a file, else the defaults."""

import os
import re
from collections.abc import Mapping as AnyMapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, field_validator
from tracepolicy_exporters import Notifier

from tracepolicy.model.errors import Diagnostic, Error, Place, PolicyError, suggest
from tracepolicy.policy.documents import Mapping, parse_yaml, read_text
from tracepolicy.policy.fields import Duration, Some, Text
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.texts import BUILTIN
from tracepolicy.policy.validation import LoadContext, Model, validate
from tracepolicy.redaction.tokenizer import Category
from tracepolicy.sidecar.notify.target_config import PublicUrl, Targets
from tracepolicy.support.addresses import is_loopback
from tracepolicy.support.durations import SECOND
from tracepolicy.support.quantities import parse_size

_PATHS = (
    "policy",
    "data",
    "baseline",
    "redaction_key_file",
    "send_token_file",
    "read_token_file",
    "operator_token_file",
    "tokens_file",
    "tls_cert",
    "tls_key",
)
_MAY_BE_NULL = (*_PATHS[2:], "log_format")
_MAY_BE_BLANK = ("omit", "drift_services", "forward_headers")  # for these, blank is the default
_EXAMPLES = {
    "policy": "the path of a policy file or a folder, a pack such as builtin:baseline, or a list of those",
    "data": "the path of the store's folder, such as /var/lib/tracepolicy",
    **dict.fromkeys(("otlp_http", "otlp_grpc"), "HOST:PORT or off"),
    "listen": "HOST:PORT, such as 127.0.0.1:9464",
    **dict.fromkeys(("settle", "max_wait", "retention", "drift_window", "drift_every"), "a duration, such as 15m"),
    "approval_timeout": "a duration, such as 15m",
    "approval_targets": "the names of some targets, or none",
    **dict.fromkeys(("retention_size", "max_request_size"), "a size, such as 500MB"),
    "redact": "some of secrets, pii, accounts and emails, or none",
    "allow_anonymous": "true or false",
    **dict.fromkeys(("forward", "public_url"), "a URL"),
}


class StartError(Error):
    """An error for a sidecar that cannot start as it is set up."""


class Address(NamedTuple):
    """A host and a port to listen on."""

    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(value: Any) -> Address:
    found = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", str(value).strip())
    if not found or int(found[3]) > 65535:
        raise Mistake("bad-value", f"`{value}` is not an address", "write HOST:PORT, such as 127.0.0.1:4318")
    return Address(found[1] or found[2] or "127.0.0.1", int(found[3]))


def _receiver(value: Any) -> Address | None:
    return None if value == "off" else _address(value)


def _size(value: Any) -> int:
    try:
        if size := parse_size(value):
            return size
    except ValueError:
        pass
    raise Mistake("bad-value", f"`{value}` is not a size above 0", "write one such as 500MB or 2GiB")


def _words(value: Any) -> Any:
    """Read a list that may be written as one text with commas. The word `none` is the empty list."""
    words = [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value
    return [] if words == ["none"] else words


def _endpoint(value: Any) -> str:
    try:
        parts = urlsplit(str(value))
        if (
            parts.scheme in ("http", "https", "grpc", "grpcs")
            and parts.hostname
            and parts.port != 0
            and not parts.username
        ):
            return str(value).rstrip("/").removesuffix("/v1/traces")
    except ValueError:
        pass
    hint = "write http://HOST:4318, https://…, grpc://HOST:4317 or grpcs://…; credentials go in `forward_headers`"
    raise Mistake("bad-value", "`forward` is not an OTLP endpoint", hint)


def _headers(value: Any) -> dict[str, str]:
    """Read a mapping, or `name=value,name=value` as in OTEL_EXPORTER_OTLP_HEADERS."""
    pairs = (
        value.items() if isinstance(value, dict) else (map(unquote, each.split("=", 1)) for each in _words(str(value)))
    )
    try:
        headers = {name.strip().lower(): str(text).strip() for name, text in pairs}
    except ValueError:
        headers = {"": ""}
    if not all(re.fullmatch(r"[a-z0-9_.-]+", name) and re.fullmatch("[ -~]*", text) for name, text in headers.items()):
        raise Mistake("bad-value", "`forward_headers` are not headers", "write name=value,name=value, in ASCII")
    return headers


Size = Annotated[int, PlainValidator(_size)]
ReceiverAddress = Annotated[Address | None, PlainValidator(_receiver)]


class Config(Model):
    """The sidecar's settings, which docs/sidecar.md describes. Durations are nanoseconds, and sizes are bytes."""

    policy: Annotated[Some[Text], Field(default="builtin:baseline", validate_default=True)]
    data: Path = Path("tracepolicy-data")
    otlp_http: ReceiverAddress = Address("127.0.0.1", 4318)
    otlp_grpc: ReceiverAddress = Address("127.0.0.1", 4317)
    listen: Annotated[Address, PlainValidator(_address)] = Address("127.0.0.1", 9464)
    settle: Duration = 10 * SECOND
    max_wait: Duration = 300 * SECOND
    retention: Duration = Field(30 * 86_400 * SECOND, gt=0)
    retention_size: Size = 10 * 10**9
    max_request_size: Size = 64 << 20
    redact: Annotated[tuple[Category, ...], BeforeValidator(_words)] = ("secrets", "pii")
    omit: Annotated[tuple[Text, ...], BeforeValidator(_words)] = ()
    redaction_key_file: Path | None = None
    forward: Annotated[str | None, PlainValidator(_endpoint)] = None
    forward_headers: Annotated[dict[str, str], PlainValidator(_headers)] = Field({}, repr=False)
    send_token_file: Path | None = None
    read_token_file: Path | None = None
    operator_token_file: Path | None = None
    tokens_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    allow_anonymous: bool = False
    log_format: Literal["json", "text"] | None = None
    baseline: Path | None = None
    drift_window: Duration = Field(3600 * SECOND, gt=0)
    drift_every: Duration = Field(60 * SECOND, gt=0)
    drift_services: Annotated[tuple[Text, ...], BeforeValidator(_words)] = ()
    approval_timeout: Duration = Field(3600 * SECOND, gt=0, le=30 * 86_400 * SECOND)
    approval_targets: Annotated[tuple[Text, ...] | None, BeforeValidator(_words)] = None
    public_url: PublicUrl = None
    targets: Targets = Field({}, repr=False)

    def url_of(self, address: Address) -> str:
        """Return the URL of one of the sidecar's listeners."""
        return f"{'https' if self.tls_cert else 'http'}://{address}"

    @field_validator("*", mode="before")
    @classmethod
    def _has_the_right_shape(cls, value: Any, info: ValidationInfo) -> Any:
        """Refuse, in words about the setting, a value that is empty or is not the one text that the setting takes."""
        name = str(info.field_name)
        if name == "policy" and value and isinstance(value, list | tuple):
            return [cls._has_the_right_shape(each, info) for each in value]
        what = _EXAMPLES.get(name, "the path of a file" if name in _PATHS else None)
        is_blank = isinstance(value, str) and not value.strip()
        if (value is None and name not in _MAY_BE_NULL) or (is_blank and name not in _MAY_BE_BLANK):
            raise Mistake("wrong-type", f"`{name}` has no value", f"write {what or 'one'}, or leave the setting out")
        is_path = isinstance(value, str | Path) and "\0" not in str(value)
        if name in _PATHS and value is not None and not is_path and (name, type(value)) != ("policy", int):
            hint = f"write {what}; put it in quotes if it looks like a number or a date"
            raise Mistake("wrong-type", f"`{name}` is not a path", hint)
        return value


def _beside(file: Path, value: Any) -> Any:
    """Return a setting's path as relative to the file that gives it. Anything else is returned as it is."""
    if not isinstance(value, str) or not value.strip() or value.startswith(BUILTIN):
        return value
    return str(file.parent / os.path.expanduser(value))  # noqa: PTH111 (keeps an unknown user)


def load_config(path: Path | None = None, given: AnyMapping[str, tuple[str, Any]] | None = None) -> Config:
    """Return the settings in a file, overridden by those that are `given`. Raises `PolicyError` with every mistake.

    `given` has, for each key, the name of the option or variable that set it, and its value. Paths in the file are
    relative to the file.
    """
    diagnostics: list[Diagnostic] = []
    document = Mapping(Place("options"))
    if path and re.search(r"(?m)^\s*[^\s#]", text := read_text(path, str(path))):
        document = parse_yaml(text, str(path), diagnostics)
        for key in _PATHS:
            if isinstance(value := document.get(key), list):
                value[:] = (_beside(path, each) for each in value)
            elif key in document:
                document[key] = _beside(path, value)
    for key, (origin, value) in (given or {}).items():
        place = Place(origin, line=0, column=0)
        document[key], document.places[key], document.key_places[key] = value, place, place
    config = validate(Config, document, LoadContext(), diagnostics)
    if config and (config.tls_cert is None) != (config.tls_key is None):
        place = document.places["tls_cert" if config.tls_cert else "tls_key"]
        diagnostics.append(Diagnostic(place, "missing-key", "TLS needs both `tls_cert` and `tls_key`", "give both"))
    notifiers = [name for name, each in config.targets.items() if isinstance(each, Notifier)] if config else []
    for name in (each for each in (config and config.approval_targets) or () if each not in notifiers):
        cause, place = f"`{name}` is not a target that notifies", document.places["approval_targets"]
        diagnostics.append(Diagnostic(place, "bad-value", cause, suggest(name, notifiers)))
    if config is None or diagnostics:
        raise PolicyError(diagnostics)
    return config
