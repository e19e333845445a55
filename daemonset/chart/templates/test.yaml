{{- /* helm test runs podhold check, with rights that last only as long as it does. */}}
{{- define "podhold.testHook" -}}
annotations:
  helm.sh/hook: test
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-output-log-policy: hook-failed,hook-succeeded
{{- end }}
{{- define "podhold.testRules" -}}
- {apiGroups: [""], resources: [configmaps, pods/proxy], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
{{- end }}
{{- /* Any other tool would run it at once, before an agent is ready. */}}
{{- if include "podhold.isUnderHelm" . }}
{{ include "podhold.account" (list . "test" (include "podhold.testHook" 0) `- {apiGroups: [""], resources: [pods, nodes], verbs: [list]}`) }}
---
{{ include "podhold.role" (list . "test" (include "podhold.testHook" 0) (include "podhold.testRules" .)) }}
---
{{- $args := list "check" (printf "--namespace=%s" .Release.Namespace) }}
{{ include "podhold.job" (dict "root" . "component" "test" "hook" (include "podhold.testHook" 1) "args" $args) }}
{{- end }}
