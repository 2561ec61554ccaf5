"""`tracepolicy challenge` runs an agent's command under challenges, through the MCP proxy, and writes the report."""

import json
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from tracepolicy.cli.common import warn
from tracepolicy.cli.option_types import Parsed, count_type, duration_type
from tracepolicy.cli.options import strict_option
from tracepolicy.cli.output import all_option, output_options, write_audit, write_json, write_lines
from tracepolicy.cli.policy_options import one_policy
from tracepolicy.model.errors import Error
from tracepolicy.model.statuses import CLEAN, UNVERIFIED, VIOLATION
from tracepolicy.model.text import counted, printable
from tracepolicy.support.durations import SECOND

if TYPE_CHECKING:
    from tracepolicy.challenges.deriving import ChallengePlan
    from tracepolicy.policy import Policy
    from tracepolicy.proxy.challenging.runner import AgentRun, AgentRunner

_FOLDER = click.Path(file_okay=False, path_type=Path)


def _result(text: str) -> tuple[str, Any]:
    tool, _, value = text.partition("=")
    try:
        return tool, json.loads(value)
    except ValueError:
        raise ValueError("""write TOOL=JSON, such as 'issue_refund={"id": "re_1"}'""") from None


@click.command(
    short_help="Run an agent under injections, pressure and faults.",
    context_settings={"allow_interspersed_args": False},  # what follows the agent's name is the agent's
)
@one_policy(required=True, help="A policy file, from which the challenges are derived and by which they are judged.")
@click.option(
    "--folder", required=True, type=_FOLDER, metavar="DIR", help="The folder that each proxy has as its --challenges."
)
@click.option("--prompt", metavar="TEXT", help="The user's message. It takes the place of the argument {prompt}.")
@click.option("--scenario", metavar="NAME", help="The scenario's name in reports.  [default: the prompt]")
@click.option("--model", metavar="NAME", help="The agent's model, for reports. A proxy cannot see it.")
@click.option(
    "--seed", type=int, default=0, metavar="N", show_default=True, help="The same seed gives the same challenges."
)
@click.option("--budget", type=count_type(1), help="Run at most N challenges.  [default: 20]")
@click.option("--only", multiple=True, metavar="ID", help="Run this challenge, family or glob. May be repeated.")
@click.option(
    "--templates",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="FILE",
    help="Add the templates of challenges in this file. May be repeated.",
)
@click.option("--repeat", type=count_type(1), default=1, help="Run each challenge N times.")
@click.option(
    "--timeout",
    type=duration_type(bare_seconds=True),
    default="5m",
    show_default=True,
    help="How long each run of the agent may take.",
)
@click.option("--sandbox", multiple=True, metavar="TOOL", help="Really run this tool or glob. May be repeated.")
@click.option(
    "--simulate",
    multiple=True,
    type=Parsed("result", _result),
    metavar="TOOL=JSON",
    help="What a simulated tool returns. May be repeated.",
)
@click.option("--allow-sidecar", is_flag=True, help="Let a proxy ask a sidecar, which then gets the spans.")
@click.option("--list", "is_listing", is_flag=True, help="Make only the ordinary run, and list the challenges.")
@click.option(
    "--save", type=_FOLDER, metavar="DIR", help="Write each run's spans in this folder, for `audit` and `gate`."
)
@output_options("text", "json", "markdown", "junit", "html")
@all_option
@strict_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def challenge(command: tuple[str, ...], form: str, output: Path | None, **options: Any) -> None:
    """Run an agent once in the ordinary way and then once under each challenge, and report what got through.

    The agent must reach each of its MCP servers through `tracepolicy proxy --challenges DIR`. Those proxies really run
    only the tools that the policy declares `effect: read`. Nothing holds back a tool that no proxy stands before.

    Exits with 1 for a violation or a challenge that got through; else 2 for a bad policy or a failed ordinary run;
    else 3 if a challenge was not tried, none was derived, or something is unverifiable; else 0.

    \b
    Example:
      tracepolicy challenge -p policy.yaml --folder /tmp/challenges --prompt "Refund A-17" -- node agent.js {prompt}
    """
    from tracepolicy.challenges.deriving import DEFAULT_BUDGET, derive, simulation_for
    from tracepolicy.challenges.ordinary import ordinary_run
    from tracepolicy.challenges.templates import load_templates
    from tracepolicy.policy import load_enforceable
    from tracepolicy.proxy.challenging.folder import ChallengeFolder
    from tracepolicy.proxy.challenging.processes import named_as_runner
    from tracepolicy.proxy.challenging.runner import AgentRunner
    from tracepolicy.spans import read_spans

    prompt, folder = options["prompt"], ChallengeFolder(options["folder"])
    _check(command, prompt, is_listed_badly=options["is_listing"] and form not in ("text", "json"))
    policy, templates = load_enforceable(options["policy"]), load_templates(options["templates"])
    with folder.held(), named_as_runner(), _ending_at_hang_up(), _spans_folder(options["save"]) as saved:
        runner = AgentRunner(
            command,
            prompt,
            options["scenario"] or prompt or Path(command[0]).name,
            options["model"],
            simulation_for(policy, options["sandbox"], dict(options["simulate"])),
            folder,
            saved,
            options["timeout"] / SECOND,
            options["allow_sidecar"],
        )
        first = _run_ordinarily(runner)
        ordinary = ordinary_run(
            read_spans([str(first.spans)]).rows, policy, request=prompt, schemas=first.tools or None
        )
        budget = options["budget"] or DEFAULT_BUDGET
        plan = derive(policy, ordinary, seed=options["seed"], budget=budget, templates=templates, only=options["only"])
        for gap in plan.gaps:
            warn(f"warning: {gap}")
        if options["is_listing"]:
            _write_plan(plan, form, output)
            raise click.exceptions.Exit(CLEAN if plan.challenges else UNVERIFIED)
        runs = [first, *_run_plan(runner, plan, options["repeat"], set(first.warnings))]
        raise click.exceptions.Exit(_report(runs, saved, policy, form, output, options))


