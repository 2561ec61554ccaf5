# The soak's policy. The baseline pack reads every result, so the endless conversation reaches an episode's limit.
include: [builtin:baseline]
tools:
  read: {effect: read, destinations: {}}
  pay: {effect: write, destinations: {}}
  refund: {effect: write, destinations: {}}
  wipe: {effect: write, destinations: {}}
rules:
  - {id: no-wipe, when: {tool: wipe}, forbid: true}
  - {id: refund-approved, when: {tool: refund}, require_approval: {within: 15m}}
  - {id: tenant-budget, when: {tool: pay}, limit: {of: calls, max: 1000000, per: tenant, window: 1d}}
triggers:
  - {id: page, when: {rule: [no-wipe, refund-approved], verdict: violation}, do: [oncall], storm: off}
