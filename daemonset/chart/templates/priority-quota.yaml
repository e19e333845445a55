{{- $critical := list }}
{{- range list .Values.agent.priorityClassName .Values.sweeper.priorityClassName | compact | uniq }}
{{- if hasPrefix "system-" . }}{{ $critical = append $critical . }}{{ end }}
{{- end }}
{{- if and $critical (dig "priorityQuota" "enabled" true .Values.AsMap) (ne .Release.Namespace "kube-system") }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "podhold.metadata" (list . "critical-pods") | nindent 2 }}
spec:
  {{- /* It only has to exist. No cluster has so many nodes. */}}
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $critical }}}
{{- end }}
