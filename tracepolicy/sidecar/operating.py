"""This module carries out what a caller asks of a running sidecar: to triage findings, and to start or end a silence.

The API and the web pages both come here, so that each checks the caller's rights in the same way.
"""

from collections.abc import Collection, Mapping

from tracepolicy.model.errors import Error
from tracepolicy.sidecar.callers import Caller, NotAllowed, require_operator
from tracepolicy.sidecar.notify.triggers import TRIGGERS
from tracepolicy.sidecar.server import Server
from tracepolicy.store import silences, triage
from tracepolicy.store.findings import STATES, read_findings
from tracepolicy.store.silences import Silence


class NoSuchSilence(Error):
    """An error for an id that no silence has, or none that the caller may see."""


def triage_findings(server: Server, caller: Caller, ids: Collection[str], status: str, note: str) -> None:
    """Triage all of these findings, or none. Raises `NotAllowed` or `TriageError`."""
    require_operator(caller)
    with server.store.transaction() as database:
        for finding, service in read_findings(database, states=STATES, id=ids)["id", "service"].rows() if ids else ():
            if not caller.has(service):  # another service's finding is as if it were not there
                raise triage.NoSuchFinding(f"there is no finding {finding}")
        triage.triage(database, ids, status, note, by=caller.name, now=server.store.clock.wall())
        server.app[TRIGGERS].act_on_triage()


def start_silence(server: Server, caller: Caller, given: Mapping[str, object], length: object, reason: str) -> Silence:
    """Start a silence. Raises `NotAllowed` or `SilenceError`.

    That of a caller with only some services is narrowed to those, unless it names some of them itself.
    """
    require_operator(caller)
    matchers = silences.redacted(silences.read_matchers(given), server.redactor.texts)
    if caller.services is not None and not caller.has_all(matchers.setdefault("service", caller.services)):
        raise NotAllowed(f"this token may silence only {', '.join(caller.services)}")
    with server.store.transaction() as database:
        now = server.store.clock.wall()
        return silences.add(database, matchers, silences.read_length(length), reason, by=caller.name, now=now)


def end_silence(server: Server, caller: Caller, name: str) -> Silence:
    """End a silence, and return it as it then is. Raises `NotAllowed` or `NoSuchSilence`."""
    require_operator(caller)
    with server.store.transaction() as database:
        if not (silence := silences.find(database, name)) or not is_callers(silence, caller):
            raise NoSuchSilence("there is no such silence")
        silences.end(database, silence, by=caller.name, now=server.store.clock.wall())
        return silences.find(database, name) or silence


def is_callers(silence: Silence, caller: Caller) -> bool:
    """Tell whether a silence concerns only the caller's services. Any other may name what is not theirs to see."""
    return caller.has_all(silence.matchers.get("service", ("*",)))
