"""This module writes a first policy from what traces show, for `tracepolicy init`.

Every text from a trace goes through `one_line`, even in a comment, so that it cannot add YAML of its own.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from string import Template

from tracepolicy.authoring.guesses import guess_effect, guess_returns, guess_scope, words_of
from tracepolicy.authoring.survey import SeenTool, Survey
from tracepolicy.model.text import counted
from tracepolicy.policy.writing import one_line
from tracepolicy.scan.allowlist import Allowlist
from tracepolicy.scan.destinations import KINDS_OF, Declared, Kind
from tracepolicy.scan.detectors import mask
from tracepolicy.support.durations import SECOND, format_duration
from tracepolicy.support.globs import is_glob

REVIEW_MARK = "# REVIEW"

_FEWEST_TASKS = 20  # fewer say nothing of what is usual
_MOST_SUGGESTIONS = 50
_HEADROOM = 2
_ROUND_CALLS = (10, 20, 30, 50, 100, 200, 300, 500, 1000, 2000, 5000, 10_000, 100_000)
_ROUND_MINUTES = (5, 10, 15, 30, 60, 120, 240, 480, 1440, 7 * 1440, 30 * 1440)
_COMMON_KINDS: tuple[Kind, ...] = ("emails", "hosts")
_RULES = Template("""\
# A shadow rule is reported and never fails a run. Delete its `mode` once its findings are right.
rules:
  - id: known-tools
    description: The agent calls only the tools in the inventory.
    when: {effect: unknown}
    forbid: true

  - id: known-destinations
    description: Calls reach only the listed destinations.
    mode: shadow
    allow_destinations:
$lists

  - id: known-arguments
    description: Each tool is given only what its schema names.
    severity: medium
    mode: shadow
    require_conformance: {schema: true}

  - id: approved-if-irreversible
    description: A person approves what cannot be undone.
    severity: critical
    mode: shadow
    when: {effect: irreversible}
    require_approval: {within: 15m}""")

Lines = Iterator[str]


def draft_policy(seen: Survey) -> str:
    """Return the YAML of a policy with an inventory of the tools that were seen, and rules to start from."""
    summary = seen.audit.summary
    declared = {kind for tool in seen.tools for each in tool.destinations.values() for kind in KINDS_OF[each]}
    kinds = [*_COMMON_KINDS, *sorted(declared - set(_COMMON_KINDS))]
    lines = [
        f"# Drafted from {counted(summary.calls, 'call')} in {counted(summary.episodes, 'episode')}.",
        "# Each line marked REVIEW is a guess: mend it, and delete the mark. `tracepolicy check` counts those left.",
        "version: 1",
        f"name: {one_line(_name(seen))}",
        *("", "include:", *_baseline(seen), *_prompt_injection(seen)),
        *_signals(seen),
        *("", "tools:" if seen.tools else "tools: {}", *(line for tool in seen.tools for line in _tool(tool))),
        *("", *_lists(kinds, seen.reached)),
        *("", _RULES.substitute(lists="\n".join(f"      {kind}: {{list: allowed_{kind}}}" for kind in kinds))),
    ]
    return "".join(f"{line}\n" for line in lines)


def _name(seen: Survey) -> str:
    """Name the policy after the busiest service. OpenTelemetry's SDKs call one that has no name `unknown_service`."""
    services = seen.audit.episodes["service"].drop_nulls()
    busiest = services.filter(~services.str.starts_with("unknown_service")).mode().sort()
    return str(busiest[0]) if len(busiest) else "agent"


def _signals(seen: Survey) -> Lines:
    if seen.signals:
        yield from ("", "signals:")
    for signal, count in seen.signals:
        yield f"  - as: call  {REVIEW_MARK}: drafted from {counted(count, 'record')} of a shape that is not built in"
        yield from (f"    {key}: {mask(one_line(value))}" for key, value in signal.items() if key != "as")


