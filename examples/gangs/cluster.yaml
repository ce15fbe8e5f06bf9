# Two racks of GPU nodes. A few small pods are scattered over them.
apiVersion: v1
kind: Node
metadata:
  name: a1
  labels: {kubernetes.io/hostname: a1, example.com/rack: rack-a}
status:
  capacity: {cpu: 96, memory: 1024Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: a2
  labels: {kubernetes.io/hostname: a2, example.com/rack: rack-a}
status:
  capacity: {cpu: 96, memory: 1024Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: a3
  labels: {kubernetes.io/hostname: a3, example.com/rack: rack-a}
status:
  capacity: {cpu: 96, memory: 1024Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: a4
  labels: {kubernetes.io/hostname: a4, example.com/rack: rack-a}
status:
  capacity: {cpu: 96, memory: 1024Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: b1
  labels: {kubernetes.io/hostname: b1, example.com/rack: rack-b}
status:
  capacity: {cpu: 96, memory: 1024Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: b2
  labels: {kubernetes.io/hostname: b2, example.com/rack: rack-b}
status:
  capacity: {cpu: 96, memory: 1024Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: b3
  labels: {kubernetes.io/hostname: b3, example.com/rack: rack-b}
status:
  capacity: {cpu: 96, memory: 1024Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-0
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: embed, uid: embed, controller: true}]
spec:
  nodeName: a3
  containers:
    - {name: main, image: embed, resources: {requests: {cpu: 4}, limits: {nvidia.com/gpu: 1}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-1
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: embed, uid: embed, controller: true}]
spec:
  nodeName: a4
  containers:
    - {name: main, image: embed, resources: {requests: {cpu: 4}, limits: {nvidia.com/gpu: 1}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-2
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: embed, uid: embed, controller: true}]
spec:
  nodeName: a4
  containers:
    - {name: main, image: embed, resources: {requests: {cpu: 4}, limits: {nvidia.com/gpu: 1}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: chat-0
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: chat, uid: chat, controller: true}]
spec:
  nodeName: b1
  containers:
    - {name: main, image: chat, resources: {requests: {cpu: 4}, limits: {nvidia.com/gpu: 4}}}
