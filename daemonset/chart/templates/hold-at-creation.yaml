{{- /* Selects the pods that agent/src/config/policy.rs holds. A test compares the two. */}}
{{- if include "podhold.holdsAtCreation" . }}
{{- $api := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}{{ $api = . }}{{ end }}
{{- end }}
{{- if not $api }}
{{- fail "holdAtCreation needs the MutatingAdmissionPolicy API, which this cluster does not serve. It is on from Kubernetes 1.36. On 1.34 and 1.35, start the API server with --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true. With helm template, add --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- end }}
{{- $id := list . "hold" }}
{{- $config := .Values.config }}
{{- $allow := ($config.annotations).allow }}
{{- $mayAnnotate := or (kindIs "invalid" $allow) (has "hold" (include "podhold.celStrings" $allow | fromJsonArray)) }}
{{- $number := `([0-9]+[.]?[0-9]*|[.][0-9]+)` }}
{{- $duration := printf `^[+]?(%s|(%s(ns|us|µs|μs|ms|s|m|h|d))+)$` $number $number }}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "podhold.clusterMetadata" $id | nindent 2 }}
spec:
  # No fault in this policy may refuse a pod. The agent then adds the finalizer, as it does without the policy.
  failurePolicy: Ignore
  # A webhook may add the label that a rule selects.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      # The uninstall Job tries this as a dry run, to learn when the policy has stopped acting.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps], resourceNames: [podhold-probe]}
  matchConditions:
    - name: pod-or-probe
      expression: request.resource.resource == "pods" || request.?dryRun.orValue(false)
  variables:
    - {name: metadata, expression: dyn(object).metadata}
    - {name: labels, expression: "variables.metadata.?labels.orValue({})"}
    - {name: annotations, expression: "variables.metadata.?annotations.orValue({})"}
    - {name: owners, expression: "variables.metadata.?ownerReferences.orValue([])"}
    - name: owner
      expression: >-
        ((variables.owners.filter(o, o.?controller.orValue(false)) + variables.owners.filter(o, true))
        .map(o, {"kind": string(o.kind), "group": string(o.apiVersion).contains("/") ? string(o.apiVersion).split("/")[0] : ""}) +
        [{"kind": "", "group": ""}])[0]
    - name: exempt
      expression: >-
        "kubernetes.io/config.mirror" in variables.annotations ||
        (request.namespace == {{ toJson .Release.Namespace }} && variables.labels[?"app.kubernetes.io/name"].orValue("") == "podhold")
    - name: mayAnnotate
      expression: >-
        {{ $mayAnnotate }} && {{ include "podhold.celMatch" (($config.annotations).match | default dict) }}
    - name: optedOut
      expression: >-
        variables.mayAnnotate && string(variables.annotations[?"podhold.io/skip"].orValue("")).matches(r"(^|[,\s])hold($|[,\s])")
    # These two are empty unless the pod has a valid annotation, which replaces the rule's setting.
    - name: delays
      expression: >-
        [string(variables.annotations[?"podhold.io/delay"].orValue("")).trim()]
        .filter(delay, variables.mayAnnotate && delay.matches({{ toJson $duration }}))
        .map(delay, delay.matches("[1-9]"))
    - name: waits
      expression: >-
        (variables.mayAnnotate && "podhold.io/wait-for" in variables.annotations ?
        [string(variables.annotations["podhold.io/wait-for"]).findAll(r"[^,\s]+")] : [])
        .filter(names, names.all(name,
        name in {{ $config.consumers | default dict | keys | concat (list "log-shippers") | sortAlpha | toJson }}))
        .map(names, size(names) > 0)
    - name: optedIn
      expression: >-
        size(variables.delays) > 0 || size(variables.waits) > 0 || variables.mayAnnotate &&
        string(variables.annotations[?"podhold.io/ack-timeout"].orValue("")).trim().matches({{ toJson $duration }})
    {{- /* With no time and nobody to wait for, there is nothing to hold. */}}
    {{- $holds := `(variables.delays + [%t])[0] || (variables.waits + [%t])[0]` }}
    {{- $verdicts := list }}
    {{- range $index, $rule := $config.hold }}
    {{- $match := $rule.match | default dict }}
    {{- $skip := include "podhold.isOn" $rule.skip }}
    {{- $delays := or (kindIs "invalid" $rule.delay) (regexMatch "[1-9]" (toString $rule.delay)) }}
    {{- $verdict := ternary "false" (printf $holds $delays (not (empty $rule.waitFor))) (not (empty $skip)) }}
    {{- $verdicts = append $verdicts (printf `variables.rule%d ? ((%s) ? "hold" : "skip") : ""` $index $verdict) }}
    - name: rule{{ $index }}
      expression: >-
        {{ include "podhold.celMatch" $match }}
        {{- if not (or $skip $match.ownerKinds) }} && (variables.owner.kind != "StatefulSet" || variables.optedIn){{ end }}
    {{- end }}
    # The first rule that matches decides. With none, the pod's annotations do.
    - name: verdict
      expression: >-
        [{{ range $verdicts }}{{ . }}, {{ end }}variables.optedIn && ({{ printf $holds true false }}) ? "hold" : "skip"].filter(verdict, verdict != "")[0]
    - name: selected
      expression: >-
        request.resource.resource != "pods" || (variables.verdict == "hold" && !variables.exempt && !variables.optedOut)
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.selected || "podhold.io/hold" in variables.metadata.?finalizers.orValue([]) ? [] :
          has(variables.metadata.finalizers) && size(variables.metadata.finalizers) > 0 ?
          [JSONPatch{op: "add", path: "/metadata/finalizers/-", value: "podhold.io/hold"}] :
          [JSONPatch{op: "add", path: "/metadata/finalizers", value: ["podhold.io/hold"]}]
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "podhold.clusterMetadata" $id | nindent 2 }}
spec:
  policyName: {{ include "podhold.name" . }}-hold
{{- end }}
