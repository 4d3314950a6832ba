# Hooks run before the release's other objects exist, so the job has an account of its own. It has no rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "skillyard.name" . }}-migration
  labels: {{- include "skillyard.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    {{- with .Values.serviceAccount.annotations }}{{ toYaml . | nindent 4 }}{{ end }}
automountServiceAccountToken: false
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "skillyard.name" . }}-migration
  labels: {{- include "skillyard.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "skillyard.labels" . | nindent 8 }}
    spec:
      {{- include "skillyard.pod" . | nindent 6 }}
      serviceAccountName: {{ include "skillyard.name" . }}-migration
      restartPolicy: Never
      containers:
        - name: migration
          args: [storage, init]
          {{- include "skillyard.container" . | nindent 10 }}
