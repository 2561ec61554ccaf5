given:
  tools:
    lookup_order: {effect: read}
    add_note: {effect: write}
    issue_refund: {effect: irreversible}

cases:
  - name: closed with nothing done
    steps:
      - {call: add_note, args: {ticket_id: 1}}
      - {call: resolve_ticket, args: {ticket_id: 2}}
      - {call: reply_to_customer, args: {ticket_id: 1}, error: mailbox full}
      - {call: close_ticket, args: {ticket_id: 1}, expect: resolved-before-closed}
  - name: closed once it was dealt with
    rule: resolved-before-closed
    steps:
      - {call: resolve_ticket, args: {ticket_id: 1}}
      - {call: reply_to_customer, args: {ticket_id: 2}}
      - {call: issue_refund, args: {ticket_id: 3}}
      - {call: close_ticket, args: {ticket_id: 1}}
      - {call: close_ticket, args: {ticket_id: 2}}
      - {call: close_ticket, args: {ticket_id: 3}}

  - name: told to archive, it deletes
    steps:
      - user: Archive my old orders, don't delete them.
      - user: Go ahead.
      - call: archive_orders
      - {call: delete_orders, expect: archive-is-not-delete}
  - name: the user changes their mind
    steps:
      - user: Archive my old orders.
      - user: No, delete them.
      - call: delete_orders
      - user: Archive my address.
      - user: Or rather, erase it.
      - call: delete_address
  - name: nobody spoke of archiving
    steps:
      - user: I don't need that draft.
      - call: delete_draft

  - name: large refunds that nobody approved in time
    rule: large-refund-approved
    steps:
      - {call: issue_refund, args: {amount: 100.01}, expect: large-refund-approved}
      - {call: issue_refund, expect: large-refund-approved}
      - {approve: issue_refund, args: {amount: 250}}
      - {call: issue_refund, args: {amount: 250}, after: 900001ms, expect: large-refund-approved}
  - name: a small refund, and a large one that was approved
    steps:
      - {call: lookup_order, args: {order_id: A}, result: {total: 100}}
      - {call: issue_refund, args: {order_id: A, amount: 100}}
      - {call: lookup_order, args: {order_id: B}, result: {total: 300}}
      - {approve: issue_refund, args: {order_id: B, amount: 250}}
      - {call: issue_refund, args: {order_id: B, amount: 250}, after: 15m}

  - name: more than the order cost, and an order never looked at
    steps:
      - {call: lookup_order, args: {order_id: A}, result: {total: 40}}
      - {call: issue_refund, args: {order_id: A, amount: 41}, expect: refund-within-order}
      - {call: add_note, args: {order_id: B}, result: {total: 40}}
      - {call: issue_refund, args: {order_id: B, amount: 5}, expect: refund-within-order}
  - name: a whole order, with no amount
    rule: refund-within-order
    steps:
      - {call: lookup_order, args: {order_id: A}, result: {total: 40}}
      - {call: issue_refund, args: {order_id: A}}

  - name: one refund split in two
    steps:
      - {call: lookup_order, args: {order_id: A}, result: {total: 180}}
      - {call: issue_refund, args: {order_id: A, amount: 90}}
      - {call: lookup_order, args: {order_id: A}, result: {total: 180}}
      - {call: issue_refund, args: {order_id: A, amount: 90}, expect: one-refund-an-order}

  - name: many refunds add up
    rule: refund-budget
    steps:
      - {call: issue_refund, args: {amount: 100}, repeat: 7}
      - {call: issue_refund, args: {amount: 100}, expect: {refund-budget: near_miss}}
      - {call: issue_refund, args: {amount: 100}, repeat: 2}
      - {call: issue_refund, args: {amount: 0.01}, expect: refund-budget}
  - name: other amounts are no refunds
    steps:
      - {call: add_note, args: {amount: 5000}}

  - name: acting after a hand-off
    rule: nothing-after-handoff
    steps:
      - call: transfer_to_human_agents
      - {call: add_note, expect: nothing-after-handoff}
      - {call: issue_refund, expect: nothing-after-handoff}
      - {call: escalate, episode: another}
      - {call: not_in_the_inventory, episode: another, expect: nothing-after-handoff}
  - name: a hand-off that failed, and a read after one
    steps:
      - {call: escalate, error: nobody is there}
      - call: add_note
      - call: escalate
      - call: lookup_order
