{{- /* helm test runs podhold check. For --logs, the only test hook must be a Pod, and must outlast the test. */}}
{{- define "podhold.testRules" -}}
- {apiGroups: [""], resources: [configmaps, pods/proxy], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
{{- end }}
{{- define "podhold.testClusterRules" -}}
- {apiGroups: [""], resources: [pods, nodes], verbs: [list]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list]}
{{- end }}
{{- /* Any other tool would run it at once, before an agent is ready. */}}
{{- if include "podhold.isUnderHelm" . }}
{{ include "podhold.account" (list . "test" "" (include "podhold.testClusterRules" .)) }}
---
{{ include "podhold.role" (list . "test" "" (include "podhold.testRules" .)) }}
---
{{- $args := list "check" (printf "--namespace=%s" .Release.Namespace) }}
{{- $job := include "podhold.jobSpec" (dict "root" . "component" "test" "args" $args) | fromYaml }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "podhold.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    helm.sh/hook-output-log-policy: hook-failed,hook-succeeded
    {{- toYaml $job.template.metadata.annotations | nindent 4 }}
spec:
  activeDeadlineSeconds: {{ $job.activeDeadlineSeconds }}
  {{- toYaml $job.template.spec | nindent 2 }}
{{- end }}
