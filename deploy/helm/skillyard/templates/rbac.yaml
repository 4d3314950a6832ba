apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "skillyard.name" . }}
  labels: {{- include "skillyard.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "skillyard.name" . }}
  namespace: {{ include "skillyard.workspaces" . }}
  labels: {{- include "skillyard.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, list, watch]
  # An exec over a WebSocket is a GET; newer clusters ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "skillyard.name" . }}
  namespace: {{ include "skillyard.workspaces" . }}
  labels: {{- include "skillyard.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "skillyard.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "skillyard.name" . }}, namespace: {{ .Release.Namespace | quote }}}
