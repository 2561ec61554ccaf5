"""This module judges `allow_destinations`: every place that a call reaches must be on a list."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tracepolicy.engine.context import NO_OUTCOMES, RuleContext
from tracepolicy.engine.entries import calls_with_entries, entries_of, entry_of
from tracepolicy.engine.evidence import EvidenceLine, evidence_column
from tracepolicy.engine.rendering import Tense
from tracepolicy.engine.verbs.plain_destinations import is_worth_parsing
from tracepolicy.model.content import before_the_cut, decode_json
from tracepolicy.model.masks import MASK_PATTERN
from tracepolicy.policy import Policy, phrases
from tracepolicy.policy.verbs.destinations import Listed
from tracepolicy.scan.addresses import host_of, resolve_path
from tracepolicy.scan.allowlist import Allowlist
from tracepolicy.scan.commands.paths import shown
from tracepolicy.scan.destinations import Destination, Kind, destinations
from tracepolicy.scan.matchers import matcher
from tracepolicy.scan.workspaces import AUTO
from tracepolicy.sql.frames import repeated, side_by_side
from tracepolicy.sql.rows import Rows, as_index
from tracepolicy.sql.sorts import sorts_of
from tracepolicy.sql.truth import as_booleans
from tracepolicy.support import cutoffs
from tracepolicy.support.identity_cache import identity_cache

_Allowlists = Mapping[Kind, Allowlist]
_MOST_BASES = 256


@identity_cache
def _allowlists_by_base(listed: Listed) -> Callable[[str | None], _Allowlists]:
    return lru_cache(_MOST_BASES)(listed.model_copy().allowlists)  # a copy, or the cache would keep its own key alive


def allowlists_of(listed: Listed, resource: str | None = None) -> _Allowlists:
    """Return the allowlists that hold for a call with this resource."""
    return _allowlists_by_base(listed)(listed.base_for(resource))


class _Fault(NamedTuple):
    """What stands against one call."""

    refused: list[str]  # the destinations that the lists do not allow
    unknown_reason: str | None = None  # why it may have others, if the engine cannot tell that by itself


def readable_arguments(args: str | None, state: str, text: str | None) -> Any:
    """Return the decoded arguments. If they were cut short, return the values that stand whole before the cut."""
    return decode_json(args) if args else before_the_cut(text) if state == "cut" and text else None


def allow_destinations(context: RuleContext) -> pl.DataFrame:
    spec, chosen, sorts = context.rule.allow_destinations, context.reported_selection(), sorts_of(context.space)
    assert spec
    allowlists = allowlists_of(spec)
    kinds = context.space.shared(
        _Fault,
        lambda: [
            entry_of(context.policy, tool, variant)[0].destination_kinds for _, tool, _, variant, *_ in sorts.described
        ],
    )
    may_reach_one = np.array([not each.isdisjoint(allowlists) for each in kinds], np.bool_)
    calls = chosen.rows.only(may_reach_one[sorts.numbers[chosen.rows.at]])
    faults = _faults(calls, spec, context.policy, context.space.shared(destinations, dict))
    if spec.network:
        _add_requests(faults, context, chosen.rows, allowlists)
    if not faults:
        return NO_OUTCOMES
    seqs = np.array(list(faults))
    refused = [each.refused for each in faults.values()]
    faulty = Rows(context.events.table, seqs)
    told = zip(refused, _workspaces(context, faulty), faulty["outcome"].to_list(), strict=True)
    details = [
        _in_words(each, context.tense, workspace, outcome) if each else None for each, workspace, outcome in told
    ]
    return side_by_side(
        [
            pl.Series("seq", seqs),
            as_booleans("selected", chosen.truth[chosen.rows.at.searchsorted(seqs)]),
            pl.Series("broken", [bool(each) or None for each in refused], pl.Boolean),
            repeated("unlisted", len(seqs)).alias("reason"),
            pl.Series("detail", details, pl.String),
            pl.Series("unknown_reason", [None if each else why for each, why in faults.values()], pl.String),
            _not_listed(refused),
        ]
    )


def _faults(calls: Rows, listed: Listed, policy: Policy, read: dict[Any, list[Destination]]) -> dict[int, _Fault]:
    """Return, by row, the calls that reach a place that the lists refuse, or that may.

    `read` keeps the destinations of the calls that were parsed, which are the same for every rule.
    """
    if not len(calls):
        return {}
    allowlists = allowlists_of(listed)
    tools, entry, args, texts = entries_of(calls, policy)
    if len(calls) > cutoffs.CALLS_TO_PARSE_UNFILTERED:
        kept = np.zeros(len(calls), np.bool_)
        for place, tool in enumerate(tools):
            own = (entry == place).nonzero()[0]
            kept[own] = is_worth_parsing(args[as_index(own)], tool.destinations, allowlists)
        places = as_index(kept.nonzero()[0])
        calls, entry, args, texts = calls.only(kept), entry[kept], args[places], texts[places]
    declared = [None if tool.destinations is None else tuple(tool.destinations.items()) for tool in tools]
    programs = policy.program_table

    @cache
    def check(place: int, args: str | None, state: str, text: str | None, base: str | None) -> _Fault | None:
        tool = tools[place]
        if (found := read.get(key := (declared[place], args, state, text))) is None:
            found = read[key] = list(destinations(readable_arguments(args, state, text), tool.destinations, programs))
        refused, unknown = _refused(found, _allowlists_by_base(listed)(base))
        if args is None:
            # Unknown arguments matter only if they could hold a destination of a kind that the rule checks.
            return _Fault(refused) if refused or not tool.destination_kinds.isdisjoint(allowlists) else None
        if not refused and unknown:
            return _Fault(refused, "args_masked" if matcher(MASK_PATTERN)(args) else "only_the_shell_knew")
        return _Fault(refused) if refused else None

    faults = map(
        check, entry.tolist(), args.to_list(), calls["args_state"].to_list(), texts.to_list(), _bases(listed, calls)
    )
    return {row: fault for row, fault in zip(calls.at.tolist(), faults, strict=True) if fault}


def _bases(listed: Listed, calls: Rows) -> list[str | None]:
    """Return where each call's relative paths start."""
    if listed.base != AUTO:
        return [listed.base] * len(calls)
    return list(map(listed.base_for, calls["resource"].to_list()))


