{{- /* Runs before anything is changed, so that a configuration that podhold refuses never reaches an agent. */}}
{{- define "podhold.configCheckHook" -}}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-output-log-policy: hook-failed,hook-succeeded
{{- end }}
{{- if dig "configCheck" "enabled" true .Values.AsMap }}
{{- $job := dict "root" . "component" "config-check" "hook" (include "podhold.configCheckHook" .) "config" (toYaml .Values.config) }}
{{ include "podhold.job" (set $job "args" (list "check-config" "/config/config.yaml")) }}
{{- end }}
