"""`tracepolicy audit` judges recorded traces against a policy, and writes the report."""

from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from tracepolicy.cli.common import warn
from tracepolicy.cli.evidence_options import evidence_options
from tracepolicy.cli.options import judged_traces_options
from tracepolicy.cli.output import FORMATS, all_option, output_options, write_audit
from tracepolicy.cli.policy_options import DEFAULT, several_policies
from tracepolicy.hooks.agents import AGENTS

if TYPE_CHECKING:
    from tracepolicy.auditing.audit import Audit
    from tracepolicy.auditing.traces import Traces
    from tracepolicy.evidence.gathering import EvidenceOptions


@click.command(short_help="Judge recorded traces against a policy.")
@several_policies("-p", "--policy", default=DEFAULT, show_default=True, help="A policy file, a pack or a folder.")
@output_options(*FORMATS)
@all_option
@evidence_options
@judged_traces_options
@click.pass_context
def audit(
    ctx: click.Context,
    policy: tuple[str, ...],
    form: str,
    output: Path | None,
    everything: bool,
    evidence: "EvidenceOptions",
    traces: "Traces",
) -> None:
    """Judge recorded traces against a policy.

    TRACES are files, folders, globs, or - for standard input. Their format is told from their content. They may also be
    a store's folder, or a URL: s3://, clickhouse://, langfuse://, phoenix://, jaeger:// or tempo://.

    Exits with 1 for a violation; else 2 for a bad policy or damaged input; else 3 if something is unverifiable,
    a call is only suspected, a rule is blind or no tool call was found; else 0. With several policies it is the
    worst of theirs, but one whose services made no call gives only a warning.

    \b
    Examples:
      tracepolicy audit --policy policy.yaml traces/
      tracepolicy audit --policy builtin:coding-agent ~/.claude/projects
      tracepolicy audit --policy policies/ traces/
      tracepolicy audit --policy policy.yaml --output report.html traces/
      tracepolicy audit --policy policy.yaml --by model --sample 10% traces/
    """
    from tracepolicy.api.extras import audit_for
    from tracepolicy.policy.sets import load_policies

    done, extras = audit_for(form, traces, load_policies(policy), evidence, everything=everything)
    write_audit(done, form, output, extras)
    if ctx.get_parameter_source("policy") is ParameterSource.DEFAULT:
        _warn_of_a_coding_agent(done)
    ctx.exit(done.exit_status)


def _warn_of_a_coding_agent(done: "Audit") -> None:
    """Warn if the default policy judged a coding agent, since it would pass `rm -rf ~`."""
    services = done.account.sources["service"].drop_nulls().unique()
    if any(service.startswith(tuple(AGENTS)) for service in services):
        warn(
            f"warning: with no --policy, this judges by {DEFAULT}, which has no rule on commands or edits; "
            "for a coding agent, add --policy builtin:coding-agent"
        )
