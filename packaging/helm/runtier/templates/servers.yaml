{{- if not (or .Values.pods.enabled .Values.local.enabled .Values.nodes.enabled) }}
{{- fail "set pods.enabled, local.enabled or nodes.enabled" }}
{{- end }}
{{- range $part := list "pods" "local" }}
{{- $values := get $.Values $part }}
{{- $this := dict "root" $ "part" $part }}
{{- $name := include "runtier.name" $this }}
{{- if $values.enabled }}
{{- if gt (int $values.replicas) 1 }}
{{- fail (printf "%s.replicas must be 0 or 1, since replicas would share neither sessions nor keys; install a second release instead" $part) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "runtier.metadata" $this | nindent 2 }}
data:
  policy.yaml: | {{- include "runtier.policy" $this | nindent 4 }}
  {{- range $file, $contents := $values.files }}
  {{ quote $file }}: {{ ternary $contents (toPrettyJson $contents) (kindIs "string" $contents) | toJson }}
  {{- end }}
{{- if and $values.state.persistent (not $values.state.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "runtier.metadata" $this | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- if kindIs "string" $values.state.storageClassName }}
  storageClassName: {{ quote $values.state.storageClassName }}
  {{- end }}
  resources: {requests: {storage: {{ quote $values.state.size }}}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "runtier.metadata" $this | nindent 2 }}
spec:
  replicas: {{ int $values.replicas }}
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "runtier.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "runtier.labels" $this | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int $values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      {{- if eq $part "pods" }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- end }}
      containers:
        - name: runtier
          image: {{ include "runtier.image" $this | quote }}
          imagePullPolicy: {{ $.Values.imagePullPolicy }}
          args: [serve, --watch, --listen, "[::]:8443", --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key]
          # In the environment, so that a command under `kubectl exec` has them too.
          env:
            - {name: RUNTIER_SOCKET, value: /run/runtier/socket}
            - {name: RUNTIER_STATE_DIR, value: /var/lib/runtier}
          ports: [{name: https, containerPort: 8443}]
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson $values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- if eq $part "pods" }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            {{- else }}
            privileged: true
            {{- end }}
          volumeMounts:
            - {name: policy, mountPath: /etc/runtier, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: state, mountPath: /var/lib/runtier}
            - {name: socket, mountPath: /run/runtier}
            {{- range $index, $secret := $values.secrets }}
            - {name: secret-{{ $index }}, mountPath: {{ printf "/secrets/%s" $secret | quote }}, readOnly: true}
            {{- end }}
            {{- range $values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: policy, configMap: {name: {{ $name }}}}
        - name: tls
          secret:
            secretName: {{ required (printf "set %s.tlsSecret to a Secret of type kubernetes.io/tls" $part) $values.tlsSecret | quote }}
            defaultMode: 288 # 0440
        - name: state
          {{- if or $values.state.persistent $values.state.existingClaim }}
          persistentVolumeClaim: {claimName: {{ $values.state.existingClaim | default $name | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - {name: socket, emptyDir: {}}
        {{- range $index, $secret := $values.secrets }}
        - {name: secret-{{ $index }}, secret: {secretName: {{ quote $secret }}, defaultMode: 288}}
        {{- end }}
        {{- range $values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "runtier.metadata" $this | nindent 2 }}
  annotations: {{ toJson $values.service.annotations }}
spec:
  type: {{ $values.service.type }}
  selector: {{- include "runtier.selector" $this | nindent 4 }}
  ports: [{name: https, port: {{ int $values.service.port }}, targetPort: https}]
{{- if $values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "runtier.metadata" $this | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "runtier.selector" $this | nindent 6 }}
  policyTypes: [Ingress]
  ingress: [{from: {{ toJson $values.networkPolicy.from }}, ports: [{port: 8443}]}]
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "runtier.metadata" $this | nindent 2 }}
{{- /* Rights to the whole cluster are given only if the policy may need them. */}}
{{- $rules := list }}
{{- if or $values.extraVolumes (toJson (list $values.policy $values.files) | contains "service_account") }}
{{- $rules = include "runtier.rule" (list "authentication.k8s.io" "tokenreviews" "create") | fromJson | append $rules }}
{{- end }}
{{- if toJson $values.policy.runtime_classes | contains "\"kernel\":\"vm\"" }}
{{- $rules = include "runtier.rule" (list "" "nodes" "get") | fromJson | append $rules }}
{{- end }}
{{- if $rules }}
---
{{ include "runtier.grant" (dict "root" $ "part" $part "kind" "ClusterRole" "rules" $rules) }}
{{- end }}
{{- end }}
{{- end }}
