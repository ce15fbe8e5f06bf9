{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  {{- with .Values.monitoring.labels }}
  labels: {{ include "saihai.strings" . }}
  {{- end }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/part-of: {{ .Release.Name }}}
  endpoints:
    - port: https
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The certificate is self-signed.
      tlsConfig: {insecureSkipVerify: true}
{{- end }}
{{- if .Values.monitoring.alerts }}
{{- $own := printf "job=%q,namespace=%q" .Release.Name .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  {{- with .Values.monitoring.labels }}
  labels: {{ include "saihai.strings" . }}
  {{- end }}
spec:
  groups:
    - name: saihai
      rules:
        - alert: SaihaiPodsPending
          expr: sum(scheduler_pending_pods{ {{- $own }},queue="unschedulable"}) > 0
          for: 30m
          labels: {severity: warning}
          annotations: {summary: Pods have fitted no node for half an hour; saihai explain says why.}
        - alert: SaihaiBindErrors
          expr: sum(rate(saihai_bind_errors_total{ {{- $own }}}[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: Requests to bind pods keep failing.}
        {{- if eq .Values.mode "scheduler" }}
        - alert: SaihaiNoLeader
          expr: absent(leader_election_master_status{ {{- $own }}} == 1)
          for: 2m
          labels: {severity: critical}
          annotations: {summary: "No instance holds the lease, so no pod is being scheduled."}
        {{- end }}
        {{- if ne .Values.mode "none" }}
        - alert: SaihaiWatchStale
          expr: max by (kind) (saihai_watch_stale{ {{- $own }}}) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ `"{{ $labels.kind }} can't be listed or watched, so decisions rest on an old copy."` }}
        {{- end }}
        {{- if eq .Values.mode "shadow" }}
        {{- $disagreed := printf `saihai_shadow_verdicts_total{%s,verdict="disagreed"}` $own }}
        - alert: SaihaiShadowDisagrees
          # The series may begin with the first disagreement, which increase() alone would not see.
          expr: sum(increase({{ $disagreed }}[1h]) > 0 or ({{ $disagreed }} > 0 unless {{ $disagreed }} offset 1h))
          labels: {severity: warning}
          annotations: {summary: In the last hour the shadow disagreed with the cluster's scheduler; its log names the pods.}
        {{- end }}
        {{- if .Values.fleet.enabled }}
        {{- $fleet := printf `job="%s-fleet",namespace=%q` .Release.Name .Release.Namespace }}
        - alert: SaihaiFleetNoLeader
          expr: absent(leader_election_master_status{ {{- $fleet }}} == 1)
          for: 2m
          labels: {severity: critical}
          annotations: {summary: "No fleet controller holds the lease, so no Placement fails over."}
        {{- end }}
        {{- if (.Values.advisor | default dict).enabled }}
        {{- $advisor := printf `job="%s-advisor",namespace=%q` .Release.Name .Release.Namespace }}
        - alert: SaihaiAdvisorSilent
          expr: absent(time() - saihai_advisor_last_survey_timestamp_seconds{ {{- $advisor }}} < 7200)
          for: 30m
          labels: {severity: warning}
          annotations: {summary: "The advisor finishes no survey, so its own alerts are missing or out of date."}
        - alert: SaihaiAdvisorUndelivered
          expr: sum by (receiver) (increase(saihai_advisor_deliveries_total{ {{- $advisor }},result="failed"}[15m])) > 0
          for: 30m
          labels: {severity: warning}
          annotations: {summary: {{ `"The receiver {{ $labels.receiver }} does not take the advisor's alerts."` }}}
        {{- end }}
{{- end }}