def unlisted(calls: pl.DataFrame, policy: Policy, listed: Listed) -> pl.DataFrame:
    """Return for each call whether it `is_unlisted`, which is null if that is unknown, and the `evidence`."""
    faults = _faults(Rows(calls), listed, policy, {})
    refused = [faults[row].refused if row in faults else [] for row in range(len(calls))]
    is_unlisted = [True if each else None if row in faults else False for row, each in enumerate(refused)]
    return side_by_side([pl.Series("is_unlisted", is_unlisted, pl.Boolean), _not_listed(refused)])


def _not_listed(refused: list[list[str]]) -> pl.Series:
    return evidence_column(
        [[EvidenceLine(f"not listed: {place}", "destination", value=place) for place in each] for each in refused]
    )


def grounds_of_allow_destinations(context: RuleContext) -> pl.DataFrame:
    """Return where each call reaches, and what the lists say of each place."""
    rows = []
    calls, tools = calls_with_entries(context, "resource")
    for seq, entry, args, state, text, resource in calls[
        "seq", "entry", "args", "args_state", "args_text", "resource"
    ].iter_rows():
        allowlists = allowlists_of(context.rule.declared.settings, resource)
        found = list(
            destinations(readable_arguments(args, state, text), tools[entry].destinations, context.policy.program_table)
        )
        for each in found:
            refused, unknown = _refused([each], allowlists)
            standing = "cannot be judged" if unknown else "is not listed" if refused else "is listed"
            standing = standing if each.kind in allowlists else f"is not checked, since the rule lists no {each.kind}"
            rows.append((seq, f"it reaches {each.value or 'an unknown place'}, which {standing}"))
        if not found and args is not None:
            rows.append(
                (seq, "no destination was found in its arguments; the inventory's `destinations` can name them")
            )
    return pl.DataFrame(rows, schema={"seq": pl.Int64, "text": pl.String}, orient="row")


def _refused(found: Iterable[Destination], allowlists: _Allowlists) -> tuple[list[str], bool]:
    """Return the destinations that the lists do not allow, and whether any other cannot be judged."""
    refused: dict[str, None] = {}
    unknown = False
    for kind, value, parsed in found:
        if kind not in allowlists:
            continue
        if value is None or (parsed and allowlists[kind].cannot_tell(value)):
            unknown = True
        elif not parsed or not allowlists[kind].allows(value):
            refused[value if parsed else f"{value} (which cannot be parsed)"] = None
    return list(refused), unknown


def _add_requests(faults: dict[int, _Fault], context: RuleContext, calls: Rows, allowlists: _Allowlists) -> None:
    """Add the hosts that the lists do not allow, of the HTTP requests made under each call."""
    requests = context.events.requests
    if requests.is_empty():
        return

    @cache
    def refused(url: str) -> list[str]:
        host = host_of(url)
        return _refused([Destination("hosts", host or url, host is not None)], allowlists)[0]

    hosts: dict[int, list[str]] = {}
    own = requests.filter(np.isin(requests["seq"].to_numpy(), calls.at)).sort("url")
    for seq, url in own["seq", "url"].iter_rows():
        if url is None:  # its requests are not all known
            faults[seq] = faults.get(seq, _Fault([]))._replace(unknown_reason="unknown_value")
        elif refused(url):
            hosts.setdefault(seq, []).extend(refused(url))
    for seq, more in hosts.items():
        faults[seq] = _Fault(list(dict.fromkeys([*faults.get(seq, _Fault([])).refused, *more])))


def _workspaces(context: RuleContext, calls: Rows) -> list[str | None]:
    """Return each call's base folder, if the rule is only about the paths that are written."""
    spec, effects = context.rule.declared.settings, context.rule.declared.when.effect
    only_writes = effects and {"write", "irreversible"}.issuperset(effects)
    return _bases(spec, calls) if only_writes and list(allowlists_of(spec)) == ["paths"] else [None] * len(calls)


def _in_words(refused: list[str], tense: Tense, workspace: str | None, outcome: str | None) -> str:
    if workspace:
        paths, inside = [resolve_path(each, workspace) for each in refused], resolve_path(workspace, None).rstrip("/")
        if not any(f"{path}/".startswith(f"{inside}/") for path in paths):
            places = phrases.joined([shown(path) for path in paths], "and")
            wrote = "written" if outcome == "blocked" else tense.choose("wrote", "write")  # after "would have run"
            return f"and {wrote} {places}, outside the workspace"
    reached = tense.choose("reached", "reach")
    return f"and {reached} {phrases.joined(refused, 'and')}, which {'is' if len(refused) == 1 else 'are'} not listed"
