{{/* Turns a rule's `match` into CEL. It must select what agent/src/config/rule.rs does.
     toStrings also takes a single value, so that the error for that comes from check-config. */}}

{{- define "podhold.celStrings" -}}
{{- $items := list }}
{{- range toStrings . }}{{ $items = append $items (trim .) }}{{ end }}
{{- toJson $items }}
{{- end }}

{{- define "podhold.celNamespaces" -}}
{{- $patterns := list }}
{{- range toStrings . }}{{ $patterns = append $patterns (trim . | regexQuoteMeta | replace `\*` ".*") }}{{ end -}}
request.namespace.matches({{ join "|" $patterns | printf "^(%s)$" | toJson }})
{{- end }}

{{/* A kind that podhold knows means its own group. Any other, with no group given, means every group. */}}
{{- define "podhold.celOwnerKinds" -}}
{{- $groups := dict "Job" "batch" "StatefulSet" "apps" "DaemonSet" "apps" "ReplicaSet" "apps" "ReplicationController" ""
  "Workflow" "argoproj.io" "TaskRun" "tekton.dev" "SparkApplication" "sparkoperator.k8s.io"
  "JAXJob" "kubeflow.org" "MPIJob" "kubeflow.org" "MXJob" "kubeflow.org" "PaddleJob" "kubeflow.org"
  "PyTorchJob" "kubeflow.org" "TFJob" "kubeflow.org" "XGBoostJob" "kubeflow.org" }}
{{- $names := list }}
{{- range include "podhold.celStrings" . | fromJsonArray }}
{{- $names = append $names (ternary (printf "%s.%s" . (get $groups .)) . (hasKey $groups .)) }}
{{- end -}}
{{ toJson $names }}.exists(name, name in [variables.owner.kind, variables.owner.kind + "." + variables.owner.group])
{{- end }}

{{/* One requirement of a label selector. */}}
{{- define "podhold.celRequirement" -}}
{{- $key := regexFind `[^\s=!<>(]+` . }}
{{- $rest := trimPrefix $key . | trim }}
{{- $operator := regexFind `^(==|!=|=|<|>|notin|in)` $rest }}
{{- $operand := trimPrefix $operator $rest | trim }}
{{- $has := printf "(%s in variables.labels)" (toJson $key) }}
{{- $value := printf "variables.labels[%s]" (toJson $key) }}
{{- if hasPrefix "!" . -}}
!{{ $has }}
{{- else if not $operator -}}
{{ $has }}
{{- else if has $operator (list "<" ">") -}}
({{ $has }} && {{ $value }}.matches("^0*[0-9]{1,18}$") && int({{ $value }}) {{ $operator }} int({{ toJson $operand }}))
{{- else -}}
{{- $values := trimAll "()" $operand | splitList "," -}}
{{ if has $operator (list "!=" "notin") }}!{{ end }}({{ $has }} && {{ $value }} in {{ include "podhold.celStrings" $values }})
{{- end }}
{{- end }}

{{- define "podhold.celMatch" -}}
true
{{- with .namespaces }} && {{ include "podhold.celNamespaces" . }}{{ end }}
{{- with .excludeNamespaces }} && !{{ include "podhold.celNamespaces" . }}{{ end }}
{{- with .ownerKinds }} && {{ include "podhold.celOwnerKinds" . }}{{ end }}
{{- if not (kindIs "invalid" .labelSelector) }}
{{- range regexFindAll `[^,(]+(\([^)]*\))?` (toString .labelSelector | trim) -1 }}
{{- with trim . }} && {{ include "podhold.celRequirement" . }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
