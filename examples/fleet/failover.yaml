# The primary; a standby while that is down; and back again.
apiVersion: saihai.dev/v1alpha1
kind: Placement
metadata: {name: failover, namespace: default}
spec:
  numberOfClusters: 1
  placementKey: shop
  tiers:
    - {name: primary, clusterSelector: {matchLabels: {role: primary}}}
    - {name: standby, clusterSelector: {matchLabels: {role: standby}}}
  health: {gracePeriodSeconds: 300, stablePeriodSeconds: 900}
  removalDelaySeconds: 60
