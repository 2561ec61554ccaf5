"""This module judges `allow_destinations`: every place that a call reaches must be on a list."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.entries import calls_with_entries, with_entries
from tracepolicy.engine.evidence import evidence_line
from tracepolicy.engine.rendering import Tense
from tracepolicy.model.content import before_the_cut, decode_json
from tracepolicy.model.masks import MASK_PATTERN
from tracepolicy.policy import Policy, phrases
from tracepolicy.policy.tools import Tool
from tracepolicy.policy.verbs.destinations import Listed
from tracepolicy.scan.addresses import host_of, resolve_path
from tracepolicy.scan.allowlist import Allowlist
from tracepolicy.scan.commands.paths import shown
from tracepolicy.scan.destinations import KINDS_OF, UNDECLARED_KINDS, Declared, Destination, Kind, destinations
from tracepolicy.support import cutoffs

_SCHEMA = pl.Schema({"refused": pl.List(pl.String), "unknown": pl.Boolean()})


def readable_arguments(args: str | None, state: str, text: str | None) -> Any:
    """Return the decoded arguments. If they were cut short, return the values that stand whole before the cut."""
    return decode_json(args) if args else before_the_cut(text) if state == "cut" and text else None


def allow_destinations(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.allow_destinations
    assert spec
    allowlists = spec.allowlists()
    calls, tools = calls_with_entries(context)
    checked = _worth_parsing(calls, tools, allowlists) if len(calls) > cutoffs.CALLS_TO_PARSE_UNFILTERED else calls
    results = _checked(checked, tools, allowlists, context.policy)
    at_fault = [at for at, (refused, unknown) in enumerate(results) if refused or unknown]
    if not at_fault and not spec.network:
        return pl.DataFrame()
    found = checked.select("seq", "selected", "args")[at_fault].hstack(
        pl.DataFrame([results[at] for at in at_fault], schema=_SCHEMA, orient="row")
    )
    if spec.network:
        found = pl.concat([found, _requests(context, calls, allowlists)], how="diagonal")
        refused = pl.col("refused").list.explode(empty_as_null=False, keep_nulls=False).unique(maintain_order=True)
        found = found.group_by("seq", "selected").agg(pl.col("args").first(), refused, pl.col("is_too_deep").any())
    return found if found.is_empty() else _explained(found, context.tense, _workspace(context))


def _checked(
    calls: pl.DataFrame, tools: Mapping[str, Tool], allowlists: Mapping[Kind, Allowlist], policy: Policy
) -> list[tuple[list[str] | None, bool]]:
    """Return for each call the destinations that the lists refuse, and whether it may have others."""
    programs = policy.program_table

    @cache
    def check(entry: str, args: str | None, state: str, text: str | None) -> tuple[list[str] | None, bool]:
        tool = tools[entry]
        found = destinations(readable_arguments(args, state, text), tool.destinations, programs)
        refused, unknown = _refused(found, allowlists)
        # Unknown arguments matter only if they could hold a destination of a kind that the rule checks.
        may_hide_one = args is None and not tool.destination_kinds.isdisjoint(allowlists)
        return refused or None, unknown or may_hide_one

    return [check(*row) for row in calls["entry", "args", "args_state", "args_text"].iter_rows()]


def unlisted(calls: pl.DataFrame, policy: Policy, listed: Listed) -> pl.DataFrame:
    """Return for each call whether it `is_unlisted`, which is null if that is unknown, and the `evidence`."""
    found = pl.DataFrame(
        _checked(*with_entries(calls, policy), listed.allowlists(), policy), schema=_SCHEMA, orient="row"
    )
    is_unlisted = pl.when(pl.col("refused").is_not_null()).then(True).when(~pl.col("unknown")).then(False)
    return found.select(is_unlisted=is_unlisted, evidence=_not_listed())


def _not_listed() -> pl.Expr:
    return pl.col("refused").list.eval(
        evidence_line(pl.lit("not listed: ") + pl.element(), "destination", pl.element())
    )


def grounds_of_allow_destinations(context: RuleContext) -> pl.DataFrame:
    """Return where each call reaches, and what the lists say of each place."""
    allowlists, rows = context.rule.declared.settings.allowlists(), []
    calls, tools = calls_with_entries(context)
    for seq, entry, args, state, text in calls["seq", "entry", "args", "args_state", "args_text"].iter_rows():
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


def _worth_parsing(
    calls: pl.DataFrame, tools: Mapping[str, Tool], allowlists: Mapping[Kind, Allowlist]
) -> pl.DataFrame:
    """Return the calls that need parsing. A search of their canonical JSON shows that the others are allowed."""
    args, kept = pl.col("args"), [calls.clear()]
    plain = {kind: pattern for kind, allowlist in allowlists.items() if (pattern := allowlist.plainly_allowed())}
    undeclared = [name for name, tool in tools.items() if tool.destinations is None]
    if UNDECLARED_KINDS & allowlists.keys() and undeclared:
        # After one of these three marks, a quote opens a string: one that closes is followed by a mark, not a letter.
        rest = args.str.replace_all(f'[:\\[,]"(?:{"|".join(plain.values())})"', ",") if plain else args
        has_more = rest.str.contains(f"@|//|{MASK_PATTERN}").fill_null(True)
        kept.append(calls.filter(pl.col("entry").is_in(undeclared)).filter(has_more))
    for name, tool in tools.items():
        paths = {path: kind for path, kind in (tool.destinations or {}).items() if allowlists.keys() & KINDS_OF[kind]}
        if paths:
            is_fine = pl.all_horizontal(_is_plain(path, kind, plain) for path, kind in paths.items())
            kept.append(calls.filter(entry=name).filter(~is_fine.fill_null(False)))
    return pl.concat(kept)


def _is_plain(path: str, declared: Declared, plain: Mapping[Kind, str]) -> pl.Expr:
    """Return an expression for whether each key of this name holds only what is plainly allowed."""
    args, pattern = pl.col("args"), plain.get(KINDS_OF[declared][0])
    if declared not in ("email", "url") or not pattern or not re.fullmatch(r"[A-Za-z0-9_]+", path):
        return args.is_null() & False
    one = f'"(?:{pattern})"'
    fine = args.str.count_matches(rf'"{path}":(?:{one}|\[(?:{one},?)*\])')
    return fine == args.str.count_matches(f'"{path}":', literal=True)


def _refused(found: Iterable[Destination], allowlists: Mapping[Kind, Allowlist]) -> tuple[list[str], bool]:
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


def _requests(context: RuleContext, calls: pl.DataFrame, allowlists: Mapping[Kind, Allowlist]) -> pl.DataFrame:
    """Return the hosts that the lists do not allow, of the HTTP requests made under each call.

    `is_too_deep` marks a call whose requests are not all known.
    """
    requests = context.events.requests.join(calls.select("seq", "selected"), on="seq").sort("url")

    @cache
    def refused(url: str) -> list[str]:
        host = host_of(url)
        return _refused([Destination("hosts", host or url, host is not None)], allowlists)[0]

    hosts = pl.Series([[] if url is None else refused(url) for url in requests["url"]], dtype=_SCHEMA["refused"])
    found = requests.select("seq", "selected", refused=hosts, is_too_deep=pl.col("url").is_null())
    return found.filter(pl.col("is_too_deep") | (pl.col("refused").list.len() > 0))


def _workspace(context: RuleContext) -> str | None:
    """Return the rule's base folder, if the rule is only about the paths that are written."""
    spec, effects = context.rule.declared.settings, context.rule.declared.when.effect
    only_writes = effects and {"write", "irreversible"}.issuperset(effects)
    return spec.base if only_writes and list(spec.allowlists()) == ["paths"] else None


