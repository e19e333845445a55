# Made by daemonset/render from the chart's default values. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: podhold
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Source: podhold/templates/priority-quota.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  namespace: "podhold"
  name: podhold-critical-pods
  labels:
    app.kubernetes.io/component: critical-pods
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical","system-cluster-critical"]}
---
# Source: podhold/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "podhold"
  name: podhold-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
---
# Source: podhold/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "podhold"
  name: podhold-sweeper
  labels:
    app.kubernetes.io/component: sweeper
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
---
# Source: podhold/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: "podhold"
  name: podhold-config
  labels:
    app.kubernetes.io/component: config
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
data:
  config.yaml: |
    hold:
    - match:
        ownerKinds:
        - Job
        - Workflow
        - TaskRun
        - EphemeralRunner.actions.github.com
      name: batch
      waitFor:
      - log-shippers
    - match:
        labelSelector: kubernetes_executor=True
      name: airflow
      waitFor:
      - log-shippers
    - match:
        labelSelector: spark-role=executor,!sparkoperator.k8s.io/connect-name
      name: spark
      waitFor:
      - log-shippers
    - delay: 0s
      name: others
    pending:
    - timeout: 5m
---
# Source: podhold/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podhold-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [podhold-agent], verbs: [get]}
---
# Source: podhold/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podhold-sweeper
  labels:
    app.kubernetes.io/component: sweeper
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
# Source: podhold/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podhold-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podhold-agent}
subjects:
  - {kind: ServiceAccount, name: podhold-agent, namespace: "podhold"}
---
# Source: podhold/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podhold-sweeper
  labels:
    app.kubernetes.io/component: sweeper
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podhold-sweeper}
subjects:
  - {kind: ServiceAccount, name: podhold-sweeper, namespace: "podhold"}
---
# Source: podhold/templates/sweeper.yaml
apiVersion: v1
kind: Service
metadata:
  name: podhold
  labels:
    app.kubernetes.io/component: sweeper
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
  namespace: podhold
spec:
  selector:
    app.kubernetes.io/name: podhold
    app.kubernetes.io/instance: "podhold"
    app.kubernetes.io/component: sweeper
  ports:
    - {name: hook, port: 9740, targetPort: hook}
---
# Source: podhold/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: "podhold"
  name: podhold-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podhold
      app.kubernetes.io/instance: "podhold"
      app.kubernetes.io/component: agent
  minReadySeconds: 10
  updateStrategy:
    rollingUpdate: {maxUnavailable: "10%"}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: podhold
        app.kubernetes.io/name: podhold
      annotations:
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
        karpenter.sh/do-not-disrupt: 1m
    spec:
      serviceAccountName: podhold-agent
      hostNetwork: true
      terminationGracePeriodSeconds: 5
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      containers:
        - name: podhold
          image: "podhold:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 0
            runAsNonRoot: false
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          args:
            - agent
            - --listen=[$(POD_IP)]:9740
            - --metrics-listen=[$(POD_IP)]:9741
            - --daemon-set=podhold-agent
            - "--log-root=/var/log"
            - --log-socket=/dev/shm/logs.sock
          env:
            - {name: PODHOLD_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: PODHOLD_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: PODHOLD_CONFIG, value: /etc/podhold/config/config.yaml}
            - {name: PODHOLD_DRY_RUN, value: "false"}
            - {name: PODHOLD_LOG_FORMAT, value: text}
            - {name: PODHOLD_LOG_LEVEL, value: info}
          ports:
            - {name: hook, containerPort: 9740}
            - {name: metrics, containerPort: 9741}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 16Mi
          volumeMounts:
            - {name: config, mountPath: /etc/podhold/config, readOnly: true}
            - {name: logs, mountPath: "/var/log"}
      volumes:
        - {name: logs, hostPath: {path: "/var/log"}}
        - {name: config, configMap: {name: podhold-config}}
