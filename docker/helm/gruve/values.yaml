image:
  # No image is published. Build it from docker/Dockerfile, and push it where the cluster can pull.
  repository: gruve
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Unused while autoscaling is on.
replicas: 2

models:
  # Any source of a volume, such as {persistentVolumeClaim: {claimName: models}}. It is mounted
  # read-only at /models. Without one, the models are those that your image has there.
  volume: {}

state:
  # A Redis or Valkey, or a node of a cluster: redis[s]://[USER:@]HOST:PORT[/DB]. With sentinels:
  # redis[s]+sentinel://HOST:PORT,.../SERVICE.
  # Without it, a session ends with its pod.
  url: ""
  # A Secret that holds the store's password.
  passwordSecret: {name: "", key: password}
  # For rediss, a Secret whose ca.crt signed the store's certificate, unless a public authority did.
  tlsSecret: ""
  # Show the store tls.crt and tls.key of the same Secret.
  mutualTls: false
  # Store each native step before its reply, for clients that do not replay. Triton's always are.
  durableSteps: false

tls:
  # A Secret with tls.crt and tls.key. The certificate needs the names of both services.
  secret: ""
  # Require client certificates, signed by ca.crt of the same Secret.
  mutual: false

tokens:
  # Secrets that hold the files for --token-file and --admin-token-file.
  secret: {name: "", key: tokens}
  adminSecret: {name: "", key: token}

# The server runs a worker for each core of the CPU limit.
resources:
  requests: {cpu: "2", memory: 2Gi}
  limits: {cpu: "2", memory: 2Gi}

# Sessions take up to three times this, and six while all their steps wait for the store. That must
# fit in the memory limit beside the models.
maxStateMib: 256

# How long a pod goes on serving, unready, so that clients and proxies stop sending to it first.
drainDelaySeconds: 10

# How long loading the models may take.
startupSeconds: 300

logFormat: json

# Further flags of gruve-server, such as ["--precision=bf16"].
extraArgs: []

service:
  type: ClusterIP
  annotations: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # Of the CPU request.
  targetCpuPercent: 70

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
