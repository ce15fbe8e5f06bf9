# What is about to be applied.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 6
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
    spec:
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: web}}
      containers: [{name: web, image: web, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  template:
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers: [{name: train, image: train, resources: {limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: report}
spec:
  # A slip: the GPU node's taint has the value `present`.
  tolerations: [{key: nvidia.com/gpu, value: "true", effect: NoSchedule}]
  containers: [{name: report, image: report, resources: {requests: {cpu: 3800m, memory: 4Gi}}}]
