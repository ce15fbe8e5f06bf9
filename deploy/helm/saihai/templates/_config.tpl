{{/* The scheduler's configuration file. The value `config` is a map, or the text of a file from --set-file. */}}
{{- define "saihai.config" -}}
{{- if .Values.config -}}
  {{- $config := .Values.config -}}
  {{- $config = fromYaml (ternary $config (toYaml $config) (kindIs "string" $config)) -}}
  {{- if hasKey $config "Error" -}}
    {{- fail (printf "config is not a YAML object: %s" $config.Error) -}}
  {{- end -}}
  {{- /* A file from a control-plane node names a kubeconfig there. The pod has its service account instead. */ -}}
  {{- with $config.clientConnection -}}
    {{- $_ := unset . "kubeconfig" -}}
  {{- end -}}
  {{- if eq .Values.mode "scheduler" -}}
    {{- include "saihai.leaveDefaultSchedulerAlone" $config -}}
  {{- end -}}
{{ toYaml $config }}
{{- else -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
{{- if eq .Values.mode "scheduler" }}
profiles:
  - schedulerName: saihai
    plugins: {multiPoint: {enabled: [{name: Gangs}]}}
  - schedulerName: saihai-bin-packing
    plugins: {multiPoint: {enabled: [{name: Gangs}]}}
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
{{- end }}
{{- end -}}
{{- end -}}

{{/* A configuration that serves default-scheduler is that of the cluster's own scheduler, which goes on serving every
     profile in it. This renames them in place: default-scheduler to saihai, and any other NAME to saihai-NAME. */}}
{{- define "saihai.leaveDefaultSchedulerAlone" -}}
{{- $kind := get . "kind" -}}
{{- if eq $kind "Policy" -}}
  {{- fail "a Policy can only serve default-scheduler: give config what `saihai config convert` makes of it" -}}
{{- end -}}
{{- /* A Parameters file is its own only profile. */ -}}
{{- $profiles := list . -}}
{{- if ne $kind "Parameters" -}}
  {{- $profiles = .profiles | default (list (dict)) -}}
  {{- $_ := set . "profiles" $profiles -}}
{{- end -}}
{{- $names := list -}}
{{- range $profiles -}}
  {{- $names = append $names (.schedulerName | default "default-scheduler") -}}
{{- end -}}
{{- if has "default-scheduler" $names -}}
  {{- range $index, $name := $names -}}
    {{- $renamed := ternary "saihai" (printf "saihai-%s" $name) (eq $name "default-scheduler") -}}
    {{- $_ := set (index $profiles $index) "schedulerName" $renamed -}}
  {{- end -}}
  {{- /* It may be off for a single control-plane node, but the chart runs several replicas. */ -}}
  {{- $_ := unset . "leaderElection" -}}
{{- end -}}
{{- end -}}
