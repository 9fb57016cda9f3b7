{{/* Short enough to take "-headless" within the 63 characters of a name. */}}
{{- define "gruve.name" -}}
{{- contains "gruve" .Release.Name | ternary .Release.Name (print .Release.Name "-gruve") | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "gruve.selector" -}}
app.kubernetes.io/name: gruve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gruve.labels" -}}
{{ include "gruve.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The Secret to mount in each folder under /secrets, as JSON. */}}
{{- define "gruve.secrets" -}}
{{- $secrets := dict -}}
{{- with .Values.state.passwordSecret.name }}{{ $_ := set $secrets "state" . }}{{ end -}}
{{- with .Values.state.tlsSecret }}{{ $_ := set $secrets "state-tls" . }}{{ end -}}
{{- with .Values.tls.secret }}{{ $_ := set $secrets "tls" . }}{{ end -}}
{{- with .Values.tokens.secret.name }}{{ $_ := set $secrets "tokens" . }}{{ end -}}
{{- with .Values.tokens.adminSecret.name }}{{ $_ := set $secrets "admin" . }}{{ end -}}
{{- toJson $secrets -}}
{{- end }}

{{/* Refuses values that would be ignored, or that would keep the pods from starting. */}}
{{- define "gruve.check" -}}
{{- with .Values -}}
{{- if and .state.url (not (regexMatch "^rediss?(\\+sentinel)?://" .state.url)) -}}
{{- fail "state.url must start with redis://, rediss:// or one of those with +sentinel, since replicas cannot share a folder" -}}
{{- end -}}
{{- if regexMatch "^[^/]*//[^:]*:.+@" .state.url -}}
{{- fail "state.url holds a password: put it in the Secret of state.passwordSecret" -}}
{{- end -}}
{{- if and (not .state.url) (or .state.durableSteps .state.passwordSecret.name) -}}
{{- fail "state.durableSteps and state.passwordSecret need state.url" -}}
{{- end -}}
{{- if and .state.tlsSecret (not (hasPrefix "rediss" .state.url)) -}}
{{- fail "state.tlsSecret needs a state.url that starts with rediss" -}}
{{- end -}}
{{- if and .state.mutualTls (not .state.tlsSecret) -}}
{{- fail "state.mutualTls needs state.tlsSecret" -}}
{{- end -}}
{{- if and .tls.mutual (not .tls.secret) -}}
{{- fail "tls.mutual needs tls.secret" -}}
{{- end -}}
{{- if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
{{- end -}}
{{- end -}}
{{- end }}
