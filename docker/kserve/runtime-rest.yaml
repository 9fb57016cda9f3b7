# The same runtime as runtime.yaml, for REST and WebSocket. Knative allows a runtime only one port.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: gruve-rest
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  # Never chosen by itself, since most models in these formats are not recurrent networks.
  supportedModelFormats:
    - {name: onnx, version: "1", autoSelect: false}
    - {name: keras, autoSelect: false}
    - {name: gruve, autoSelect: true}
  protocolVersions: [v2]
  # With --state, a model that comes from the store is unpacked into /tmp.
  volumes:
    - {name: tmp, emptyDir: {}}
  containers:
    - name: kserve-container
      image: gruve:0.1.0
      args:
        - --models=/mnt/models
        - --log-format=json
        # Sessions take up to three times this, or six with a store, which must fit in the limit.
        - --max-state-mib=256
      ports:
        - {name: http1, containerPort: 8000, protocol: TCP}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8000}
        periodSeconds: 2
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "1", memory: 2Gi}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