---
# Source: podhold/templates/sweeper.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: "podhold"
  name: podhold-sweeper
  labels:
    app.kubernetes.io/component: sweeper
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: podhold
      app.kubernetes.io/instance: "podhold"
      app.kubernetes.io/component: sweeper
  template:
    metadata:
      labels:
        app.kubernetes.io/component: sweeper
        app.kubernetes.io/instance: podhold
        app.kubernetes.io/name: podhold
    spec:
      serviceAccountName: podhold-sweeper
      terminationGracePeriodSeconds: 5
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      - effect: NoExecute
        key: node.kubernetes.io/not-ready
        operator: Exists
        tolerationSeconds: 30
      - effect: NoExecute
        key: node.kubernetes.io/unreachable
        operator: Exists
        tolerationSeconds: 30
      containers:
        - name: podhold
          image: "podhold:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile:
              type: RuntimeDefault
          args:
            - sweeper
            - --slack=30s
            - --central-listen=[$(POD_IP)]:9740
            - --metrics-listen=[$(POD_IP)]:9741
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: PODHOLD_CONFIG, value: /etc/podhold/config/config.yaml}
            - {name: PODHOLD_DRY_RUN, value: "false"}
            - {name: PODHOLD_LOG_FORMAT, value: text}
            - {name: PODHOLD_LOG_LEVEL, value: info}
          ports:
            - {name: hook, containerPort: 9740}
            - {name: metrics, containerPort: 9741}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 24Mi
          volumeMounts:
            - {name: config, mountPath: /etc/podhold/config, readOnly: true}
      volumes:
        - {name: config, configMap: {name: podhold-config}}
