# A new service, with two mistakes: its budget, and a misspelt field.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: recommender
  namespace: shop
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: recommender
  template:
    metadata:
      labels:
        app.kubernetes.io/name: recommender
    spec:
      topologySpreadConstraint:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: recommender
          image: example.com/recommender:1.0
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: recommender
  namespace: shop
spec:
  maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: recommender
