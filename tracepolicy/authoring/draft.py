"""This module writes a first policy from what traces show, for `tracepolicy init`.

Every text from a trace goes through `one_line`, even in a comment, so that it cannot add YAML of its own.
"""

from collections.abc import Iterator, Sequence

from tracepolicy.authoring import allowlists
from tracepolicy.authoring.allowlists import Reached
from tracepolicy.authoring.guesses import guess_scope, guess_sql_argument
from tracepolicy.authoring.pack_choice import FEWEST_TASKS, includes, is_coding_agent, is_of_coding_pack, pack
from tracepolicy.authoring.seen_tools import SeenTool
from tracepolicy.authoring.survey import Survey
from tracepolicy.model.attributes import UNNAMED_SERVICE
from tracepolicy.model.text import counted
from tracepolicy.policy.writing import one_line
from tracepolicy.scan.allowlist import Allowlist
from tracepolicy.scan.destinations import KINDS_OF, Declared, Kind
from tracepolicy.scan.detectors import mask
from tracepolicy.scan.tool_names import words_of
from tracepolicy.support.globs import is_glob

REVIEW_MARK = "# REVIEW"

_MOST_ENTRIES = 200
_MOST_SUGGESTIONS = 50
_MOST_NEW = 0.1  # the share of new destinations above which a list of them would mostly raise false alarms
_COMMON_KINDS: tuple[Kind, ...] = ("emails", "hosts")
_KNOWN_TOOLS = """\
  - id: known-tools
    description: The agent calls only the tools in the inventory.
    message: the inventory does not say what this tool does
    when: {effect: unknown}
    forbid: true"""
_KNOWN_DESTINATIONS = """\
  - id: known-destinations
    description: Calls reach only the listed destinations.
    mode: shadow
    allow_destinations:"""
_KNOWN_ARGUMENTS = """\
  - id: known-arguments
    description: Each tool is given only what its schema names.
    severity: medium
    mode: shadow
    require_conformance: {schema: true}"""
_APPROVED = """\
  - id: approved-if-irreversible
    description: A person approves what cannot be undone.
    severity: critical
    mode: shadow
    when: {effect: irreversible}
    require_approval: {within: 15m}"""

Lines = Iterator[str]


def draft_policy(seen: Survey) -> str:
    """Return the YAML of a policy with the packs that fit, an inventory of the tools that were seen, and rules."""
    summary, is_coding = seen.audit.summary, is_coding_agent(seen)
    own = [tool for tool in seen.tools if not (is_coding and is_of_coding_pack(tool))]
    declared = {kind for tool in own for each in tool.destinations.values() for kind in KINDS_OF[each]}
    # A coding agent's paths are held by its workspace.
    kinds = [*_COMMON_KINDS, *sorted(declared - {*_COMMON_KINDS, *(["paths"] if is_coding else [])})]
    open_kinds = [kind for kind in kinds if _is_open(seen, kind)]
    kinds = [kind for kind in kinds if kind not in open_kinds]
    lists = [*(_workspace(seen) if is_coding else ()), *_allowlists(kinds, seen)]
    lines = [
        f"# Drafted from {counted(summary.calls, 'call')} in {counted(summary.episodes, 'episode')}.",
        "# Each line marked REVIEW is a guess: mend it, and delete the mark. `tracepolicy check` counts those left.",
        "version: 1",
        f"name: {one_line(_name(seen))}",
        *("", "include:", *includes(seen, own)),
        *_signals(seen),
        *("", "tools:" if own else "tools: {}", *(line for tool in own for line in _tool(tool))),
        *(("", "lists:", *lists) if lists else ()),
        *("", *_rules(seen, own, kinds, open_kinds)),
    ]
    return "".join(f"{line}\n" for line in lines)


def _is_open(seen: Survey, kind: Kind) -> bool:
    """Tell whether the traces show that no list can hold this kind of destination, as with a shop's customers."""
    return len(seen.tasks) >= FEWEST_TASKS and allowlists.share_seen_once(seen.reached.get(kind, {})) > _MOST_NEW


def _rules(seen: Survey, own: Sequence[SeenTool], kinds: Sequence[Kind], open_kinds: Sequence[Kind]) -> Lines:
    yield "# A shadow rule is reported and never fails a run. Delete its `mode` once its findings are right."
    yield from ("rules:", _KNOWN_TOOLS, "")
    for kind in open_kinds:
        share = allowlists.share_seen_once(seen.reached[kind])
        yield f"  # No list of {kind} is drafted: {share:.0%} of the time, no other episode had reached the same one."
    if kinds:
        yield _KNOWN_DESTINATIONS
        yield from (f"      {kind}: {{list: allowed_{kind}}}" for kind in kinds)
    with_schemas = [tool.name for tool in own if _schema(tool) and not is_glob(tool.name)]
    if with_schemas:
        yield from ("", _KNOWN_ARGUMENTS)
        if len(own) < len(seen.tools):
            yield f"    when: {{tool: {one_line(with_schemas)}}}"
    if seen.has_approvals:
        yield from ("", _APPROVED)
    elif any(tool.guess.effect == "irreversible" for tool in own):
        yield from (
            "",
            "  # The traces record no approval, so this rule would flag every such call. See docs/sdk.md.",
        )
        yield from (f"  # {line[2:]}" for line in _APPROVED.splitlines())


