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
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "podhold.name" .) }}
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
    # The sweeper ends holds through pods/status. That is left out, so that no mistake in this policy can strand a pod.
    - name: is-podhold
      expression: >-
        request.userInfo.username == "{{ $account }}-agent" ||
        (request.userInfo.username == "{{ $account }}-sweeper" && request.?subResource.orValue("") == "")
  variables:
    - {name: old, expression: dyn(oldObject)}
    - {name: new, expression: 'request.operation == "DELETE" ? dyn(oldObject) : dyn(object)'}
    - {name: mayFail, expression: '{{ hasKey $needs "fail" }} && variables.old.status.phase == "Pending"'}
    # It would have gone but for podhold, so it may be detached from its owner.
    - name: lingers
      expression: >-
        variables.old.metadata.?deletionGracePeriodSeconds.orValue(1) == 0 &&
        variables.old.metadata.?finalizers.orValue([]) == ["podhold.io/hold"]
    - name: isOwn
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/pod-uid"].orValue([]) == [variables.old.metadata.uid]
    - {name: oldLabels, expression: "variables.old.metadata.?labels.orValue({})"}
    - {name: oldOwners, expression: "variables.old.metadata.?ownerReferences.orValue([])"}
    - {name: newOwners, expression: "variables.new.metadata.?ownerReferences.orValue([])"}
    {{- range $variable, $owner := dict "isArgos" (list "argoproj.io" "Workflow" "workflows.argoproj.io/completed") "isTektons" (list "tekton.dev" "TaskRun" "tekton.dev/taskRun") }}
    - name: {{ $variable }}
      expression: >-
        variables.lingers && (size(variables.oldOwners) == 0 ? "{{ last $owner }}" in variables.oldLabels :
        variables.oldOwners.exists(o, o.kind == "{{ index $owner 1 }}" && o.apiVersion.startsWith("{{ first $owner }}/")))
    {{- end }}
    - {name: isAirflows, expression: 'variables.lingers && "kubernetes_pod_operator" in variables.oldLabels'}
    - {name: isAirflowWorker, expression: 'variables.lingers && "kubernetes_executor" in variables.oldLabels'}
    - {name: isSparks, expression: 'variables.lingers && "spark-exec-id" in variables.oldLabels'}
  validations:
    - message: a podhold agent may write only to the pods of its own node
      reason: Forbidden
      expression: >-
        request.userInfo.username == "{{ $account }}-sweeper" ||
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]) ==
        [variables.old.spec.?nodeName.orValue("")]
    - message: a podhold agent may change no finalizer but its own
      reason: Forbidden
      expression: >-
        variables.new.metadata.?finalizers.orValue([]).filter(f, f != "podhold.io/hold") ==
        variables.old.metadata.?finalizers.orValue([]).filter(f, f != "podhold.io/hold")
    {{- $labels := list `k == "podhold.io/stuck"`
      `(variables.isArgos && k == "workflows.argoproj.io/completed" && k in a && a[k] in ["true", "false"])`
      `(variables.isTektons && k == "app.kubernetes.io/managed-by" && !(k in a))`
      `(variables.isAirflows && k == "already_checked" && k in a && a[k] == "True")`
      `(variables.isAirflowWorker && (k in a ? k == "airflow_executor_done" && a[k] == "True" : k == "airflow-worker"))`
      `(variables.isSparks && k == "spark-exec-inactive" && k in a && a[k] == "true")` }}
    {{- /* Format 1 of the state is in annotations, which the agent removes when it migrates a pod. */}}
    {{- $annotations := list `(k.startsWith("podhold.io/state.") && !(k in a))`
      `(variables.isArgos && k == "workflows.argoproj.io/node-id" && k in a && a[k] == "deleted")` }}
    {{- /* Only a duration, since "true" would keep the node for ever. */}}
    {{- if include "podhold.keepsNode" . }}
    {{- $annotations = append $annotations `(variables.isOwn && k == "karpenter.sh/do-not-disrupt" && (!(k in a) || a[k].matches("^[0-9]+s$")) && !(k in b && b[k] == "true"))` }}
    {{- end }}
    {{- range $field, $own := dict "labels" (join " || " $labels) "annotations" (join " || " $annotations) }}
    - message: a podhold agent may change no {{ $field }} but its own
      reason: Forbidden
      expression: >-
        {{- include "podhold.sameExcept" (list (printf "variables.new.metadata.?%s.orValue({})" $field) (printf "variables.old.metadata.?%s.orValue({})" $field) $own) | nindent 8 }}
    {{- end }}
    {{- /* It may still take off a finalizer or a mark of podhold's that someone else has put there. */}}
    - message: a podhold agent may use its own pod only to keep its node
      reason: Forbidden
      expression: >-
        !variables.isOwn || (request.operation != "DELETE" &&
        variables.new.spec == variables.old.spec && variables.new.status.phase == variables.old.status.phase &&
        variables.new.metadata.?finalizers.orValue([]).all(f, f in variables.old.metadata.?finalizers.orValue([])) &&
        variables.new.metadata.?labels.orValue({}).all(k, k in variables.oldLabels && variables.new.metadata.labels[k] == variables.oldLabels[k]) &&
        variables.new.status.?conditions.orValue([]).all(c, c in variables.old.status.?conditions.orValue([])))
    - message: a podhold agent may change no other metadata
      reason: Forbidden
      expression: >-
        {{- include "podhold.sameExcept" (list "variables.new.metadata" "variables.old.metadata" `k in ["finalizers", "labels", "annotations", "ownerReferences", "managedFields", "generation"]`) | nindent 8 }}
    - message: a podhold agent may change a pod's owners only to let their deletion pass a deleted pod
      reason: Forbidden
      expression: >-
        variables.newOwners == variables.oldOwners || (variables.lingers &&
        variables.newOwners.map(o, [o.apiVersion, o.kind, o.name, o.uid, dyn(o.?controller.orValue(false))]) ==
        variables.oldOwners.map(o, [o.apiVersion, o.kind, o.name, o.uid, dyn(o.?controller.orValue(false))]) &&
        variables.newOwners.all(o, !o.?blockOwnerDeletion.orValue(false) || o in variables.oldOwners))
    {{- $conditions := list }}
    {{- range list "Hold" "Stopped" "Released" "LogsLost" "Stuck" "Refused" }}
    {{- $conditions = append $conditions (print "podhold.io/" .) }}
    {{- end }}
    - message: a podhold agent may change no condition but its own
      reason: Forbidden
      expression: >-
        [variables.new, variables.old].map(pod, pod.status.?conditions.orValue([]).filter(c,
        !(c.type in {{ toJson $conditions }} || c.type.startsWith("podhold.io/Acked."))))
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
