# Spread conversations over several instances, each of which sees whole ones.
#
# The exporter reads the id from the first span of each piece of a batch, and sends pieces that lack it to one
# instance. So gen_ai.conversation.id must be on EVERY span: copy it from baggage in a span processor.
# When the instances change, some conversations move and leave their history behind. Log records are not routed here.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:MY_POD_IP}:4317"}
      http: {endpoint: "${env:MY_POD_IP}:4318"}

exporters:
  loadbalancing:
    routing_key: attributes
    routing_attributes: [gen_ai.conversation.id]
    protocol:
      otlp: # always gRPC
        tls: {insecure: true}
        headers: {Authorization: "Bearer ${env:TRACEPOLICY_SEND_TOKEN}"}
    resolver:
      # Names, and not addresses, so that a restarted pod keeps its conversations. The chart with `replicas: 2`.
      static:
        hostnames: ["tracepolicy-0.tracepolicy-headless:4317", "tracepolicy-1.tracepolicy-headless:4317"]

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [loadbalancing]}
