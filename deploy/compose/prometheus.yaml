global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [../prometheus/alerts.yaml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]
scrape_configs:
  - job_name: tracepolicy
    static_configs: [{targets: ["tracepolicy:9464"]}]
