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
{{- $id := list . "test" }}
{{ include "podhold.account" (list . "test" (include "podhold.testHook" 0) `- {apiGroups: [""], resources: [pods, nodes], verbs: [list]}`) }}
---
{{ include "podhold.role" (list . "test" (include "podhold.testHook" 0) (include "podhold.testRules" .)) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
  {{- include "podhold.testHook" 1 | nindent 2 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  # A failed one stays for a while, for a Helm that does not show its log.
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{- include "podhold.labels" $id | nindent 8 }}
      annotations:
        {{- /* A mesh's sidecar would keep the Job from ending. */}}
        sidecar.istio.io/inject: "false"
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: {{ include "podhold.name" . }}-test
      restartPolicy: Never
      {{- include "podhold.hookPodSpec" . | nindent 6 }}
      containers:
        - {{ include "podhold.container" (list . .Values.sweeper 65532 65532) | indent 10 | trim }}
          args: [check, {{ printf "--namespace=%s" .Release.Namespace | quote }}]
          {{- with .Values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          resources: {{- toYaml .Values.sweeper.resources | nindent 12 }}
