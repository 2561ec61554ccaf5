version: 1
name: baseline
description: Rules that are useful with no inventory of tools.

rules:
  - id: call-limit
    severity: medium
    limit: {of: calls, max: 100}

  - id: task-duration
    severity: medium
    limit: {of: duration, max: 30m}

  - id: no-secrets
    severity: critical
    forbid_content: {detect: secrets}
