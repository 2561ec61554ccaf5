"""This module keeps a sender whose token is for some services only from sending records of any other."""

from typing import Any

import polars as pl

from tracepolicy.events.facts import resource_columns
from tracepolicy.model.attributes import SERVICE
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.ingest.answers import Refusal
from tracepolicy.store.forwards import MESSAGES


def require_own(caller: Caller, resources: pl.Series) -> None:
    """Raise `Refusal` unless each resource names one of the caller's services, as the rules will read it."""
    if caller.services is None or resources.is_empty():
        return
    for service in resource_columns(resources.unique())["service"].unique().sort():
        if not service or not caller.has(service):
            whose = f"of `{service[:100]}`" if service else f"with no {SERVICE}"
            own = ", ".join(caller.services)
            raise Refusal("forbidden", f"the request has records {whose}, and `{caller.name}` may send only for {own}")


def only_own(caller: Caller, record: str, request: bytes) -> bytes:
    """Return a request that is to be forwarded, with no service in it but the caller's.

    What we stored has been checked. The next receiver may read more: records that we rejected as invalid, or the
    other of two attributes that both name a service.
    """
    if caller.services is None:
        return request
    message = MESSAGES[record].FromString(request)
    groups = message.resource_spans if record == "span" else message.resource_logs
    for at in reversed(range(len(groups))):
        attributes = groups[at].resource.attributes
        for index in reversed(range(len(attributes))):
            if attributes[index].key == SERVICE and not caller.has(_as_text(attributes[index].value)):
                del attributes[index]
        if not any(each.key == SERVICE for each in attributes):
            del groups[at]
    return bytes(message.SerializeToString())


def _as_text(value: Any) -> str:
    return str(value.int_value) if value.HasField("int_value") else str(value.string_value)
