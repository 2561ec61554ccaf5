# For a target `canary: {argo_analysis: {service: support-agent, token: "${CANARY_TOKEN}", enabled: true}}`.
# In the Rollout's analysis, pass the version that the canary's spans report:
#   args: [{name: version, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/version']"}}}]
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: tracepolicy
spec:
  args:
    - name: version
    - name: token
      valueFrom: {secretKeyRef: {name: tracepolicy, key: CANARY_TOKEN}}
  metrics:
    - name: policy
      initialDelay: 5m
      interval: 1m
      count: 10
      # With both conditions, insufficient_data is inconclusive, and the rollout pauses for a person.
      successCondition: result == "pass"
      failureCondition: result == "fail"
      provider:
        web:
          url: "http://tracepolicy.default:9464/targets/canary/analysis?version={{args.version}}"
          headers: [{key: Authorization, value: "Bearer {{args.token}}"}]
          jsonPath: "{$.verdict}"
