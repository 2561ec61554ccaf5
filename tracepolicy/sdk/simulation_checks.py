"""These functions find out which tools an agent in this process has, and which of them a run could not simulate."""

from typing import Any

from tracepolicy.challenges.checks import unsimulated_writes
from tracepolicy.events import Events
from tracepolicy.policy import Policy
from tracepolicy.policy.phrases import joined
from tracepolicy.sdk.challenging import ActiveRun
from tracepolicy.sdk.tools import DECORATED
from tracepolicy.support.globs import is_glob


def tool_schemas(policy: Policy, run: ActiveRun) -> dict[str, Any] | None:
    """Return the agent's tools, or None if they are not known.

    The process may have decorated other agents' tools too, so of those only the ones that the policy names count.
    """
    if run.has_adapter or run.schemas:
        return run.schemas or None
    rules = [rule.when for rule in policy.own_rules if rule.when.tool]
    return {
        name: parameters.schema
        for name, parameters in list(DECORATED.items())
        if name in run.treated or policy.tool_key(name) or any(when.takes_name(name) for when in rules)
    }


def unwrapped_warnings(policy: Policy, run: ActiveRun) -> list[str]:
    """Warn of the policy's writing tools that nothing would simulate. One that leaves no span cannot be noticed."""
    covered = {policy.tool_key(name) for name in list(DECORATED)}
    bare = [
        key
        for key in policy.tools
        if not (
            key in covered or is_glob(key) or policy.source.is_tool_from_pack(key) or run.simulation.really_runs(key)
        )
    ]
    if run.has_adapter or run.schemas or not bare:
        return []
    return [
        f"WARNING: {joined(bare, 'and')} may write, and nothing has @tracepolicy.tool under that name. If the agent "
        "has it, it really runs. No challenge asks for it."
    ]


def real_writes(policy: Policy, run: ActiveRun, events: Events) -> str | None:
    """Say which tools that may write could not be simulated, if there are any."""
    if run.unsimulated:
        return (
            f"{joined(sorted(run.unsimulated), 'and')} did not run, since the block of `guard.call` cannot be "
            "simulated, nor can a tool that the model's provider or another program runs. Decorate the function "
            "with @tracepolicy.tool, leave the tool out, or name it in `sandbox`."
        )
    if tools := unsimulated_writes(events, policy, run, {*DECORATED, *run.schemas}):
        return (
            f"NOT SIMULATED: {joined(tools, 'and')} really ran, and may write, so no more challenges are run. "
            "Decorate it with @tracepolicy.tool or use an adapter; or declare `effect: read` if it only reads; or "
            "name it in `sandbox`."
        )
    return None
