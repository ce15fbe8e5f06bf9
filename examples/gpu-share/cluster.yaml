# One node with two cards, as HAMi's device plugin describes it.
apiVersion: v1
kind: Node
metadata:
  name: gpu1
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "GPU-0", "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-T4", "health": true},
       {"id": "GPU-1", "index": 1, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-T4", "health": true}]
status: {allocatable: {cpu: 32, memory: 128Gi, pods: 110, nvidia.com/gpu: 20}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: infer, namespace: default}
spec:
  replicas: 5
  selector: {matchLabels: {app: infer}}
  template:
    metadata:
      labels: {app: infer}
    spec:
      containers:
        - name: infer
          image: infer
          resources:
            limits: {nvidia.com/gpu: 1, nvidia.com/gpucores: 40, nvidia.com/gpumem: 6000}
