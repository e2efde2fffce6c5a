{{- if .Values.nodes.enabled }}
{{- $values := .Values.nodes }}
{{- $this := dict "root" . "part" "nodes" }}
{{- $policy := include "runtier.policy" $this }}
{{- $script := .Files.Get "files/set-up-node" }}
{{- if $values.policy.include }}
{{- fail "nodes.policy must be one file, without include" }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "runtier.metadata" $this | nindent 2 }}
data:
  policy.yaml: | {{- $policy | nindent 4 }}
  set-up-node: | {{- $script | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "runtier.metadata" $this | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "runtier.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "runtier.labels" $this | nindent 8 }}
      annotations: {runtier.io/files-sha256: {{ print $policy $script | sha256sum | quote }}}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 10
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      containers:
        - name: set-up-node
          image: {{ include "runtier.image" $this | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [busybox, sh, /chart/set-up-node]
          args: {{ concat (list $values.state $values.containerd.config $values.containerd.program) $values.containerd.restart | toJson }}
          readinessProbe:
            exec: {command: [busybox, test, -e, /tmp/done]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {requests: {cpu: 10m, memory: 16Mi}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true}
          volumeMounts:
            - {name: chart, mountPath: /chart, readOnly: true}
      volumes:
        - {name: chart, configMap: {name: {{ include "runtier.name" $this }}}}
{{- if eq $values.state "present" }}
{{- $handlers := list "runtier" }}
{{- range $role, $_ := $values.policy.roles }}
{{- $handlers = printf "runtier-%s" $role | append $handlers }}
{{- end }}
{{- range $handlers }}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ . }}
  labels: {{- include "runtier.labels" $this | nindent 4 }}
handler: {{ . }}
{{- with $values.overhead }}
overhead: {podFixed: {{ toJson . }}}
{{- end }}
{{- if or $values.nodeSelector $values.tolerations }}
scheduling: {nodeSelector: {{ toJson $values.nodeSelector }}, tolerations: {{ toJson $values.tolerations }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
