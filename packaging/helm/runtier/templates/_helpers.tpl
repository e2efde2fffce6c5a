{{/* Most of these take a dict with `root`, the chart's context, and `part`: pods, local or nodes. */}}

{{- define "runtier.name" -}}
{{ .root.Release.Name }}-{{ .part }}
{{- end }}

{{/* For an object outside the release's namespace. No namespace has a colon, so two releases cannot get one name. */}}
{{- define "runtier.clusterName" -}}
runtier:{{ .root.Release.Namespace }}:{{ include "runtier.name" . }}
{{- end }}

{{- define "runtier.selector" -}}
app.kubernetes.io/name: runtier
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .part }}
{{- end }}

{{- define "runtier.labels" -}}
{{ include "runtier.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{- define "runtier.metadata" -}}
name: {{ include "runtier.name" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{- include "runtier.labels" . | nindent 2 }}
{{- end }}

{{- define "runtier.image" -}}
{{- if eq .part "pods" -}}
{{ required "set image to where you have pushed the result of `make image`" .root.Values.image }}
{{- else -}}
{{ required "set nodeImage to where you have pushed the result of `make node-image`" .root.Values.nodeImage }}
{{- end }}
{{- end }}

{{- define "runtier.jobsNamespace" -}}
{{ .root.Values.pods.jobs.namespace | default (printf "%s-jobs" .root.Release.Namespace) }}
{{- end }}

{{/* It is JSON, since Helm's YAML would write a large number with an exponent. */}}
{{- define "runtier.policy" -}}
{{- $policy := deepCopy (get .root.Values .part).policy }}
{{- if not $policy.roles | and (not $policy.include) }}
{{- fail (printf "%s.policy needs roles" .part) }}
{{- end }}
{{- if eq .part "pods" }}
{{- range $name, $class := required "pods.policy needs runtime_classes" $policy.runtime_classes }}
{{- if ne (toString $class.backend) "kubernetes" }}
{{- fail (printf "pods.policy.runtime_classes.%s must have `backend: kubernetes`; others are for the part `local`" $name) }}
{{- end }}
{{- $_ := set $class "namespace" ($class.namespace | default (include "runtier.jobsNamespace" $)) }}
{{- $_ := set $class "init_image" ($class.init_image | default (include "runtier.image" $)) }}
{{- end }}
{{- end }}
{{- toPrettyJson $policy }}
{{- end }}

{{- define "runtier.grant" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  name: {{ include "runtier.clusterName" . | quote }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "runtier.labels" . | nindent 4 }}
rules: {{ toJson .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ include "runtier.clusterName" . | quote }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "runtier.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ include "runtier.clusterName" . | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "runtier.name" . }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{- define "runtier.rule" -}}
{{ dict "apiGroups" (list (index . 0)) "resources" (list (index . 1)) "verbs" (slice . 2) | toJson }}
{{- end }}
