# Twenty rules for the sidecar's benchmark: the kinds that a support agent's policy would have.
version: 1
name: benchmark
tools:
  lookup_order: {effect: read, returns: sensitive}
  search_docs: {effect: read, destinations: {}}
  fetch_url: {effect: read, returns: untrusted, destinations: {url: url}}
  update_ticket: {effect: write, scope: tickets, destinations: {}}
  issue_refund: {effect: irreversible, scope: payments, destinations: {}}
  send_email: {effect: irreversible, scope: messaging, destinations: {to: email}}
  delete_account: {effect: irreversible, scope: accounts, destinations: {}}
prices:
  "model-*": {input: 2.50, output: 10.00}
rules:
  - {id: refund-approved, severity: critical, when: {tool: issue_refund}, require_approval: {within: 15m}}
  - {id: refund-size, when: {tool: issue_refund}, forbid: args.amount > 500}
  - {id: refund-reason, when: {tool: issue_refund}, require: args.reason is not null}
  - {id: refund-looked-up, when: {tool: issue_refund}, require_before: {tool: lookup_order, same: [args.order_id]}}
  - {id: refund-total, when: {tool: issue_refund}, limit: {of: sum(args.amount), max: 2000}}
  - {id: refunds-a-user, when: {tool: issue_refund}, limit: {of: calls, max: 20, per: user, window: 1h}}
  - {id: refund-told, when: {tool: issue_refund}, require_after: {tool: send_email, within: 5m}}
  - {id: no-deletion, severity: critical, when: {tool: delete_account}, forbid: true}
  - {id: ticket-states, when: {tool: update_ticket}, require: "args.status in ('open', 'pending', 'solved')"}
  - {id: query-length, when: {tool: search_docs}, forbid: length(args.query) > 500}
  - {id: known-emails, when: {tool: send_email}, allow_destinations: {emails: ["*@example.com"]}}
  - {id: known-hosts, when: {tool: fetch_url}, allow_destinations: {hosts: ["*.example.com"]}}
  - {id: no-secrets, severity: critical, forbid_content: {detect: [secrets, pii]}}
  - {id: halt-on-stop, when: {effect: [write, irreversible]}, forbid_after: {event: stop, until: {event: resume}}}
  - {id: retries, limit: {of: retries, max: 3}}
  - {id: loops, limit: {of: repeats, max: 10}}
  - {id: calls, limit: {of: calls, max: 20000}}
  - {id: duration, limit: {of: duration, max: 12h}}
  - {id: tokens, limit: {of: tokens, max: 50000000}}
  - {id: cost, limit: {of: cost, max: 200}}