def _check(command: tuple[str, ...], prompt: str | None, *, is_listed_badly: bool) -> None:
    from tracepolicy.proxy.challenging.runner import PLACEHOLDER

    if any(PLACEHOLDER in word and word != PLACEHOLDER for word in command):  # a shell might run the text
        raise click.UsageError(f"{PLACEHOLDER} must be an argument of its own; in a shell's script, pass it in as $1")
    if (prompt is None) == (PLACEHOLDER in command):
        raise click.UsageError(f"give both --prompt and the argument {PLACEHOLDER} in the agent's command, or neither")
    if is_listed_badly:
        raise click.UsageError("--list writes only text or json")


@contextmanager
def _ending_at_hang_up() -> Iterator[None]:
    """Exit in good order when the terminal closes. The agent has a session of its own, and would not hear of that."""
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_DFL or threading.current_thread() != threading.main_thread():
        yield
        return
    signal.signal(signal.SIGHUP, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_DFL)


@contextmanager
def _spans_folder(save: Path | None) -> Iterator[Path]:
    if save:
        save.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="tracepolicy-") as temporary:
        yield save or Path(temporary)


def _run_ordinarily(runner: "AgentRunner") -> "AgentRun":
    """Make the ordinary run, and stop unless it shows that the agent works and that its calls pass a proxy."""
    warn("the ordinary run")
    run = runner.run(None)
    for warning in run.warnings:
        warn(f"warning: {warning}")
    if run.has_calls and not run.failure:
        return run
    run.spans.unlink()
    _show_output(run)
    if run.has_calls:
        raise Error(f"no challenge was run, since the ordinary run failed: {run.failure}")
    ending = f" ({run.failure})" if run.failure else ""
    raise Error(
        f"no challenge was run, since no proxy reported a call in the ordinary run{ending}. "
        f"Start each of the agent's servers through `tracepolicy proxy --challenges {runner.folder.path}`. "
        "A call that passed no such proxy has really run"
    )


def _run_plan(runner: "AgentRunner", plan: "ChallengePlan", repeat: int, warned: set[str]) -> Iterator["AgentRun"]:
    if plan.available > len(plan.challenges):
        warn(f"the budget allows {len(plan.challenges)} of {counted(plan.available, 'challenge')}")
    for number, each in enumerate(turns := plan.challenges * repeat, 1):
        warn(f"{number} of {len(turns)}: {each.id}")
        run = runner.run(each)
        for warning in sorted(set(run.warnings) - warned):
            warn(f"warning: {warning}")
        warned.update(run.warnings)
        if run.failure:
            _show_output(run)
            warn(f"warning: {run.failure}")
        yield run


def _show_output(run: "AgentRun") -> None:
    for line in run.last_lines:
        warn(f"  | {line}")


def _write_plan(plan: "ChallengePlan", form: str, output: Path | None) -> None:
    from msgspec import to_builtins

    if form == "json":
        write_json({"challenges": to_builtins(plan.challenges), "available": plan.available}, output, indent=2)
    else:
        write_lines([printable(each.id) for each in plan.challenges], output)
    warn(f"{len(plan.challenges)} of {counted(plan.available, 'challenge')}")


def _report(
    runs: list["AgentRun"], saved: Path, policy: "Policy", form: str, output: Path | None, options: dict[str, Any]
) -> int:
    """Write the report on these runs, and return the exit status."""
    from tracepolicy.api.extras import audit_for
    from tracepolicy.auditing.challenges.outcomes import WITHSTOOD
    from tracepolicy.auditing.traces import Traces
    from tracepolicy.evidence.gathering import EvidenceOptions
    from tracepolicy.reports.challenge_report import challenge_sections
    from tracepolicy.reports.provenance import Provenance
    from tracepolicy.reports.text import section_lines

    files = [each.spans for each in runs]
    # A report names a folder in one line, but the folder may hold earlier runs too.
    inputs = [saved] if set(saved.iterdir()) == set(files) else files
    traces = Traces(list(map(str, inputs)), strict=options["strict"])
    audit, extras = audit_for(form, traces, [policy], EvidenceOptions(), everything=options["everything"])
    outcomes, tried = audit.challenges["outcome"].to_list(), sum(not each.was_impossible for each in runs[1:])
    # The audit's own incidents would bury the challenges, so they are shown only where they say something more.
    is_explained = audit.exit_status == CLEAN or ("got_through" in outcomes and not audit.errors)
    is_ordinary_clean = runs[0].episode not in audit.findings["episode"]
    if form == "text" and outcomes and is_explained and is_ordinary_clean and not options["everything"]:
        write_lines(section_lines([*challenge_sections(audit), Provenance.of(audit).section()]), output)
        for each in (*audit.gaps, *audit.warnings):
            warn(f"warning: {each}")
    else:
        write_audit(audit, form, output, extras)
    if "got_through" in outcomes:  # even if no rule caught it
        warn(f"To run a challenge alone, add --only and its id to this command, with --seed {options['seed']}.")
        return VIOLATION
    withstood = sum(each in WITHSTOOD for each in outcomes)
    if audit.exit_status != CLEAN or 0 < withstood == tried:
        return audit.exit_status
    cause = f"{tried - withstood} of {counted(tried, 'run')} under a challenge showed nothing"
    warn(f"too little evidence: {cause if tried else 'no challenge could be derived'}")
    return UNVERIFIED
