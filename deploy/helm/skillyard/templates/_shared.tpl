{{- define "skillyard.name" -}}
{{- ternary .Release.Name (printf "%s-skillyard" .Release.Name) (contains "skillyard" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "skillyard.workspaces" -}}
{{- $namespace := .Values.workspaces.namespace | default (printf "%s-workspaces" (include "skillyard.name" .)) -}}
{{- if eq $namespace .Release.Namespace -}}
{{- fail "workspaces.namespace must differ from the release's: the service may exec into every pod there" -}}
{{- end -}}
{{- $namespace -}}
{{- end }}

{{- define "skillyard.selector" -}}
app.kubernetes.io/name: skillyard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: service
{{- end }}

{{- define "skillyard.labels" -}}
app.kubernetes.io/name: skillyard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What the service's pods and the migration's have in common. */}}
{{- define "skillyard.pod" -}}
# A service named skillyard would otherwise set SKILLYARD_PORT to a URL.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: data, emptyDir: {sizeLimit: {{ .Values.scratchSize | quote }}}}
  - {name: tmp, emptyDir: {}}
{{- end }}

{{/* Ends with `env`, so that a template can add to the list. */}}
{{- define "skillyard.container" -}}
{{- $_ := required "workspaces.images.default is required: build deploy/workspace and push it" .Values.workspaces.images.default -}}
{{- /* Even a single replica has company during an upgrade. */ -}}
{{- $fixed := dict
  "blob_url" (required "blobUrl is required, as s3://bucket/prefix" .Values.blobUrl)
  "data_dir" "/data/skillyard"
  "drain_seconds" .Values.drainSeconds
  "images" .Values.workspaces.images
  "kubernetes_namespace" (include "skillyard.workspaces" .)
  "kubernetes_runtime_class" .Values.workspaces.runtimeClassName
  "kubernetes_scheduling" .Values.workspaces.scheduling
  "port" 8420
  "replicas" (max 2 .Values.replicas)
  "runtime" "kubernetes"
-}}
{{- $variables := deepCopy .Values.env -}}
{{- range $name, $value := .Values.settings }}
{{- if hasKey $fixed $name }}{{ fail (printf "settings.%s is set by the chart; see values.yaml" $name) }}{{ end -}}
{{- $_ := set $variables (printf "SKILLYARD_%s" (upper $name)) $value -}}
{{- end -}}
{{- range $name, $value := $fixed }}{{ $_ := set $variables (printf "SKILLYARD_%s" (upper $name)) $value }}{{ end -}}
image: {{ required "image is required: build deploy/service and push it" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: data, mountPath: /data}
  - {name: tmp, mountPath: /tmp}
envFrom:
  - secretRef: {name: {{ required "existingSecret is required: see values.yaml" .Values.existingSecret | quote }}}
env:
{{- range $name, $value := $variables }}
  - name: {{ $name | quote }}
    value: {{ ternary $value (toJson $value) (kindIs "string" $value) | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
