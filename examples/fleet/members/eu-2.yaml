apiVersion: v1
kind: Node
metadata: {name: n1}
status: {allocatable: {cpu: 32, memory: 256Gi, pods: 110, nvidia.com/gpu: 8}}
