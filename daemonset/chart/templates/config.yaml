{{- range $name, $consumer := .Values.config.consumers }}
{{- if and (hasPrefix "/etc/podhold/tokens/" (($consumer).tokenFile | default "")) (not $.Values.tokens.existingSecret) }}
{{- fail (printf "config.consumers.%s.tokenFile needs tokens.existingSecret" $name) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "podhold.metadata" (list . "config") | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
