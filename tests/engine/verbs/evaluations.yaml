rules:
  - id: asked-for
    when: {tool: pay, where: evaluations.asked.status != 'not_sampled'}
    require: evaluations.asked.label = 'yes'
  - id: after-an-injection
    when: {tool: send}
    forbid_after: {tool: read, where: evaluations.injection.score >= 0.5}
  - id: risk-budget
    when: {tool: run}
    limit: {of: sum(evaluations.risk.score), max: 1, per: user}
  - id: risky-needs-approval
    when: {tool: ship, where: evaluations.risk.score > 0.5}
    require_approval: {}
  - id: checked-well
    when: {tool: merge}
    require_before: {tool: check, such_that: other.evaluations.quality.score > 0.5}
