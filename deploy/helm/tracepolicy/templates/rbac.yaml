apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "tracepolicy.labels" . | nindent 4 }}
automountServiceAccountToken: {{ not (empty (include "tracepolicy.rules" . | fromYaml)) }}
{{- range $namespace, $rules := include "tracepolicy.rules" . | fromYaml }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $.Release.Namespace }}-{{ $.Release.Name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "tracepolicy.labels" $ | nindent 4 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $.Release.Namespace }}-{{ $.Release.Name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "tracepolicy.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $.Release.Namespace }}-{{ $.Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
