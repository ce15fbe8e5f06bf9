apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ClusterProfile
metadata:
  name: eu-1
  namespace: default
  labels: {role: primary, ring: canary, gpu: a100}
spec: {clusterManager: {name: example}}
status:
  conditions:
    - {type: ControlPlaneHealthy, status: "True", reason: Ok, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
  properties: [{name: cost, value: "2"}]
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ClusterProfile
metadata:
  name: eu-2
  namespace: default
  labels: {role: standby, ring: early, gpu: a100}
spec: {clusterManager: {name: example}}
status:
  conditions:
    - {type: ControlPlaneHealthy, status: "True", reason: Ok, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
  properties: [{name: cost, value: "3"}]
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ClusterProfile
metadata:
  name: us-1
  namespace: default
  labels: {role: standby, ring: late}
spec: {clusterManager: {name: example}}
status:
  conditions:
    - {type: ControlPlaneHealthy, status: "True", reason: Ok, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
  properties: [{name: cost, value: "4"}]
