# Reserved first, then at most three on spot, then virtual nodes.
apiVersion: saihai.dev/v1alpha1
kind: ResourcePolicy
metadata: {name: api, namespace: default}
spec:
  selector: {app: api}
  units:
    - nodeSelector: {capacity: reserved}
    - nodeSelector: {capacity: spot}
      max: 3
      podLabels: {capacity: spot}
    - resource: eci
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: default}
spec:
  replicas: 7
  selector: {matchLabels: {app: api}}
  template:
    metadata:
      labels: {app: api}
    spec:
      terminationGracePeriodSeconds: 0
      containers: [{name: api, image: api, resources: {requests: {cpu: 2}}}]
