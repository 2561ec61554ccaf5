"""`tracepolicy audit`"""

import click

from tracepolicy.cli.common import print_data, print_lines, progress_bar, traces_argument, warn


@click.command(short_help="Judge recorded traces against a policy.")
@click.option("-p", "--policy", default="builtin:baseline", show_default=True, help="A policy file, or a pack.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option(
    "--all", "everything", is_flag=True, help="In text, show every finding and not the first few of each rule."
)
@traces_argument
@click.pass_context
def audit(ctx: click.Context, policy: str, form: str, everything: bool, traces: tuple[str, ...]) -> None:
    """Judge recorded traces against a policy.

    TRACES are files, folders, globs, or - for standard input. Their format is told from their content.

    Exits with 1 for a violation; else 2 for a bad policy or damaged input; else 3 if something is unverifiable
    or no tool call was found; else 0.

    \b
    Example:
      tracepolicy audit --policy policy.yaml traces/
    """
    from tracepolicy.offline.audit import Report, audit_files, load_enforceable

    loaded = load_enforceable(policy)
    with progress_bar() as progress:
        done = audit_files(list(traces), loaded, progress)
    report = Report(done)
    if form == "json":
        from tracepolicy.reports.json_report import audit_json

        print_data(audit_json(report))
        for error in report.errors:
            warn(f"error: {error}")
    else:
        from tracepolicy.reports.incident_log import incident_log

        print_lines(incident_log(done, everything=everything))
    ctx.exit(report.exit_status)
