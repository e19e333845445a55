{{- /* Runs before anything is changed, so that a configuration that podhold refuses never reaches an agent. */}}
{{- if dig "configCheck" "enabled" true .Values.AsMap }}
{{- $id := list . "config-check" }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "podhold.metadata" $id | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed,hook-succeeded
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  # A failed one stays for a while, for a Helm that does not show its log.
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{- include "podhold.labels" $id | nindent 8 }}
      annotations:
        config: |
          {{- toYaml .Values.config | nindent 10 }}
        {{- /* A mesh's sidecar would keep the Job from ending. */}}
        sidecar.istio.io/inject: "false"
        linkerd.io/inject: disabled
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "podhold.hookPodSpec" . | nindent 6 }}
      containers:
        - {{ include "podhold.container" (list . .Values.sweeper 65532 65532) | indent 10 | trim }}
          args: [check-config, /config/config.yaml]
          resources: {{- toYaml .Values.sweeper.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - name: config
          downwardAPI:
            items: [{path: config.yaml, fieldRef: {fieldPath: "metadata.annotations['config']"}}]
{{- end }}
