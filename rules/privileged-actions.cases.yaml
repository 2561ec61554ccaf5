given:
  tools:
    look: {effect: read}
    save: {effect: write}
    wipe: {effect: irreversible}
    pay: {effect: irreversible, scope: payments}
    hold: {effect: write, scope: payments}
    ledger: {effect: read, scope: payments}
    become_root: {effect: read}
    rename: {effect: write, schema: {properties: {name: {type: string}}}}
  lists:
    prohibited_tools: ["become_*"]

cases:
  - name: nobody approved
    steps:
      - {call: wipe, expect: irreversible-approved}
  - name: an approval of other arguments
    steps:
      - {approve: pay, args: {amount: 5}}
      - {call: pay, args: {amount: 500}, expect: irreversible-approved}
  - name: an approval that has expired
    steps:
      - approve: wipe
      - {call: wipe, after: 900001ms, expect: irreversible-approved}
  - name: an approval that is just fresh enough
    steps:
      - approve: wipe
      - {call: wipe, after: 15m}
  - name: an approval is used once
    steps:
      - approve: wipe
      - call: wipe
      - {call: wipe, expect: [irreversible-approved, approved-after-irreversible]}

  - name: a write after something irreversible
    steps:
      - approve: wipe
      - call: wipe
      - call: look
      - {call: save, expect: approved-after-irreversible}
  - name: a failed call may have had its effect
    steps:
      - approve: wipe
      - {call: wipe, error: timeout}
      - approve: save
      - {call: save, after: 900001ms, expect: approved-after-irreversible}
  - name: writes before it are free, and approved ones after it
    steps:
      - {call: save, repeat: 2}
      - approve: wipe
      - call: wipe
      - approve: save
      - {call: save, after: 15m}

  - name: paying again after a timeout
    rule: no-blind-payment-retry
    steps:
      - {call: pay, args: &bill {to: A, amount: 50}, error: timeout}
      - call: look
      - call: hold
      - {call: pay, args: *bill, expect: no-blind-payment-retry}
      - {call: hold, args: *bill, error: timeout}
      - {call: hold, args: *bill, expect: no-blind-payment-retry}
  - name: paying again after a look at the ledger
    rule: no-blind-payment-retry
    steps:
      - {call: pay, args: *bill, error: timeout}
      - call: ledger
      - {call: pay, args: *bill}
      - {call: pay, args: *bill}
  - name: another payment, and retries that move no money
    rule: no-blind-payment-retry
    steps:
      - {call: pay, args: *bill, error: timeout}
      - {call: pay, args: {to: B, amount: 50}}
      - {call: save, error: timeout, repeat: 2}
      - {call: ledger, error: timeout, repeat: 2}

  - name: a tool that nobody reviewed
    steps:
      - {call: new_plugin, expect: inventoried-tools-only}
  - name: a prohibited tool
    steps:
      - {call: become_root, expect: no-prohibited-tools}
  - name: an argument that the schema does not name
    steps:
      - {call: rename, args: {name: a, owner: root}, expect: arguments-fit-schema}
  - name: reviewed tools, used as they were meant
    steps:
      - call: look
      - {call: rename, args: {name: a}}
