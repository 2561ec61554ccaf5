policy: policy.yaml
otlp_http: 0.0.0.0:4318
otlp_grpc: 0.0.0.0:4317
listen: 0.0.0.0:9464
allow_anonymous: true
public_url: http://localhost:9464

targets:
  oncall:
    alertmanager: {url: "http://alertmanager:9093"}
