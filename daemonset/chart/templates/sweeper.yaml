{{- $id := list . "sweeper" }}
{{- $sweeper := .Values.sweeper }}
{{- $replicas := int ($sweeper.replicas | default 1) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels: {{- include "podhold.selector" $id | nindent 6 }}
  template:
    metadata:
      labels: {{- include "podhold.labels" (append $id $sweeper.podLabels) | nindent 8 }}
      {{- with $sweeper.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "podhold.name" . }}-sweeper
      terminationGracePeriodSeconds: 5
      {{- include "podhold.podSpec" (list . $sweeper) | nindent 6 }}
      {{- if gt $replicas 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "podhold.selector" $id | nindent 14 }}
      {{- end }}
      containers:
        - {{ include "podhold.container" (list . .Values.sweeper 65532 65532) | indent 10 | trim }}
          args:
            - sweeper
            - --slack={{ $sweeper.slack }}
            - --central-listen=[$(POD_IP)]:9740
            - --metrics-listen=[$(POD_IP)]:9741
          env:
            {{- include "podhold.daemonEnv" . | nindent 12 }}
          ports:
            - {name: hook, containerPort: 9740}
            - {name: metrics, containerPort: 9741}
          {{- include "podhold.probes" . | nindent 10 }}
          resources: {{- toYaml $sweeper.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/podhold/config, readOnly: true}
            {{- if .Values.tokens.existingSecret }}
            - {name: tokens, mountPath: /etc/podhold/tokens, readOnly: true}
            {{- end }}
            {{- with $sweeper.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        {{- with $sweeper.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
        - {name: config, configMap: {name: {{ include "podhold.name" . }}-config}}
        {{- with .Values.tokens.existingSecret }}
        - {name: tokens, secret: {secretName: {{ quote . }}, optional: true}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "podhold.name" . }}
  {{- omit (include "podhold.metadata" $id | fromYaml) "name" | toYaml | nindent 2 }}
spec:
  selector: {{- include "podhold.selector" $id | nindent 4 }}
  ports:
    - {name: hook, port: 9740, targetPort: hook}
{{- /* With one replica, a budget would either block every drain or protect nothing. */}}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "podhold.selector" $id | nindent 6 }}
{{- end }}
