{{- define "podhold.rules" -}}
{{- $needs := include "podhold.needs" . | fromYaml -}}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, list]}
{{- /* To clear blockOwnerDeletion. OpenShift lets only those do that who may delete the pod. */}}
{{- if not .Values.dryRun }}
- {apiGroups: [""], resources: [pods], verbs: [patch]}
{{- end }}
{{- $isOpenShift := and (not .Values.dryRun) (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
{{- if or $needs.deleteFinished $needs.deletePending $isOpenShift }}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- end }}
{{- if $needs.fail }}
- {apiGroups: [batch], resources: [jobs], verbs: [get]}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}
{{- if $needs.reviewTokens }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
{{- end }}
{{- if $needs.readOwners }}
- {apiGroups: [tekton.dev], resources: [taskruns], verbs: [get]}
- {apiGroups: [kubeflow.org], resources: [jaxjobs, mpijobs, mxjobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs], verbs: [get]}
- {apiGroups: [sparkoperator.k8s.io, spark.apache.org], resources: [sparkapplications], verbs: [get]}
- {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get]}
{{- end }}
{{- end }}
{{- define "podhold.agentRules" -}}
{{ include "podhold.rules" . }}
{{- /* To tell an uninstall from a rollout. */}}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ include "podhold.name" . }}-agent], verbs: [get]}
{{- end }}
{{- define "podhold.sweeperRules" -}}
{{ include "podhold.rules" . }}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
{{- /* To tell of logs that went with their node. */}}
{{- if not (include "podhold.needs" . | fromYaml).fail }}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}
{{- if (include "podhold.needs" . | fromYaml).analysisRuns }}
- {apiGroups: [argoproj.io], resources: [analysisruns], verbs: [list, watch, patch]}
{{- end }}
{{- end }}
{{ include "podhold.account" (list . "agent" "" (include "podhold.agentRules" .)) }}
---
{{ include "podhold.account" (list . "sweeper" "" (include "podhold.sweeperRules" .)) }}