def _in_words(refused: list[str], tense: Tense, workspace: str | None) -> str:
    if workspace:
        paths, inside = [resolve_path(each, workspace) for each in refused], resolve_path(workspace, None).rstrip("/")
        if not any(f"{path}/".startswith(f"{inside}/") for path in paths):
            places = phrases.joined([shown(path) for path in paths], "and")
            return f"and {tense.choose('wrote', 'write')} {places}, outside the workspace"
    reached = tense.choose("reached", "reach")
    return f"and {reached} {phrases.joined(refused, 'and')}, which {'is' if len(refused) == 1 else 'are'} not listed"


def _explained(found: pl.DataFrame, tense: Tense, workspace: str | None) -> pl.DataFrame:
    details = [_in_words(each, tense, workspace) if each else None for each in found["refused"].to_list()]
    is_masked = pl.col("args").str.contains(MASK_PATTERN)
    is_too_deep = pl.col("is_too_deep") if "is_too_deep" in found else pl.lit(False)
    return found.with_columns(
        broken=pl.when(pl.col("refused").list.len() > 0).then(True),
        reason=pl.lit("unlisted"),
        detail=pl.Series(details, dtype=pl.String),
        evidence=_not_listed(),
        unknown_reason=pl.when(is_too_deep)
        .then(pl.lit("unknown_value"))
        .when(is_masked)
        .then(pl.lit("args_masked"))
        .when(~is_masked)
        .then(pl.lit("only_the_shell_knew")),
    ).with_columns(unknown_reason=pl.when(pl.col("broken").is_null()).then("unknown_reason"))
