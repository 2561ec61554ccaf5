{{- $scheme := ternary "HTTPS" "HTTP" (hasKey (include "tracepolicy.config" . | fromYaml) "tls_cert") -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "tracepolicy.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ .Release.Name }}-headless
  # Otherwise a pod that a bad configuration keeps from starting is not replaced by the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "tracepolicy.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tracepolicy.labels" . | nindent 8 }}
      annotations:
        # The configuration is read once, so a change must restart the pod.
        checksum/config: {{ include "tracepolicy.config" . | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tracepolicy
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          # As variables, so that `kubectl exec … tracepolicy targets` finds them too.
          env:
            - {name: TRACEPOLICY_CONFIG, value: /etc/tracepolicy/config/sidecar.yaml}
            - name: TRACEPOLICY_POLICY
              value: /etc/tracepolicy/policy{{ if not .Values.policies }}/policy.yaml{{ end }}
            - {name: TRACEPOLICY_DATA, value: /data/store}
            - {name: TRACEPOLICY_OTLP_GRPC, value: "0.0.0.0:4317"}
            - {name: TRACEPOLICY_OTLP_HTTP, value: "0.0.0.0:4318"}
            - {name: TRACEPOLICY_LISTEN, value: "0.0.0.0:9464"}
          envFrom:
            - secretRef: {name: {{ include "tracepolicy.secret" . }}}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: web, containerPort: 9464}
          startupProbe:
            httpGet: {path: /readyz, port: web, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: web, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: web, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tracepolicy/config, readOnly: true}
            - {name: policy, mountPath: /etc/tracepolicy/policy, readOnly: true}
            - {name: store, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}-config}}
        - {name: policy, configMap: {name: {{ .Release.Name }}-policy}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
  volumeClaimTemplates:
    - metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
