{{/* `helm upgrade --reuse-values` does not add new defaults, so every value added since 0.1.0 may be missing. */}}

{{/* A map with its values as strings, since --set turns `true` and `10259` into other types. */}}
{{- define "saihai.strings" -}}
{{- $strings := dict -}}
{{- range $key, $value := . -}}
  {{- /* A values file gives each number as a float, which toString would write as 1e+07. */ -}}
  {{- $_ := set $strings $key (kindIs "float64" $value | ternary (toJson $value) (toString $value)) -}}
{{- end -}}
{{ toJson $strings }}
{{- end -}}

{{/* A ClusterRole and its binding. Takes root, account, role and rules. */}}
{{- define "saihai.grant" -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .account }}-{{ .role }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .account }}-{{ .role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .account }}-{{ .role }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace }}}
{{ end -}}

{{/* A controller with its account, and what it needs to elect a leader and guard its endpoints.
     Takes root, name, replicas, args, files and isElected, and in `own` the values that are for it alone. */}}
{{- define "saihai.controller" -}}
{{- $values := .root.Values -}}
{{- $own := .own | default dict -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .name }}
  {{- with $values.serviceAccountAnnotations }}
  annotations: {{ include "saihai.strings" . }}
  {{- end }}
{{ include "saihai.grant" (dict "root" .root "account" .name "role" "reviews" "rules" `- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}`) }}
{{- if .isElected }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .name }}-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ .name }}], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .name }}-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .name }}-lease}
subjects:
  - {kind: ServiceAccount, name: {{ .name }}, namespace: {{ .root.Release.Namespace }}}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .name }}
data: {{ toJson .files }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  labels: {app.kubernetes.io/part-of: {{ .root.Release.Name }}}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: {{ .name }}}
  ports: [{name: https, port: 10259}]
{{- if and (gt (int .replicas) 1) (ne (toString $values.podDisruptionBudget) "false") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: {{ .name }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
spec:
  replicas: {{ .replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ .name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ .name }}}
      {{- $checksum := dict "saihai.dev/config-checksum" (toJson .files | sha256sum) }}
      annotations: {{ include "saihai.strings" (merge $checksum ($values.podAnnotations | default dict)) }}
    spec:
      serviceAccountName: {{ .name }}
      priorityClassName: {{ quote $values.priorityClassName }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      {{- with $values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with $values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: {{ .name }}}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- with $own.initContainers }}
      initContainers: {{ toJson . }}
      {{- end }}
      containers:
        - name: saihai
          image: {{ $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}
          args:
            {{- toYaml .args | nindent 12 }}
            - --secure-port=10259
            - --authentication-skip-lookup
            - --leader-elect-resource-namespace={{ .root.Release.Namespace }}
            - --leader-elect-resource-name={{ .name }}
          {{- with $values.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          ports: [{name: https, containerPort: 10259}]
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
          resources: {{ toJson ($own.resources | default $values.resources) }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/saihai, readOnly: true}
            {{- range concat ($values.extraVolumeMounts | default list) ($own.extraVolumeMounts | default list) }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .name }}}}
        {{- range concat ($values.extraVolumes | default list) ($own.extraVolumes | default list) }}
        - {{ toJson . }}
        {{- end }}
{{- end -}}
