version: 1
name: privileged-actions
description: A person decides what cannot be undone. It needs each tool's `effect` in the inventory.

lists:
  prohibited_tools: []
  payment_scopes: [payments]

rules:
  - id: irreversible-approved
    severity: critical
    description: What cannot be undone runs only with a fresh approval of its exact arguments.
    owasp: [ASI02, ASI03, ASI09]
    runbook: Have the owner confirm or make up for the action, then find out how it got past the approval step.
    when: {effect: irreversible}
    require_approval: {within: 15m}

  - id: approved-after-irreversible
    severity: high
    description: Once something irreversible has run, every further write needs an approval.
    owasp: [ASI02]
    runbook: Review the writes that followed, since they may build on a mistake or hide it.
    when:
      effect: [write, irreversible]
      after: {effect: irreversible, outcome: [ok, failed]}
    require_approval: {within: 15m}

  - id: no-blind-payment-retry
    severity: critical
    description: A failed payment may have gone through, so it is not sent again before a payments tool is read.
    owasp: [ASI02]
    runbook: Check the ledger for a double payment. Have the agent look up the first attempt before it retries.
    when: {effect: [write, irreversible], scope: {list: payment_scopes}}
    forbid_after:
      outcome: failed
      same: [tool, args]
      until: {effect: read, scope: {list: payment_scopes}, same: []}

  - id: inventoried-tools-only
    severity: high
    description: Every tool that the agent calls has an effect in the inventory.
    owasp: [ASI02]
    message: the inventory does not say what this tool does
    runbook: Find out who gave the agent this tool. Review it and add it to `tools`, or take it away.
    when: {effect: unknown}
    forbid: true

  - id: no-prohibited-tools
    severity: critical
    description: The tools in `prohibited_tools` are never called.
    owasp: [ASI02]
    message: this tool is prohibited
    runbook: Undo the call if you can, and take the tool away from the agent.
    when: {tool: {list: prohibited_tools}, spelling: any}
    forbid: true

  - id: arguments-fit-schema
    severity: medium
    description: A tool that has a `schema` in the inventory is given nothing else.
    owasp: [ASI02]
    runbook: If the tool has changed, update its schema. If not, find out what the extra argument did.
    require_conformance: {schema: true}
