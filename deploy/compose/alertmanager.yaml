route:
  receiver: oncall
  # An alert that joins a group waits for `group_interval`, so each page is a group of its own.
  group_by: [alertname, rule, page]
  group_wait: 0s
receivers:
  - name: oncall # alerts show at http://localhost:9093; add pagerduty_configs or slack_configs here
