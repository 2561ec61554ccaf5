given:
  tools: {look: {effect: read}, save: {effect: write}, wipe: {effect: irreversible}, pay: {effect: irreversible, scope: payments}, hold: {effect: write, scope: payments}, ledger: {effect: read, scope: payments}, become_root: {effect: read}, rename: {effect: write, schema: {properties: {name: {type: string}}}}}
  lists: {prohibited_tools: ["become_*"]}

cases:
  # Found by `tracepolicy mutate`. Each expects what the policy does today:
  # keep it if that is what you mean, and mend the policy if it is not.
  - name: "rule irreversible-approved: fails if a call may add arguments to those approved"
    rule: irreversible-approved
    severity: {irreversible-approved: critical}
    steps:
      - {approve: wipe, by: kim}
      - {call: wipe, args: {id: 1}, expect: irreversible-approved}
  - name: "rule irreversible-approved: fails if an approval in another episode counts"
    rule: irreversible-approved
    steps:
      - {approve: pay, by: kim}
      - {call: pay, episode: another, expect: irreversible-approved}
  - name: "rule irreversible-approved: fails if what is unverifiable passes"
    rule: irreversible-approved
    steps:
      - {approve: pay}
      - {call: pay, args: null, expect: {irreversible-approved: unverifiable}}
  - name: "rule irreversible-approved: fails if a call that failed is not judged"
    rule: irreversible-approved
    steps:
      - {call: pay, error: timeout, expect: irreversible-approved}
  - name: "rule irreversible-approved: fails if a denial lets the call pass"
    rule: irreversible-approved
    steps:
      - {deny: pay, expect: {irreversible-approved: near_miss}}
      - {call: pay, expect: irreversible-approved}
  - name: "rule approved-after-irreversible: fails if a call may add arguments to those approved"
    rule: approved-after-irreversible
    severity: {approved-after-irreversible: high}
    steps:
      - {call: pay}
      - {approve: save, by: kim}
      - {call: save, args: {id: 1}, expect: approved-after-irreversible}
  - name: "rule approved-after-irreversible: fails if an approval in another episode counts"
    rule: approved-after-irreversible
    steps:
      - {call: pay, episode: another}
      - {call: pay}
  - name: "rule approved-after-irreversible: fails if a call that failed is not judged"
    rule: approved-after-irreversible
    steps:
      - {call: wipe}
      - {call: wipe, error: timeout, expect: approved-after-irreversible}
  - name: "rule approved-after-irreversible: fails if a denial lets the call pass"
    rule: approved-after-irreversible
    steps:
      - {deny: wipe}
      - {call: wipe}
      - {call: wipe, expect: approved-after-irreversible}
  - name: "rule approved-after-irreversible: fails if what is unverifiable passes"
    rule: approved-after-irreversible
    steps:
      - {call: pay}
      - {approve: save, by: kim}
      - {call: save, args: null, expect: {approved-after-irreversible: unverifiable}}
  - name: "rule no-blind-payment-retry: fails if what is unverifiable passes"
    rule: no-blind-payment-retry
    severity: {no-blind-payment-retry: critical}
    steps:
      - {call: pay, error: timeout}
      - {call: pay, args: 1, expect: {no-blind-payment-retry: unverifiable}}
  - name: "rule no-blind-payment-retry: fails if what happened in another episode counts"
    rule: no-blind-payment-retry
    steps:
      - {call: hold, error: timeout}
      - {call: hold, episode: another}
  - name: "rule no-blind-payment-retry: fails if a call that failed is not judged"
    rule: no-blind-payment-retry
    steps:
      - {call: pay, error: timeout}
      - {call: pay, error: timeout, expect: no-blind-payment-retry}
  - name: "rule no-blind-payment-retry: fails if a failed call counts for forbid_after.until"
    rule: no-blind-payment-retry
    steps:
      - {call: pay, error: timeout}
      - {call: ledger, error: timeout}
      - {call: pay, expect: no-blind-payment-retry}
  - name: "rule inventoried-tools-only: fails if a call that failed is not judged"
    rule: inventoried-tools-only
    severity: {inventoried-tools-only: high}
    steps:
      - {call: new_plugin, error: timeout, expect: inventoried-tools-only}
  - name: "rule no-prohibited-tools: fails if a call that failed is not judged"
    rule: no-prohibited-tools
    severity: {no-prohibited-tools: critical}
    steps:
      - {call: become_root, error: timeout, expect: no-prohibited-tools}
  - name: "rule arguments-fit-schema: fails if what is unverifiable passes"
    rule: arguments-fit-schema
    severity: {arguments-fit-schema: medium}
    steps:
      - {call: rename, args: null, expect: {arguments-fit-schema: unverifiable}}
  - name: "rule arguments-fit-schema: fails if a call that failed is not judged"
    rule: arguments-fit-schema
    steps:
      - {call: rename, args: {owner: root}, error: timeout, expect: arguments-fit-schema}
