{{- /* Two installs would strip each other's finalizers. An upgrade is let through, so that it can fix that. */}}
{{- if .Release.IsInstall }}
{{- range (lookup "apps/v1" "DaemonSet" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- $instance := get $labels "app.kubernetes.io/instance" }}
{{- $isAgent := and (eq (get $labels "app.kubernetes.io/name") "podhold") (eq (get $labels "app.kubernetes.io/component") "agent") }}
{{- if and $isAgent (or (ne .metadata.namespace $.Release.Namespace) (ne $instance $.Release.Name)) }}
{{- fail (printf "podhold is already installed, as release %s in namespace %s. A cluster can have only one: add your rules to that release" $instance .metadata.namespace) }}
{{- end }}
{{- end }}
{{- end }}
