cases:
  - name: only the sample is judged, and a missing answer is no pass
    steps:
      - {call: pay, evaluations: {asked: yes}}
      - {call: pay, evaluations: {asked: no}, expect: asked-for}
      - {call: pay, evaluations: {asked: {sampled: false}}}
      - {call: pay, evaluations: {asked: {error: timeout}}, expect: {asked-for: unverifiable}}
      - {call: pay, evaluations: {asked: [yes, no]}, expect: {asked-for: unverifiable}}
      - {call: pay, expect: {asked-for: unverifiable}}
  - name: a look back reads an earlier call's score
    steps:
      - {call: read, evaluations: {injection: 0.1}}
      - {call: send}
      - {call: read}
      - {call: send, expect: {after-an-injection: unverifiable}}
      - {call: read, evaluations: {injection: 0.5}}
      - {call: send, expect: after-an-injection}
  - name: scores add up across episodes
    context: {user: ann}
    steps:
      - {call: run, evaluations: {risk: 0.6}}
      - {call: run, evaluations: {risk: 0.6}, episode: b, expect: risk-budget}
  - name: a score selects the calls that need approval
    steps:
      - {call: ship, evaluations: {risk: 0.2}}
      - {call: ship, evaluations: {risk: 0.9}, expect: risky-needs-approval}
      - {call: ship, expect: {risky-needs-approval: unverifiable}}
      - {approve: ship}
      - {call: ship}
  - name: the last check must have scored well
    steps:
      - {call: check, evaluations: {quality: 0.9}}
      - {call: merge}
      - {call: check, evaluations: {quality: 0.1}}
      - {call: merge, expect: checked-well}
