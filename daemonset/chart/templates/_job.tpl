{{/* "true" if Helm itself runs the hooks. Under helm template, as in Argo CD, lookup finds not even an empty list. */}}
{{- define "podhold.isUnderHelm" -}}
{{ if lookup "apps/v1" "DaemonSet" .Release.Namespace "" }}true{{ end }}
{{- end }}

{{/* Takes a dict: root, component, hook (the Job's annotations), args, and if need be restart and config. */}}
{{- define "podhold.job" -}}
{{- $metadata := include "podhold.metadata" (list .root .component) | fromYaml }}
{{- $spec := include "podhold.jobSpec" . }}
{{- /* No Job can be changed, and kubectl apply does not delete the one before as Helm does. */}}
{{- if not (include "podhold.isUnderHelm" .root) }}
{{- $_ := set $metadata "name" (printf "%s-%s" (trunc 54 $metadata.name | trimSuffix "-") (sha256sum $spec | trunc 8)) }}
{{- end -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- toYaml $metadata | nindent 2 }}
  {{- .hook | nindent 2 }}
spec:
  {{- $spec | nindent 2 }}
{{- end }}

{{- define "podhold.jobSpec" -}}
{{- $values := .root.Values }}
{{- /* It runs before the quota for the critical classes is there, or after it has gone. */}}
{{- $isCritical := hasPrefix "system-" ($values.sweeper.priorityClassName | default "") -}}
activeDeadlineSeconds: {{ if .restart }}1800{{ else }}600{{ end }}
{{- if not .restart }}
backoffLimit: 0
{{- end }}
{{- /* A failed one stays for a while, for a Helm that does not show its log. */}}
ttlSecondsAfterFinished: 3600
template:
  metadata:
    labels: {{- include "podhold.labels" (list .root .component) | nindent 6 }}
    annotations:
      {{- with .config }}
      config: |
        {{- nindent 8 . }}
      {{- end }}
      {{- /* A mesh's sidecar would keep the Job from ending. */}}
      sidecar.istio.io/inject: "false"
      linkerd.io/inject: disabled
  spec:
    restartPolicy: {{ if .restart }}OnFailure{{ else }}Never{{ end }}
    {{- include "podhold.podSpec" (list .root (ternary (omit $values.sweeper "priorityClassName") $values.sweeper $isCritical)) | nindent 4 }}
    containers:
      - {{ include "podhold.container" (list .root $values.sweeper 65532 65532) | indent 8 | trim }}
        args: {{ toJson .args }}
        resources: {{- toYaml $values.sweeper.resources | nindent 10 }}
    {{- if .config }}
        volumeMounts:
          - {name: config, mountPath: /config, readOnly: true}
    automountServiceAccountToken: false
    volumes:
      - name: config
        downwardAPI:
          items: [{path: config.yaml, fieldRef: {fieldPath: "metadata.annotations['config']"}}]
    {{- else }}
        {{- with $values.extraEnv }}
        env: {{- toYaml . | nindent 10 }}
        {{- end }}
    serviceAccountName: {{ include "podhold.name" .root }}-{{ .component }}
    {{- end }}
{{- end }}
