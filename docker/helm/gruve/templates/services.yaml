# One address, which gives each connection to any replica.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "gruve.name" . }}
  labels: {{- include "gruve.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "gruve.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
    - {name: web, port: 8000, targetPort: web}
---
# A name for the addresses of all ready replicas, among which gruve's clients place sessions.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "gruve.name" . }}-headless
  labels: {{- include "gruve.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "gruve.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
    - {name: web, port: 8000, targetPort: web}
    - {name: http, port: 8002, targetPort: http}
