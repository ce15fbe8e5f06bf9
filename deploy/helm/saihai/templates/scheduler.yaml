{{- if not (has .Values.mode (list "shadow" "scheduler" "none")) }}
{{- fail "mode must be shadow, scheduler or none" }}
{{- end }}
{{- if ne .Values.mode "none" }}
{{- $name := .Release.Name }}
{{- $writes := eq .Values.mode "scheduler" }}
{{- $config := include "saihai.config" . }}
{{- $args := concat (list "run" "--config=/etc/saihai/config.yaml") (ternary (list) (list "--shadow") $writes) .Values.extraArgs }}
{{ include "saihai.controller" (dict "root" . "name" $name "replicas" (ternary .Values.replicas 1 $writes) "args" $args "files" (dict "config.yaml" $config) "isElected" $writes) }}
{{ include "saihai.grant" (dict "root" . "account" $name "role" "read" "rules" `- apiGroups: [""]
  resources: [pods, nodes, namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, devicetaintrules, resourceslices, resourceclaims], verbs: [list, watch]}`) }}
{{- if $writes }}
{{ include "saihai.grant" (dict "root" . "account" $name "role" "schedule" "rules" `- {apiGroups: [""], resources: [pods], verbs: [get, delete]}
- {apiGroups: [""], resources: [pods/binding], verbs: [create]}
- {apiGroups: [""], resources: [pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaims/status], verbs: [patch]}
# For extended resources that a DeviceClass provides, the scheduler makes the claim.
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, delete]}
# From Kubernetes 1.36, allocating or reserving a claim takes this too.
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/binding], verbs: [patch, update]}
- {apiGroups: [scheduling.k8s.io], resources: [podgroups/status], verbs: [patch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}`) }}
{{- end }}
{{- $hasReadyProfiles := and $writes (not .Values.config) }}
{{- range (.Files.Get "plugin-roles.yaml" | fromYaml).roles }}
{{- $isWanted := or (get $.Values.rbac .switch) (and $hasReadyProfiles (eq .switch "gangs")) }}
{{- if and $isWanted (or $writes (not .writes)) }}
{{ include "saihai.grant" (dict "root" $ "account" $name "role" .name "rules" (toYaml .rules)) }}
{{- end }}
{{- end }}
{{- end }}
