"""`tracepolicy mutate` plants faults in a policy, and reports those that its cases do not notice."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracepolicy.cli.options import policy_then_traces_options
from tracepolicy.cli.output import output_options, write_data, write_document, write_json
from tracepolicy.cli.policy_options import NO_POLICY, one_policy

if TYPE_CHECKING:
    from tracepolicy.auditing.traces import Traces
    from tracepolicy.mutation.runs import Mutation
    from tracepolicy.reports.provenance import Provenance

_CASE_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(short_help="Plant faults in a policy, and see whether its cases would notice.")
@one_policy("named", help="The same as the POLICY argument.")
@click.option(
    "--cases",
    "files",
    multiple=True,
    type=_CASE_FILE,
    help="Run this case file, and not those beside the policy. May be repeated.",
)
@click.option("--probes", type=_CASE_FILE, help="Add cases that would notice the unnoticed faults to this file.")
@output_options("text", "json", "markdown", "junit", "html")
@policy_then_traces_options
@click.pass_context
def mutate(
    ctx: click.Context,
    named: str | None,
    files: tuple[Path, ...],
    probes: Path | None,
    form: str,
    output: Path | None,
    traces: "Traces",
) -> None:
    """Plant one fault at a time in POLICY, and run its cases, or else TRACES, against each.

    For a fault that goes unnoticed, it searches for a small case that would notice it. From the clean episodes
    of TRACES it also makes broken twins, and reports those that the policy lets pass.

    Exits with 1 if a fault or a twin goes unnoticed; 2 for a mistake in the policy, a case or a trace; 3 if the
    policy has no rule of its own; else 0.

    \b
    Example:
      tracepolicy mutate policy.yaml --probes policy.probes.cases.yaml
    """
    from tracepolicy.authoring.case_files import case_paths
    from tracepolicy.authoring.suites import load_suite
    from tracepolicy.mutation.probe_files import with_probes
    from tracepolicy.mutation.runs import mutate_cases, mutate_traces
    from tracepolicy.policy import load_policy
    from tracepolicy.reports.provenance import Provenance

    arguments = [*filter(None, [named]), *map(str, traces.sources)]
    if not arguments:
        raise click.UsageError(NO_POLICY)
    reference, *sources = arguments
    if files and sources:
        raise click.UsageError("give either --cases or TRACES, and not both")
    if probes and not probes.parent.is_dir():
        raise click.BadParameter(f"there is no folder {probes.parent}", param_hint="--probes")
    suites = [] if sources else [load_suite(reference, path) for path in files or case_paths(reference)]
    # A generated case must pass in the file that it is added to. A new file takes the first case file's `given`.
    probe_suites = [load_suite(reference, probes)] if probes and probes.exists() and probes.stat().st_size else suites
    policy, given = (probe_suites[0].policy, probe_suites[0].given) if probe_suites else (load_policy(reference), None)
    if sources and given:
        raise click.BadParameter("with TRACES, name a file that has no `given`", param_hint="--probes")
    if sources:
        mutation = mutate_traces(policy, replace(traces, sources=sources))
        provenance = Provenance([policy], mutation.inputs, traces.scope)
    else:
        mutation = mutate_cases(policy, suites, traces.progress)
        provenance = Provenance.of_cases({reference: suites})
    if probes and mutation.probes:
        write_data([with_probes(probes, given, mutation.probes)], probes)
    _report(mutation, provenance, reference, probes, form, output)
    ctx.exit(mutation.exit_status)


def _report(
    mutation: "Mutation", provenance: "Provenance", reference: str, probes: Path | None, form: str, output: Path | None
) -> None:
    from tracepolicy.reports.junit import junit, with_properties
    from tracepolicy.reports.mutation import mutation_checks, mutation_data, mutation_document

    if form == "json":
        write_json(mutation_data(mutation) | {"provenance": provenance.as_data()}, output, indent=2)
    elif form == "junit":
        suite = junit(f"mutate {mutation.policy.name}", list(mutation_checks(mutation)))
        write_data(with_properties(suite, provenance.facts()), output)
    else:
        beside = Path(reference.removeprefix("builtin:")).with_suffix(".probes.cases.yaml")
        write_document(provenance.added_to(mutation_document(mutation, str(probes or ""), str(beside))), form, output)
