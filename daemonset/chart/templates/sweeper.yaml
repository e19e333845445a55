{{- $id := list . "sweeper" }}
{{- $sweeper := .Values.sweeper }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "podhold.selector" $id | nindent 6 }}
  template:
    metadata:
      labels: {{- include "podhold.selector" $id | nindent 8 }}
      {{- with $sweeper.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "podhold.name" . }}-sweeper
      terminationGracePeriodSeconds: 5
      {{- include "podhold.podSpec" (list . $sweeper) | nindent 6 }}
      containers:
        - {{ include "podhold.container" (list . 65532 65532) | indent 10 | trim }}
          args:
            - sweeper
            - --slack={{ $sweeper.slack }}
            - --metrics-listen=[$(POD_IP)]:9741
          env:
            {{- include "podhold.daemonEnv" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 9741}
          {{- include "podhold.probes" . | nindent 10 }}
          resources: {{- toYaml $sweeper.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/podhold/config, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ include "podhold.name" . }}-config}}
