{{- include "gruve.check" . -}}
{{- $secrets := include "gruve.secrets" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gruve.name" . }}
  labels: {{- include "gruve.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "gruve.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        {{- include "gruve.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8002" }}
      annotations: {{- mergeOverwrite $scrape .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      # A service named gruve would otherwise set GRUVE_ variables, which are the server's flags.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # After the delay, calls get 8 seconds to finish, and the last checkpoint 5.
      terminationGracePeriodSeconds: {{ add .Values.drainDelaySeconds 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gruve
          image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- with .Values }}
          args:
            - --log-format={{ .logFormat }}
            - --max-state-mib={{ int .maxStateMib }}
            - --drain-delay={{ int .drainDelaySeconds }}
            {{- with .state.url }}
            - {{ print "--state=" . | quote }}
            {{- end }}
            {{- if $secrets.state }}
            - --state-password-file=/secrets/state/{{ .state.passwordSecret.key }}
            {{- end }}
            {{- if .state.tlsSecret }}
            - --state-tls-ca=/secrets/state-tls/ca.crt
            {{- end }}
            {{- if .state.mutualTls }}
            - --state-tls-cert=/secrets/state-tls/tls.crt
            - --state-tls-key=/secrets/state-tls/tls.key
            {{- end }}
            {{- if .state.durableSteps }}
            - --durable-steps
            {{- end }}
            {{- if $secrets.tls }}
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            {{- end }}
            {{- if .tls.mutual }}
            - --tls-client-ca=/secrets/tls/ca.crt
            {{- end }}
            {{- if $secrets.tokens }}
            - --token-file=/secrets/tokens/{{ .tokens.secret.key }}
            {{- end }}
            {{- if $secrets.admin }}
            - --admin-token-file=/secrets/admin/{{ .tokens.adminSecret.key }}
            {{- end }}
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- end }}
          ports:
            - {name: web, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: http, containerPort: 8002}
          # Over HTTP, since the kubelet's gRPC probe cannot use TLS.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: {{ int .Values.startupSeconds }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.models.volume }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /secrets/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        # A model that comes from the state store is unpacked here.
        - {name: tmp, emptyDir: {}}
        {{- with .Values.models.volume }}
        - name: models
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- range $folder, $secret := $secrets }}
        - name: {{ $folder }}
          # 288 is 0440: for the pod's group to read.
          secret: {secretName: {{ quote $secret }}, defaultMode: 288}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gruve.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
