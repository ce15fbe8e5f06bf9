{{- $own := .Values.advisor | default dict }}
{{- if $own.enabled }}
{{- $name := printf "%s-advisor" .Release.Name }}
{{- if not (has (toString $own.autoApply) (list "true" "false" "<nil>")) }}
{{- fail "advisor.autoApply is true or false" }}
{{- end }}
{{- range $own.receivers }}
{{- range without (keys .) "name" "type" "minSeverity" "namespaces" "ignoredRules" "urls" "urlFile" "keyFile" "caFile" }}
{{- fail (printf "a receiver has no field %s; secrets go in advisor.secretName, and urlFile or keyFile names them" .) }}
{{- end }}
{{- end }}
{{- $applies := ne (toString $own.autoApply) "false" }}
{{- $args := list "advisor" "run" "--receivers=/etc/saihai/receivers.json" (printf "--auto-apply=%t" $applies) }}
{{- $receivers := dict "cluster" ($own.cluster | default "kubernetes" | toString) "receivers" ($own.receivers | default list) }}
{{- $files := dict "receivers.json" (toJson $receivers) }}
{{- with $own.prometheus }}
{{- $args = append $args (printf "--prometheus=%s" .) }}
{{- end }}
{{- with $own.catalog }}
{{- $args = append $args "--catalog=/etc/saihai/catalog.csv" }}
{{- $_ := set $files "catalog.csv" . }}
{{- end }}
{{- $args = concat $args ($own.extraArgs | default list) }}
{{- $pod := dict "resources" $own.resources }}
{{- with $own.secretName }}
{{- $_ := set $pod "extraVolumes" (list (dict "name" "secrets" "secret" (dict "secretName" .))) }}
{{- $_ := set $pod "extraVolumeMounts" (list (dict "name" "secrets" "mountPath" "/etc/saihai-secrets" "readOnly" true)) }}
{{- end }}
{{ include "saihai.controller" (dict "root" . "name" $name "replicas" .Values.replicas "args" $args "files" $files "isElected" true "own" $pod) }}
{{ include "saihai.grant" (dict "root" . "account" $name "role" "advise" "rules" `- {apiGroups: [saihai.dev], resources: [sizingpolicies], verbs: [list, watch]}
- {apiGroups: [saihai.dev], resources: [sizingpolicies/status], verbs: [patch]}
- {apiGroups: [saihai.dev], resources: [advisorrecords], verbs: [list, create, patch, deletecollection]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes, namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims, resourcequotas, limitranges], verbs: [list]}
- {apiGroups: [apps], resources: [replicasets], verbs: [list]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
- {apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list]}
- {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list]}
- {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, devicetaintrules, resourceslices, resourceclaims, resourceclaimtemplates], verbs: [list]}
- {apiGroups: [saihai.dev, scheduling.alibabacloud.com], resources: [resourcepolicies], verbs: [list]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}
- {apiGroups: [apps.openshift.io], resources: [deploymentconfigs], verbs: [list]}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list]}
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list]}`) }}
{{- if not $own.prometheus }}
{{ include "saihai.grant" (dict "root" . "account" $name "role" "sample" "rules" `- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}`) }}
{{- end }}
{{- if $applies }}
{{ include "saihai.grant" (dict "root" . "account" $name "role" "resize" "rules" `- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, patch]}
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}`) }}
{{- end }}
{{- if $own.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {grafana_dashboard: "1"}
data:
  saihai-advisor.json: {{ .Files.Get "dashboards/advisor.json" | toJson }}
{{- end }}
{{- end }}
