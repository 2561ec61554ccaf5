version: 1
clock_skew: 1s
tools:
  ship: {effect: irreversible}
rules:
  - {id: plain, when: {tool: ship}, require_approval: {within: 1m}}
  - {id: standing, when: {tool: restart}, require_approval: {reusable: true, match: [host], within: 1h, delay: 1m}}
  - {id: pair, when: {tool: erase}, require_approval: {approvers: 2, by: role = 'admin' and approver != user}}
  - id: first-no
    when: {tool: post, unless_after: {event: approval, where: decision = 'denied'}}
    require_approval: {}
