# tracepolicy in the agent's own pod (Kubernetes 1.29 or later). It judges this pod's spans, buffers them, and
# forwards them to the central instance, which alone has targets and the right to roll back.
#
# It expects a ConfigMap `tracepolicy-policy` with a key policy.yaml, and the chart's Secret `tracepolicy`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: support-agent
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: support-agent}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: support-agent
        app.kubernetes.io/version: "1.0" # what a rollback goes by
    spec:
      enableServiceLinks: false
      # The sidecar stops after the agent, and drains in what is left of this.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: tracepolicy
          image: tracepolicy:0.2.0
          restartPolicy: Always # this makes it a sidecar
          args:
            - serve
            - --policy=/etc/tracepolicy/policy.yaml
            # OTLP stays on loopback. Probes and scrapes come to the pod's address.
            - --listen=0.0.0.0:9464
            - --forward=http://tracepolicy:4318
            - --retention-size=500MB
          env:
            - name: TRACEPOLICY_READ_TOKEN
              valueFrom: {secretKeyRef: {name: tracepolicy, key: TRACEPOLICY_READ_TOKEN}}
            # With one key, a secret has the same token in every pod.
            - name: TRACEPOLICY_REDACTION_KEY
              valueFrom: {secretKeyRef: {name: tracepolicy, key: TRACEPOLICY_REDACTION_KEY}}
            - name: CENTRAL_TOKEN
              valueFrom: {secretKeyRef: {name: tracepolicy, key: TRACEPOLICY_SEND_TOKEN}}
            - name: TRACEPOLICY_FORWARD_HEADERS
              value: authorization=Bearer%20$(CENTRAL_TOKEN)
          ports:
            - {name: tracepolicy, containerPort: 9464}
          # The agent starts once this passes. A readinessProbe would count toward the pod's, so there is none.
          startupProbe:
            httpGet: {path: /readyz, port: tracepolicy}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: tracepolicy}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 300Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/tracepolicy, readOnly: true}
            - {name: store, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: agent
          image: support-agent:1.0
          env:
            - name: VERSION
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/version']"}}
            - {name: OTEL_SERVICE_NAME, value: support-agent}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: "service.version=$(VERSION)"}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://127.0.0.1:4318"}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: http/protobuf}
            - {name: OTEL_BSP_SCHEDULE_DELAY, value: "1000"} # most of the time to a page
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - {name: policy, configMap: {name: tracepolicy-policy}}
        - {name: store, emptyDir: {sizeLimit: 1Gi}}
        - {name: tmp, emptyDir: {}}
