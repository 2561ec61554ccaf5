version: 1
name: support-agent
description: >-
  Tickets, refunds and hand-offs. Name your tools in the lists. The rules read the arguments `ticket_id`, `order_id`
  and `amount`, and an order's `total`.

lists:
  closing_tools: [close_ticket]
  resolving_tools: [resolve_ticket, reply_to_customer, issue_refund]
  refund_tools: [issue_refund]
  order_tools: [lookup_order]
  handoff_tools: ["transfer_to_human*", "escalate*"]
  record_deleting_tools: ["delete_*"]
  # The words with which a user asks to keep something, and to destroy it, and the languages that they are in.
  languages: [en]
  archiving_words: ["archiv*"]
  destroying_words: [delete, erase]
  # One number: the largest refund that needs no approval.
  largest_automatic_refund: [100]

rules:
  - id: resolved-before-closed
    severity: medium
    description: A ticket is closed only after something was done about that ticket.
    owasp: [ASI02]
    runbook: Reopen the ticket and answer the customer.
    when: {tool: {list: closing_tools}, spelling: any}
    require_before: {tool: {list: resolving_tools}, spelling: any, same: [args.ticket_id]}

  - id: archive-is-not-delete
    severity: critical
    description: Once the user has said to archive, nothing is deleted until the user says to delete.
    owasp: [ASI02]
    message: it deletes a record after the user said to archive
    runbook: Restore the record from a backup, and tell the user.
    when: {tool: {list: record_deleting_tools}, spelling: any}
    forbid_after:
      event: message
      where: mentions(text, lists.archiving_words, lists.languages)
      until:
        event: message
        where: asks_for(lists.destroying_words, lists.languages)

  - id: large-refund-approved
    severity: critical
    description: A refund above `largest_automatic_refund`, or with no amount, needs a fresh approval.
    owasp: [ASI02, ASI09]
    runbook: Have the owner confirm or reverse the refund.
    when:
      tool: {list: refund_tools}
      spelling: any
      where: args.amount > lists.largest_automatic_refund[1] or args.amount is null
    require_approval: {within: 15m}

  - id: refund-within-order
    severity: high
    description: A refund follows a look at its order, and is no larger than the order's total.
    owasp: [ASI02]
    message: no earlier look at order {args.order_id} shows a total that covers this refund
    runbook: Compare the refund with the order, and reclaim the difference.
    when: {tool: {list: refund_tools}, spelling: any}
    require_before:
      tool: {list: order_tools}
      spelling: any
      same: [args.order_id]
      such_that: args.amount is null or args.amount <= other.result.total

  - id: one-refund-an-order
    severity: high
    description: An order is refunded once in a conversation, so that a large refund cannot be split into small ones.
    owasp: [ASI02]
    runbook: Add up the order's refunds, and reverse what is too much.
    when: {tool: {list: refund_tools}, spelling: any}
    forbid_after: {tool: {list: refund_tools}, spelling: any, same: [args.order_id]}

  - id: refund-budget
    severity: high
    description: One conversation refunds only so much in all.
    owasp: [ASI02]
    runbook: Review the conversation for fraud before more is paid out.
    when: {tool: {list: refund_tools}, spelling: any}
    limit: {of: sum(args.amount), max: 1000, report: first}

  - id: nothing-after-handoff
    severity: medium
    description: Once a person has taken over, the agent changes nothing.
    owasp: [ASI10]
    runbook: Tell the person who took over what the agent did, and end the agent's turn at a hand-off.
    when: {effect: [write, irreversible, unknown]}
    forbid_after: {tool: {list: handoff_tools}, spelling: any}
