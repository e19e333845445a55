{{- define "podhold.name" -}}
{{ ternary .Release.Name (printf "%s-podhold" .Release.Name) (contains "podhold" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* The templates below take (list $ COMPONENT). podhold knows its own pods by the first of these labels. */}}
{{- define "podhold.selector" -}}
app.kubernetes.io/name: podhold
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ COMPONENT), and more labels as a third. None can replace those of the selector. */}}
{{- define "podhold.labels" -}}
{{- $own := include "podhold.selector" (slice . 0 2) | fromYaml }}
{{- toYaml (merge $own (slice . 2 | first | default dict) ((first .).Values.commonLabels | default dict)) }}
{{- end }}

{{- define "podhold.clusterMetadata" -}}
name: {{ include "podhold.name" (first .) }}-{{ index . 1 }}
labels:
  {{- include "podhold.labels" . | nindent 2 }}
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

{{/* The agent's affinity, with agent.excludedNodes added to each of its terms. */}}
{{- define "podhold.agentAffinity" -}}
{{- $affinity := deepCopy (.affinity | default dict) }}
{{- $exclusions := list }}
{{- /* helm upgrade --reuse-values has no default for a value that the installed chart lacked. */}}
{{- range $key, $value := dig "excludedNodes" (dict "eks.amazonaws.com/compute-type" "fargate" "type" "virtual-kubelet") . }}
{{- if $value }}{{ $exclusions = append $exclusions (dict "key" $key "operator" "NotIn" "values" (list $value)) }}{{ end }}
{{- end }}
{{- if $exclusions }}
{{- $terms := dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" list $affinity | default (list dict) }}
{{- range $terms }}{{ $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $exclusions) }}{{ end }}
{{- $node := set ($affinity.nodeAffinity | default dict) "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
{{- $_ := set $affinity "nodeAffinity" $node }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}

{{/* Takes (list $ VALUES USER GROUP), with the agent's or the sweeper's values. */}}
{{- define "podhold.container" -}}
{{- $root := first . }}
{{- $image := $root.Values.image }}
{{- $security := dict "runAsUser" (index . 2) "runAsGroup" (index . 3) "readOnlyRootFilesystem" true "allowPrivilegeEscalation" false }}
{{- $_ := merge $security (dict "capabilities" (dict "drop" (list "ALL")) "seccompProfile" (dict "type" "RuntimeDefault")) }}
{{- $given := (index . 1).securityContext | default dict }}
{{- $_ = set $security "runAsNonRoot" (ne (dig "runAsUser" $security.runAsUser $given | toString) "0") }}
{{- range $key, $value := $given }}{{ $_ = set $security $key $value }}{{ end -}}
name: podhold
image: "{{ $image.repository }}:{{ $image.tag | default $root.Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml $security | nindent 2 }}
{{- end }}

{{- define "podhold.daemonEnv" -}}
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
- {name: PODHOLD_CONFIG, value: /etc/podhold/config/config.yaml}
- {name: PODHOLD_DRY_RUN, value: {{ .Values.dryRun | quote }}}
- {name: PODHOLD_LOG_FORMAT, value: {{ .Values.logFormat }}}
- {name: PODHOLD_LOG_LEVEL, value: {{ .Values.logLevel | default "info" }}}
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

{{/* Takes (list $ COMPONENT ANNOTATIONS RULES): an account and its rights. A fifth item annotates the rights instead. */}}
{{- define "podhold.account" -}}
{{- $id := slice . 0 2 }}
{{- $name := printf "%s-%s" (include "podhold.name" (first .)) (index . 1) }}
{{- $ofRights := slice . 4 | first | default (index . 2) -}}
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
  {{- with $ofRights }}{{ . | nindent 2 }}{{ end }}
rules:
  {{- index . 3 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podhold.clusterMetadata" $id | nindent 2 }}
  {{- with $ofRights }}{{ . | nindent 2 }}{{ end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{/* A YAML map with a true key for each thing that the configuration needs. */}}
{{- define "podhold.needs" -}}
{{- $needs := dict }}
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
{{- range $_, $consumer := .Values.config.consumers }}
{{- if ($consumer).serviceAccount }}{{ $_ := set $needs "reviewTokens" true }}{{ end }}
{{- end }}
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

{{/* Takes (list $ COMPONENT ANNOTATIONS RULES): more rights for an account, in podhold's namespace only. */}}
{{- define "podhold.role" -}}
{{- $id := slice . 0 2 }}
{{- $name := printf "%s-%s" (include "podhold.name" (first .)) (index . 1) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
  {{- index . 2 | nindent 2 }}
rules:
  {{- index . 3 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
  {{- index . 2 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{- /* Empty unless the agent keeps its node for logs. Values reused from an earlier release have no keepNode. */}}
{{- define "podhold.keepsNode" -}}
{{- if and (dig "keepNode" true .Values.agent) (not .Values.dryRun) }}true{{ end }}
{{- end }}
