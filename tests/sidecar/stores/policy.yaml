name: support
rules:
  - {id: approved, when: {tool: refund}, require_approval: {}}
  - {id: no-wipe, severity: critical, when: {tool: wipe}, forbid: true}
  - {id: budget, when: {tool: credit}, limit: {of: sum(args.amount), max: 100, per: user, warn_at: off}}
triggers:
  - {id: page, do: [log, oncall]}
  - {id: bad-release, when: {rule: no-wipe}, do: [flag]}
