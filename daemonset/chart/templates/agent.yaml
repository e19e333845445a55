{{- $id := list . "agent" }}
{{- $agent := .Values.agent }}
{{- $checkpointFolders := include "podhold.checkpointFolders" . | fromYaml | keys | sortAlpha }}
{{- /* Logs belong to root, and only its owner may link a file or ask who has it open. */}}
{{- $user := ternary 65532 0 (empty $agent.logRoot) }}
{{- /* The Cluster Autoscaler would evict the agent along with the pods that it must release. */}}
{{- $annotations := dict "cluster-autoscaler.kubernetes.io/enable-ds-eviction" "false" }}
{{- /* On a new node, a short Job can end before the agent has started. */}}
{{- if include "podhold.keepsNode" . }}
{{- $_ := set $annotations "karpenter.sh/do-not-disrupt" "1m" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "podhold.selector" $id | nindent 6 }}
  minReadySeconds: {{ dig "minReadySeconds" 10 $agent }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ toJson $agent.maxUnavailable }}}
  template:
    metadata:
      labels: {{- include "podhold.labels" (append $id $agent.podLabels) | nindent 8 }}
      annotations:
        {{- merge dict ($agent.podAnnotations | default dict) $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "podhold.name" . }}-agent
      hostNetwork: {{ $agent.hostNetwork }}
      terminationGracePeriodSeconds: 5
      {{- include "podhold.podSpec" (list . (set (deepCopy $agent) "affinity" (include "podhold.agentAffinity" $agent | fromYaml))) | nindent 6 }}
      containers:
        - {{ include "podhold.container" (list . $agent $user $user) | indent 10 | trim }}
          args:
            - agent
            - --listen=[$(POD_IP)]:{{ $agent.hookPort }}
            - --metrics-listen=[$(POD_IP)]:{{ $agent.metricsPort }}
            - --daemon-set={{ include "podhold.name" . }}-agent
            {{- with $agent.logRoot }}
            - {{ printf "--log-root=%s" . | quote }}
            {{- /* Only this pod sees that folder. */}}
            - --log-socket=/dev/shm/logs.sock
            {{- end }}
            {{- if $checkpointFolders }}
            - --host-root=/host
            {{- end }}
          env:
            - {name: PODHOLD_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if include "podhold.keepsNode" . }}
            - {name: PODHOLD_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            {{- end }}
            {{- include "podhold.daemonEnv" . | nindent 12 }}
          ports:
            - {name: hook, containerPort: {{ $agent.hookPort }}}
            - {name: metrics, containerPort: {{ $agent.metricsPort }}}
          {{- include "podhold.probes" . | nindent 10 }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/podhold/config, readOnly: true}
            {{- if .Values.tokens.existingSecret }}
            - {name: tokens, mountPath: /etc/podhold/tokens, readOnly: true}
            {{- end }}
            {{- with $agent.logRoot }}
            - {name: logs, mountPath: {{ quote . }}}
            {{- end }}
            {{- range $index, $folder := $checkpointFolders }}
            - {name: checkpoint-{{ $index }}, mountPath: {{ printf "/host%s" $folder | quote }}, readOnly: true}
            {{- end }}
            {{- with $agent.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        {{- with $agent.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- /* On a new node the shipper may not have made its folder yet, and the agent must start all the same. */}}
        {{- range $index, $folder := $checkpointFolders }}
        - {name: checkpoint-{{ $index }}, hostPath: {path: {{ quote $folder }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- /* A hard link needs both its ends in one mount. The agent must start even where the folder is missing. */}}
        {{- with $agent.logRoot }}
        - {name: logs, hostPath: {path: {{ quote . }}}}
        {{- end }}
        - {name: config, configMap: {name: {{ include "podhold.name" . }}-config}}
        {{- with .Values.tokens.existingSecret }}
        - {name: tokens, secret: {secretName: {{ quote . }}, optional: true}}
        {{- end }}
{{- if not $agent.hostNetwork }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
spec:
  internalTrafficPolicy: Local
  selector: {{- include "podhold.selector" $id | nindent 4 }}
  ports:
    - {name: hook, port: {{ $agent.hookPort }}, targetPort: hook}
{{- end }}
