{{- /* Runs after the rest is deleted: the agents have lost their rights by then, so no finalizer can come back. */}}
{{- define "podhold.hook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- /* Argo CD never finishes deleting an Application that has a cluster-scoped post-delete hook. So without Helm the
       Job's rights are there from the install on, outlast the rest, and are deleted by the Job itself. */}}
{{- define "podhold.kept" -}}
annotations:
  helm.sh/resource-policy: keep
  argocd.argoproj.io/sync-options: Delete=false
{{- end }}
{{- define "podhold.uninstallRules" -}}
- {apiGroups: [""], resources: [pods], verbs: [get, list]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, list]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
{{- with . }}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ . }}], verbs: [get, delete]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [{{ . }}], verbs: [patch, delete]}
{{- end }}
{{- end }}
{{- $hook := include "podhold.hook" 0 }}
{{- $args := list "cleanup" (printf "--namespace=%s" .Release.Namespace) }}
{{- with .Values.agent.logRoot }}{{ $args = append $args (printf "--log-root=%s" .) }}{{ end }}
{{- $ownRules := list }}
{{- if include "podhold.isUnderHelm" . }}
{{- $testPod := printf "%s-test" (include "podhold.name" .) }}
{{- $args = append $args (printf "--delete-pod=%s" $testPod) }}
{{- $ownRules = append $ownRules (printf `- {apiGroups: [""], resources: [pods], resourceNames: [%s], verbs: [delete]}` $testPod) }}
{{ include "podhold.account" (list . "uninstall" $hook (include "podhold.uninstallRules" "")) }}
{{- else }}
{{- $role := printf "%s-uninstall" (include "podhold.name" .) }}
{{- $args = append $args (printf "--delete-role=%s" $role) }}
{{ include "podhold.account" (list . "uninstall" $hook (include "podhold.uninstallRules" $role) (include "podhold.kept" .)) }}
{{- end }}
{{- if include "podhold.holdsAtCreation" . }}
{{- $args = append $args "--wait-for-policy" }}
{{- $ownRules = append $ownRules `- {apiGroups: [""], resources: [configmaps], verbs: [create]}` }}
{{- end }}
{{- if $ownRules }}
---
{{ include "podhold.role" (list . "uninstall" $hook (join "\n" $ownRules)) }}
{{- end }}
---
{{ include "podhold.job" (dict "root" . "component" "uninstall" "hook" (include "podhold.hook" 1) "args" $args "restart" true) }}
