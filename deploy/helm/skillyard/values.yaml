# The service's image, built from deploy/service. Required.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret in the release's namespace, whose keys become variables. Required. It holds SKILLYARD_API_KEY,
# SKILLYARD_SECRET_KEY and SKILLYARD_DATABASE_URL, and any keys for S3 and the model.
existingSecret: ""

# s3://bucket/prefix. Required.
blobUrl: ""

# Any other settings, by their names in skillyard.toml, such as {model: my-model, idle_seconds: 600}.
# Behind an ingress, set public_url to its address: links and feeds start with it.
# kubernetes_pod_annotations and kubernetes_pod_labels, for containers' pods, go here too.
settings: {}
# Variables that are not settings, such as {AWS_ENDPOINT_URL: "http://minio.storage:9000"}.
env: {}

replicas: 2
# How long a replica may finish its work once it is told to stop.
drainSeconds: 25
resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}
# The data folder, which holds only caches and uploads on their way to S3.
scratchSize: 20Gi
nodeSelector: {}
tolerations: []
podAnnotations: {}

serviceAccount:
  # For a cloud's workload identity. The migration job's account gets them too.
  annotations: {}

service:
  type: ClusterIP
  port: 8420

workspaces:
  # Images by name, built from deploy/workspace. `default` is required.
  images:
    default: ""
  # Where containers' pods run, apart from the service and its secrets. Default: <release>-workspaces.
  namespace: ""
  createNamespace: true
  runtimeClassName: ""
  # More fields for the pods' spec: affinity, imagePullSecrets, nodeSelector, priorityClassName, schedulerName,
  # tolerations.
  scheduling: {}
  # Refuses any pod in that namespace that asks for more than a container needs. Installing it takes cluster rights.
  admissionPolicy: true
