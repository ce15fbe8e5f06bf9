# What runs already.
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  labels: {app: db}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: db, controller: true}]
spec:
  nodeName: a1
  containers: [{name: main, image: db, resources: {requests: {cpu: 2, memory: 8Gi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: db-1
  labels: {app: db}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: db, controller: true}]
spec:
  nodeName: a2
  containers: [{name: main, image: db, resources: {requests: {cpu: 2, memory: 8Gi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: cache-0
  labels: {app: cache}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: cache, uid: cache, controller: true}]
spec:
  nodeName: b1
  containers: [{name: main, image: cache, resources: {requests: {cpu: 1, memory: 4Gi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: debug
  labels: {app: debug}
spec:
  nodeName: b2
  containers: [{name: main, image: debug, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: search-0
  labels: {app: search}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: search, uid: search, controller: true}]
spec:
  nodeName: c1
  containers: [{name: main, image: search, resources: {requests: {cpu: 1, memory: 6Gi}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: db}
spec:
  minAvailable: 2
  selector: {matchLabels: {app: db}}
