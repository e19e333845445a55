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
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
  {{- include "podhold.hook" 0 | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
  {{- include "podhold.hook" 0 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "podhold.name" . }}-uninstall}
subjects:
  - {kind: ServiceAccount, name: {{ include "podhold.name" . }}-uninstall, namespace: {{ .Release.Namespace | quote }}}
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
      labels: {{- include "podhold.selector" $id | nindent 8 }}
    spec:
      serviceAccountName: {{ include "podhold.name" . }}-uninstall
      restartPolicy: OnFailure
      {{- include "podhold.podSpec" (list . .Values.sweeper) | nindent 6 }}
      containers:
        - {{ include "podhold.container" (list . 65532 65532) | indent 10 | trim }}
          args: [release, --all{{ if $waitsForPolicy }}, --wait-for-policy{{ end }}]
          {{- with .Values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          resources: {{- toYaml .Values.sweeper.resources | nindent 12 }}
