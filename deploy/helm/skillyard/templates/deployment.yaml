apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "skillyard.name" . }}
  labels: {{- include "skillyard.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "skillyard.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "skillyard.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "skillyard.pod" . | nindent 6 }}
      serviceAccountName: {{ include "skillyard.name" . }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 20 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "skillyard.selector" . | nindent 14 }}
      containers:
        - name: skillyard
          {{- include "skillyard.container" . | nindent 10 }}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: SKILLYARD_REPLICA_URL, value: "http://$(POD_IP):8420"}
          ports:
            - {name: http, containerPort: 8420}
          lifecycle:
            # Requests keep coming until every node has heard that this pod is leaving.
            preStop: {sleep: {seconds: 5}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "skillyard.name" . }}
  labels: {{- include "skillyard.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "skillyard.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "skillyard.name" . }}
  labels: {{- include "skillyard.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "skillyard.selector" . | nindent 6 }}