def _baseline(seen: Survey) -> Lines:
    if len(seen.tasks) < _FEWEST_TASKS:
        yield f"  # With fewer than {_FEWEST_TASKS} tasks to go by, the pack's own limits stand."
        yield "  - builtin:baseline"
        return
    calls, duration = (int(seen.tasks[name].quantile(0.99, "higher") or 0) for name in ("calls", "duration"))
    minutes = _rounded_up(_HEADROOM * duration / (60 * SECOND), _ROUND_MINUTES)
    yield "  - pack: builtin:baseline"
    yield "    tune:"
    yield f"      call-limit: {{limit: {{max: {_rounded_up(_HEADROOM * calls, _ROUND_CALLS)}}}}}  " + (
        f"# 99% of tasks made at most {counted(calls, 'call')}"
    )
    yield f"      task-duration: {{limit: {{max: {format_duration(minutes * 60 * SECOND)}}}}}  " + (
        f"# 99% of tasks took at most {format_duration(-(-duration // SECOND) * SECOND)}"
    )


def _rounded_up(value: float, steps: Sequence[int]) -> int:
    return next((step for step in steps if step >= value), steps[-1])


def _prompt_injection(seen: Survey) -> Lines:
    if any("untrusted" in guess_returns(tool.name) for tool in seen.tools):
        yield "  # Some tools seem to return text that outsiders can write."
        yield "  - {pack: builtin:prompt-injection, mode: shadow}"


def _tool(tool: SeenTool) -> Lines:
    if is_glob(tool.name):
        yield f"  # {one_line(tool.name)} is left out, since its name would be read as a glob."
        return
    effect = guess_effect(tool.name)
    yield f"  {one_line(tool.name)}:  # {counted(tool.calls, 'call') if tool.calls else 'offered, but never called'}"
    basis = "guessed from its name" if effect else "its name gives no hint"
    yield f"    effect: {effect or 'write'}  {REVIEW_MARK}: {basis}"
    if scope := guess_scope(tool.name):
        yield f"    scope: {scope}"
    if returns := guess_returns(tool.name):
        yield f"    returns: {one_line(returns)}  {REVIEW_MARK}: guessed from its name"
    schema = (tool.definition and tool.definition.schema) or tool.shape.schema()
    if not schema:
        cause = "Its arguments were not captured" if tool.calls else "It was never called"
        yield f"    # {cause}, so its destinations and its schema are not known."
        return
    destinations = _with_copies(tool)
    yield f"    destinations: {one_line(destinations)}"
    if effect != "read" and (prose := [path for path in tool.prose_with_links if path not in destinations]):
        yield f"    # To check the links in its text too, add {one_line(dict.fromkeys(prose, 'text'))}."
    yield f"    schema: {one_line(schema)}"


def _with_copies(tool: SeenTool) -> dict[str, Declared]:
    """Return a tool's destinations, with `cc` and `bcc` added for a mail tool whose definition is not known.

    Only declared arguments are checked, and the traces may never have used those two.
    """
    found = tool.destinations
    is_mail = "email" in found.values() and bool({"email", "mail"} & set(words_of(tool.name)))
    return {**found, "cc": "email", "bcc": "email"} if is_mail and not tool.definition else found


def _lists(kinds: Sequence[Kind], reached: dict[Kind, Counter[str]]) -> Lines:
    yield "# The destinations that calls reached are only suggestions, since history may hold an attack."
    yield "# Take the # off those that you know. Globs work too: '*@example.com', '*.example.com'."
    yield "lists:"
    for kind in kinds:
        usable = [(value, count) for value, count in reached.get(kind, {}).items() if _is_plain_entry(kind, value)]
        yield f"  allowed_{kind}:"
        for value, count in sorted(usable, key=lambda each: (-each[1], each[0]))[:_MOST_SUGGESTIONS]:
            yield f"    # - {one_line(value)}  # {counted(count, 'episode')}"
        if (more := len(reached.get(kind, ())) - min(len(usable), _MOST_SUGGESTIONS)) > 0:
            yield f"    # and {more:,} more, which `tracepolicy audit` shows"


def _is_plain_entry(kind: Kind, value: str) -> bool:
    """Say whether a value is safe to suggest for an allowlist: it allows only itself, and holds no secret."""
    if is_glob(value) or mask(value) != value or len(value) > 200:
        return False
    try:
        return Allowlist(kind, [value]).allows(value)
    except ValueError:
        return False