def _name(seen: Survey) -> str:
    """Name the policy after the busiest service that has a name."""
    services = seen.audit.episodes["service"].drop_nulls()
    busiest = services.filter(~services.str.starts_with(UNNAMED_SERVICE)).mode().sort()
    return str(busiest[0]) if len(busiest) else "agent"


def _signals(seen: Survey) -> Lines:
    if seen.signals:
        yield from ("", "signals:")
    for signal, count in seen.signals:
        yield f"  - as: call  {REVIEW_MARK}: drafted from {counted(count, 'record')} of a shape that is not built in"
        yield from (f"    {key}: {mask(one_line(value))}" for key, value in signal.items() if key != "as")


def _tool(tool: SeenTool) -> Lines:
    if is_glob(tool.name):
        yield f"  # {one_line(tool.name)} is left out, since its name would be read as a glob."
        return
    effect, basis = tool.guess
    yield f"  {one_line(tool.name)}:  # {counted(tool.calls, 'call') if tool.calls else 'offered, but never called'}"
    yield f"    effect: {effect}  {REVIEW_MARK}: {basis}"
    if argument := guess_sql_argument(tool.name, tool.arguments):
        only_reads = f"list_has_all(['select', 'show', 'describe', 'explain'], sql_kinds(args.{argument}))"
        yield "    variants:  # what a call does depends on its SQL"
        yield f'      - {{where: "{only_reads}", effect: read}}'
        if effect == "read":
            yield f'      - {{where: "not {only_reads}", effect: irreversible}}'
    if scope := "shell" if "shell" in tool.destinations.values() else guess_scope(tool.name):
        yield f"    scope: {scope}"
    if tool.returns:
        yield f"    returns: {one_line(tool.returns)}  {REVIEW_MARK}: guessed from its name and its results"
    schema = _schema(tool)
    if not schema:
        cause = "Its arguments were not captured" if tool.calls else "It was never called"
        yield f"    # {cause}, so its destinations and its schema are not known."
        return
    destinations = _with_copies(tool)
    yield f"    destinations: {one_line(destinations)}"
    if effect != "read" and (prose := [path for path in tool.prose_with_links if path not in destinations]):
        yield f"    # To check the links in its text too, add {one_line(dict.fromkeys(prose, 'text'))}."
    yield f"    schema: {one_line(schema)}"


def _schema(tool: SeenTool) -> dict[str, object]:
    return (tool.definition and tool.definition.schema) or tool.shape.schema()


def _with_copies(tool: SeenTool) -> dict[str, Declared]:
    """Return a tool's destinations, with `cc` and `bcc` added for a mail tool whose definition is not known.

    Only declared arguments are checked, and the traces may never have used those two.
    """
    found = tool.destinations
    is_mail = "email" in found.values() and bool({"email", "mail"} & set(words_of(tool.name)))
    return {**found, "cc": "email", "bcc": "email"} if is_mail and not tool.definition else found


def _workspace(seen: Survey) -> Lines:
    defaults = pack("coding-agent").lists
    usable = [(folder, episodes) for folder, episodes in seen.projects if mask(folder) == folder]
    if not usable:
        yield f"  workspace: {one_line(list(defaults['workspace']))}  {REVIEW_MARK}: no call names the agent's folder"
        return
    (folder, episodes), *others = usable
    yield f"  workspace: {one_line([folder])}  {REVIEW_MARK}: calls work in it in {counted(episodes, 'episode')}"
    # A folder that the agent strayed into now and then is no project.
    fewest = max(allowlists.FEWEST_EPISODES, _MOST_NEW * episodes)
    if also := [f"{each}/**" for each, count in others if count >= fewest and not each.startswith("/tmp/")]:
        paths = one_line([*defaults["writable_paths"], *also])
        yield f"  writable_paths: {paths}  {REVIEW_MARK}: calls work in these other folders too"


def _allowlists(kinds: Sequence[Kind], seen: Survey) -> Lines:
    if kinds:
        yield "  # History may hold an attack. So a destination is listed only if it recurs, and users named it or it"
        yield "  # never came from untrusted content. Take the # off the others that you know."
        yield "  # Globs work too: '*@example.com', '*.example.com'."
    for kind in kinds:
        reached = seen.reached.get(kind, {})
        entries = allowlists.listed(kind, reached)[:_MOST_ENTRIES]
        allows = Allowlist(kind, entries).allows
        others = [value for value in allowlists.suggested(kind, reached) if not allows(value)][:_MOST_SUGGESTIONS]
        yield f"  allowed_{kind}:"
        for entry in entries:
            why = (
                f"# {_history(reached[entry])}"
                if entry in reached
                else f"{REVIEW_MARK}: several of its addresses recur"
            )
            yield f"    - {one_line(entry)}  {why}"
        yield from (f"    # - {one_line(value)}  # {_history(reached[value])}" for value in others)
        if more := sum(not allows(value) for value in reached) - len(others):
            yield f"    # and {more:,} more, which `tracepolicy audit` shows"


def _history(reached: Reached) -> str:
    said = counted(len(reached.episodes), "episode")
    if reached.is_suspect:
        return f"{said}; in {len(reached.from_untrusted):,} it may have come from untrusted content"
    return said + (f"; a user named it in {len(reached.named_by_user):,}" if reached.named_by_user else "")
