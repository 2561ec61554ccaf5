"""This module gathers the tokens from variables and files, and takes them up again when a file changes."""

import os
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from tracepolicy.model.errors import Error
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.callers import ANONYMOUS_READER, Caller, Role
from tracepolicy.sidecar.config import Config, StartError
from tracepolicy.sidecar.tokens_file import TokensFile, digest_of, files_named_in, read_tokens_file
from tracepolicy.store.privacy import read_secret

CHECK_SECONDS = 0.5


@dataclass(frozen=True)
class _SingleToken:
    """Where the one token of a role is set. The file wins over the variable."""

    role: Role
    name: str
    variable: str
    file: Path | None

    def read(self) -> str | None:
        """Return the token, or None if it is not set. Raises `StartError` if it is empty, and `OSError`."""
        if not self.file and self.variable not in os.environ:
            return None
        if not (value := read_secret(self.file) if self.file else os.environ[self.variable].strip()):
            raise StartError(f"{self.file or self.variable}: the token is empty")
        return value


class Tokens:
    """The tokens and people of one moment. Raises `StartError` if one token would stand for two callers."""

    def __init__(self, single: dict[_SingleToken, str], file: TokensFile, path: Path | None) -> None:
        self.single, self.file = single, file
        self.callers: dict[str, Caller] = {}  # by the digest of their token
        self.values = {digest_of(value): value for value in single.values()}  # a named token's is not kept
        places: dict[str, str] = {}

        def add(caller: Caller, place: str) -> None:
            if (digest := caller.token_digest) in self.callers:
                raise StartError(f"{place} is the same token as {places[digest]}; give each a token of its own")
            self.callers[digest], places[digest] = caller, place

        for source, value in single.items():
            caller = Caller(source.name, frozenset({source.role}), None, digest_of(value))
            if source.role == "read" and (sender := self.callers.pop(caller.token_digest, None)):
                caller = replace(caller, roles=caller.roles | sender.roles)  # neither role changes anything
            add(caller, str(source.file or source.variable))
        taken = {ANONYMOUS_READER.name, *(source.name for source in single)}
        for name, token in file.tokens.items():
            if name in taken:
                raise StartError(f"{path}: the name `{name}` stands for another caller in the log; choose another")
            add(
                Caller(name, frozenset(token.role), token.scope, token.sha256, token.approver_roles),
                f"{path}: `{name}`",
            )

    def anyone_may(self, role: Role) -> bool:
        """Tell whether any token or any person has this role."""
        return any(each.may(role) for each in self.callers.values()) or any(
            each.role == role for each in self.file.people
        )


class TokenSources:
    """The variables and files that give tokens. A file that breaks keeps its last good tokens, and stops no other."""

    def __init__(self, config: Config) -> None:
        sources = (
            _SingleToken("send", "sender", "TRACEPOLICY_SEND_TOKEN", config.send_token_file),
            _SingleToken("read", "reader", "TRACEPOLICY_READ_TOKEN", config.read_token_file),
            _SingleToken("operate", "operator", "TRACEPOLICY_OPERATOR_TOKEN", config.operator_token_file),
        )
        self._path, self._lock = config.tokens_file, threading.Lock()
        # A pipe, as from a shell's <(…), can be read only once.
        self.watched = [path for path in (self._path, *(each.file for each in sources)) if path and path.is_file()]
        self._loaded = self._seen = self._contents()
        single = {each: value for each in sources if (value := each.read())}
        self.current = Tokens(single, read_tokens_file(self._path) if self._path else TokensFile(), self._path)
        self.is_up_to_date = True
        self._warn_of_no_sender()

    def check(self) -> None:
        """Reload if a file has changed, and is as it was at the last check.

        Half of a file may be valid, and lack the `services` of its last token.
        """
        before, self._seen = self._seen, self._contents()
        if self._seen == before != self._loaded:
            self.reload()

    def reload(self) -> None:
        with self._lock:
            self._loaded, before, mistakes = self._contents(), self.current, list[Exception]()
            single, file = dict(before.single), before.file
            for source in (each for each in before.single if each.file in self.watched):
                try:
                    single[source] = source.read() or single[source]
                except (Error, OSError) as error:
                    mistakes.append(error)
            try:
                file = read_tokens_file(self._path) if self._path and self._path in self.watched else file
            except Error as error:
                mistakes.append(error)
            try:
                self.current = Tokens(single, file, self._path)
            except Error as error:
                mistakes.append(error)
            for mistake in mistakes:
                logs.warning("the tokens do not load, so those before stay in force", mistakes=str(mistake))
            self.is_up_to_date = not mistakes
            if (self.current.single, self.current.file) != (before.single, before.file):
                self._log_changes(before)

    def _log_changes(self, before: Tokens) -> None:
        old, new = ({each.name: (key, each) for key, each in one.callers.items()} for one in (before, self.current))
        changed = (name for name in old.keys() & new.keys() if old[name] != new[name])
        names = {"added": new.keys() - old.keys(), "removed": old.keys() - new.keys(), "changed": changed}
        logs.info("tokens loaded", **{what: ", ".join(sorted(each)) or None for what, each in names.items()})
        self._warn_of_no_sender()

    def _warn_of_no_sender(self) -> None:
        if self._path and not self.current.anyone_may("send"):
            logs.warning("no token may send, so every span is refused", file=str(self._path))

    def _contents(self) -> dict[Path, bytes | None]:
        contents = {path: _bytes_of(path) for path in self.watched}
        if self._path and (data := contents.get(self._path)):
            contents |= {path: _bytes_of(path) for path in files_named_in(data, self._path.parent)}
        return contents


def _bytes_of(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError:
        return None