---
# Source: podhold/templates/admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podhold-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [pods, pods/status]}
  matchConditions:
    # The sweeper ends holds through pods/status. That is left out, so that no mistake in this policy can strand a pod.
    - name: is-podhold
      expression: >-
        request.userInfo.username == "system:serviceaccount:podhold:podhold-agent" ||
        (request.userInfo.username == "system:serviceaccount:podhold:podhold-sweeper" && request.?subResource.orValue("") == "")
  variables:
    - {name: old, expression: dyn(oldObject)}
    - {name: new, expression: 'request.operation == "DELETE" ? dyn(oldObject) : dyn(object)'}
    - {name: mayFail, expression: 'false && variables.old.status.phase == "Pending"'}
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
    - name: isArgos
      expression: >-
        variables.lingers && (size(variables.oldOwners) == 0 ? "workflows.argoproj.io/completed" in variables.oldLabels :
        variables.oldOwners.exists(o, o.kind == "Workflow" && o.apiVersion.startsWith("argoproj.io/")))
    - name: isTektons
      expression: >-
        variables.lingers && (size(variables.oldOwners) == 0 ? "tekton.dev/taskRun" in variables.oldLabels :
        variables.oldOwners.exists(o, o.kind == "TaskRun" && o.apiVersion.startsWith("tekton.dev/")))
    - {name: isAirflows, expression: 'variables.lingers && "kubernetes_pod_operator" in variables.oldLabels'}
    - {name: isAirflowWorker, expression: 'variables.lingers && "kubernetes_executor" in variables.oldLabels'}
    - {name: isSparks, expression: 'variables.lingers && "spark-exec-id" in variables.oldLabels'}
  validations:
    - message: a podhold agent may write only to the pods of its own node
      reason: Forbidden
      expression: >-
        request.userInfo.username == "system:serviceaccount:podhold:podhold-sweeper" ||
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]) ==
        [variables.old.spec.?nodeName.orValue("")]
    - message: a podhold agent may change no finalizer but its own
      reason: Forbidden
      expression: >-
        variables.new.metadata.?finalizers.orValue([]).filter(f, f != "podhold.io/hold") ==
        variables.old.metadata.?finalizers.orValue([]).filter(f, f != "podhold.io/hold")
    - message: a podhold agent may change no annotations but its own
      reason: Forbidden
      expression: >-
        [variables.new.metadata.?annotations.orValue({})].all(a, [variables.old.metadata.?annotations.orValue({})].all(b,
        a.all(k, (k.startsWith("podhold.io/state.") && !(k in a)) || (variables.isArgos && k == "workflows.argoproj.io/node-id" && k in a && a[k] == "deleted") || (variables.isOwn && k == "karpenter.sh/do-not-disrupt" && (!(k in a) || a[k].matches("^[0-9]+s$")) && !(k in b && b[k] == "true")) || (k in b && a[k] == b[k])) && b.all(k, (k.startsWith("podhold.io/state.") && !(k in a)) || (variables.isArgos && k == "workflows.argoproj.io/node-id" && k in a && a[k] == "deleted") || (variables.isOwn && k == "karpenter.sh/do-not-disrupt" && (!(k in a) || a[k].matches("^[0-9]+s$")) && !(k in b && b[k] == "true")) || k in a)))
    - message: a podhold agent may change no labels but its own
      reason: Forbidden
      expression: >-
        [variables.new.metadata.?labels.orValue({})].all(a, [variables.old.metadata.?labels.orValue({})].all(b,
        a.all(k, k == "podhold.io/stuck" || (variables.isArgos && k == "workflows.argoproj.io/completed" && k in a && a[k] in ["true", "false"]) || (variables.isTektons && k == "app.kubernetes.io/managed-by" && !(k in a)) || (variables.isAirflows && k == "already_checked" && k in a && a[k] == "True") || (variables.isAirflowWorker && (k in a ? k == "airflow_executor_done" && a[k] == "True" : k == "airflow-worker")) || (variables.isSparks && k == "spark-exec-inactive" && k in a && a[k] == "true") || (k in b && a[k] == b[k])) && b.all(k, k == "podhold.io/stuck" || (variables.isArgos && k == "workflows.argoproj.io/completed" && k in a && a[k] in ["true", "false"]) || (variables.isTektons && k == "app.kubernetes.io/managed-by" && !(k in a)) || (variables.isAirflows && k == "already_checked" && k in a && a[k] == "True") || (variables.isAirflowWorker && (k in a ? k == "airflow_executor_done" && a[k] == "True" : k == "airflow-worker")) || (variables.isSparks && k == "spark-exec-inactive" && k in a && a[k] == "true") || k in a)))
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
        [variables.new.metadata].all(a, [variables.old.metadata].all(b,
        a.all(k, k in ["finalizers", "labels", "annotations", "ownerReferences", "managedFields", "generation"] || (k in b && a[k] == b[k])) && b.all(k, k in ["finalizers", "labels", "annotations", "ownerReferences", "managedFields", "generation"] || k in a)))
    - message: a podhold agent may change a pod's owners only to let their deletion pass a deleted pod
      reason: Forbidden
      expression: >-
        variables.newOwners == variables.oldOwners || (variables.lingers &&
        variables.newOwners.map(o, [o.apiVersion, o.kind, o.name, o.uid, dyn(o.?controller.orValue(false))]) ==
        variables.oldOwners.map(o, [o.apiVersion, o.kind, o.name, o.uid, dyn(o.?controller.orValue(false))]) &&
        variables.newOwners.all(o, !o.?blockOwnerDeletion.orValue(false) || o in variables.oldOwners))
    - message: a podhold agent may change no condition but its own
      reason: Forbidden
      expression: >-
        [variables.new, variables.old].map(pod, pod.status.?conditions.orValue([]).filter(c,
        !(c.type in ["podhold.io/Hold","podhold.io/Stopped","podhold.io/Released","podhold.io/LogsLost","podhold.io/Stuck","podhold.io/Refused"] || c.type.startsWith("podhold.io/Acked."))))
        .all(list, [variables.new, variables.old].all(pod, list.all(c, c in pod.status.?conditions.orValue([]))))
    - message: a podhold agent may change nothing else in the status
      reason: Forbidden
      expression: >-
        [variables.new.status].all(a, [variables.old.status].all(b,
        a.all(k, k == "conditions" || (k in ["phase", "reason", "message"] && variables.mayFail && a.phase == "Failed") || (k in b && a[k] == b[k])) && b.all(k, k == "conditions" || (k in ["phase", "reason", "message"] && variables.mayFail && a.phase == "Failed") || k in a)))
    - message: a podhold agent may change the spec only to fail a Pending pod
      reason: Forbidden
      expression: >-
        [variables.new.spec].all(a, [variables.old.spec].all(b,
        a.all(k, (k == "activeDeadlineSeconds" && variables.mayFail) || (k in b && a[k] == b[k])) && b.all(k, (k == "activeDeadlineSeconds" && variables.mayFail) || k in a)))
    - message: a podhold agent may delete only pods in a phase that its configuration covers
      reason: Forbidden
      expression: request.operation != "DELETE"
---
# Source: podhold/templates/admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podhold-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: podhold
    app.kubernetes.io/name: podhold
spec:
  policyName: podhold-agent
  validationActions: [Deny]
