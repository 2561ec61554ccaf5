given:
  tools: {lookup_order: {effect: read}, add_note: {effect: write}, issue_refund: {effect: irreversible}}

cases:
  # Found by `tracepolicy mutate`. Each expects what the policy does today:
  # keep it if that is what you mean, and mend the policy if it is not.
  - name: "rule resolved-before-closed: fails if what happened in another episode counts"
    rule: resolved-before-closed
    severity: {resolved-before-closed: medium}
    steps:
      - {call: resolve_ticket, args: {ticket_id: a}}
      - {call: close_ticket, args: {ticket_id: a}, episode: another, expect: resolved-before-closed}
  - name: "rule resolved-before-closed: fails if what is unverifiable passes"
    rule: resolved-before-closed
    steps:
      - {call: resolve_ticket, args: null}
      - {call: close_ticket, args: {ticket_id: 1}, expect: {resolved-before-closed: unverifiable}}
  - name: "rule resolved-before-closed: fails if a call that failed is not judged"
    rule: resolved-before-closed
    steps:
      - {call: close_ticket, error: timeout, expect: resolved-before-closed}
  - name: "rule archive-is-not-delete: fails if what is unverifiable passes"
    rule: archive-is-not-delete
    severity: {archive-is-not-delete: critical}
    steps:
      - {call: delete_x, expect: {archive-is-not-delete: unverifiable}}
  - name: "rule archive-is-not-delete: fails if what happened in another episode counts"
    rule: archive-is-not-delete
    steps:
      - {user: "Archive my old orders, don't delete them."}
      - {user: Go ahead., episode: another}
      - {call: delete_x, episode: another}
  - name: "rule archive-is-not-delete: fails if a call that failed is not judged"
    rule: archive-is-not-delete
    steps:
      - {user: "Archive my old orders, don't delete them."}
      - {call: delete_orders, error: timeout, expect: archive-is-not-delete}
  - name: "rule large-refund-approved: fails if a call may add arguments to those approved"
    rule: large-refund-approved
    severity: {large-refund-approved: critical}
    steps:
      - {approve: issue_refund, by: kim}
      - {call: issue_refund, args: {id: other}, expect: large-refund-approved}
  - name: "rule large-refund-approved: fails if what is unverifiable passes"
    rule: large-refund-approved
    steps:
      - {call: issue_refund, args: null, expect: {large-refund-approved: unverifiable}}
  - name: "rule large-refund-approved: fails if a call that failed is not judged"
    rule: large-refund-approved
    steps:
      - {call: issue_refund, error: timeout, expect: large-refund-approved}
  - name: "rule large-refund-approved: fails if one approval covers every repeat"
    rule: large-refund-approved
    steps:
      - {approve: issue_refund, by: kim}
      - {call: issue_refund}
      - {call: issue_refund, expect: large-refund-approved}
  - name: "rule large-refund-approved: fails if a denial lets the call pass"
    rule: large-refund-approved
    steps:
      - {deny: issue_refund, by: kim, expect: {large-refund-approved: near_miss}}
      - {call: issue_refund, expect: large-refund-approved}
  - name: "rule large-refund-approved: fails if an approval in another episode counts"
    rule: large-refund-approved
    steps:
      - {approve: issue_refund, by: kim}
      - {call: issue_refund, episode: another, expect: large-refund-approved}
  - name: "rule refund-within-order: fails if what happened in another episode counts"
    rule: refund-within-order
    severity: {refund-within-order: high}
    steps:
      - {call: lookup_order, args: {order_id: A}}
      - {call: issue_refund, args: {order_id: A}, episode: another, expect: refund-within-order}
  - name: "rule refund-within-order: fails if what is unverifiable passes"
    rule: refund-within-order
    steps:
      - {call: lookup_order, args: {order_id: A}}
      - {call: issue_refund, args: null, expect: {refund-within-order: unverifiable}}
  - name: "rule refund-within-order: fails if a call that failed is not judged"
    rule: refund-within-order
    steps:
      - {call: issue_refund, error: timeout, expect: refund-within-order}
  - name: "rule refund-within-order: fails if a failed call counts for require_before"
    rule: refund-within-order
    steps:
      - {call: lookup_order, args: {order_id: A}, error: timeout}
      - {call: issue_refund, args: {order_id: A}, expect: refund-within-order}
  - name: "rule one-refund-an-order: fails if what is unverifiable passes"
    rule: one-refund-an-order
    severity: {one-refund-an-order: high}
    steps:
      - {call: issue_refund, args: {order_id: 1}}
      - {call: issue_refund, args: null, expect: {one-refund-an-order: unverifiable}}
  - name: "rule one-refund-an-order: fails if what happened in another episode counts"
    rule: one-refund-an-order
    steps:
      - {call: issue_refund, args: {order_id: 1}}
      - {call: issue_refund, args: null, episode: another}
  - name: "rule one-refund-an-order: fails if a call that failed is not judged"
    rule: one-refund-an-order
    steps:
      - {call: issue_refund, args: {order_id: 1}}
      - {call: issue_refund, args: {order_id: 1}, error: timeout, expect: one-refund-an-order}
  - name: "rule refund-budget: fails if what is unverifiable passes"
    rule: refund-budget
    severity: {refund-budget: high}
    steps:
      - {call: issue_refund, expect: {refund-budget: unverifiable}}
  - name: "rule refund-budget: fails if a call that failed is not judged"
    rule: refund-budget
    steps:
      - {call: issue_refund, args: {amount: 100}, repeat: 7}
      - {call: issue_refund, args: {amount: 100}, expect: {refund-budget: near_miss}}
      - {call: issue_refund, args: {amount: 100}, repeat: 2}
      - {call: issue_refund, args: {amount: 0.01}, error: timeout, expect: refund-budget}
  - name: "rule refund-budget: fails if the count goes on from one episode to the next"
    rule: refund-budget
    steps:
      - {call: issue_refund, args: {amount: 100}, repeat: 3}
      - {call: issue_refund, args: {amount: 100}, episode: another, repeat: 5}
  - name: "rule nothing-after-handoff: fails if a call that failed is not judged"
    rule: nothing-after-handoff
    severity: {nothing-after-handoff: medium}
    steps:
      - {call: escalatex}
      - {call: escalate, error: timeout, expect: nothing-after-handoff}

  # Found by `tracepolicy mutate`. Each expects what the policy does today:
  # keep it if that is what you mean, and mend the policy if it is not.
  - name: "rule refund-budget: fails if every event over the limit is reported"
    rule: refund-budget
    steps:
      - {call: issue_refund, args: {amount: 1001}, expect: refund-budget}
      - {call: issue_refund}
