{{- define "podhold.rules" -}}
{{- $needs := include "podhold.needs" . | fromYaml -}}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, list]}
{{- if or $needs.deleteFinished $needs.deletePending }}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- end }}
{{- if $needs.fail }}
- {apiGroups: [""], resources: [pods], verbs: [patch]}
{{- end }}
{{- end }}
{{- define "podhold.sweeperRules" -}}
{{ include "podhold.rules" . }}
{{- if (include "podhold.needs" . | fromYaml).analysisRuns }}
- {apiGroups: [argoproj.io], resources: [analysisruns], verbs: [list, watch, patch]}
{{- end }}
{{- end }}
{{ include "podhold.account" (list . "agent" "" (include "podhold.rules" .)) }}
---
{{ include "podhold.account" (list . "sweeper" "" (include "podhold.sweeperRules" .)) }}
