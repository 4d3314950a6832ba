{{- $namespace := include "skillyard.workspaces" . }}
{{- if .Values.workspaces.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "skillyard.labels" . | nindent 4 }}
    # The baseline standard forbids NET_ADMIN, with which a pod cuts its own network. The policy below stands in.
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
---
# A second wall, where the cluster enforces it. The service reaches these pods through the API server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "skillyard.name" . }}-no-traffic
  namespace: {{ $namespace }}
  labels: {{- include "skillyard.labels" . | nindent 4 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
{{- if .Values.workspaces.admissionPolicy }}
---
# The right to create pods would otherwise be the right to be root on a node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $namespace }}
  labels: {{- include "skillyard.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  validations:
    - message: a container's pod shares no namespace with its node
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false)
        && !object.spec.?hostIPC.orValue(false)
    - message: a container's pod mounts no token, secret or folder of its node
      expression: object.spec.?volumes.orValue([]).all(v, has(v.emptyDir) || has(v.downwardAPI))
    - message: a container's pod has no privilege but SETUID, SETGID, CHOWN and NET_ADMIN, and opens no port
      expression: >-
        variables.containers.all(c, !has(c.ports) && has(c.securityContext)
        && !c.securityContext.?privileged.orValue(false)
        && !c.securityContext.?allowPrivilegeEscalation.orValue(true)
        && c.securityContext.?procMount.orValue('Default') == 'Default'
        && c.securityContext.?seccompProfile.?type.orValue('') == 'RuntimeDefault'
        && 'ALL' in c.securityContext.?capabilities.?drop.orValue([])
        && c.securityContext.?capabilities.?add.orValue([]).all(a, a in ['SETUID', 'SETGID', 'CHOWN', 'NET_ADMIN']))
    {{- with .Values.workspaces.runtimeClassName }}
    - message: a container's pod runs under the runtime class {{ . }}
      expression: object.spec.?runtimeClassName.orValue('') == {{ toJson . }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $namespace }}
  labels: {{- include "skillyard.labels" . | nindent 4 }}
spec:
  policyName: {{ $namespace }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ $namespace }}}
{{- end }}
