apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-policy
  labels: {{- include "tracepolicy.labels" . | nindent 4 }}
{{- $files := ternary (dict "policy.yaml" .Values.policy) (dict) (empty .Values.policies) }}
{{- range $name, $text := .Values.policies }}{{ $_ := set $files (printf "%s.yaml" $name) $text }}{{ end }}
data: {{- merge $files .Values.policyFiles | toYaml | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  labels: {{- include "tracepolicy.labels" . | nindent 4 }}
data: {{- dict "sidecar.yaml" (include "tracepolicy.config" .) | toYaml | nindent 2 }}
