"""This module reads the tokens file, which names tokens and people and says what each may do.

The file may hold secrets, so no message about it shows one of its lines.
"""

import hashlib
import re
from collections.abc import Collection
from dataclasses import replace
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from tracepolicy.model.errors import Diagnostic, PolicyError
from tracepolicy.policy.applies_to import is_named
from tracepolicy.policy.documents import Mapping, parse_yaml, read_text
from tracepolicy.policy.fields import Id, Some, Text
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.validation import LoadContext, SettingsModel, validate
from tracepolicy.sidecar.callers import Role
from tracepolicy.sidecar.notify.target_config import expanded
from tracepolicy.support.files import decode_text

_SHORTEST_TOKEN = 16
_SHAPE = "it has `tokens:` at its top; to revoke every token, write `tokens: {}`"
_MAKE_ONE = "make one with `openssl rand -hex 24`"


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _token_digest(value: Any, folder: Path) -> str:
    if not isinstance(value, str):
        raise Mistake("wrong-type", "`token` is not text", "put it in quotes", key="token")
    try:
        token = expanded(value, folder).strip()
    except Mistake as mistake:
        raise Mistake(mistake.code, mistake.message, mistake.hint, key="token") from None
    if token.startswith("$") and token == value:  # it would be a token that anyone who sees the file can guess
        raise Mistake("bad-value", "`token` starts with $", 'write a variable as "${NAME}"', key="token")
    if len(token) < _SHORTEST_TOKEN:
        raise Mistake("bad-value", f"a token needs {_SHORTEST_TOKEN} characters", _MAKE_ONE, key="token")
    if not re.fullmatch("[!-~]+", token):
        raise Mistake("bad-value", "a token is ASCII with no spaces, as a header needs", _MAKE_ONE, key="token")
    return digest_of(token)


def _sha256(value: Any) -> str:
    hint = 'write, in quotes, what `printf %s "$TOKEN" | sha256sum` prints before its dash'
    if not isinstance(value, str) or not re.fullmatch("[0-9a-fA-F]{64}", value):
        raise Mistake("bad-value", "`sha256` is not 64 hexadecimal digits", hint)
    if value.lower() in map(digest_of, ("", "\n")):
        raise Mistake("bad-value", "`sha256` is the hash of an empty token", hint)
    return value.lower()


def _network(value: Any) -> IPv4Network | IPv6Network:
    hint = "write the proxy's IP address or its network, such as 127.0.0.1 or 10.4.0.0/24"
    try:
        network = ip_network(str(value))
    except ValueError:
        raise Mistake("bad-value", f"`{value}` is not an IP address or a network", hint) from None
    if not network.prefixlen:
        raise Mistake("bad-value", f"`{value}` would let anyone pass for anyone", hint)
    return network


def _header(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch("[A-Za-z0-9_-]+", value):
        raise Mistake("bad-value", "this is not the name of a header", "write one such as X-Forwarded-Email")
    return value


class _Grant(SettingsModel):
    services: Some[Text] | None = None
    approver_role: Some[Text] = ()

    @property
    def scope(self) -> tuple[str, ...] | None:
        """The services as a `Caller` has them."""
        return None if self.services is None or "*" in self.services else self.services

    @property
    def approver_roles(self) -> tuple[tuple[str, tuple[str, ...] | None], ...]:
        return tuple((role, self.scope) for role in self.approver_role)

    @model_validator(mode="after")
    def _names_services(self) -> Self:
        for name in self.services or ():
            if not name.strip() or "," in name:
                hint = "write a list of names, such as [billing, support]"
                raise Mistake("bad-value", "a service's name is empty or has a comma", hint, key="services")
        return self


class NamedToken(_Grant):
    """One entry of `tokens`. A `token` is replaced by its hash as it is read."""

    role: Some[Role]
    token: None = None  # it is a field only for the hints on misspelt keys
    sha256: Annotated[str, PlainValidator(_sha256)] = Field(repr=False)

    @model_validator(mode="before")
    @classmethod
    def _with_hash(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        if ("token" in data) == ("sha256" in data):
            raise Mistake("missing-key", "a token has either `token` or `sha256`", "give one of the two")
        if "token" in data:
            data["sha256"] = _token_digest(data["token"], Path(data.place.file).parent)
            del data["token"]
        return data


class People(_Grant):
    """One entry of `people`: what some users, and the members of some groups, may do."""

    role: Literal["read", "operate"]
    users: Some[Text] = ()
    groups: Some[Text] = ()

    @model_validator(mode="after")
    def _names_somebody(self) -> Self:
        if not self.users and not self.groups:
            raise Mistake("missing-key", "this names nobody", 'add `users` or `groups`; everybody is `users: "*"`')
        return self

    def includes(self, user: str, groups: Collection[str]) -> bool:
        users = tuple(each.lower() for each in self.users)
        return is_named(users, user.lower()) or any(is_named(self.groups, each) for each in groups)


class Proxy(SettingsModel):
    """The proxy that signs people in, and the headers in which it names them."""

    addresses: Some[Annotated[IPv4Network | IPv6Network, PlainValidator(_network)]]
    user_header: Annotated[str, PlainValidator(_header)]
    # It has no default, since a proxy that does not set this header passes on whatever the browser put in it.
    groups_header: Annotated[str | None, PlainValidator(_header)] = None


class TokensFile(SettingsModel):
    """The whole file, which docs/security.md describes."""

    tokens: dict[Id, NamedToken] = Field({})
    proxy: Proxy | None = None
    people: tuple[People, ...] = ()

    @model_validator(mode="after")
    def _can_tell_who_people_are(self) -> Self:
        if self.people and not self.proxy:
            raise Mistake("missing-key", "`people` are named by a proxy", "add `proxy:`", key="people")
        if self.proxy and not self.proxy.groups_header and any(each.groups for each in self.people):
            hint = "add `groups_header`, such as X-Forwarded-Groups"
            raise Mistake("missing-key", "`people` has groups, and no header is said to name them", hint, key="proxy")
        return self


def read_tokens_file(path: Path) -> TokensFile:
    """Return what the file says. Raises `PolicyError` with every mistake."""
    diagnostics: list[Diagnostic] = []
    try:
        document = parse_yaml(read_text(path, str(path)), str(path), diagnostics, _SHAPE)
        if (file := validate(TokensFile, document, LoadContext(), diagnostics)) and not diagnostics:
            return file
    except PolicyError as error:
        diagnostics += error.diagnostics
    raise PolicyError(replace(each, place=replace(each.place, source_line="")) for each in diagnostics) from None


def files_named_in(data: bytes, folder: Path) -> list[Path]:
    """Return the files that the bytes of a tokens file refer to with `${file:PATH}`."""
    return [folder / name for name in re.findall(r"\$\{file:([^}\0]*)\}", decode_text(data, "replace"))]
