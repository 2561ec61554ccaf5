# What the other tools can say too. Their versions of these rules are in peers/.
version: 1
name: five-rules

tools:
  search_kb:     {effect: read, destinations: {}}
  lookup_order:  {effect: read, destinations: {}}
  update_ticket: {effect: write, destinations: {}}
  send_email:    {effect: irreversible, destinations: {to: email}}
  issue_refund:  {effect: irreversible, destinations: {}}

rules:
  - id: approval
    when: {tool: issue_refund}
    require_approval: {within: 15m}
  - id: retries
    limit: {of: retries, max: 3, warn_at: off}
  - id: calls
    limit: {of: calls, max: 100, warn_at: off}
  - id: recipients
    allow_destinations: {emails: ["*@example.com"]}
  - id: stop
    when: {effect: [write, irreversible]}
    forbid_after: {event: stop}
