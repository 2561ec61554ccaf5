apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-policy
  labels: {{- include "tracepolicy.labels" . | nindent 4 }}
data: {{- merge (dict "policy.yaml" .Values.policy) .Values.policyFiles | toYaml | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  labels: {{- include "tracepolicy.labels" . | nindent 4 }}
data: {{- dict "sidecar.yaml" (include "tracepolicy.config" .) | toYaml | nindent 2 }}
