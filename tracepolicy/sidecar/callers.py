"""A caller is whoever sent a request: a name for the audit log, with what that name may do, and for which services."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from tracepolicy.model.errors import Error
from tracepolicy.policy.applies_to import is_named
from tracepolicy.support.globs import is_glob

Role = Literal["send", "read", "operate"]


@dataclass(frozen=True)
class Caller:
    """A token or a person. One who may operate may also read."""

    name: str
    roles: frozenset[Role]
    services: tuple[str, ...] | None = None  # names or globs; None is every service
    token_digest: str = field(default="", compare=False, repr=False)  # empty for one who showed no token
    approver_roles: tuple[tuple[str, tuple[str, ...] | None], ...] = ()  # each with the services that it is for
    person: str | None = None  # whom the proxy names as using the token

    def may(self, role: Role) -> bool:
        return role in self.roles or (role == "read" and "operate" in self.roles)

    def has(self, service: str | None) -> bool:
        """Tell whether this service is among the caller's."""
        return is_named(self.services, service)

    def approves_as(self, service: str | None) -> list[str]:
        """Return what a rule's `by` may read as the `role` of the caller's approval of this service's call."""
        return list(dict.fromkeys(role for role, services in self.approver_roles if is_named(services, service)))

    def has_all(self, globs: Iterable[str]) -> bool:
        """Tell whether every service that these names or globs could match is surely among the caller's."""
        own = self.services
        return own is None or all(each in own or (not is_glob(each) and self.has(each)) for each in globs)


ANONYMOUS_READER = Caller("anonymous", frozenset({"read"}))
ANONYMOUS_SENDER = Caller("anonymous", frozenset({"send"}))


class NotAllowed(Error):
    """An error for something that the caller may not do."""


def require_operator(caller: Caller) -> None:
    """Raise `NotAllowed` unless the caller may operate."""
    if not caller.may("operate"):
        raise NotAllowed("this takes a token that may operate, such as TRACEPOLICY_OPERATOR_TOKEN")
