{{- /* Takes (list NEW OLD TEST): true if two maps differ only in keys k that pass TEST. */}}
{{- define "podhold.sameExcept" -}}
[{{ index . 0 }}].all(a, [{{ index . 1 }}].all(b,
a.all(k, {{ index . 2 }} || (k in b && a[k] == b[k])) && b.all(k, {{ index . 2 }} || k in a)))
{{- end }}
{{- if .Values.admissionPolicy.enabled }}
{{- $id := list . "agent" }}
{{- $name := printf "%s-agent" (include "podhold.name" .) }}
{{- $needs := include "podhold.needs" . | fromYaml }}
{{- $deletable := concat (ternary (list "Succeeded" "Failed") list (hasKey $needs "deleteFinished")) (ternary (list "Pending") list (hasKey $needs "deletePending")) }}
{{- /* The sweeper is left out, so that no mistake in this policy can strand a pod. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podhold.clusterMetadata" $id | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [pods, pods/status]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
    - {name: old, expression: dyn(oldObject)}
    - {name: new, expression: 'request.operation == "DELETE" ? dyn(oldObject) : dyn(object)'}
    - {name: mayFail, expression: '{{ hasKey $needs "fail" }} && variables.old.status.phase == "Pending"'}
  validations:
    - message: a podhold agent may write only to the pods of its own node
      reason: Forbidden
      expression: >-
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]) ==
        [variables.old.spec.?nodeName.orValue("")]
    - message: a podhold agent may change no finalizer but its own
      reason: Forbidden
      expression: >-
        variables.new.metadata.?finalizers.orValue([]).filter(f, f != "podhold.io/hold") ==
        variables.old.metadata.?finalizers.orValue([]).filter(f, f != "podhold.io/hold")
    {{- range $field, $own := dict "labels" `k == "podhold.io/stuck"` "annotations" `k.startsWith("podhold.io/state.")` }}
    - message: a podhold agent may change no {{ $field }} but its own
      reason: Forbidden
      expression: >-
        {{- include "podhold.sameExcept" (list (printf "variables.new.metadata.?%s.orValue({})" $field) (printf "variables.old.metadata.?%s.orValue({})" $field) $own) | nindent 8 }}
    {{- end }}
    - message: a podhold agent may change no other metadata
      reason: Forbidden
      expression: >-
        {{- include "podhold.sameExcept" (list "variables.new.metadata" "variables.old.metadata" `k in ["finalizers", "labels", "annotations", "managedFields", "generation"]`) | nindent 8 }}
    - message: a podhold agent may change no condition but its own
      reason: Forbidden
      expression: >-
        [variables.new, variables.old].map(pod, pod.status.?conditions.orValue([]).filter(c, c.type != "podhold.io/Stuck"))
        .all(list, [variables.new, variables.old].all(pod, list.all(c, c in pod.status.?conditions.orValue([]))))
    - message: a podhold agent may change nothing else in the status
      reason: Forbidden
      expression: >-
        {{- include "podhold.sameExcept" (list "variables.new.status" "variables.old.status" `k == "conditions" || (k in ["phase", "reason", "message"] && variables.mayFail && a.phase == "Failed")`) | nindent 8 }}
    - message: a podhold agent may change the spec only to fail a Pending pod
      reason: Forbidden
      expression: >-
        {{- include "podhold.sameExcept" (list "variables.new.spec" "variables.old.spec" `(k == "activeDeadlineSeconds" && variables.mayFail)`) | nindent 8 }}
    - message: a podhold agent may delete only pods in a phase that its configuration covers
      reason: Forbidden
      expression: request.operation != "DELETE"{{ range $deletable }} || variables.old.status.phase == "{{ . }}"{{ end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "podhold.clusterMetadata" $id | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
