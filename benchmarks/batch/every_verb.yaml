# One rule for each verb, and for each way in which a verb could grow faster than its input.
version: 1
name: every-verb

tools:
  search_kb:     {effect: read, returns: untrusted, destinations: {}, schema: {properties: {q: {type: string}}}}
  lookup_order:  {effect: read, returns: sensitive, destinations: {}}
  update_ticket: {effect: write, destinations: {}}
  send_email:    {effect: irreversible, destinations: {to: email}}
  issue_refund:  {effect: irreversible, destinations: {}}

rules:
  - {id: forbid, when: {tool: issue_refund}, forbid: args.amount > 850}
  - {id: require, when: {tool: update_ticket, after: {tool: issue_refund, within: 10s}}, require: args.ticket like 'T%'}
  - {id: require_approval, when: {tool: issue_refund}, require_approval: {within: 15m}}
  - {id: require_approval.reusable, when: {tool: issue_refund}, require_approval: {reusable: true, match: [], within: 1m}}
  - {id: limit.calls, limit: {of: calls, max: 18, window: 1m}}
  - {id: limit.retries, limit: {of: retries, max: 3}}
  - {id: limit.sum, when: {tool: issue_refund}, limit: {of: sum(args.amount), max: 2500, window: 2m, per: agent}}
  - {id: limit.distinct, when: {tool: update_ticket}, limit: {of: count(distinct args.ticket), max: 100000}}
  - {id: allow_destinations, allow_destinations: {emails: ["*@example.com"]}}
  - id: require_before
    when: {tool: issue_refund}
    require_before: {event: approval, same: [args.order_id], such_that: other.args.amount = args.amount}
  - {id: forbid_after, when: {effect: irreversible}, forbid_after: {tool: lookup_order, outcome: failed, within: 20s, until: {tool: search_kb}}}
  - {id: require_after, when: {event: approval}, require_after: {tool: issue_refund, same: [args.order_id], within: 15m}}
  - {id: forbid_flow, when: {effect: irreversible}, forbid_flow: {from: {returns: untrusted}, into: args, unless_from_user: false}}
  - {id: forbid_content, forbid_content: {detect: [secrets, pii], in: [args, result]}}
  - {id: require_conformance, when: {tool: search_kb}, require_conformance: {schema: true, proposal: false}}
  - id: sql
    sql: SELECT span_id FROM events QUALIFY tool = 'issue_refund' AND lag(tool) OVER (ORDER BY time) = 'send_email'
