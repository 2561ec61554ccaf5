# A demo for one machine: nothing in it asks for a password, so every port is published on loopback only.
#   docker compose -f deploy/compose/compose.yaml up --build
name: tracepolicy

x-image: &image
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

services:
  tracepolicy:
    <<: *image
    environment:
      TRACEPOLICY_CONFIG: /project/deploy/compose/sidecar.yaml
    volumes:
      - .:/project/deploy/compose:ro
      - ../../examples:/project/examples:ro
      - store:/data
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318", "127.0.0.1:9464:9464"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 5s
      start_period: 30s

  agent:
    <<: *image
    entrypoint: [python, /project/examples/support_agent/agent.py]
    command: [--careless, "0.1", --repeat, "0", --pause, "2"]
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://tracepolicy:4318
      OTEL_RESOURCE_ATTRIBUTES: service.version=1.0
    volumes:
      - ../../examples:/project/examples:ro
    depends_on:
      tracepolicy: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/deploy/compose/prometheus.yaml, --enable-feature=exemplar-storage]
    volumes:
      - ..:/deploy:ro
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/etc/alertmanager/demo.yaml, --storage.path=/alertmanager, --cluster.listen-address=]
    volumes:
      - ./alertmanager.yaml:/etc/alertmanager/demo.yaml:ro
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/dashboard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ../grafana:/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  store:
