{{- define "podhold.name" -}}
{{ ternary .Release.Name (printf "%s-podhold" .Release.Name) (contains "podhold" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* The templates below take (list $ COMPONENT). podhold knows its own pods by the first of these labels. */}}
{{- define "podhold.selector" -}}
app.kubernetes.io/name: podhold
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "podhold.clusterMetadata" -}}
name: {{ include "podhold.name" (first .) }}-{{ last . }}
labels:
  {{- include "podhold.selector" . | nindent 2 }}
{{- end }}

{{- define "podhold.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "podhold.clusterMetadata" . }}
{{- end }}

{{/* Takes (list $ VALUES), with the agent's or the sweeper's values. */}}
{{- define "podhold.podSpec" -}}
enableServiceLinks: false
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key, $value := pick (last .) "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list $ USER GROUP). */}}
{{- define "podhold.container" -}}
{{- $root := first . -}}
name: podhold
image: "{{ $root.Values.image.repository }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}"
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  runAsUser: {{ index . 1 }}
  runAsGroup: {{ index . 2 }}
  runAsNonRoot: {{ ne (index . 1) 0 }}
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "podhold.daemonEnv" -}}
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
- {name: PODHOLD_CONFIG, value: /etc/podhold/config/config.yaml}
- {name: PODHOLD_DRY_RUN, value: {{ .Values.dryRun | quote }}}
- {name: PODHOLD_LOG_FORMAT, value: {{ .Values.logFormat }}}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "podhold.probes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 3
  timeoutSeconds: 3
{{- end }}

{{/* Takes (list $ COMPONENT ANNOTATIONS RULES): an account and its rights. */}}
{{- define "podhold.account" -}}
{{- $id := slice . 0 2 }}
{{- $name := printf "%s-%s" (include "podhold.name" (first .)) (index . 1) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
  {{- with index . 2 }}{{ . | nindent 2 }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podhold.clusterMetadata" $id | nindent 2 }}
  {{- with index . 2 }}{{ . | nindent 2 }}{{ end }}
rules:
  {{- index . 3 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podhold.clusterMetadata" $id | nindent 2 }}
  {{- with index . 2 }}{{ . | nindent 2 }}{{ end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{/* A YAML map with a true key for each thing that the configuration needs. */}}
{{- define "podhold.needs" -}}
{{- $needs := dict }}
{{- range $_, $consumer := .Values.config.consumers }}
{{- if or ($consumer).recordFormat ($consumer).checkpoint }}{{ $_ := set $needs "readLogs" true }}{{ end }}
{{- end }}
{{- range .Values.config.hold }}
{{- if include "podhold.isOn" .keepLogs }}{{ $_ := set $needs "keepLogs" true }}{{ end }}
{{- end }}
{{- $allowed := (.Values.config.annotations).allow | default list | toStrings }}
{{- if or .Values.config.ttl (has "ttl" $allowed) }}{{ $_ := set $needs "readOwners" true }}{{ end }}
{{- if has "ttl" $allowed }}{{ $_ := set $needs "deleteFinished" true }}{{ end }}
{{- range .Values.config.ttl }}
{{- if not (include "podhold.isOn" .dryRun) }}{{ $_ := set $needs "deleteFinished" true }}{{ end }}
{{- end }}
{{- $actions := ternary (list "fail" "delete") list (has "pending" $allowed) }}
{{- range .Values.config.pending }}
{{- if include "podhold.isOn" .dryRun }}{{ continue }}{{ end }}
{{- $actions = append $actions .action }}
{{- range $_, $cause := .causes }}{{ $actions = append $actions ($cause).action }}{{ end }}
{{- end }}
{{- if has "fail" $actions }}{{ $_ := set $needs "fail" true }}{{ end }}
{{- if has "delete" $actions }}{{ $_ := set $needs "deletePending" true }}{{ end }}
{{- if include "podhold.isOn" .Values.config.analysisRuns }}{{ $_ := set $needs "analysisRuns" true }}{{ end }}
{{- /* A dry run removes nothing, so it gets no right to. */}}
{{- if .Values.dryRun }}{{ $needs = omit $needs "deleteFinished" "deletePending" "fail" }}{{ end }}
{{- toYaml $needs }}
{{- end }}

{{/* As podhold reads a boolean, quoted or not. */}}
{{- define "podhold.isOn" -}}
{{ if has (toString . | trim | lower) (list "true" "yes" "on") }}true{{ end }}
{{- end }}

{{/* A YAML map with a key for each host folder that has a checkpoint. */}}
{{- define "podhold.checkpointFolders" -}}
{{- $folders := dict }}
{{- range $name, $consumer := .Values.config.consumers }}
{{- if kindIs "map" ($consumer).checkpoint }}
{{- $path := $consumer.checkpoint.path | toString | trim }}
{{- if or (not (isAbs $path)) (eq (dir $path) "/") (contains "*" (dir $path)) (has ".." (splitList "/" $path)) }}
{{- fail (printf "config.consumers.%s.checkpoint.path must be a file's whole path on the host, in a folder below /, with * only in its name" $name) }}
{{- end }}
{{- $_ := set $folders (dir $path) true }}
{{- end }}
{{- end }}
{{- toYaml $folders }}
{{- end }}

{{/* "true" if pods are to get the finalizer as they are created. */}}
{{- define "podhold.holdsAtCreation" -}}
{{- $holdsNothing := regexMatch "^[^1-9]*0[^1-9]*$" (toString (.Values.config.limits).maxHold) }}
{{- if and .Values.holdAtCreation (not .Values.dryRun) (not $holdsNothing) }}true{{ end }}
{{- end }}
