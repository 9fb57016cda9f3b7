# Makes gruve a runtime of KServe in one namespace, for gRPC.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: gruve
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  # Never chosen by itself, since most models in these formats are not recurrent networks.
  supportedModelFormats:
    - {name: onnx, version: "1", autoSelect: false}
    - {name: keras, autoSelect: false}
    - {name: gruve, autoSelect: true}
  protocolVersions: [grpc-v2]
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
        # Knative allows one port, and takes this name to mean HTTP/2.
        - {name: h2c, containerPort: 8001, protocol: TCP}
      readinessProbe:
        grpc: {port: 8001}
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
