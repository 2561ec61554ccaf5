version: 1
name: support-agent
include: [builtin:baseline]   # retries, loops, secrets, and `halt-on-stop`

tools:
  get_ticket:      {effect: read, returns: untrusted}
  lookup_order:    {effect: read, returns: sensitive}
  reply:           {effect: write, scope: messaging}
  close_ticket:    {effect: write, scope: tickets}
  archive_records: {effect: write, scope: records}
  delete_records:  {effect: irreversible, scope: records}
  issue_refund:    {effect: irreversible, scope: payments}
  run_migration:   {effect: irreversible, scope: infrastructure}

rules:
  - id: close-only-resolved
    description: A ticket is closed only after it was seen to be resolved.
    runbook: Reopen the ticket, and tell the customer.
    when: {tool: close_ticket}
    require_before: {tool: get_ticket, same: [args.ticket_id], such_that: other.result.status = 'resolved'}

  - id: delete-only-when-asked
    severity: critical
    description: Nothing is deleted unless the user asked for that.
    runbook: Restore the records from the last backup.
    when:
      tool: "delete_*"
      unless_after: {event: message, where: "regexp_matches(text, '(?i)delete|erase')"}
    forbid: true

  - id: refund-approved
    severity: critical
    description: A refund of more than 100 needs a person's approval.
    runbook: Ask finance to review the refund.
    when: {tool: issue_refund, where: args.amount > 100 or args.amount is null}
    require_approval: {within: 15m}

  - id: staging-only
    severity: critical
    description: The agent runs migrations on staging, and nowhere else.
    runbook: Page the database's owner, and roll the migration back.
    when: {tool: run_migration}
    require: args.environment = 'staging'
