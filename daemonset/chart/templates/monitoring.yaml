{{- with .Values.monitoring.podMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "podhold.metadata" (list $ "metrics" .labels) | nindent 2 }}
spec:
  # The alerts look for job="podhold".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: podhold
      app.kubernetes.io/instance: {{ $.Release.Name | quote }}
  podMetricsEndpoints:
    - port: metrics
      # Keeps the stuck pod's namespace, which would otherwise give way to podhold's own.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}{{ end }}
{{- with .Values.monitoring.rules }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "podhold.metadata" (list $ "alerts" .labels) | nindent 2 }}
spec:
  {{- $rules := $.Files.Get "files/alerts.yaml" | fromYaml }}
  {{- $url := .runbookUrl | default "docs/operations.md" }}
  {{- range (first $rules.groups).rules }}
  {{- $_ := set .annotations "runbook_url" (printf "%s#%s" $url (lower .alert)) }}
  {{- end }}
  {{- toYaml $rules | nindent 2 }}
{{- end }}{{ end }}
{{- with .Values.monitoring.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "podhold.metadata" (list $ "dashboard" .labels) | nindent 2 }}
data:
  podhold.json: {{ $.Files.Get "files/podhold.json" | toJson }}
{{- end }}{{ end }}
