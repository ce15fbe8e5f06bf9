# Six free GPUs, but no more than two on a node.
apiVersion: v1
kind: Node
metadata: {name: n1}
status: {allocatable: {cpu: 32, memory: 256Gi, pods: 110, nvidia.com/gpu: 2}}
---
apiVersion: v1
kind: Node
metadata: {name: n2}
status: {allocatable: {cpu: 32, memory: 256Gi, pods: 110, nvidia.com/gpu: 2}}
---
apiVersion: v1
kind: Node
metadata: {name: n3}
status: {allocatable: {cpu: 32, memory: 256Gi, pods: 110, nvidia.com/gpu: 2}}
