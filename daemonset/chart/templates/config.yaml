{{- range $name, $consumer := .Values.config.consumers }}
{{- if and (hasPrefix "/etc/podhold/tokens/" (($consumer).tokenFile | default "")) (not $.Values.tokens.existingSecret) }}
{{- fail (printf "config.consumers.%s.tokenFile needs tokens.existingSecret" $name) }}
{{- end }}
{{- if not (or ($consumer).serviceAccount ($consumer).tokenFile ($consumer).label ($consumer).checkpoint) }}
{{- fail (printf "config.consumers.%s needs a serviceAccount or a tokenFile: under the chart, no call comes from loopback" $name) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "podhold.metadata" (list . "config") | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
