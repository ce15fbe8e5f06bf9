# shadow: judge the cluster's own scheduler, and write nothing.
# scheduler: run beside it, for the pods that name one of the profiles below.
# none: neither, for the advisor or the fleet controller alone.
mode: shadow

image:
  repository: saihai
  # Empty for the chart's appVersion.
  tag: ""
# As in a pod: [{name: NAME}].
imagePullSecrets: []

# For the mode `scheduler`. A shadow is always one.
replicas: 2
# With several replicas, lets a drain take only one at a time.
podDisruptionBudget: true

# A KubeSchedulerConfiguration, Policy or Parameters file in place of the ready profiles, which are `saihai` and
# `saihai-bin-packing`, or for a shadow `default-scheduler`. Give it as a map, or with --set-file.
# In the mode `scheduler`, one that serves `default-scheduler` has that profile renamed to `saihai`, and any other NAME
# to `saihai-NAME`. Its clientConnection.kubeconfig is left out in every mode.
config:
extraArgs: []

# What plugins need beyond a scheduler's usual role, by their names in lower camel case: see plugin-roles.yaml.
rbac:
  # The ready profiles of the mode `scheduler` have Gangs on, and get its role whatever this says.
  gangs: false
  gpuShare: false
  resourcePolicy: false

# Keeps gpu-hpn pods with the default scheduler, and reserved nodes free of custom labels and taints.
gpuHpnPolicy:
  enabled: false
  # Lifts both rules.
  enableCustomSchedulers: false
  # Warn or Deny.
  action: Warn

# The controller that turns Placements into PlacementDecisions.
fleet:
  enabled: false
  # Namespaces whose ClusterProfiles every Placement sees, besides those of its own.
  inventoryNamespaces: []
  # The access providers, as in a --clusterprofile-provider-file.
  providers: []
  # The Secrets in the release's namespace that providers may read, by name.
  providerSecrets: []
  # For this controller's pods alone, to bring in a provider's binary: see docs/fleet.md.
  extraVolumes: []
  extraVolumeMounts: []
  initContainers: []

# The controller that acts on SizingPolicies, raises alerts and records the cost: see docs/advisor.md.
advisor:
  enabled: false
  # With false, every SizingPolicy only recommends, and the advisor may write to no workload or pod.
  autoApply: true
  # The URL of Prometheus or its like. Empty to sample metrics-server.
  prometheus: ""
  # What alerts call this cluster.
  cluster: kubernetes
  # As in a --receivers file.
  receivers: []
  # A Secret in the release's namespace. Each of its keys is a file in /etc/saihai-secrets.
  secretName: ""
  # The text of a catalogue of prices. Give it with --set-file.
  catalog: ""
  # A ConfigMap with the dashboard, labelled for Grafana's sidecar.
  dashboard: false
  extraArgs: []
  # It holds a copy of the cluster, and needs more for a large one.
  resources:
    requests:
      cpu: 100m
      memory: 256Mi

# These need the Prometheus Operator. Prometheus's service account must be allowed to get /metrics.
monitoring:
  serviceMonitor: false
  alerts: false
  # For both objects, if Prometheus selects them by label.
  labels: {}

# The rest is for the scheduler and the other controllers alike.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
serviceAccountAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
