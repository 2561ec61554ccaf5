"""This module words the entries of the audit log, and the result of verifying it."""

from collections.abc import Iterator
from typing import Any

from tracepolicy.model.text import counted, printable
from tracepolicy.store.audit_log import Entry
from tracepolicy.store.log_verification import Verified

_MOST_FAULTS = 20


def entry_lines(entry: Entry) -> Iterator[str]:
    data = entry.as_data()
    detail = data["detail"] | {"service": data["service"]}
    diff = str(detail.pop("diff", ""))
    yield printable(f"{entry.number}  {data['time']}  {data['who']}: {data['action']} {data['subject']}")
    facts = [f"{name}: {_in_words(value)}" for name, value in detail.items() if value not in (None, "", [])]
    facts += ["the rest was erased"] * data["erased"]
    lines = ["; ".join(facts), *diff.split("\n")]
    yield from (f"    {printable(line)}" for line in lines if line)


def _in_words(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def verified_lines(verified: Verified, earlier_heads: int) -> Iterator[str]:
    entries, faults = counted(verified.entries, "entry", "entries"), verified.faults
    if faults:
        yield f"The log is NOT whole, from entry {faults[0].number} on. It has {entries}."
        yield from (f"  {each.cause}" for each in faults[:_MOST_FAULTS])
        yield from [f"  and {len(faults) - _MOST_FAULTS:,} more"] * (len(faults) > _MOST_FAULTS)
    else:
        given = f", and still has the {counted(earlier_heads, 'head')} given" * bool(earlier_heads)
        yield f"The log is whole{given}: {entries}."
    if verified.entries:
        yield printable(f"head: {verified.head}")


def verified_data(verified: Verified) -> dict[str, Any]:
    return {
        "whole": not verified.faults,
        "entries": verified.entries,
        "head": str(verified.head) if verified.entries else None,
        "faults": [{"entry": each.number, "cause": each.cause} for each in verified.faults],
    }
