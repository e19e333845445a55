{{- /* Runs after the rest is deleted: the agents have lost their rights by then, so no finalizer can come back. */}}
{{- define "podhold.hook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- define "podhold.uninstallRules" -}}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- end }}
{{- $id := list . "uninstall" }}
{{ include "podhold.account" (list . "uninstall" (include "podhold.hook" 0) (include "podhold.uninstallRules" .)) }}
{{- $waitsForPolicy := include "podhold.holdsAtCreation" . }}
{{- if $waitsForPolicy }}
---
{{ include "podhold.role" (list . "uninstall" (include "podhold.hook" 0) `- {apiGroups: [""], resources: [configmaps], verbs: [create]}`) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
  {{- include "podhold.hook" 1 | nindent 2 }}
spec:
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels: {{- include "podhold.labels" $id | nindent 8 }}
    spec:
      serviceAccountName: {{ include "podhold.name" . }}-uninstall
      restartPolicy: OnFailure
      {{- include "podhold.hookPodSpec" . | nindent 6 }}
      containers:
        - {{ include "podhold.container" (list . .Values.sweeper 65532 65532) | indent 10 | trim }}
          args: [release, --all{{ if $waitsForPolicy }}, --wait-for-policy{{ end }}]
          {{- with .Values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          resources: {{- toYaml .Values.sweeper.resources | nindent 12 }}
