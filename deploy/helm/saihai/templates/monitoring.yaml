{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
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
{{- end }}
