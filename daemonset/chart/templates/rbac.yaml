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
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}
{{- if $needs.readOwners }}
- {apiGroups: [tekton.dev], resources: [taskruns], verbs: [get]}
- {apiGroups: [kubeflow.org], resources: [jaxjobs, mpijobs, mxjobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs], verbs: [get]}
- {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get]}
{{- end }}
{{- end }}
{{- define "podhold.sweeperRules" -}}
{{ include "podhold.rules" . }}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
{{- if (include "podhold.needs" . | fromYaml).analysisRuns }}
- {apiGroups: [argoproj.io], resources: [analysisruns], verbs: [list, watch, patch]}
{{- end }}
{{- end }}
{{ include "podhold.account" (list . "agent" "" (include "podhold.rules" .)) }}
---
{{ include "podhold.account" (list . "sweeper" "" (include "podhold.sweeperRules" .)) }}
