# An example. The storage is a folder of models, as for --models, and clients name a model in it.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: digits
spec:
  predictor:
    model:
      runtime: gruve
      modelFormat: {name: onnx}
      protocolVersion: grpc-v2
      storageUri: pvc://models/
