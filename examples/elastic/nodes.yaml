apiVersion: v1
kind: Node
metadata:
  name: reserved-east
  labels: {topology.kubernetes.io/zone: east, capacity: reserved}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: spot-west
  labels: {topology.kubernetes.io/zone: west, capacity: spot}
status: {allocatable: {cpu: 16, memory: 64Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: virtual-kubelet-west
  labels: {topology.kubernetes.io/zone: west, type: virtual-kubelet}
  annotations: {saihai.dev/stock: '{"general-purpose": 400}'}
spec:
  taints: [{key: virtual-kubelet.io/provider, value: example, effect: NoSchedule}]
status: {allocatable: {cpu: 1000, memory: 4Ti, pods: 3000}}
---
apiVersion: v1
kind: Node
metadata:
  name: hpn-north
  labels: {topology.kubernetes.io/zone: north, alibabacloud.com/node-type: reserved}
status: {allocatable: {cpu: 8, memory: 64Gi, pods: 110, nvidia.com/gpu: 8}}
