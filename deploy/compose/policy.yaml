version: 1
name: demo
include: [../../examples/support_agent/policy.yaml]

triggers:
  - {id: page-critical, when: {severity: critical}, do: [oncall]}
  - id: bad-release
    threshold: {share: 25%, min_episodes: 20, within: 10m, per: service_version}
    do: [oncall]
