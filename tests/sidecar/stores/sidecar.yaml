policy: policy.yaml
data: data
listen: 127.0.0.1:0
otlp_http: 127.0.0.1:0
otlp_grpc: "off"
targets:
  log: {file: {path: log.jsonl}}
  oncall: {file: {path: oncall.jsonl}}
  flag: {flagd: {service: agent, enabled: true, flag: autonomy, variant: low, variants: {low: 1, high: 2}}}
